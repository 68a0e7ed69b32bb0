//! Comparisons: `setp`, `set` and `slct`.

use std::cmp::Ordering;

use super::{Eval, Format, Opcode, Round, Type, eval, on_both_halves};

/// The outcomes that make a comparison true: a bit each for less, equal, greater and unordered.
#[derive(Clone, Copy)]
pub struct Relation(u8);

impl Relation {
    pub fn from_name(name: &str) -> Option<Self> {
        Some(Self(match name {
            "lt" | "lo" => 0b0001,
            "eq" => 0b0010,
            "le" | "ls" => 0b0011,
            "gt" | "hi" => 0b0100,
            "ne" => 0b0101,
            "ge" | "hs" => 0b0110,
            "num" => 0b0111,
            "nan" => 0b1000,
            _ => 0b1000 | Self::from_name(name.strip_suffix('u')?)?.0,
        }))
    }

    pub fn holds(self, outcome: Option<Ordering>) -> bool {
        self.0 >> outcome.map_or(3, |ordering| ordering as i8 + 1) & 1 != 0
    }
}

/// The result of `set`, the first result of `setp`, or with `second` its other result.
pub fn comparison(opcode: &mut Opcode, second: bool) -> Option<Eval> {
    let ty = opcode.ty()?;
    let mut relation = opcode.take_with(Relation::from_name)?;
    // The second predicate is the upper half of a packed comparison, and the complement of any other.
    let shift = if second && ty.packed { ty.bits } else { 0 };
    if second && !ty.packed {
        relation.0 ^= 0b1111;
    }
    let test = match Format::of(ty) {
        Some(format) => {
            let ftz = opcode.take("ftz");
            let read = move |bits: u64| format.read(bits >> shift, ftz);
            eval!(|a, b| relation.holds(read(a).partial_cmp(&read(b))).into())
        }
        None => {
            let w = ty.width();
            eval!(|a, b| relation.holds(Some(w.key(a).cmp(&w.key(b)))).into())
        }
    };
    let test = match opcode.take_any(&["and", "or", "xor"]) {
        None => test,
        Some(_) if ty.packed && opcode.name == "set" => return None,
        Some("and") => eval!(|latitude; a, b, c, _| test(latitude, a, b, 0, 0) & c),
        Some("or") => eval!(|latitude; a, b, c, _| test(latitude, a, b, 0, 0) | c),
        Some(_) => eval!(|latitude; a, b, c, _| test(latitude, a, b, 0, 0) ^ c),
    };
    if opcode.name == "setp" {
        return Some(test);
    }
    let truth = Format::of(opcode.types[0]).map_or(u64::MAX, |format| format.write(1.0, Round::Nearest));
    let set = eval!(|latitude; a, b, c, _| if test(latitude, a, b, c, 0) & 1 != 0 { truth } else { 0 });
    Some(if ty.packed { on_both_halves(set, ty.bits) } else { set })
}

pub fn select_by_sign(opcode: &mut Opcode) -> Option<Eval> {
    let ty: Type = opcode.ty()?;
    let ftz = opcode.take("ftz");
    Some(match Format::of(ty) {
        Some(format) => eval!(|a, b, c| if format.read(c, ftz) >= 0.0 { a } else { b }),
        None => eval!(|a, b, c| if c as i32 >= 0 { a } else { b }),
    })
}
