//! Runs jobs in worker processes, so that an abort inside LLVM costs one job and nothing else.
//!
//! A worker's standard input is a socket that carries requests and replies, each a JSON header and a body. Both ends
//! are the same program. What the worker prints goes to a file, where the reason for a crash can be found afterwards.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::{Mutex, PoisonError};

use serde::{Serialize, de::DeserializeOwned};

use crate::{Error, Job, Result};

/// Where jobs run. Any number of threads can use one; each busy thread has a worker to itself.
#[derive(Default)]
pub struct Backend {
    command: Option<(PathBuf, Vec<OsString>)>,
    idle: Mutex<Vec<Worker>>,
}

impl Backend {
    /// Runs jobs in this process, which an abort inside LLVM then ends.
    pub fn in_process() -> Self {
        Self::default()
    }

    /// Runs jobs in processes started with this command line, which must lead to [`serve`].
    pub fn with_workers(program: PathBuf, arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { command: Some((program, arguments.into_iter().map(Into::into).collect())), idle: Mutex::default() }
    }

    /// Runs a job on bitcode or textual IR.
    pub fn run(&self, job: &Job, ir: &[u8]) -> Result<Vec<u8>> {
        let Some((program, arguments)) = &self.command else { return job.run(ir) };
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let waiting = idle().pop();
        let mut worker = waiting
            .map_or_else(|| Worker::start(Command::new(program).args(arguments)), Ok)
            .map_err(|error| Error::Setup(format!("cannot start the worker process {}: {error}", program.display())))?;
        match send(&worker.socket, job, ir).and_then(|()| receive::<Result<()>>(&worker.socket)) {
            Ok((outcome, product)) => {
                eprint!("{}", worker.printed());
                idle().push(worker);
                outcome.map(|()| product)
            }
            Err(_) => Err(worker.post_mortem()),
        }
    }
}

struct Worker {
    process: Child,
    socket: UnixStream,
    log: File,
}

impl Worker {
    fn start(command: &mut Command) -> io::Result<Self> {
        let ((socket, theirs), log) = (UnixStream::pair()?, tempfile::tempfile()?);
        let process = command.stdin(OwnedFd::from(theirs)).stdout(log.try_clone()?).stderr(log.try_clone()?).spawn();
        // The command holds the other end open, which would hide the worker's death from us.
        command.stdin(std::process::Stdio::null());
        let worker = Self { process: process?, socket, log };
        // The greeting tells a worker that does not start from one that a job has crashed.
        let (version, _) = receive::<String>(&worker.socket)?;
        if version != VERSION {
            return Err(io::Error::other(format!("it is of version {version}, not {VERSION}")));
        }
        Ok(worker)
    }

    /// What the worker has printed since the last call. It shares the file's position, and is not running a job.
    fn printed(&mut self) -> String {
        let mut text = Vec::new();
        let log = &mut self.log;
        let read = log.rewind().and_then(|()| log.read_to_end(&mut text)).and_then(|_| log.set_len(0));
        match read.and_then(|()| log.rewind()) {
            Ok(()) => String::from_utf8_lossy(&text).into_owned(),
            Err(error) => format!("cannot read the messages of a worker: {error}\n"),
        }
    }

    fn post_mortem(mut self) -> Error {
        let status = self.process.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
        let printed = self.printed();
        match printed.lines().find_map(|line| line.strip_prefix("LLVM ERROR: ")) {
            Some(reason) => Error::rejected("LLVM", reason),
            None => Error::rejected("LLVM crashed", status),
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // It holds nothing worth an orderly exit. Either call fails only if it is gone already.
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The main loop of a worker process. It returns when the parent hangs up.
pub fn serve() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    send(&socket, &VERSION, &[])?;
    loop {
        match receive::<Job>(&socket).map(|(job, ir)| job.run(&ir)) {
            Ok(Ok(product)) => send(&socket, &Result::<()>::Ok(()), &product)?,
            Ok(Err(error)) => send(&socket, &Result::<()>::Err(error), &[])?,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
            Err(error) => return Err(error),
        }
    }
}

fn send(mut socket: &UnixStream, header: &impl Serialize, body: &[u8]) -> io::Result<()> {
    for part in [&serde_json::to_vec(header)?, body] {
        socket.write_all(&part.len().to_le_bytes())?;
        socket.write_all(part)?;
    }
    Ok(())
}

fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<u8>)> {
    let mut part = || {
        let mut size = [0; size_of::<usize>()];
        socket.read_exact(&mut size)?;
        let mut bytes = vec![0; usize::from_le_bytes(size)];
        socket.read_exact(&mut bytes).map(|()| bytes)
    };
    Ok((serde_json::from_slice(&part()?)?, part()?))
}
