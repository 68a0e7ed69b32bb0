//! Reads integer expressions as sums of terms.

use recubin_ir::{Builder, Op, Sign, Type, Value};
use smallvec::SmallVec;

/// How deep in a sum a term is looked for.
const MAX_DEPTH: u32 = 4;
/// How many terms may be opened up to prove two sums equal.
const MAX_STEPS: u32 = 40;

/// Finds a term of `sum` for which `pick` gives something, and gives the sum of the others with it.
pub fn take_term<T>(
    b: &mut Builder<'_>,
    sum: Value,
    pick: &mut impl FnMut(&mut Builder<'_>, Value) -> Option<T>,
) -> Option<(Value, T)> {
    fn search<T>(
        b: &mut Builder<'_>,
        sum: Value,
        pick: &mut impl FnMut(&mut Builder<'_>, Value) -> Option<T>,
        depth: u32,
    ) -> Option<(Value, T)> {
        if let Some(found) = pick(b, sum) {
            return Some((b.int(b.ty(sum), 0), found));
        }
        let [x, y] = b.matches(sum, Op::Add).filter(|_| depth > 0)?;
        [(y, x), (x, y)].into_iter().find_map(|(inner, other)| {
            let (rest, found) = search(b, inner, pick, depth - 1)?;
            Some((b.add(other, rest), found))
        })
    }
    // Shallow terms first.
    (1..=MAX_DEPTH).step_by(3).find_map(|depth| search(b, sum, pick, depth))
}

/// Values with their coefficients, and a constant.
#[derive(Clone, Default)]
pub struct Sum {
    pub terms: SmallVec<(Value, u64), 6>,
    pub constant: u64,
}

impl Sum {
    pub fn add(&mut self, b: &Builder<'_>, value: Value, coefficient: u64) {
        if let Some(bits) = b.constant(value) {
            self.constant = self.constant.wrapping_add(bits.wrapping_mul(coefficient));
        } else if let Some(term) = self.terms.iter_mut().find(|term| term.0 == value) {
            term.1 = term.1.wrapping_add(coefficient);
        } else {
            self.terms.push((value, coefficient));
        }
    }
}

/// Whether `word` is provably the lower word of `wide`.
///
/// Their difference is opened up from its youngest term on, so that what they share cancels before it is opened.
pub fn is_low_word(b: &mut Builder<'_>, word: Value, wide: Value) -> bool {
    let mut difference = Sum::default();
    difference.add(b, word, 1);
    difference.add(b, wide, u64::MAX);
    let mut closed = SmallVec::<Value, 8>::new();
    for _ in 0..MAX_STEPS {
        difference.terms.retain(|term| term.1 as u32 != 0);
        let open = difference.terms.iter().enumerate().filter(|(_, term)| !closed.contains(&term.0));
        let Some((index, &(value, coefficient))) = open.max_by_key(|(_, term)| term.0) else { break };
        match parts(b, value) {
            Some(parts) => {
                difference.terms.swap_remove(index);
                parts.into_iter().for_each(|(part, factor)| difference.add(b, part, coefficient.wrapping_mul(factor)));
            }
            None => closed.push(value),
        }
    }
    difference.terms.is_empty() && difference.constant as u32 == 0
}

/// Simpler values, with coefficients, whose sum has the same lower word as `value`.
fn parts(b: &mut Builder<'_>, value: Value) -> Option<SmallVec<(Value, u64), 2>> {
    let (op, ty) = (b[value].op, b.ty(value));
    let (&x, &y) = (b[value].args.first()?, b[value].args.last()?);
    let low_half = |b: &Builder<'_>, value: Value| matches!(b[value].op, Op::Half { high: false, .. });
    Some(match (op, b.constant(y)) {
        (Op::Add, _) => [(x, 1), (y, 1)].into(),
        (Op::Sub, _) => [(x, 1), (y, u64::MAX)].into(),
        (Op::Xor, Some(bits)) if bits == ty.mask() => [(x, u64::MAX), (y, 1)].into(),
        (Op::Mul, Some(factor)) => [(x, factor)].into(),
        // What is left of a product with a constant of more than sixteen bits.
        (Op::Shl, Some(16)) if b.with_constant(x, Op::Mul).is_some_and(|(factor, _)| low_half(b, factor)) => {
            let (half, factor) = b.with_constant(x, Op::Mul)?;
            [(b[half].args[0], factor << 16)].into()
        }
        (Op::Shl, Some(16)) if low_half(b, x) => [(b[x].args[0], 1 << 16)].into(),
        (Op::Shl, Some(count)) => [(x, 1_u64.unbounded_shl(count as u32))].into(),
        (Op::Pack | Op::Truncate, _) => [(x, 1)].into(),
        (Op::Extend(sign), _) if ty == Type::I64 => [(b.resize(sign, x, Type::I32), 1)].into(),
        (Op::Mul | Op::Shl, None) if ty == Type::I64 => {
            let [x, y] = [x, y].map(|operand| low_word(b, operand));
            [(b.apply(op, &[x, y]), 1)].into()
        }
        _ => return None,
    })
}

/// The lower word of `value`, as the machine code had it if it is plain to see.
pub fn low_word(b: &mut Builder<'_>, value: Value) -> Value {
    match b[value].op {
        Op::Extend(sign) if b.ty(value) == Type::I64 => [b[value].args[0]].map(|x| b.resize(sign, x, Type::I32))[0],
        _ => b.resize(Sign::Unsigned, value, Type::I32),
    }
}
