//! Prints instructions.

use std::fmt;

use super::number::{push_decimal, push_float, push_hex_digits, push_integer};
use super::{NUMBER_FLAGS, joins_register_and_offset};
use crate::{Address, AddressWidth, Guard, Instruction, Modifier, Opcode, Operand, OperandKind, Predicate, Register};

/// Where the suffixes of an operand go.
#[derive(Clone, Copy, PartialEq)]
enum Syntax {
    Old,
    New,
    /// As `New`, for the instructions in which `.H1` counts as a swizzle.
    Mixed,
}

impl Instruction {
    /// Appends the text, from the guard to the last operand. Faster than `Display`, which gives the same.
    pub fn print(&self, out: &mut String) {
        self.guard.print(out);
        self.print_unguarded(out);
    }

    pub(crate) fn print_unguarded(&self, out: &mut String) {
        out.push_str(self.opcode.name());
        push_names(out, &self.modifiers);
        let syntax = match self.opcode {
            _ if self.old_syntax => Syntax::Old,
            Opcode::FHADD | Opcode::FHFMA => Syntax::Mixed,
            _ => Syntax::New,
        };
        let mut separator = " ";
        for operand in &self.operands {
            out.push_str(separator);
            match operand.kind {
                // The 64 bits that a move can hold have no sign.
                OperandKind::Integer(bits @ ..0)
                    if matches!(self.opcode, Opcode::MOV | Opcode::UMOV) && !self.old_syntax =>
                {
                    out.push_str("0x");
                    push_hex_digits(out, bits.cast_unsigned(), 1);
                }
                _ => operand.print_with(syntax, out),
            }
            let joined = matches!(operand.kind, OperandKind::Register(_)) && joins_register_and_offset(self.opcode);
            separator = if joined { " " } else { ", " };
        }
    }
}

impl Guard {
    /// Appends the guard and a space, or nothing.
    pub(crate) fn print(self, out: &mut String) {
        if !self.is_always() {
            out.push_str(if self.negated { "@!" } else { "@" });
            self.predicate.print(out);
            out.push(' ');
        }
    }
}

impl Register {
    fn print(self, out: &mut String) {
        match self {
            Self::RZ => out.push_str("RZ"),
            Self::URZ => out.push_str("URZ"),
            Self::R(number) => push_numbered(out, "R", number),
            Self::Uniform(number) => push_numbered(out, "UR", number),
        }
    }
}

impl Predicate {
    fn print(self, out: &mut String) {
        match self {
            Self::PT => out.push_str("PT"),
            Self::UPT => out.push_str("UPT"),
            Self::P(number) => push_numbered(out, "P", number),
            Self::Uniform(number) => push_numbered(out, "UP", number),
        }
    }
}

impl Operand {
    fn print(&self, out: &mut String) {
        self.print_with(Syntax::New, out);
    }

    /// From Volta on, the swizzle of a pair of halves goes outside the bars of a register, and every other suffix inside.
    fn is_swizzled_register(&self, syntax: Syntax) -> bool {
        let swizzles = [Modifier::F32, Modifier::F32X2, Modifier::H0_H0, Modifier::H1_H1, Modifier::H0_NH1];
        matches!(self.kind, OperandKind::Register(Register::R(_)))
            && self.suffixes.first().is_some_and(|first| swizzles.contains(first) || syntax == Syntax::Mixed)
    }

    fn print_with(&self, syntax: Syntax, out: &mut String) {
        let old_syntax = syntax == Syntax::Old;
        if matches!(self.kind, OperandKind::Integer(_) | OperandKind::Float(_)) {
            self.kind.print(out);
            for (set, suffix) in [self.negate, self.absolute, self.invert].into_iter().zip(NUMBER_FLAGS) {
                out.push_str(if set { suffix } else { "" });
            }
            return push_names(out, &self.suffixes);
        }
        if self.negate {
            out.push('-');
        }
        if self.invert {
            out.push(if matches!(self.kind, OperandKind::Predicate(_)) { '!' } else { '~' });
        }
        if self.absolute {
            out.push('|');
        }
        self.kind.print(out);
        let inside = self.absolute && (old_syntax || !self.is_swizzled_register(syntax));
        push_names(out, if inside { &self.suffixes } else { &[] });
        if self.absolute {
            out.push('|');
        }
        if self.reuse && !old_syntax {
            out.push_str(".reuse");
        }
        push_names(out, if inside { &[] } else { &self.suffixes });
        if self.reuse && old_syntax {
            out.push_str(".reuse");
        }
    }
}

impl OperandKind {
    fn print(&self, out: &mut String) {
        match *self {
            Self::Register(register) => register.print(out),
            Self::Predicate(predicate) => predicate.print(out),
            Self::Barrier(number) => push_numbered(out, "B", number),
            Self::Special(register) => out.push_str(register.name()),
            Self::Integer(value) => push_integer(out, value),
            Self::Float(value) => push_float(out, value),
            Self::Target(offset) => push_integer(out, offset.into()),
            Self::Constant { bank, index, offset } => {
                out.push_str("c[");
                push_integer(out, bank.into());
                out.push(']');
                push_indexed(out, index, offset);
            }
            Self::BoundConstant { handle, index, offset } => {
                out.push_str("cx[");
                handle.print(out);
                out.push(']');
                push_indexed(out, index, offset);
            }
            Self::Memory(address) => address.print(out),
            Self::Handle { space, register, offset } => {
                out.extend(space.name().chars().map(|letter| letter.to_ascii_lowercase()));
                push_indexed(out, Some(register), offset);
            }
            Self::Scoreboards(set) => {
                out.push('{');
                for number in (0..8).rev().filter(|number| set >> number & 1 == 1) {
                    push_numbered(out, if out.ends_with('{') { "" } else { "," }, number);
                }
                out.push('}');
            }
            Self::Word(word) => out.push_str(word.name()),
        }
    }
}

impl Address {
    fn print(&self, out: &mut String) {
        if let Some(descriptor) = self.descriptor {
            out.push_str("desc[");
            descriptor.print(out);
            out.push(']');
        }
        out.push('[');
        let decorated = self.width != AddressWidth::Unspecified || self.scale != 1;
        if !self.base.is_zero() || decorated || (self.uniform.is_none() && self.offset == 0) {
            self.base.print(out);
            out.push_str(match self.width {
                AddressWidth::Unspecified => "",
                AddressWidth::U64 => ".64",
                AddressWidth::U32 => ".U32",
            });
            if self.scale != 1 {
                push_numbered(out, ".X", self.scale);
            }
        }
        if let Some(uniform) = self.uniform {
            push_plus(out);
            uniform.print(out);
        }
        if self.offset != 0 {
            push_plus(out);
            push_integer(out, self.offset.into());
        }
        out.push(']');
    }
}

fn push_indexed(out: &mut String, index: Option<Register>, offset: i32) {
    out.push('[');
    if let Some(index) = index {
        index.print(out);
    }
    if index.is_none() || offset != 0 {
        push_plus(out);
        push_integer(out, offset.into());
    }
    out.push(']');
}

fn push_plus(out: &mut String) {
    if !out.ends_with('[') {
        out.push('+');
    }
}

fn push_numbered(out: &mut String, prefix: &str, number: u8) {
    out.push_str(prefix);
    push_decimal(out, number);
}

fn push_names(out: &mut String, names: &[Modifier]) {
    for name in names {
        out.push('.');
        out.push_str(name.name());
    }
}

macro_rules! display_by_print {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let mut text = String::new();
                self.print(&mut text);
                f.pad(&text)
            }
        }
    )*};
}

display_by_print!(Instruction, Operand, Register, Predicate);
