//! Checks both ways to install recubin, away from the checkout: the release archive, and `cargo install --git`.

use std::path::Path;
use std::{env, fs, process::Command};

use anyhow::{Context, Result, ensure};

use crate::dist::{self, root, run};

pub fn check() -> Result<()> {
    let place = tempfile::tempdir()?;
    let (archive, place) = (dist::pack(&["recubin"])?.remove(0), place.path());
    run(Command::new("tar").arg("-xf").arg(archive).args(["--strip-components=1", "-C"]).arg(place))?;
    let libraries = output(Command::new("ldd").arg(place.join("recubin")))?;
    ensure!(!libraries.contains("LLVM"), "the archive's recubin needs LLVM:\n{libraries}");
    ports(&place.join("recubin"))?;

    // It builds the last commit, as a user would get it.
    let mut install = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    install.args(["install", "--locked", "recubin", "--git"]).arg(format!("file://{}", root()?.display()));
    run(install.arg("--root").arg(place).current_dir(place))?;
    ports(&place.join("bin/recubin"))
}

/// Ports the example with an empty cache and home, and with ptxas on the `PATH`. cuobjdump judges the result.
fn ports(recubin: &Path) -> Result<()> {
    let (place, ptxas) = (tempfile::tempdir()?, recubin_toolchain::locate("ptxas-12.9")?);
    fs::copy(root()?.join("examples/dot.sm_52.cubin"), place.path().join("old.cubin"))?;
    let mut port = Command::new(recubin);
    port.env_clear().env("HOME", place.path()).env("PATH", ptxas.parent().context("ptxas lies in a directory")?);
    run(port.args("port old.cubin --to sm_120 -o new.cubin".split(' ')).current_dir(&place))?;

    let mut cuobjdump = Command::new(recubin_toolchain::locate("cuobjdump-13")?);
    let listing = output(cuobjdump.args(["--dump-elf", "new.cubin"]).current_dir(&place))?;
    ensure!(listing.contains("sm=120") && listing.contains(".text.dot"), "the port lacks `dot` for sm_120:\n{listing}");
    let mut exec = Command::new(recubin);
    let maps = output(exec.env_clear().args(["exec", "/bin/cat", "/proc/self/maps"]).current_dir(&place))?;
    ensure!(maps.contains("/shim.so") && !maps.contains("LLVM"), "exec does not attach:\n{maps}");
    println!("{} ports the example, and attaches to a program", recubin.display());
    Ok(())
}

fn output(command: &mut Command) -> Result<String> {
    Ok(String::from_utf8(command.output().with_context(|| format!("cannot run {command:?}"))?.stdout)?)
}
