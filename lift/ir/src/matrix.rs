//! The operations of tensor cores, and the copies that feed them.
//!
//! A *fragment* is the part of a matrix that one lane holds, as a list of values. Which lane holds which element is as
//! the PTX manual has it for `mma`, `ldmatrix` and `movmatrix`.

use crate::{Rounding, Type};

/// What all 32 lanes of a warp do together, at the same place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatrixOp {
    /// `(a..., b..., c...)`, and then `(metadata, selector)` if it is sparse: the fragment of `a * b + c`.
    Multiply(Product),
    /// `(row)`, a shared pointer: one word of each tile. Lanes `8i` to `8i + 7` point to the rows of tile `i`.
    Load(Tiles),
    /// `(row, words...)`.
    Store(Tiles),
    /// `(word)` of one tile: the word of its transpose.
    Transpose,
}

/// One, two or four matrices of 8 by 8 elements of 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiles {
    pub count: u8,
    pub transposed: bool,
}

/// The type of a matrix's elements. The names are PTX's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Element {
    B1,
    S4,
    U4,
    S8,
    U8,
    S32,
    E4M3,
    E5M2,
    F16,
    BF16,
    /// An `F32` of which only the upper 19 bits count.
    TF32,
    F32,
    F64,
}

impl Element {
    pub const fn bits(self) -> u32 {
        match self {
            Self::B1 => 1,
            Self::S4 | Self::U4 => 4,
            Self::S8 | Self::U8 | Self::E4M3 | Self::E5M2 => 8,
            Self::F16 | Self::BF16 => 16,
            Self::S32 | Self::TF32 | Self::F32 => 32,
            Self::F64 => 64,
        }
    }

    /// The type of the values of a fragment.
    pub const fn holder(self) -> Type {
        match self {
            Self::F16 => Type::F16x2,
            Self::F32 => Type::F32,
            Self::F64 => Type::F64,
            _ => Type::I32,
        }
    }

    /// How many elements each of those values holds.
    pub const fn per_value(self) -> u32 {
        self.holder().bits() / self.bits()
    }
}

/// A product of a matrix of `rows` by `depth` elements with one of `depth` by 8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    pub rows: u8,
    pub depth: u16,
    pub a: Element,
    pub b: Element,
    pub c: Element,
    /// Of the result.
    pub d: Element,
    /// Whether half of `a` is zero, and left out of its fragment.
    pub sparse: bool,
    pub form: Form,
}

/// How a [`Product`] differs from the usual one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// Integers wrap, bits are multiplied by `And`, and `F64` rounds to nearest.
    Plain,
    Saturating,
    /// Bits are multiplied by `Xor`.
    Xor,
    /// `F64` rounds in a direction.
    Rounded(Rounding),
    /// Volta's: four products at once, each by eight lanes. A lane holds a row of each factor so marked, or a column.
    Quads {
        a_by_rows: bool,
        b_by_rows: bool,
    },
}

impl Product {
    /// How many values the fragments of `a`, `b`, `c` and the result have.
    pub fn sizes(self) -> [usize; 4] {
        let (rows, depth) = (u32::from(self.rows), u32::from(self.depth));
        let lanes = if matches!(self.form, Form::Quads { .. }) { 8 } else { 32 };
        let stored = (rows * depth) >> u32::from(self.sparse);
        let matrices = [(stored, self.a), (depth * 8, self.b), (rows * 8, self.c), (rows * 8, self.d)];
        matrices.map(|(elements, element)| (elements / lanes / element.per_value()) as usize)
    }

    /// Whether PTX has this product.
    pub fn exists(self) -> bool {
        use {Element::*, Form::*};
        let Self { rows, depth, a, b, c, d, sparse, form } = self;
        let has_types = match (a, b, c, d, form) {
            (F16, F16, F16 | F32, F32, Quads { .. }) | (F16, F16, F16, F16, Quads { .. }) => {
                return (rows, depth, sparse) == (8, 4, false);
            }
            (F64, F64, F64, F64, Plain | Rounded(Rounding::Zero | Rounding::Down | Rounding::Up)) => {
                return !sparse && matches!((rows, depth), (8, 4) | (16, 4 | 8 | 16));
            }
            (E4M3 | E5M2, E4M3 | E5M2, ..) if sparse => (c, d, form, depth) == (F32, F32, Plain, 64),
            (F16, F16, F16 | F32, _, Plain) | (E4M3 | E5M2, E4M3 | E5M2, F16 | F32, _, Plain) => c == d,
            (BF16 | TF32, _, F32, F32, Plain) => a == b,
            (S8 | U8, S8 | U8, S32, S32, Plain | Saturating) | (S4 | U4, S4 | U4, S32, S32, Plain | Saturating) => true,
            (B1, B1, S32, S32, Plain | Xor) => !sparse,
            _ => false,
        };
        let bits = (u32::from(depth) * a.bits()) >> u32::from(sparse);
        has_types && (matches!((rows, bits), (16, 128 | 256)) || (rows, bits, d, sparse) == (8, 128, S32, false))
    }
}

/// A thread's copies between global and shared memory, which go on while it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AsyncOp {
    /// `(to, from)` or `(to, from, present)`: only that many bytes are read, and the rest are zeros.
    Copy(AsyncCopy),
    /// Makes one group of the copies that are in none.
    Commit,
    /// Waits for all groups but this many of the latest.
    Wait(u8),
    /// `(to, from, bytes)`: a bulk copy from shared to global memory, for which the thread waits.
    WriteBack,
    /// Orders the thread's accesses with those of bulk copies.
    Fence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AsyncCopy {
    /// 4, 8 or 16. Both places are aligned to it.
    pub bytes: u8,
    /// A hint: whether to go round the first cache.
    pub bypasses: bool,
    /// A hint: how many bytes to bring into the second.
    pub prefetch: Option<u16>,
}

/// On PTX's `mbarrier`: eight bytes of shared memory that count a block's arrivals, and the bytes that its copies owe.
/// A *phase* ends when both are done. The first argument points to the barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PhaseOp {
    /// `(barrier, count)`: each phase is to have that many arrivals.
    Start,
    /// `(barrier)`: its place is ordinary memory again.
    End,
    /// `(barrier, count)`: an `I64` whose top bit is the parity of the phase. Dropped arrivals leave later phases too.
    Arrive { drops: bool },
    /// `(barrier, bytes)`.
    Expect,
    /// `(barrier, bytes)`.
    Complete,
    /// `(barrier, parity)`: whether the last phase of that parity has ended.
    Test { may_wait: bool },
    /// `(barrier)`: arrives once the thread's copies are done. Unless it `counts`, it first asks for one more arrival.
    AfterCopies { counts: bool },
    /// `(barrier, to, from, bytes)`: copies from global memory, and then completes that many bytes.
    Fetch,
    /// `(barrier)`: Ampere's arrival, on two words that its code also reads and writes as they are: the old `I64`.
    ArriveInPlace,
}
