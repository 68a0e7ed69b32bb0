//! The constant banks: launch facts and parameters in 0, literals in 2, variables in 3, addresses in 4.

use recubin_binary::{self as binary, Bank, RelocationKind, Target};
use recubin_ir::{Access, Op, Relocation, Space, Symbol, Type, Value};
use recubin_sass::OperandKind;

use super::memory::Shape;
use super::{Machine, Result};
use crate::Reason;
use crate::generation::{Slot, Window, Word};
use crate::link::Import;
use crate::state::Input;
use crate::variables::{Address, VARIABLE_BANK, data_relocation};

/// The banks of literals that the code indexes, which the port therefore keeps as tables.
#[derive(Default)]
pub struct Tables(Vec<(u8, Vec<u8>)>);

impl Tables {
    fn symbol(&mut self, bank: &Bank) -> Symbol {
        let index = self.0.iter().position(|table| table.0 == bank.number).unwrap_or_else(|| {
            self.0.push((bank.number, bank.bytes.clone()));
            self.0.len() - 1
        });
        Symbol::Table(index as u32)
    }

    pub fn into_contents(self) -> Vec<Vec<u8>> {
        self.0.into_iter().map(|(_, bytes)| bytes).collect()
    }
}

impl<'a> Machine<'a> {
    /// The word at `offset` in `bank`. The upper half of a bank has negative offsets.
    pub fn constant_word(&mut self, bank: u8, offset: u32) -> Result<Value> {
        let offset = i16::try_from(offset.cast_signed()).map_or(offset, |short| short.cast_unsigned().into());
        let base = self.parameter_base();
        let word = match bank {
            _ if !offset.is_multiple_of(4) => None,
            0 if self.image_at(offset).is_some() => self.image_at(offset).map(|image| self.handle(image)),
            0 if offset >= base => Some(self.input(Input::Parameter(offset - base))?),
            0 => self.program.generation.slot(offset).and_then(|slot| self.slot_value(slot)),
            VARIABLE_BANK => self.variable_word(offset),
            _ => return self.literal(bank, offset),
        };
        word.ok_or(Reason::Constant { bank, offset })
    }

    /// The texture or surface reference whose handle the driver puts at `offset` in bank 0.
    fn image_at(&self, offset: u32) -> Option<usize> {
        let relocation = self.program.kernel.code.bank(0)?.relocations.iter().find(|it| it.offset == offset.into())?;
        let is_image = |space| matches!(space, binary::Space::Texture | binary::Space::Surface);
        self.program.cubin.variables.iter().position(|it| is_image(it.space) && it.name == relocation.symbol)
    }

    fn handle(&mut self, image: usize) -> Value {
        let name = self.make(Op::Address(Symbol::Variable(image as u32)), Type::Ptr(Space::Global), &[]);
        self.make(Op::Handle, Type::I32, &[name])
    }

    fn parameter_base(&self) -> u32 {
        self.program.kernel.parameter_base.unwrap_or(self.program.generation.parameter_base)
    }

    fn slot_value(&mut self, slot: Slot) -> Option<Value> {
        Some(match slot {
            Slot::Special(special) => self.make(Op::Special(special), Type::I32, &[]),
            Slot::StackPointer => {
                let top = self.stack.bottom() + self.stack.size;
                self.i32(top)
            }
            Slot::ClusterScale(axis) => self.cluster_scale(axis),
            Slot::CachePolicy => self.i32(0),
            Slot::ClockRetries => self.i32(u32::MAX),
            // The test for a global address also compares with a window that is empty, and may be anywhere.
            Slot::Window(Window::Constant, _)
                if self.literal_bank(VARIABLE_BANK).is_none() && self.constant_variables().next().is_none() =>
            {
                self.i32(0)
            }
            Slot::Window(Window::Constant, word) => {
                let start = self.variable_bank()?;
                let address = self.generic_address(start);
                self.half_of(address, word)
            }
            Slot::Window(window, word) => {
                let start = self.program.generation.window(window);
                let address = self.i64(start);
                self.half_of(address, word)
            }
        })
    }

    fn half_of(&mut self, pair: Value, word: Word) -> Value {
        if word == Word::Low { self.low(pair) } else { self.high(pair) }
    }

