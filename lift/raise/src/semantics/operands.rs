//! Takes an instruction's operands and resolves them, so that one meaning serves its register, immediate, constant and
//! uniform forms. A decoration (`-`, `~`, `|x|`, a suffix) that the caller does not ask about is refused.

use recubin_ir::{FloatMode, Op, Rounding, Sign, Type, Value};
use recubin_sass::{FloatFormat, Modifier, Operand, OperandKind, Register, Suffixes};

use super::machine::lookup;
use super::{Machine, Result};
use crate::state::Var;

/// Where a result goes.
#[derive(Clone, Copy)]
pub struct Destination(Register);

impl From<Register> for Destination {
    fn from(register: Register) -> Self {
        Self(register)
    }
}

impl Destination {
    pub fn is_discarded(self) -> bool {
        self.0.is_zero()
    }
}

/// Where a predicate goes, if anywhere.
#[derive(Clone, Copy)]
pub struct PredicateDestination(pub Option<Var>);

/// An operand of a sum.
#[derive(Clone, Copy)]
pub struct Term {
    pub value: Value,
    pub negated: bool,
}

impl From<Value> for Term {
    fn from(value: Value) -> Self {
        Self { value, negated: false }
    }
}

/// The integer types, by their sign and width.
pub const INTEGER_TYPES: &[(Modifier, (Sign, u32))] = &[
    (Modifier::U8, (Sign::Unsigned, 8)),
    (Modifier::S8, (Sign::Signed, 8)),
    (Modifier::U16, (Sign::Unsigned, 16)),
    (Modifier::S16, (Sign::Signed, 16)),
    (Modifier::U32, (Sign::Unsigned, 32)),
    (Modifier::S32, (Sign::Signed, 32)),
    (Modifier::U64, (Sign::Unsigned, 64)),
    (Modifier::S64, (Sign::Signed, 64)),
];

/// The suffixes that pick part of a register, by the offset of the part.
pub const PARTS: &[(Modifier, u32)] = &[
    (Modifier::B0, 0),
    (Modifier::B1, 8),
    (Modifier::B2, 16),
    (Modifier::B3, 24),
    (Modifier::H0, 0),
    (Modifier::H1, 16),
];

/// The register `count` after `register`.
fn following(register: Register, count: u8) -> Register {
    match register {
        Register::R(number) => Register::R(number.saturating_add(count)),
        Register::Uniform(number) => Register::Uniform(number.saturating_add(count)),
    }
}

/// Takes the suffix of `operand` if it is among `choices`.
pub fn take_suffix<T: Copy>(operand: &mut Operand, choices: &[(Modifier, T)]) -> Option<T> {
    let [suffix] = *operand.suffixes else { return None };
    lookup(choices, suffix).inspect(|_| operand.suffixes = Suffixes::NONE)
}

