//! Integer sums with their carries, absolute values, minima and maxima.

use recubin_ir::{Builder, Comparison, Op, Outcomes, Sign, Type, Value};
use recubin_sass::{Modifier, OperandKind};
use smallvec::SmallVec;

use super::operands::Term;
use super::{Machine, Result, memory};
use crate::generation::Family;
use crate::state::Var;

/// Words and carry bits that are added up.
pub struct Sum {
    terms: SmallVec<Term, 3>,
    carries: SmallVec<Value, 2>,
}

impl Sum {
    pub fn new(terms: &[Term]) -> Self {
        Self { terms: terms.into(), carries: SmallVec::new() }
    }

    /// Makes this the upper part of a wider sum, where the `+ 1` of each negation has already gone in further down.
    pub fn carry_in(&mut self, b: &mut Builder<'_>, carry: Value) {
        for term in self.terms.iter_mut().filter(|term| term.negated) {
            *term = b.not(term.value).into();
        }
        self.carries.push(carry);
    }

    /// The sum in the type of its terms.
    pub fn value(&self, b: &mut Builder<'_>) -> Value {
        self.in_type(b, Sign::Unsigned, b.ty(self.terms[0].value))
    }

    /// The sum of signed words, clamped to a word.
    pub fn saturated(&self, b: &mut Builder<'_>) -> Value {
        let exact = self.in_type(b, Sign::Signed, Type::I64);
        let [lowest, highest] = [i32::MIN, i32::MAX].map(|limit| b.i64(i64::from(limit) as u64));
        let raised = b.apply(Op::Max(Sign::Signed), &[exact, lowest]);
        let clamped = b.apply(Op::Min(Sign::Signed), &[raised, highest]);
        b.low(clamped)
    }

    /// The carries go in last, which is how recovery expects them.
    fn in_type(&self, b: &mut Builder<'_>, sign: Sign, ty: Type) -> Value {
        let add_up = |b: &mut Builder<'_>, start: Value, negated: bool| {
            self.terms.iter().filter(|term| term.negated == negated).fold(start, |sum, term| {
                let value = b.resize(sign, term.value, ty);
                if negated { b.sub(sum, value) } else { b.add(sum, value) }
            })
        };
        let zero = b.int(ty, 0);
        let positive = add_up(b, zero, false);
        let terms = add_up(b, positive, true);
        let carries = self.carries.iter().fold(zero, |sum, &carry| {
            let carry = b.unsigned(carry, ty);
            b.add(sum, carry)
        });
        b.add(terms, carries)
    }

    /// Whether the words carry at least `count` times. A negated word counts as its complement plus one.
    pub fn carries(&self, b: &mut Builder<'_>, count: u64) -> Value {
        if b.ty(self.terms[0].value) == Type::I64 {
            let mut words = |word: fn(&mut Builder<'_>, Value) -> Value| {
                self.terms.iter().map(|&term| Term { value: word(b, term.value), ..term }).collect()
            };
            let lower = Self { terms: words(|b, value| b.low(value)), carries: self.carries.clone() };
            let mut upper = Self { terms: words(|b, value| b.high(value)), carries: SmallVec::new() };
            for count in 1..self.terms.len() as u64 {
                let carry = lower.carries(b, count);
                upper.carry_in(b, carry);
            }
            return upper.carries(b, count);
        }
        let negations = self.terms.iter().filter(|term| term.negated).count() as u64;
        let wide = self.in_type(b, Sign::Unsigned, Type::I64);
        let wide = b.add_imm(wide, negations << 32);
        b.compare_imm(Comparison(Outcomes::GE, Sign::Unsigned), wide, count << 32)
    }
}

