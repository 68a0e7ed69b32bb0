//! Approximate instructions.
//!
//! The special-function unit is modelled as correctly rounded, flushing subnormals. Instructions that ptxas expands
//! around that unit are defined by their expansions (read off one-instruction kernels), so that a port which spells
//! an expansion out gets the same bits as the reference.

use std::f64::consts::PI;

use super::{Eval, Format, Latitude, Round, eval};
use crate::random::mix;

const TWO_24: f32 = 16_777_216.0;
/// Above this a reciprocal is subnormal.
const TWO_126: f32 = 1.0 / f32::MIN_POSITIVE;
/// Two units in the last place, which covers PTX's bound for each operation of the unit.
const ERROR: f64 = 2.0 * f32::EPSILON as f64;
const UPPER_WORD: u64 = !0 << 32;

pub fn meaning(name: &str, format: Format, full: bool, ftz: bool) -> Option<Eval> {
    match format {
        Format::Double => {
            let function: fn(f64) -> f64 = match (name, ftz) {
                ("rcp", true) => |x| on_upper_word(x, f64::recip),
                ("rsqrt", true) => |x| on_upper_word(x, rsqrt),
                ("rsqrt", false) => refined_rsqrt,
                _ => return None,
            };
            Some(eval!(|latitude; a, _, _, _| format.settle(function(f64::from_bits(a)).to_bits(), latitude)))
        }
        _ => {
            let function = single(name, full)?;
            Some(eval!(|latitude; a, b, _, _| {
                latitude.approximated.set(true);
                let result = function(latitude, format.read(a, ftz) as f32, format.read(b, ftz) as f32);
                format.settle(format.flush(format.write(result.into(), Round::Nearest), ftz), latitude)
            }))
        }
    }
}

fn single(name: &str, full: bool) -> Option<fn(&Latitude, f32, f32) -> f32> {
    Some(match name {
        "rcp" => |l, x, _| scaled_quotient(l, 1.0, x, true),
        "div" if full => |l, x, y| scaled_quotient(l, x, y, true),
        "div" => |l, x, y| scaled_quotient(l, x, y, false),
        "sqrt" => |l, x, _| on_any_magnitude(x, |x| unit(l, f64::sqrt, x, 0.0), |root| root / 4096.0),
        "rsqrt" => |l, x, _| on_any_magnitude(x, |x| unit(l, rsqrt, x, 0.0), |root| root * 4096.0),
        "lg2" => |l, x, _| on_any_magnitude(x, |x| unit(l, f64::log2, x, 1.0), |logarithm| logarithm - 24.0),
        "ex2" => {
            |l, x, _| if x < -126.0 { unit(l, f64::exp2, x * 0.5, 0.0).powi(2) } else { unit(l, f64::exp2, x, 0.0) }
        }
        // The argument is scaled to turns in single precision, so the error grows with it.
        "sin" => |l, x, _| unit(l, f64::sin, x, 2.0 * (f64::from(x).abs() / PI).max(1.0)),
        "cos" => |l, x, _| unit(l, f64::cos, x, 2.0 * (f64::from(x).abs() / PI).max(1.0)),
        "tanh" => |l, x, _| if x.is_subnormal() { x } else { unit(l, f64::tanh, x, 0.0) },
        _ => return None,
    })
}

fn rsqrt(x: f64) -> f64 {
    x.sqrt().recip()
}

/// One operation of the special-function unit. Its error is relative to the result, or to `floor` if that is larger.
fn unit(latitude: &Latitude, function: fn(f64) -> f64, x: f32, floor: f64) -> f32 {
    let exact = function(Format::Single.read(x.to_bits().into(), true));
    let direction = match latitude.drift {
        0 => 0.0,
        1 => 1.0,
        2 => -1.0,
        seed => (mix(seed, exact.to_bits()) & 2) as f64 - 1.0,
    };
    let error = direction * ERROR * exact.abs().max(floor);
    let result = if error.is_normal() { exact + error } else { exact } as f32;
    if result.is_subnormal() { 0f32.copysign(result) } else { result }
}

fn on_any_magnitude(x: f32, function: impl Fn(f32) -> f32, undo_scaling: fn(f32) -> f32) -> f32 {
    if x.abs() < f32::MIN_POSITIVE { undo_scaling(function(x * TWO_24)) } else { function(x) }
}

fn scaled_quotient(latitude: &Latitude, x: f32, y: f32, full_range: bool) -> f32 {
    let scale = match y.abs() {
        magnitude if magnitude < f32::MIN_POSITIVE => TWO_24,
        magnitude if magnitude > TWO_126 && full_range => 0.25,
        _ => 1.0,
    };
    unit(latitude, f64::recip, y * scale, 0.0) * (x * scale)
}

fn on_upper_word(x: f64, function: fn(f64) -> f64) -> f64 {
    let result = function(Format::Double.read(x.to_bits() & UPPER_WORD, true));
    if result.is_nan() { result } else { Format::Double.read((result.to_bits() + (1 << 31)) & UPPER_WORD, true) }
}

fn refined_rsqrt(x: f64) -> f64 {
    if !(x > 0.0 && x.is_finite()) {
        rsqrt(x)
    } else if x.is_subnormal() {
        refined_rsqrt(x * 2f64.powi(54)) * 2f64.powi(27)
    } else {
        let seed = on_upper_word(x, rsqrt);
        let error = x.mul_add(-(seed * seed), 1.0);
        error.mul_add(0.375, 0.5).mul_add(seed * error, seed)
    }
}
