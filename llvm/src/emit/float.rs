//! Floating-point operations: LLVM's own where they round to nearest and keep subnormals, and NVVM's elsewhere.

use inkwell::FloatPredicate::{self, *};
use inkwell::values::{BasicValue, FastMathFlags, InstructionOpcode as L};
use recubin_ir::{Approximation, FloatMode, Op, Rounding, Sign, Type};

use super::code::{Built, Code, Val};
use super::integer::by_sign;
use crate::helpers;

/// By [`Outcomes`](recubin_ir::Outcomes).
const PREDICATES: [FloatPredicate; 16] =
    [PredicateFalse, OLT, OEQ, OLE, OGT, ONE, OGE, ORD, UNO, ULT, UEQ, ULE, UGT, UNE, UGE, PredicateTrue];

/// `op` on `args`, the first of which is of type `from`.
pub fn emit<'c>(code: &Code<'c>, op: Op, ty: Type, from: Type, args: &[Val<'c>]) -> Built<Val<'c>> {
    let (x, y) = (args[0], args[args.len() - 1]);
    let is_half = matches!(ty, Type::F16 | Type::F16x2);
    let one = || code.constant(ty, ty.one());
    let negative_zero = || code.constant(ty, ty.sign_bits());
    match op {
        Op::FAdd(FloatMode::IEEE) => code.binary(L::FAdd, x, y),
        Op::FMul(FloatMode::IEEE) => code.binary(L::FMul, x, y),
        Op::FDiv(FloatMode::IEEE) => code.binary(L::FDiv, x, y),
        Op::Fma(FloatMode::IEEE) => code.overloaded("fma", ty, args),
        Op::Sqrt(FloatMode::IEEE) => code.overloaded("sqrt", ty, args),
        Op::FAdd(mode) if is_half => rounded(code, "fma", mode, ty, &[x, one()?, y]),
        Op::FMul(mode) if is_half => rounded(code, "fma", mode, ty, &[x, y, negative_zero()?]),
        Op::FAdd(mode) => rounded(code, "add", mode, ty, args),
        Op::FMul(mode) => rounded(code, "mul", mode, ty, args),
        Op::FDiv(mode) => rounded(code, "div", mode, ty, args),
        Op::Fma(mode) => rounded(code, "fma", mode, ty, args),
        Op::Sqrt(mode) => rounded(code, "sqrt", mode, ty, args),
        Op::FNeg => code.negate(x),
        Op::FAbs => code.overloaded("fabs", ty, args),
        Op::FMin => code.overloaded("minimumnum", ty, args),
        Op::FMax => code.overloaded("maximumnum", ty, args),
        Op::FMinNan => code.overloaded("minimum", ty, args),
        Op::FMaxNan => code.overloaded("maximum", ty, args),
        Op::Saturate if is_half => {
            let positive = code.overloaded("maximumnum", ty, &[x, code.constant(ty, 0)?])?;
            code.overloaded("minimumnum", ty, &[positive, one()?])
        }
        Op::Saturate => code.intrinsic(&["llvm.nvvm.saturate.", letter(ty)], ty, args),
        Op::Flush => flush(code, x),
        Op::FCompare(outcomes) => code.compare_floats(PREDICATES[usize::from(outcomes.0)], x, y),
        Op::Round(rounding) => code.overloaded(["roundeven", "trunc", "floor", "ceil"][rounding as usize], ty, args),
        Op::FConvert(mode) => convert(code, mode, ty, from, x),
        Op::ToInteger(sign, mode) => {
            let name = [
                "llvm.nvvm.",
                letter(from),
                "2",
                integer_name(sign, ty),
                rounding(mode.rounding),
                flushing(mode, from),
            ];
            code.intrinsic(&name, ty, args)
        }
        Op::FromInteger(sign, Rounding::Nearest) => code.cast(by_sign(sign, L::SIToFP, L::UIToFP), x, ty),
        // Rounding twice in one direction is the same as rounding once.
        Op::FromInteger(_, rounding) if is_half => {
            convert(code, FloatMode { rounding, flush: false }, ty, Type::F32, emit(code, op, Type::F32, from, args)?)
        }
        Op::FromInteger(sign, direction) => {
            code.intrinsic(&["llvm.nvvm.", integer_name(sign, from), "2", letter(ty), rounding(direction)], ty, args)
        }
        Op::Approximate(function) => approximate(code, function, ty, x),
        _ => unreachable!("the verifier allows no {op:?} on floats"),
    }
}

fn letter(ty: Type) -> &'static str {
    match ty {
        Type::F16 => "f16",
        Type::F16x2 => "f16x2",
        Type::F32 => "f",
        _ => "d",
    }
}

fn integer_name(sign: Sign, ty: Type) -> &'static str {
    if ty == Type::I64 { by_sign(sign, "ll", "ull") } else { by_sign(sign, "i", "ui") }
}

fn rounding(rounding: Rounding) -> &'static str {
    [".rn", ".rz", ".rm", ".rp"][rounding as usize]
}

fn flushing(mode: FloatMode, ty: Type) -> &'static str {
    if mode.flush && ty != Type::F64 { ".ftz" } else { "" }
}

fn rounded<'c>(code: &Code<'c>, name: &str, mode: FloatMode, ty: Type, args: &[Val<'c>]) -> Built<Val<'c>> {
    code.intrinsic(&["llvm.nvvm.", name, rounding(mode.rounding), flushing(mode, ty), ".", letter(ty)], ty, args)
}

fn flush<'c>(code: &Code<'c>, x: Val<'c>) -> Built<Val<'c>> {
    let args = [x, code.constant(Type::F32, Type::F32.sign_bits())?];
    rounded(code, "add", FloatMode { flush: true, ..FloatMode::IEEE }, Type::F32, &args)
}

fn convert<'c>(code: &Code<'c>, mode: FloatMode, ty: Type, from: Type, mut x: Val<'c>) -> Built<Val<'c>> {
    if (from, ty) == (Type::F64, Type::F32) && mode != FloatMode::IEEE {
        return code.intrinsic(&["llvm.nvvm.d2f", rounding(mode.rounding), flushing(mode, ty)], ty, &[x]);
    }
    if mode.flush && from == Type::F32 {
        x = flush(code, x)?;
    }
    match mode.rounding {
        _ if ty.bits() > from.bits() => code.cast(L::FPExt, x, ty),
        Rounding::Nearest => code.cast(L::FPTrunc, x, ty),
        direction => {
            let from = if from == Type::F64 { ".f64" } else { ".f32" };
            code.intrinsic(&[helpers::PREFIX, "cvt", rounding(direction), ".", letter(ty), from], ty, &[x])
        }
    }
}

fn approximate<'c>(code: &Code<'c>, function: Approximation, ty: Type, x: Val<'c>) -> Built<Val<'c>> {
    let name = match function {
        Approximation::Reciprocal => "rcp",
        Approximation::ReciprocalSqrt => "rsqrt",
        Approximation::Sqrt => "sqrt",
        Approximation::Log2 => "lg2",
        Approximation::Sin => "sin",
        Approximation::Cos => "cos",
        Approximation::Exp2 => return code.overloaded("nvvm.ex2.approx.ftz", ty, &[x]),
        Approximation::Tanh => {
            let result = code.overloaded("tanh", ty, &[x])?;
            result.as_instruction_value().map(|call| call.set_fast_math_flags(FastMathFlags::ApproxFunc));
            return Ok(result);
        }
    };
    code.intrinsic(&["llvm.nvvm.", name, ".approx.ftz.", letter(ty)], ty, &[x])
}
