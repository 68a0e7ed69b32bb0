//! Lists what a kernel has that the host lacks: parameters, a stack, accesses, calls and loops.

use std::collections::{HashMap, HashSet};
use std::{iter::successors, ops::Range};

use super::abi::{Access, Site, Space};
use super::api::{Editor, Opcode, Value};
use super::graph::Graph;
use super::statics::{CONSTANT_SPACE, GLOBAL_SPACE, SHARED_SPACE};
use super::{intrinsics, spans};
use crate::{Error, Result};

/// The most stack that a GPU gives a thread.
const MAX_FRAME: u64 = 512 << 10;

const MAX_ALIGNMENT: u64 = 16;

pub struct Survey {
    has_floats: bool,
    pub graph: Graph,
    /// The place of each parameter.
    pub parameters: Vec<Range<u64>>,
    /// The offset of each `alloca` in the frame.
    pub allocas: Vec<(Value, u64)>,
    pub frame_size: u64,
    /// In the order of their site numbers.
    pub items: Vec<Item>,
    /// The parameters that are passed as pointers to their bytes, with their offsets.
    pub by_value: HashMap<Value, u64>,
}

pub struct Item {
    pub instruction: Value,
    pub role: Role,
    pub site: Site,
}

#[derive(Clone, Copy)]
pub enum Role {
    /// This operand of the instruction is the pointer.
    Access(usize),
    Call,
    Unreachable,
    /// The instruction ends a loop, which may wait for another thread if it `polls`.
    BackEdge {
        polls: bool,
    },
}

impl Survey {
    pub fn new(editor: &Editor<'_>, kernel: Value) -> Result<Self> {
        let (parameters, (allocas, items)) = (parameters(editor, kernel), Default::default());
        let passed = kernel.parameters().into_iter().zip(&parameters).enumerate();
        let by_value =
            passed.filter_map(|(index, (value, place))| kernel.by_value(index).map(|_| (value, place.start))).collect();
        let has_floats = kernel.instructions().into_iter().any(|instruction| instruction.ty().is_float());
        let mut survey =
            Self { has_floats, graph: Graph::new(kernel), parameters, allocas, frame_size: 0, items, by_value };
        let (mut latches, dominators) = (HashMap::new(), survey.graph.dominators());
        for edge in survey.graph.back_edges() {
            let polls = survey.instructions_in(edge).any(is_poll);
            // The device already counts the turns of a loop that waits in each.
            let chain = successors(Some(edge.0), |&block| (block > edge.1).then(|| dominators[block]));
            let waits = |block: usize| survey.graph.blocks[block].instructions().into_iter().any(intrinsics::waits);
            if polls || chain.clone().last() != Some(edge.1) || !chain.into_iter().any(waits) {
                *latches.entry(survey.graph.blocks[edge.0].terminator()).or_default() |= polls;
            }
        }
        let mut origin = 0;
        for instruction in kernel.instructions() {
            // An instruction that the optimiser made out of several has no line.
            origin = Some(instruction.line()).filter(|&line| line != 0).unwrap_or(origin);
            survey.visit(editor, instruction, origin)?;
            if let Some(&polls) = latches.get(&instruction) {
                survey.items.push(Item {
                    instruction,
                    role: Role::BackEdge { polls },
                    site: Site { origin, access: None, span: None },
                });
            }
        }
        spans::find(editor, &mut survey.items);
        Ok(survey)
    }

    /// The size of all parameters.
    pub fn parameter_size(&self) -> u64 {
        self.parameters.last().map_or(0, |place| place.end)
    }

    /// The instructions of the loop that a back edge closes.
    pub fn instructions_in(&self, edge: (usize, usize)) -> impl Iterator<Item = Value> {
        self.graph.body(edge).into_iter().flat_map(|block| self.graph.blocks[block].instructions())
    }

    fn visit(&mut self, editor: &Editor<'_>, instruction: Value, origin: u32) -> Result<()> {
        let access = |operand, moved: Option<Value>, writes| {
            let size = moved.map_or(0, |moved| editor.stored_size(moved.ty()));
            // Not the size: an access that the optimiser has narrowed keeps the alignment that its instruction needs.
            let alignment = moved.map_or(1, |_| instruction.alignment().min(MAX_ALIGNMENT));
            let space = moved.map_or(Space::Any, |_| self.space(instruction.operand(operand), writes));
            let holds_floats = writes && self.has_floats && moved.is_some_and(is_float);
            (Role::Access(operand), Some(Access { space, size, alignment, writes, holds_floats }))
        };
        let callee = instruction.callee().unwrap_or_default();
        let found = match instruction.opcode() {
            Some(Opcode::LLVMLoad) => vec![access(0, Some(instruction), false)],
            Some(Opcode::LLVMStore) => vec![access(1, Some(instruction.operand(0)), true)],
            Some(Opcode::LLVMAtomicRMW | Opcode::LLVMAtomicCmpXchg) => {
                vec![access(0, Some(instruction.operand(1)), true)]
            }
            Some(Opcode::LLVMCall) if callee.starts_with("llvm.memset.") => vec![access(0, None, true)],
            Some(Opcode::LLVMCall) if callee.starts_with("llvm.mem") => {
                vec![access(0, None, true), access(1, None, false)]
            }
            Some(Opcode::LLVMCall) => vec![(Role::Call, None)],
            Some(Opcode::LLVMUnreachable) => vec![(Role::Unreachable, None)],
            Some(Opcode::LLVMAlloca) => {
                let offset = self.frame_size.next_multiple_of(instruction.alignment());
                let end = editor.allocated_size(instruction).and_then(|size| offset.checked_add(size));
                self.frame_size = end.filter(|&end| end <= MAX_FRAME).ok_or_else(|| {
                    Error::Rejected(format!("the CPU device needs a stack of a fixed size up to {MAX_FRAME} bytes"))
                })?;
                self.allocas.push((instruction, offset));
                Vec::new()
            }
            _ => Vec::new(),
        };
        self.items.extend(found.into_iter().map(|(role, access)| Item {
            instruction,
            role,
            site: Site { origin, access, span: None },
        }));
        Ok(())
    }

