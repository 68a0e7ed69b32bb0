//! Where threads meet: barriers, and the operations of a warp.
//!
//! A warp operation waits for the lanes of its mask that have not exited, until all of them stand at an operation of
//! the same kind with the same mask. That need not be the same instruction.

use super::block::{Barrier, Block, lanes};
use super::thread::Thread;
use super::{Fault, FaultKind, Machine, Schedule};
use crate::program::order::waits_beyond;
use crate::program::{Arrival, Collective, Op, Reduction};
use crate::random::mix;
use crate::semantics::Width;

impl<'a> Machine<'a> {
    fn op(&self, thread: &Thread) -> &'a Op {
        &self.program.code[thread.pc as usize].op
    }

    /// The lanes of `group`, which run together, have come to the same meeting.
    pub(super) fn meet(&mut self, block: &mut Block, warp: usize, group: u32) -> Result<(), Fault> {
        let first = warp * 32;
        match *self.op(&block.threads[first + group.trailing_zeros() as usize]) {
            Op::ActiveMask { result } => {
                for lane in lanes(group) {
                    block.threads[first + lane].set(result, group.into());
                    self.resume(&mut block.threads[first + lane], block.id);
                }
            }
            Op::Tensor(ref tensor) => self.meet_at(block, warp, group, tensor)?,
            Op::Warp { kind, mask: None, .. } => self.exchange(block, warp, kind, group),
            Op::Warp { mask: Some(mask), .. } => {
                for lane in lanes(group) {
                    let mask = block.threads[first + lane].get(mask) as u32;
                    if mask >> lane & 1 == 0 {
                        return Err(self.fault(block, first + lane, FaultKind::NotInMask { mask }));
                    }
                    block.warps[warp].ready &= !(1 << lane);
                    block.warps[warp].at_collective |= 1 << lane;
                    self.try_collective(block, warp, lane);
                }
            }
            ref barrier => {
                let thread = first + group.trailing_zeros() as usize;
                if let (Op::Barrier { aligned: true, .. }, Schedule::Lockstep(_)) = (barrier, self.schedule) {
                    let mut others = lanes(block.warps[warp].ready & !group).map(|lane| &block.threads[first + lane]);
                    if others.any(|other| waits_beyond(&self.program.code, block.threads[thread].pc, other.pc)) {
                        return Err(self.fault(block, thread, FaultKind::DivergentBarrier));
                    }
                }
                block.warps[warp].ready &= !group;
                block.warps[warp].at_barrier |= group;
                self.try_arrival(block, warp);
            }
        }
        Ok(())
    }

    /// A lane has exited, so nobody waits for it any longer.
    pub(super) fn leave(&mut self, block: &mut Block, warp: usize, lane: usize) {
        block.warps[warp].live &= !(1 << lane);
        block.warps[warp].ready &= !(1 << lane);
        for lane in lanes(block.warps[warp].at_collective) {
            if block.warps[warp].at_collective >> lane & 1 != 0 {
                self.try_collective(block, warp, lane);
            }
        }
        if block.warps[warp].live == 0 {
            (0..block.barriers.len()).for_each(|id| self.try_barrier(block, id));
        } else {
            self.try_arrival(block, warp);
        }
    }

    fn try_collective(&mut self, block: &mut Block, warp: usize, lane: usize) {
        let wish = |lane: usize| {
            let thread = &block.threads[warp * 32 + lane];
            let Op::Warp { kind, mask: Some(mask), .. } = *self.op(thread) else { return None };
            Some((kind, thread.get(mask) as u32))
        };
        let Some((kind, mask)) = wish(lane) else { return };
        let group = mask & block.warps[warp].live;
        if group & !block.warps[warp].at_collective == 0 && lanes(group).all(|lane| wish(lane) == Some((kind, mask))) {
            block.warps[warp].at_collective &= !group;
            block.warps[warp].ready |= group;
            self.exchange(block, warp, kind, group);
        }
    }

    fn exchange(&mut self, block: &mut Block, warp: usize, kind: Collective, group: u32) {
        let threads = &mut block.threads[warp * 32..];
        let mut inputs = [[0; 3]; 32];
        for lane in lanes(group) {
            if let Op::Warp { sources, .. } = self.op(&threads[lane]) {
                inputs[lane] = sources.map(|slot| threads[lane].get(slot));
            }
        }
        let those =
            |test: &dyn Fn(u64) -> bool| lanes(group).map(|lane| u32::from(test(inputs[lane][0])) << lane).sum();
        let ballot: u32 = those(&|predicate| predicate & 1 != 0);
        for lane in lanes(group) {
            let [value, selector, bounds] = inputs[lane];
            let equal = |width: Width| those(&|other| width.key(other) == width.key(value));
            let (result, predicate) = match kind {
                Collective::Sync => (0, false),
                Collective::Ballot => (ballot.into(), false),
                Collective::All => ((ballot == group).into(), false),
                Collective::Any => ((ballot != 0).into(), false),
                Collective::Uniform => ((ballot == 0 || ballot == group).into(), false),
                Collective::MatchAny(ty) => (equal(ty.width()).into(), false),
                Collective::MatchAll(ty) if equal(ty.width()) == group => (group.into(), true),
                Collective::MatchAll(_) => (0, false),
                Collective::Reduce(how, ty) => (reduce(how, ty.width(), lanes(group).map(|it| inputs[it][0])), false),
                _ => match shuffle_source(kind, lane as i32, selector as i32, bounds as i32) {
                    None => (value, false),
                    Some(source) if group >> source & 1 != 0 => (inputs[source][0], true),
                    Some(source) => (self.latitude.junk(mix(threads[lane].pc as u64, source as u64)), true),
                },
            };
            if let Op::Warp { results, .. } = self.op(&threads[lane]) {
                threads[lane].set(results[0], result);
                threads[lane].set(results[1], predicate.into());
            }
            self.resume(&mut threads[lane], block.id);
        }
    }

    /// A warp arrives at a barrier once all its live lanes stand there.
    fn try_arrival(&mut self, block: &mut Block, warp: usize) {
        let live = block.warps[warp].live;
        if block.warps[warp].at_barrier != live {
            return;
        }
        let wish = |lane: usize| {
            let thread = &block.threads[warp * 32 + lane];
            let Op::Barrier { arrival, aligned, id, threads, .. } = *self.op(thread) else { return None };
            let warps = threads.map(|slot| thread.get(slot) as u32 / 32);
            Some((arrival, thread.get(id) as usize % 16, warps, aligned.then_some(thread.pc)))
        };
        let first = wish(live.trailing_zeros() as usize);
        let Some((arrival, id, expected, _)) = first.filter(|_| lanes(live).all(|lane| wish(lane) == first)) else {
            return;
        };
        block.warps[warp].at_barrier = 0;
        let barrier = &mut block.barriers[id];
        barrier.arrived += 1;
        barrier.expected = expected.filter(|&warps| warps > 0);
        if arrival == Arrival::Pass {
            self.release(block, warp, &[]);
        } else {
            barrier.waiting |= 1 << warp;
        }
        self.try_barrier(block, id);
    }

    fn try_barrier(&mut self, block: &mut Block, id: usize) {
        let Barrier { arrived, waiting, expected } = block.barriers[id];
        if arrived == 0 || arrived < expected.unwrap_or_else(|| block.warps_with(|warp| warp.live).count_ones()) {
            return;
        }
        block.barriers[id] = Barrier::default();
        let threads = lanes(waiting).flat_map(|warp| lanes(block.warps[warp].live).map(move |lane| warp * 32 + lane));
        let vote = |thread: &Thread| match *self.op(thread) {
            Op::Barrier { arrival: Arrival::Reduce(_), source, .. } => Some(thread.get(source) & 1),
            _ => None,
        };
        let votes: Vec<u64> = threads.filter_map(|index| vote(&block.threads[index])).collect();
        lanes(waiting).for_each(|warp| self.release(block, warp, &votes));
    }

    fn release(&mut self, block: &mut Block, warp: usize, votes: &[u64]) {
        block.warps[warp].ready = block.warps[warp].live;
        let mut total = None;
        for lane in lanes(block.warps[warp].live) {
            let thread = &mut block.threads[warp * 32 + lane];
            if let Op::Barrier { arrival: Arrival::Reduce(how), result, .. } = *self.op(thread) {
                let reduced = || reduce(how, Width::new(32, false), votes.iter().copied());
                thread.set(result, *total.get_or_insert_with(reduced));
            }
            self.resume(thread, block.id);
        }
    }
}

fn reduce(how: Reduction, width: Width, values: impl Iterator<Item = u64>) -> u64 {
    let combine = |a: u64, b: u64| match how {
        Reduction::Add => a.wrapping_add(b),
        Reduction::Min => std::cmp::min_by_key(a, b, |&value| width.key(value)),
        Reduction::Max => std::cmp::max_by_key(a, b, |&value| width.key(value)),
        Reduction::And => a & b,
        Reduction::Or => a | b,
        Reduction::Xor => a ^ b,
    };
    values.reduce(combine).unwrap_or(0)
}

/// The lane that `lane` reads in a shuffle, if that lies within its bounds.
fn shuffle_source(kind: Collective, lane: i32, selector: i32, bounds: i32) -> Option<usize> {
    let (selector, segment) = (selector & 31, bounds >> 8 & 31);
    let limit = lane & segment | bounds & 31 & !segment;
    let source = match kind {
        Collective::ShuffleUp => lane - selector,
        Collective::ShuffleDown => lane + selector,
        Collective::ShuffleButterfly => lane ^ selector,
        _ => lane & segment | selector & !segment,
    };
    if kind == Collective::ShuffleUp { source >= limit } else { source <= limit }.then_some(source as usize)
}
