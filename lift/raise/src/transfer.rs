//! What one instruction does to the flow of control, and where it may lead.

use recubin_ir::SystemCall;
use recubin_sass::{Instruction, Modifier, Opcode, Operand, OperandKind};

use crate::Reason;
use crate::link::{Import, SYSTEM_CALLS, Section};
use crate::program::{Program, calls_absolute_pointer};

const LITERAL_BANK: u8 = 2;

/// What is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callee {
    /// By the index of its first instruction.
    Routine(usize),
    System(SystemCall),
}

/// What an instruction does to the flow of control.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// Records a reconvergence point, and goes on.
    Push(Point, usize),
    /// Goes to the innermost reconvergence point of this kind.
    Pop(Point),
    Jump(usize),
    /// A jump that is always right to take, whatever its condition says.
    Always(usize),
    Call(Callee),
    Indirect,
    IndirectCall,
    Exit,
    Trap,
    /// Goes on, but the lanes that run it part from those that do not.
    Part,
    /// Never branches.
    Stay,
}

/// The kinds of reconvergence point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Point {
    Sync,
    Break,
    Continue,
    Return,
}

/// The transfer of control that `instruction` makes, if it is a control instruction.
pub fn transfer(program: &Program<'_>, instruction: &Instruction) -> Result<Option<Transfer>, Reason> {
    let target = || {
        let address = match instruction.operands.last().map(|operand| operand.kind) {
            Some(OperandKind::Target(address)) => Some(address),
            _ => None,
        };
        address.and_then(|address| program.index_of(address)).ok_or(Reason::Target)
    };
    let is_pointer =
        |operand: &Operand| matches!(operand.kind, OperandKind::Register(_) | OperandKind::Constant { .. });
    Ok(Some(match instruction.opcode {
        Opcode::PRET => Transfer::Push(Point::Return, target()?),
        Opcode::SSY => Transfer::Push(Point::Sync, target()?),
        Opcode::PBK => Transfer::Push(Point::Break, target()?),
        Opcode::PCNT => Transfer::Push(Point::Continue, target()?),
        Opcode::SYNC => Transfer::Pop(Point::Sync),
        Opcode::BRK => Transfer::Pop(Point::Break),
        Opcode::CONT => Transfer::Pop(Point::Continue),
        Opcode::RET => Transfer::Pop(Point::Return),
        // ptxas writes a warp operation twice, for a warp that is converged and for one that may not be, and picks
        // with BRA.CONV or BRA.DIV. The second is right either way, so the port always takes it.
        Opcode::BRA if instruction.has(Modifier::CONV) => Transfer::Stay,
        Opcode::BRA if instruction.has(Modifier::DIV) => Transfer::Always(target()?),
        Opcode::BRA if instruction.has(Modifier::U) && ends_yield(program, instruction) => Transfer::Always(target()?),
        Opcode::BRA => Transfer::Jump(target()?),
        Opcode::CAL => Transfer::Call(Callee::Routine(target()?)),
        Opcode::CALL if instruction.operands.iter().any(is_pointer) => Transfer::IndirectCall,
        Opcode::JCAL => Transfer::Call(program.linked_callee(instruction.address)?),
        Opcode::CALL if instruction.has(Modifier::ABS) => Transfer::Call(program.linked_callee(instruction.address)?),
        // Hand-written code has no symbols for its routines, and counts its calls or takes their address.
        Opcode::CALL
            if !instruction.has(Modifier::NOINC)
                || program.routine(target()?).is_some()
                || is_after_lepc(program, instruction) =>
        {
            Transfer::Call(Callee::Routine(target()?))
        }
        Opcode::CALL => Transfer::Jump(target()?),
        Opcode::JMX => Transfer::IndirectCall,
        Opcode::BRX if program.is_call(instruction.address) => Transfer::IndirectCall,
        Opcode::BRX | Opcode::BRXU => Transfer::Indirect,
        Opcode::EXIT => Transfer::Exit,
        Opcode::BPT if instruction.has(Modifier::TRAP) => Transfer::Trap,
        Opcode::BREAK => Transfer::Part,
        _ if synchronises_after(instruction) => Transfer::Pop(Point::Sync),
        _ => return Ok(None),
    }))
}

fn is_after_lepc(program: &Program<'_>, call: &Instruction) -> bool {
    let before = program.index_of(call.address).and_then(|index| program.get(index.checked_sub(1)?).ok());
    before.is_some_and(|it| it.opcode == Opcode::LEPC)
}

/// Kepler has no `SYNC`, but a flag on any other instruction.
pub fn synchronises_after(instruction: &Instruction) -> bool {
    instruction.old_syntax && instruction.has(Modifier::S)
}

/// On sm_70 and sm_75 ptxas repeats a loop's `YIELD`, or the place of one, until the active lanes are the same after it
/// as before, and `branch` leaves when they are. A port never parts lanes there.
fn ends_yield(program: &Program<'_>, branch: &Instruction) -> bool {
    let retry = |index: usize| {
        let again = program.get(index + 1).ok().filter(|next| next.opcode == Opcode::BRA && !is_conditional(next))?;
        let Ok(Some(Transfer::Jump(start))) = transfer(program, again) else { return None };
        let body = (start..index).map(|index| program.get(index).ok()).filter(|it| !it.is_some_and(never_runs));
        let opcodes: Vec<Opcode> = body.map(|it| Some(it?.opcode)).collect::<Option<_>>()?;
        use Opcode as O;
        Some(matches!(
            opcodes[..],
            [O::VOTE, O::YIELD, O::VOTE | O::VOTEU, O::LOP3] | [O::VOTE, O::VOTE | O::VOTEU, O::LOP3]
        ))
    };
    program.index_of(branch.address).and_then(retry) == Some(true)
}

