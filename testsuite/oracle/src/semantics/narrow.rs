//! `cvt` to and from the formats that only exist in conversions: the two of eight bits, and TF32.

use rustc_apfloat::ieee::{Double, Float8E4M3FN, Float8E5M2};
use rustc_apfloat::{Float, FloatConvert};

use super::{Eval, Format, Opcode, Round, eval};

/// None if the opcode names no such format.
pub fn meaning(opcode: &mut Opcode) -> Option<Eval> {
    match opcode.take_any(&["e4m3x2", "e5m2x2", "tf32"])? {
        "e4m3x2" => bytes::<Float8E4M3FN>(opcode),
        "e5m2x2" => bytes::<Float8E5M2>(opcode),
        _ => tensor_float(opcode),
    }
}

fn rectified(value: f64, relu: bool) -> f64 {
    if relu && value <= 0.0 { 0.0 } else { value }
}

/// Only a conversion to bytes has `.satfinite`.
fn bytes<Byte: FloatConvert<Double>>(opcode: &mut Opcode) -> Option<Eval>
where
    Double: FloatConvert<Byte>,
{
    let (ty, relu) = (opcode.ty().filter(|_| opcode.take("rn"))?, opcode.take("relu"));
    let format = Format::of(ty)?;
    let value = |byte: Byte| f64::from_bits(byte.convert(&mut false).value.to_bits() as u64);
    if !opcode.take("satfinite") {
        return Some(eval!(|latitude; a, _, _, _| {
            let widen = |bits: u64| {
                let value = rectified(value(Byte::from_bits((bits & 0xff).into())), relu);
                format.settle(format.write(value, Round::Nearest), latitude)
            };
            widen(a >> 8) << 16 | widen(a)
        }));
    }
    let largest = value(Byte::largest());
    let narrow = move |bits| match rectified(format.read(bits, false), relu).clamp(-largest, largest) {
        value if value.is_nan() => 0x7f,
        value => {
            FloatConvert::<Byte>::convert(Double::from_bits(value.to_bits().into()), &mut false).value.to_bits() as u64
        }
    };
    Some(if ty.packed { eval!(|a| narrow(a >> 16) << 8 | narrow(a)) } else { eval!(|a, b| narrow(a) << 8 | narrow(b)) })
}

/// A single with ten bits after the point.
fn tensor_float(opcode: &mut Opcode) -> Option<Eval> {
    let to_integer = match opcode.take_any(&["rna", "rn", "rz"])? {
        "rna" => f64::round,
        "rn" => f64::round_ties_even,
        _ => f64::trunc,
    };
    let (relu, limit) = (opcode.take("relu"), if opcode.take("satfinite") { 0x7f7f_e000 } else { 0x7f80_0000 });
    Some(eval!(|a| match rectified(Format::Single.read(a, false), relu) {
        value if value.is_nan() => 0x7fff_e000,
        value => {
            let unit = 2f64.powi(((a >> 23) as u8).max(1) as i32 - 137);
            let bits = Format::Single.write(to_integer(value / unit) * unit, Round::Nearest);
            bits & 1 << 31 | (bits & 0x7fff_ffff).min(limit)
        }
    }))
}
