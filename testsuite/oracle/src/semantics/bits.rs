//! Logic, shifts, bit fields and byte permutation.

use super::{Eval, Opcode, Type, Width, eval};

pub fn meaning(opcode: &mut Opcode, ty: Type) -> Option<Eval> {
    let (w, bits) = (ty.width(), ty.bits);
    Some(match opcode.name {
        "and" => eval!(|a, b| a & b),
        "or" => eval!(|a, b| a | b),
        "xor" => eval!(|a, b| a ^ b),
        "not" => eval!(|a| !a),
        "cnot" => eval!(|a| u64::from(a & w.mask == 0)),
        "lop3" => eval!(|_; a, b, c, table| lookup(a, b, c, table)),
        "shl" => eval!(|a, b| a.unbounded_shl(b as u32)),
        "shr" if ty.is_signed() => eval!(|a, b| (w.extend(a) as i64).unbounded_shr(b as u32) as u64),
        "shr" => eval!(|a, b| (a & w.mask).unbounded_shr(b as u32)),
        "shf" => {
            let left = opcode.take_any(&["l", "r"])? == "l";
            let amount = amount(opcode)?;
            eval!(|a, b, c| if left { join(a, b) << amount(c) >> 32 } else { join(a, b) >> amount(c) })
        }
        "popc" => eval!(|a| (a & w.mask).count_ones().into()),
        "clz" => eval!(|a| ((a & w.mask).leading_zeros() - (64 - bits)).into()),
        "brev" => eval!(|a| a.reverse_bits() >> (64 - bits)),
        "bfind" => {
            let as_shift = opcode.take("shiftamt");
            eval!(|a| match (if w.value(a) < 0 { !a } else { a } & w.mask).checked_ilog2() {
                None => u32::MAX.into(),
                Some(position) if as_shift => (bits - 1 - position).into(),
                Some(position) => position.into(),
            })
        }
        "bfe" => eval!(|a, position, length| {
            let field = (w.value(a) >> (position & 0xff).min(64)) as u64;
            truncate(field, length as u32 & 0xff, ty)
        }),
        "bfi" => eval!(|_; a, b, position, length| {
            let position = position as u32 & 0xff;
            let field = low_bits(length as u32 & 0xff).unbounded_shl(position);
            b & !field | a.unbounded_shl(position) & field
        }),
        "bmsk" => {
            let amount = amount(opcode)?;
            eval!(|position, length| low_bits(amount(length)) << amount(position))
        }
        "szext" => {
            let amount = amount(opcode)?;
            eval!(|a, length| truncate(a, amount(length), ty))
        }
        "prmt" => match opcode.take_with(permutation_mode) {
            Some(selectors) => eval!(|a, b, c| permute(a, b, selectors[c as usize & 3])),
            None => eval!(|a, b, c| permute(a, b, c)),
        },
        _ => return None,
    })
}

fn join(low: u64, high: u64) -> u64 {
    high << 32 | low & 0xffff_ffff
}

fn low_bits(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

/// The low `length` bits of `value`, extended as `ty` says.
fn truncate(value: u64, length: u32, ty: Type) -> u64 {
    if length == 0 { 0 } else { Width::new(length.min(64), ty.is_signed()).extend(value) }
}

fn amount(opcode: &mut Opcode) -> Option<fn(u64) -> u32> {
    Some(match opcode.take_any(&["clamp", "wrap"])? {
        "clamp" => |amount| (amount as u32).min(32),
        _ => |amount| amount as u32 & 31,
    })
}

fn lookup(a: u64, b: u64, c: u64, table: u64) -> u64 {
    let literal = |value: u64, plain: u64| if plain != 0 { value } else { !value };
    let rows = (0..8).filter(|row| table >> row & 1 != 0);
    rows.fold(0, |sum, row| sum | literal(a, row & 4) & literal(b, row & 2) & literal(c, row & 1))
}

/// A named mode of `prmt`, as the plain selectors for each value of the low two bits.
fn permutation_mode(name: &str) -> Option<[u64; 4]> {
    Some(match name {
        "f4e" => [0x3210, 0x4321, 0x5432, 0x6543],
        "b4e" => [0x5670, 0x6701, 0x7012, 0x0123],
        "rc8" => [0x0000, 0x1111, 0x2222, 0x3333],
        "ecl" => [0x3210, 0x3211, 0x3222, 0x3333],
        "ecr" => [0x0000, 0x1110, 0x2210, 0x3210],
        "rc16" => [0x1010, 0x3232, 0x1010, 0x3232],
        _ => return None,
    })
}

fn permute(a: u64, b: u64, selectors: u64) -> u64 {
    let bytes = join(a, b).to_le_bytes();
    (0..4).fold(0, |result, i| {
        let selector = (selectors >> (4 * i)) as usize;
        let byte = bytes[selector & 7];
        result | u64::from(if selector & 8 != 0 { (byte as i8 >> 7) as u8 } else { byte }) << (8 * i)
    })
}
