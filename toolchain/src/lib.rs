//! Finds and installs the outside tools and libraries that `toolchain.toml` pins.
//!
//! Files go by the names under `files` there, such as `ptxas-12.9` or `nppial-11.8`. [`locate`] only looks in the
//! cache; [`install`] also downloads.

mod non_free;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs, io};

use serde::Deserialize;

/// The contents of `toolchain.toml`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Toolchain {
    /// The version of the file's layout.
    pub format: u32,
    /// The LLVM that we link.
    pub llvm: Llvm,
    /// Debian's packages, by the `cargo xtask` command that needs them.
    pub apt: BTreeMap<String, Vec<String>>,
    /// Everything that lives in the cache, by name.
    pub packages: BTreeMap<String, Package>,
}

/// The LLVM that we link.
#[derive(Debug, Deserialize)]
pub struct Llvm {
    /// Its major version.
    pub major: u32,
    /// The Debian packages that provide it.
    pub apt: Vec<String>,
    /// What it takes besides to link it statically.
    pub apt_static: Vec<String>,
}

/// A download that is unpacked into the cache.
#[derive(Debug, Deserialize)]
pub struct Package {
    #[serde(flatten)]
    source: Source,
    /// The `cargo xtask` commands that install it up front.
    #[serde(default)]
    pub needed_by: Vec<String>,
    /// The files that we use, by our name for them.
    pub files: BTreeMap<String, PathBuf>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Source {
    Pip(String),
    Conda(String),
    NonFree(String),
}

/// Why a file is not at hand.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// `toolchain.toml` has no such name.
    #[error("toolchain.toml pins nothing named {0:?}")]
    Unknown(String),
    /// It is not in the cache.
    #[error("{0} is not installed; run `cargo xtask setup {0}`")]
    Missing(String),
    /// The environment names no place for the cache.
    #[error("there is no place for the cache; set RECUBIN_CACHE or HOME")]
    NoCache,
    /// The installer failed.
    #[error("cannot install {what}: {cause}")]
    Install {
        /// The requirement.
        what: String,
        /// What went wrong.
        cause: String,
    },
}

/// What `toolchain.toml` pins.
pub fn toolchain() -> &'static Toolchain {
    static PINNED: LazyLock<Toolchain> = LazyLock::new(|| {
        toml::from_str(include_str!("../../toolchain.toml")).expect("toolchain.toml is checked by this crate's tests")
    });
    &PINNED
}

/// recubin's cache: `$RECUBIN_CACHE`, or `recubin` in `$XDG_CACHE_HOME` or `~/.cache`. Tools are under `tools/`.
pub fn cache_dir() -> Result<PathBuf, Error> {
    let under = |variable, path| Some(Path::new(&env::var_os(variable).filter(|value| !value.is_empty())?).join(path));
    let cache = under("RECUBIN_CACHE", "")
        .or_else(|| under("XDG_CACHE_HOME", "recubin"))
        .or_else(|| under("HOME", ".cache/recubin"));
    cache.and_then(|cache| std::path::absolute(cache).ok()).ok_or(Error::NoCache)
}

/// The path of an installed file.
pub fn locate(name: &str) -> Result<PathBuf, Error> {
    let package = package_of(name)?;
    let path = package.directory()?.join(&package.files[name]);
    if path.exists() { Ok(path) } else { Err(Error::Missing(name.to_owned())) }
}

/// The path of a file, after installing its package if need be.
pub fn install(name: &str) -> Result<PathBuf, Error> {
    package_of(name)?.install()?;
    locate(name)
}

fn package_of(name: &str) -> Result<&'static Package, Error> {
    let package = toolchain().packages.values().find(|package| package.files.contains_key(name));
    package.ok_or_else(|| Error::Unknown(name.to_owned()))
}

impl Package {
    fn requirement(&self) -> &str {
        let (Source::Pip(requirement) | Source::Conda(requirement) | Source::NonFree(requirement)) = &self.source;
        requirement
    }

    /// Named after the requirement, so that a new pin is a new directory.
    fn directory(&self) -> Result<PathBuf, Error> {
        let name = self.requirement().replace("==", "-").replace('=', "-").replace(' ', "+");
        Ok(cache_dir()?.join("tools").join(name))
    }

    fn is_complete(&self, directory: &Path) -> bool {
        self.files.values().all(|file| directory.join(file).exists())
    }

    /// Downloads the package unless the cache has it. It appears there whole or not at all.
    pub fn install(&self) -> Result<(), Error> {
        let directory = self.directory()?;
        if self.is_complete(&directory) {
            return Ok(());
        }
        eprintln!("Installing {} into {}", self.requirement(), directory.display());
        self.download(&directory)
            .map_err(|cause| Error::Install { what: self.requirement().to_owned(), cause: cause.to_string() })
    }

    fn run(&self, program: &str, arguments: &str, unpacked: &Path) -> io::Result<()> {
        let status = Command::new(program)
            .args(arguments.split(' '))
            .arg(unpacked)
            .args(self.requirement().split(' '))
            .env("PIP_ROOT_USER_ACTION", "ignore")
            .stdin(Stdio::null())
            .stdout(io::stderr())
            .status()
            .map_err(|error| io::Error::other(format!("{program} is needed, but does not start: {error}")))?;
        if !status.success() {
            return Err(io::Error::other(format!("{program} failed ({status})")));
        }
        Ok(())
    }

    fn download(&self, directory: &Path) -> io::Result<()> {
        let tools = directory.parent().unwrap_or(directory);
        fs::create_dir_all(tools)?;
        let staging = tempfile::tempdir_in(tools)?;
        let unpacked = staging.path().join("package");
        match self.source {
            Source::Pip(_) => {
                self.run("python3", "-m pip install --quiet --no-deps --only-binary :all: --target", &unpacked)
            }
            Source::Conda(_) => {
                self.run("micromamba", "create --quiet --yes --channel conda-forge --prefix", &unpacked)
            }
            Source::NonFree(_) => non_free::unpack(self.requirement(), staging.path(), &unpacked),
        }?;
        if !self.is_complete(&unpacked) {
            return Err(io::Error::other("it lacks a file that toolchain.toml names"));
        }
        if directory.exists() && !self.is_complete(directory) {
            fs::rename(directory, staging.path().join("damaged"))?;
        }
        // Another process may have won the race, which is as good.
        fs::rename(&unpacked, directory).or_else(|error| if self.is_complete(directory) { Ok(()) } else { Err(error) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_package_is_pinned_and_every_name_is_unique() {
        assert_eq!(toolchain().format, 1);
        for package in toolchain().packages.values() {
            assert!(package.requirement().split(' ').all(|part| part.contains('=')), "{package:?}");
            for name in package.files.keys() {
                assert!(std::ptr::eq(package_of(name).unwrap(), package), "{name}");
            }
        }
        assert!(matches!(locate("ptxas-0"), Err(Error::Unknown(_))));
    }

    #[test]
    fn the_tests_need_no_conda() {
        for package in toolchain().packages.values().filter(|package| matches!(package.source, Source::Conda(_))) {
            assert!(!package.needed_by.iter().any(|command| command == "run" || command == "test"), "{package:?}");
        }
    }
}
