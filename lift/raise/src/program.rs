//! The decoded instructions of a kernel and of the functions that it needs, with what the cubin says about them.
//!
//! The kernel's section starts at address 0, and the others follow it.

use recubin_binary::{self as binary, Bank, Cubin};
use recubin_sass::{Decoder, Instruction, Modifier, Opcode, OperandKind, SpecialRegister, UnknownWord};

use crate::generation::{Generation, Slot, WINDOW_SIZE, Window};
use crate::link::{Import, Section};
use crate::marks::Marks;
use crate::semantics::{Scoreboards, beyond_reach, is_about_clusters};
use crate::{Reason, Refusal};

/// Scheduling words keep their places in a section that starts at a multiple of this.
const SECTION_ALIGNMENT: u32 = 128;
/// The most code that one kernel can have with all that it calls.
const MAX_CODE: usize = 1 << 24;

pub struct Program<'a> {
    pub cubin: &'a Cubin,
    pub generation: &'static Generation,
    pub kernel: &'a binary::Kernel,
    /// What a call through a pointer may reach.
    pub address_taken: &'a [Import],
    pub sections: Vec<Section<'a>>,
    /// An unknown word matters only if control reaches it.
    words: Vec<Result<Instruction, UnknownWord>>,
    /// The windows whose address the code reads. No generic pointer leads into another.
    pub windows: Vec<Window>,
    pub scoreboards: Scoreboards,
    /// Whether a block's rank in its cluster matters.
    pub has_clusters: bool,
    pub marks: Option<Marks<'a>>,
}

/// A function of the program other than the kernel.
pub struct Routine<'a> {
    pub name: &'a str,
    /// The bytes of stack that it takes for itself.
    pub frame: u32,
}

impl<'a> Program<'a> {
    pub fn new(
        cubin: &'a Cubin,
        generation: &'static Generation,
        kernel: &'a binary::Kernel,
        decoder: &Decoder,
        address_taken: &'a [Import],
    ) -> Result<Self, Refusal> {
        let sections = vec![Section { base: 0, code: &kernel.code, function: None }];
        let words = Vec::with_capacity(kernel.code.bytes.len() / decoder.instruction_size() as usize);
        let (windows, scoreboards, has_clusters, marks) = Default::default();
        let mut program = Self {
            cubin,
            generation,
            kernel,
            address_taken,
            sections,
            words,
            windows,
            scoreboards,
            has_clusters,
            marks,
        };
        let mut next = 0;
        while let Some(&Section { base, code, .. }) = program.sections.get(next) {
            next += 1;
            let first = program.words.len();
            program.words.extend(decoder.decode(&code.bytes));
            if base != 0 {
                program.words[first..].iter_mut().for_each(|word| rebase(word, base));
            }
            // This comes before any other reason, so that all such kernels are refused alike.
            let family = |it: &Instruction| Some((it.address, beyond_reach(it.opcode)?));
            if let Some((address, family)) = program.words[first..].iter().flatten().find_map(family) {
                return Err(program.refuse_at(address, Reason::Family(family)));
            }
            let mut attributes = code.unknown_attributes.iter().chain(&cubin.unknown_attributes);
            if let Some(attribute) = attributes.find(|it| !generation.idle_attributes.contains(&it.number)) {
                return Err(Reason::Attribute(attribute.to_string()).into());
            }
            let calls_pointers = program.words[first..].iter().flatten().any(calls_absolute_pointer);
            let called = code.relocations.iter().filter_map(|relocation| Import::of(cubin, relocation, 0));
            for import in called.chain(address_taken.iter().copied().filter(|_| calls_pointers)) {
                program.add_section(import)?;
            }
        }
        let operands = program.words.iter().flatten().flat_map(|instruction| &instruction.operands);
        for window in operands.filter_map(|operand| window_read(generation, operand.kind)) {
            if !program.windows.contains(&window) {
                program.windows.push(window);
            }
        }
        program.scoreboards = Scoreboards::of(program.words.iter().flatten());
        program.has_clusters = generation.shared_span() > WINDOW_SIZE
            && (kernel.cluster.is_some() || program.words.iter().flatten().any(|it| is_about_clusters(generation, it)));
        Ok(program)
    }

    fn add_section(&mut self, import: Import) -> Result<(), Reason> {
        if let (Import::Function(index), None) = (import, self.section_of(import)) {
            let (function, base) = (&self.cubin.functions[index], self.end().next_multiple_of(SECTION_ALIGNMENT));
            if base as usize + function.code.bytes.len() > MAX_CODE {
                return Err(Reason::Limit("the size of the code"));
            }
            self.sections.push(Section { base, code: &function.code, function: Some((index, function)) });
        }
        Ok(())
    }

