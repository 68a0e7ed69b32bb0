//! Reads one instruction from its text, in any case and with any spacing.

use std::str::FromStr;

use recubin_sass_table::NameKind;

use super::number::parse_float;
use super::{NUMBER_FLAGS, joins_register_and_offset};
use crate::{
    Address, AddressWidth, Guard, Instruction, Modifier, Opcode, Operand, OperandKind, Predicate, Register,
    SpecialRegister, find, intern,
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
        Parser::parse(text, false)
    }
}

impl Instruction {
    /// Like `parse`, but names that no table has are added to the vocabulary, as they are spelt.
    pub fn parse_with_new_names(text: &str) -> Result<Self, ParseError> {
        Parser::parse(text, true)
    }
}

struct Parser<'a> {
    /// In upper case.
    text: &'a str,
    /// As it was spelt, if new names are welcome.
    spelling: Option<&'a str>,
    at: usize,
    old_syntax: bool,
}

type Parsed<T> = Result<T, ParseError>;

impl<'a> Parser<'a> {
    fn parse(text: &str, new_names: bool) -> Parsed<Instruction> {
        let spelling = new_names.then_some(text);
        Parser { text: &text.to_ascii_uppercase(), spelling, at: 0, old_syntax: false }.instruction()
    }

    /// The number of the name that comes next.
    fn name(&mut self, kind: NameKind, expected: &'static str) -> Parsed<u16> {
        self.rest();
        let spelling = self.spelling.map(|text| &text[self.at..]);
        self.run_as(
            |c| is_word(c) || c == '.' && kind == NameKind::SpecialRegister,
            expected,
            |name| find(kind, name).or_else(|| Some(intern(kind, &spelling?[..name.len()]))),
        )
    }

    fn instruction(&mut self) -> Parsed<Instruction> {
        let mut guard = Guard::ALWAYS;
        if self.eat("@") {
            guard.negated = self.eat("!");
            guard.predicate = self.word_as("a predicate", predicate)?;
        }
        let mut instruction =
            Instruction { guard, ..Instruction::new(Opcode(self.name(NameKind::Opcode, "an opcode")?)) };
        while self.eat(".") {
            instruction.modifiers.push(Modifier(self.name(NameKind::Modifier, "a modifier")?));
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
            } else if let Ok(flag) =
                self.word_as("a flag", |word| NUMBER_FLAGS.iter().position(|flag| &flag[1..] == word))
            {
                *[&mut operand.negate, &mut operand.absolute, &mut operand.invert][flag] = true;
            } else {
                let suffix = Modifier(self.name(NameKind::Modifier, "a suffix")?);
                operand.suffixes = operand.suffixes.with(suffix).ok_or_else(|| self.error("at most two suffixes"))?;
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
            Ok(OperandKind::Special(SpecialRegister(self.name(NameKind::SpecialRegister, "a special register")?)))
        } else {
            let numbered = self.word_as("an operand", |word| {
                (register(word).map(OperandKind::Register))
                    .or_else(|| predicate(word).map(OperandKind::Predicate))
                    .or_else(|| numbered(word, "B", 15).map(OperandKind::Barrier))
            });
            numbered.or_else(|_| self.named())
        }
    }

    /// A bare name, or one before brackets.
    fn named(&mut self) -> Parsed<OperandKind> {
        let space = Modifier(self.name(NameKind::Modifier, "an operand")?);
        if !self.eat("[") {
            return Ok(OperandKind::Word(space));
        }
        let (register, offset) = (self.word_as("a register", register)?, self.closing_offset()?);
        if space == Modifier::DESC && offset == 0 && self.rest().starts_with('[') {
            return Ok(OperandKind::Memory(Address { descriptor: Some(register), ..self.address()? }));
        }
        Ok(OperandKind::Handle { space, register, offset })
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
