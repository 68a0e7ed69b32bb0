//! NVIDIA's compilers, with a cache of what they produce.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::{fmt, fs, process::Command};

use anyhow::{Result, ensure};
use recubin_toolchain::{cache_dir, locate};

use crate::{nvjitlink, nvrtc};

/// A version of NVRTC and ptxas, and the option of NVRTC that chooses a kind of build.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Toolkit(&'static str, Option<&'static str>);

impl Toolkit {
    /// CUDA 11.8.
    pub const OLD: Self = Self("11.8", None);
    /// CUDA 12.9.
    pub const NEW: Self = Self("12.9", None);
    /// The ptxas of CUDA 13.5, on the PTX of 12.9.
    pub const LATEST: Self = Self("13.5", None);
    /// CUDA 12.9 with `-G`.
    pub const DEBUG: Self = Self("12.9", Some("--device-debug"));
    /// CUDA 12.9 with `-lineinfo`.
    pub const LINES: Self = Self("12.9", Some("--generate-line-info"));
    /// CUDA 12.9 with `-rdc`, and then the device linker.
    pub const LINKED: Self = Self("12.9", Some("--device-c"));

    /// Compiles CUDA C++ to PTX, without fusing multiplies and adds.
    pub fn ptx(self, source: &str, sm: u32) -> Result<String> {
        if self == Self::LATEST {
            // CUDA 12 knows neither sm_88 nor sm_110.
            return Self::NEW
                .ptx(source, [86, 100].into_iter().zip([88, 110]).find(|it| it.1 == sm).map_or(sm, |it| it.0));
        }
        let library = locate(&format!("nvrtc-{self}"))?;
        let arch = format!("--gpu-architecture=compute_{sm}");
        let options: Vec<&str> = [&arch, "--fmad=false"].into_iter().chain(self.1).collect();
        let path = cached((&library, &options, source), "ptx", |path| {
            Ok(fs::write(path, nvrtc::compile(&library, self.0, source, &options)?)?)
        })?;
        Ok(fs::read_to_string(path)?)
    }

    /// Compiles PTX, without fusing multiplies and adds, and returns the path of the cubin in the cache.
    pub fn cubin(self, ptx: &str, sm: u32) -> Result<PathBuf> {
        match self {
            Self::DEBUG => self.cubin_at(ptx, sm, "-g"),
            Self::LINES => self.cubin_at(ptx, sm, "-lineinfo"),
            Self::LINKED => {
                let (library, object) = (locate("nvjitlink-12.9")?, fs::read(self.cubin_at(ptx, sm, "-c")?)?);
                cached(&object, "cubin", |path| Ok(fs::write(path, nvjitlink::link(&library, &object, sm)?)?))
            }
            _ => self.cubin_at(ptx, sm, "-O3"),
        }
    }

    /// The same at another level of optimisation.
    pub fn cubin_at(self, ptx: &str, sm: u32, level: &str) -> Result<PathBuf> {
        let ptxas = locate(&format!("ptxas-{self}"))?;
        let options = [&format!("--gpu-name=sm_{sm}"), "--fmad=false", level];
        cached((&ptxas, options, ptx), "cubin", |path| {
            let input = path.with_extension("ptx");
            fs::write(&input, ptx)?;
            let run = Command::new(&ptxas).args(options).arg(input).arg("-o").arg(path).output()?;
            ensure!(run.status.success(), "ptxas {self} failed:\n{}", String::from_utf8_lossy(&run.stderr));
            Ok(())
        })
    }
}

impl fmt::Display for Toolkit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0)
    }
}

/// The file for `key`, which `make` writes if the cache lacks it.
fn cached(key: impl Hash, extension: &str, make: impl FnOnce(&std::path::Path) -> Result<()>) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    let directory = cache_dir()?.join("test-kernels-1");
    let path = directory.join(format!("{:016x}.{extension}", hasher.finish()));
    if !path.exists() {
        fs::create_dir_all(&directory)?;
        let staging = tempfile::tempdir_in(directory)?;
        let made = staging.path().join("made");
        make(&made)?;
        fs::rename(made, &path)?;
    }
    Ok(path)
}
