//! The video instructions. Those on two or four lanes have their default operand selectors.

use super::compare::Relation;
use super::{Eval, Opcode, Width, eval};

pub fn meaning(opcode: &mut Opcode) -> Option<Eval> {
    let (name, bits) = match (opcode.name.strip_suffix('2'), opcode.name.strip_suffix('4')) {
        (Some(name), _) => (name, 16),
        (_, name) => (name?, 8),
    };
    let [.., left, right] = opcode.types[..] else { return None };
    let [result, left, right] = [opcode.types[0], left, right].map(|ty| Width::new(bits, ty.is_signed()));
    let operation = operation(name, opcode)?;
    let (saturate, accumulate) = (opcode.take("sat"), opcode.take("add"));
    Some(eval!(|a, b, c| (0..32).step_by(bits as usize).fold(if accumulate { c } else { 0 }, |total, shift| {
        let value = operation(left.value(a >> shift), right.value(b >> shift));
        let value = if saturate { result.saturate(value) } else { value as u64 };
        if accumulate { total.wrapping_add(value) } else { total | (value & result.mask) << shift }
    })))
}

fn operation(name: &str, opcode: &mut Opcode) -> Option<Box<dyn Fn(i128, i128) -> i128 + Send + Sync>> {
    Some(match name {
        "vadd" => Box::new(|a, b| a + b),
        "vsub" => Box::new(|a, b| a - b),
        "vavrg" => Box::new(|a, b| (a + b + i128::from(a + b >= 0)) >> 1),
        "vabsdiff" => Box::new(|a, b| (a - b).abs()),
        "vmin" => Box::new(i128::min),
        "vmax" => Box::new(i128::max),
        "vmad" => Box::new(|a, b| a * b),
        "vshl" | "vshr" => {
            let (left, wraps) = (name == "vshl", opcode.take_any(&["clamp", "wrap"])? == "wrap");
            Box::new(move |a, b| {
                let count = if wraps { b & 31 } else { b.min(32) };
                if left { a << count } else { a >> count }
            })
        }
        "vset" => {
            let relation = opcode.take_with(Relation::from_name)?;
            Box::new(move |a, b| relation.holds(Some(a.cmp(&b))).into())
        }
        _ => return None,
    })
}

/// An instruction on one lane. `parts` are the offsets and widths that the result and the two sources select.
pub fn scalar(opcode: &mut Opcode, parts: [(u32, u32); 3]) -> Option<Eval> {
    let [.., left, right] = opcode.types[..] else { return None };
    let (name, is_signed) = (opcode.name, opcode.types.len() == 3 && opcode.types[0].is_signed());
    let [result, left, right] = [(0, is_signed), (1, left.is_signed()), (2, right.is_signed())]
        .map(|(at, signed)| Width::new(parts[at].1, signed));
    let (operation, saturate) = (operation(name, opcode)?, name != "vmad" && opcode.take("sat"));
    let second = if name == "vmad" { Some("add") } else { opcode.take_any(&["add", "min", "max"]) };
    let second: Option<fn(i128, i128) -> i128> = second.map(|name| match name {
        "add" => |a, b| a + b,
        "min" => i128::min,
        _ => i128::max,
    });
    Some(eval!(|a, b, c| {
        let value = operation(left.value(a >> parts[1].0), right.value(b >> parts[2].0));
        let value = if saturate { result.value(result.saturate(value)) } else { value };
        match second {
            Some(second) => second(value, Width::new(32, is_signed).value(c)) as u64,
            None => (value as u64 & result.mask) << parts[0].0 | c & !(result.mask << parts[0].0),
        }
    }))
}
