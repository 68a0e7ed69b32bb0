//! Sums and products whose upper word takes a carry from the lower.

use recubin_ir::{Builder, Comparison, Op, Outcomes, Sign, Type, Value};
use smallvec::SmallVec;

use super::{Affinity, Widener};
use crate::recover::sums::{Sum, is_low_word, low_word, take_term};

const WORD: u64 = 1 << 32;
const MAX_READINGS: usize = 12;
const MINUS: u64 = u64::MAX;

/// The terms of an upper word.
type Uppers = SmallVec<Value, 4>;

/// If `value` is a carry as semantics write one: the sum of words in 64 bits, and how often it must carry.
pub fn carry(b: &Builder<'_>, value: Value) -> Option<(Sum, u64)> {
    let (wide, limit) = b.with_constant(value, Op::Compare(Comparison(Outcomes::GE, Sign::Unsigned)))?;
    let (mut sum, mut work) = (Sum::default(), SmallVec::<_, 4>::from([(wide, 1_u64)]));
    while let Some((value, sign)) = work.pop() {
        match (b[value].op, &b[value].args[..]) {
            _ if b.ty(value) != Type::I64 || work.len() + sum.terms.len() > 6 => return None,
            (Op::Add, &[x, y]) => work.extend([(y, sign), (x, sign)]),
            (Op::Sub, &[x, y]) => work.extend([(y, sign.wrapping_neg()), (x, sign)]),
            (Op::Extend(Sign::Unsigned), &[word]) => sum.terms.push((word, sign)),
            (Op::Const(_), _) => sum.add(b, value, sign),
            _ => return None,
        }
    }
    (limit % WORD == 0).then_some((sum, limit / WORD))
}

/// Whether `sum` is never negative and carries at most `count` times.
fn carries_at_most(b: &Builder<'_>, sum: &Sum, count: u64) -> bool {
    let reach = |sign| sum.terms.iter().filter(|term| term.1 == sign).map(|term| b.ty(term.0).mask()).sum::<u64>();
    sum.constant >= reach(MINUS) && sum.constant.checked_add(reach(1)).is_some_and(|most| most < (count + 1) * WORD)
}

/// A sum of words as a value of 64 bits.
fn lower(b: &mut Builder<'_>, sum: &Sum) -> Value {
    let start = b.i64(sum.constant);
    sum.terms.iter().fold(start, |total, &(word, sign)| {
        let word = b.unsigned(word, Type::I64);
        if sign == 1 { b.add(total, word) } else { b.sub(total, word) }
    })
}

/// If `value` adds up one or two carries: a sum of words whose upper word it is.
fn carried(b: &mut Builder<'_>, value: Value) -> Option<Sum> {
    let bit = |b: &Builder<'_>, value| carry(b, b.matches::<1>(value, Op::Extend(Sign::Unsigned))?[0]);
    let Some([x, y]) = b.matches(value, Op::Add) else {
        return bit(b, value).filter(|(sum, count)| *count == 1 && carries_at_most(b, sum, 1)).map(|(sum, _)| sum);
    };
    let (x, y) = (bit(b, x)?, bit(b, y)?);
    if x.0.terms == y.0.terms && x.0.constant == y.0.constant && x.1.min(y.1) == 1 && x.1.max(y.1) == 2 {
        return carries_at_most(b, &x.0, 2).then_some(x.0);
    }
    // Two additions, one of which adds to the other's result.
    [(&x, &y), (&y, &x)].into_iter().find_map(|((first, _), (second, _))| {
        (x.1 == 1 && y.1 == 1 && carries_at_most(b, first, 1) && carries_at_most(b, second, 1)).then_some(())?;
        let whole = lower(b, first);
        let index = second
            .terms
            .iter()
            .position(|&(word, sign)| sign == 1 && b.ty(word) == Type::I32 && is_low_word(b, word, whole))?;
        let mut sum = Sum { terms: second.terms.clone(), constant: first.constant + second.constant };
        sum.terms.remove(index);
        sum.terms.extend(&first.terms);
        Some(sum)
    })
}

/// The ways to read `value` as a sum of up to `most` terms and a constant.
fn readings(b: &Builder<'_>, value: Value, most: usize) -> Vec<Uppers> {
    let mut all: Vec<Uppers> = vec![[value].into()];
    let mut next = 0;
    while let Some(terms) = all.get(next).filter(|_| next < MAX_READINGS).cloned() {
        next += 1;
        for (index, &term) in terms.iter().enumerate() {
            if let Some([x, y]) = b.matches(term, Op::Add) {
                let mut split = terms.clone();
                split[index] = x;
                split.push(y);
                split.sort_unstable();
                if split.iter().filter(|&&term| b.constant(term).is_none()).count() <= most
                    && split.len() <= most + 1
                    && !all.contains(&split)
                {
                    all.push(split);
                }
            }
        }
    }
    all
}

impl Widener<'_, '_> {
    pub(super) fn sum(&mut self, low: Value, high: Value) -> Option<Value> {
        match self.carried_sum(high) {
            Some((words, whole)) => is_low_word(&mut self.b, low, words).then_some(whole),
            None => self.product(low, high),
        }
    }

