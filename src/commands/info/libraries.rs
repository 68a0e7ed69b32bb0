//! Finds the libraries that a file needs, where the dynamic loader would. Nothing is loaded or run.

use std::path::{Path, PathBuf};
use std::{cell::LazyCell, env, process::Command};

use recubin::binary::{Dependencies, dependencies};

use crate::commands::input;

/// Where the loader looks last.
const SYSTEM: [&str; 4] = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"];

pub struct Loader {
    /// The names and paths in the loader's cache.
    known: LazyCell<Vec<(String, PathBuf)>>,
}

/// Where one file's libraries are looked for.
pub struct Search {
    origin: PathBuf,
    machine: u16,
    directories: Vec<PathBuf>,
    /// The `RPATH`s of the file and of those that loaded it, which its libraries inherit.
    pub inherited: Vec<PathBuf>,
}

impl Search {
    /// The search for a file in the directory `origin`.
    pub fn new(file: &Dependencies, origin: &Path, inherited: &[PathBuf]) -> Self {
        let list =
            |list: &Option<String>| list.iter().flat_map(|it| it.split(':')).map(|it| expand(it, origin)).collect();
        let (rpath, runpath): (Vec<_>, Vec<_>) = (list(&file.rpath), list(&file.runpath));
        let environment = env::var_os("LD_LIBRARY_PATH").filter(|list| !list.is_empty());
        let environment = Vec::from_iter(environment.iter().flat_map(env::split_paths));
        let (inherited, directories) = match file.runpath {
            Some(_) => (inherited.to_vec(), [environment, runpath].concat()),
            None => ([&rpath, inherited].concat(), [&rpath, inherited, &environment].concat()),
        };
        Self { origin: origin.to_owned(), machine: file.machine, directories, inherited }
    }
}

fn expand(path: &str, origin: &Path) -> PathBuf {
    let origin = origin.to_string_lossy();
    path.replace("${ORIGIN}", "$ORIGIN").replace("$ORIGIN", &origin).into()
}

impl Loader {
    pub fn new() -> Self {
        Self { known: LazyCell::new(known_libraries) }
    }

    /// The first library of this name that is for the right processor.
    pub fn find(&self, name: &str, search: &Search) -> Option<PathBuf> {
        let fits = |path: &PathBuf| {
            let contents = path.is_file().then(|| input::read(path).ok()).flatten();
            contents.is_some_and(|file| dependencies(&file).is_ok_and(|library| library.machine == search.machine))
        };
        if name.contains('/') {
            return Some(expand(name, &search.origin)).filter(fits);
        }
        search.directories.iter().map(|directory| directory.join(name)).find(fits).or_else(|| {
            let known = self.known.iter().filter(|(known, _)| known == name).map(|(_, path)| path.clone());
            known.chain(SYSTEM.map(|directory| Path::new(directory).join(name))).find(fits)
        })
    }
}

/// `ldconfig -p` prints lines like `libm.so.6 (libc6,x86-64) => /lib/libm.so.6`. A system without it has no such cache.
fn known_libraries() -> Vec<(String, PathBuf)> {
    let listing = Command::new("/sbin/ldconfig").arg("-p").output().map(|output| output.stdout).unwrap_or_default();
    let entry = |line: &str| Some((line.split_whitespace().next()?.to_owned(), line.split_once(" => ")?.1.into()));
    String::from_utf8_lossy(&listing).lines().filter_map(entry).collect()
}
