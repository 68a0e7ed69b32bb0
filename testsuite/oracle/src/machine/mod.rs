//! The machine that runs a launch: sequentially consistent, with the interleaving of threads chosen by a schedule.

mod access;
mod block;
mod cluster;
mod collective;
pub(crate) mod memory;
mod tensor;
mod thread;
mod trace;

use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;

use crate::program::{EndsStep, Program};
use crate::random::{Rng, mix};
use crate::semantics::Latitude;
use block::Block;
use memory::Memory;
pub use trace::Trace;

/// The most shared memory that a block can have, and the most local memory of a thread.
const ON_CHIP_LIMIT: u64 = 1 << 20;

/// The order in which blocks, warps and lanes take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// Lowest first, each for as long as it can run.
    Forward,
    Reverse,
    /// At random, in short turns.
    Seeded(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// The lanes of a warp run each instruction together and reconverge as early as they can, as before Volta.
    Lockstep(Order),
    /// Every thread runs on its own, and only waits where an instruction says so.
    Independent(Order),
}

impl Schedule {
    fn order(self) -> Order {
        let (Self::Lockstep(order) | Self::Independent(order)) = self;
        order
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if let Self::Lockstep(_) = self { "lockstep-" } else { "" })?;
        match self.order() {
            Order::Forward => f.write_str("forward"),
            Order::Reverse => f.write_str("reverse"),
            Order::Seeded(seed) => write!(f, "{seed}"),
        }
    }
}

impl FromStr for Schedule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let lockstep = text.strip_prefix("lockstep-");
        let order = match lockstep.unwrap_or(text) {
            "forward" => Order::Forward,
            "reverse" => Order::Reverse,
            seed => Order::Seeded(seed.parse().or(Err("expected [lockstep-]forward, reverse or a seed"))?),
        };
        Ok(if lockstep.is_some() { Self::Lockstep(order) } else { Self::Independent(order) })
    }
}

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub shared: u32,
}

impl Launch {
    /// A one-dimensional launch without dynamic shared memory.
    pub fn linear(blocks: u32, threads: u32) -> Self {
        Self { grid: [blocks, 1, 1], block: [threads, 1, 1], shared: 0 }
    }

    pub fn threads(&self) -> u32 {
        self.block.iter().fold(1, |product, &size| product.saturating_mul(size))
    }
}

/// The coordinates of item `index` in a box of `size`.
pub(crate) fn coordinates(index: u64, size: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = size.map(u64::from);
    [index % x, index / x % y, index / x / y].map(|coordinate| coordinate as u32)
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FaultKind {
    #[error("the launch is invalid: {0}")]
    BadLaunch(&'static str),
    #[error("misaligned access of {size} bytes at {address:#x}")]
    Misaligned { address: u64, size: usize },
    #[error("access out of range at {address:#x}")]
    OutOfRange { address: u64 },
    #[error("a load at {address:#x}, where the reference touches nothing")]
    Stray { address: u64 },
    #[error("trap")]
    Trap,
    #[error("a branch or a call has no such target")]
    BadTarget,
    #[error("stack overflow")]
    StackOverflow,
    #[error("the lane is not in its own mask {mask:#010x}")]
    NotInMask { mask: u32 },
    #[error("only part of a warp comes to an aligned barrier")]
    DivergentBarrier,
    #[error("deadlock")]
    Deadlock,
    #[error("too many steps")]
    StepLimit,
    #[error("the oracle does not support this `{0}`")]
    Unsupported(String),
}

/// Why a launch did not finish, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind} (line {line}, block {block:?}, thread {thread})")]
pub struct Fault {
    pub kind: FaultKind,
    pub line: u32,
    pub block: [u32; 3],
    /// The thread's index in its block.
    pub thread: u32,
}

impl From<FaultKind> for Fault {
    fn from(kind: FaultKind) -> Self {
        Self { kind, line: 0, block: [0; 3], thread: 0 }
    }
}

/// Chooses a value for the load at an operation, given the element's index and address.
pub(crate) type Draw<'a> = &'a dyn Fn(usize, usize, u64) -> u64;

/// What global memory holds where nothing was put.
#[derive(Clone, Copy)]
pub(crate) enum Fill<'a> {
    /// Nothing: an access there is a fault, and so is any load out of range.
    Nothing,
    /// A hash of this seed and the address.
    Hash(u64),
    /// Whatever suits the first load to ask. The values are also collected in [`Machine::drawn`].
    Drawn(Draw<'a>),
}

/// The aligned element at `address` under [`Fill::Hash`], in the low bits.
pub(crate) fn hashed(seed: u64, address: u64) -> u64 {
    mix(seed, address / 8) >> (address % 8 * 8)
}

/// A store, and who made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Writer {
    pub line: u32,
    pub block: [u32; 3],
    pub thread: u32,
}

/// One run of a launch.
pub(crate) struct Machine<'a> {
    program: &'a Program,
    launch: Launch,
    schedule: Schedule,
    fill: Fill<'a>,
    pub latitude: Latitude,
    pub memory: Memory,
    pub drawn: Memory,
    pub steps: u64,
    pub step_limit: u64,
    /// The least that ends a step in lockstep.
    pub step_ends_at: EndsStep,
    /// For each operation, bit 0 and bit 1 say that it ran with an even and with an odd result.
    pub coverage: Vec<u8>,
    /// A sum over the values of all plain loads. It differs between schedules only where there is a race.
    pub loaded: u64,
    /// An address, and the last store to it.
    pub watch: (u64, Option<Writer>),
    /// Under [`Fill::Hash`], the first load far from all that was there before. A GPU might have no memory there.
    pub stray: Option<Fault>,
    /// The block and thread to trace, and its steps.
    pub traced: Option<([u32; 3], u32)>,
    pub trace: Trace,
    rng: Rng,
    /// Each routine's registers on entry.
    templates: Vec<Vec<u64>>,
    /// The register files of threads that have exited. Using them again keeps them in the cache.
    spare: Vec<Vec<u64>>,
}

