//! Integer products.

use recubin_ir::{Builder, Comparison, Op, Outcomes, Sign, Type, Value};
use recubin_sass::Modifier;

use super::add::{Sum, add_through_flags};
use super::operands::{INTEGER_TYPES, Term, take_suffix};
use super::{Machine, Result};

/// The product of one half of `a` and one half of `b`; each goes with whether it is the high half, and its sign.
pub fn partial_product(b: &mut Builder<'_>, factors: [(Value, bool, Sign); 2]) -> Value {
    let [x, y] = factors.map(|(word, high, sign)| b.apply(Op::Half { high, sign }, &[word]));
    b.mul(x, y)
}

/// What `XMAD.CSFU` takes off the product of two signed high halves.
///
/// `IADD3.RS` adds the two cross products as unsigned numbers, so each that is negative is 2^32 too large before the
/// shift. This is the one correction with which ptxas's expansion of `mul.hi.s32` is right for all operands.
pub fn signed_correction(b: &mut Builder<'_>, x: Value, y: Value) -> Value {
    let [first, second] = [(x, y), (y, x)].map(|(high, low)| {
        let cross = partial_product(b, [(high, true, Sign::Signed), (low, false, Sign::Unsigned)]);
        b.shr_imm(Sign::Unsigned, cross, 31)
    });
    let count = b.add(first, second);
    b.shl_imm(count, 16)
}

/// `XMAD d, a, b, c`: a product of 16-bit halves plus `c`, the multiplier that nearly all Maxwell code uses.
pub fn xmad(m: &mut Machine<'_>) -> Result {
    let (destination, sets_flags) = m.destination_and_flags()?;
    let mut factor = || {
        let sign = m.choose(&[(Modifier::U16, Sign::Unsigned), (Modifier::S16, Sign::Signed)]);
        let mut operand = m.operand()?;
        let high = take_suffix(&mut operand, &[(Modifier::H1, true), (Modifier::H0, false)]) == Some(true);
        Ok((m.integer_of(operand, Type::I32)?, high, sign.unwrap_or(Sign::Unsigned)))
    };
    let factors = [factor()?, factor()?];
    let [(a, ..), (b, ..)] = factors;
    let mut product = partial_product(m, factors);
    if m.has(Modifier::PSL) {
        product = m.shl_imm(product, 16);
    }
    let mut c = m.word()?;
    if let Some(high) = m.choose(&[(Modifier::CLO, false), (Modifier::CHI, true)]) {
        c = m.apply(Op::Half { high, sign: Sign::Unsigned }, &[c]);
    } else if m.has(Modifier::CBCC) {
        let shifted = m.shl_imm(b, 16);
        c = m.add(c, shifted);
    } else if m.has(Modifier::CSFU) {
        m.require(!sets_flags && factors.iter().all(|&(_, high, sign)| high && sign == Sign::Signed))?;
        let correction = signed_correction(m, a, b);
        product = m.sub(product, correction);
    }
    let mut result = add_through_flags(m, Sum::new(&[product.into(), c.into()]), sets_flags);
    if m.has(Modifier::MRG) {
        let (low, high) = (m.apply(Op::Half { high: false, sign: Sign::Unsigned }, &[result]), m.shl_imm(b, 16));
        result = m.or(low, high);
    }
    m.write(destination, result)
}

/// Maxwell's `IMAD d, a, b, c`, which adds `c` to one word of the product.
pub fn imad_with_flags(m: &mut Machine<'_>) -> Result {
    let ((destination, sets_flags), signs) = (m.destination_and_flags()?, [m.sign(), m.sign()]);
    let (a, b) = (m.term(Type::I32)?, m.term(Type::I32)?);
    let value = if m.has(Modifier::HI) {
        // Only as the upper part of a wider sum does a minus sign mean the same for the word as for the product.
        m.require(a.negated == b.negated || m.peek(Modifier::X))?;
        let [a, b] = [(signs[0], a), (signs[1], b)].map(|(sign, term)| m.resize(sign, term.value, Type::I64));
        let product = m.mul(a, b);
        m.high(product)
    } else {
        m.mul(a.value, b.value)
    };
    let c = if m.operands.is_empty() { m.i32(0).into() } else { m.term(Type::I32)? };
    let sum = Sum::new(&[Term { value, negated: a.negated != b.negated }, c]);
    let result = add_through_flags(m, sum, sets_flags);
    m.write(destination, result)
}

/// Volta's `IMAD d, [P,] a, b, c [, P]`. Under `.WIDE` and `.HI` the product and `c` have 64 bits.
pub fn imad(m: &mut Machine<'_>) -> Result {
    // These only tell the reader what the operands come to.
    m.ignore(&[Modifier::MOV, Modifier::SHL, Modifier::IADD]);
    let (destination, carry_out) = (m.destination()?, m.optional_predicate_destination()?);
    let (sign, high) = (m.sign(), m.has(Modifier::HI));
    let ty = if high || m.has(Modifier::WIDE) { Type::I64 } else { Type::I32 };
    m.require(ty == Type::I64 || carry_out.0.is_none())?;
    let [a, b] = [m.word()?, m.word()?].map(|word| m.resize(sign, word, ty));
    let (product, c) = (m.mul(a, b), m.term(ty)?);
    let mut sum = Sum::new(&[product.into(), c]);
    let mut carry_in = m.bool(false);
    if m.has(Modifier::X) {
        m.require(!c.negated)?;
        carry_in = m.predicate()?;
        sum.carry_in(m, carry_in);
    }
    let result = sum.value(m);
    m.write_predicate(carry_out, |m| {
        // The sum wrapped if it is below the product, or equal to it although a one went in at the bottom.
        let one_added = if c.negated { m.bool(true) } else { carry_in };
        let [below, at_most] = [Outcomes::LT, Outcomes::LE]
            .map(|outcomes| m.compare(Comparison(outcomes, Sign::Unsigned), result, product));
        m.select(one_added, at_most, below)
    });
    let result = if high { m.high(result) } else { result };
    m.write(destination, result)
}

/// `IDP d, a, b, c`: `c` plus the products of four bytes, or of two halves of `a` with two bytes of `b`.
pub fn dot(m: &mut Machine<'_>) -> Result {
    let (destination, a, b, c) = (m.destination()?, m.word()?, m.word()?, m.word()?);
    let ((a_sign, a_width), (b_sign, b_width)) = (m.expect(INTEGER_TYPES)?, m.expect(INTEGER_TYPES)?);
    let width = m.expect(&[(Modifier::_4A, 8), (Modifier::_2A, 16)])?;
    m.require((a_width, b_width) == (width, 8))?;
    let result = if width == 8 {
        m.apply(Op::Dot4(a_sign, b_sign), &[a, b, c])
    } else {
        let first = m.expect(&[(Modifier::LO, 0), (Modifier::HI, 16)])?;
        (0..2).fold(c, |sum, index| {
            let (x, y) = (m.field(a_sign, a, 16 * index, 16), m.field(b_sign, b, first + 8 * index, 8));
            let product = m.mul(x, y);
            m.add(sum, product)
        })
    };
    m.write(destination, result)
}