    /// If `high` takes in carries: the sum of the lower words that they come from, and the whole sum.
    pub(super) fn carried_sum(&mut self, high: Value) -> Option<(Value, Value)> {
        let b = &mut self.b;
        let (sum, rest) = match carried(b, high) {
            Some(sum) => (sum, b.i32(0)),
            None => {
                let [x, y] = b.matches(high, Op::Add)?;
                [(y, x), (x, y)].into_iter().find_map(|(carries, rest)| Some((carried(b, carries)?, rest)))?
            }
        };
        let words = lower(b, &sum);
        if let Some(&Some(whole)) = self.known.get(&(words, high)) {
            return Some((words, whole));
        }
        let readings = readings(b, rest, sum.terms.len() + 2).into_iter();
        let (_, pairs, alone) = readings.map(|uppers| self.pair_up(&sum, uppers)).min_by_key(|(cost, ..)| *cost)?;

        // The constant goes last, where it can become an access's offset.
        let (mut whole, mut constant) = (self.b.i64(0), sum.constant);
        let mut terms: SmallVec<_, 4> = sum.terms.iter().zip(pairs).collect();
        terms.sort_by_key(|((_, sign), _)| *sign);
        for (&(word, sign), upper) in terms {
            let term = match upper {
                Some(upper) => self.widen(word, upper),
                None => self.b.unsigned(word, Type::I64),
            };
            whole = if sign == 1 { self.b.add(whole, term) } else { self.b.sub(whole, term) };
            // The upper word had been complemented.
            constant = constant.wrapping_sub(if sign == MINUS && upper.is_some() { WORD } else { 0 });
        }
        for upper in alone {
            let zero = self.b.i32(0);
            let term = self.b.pack(zero, upper);
            match self.b.constant(term) {
                Some(bits) => constant = constant.wrapping_add(bits),
                None => whole = self.b.add(whole, term),
            }
        }
        whole = self.b.add_imm(whole, constant);
        self.known.insert((words, high), Some(whole));
        Some((words, whole))
    }

    /// Gives the words of `sum` the upper words that suit them best. Returns how poor the match is, each word's upper
    /// word, and those that are left over.
    fn pair_up(&mut self, sum: &Sum, mut uppers: Uppers) -> (i32, SmallVec<Option<Value>, 4>, Uppers) {
        let mut pairs: SmallVec<Option<Value>, 4> = smallvec::from_elem(None, sum.terms.len());
        let mut cost = 0;
        for (wanted, price) in [(Affinity::Sure, -3), (Affinity::Possible, -1), (Affinity::None, 1)] {
            for (&(word, sign), pair) in sum.terms.iter().zip(&mut pairs).filter(|(_, pair)| pair.is_none()) {
                let fits = uppers.iter().enumerate().find_map(|(index, &upper)| {
                    let upper = if sign == 1 { upper } else { self.b.inverted(upper)? };
                    let possible = self.b.ty(word) == Type::I32 && self.b.constant(upper).is_none();
                    (possible && self.affinity(word, upper, 0) >= wanted).then_some((index, upper))
                });
                if let Some((index, upper)) = fits {
                    uppers.remove(index);
                    (*pair, cost) = (Some(upper), cost + price);
                }
            }
        }
        // The cross products of a multiplication are added to its upper word in any order with the rest.
        let (constants, others): (Uppers, Uppers) =
            uppers.iter().copied().partition(|&upper| self.b.constant(upper).is_some());
        let is_product = |pair: &Option<Value>| pair.is_some_and(|upper| self.b[upper].op == Op::High);
        let product = sum.terms.iter().zip(&pairs).position(|(&(_, sign), pair)| sign == 1 && is_product(pair));
        if let Some(index) = product.filter(|_| !others.is_empty()) {
            pairs[index] = others.iter().copied().chain(pairs[index]).reduce(|sum, upper| self.b.add(sum, upper));
            return (cost + 1, pairs, constants);
        }
        (cost + 2 * others.len() as i32, pairs, uppers)
    }

    /// The product of two lower words, perhaps plus something, with the cross products added to its upper word.
    fn product(&mut self, low: Value, high: Value) -> Option<Value> {
        let b = &mut self.b;
        let (mut rest, mut whole) = take_term(b, high, &mut |b, term| {
            b.matches(term, Op::High).map(|[whole]| whole).filter(|&whole| is_low_word(b, low, whole))
        })?;
        let unsigned = |b: &Builder<'_>, factor| {
            b.matches::<1>(factor, Op::Extend(Sign::Unsigned)).is_some()
                || b.constant(factor).is_some_and(|bits| bits < WORD)
        };
        let product = take_term(b, whole, &mut |b, term| {
            let factors = b.matches(term, Op::Mul).or_else(|| {
                let (x, count) = b.with_constant(term, Op::Shl).filter(|&(_, count)| count < 32)?;
                Some([x, b.i64(1 << count)])
            });
            factors.filter(|factors| factors.iter().all(|&factor| unsigned(b, factor)))
        });
        if let Some((addend, factors)) = product {
            let [x, y] = factors.map(|factor| low_word(b, factor));
            let [upper_x, upper_y] = [y, x].map(|other| {
                let (others, upper) = take_term(b, rest, &mut |b, term| cofactor(b, term, other))?;
                rest = others;
                Some(upper)
            });
            let zero = b.i32(0);
            let factors = [self.widen(x, upper_x.unwrap_or(zero)), self.widen(y, upper_y.unwrap_or(zero))];
            let product = self.b.apply(Op::Mul, &factors);
            whole = self.b.add(addend, product);
        }
        let zero = self.b.i32(0);
        let rest = self.b.pack(zero, rest);
        whole = self.b.add(whole, rest);
        let upper = self.b.high(whole);
        self.replacements.entry(high).or_insert(upper);
        Some(whole)
    }
}

/// What `factor` is multiplied by in `term`.
fn cofactor(b: &mut Builder<'_>, term: Value, factor: Value) -> Option<Value> {
    match (b.matches(term, Op::Mul), b.with_constant(term, Op::Shl)) {
        (Some([x, y]), _) => [(x, y), (y, x)].into_iter().find(|&(_, same)| same == factor).map(|(other, _)| other),
        (_, Some((x, count @ ..32))) => (b.constant(factor) == Some(1 << count)).then_some(x),
        _ => None,
    }
}
