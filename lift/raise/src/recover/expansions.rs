//! Folds ptxas's expansions of IEEE division, reciprocal and square root back into one operation.
//!
//! Each is a seed from `MUFU` that some multiply-adds refine, and a branch to a library routine for the operands on
//! which that would fail. Where the routine is one of ptxas's and the arithmetic is the whole of the known refinement,
//! the branch goes, and the last multiply-add becomes the operation itself.

use recubin_ir::{
    Approximation, Block, Builder, FloatMode, Function, GroupOp, Kernel, Op, Rounding, Terminator, Type, Value,
};

type Recogniser = fn(&mut Builder<'_>, Value, FloatMode) -> Option<Value>;

/// The slow paths by the start of their names, which end in a version.
const ROUTINES: &[(&str, bool, Recogniser)] = &[
    ("__cuda_sm3x_div_rn_noftz_f32_slowpath", false, quotient),
    ("__cuda_sm3x_div_rn_ftz_f32_slowpath", true, quotient),
    ("__cuda_sm20_div_f64_slowpath", false, quotient),
    ("__cuda_sm20_div_rn_f64_full", false, quotient),
    ("__cuda_sm20_rcp_rn_f32_slowpath", false, reciprocal),
    ("__cuda_sm20_rcp_rn_ftz_f32_slowpath", true, reciprocal),
    ("__cuda_sm20_dblrcp_rn_slowpath", false, reciprocal),
    ("__cuda_sm20_sqrt_rn_f32_slowpath", false, square_root),
    ("__cuda_sm20_sqrt_rn_ftz_f32_slowpath", true, square_root),
    ("__cuda_sm20_dsqrt_rn_f64_mediumpath", false, square_root),
];

pub fn run(kernel: &mut Kernel) {
    let routine = |callee: &Function| ROUTINES.iter().find(|routine| callee.name.starts_with(routine.0));
    if !kernel.subroutines.iter().any(|callee| routine(callee).is_some()) {
        return;
    }
    // Only the result that the routine is there for should be left.
    crate::calls::prune(kernel);
    let routines: Vec<_> = kernel.subroutines.iter().map(routine).collect();
    for function in kernel.functions_mut() {
        let routine = |(block, call): (Block, Value)| match function[call].op {
            Op::Call(callee) => Some((block, call, routines[callee as usize]?)),
            _ => None,
        };
        let sites: Vec<_> = function.effects().filter_map(routine).collect();
        let mut b = Builder::new(function);
        let mut folds = Vec::new();
        for (block, call, &(_, flush, recognise)) in sites {
            let Some((fork, slow_side, floats)) = detour(&b, block, call) else { continue };
            // A routine also seems to return the scratch registers that the next call writes under a guard.
            let fold = floats.into_iter().find_map(|fast| {
                b.origin = b[fast].origin;
                Some((fast, recognise(&mut b, fast, FloatMode { rounding: Rounding::Nearest, flush })?))
            });
            if let Some(fold) = fold {
                decide(&mut b, fork, slow_side != 0);
                folds.push(fold);
            }
        }
        // Two sites can share their arithmetic.
        folds.sort_unstable();
        folds.dedup_by_key(|fold| fold.0);
        folds.iter().for_each(|&(fast, whole)| b.replace(fast, whole));
        if !folds.is_empty() {
            function.rewrite(Builder::NO_RULES);
        }
    }
    crate::calls::prune(kernel);
}

/// Fixes the outcome of the branch that ends `fork`, and of the split of the lanes that goes with it.
fn decide(b: &mut Builder<'_>, fork: Block, outcome: bool) {
    let outcome = b.bool(outcome);
    let condition = std::mem::replace(&mut b[fork].terminator.args_mut()[0], outcome);
    let split = b[fork].effects.iter().copied().rfind(|&effect| b[effect].op == Op::Group(GroupOp::Split));
    if let Some(split) = split.filter(|&split| b[split].args[2] == condition) {
        b[split].args[2] = outcome;
    }
}

/// The straight path through `block`: the block that branches into it, its first block, its last, and where it merges.
fn path(f: &Function, block: Block) -> Option<[Block; 4]> {
    let before = |block: Block| if let [only] = f[block].predecessors[..] { Some(only) } else { None };
    let jump = |block: Block| if let Terminator::Jump(next) = f[block].terminator { Some(next) } else { None };
    let first = std::iter::successors(Some(block), |&block| before(block).filter(|&from| jump(from).is_some()))
        .take(8)
        .last()?;
    let last =
        std::iter::successors(Some(block), |&block| jump(block).filter(|&to| before(to).is_some())).take(8).last()?;
    Some([before(first)?, first, last, jump(last)?])
}

/// For a `call` on a detour: the block that branches to it, the side that it is on, and the floats that take the place
/// of its results on the other side.
fn detour(f: &Function, block: Block, call: Value) -> Option<(Block, usize, Vec<Value>)> {
    let [fork, first, last, merge] = path(f, block)?;
    let Terminator::Branch(_, sides) = f[fork].terminator else { return None };
    let slow_side = usize::from(sides[1] == first);
    let fast_last = match sides[1 - slow_side] {
        direct if direct == merge => fork,
        other => path(f, other).filter(|path| path[0] == fork && path[3] == merge)?[2],
    };
    let edge = |from| f[merge].predecessors.iter().position(|&block| block == from);
    let (slow, fast) = (edge(last)?, edge(fast_last)?);
    let results = f[merge].phis.iter().filter(|&&phi| f.result_of(f[phi].args[slow]).is_some_and(|(of, _)| of == call));
    Some((fork, slow_side, results.filter_map(|&phi| float_in(f, f[phi].args[fast])).collect()))
}

/// The float of which `word` is all or half.
fn float_in(f: &Function, word: Value) -> Option<Value> {
    let whole = if matches!(f[word].op, Op::Truncate | Op::High) { f[word].args[0] } else { word };
    f.matches(whole, Op::Bitcast).map(|[float]| float)
}

/// `value` as a magnitude and whether that is negated.
fn signed(b: &mut Builder<'_>, value: Value) -> (Value, bool) {
    let is_negative = b.constant(value).is_some_and(|bits| bits & b.ty(value).sign_bits() != 0);
    match b.matches(value, Op::FNeg) {
        Some([x]) => (x, true),
        None if is_negative => (b.apply(Op::FNeg, &[value]), true),
        None => (value, false),
    }
}

fn negated(b: &mut Builder<'_>, value: Value, negate: bool) -> Value {
    let (magnitude, is_negated) = signed(b, value);
    if is_negated == negate { magnitude } else { b.apply(Op::FNeg, &[magnitude]) }
}

/// The operands of a product, or of a multiply-add with its addend, that rounds to nearest.
fn operands(f: &Function, value: Value) -> Option<([Value; 2], Option<Value>)> {
    match (f[value].op, &f[value].args[..]) {
        (Op::Fma(mode) | Op::FMul(mode), &[x, y, ref addend @ ..]) if mode.rounding == Rounding::Nearest => {
            Some(([x, y], addend.first().copied().filter(|&addend| f.constant(addend) != Some(0))))
        }
        _ => None,
    }
}

/// `(y, z)` if `value` is `x * y + z`, wherever the minus signs stand.
fn times(b: &mut Builder<'_>, value: Value, x: Value) -> Option<(Value, Option<Value>)> {
    let ([p, q], addend) = operands(b, value)?;
    let (wanted, flip) = signed(b, x);
    [(p, q), (q, p)].into_iter().find_map(|(factor, other)| {
        let (magnitude, is_negated) = signed(b, factor);
        (magnitude == wanted).then(|| (negated(b, other, is_negated != flip), addend))
    })
}

/// `(d, n)` if `value` is `n - d * x`.
fn residual(b: &mut Builder<'_>, value: Value, x: Value) -> Option<(Value, Value)> {
    // `-(d * x - 1)`, as the reciprocal in single precision has it.
    let zero = b.ty(value).sign_bits();
    let inner = matches!(b[value].op, Op::FAdd(_))
        .then(|| b[value].args[0])
        .filter(|_| b.constant(b[value].args[1]) == Some(zero));
    let (value, flip) = signed(b, inner.unwrap_or(value));
    let (factor, addend) = times(b, value, x)?;
    Some((negated(b, factor, !flip), negated(b, addend?, flip)))
}

/// Whether `value` is the hardware's first guess at `function` of `x`. In double precision that is an upper word.
fn is_seed(b: &mut Builder<'_>, value: Value, function: Approximation, x: Value) -> bool {
    let upper = |b: &mut Builder<'_>, value| [b.bitcast(value, Type::I64)].map(|bits| b.high(bits))[0];
    if b.ty(value) == Type::F32 {
        return b.matches(value, Op::Approximate(function)) == Some([x]);
    }
    let word = upper(b, value);
    let Some([mut operand]) = float_in(b, word).and_then(|seed| b.matches(seed, Op::Approximate(function))) else {
        return false;
    };
    let mut x = x;
    while matches!(b[x].op, Op::FNeg | Op::FAbs) && b[x].op == b[operand].op {
        (x, operand) = (b[x].args[0], b[operand].args[0]);
    }
    upper(b, operand) == upper(b, x)
}

/// `d` if `value` is an estimate of `1 / d` after `steps` of Newton's method.
fn refined_reciprocal(b: &mut Builder<'_>, value: Value, steps: u32) -> Option<Value> {
    let estimate = operands(b, value)?.1?;
    let (mut error, _) = times(b, value, estimate)?;
    // The first of two steps is of third order.
    if steps == 1 && b.ty(value) == Type::F64 {
        let square = operands(b, error)?.1?;
        error = (times(b, error, square)?.0 == square).then_some(square)?;
    }
    let (d, one) = residual(b, error, estimate)?;
    let is_start = |b: &mut Builder<'_>| {
        let known = b.constant(d).zip(b.constant(estimate)).filter(|_| b.ty(d) == Type::F32);
        let is_near = |(d, r): (u64, u64)| (f32::from_bits(d as u32) * f32::from_bits(r as u32) - 1.0).abs() < 3e-7;
        known.is_some_and(is_near) || is_seed(b, estimate, Approximation::Reciprocal, d)
    };
    let goes_on = if steps == 1 { is_start(b) } else { refined_reciprocal(b, estimate, steps - 1) == Some(d) };
    (b.constant(one) == Some(b.ty(one).one()) && goes_on).then_some(d)
}

