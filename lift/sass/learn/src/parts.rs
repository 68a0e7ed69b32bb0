//! Takes nvdisasm's text apart into a shape, numbers and names, so that two readings can be compared part by part.

use recubin_sass::table::SCALES;
use recubin_sass::{
    Address, AddressWidth, Float, FloatFormat, Instruction, Modifier, Opcode, Operand, OperandKind, Predicate, Register,
};

use crate::Reading;

/// What an operand is, whatever its numbers and names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Shape {
    Register { uniform: bool },
    Predicate { uniform: bool },
    Barrier,
    Integer,
    Float,
    Scoreboards,
    Name,
    Constant { bound: bool, uniform: bool },
    Memory { width: AddressWidth, uniform: bool, described: bool },
    Handle { space: Modifier, uniform: bool },
}

/// Which of an operand's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Register,
    Uniform,
    Descriptor,
    Predicate,
    Integer,
    Float,
    /// A bank, a barrier or a set of scoreboards.
    Selector,
    Scale,
    Negate,
    Absolute,
    Invert,
    Reuse,
    Guard,
}

/// A number of an instruction: its operand and its role there.
pub(crate) type Place = (usize, Role);

pub(crate) const GUARD: Place = (usize::MAX, Role::Guard);

#[derive(Clone, Debug)]
pub(crate) struct Parts {
    /// The address of the word.
    pub address: u32,
    pub opcode: Opcode,
    pub uniform_guard: bool,
    pub shapes: Vec<Shape>,
    /// Instructions of one shape have the same places. A float is the bits of a double.
    pub numbers: Vec<(Place, i64)>,
    /// The modifiers, then the name and suffixes of each operand.
    pub names: Vec<Vec<&'static str>>,
}

impl Parts {
    pub fn of(reading: Option<&Reading>) -> Option<Self> {
        let reading = reading?;
        let instruction = Instruction::parse_with_new_names(&reading.text).ok()?;
        let (uniform_guard, guard) = predicate(instruction.guard.predicate);
        let mut parts = Self {
            address: reading.address,
            opcode: instruction.opcode,
            uniform_guard,
            shapes: Vec::new(),
            numbers: vec![(GUARD, guard | i64::from(instruction.guard.negated) << 3)],
            names: vec![instruction.modifiers.iter().map(|name| name.name()).collect()],
        };
        instruction.operands.iter().for_each(|operand| parts.add(operand));
        Some(parts)
    }

    /// Like [`Parts::of`], unless a field has a value that nvdisasm calls invalid.
    pub fn of_valid(reading: Option<&Reading>) -> Option<Self> {
        Self::of(reading.filter(|reading| reading.is_valid()))
    }

    pub fn has_shape_of(&self, other: &Self) -> bool {
        self.opcode == other.opcode && self.shapes == other.shapes
    }

    fn add(&mut self, operand: &Operand) {
        let index = self.shapes.len();
        let mut number = |role, value: i64| self.numbers.push(((index, role), value));
        let mut register = |role, register: Register| {
            let (Register::R(value) | Register::Uniform(value)) = register;
            number(role, value.into());
            matches!(register, Register::Uniform(_))
        };
        let mut names = Vec::new();
        let (shape, value) = match operand.kind {
            OperandKind::Register(value) => (Shape::Register { uniform: register(Role::Register, value) }, None),
            OperandKind::Predicate(value) => {
                let (uniform, value) = predicate(value);
                (Shape::Predicate { uniform }, Some((Role::Predicate, value)))
            }
            OperandKind::Barrier(value) => (Shape::Barrier, Some((Role::Selector, value.into()))),
            OperandKind::Scoreboards(value) => (Shape::Scoreboards, Some((Role::Selector, value.into()))),
            OperandKind::Integer(value) => (Shape::Integer, Some((Role::Integer, value))),
            OperandKind::Target(value) => (Shape::Integer, Some((Role::Integer, value.into()))),
            OperandKind::Float(value) => (Shape::Float, Some((Role::Float, value.value().to_bits().cast_signed()))),
            OperandKind::Special(name) => {
                names.push(name.name());
                (Shape::Name, None)
            }
            OperandKind::Word(name) => {
                names.push(name.name());
                (Shape::Name, None)
            }
            OperandKind::Constant { bank, index, offset } => {
                let uniform = register(Role::Register, index.unwrap_or(Register::RZ));
                number(Role::Selector, bank.into());
                (Shape::Constant { bound: false, uniform }, Some((Role::Integer, offset.into())))
            }
            OperandKind::BoundConstant { handle, index, offset } => {
                register(Role::Descriptor, handle);
                let uniform = register(Role::Register, index.unwrap_or(Register::RZ));
                (Shape::Constant { bound: true, uniform }, Some((Role::Integer, offset.into())))
            }
            OperandKind::Memory(Address { base, width, scale, uniform, descriptor, offset }) => {
                register(Role::Register, base);
                let uniform = uniform.is_some_and(|value| register(Role::Uniform, value));
                let described = descriptor.is_some_and(|value| register(Role::Descriptor, value));
                number(Role::Scale, SCALES.iter().position(|&known| known == scale).unwrap_or(SCALES.len()) as i64);
                (Shape::Memory { width, uniform, described }, Some((Role::Integer, offset.into())))
            }
            OperandKind::Handle { space, register: value, offset } => (
                Shape::Handle { space, uniform: register(Role::Register, value) },
                Some((Role::Integer, offset.into())),
            ),
        };
        let Operand { negate, absolute, invert, reuse, .. } = *operand;
        let flags = [(Role::Negate, negate), (Role::Absolute, absolute), (Role::Invert, invert), (Role::Reuse, reuse)];
        value
            .into_iter()
            .chain(flags.map(|(role, set)| (role, set.into())))
            .for_each(|(role, value)| number(role, value));
        names.extend(operand.suffixes.iter().map(|name| name.name()));
        self.shapes.push(shape);
        self.names.push(names);
    }
}

fn predicate(predicate: Predicate) -> (bool, i64) {
    let (Predicate::P(number) | Predicate::Uniform(number)) = predicate;
    (matches!(predicate, Predicate::Uniform(_)), number.into())
}

/// The bits in `format` of a number whose role is [`Role::Float`].
pub(crate) fn float_bits(number: i64, format: FloatFormat) -> i64 {
    Float::from_value(f64::from_bits(number.cast_unsigned())).to_bits(format).cast_signed()
}
