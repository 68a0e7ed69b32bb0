//! The control flow of a code section as its instructions state it, for listings and graphs.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use recubin_binary::Code;

use crate::{Instruction, Modifier, Opcode, OperandKind};

/// The reconvergence stack is followed this deep, and in this many states for each instruction.
const MAX_DEPTH: usize = 64;
const STATES_PER_INSTRUCTION: usize = 16;

/// How control gets from one block to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Edge {
    Next,
    Branch,
    /// To an address that `SSY`, `PBK` or `PCNT` pushed.
    Reconverge,
    Call,
}

/// Instructions that are entered only at the first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    /// Indices of the instructions.
    pub instructions: Range<usize>,
    /// Each with the index of the first instruction of the block that it leads to.
    pub edges: BTreeSet<(Edge, usize)>,
}

impl Instruction {
    /// The place in the section that a branch, call or push names.
    pub fn target(&self) -> Option<u32> {
        self.operands
            .iter()
            .find_map(|operand| if let OperandKind::Target(at) = operand.kind { Some(at) } else { None })
    }

    /// Whether it branches to a register's value plus a displacement from the next instruction.
    pub fn is_indirect_branch(&self) -> bool {
        matches!(self.opcode, Opcode::BRX | Opcode::BRXU)
    }

    /// Whether some lanes may go on to the next instruction, although this one leads elsewhere.
    fn is_conditional(&self) -> bool {
        let tests = |operand: &crate::Operand| match operand.kind {
            OperandKind::Predicate(predicate) => !predicate.is_true() || operand.invert,
            kind => kind == OperandKind::Word(Modifier::CC),
        };
        !self.guard.is_always()
            || self.has(Modifier::DIV)
            || self.has(Modifier::CONV)
            || self.operands.iter().any(tests)
    }

    /// The opcode that pushed the address that this instruction goes to. On Kepler, `.S` adds a `SYNC` to any.
    fn pops(&self) -> Option<Opcode> {
        match self.opcode {
            Opcode::SYNC => Some(Opcode::SSY),
            Opcode::BRK => Some(Opcode::PBK),
            Opcode::CONT => Some(Opcode::PCNT),
            _ => (self.control.dispatch.is_some() && self.has(Modifier::S)).then_some(Opcode::SSY),
        }
    }
}

/// The blocks that can be reached from the start of the section or of a subroutine, in order.
pub fn blocks(instructions: &[Instruction], code: &Code) -> Vec<Block> {
    // Before Volta a target may be the control word ahead of its instruction.
    let index_of = |address: u32| instructions.partition_point(|instruction| instruction.address < address);
    let entries: Vec<_> = [0].into_iter().chain(code.symbols.iter().map(|symbol| index_of(symbol.offset))).collect();
    let mut pending: Vec<(usize, Vec<(Opcode, usize)>)> = entries.iter().map(|&entry| (entry, Vec::new())).collect();
    let (mut seen, mut edges) = (HashSet::new(), BTreeMap::<usize, BTreeSet<_>>::new());
    while let Some((index, mut stack)) = pending.pop() {
        let Some(instruction) = instructions.get(index) else { continue };
        if seen.len() > STATES_PER_INSTRUCTION * instructions.len() && edges.contains_key(&index)
            || !seen.insert((index, stack.clone()))
        {
            continue;
        }
        let out = edges.entry(index).or_default();
        let mut go = |edge, to: usize, stack: &[(Opcode, usize)]| {
            out.extend((to < instructions.len()).then_some((edge, to)));
            pending.push((to, stack.to_vec()));
        };
        let (target, mut leaves) = (instruction.target().map(index_of), true);
        match (instruction.opcode, instruction.pops()) {
            (_, Some(pusher)) => {
                if let Some(depth) = stack.iter().rposition(|&(opcode, _)| opcode == pusher) {
                    go(Edge::Reconverge, stack[depth].1, &stack[..depth + usize::from(pusher == Opcode::PCNT)]);
                }
            }
            (Opcode::BRA, _) => target.into_iter().for_each(|to| go(Edge::Branch, to, &stack)),
            (Opcode::BRX | Opcode::BRXU, _) => {
                for branch in code.indirect_branches.iter().filter(|branch| index_of(branch.offset) == index) {
                    branch.targets.iter().for_each(|&to| go(Edge::Branch, index_of(to), &stack));
                    leaves &= !branch.is_call;
                }
            }
            (Opcode::EXIT | Opcode::RET | Opcode::KIL | Opcode::KILL | Opcode::JMP | Opcode::JMX | Opcode::JMXU, _) => {
            }
            (opcode, _) => {
                leaves = false;
                match (opcode, target) {
                    (Opcode::CAL | Opcode::CALL, Some(to)) => go(Edge::Call, to, &[]),
                    (Opcode::SSY | Opcode::PBK | Opcode::PCNT, Some(to)) if stack.len() < MAX_DEPTH => {
                        stack.push((opcode, to))
                    }
                    _ => {}
                }
            }
        }
        if !leaves || instruction.is_conditional() {
            go(Edge::Next, index + 1, &stack);
        }
    }
    let jumps = edges.values().flatten().filter(|(edge, _)| *edge != Edge::Next);
    let leaders: HashSet<_> = jumps.map(|&(_, to)| to).chain(entries).collect();
    let mut blocks: Vec<Block> = Vec::new();
    for (index, edges) in edges {
        match blocks.last_mut() {
            Some(last) if !leaders.contains(&index) && last.edges.iter().eq([&(Edge::Next, index)]) => {
                (last.instructions.end, last.edges) = (index + 1, edges);
            }
            _ => blocks.push(Block { instructions: index..index + 1, edges }),
        }
    }
    blocks
}
