//! What probes wrote.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a counter has a row for, or whose entries a log keeps together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    /// One for all.
    Launch,
    /// An instruction.
    Site,
    /// A block of threads.
    Block,
    /// A warp.
    Warp,
    /// A thread.
    Thread,
}

/// What the probes of one launch wrote, or of several together.
#[derive(Clone, Debug, Default)]
pub struct Observation {
    /// How long the kernel ran, with its probes.
    pub time: Duration,
    /// By name.
    pub counters: BTreeMap<String, Counter>,
    /// By name.
    pub logs: BTreeMap<String, Log>,
    /// What the CPU device tallied under each index: the sum over threads, and that of each warp's greatest amount.
    pub tallies: BTreeMap<u32, [u64; 2]>,
}

/// A table of sums.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Counter {
    /// What its rows are.
    pub scope: Scope,
    /// Its columns.
    pub width: usize,
    /// Row after row.
    pub cells: Vec<u64>,
    /// The additions that were for a row or a column beyond these.
    pub lost: u64,
}

/// A list of entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Log {
    /// Whose entries stand together, in the order in which they were made.
    pub scope: Scope,
    /// The names of the values of an entry.
    pub fields: Vec<String>,
    /// As many as there was room for.
    pub entries: Vec<Entry>,
    /// How many more there were.
    pub lost: u64,
}

/// An entry of a [`Log`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Who made it, and where.
    pub header: Header,
    /// Zeros follow the log's fields.
    pub values: [u64; 3],
}

/// The first word of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header(pub u64);

impl Header {
    /// Lower tags are given to logs and interrupts.
    pub const FIRST_FREE_TAG: u8 = 128;
    /// The instructions and the blocks of threads that it can tell apart.
    pub const SITES: usize = 1 << 20;
    /// See [`Header::SITES`].
    pub const BLOCKS: u64 = 1 << 26;

    /// What kind of message it is.
    #[inline]
    pub fn tag(self) -> u8 {
        self.0 as u8
    }

    /// The index of the instruction.
    #[inline]
    pub fn site(self) -> u32 {
        self.0 as u32 >> 8 & (Self::SITES as u32 - 1)
    }

    /// The thread's number in its block.
    #[inline]
    pub fn thread(self) -> u32 {
        (self.0 >> 28) as u32 & 1023
    }

    /// The block's number in the grid.
    #[inline]
    pub fn block(self) -> u32 {
        (self.0 >> 38) as u32
    }
}

impl Counter {
    /// The rows.
    pub fn rows(&self) -> std::slice::Chunks<'_, u64> {
        self.cells.chunks(self.width)
    }

    /// A cell, or 0 for one that it lacks.
    pub fn get(&self, row: usize, column: usize) -> u64 {
        self.cells.get(row * self.width + column).copied().unwrap_or(0)
    }

    /// The sum of a column.
    pub fn total(&self, column: usize) -> u64 {
        self.rows().fold(0, |sum, row| sum.wrapping_add(row[column]))
    }
}

impl Observation {
    /// Adds a later launch. Counters are summed by row, and a log takes entries until it has `room`.
    pub fn merge(&mut self, later: Self, room: usize) {
        self.time += later.time;
        for (name, counter) in later.counters {
            let own = self.counters.entry(name).or_insert(Counter { cells: Vec::new(), lost: 0, ..counter });
            own.cells.resize(own.cells.len().max(counter.cells.len()), 0);
            own.cells.iter_mut().zip(counter.cells).for_each(|(sum, amount)| *sum = sum.wrapping_add(amount));
            own.lost += counter.lost;
        }
        for (name, Log { scope, fields, mut entries, lost }) in later.logs {
            let own = self.logs.entry(name).or_insert(Log { scope, fields, entries: Vec::new(), lost: 0 });
            let fitting = entries.len().min(room.saturating_sub(own.entries.len()));
            own.lost += lost + (entries.len() - fitting) as u64;
            own.entries.extend(entries.drain(..fitting));
        }
        for (index, amounts) in later.tallies {
            self.tallies.entry(index).or_default().iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount);
        }
    }
}
