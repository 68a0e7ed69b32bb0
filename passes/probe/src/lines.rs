//! The text of the source lines that a cubin names, for pages.

use std::collections::HashMap;
use std::path::Path;

use recubin_raise::marks::Line;

/// The name comes from the binary, so only what is plainly source is read.
const EXTENSIONS: [&str; 9] = ["cu", "cuh", "c", "cc", "cpp", "cxx", "h", "hpp", "inl"];
const MAX_SIZE: u64 = 16 << 20;

/// The files of source that have been read.
#[derive(Default)]
pub struct Sources(HashMap<String, Vec<String>>);

impl Sources {
    /// The text of a line, if its file is still where the compiler found it.
    pub fn text(&mut self, line: &Line) -> Option<&str> {
        let lines = self.0.entry(line.file.clone()).or_insert_with(|| read(Path::new(&line.file)).unwrap_or_default());
        lines.get((line.number as usize).checked_sub(1)?).map(String::as_str)
    }
}

fn read(path: &Path) -> Option<Vec<String>> {
    let is_source = EXTENSIONS.iter().any(|known| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(known)));
    path.metadata().ok().filter(|file| is_source && file.is_file() && file.len() <= MAX_SIZE)?;
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).lines().map(|line| line.trim().to_owned()).collect())
}
