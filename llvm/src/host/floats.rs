//! NVVM's floating-point intrinsics on the host, exact in every rounding and with flushing.
//!
//! Singles and halves are worked out in double precision, in a way that cannot round twice. Only doubles and 64-bit
//! integers that round in a direction need [`soft`]. Approximations are as good as the host's own functions.

use super::intrinsics::{Body, Function};
use super::soft::{self, Operation, ROUNDINGS};

#[derive(Clone, Copy, PartialEq)]
struct Format {
    ty: &'static str,
    /// How the names of LLVM's intrinsics end.
    suffix: &'static str,
}

const HALF: Format = Format { ty: "half", suffix: "f16" };
const HALVES: Format = Format { ty: "<2 x half>", suffix: "v2f16" };
const SINGLE: Format = Format { ty: "float", suffix: "f32" };
const DOUBLE: Format = Format { ty: "double", suffix: "f64" };

fn format(word: &str) -> Option<Format> {
    match word {
        "f16" => Some(HALF),
        "f16x2" | "v2f16" => Some(HALVES),
        "f" | "f32" => Some(SINGLE),
        "d" | "f64" => Some(DOUBLE),
        _ => None,
    }
}

/// The type of an integer in the name of a conversion, and whether it is signed.
fn integer(word: &str) -> Option<(&'static str, bool)> {
    let ty = [("i", "i32"), ("ll", "i64")].into_iter().find(|&(name, _)| name == word.trim_start_matches('u'))?.1;
    Some((ty, !word.starts_with('u')))
}

/// The definitions of `@host.flush.*`, which turn a subnormal into the zero of its sign.
pub fn helpers() -> String {
    let formats = [
        (HALF, "i1", "0xH0400"),
        (HALVES, "<2 x i1>", "splat (half 0xH0400)"),
        (SINGLE, "i1", "0x3810000000000000"),
        (DOUBLE, "i1", "0x0010000000000000"),
    ];
    let define = |(Format { ty, suffix }, test, least): (Format, &str, &str)| {
        format!(
            "define {ty} @host.flush.{suffix}({ty} %x) {{
               %magnitude = call {ty} @llvm.fabs.{suffix}({ty} %x)
               %tiny = fcmp olt {ty} %magnitude, {least}
               %zero = call {ty} @llvm.copysign.{suffix}({ty} zeroinitializer, {ty} %x)
               %result = select {test} %tiny, {ty} %zero, {ty} %x
               ret {ty} %result
             }}\n"
        )
    };
    formats.into_iter().map(define).collect()
}

/// The modifiers in an intrinsic's name.
#[derive(Clone, Copy)]
struct Mode<'a> {
    rounding: &'a str,
    flushes: bool,
}

impl Mode<'_> {
    fn flush(self, body: &mut Body, Format { ty, suffix }: Format, value: &str) -> String {
        if self.flushes { body.emit(format!("call {ty} @host.flush.{suffix}({ty} {value})")) } else { value.to_owned() }
    }

    fn narrow(self, body: &mut Body, double: &str) -> String {
        body.emit(format!("call float @host.narrow.{}(double {double})", self.rounding))
    }

    /// Operands and result are the bits of doubles, or what [`Operation`] says.
    fn soft(self, body: &mut Body, operation: Operation, operands: &[String]) -> String {
        let rounding = ROUNDINGS.iter().position(|(name, _)| *name == self.rounding).unwrap_or_default();
        let operands: String =
            (0..3).map(|index| format!(", i64 {}", operands.get(index).map_or("0", String::as_str))).collect();
        let (address, operation) = (soft::compute as *const () as usize, operation as u32);
        body.emit(format!("call i64 inttoptr (i64 {address} to ptr)(i32 {operation}, i32 {rounding}{operands}) memory(none) nounwind willreturn"))
    }
}

