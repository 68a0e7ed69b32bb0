//! Integer operations.

use inkwell::IntPredicate;
use inkwell::values::InstructionOpcode as L;
use recubin_ir::{Comparison, Op, Outcomes, Sign, Type};

use super::code::{Built, Code, Val};
use crate::helpers;

/// `op` on `args`, the last of which may be known to be a `constant`.
pub fn emit<'c>(code: &Code<'c>, op: Op, ty: Type, args: &[Val<'c>], constant: Option<u64>) -> Built<Val<'c>> {
    let (x, y) = (args[0], args[args.len() - 1]);
    let never_poison = || code.constant(Type::Bool, 0);
    match op {
        Op::Add => code.binary(L::Add, x, y),
        Op::Sub => code.binary(L::Sub, x, y),
        Op::Mul => code.binary(L::Mul, x, y),
        Op::Quotient(sign) | Op::Remainder(sign) => {
            let (name, bits) = (if op == Op::Quotient(sign) { "div." } else { "rem." }, ty.bits().to_string());
            code.intrinsic(&[helpers::PREFIX, name, by_sign(sign, "s", "u"), &bits], ty, args)
        }
        Op::And => code.binary(L::And, x, y),
        Op::Or => code.binary(L::Or, x, y),
        Op::Xor => code.binary(L::Xor, x, y),
        Op::Shl => shift(code, L::Shl, ty, x, y, constant),
        Op::Shr(sign) => shift(code, by_sign(sign, L::AShr, L::LShr), ty, x, y, constant),
        Op::Min(sign) => code.overloaded(by_sign(sign, "smin", "umin"), ty, args),
        Op::Max(sign) => code.overloaded(by_sign(sign, "smax", "umax"), ty, args),
        Op::Abs => code.overloaded("abs", ty, &[x, never_poison()?]),
        Op::PopCount => code.overloaded("ctpop", ty, args),
        Op::LeadingZeros => code.overloaded("ctlz", ty, &[x, never_poison()?]),
        Op::BitReverse => code.overloaded("bitreverse", ty, args),
        Op::Half { high: true, sign } => code.with_constant(by_sign(sign, L::AShr, L::LShr), x, 16),
        Op::Half { sign: Sign::Unsigned, .. } => code.with_constant(L::And, x, 0xffff),
        Op::Half { .. } => code.cast(L::SExt, code.cast(L::Trunc, x, Type::I16)?, ty),
        Op::Permute => code.intrinsic(&["llvm.nvvm.prmt"], ty, args),
        Op::Dot4(a, b) => {
            code.intrinsic(&["llvm.nvvm.idp4a", by_sign(a, ".s", ".u"), by_sign(b, ".s", ".u")], ty, args)
        }
        Op::Narrow(op) => code.intrinsic(&[&crate::helpers::narrow::name(op)], ty, args),
        Op::Compare(comparison) => code.compare(predicate(comparison), x, y),
        Op::Extend(sign) => code.cast(by_sign(sign, L::SExt, L::ZExt), x, ty),
        Op::Truncate => code.cast(L::Trunc, x, ty),
        Op::High => code.cast(L::Trunc, code.with_constant(L::LShr, x, 32)?, ty),
        Op::Pack => {
            let high = code.with_constant(L::Shl, code.cast(L::ZExt, y, ty)?, 32)?;
            code.binary(L::Or, high, code.cast(L::ZExt, x, ty)?)
        }
        _ => unreachable!("the verifier allows no {op:?} on integers"),
    }
}

pub fn by_sign<T>(sign: Sign, signed: T, unsigned: T) -> T {
    if sign == Sign::Signed { signed } else { unsigned }
}

/// LLVM's shifts give poison past the width. NVPTX folds these guards back into PTX's, which clamp.
fn shift<'c>(code: &Code<'c>, op: L, ty: Type, x: Val<'c>, count: Val<'c>, constant: Option<u64>) -> Built<Val<'c>> {
    let last = ty.bits() - 1;
    if let Some(count) = constant.filter(|&count| op == L::AShr || count <= last.into()) {
        return code.with_constant(op, x, count.min(last.into()));
    }
    let apply = |count| code.binary(op, x, code.cast(if ty.bits() < 32 { L::Trunc } else { L::ZExt }, count, ty)?);
    if op == L::AShr {
        return apply(code.overloaded("umin", Type::I32, &[count, code.i32(last)])?);
    }
    let in_range = code.compare(IntPredicate::ULT, count, code.i32(ty.bits()))?;
    code.select(in_range, apply(count)?, code.constant(ty, 0)?)
}

fn predicate(Comparison(outcomes, sign): Comparison) -> IntPredicate {
    use IntPredicate::*;
    match outcomes {
        Outcomes::EQ => EQ,
        Outcomes::LT => by_sign(sign, SLT, ULT),
        Outcomes::LE => by_sign(sign, SLE, ULE),
        Outcomes::GT => by_sign(sign, SGT, UGT),
        Outcomes::GE => by_sign(sign, SGE, UGE),
        _ => NE,
    }
}
