//! One thread: its registers and calls, and the loop that runs it.

use std::ops::Range;

use super::access::{Surroundings, address_of};
use super::{FaultKind, Machine, ON_CHIP_LIMIT, coordinates};
use crate::program::{Op, Slot, Special};

/// Frames start at a multiple of this, which suits any variable in them.
const FRAME_ALIGN: usize = 128;
/// A thread that goes round a loop after this many polling accesses is taken to be waiting for another.
const PATIENCE: u32 = 4;

struct Frame {
    routine: usize,
    /// Where its registers start, and where it lies in local memory.
    registers: usize,
    local: usize,
    /// The call that made it.
    caller: u32,
}

#[derive(Default)]
pub struct Thread {
    pub index: u32,
    pub pc: u32,
    /// The operation that ran last.
    pub previous: u32,
    /// Its polling accesses since it was last seen to spin.
    polls: u32,
    pub copies: super::tensor::Copies,
    registers: Vec<u64>,
    /// Where the running function's registers start.
    base: usize,
    local: Vec<u8>,
    /// The calls in progress; the kernel has no frame here.
    frames: Vec<Frame>,
}

/// Why a thread stopped running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    /// Its turn is over.
    Ready,
    /// It is waiting for another thread by polling memory.
    Spinning,
    /// It stands at an operation that involves its warp or its block.
    Meeting,
    Exited,
}

impl Thread {
    pub fn new(index: u32) -> Self {
        Self { index, ..Self::default() }
    }

    pub fn depth(&self) -> usize {
        self.frames.len()
    }

    pub fn get(&self, slot: Slot) -> u64 {
        self.registers[self.base + slot as usize]
    }

    pub fn set(&mut self, slot: Slot, value: u64) {
        self.registers[self.base + slot as usize] = value;
    }

    /// Copies values from one frame to another.
    fn copy(&mut self, (from, sources): (usize, &[Range<u32>]), (to, targets): (usize, &[Range<u32>])) {
        for (source, target) in sources.iter().zip(targets) {
            let start = from + source.start as usize;
            self.local.copy_within(start..start + source.len().min(target.len()), to + target.start as usize);
        }
    }

    fn frame_address(&self) -> usize {
        self.frames.last().map_or(FRAME_ALIGN, |frame| frame.local)
    }
}

