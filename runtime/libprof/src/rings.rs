//! The rings in which a program's threads leave their records. A border with memory that other processes write.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::{fs::File, io, path::Path};

use memmap2::MmapRaw;
use nix::libc;
use recubin_attach::abi::{Board, MAX_RINGS, RING_WORDS, RINGS, RINGS_START};
use recubin_attach::{memory_file, path_for_others};

use crate::{Counter, clock};

/// They are emptied at least this often, so that a thread that writes slowly never finds its ring full.
const PAUSE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub struct Rings {
    /// It is in memory, so that a full disk cannot stop the program.
    _file: File,
    bell: Bell,
    heard: u32,
}

/// Wakes whoever waits for records.
#[derive(Clone)]
pub struct Bell(Arc<MmapRaw>);

impl Bell {
    fn board(&self) -> &Board {
        // SAFETY: the map is longer than a board, which is all atomics.
        unsafe { &*self.0.as_ptr().cast() }
    }

    fn futex(&self, operation: i32, value: u32) {
        // SAFETY: both pointers are valid. Whatever the outcome, the caller looks at the rings.
        unsafe { libc::syscall(libc::SYS_futex, self.board().bell.as_ptr(), operation, value, &PAUSE) };
    }

    pub fn ring(&self) {
        self.board().bell.fetch_add(1, Release);
        self.futex(libc::FUTEX_WAKE, 1);
    }
}

impl Rings {
    pub fn new(session: &Path, counters: &[Counter]) -> io::Result<Self> {
        let file = memory_file((RINGS_START + MAX_RINGS * RING_WORDS * 8) as u64)?;
        std::os::unix::fs::symlink(path_for_others(&file), session.join(RINGS))?;
        let bell = Bell(Arc::new(MmapRaw::map_raw(&file)?));
        let board = bell.board();
        board.reader.store(std::process::id(), Relaxed);
        board.tick.store(clock::tick(), Relaxed);
        board.counter_count.store(counters.len() as u32, Relaxed);
        let events = counters.iter().flat_map(|counter| counter.event);
        board.counters.as_flattened().iter().zip(events).for_each(|(place, number)| place.store(number, Relaxed));
        Ok(Self { _file: file, bell, heard: 0 })
    }

    pub fn bell(&self) -> Bell {
        self.bell.clone()
    }

    /// Returns when the bell has rung since the last time, or after a while.
    pub fn wait(&mut self) {
        self.bell.futex(libc::FUTEX_WAIT, self.heard);
        self.heard = self.bell.board().bell.load(Acquire);
    }

    /// The time as records have it.
    pub fn now(&self) -> u64 {
        clock::now(self.bell.board().tick.load(Relaxed))
    }

    /// How many have been used.
    pub fn count(&self) -> usize {
        (self.bell.board().used.load(Acquire) as usize).min(MAX_RINGS)
    }

    /// Moves a ring's words, which are whole records, to the end of `words`.
    pub fn empty(&self, number: usize, words: &mut Vec<u64>) {
        let state = &self.bell.board().rings[number];
        // SAFETY: that index shows that the ring lies within the map.
        let ring: &[AtomicU64; RING_WORDS] =
            unsafe { &*self.bell.0.as_ptr().add(RINGS_START + number * RING_WORDS * 8).cast() };
        let (tail, head) = (state.tail.load(Relaxed), state.head.load(Acquire));
        words.extend(
            (tail as usize..head.min(tail + RING_WORDS as u64) as usize)
                .map(|position| ring[position % RING_WORDS].load(Relaxed)),
        );
        state.tail.store(head, Release);
    }

    /// What could not be recorded.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let Board { lost, uncounted, .. } = self.bell.board();
        let kinds = [
            (
                lost,
                "calls were not recorded: they interrupted the recording of another, or came from too many threads.",
            ),
            (uncounted, "threads were denied the counters."),
        ];
        kinds
            .map(|(count, what)| (count.load(Relaxed), what))
            .into_iter()
            .filter(|it| it.0 > 0)
            .map(|(count, what)| format!("{count} {what}"))
    }
}

impl Drop for Rings {
    fn drop(&mut self) {
        self.bell.board().reader.store(0, Relaxed);
    }
}
