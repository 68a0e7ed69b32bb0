//! Operations on the float formats that have no [`Type`](crate::Type). Their operands and results are all words.

use crate::Rounding;

/// A format of which a word holds two numbers, the first in the lower bits, or one for `Tf32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NarrowFormat {
    F16,
    Bf16,
    E4M3,
    E5M2,
    Tf32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Narrow {
    /// `(a, b, c)`, in `Bf16` and to nearest.
    BrainFma,
    /// `(a, b)`: as [`Op::FMin`](crate::Op::FMin) and `FMax` in a 16-bit format, but a NaN may win.
    Extreme { format: NarrowFormat, maximum: bool, nan_wins: bool },
    /// `(upper, lower)`, or one for `Tf32`: the bits of singles, rounded. With `relu` a negative number gives +0, and
    /// with `finite` a magnitude stops at the largest finite one, as it must in the 8-bit formats.
    Pack { format: NarrowFormat, rounding: Rounding, relu: bool, finite: bool },
    /// `(x)`: the two `E4M3` in its low half, as `F16`.
    WidenE4M3,
}
