//! Hashes the sources that decide what a translation gives, so that the cache never answers for another build.

use std::path::Path;
use std::{fs, io};

use sha2::{Digest, Sha256};

fn main() -> io::Result<()> {
    let mut hash = Sha256::new();
    for source in ["lift", "llvm", "src/translate", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={source}");
        add(&mut hash, Path::new(source))?;
    }
    println!("cargo::rustc-env=RECUBIN_SOURCES={:?}", hash.finalize().as_slice());
    Ok(())
}

fn add(hash: &mut Sha256, path: &Path) -> io::Result<()> {
    if path.is_dir() {
        let mut entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        entries.sort();
        return entries.iter().try_for_each(|entry| add(hash, entry));
    }
    hash.update(path.as_os_str().as_encoded_bytes());
    hash.update(Sha256::digest(fs::read(path)?));
    Ok(())
}