/// The intrinsic whose name, after `llvm.nvvm.`, has these words.
pub fn lower(words: &[&str]) -> Option<Function> {
    let (&name, rest) = words.split_first()?;
    let rounding = rest.first().copied().filter(|word| ROUNDINGS.iter().any(|(name, _)| name == word));
    let mode = Mode { rounding: rounding.unwrap_or("rn"), flushes: rest.contains(&"ftz") };
    let is_approximate = rest.first() == Some(&"approx");
    let others = &rest[usize::from(rounding.is_some() || is_approximate) + usize::from(mode.flushes)..];
    match (name.split_once('2'), others) {
        (Some((from, to)), []) if rounding.is_some() => convert(from, to, mode),
        (_, [last]) => {
            let format = format(last)?;
            let count = if name == "fma" { 3 } else { 1 + usize::from(["add", "mul", "div"].contains(&name)) };
            let mut body = Body::new(&vec![format.ty; count]);
            let operands: Vec<_> =
                ["%a", "%b", "%c"][..count].iter().map(|it| mode.flush(&mut body, format, it)).collect();
            let result = match name {
                _ if is_approximate => approximate(&mut body, name, format, &operands[0])?,
                "saturate" => saturate(&mut body, format, &operands[0]),
                _ => arithmetic(&mut body, rounding.and(Some(name))?, mode, format, &operands)?,
            };
            let result = mode.flush(&mut body, format, &result);
            Some(body.finish(format.ty, &result))
        }
        _ => None,
    }
}

fn saturate(body: &mut Body, Format { ty, .. }: Format, x: &str) -> String {
    [("ogt", "0.0"), ("olt", "1.0")].into_iter().fold(x.to_owned(), |x, (test, bound)| {
        let is_inside = body.emit(format!("fcmp {test} {ty} {x}, {bound}"));
        body.emit(format!("select i1 {is_inside}, {ty} {x}, {ty} {bound}"))
    })
}

fn native(body: &mut Body, name: &str, Format { ty, suffix }: Format, operands: &[String]) -> Option<String> {
    match (name, operands) {
        ("add" | "mul" | "div", [x, y]) => Some(body.emit(format!("f{name} {ty} {x}, {y}"))),
        ("fma" | "sqrt" | "exp2" | "log2" | "sin" | "cos" | "roundeven" | "trunc" | "floor" | "ceil", _) => {
            let operands: Vec<_> = operands.iter().map(|operand| format!("{ty} {operand}")).collect();
            Some(body.emit(format!("call {ty} @llvm.{name}.{suffix}({})", operands.join(", "))))
        }
        _ => None,
    }
}

fn arithmetic(body: &mut Body, name: &str, mode: Mode<'_>, format: Format, operands: &[String]) -> Option<String> {
    let mut cast = |how: &str, from: &str, to: &str| -> Vec<_> {
        operands.iter().map(|operand| body.emit(format!("{how} {from} {operand} to {to}"))).collect()
    };
    match (format, mode.rounding) {
        (HALF | HALVES, "rn") => {
            let wide = if format == HALF { DOUBLE } else { Format { ty: "<2 x double>", suffix: "v2f64" } };
            let operands = cast("fpext", format.ty, wide.ty);
            let result = native(body, name, wide, &operands)?;
            Some(body.emit(format!("fptrunc {} {result} to {}", wide.ty, format.ty)))
        }
        (_, "rn") => native(body, name, format, operands),
        (SINGLE, _) => {
            let operands = cast("fpext", "float", "double");
            let wide = match (name, &operands[..]) {
                ("add", [x, y]) => sticky_sum(body, mode, x, y),
                ("fma", [.., addend]) => {
                    let product = native(body, "mul", DOUBLE, &operands[..2])?;
                    sticky_sum(body, mode, &product, addend)
                }
                _ => native(body, name, DOUBLE, &operands)?,
            };
            Some(mode.narrow(body, &wide))
        }
        (DOUBLE, _) => {
            use Operation::*;
            let operation = [Add, Multiply, Divide, Fma, Sqrt]
                [["add", "mul", "div", "fma", "sqrt"].iter().position(|it| *it == name)?];
            let operands = cast("bitcast", "double", "i64");
            let bits = mode.soft(body, operation, &operands);
            Some(body.emit(format!("bitcast i64 {bits} to double")))
        }
        _ => None,
    }
}

