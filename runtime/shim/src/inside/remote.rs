//! Sends a call to the recubin process, and carries out its orders until it ends the call.

use core::arch::naked_asm;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

use super::slots::{self, Definition, Slot};
use super::system::{self, File, O_CLOEXEC, number};
use crate::abi::{ARGUMENTS, Message, Order, SCRATCH, SOCKET, order};

pub struct Process {
    /// Connections that no call is using, each plus one. They belong to calls, so a thread that ends leaves nothing.
    idle: [AtomicU32; 64],
    forked_from: AtomicU64,
}

/// The last process in this line of forks that has connected.
static CONNECTED: AtomicU64 = AtomicU64::new(0);
static THREADS: AtomicU64 = AtomicU64::new(0);

/// Where the thunk of a served function leads. No such function takes a float by value.
#[unsafe(naked)]
pub extern "C" fn entry() {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "sub rsp, 56",
        ".cfi_adjust_cfa_offset 56",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx",
        "mov [rsp + 32], r8",
        "mov [rsp + 40], r9",
        "mov rdi, r10",
        "mov rsi, rsp",
        "lea rdx, [rsp + 64]",
        "call {serve}",
        "add rsp, 56",
        ".cfi_adjust_cfa_offset -56",
        "ret",
        ".cfi_endproc",
        serve = sym serve,
    )
}

/// Words beyond the function's own arguments are the frames of its callers, and are ignored.
extern "C" fn serve(slot: &Slot, registers: &[u64; 6], stack: &[u64; ARGUMENTS - 6]) -> u64 {
    let (process, thread) = (system::process(), system::thread());
    if thread.serial.get() == 0 {
        thread.serial.set(THREADS.fetch_add(1, Relaxed) + 1);
    }
    let token = process.token();
    let earlier = CONNECTED.load(Relaxed);
    if earlier != token {
        process.remote.forked_from.store(earlier, Relaxed);
        CONNECTED.store(token, Release);
    }
    let mut scratch = [0_u128; SCRATCH / 16];
    let message = Message {
        process: token,
        forked_from: process.remote.forked_from.load(Acquire),
        thread: thread.serial.get(),
        symbol: slot.symbol.load(Relaxed).into(),
        library: slot.library.load(Relaxed).into(),
        real: slot.real() as u64,
        scratch: scratch.as_mut_ptr() as u64,
        arguments: core::array::from_fn(|index| if index < 6 { registers[index] } else { stack[index - 6] }),
    };
    match converse(&process.remote, &message) {
        Some(Order { kind: order::RETURN, subject, .. }) => subject,
        // A program that outlives recubin goes on as if it had never been attached to.
        last => invoke(message.real, last.map_or(message.arguments, |order| order.arguments)),
    }
}

/// Gives the order that ends the call.
fn converse(process: &Process, message: &Message) -> Option<Order> {
    let take = |place: &AtomicU32| (place.load(Relaxed) != 0).then(|| place.swap(0, Acquire).checked_sub(1))?;
    // One that fails may have been closed by the program, and its number given to another file.
    let mut idle = process.idle.iter().filter_map(take).map(u64::from);
    let socket = match idle.find(|&socket| send(socket, message, None).is_some()) {
        Some(socket) => File(socket),
        None => connect().and_then(|(socket, memory)| send(socket.0, message, Some(memory)).map(|()| socket))?,
    };
    loop {
        let mut words = [0; size_of::<Order>() / 8];
        system::read(socket.0, &mut words)?;
        let [kind, subject, arguments @ ..] = words;
        let result = match kind {
            order::CALL => invoke(subject, arguments),
            // SAFETY: the recubin process answers for its orders.
            order::SYSTEM => unsafe { system::call(subject, arguments) }.unwrap_or_else(u64::wrapping_neg),
            order::FIND => slots::find(subject as u32).next().map_or(0, Slot::real) as u64,
            order::DIVERT => divert(subject as u32, arguments[0] as usize, arguments[1] as u32).unwrap_or(0) as u64,
            _ => {
                let put = |place: &AtomicU32| place.compare_exchange(0, socket.0 as u32 + 1, Release, Relaxed).is_ok();
                if process.idle.iter().any(put) {
                    socket.keep();
                }
                return Some(Order { kind, subject, arguments });
            }
        };
        send(socket.0, &result, None)?;
    }
}

fn divert(symbol: u32, address: usize, library: u32) -> Option<usize> {
    let known = slots::find(symbol).find(|slot| slot.real() == address || slot.thunk() == address).map(Slot::thunk);
    known.or_else(|| slots::claim(Definition { symbol, library, owner: slots::FOREVER, address, is_resolver: false }))
}

fn invoke(function: u64, arguments: [u64; ARGUMENTS]) -> u64 {
    /// Too large for registers, so it is copied to the stack, where further arguments go.
    #[repr(C)]
    struct Rest([u64; ARGUMENTS - 6]);
    type Function = extern "C" fn(u64, u64, u64, u64, u64, u64, Rest) -> u64;
    let [a, b, c, d, e, f, rest @ ..] = arguments;
    // SAFETY: it is a function of integers and pointers, and the caller removes those that it does not take.
    let function = unsafe { core::mem::transmute::<u64, Function>(function) };
    function(a, b, c, d, e, f, Rest(rest))
}

/// A new connection, and this process's memory. A process may always open its own, whatever the rules for tracing.
fn connect() -> Option<(File, File)> {
    const UNIX: u8 = 1;
    const STREAM: u64 = 1;
    // A socket's path has 107 bytes at most, which the directory's own may exceed.
    let directory = File::session()?;
    let digits =
        (0..=directory.0.max(1).ilog10()).rev().map(|place| b'0' + (directory.0 / 10_u64.pow(place) % 10) as u8);
    let path = [UNIX, 0].into_iter().chain(*b"/proc/self/fd/").chain(digits).chain(*b"/").chain(SOCKET.bytes());
    let mut address = [0; 110];
    address.iter_mut().zip(path).for_each(|(place, byte)| *place = byte);
    // SAFETY: the address has the size given.
    let socket = unsafe {
        let socket = File(system::call(number::SOCKET, [UNIX.into(), STREAM | O_CLOEXEC]).ok()?);
        system::call(number::CONNECT, [socket.0, address.as_ptr() as u64, address.len() as u64]).ok()?;
        socket
    };
    let memory = File::open(None, b"/proc/self/mem", 2);
    if memory.is_none() {
        system::warn(&[b"cannot attach to this process, since it may not open /proc/self/mem"]);
    }
    Some((socket.out_of_the_way(), memory?))
}

/// Sends a value, and a file with it. Messages are far smaller than a socket's buffer, so they go whole.
fn send<T>(socket: u64, value: &T, file: Option<File>) -> Option<()> {
    const NO_SIGNAL: u64 = 0x4000;
    const SOCKET_LEVEL_RIGHTS: u64 = 1 << 32 | 1;
    let part = [core::ptr::from_ref(value) as u64, size_of::<T>() as u64];
    let control = file.as_ref().map(|file| [20, SOCKET_LEVEL_RIGHTS, file.0]);
    let (control, control_size) = control.as_ref().map_or((0, 0), |it| (it.as_ptr() as u64, size_of_val(it) as u64));
    let header = [0, 0, part.as_ptr() as u64, 1, control, control_size, 0];
    // SAFETY: these are a `msghdr`, an `iovec` and a `cmsghdr`.
    let sent = unsafe { system::call(number::SENDMSG, [socket, header.as_ptr() as u64, NO_SIGNAL]) };
    (sent == Ok(part[1])).then_some(())
}
