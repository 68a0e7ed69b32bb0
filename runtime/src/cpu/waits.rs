//! Decides which waiting threads can go on, and works out what they get from each other.

use std::ops::Range;

use recubin_llvm::host::abi::{
    Barrier, Collective, EXITED, OPERAND_SLOT, Point, RESULT_SLOT, Reduction, Wait, slot_stride,
};

use super::block::{Run, Stop};
use crate::FaultKind;

const BARRIERS: usize = 16;

/// A set of a block's threads: the lanes of each warp.
type Threads = [u32; 32];

/// A block's slots.
pub struct Slots<'a> {
    words: &'a mut [u32],
    threads: usize,
}

impl<'a> Slots<'a> {
    pub fn new(words: &'a mut [u32], threads: usize) -> Self {
        Self { words, threads }
    }

    /// A word for each thread.
    pub fn get(&mut self, slot: usize) -> &mut [u32] {
        &mut self.words[slot * slot_stride(self.threads)..][..self.threads]
    }

    /// A word for each lane of a warp, even if it is not whole.
    fn warp(&mut self, slot: usize, warp: usize) -> &mut [u32; 32] {
        let start = slot * slot_stride(self.threads) + 32 * warp;
        self.words[start..].first_chunk_mut().expect("a slot has room for whole warps")
    }

    /// Gives each of the `lanes` its own result.
    fn give(&mut self, result: usize, warp: usize, lanes: u32, value: impl Fn(usize) -> u32) {
        let words = self.warp(RESULT_SLOT + result, warp);
        if lanes == u32::MAX {
            *words = std::array::from_fn(value);
        } else {
            each(lanes).for_each(|lane| words[lane] = value(lane));
        }
    }
}

pub struct Waits {
    threads: usize,
    /// For each barrier: the threads that have arrived and gone on, and how many it expects, or 0 for all.
    arrived: Vec<(Threads, u32)>,
    /// The lanes that wait for each operation: the warp, the operation, the lanes, and one of their addresses.
    pending: Vec<(usize, Collective, u32, u32)>,
    spare: Vec<Run>,
    /// How often each thread has arrived at the cluster's barrier, if any has.
    cluster: Vec<u32>,
    /// How often all threads of the cluster's other blocks have.
    pub elsewhere: u32,
}

impl Waits {
    pub fn new(threads: usize) -> Self {
        Self { threads, arrived: Vec::new(), pending: Vec::new(), spare: Vec::new(), cluster: Vec::new(), elsewhere: 0 }
    }

    pub fn reset(&mut self) {
        self.arrived.clear();
        self.cluster.clear();
    }

    /// How often all threads that have not ended have arrived at the cluster's barrier.
    pub fn cluster_arrivals(&self, runs: &[Run]) -> u32 {
        let live = runs.iter().filter(|run| run.point != EXITED).flat_map(|run| run.threads.clone());
        live.map(|thread| self.cluster.get(thread).copied().unwrap_or(0)).min().unwrap_or(u32::MAX)
    }

    /// Takes back what [`Waits::release`] returned, to save an allocation.
    pub fn recycle(&mut self, runs: Vec<Run>) {
        self.spare = runs;
    }

