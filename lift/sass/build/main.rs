//! Compiles the text under `tables/` into Rust, so that nothing is parsed when the program starts.

mod vocabulary;

use std::error::Error;
use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use recubin_sass_table::{Table, compile};
use vocabulary::Vocabulary;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=tables");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let mut vocabulary = Vocabulary::parse(&fs::read_to_string("tables/vocabulary.txt")?)?;
    let mut tables = Vec::new();
    for family in sorted_entries(Path::new("tables"))?.iter().filter(|path| path.is_dir()) {
        let mut files = Vec::new();
        for path in sorted_entries(family)? {
            files.push((path.display().to_string(), fs::read_to_string(path)?));
        }
        let files: Vec<_> = files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
        let table = compile(&files, &mut |kind, name| vocabulary.intern(kind, name));
        tables.push(to_rust(&table.map_err(|error| error.to_string())?));
    }
    fs::write(out.join("tables.rs"), format!("&[{}]", tables.join(",\n")))?;
    fs::write(out.join("names.rs"), vocabulary.to_rust())?;
    Ok(())
}

fn sorted_entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

/// The derived `Debug` text of a table's parts is a Rust expression, once the variants of its enums are in scope.
fn to_rust(table: &Table) -> String {
    let slices: [(&str, &dyn Debug); 8] = [
        ("architectures", &table.architectures),
        ("index", &table.index),
        ("candidates", &table.candidates),
        ("forms", &table.forms),
        ("lists", &table.lists),
        ("choices", &table.choices),
        ("operands", &table.operands),
        ("entries", &table.entries),
    ];
    let fields = slices.map(|(name, slice)| format!("{name}: Cow::Borrowed(&{slice:?})"));
    format!("Table {{ layout: Layout::{:?}, extends: None,\n{} }}", table.layout, fields.join(",\n"))
}
