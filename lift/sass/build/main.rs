//! Compiles the text under `tables/` into Rust, so that nothing is parsed when the program starts.

mod vocabulary;

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=tables");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let vocabulary = vocabulary::Vocabulary::parse(&fs::read_to_string("tables/vocabulary.txt")?)?;
    fs::write(out.join("names.rs"), vocabulary.to_rust())?;
    Ok(())
}