impl Machine<'_> {
    /// Runs `thread` for about `turn` steps, or with `LOCKSTEP` to the end of its warp's step. After a fault its `pc`
    /// is the operation at fault.
    pub(super) fn run_thread<const LOCKSTEP: bool>(
        &mut self,
        thread: &mut Thread,
        block: [u32; 3],
        shared: &mut [u8],
        turn: u32,
    ) -> Result<Pause, FaultKind> {
        if thread.registers.is_empty() {
            thread.registers = self.spare.pop().unwrap_or_default();
            self.enter(thread, block, 0)?;
        }
        loop {
            let pause = if self.traced == Some((block, thread.index)) {
                self.run_in_function::<LOCKSTEP, true>(thread, block, shared, turn)
            } else {
                self.run_in_function::<LOCKSTEP, false>(thread, block, shared, turn)
            }?;
            if self.steps > self.step_limit {
                return Err(FaultKind::StepLimit);
            }
            match pause {
                Some(pause) => return Ok(pause),
                None if self.change_function(thread, block)? => {
                    thread.registers.clear();
                    self.spare.push(std::mem::take(&mut thread.registers));
                    return Ok(Pause::Exited);
                }
                None if LOCKSTEP => return Ok(Pause::Ready),
                None => {}
            }
        }
    }

    /// The inner loop. Returns none at a call, a return or an exit.
    #[inline(always)]
    fn run_in_function<const LOCKSTEP: bool, const TRACE: bool>(
        &mut self,
        thread: &mut Thread,
        block: [u32; 3],
        shared: &mut [u8],
        turn: u32,
    ) -> Result<Option<Pause>, FaultKind> {
        let code = &self.program.code[..];
        let registers = &mut thread.registers[thread.base..];
        let around = &mut Surroundings { shared, local: &mut thread.local, block, thread: thread.index };
        let (mut pc, mut steps, mut polls) = (thread.pc as usize, 0, if LOCKSTEP { 0 } else { thread.polls });
        let mut last;
        macro_rules! or_stop {
            ($outer:lifetime, $result:expr) => {
                match $result {
                    Ok(value) => value,
                    Err(fault) => break $outer Err(fault),
                }
            };
        }
        let outcome = 'run: loop {
            let inst = &code[pc];
            let mut next = pc + 1;
            (last, steps) = (pc, steps + 1);
            if registers[inst.guard as usize] as u8 & 1 != inst.skip_on {
                if TRACE {
                    self.trace_sources(pc, registers);
                }
                let get = |registers: &[u64], slot: &Slot| registers[*slot as usize];
                if let Op::Compute { eval, result, sources: [a, b, c, d] } = &inst.op {
                    let [a, b, c, d] = [get(registers, a), get(registers, b), get(registers, c), get(registers, d)];
                    let value = eval(&self.latitude, a, b, c, d);
                    registers[*result as usize] = value;
                    self.coverage[pc] |= 1 + (value as u8 & 1);
                } else {
                    self.coverage[pc] = 1;
                    match &inst.op {
                        Op::Load { access, width, results } => {
                            let address = or_stop!('run, address_of(access, registers));
                            for (index, &result) in results.iter().take(access.count.into()).enumerate() {
                                let value = or_stop!('run, self.load(around, (pc, access), address, index));
                                registers[result as usize] = width.extend(value);
                                let weight = if access.polls { 0 } else { pc as u64 * 2 + 1 };
                                self.loaded = self.loaded.wrapping_add(value.wrapping_mul(weight));
                            }
                            polls += u32::from(access.polls);
                        }
                        Op::Store { access, sources } => {
                            let address = or_stop!('run, address_of(access, registers));
                            for (index, source) in sources.iter().take(access.count.into()).enumerate() {
                                or_stop!('run, self.store(around, (pc, access), address, index, get(registers, source)));
                            }
                        }
                        Op::Atomic { access, eval, result, sources: [b, c] } => {
                            let address = or_stop!('run, address_of(access, registers));
                            let old = or_stop!('run, self.load(around, (pc, access), address, 0));
                            let new = eval(&self.latitude, old, get(registers, b), get(registers, c), 0);
                            or_stop!('run, self.store(around, (pc, access), address, 0, new));
                            registers[*result as usize] = old;
                            polls += 1;
                        }
                        Op::Branch { target } => next = *target as usize,
                        Op::Switch { index, targets } => {
                            let target = targets.get(get(registers, index) as u32 as usize);
                            next = *or_stop!('run, target.ok_or(FaultKind::BadTarget)) as usize;
                        }
                        Op::Clock { result } => {
                            let start = self.latitude.junk(0) >> 34;
                            registers[*result as usize] = start + (self.steps + u64::from(steps)) * 16;
                        }
                        Op::Sleep => polls += PATIENCE,
                        Op::Nothing | Op::Compute { .. } => {}
                        Op::Warp { .. } | Op::Barrier { .. } | Op::ActiveMask { .. } | Op::Tensor(_) => {
                            break Ok(Some(Pause::Meeting));
                        }
                        Op::Call(_) | Op::Return | Op::Exit => break Ok(None),
                        Op::Trap => break Err(FaultKind::Trap),
                        Op::Unsupported => {
                            break Err(FaultKind::Unsupported(self.program.origins[pc].opcode.to_string()));
                        }
                    }
                    if !LOCKSTEP && next <= pc && polls >= PATIENCE {
                        (pc, polls) = (next, 0);
                        break Ok(Some(Pause::Spinning));
                    }
                }
                if TRACE {
                    self.trace_results(pc, registers);
                }
            }
            pc = next;
            if if LOCKSTEP { inst.ends_step >= self.step_ends_at } else { steps >= turn } {
                break Ok(Some(if LOCKSTEP && polls > 0 { Pause::Spinning } else { Pause::Ready }));
            }
        };
        (thread.pc, thread.previous, thread.polls) = (pc as u32, last as u32, polls);
        self.steps += u64::from(steps);
        outcome
    }

    /// Carries out the call, return or exit at which `thread` stands. Returns whether it has exited.
    fn change_function(&mut self, thread: &mut Thread, block: [u32; 3]) -> Result<bool, FaultKind> {
        let program = self.program;
        let here = thread.frame_address();
        match &program.code[thread.pc as usize].op {
            Op::Call(call) => {
                let address = thread.get(call.target);
                let routine =
                    program.routines.iter().position(|it| it.address == address).ok_or(FaultKind::BadTarget)?;
                let local = (thread.local.len() + 1).next_multiple_of(FRAME_ALIGN);
                thread.frames.push(Frame { routine, registers: thread.base, local, caller: thread.pc });
                self.enter(thread, block, routine)?;
                thread.copy((here, &call.arguments), (local, &program.routines[routine].parameters));
            }
            Op::Return => {
                let Some(frame) = thread.frames.pop() else { return Ok(true) };
                if let Op::Call(call) = &program.code[frame.caller as usize].op {
                    thread.copy(
                        (here, &program.routines[frame.routine].results),
                        (thread.frame_address(), &call.results),
                    );
                }
                thread.local.truncate(here - 1);
                thread.registers.truncate(thread.base);
                (thread.base, thread.previous, thread.pc) = (frame.registers, frame.caller, frame.caller + 1);
            }
            _ => return Ok(true),
        }
        Ok(false)
    }

    /// Gives `thread` the registers and the frame of a routine, and moves it to the routine's start.
    fn enter(&mut self, thread: &mut Thread, block: [u32; 3], index: usize) -> Result<(), FaultKind> {
        let (routine, layout) = (&self.program.routines[index], &self.program.layout);
        let frame = thread.frame_address();
        if routine.frame_size > 0 || !thread.frames.is_empty() {
            let end = frame + routine.frame_size as usize;
            if end as u64 > ON_CHIP_LIMIT {
                return Err(FaultKind::StackOverflow);
            }
            self.pad_with_junk(&mut thread.local, end);
        }
        (thread.pc, thread.base) = (routine.code.start, thread.registers.len());
        thread.registers.extend_from_slice(&self.templates[index]);
        let (position, lane) = (coordinates(thread.index.into(), self.launch.block), thread.index % 32);
        for &(slot, special) in &routine.specials {
            let value = match special {
                Special::Thread(axis) => position[axis],
                Special::BlockSize(axis) => self.launch.block[axis],
                Special::Block(axis) => block[axis],
                Special::GridSize(axis) => self.launch.grid[axis],
                Special::ClusterSize(axis) => self.cluster_size()[axis],
                Special::Clusters(axis) => self.launch.grid[axis] / self.cluster_size()[axis],
                Special::ClusterRank => self.rank(block),
                Special::ClusterBlocks => self.cluster_size().iter().product(),
                Special::IsExplicitCluster => self.program.cluster_size.is_some().into(),
                Special::Lane => lane,
                Special::Warp => thread.index / 32,
                Special::LaneMask(wanted) => {
                    let parts = [(1 << lane) - 1, 1 << lane, !1 << lane];
                    parts.into_iter().zip(wanted).map(|(part, wanted)| part * u32::from(wanted)).sum()
                }
                Special::DynamicSharedSize => self.launch.shared,
                Special::TotalSharedSize => layout.shared.len() as u32 + self.launch.shared,
                Special::DynamicShared => layout.dynamic_shared() as u32,
                Special::Frame => frame as u32,
                Special::Fixed(value) => value,
            };
            thread.set(slot, value.into());
        }
        Ok(())
    }

    /// Moves `thread` past the meeting at which it stands, once its results are set.
    pub(super) fn resume(&mut self, thread: &mut Thread, block: [u32; 3]) {
        if self.traced == Some((block, thread.index)) {
            self.trace_results(thread.pc as usize, &thread.registers[thread.base..]);
        }
        thread.pc += 1;
    }
}
