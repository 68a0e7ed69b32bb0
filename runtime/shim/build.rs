//! Compiles this crate a second time, as the shared library that it then embeds.
//!
//! `cargo install` copies nothing but programs, and stable Cargo cannot depend on a `cdylib`. The library has no
//! dependencies, so one call of rustc builds it.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-check-cfg=cfg(image)");
    let (image, target) = (Path::new(&env::var("OUT_DIR")?).join("shim.so"), env::var("TARGET")?);
    if target != "x86_64-unknown-linux-gnu" {
        return Ok(fs::write(image, [])?);
    }
    let mut rustc = Command::new(env::var("RUSTC")?);
    rustc.args(["src/lib.rs", "--crate-type=cdylib", "--crate-name=shim", "--edition=2024", "--cfg=image"]);
    rustc.args(["-Copt-level=2", "-Cpanic=abort", "-Clto", "-Cstrip=symbols", "--target", &target]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let status = rustc.arg("-o").arg(image).status()?;
    if status.success() { Ok(()) } else { Err(format!("rustc cannot build the shim ({status})").into()) }
}
