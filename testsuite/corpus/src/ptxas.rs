//! Compiles reference PTX for a generation, and keeps the result in the cache.

use std::fs;
use std::io::Write;
use std::process::Command;

use anyhow::{Context, Result};
use recubin_binary::Arch;
use recubin_oracle::hash_text;

/// Names the layout of the cache and the options below; a change to either needs a new one.
const CACHE: &str = "corpus/ptxas-v1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Ptxas {
    #[value(name = "11.8")]
    V11,
    #[value(name = "12.9")]
    V12,
    #[value(name = "13.5")]
    V13,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Level {
    #[value(name = "0")]
    O0,
    #[value(name = "1")]
    O1,
    #[value(name = "2")]
    O2,
    #[value(name = "3")]
    O3,
    #[value(name = "g")]
    Debug,
}

impl Level {
    fn option(self) -> &'static str {
        ["-O0", "-O1", "-O2", "-O3", "-g"][self as usize]
    }
}

impl Ptxas {
    /// Its name in `toolchain.toml`.
    pub fn name(self) -> &'static str {
        match self {
            Self::V11 => "ptxas-11.8",
            Self::V12 => "ptxas-12.9",
            Self::V13 => "ptxas-13.5",
        }
    }

    /// Whether it reads PTX of this version and writes code for `arch`.
    pub fn can_compile(self, version: (u32, u32), arch: Arch) -> bool {
        match self {
            Self::V11 => version <= (7, 8) && (35..=90).contains(&arch.sm),
            Self::V12 => version <= (8, 8) && arch.sm >= 50,
            Self::V13 => arch.sm >= 75 && arch.sm != 101,
        }
    }

    /// The cubin, or what ptxas has against the text. No multiply and add are fused, so the cubin means just what the
    /// text does.
    pub fn compile(self, ptx: &str, arch: Arch) -> Result<Result<Vec<u8>, String>> {
        self.compile_at(ptx, arch, Level::O3)
    }

    pub fn compile_at(self, ptx: &str, arch: Arch, level: Level) -> Result<Result<Vec<u8>, String>> {
        let directory = recubin_toolchain::cache_dir()?.join(CACHE).join(self.name());
        let path = directory.join(format!("{:016x}-{:x}-{arch}{}", hash_text(ptx), ptx.len(), level.option()));
        let entry = fs::read(&path).or_else(|_| {
            let entry = self.run(ptx, arch, level)?;
            fs::create_dir_all(&directory)?;
            let mut file = tempfile::NamedTempFile::new_in(&directory)?;
            file.write_all(&entry)?;
            file.persist(&path)?;
            anyhow::Ok(entry)
        })?;
        Ok(if entry.starts_with(b"\x7fELF") { Ok(entry) } else { Err(String::from_utf8_lossy(&entry).into_owned()) })
    }

    /// The cubin, or the first error message.
    fn run(self, ptx: &str, arch: Arch, level: Level) -> Result<Vec<u8>> {
        let directory = tempfile::tempdir()?;
        fs::write(directory.path().join("reference.ptx"), ptx)?;
        let finished = Command::new(recubin_toolchain::install(self.name())?)
            .args(["--fmad=false", "--gpu-name", &arch.to_string(), "-o", "reference.cubin", "reference.ptx"])
            .arg(level.option())
            .current_dir(&directory)
            .output()
            .with_context(|| format!("cannot run {}", self.name()))?;
        if finished.status.success() {
            return Ok(fs::read(directory.path().join("reference.cubin"))?);
        }
        // Only a verdict on the text may be cached, not a crash or an interruption.
        let messages = String::from_utf8_lossy(&finished.stderr);
        let error = messages.lines().find_map(|line| Some(line.split_once("; error")?.1.split_once(": ")?.1));
        Ok(error.with_context(|| format!("{} failed ({}): {messages}", self.name(), finished.status))?.into())
    }
}
