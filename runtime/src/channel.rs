//! How a running kernel talks to the host: messages, and questions whose answer the thread waits for.
//!
//! On a GPU they pass through a ring in memory that both sides see. A thread draws a ticket, which names a slot, and
//! the slot's first word says whose turn it is. This is the host's side; `passes/probe/src/channel.ll` is the device's.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};
use std::time::Duration;

use crate::{Device, Launch, ModuleId, Result};

/// The variable of a module that uses the ring: its address, its slots less one, the next ticket, and a count of the
/// messages that were lost while it had none.
pub const CHANNEL: &str = "recubin_channel";

const SLOTS: u64 = 1 << 14;
/// The state, a message, and padding to a cache line.
const SLOT_WORDS: usize = 8;
/// The size of the memory that [`Device::ring`] provides.
pub const RING_SIZE: usize = SLOTS as usize * SLOT_WORDS * 8;

/// A slot's state is four times its ticket plus one of these. With nothing added it is free.
const MESSAGE: u64 = 1;
const QUESTION: u64 = 2;
const ANSWER: u64 = 3;

/// What a thread sends.
pub type Message = [u64; 4];

/// Listens to a kernel while it runs. Several threads may call it at once.
pub trait Host: Sync {
    /// Takes messages. Those of one block come in an order that its barriers and each thread's program allow.
    fn receive(&self, _messages: &[Message]) {}

    /// Answers a thread, which waits meanwhile.
    fn answer(&self, _question: Message) -> u64 {
        0
    }

    /// Takes part of what the CPU device has tallied under `index`: the sum over threads, and the sum over warps of
    /// the greatest amount in each.
    fn tally(&self, _index: u32, _sum: u64, _by_warp: u64) {}

    /// Whether the order of messages must hold across blocks too. The CPU device then uses one core.
    fn needs_order(&self) -> bool {
        false
    }
}

/// Nobody listens.
impl Host for () {}

/// [`RING_SIZE`] bytes that a device and this process can both use while a kernel runs.
#[derive(Clone, Copy)]
pub struct Ring {
    address: u64,
    host: *const AtomicU64,
}

impl Ring {
    /// The memory at `address` on the device, which is at `host` here.
    ///
    /// # Safety
    ///
    /// It must be aligned to 8 bytes, be used for nothing else, and stay mapped for as long as its device lives.
    pub unsafe fn new(address: u64, host: *mut u8) -> Self {
        Self { address, host: host.cast() }
    }
}

/// Runs a launch, with a second thread that serves the ring if the module has one.
pub fn serve<D: Device + ?Sized>(
    device: &mut D,
    module: ModuleId,
    kernel: &str,
    launch: Launch,
    parameters: &[u8],
    host: &dyn Host,
) -> Result<Duration> {
    let Ok((variable, _)) = device.variable(module, CHANNEL) else {
        return device.launch(module, kernel, launch, parameters);
    };
    let ring = device.ring()?;
    // SAFETY: what `Ring::new` was promised, and the device is borrowed throughout.
    let slots = unsafe { std::slice::from_raw_parts(ring.host, RING_SIZE / 8) }.as_chunks::<SLOT_WORDS>().0;
    (0..).zip(slots).for_each(|(ticket, slot)| slot[0].store(4 * ticket, Release));
    device.write(variable, [ring.address, SLOTS - 1, 0, 0].map(u64::to_le_bytes).as_flattened())?;
    let has_ended = AtomicBool::new(false);
    let time = std::thread::scope(|scope| {
        scope.spawn(|| listen(slots, host, &has_ended));
        let time = device.launch(module, kernel, launch, parameters);
        has_ended.store(true, Release);
        time
    })?;
    // A later launch that nobody serves must not wait for us.
    device.write(variable, &[0; 8])?;
    Ok(time)
}

fn listen(slots: &[[AtomicU64; SLOT_WORDS]], host: &dyn Host, has_ended: &AtomicBool) {
    let (mut ticket, mut batch, mut holes) = (0, Vec::new(), 0);
    // A kernel that traps leaves tickets that were drawn and never used, so a whole empty lap is the end.
    while holes < SLOTS {
        let (is_over, slot) = (has_ended.load(Acquire), &slots[(ticket % SLOTS) as usize]);
        let state = slot[0].load(Acquire).wrapping_sub(4 * ticket);
        let message = std::array::from_fn(|word| slot[1 + word].load(Relaxed));
        if state == MESSAGE {
            batch.push(message);
            slot[0].store(4 * (ticket + SLOTS), Release);
        }
        if !batch.is_empty() && (state != MESSAGE || batch.len() == SLOTS as usize / 4) {
            host.receive(&batch);
            batch.clear();
        }
        match state {
            MESSAGE => holes = 0,
            QUESTION => {
                slot[1].store(host.answer(message), Relaxed);
                slot[0].store(4 * ticket + ANSWER, Release);
            }
            _ if is_over => holes += 1,
            _ => {
                std::thread::yield_now();
                continue;
            }
        }
        ticket += 1;
    }
}
