//! Finds the blocks of one function.
//!
//! Before sm_70, `SYNC`, `BRK` and `CONT` go where an earlier `SSY`, `PBK` or `PCNT` said, through a stack in the
//! hardware. That stack is followed here at lifting time: a block is an address together with the stack that reaches
//! it, so code that is reached with two stacks becomes two blocks.

use std::ops::Range;

use recubin_ir::{Block, Builder, Function, SecondaryMap, Terminator};
use recubin_sass::{Instruction, Opcode, OperandKind};
use rustc_hash::FxHashMap;

use crate::generation::Family;
use crate::program::Program;
use crate::transfer::{Callee, Point, Transfer, is_conditional, never_runs, transfer};
use crate::{Reason, Refusal};

/// How many reconvergence points can be pending.
pub const MAX_DEPTH: u8 = 48;
/// How many times over the instructions of a function may be copied for different stacks.
const MAX_COPIES: usize = 16;
/// The longest routine that is taken for one of ptxas's wrappers round a warp operation.
const MAX_WRAPPER: usize = 16;

/// What a block does.
#[derive(Clone, Debug, Default)]
pub enum Action {
    /// Runs these instructions, with `depth` reconvergence points pending at the start. If the block ends in a
    /// branch, the last instruction has its condition.
    Run {
        instructions: Range<usize>,
        depth: u8,
    },
    /// Opens the reconvergence point at this depth.
    Fork(u8),
    /// Reconverges at the point at this depth.
    Join(u8),
    Call(Callee),
    /// Goes where the register of the instruction at this index says.
    Dispatch(usize),
    Trap,
    #[default]
    Nothing,
}

impl Action {
    /// The indices of the instructions that it runs.
    pub fn instructions(&self) -> Range<usize> {
        if let Self::Run { instructions, .. } = self { instructions.clone() } else { 0..0 }
    }
}

/// For each instruction, whether something jumps to it.
pub fn find_labels(program: &Program<'_>) -> Vec<bool> {
    let operands = program.instructions().filter_map(|(_, instruction)| match instruction.operands.last()?.kind {
        OperandKind::Target(address) if instruction.opcode != Opcode::BSSY => Some(address),
        _ => None,
    });
    let indirect = program.instructions().filter(|(_, it)| matches!(it.opcode, Opcode::BRX | Opcode::BRXU));
    let listed = indirect.flat_map(|(index, _)| program.branch_targets(index));
    let mut labels = vec![false; program.len()];
    operands.chain(listed).filter_map(|address| program.index_of(address)).for_each(|index| labels[index] = true);
    labels
}

/// A stack of reconvergence points: 0 when empty, else one more than the index of its top [`Frame`].
type Stack = usize;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Frame {
    point: Point,
    target: usize,
    below: Stack,
    depth: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    Code(usize, Stack),
    Join(Frame),
    Return,
}

/// Adds to `function` the blocks reached from the instruction at `start`. Conditions are filled in later.
pub fn find_blocks(
    program: &Program<'_>,
    labels: &[bool],
    start: usize,
    function: &mut Function,
) -> Result<SecondaryMap<Block, Action>, Refusal> {
    let mut finder = Finder {
        program,
        labels,
        function,
        is_subroutine: start != 0,
        actions: SecondaryMap::new(),
        frames: Vec::new(),
        stacks: FxHashMap::default(),
        blocks: FxHashMap::default(),
        pending: Vec::new(),
        budget: program.len() * MAX_COPIES,
    };
    let first = finder.block(Place::Code(start, 0));
    finder.function.terminate(Function::ENTRY, Terminator::Jump(first));
    while let Some((block, index, stack)) = finder.pending.pop() {
        finder.scan(block, index, stack)?;
    }
    Ok(finder.actions)
}