/// Maxwell's `IADD` and `IADD3`, which carry through the condition codes.
pub fn with_flags(m: &mut Machine<'_>, count: usize) -> Result {
    let (destination, sets_flags) = m.destination_and_flags()?;
    let term = |_| if count == 3 { one_of_three(m) } else { m.term(Type::I32) };
    let mut terms = (0..count).map(term).collect::<Result<SmallVec<Term, 3>>>()?;
    if m.has(Modifier::RS) {
        // The first two are added in 33 bits and shifted, which is how XMAD products are put together.
        m.require(count == 3 && !terms[0].negated && !terms[1].negated)?;
        let wide = Sum::new(&terms[..2]).in_type(m, Sign::Unsigned, Type::I64);
        let shifted = m.shr_imm(Sign::Unsigned, wide, 16);
        terms = [m.low(shifted).into(), terms[2]][..].into();
    }
    if m.has(Modifier::LS) {
        m.require(count == 3 && !sets_flags)?;
        let first = Sum::new(&terms[..2]).value(m);
        terms = [m.shl_imm(first, 16).into(), terms[2]][..].into();
    }
    let mut sum = Sum::new(&terms);
    if m.has(Modifier::PO) {
        let one = m.bool(true);
        sum.carries.push(one);
    }
    let result = add_through_flags(m, sum, sets_flags);
    m.write(destination, result)
}

/// An operand of Maxwell's `IADD3`.
fn one_of_three(m: &mut Machine<'_>) -> Result<Term> {
    let mut operand = m.operand()?;
    let negated = std::mem::take(&mut operand.negate);
    let value = match operand.kind {
        // Listings show the 20 bits of the immediate without their sign: ptxas writes -15 as 0xffff1.
        OperandKind::Integer(_) => m.integer_of(operand, Type::I32).map(|bits| m.field(Sign::Signed, bits, 0, 20)),
        _ if operand.suffixes.is_empty() => m.integer_of(operand, Type::I32),
        _ => m.part_of(operand, Sign::Unsigned, 16),
    }?;
    Ok(Term { value, negated })
}

/// The value of `sum`, with the carry flag added under `.X`, or clamped under `.SAT`.
pub fn add_through_flags(m: &mut Machine<'_>, mut sum: Sum, sets_flags: bool) -> Value {
    let (extended, three) = (m.has(Modifier::X), sum.terms.len() == 3);
    if !(extended || sets_flags) && m.has(Modifier::SAT) {
        return sum.saturated(m);
    }
    // ptxas saves the two carries of `IADD3` with the four flags, so the second has the overflow flag's place.
    for var in [Var::CARRY, Var::OVERFLOW].into_iter().take(usize::from(extended) << usize::from(three)) {
        let carry = m.get(var);
        sum.carry_in(m, carry);
    }
    let result = sum.value(m);
    if sets_flags {
        m.set_flags(result, extended);
        let carry = sum.carries(m, 1);
        m.set(Var::CARRY, carry);
        if let [x, y] = sum.terms[..] {
            // Two addends of one sign overflow when the result has the other.
            let [x, y] = [x, y].map(|term| {
                let addend = if term.negated { m.not(term.value) } else { term.value };
                m.xor(addend, result)
            });
            let both = m.and(x, y);
            let overflow = m.is_negative(both);
            m.set(Var::OVERFLOW, overflow);
        } else {
            let second = sum.carries(m, 2);
            m.set(Var::OVERFLOW, second);
        }
    }
    result
}

/// Kepler's `ISUB`.
pub fn subtract(m: &mut Machine<'_>) -> Result {
    let ((destination, sets_flags), a, b) = (m.destination_and_flags()?, m.term(Type::I32)?, m.word()?);
    let result = add_through_flags(m, Sum::new(&[a, Term { value: b, negated: true }]), sets_flags);
    m.write(destination, result)
}

/// Volta's `IADD3 d, [P, [Q,]] a, b, c [, P, Q]`, and `IADD` with one of each less. `P` is set if the sum carries, and
/// `Q` if it carries twice.
pub fn with_predicates(m: &mut Machine<'_>, count: usize) -> Result {
    let (destination, ty) = (m.destination()?, m.width());
    let carries_out = [m.optional_predicate_destination()?, m.optional_predicate_destination()?];
    let mut sum = Sum::new(&(0..count).map(|_| m.term(ty)).collect::<Result<SmallVec<Term, 3>>>()?);
    if m.has(Modifier::X) {
        for _ in 1..count {
            let carry = m.predicate()?;
            sum.carry_in(m, carry);
        }
    }
    let result = sum.value(m);
    for (count, carry_out) in (1..).zip(carries_out) {
        m.write_predicate(carry_out, |m| sum.carries(m, count));
    }
    m.write(destination, result)
}