    fn space(&self, mut pointer: Value, writes: bool) -> Space {
        while pointer.is(Opcode::LLVMGetElementPtr) || pointer.is(Opcode::LLVMAddrSpaceCast) {
            pointer = pointer.operand(0);
        }
        match pointer.ty().address_space() {
            Some(SHARED_SPACE) => Space::Shared,
            Some(GLOBAL_SPACE | CONSTANT_SPACE) => Space::Global,
            _ if pointer.is(Opcode::LLVMAlloca) => Space::Local,
            _ if self.by_value.contains_key(&pointer) && !writes => Space::Parameters,
            _ => Space::Any,
        }
    }

    /// The offset in the parameters that a pointer is known to have.
    pub fn parameter_offset(&self, editor: &Editor<'_>, pointer: Value) -> Option<u64> {
        match pointer.opcode() {
            Some(Opcode::LLVMGetElementPtr) => {
                let (offset, _) = Some(editor.offsets(pointer)).filter(|(_, terms)| terms.is_empty())?;
                Some(self.parameter_offset(editor, pointer.operand(0))?.wrapping_add(offset))
            }
            Some(Opcode::LLVMAddrSpaceCast) => self.parameter_offset(editor, pointer.operand(0)),
            _ => self.by_value.get(&pointer).copied(),
        }
    }

    /// The bytes of the parameters that a value is: a parameter itself, or a load from a known place in one.
    pub fn parameter_bytes(&self, editor: &Editor<'_>, kernel: Value, value: Value) -> Option<Range<u64>> {
        if value.is(Opcode::LLVMLoad) {
            let start = self.parameter_offset(editor, value.operand(0))?;
            let end = start.checked_add(editor.stored_size(value.ty()))?;
            return (end <= self.parameter_size()).then_some(start..end);
        }
        let index = kernel.parameters().iter().position(|&parameter| parameter == value)?;
        (!self.by_value.contains_key(&value)).then(|| self.parameters[index].clone())
    }
}

/// The place of each of a kernel's parameters.
pub fn parameters(editor: &Editor<'_>, kernel: Value) -> Vec<Range<u64>> {
    let mut end = 0_u64;
    let place = |(index, parameter): (usize, Value)| {
        let (ty, alignment) = kernel.by_value(index).unwrap_or((parameter.ty(), editor.size(parameter.ty())));
        let start = end.next_multiple_of(alignment.max(1));
        end = start + editor.size(ty);
        start..end
    };
    kernel.parameters().into_iter().enumerate().map(place).collect()
}

/// Whether a value may be a float: its bits are only moved from one, or from what another thread has passed on.
fn is_float(value: Value) -> bool {
    use Opcode::*;
    let moves =
        [LLVMBitCast, LLVMSelect, LLVMPHI, LLVMInsertElement, LLVMExtractElement, LLVMShuffleVector, LLVMFreeze];
    let packs = [LLVMTrunc, LLVMZExt, LLVMShl, LLVMLShr, LLVMOr, LLVMAnd];
    let (mut seen, mut left) = (HashSet::from([value]), vec![value]);
    while let Some(value) = left.pop() {
        let is_shared = value.is(LLVMLoad) && value.operand(0).ty().address_space() == Some(SHARED_SPACE);
        if value.ty().is_float() || is_shared || value.is(LLVMExtractValue) {
            return true;
        }
        if value.opcode().is_some_and(|opcode| moves.contains(&opcode) || packs.contains(&opcode)) {
            left.extend(value.operands().into_iter().filter(|&operand| seen.insert(operand)));
        }
    }
    false
}

/// Whether an instruction can see another thread's write, so that a loop round it may be a wait.
fn is_poll(instruction: Value) -> bool {
    let is_atomic = instruction.is(Opcode::LLVMAtomicRMW) || instruction.is(Opcode::LLVMAtomicCmpXchg);
    (is_atomic || instruction.is(Opcode::LLVMLoad) && instruction.is_ordered()) && !instruction.users().is_empty()
}
