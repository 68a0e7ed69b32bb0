//! Reads one instruction from its text, in any case and with any spacing.

use std::str::FromStr;

use super::number::parse_float;
use super::{NUMBER_FLAGS, joins_register_and_offset};
use crate::{
    Address, AddressWidth, Guard, Instruction, Modifier, Opcode, Operand, OperandKind, Predicate, Register,
    SpecialRegister,
};

/// Text that is not an instruction.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("column {column}: expected {expected}")]
pub struct ParseError {
    /// Counted from 1.
    pub column: usize,
    pub expected: &'static str,
}

impl FromStr for Instruction {
    type Err = ParseError;

    /// Reads `@!P0 IADD3 R0, -R1, 0x4, RZ`, with or without a final `;`. The syntax is checked, but not whether any
    /// GPU has such an instruction.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        Parser { text: &text.to_ascii_uppercase(), at: 0, old_syntax: false }.instruction()
    }
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    old_syntax: bool,
}

type Parsed<T> = Result<T, ParseError>;

impl<'a> Parser<'a> {
    fn instruction(&mut self) -> Parsed<Instruction> {
        let mut guard = Guard::ALWAYS;
        if self.eat("@") {
            guard.negated = self.eat("!");
            guard.predicate = self.word_as("a predicate", predicate)?;
        }
        let mut instruction = Instruction { guard, ..Instruction::new(self.word_as("an opcode", Opcode::from_name)?) };
        while self.eat(".") {
            instruction.modifiers.push(self.word_as("a modifier", Modifier::from_name)?);
        }
        while !self.at_end() {
            if !instruction.operands.is_empty() && !self.eat(",") && !joins_register_and_offset(instruction.opcode) {
                return Err(self.error("`,` or the end of the instruction"));
            }
            instruction.operands.push(self.operand()?);
        }
        Ok(Instruction { old_syntax: self.old_syntax, ..instruction })
    }

    fn operand(&mut self) -> Parsed<Operand> {
        if let Some(number) = self.number() {
            let mut operand = number.into();
            self.suffixes(&mut operand)?;
            return Ok(operand);
        }
        let negate = self.eat("-");
        let invert = self.eat("~") || self.eat("!");
        let absolute = self.eat("|");
        let mut operand = Operand { negate, invert, absolute, ..self.kind()?.into() };
        self.suffixes(&mut operand)?;
        if absolute {
            self.expect("|", "`|`")?;
            self.suffixes(&mut operand)?;
        }
        Ok(operand)
    }

    fn suffixes(&mut self, operand: &mut Operand) -> Parsed<()> {
        while self.eat(".") {
            if self.eat("REUSE") {
                operand.reuse = true;
                self.old_syntax |= !operand.suffixes.is_empty();
            } else if let Some(flag) = NUMBER_FLAGS.iter().position(|flag| self.eat(&flag[1..])) {
                *[&mut operand.negate, &mut operand.absolute, &mut operand.invert][flag] = true;
            } else {
                let suffixes = operand.suffixes;
                operand.suffixes = self.word_as("a suffix", |name| suffixes.with(Modifier::from_name(name)?))?;
            }
        }
        Ok(())
    }

    fn kind(&mut self) -> Parsed<OperandKind> {
        if self.eat("C[") {
            let bank = self.integer("a constant bank")?;
            let (index, offset) = self.constant_offset()?;
            Ok(OperandKind::Constant { bank, index, offset })
        } else if self.eat("CX[") {
            let handle = self.word_as("a register", register)?;
            let (index, offset) = self.constant_offset()?;
            Ok(OperandKind::BoundConstant { handle, index, offset })
        } else if self.eat("DESC[") {
            let descriptor = Some(self.word_as("a register", register)?);
            self.expect("]", "`]`")?;
            Ok(OperandKind::Memory(Address { descriptor, ..self.address()? }))
        } else if self.rest().starts_with('[') {
            self.address().map(OperandKind::Memory)
        } else if self.eat("{") {
            let mut set = 0;
            while !self.eat("}") {
                set |= 1 << self.word_as("a scoreboard number or `}`", |word| numbered(word, "", 7))?;
                self.eat(",");
            }
            Ok(OperandKind::Scoreboards(set))
        } else if self.rest().starts_with("SR") {
            let name = |c: char| is_word(c) || c == '.';
            self.run_as(name, "a special register", SpecialRegister::from_name).map(OperandKind::Special)
        } else {
            self.word_as("an operand", |word| {
                (register(word).map(OperandKind::Register))
                    .or_else(|| predicate(word).map(OperandKind::Predicate))
                    .or_else(|| numbered(word, "B", 15).map(OperandKind::Barrier))
                    .or_else(|| Modifier::from_name(word).map(OperandKind::Word))
            })
        }
    }

    fn constant_offset(&mut self) -> Parsed<(Option<Register>, i32)> {
        self.expect("]", "`]`")?;
        self.expect("[", "`[`")?;
        let index = self.word_as("a register", register).ok();
        Ok((index, self.closing_offset()?))
    }

