//! Comparisons of upper words that leave a tie to the lower ones.

use recubin_ir::{Builder, Comparison, Op, Outcomes, Sign, Value};

use super::Widener;
use super::sum::carry;

/// An unsigned comparison of two words.
#[derive(Clone, Copy)]
struct Test([Value; 2], Outcomes);

impl Test {
    fn swapped(self) -> Self {
        Self([self.0[1], self.0[0]], self.1.swapped())
    }
}

/// Reads `value` as one comparison. On Maxwell it is put together from the flags of a subtraction.
fn test(b: &mut Builder<'_>, value: Value, depth: u32) -> Option<Test> {
    if let Some((sum, 1)) = carry(b, value) {
        return match (&sum.terms[..], sum.constant) {
            (&[(x, 1), (y, u64::MAX)], 0x1_0000_0000) => Some(Test([x, y], Outcomes::GE)),
            (&[(x, 1)], 1..=0x1_0000_0000) => {
                Some(Test([x, b.i32((sum.constant as u32).wrapping_neg())], Outcomes::GE))
            }
            (&[(y, u64::MAX)], 0x1_0000_0000..0x2_0000_0000) => {
                Some(Test([b.i32(sum.constant as u32), y], Outcomes::GE))
            }
            _ => None,
        }
        .filter(|test| b.ty(test.0[0]) == b.ty(test.0[1]));
    }
    let (op, &[x, y]) = (b[value].op, &b[value].args[..]) else { return None };
    match op {
        Op::Compare(Comparison(outcomes, Sign::Unsigned)) => {
            let difference =
                Comparison(outcomes, Sign::Unsigned).is_equality() && b.constant(y) == Some(0) && depth > 0;
            Some(match (b.matches(x, Op::Sub), b.with_constant(x, Op::Add)) {
                (Some(operands), _) if difference => Test(operands, outcomes),
                (_, Some((x, addend))) if difference => Test([x, b.i32((addend as u32).wrapping_neg())], outcomes),
                _ => Test([x, y], outcomes),
            })
        }
        Op::Xor if depth < 4 && b.constant(y) == Some(1) => {
            test(b, x, depth + 1).map(|Test(operands, outcomes)| Test(operands, Outcomes::ORDERED.without(outcomes)))
        }
        Op::Or if depth < 4 => {
            let (x, y) = (test(b, x, depth + 1)?, test(b, y, depth + 1)?);
            [y, y.swapped()].into_iter().find(|y| y.0 == x.0).map(|y| Test(x.0, x.1.or(y.1)))
        }
        _ => None,
    }
}

impl Widener<'_, '_> {
    pub(super) fn comparison(&mut self, select: Value) -> Option<Value> {
        let [tie, lower, upper] = self.b.matches(select, Op::Select)?;
        let Op::Compare(comparison) = self.b[upper].op else { return None };
        let [high_x, high_y] = self.b.matches(tie, Op::Compare(Comparison::EQ))?;
        if self.b[upper].args[..] != [high_x, high_y] || self.b.ty(high_x).bits() != 32 {
            return None;
        }
        // An equality may be that of a difference, or of the words themselves.
        let readings = [0, 1].map(|depth| test(&mut self.b, lower, depth)).into_iter().flatten();
        let orders: Vec<Test> = readings.flat_map(|lower| [lower, lower.swapped()]).collect();
        let fitting = orders.into_iter().filter(|&Test([x, y], outcomes)| {
            let is_zero = |word| self.b.constant(word) == Some(0);
            // Nothing is below zero.
            let impossible = Outcomes(u8::from(is_zero(y)) * Outcomes::LT.0 + u8::from(is_zero(x)) * Outcomes::GT.0);
            outcomes.or(impossible) == comparison.0.or(impossible) && self.b.ty(x).bits() == 32
        });
        let fitting: Vec<Test> = fitting.collect();
        let Test([x, y], _) = fitting.into_iter().max_by_key(|&Test([x, y], _)| {
            (self.affinity(x, high_x, 0) as u8 + self.affinity(y, high_y, 0) as u8, self.b.constant(y).is_some())
        })?;
        let (x, y) = (self.widen(x, high_x), self.widen(y, high_y));
        Some(self.b.compare(comparison, x, y))
    }
}