    fn end(&self) -> u32 {
        self.sections.last().map_or(0, |last| last.base + last.code.bytes.len() as u32)
    }

    pub fn section_of(&self, import: Import) -> Option<&Section<'a>> {
        self.sections
            .iter()
            .find(|section| section.function.is_some_and(|(index, _)| import == Import::Function(index)))
    }

    pub fn section_at(&self, address: u32) -> &Section<'a> {
        &self.sections[self.sections.partition_point(|section| section.base <= address) - 1]
    }

    /// The bank of literals or addresses that the code at `address` sees. The linker gives a kernel those of its callees.
    pub fn bank(&self, address: u32, number: u8) -> Option<&'a Bank> {
        let own = self.section_at(address).code.bank(number);
        self.kernel.code.bank(number).or(own).or_else(|| self.cubin.bank(number))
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
        self.words.get(index).map_or(self.end(), address_of)
    }

    /// The index of the instruction that a jump to `address` reaches. That may be the scheduling word before it.
    pub fn index_of(&self, address: u32) -> Option<usize> {
        let index = self.words.partition_point(|word| address_of(word) < address);
        let found = address_of(self.words.get(index)?);
        (found == address || (address.is_multiple_of(32) && found == address + 8)).then_some(index)
    }

    /// What the loader patches into the instruction at `address`.
    pub fn relocation(&self, address: u32) -> Option<&'a binary::Relocation> {
        let &Section { base, code, .. } = self.section_at(address);
        let at = code.relocations.binary_search_by_key(&(address - base).into(), |relocation| relocation.offset);
        at.ok().map(|at| &code.relocations[at])
    }

    /// Whether the instruction at `address` came from a PTX operation with a member mask.
    pub fn is_cooperative(&self, address: u32) -> bool {
        let Section { base, code, .. } = self.section_at(address);
        code.cooperative_instructions.iter().any(|listed| listed.offset == address - base)
    }

    /// The function that starts at `index`.
    pub fn routine(&self, index: usize) -> Option<Routine<'a>> {
        let &Section { base, code, function } = self.section_at(self.address(index));
        let whole = function.map(|(_, function)| (0, &function.name, code.stack));
        let mut all = whole.into_iter().chain(code.symbols.iter().map(|it| (it.offset, &it.name, it.stack)));
        let (_, name, stack) = all.find(|&(offset, ..)| self.index_of(base.saturating_add(offset)) == Some(index))?;
        // Symbols read `$kernel$callee` or `$__internal_0_$callee`.
        Some(Routine { name: name.rsplit('$').next().unwrap_or(name), frame: stack.frame })
    }

    /// The instruction at `index`, as `disasm` prints it.
    pub fn text(&self, index: usize) -> String {
        let mut word = self.words[index].clone();
        rebase(&mut word, self.section_at(self.address(index)).base.wrapping_neg());
        word.map_or_else(|word| word.to_string(), |instruction| instruction.to_string())
    }

    pub fn refuse_at(&self, address: u32, reason: Reason) -> Refusal {
        let section = self.section_at(address);
        let text = |index: usize| {
            let text = self.text(index);
            section.function.map_or(text.clone(), |(_, function)| format!("{text} (in {})", function.name))
        };
        Refusal { address: Some(address - section.base), instruction: self.index_of(address).map(text), reason }
    }
}

fn rebase(word: &mut Result<Instruction, UnknownWord>, base: u32) {
    let (address, operands) = match word {
        Ok(instruction) => (&mut instruction.address, &mut instruction.operands[..]),
        Err(word) => (&mut word.address, &mut [][..]),
    };
    *address = address.wrapping_add(base);
    for operand in operands {
        if let OperandKind::Target(target) = &mut operand.kind {
            *target = target.wrapping_add(base);
        }
    }
}

pub fn calls_absolute_pointer(instruction: &Instruction) -> bool {
    match instruction.opcode {
        Opcode::JMX => true,
        Opcode::CALL if instruction.has(Modifier::ABS) => instruction
            .operands
            .iter()
            .any(|it| matches!(it.kind, OperandKind::Register(_) | OperandKind::Constant { .. })),
        _ => false,
    }
}

fn window_read(generation: &Generation, operand: OperandKind) -> Option<Window> {
    match operand {
        OperandKind::Special(SpecialRegister::SWINHI) => Some(Window::Shared),
        OperandKind::Constant { bank: 0, offset, .. } if (offset as u32) < generation.parameter_base => {
            match generation.slot(offset as u32)? {
                Slot::Window(window @ (Window::Shared | Window::Local), _) => Some(window),
                _ => None,
            }
        }
        _ => None,
    }
}

fn address_of(word: &Result<Instruction, UnknownWord>) -> u32 {
    word.as_ref().map_or_else(|word| word.address, |instruction| instruction.address)
}
