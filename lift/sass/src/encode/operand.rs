//! Writes one operand into a word.

use recubin_sass_table::{AddressRule, Field, NO_BIT, OperandRule, RegisterRule, SCALES, Source, Table};

use super::{Bits, numbers};
use crate::{Address, Operand, OperandKind as Kind, Predicate, Register};

/// `next` is the address after the instruction, which branches are relative to.
pub(super) fn encode(table: &Table, rule: &OperandRule, operand: &Operand, next: i64, bits: Bits) -> Option<Bits> {
    let (mut names, mut name) = (numbers(&operand.suffixes), None);
    let mut bits = match (rule.source, operand.kind) {
        (Source::Register(rule), Kind::Register(value)) => register(bits, Some(rule), value),
        (Source::Predicate { field, uniform: false }, Kind::Predicate(Predicate::P(number)))
        | (Source::Predicate { field, uniform: true }, Kind::Predicate(Predicate::Uniform(number)))
        | (Source::Barrier(field), Kind::Barrier(number))
        | (Source::Scoreboards(field), Kind::Scoreboards(number)) => bits.with_field(field, number.into()),
        (Source::Integer(field), kind) => integer(bits, field, whole_number(kind)?),
        (Source::Target(field), kind) => bits.with_field(field, whole_number(kind)?.checked_sub(next)?),
        (Source::Float(field, format), Kind::Float(value)) => {
            bits.with_field(field, value.to_bits(format).cast_signed())
        }
        // Hexadecimal digits give a float's bits.
        (Source::Float(field, _), Kind::Integer(value)) => bits.with_field(field, value),
        (Source::Word(choice), Kind::Word(word)) => {
            names.insert(0, word.0);
            name = Some(choice);
            Some(bits)
        }
        (Source::Special(choice), Kind::Special(special)) => {
            names.insert(0, special.0);
            name = Some(choice);
            Some(bits)
        }
        (Source::Constant { bank, index, offset }, Kind::Constant { bank: number, index: by, offset: at }) => register(
            bits.with_field(bank, number.into())?.with_field(offset, at.into())?,
            index,
            by.unwrap_or(Register::RZ),
        ),
        (
            Source::BoundConstant { handle, index, offset },
            Kind::BoundConstant { handle: which, index: by, offset: at },
        ) => register(
            register(bits.with_field(offset, at.into())?, Some(handle), which)?,
            index,
            by.unwrap_or(Register::RZ),
        ),
        (
            Source::Handle { space, register: rule, offset },
            Kind::Handle { space: named, register: value, offset: at },
        ) if space == named.0 => register(bits.with_field(offset, at.into())?, Some(rule), value),
        (Source::Memory(ref rule), Kind::Memory(value)) => address(bits, rule, value),
        _ => None,
    }?;
    let flags = [
        (rule.negate, operand.negate),
        (rule.absolute, operand.absolute),
        (rule.invert, operand.invert),
        (rule.reuse, operand.reuse),
    ];
    for (bit, set) in flags {
        // No form allows `NO_BIT`, so setting a flag that the rule lacks is a conflict.
        if set || bit != NO_BIT {
            bits = bits.with(1 << bit, u128::from(set) << bit)?;
        }
    }
    bits.with_names(table, name.into_iter().chain(rule.suffixes), &names, &mut Some)
}

/// A rule can only take an operand of its own class.
pub(super) fn class(operand: &Operand) -> u8 {
    match operand.kind {
        Kind::Register(Register::R(_)) => 0,
        Kind::Register(Register::Uniform(_)) => 1,
        Kind::Predicate(_) => 2,
        Kind::Integer(_) | Kind::Float(_) | Kind::Target(_) => 3,
        Kind::Constant { .. } => 4,
        _ => 5,
    }
}

pub(super) fn class_of_rule(rule: &OperandRule) -> u8 {
    match rule.source {
        Source::Register(rule) => rule.uniform.into(),
        Source::Predicate { .. } => 2,
        Source::Integer(_) | Source::Float(..) | Source::Target(_) => 3,
        Source::Constant { .. } => 4,
        _ => 5,
    }
}

fn whole_number(kind: Kind) -> Option<i64> {
    match kind {
        Kind::Integer(value) => Some(value),
        Kind::Target(value) => Some(value.into()),
        Kind::Float(float) => {
            Some(float.value() as i64).filter(|&whole| whole as f64 == float.value() && whole.unsigned_abs() < 1 << 53)
        }
        _ => None,
    }
}

/// A field of 32 bits takes a number with or without a sign.
fn integer(bits: Bits, field: Field, value: i64) -> Option<Bits> {
    let other_sign = value.wrapping_add(if value < 0 { 1 << 32 } else { -1 << 32 });
    let fits = field.width() == 32 && (-(1 << 31)..1 << 32).contains(&value);
    bits.with_field(field, value).or_else(|| bits.with_field(field, other_sign).filter(|_| fits))
}

/// Without a rule, only `RZ` fits.
fn register(bits: Bits, rule: Option<RegisterRule>, value: Register) -> Option<Bits> {
    let Some(rule) = rule else { return (value == Register::RZ).then_some(bits) };
    let (Register::R(number) | Register::Uniform(number)) = value;
    let zero = u8::MAX >> (8 - rule.width);
    let number = if value.is_zero() { zero } else { number.checked_sub(rule.plus).filter(|&number| number < zero)? };
    bits.with_field(rule.field(), number.into()).filter(|_| rule.uniform == matches!(value, Register::Uniform(_)))
}

fn address(bits: Bits, rule: &AddressRule, value: Address) -> Option<Bits> {
    let scale = SCALES.iter().position(|&scale| scale == value.scale).filter(|_| rule.width == value.width)?;
    let mut bits = register(bits.with_field(rule.scale, scale as i64)?, rule.base, value.base)?;
    for pair in [(rule.uniform, value.uniform), (rule.descriptor, value.descriptor)] {
        bits = match pair {
            (None, None) => bits,
            (Some(rule), Some(value)) => register(bits, Some(rule), value)?,
            _ => return None,
        };
    }
    bits.with_field(rule.offset, value.offset.into())
}

/// What a rule takes, for the error about `found`.
pub(super) fn describe(rule: &OperandRule, found: Option<&Operand>) -> &'static str {
    let decorated = found.is_some_and(|found| *found != found.kind.into());
    match (rule.source, found.map(|found| found.kind)) {
        (Source::Register(_), Some(Kind::Register(_))) if decorated => "a register without that sign or suffix",
        (Source::Register(RegisterRule { uniform: false, .. }), _) => "a register",
        (Source::Register(_), _) => "a uniform register",
        (Source::Predicate { uniform: false, .. }, _) => "a predicate",
        (Source::Predicate { .. }, _) => "a uniform predicate",
        (Source::Barrier(_), _) => "a convergence barrier",
        (Source::Integer(_), _) => "an integer that fits the field",
        (Source::Float(..), _) => "a floating-point number that fits the field",
        (Source::Target(_), _) => "a label",
        (Source::Scoreboards(_), _) => "a set of scoreboards",
        (Source::Word(_), _) => "a keyword of the instruction",
        (Source::Special(_), _) => "a special register",
        (Source::Constant { .. } | Source::BoundConstant { .. }, _) => "an aligned constant within its bank",
        (Source::Memory(_), _) => "an address of a kind that the instruction has",
        (Source::Handle { .. }, _) => "a descriptor",
    }
}
