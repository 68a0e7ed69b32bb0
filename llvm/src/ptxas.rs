//! Finds NVIDIA's assembler, and turns PTX into cubins with it.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use crate::{Error, Result, Target};

/// The name in `toolchain.toml` of the ptxas that writes our cubins.
const PINNED: &str = "ptxas-12.9";

/// A ptxas program.
#[derive(Clone, Debug)]
pub struct Ptxas {
    path: PathBuf,
}

impl Ptxas {
    /// The ptxas at `explicit`, or else the first in recubin's cache, in `CUDA_HOME` and on the `PATH`.
    pub fn find(explicit: Option<&Path>) -> Result<Self> {
        let on_path = |name: &Path| {
            let directories = env::var_os("PATH").unwrap_or_default();
            env::split_paths(&directories).map(|directory| directory.join(name)).find(|path| is_program(path))
        };
        let path = match explicit {
            Some(path) if is_program(path) => Some(path.to_owned()),
            Some(name) if name.components().count() == 1 => on_path(name),
            Some(_) => None,
            None => {
                let in_toolkit = env::var_os("CUDA_HOME").map(|home| Path::new(&home).join("bin/ptxas"));
                let known = recubin_toolchain::locate(PINNED).ok().into_iter().chain(in_toolkit);
                known.into_iter().find(|path| is_program(path)).or_else(|| on_path(Path::new("ptxas")))
            }
        };
        let path = path.and_then(|path| std::path::absolute(path).ok());
        path.map(|path| Self { path }).ok_or_else(|| {
            Error::Setup(match explicit {
                Some(path) => format!("--ptxas {}: there is no such program", path.display()),
                None => "writing a cubin needs ptxas, and there is none in recubin's cache, in CUDA_HOME or on the \
                         PATH; install it with `pip install nvidia-cuda-nvcc-cu12` and name it with --ptxas, or write \
                         PTX with --emit ptx"
                    .to_owned(),
            })
        })
    }

    /// Fails unless this ptxas runs and knows the target.
    pub fn check(&self, target: Target) -> Result<()> {
        self.assemble(&target.empty_ptx(), target).map(drop).map_err(|error| match error {
            Error::Rejected(why) => {
                Error::Setup(format!("{} cannot write code for {}: {why}", self.path.display(), target.arch()))
            }
            setup => setup,
        })
    }

    /// Compiles a PTX module.
    pub fn assemble(&self, ptx: &str, target: Target) -> Result<Vec<u8>> {
        let run = || {
            // The names are fixed and relative because ptxas records its command line in the cubin.
            let directory = tempfile::tempdir()?;
            fs::write(directory.path().join("module.ptx"), ptx)?;
            let finished = Command::new(&self.path)
                .args(["--gpu-name", &target.arch().to_string(), "--output-file", "module.cubin", "module.ptx"])
                .current_dir(&directory)
                .stdin(Stdio::null())
                .output()?;
            io::Result::Ok((finished, fs::read(directory.path().join("module.cubin")).unwrap_or_default()))
        };
        let (finished, cubin) =
            run().map_err(|error| Error::Setup(format!("cannot run {}: {error}", self.path.display())))?;
        if !finished.status.success() {
            let messages = String::from_utf8_lossy(&finished.stderr);
            let reason = first_error(&messages).map_or_else(|| finished.status.to_string(), str::to_owned);
            return Err(Error::rejected("ptxas", reason));
        }
        recubin_binary::Cubin::parse(&cubin)
            .map_err(|error| Error::Setup(format!("{} wrote no cubin: {error}", self.path.display())))?;
        Ok(cubin)
    }
}

fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// The message of the first line like `ptxas module.ptx, line 7; error   : Unknown symbol 'x'`.
fn first_error(messages: &str) -> Option<&str> {
    let error = messages.lines().filter_map(|line| line.split_once(" : ")).find_map(|(severity, message)| {
        ["error", "fatal"].iter().any(|word| severity.trim_end().ends_with(word)).then_some(message)
    });
    error.or_else(|| messages.lines().find(|line| !line.trim().is_empty()))
}
