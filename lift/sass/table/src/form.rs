//! A compiled table. It holds no pointers, so the ones that ship are plain read-only data.

use std::borrow::Cow;
use std::ops::Range;

use crate::Field;

/// How instructions and their scheduling fields are laid out in a code section.
///
/// A table sees every instruction as a 128-bit word with the scheduling fields from bit 105 on, where Volta has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// 64-bit instructions, with a control word before every seven.
    Kepler,
    /// 64-bit instructions, with a control word before every three.
    Maxwell,
    /// 128-bit instructions.
    Volta,
}

impl Layout {
    /// The bits that the index goes by.
    pub const fn key(self) -> Field {
        match self {
            Self::Kepler | Self::Maxwell => Field::run(52, 12),
            Self::Volta => Field::run(0, 12),
        }
    }
}

/// Stall count, yield flag, scoreboards and wait mask, which every form has.
pub const SCHEDULE: Field = Field::run(105, 17);

/// Stands for an absent flag: no form allows this bit to be set.
pub const NO_BIT: u8 = 127;

/// Every encoding of one family of GPUs.
#[derive(Clone, Debug)]
pub struct Table {
    pub layout: Layout,
    /// The architectures covered. Bit `n` of [`Form::architectures`] stands for the `n`th.
    pub architectures: Cow<'static, [u32]>,
    /// The architecture whose table, among those that ship, reads the words that this one has no form for.
    pub extends: Option<u32>,
    /// For each value of the key, where its forms start in `candidates`; then the end.
    pub index: Cow<'static, [u32]>,
    /// Indices of `forms`, in the order in which they are tried.
    pub candidates: Cow<'static, [u16]>,
    pub forms: Cow<'static, [Form]>,
    /// Indices of `choices` and of `operands`, which the spans of a form point at.
    pub lists: Cow<'static, [u16]>,
    pub choices: Cow<'static, [Choice]>,
    pub operands: Cow<'static, [OperandRule]>,
    pub entries: Cow<'static, [Entry]>,
}

/// One way through the alternatives of a row.
#[derive(Clone, Copy, Debug)]
pub struct Form {
    /// Every bit that is not in a field. A word of this form has `word & mask == value`.
    pub mask: u128,
    pub value: u128,
    pub architectures: u32,
    /// `None` where the form marks words as illegal.
    pub opcode: Option<u16>,
    /// Unless it is empty, exactly one bit of this field must be set.
    pub one_hot: Field,
    /// Bits that mean something but are not printed.
    pub hidden: u128,
    pub guard: Option<GuardRule>,
    pub modifiers: Span,
    pub operands: Span,
}

/// The start and length of a part of [`Table::lists`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub u32, pub u8);

impl Span {
    #[inline]
    pub fn range(self) -> Range<usize> {
        self.0 as usize..self.0 as usize + usize::from(self.1)
    }
}

/// The position of a guard's three bits and its negation, and whether it is a uniform predicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuardRule(pub u8, pub bool);

/// A field that picks names, and the index in [`Table::entries`] of the entry for its value 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Choice(pub Field, pub u32);

impl Choice {
    /// Always picks no names.
    pub const NOTHING: Self = Self(Field::EMPTY, 0);
}

/// The names that one value of a field stands for, and their count; a count past the end marks an illegal value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Entry(pub [u16; 4], pub u8);

impl Entry {
    pub const ILLEGAL: Self = Self([0; 4], u8::MAX);

    #[inline]
    pub fn names(&self) -> Option<&[u16]> {
        self.0.get(..usize::from(self.1))
    }
}

/// Where one operand is. The flags are bit positions, or [`NO_BIT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OperandRule {
    pub source: Source,
    pub negate: u8,
    pub absolute: u8,
    pub invert: u8,
    pub reuse: u8,
    pub suffixes: [Choice; 2],
}

/// The kind of an operand, and its fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Register(RegisterRule),
    Predicate {
        field: Field,
        uniform: bool,
    },
    Barrier(Field),
    Integer(Field),
    Float(Field, FloatFormat),
    /// An offset from the next instruction.
    Target(Field),
    Scoreboards(Field),
    Word(Choice),
    Special(Choice),
    Constant {
        bank: Field,
        index: Option<RegisterRule>,
        offset: Field,
    },
    BoundConstant {
        handle: RegisterRule,
        index: Option<RegisterRule>,
        offset: Field,
    },
    Memory(AddressRule),
    /// `space[register+offset]`, where the space is a modifier's number.
    Handle {
        space: u16,
        register: RegisterRule,
        offset: Field,
    },
}

/// A register number. All ones is the zero register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RegisterRule {
    pub at: u8,
    pub width: u8,
    pub uniform: bool,
    /// Added to the number, for an operand that must follow another in the register file.
    pub plus: u8,
}

impl RegisterRule {
    #[inline]
    pub fn field(self) -> Field {
        Field::run(self.at.into(), self.width.into())
    }
}

/// The parts of a memory address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AddressRule {
    pub base: Option<RegisterRule>,
    pub width: AddressWidth,
    /// Picks among [`SCALES`].
    pub scale: Field,
    pub uniform: Option<RegisterRule>,
    pub descriptor: Option<RegisterRule>,
    pub offset: Field,
}

/// What a base register can be multiplied by.
pub const SCALES: [u8; 4] = [1, 4, 8, 16];

/// How the base register of an address is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AddressWidth {
    /// The instruction decides: a pair under `.E`, otherwise one register.
    Unspecified,
    /// `.64`: a pair.
    U64,
    /// `.U32`: one register, extended with zeros.
    U32,
}

/// The binary format of a floating-point immediate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FloatFormat {
    F16,
    BF16,
    F32,
    F64,
}

impl FloatFormat {
    /// The widths of the exponent and of the fraction.
    pub const fn widths(self) -> (u32, u32) {
        match self {
            Self::F16 => (5, 10),
            Self::BF16 => (8, 7),
            Self::F32 => (8, 23),
            Self::F64 => (11, 52),
        }
    }

    /// The width of a whole number.
    pub const fn width(self) -> u32 {
        1 + self.widths().0 + self.widths().1
    }
}
