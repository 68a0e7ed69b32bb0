//! Maxwell multiplies sixteen bits at a time. These rules put the partial products back together.

use recubin_ir::{Builder, Function, Op, Sign, Type, Value};

use super::sums::take_term;
use crate::semantics::{partial_product, signed_correction};

const LOW: Op = Op::Half { high: false, sign: Sign::Unsigned };
const HIGH: Op = Op::Half { high: true, sign: Sign::Unsigned };

pub fn rules(b: &mut Builder<'_>, op: Op, ty: Type, args: &[Value]) -> Option<Value> {
    match (op, args) {
        _ if ty != Type::I32 => None,
        (Op::Half { high: true, sign }, &[x]) => {
            let (_, upper) = merged(b, x)?;
            Some(b.apply(Op::Half { high: false, sign }, &[upper]))
        }
        (Op::Shl, &[x, count]) if b.constant(count) == Some(16) => {
            let (lower, _) = merged(b, x)?;
            Some(b.shl(lower, count))
        }
        (Op::Add, &[x, y]) => [(x, y), (y, x)].into_iter().find_map(|(term, others)| {
            complete_product(b, term, others)
                .or_else(|| complete_constant(b, term, others))
                .or_else(|| cancel(b, term, others))
        }),
        (Op::Truncate, &[x]) => high_product(b, x),
        _ => None,
    }
}

/// The two words whose low halves `XMAD.MRG` joined into `value`.
fn merged(b: &mut Builder<'_>, value: Value) -> Option<(Value, Value)> {
    let [x, y] = b.matches(value, Op::Or)?;
    [(x, y), (y, x)].into_iter().find_map(|(lower, upper)| {
        let [lower] = b.matches(lower, LOW)?;
        match (b.with_constant(upper, Op::Shl), b.constant(upper)) {
            (Some((upper, 16)), _) => Some((lower, upper)),
            (_, Some(bits)) if bits & 0xffff == 0 => Some((lower, b.i32((bits >> 16) as u32))),
            _ => None,
        }
    })
}

/// The factors of `value` in both orders. What is no product is one with one.
fn factors(b: &mut Builder<'_>, value: Value) -> [(Value, Value); 2] {
    let [x, y] = b.matches(value, Op::Mul).unwrap_or_else(|| [value, b.i32(1)]);
    [(x, y), (y, x)]
}

/// Whether the low halves of `x` and `y` are plainly the same.
fn same_low_half(f: &Function, x: Value, y: Value) -> bool {
    let whole = |value: Value| if let Op::Half { high: false, .. } = f[value].op { f[value].args[0] } else { value };
    whole(x) == whole(y) || f.constant(x).zip(f.constant(y)).is_some_and(|(x, y)| (x ^ y) & 0xffff == 0)
}

/// `(high(a) * y << 16) + low(a) * y` is `a * y`. Twice over, that makes a whole product of three parts.
fn complete_product(b: &mut Builder<'_>, term: Value, others: Value) -> Option<Value> {
    let (product, 16) = b.with_constant(term, Op::Shl)? else { return None };
    factors(b, product).into_iter().find_map(|(high, y)| {
        let a = matches!(b[high].op, Op::Half { high: true, .. }).then(|| b[high].args[0])?;
        let (rest, y) = take_term(b, others, &mut |b, term| {
            let fits = |&(low, other): &(Value, Value)| b.matches(low, LOW) == Some([a]) && same_low_half(b, y, other);
            let orders = b.matches(term, Op::Mul).map(|[x, y]| [(x, y), (y, x)]);
            match orders {
                Some(orders) => orders.into_iter().find(fits).map(|(_, y)| y),
                None => (b.constant(y) == Some(1) && fits(&(term, y))).then_some(y),
            }
        })?;
        let whole = b.mul(a, y);
        Some(b.add(whole, rest))
    })
}

/// `(low(a) * m << 16) + a * n` is `a` times a constant of more than sixteen bits.
fn complete_constant(b: &mut Builder<'_>, term: Value, others: Value) -> Option<Value> {
    let (product, 16) = b.with_constant(term, Op::Shl)? else { return None };
    let (low, upper) = b.with_constant(product, Op::Mul).unwrap_or((product, 1));
    let [a] = b.matches(low, LOW)?;
    let (rest, (_, lower)) =
        take_term(b, others, &mut |b, term| b.with_constant(term, Op::Mul).filter(|it| it.0 == a))?;
    let whole = b.mul_imm(a, (upper << 16) + lower);
    Some(b.add(whole, rest))
}

/// `(x - y) + y`, which [`high_product`] leaves.
fn cancel(b: &mut Builder<'_>, term: Value, others: Value) -> Option<Value> {
    let [x, y] = b.matches(term, Op::Sub).filter(|&[x, _]| b[x].op == Op::High)?;
    let (rest, ()) = take_term(b, others, &mut |_, term| (term == y).then_some(()))?;
    Some(b.add(x, rest))
}

/// `IADD3.RS` of the cross products of `a` and `b` and the carry of their low product is the upper word of `a * b`,
/// less the product of the high halves.
fn high_product(b: &mut Builder<'_>, shifted: Value) -> Option<Value> {
    let (sum, 16) = b.with_constant(shifted, Op::Shr(Sign::Unsigned))? else { return None };
    let word = |b: &mut Builder<'_>, wide| match b.constant(wide) {
        Some(bits) => u32::try_from(bits).ok().map(|bits| b.i32(bits)),
        None => b.matches(wide, Op::Extend(Sign::Unsigned)).map(|[word]| word).filter(|&word| b.ty(word) == Type::I32),
    };
    let [p, q] = b.matches(sum, Op::Add).unwrap_or_else(|| [sum, b.i64(0)]).map(|wide| word(b, wide));
    [(p?, q?), (q?, p?)].into_iter().find_map(|(first, other_cross)| {
        let (cross, [x, y]) = take_term(b, first, &mut |b, term| b.matches(b.matches::<1>(term, HIGH)?[0], Op::Mul))?;
        let [x] = b.matches(x, LOW)?;
        let y = match b.constant(y) {
            None => b.matches::<1>(y, LOW)?[0],
            Some(low @ ..=0xffff) => {
                let low_x = b.apply(LOW, &[x]);
                let times = |cross| b.with_constant(cross, Op::Mul).or((cross == low_x).then_some((low_x, 1)));
                let high = [cross, other_cross].into_iter().filter_map(times).find(|&(factor, _)| factor == low_x);
                b.i32((high.map_or(0, |(_, high)| high) << 16 | low) as u32)
            }
            Some(_) => return None,
        };
        let sign = [Sign::Unsigned, Sign::Signed].into_iter().find(|&sign| {
            let expected =
                [(x, y), (y, x)].map(|(x, y)| partial_product(b, [(x, true, sign), (y, false, Sign::Unsigned)]));
            expected == [cross, other_cross] || expected == [other_cross, cross]
        })?;
        let mut highs = partial_product(b, [(x, true, sign), (y, true, sign)]);
        if sign == Sign::Signed {
            let correction = signed_correction(b, x, y);
            highs = b.sub(highs, correction);
        }
        let [x, y] = [x, y].map(|word| b.resize(sign, word, Type::I64));
        let product = b.mul(x, y);
        let upper = b.high(product);
        Some(b.sub(upper, highs))
    })
}
