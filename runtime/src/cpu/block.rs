//! Runs one block: round after round, every thread that need not wait goes on to its next point.
//!
//! Neighbours at the same point form a *run*, which is one call to the compiled code. This is the border with it.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::AtomicU64;

use recubin_llvm::host::abi::{EXITED, STATE_SLOT, Uniforms, Wait, Window, slot_stride};

use super::grid::{Grid, coordinates};
use super::notes::Notes;
use super::services::{Clock, Services, serve};
use super::waits::{Slots, Waits};
use crate::FaultKind;

/// The rounds between two looks at the clock, and the longest cycle of rounds that is seen to repeat.
const ROUNDS_PER_TICK: usize = 256;

/// A cache line.
#[derive(Clone, Copy, PartialEq)]
#[repr(C, align(64))]
struct Line([u32; 16]);

/// Neighbouring threads at one point.
#[derive(Clone)]
pub struct Run {
    pub point: u32,
    pub threads: Range<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    Done,
    /// It got further, and now waits for another block.
    Waiting,
    /// It only went round in a circle.
    Stuck,
}

pub enum Stop {
    Fault {
        kind: FaultKind,
        thread: u32,
        origin: u32,
    },
    /// An earlier block has failed.
    Cancelled,
}

/// The state of a block, which is used for one after another.
pub struct Block<'a> {
    grid: &'a Grid<'a>,
    clock: Clock<'a>,
    uniforms: Uniforms,
    windows: Vec<Window>,
    /// The slots, then shared memory, then the stacks.
    lines: Vec<Line>,
    shared_line: usize,
    local_line: usize,
    runs: Vec<Run>,
    waits: Waits,
    notes: Notes<'a>,
    is_new: bool,
    /// The shared memory of each block of the cluster.
    pub peers: Vec<*mut u8>,
}

impl<'a> Block<'a> {
    pub fn new(grid: &'a Grid<'a>, failed: &'a AtomicU64, [core, cores]: [usize; 2], rank: u32) -> Self {
        let (threads, line) = (grid.launch.threads(), size_of::<Line>());
        let shared_line = (4 * grid.code.slot_count * slot_stride(threads)).div_ceil(line);
        let local_line = shared_line + grid.shared_size.div_ceil(line);
        let local_size = grid.layout.frame_stride() * (threads - 1) + grid.layout.frame_size;
        let mut notes = Notes::new(grid);
        let (outbox, tallies) = notes.pointers();
        let uniforms = Uniforms {
            service: serve,
            host: std::ptr::null_mut(),
            origin: std::ptr::null_mut(),
            outbox,
            tallies,
            block_index: [0; 3],
            block_size: grid.launch.block,
            grid_size: grid.launch.grid,
            shared_size: grid.shared_size as u32,
            dynamic_shared_size: grid.launch.shared,
            processor: core as u32,
            processors: cores as u32,
            reverse: grid.settings.reverse.into(),
            cluster_size: grid.layout.cluster_size(),
            cluster_count: grid.clusters(),
            cluster_blocks: grid.layout.cluster_size().iter().product(),
            cluster_rank: rank,
            has_clusters: grid.layout.cluster.is_some().into(),
            grid_barrier: [32, 0].map(|shift| (grid.settings.grid_barrier >> shift) as u32),
        };
        let (lines, windows) = (
            vec![Line([0; 16]); local_line + local_size.div_ceil(line)],
            vec![Window::default(); grid.layout.sites.len() + 1],
        );
        let (clock, waits) = (Clock::new(grid.settings.patience, failed), Waits::new(threads));
        let (runs, peers) = Default::default();
        Self { grid, clock, uniforms, windows, lines, shared_line, local_line, runs, waits, notes, is_new: true, peers }
    }

    pub fn shared(&mut self) -> *mut u8 {
        self.lines.as_mut_ptr().wrapping_add(self.shared_line).cast()
    }

    /// How often all of its threads have arrived at the cluster's barrier.
    pub fn cluster_arrivals(&self) -> u32 {
        self.waits.cluster_arrivals(&self.runs)
    }

    /// Takes its place in the cluster that runs as `number`.
    pub fn start(&mut self, number: u64) {
        let Grid { launch, settings, .. } = self.grid;
        self.clock.start(number);
        let Uniforms { cluster_size, cluster_count, cluster_rank, .. } = self.uniforms;
        let number = if settings.reverse { self.grid.cluster_count() - 1 - number } else { number };
        let (cluster, within) = (coordinates(number, cluster_count), coordinates(cluster_rank.into(), cluster_size));
        self.uniforms.block_index = [0, 1, 2].map(|axis| cluster[axis] * cluster_size[axis] + within[axis]);
        if let Some(junk) = settings.junk {
            self.lines[self.shared_line..].fill(Line([junk; 16]));
        }
        self.runs.clear();
        self.runs.push(Run { point: 0, threads: 0..launch.threads() });
        self.waits.reset();
        self.is_new = true;
    }

    pub fn number(&self) -> u64 {
        self.clock.block()
    }

    pub fn place(&self) -> [u32; 3] {
        self.uniforms.block_index
    }

    pub fn reached(&self) -> Vec<bool> {
        self.windows.iter().map(|window| window.count > 0).collect()
    }

