//! The types of values, and the address spaces.

/// Where a pointer points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Generic,
    Global,
    Shared,
    Constant,
    Local,
    /// A kernel's parameters.
    Parameter,
}

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    /// The type of an effect, whose results are read with [`Op::Result`](crate::Op::Result).
    Effect,
    Bool,
    I8,
    I16,
    I32,
    I64,
    F16,
    F32,
    F64,
    /// Two `F16` lanes, the first in the low half.
    F16x2,
    Ptr(Space),
}

impl Type {
    /// The size in bits.
    pub const fn bits(self) -> u32 {
        match self {
            Self::Effect => 0,
            Self::Bool => 1,
            Self::I8 => 8,
            Self::I16 | Self::F16 => 16,
            Self::I32 | Self::F32 | Self::F16x2 => 32,
            Self::I64 | Self::F64 | Self::Ptr(_) => 64,
        }
    }

    /// The size in memory.
    pub const fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// All of the type's bits set.
    pub const fn mask(self) -> u64 {
        match self.bits() {
            0 => 0,
            bits => u64::MAX >> (64 - bits),
        }
    }

    /// The sign bit of each lane.
    pub const fn sign_bits(self) -> u64 {
        if matches!(self, Self::F16x2) { 0x8000_8000 } else { self.mask() ^ self.mask() >> 1 }
    }

    /// The bits of the number one, in each lane.
    pub const fn one(self) -> u64 {
        match self {
            Self::F16 => 0x3c00,
            Self::F16x2 => 0x3c00_3c00,
            Self::F32 => 1.0_f32.to_bits() as u64,
            Self::F64 => 1.0_f64.to_bits(),
            _ => 1,
        }
    }

    /// `bits` read as a signed number of this type.
    pub const fn signed(self, bits: u64) -> i64 {
        let unused = 64 - self.bits();
        ((bits << unused) as i64) >> unused
    }

    /// The integer type of so many bytes.
    pub const fn integer(bytes: u32) -> Option<Self> {
        match bytes {
            1 => Some(Self::I8),
            2 => Some(Self::I16),
            4 => Some(Self::I32),
            8 => Some(Self::I64),
            _ => None,
        }
    }

    /// Whether integer operations apply, which they do to `Bool`.
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::Bool | Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64 | Self::F16x2)
    }

    pub const fn is_pointer(self) -> bool {
        matches!(self, Self::Ptr(_))
    }
}
