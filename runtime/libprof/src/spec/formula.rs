//! An expression over a call, in two parts: the values that the wrapper captures, and the arithmetic on them.

use super::types::Scalar;

/// A value that a wrapper gets from the call, as a word: an integer extended, or the bits of a double.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Read {
    Constant(i64),
    Argument(usize, Scalar),
    Result(Scalar),
    /// Through a pointer, at an offset. It is 0 for a null pointer or a negative offset.
    Load(Box<[Read; 2]>, Scalar),
    /// The product of an array's first elements, given the pointer and their count.
    Product(Box<[Read; 2]>, Scalar),
    /// That of a string.
    Length(Box<Read>),
    /// LLVM's `add`, `sub` or `mul`.
    Arithmetic(&'static str, Box<[Read; 2]>),
}

/// A read, and whether it is made after the call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Capture {
    pub read: Read,
    pub is_after: bool,
}

#[derive(Clone, Debug)]
pub enum Formula {
    Number(f64),
    /// By its place among the function's captures.
    Captured(usize, Scalar),
    Apply(fn(f64, f64) -> f64, Box<[Formula; 2]>),
    Choose(Box<[Formula; 3]>),
}

impl Read {
    pub fn scalar(&self) -> Scalar {
        match *self {
            Self::Argument(_, scalar) | Self::Result(scalar) | Self::Load(_, scalar) => scalar,
            _ => Scalar::Signed(8),
        }
    }

    pub fn needs_result(&self) -> bool {
        match self {
            Self::Constant(_) | Self::Argument(..) => false,
            Self::Result(_) => true,
            Self::Length(pointer) => pointer.needs_result(),
            Self::Load(parts, _) | Self::Product(parts, _) | Self::Arithmetic(_, parts) => {
                parts.iter().any(Self::needs_result)
            }
        }
    }
}

impl Formula {
    pub fn evaluate(&self, captured: &[u64]) -> f64 {
        match self {
            Self::Number(number) => *number,
            Self::Captured(place, Scalar::Signed(_)) => captured[*place].cast_signed() as f64,
            Self::Captured(place, Scalar::Unsigned(_)) => captured[*place] as f64,
            Self::Captured(place, _) => f64::from_bits(captured[*place]),
            Self::Apply(function, operands) => function(operands[0].evaluate(captured), operands[1].evaluate(captured)),
            Self::Choose(parts) => parts[if parts[0].evaluate(captured) != 0.0 { 1 } else { 2 }].evaluate(captured),
        }
    }
}
