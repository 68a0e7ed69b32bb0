//! System calls, and the state that is kept for each process and each thread.

use core::arch::{asm, global_asm};
use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicPtr, AtomicU64, Ordering::*};

use super::{record, recubin_plan, remote, text};

/// The numbers of system calls on x86-64.
pub mod number {
    pub const READ: u64 = 0;
    pub const WRITE: u64 = 1;
    pub const CLOSE: u64 = 3;
    pub const MMAP: u64 = 9;
    pub const MPROTECT: u64 = 10;
    pub const MADVISE: u64 = 28;
    pub const NANOSLEEP: u64 = 35;
    pub const GETPID: u64 = 39;
    pub const SOCKET: u64 = 41;
    pub const CONNECT: u64 = 42;
    pub const SENDMSG: u64 = 46;
    pub const KILL: u64 = 62;
    pub const FCNTL: u64 = 72;
    pub const GETTID: u64 = 186;
    pub const FUTEX: u64 = 202;
    pub const TGKILL: u64 = 234;
    pub const OPENAT: u64 = 257;
    pub const PERF_EVENT_OPEN: u64 = 298;
}

pub const ESRCH: u64 = 3;
const EINTR: u64 = 4;
pub const READ_WRITE: u64 = 3;
pub const O_CLOEXEC: u64 = 0o2_000_000;

#[link(name = "c")]
unsafe extern "C" {
    #[cfg(image)]
    pub safe fn abort() -> !;
    safe fn clock_gettime(clock: c_int, time: &mut [u64; 2]) -> c_int;
    /// The second word of `info` is where the library at `address` starts.
    pub safe fn dladdr(address: *const c_void, info: &mut [usize; 4]) -> c_int;
}

/// Makes a system call, again if a signal interrupts it. A failure gives `errno`.
///
/// # Safety
///
/// The arguments must be what the call needs.
pub unsafe fn call<const N: usize>(number: u64, arguments: [u64; N]) -> Result<u64, u64> {
    let [a, b, c, d, e, f] = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    loop {
        let result: u64;
        // SAFETY: the caller's promise, and the kernel's convention.
        unsafe {
            asm!("syscall", inout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
                in("r8") e, in("r9") f, out("rcx") _, out("r11") _, options(nostack));
        }
        match result.wrapping_neg() {
            EINTR if number != number::CLOSE => {}
            error @ 1..4096 => return Err(error),
            _ => return Ok(result),
        }
    }
}

/// Nanoseconds on one of the kernel's clocks.
pub fn clock(which: c_int) -> u64 {
    let mut time = [0; 2];
    clock_gettime(which, &mut time);
    time[0] * 1_000_000_000 + time[1]
}

pub const MONOTONIC: c_int = 1;
pub const THREAD_CPU: c_int = 3;

/// Writes a line to standard error.
pub fn warn(parts: &[&[u8]]) {
    for part in [&b"recubin: "[..]].iter().chain(parts).chain(&[&b"\n"[..]]) {
        // SAFETY: it only reads the text.
        _ = unsafe { call(number::WRITE, [2, part.as_ptr() as u64, part.len() as u64]) };
    }
}

/// An open file, which is closed when this is dropped.
pub struct File(pub u64);

impl File {
    /// Opens `path`, which may be relative to `directory`.
    pub fn open(directory: Option<&Self>, path: &[u8], flags: u64) -> Option<Self> {
        let mut name = [0; 4096];
        name.get_mut(..path.len() + 1)?[..path.len()].copy_from_slice(path);
        let directory = directory.map_or(-100_i64 as u64, |directory| directory.0);
        // SAFETY: the name ends with a zero byte.
        unsafe { call(number::OPENAT, [directory, name.as_ptr() as u64, flags | O_CLOEXEC]) }.ok().map(Self)
    }

    pub fn session() -> Option<Self> {
        Self::open(None, text(recubin_plan.directory).to_bytes(), 0)
    }

    /// Moves it to a high number, so that the program's own files get the numbers that they would have had.
    pub fn out_of_the_way(self) -> Self {
        const DUPLICATE_CLOSE_ON_EXEC: u64 = 1030;
        // SAFETY: it takes no pointer.
        unsafe { call(number::FCNTL, [self.0, DUPLICATE_CLOSE_ON_EXEC, 700]) }.map_or(self, Self)
    }

    /// Leaves it open, and gives its number.
    pub fn keep(self) -> u64 {
        core::mem::ManuallyDrop::new(self).0
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        _ = unsafe { call(number::CLOSE, [self.0]) };
    }
}

/// Fills `words` from a file, or fails.
pub fn read(file: u64, words: &mut [u64]) -> Option<()> {
    let (start, size, mut done) = (words.as_mut_ptr() as u64, size_of_val(words) as u64, 0);
    while done < size {
        // SAFETY: the range is the rest of `words`.
        done += unsafe { call(number::READ, [file, start + done, size - done]) }.ok().filter(|&count| count > 0)?;
    }
    Some(())
}

/// What belongs to one process. It is all zeros at first, and again in the child of a `fork`.
pub struct Process {
    token: AtomicU64,
    pub remote: remote::Process,
    pub record: record::Process,
}

static PROCESS: AtomicPtr<Process> = AtomicPtr::new(core::ptr::null_mut());

/// Maps the process's state. The auditor is dropped if this fails.
pub fn start() -> Option<()> {
    const PRIVATE_ANONYMOUS: u64 = 0x22;
    const WIPE_ON_FORK: u64 = 18;
    let size = size_of::<Process>() as u64;
    // SAFETY: both concern a new mapping.
    unsafe {
        let address = call(number::MMAP, [0, size, READ_WRITE, PRIVATE_ANONYMOUS, u64::MAX]).ok()?;
        call(number::MADVISE, [address, size, WIPE_ON_FORK]).ok()?;
        PROCESS.store(address as *mut Process, Relaxed);
    }
    Some(())
}

pub fn process() -> &'static Process {
    // SAFETY: `start` has mapped it before anything else runs, and zeros are valid for all of it.
    unsafe { &*PROCESS.load(Relaxed) }
}

impl Process {
    /// The process's number in the upper half, and in the lower the time when it was first asked for.
    pub fn token(&self) -> u64 {
        if self.token.load(Relaxed) == 0 {
            // SAFETY: it takes nothing.
            let new = unsafe { call(number::GETPID, []) }.unwrap_or(0) << 32 | clock(MONOTONIC) & 0xffff_ffff;
            _ = self.token.compare_exchange(0, new, Relaxed, Relaxed);
        }
        self.token.load(Relaxed)
    }
}

/// What belongs to one thread. It is all zeros at first.
pub struct Thread {
    /// Its number for the recubin process.
    pub serial: Cell<u64>,
    pub record: record::Thread,
}

// Without the standard library, stable Rust has no thread-local variables.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 16",
    ".globl recubin_thread",
    ".hidden recubin_thread",
    "recubin_thread: .zero {size}",
    ".popsection",
    size = const size_of::<Thread>()
);

pub fn thread() -> &'static Thread {
    let address: *const Thread;
    // SAFETY: it is the initial-exec sequence for the block above. `Thread` is not `Sync`, so the reference stays here.
    unsafe {
        asm!("mov {0}, fs:0", "add {0}, [rip + recubin_thread@gottpoff]",
            out(reg) address, options(nostack, pure, readonly));
        &*address
    }
}