    /// Runs until the block ends, waits for the others of its cluster, or repeats its state while it polls. Those have
    /// arrived at the cluster's barrier `elsewhere` times.
    pub fn advance(&mut self, elsewhere: u32) -> Result<Progress, Stop> {
        let progress = self.run(elsewhere);
        self.notes.deliver(false);
        if matches!(progress, Ok(Progress::Done)) {
            self.notes.fold();
        }
        progress
    }

    fn run(&mut self, elsewhere: u32) -> Result<Progress, Stop> {
        let points = &self.grid.code.points;
        if points.len() == 1 {
            return self.call(0, 0..self.grid.launch.threads()).map(|()| Progress::Done);
        }
        let (mut before, mut so_far) = (None, Progress::Stuck);
        self.waits.elsewhere = elsewhere;
        if std::mem::take(&mut self.is_new) {
            self.slots().get(STATE_SLOT).fill(0);
        } else {
            before = Some((self.lines.clone(), Progress::Stuck));
        }
        loop {
            let mut polled = false;
            for _ in 0..ROUNDS_PER_TICK {
                match self.round()? {
                    true => so_far = Progress::Waiting,
                    false if elsewhere == u32::MAX => return Err(self.deadlock()),
                    false => return Ok(so_far),
                }
                if let [Run { point: EXITED, .. }] = self.runs[..] {
                    return Ok(Progress::Done);
                }
                polled |=
                    self.runs.iter().any(|run| points.get(run.point as usize).is_some_and(|it| it.wait == Wait::Poll));
                if let Some((_, progress)) = before.as_ref().filter(|(lines, _)| polled && *lines == self.lines) {
                    return Ok(*progress);
                }
            }
            self.clock.tick().map_err(|kind| kind.map_or(Stop::Cancelled, |kind| self.stop(kind)))?;
            before = polled.then(|| (self.lines.clone(), Progress::Waiting));
        }
    }

    pub fn deadlock(&self) -> Stop {
        self.stop(FaultKind::Deadlock)
    }

    /// Blames the first thread that waits. Threads at a barrier may wait only for those that poll.
    fn stop(&self, kind: FaultKind) -> Stop {
        let live = self.runs.iter().filter_map(|run| Some((run, self.grid.code.points.get(run.point as usize)?)));
        let blamed = live.min_by_key(|(_, point)| (point.wait != Wait::Poll, point.wait == Wait::Nothing));
        let (thread, origin) = blamed.map_or((0, 0), |(run, point)| (run.threads.start as u32, point.origin));
        Stop::Fault { kind, thread, origin }
    }

    fn slots(&mut self) -> Slots<'_> {
        Slots::new(words(&mut self.lines[..self.shared_line]), self.grid.launch.threads())
    }

    /// Returns whether any thread could go on.
    fn round(&mut self) -> Result<bool, Stop> {
        let slots = Slots::new(words(&mut self.lines[..self.shared_line]), self.grid.launch.threads());
        let mut ready = self.waits.release(&self.runs, &self.grid.code.points, slots)?;
        if ready.is_empty() {
            return Ok(false);
        }
        if self.grid.settings.reverse {
            ready.reverse();
        }
        ready.iter().try_for_each(|run| self.call(run.point, run.threads.clone()))?;
        self.waits.recycle(ready);

        let mut runs = std::mem::take(&mut self.runs);
        find_runs(self.slots().get(STATE_SLOT), &mut runs);
        self.runs = runs;
        Ok(true)
    }

    fn call(&mut self, point: u32, threads: Range<usize>) -> Result<(), Stop> {
        let (lines, windows) = (self.lines.as_mut_ptr(), self.windows.as_mut_ptr());
        let [shared, local] = [self.shared_line, self.local_line].map(|line| lines.wrapping_add(line).cast());
        let mut services = Services {
            grid: self.grid,
            clock: &mut self.clock,
            notes: &self.notes,
            windows,
            shared,
            local,
            peers: &self.peers,
            words: [0; 8],
            place: String::new(),
            stop: None,
        };
        self.uniforms.host = (&raw mut services).cast();
        let (parameters, first, end) = (self.grid.parameters.as_ptr().cast(), threads.start as u32, threads.end as u32);
        // SAFETY: every buffer has the size and the alignment that the code's layout asks for, the threads are of this
        // block, and the code checks each access that was not proved for this launch.
        unsafe {
            (self.grid.code.entry)(&self.uniforms, parameters, windows, lines.cast(), shared, local, point, first, end)
        };
        services.stop.map_or(Ok(()), Err)
    }
}

fn words(lines: &mut [Line]) -> &mut [u32] {
    // SAFETY: a line is sixteen words and nothing else.
    unsafe { std::slice::from_raw_parts_mut(lines.as_mut_ptr().cast(), 16 * lines.len()) }
}

fn find_runs(states: &[u32], runs: &mut Vec<Run>) {
    runs.clear();
    let mut first = 0;
    while let Some(&point) = states.get(first) {
        // Whole groups are compared without a branch for each thread.
        let (groups, _) = states[first..].as_chunks::<32>();
        let whole = first
            + 32 * groups.iter().take_while(|group| group.iter().fold(0, |odd, it| odd | it ^ point) == 0).count();
        let end = whole + states[whole..].iter().take_while(|&&state| state == point).count();
        runs.push(Run { point, threads: first..end });
        first = end;
    }
}