    fn address(&mut self) -> Parsed<Address> {
        self.expect("[", "`[`")?;
        let mut address = Address::default();
        let vector = |word| register(word).filter(|register| matches!(register, Register::R(_)));
        if let Ok(base) = self.word_as("a register", vector) {
            address.base = base;
            while self.eat(".") {
                (address.width, address.scale) = self.word_as("`64`, `U32` or a scale", |word| match word {
                    "64" => Some((AddressWidth::U64, address.scale)),
                    "U32" => Some((AddressWidth::U32, address.scale)),
                    _ => Some((address.width, numbered(word, "X", 16).filter(|scale| scale.is_power_of_two())?)),
                })?;
            }
            self.eat("+");
        }
        address.uniform = self.word_as("a uniform register", |word| register(word).xor(vector(word))).ok();
        address.offset = self.closing_offset()?;
        Ok(address)
    }

    /// Reads the end of a bracket: an optional offset, then `]`.
    fn closing_offset(&mut self) -> Parsed<i32> {
        if self.eat("]") {
            return Ok(0);
        }
        self.eat("+");
        let offset = self.integer::<i64>("an offset or `]`")?;
        let fitted = i32::try_from(offset).or(u32::try_from(offset).map(u32::cast_signed));
        let offset = fitted.map_err(|_| self.error("an offset that fits in 32 bits"))?;
        self.expect("]", "`]`")?;
        Ok(offset)
    }

    fn integer<T: TryFrom<i64>>(&mut self, expected: &'static str) -> Parsed<T> {
        let error = self.error(expected);
        match self.number() {
            Some(OperandKind::Integer(value)) => T::try_from(value).map_err(|_| error),
            _ => Err(error),
        }
    }

    /// Reads a number, or nothing. Hexadecimal numbers are integers and decimal ones are floating-point.
    fn number(&mut self) -> Option<OperandKind> {
        let rest = self.rest();
        let negative = rest.starts_with('-');
        let unsigned = rest.strip_prefix(['-', '+']).unwrap_or(rest);
        let hexadecimal = unsigned.starts_with("0X");
        let in_exponent = |at: usize, c| matches!(c, '+' | '-') && !hexadecimal && unsigned[..at].ends_with('E');
        let is_point = |at: usize, c| c == '.' && unsigned[at + 1..].starts_with(|c: char| c.is_ascii_digit());
        let end = unsigned.char_indices().find(|&(at, c)| !(is_word(c) || is_point(at, c) || in_exponent(at, c)));
        let token = &unsigned[..end.map_or(unsigned.len(), |(at, _)| at)];
        let number = if hexadecimal {
            let magnitude = u64::from_str_radix(&token[2..], 16).ok()?.cast_signed();
            OperandKind::Integer(if negative { magnitude.wrapping_neg() } else { magnitude })
        } else {
            OperandKind::Float(parse_float(token, negative)?)
        };
        self.at += rest.len() - unsigned.len() + token.len();
        Some(number)
    }

    fn word_as<T>(&mut self, expected: &'static str, read: impl FnOnce(&'a str) -> Option<T>) -> Parsed<T> {
        self.run_as(is_word, expected, read)
    }

    /// Reads a run of characters through `read`, and stays before it if that fails.
    fn run_as<T>(
        &mut self,
        belongs: impl Fn(char) -> bool,
        expected: &'static str,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Parsed<T> {
        let rest = self.rest();
        let run = &rest[..rest.find(|c| !belongs(c)).unwrap_or(rest.len())];
        let value = Some(run).filter(|run| !run.is_empty()).and_then(read).ok_or_else(|| self.error(expected))?;
        self.at += run.len();
        Ok(value)
    }

    /// Skips spaces and gives what is left.
    fn rest(&mut self) -> &'a str {
        let rest = self.text[self.at..].trim_start();
        self.at = self.text.len() - rest.len();
        rest
    }

    fn at_end(&mut self) -> bool {
        matches!(self.rest().trim_end(), "" | ";")
    }

    fn eat(&mut self, token: &str) -> bool {
        let found = self.rest().starts_with(token);
        if found {
            self.at += token.len();
        }
        found
    }

    fn expect(&mut self, token: &str, expected: &'static str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { Err(self.error(expected)) }
    }

    fn error(&mut self, expected: &'static str) -> ParseError {
        self.rest();
        ParseError { column: self.text[..self.at].chars().count() + 1, expected }
    }
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn numbered(word: &str, prefix: &str, highest: u8) -> Option<u8> {
    word.strip_prefix(prefix)?.parse().ok().filter(|&number| number <= highest)
}

fn register(word: &str) -> Option<Register> {
    match word {
        "RZ" => Some(Register::RZ),
        "URZ" => Some(Register::URZ),
        _ => numbered(word, "R", 254).map(Register::R).or_else(|| numbered(word, "UR", 254).map(Register::Uniform)),
    }
}

fn predicate(word: &str) -> Option<Predicate> {
    match word {
        "PT" => Some(Predicate::PT),
        "UPT" => Some(Predicate::UPT),
        _ => numbered(word, "P", 6).map(Predicate::P).or_else(|| numbered(word, "UP", 6).map(Predicate::Uniform)),
    }
}