/// When rounding down, a sum that cancels is -0. Negating the sum of the negated terms gives that.
fn sticky_sum(body: &mut Body, mode: Mode<'_>, x: &str, y: &str) -> String {
    let signed = |body: &mut Body, value: &str| match mode.rounding {
        "rm" => body.emit(format!("fneg double {value}")),
        _ => value.to_owned(),
    };
    let (x, y) = (signed(body, x), signed(body, y));
    let sum = body.emit(format!("call double @host.sticky.sum(double {x}, double {y})"));
    signed(body, &sum)
}

fn approximate(body: &mut Body, name: &str, format: Format, x: &str) -> Option<String> {
    // The approximations of doubles see the upper word alone, and give no more.
    let coarse = |body: &mut Body, value: &str| {
        if format != DOUBLE {
            return value.to_owned();
        }
        let bits = body.emit(format!("bitcast double {value} to i64"));
        let upper = body.emit(format!("and i64 {bits}, -4294967296"));
        body.emit(format!("bitcast i64 {upper} to double"))
    };
    let x = [coarse(body, x)];
    let result = match name {
        "rcp" | "rsqrt" if format != HALVES => {
            let divisor = if name == "rcp" { x[0].clone() } else { native(body, "sqrt", format, &x)? };
            native(body, "div", format, &["1.0".into(), divisor])?
        }
        "ex2" => native(body, "exp2", format, &x)?,
        "lg2" => native(body, "log2", format, &x)?,
        _ => native(body, name, format, &x)?,
    };
    Some(coarse(body, &result))
}

fn convert(from: &str, to: &str, mode: Mode<'_>) -> Option<Function> {
    let mut body = Body::new(&[format(from).map(|format| format.ty).or(integer(from).map(|(ty, _)| ty))?]);
    let (ty, result) = match (format(from), format(to)) {
        (Some(DOUBLE), Some(SINGLE)) => {
            let narrow = mode.narrow(&mut body, "%a");
            ("float", mode.flush(&mut body, SINGLE, &narrow))
        }
        (Some(from @ Format { ty: float, suffix }), None) => {
            let (ty, is_signed) = integer(to)?;
            let rounder = ["roundeven", "trunc", "floor", "ceil"]
                [ROUNDINGS.iter().position(|(name, _)| *name == mode.rounding)?];
            let x = [mode.flush(&mut body, from, "%a")];
            let (whole, sign) = (native(&mut body, rounder, from, &x)?, if is_signed { "s" } else { "u" });
            let number = body.emit(format!("call {ty} @llvm.fpto{sign}i.sat.{ty}.{suffix}({float} {whole})"));
            // As on the GPU, a NaN gives 0 from a single to 32 bits, and the sign bit otherwise.
            let of_nan = if ty == "i64" {
                i64::MIN
            } else if from == SINGLE {
                0
            } else {
                i32::MIN.into()
            };
            let is_nan = body.emit(format!("fcmp uno {float} %a, 0.0"));
            (ty, body.emit(format!("select i1 {is_nan}, {ty} {of_nan}, {ty} {number}")))
        }
        (None, Some(to @ (SINGLE | DOUBLE))) => {
            let double = match integer(from)? {
                ("i32", is_signed) => body.emit(format!("{}itofp i32 %a to double", if is_signed { "s" } else { "u" })),
                // Rounding twice is the same as rounding once, except to nearest.
                _ if mode.rounding == "rn" && to == SINGLE => return None,
                (_, is_signed) => {
                    let operation = if is_signed { Operation::FromSigned } else { Operation::FromUnsigned };
                    let bits = mode.soft(&mut body, operation, &["%a".into()]);
                    body.emit(format!("bitcast i64 {bits} to double"))
                }
            };
            (to.ty, if to == SINGLE { mode.narrow(&mut body, &double) } else { double })
        }
        _ => return None,
    };
    Some(body.finish(ty, &result))
}