pub fn never_runs(instruction: &Instruction) -> bool {
    instruction.guard.negated && instruction.guard.predicate.is_true()
}

/// Whether some lanes may pass over a control instruction.
pub fn is_conditional(instruction: &Instruction) -> bool {
    let is_condition = |kind| matches!(kind, OperandKind::Predicate(_) | OperandKind::Word(Modifier::CC));
    let first = instruction.operands.first().filter(|_| !synchronises_after(instruction));
    !instruction.guard.is_always() || first.is_some_and(|operand| is_condition(operand.kind))
}

impl Program<'_> {
    fn callee(&self, import: Import) -> Option<Callee> {
        match import {
            Import::System(index) => Some(Callee::System(SYSTEM_CALLS[index])),
            Import::Function(_) => self.index_of(self.section_of(import)?.base).map(Callee::Routine),
        }
    }

    /// What the loader makes the instruction at `address` call.
    fn linked_callee(&self, address: u32) -> Result<Callee, Reason> {
        let relocation = self.relocation(address).ok_or(Reason::Target)?;
        let callee = Import::of(self.cubin, relocation, 0).and_then(|import| self.callee(import));
        callee.ok_or_else(|| Reason::Import(relocation.symbol.clone()))
    }

    /// All that the indirect call at `index` can reach, each with the address that stands for it.
    pub fn call_targets(&self, index: usize) -> Vec<(u32, Callee)> {
        if self.get(index).is_ok_and(calls_absolute_pointer) {
            return self
                .address_taken
                .iter()
                .filter_map(|&import| Some((import.address(), self.callee(import)?)))
                .collect();
        }
        // Without device linking each kernel has its own copies, and a pointer is an index into its table of them.
        let &Section { base, code, .. } = self.section_at(self.address(index));
        let table = self.bank(base, LITERAL_BANK).map_or(&[][..], |bank| bank.bytes.as_chunks().0);
        let listed = table.iter().filter_map(|&entry| u32::try_from(u64::from_le_bytes(entry)).ok());
        let mut targets: Vec<u32> = listed.filter(|&entry| code.symbols.iter().any(|it| it.offset == entry)).collect();
        targets.sort_unstable();
        targets.dedup();
        let routine = |offset: u32| Some((base + offset, Callee::Routine(self.index_of(base.checked_add(offset)?)?)));
        targets.into_iter().filter_map(routine).collect()
    }

    /// Whether the indirect branch at `index` is a call, for which an earlier `PRET` has said where to return.
    fn is_call(&self, address: u32) -> bool {
        let Section { base, code, .. } = self.section_at(address);
        let listed = code.indirect_branches.iter().find(|branch| branch.offset == address - base);
        let earlier = (0..self.index_of(address).unwrap_or(0)).rev().map_while(|index| self.get(index).ok());
        let returns_here = || earlier.take(4).any(|it| it.opcode == Opcode::PRET);
        listed.map_or_else(returns_here, |branch| branch.is_call)
    }

    /// Every address that the indirect branch at `index` can go to, and perhaps more; none if that is not known.
    pub fn branch_targets(&self, index: usize) -> Vec<u32> {
        let &Section { base, code, .. } = self.section_at(self.address(index));
        let listed = code.indirect_branches.iter().find(|branch| branch.offset == self.address(index) - base);
        // For sm_90, ptxas 11.8 lists zeros.
        let offsets = listed
            .filter(|branch| !branch.targets.contains(&0))
            .map(|branch| branch.targets.clone())
            .or_else(|| self.jump_table(index, base));
        offsets.into_iter().flatten().map(|offset| offset.wrapping_add(base)).collect()
    }

    /// Compilers before CUDA 10 list no targets, and load them from tables among the literals. A table goes on for as
    /// long as it holds addresses of instructions, or up to the next. A branch far from its load may use any table.
    fn jump_table(&self, index: usize, section: u32) -> Option<Vec<u32>> {
        let table = |load: &Instruction| match load.operands.get(1)?.kind {
            OperandKind::Constant { bank: LITERAL_BANK, index: Some(_), offset }
                if matches!(load.opcode, Opcode::LDC | Opcode::ULDC) =>
            {
                usize::try_from(offset).ok()
            }
            _ => None,
        };
        let [register, base] = &self.get(index).ok()?.operands[..] else { return None };
        let next = self.address(index) + self.generation.instruction_size();
        let is_absolute = matches!(base.kind, OperandKind::Integer(base) if next.wrapping_add(base as u32) == section);
        let bank = self.bank(section, LITERAL_BANK).filter(|bank| is_absolute && bank.relocations.is_empty())?;
        let starts: Vec<usize> = self.instructions().filter_map(|(_, instruction)| table(instruction)).collect();
        let entries = |start: usize| {
            let end = starts.iter().copied().filter(|&other| other > start).min().unwrap_or(bank.bytes.len());
            let words = bank.bytes.get(start..end).unwrap_or_default().as_chunks().0.iter().copied();
            words
                .map(u32::from_le_bytes)
                .take_while(|&address| address != 0 && self.index_of(address.wrapping_add(section)).is_some())
        };
        let earlier = (0..index).rev().map_while(|index| self.get(index).ok());
        let mut straight = earlier.take_while(|it| matches!(transfer(self, it), Ok(None | Some(Transfer::Push(..)))));
        let writer = straight.find(|it| it.operands.first().is_some_and(|first| first.kind == register.kind));
        let own = writer.filter(|load| load.guard.is_always()).and_then(table);
        Some(starts.iter().copied().filter(|&start| own.is_none_or(|own| own == start)).flat_map(entries).collect())
    }
}
