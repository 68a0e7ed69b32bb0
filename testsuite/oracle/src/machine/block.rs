//! One block: which of its threads runs next.

use super::thread::{Pause, Thread};
use super::{Fault, FaultKind, Machine, Order, Schedule};

/// The steps after which a thread's turn ends even if it could go on.
const LONG_TURN: u32 = 100_000;
/// The rounds of spinning after which a block lets other blocks run.
const ROUNDS: u32 = 16;

/// The state of a warp, as masks of lanes. A live lane that is not ready waits at a meeting.
#[derive(Clone, Copy, Default)]
pub struct Warp {
    pub live: u32,
    pub ready: u32,
    /// Ready lanes that have had their turn in this round.
    pub resting: u32,
    pub at_collective: u32,
    /// Lanes at a barrier that wait for the rest of their warp.
    pub at_barrier: u32,
}

/// A barrier, as the warps that have arrived.
#[derive(Clone, Copy, Default)]
pub struct Barrier {
    pub arrived: u32,
    /// The warps among them that wait, as a mask.
    pub waiting: u32,
    /// The warps that it waits for, if that is not all live ones.
    pub expected: Option<u32>,
}

pub struct Block {
    pub id: [u32; 3],
    pub threads: Vec<Thread>,
    pub warps: Vec<Warp>,
    pub barriers: [Barrier; 16],
    pub shared: Vec<u8>,
}

/// The set bits of `mask`, from the lowest.
pub fn lanes(mut mask: u32) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

impl Block {
    pub fn new(machine: &Machine, id: [u32; 3]) -> Self {
        let count = machine.launch.threads();
        let warp = |first| {
            let live = u32::MAX >> (32 - u32::min(count - first, 32));
            Warp { live, ready: live, ..Warp::default() }
        };
        let mut shared = Vec::new();
        let size = machine.program.layout.dynamic_shared() + u64::from(machine.launch.shared);
        machine.pad_with_junk(&mut shared, size as usize);
        let (threads, warps) = ((0..count).map(Thread::new).collect(), (0..count).step_by(32).map(warp).collect());
        Self { id, threads, warps, barriers: Default::default(), shared }
    }

    /// The warps for which `wanted` gives any lane, as a mask.
    pub fn warps_with(&self, wanted: impl Fn(&Warp) -> u32) -> u32 {
        self.warps.iter().enumerate().map(|(index, warp)| u32::from(wanted(warp) != 0) << index).sum()
    }
}

impl Machine<'_> {
    /// Returns true when the block has finished, and false if it seems to wait for another block.
    pub(super) fn run_block(&mut self, block: &mut Block) -> Result<bool, Fault> {
        for _ in 0..ROUNDS {
            while let Some(warp) = self.choose(block.warps_with(|warp| warp.ready & !warp.resting)) {
                match self.schedule {
                    Schedule::Lockstep(_) => self.run_in_lockstep(block, warp),
                    Schedule::Independent(_) => self.run_independently(block, warp),
                }?;
            }
            if block.warps_with(|warp| warp.ready) == 0 {
                let Some(warp) = lanes(block.warps_with(|warp| warp.live)).next() else { return Ok(true) };
                let thread = warp * 32 + block.warps[warp].live.trailing_zeros() as usize;
                return Err(self.fault(block, thread, FaultKind::Deadlock));
            }
            block.warps.iter_mut().for_each(|warp| warp.resting = 0);
        }
        Ok(false)
    }

    /// The bit of `mask` whose turn it is.
    fn choose(&mut self, mask: u32) -> Option<usize> {
        match self.schedule.order() {
            Order::Forward => lanes(mask).next(),
            Order::Reverse => mask.checked_ilog2().map(|bit| bit as usize),
            Order::Seeded(_) => {
                let start = self.rng.index(32);
                lanes(mask.rotate_right(start as u32)).next().map(|bit| (bit + start) % 32)
            }
        }
    }

    /// Whether a seeded schedule ends the warp's turn here.
    fn is_interrupted(&mut self) -> bool {
        matches!(self.schedule.order(), Order::Seeded(_)) && self.rng.one_in(4)
    }

    fn run_independently(&mut self, block: &mut Block, warp: usize) -> Result<(), Fault> {
        while let Some(lane) = self.choose(block.warps[warp].ready & !block.warps[warp].resting) {
            let turn = match self.schedule.order() {
                Order::Seeded(_) => 1 << self.rng.below(10),
                _ => LONG_TURN,
            };
            let pause = self.run_lane::<false>(block, warp, lane, turn)?;
            if pause == Pause::Spinning || pause == Pause::Ready && turn == LONG_TURN {
                block.warps[warp].resting |= 1 << lane;
            } else if pause == Pause::Meeting {
                self.meet(block, warp, 1 << lane)?;
            }
            if self.is_interrupted() {
                break;
            }
        }
        Ok(())
    }

    fn run_in_lockstep(&mut self, block: &mut Block, warp: usize) -> Result<(), Fault> {
        let (start, mut polls) = (self.steps, 0);
        while block.warps[warp].ready != 0 {
            if polls > 8 || self.steps - start > u64::from(LONG_TURN) * 32 {
                block.warps[warp].resting = u32::MAX;
                break;
            }
            let (mut group, mut meeting, mut polled) = (self.next_group(block, warp), 0, false);
            while let Some(lane) = self.choose(group) {
                group &= !(1 << lane);
                let pause = self.run_lane::<true>(block, warp, lane, 0)?;
                meeting |= u32::from(pause == Pause::Meeting) << lane;
                polled |= pause == Pause::Spinning;
            }
            polls += u32::from(polled);
            if meeting != 0 {
                self.meet(block, warp, meeting)?;
            }
            if self.is_interrupted() {
                break;
            }
        }
        Ok(())
    }

    /// The ready lanes that are furthest behind.
    fn next_group(&self, block: &Block, warp: usize) -> u32 {
        let (mut group, mut best) = (0, (isize::MAX, 0, 0));
        for lane in lanes(block.warps[warp].ready) {
            let thread = &block.threads[warp * 32 + lane];
            let key = (-(thread.depth() as isize), self.program.order.priority(thread.previous, thread.pc), thread.pc);
            if key < best {
                (group, best) = (0, key);
            }
            group |= u32::from(key == best) << lane;
        }
        group
    }

    #[inline]
    fn run_lane<const LOCKSTEP: bool>(
        &mut self,
        block: &mut Block,
        warp: usize,
        lane: usize,
        turn: u32,
    ) -> Result<Pause, Fault> {
        let index = warp * 32 + lane;
        let pause = self.run_thread::<LOCKSTEP>(&mut block.threads[index], block.id, &mut block.shared, turn);
        let pause = pause.map_err(|kind| self.fault(block, index, kind))?;
        if pause == Pause::Exited {
            self.leave(block, warp, lane);
        }
        Ok(pause)
    }

    pub(super) fn fault(&self, block: &Block, thread: usize, kind: FaultKind) -> Fault {
        let line = self.program.origins[block.threads[thread].pc as usize].line;
        Fault { kind, line, block: block.id, thread: thread as u32 }
    }
}
