//! Packs the release archive and the GPU suite. Both have LLVM linked in, so they need no LLVM where they run.

use std::path::Path;
use std::{fs, process::Command};

use anyhow::{Context, Result, ensure};

pub fn pack() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask lies in the workspace")?;
    let (target, version) = (root.join("target"), format!("{}-{}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH));
    let mut build = crate::cargo("build");
    build.args(
        "--profile dist --no-default-features --package recubin --package recubin-gpu-suite --target-dir".split(' '),
    );
    run(build.arg(&target))?;

    let built = target.join("dist");
    for program in ["recubin", "recubin-gpu-suite"] {
        let name = format!("{program}-{version}");
        let directory = built.join(&name);
        if directory.exists() {
            fs::remove_dir_all(&directory)?;
        }
        fs::create_dir(&directory)?;
        fs::copy(built.join(program), directory.join(program))?;
        ["LICENSE-MIT", "LICENSE-APACHE"]
            .iter()
            .try_for_each(|file| fs::copy(root.join(file), directory.join(file)).map(drop))?;
        if program != "recubin" {
            run(Command::new(directory.join(program)).arg("--prepare"))?;
        }
        let archive = built.join(format!("{name}.tar.xz"));
        run(Command::new("tar").arg("-cJf").arg(&archive).arg("-C").arg(&built).arg(&name))?;
        println!("{}: {:.1} MiB", archive.display(), fs::metadata(&archive)?.len() as f64 / f64::from(1 << 20));
    }
    Ok(())
}

fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(status.success(), "{command:?} failed ({status})");
    Ok(())
}
