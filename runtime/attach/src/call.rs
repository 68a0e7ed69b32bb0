//! A call that a thread of the program is waiting in, and what can be done on its behalf.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::{fs::FileExt, net::UnixStream};
use std::sync::Arc;

use nix::libc;
use nix::sys::memfd::{MFdFlags, memfd_create};
use recubin_shim::abi::{ARGUMENTS, Message, order};

/// The longest string that is read from a program.
const MAX_STRING: usize = 1 << 30;

/// A file of zeros that takes no room on a disk.
pub fn memory_file(size: u64) -> io::Result<File> {
    let file = File::from(memfd_create("recubin", MFdFlags::MFD_CLOEXEC)?);
    file.set_len(size).map(|()| file)
}

/// The path by which the program can open a file that we have open.
pub fn path_for_others(file: &File) -> String {
    format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd())
}

/// The memory of a process of the program. A bad address is an error here, and does the program no harm.
#[derive(Clone)]
pub struct Memory(pub(crate) Arc<File>);

impl Memory {
    /// Fills `bytes` from `address`.
    pub fn read_into(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(bytes, address)
    }

    /// The bytes at `address`. A false size costs no more memory than the program has there.
    pub fn read(&self, address: u64, size: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while (bytes.len() as u64) < size {
            let done = bytes.len();
            bytes.resize(done + (size - done as u64).min(1 << 24) as usize, 0);
            self.read_into(address.wrapping_add(done as u64), &mut bytes[done..])?;
        }
        Ok(bytes)
    }

    /// The 64-bit words at `address`.
    pub fn words<const N: usize>(&self, address: u64) -> io::Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read_into(address, words.as_flattened_mut()).map(|()| words.map(u64::from_le_bytes))
    }

    /// The 32-bit word at `address`.
    pub fn int(&self, address: u64) -> io::Result<u32> {
        let mut bytes = [0; 4];
        self.read_into(address, &mut bytes).map(|()| u32::from_le_bytes(bytes))
    }

    /// The bytes at `address`, up to a zero.
    pub fn string(&self, address: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < MAX_STRING {
            let done = bytes.len();
            bytes.resize(2 * done + 256, 0);
            // The read stops short where the program's memory ends.
            let count = self.0.read_at(&mut bytes[done..], address.wrapping_add(done as u64))?;
            let end = bytes[done..done + count].iter().position(|&byte| byte == 0);
            bytes.truncate(done + end.unwrap_or(count));
            match (end, count) {
                (Some(_), _) => return Ok(bytes),
                (None, 0) => break,
                (None, _) => {}
            }
        }
        Err(io::Error::other("a string has no end"))
    }

    /// A name at `address`.
    pub fn text(&self, address: u64) -> io::Result<String> {
        self.string(address).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Writes to `address`, even where the program itself may only read.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, address)
    }
}

/// How a call ends.
#[derive(Clone, Copy, Debug)]
pub enum Reply {
    /// With this result.
    Return(u64),
    /// With that of the real function on these arguments.
    Forward([u64; ARGUMENTS]),
}

/// A call of a served function. Its methods run on the program's thread that made it.
pub struct Call<'a> {
    /// The function's place in the plan.
    pub function: usize,
    /// Its library's place in the plan.
    pub library: usize,
    /// The arguments as words. The upper half of an `int` is undefined, and so are those after the last.
    pub arguments: [u64; ARGUMENTS],
    /// The address of the function that was diverted.
    pub real: u64,
    /// Tells the thread from all others of its process.
    pub thread: u64,
    /// [`SCRATCH`](crate::abi::SCRATCH) bytes of the program's memory, which last as long as the call.
    pub scratch: u64,
    /// The process's memory.
    pub memory: &'a Memory,
    socket: &'a UnixStream,
}

impl<'a> Call<'a> {
    pub(crate) fn new(message: &Message, memory: &'a Memory, socket: &'a UnixStream) -> Self {
        let &Message { symbol, library, arguments, real, thread, scratch, .. } = message;
        Self { function: symbol as usize, library: library as usize, arguments, real, thread, scratch, memory, socket }
    }

    /// The first arguments.
    pub fn first<const N: usize>(&self) -> [u64; N] {
        std::array::from_fn(|index| self.arguments[index])
    }