    /// The parts of `runs` that can go on. Their results are in their slots.
    pub fn release(&mut self, runs: &[Run], points: &[Point], mut slots: Slots<'_>) -> Result<Vec<Run>, Stop> {
        let mut released = std::mem::take(&mut self.spare);
        released.clear();
        let live = || runs.iter().filter_map(|run| Some((run, points.get(run.point as usize)?)));
        // Most rounds need no look at single lanes: nobody waits for less than a whole block, or all wait alike.
        let all = |test: fn(Wait) -> bool| live().all(|(_, point)| test(point.wait));
        if self.arrived.is_empty()
            && (all(|wait| matches!(wait, Wait::Nothing | Wait::Poll | Wait::Block))
                || all(|wait| wait == Wait::WholeWarp))
        {
            let is_complete = all(|wait| wait == Wait::Block);
            released.extend(
                live().filter(|(_, point)| is_complete || point.wait != Wait::Block).map(|(run, _)| run.clone()),
            );
            return Ok(released);
        }

        let (mut ready, mut alive, mut counts) = ([0; 32], [0; 32], !self.arrived.is_empty());
        self.pending.clear();
        for (run, point) in live() {
            counts |= matches!(point.wait, Wait::Barrier(_));
            for (warp, lanes) in warps(run.threads.clone()) {
                alive[warp] |= lanes;
                match point.wait {
                    Wait::Nothing | Wait::Poll => ready[warp] |= lanes,
                    Wait::Warp(_) | Wait::WholeWarp => {
                        let operation =
                            if let Wait::Warp(operation) = point.wait { operation } else { Collective::Meet };
                        let mut same_warp = self.pending.iter_mut().rev().take_while(|other| other.0 == warp);
                        match same_warp.find(|other| other.1 == operation) {
                            Some(other) => other.2 |= lanes,
                            None => self.pending.push((warp, operation, lanes, point.origin)),
                        }
                    }
                    Wait::Cluster(half) => {
                        let passed = self.cluster_arrivals(runs).min(self.elsewhere);
                        self.cluster.resize(self.threads, 0);
                        for lane in each(lanes) {
                            let arrivals = &mut self.cluster[32 * warp + lane];
                            *arrivals += u32::from(half == Barrier::Arrive);
                            ready[warp] |= u32::from(half == Barrier::Arrive || *arrivals <= passed) << lane;
                        }
                    }
                    Wait::Block | Wait::Barrier(_) => {}
                }
            }
        }
        for &(warp, operation, lanes, origin) in &self.pending {
            ready[warp] |= collect(&mut slots, warp, operation, lanes, alive[warp]).map_err(|(lane, mask)| {
                Stop::Fault { kind: FaultKind::NotInMask(mask), thread: (32 * warp + lane) as u32, origin }
            })?;
        }
        if counts {
            self.count_arrivals(
                live().map(|(run, point)| (run.threads.clone(), point.wait)),
                &alive,
                &mut ready,
                &mut slots,
            );
        }

        for (run, _) in live() {
            for (warp, lanes) in warps(run.threads.clone()) {
                let mut left = lanes & ready[warp];
                while left != 0 {
                    let (start, length) = (left.trailing_zeros(), (left >> left.trailing_zeros()).trailing_ones());
                    left &= u32::MAX.unbounded_shl(start + length);
                    let threads = 32 * warp + start as usize..32 * warp + (start + length) as usize;
                    match released.last_mut() {
                        Some(last) if last.point == run.point && last.threads.end == threads.start => {
                            last.threads.end = threads.end
                        }
                        _ => released.push(Run { point: run.point, threads }),
                    }
                }
            }
        }
        Ok(released)
    }

    /// Barriers in general. They count whole warps, and never wait for a warp that has ended.
    fn count_arrivals(
        &mut self,
        runs: impl Iterator<Item = (Range<usize>, Wait)>,
        alive: &Threads,
        ready: &mut Threads,
        slots: &mut Slots<'_>,
    ) {
        self.arrived.resize(BARRIERS, ([0; 32], 0));
        let mut waiting = [[0_u32; 32]; BARRIERS];
        for (threads, wait) in runs.filter(|(_, wait)| matches!(wait, Wait::Block | Wait::Barrier(_))) {
            for thread in threads {
                let [id, expected] =
                    [0, 1].map(|it| if wait == Wait::Block { 0 } else { slots.get(OPERAND_SLOT + it)[thread] });
                let (id, warp, lane) = (id as usize % BARRIERS, thread / 32, 1 << (thread % 32));
                self.arrived[id].1 = expected;
                if wait == Wait::Barrier(Barrier::Arrive) {
                    self.arrived[id].0[warp] |= lane;
                    ready[warp] |= lane;
                } else {
                    waiting[id][warp] |= lane;
                }
            }
        }
        for ((arrived, expected), waiting) in self.arrived.iter_mut().zip(&waiting) {
            let concerned: Vec<_> =
                (0..self.threads.div_ceil(32)).filter(|&warp| alive[warp] | arrived[warp] != 0).collect();
            let needed =
                if *expected == 0 { concerned.len() } else { concerned.len().min(expected.div_ceil(32) as usize) };
            let complete = concerned.into_iter().filter(|&warp| alive[warp] & !(arrived[warp] | waiting[warp]) == 0);
            let complete: Vec<_> = complete.take(needed).collect();
            if complete.len() < needed {
                continue;
            }
            let mut tally = [0, 0];
            for &warp in &complete {
                let true_lanes = lanes_where(slots.warp(OPERAND_SLOT + 2, warp), |predicate| predicate != 0);
                tally = [
                    tally[0] + (waiting[warp] & true_lanes).count_ones(),
                    tally[1] + (waiting[warp] & !true_lanes).count_ones(),
                ];
            }
            for warp in complete {
                (0..2).for_each(|result| slots.give(result, warp, waiting[warp], |_| tally[result]));
                ready[warp] |= waiting[warp];
                arrived[warp] = 0;
            }
        }
    }
}