impl Machine<'_> {
    /// Signed unless the instruction says `.U32`.
    pub fn sign(&mut self) -> Sign {
        self.choose(&[(Modifier::U32, Sign::Unsigned), (Modifier::S32, Sign::Signed)]).unwrap_or(Sign::Signed)
    }

    /// A word unless the instruction says `.64`.
    pub fn width(&mut self) -> Type {
        self.choose(&[(Modifier::_64, Type::I64), (Modifier::_32, Type::I32)]).unwrap_or(Type::I32)
    }

    pub fn float_mode(&mut self) -> FloatMode {
        let rounding = self.choose(&[
            (Modifier::RN, Rounding::Nearest),
            (Modifier::RZ, Rounding::Zero),
            (Modifier::RM, Rounding::Down),
            (Modifier::RP, Rounding::Up),
        ]);
        FloatMode { rounding: rounding.unwrap_or(Rounding::Nearest), flush: self.has(Modifier::FTZ) }
    }

    /// The next operand as it is.
    pub fn operand(&mut self) -> Result<Operand> {
        self.operands.split_off_first().copied().ok_or_else(|| self.unsupported())
    }

    /// What `operand` names, which must have no decoration left.
    pub fn bare(&self, operand: Operand) -> Result<OperandKind> {
        self.require(!(operand.negate || operand.absolute || operand.invert) && operand.suffixes.is_empty())?;
        Ok(operand.kind)
    }

    pub fn bare_operand(&mut self) -> Result<OperandKind> {
        let operand = self.operand()?;
        self.bare(operand)
    }

    pub fn next_is_predicate(&self) -> bool {
        matches!(self.operands.first(), Some(Operand { kind: OperandKind::Predicate(_), .. }))
    }

    pub fn destination(&mut self) -> Result<Destination> {
        let (destination, sets_flags) = self.destination_and_flags()?;
        self.require(!sets_flags).map(|()| destination)
    }

    /// A destination, and whether the condition codes are set too.
    pub fn destination_and_flags(&mut self) -> Result<(Destination, bool)> {
        let mut operand = self.operand()?;
        let sets_flags = take_suffix(&mut operand, &[(Modifier::CC, ())]).is_some();
        match self.bare(operand)? {
            OperandKind::Register(register) => Ok((Destination(register), sets_flags)),
            _ => Err(self.unsupported()),
        }
    }

    pub fn predicate_destination(&mut self) -> Result<PredicateDestination> {
        match self.bare_operand()? {
            OperandKind::Predicate(predicate) => Ok(PredicateDestination(Var::predicate(predicate))),
            _ => Err(self.unsupported()),
        }
    }

    /// A predicate destination that the listing leaves out when it is `PT`.
    pub fn optional_predicate_destination(&mut self) -> Result<PredicateDestination> {
        if self.next_is_predicate() { self.predicate_destination() } else { Ok(PredicateDestination(None)) }
    }

    pub fn predicate(&mut self) -> Result<Value> {
        let mut operand = self.operand()?;
        let negated = std::mem::take(&mut operand.invert);
        match self.bare(operand)? {
            OperandKind::Predicate(predicate) => Ok(self.predicate_value(predicate, negated)),
            _ => Err(self.unsupported()),
        }
    }

    pub fn immediate(&mut self) -> Result<u32> {
        match self.bare_operand()? {
            OperandKind::Integer(number) => Ok(number as u32),
            _ => Err(self.unsupported()),
        }
    }

    /// A last immediate that the listing leaves out when it is `default`.
    pub fn immediate_or(&mut self, default: u32) -> Result<u32> {
        if matches!(self.operands.first(), Some(Operand { kind: OperandKind::Integer(_), .. })) {
            self.immediate()
        } else {
            Ok(default)
        }
    }

    pub fn register_value(&mut self, register: Register, index: u8) -> Value {
        match Var::register(following(register, index)) {
            Some(var) => self.get(var),
            None => self.i32(0),
        }
    }

    /// Word `index` of what `kind` names.
    pub fn word_of(&mut self, kind: OperandKind, index: u8) -> Result<Value> {
        match kind {
            OperandKind::Register(register) => Ok(self.register_value(register, index)),
            OperandKind::Integer(number) if index == 0 => self.relocated(number as u32),
            OperandKind::Float(number) if index == 0 => Ok(self.i32(number.to_bits(FloatFormat::F32) as u32)),
            OperandKind::Constant { bank, index: None, offset } => {
                self.constant_word(bank, (offset as u32).wrapping_add(4 * u32::from(index)))
            }
            _ => Err(self.unsupported()),
        }
    }

    /// The 64 bits that `kind` names.
    pub fn pair_of(&mut self, kind: OperandKind) -> Result<Value> {
        if let OperandKind::Integer(number) = kind {
            return Ok(self.i64(number as u64));
        }
        let low = self.word_of(kind, 0)?;
        let high = self.word_of(kind, 1)?;
        Ok(self.pack(low, high))
    }

    /// The integer of type `ty` in `operand`, with its `~` applied.
    pub fn integer_of(&mut self, mut operand: Operand, ty: Type) -> Result<Value> {
        let inverted = std::mem::take(&mut operand.invert);
        let kind = self.bare(operand)?;
        let value = if ty == Type::I64 { self.pair_of(kind)? } else { self.word_of(kind, 0)? };
        Ok(if inverted { self.not(value) } else { value })
    }

    /// The next operand as 32 bits.
    pub fn word(&mut self) -> Result<Value> {
        self.integer(Type::I32)
    }

    pub fn integer(&mut self, ty: Type) -> Result<Value> {
        let operand = self.operand()?;
        self.integer_of(operand, ty)
    }

    /// The next operand as an integer that may have a minus sign.
    pub fn term(&mut self, ty: Type) -> Result<Term> {
        let mut operand = self.operand()?;
        let negated = std::mem::take(&mut operand.negate);
        Ok(Term { value: self.integer_of(operand, ty)?, negated })
    }

    /// The part of `operand` that its suffix picks, `width` bits wide and extended to a word.
    pub fn part_of(&mut self, mut operand: Operand, sign: Sign, width: u32) -> Result<Value> {
        let offset = take_suffix(&mut operand, PARTS).unwrap_or(0);
        self.require(offset.is_multiple_of(width))?;
        let word = self.integer_of(operand, Type::I32)?;
        Ok(self.field(sign, word, offset, width))
    }

    /// The next operand as a float, with its `|x|` and `-` applied.
    pub fn float(&mut self, ty: Type) -> Result<Value> {
        let operand = self.operand()?;
        self.signed_float(operand, |m, operand| {
            let bits = match (ty, operand.kind) {
                (Type::F64, OperandKind::Float(number)) => m.i64(number.to_bits(FloatFormat::F64)),
                (Type::F16, OperandKind::Float(number)) => m.int(Type::I16, number.to_bits(FloatFormat::F16)),
                (_, OperandKind::Integer(_)) => return Err(m.unsupported()),
                _ if operand.invert => return Err(m.unsupported()),
                (Type::F64, _) => m.integer_of(operand, Type::I64)?,
                (Type::F16, _) => m.part_of(operand, Sign::Unsigned, 16).map(|half| m.unsigned(half, Type::I16))?,
                _ => m.integer_of(operand, Type::I32)?,
            };
            Ok(m.bitcast(bits, ty))
        })
    }

    /// The float that `read` finds in `operand`, with the operand's `|x|` and `-` applied.
    pub fn signed_float(
        &mut self,
        operand: Operand,
        read: impl FnOnce(&mut Self, Operand) -> Result<Value>,
    ) -> Result<Value> {
        let mut value = read(self, Operand { negate: false, absolute: false, ..operand })?;
        for (present, op) in [(operand.absolute, Op::FAbs), (operand.negate, Op::FNeg)] {
            if present {
                value = self.apply(op, &[value]);
            }
        }
        Ok(value)
    }

    /// Writes a value of any type: a narrow one with zeros above it, a wide one to a pair of registers.
    pub fn write(&mut self, destination: Destination, value: Value) -> Result {
        let bits = Type::integer(self.ty(value).bytes()).ok_or_else(|| self.unsupported())?;
        let value = self.bitcast(value, bits);
        if bits == Type::I64 {
            let high = self.high(value);
            self.write_word(destination, 1, high);
        }
        let low = self.unsigned(value, Type::I32);
        self.write_word(destination, 0, low);
        Ok(())
    }

    pub fn write_word(&mut self, Destination(register): Destination, index: u8, value: Value) {
        if let Some(var) = Var::register(following(register, index)) {
            self.set(var, value);
        }
    }

    /// Writes what `value` makes, unless the destination is `PT`.
    pub fn write_predicate(&mut self, destination: PredicateDestination, value: impl FnOnce(&mut Self) -> Value) {
        if let Some(var) = destination.0 {
            let value = value(self);
            self.set(var, value);
        }
    }

    /// What `destination` holds now.
    pub fn previous_word(&mut self, Destination(register): Destination, index: u8) -> Value {
        self.register_value(register, index)
    }

    /// Sets the condition codes as an instruction does that cannot carry. `chained` continues a wider result.
    pub fn set_flags(&mut self, result: Value, chained: bool) {
        let mut zero = self.compare_imm(recubin_ir::Comparison::EQ, result, 0);
        if chained {
            let lower = self.get(Var::ZERO);
            zero = self.and(zero, lower);
        }
        let (sign, clear) = (self.is_negative(result), self.bool(false));
        self.set(Var::ZERO, zero);
        self.set(Var::SIGN, sign);
        [Var::CARRY, Var::OVERFLOW].into_iter().for_each(|var| self.set(var, clear));
    }
}