struct Finder<'a> {
    program: &'a Program<'a>,
    labels: &'a [bool],
    function: &'a mut Function,
    is_subroutine: bool,
    actions: SecondaryMap<Block, Action>,
    frames: Vec<Frame>,
    stacks: FxHashMap<Frame, Stack>,
    blocks: FxHashMap<Place, Block>,
    pending: Vec<(Block, usize, Stack)>,
    /// How many more instructions may be scanned.
    budget: usize,
}

impl Finder<'_> {
    fn block(&mut self, place: Place) -> Block {
        if let Some(&block) = self.blocks.get(&place) {
            return block;
        }
        let block = match place {
            Place::Code(index, stack) => {
                let block = self.function.add_block(self.program.address(index));
                self.pending.push((block, index, stack));
                block
            }
            Place::Join(Frame { target, below, depth, .. }) => {
                let next = self.block(Place::Code(target, below));
                self.add(target, Action::Join(depth), Terminator::Jump(next))
            }
            Place::Return => self.add(self.program.len(), Action::Nothing, Terminator::Return(Vec::new())),
        };
        self.blocks.insert(place, block);
        block
    }

    fn add(&mut self, index: usize, action: Action, terminator: Terminator) -> Block {
        let block = self.function.add_block(self.program.address(index));
        self.actions[block] = action;
        self.function.terminate(block, terminator);
        block
    }

    fn top(&self, stack: Stack) -> Option<Frame> {
        stack.checked_sub(1).map(|index| self.frames[index])
    }

    fn depth(&self, stack: Stack) -> u8 {
        self.top(stack).map_or(0, |frame| frame.depth + 1)
    }

    fn push(&mut self, below: Stack, point: Point, target: usize) -> Result<Stack, Reason> {
        let frame = Frame { point, target, below, depth: self.depth(below) };
        if frame.depth == MAX_DEPTH {
            return Err(Reason::Limit("the nesting of reconvergence points"));
        }
        Ok(*self.stacks.entry(frame).or_insert_with(|| {
            self.frames.push(frame);
            self.frames.len()
        }))
    }

    /// Reads the instructions of `block` up to its end.
    fn scan(&mut self, block: Block, start: usize, mut stack: Stack) -> Result<(), Refusal> {
        let depth = self.depth(stack);
        let mut index = start;
        let terminator = loop {
            let instruction = self.program.get(index)?;
            let end = self.step(instruction, index, &mut stack);
            self.function[block].end = instruction.address;
            index += 1;
            if let Some(end) = end.map_err(|reason| self.program.refuse_at(instruction.address, reason))? {
                break end;
            }
        };
        self.actions[block] = Action::Run { instructions: start..index, depth };
        self.function.terminate(block, terminator);
        Ok(())
    }

    /// Passes one instruction, and gives the terminator if its block ends there.
    fn step(
        &mut self,
        instruction: &Instruction,
        index: usize,
        stack: &mut Stack,
    ) -> Result<Option<Terminator>, Reason> {
        self.budget = self.budget.checked_sub(1).ok_or(Reason::Reconvergence)?;
        let transfer = transfer(self.program, instruction)?;
        let may_pass = is_conditional(instruction) && !matches!(transfer, Some(Transfer::Always(_)));
        let taken = match transfer {
            Some(Transfer::Push(point, target)) => {
                *stack = self.push(*stack, point, target)?;
                None
            }
            _ if never_runs(instruction) => None,
            Some(transfer) => self.destination(transfer, index, *stack)?,
            None => None,
        };
        let next = Place::Code(index + 1, *stack);
        Ok(match taken {
            None if self.labels.get(index + 1) == Some(&true) => Some(Terminator::Jump(self.block(next))),
            None => None,
            Some(taken) if !may_pass || self.blocks.get(&next) == Some(&taken) => Some(Terminator::Jump(taken)),
            Some(taken) => {
                let placeholder = Builder::new(self.function).bool(true);
                Some(Terminator::Branch(placeholder, [taken, self.block(next)]))
            }
        })
    }

    /// The block to which the instruction at `index` sends the lanes that run it.
    fn destination(&mut self, transfer: Transfer, index: usize, stack: Stack) -> Result<Option<Block>, Reason> {
        Ok(Some(match transfer {
            Transfer::Push(..) | Transfer::Stay => return Ok(None),
            Transfer::Jump(target) | Transfer::Always(target) => self.block(Place::Code(target, stack)),
            Transfer::Pop(point) => {
                let mut frames = std::iter::successors(self.top(stack), |frame| self.top(frame.below));
                match frames.find(|frame| frame.point == point) {
                    Some(frame) => self.block(Place::Join(frame)),
                    None if point == Point::Return && self.is_subroutine => self.block(Place::Return),
                    // Hand-written kernels for Kepler end so.
                    None if point == Point::Return && self.program.generation.family == Family::Maxwell => {
                        self.add(index, Action::Nothing, Terminator::Exit)
                    }
                    None => return Err(Reason::Reconvergence),
                }
            }
            Transfer::Call(Callee::Routine(target)) if self.is_wrapper(target) => {
                let inside = self.push(stack, Point::Return, index + 1)?;
                let body = self.block(Place::Code(target, inside));
                self.add(index, Action::Fork(self.depth(stack)), Terminator::Jump(body))
            }
            Transfer::Call(target) => {
                let next = self.block(Place::Code(index + 1, stack));
                self.add(index, Action::Call(target), Terminator::Jump(next))
            }
            Transfer::Indirect => self.dispatch(index, stack)?,
            Transfer::IndirectCall => {
                let is_branch = self.program.get(index).is_ok_and(|it| it.opcode != Opcode::CALL);
                let onward = if is_branch { Transfer::Pop(Point::Return) } else { Transfer::Jump(index + 1) };
                let after = self.destination(onward, index, stack)?.ok_or(Reason::Reconvergence)?;
                let (keys, callees): (_, Vec<_>) = self.program.call_targets(index).into_iter().unzip();
                let call = |callee| self.add(index, Action::Call(callee), Terminator::Jump(after));
                let calls = callees.into_iter().map(call).collect();
                self.switch(index, keys, calls)
            }
            Transfer::Exit => self.add(index, Action::Nothing, Terminator::Exit),
            Transfer::Trap => self.add(index, Action::Trap, Terminator::Unreachable),
            Transfer::Part => {
                let next = self.block(Place::Code(index + 1, stack));
                self.add(index, Action::Nothing, Terminator::Jump(next))
            }
        }))
    }

    fn dispatch(&mut self, index: usize, stack: Stack) -> Result<Block, Reason> {
        let mut keys = self.program.branch_targets(index);
        keys.sort_unstable();
        keys.dedup_by_key(|&mut key| self.program.index_of(key));
        let targets: Option<Vec<usize>> = keys.iter().map(|&key| self.program.index_of(key)).collect();
        let targets = targets.filter(|targets| !targets.is_empty()).ok_or(Reason::IndirectBranch)?;
        let targets = targets.into_iter().map(|target| self.block(Place::Code(target, stack))).collect();
        Ok(self.switch(index, keys, targets))
    }

    fn switch(&mut self, index: usize, keys: Vec<u32>, targets: Vec<Block>) -> Block {
        let placeholder = Builder::new(self.function).i32(0);
        self.add(index, Action::Dispatch(index), Terminator::Switch(placeholder, keys, targets))
    }

    /// Whether the routine at `start` only wraps a warp operation, so that it is better copied than called.
    fn is_wrapper(&self, start: usize) -> bool {
        let body = (start..start + MAX_WRAPPER).map_while(|index| self.program.get(index).ok());
        let mut synchronises = false;
        for instruction in body {
            match transfer(self.program, instruction) {
                Ok(None) => synchronises |= instruction.opcode == Opcode::WARPSYNC,
                Ok(Some(Transfer::Pop(Point::Return))) => return synchronises && !is_conditional(instruction),
                _ => return false,
            }
        }
        false
    }
}