/// Does an operation for each group of the `waiting` lanes that is complete, and returns the lanes that took part. A
/// lane that is not in its own mask is the error, with that mask.
fn collect(
    slots: &mut Slots<'_>,
    warp: usize,
    operation: Collective,
    mut waiting: u32,
    alive: u32,
) -> Result<u32, (usize, u32)> {
    let mut done = 0;
    while waiting != 0 {
        let masks = slots.warp(OPERAND_SLOT, warp);
        let mask = masks[waiting.trailing_zeros() as usize];
        let lanes = waiting & lanes_where(masks, |other| other == mask);
        waiting &= !lanes;
        if lanes & !mask != 0 {
            return Err(((lanes & !mask).trailing_zeros() as usize, mask));
        }
        if mask & alive == lanes {
            done |= lanes;
            exchange(slots, warp, operation, lanes);
        }
    }
    Ok(done)
}

fn exchange(slots: &mut Slots<'_>, warp: usize, operation: Collective, lanes: u32) {
    let mut operand = |number: usize| *slots.warp(OPERAND_SLOT + number, warp);
    match operation {
        Collective::Meet => {}
        Collective::Shuffle => {
            // What a lane outside the group offers is undefined.
            let (values, sources) = (operand(1), operand(2));
            let source = |lane: usize| sources[lane] as usize % 32;
            slots.give(0, warp, lanes, |lane| if lanes >> source(lane) & 1 == 1 { values[source(lane)] } else { 0 });
        }
        Collective::Vote => {
            let ayes = lanes_where(&operand(1), |predicate| predicate != 0);
            slots.give(0, warp, lanes, |_| lanes & ayes);
            slots.give(1, warp, lanes, |_| lanes & !ayes);
        }
        Collective::Match => {
            let halves = [operand(1), operand(2)];
            slots.give(0, warp, lanes, |lane| {
                halves.iter().fold(lanes, |same, half| same & lanes_where(half, |it| it == half[lane]))
            });
        }
        Collective::Reduce(reduction) => {
            let values = operand(1);
            let total =
                each(lanes).map(|lane| values[lane]).reduce(|x, y| combine(reduction, x, y)).unwrap_or_default();
            slots.give(0, warp, lanes, |_| total);
        }
    }
}

fn combine(reduction: Reduction, x: u32, y: u32) -> u32 {
    match reduction {
        Reduction::Add => x.wrapping_add(y),
        Reduction::Min => x.cast_signed().min(y.cast_signed()).cast_unsigned(),
        Reduction::Max => x.cast_signed().max(y.cast_signed()).cast_unsigned(),
        Reduction::UnsignedMin => x.min(y),
        Reduction::UnsignedMax => x.max(y),
        Reduction::And => x & y,
        Reduction::Or => x | y,
        Reduction::Xor => x ^ y,
    }
}

/// Written with a table of bits, so that it vectorises without shifts by a variable.
fn lanes_where(words: &[u32; 32], test: impl Fn(u32) -> bool) -> u32 {
    let bits: [u32; 32] = std::array::from_fn(|lane| 1 << lane);
    words.iter().zip(bits).fold(0, |lanes, (&word, bit)| lanes | if test(word) { bit } else { 0 })
}

fn each(lanes: u32) -> impl Iterator<Item = usize> {
    (0..32).filter(move |lane| lanes >> lane & 1 == 1)
}

/// The warps that some threads are in, each with their lanes.
fn warps(threads: Range<usize>) -> impl Iterator<Item = (usize, u32)> {
    let below = |bound: usize, warp: usize| !u32::MAX.unbounded_shl(bound.saturating_sub(32 * warp) as u32);
    (threads.start / 32..threads.end.div_ceil(32))
        .map(move |warp| (warp, below(threads.end, warp) & !below(threads.start, warp)))
}