    fn generic_address(&mut self, mut pointer: Value) -> Value {
        if self.ty(pointer) != Type::Ptr(Space::Global) {
            pointer = self.make(Op::ToGeneric, Type::Ptr(Space::Generic), &[pointer]);
        }
        self.bitcast(pointer, Type::I64)
    }

    fn variable(&mut self, index: usize) -> Value {
        let global = self.program.cubin.variables[index].space == binary::Space::Global;
        let space = if global { Space::Global } else { Space::Constant };
        self.make(Op::Address(Symbol::Variable(index as u32)), Type::Ptr(space), &[])
    }

    /// The index and the extent of each variable in bank 3.
    fn constant_variables(&self) -> impl Iterator<Item = (usize, u32, u32)> + use<'a> {
        let variables = self.program.cubin.variables.iter().enumerate();
        let in_bank = variables.filter(|(_, variable)| variable.space == binary::Space::Constant(VARIABLE_BANK));
        in_bank.map(|(index, variable)| (index, variable.offset as u32, variable.size as u32))
    }

    /// The start of bank 3. The port keeps the bank's layout, so an index may run from one variable into the next.
    fn variable_bank(&mut self) -> Option<Value> {
        let (index, offset, _) = self.constant_variables().next()?;
        let first = self.variable(index);
        Some(self.offset_imm(first, -i64::from(offset)))
    }

    fn variable_word(&mut self, offset: u32) -> Option<Value> {
        self.gather(offset, self.constant_variables(), Self::variable)
    }

    /// The word at `offset` in the parameters. Only a kernel's body can ask.
    pub(super) fn parameter_word(&mut self, offset: u32) -> Result<Value> {
        let places = self.program.kernel.parameters.iter().enumerate();
        let word = self.gather(offset, places.map(|(index, place)| (index, place.offset, place.size)), Self::parameter);
        word.ok_or(Reason::Constant { bank: 0, offset: offset + self.parameter_base() })
    }

    fn parameter(&mut self, index: usize) -> Value {
        let ty = self.arguments[index];
        self.make(Op::Argument(index as u32), ty, &[])
    }

    /// The word at `offset` among `objects`, each of which `source` gives as a value or as a pointer to its bytes.
    /// Padding reads as zero, and a word of nothing but padding as `None`.
    fn gather(
        &mut self,
        offset: u32,
        objects: impl Iterator<Item = (usize, u32, u32)>,
        source: fn(&mut Self, usize) -> Value,
    ) -> Option<Value> {
        let mut word = None;
        for (index, start, size) in objects {
            let (mut from, end) = (start.max(offset), start.saturating_add(size).min(offset.saturating_add(4)));
            while from < end {
                let object = source(self, index);
                let bytes = [4, 2].into_iter().find(|&n| from.is_multiple_of(n) && from + n <= end).unwrap_or(1);
                let ty = Type::integer(bytes)?;
                let piece = if self.ty(object).is_pointer() {
                    let pointer = self.offset_imm(object, (from - start).into());
                    self.make(Op::LoadInvariant, ty, &[pointer])
                } else if from == start {
                    self.unsigned(object, ty)
                } else {
                    self.high(object)
                };
                let piece = self.unsigned(piece, Type::I32);
                let placed = self.shl_imm(piece, 8 * (from - offset));
                word = Some(word.map_or(placed, |word| self.or(word, placed)));
                from += bytes;
            }
        }
        word
    }

    fn literal_bank(&self, number: u8) -> Option<&'a Bank> {
        self.program.bank(self.origin, number)
    }

    /// A word that the compiler or the loader put into a bank.
    fn literal(&mut self, number: u8, offset: u32) -> Result<Value> {
        let unknown = Reason::Constant { bank: number, offset };
        let bank = self.literal_bank(number).ok_or(unknown.clone())?;
        if let Some(relocation) =
            bank.relocations.iter().find(|relocation| relocation.offset / 8 == u64::from(offset / 8))
        {
            let resolved = data_relocation(self.program.cubin, relocation, &bank.bytes)
                .ok_or_else(|| Reason::Relocation(relocation.symbol.clone()))?;
            return Ok(self.address_word(resolved, if offset.is_multiple_of(8) { Word::Low } else { Word::High }));
        }
        let bytes = bank.bytes.get(offset as usize..).and_then(<[u8]>::first_chunk).ok_or(unknown)?;
        Ok(self.i32(u32::from_le_bytes(*bytes)))
    }

    fn address_word(&mut self, address: Address, word: Word) -> Value {
        let address = match address {
            Address::Function(number) => self.i64(number.into()),
            Address::Variable(Relocation { variable, addend, .. }) => {
                let pointer = self.variable(variable as usize);
                let address = self.generic_address(pointer);
                self.add_imm(address, addend as u64)
            }
        };
        self.half_of(address, word)
    }

    /// The instruction's immediate `bits`, or the half of an address that the loader puts in their place.
    pub(super) fn relocated(&mut self, bits: u32) -> Result<Value> {
        let Some(relocation) = self.program.relocation(self.origin) else { return Ok(self.i32(bits)) };
        let (cubin, refusal) = (self.program.cubin, || Reason::Relocation(relocation.symbol.clone()));
        let word = match relocation.kind() {
            RelocationKind::Low32 | RelocationKind::Immediate => Word::Low,
            RelocationKind::High32 => Word::High,
            _ => return Err(refusal()),
        };
        let addend = relocation.addend.unwrap_or(bits.into());
        let address = match (Import::of(cubin, relocation, bits.into()), relocation.target) {
            (Some(import), _) => Address::Function(import.address()),
            // Inside a function it is a return address, which a port does not go by.
            (_, Target::Code { offset, .. }) if addend != 0 || offset != 0 => Address::Function(0),
            (_, Target::Variable(index)) if cubin.variables[index].space == binary::Space::Global && bits == 0 => {
                Address::Variable(Relocation { offset: 0, variable: index as u32, addend })
            }
            _ => return Err(refusal()),
        };
        self.took_relocation = true;
        Ok(self.address_word(address, word))
    }

    /// Where `bank` would start, for an access that is `offset` plus a register into it.
    fn bank_start(&mut self, bank: u8, offset: u32) -> Option<Value> {
        match bank {
            0 if self.state.is_subroutine() => None,
            // The parameters keep their layout too, so any that has an address will do.
            0 => {
                let base = self.parameter_base();
                let places = self.program.kernel.parameters.iter().enumerate();
                let addressed = places.filter(|&(index, _)| self.arguments[index].is_pointer());
                let (index, place) = addressed.max_by_key(|(_, place)| base + place.offset <= offset)?;
                let pointer = self.parameter(index);
                Some(self.offset_imm(pointer, -i64::from(base + place.offset)))
            }
            VARIABLE_BANK => self.variable_bank(),
            _ => {
                let bank = self.literal_bank(bank).filter(|bank| bank.relocations.is_empty())?;
                let symbol = self.tables.symbol(bank);
                Some(self.make(Op::Address(symbol), Type::Ptr(Space::Global), &[]))
            }
        }
    }
}

/// `LDC d, c[bank][index + offset]`.
pub fn load(m: &mut Machine<'_>) -> Result {
    let (shape, destination) = (Shape::of(m), m.destination()?);
    let OperandKind::Constant { bank, index, offset } = m.bare_operand()? else { return Err(m.unsupported()) };
    let index = index.map(|register| m.register_value(register, 0)).unwrap_or_else(|| m.i32(0));
    let Some(known) = m.constant(index) else {
        let start = m.bank_start(bank, offset as u32).ok_or(Reason::IndexedConstant(bank))?;
        let pointer = m.indexed(start, index, offset);
        return shape.load(m, destination, pointer, Access::ReadOnly);
    };
    let offset = (known as u32).wrapping_add_signed(offset);
    for index in 0..shape.count {
        let word = m.constant_word(bank, (offset & !3).wrapping_add(4 * u32::from(index)))?;
        let width = shape.element.bits();
        m.require((offset % 4 * 8).is_multiple_of(width))?;
        let value = m.field(shape.sign, word, offset % 4 * 8, width);
        m.write_word(destination, index, value);
    }
    Ok(())
}
