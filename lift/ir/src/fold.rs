//! Constant folding of integer operations, and the identities that need no thought. These always apply.

use crate::{Builder, Comparison, FloatMode, Op, Outcomes, Sign, Type, Value};

impl Op {
    /// The result of an integer operation of type `ty` on constants, the first of type `from`.
    pub fn evaluate(self, ty: Type, from: Type, args: &[u64]) -> Option<u64> {
        let ordering = |sign, x: u64, y: u64| match sign {
            Sign::Signed => from.signed(x).cmp(&from.signed(y)),
            Sign::Unsigned => x.cmp(&y),
        };
        let extend = |sign, ty: Type, x: u64| if sign == Sign::Signed { ty.signed(x) as u64 } else { x & ty.mask() };
        let bits = match (self, args) {
            (Op::Add, &[x, y]) => x.wrapping_add(y),
            (Op::Sub, &[x, y]) => x.wrapping_sub(y),
            (Op::Mul, &[x, y]) => x.wrapping_mul(y),
            (Op::Quotient(_) | Op::Remainder(_), &[_, 0]) => u64::MAX,
            (Op::Quotient(Sign::Unsigned), &[x, y]) => x / y,
            (Op::Remainder(Sign::Unsigned), &[x, y]) => x % y,
            (Op::Quotient(Sign::Signed), &[x, y]) => from.signed(x).wrapping_div(from.signed(y)) as u64,
            (Op::Remainder(Sign::Signed), &[x, y]) => from.signed(x).wrapping_rem(from.signed(y)) as u64,
            (Op::And, &[x, y]) => x & y,
            (Op::Or, &[x, y]) => x | y,
            (Op::Xor, &[x, y]) => x ^ y,
            (Op::Shl, &[x, count]) => x.unbounded_shl(count as u32),
            (Op::Shr(Sign::Unsigned), &[x, count]) => x.unbounded_shr(count as u32),
            (Op::Shr(Sign::Signed), &[x, count]) => from.signed(x).unbounded_shr(count as u32) as u64,
            (Op::Min(sign), &[x, y]) => std::cmp::min_by(x, y, |&x, &y| ordering(sign, x, y)),
            (Op::Max(sign), &[x, y]) => std::cmp::max_by(x, y, |&x, &y| ordering(sign, x, y)),
            (Op::Abs, &[x]) => from.signed(x).unsigned_abs(),
            (Op::PopCount, &[x]) => x.count_ones().into(),
            (Op::LeadingZeros, &[x]) => (x.leading_zeros() - (64 - from.bits())).into(),
            (Op::BitReverse, &[x]) => x.reverse_bits() >> (64 - from.bits()),
            (Op::Half { high, sign }, &[x]) => extend(sign, Type::I16, if high { x >> 16 } else { x }),
            (Op::Permute, &[x, y, selector]) => (0..4).fold(0, |word, index| {
                let choice = selector >> (4 * index);
                let byte = ((y << 32 | x) >> (8 * (choice & 7))) as u8;
                let byte = if choice & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 };
                word | u64::from(byte) << (8 * index)
            }),
            (Op::Compare(Comparison(outcomes, sign)), &[x, y]) => {
                u64::from(outcomes.0) >> (ordering(sign, x, y) as i32 + 1)
            }
            (Op::Select, &[condition, x, y]) => [y, x][condition as usize],
            (Op::Extend(sign), &[x]) => extend(sign, from, x),
            (Op::Truncate, &[x]) => x,
            (Op::Bitcast, &[x]) if !ty.is_pointer() => x,
            (Op::High, &[x]) => x >> 32,
            (Op::Pack, &[low, high]) => high << 32 | low,
            (Op::FNeg, &[x]) => x ^ ty.sign_bits(),
            (Op::FAbs, &[x]) => x & !ty.sign_bits(),
            _ => return None,
        };
        Some(bits & ty.mask())
    }
}