/// `ISCADD` and `LEA`: `(a << shift) + b`, where `.HI` takes the upper word of the shifted pair `c:a`.
pub fn scaled(m: &mut Machine<'_>) -> Result {
    let is_global = m.optional_predicate_destination()?;
    let (destination, sets_flags) = m.destination_and_flags()?;
    let carry_out = m.optional_predicate_destination()?;
    // A minus sign or a complement on `a` applies after the shift.
    let mut operand = m.operand()?;
    let (negated, inverted) = (std::mem::take(&mut operand.negate), std::mem::take(&mut operand.invert));
    let (a, b) = (m.integer_of(operand, Type::I32)?, m.term(Type::I32)?);
    let upper = match m.has(Modifier::HI) {
        true if m.has(Modifier::SX32) => Some(m.resize(Sign::Signed, a, Type::I64)),
        true => Some(m.word().map(|c| m.pack(a, c))?),
        false => None,
    };
    let shift = m.immediate_or(0)?;
    let shifted = m.shl_imm(upper.unwrap_or(a), shift);
    let shifted = if upper.is_some() { m.high(shifted) } else { shifted };
    let value = if inverted { m.not(shifted) } else { shifted };
    let mut sum = Sum::new(&[Term { value, negated }, b]);

    let result = if m.program.generation.family == Family::Maxwell {
        add_through_flags(m, sum, sets_flags)
    } else {
        if m.has(Modifier::X) {
            let carry = m.predicate()?;
            sum.carry_in(m, carry);
        }
        m.write_predicate(carry_out, |m| sum.carries(m, 1));
        sum.value(m)
    };
    m.require(upper.is_some() || is_global.0.is_none())?;
    m.write_predicate(is_global, |m| {
        let low = m.get(Var::LOW_ADDRESS);
        let address = m.pack(low, result);
        memory::is_global(m, address)
    });
    if sets_flags {
        m.set(Var::LOW_ADDRESS, result);
    }
    m.write(destination, result)
}

/// Kepler's `ISAD d, a, b, c`: `c` plus the distance between `a` and `b`.
pub fn distance(m: &mut Machine<'_>) -> Result {
    let (sign, destination, operands, c) = (m.sign(), m.destination()?, [m.word()?, m.word()?], m.word()?);
    let [larger, smaller] = [Op::Max(sign), Op::Min(sign)].map(|op| m.apply(op, &operands));
    let sum = Sum::new(&[larger.into(), Term { value: smaller, negated: true }, c.into()]).value(m);
    m.write(destination, sum)
}

pub fn absolute(m: &mut Machine<'_>) -> Result {
    let (destination, a) = (m.destination()?, m.word()?);
    let result = m.apply(Op::Abs, &[a]);
    m.write(destination, result)
}

/// `IMNMX d, a, b, P`: the minimum where `P` holds, else the maximum. `.XHI` then `.XLO` do it for 64 bits.
pub fn min_max(m: &mut Machine<'_>) -> Result {
    let (destination, sets_flags) = m.destination_and_flags()?;
    let (sign, a, b, minimum) = (m.sign(), m.word()?, m.word()?, m.predicate()?);
    let less = |m: &mut Machine<'_>| m.compare(Comparison(Outcomes::LT, sign), a, b);
    let (min, max) = if m.has(Modifier::XLO) {
        let (lower_less, upper_equal, upper_less) = (less(m), m.get(Var::UPPER_EQUAL), m.get(Var::UPPER_LESS));
        let less = m.select(upper_equal, lower_less, upper_less);
        (m.select(less, a, b), m.select(less, b, a))
    } else {
        (m.apply(Op::Min(sign), &[a, b]), m.apply(Op::Max(sign), &[a, b]))
    };
    if sets_flags {
        let (less, equal) = (less(m), m.compare(Comparison::EQ, a, b));
        m.set(Var::UPPER_LESS, less);
        m.set(Var::UPPER_EQUAL, equal);
        [Var::ZERO, Var::SIGN, Var::CARRY, Var::OVERFLOW].into_iter().for_each(|var| m.set_unknown(var));
    }
    m.ignore(&[Modifier::XHI]);
    let result = m.select(minimum, min, max);
    m.write(destination, result)
}
