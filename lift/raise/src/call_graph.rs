//! Finds the functions that a kernel reaches, their blocks, and the stack that they need.

use recubin_ir::{Block, Function, SecondaryMap};
use recubin_sass::{Instruction, Opcode, OperandKind, Register};
use rustc_hash::FxHashMap;

use crate::flow::{self, Action};
use crate::program::Program;
use crate::transfer::Callee;
use crate::{Reason, Refusal};

/// How deeply calls may nest, recursion aside.
const MAX_CALL_DEPTH: usize = 256;
pub const STACK_POINTER: Register = Register::R(1);

/// A function whose blocks are known but still empty.
pub struct Outline {
    /// The index of its first instruction.
    pub start: usize,
    pub function: Function,
    pub actions: SecondaryMap<Block, Action>,
    /// The bytes of stack that it takes, alone and with its callees.
    pub frame: u32,
    pub depth: u32,
    /// Whether something that it calls calls it again, and so comes before it.
    pub is_reentered: bool,
}

/// The subroutines, callees first as far as that can be, and then `body`.
pub fn outline(program: &Program<'_>, body: Function) -> Result<Vec<Outline>, Refusal> {
    let labels = flow::find_labels(program);
    let mut search =
        Search { program, labels, outlines: Vec::new(), depths: FxHashMap::default(), callers: Vec::new() };
    search.visit(0, body, program.kernel.code.stack.frame)?;
    Ok(search.outlines)
}

/// The instructions that a function's blocks run.
fn instructions<'a>(
    program: &'a Program<'_>,
    actions: &'a SecondaryMap<Block, Action>,
) -> impl Iterator<Item = &'a Instruction> {
    actions.values().flat_map(Action::instructions).filter_map(|index| program.get(index).ok())
}

/// The bytes by which `instruction` lowers the stack pointer.
fn stack_claim(instruction: &Instruction) -> Option<u32> {
    let adds = matches!(instruction.opcode, Opcode::IADD | Opcode::IADD3 | Opcode::IADD32I | Opcode::VIADD);
    let mut kinds = instruction.operands.iter().map(|it| it.kind).filter(|it| !matches!(it, OperandKind::Predicate(_)));
    let pointer = OperandKind::Register(STACK_POINTER);
    match [kinds.next()?, kinds.next()?, kinds.next()?] {
        [to, from, OperandKind::Integer(step)] if adds && [to, from] == [pointer; 2] && (step as i32) < 0 => {
            Some((step as i32).unsigned_abs())
        }
        _ => None,
    }
}

struct Search<'a> {
    program: &'a Program<'a>,
    labels: Vec<bool>,
    outlines: Vec<Outline>,
    /// The depth of each function that is done, by its start.
    depths: FxHashMap<usize, u32>,
    /// The functions that wait for a callee, and whether each was reentered.
    callers: Vec<(usize, bool)>,
}

impl Search<'_> {
    fn visit(&mut self, start: usize, mut function: Function, stated_frame: u32) -> Result<u32, Refusal> {
        function[Function::ENTRY].start = self.program.address(start);
        let actions = flow::find_blocks(self.program, &self.labels, start, &mut function)?;
        // From sm_90 on, the cubin states the kernel's frame for each subroutine in its section.
        let claimed = instructions(self.program, &actions).filter_map(stack_claim).reduce(u32::saturating_add);
        let frame = claimed.filter(|_| start != 0).unwrap_or(stated_frame);
        self.callers.push((start, false));
        let mut below = 0;
        for block in function.blocks() {
            if let Action::Call(Callee::Routine(callee)) = actions[block] {
                below = below.max(self.call(callee, function[block].start)?);
            }
        }
        let is_reentered = self.callers.pop().is_some_and(|(_, is_reentered)| is_reentered);
        let depth = frame.saturating_add(below);
        self.depths.insert(start, depth);
        self.outlines.push(Outline { start, function, actions, frame, depth, is_reentered });
        Ok(depth)
    }

    /// Visits the function at `start`, which the instruction at `site` calls, unless that has been done.
    fn call(&mut self, start: usize, site: u32) -> Result<u32, Refusal> {
        if let Some(&depth) = self.depths.get(&start) {
            return Ok(depth);
        } else if start == 0 {
            return Err(self.program.refuse_at(site, Reason::Target));
        } else if let Some(caller) = self.callers.iter_mut().find(|caller| caller.0 == start) {
            caller.1 = true;
            return Ok(0);
        } else if self.callers.len() == MAX_CALL_DEPTH {
            return Err(self.program.refuse_at(site, Reason::Limit("the nesting of calls")));
        }
        let routine = self.program.routine(start);
        let name =
            routine.as_ref().map_or_else(|| format!("{:x}", self.program.address(start)), |it| it.name.to_owned());
        self.visit(start, Function::new(name, 0), routine.map_or(0, |routine| routine.frame))
    }
}
