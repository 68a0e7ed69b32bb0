//! Floating-point instructions that have exactly one right answer.

use super::format::Arithmetic;
use super::{Eval, Format, Latitude, Opcode, Round, Type, approximate, eval, on_both_halves};

/// What an instruction does to its result: `.ftz`, `.sat`, `.relu`, `.satfinite`, and the payload of a NaN.
#[derive(Clone, Copy)]
pub struct Finish {
    format: Format,
    pub ftz: bool,
    saturate: bool,
    relu: bool,
    finite: bool,
}

impl Finish {
    pub fn new(opcode: &mut Opcode, format: Format, ftz: bool) -> Self {
        Self { format, ftz, saturate: opcode.take("sat"), relu: opcode.take("relu"), finite: opcode.take("satfinite") }
    }

    fn is_plain(self) -> bool {
        !(self.ftz || self.saturate || self.relu || self.finite)
    }

    #[inline]
    pub fn apply(self, bits: u64, latitude: &Latitude) -> u64 {
        let bits = self.format.flush(bits, self.ftz);
        if self.saturate || self.relu {
            let value = self.format.read(bits, false);
            if value <= 0.0 || self.saturate && value.is_nan() {
                return 0;
            } else if self.saturate && value > 1.0 {
                return self.format.write(1.0, Round::Nearest);
            }
        }
        let is_infinite = bits & (self.format.sign() - 1) == self.format.infinity();
        self.format.settle(bits - u64::from(self.finite && is_infinite), latitude)
    }
}

pub fn meaning(opcode: &mut Opcode, ty: Type) -> Option<Eval> {
    let element = element(opcode, Format::of(ty)?)?;
    Some(if ty.packed { on_both_halves(element, ty.bits) } else { element })
}

/// `add.f32.f16` and its like, from sm_100: all sources but the last are narrow.
pub fn mixed_precision(opcode: &mut Opcode) -> Option<Eval> {
    let [wide, narrow] = opcode.types[..] else { return None };
    let is_fma = opcode.name == "fma";
    let (wide, narrow) = (Format::of(wide)?, Format::of(narrow).filter(|_| !narrow.packed)?);
    let operation = element(opcode, wide).filter(|_| is_fma || matches!(opcode.name, "add" | "sub"))?;
    let widen = move |bits| wide.write(narrow.read(bits, false), Round::Nearest);
    Some(eval!(|latitude; a, b, c, _| operation(latitude, widen(a), if is_fma { widen(b) } else { b }, c, 0)))
}

fn element(opcode: &mut Opcode, format: Format) -> Option<Eval> {
    let ftz = opcode.take("ftz");
    if let Some(accuracy) = opcode.take_any(&["approx", "full"]) {
        return approximate::meaning(opcode.name, format, accuracy == "full", ftz);
    }
    let round = opcode.take_with(Round::from_name).unwrap_or(Round::Nearest);
    let finish = Finish::new(opcode, format, ftz);
    let sign = format.sign();
    let name = opcode.name;
    Some(match name {
        "add" => arithmetic(Arithmetic::Add, round, finish),
        "sub" => arithmetic(Arithmetic::Subtract, round, finish),
        "mul" => arithmetic(Arithmetic::Multiply, round, finish),
        "fma" | "mad" => arithmetic(Arithmetic::MultiplyAdd, round, finish),
        "div" => arithmetic(Arithmetic::Divide, round, finish),
        "rcp" => {
            let (divide, one) = (arithmetic(Arithmetic::Divide, round, finish), format.write(1.0, round));
            eval!(|latitude; a, _, _, _| divide(latitude, one, a, 0, 0))
        }
        "sqrt" => eval!(|latitude; a, _, _, _| finish.apply(format.square_root(format.flush(a, ftz), round), latitude)),
        // These two are arithmetic, not bit operations: they do not keep a NaN's payload.
        "neg" => eval!(|latitude; a, _, _, _| finish.apply(a ^ sign, latitude)),
        "abs" => eval!(|latitude; a, _, _, _| finish.apply(a & !sign, latitude)),
        "copysign" => eval!(|a, b| a & sign | b & !sign),
        "min" | "max" if opcode.take("xorsign") && opcode.take("abs") => {
            let magnitude = extreme(opcode.name == "max", opcode.take("NaN"), finish);
            eval!(|latitude; a, b, _, _| format.settle(magnitude(latitude, a & !sign, b & !sign, 0, 0) | (a ^ b) & sign, latitude))
        }
        "min" | "max" => extreme(opcode.name == "max", opcode.take("NaN"), finish),
        "testp" => {
            let test = opcode.take_with(class_test)?;
            eval!(|a| test(a & (sign - 1), format.infinity()).into())
        }
        _ => return None,
    })
}

fn arithmetic(operation: Arithmetic, round: Round, finish: Finish) -> Eval {
    // The common cases get closures of their own, in which everything but the operation itself folds away.
    macro_rules! specialise {
        ($($format:ident $operation:ident),*) => {
            match (finish.format, operation) {
                $((Format::$format, Arithmetic::$operation) => return eval!(|latitude; a, b, c, _| {
                    let result = Format::$format.compute(Arithmetic::$operation, Round::Nearest, [a, b, c]);
                    Format::$format.settle(result, latitude)
                }),)*
                _ => {}
            }
        };
    }
    if round == Round::Nearest && finish.is_plain() {
        specialise!(Single Add, Single Multiply, Single MultiplyAdd, Double Add, Double Multiply, Double MultiplyAdd);
    }
    eval!(|latitude; a, b, c, _| {
        let sources = [a, b, c].map(|bits| finish.format.flush(bits, finish.ftz));
        finish.apply(finish.format.compute(operation, round, sources), latitude)
    })
}

fn extreme(greater: bool, nan_wins: bool, finish: Finish) -> Eval {
    eval!(|latitude; a, b, _, _| {
        let [x, y] = [a, b].map(|bits| finish.format.read(bits, finish.ftz));
        // `total_cmp` puts -0 below +0, as PTX does.
        let first = if x.is_nan() || y.is_nan() { x.is_nan() == nan_wins } else { x.total_cmp(&y).is_gt() == greater };
        finish.apply(if first { a } else { b }, latitude)
    })
}

/// A test of `testp`, on the bits of a magnitude and those of infinity.
fn class_test(name: &str) -> Option<fn(u64, u64) -> bool> {
    Some(match name {
        "finite" => |x, infinity| x < infinity,
        "infinite" => |x, infinity| x == infinity,
        "number" => |x, infinity| x <= infinity,
        "notanumber" => |x, infinity| x > infinity,
        // PTX counts zero as normal.
        "normal" => |x, infinity| x == 0 || x & infinity != 0 && x < infinity,
        "subnormal" => |x, infinity| x != 0 && x & infinity == 0,
        _ => return None,
    })
}
