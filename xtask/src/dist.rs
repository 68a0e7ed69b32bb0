//! Packs the release archive and the GPU suite. Both have LLVM linked in, so they need no LLVM where they run.

use std::path::{Path, PathBuf};
use std::{fs, process::Command};

use anyhow::{Context, Result, ensure};

pub const SUITE: &str = "recubin-gpu-suite";

pub fn root() -> Result<&'static Path> {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask lies in the workspace")
}

/// Packs an archive for each of these programs, of which the first is `recubin`, and returns their paths.
pub fn pack(programs: &[&str]) -> Result<Vec<PathBuf>> {
    let target = root()?.join("target");
    let mut build = crate::cargo("build");
    build.args(["--profile", "dist", "--no-default-features"]).args(programs.iter().flat_map(|it| ["--package", it]));
    run(build.arg("--target-dir").arg(&target))?;
    programs.iter().map(|program| archive(&target.join("dist"), program)).collect()
}

fn archive(built: &Path, program: &str) -> Result<PathBuf> {
    let name = format!("{program}-{}-{}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let directory = built.join(&name);
    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    fs::create_dir(&directory)?;
    fs::copy(built.join("recubin"), directory.join("recubin"))?;
    let texts = ["LICENSE-MIT", "LICENSE-APACHE", "README.md", "docs"];
    run(Command::new("cp").arg("-r").args(texts).arg(&directory).current_dir(root()?))?;
    if program == SUITE {
        fs::copy(built.join(program), directory.join(program))?;
        run(Command::new(directory.join(program)).arg("--prepare"))?;
    }
    let archive = built.join(format!("{name}.tar.xz"));
    run(Command::new("tar").arg("-cJf").arg(&archive).arg("-C").arg(built).arg(&name))?;
    println!("{}: {:.1} MiB", archive.display(), fs::metadata(&archive)?.len() as f64 / f64::from(1 << 20));
    Ok(archive)
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}
