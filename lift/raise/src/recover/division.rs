//! Folds ptxas's expansion of 32-bit integer division back into one operation.
//!
//! It estimates the reciprocal in floats, refines that once in integers, and corrects the quotient twice. Each rule
//! here matches all of that, down to the choice of all ones for a divisor of zero.

use recubin_ir::{Approximation, Builder, Comparison, FloatMode, Op, Outcomes, Rounding, Sign, Type, Value};

use super::sums::is_low_word;

const AT_LEAST: Comparison = Comparison(Outcomes::GE, Sign::Unsigned);
const NOT_NEGATIVE: Comparison = Comparison(Outcomes::GE, Sign::Signed);

type Operation = fn(Sign) -> Op;

pub fn rules(b: &mut Builder<'_>, op: Op, ty: Type, args: &[Value]) -> Option<Value> {
    let (Op::Select, Type::I32, &[test, x, y]) = (op, ty, args) else { return None };
    let (d, for_zero, value) = match (b[test].op, &b[test].args[..]) {
        (Op::Compare(Comparison::EQ), &[d, zero]) if b.constant(zero) == Some(0) => (d, x, y),
        (Op::Compare(Comparison::NE), &[d, zero]) if b.constant(zero) == Some(0) => (d, y, x),
        _ => return None,
    };
    (b.inverted(for_zero) == Some(d)).then_some(())?;
    unsigned(b, value, d).map(|(op, n)| b.apply(op(Sign::Unsigned), &[n, d])).or_else(|| signed(b, value, d))
}

/// Signed division divides the magnitudes. A quotient gets the sign of both operands, and a remainder the dividend's.
fn signed(b: &mut Builder<'_>, value: Value, d: Value) -> Option<Value> {
    let ([test, x, y], size) = (b.matches(value, Op::Select)?, b.apply(Op::Abs, &[d]));
    let (Op::Compare(comparison), &[decides, zero]) = (b[test].op, &b[test].args[..]) else { return None };
    let (kept, negated) = if comparison == NOT_NEGATIVE { (x, y) } else { (y, x) };
    let is_choice = [comparison, comparison.inverse()].contains(&NOT_NEGATIVE) && b.constant(zero) == Some(0);
    (is_choice && b.neg(kept) == negated).then_some(())?;
    let (op, magnitude) = unsigned(b, kept, size)?;
    let ([n], op) = (b.matches(magnitude, Op::Abs)?, op(Sign::Signed));
    (decides == if op == Op::Quotient(Sign::Signed) { b.xor(n, d) } else { n }).then(|| b.apply(op, &[n, d]))
}

/// The operation and its dividend, if `value` is a quotient or a remainder by `d` wherever that is not zero.
fn unsigned(b: &mut Builder<'_>, value: Value, d: Value) -> Option<(Operation, Value)> {
    let (remainder, twice, uncorrected) = correction(b, value, d)?;
    let (first_remainder, once, start) = correction(b, uncorrected, d)?;
    let (n, quotient) = estimate(b, first_remainder, d)?;
    let [one, reduced] = [b.i32(1), b.neg(d)];
    let (same, smaller, before) = correction(b, remainder, d)?;
    let adds = |b: &mut Builder<'_>, sum, x, y| [b.add(x, y)].map(|expected| is_low_word(b, sum, expected))[0];
    (same == first_remainder && before == first_remainder && adds(b, smaller, before, reduced)).then_some(())?;
    let (op, step): (Operation, _) = if start == quotient { (Op::Quotient, one) } else { (Op::Remainder, reduced) };
    let is_whole =
        [quotient, first_remainder].contains(&start) && adds(b, once, start, step) && adds(b, twice, uncorrected, step);
    is_whole.then_some((op, n))
}

/// `(r, x, y)` if `value` is `r >= d ? x : y`.
fn correction(b: &Builder<'_>, value: Value, d: Value) -> Option<(Value, Value, Value)> {
    let [test, x, y] = b.matches(value, Op::Select)?;
    let (Op::Compare(comparison), &[left, right]) = (b[test].op, &b[test].args[..]) else { return None };
    let (comparison, r) =
        if right == d { (comparison, left) } else { (comparison.swapped(), (left == d).then_some(right)?) };
    if comparison == AT_LEAST { Some((r, x, y)) } else { (comparison.inverse() == AT_LEAST).then_some((r, y, x)) }
}

