//! The SIMD video instructions, with their default operand selectors.

use super::compare::Relation;
use super::{Eval, Opcode, Width, eval};

pub fn meaning(opcode: &mut Opcode) -> Option<Eval> {
    let (name, bits) = match (opcode.name.strip_suffix('2'), opcode.name.strip_suffix('4')) {
        (Some(name), _) => (name, 16),
        (_, name) => (name?, 8),
    };
    let [.., left, right] = opcode.types[..] else { return None };
    let [result, left, right] = [opcode.types[0], left, right].map(|ty| Width::new(bits, ty.is_signed()));
    let operation: Box<dyn Fn(i128, i128) -> i128 + Send + Sync> = match name {
        "vadd" => Box::new(|a, b| a + b),
        "vsub" => Box::new(|a, b| a - b),
        "vavrg" => Box::new(|a, b| (a + b + i128::from(a + b >= 0)) >> 1),
        "vabsdiff" => Box::new(|a, b| (a - b).abs()),
        "vmin" => Box::new(i128::min),
        "vmax" => Box::new(i128::max),
        "vset" => {
            let relation = opcode.take_with(Relation::from_name)?;
            Box::new(move |a, b| relation.holds(Some(a.cmp(&b))).into())
        }
        _ => return None,
    };
    let (saturate, accumulate) = (opcode.take("sat"), opcode.take("add"));
    Some(eval!(|a, b, c| (0..32).step_by(bits as usize).fold(if accumulate { c } else { 0 }, |total, shift| {
        let value = operation(left.value(a >> shift), right.value(b >> shift));
        let value = if saturate { result.saturate(value) } else { value as u64 };
        if accumulate { total.wrapping_add(value) } else { total | (value & result.mask) << shift }
    })))
}