impl<'a> Machine<'a> {
    pub fn new(program: &'a Program, launch: Launch, schedule: Schedule, memory: Memory, fill: Fill<'a>) -> Self {
        Self {
            program,
            launch,
            schedule,
            fill,
            latitude: Latitude::default(),
            memory,
            drawn: Memory::default(),
            steps: 0,
            step_limit: u64::MAX,
            step_ends_at: EndsStep::Perhaps,
            coverage: vec![0; program.code.len()],
            loaded: 0,
            watch: (u64::MAX, None),
            stray: None,
            traced: None,
            trace: Trace::default(),
            rng: Rng::new(if let Order::Seeded(seed) = schedule.order() { seed } else { 0 }),
            templates: Vec::new(),
            spare: Vec::new(),
        }
    }

    /// Runs `blocks` of the grid. They run one after another, but one that waits for another lets the next one start.
    pub fn run(&mut self, blocks: &[[u32; 3]]) -> Result<(), Fault> {
        self.check_launch().map_err(FaultKind::BadLaunch)?;
        for routine in &self.program.routines {
            let mut template: Vec<u64> = (0..routine.slots).map(|slot| self.latitude.junk(slot.into())).collect();
            routine.constants.iter().for_each(|&(slot, value)| template[slot as usize] = value);
            self.templates.push(template);
        }
        let mut waiting = blocks.to_vec();
        match self.schedule.order() {
            Order::Forward => waiting.reverse(),
            Order::Reverse => {}
            Order::Seeded(_) => self.rng.shuffle(&mut waiting),
        }
        let (mut resident, mut clusters) = (VecDeque::new(), cluster::Clusters::default());
        loop {
            resident.extend(waiting.pop().map(|id| Block::new(self, id)));
            let Some(mut block) = resident.pop_front() else { return Ok(()) };
            let is_done = match self.program.cluster_size {
                Some(_) => self.run_in_cluster(&mut block, &mut clusters),
                None => self.run_block(&mut block),
            };
            if !is_done? {
                resident.push_back(block);
            }
        }
    }

    fn check_launch(&self) -> Result<(), &'static str> {
        let (program, threads) = (self.program, self.launch.threads());
        let limit = program.max_threads.map_or(1024, |block| Launch { block, ..self.launch }.threads().min(1024));
        if !(1..=limit).contains(&threads) || program.required_threads.is_some_and(|it| it != self.launch.block) {
            return Err("the kernel cannot have a block of this size");
        }
        let blocks = Launch { block: self.cluster_size(), ..self.launch }.threads();
        let is_small = program.layout.dynamic_shared() + u64::from(self.launch.shared) <= crate::program::cluster::PART;
        if program.cluster_size.is_some() && !((1..=16).contains(&blocks) && is_small) {
            return Err("a cluster has 1 to 16 blocks, each with at most 256 KiB of shared memory");
        }
        if program.layout.dynamic_shared() + u64::from(self.launch.shared) > ON_CHIP_LIMIT {
            return Err("it needs more than 1 MiB of shared memory");
        }
        Ok(())
    }

    /// Extends `bytes` with junk up to `length`.
    fn pad_with_junk(&self, bytes: &mut Vec<u8>, length: usize) {
        const PERIOD: usize = 1032;
        let start = bytes.len();
        bytes.reserve(length - start + 8);
        while bytes.len() < length.min(start + PERIOD) {
            bytes.extend(self.latitude.junk(bytes.len() as u64).to_le_bytes());
        }
        while bytes.len() < length {
            bytes.extend_from_within(start..start + PERIOD.min(length - bytes.len()));
        }
        bytes.truncate(length);
    }
}