/// The words whose product has the upper word `value`, and what is added to that product.
fn upper_product(b: &Builder<'_>, value: Value) -> Option<([Value; 2], Option<Value>)> {
    let [whole] = b.matches(value, Op::High)?;
    let orders = b.matches(whole, Op::Add).map_or([(whole, None); 2], |[x, y]| [(x, Some(y)), (y, Some(x))]);
    orders.into_iter().find_map(|(product, addend)| {
        let [x, y] = b.matches(product, Op::Mul)?.map(|factor| b.matches::<1>(factor, Op::Extend(Sign::Unsigned)));
        Some(([x?[0], y?[0]], addend))
    })
}

/// `value` as a product, and whether one of its factors was negated.
fn signed_product(b: &Builder<'_>, value: Value) -> Option<([Value; 2], bool)> {
    let strip = |value| {
        b.matches(value, Op::Sub)
            .filter(|&[zero, _]| b.constant(zero) == Some(0))
            .map_or((value, false), |[_, x]| (x, true))
    };
    let (product, outer) = strip(value);
    let [(x, first), (y, second)] = b.matches(product, Op::Mul)?.map(strip);
    Some(([x, y], outer ^ first ^ second))
}

fn other(pair: [Value; 2], known: Value) -> Option<Value> {
    [(pair[0], pair[1]), (pair[1], pair[0])].into_iter().find(|order| order.0 == known).map(|order| order.1)
}

/// `(n, q)` if `remainder` is `n - q * d` for ptxas's first estimate `q` of `n / d`.
fn estimate(b: &mut Builder<'_>, remainder: Value, d: Value) -> Option<(Value, Value)> {
    let is_sum = b[remainder].op == Op::Add;
    let [x, y] = b.matches(remainder, if is_sum { Op::Add } else { Op::Sub })?;
    [(x, y), (y, x)].into_iter().take(1 + usize::from(is_sum)).find_map(|(n, product)| {
        let q = other(signed_product(b, product).filter(|product| product.1 == is_sum)?.0, d)?;
        let refined = other(upper_product(b, q).filter(|product| product.1.is_none())?.0, n)?;
        let is_magnitude = b[d].op == Op::Abs;
        let conversions =
            [(Sign::Unsigned, Rounding::Up), (Sign::Unsigned, Rounding::Nearest), (Sign::Signed, Rounding::Up)];
        let mut seeds = conversions.into_iter().take(2 + usize::from(is_magnitude));
        seeds
            .any(|(sign, rounding)| refines(b, refined, d, Op::FromInteger(sign, rounding)).is_some())
            .then_some((n, q))
    })
}

/// Whether `refined` is one step of Newton's method from the seed that starts with this `conversion` of `d`.
fn refines(b: &mut Builder<'_>, refined: Value, d: Value, conversion: Op) -> Option<()> {
    let (seed, zero) = (seed(b, d, conversion), b.i32(0));
    let (factors, addend) = match b.matches(refined, Op::Add) {
        Some(terms) => upper_product(b, other(terms, seed)?).filter(|product| product.1.is_none())?,
        None => upper_product(b, refined).filter(|product| product.1.is_some())?,
    };
    let (error, is_negated) = signed_product(b, other(factors, seed)?)?;
    (addend.is_none_or(|addend| addend == b.pack(zero, seed)) && is_negated && other(error, seed) == Some(d))
        .then_some(())
}

/// A little less than `2^32 / d`.
fn seed(b: &mut Builder<'_>, d: Value, conversion: Op) -> Value {
    let float = b.make(conversion, Type::F32, &[d]);
    let reciprocal = b.apply(Op::Approximate(Approximation::Reciprocal), &[float]);
    let bits = b.bitcast(reciprocal, Type::I32);
    let scaled = [b.add_imm(bits, 0x0fff_fffe)].map(|bits| b.bitcast(bits, Type::F32));
    b.make(Op::ToInteger(Sign::Unsigned, FloatMode { rounding: Rounding::Zero, flush: true }), Type::I32, &scaled)
}
