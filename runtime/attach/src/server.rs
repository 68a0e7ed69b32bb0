//! Serves the calls of a program's processes, with a thread for each call that is under way.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, IoSliceMut, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::sys::socket::{self, ControlMessageOwned, MsgFlags, sockopt::PeerCredentials};
use nix::{sys::signal::kill, unistd::Pid};
use recubin_shim::abi::{Message, SOCKET};

use crate::{Call, Memory, Reply};

/// LLVM runs on these threads.
const STACK_SIZE: usize = 16 << 20;

/// What answers the served functions of a plan.
pub trait Service: Send + Sync + 'static {
    /// What is kept for each process.
    type Process: Send + Sync + 'static;

    /// A process has made its first call. `parent` is the one that it is a copy of, if that had made calls too.
    fn start(&self, id: u32, parent: Option<&Self::Process>) -> Self::Process;
    /// Answers a call.
    fn serve(&self, process: &Self::Process, call: &Call<'_>) -> Reply;
    /// The process has ended. Copies of it may still start.
    fn end(&self, process: &Self::Process);
}

/// A running [`Service`].
pub struct Server<S: Service> {
    service: S,
    processes: Mutex<HashMap<u64, Attached<S::Process>>>,
}

struct Attached<P> {
    id: Pid,
    state: Arc<P>,
    connections: usize,
}

impl<S: Service> Server<S> {
    pub(crate) fn start(service: S, directory: &File) -> io::Result<Arc<Self>> {
        // A socket's path has 107 bytes at most, which the directory's own may exceed.
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", directory.as_raw_fd()))?;
        let server = Arc::new(Self { service, processes: Mutex::default() });
        let shared = Arc::clone(&server);
        std::thread::Builder::new().spawn(move || {
            for socket in listener.incoming().map_while(Result::ok) {
                let server = Arc::clone(&shared);
                // If there is no thread for it, the connection closes and the call goes on unserved.
                _ = std::thread::Builder::new().stack_size(STACK_SIZE).spawn(move || server.converse(&socket));
            }
        })?;
        Ok(server)
    }

    fn processes(&self) -> MutexGuard<'_, HashMap<u64, Attached<S::Process>>> {
        self.processes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for the processes that have made calls, since they may outlast the one that was started.
    pub fn finish(&self) {
        // A connection can stay open in a child that never uses it.
        while self.processes().values().any(|process| process.connections > 0 && kill(process.id, None).is_ok()) {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    fn converse(&self, mut socket: &UnixStream) -> io::Result<()> {
        let id = Pid::from_raw(socket::getsockopt(socket, PeerCredentials)?.pid());
        let mut bytes = [0; size_of::<Message>()];
        let memory = receive_first(socket, &mut bytes)?;
        let Message { process: token, forked_from, .. } = parse(&bytes);
        let state = {
            let mut processes = self.processes();
            let parent = processes.get(&forked_from).map(|parent| Arc::clone(&parent.state));
            let start = || Arc::new(self.service.start(id.as_raw().unsigned_abs(), parent.as_deref()));
            let process = processes.entry(token).or_insert_with(|| Attached { id, state: start(), connections: 0 });
            process.connections += 1;
            Arc::clone(&process.state)
        };
        loop {
            let call = Call::new(&parse(&bytes), &memory, socket);
            let reply = self.service.serve(&state, &call);
            if call.finish(reply).and_then(|()| socket.read_exact(&mut bytes)).is_err() {
                break;
            }
        }
        if let Some(process) = self.processes().get_mut(&token) {
            process.connections -= 1;
            if process.connections == 0 {
                self.service.end(&state);
            }
        }
        Ok(())
    }
}

fn parse(bytes: &[u8; size_of::<Message>()]) -> Message {
    let words: [u64; size_of::<Message>() / 8] =
        std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]));
    let [process, forked_from, thread, symbol, library, real, scratch, arguments @ ..] = words;
    Message { process, forked_from, thread, symbol, library, real, scratch, arguments }
}

#[allow(unsafe_code)]
fn receive_first(mut socket: &UnixStream, bytes: &mut [u8]) -> io::Result<Memory> {
    let (mut control, mut parts) = (nix::cmsg_space!(i32), [IoSliceMut::new(bytes)]);
    let received =
        socket::recvmsg::<()>(socket.as_raw_fd(), &mut parts, Some(&mut control), MsgFlags::MSG_CMSG_CLOEXEC)?;
    let Some(ControlMessageOwned::ScmRights(files)) = received.cmsgs()?.next() else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    // SAFETY: the kernel has just opened it for us.
    let file = files.first().map(|&file| unsafe { File::from_raw_fd(file) }).ok_or(io::ErrorKind::InvalidData)?;
    let count = received.bytes;
    socket.read_exact(&mut bytes[count..]).map(|()| Memory(Arc::new(file)))
}
