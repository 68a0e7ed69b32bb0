//! Finds NVIDIA's assembler, and turns PTX into cubins with it.

mod process;

use std::os::unix::{fs::PermissionsExt, process::ExitStatusExt};
use std::path::{Path, PathBuf};
use std::{env, fs, io::Read, process::Command, sync::OnceLock, time::Duration};

use self::process::Finished;
use crate::{Error, Result, Target};

/// The name in `toolchain.toml` of the ptxas that writes our cubins.
const PINNED: &str = "ptxas-12.9";
const INPUT: &str = "module.ptx";
const OUTPUT: &str = "module.cubin";
/// `SIGHUP`, `SIGINT`, `SIGKILL`, `SIGTERM` and `SIGXFSZ`.
const FROM_OUTSIDE: [i32; 5] = [1, 2, 9, 15, 25];

/// A ptxas program.
#[derive(Clone, Debug)]
pub struct Ptxas {
    path: PathBuf,
    timeout: Option<Duration>,
    identity: OnceLock<Result<Vec<u8>>>,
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
        path.map(|path| Self { path, timeout: None, identity: OnceLock::new() }).ok_or_else(|| {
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

    /// The same program, which may take this long on one module instead of 30 s and 5 minutes for each MiB of PTX.
    #[must_use]
    pub fn with_timeout(self, timeout: Option<Duration>) -> Self {
        Self { timeout, ..self }
    }

    /// What tells this ptxas from others, on any machine: the version that it prints, its size and its first bytes.
    pub fn identity(&self) -> Result<&[u8]> {
        let identify = || {
            let mut identity = self.run(&["--version".into()], "")?.messages.into_bytes();
            let read = fs::File::open(&self.path).and_then(|file| {
                identity.extend(file.metadata()?.len().to_le_bytes());
                file.take(1 << 16).read_to_end(&mut identity)
            });
            read.map(|_| identity)
                .map_err(|error| Error::Setup(format!("cannot read {}: {error}", self.path.display())))
        };
        self.identity.get_or_init(identify).as_deref().map_err(Clone::clone)
    }

    /// The command line for a target. The names are fixed and relative because ptxas records them in the cubin.
    pub fn arguments(target: Target) -> [String; 5] {
        ["--gpu-name", &target.arch().to_string(), "--output-file", OUTPUT, INPUT].map(str::to_owned)
    }

    /// Compiles a PTX module.
    pub fn assemble(&self, ptx: &str, target: Target) -> Result<Vec<u8>> {
        let Finished { status, messages, product } = self.run(&Self::arguments(target), ptx)?;
        if !status.success() {
            let reason = first_error(&messages).map_or_else(|| status.to_string(), str::to_owned);
            // No code is to blame for a signal from outside, or for a file that cannot be written.
            let is_outside = status.signal().is_some_and(|signal| FROM_OUTSIDE.contains(&signal));
            if is_outside || reason.contains(OUTPUT) || reason.contains("No space left") {
                return Err(Error::Setup(format!("{} failed: {}", self.path.display(), reason.trim())));
            }
            return Err(Error::rejected("ptxas", reason));
        }
        recubin_binary::Cubin::parse(&product).map_err(|error| {
            let (ptxas, scratch) = (self.path.display(), env::temp_dir());
            Error::Setup(format!("{ptxas} wrote no cubin ({error}); is there room in {}?", scratch.display()))
        })?;
        Ok(product)
    }

    fn run(&self, arguments: &[String], ptx: &str) -> Result<Finished> {
        let ptxas = self.path.display();
        let directory = tempfile::tempdir().and_then(|it| fs::write(it.path().join(INPUT), ptx).map(|()| it));
        let directory = directory
            .map_err(|error| Error::Setup(format!("cannot write PTX into {}: {error}", env::temp_dir().display())))?;
        let limit = self.timeout.unwrap_or(Duration::from_secs(30 + ((300 * ptx.len() as u64) >> 20)));
        process::run(Command::new(&self.path).args(arguments), directory, OUTPUT, limit)
            .map_err(|error| Error::Setup(format!("cannot run {ptxas}: {error}")))?
            .ok_or_else(|| {
                Error::Setup(format!("{ptxas} timed out after {} s; --ptxas-timeout sets the limit", limit.as_secs()))
            })
    }

    /// Kills every ptxas that this process runs and removes its files, for a process that is about to end.
    pub fn abandon_all() {
        process::abandon_all();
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
