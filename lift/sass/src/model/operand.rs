//! Operands and their parts.

use std::ops::Deref;

use super::{AddressWidth, Float, Modifier, SpecialRegister};

/// A 32-bit register. Number 255 reads as zero and discards writes in either file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Register {
    R(u8),
    Uniform(u8),
}

impl Register {
    pub const RZ: Self = Self::R(255);
    pub const URZ: Self = Self::Uniform(255);

    pub fn is_zero(self) -> bool {
        matches!(self, Self::RZ | Self::URZ)
    }
}

/// A predicate register. Number 7 reads as true and discards writes in either file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Predicate {
    P(u8),
    Uniform(u8),
}

impl Predicate {
    pub const PT: Self = Self::P(7);
    pub const UPT: Self = Self::Uniform(7);

    pub fn is_true(self) -> bool {
        matches!(self, Self::PT | Self::UPT)
    }
}

/// One operand with its decorations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    pub kind: OperandKind,
    /// `-x`. On a number this and the next two are printed as `.NEG`, `.ABS` and `.INV`.
    pub negate: bool,
    /// `|x|`
    pub absolute: bool,
    /// `~x`, or `!P` on a predicate.
    pub invert: bool,
    /// `.reuse`, a hint to the operand cache.
    pub reuse: bool,
    /// `.CC`, `.H1`, `.H0_H0` and the like.
    pub suffixes: Suffixes,
}

impl From<OperandKind> for Operand {
    fn from(kind: OperandKind) -> Self {
        Self { kind, negate: false, absolute: false, invert: false, reuse: false, suffixes: Suffixes::NONE }
    }
}

/// What an operand names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OperandKind {
    Register(Register),
    Predicate(Predicate),
    /// A convergence barrier, `B0` to `B15`.
    Barrier(u8),
    Special(SpecialRegister),
    /// An integer as printed, so it may be negative.
    Integer(i64),
    /// A floating-point immediate. The parser gives one for every decimal number.
    Float(Float),
    /// The offset in the section that a branch goes to. The parser gives `Integer` for these.
    Target(u32),
    /// `c[bank][index+offset]`. Only `c[bank][RZ]` has a zero register for its index.
    Constant {
        bank: u8,
        index: Option<Register>,
        offset: i32,
    },
    /// `cx[handle][index+offset]`: a constant buffer named by a pair of uniform registers.
    BoundConstant {
        handle: Register,
        index: Option<Register>,
        offset: i32,
    },
    Memory(Address),
    /// `gdesc[UR4]`, `tmem[UR6+0x10]`: a descriptor or a place outside ordinary memory, held in a register.
    Handle {
        space: Modifier,
        register: Register,
        offset: i32,
    },
    /// `{2,0}`: the scoreboards that `DEPBAR` waits for, one bit each.
    Scoreboards(u8),
    /// A bare name: `PR`, `CC`, `SB0`, `2D`.
    Word(Modifier),
}

/// `desc[descriptor][base.width.Xscale+uniform+offset]`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// `RZ` where none is printed.
    pub base: Register,
    pub width: AddressWidth,
    /// What `base` is multiplied by: 1, 4, 8 or 16.
    pub scale: u8,
    pub uniform: Option<Register>,
    /// The cache policy, where the listing shows it.
    pub descriptor: Option<Register>,
    pub offset: i32,
}

impl Default for Address {
    fn default() -> Self {
        Self {
            base: Register::RZ,
            width: AddressWidth::Unspecified,
            scale: 1,
            uniform: None,
            descriptor: None,
            offset: 0,
        }
    }
}

/// Up to two names after an operand. Dereferences to a slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Suffixes {
    names: [Modifier; 2],
    len: u8,
}

impl Suffixes {
    pub const NONE: Self = Self { names: [Modifier(0); 2], len: 0 };

    /// These suffixes and one more, or `None` if there is no room.
    #[must_use]
    pub fn with(mut self, name: Modifier) -> Option<Self> {
        *self.names.get_mut(usize::from(self.len))? = name;
        self.len += 1;
        Some(self)
    }
}

impl Deref for Suffixes {
    type Target = [Modifier];

    fn deref(&self) -> &[Modifier] {
        &self.names[..usize::from(self.len)]
    }
}
