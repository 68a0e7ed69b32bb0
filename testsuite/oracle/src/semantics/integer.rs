//! Integer arithmetic.

use super::{Eval, Opcode, Type, Width, eval};

pub fn meaning(opcode: &mut Opcode, ty: Type) -> Option<Eval> {
    let (name, w) = (opcode.name, ty.width());
    Some(match name {
        "add" if opcode.take("sat") => eval!(|a, b| w.saturate(w.value(a) + w.value(b))),
        "sub" if opcode.take("sat") => eval!(|a, b| w.saturate(w.value(a) - w.value(b))),
        "add" => eval!(|a, b| a.wrapping_add(b)),
        "sub" => eval!(|a, b| a.wrapping_sub(b)),
        "neg" => eval!(|a| a.wrapping_neg()),
        "abs" => eval!(|a| w.value(a).unsigned_abs() as u64),
        "min" if opcode.take("relu") => eval!(|a, b| w.value(a).min(w.value(b)).max(0) as u64),
        "max" if opcode.take("relu") => eval!(|a, b| w.value(a).max(w.value(b)).max(0) as u64),
        "min" => eval!(|a, b| if w.key(a) < w.key(b) { a } else { b }),
        "max" => eval!(|a, b| if w.key(a) > w.key(b) { a } else { b }),
        "sad" => eval!(|a, b, c| c.wrapping_add(w.key(a).abs_diff(w.key(b)))),
        // An absent source reads as zero, which makes `mul` a `mad`.
        "mul" | "mad" => match opcode.take_any(&["lo", "hi", "wide"])? {
            "lo" => eval!(|a, b, c| a.wrapping_mul(b).wrapping_add(c)),
            "wide" => eval!(|a, b, c| w.extend(a).wrapping_mul(w.extend(b)).wrapping_add(c)),
            _ if opcode.take("sat") => eval!(|a, b, c| w.saturate(w.value(high(w, ty.bits, a, b)) + w.value(c))),
            _ => eval!(|a, b, c| high(w, ty.bits, a, b).wrapping_add(c)),
        },
        "mul24" | "mad24" => {
            let narrow = Width::new(24, ty.is_signed());
            let shift = if opcode.take_any(&["lo", "hi"])? == "hi" { 16 } else { 0 };
            eval!(|a, b, c| (narrow.extend(a).wrapping_mul(narrow.extend(b)) >> shift).wrapping_add(c))
        }
        "div" => divide(ty, i64::wrapping_div, |a, b| a / b),
        "rem" => divide(ty, i64::wrapping_rem, |a, b| a % b),
        "dp4a" => dot_product(opcode, 8, 0)?,
        "dp2a" => {
            let first = if opcode.take_any(&["lo", "hi"])? == "hi" { 2 } else { 0 };
            dot_product(opcode, 16, first)?
        }
        _ => return None,
    })
}

fn high(w: Width, bits: u32, a: u64, b: u64) -> u64 {
    (w.value(a).wrapping_mul(w.value(b)) >> bits) as u64
}

fn divide(ty: Type, signed: fn(i64, i64) -> i64, unsigned: fn(u64, u64) -> u64) -> Eval {
    let w = ty.width();
    eval!(|latitude; a, b, _, _| match (w.extend(a), w.extend(b)) {
        (a, 0) => latitude.junk(a),
        (a, b) if ty.is_signed() => signed(a as i64, b as i64) as u64,
        (a, b) => unsigned(a, b),
    })
}

/// Multiplies the `bits`-wide elements of `a` by the bytes of `b` from byte `first` on, and adds them to `c`.
fn dot_product(opcode: &Opcode, bits: u32, first: u32) -> Option<Eval> {
    let [left, right] = opcode.types[..] else { return None };
    let (left, right) = (Width::new(bits, left.is_signed()), Width::new(8, right.is_signed()));
    Some(eval!(|a, b, c| (0..32 / bits).fold(c, |sum, i| {
        sum.wrapping_add(left.extend(a >> (i * bits)).wrapping_mul(right.extend(b >> ((first + i) * 8))))
    })))
}

/// The result of an extended-precision instruction, or with `flag` its carry out. The fourth source is the carry in.
pub fn with_carry(opcode: &mut Opcode, flag: bool) -> Option<Eval> {
    let ty = opcode.ty()?;
    let (w, bits) = (ty.width(), ty.bits);
    let unsigned = move |value: u64| i128::from(value & w.mask);
    let part = move |total: i128| if flag { (total >> bits) as u64 & 1 } else { total as u64 };
    Some(match opcode.name {
        "add" | "addc" => eval!(|_; a, b, _, carry| part(unsigned(a) + unsigned(b) + i128::from(carry & 1))),
        "sub" | "subc" => eval!(|_; a, b, _, borrow| part(unsigned(a) - unsigned(b) - i128::from(borrow & 1))),
        "mad" | "madc" => {
            let upper = opcode.take_any(&["lo", "hi"])? == "hi";
            eval!(|_; a, b, c, carry| {
                let product = if upper { high(w, bits, a, b) } else { a.wrapping_mul(b) };
                part(unsigned(product) + unsigned(c) + i128::from(carry & 1))
            })
        }
        _ => return None,
    })
}