impl Builder<'_> {
    pub(crate) fn fold(&mut self, op: Op, ty: Type, args: &[Value]) -> Option<Value> {
        let (&x, &last) = (args.first()?, args.last()?);
        let constant = self.constant(last);
        if constant.is_some()
            && let Some(bits) = self.evaluate(op, ty, args)
        {
            return Some(self.int(ty, bits));
        }
        let all = Some(ty.mask());
        Some(match op {
            Op::Copy => x,
            Op::Result(_) if self.is_skipped(x) => self.int(ty, 0),
            Op::Add | Op::Sub | Op::Or | Op::Xor | Op::Shl | Op::Shr(_) | Op::Offset if constant == Some(0) => x,
            Op::Mul | Op::And if constant == Some(0) => last,
            Op::Mul if constant == Some(1) => x,
            Op::And if constant == all => x,
            Op::Or if constant == all => last,
            Op::And | Op::Or | Op::Min(_) | Op::Max(_) if x == last => x,
            // (a | b & m) & c, where the masks have no bit in common.
            Op::And => {
                let ([a, b], mask) = (self.matches(x, Op::Or)?, constant?);
                let is_masked_out =
                    |it| self.matches(it, Op::And).and_then(|[_, m]| self.constant(m)).is_some_and(|m| m & mask == 0);
                let (kept, _) = [(a, b), (b, a)].into_iter().find(|it| is_masked_out(it.1))?;
                self.and(kept, last)
            }
            Op::Sub | Op::Xor if x == last => self.int(ty, 0),
            Op::Xor if constant == all => self.inverted(x)?,
            Op::Shl | Op::Shr(_) if self.constant(x) == Some(0) => x,
            Op::Shl | Op::Shr(Sign::Unsigned) if constant >= Some(ty.bits().into()) => self.int(ty, 0),
            Op::Compare(Comparison(outcomes @ (Outcomes::NEVER | Outcomes::ORDERED), _)) => {
                self.bool(outcomes == Outcomes::ORDERED)
            }
            Op::Compare(Comparison(outcomes, _)) if x == last => self.bool(outcomes.contains(Outcomes::EQ)),
            Op::Select if args[1] == last => last,
            Op::Select => match self.inverted(x) {
                Some(condition) => self.select(condition, last, args[1]),
                None => args[2 - self.constant(x)? as usize],
            },
            // ptxas negates a float, or takes its magnitude, by adding it to -0.
            Op::FAdd(FloatMode::IEEE) if constant == Some(ty.sign_bits()) => x,
            Op::FAdd(FloatMode::IEEE) if self.constant(x) == Some(ty.sign_bits()) => last,
            Op::FNeg => self.matches::<1>(x, Op::FNeg)?[0],
            Op::Bitcast if self.ty(x) == ty => x,
            Op::Bitcast => {
                let [inner] = self.matches(x, Op::Bitcast)?;
                let through_integer = self.ty(inner).is_pointer() || ty.is_pointer();
                (self.ty(inner) == ty || !through_integer).then(|| self.bitcast(inner, ty))?
            }
            Op::Truncate => {
                let [low, _] = self.matches(x, Op::Pack)?;
                self.unsigned(low, ty)
            }
            Op::High => self.matches::<2>(x, Op::Pack)?[1],
            Op::Pack => {
                let [whole] = self.matches(last, Op::High)?;
                (self.matches(x, Op::Truncate)? == [whole]).then_some(whole)?
            }
            _ => return None,
        })
    }

    fn evaluate(&self, op: Op, ty: Type, args: &[Value]) -> Option<u64> {
        let mut constants = [0; 3];
        for (slot, &arg) in constants.iter_mut().zip(args) {
            *slot = self.constant(arg)?;
        }
        op.evaluate(ty, self.ty(args[0]), &constants[..args.len()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shifts_clamp_their_count() {
        let shift = |op: Op, x, count| op.evaluate(Type::I32, Type::I32, &[x, count]);
        assert_eq!(shift(Op::Shl, 1, 32), Some(0));
        assert_eq!(shift(Op::Shl, 1, 64), Some(0));
        assert_eq!(shift(Op::Shr(Sign::Signed), 0x8000_0000, 200), Some(0xffff_ffff));
        assert_eq!(shift(Op::Shr(Sign::Unsigned), 0x8000_0000, 31), Some(1));
    }

    #[test]
    fn comparisons_read_the_sign() {
        let less =
            |sign| Op::Compare(Comparison(Outcomes::LT, sign)).evaluate(Type::Bool, Type::I32, &[0xffff_ffff, 1]);
        assert_eq!((less(Sign::Signed), less(Sign::Unsigned)), (Some(1), Some(0)));
    }

    #[test]
    fn a_permutation_can_spread_a_sign() {
        assert_eq!(Op::Permute.evaluate(Type::I32, Type::I32, &[0x1122_8344, 0x55, 0x9140]), Some(0xff83_5544));
    }
}
