//! Spreads the blocks of a launch over the cores, and tells when all of them are stuck.
//!
//! A core runs one block to its end. A block that only waits for another is set aside while the core starts the next,
//! so that blocks can wait for later ones, as they can on a GPU while all fit. The blocks of a cluster count as one.

use std::io::Write;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use recubin_llvm::host::{Code, Layout};

use super::block::{Block, Progress, Stop};
use super::cluster::Cluster;
use super::{heap::Heap, memory::Memory};
use crate::{Fault, FaultKind, Image, Launch};

/// The most blocks that one core sets aside.
const MAX_WAITING: usize = 1024;

/// How long a block may run.
#[derive(Clone, Copy)]
pub enum Patience {
    Time(Duration),
    /// A measure that does not depend on the machine's load. A tick is some 65,000 turns of loops, or 256 waits.
    Ticks(u32),
}

/// What a launch does not say.
pub struct Settings<'a> {
    pub memory: &'a dyn Memory,
    pub heap: &'a Mutex<Heap>,
    pub cores: usize,
    pub patience: Patience,
    /// Only for memory that lies at its device addresses.
    pub specialise: bool,
    /// Whether blocks and threads run from last to first.
    pub reverse: bool,
    /// What shared and local memory hold when a block starts, if not what the last block left.
    pub junk: Option<u32>,
    pub output: &'a Mutex<dyn Write + Send>,
    /// Who listens to probes.
    pub host: Option<&'a dyn crate::Host>,
    /// By handle, less one.
    pub images: &'a [Option<Image>],
    /// The address that `grid.sync()` counts at, or 0 if the launch is not to be cooperative.
    pub grid_barrier: u64,
}

/// A launch that is ready to run.
pub struct Grid<'a> {
    pub name: &'a str,
    pub code: &'a Code,
    pub layout: &'a Layout,
    pub launch: Launch,
    pub parameters: &'a [u128],
    pub shared_size: usize,
    pub settings: &'a Settings<'a>,
}

/// What the cores of a launch share.
struct Crew<'a> {
    grid: &'a Grid<'a>,
    next: AtomicU64,
    /// The first block that has failed. Earlier ones run on, so that the fault reported does not depend on timing.
    failed: AtomicU64,
    fault: Mutex<Option<Box<Fault>>>,
    /// Counts the times that a core got further.
    epoch: AtomicU64,
    /// For each core, the last epoch throughout which it got no further.
    stuck_in: Vec<AtomicU64>,
}

impl Grid<'_> {
    /// The clusters along each axis.
    pub fn clusters(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.launch.grid[axis] / self.layout.cluster_size()[axis])
    }

    pub fn cluster_count(&self) -> u64 {
        self.clusters().map(u64::from).iter().product()
    }

    /// Returns the fault, if there was one, and which sites moved their windows on the first core.
    pub fn run(&self) -> (Option<Box<Fault>>, Vec<bool>) {
        let cores = self.cluster_count().min(self.settings.cores.max(1) as u64) as usize;
        let stuck_in = (0..cores).map(|_| AtomicU64::new(0)).collect();
        let crew =
            Crew { grid: self, next: 0.into(), failed: u64::MAX.into(), fault: None.into(), epoch: 1.into(), stuck_in };
        let reached = std::thread::scope(|scope| {
            for core in 1..cores {
                let crew = &crew;
                if std::thread::Builder::new().spawn_scoped(scope, move || crew.work(core)).is_err() {
                    crew.stuck_in[core].store(u64::MAX, SeqCst);
                }
            }
            crew.work(0)
        });
        (crew.fault.into_inner().unwrap_or_else(PoisonError::into_inner), reached)
    }
}

impl Crew<'_> {
    fn work(&self, core: usize) -> Vec<bool> {
        let new_block = || Cluster::new(self.grid, &self.failed, core, self.stuck_in.len());
        let (mut current, mut waiting, mut claimed) = (new_block(), Vec::<Cluster<'_>>::new(), 0..0);
        loop {
            let (epoch, mut got_further) = (self.epoch.load(SeqCst), false);
            while waiting.len() < MAX_WAITING
                && let Some(number) = self.claim(&mut claimed)
            {
                got_further = true;
                current.start(number);
                if self.advance(&mut current) != Progress::Done {
                    waiting.push(std::mem::replace(&mut current, new_block()));
                }
                if !waiting.is_empty() {
                    break;
                }
            }
            waiting.retain_mut(|block| {
                let progress = self.advance(block);
                got_further |= progress != Progress::Stuck;
                progress != Progress::Done
            });
            if got_further {
                self.epoch.fetch_add(1, SeqCst);
            } else if let Some(block) =
                waiting.first().map(Cluster::current).filter(|_| self.failed.load(SeqCst) == u64::MAX)
            {
                self.stuck_in[core].store(epoch, SeqCst);
                if self.stuck_in.iter().all(|other| other.load(SeqCst) >= epoch) && self.epoch.load(SeqCst) == epoch {
                    self.fail(block, block.deadlock());
                }
                std::thread::yield_now();
            } else {
                self.stuck_in[core].store(u64::MAX, SeqCst);
                return current.current().reached();
            }
        }
    }

    /// The next block for this core. It claims several at a time, fewer as the end comes near.
    fn claim(&self, claimed: &mut Range<u64>) -> Option<u64> {
        if claimed.is_empty() {
            let total = self.grid.cluster_count();
            let share = (total.saturating_sub(self.next.load(SeqCst)) / (8 * self.stuck_in.len() as u64)).clamp(1, 256);
            let first = self.next.fetch_add(share, SeqCst);
            *claimed = first..total.min(first + share);
        }
        claimed.next().filter(|&number| number < self.failed.load(SeqCst))
    }

    fn advance(&self, cluster: &mut Cluster<'_>) -> Progress {
        cluster.advance().unwrap_or_else(|stop| {
            self.fail(cluster.current(), stop);
            Progress::Done
        })
    }

    fn fail(&self, block: &Block<'_>, stop: Stop) {
        let Stop::Fault { kind, thread, origin } = stop else { return };
        let mut fault = self.fault.lock().unwrap_or_else(PoisonError::into_inner);
        // A block may wait in vain only because a later one has failed.
        let is_consequence = matches!(kind, FaultKind::Deadlock | FaultKind::Timeout) && fault.is_some();
        if self.failed.fetch_min(block.number(), SeqCst) > block.number() && !is_consequence {
            let thread = coordinates(thread.into(), self.grid.launch.block);
            *fault =
                Some(Box::new(Fault { kernel: self.grid.name.to_owned(), block: block.place(), thread, origin, kind }));
        }
    }
}

/// The place of item `number` in a box of `size`.
pub fn coordinates(number: u64, size: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = size.map(u64::from);
    let (row, column) = if number < x { (0, number) } else { (number / x, number % x) };
    let (plane, row) = if row < y { (0, row) } else { (row / y, row % y) };
    [column, row, plane].map(|coordinate| coordinate as u32)
}
