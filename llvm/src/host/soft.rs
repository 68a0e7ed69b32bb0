//! Double precision with directed rounding, in software.

use rustc_apfloat::ieee::{Double, Quad};
use rustc_apfloat::{Float, FloatConvert, Round};

/// The roundings, as the names of intrinsics have them.
pub const ROUNDINGS: [(&str, Round); 4] = [
    ("rn", Round::NearestTiesToEven),
    ("rz", Round::TowardZero),
    ("rm", Round::TowardNegative),
    ("rp", Round::TowardPositive),
];

#[repr(u32)]
#[derive(Clone, Copy)]
pub enum Operation {
    Add,
    Multiply,
    Divide,
    Fma,
    Sqrt,
    /// Of an `i64`.
    FromSigned,
    /// Of a `u64`.
    FromUnsigned,
}

/// What compiled code calls. `rounding` counts in [`ROUNDINGS`].
pub extern "C" fn compute(operation: Operation, rounding: u32, a: u64, b: u64, c: u64) -> u64 {
    let (round, [x, y, z]) = (ROUNDINGS[rounding as usize].1, [a, b, c].map(|bits| Double::from_bits(bits.into())));
    let result = match operation {
        Operation::Add => x.add_r(y, round),
        Operation::Multiply => x.mul_r(y, round),
        Operation::Divide => x.div_r(y, round),
        Operation::Fma => x.mul_add_r(y, z, round),
        Operation::Sqrt => return square_root(f64::from_bits(a), round).to_bits(),
        Operation::FromSigned => Double::from_i128_r(a.cast_signed().into(), round),
        Operation::FromUnsigned => Double::from_u128_r(a.into(), round),
    };
    result.value.to_bits() as u64
}

/// The square of the nearest root is exact in quadruple precision, and shows on which side that root lies.
fn square_root(x: f64, round: Round) -> f64 {
    let widen = |x: f64| -> Quad { Double::from_bits(x.to_bits().into()).convert(&mut false).value };
    let root = x.sqrt();
    let square = (widen(root) * widen(root)).value;
    match round {
        Round::TowardPositive if square < widen(x) => root.next_up(),
        Round::TowardZero | Round::TowardNegative if square > widen(x) => root.next_down(),
        _ => root,
    }
}
