//! Sets of integers, as an interval and a count of low bits that are zero.

use super::api::{Opcode, Opcode::*, Predicate, Predicate::*};

/// Every value of a type of some width that is congruent to a multiple of `1 << zeros` in `low..=high`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub low: i128,
    pub high: i128,
    pub zeros: u32,
}

impl Range {
    pub fn exactly(value: u64) -> Self {
        Self { low: value.into(), high: value.into(), zeros: value.trailing_zeros() }
    }

    pub fn between(low: i128, high: i128) -> Self {
        Self { low, high, zeros: if low == high { low.trailing_zeros().min(64) } else { 0 } }
    }

    pub fn any(bits: u32) -> Self {
        Self::between(0, (1 << bits) - 1)
    }

    /// The same set, written with the numbers that a type of `bits` has when read with or without a sign.
    pub fn read(self, bits: u32, signed: bool) -> Self {
        let least = if signed { -(1_i128 << (bits - 1)) } else { 0 };
        let (shift, most) = ((self.low - least) >> bits << bits, least + (1 << bits) - 1);
        let (low, high) = if self.high - shift <= most { (self.low - shift, self.high - shift) } else { (least, most) };
        Self { low, high, ..self }
    }

    pub fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high), zeros: self.zeros.min(other.zeros) }
    }

    fn single(self) -> Option<i128> {
        (self.low == self.high).then_some(self.low)
    }

    /// What an instruction on integers of `bits` gives.
    pub fn apply(self, opcode: Opcode, other: Self, bits: u32) -> Self {
        let ([x, y], [u, v]) =
            ([self, other].map(|it| it.read(bits, true)), [self, other].map(|it| it.read(bits, false)));
        let (common, count) = (x.zeros.min(y.zeros), v.single().filter(|&count| count < bits.into()));
        let ones = |high: i128| (high as u128 + 1).next_power_of_two() as i128 - 1;
        let (low, high, zeros) = match (opcode, count) {
            (LLVMAdd, _) => (x.low + y.low, x.high + y.high, common),
            (LLVMSub, _) => (x.low - y.high, x.high - y.low, common),
            (LLVMMul, _) => {
                let corners = [x.low * y.low, x.low * y.high, x.high * y.low, x.high * y.high];
                let (low, high) = corners.into_iter().fold((i128::MAX, i128::MIN), |(a, b), it| (a.min(it), b.max(it)));
                (low, high, (x.zeros + y.zeros).min(64))
            }
            (LLVMShl, Some(count)) => return x.apply(LLVMMul, Self::exactly(1 << count), bits),
            (LLVMLShr, Some(count)) => (u.low >> count, u.high >> count, x.zeros.saturating_sub(count as u32)),
            (LLVMAShr, Some(count)) => (x.low >> count, x.high >> count, x.zeros.saturating_sub(count as u32)),
            (LLVMAnd, _) => match v.single() {
                // A run of ones that reaches the top of the value only rounds it down.
                Some(mask) if mask != 0 && (mask | ((1 << v.zeros) - 1)) & ones(u.high) == ones(u.high) => {
                    (u.low & mask, u.high & mask, x.zeros.max(y.zeros))
                }
                _ => (0, u.high.min(v.high), x.zeros.max(y.zeros)),
            },
            (LLVMOr, _) => (u.low.max(v.low), (u.high + v.high).min(ones(u.high.max(v.high))), common),
            (LLVMXor, _) => (0, ones(u.high.max(v.high)), common),
            (LLVMUDiv, _) if v.low > 0 => (u.low / v.high, u.high / v.low, 0),
            (LLVMURem, _) if v.low > 0 => (0, u.high.min(v.high - 1), 0),
            _ => return Self::any(bits),
        };
        Self { low, high, zeros: if low == high { Self::between(low, high).zeros } else { zeros } }.read(bits, true)
    }

    /// The members that compare so with some member of `other`. It may keep more.
    pub fn given(self, predicate: Predicate, other: Self, bits: u32) -> Self {
        let signed = matches!(predicate, LLVMIntSLT | LLVMIntSLE | LLVMIntSGT | LLVMIntSGE);
        let [x, y] = [self, other].map(|it| it.read(bits, signed));
        let (low, high) = match predicate {
            LLVMIntEQ => (y.low, y.high),
            LLVMIntNE => {
                (x.low + i128::from(y.single() == Some(x.low)), x.high - i128::from(y.single() == Some(x.high)))
            }
            LLVMIntULT | LLVMIntSLT => (x.low, y.high - 1),
            LLVMIntULE | LLVMIntSLE => (x.low, y.high),
            LLVMIntUGT | LLVMIntSGT => (y.low + 1, x.high),
            LLVMIntUGE | LLVMIntSGE => (y.low, x.high),
        };
        let narrowed = Self { low: low.max(x.low), high: high.min(x.high), ..x };
        // Reading it another way may have lost more than the comparison gains.
        if (0..self.high - self.low).contains(&(narrowed.high - narrowed.low)) { narrowed } else { self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BITS: u32 = 4;

    fn members(range: Range) -> impl Iterator<Item = i128> {
        (range.low..=range.high).filter(move |x| x.trailing_zeros() >= range.zeros.min(BITS)).map(|x| x & 15)
    }

    /// Intervals that wrap in either reading, with and without known zeros.
    fn samples() -> Vec<Range> {
        let intervals = (-9..17).flat_map(|low| [0, 1, 2, 5, 9, 15].map(|length| Range::between(low, low + length)));
        intervals.flat_map(|range| [range, Range { zeros: range.zeros.max(1), ..range }]).collect()
    }

    fn signed(x: i128) -> i128 {
        (x ^ 8) - 8
    }

    #[test]
    fn every_result_is_in_the_range_of_an_operation() {
        type Meaning = fn(i128, i128) -> Option<i128>;
        let operations: [(Opcode, Meaning); 11] = [
            (LLVMAdd, |x, y| Some(x + y)),
            (LLVMSub, |x, y| Some(x - y)),
            (LLVMMul, |x, y| Some(x * y)),
            (LLVMShl, |x, y| (y < 4).then(|| x << y)),
            (LLVMLShr, |x, y| (y < 4).then(|| x >> y)),
            (LLVMAShr, |x, y| (y < 4).then(|| signed(x) >> y)),
            (LLVMAnd, |x, y| Some(x & y)),
            (LLVMOr, |x, y| Some(x | y)),
            (LLVMXor, |x, y| Some(x ^ y)),
            (LLVMUDiv, i128::checked_div),
            (LLVMURem, i128::checked_rem),
        ];
        for (a, b) in samples().into_iter().flat_map(|a| samples().into_iter().map(move |b| (a, b))) {
            for (opcode, meaning) in operations {
                let allowed = members(a.apply(opcode, b, BITS)).fold(0, |set, x| set | 1 << x);
                let results = members(a).flat_map(|x| members(b).filter_map(move |y| meaning(x, y)));
                assert_eq!(results.fold(0, |set, x| set | 1 << (x & 15)) & !allowed, 0, "{a:?} {opcode:?} {b:?}");
            }
        }
    }

    #[test]
    fn a_comparison_keeps_every_member_that_passes() {
        type Meaning = fn(i128, i128) -> bool;
        let tests: [(Predicate, Meaning); 6] = [
            (LLVMIntEQ, |x, y| x == y),
            (LLVMIntNE, |x, y| x != y),
            (LLVMIntULT, |x, y| x < y),
            (LLVMIntUGE, |x, y| x >= y),
            (LLVMIntSLE, |x, y| signed(x) <= signed(y)),
            (LLVMIntSGT, |x, y| signed(x) > signed(y)),
        ];
        for (a, b) in samples().into_iter().flat_map(|a| samples().into_iter().map(move |b| (a, b))) {
            for (predicate, test) in tests {
                let kept: Vec<_> = members(a.given(predicate, b, BITS)).collect();
                let mut passing = members(a).filter(|&x| members(b).any(|y| test(x, y)));
                assert!(passing.all(|x| kept.contains(&x)), "{a:?} {predicate:?} {b:?}");
            }
        }
        assert_eq!(Range::between(0, 1023).given(LLVMIntSLT, Range::exactly(1000), 32), Range::between(0, 999));
    }
}