fn divisor(b: &mut Builder<'_>, reciprocal: Value) -> Option<Value> {
    refined_reciprocal(b, reciprocal, b.ty(reciprocal).bytes() / 4)
}

fn reciprocal(b: &mut Builder<'_>, value: Value, mode: FloatMode) -> Option<Value> {
    let (d, ty) = (divisor(b, value)?, b.ty(value));
    let one = b.int(ty, ty.one());
    Some(b.apply(Op::FDiv(mode), &[one, d]))
}

/// `q + r * (n - d * q)` with `q = n * r`.
fn quotient(b: &mut Builder<'_>, value: Value, mode: FloatMode) -> Option<Value> {
    let ([x, y], q) = operands(b, value)?;
    [(x, y), (y, x)].into_iter().find_map(|(r, error)| {
        let (d, n) = residual(b, error, q?)?;
        (times(b, q?, r)? == (n, None) && divisor(b, r)? == d).then(|| b.apply(Op::FDiv(mode), &[n, d]))
    })
}

/// `s + r / 2 * (x - s * s)` with `s = x * r`, where `r` estimates the reciprocal of the root.
fn square_root(b: &mut Builder<'_>, value: Value, mode: FloatMode) -> Option<Value> {
    let ([p, q], s) = operands(b, value)?;
    let s = s?;
    [(p, q), (q, p)].into_iter().find_map(|(half, error)| {
        let x = residual(b, error, s).filter(|&(same, _)| same == s)?.1;
        let (r, None) = times(b, s, x)? else { return None };
        let is_known = if b.ty(x) == Type::F32 {
            times(b, half, r)? == (b.f32(0.5), None) && is_seed(b, r, Approximation::ReciprocalSqrt, x)
        } else {
            is_double_root(b, r, half, x)?
        };
        is_known.then(|| b.apply(Op::Sqrt(mode), &[x]))
    })
}

/// Whether `r` is `y + (1/2 + 3/8 e) * (y * e)` for a seed `y` with the error `e = 1 - x * y * y`, and `half` its half.
fn is_double_root(b: &mut Builder<'_>, r: Value, half: Value, x: Value) -> Option<bool> {
    let constant = |b: &mut Builder<'_>, number: f64| b.int(Type::F64, number.to_bits());
    let ([p, q], y) = operands(b, r)?;
    let y = y?;
    let (series, e) = [(p, q), (q, p)].into_iter().find_map(|(series, scaled)| match times(b, scaled, y)? {
        (e, None) => Some((series, e)),
        _ => None,
    })?;
    let (square, one) = residual(b, e, x)?;
    let bits = b.bitcast(r, Type::I64);
    let (low, high) = (b.low(bits), b.high(bits));
    let halved = [b.add_imm(high, (-0x10_0000_i64) as u64)].map(|high| b.pack(low, high))[0];
    Some(
        times(b, series, e)? == (constant(b, 0.375), Some(constant(b, 0.5)))
            && one == constant(b, 1.0)
            && times(b, square, y)? == (y, None)
            && is_seed(b, y, Approximation::ReciprocalSqrt, x)
            && half == b.bitcast(halved, Type::F64),
    )
}
