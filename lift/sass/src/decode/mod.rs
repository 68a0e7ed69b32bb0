//! Decodes machine code by the tables.

mod operand;
mod tables;

use std::borrow::Cow;

use recubin_sass_table::{Choice, Field, Form, GuardRule, Layout, Table, TableError};

use crate::{Guard, Instruction, Modifier, Opcode, Predicate, layout};

/// No table covers an architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no encoding table for sm_{0}")]
pub struct UnsupportedArchitecture(pub u32);

/// A word that is illegal, or has a bit set that the tables do not explain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown instruction {bits:#034x} at {address:#06x}")]
pub struct UnknownWord {
    pub address: u32,
    /// The instruction, with its scheduling fields from bit 105 on in every generation.
    pub bits: u128,
}

/// The decoder of one architecture. Making one from the tables that ship costs nothing.
#[derive(Clone, Debug)]
pub struct Decoder {
    pub(crate) table: Cow<'static, Table>,
    /// The architecture's bit in [`Form::architectures`].
    pub(crate) architecture: u32,
    /// The decoder of the table that this one extends.
    pub(crate) base: Option<Box<Decoder>>,
}

impl Decoder {
    pub fn new(sm: u32) -> Result<Self, UnsupportedArchitecture> {
        tables::TABLES.iter().find_map(|table| Self::of(Cow::Borrowed(table), sm)).ok_or(UnsupportedArchitecture(sm))
    }

    /// Compiles a table from its files, each given as a name and a text.
    pub fn with_table(sm: u32, files: &[(&str, &str)]) -> Result<Self, TableError> {
        let table = recubin_sass_table::compile(files, &mut crate::intern)?;
        let error =
            |message| TableError { file: files.first().map_or("table", |file| file.0).into(), line: 1, message };
        let base = table.extends.map(|extended| {
            let base = Self::new(extended).ok().filter(|base| base.table.layout == table.layout);
            base.map(Box::new)
                .ok_or_else(|| error(format!("there is no table of this layout for sm_{extended} to extend")))
        });
        let base = base.transpose()?;
        let decoder =
            Self::of(Cow::Owned(table), sm).ok_or_else(|| error(format!("the table does not cover sm_{sm}")))?;
        Ok(Self { base, ..decoder })
    }

    fn of(table: Cow<'static, Table>, sm: u32) -> Option<Self> {
        let architecture = 1 << table.architectures.iter().position(|&covered| covered == sm)?;
        Some(Self { table, architecture, base: None })
    }

    /// The architectures that the tables that ship cover.
    pub fn architectures() -> impl Iterator<Item = u32> {
        tables::TABLES.iter().flat_map(|table| table.architectures.iter().copied())
    }

    /// The compiled table, which may cover other architectures too.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The forms of this architecture.
    pub fn forms(&self) -> impl Iterator<Item = &Form> {
        self.table.forms.iter().filter(|form| form.architectures & self.architecture != 0)
    }

    /// The bytes of one instruction.
    pub fn instruction_size(&self) -> u32 {
        layout::instruction_size(self.table.layout) as u32
    }

    /// Decodes a whole code section. Control words are folded into their instructions.
    pub fn decode<'a>(&'a self, code: &'a [u8]) -> impl Iterator<Item = Result<Instruction, UnknownWord>> + 'a {
        layout::words(self.table.layout, code).map(|(address, bits)| self.decode_word(address, bits))
    }

    /// Decodes one word, laid out like [`UnknownWord::bits`].
    #[inline]
    pub fn decode_word(&self, address: u32, bits: u128) -> Result<Instruction, UnknownWord> {
        let mut instruction = Instruction::new(Opcode::NOP);
        self.decode_into(address, bits, &mut instruction).map(|()| instruction).ok_or(UnknownWord { address, bits })
    }

    /// The index in [`Table::forms`] of the form that reads a word.
    pub fn form_index(&self, address: u32, word: u128) -> Option<usize> {
        let mut instruction = Instruction::new(Opcode::NOP);
        self.matches(word).find(|&index| self.read(&self.table.forms[index], address, word, &mut instruction).is_some())
    }

    /// Decodes over an earlier instruction, which saves moving one.
    #[inline]
    pub(crate) fn decode_into(&self, address: u32, word: u128, out: &mut Instruction) -> Option<()> {
        let word = layout::without_hint(self.table.layout, word);
        for form in self.matches(word).map(|index| &self.table.forms[index]) {
            form.opcode?;
            if self.read(form, address, word, out).is_some() {
                return Some(());
            }
        }
        self.base.as_ref()?.decode_into(address, word, out)
    }

    /// Fails if a field has a value without a name.
    fn read(&self, form: &Form, address: u32, word: u128, out: &mut Instruction) -> Option<()> {
        let table = &*self.table;
        out.address = address;
        out.opcode = Opcode(form.opcode?);
        out.control = layout::control(table.layout, word)?;
        out.guard = form.guard.map_or(Guard::ALWAYS, |rule| guard(rule, word));
        out.hidden = gather(word, form.hidden);
        out.old_syntax = table.layout != Layout::Volta;
        out.modifiers.clear();
        for &choice in &table.lists[form.modifiers.range()] {
            for &name in pick(table, table.choices[usize::from(choice)], word)? {
                out.modifiers.push(Modifier(name));
            }
        }
        out.operands.clear();
        let next = i64::from(address) + i64::from(self.instruction_size());
        for &rule in &table.lists[form.operands.range()] {
            out.operands.push(operand::decode(table, &table.operands[usize::from(rule)], word, next)?);
        }
        Some(())
    }

    /// The forms whose fixed bits a word has, in the order in which they are tried.
    #[inline]
    fn matches(&self, word: u128) -> impl Iterator<Item = usize> {
        let table = &*self.table;
        let key = table.layout.key().get(word) as usize;
        let candidates = &table.candidates[table.index[key] as usize..table.index[key + 1] as usize];
        candidates.iter().map(|&index| usize::from(index)).filter(move |&index| {
            let form = &table.forms[index];
            word & form.mask == form.value
                && form.architectures & self.architecture != 0
                && (form.one_hot == Field::EMPTY || form.one_hot.get(word).count_ones() == 1)
        })
    }
}

impl Opcode {
    /// The opcode of a form, unless the form marks words as illegal.
    pub fn of(form: &Form) -> Option<Self> {
        form.opcode.map(Self)
    }
}

#[inline]
fn pick(table: &Table, Choice(field, first): Choice, word: u128) -> Option<&[u16]> {
    table.entries[first as usize + field.get(word) as usize].names()
}

/// The bits of `word` under `mask`, packed together.
#[inline]
fn gather(word: u128, mask: u128) -> u32 {
    let (mut rest, mut packed) = (word & mask, 0);
    while rest != 0 {
        let below = !rest & (rest - 1);
        packed |= 1u32.wrapping_shl((mask & below).count_ones());
        rest &= rest - 1;
    }
    packed
}

#[inline]
fn guard(GuardRule(at, uniform): GuardRule, word: u128) -> Guard {
    let bits = (word >> at) as u8 & 15;
    let predicate = if uniform && bits != 7 { Predicate::Uniform(bits & 7) } else { Predicate::P(bits & 7) };
    Guard { predicate, negated: bits > 7 }
}
