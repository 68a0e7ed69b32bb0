//! Reads one operand out of a word.

use recubin_sass_table::{AddressRule, Choice, Field, OperandRule, RegisterRule, SCALES, Source, Table};

use super::pick;
use crate::{Address, Float, Modifier, Operand, OperandKind, Predicate, Register, SpecialRegister, Suffixes};

/// `next` is the address after the instruction, which branches are relative to.
#[inline]
pub(super) fn decode(table: &Table, rule: &OperandRule, word: u128, next: i64) -> Option<Operand> {
    let mut suffixes = Suffixes::NONE;
    let kind = match rule.source {
        Source::Register(rule) => OperandKind::Register(register(rule, word)),
        Source::Predicate { field, uniform } => {
            let number = field.get(word) as u8;
            OperandKind::Predicate(if uniform { Predicate::Uniform(number) } else { Predicate::P(number) })
        }
        Source::Barrier(field) => OperandKind::Barrier(field.get(word) as u8),
        Source::Integer(field) => OperandKind::Integer(field.get(word)),
        Source::Float(field, format) => OperandKind::Float(Float::from_bits(field.get(word) as u64, format)),
        Source::Target(field) => OperandKind::Target(u32::try_from(next.checked_add(field.get(word))?).ok()?),
        Source::Scoreboards(field) => OperandKind::Scoreboards(field.get(word) as u8),
        Source::Special(choice) => OperandKind::Special(SpecialRegister(*pick(table, choice, word)?.first()?)),
        Source::Word(choice) => {
            let (&name, rest) = pick(table, choice, word)?.split_first()?;
            suffixes = append(suffixes, rest)?;
            OperandKind::Word(Modifier(name))
        }
        Source::Constant { bank, index, offset } => {
            let (index, offset) = indexed(index, offset, word);
            OperandKind::Constant { bank: bank.get(word) as u8, index, offset }
        }
        Source::BoundConstant { handle, index, offset } => {
            let (index, offset) = indexed(index, offset, word);
            OperandKind::BoundConstant { handle: register(handle, word), index, offset }
        }
        Source::Handle { space, register: rule, offset } => OperandKind::Handle {
            space: Modifier(space),
            register: register(rule, word),
            offset: offset.get(word) as i32,
        },
        Source::Memory(ref rule) => OperandKind::Memory(address(rule, word)),
    };
    for &choice in rule.suffixes.iter().take_while(|&&choice| choice != Choice::NOTHING) {
        suffixes = append(suffixes, pick(table, choice, word)?)?;
    }
    let halves = [word as u64, (word >> 64) as u64];
    let flag = |bit: u8| halves[usize::from(bit >> 6 & 1)] >> (bit & 63) & 1 == 1;
    Some(Operand {
        kind,
        negate: flag(rule.negate),
        absolute: flag(rule.absolute),
        invert: flag(rule.invert),
        reuse: flag(rule.reuse),
        suffixes,
    })
}

#[inline]
fn append(suffixes: Suffixes, names: &[u16]) -> Option<Suffixes> {
    names.iter().try_fold(suffixes, |suffixes, &name| suffixes.with(Modifier(name)))
}

#[inline]
fn register(rule: RegisterRule, word: u128) -> Register {
    let ones = u8::MAX >> (8 - rule.width);
    let number = (word >> rule.at) as u8 & ones;
    let number = if number == ones { u8::MAX } else { number.saturating_add(rule.plus) };
    if rule.uniform { Register::Uniform(number) } else { Register::R(number) }
}

/// Listings leave `RZ` out before an offset.
#[inline]
fn indexed(index: Option<RegisterRule>, offset: Field, word: u128) -> (Option<Register>, i32) {
    let offset = offset.get(word) as i32;
    (index.map(|rule| register(rule, word)).filter(|&index| offset == 0 || index != Register::RZ), offset)
}

fn address(rule: &AddressRule, word: u128) -> Address {
    Address {
        base: rule.base.map_or(Register::RZ, |rule| register(rule, word)),
        width: rule.width,
        scale: SCALES[rule.scale.get(word) as usize],
        uniform: rule.uniform.map(|rule| register(rule, word)),
        descriptor: rule.descriptor.map(|rule| register(rule, word)),
        offset: rule.offset.get(word) as i32,
    }
}
