//! Runs a program with the shim, passes signals on to it, and ends as it did. A border with the system's signals.
#![allow(unsafe_code)]

use std::ffi::{OsStr, OsString, c_int, c_void};
use std::fs::{self, File};
use std::os::unix::{fs::PermissionsExt, process::ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};
use nix::sys::statvfs::{FsFlags, statvfs};
use tempfile::TempDir;

use crate::{Error, Plan, Result, Server, Service, plan::AUDITOR};

/// The signals that people and batch systems send to stop or to prod a program.
const PASSED_ON: [Signal; 7] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM]
};

/// The files that attach to a program. They are removed when this is dropped.
pub struct Session {
    directory: TempDir,
}

/// How a program ended.
#[derive(Clone, Copy, Debug)]
pub struct Ended {
    /// Its exit status or its signal.
    pub status: ExitStatus,
    /// How long it ran.
    pub time: Duration,
}

impl Session {
    /// Writes the files for a plan.
    pub fn new(plan: &Plan) -> Result<Self> {
        if recubin_shim::IMAGE.is_empty() {
            return Err(Error::System);
        }
        let create = || {
            let home = std::path::absolute(std::env::temp_dir())?;
            if home.as_os_str().as_encoded_bytes().iter().any(|byte| b":$".contains(byte)) {
                return Err(std::io::Error::other("the loader cannot take a path with `:` or `$`"));
            } else if statvfs(&home)?.flags().contains(FsFlags::ST_NOEXEC) {
                return Err(std::io::Error::other("its file system forbids running code"));
            }
            // Whoever reaches the socket can have files read and kernels run as this user.
            let directory = tempfile::Builder::new()
                .prefix("recubin-")
                .permissions(fs::Permissions::from_mode(0o700))
                .tempdir_in(home)?;
            let path = directory.path();
            plan.files(path).into_iter().try_for_each(|(name, bytes)| fs::write(path.join(name), bytes))?;
            Ok(Self { directory })
        };
        create().map_err(Self::failed)
    }

    /// The error for a file of the session that cannot be made.
    pub fn failed(cause: std::io::Error) -> Error {
        Error::Directory { directory: std::env::temp_dir().display().to_string(), cause: cause.to_string() }
    }

    /// Where the shim looks for further files.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Starts to answer the plan's served functions.
    pub fn serve<S: Service>(&self, service: S) -> Result<Arc<Server<S>>> {
        File::open(self.directory()).and_then(|directory| Server::start(service, &directory)).map_err(Self::failed)
    }

    /// Runs a program to its end. It has our standard streams, and gets the signals that are sent to us meanwhile.
    pub fn run(&self, program: &OsStr, arguments: &[OsString]) -> Result<Ended> {
        // A session that runs inside another comes after it, and so sees what that one has diverted.
        let outer = std::env::var_os("LD_AUDIT").filter(|list| !list.is_empty());
        let auditors: Vec<_> = outer.into_iter().chain([self.directory().join(AUDITOR).into()]).collect();
        let mut command = Command::new(program);
        command.args(arguments).env("LD_AUDIT", auditors.join(OsStr::new(":")));

        let (_relay, start) = (Relay::install(), Instant::now());
        let status = command.spawn().and_then(|mut child| {
            Relay::aim(child.id().cast_signed());
            child.wait()
        });
        let status = status.map_err(|cause| Error::Start { program: program.display().to_string(), cause })?;
        Ok(Ended { status, time: start.elapsed() })
    }
}

impl Ended {
    /// The exit status for this process. If a signal ended the program, it ends this process now.
    pub fn imitate(self) -> u8 {
        let Some(number) = self.status.signal() else { return self.status.code().unwrap_or(1) as u8 };
        // A core of ours would only overwrite the program's.
        _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        // SAFETY: the default action needs nothing of us.
        unsafe {
            libc::signal(number, libc::SIG_DFL);
            libc::raise(number);
        }
        128 + number as u8
    }
}

/// The program's process, or while it starts the negated signal that is due to it.
static TARGET: AtomicI32 = AtomicI32::new(0);

/// The handlers that pass signals on, with the actions that they have replaced.
struct Relay(Vec<(Signal, SigAction)>);

impl Relay {
    fn install() -> Self {
        TARGET.store(0, SeqCst);
        let relay = SigAction::new(SigHandler::SigAction(Self::handle), SaFlags::SA_RESTART, SigSet::empty());
        let replace = |signal| {
            // SAFETY: the handler only calls `kill`, and the other action was there before.
            unsafe {
                let before = signal::sigaction(signal, &relay).ok()?;
                // The program is to inherit that a signal is ignored, as under `nohup`.
                if matches!(before.handler(), SigHandler::SigIgn) {
                    signal::sigaction(signal, &before).ok()?;
                }
                Some((signal, before))
            }
        };
        Self(PASSED_ON.into_iter().filter_map(replace).collect())
    }

    fn aim(process: i32) {
        if let due @ ..0 = TARGET.swap(process, SeqCst) {
            // SAFETY: it takes no pointer.
            unsafe { libc::kill(process, -due) };
        }
    }

    extern "C" fn handle(number: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        let (Ok(target) | Err(target)) = TARGET.compare_exchange(0, -number, SeqCst, SeqCst);
        // SAFETY: the kernel passes the information, and `kill` is safe in a handler.
        unsafe {
            // What the terminal sends, or the program to its own group, has reached the program already.
            let from_terminal = (*info).si_code > 0 && matches!(number, libc::SIGINT | libc::SIGQUIT);
            if target > 0 && !from_terminal && (*info).si_pid() != target {
                libc::kill(target, number);
            }
        }
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        for (signal, before) in &self.0 {
            // SAFETY: it was the action before.
            _ = unsafe { signal::sigaction(*signal, before) };
        }
    }
}