    fn order(&self, kind: u64, subject: u64, arguments: &[u64]) -> io::Result<()> {
        let mut words = [[0; 8]; 2 + ARGUMENTS];
        words.iter_mut().zip([kind, subject].iter().chain(arguments)).for_each(|(to, word)| *to = word.to_le_bytes());
        { self.socket }.write_all(words.as_flattened())
    }

    fn ask(&self, kind: u64, subject: u64, arguments: &[u64]) -> io::Result<u64> {
        let mut answer = [0; 8];
        self.order(kind, subject, arguments)?;
        { self.socket }.read_exact(&mut answer).map(|()| u64::from_le_bytes(answer))
    }

    pub(crate) fn finish(self, reply: Reply) -> io::Result<()> {
        match reply {
            Reply::Return(value) => self.order(order::RETURN, value, &[]),
            Reply::Forward(arguments) => self.order(order::FORWARD, 0, &arguments),
        }
    }

    /// Calls a function of the program that takes integers and pointers. It may call served functions in turn.
    pub fn invoke(&self, function: u64, arguments: &[u64]) -> io::Result<u64> {
        self.ask(order::CALL, function, arguments)
    }

    /// The address of one of the plan's functions as its library defines it, if that is loaded.
    pub fn find(&self, function: usize) -> io::Result<Option<u64>> {
        self.ask(order::FIND, function as u64, &[]).map(|address| (address != 0).then_some(address))
    }

    /// An address whose calls are served as one of the plan's functions, with `real` as the function itself.
    pub fn divert(&self, function: usize, real: u64) -> io::Result<u64> {
        let thunk = self.ask(order::DIVERT, function as u64, &[real, self.library as u64])?;
        Ok(if thunk == 0 { real } else { thunk })
    }

    /// Makes a system call in the program.
    pub fn system(&self, number: libc::c_long, arguments: &[u64]) -> io::Result<u64> {
        let result = self.ask(order::SYSTEM, number as u64, arguments)?;
        match result.wrapping_neg() {
            error @ 1..4096 => Err(io::Error::from_raw_os_error(error as i32)),
            _ => Ok(result),
        }
    }

    /// Maps new memory in the program. It stays until it is given to [`Call::unmap`].
    pub fn map(&self, size: u64) -> io::Result<u64> {
        let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        self.system(libc::SYS_mmap, &[0, size.max(1), access as u64, flags as u64, u64::MAX])
    }

    /// Maps a file of ours into the program, at `address` if one is given, which must be free. `then` is given the
    /// address while the program still has the file open.
    pub fn map_file<T>(&self, file: &File, address: Option<u64>, then: impl FnOnce(u64) -> T) -> io::Result<T> {
        let (size, access) = (file.metadata()?.len(), libc::PROT_READ | libc::PROT_WRITE);
        let flags = libc::MAP_SHARED | address.map_or(0, |_| libc::MAP_FIXED_NOREPLACE);
        self.memory.write(self.scratch, (path_for_others(file) + "\0").as_bytes())?;
        let theirs = self.system(libc::SYS_open, &[self.scratch, (libc::O_RDWR | libc::O_CLOEXEC) as u64])?;
        let mapped =
            self.system(libc::SYS_mmap, &[address.unwrap_or(0), size, access as u64, flags as u64, theirs]).map(then);
        self.system(libc::SYS_close, &[theirs]).and(mapped)
    }

    /// Removes a mapping from the program.
    pub fn unmap(&self, address: u64, size: u64) -> io::Result<()> {
        self.system(libc::SYS_munmap, &[address, size.max(1)]).map(drop)
    }

    /// Gives the program a copy of some bytes, with a zero after them, for as long as it runs.
    pub fn give(&self, bytes: &[u8]) -> io::Result<u64> {
        let address = self.map(bytes.len() as u64 + 1)?;
        self.memory.write(address, bytes).map(|()| address)
    }

    /// The same for as long as `work` takes.
    pub fn lend<T>(&self, bytes: &[u8], work: impl FnOnce(u64) -> io::Result<T>) -> io::Result<T> {
        let address = self.give(bytes)?;
        let result = work(address);
        self.unmap(address, bytes.len() as u64 + 1).and(result)
    }
}
