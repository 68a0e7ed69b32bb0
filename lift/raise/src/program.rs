//! A kernel's decoded instructions, with what the cubin says about them.

use recubin_binary::{self as binary, Cubin};
use recubin_sass::{Instruction, Opcode, OperandKind, UnknownWord};

use crate::flow::{self, Transfer};
use crate::generation::{Generation, Slot, Window};
use crate::{Reason, Refusal};

const LITERAL_BANK: u8 = 2;
/// The most local memory that a thread can have.
const MAX_STACK: u32 = 512 << 10;

pub struct Program<'a> {
    pub cubin: &'a Cubin,
    pub generation: &'static Generation,
    pub kernel: &'a binary::Kernel,
    /// An unknown word matters only if control reaches it.
    words: Vec<Result<Instruction, UnknownWord>>,
    /// The windows whose address the code reads. No generic pointer leads into another.
    pub windows: Vec<Window>,
}

impl<'a> Program<'a> {
    pub fn new(
        cubin: &'a Cubin,
        generation: &'static Generation,
        kernel: &'a binary::Kernel,
        decoded: impl Iterator<Item = Result<Instruction, UnknownWord>>,
    ) -> Result<Self, Refusal> {
        if let Some(attribute) = kernel.code.unknown_attributes.iter().chain(&cubin.unknown_attributes).next() {
            return Err(Reason::Attribute(attribute.to_string()).into());
        }
        match kernel.code.stack.min.unwrap_or(0).max(kernel.code.stack.frame) {
            u32::MAX => return Err(Reason::Recursion.into()),
            size if size > MAX_STACK => return Err(Reason::Limit("the size of the stack").into()),
            _ => {}
        }
        let mut words = Vec::with_capacity(kernel.code.bytes.len() / 10);
        let mut windows = Vec::new();
        for word in decoded {
            for operand in word.iter().flat_map(|instruction| &instruction.operands) {
                if let OperandKind::Constant { bank: 0, offset, .. } = operand.kind
                    && (offset as u32) < generation.parameter_base
                    && let Some(Slot::Window(window @ (Window::Shared | Window::Local), _)) =
                        generation.slot(offset as u32)
                    && !windows.contains(&window)
                {
                    windows.push(window);
                }
            }
            words.push(word);
        }
        Ok(Self { cubin, generation, kernel, words, windows })
    }

    /// The instructions that could be decoded, with their indices.
    pub fn instructions(&self) -> impl Iterator<Item = (usize, &Instruction)> {
        self.words.iter().enumerate().filter_map(|(index, word)| Some((index, word.as_ref().ok()?)))
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn get(&self, index: usize) -> Result<&Instruction, Refusal> {
        match self.words.get(index) {
            Some(Ok(instruction)) => Ok(instruction),
            Some(Err(word)) => Err(self.refuse_at(word.address, Reason::Encoding)),
            None => Err(Reason::Target.into()),
        }
    }

    /// The address of the instruction at `index`, or the end of the code.
    pub fn address(&self, index: usize) -> u32 {
        self.words.get(index).map_or(self.kernel.code.bytes.len() as u32, address_of)
    }

    /// The index of the instruction that a jump to `address` reaches. That may be the scheduling word before it.
    pub fn index_of(&self, address: u32) -> Option<usize> {
        let index = self.words.partition_point(|word| address_of(word) < address);
        let found = address_of(self.words.get(index)?);
        (found == address || (address.is_multiple_of(32) && found == address + 8)).then_some(index)
    }

    /// Every address that the indirect branch at `index` can go to, and perhaps more; none if that is not known.
    pub fn branch_targets(&self, index: usize) -> Vec<u32> {
        let listed = self.kernel.code.indirect_branches.iter().find(|branch| branch.offset == self.address(index));
        listed.map(|branch| branch.targets.clone()).or_else(|| self.jump_table(index)).unwrap_or_default()
    }

    /// Compilers before CUDA 10 list no targets, and load them from tables among the literals. A table goes on for as
    /// long as it holds addresses of instructions, or up to the next. A branch far from its load may use any table.
    fn jump_table(&self, index: usize) -> Option<Vec<u32>> {
        let table = |load: &Instruction| match load.operands.get(1)?.kind {
            OperandKind::Constant { bank: LITERAL_BANK, index: Some(_), offset } if load.opcode == Opcode::LDC => {
                usize::try_from(offset).ok()
            }
            _ => None,
        };
        let [register, base] = &self.get(index).ok()?.operands[..] else { return None };
        let next = self.address(index) + self.generation.instruction_size();
        let is_absolute = matches!(base.kind, OperandKind::Integer(base) if next.wrapping_add(base as u32) == 0);
        let bank = self.kernel.code.bank(LITERAL_BANK).filter(|bank| is_absolute && bank.relocations.is_empty())?;
        let starts: Vec<usize> = self.instructions().filter_map(|(_, instruction)| table(instruction)).collect();
        let entries = |start: usize| {
            let end = starts.iter().copied().filter(|&other| other > start).min().unwrap_or(bank.bytes.len());
            let words = bank.bytes.get(start..end).unwrap_or_default().as_chunks().0.iter().copied();
            words.map(u32::from_le_bytes).take_while(|&address| address != 0 && self.index_of(address).is_some())
        };
        let earlier = (0..index).rev().map_while(|index| self.get(index).ok());
        let mut straight =
            earlier.take_while(|it| matches!(flow::transfer(self, it), Ok(None | Some(Transfer::Push(..)))));
        let writer = straight.find(|it| it.operands.first().is_some_and(|first| first.kind == register.kind));
        let own = writer.filter(|load| load.guard.is_always()).and_then(table);
        Some(starts.iter().copied().filter(|&start| own.is_none_or(|own| own == start)).flat_map(entries).collect())
    }

    /// What the loader patches into the instruction at `address`.
    pub fn relocation(&self, address: u32) -> Option<&'a binary::Relocation> {
        let relocations = &self.kernel.code.relocations;
        relocations
            .binary_search_by_key(&address.into(), |relocation| relocation.offset)
            .ok()
            .map(|at| &relocations[at])
    }

    /// The subroutine that starts at `index`.
    pub fn subroutine(&self, index: usize) -> Option<&'a binary::Subroutine> {
        self.kernel.code.symbols.iter().find(|symbol| self.index_of(symbol.offset) == Some(index))
    }

    pub fn refuse_at(&self, address: u32, reason: Reason) -> Refusal {
        let text = |index: usize| match &self.words[index] {
            Ok(instruction) => instruction.to_string(),
            Err(word) => word.to_string(),
        };
        Refusal { address: Some(address), instruction: self.index_of(address).map(text), reason }
    }
}

fn address_of(word: &Result<Instruction, UnknownWord>) -> u32 {
    word.as_ref().map_or_else(|word| word.address, |instruction| instruction.address)
}
