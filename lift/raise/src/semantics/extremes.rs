//! The integer minima, maxima and sums of sm_90 on, which work on words, on their halves or bytes, or on 64 bits.

use recubin_ir::{Op, Sign, Type, Value};
use recubin_sass::{Modifier, Opcode};

use super::add::Sum;
use super::operands::Term;
use super::{Machine, Result};

/// The sign and the width of a lane.
fn lane_type(m: &mut Machine<'_>) -> (Sign, Type) {
    let chosen = m.choose(&[
        (Modifier::U32, (Sign::Unsigned, Type::I32)),
        (Modifier::S32, (Sign::Signed, Type::I32)),
        (Modifier::U64, (Sign::Unsigned, Type::I64)),
        (Modifier::S64, (Sign::Signed, Type::I64)),
        (Modifier::U16X2, (Sign::Unsigned, Type::I16)),
        (Modifier::S16X2, (Sign::Signed, Type::I16)),
        (Modifier::_16X2, (Sign::Unsigned, Type::I16)),
        (Modifier::U8X4, (Sign::Unsigned, Type::I8)),
        (Modifier::S8X4, (Sign::Signed, Type::I8)),
    ]);
    chosen.unwrap_or((Sign::Signed, Type::I32))
}

/// `operate` on each lane of `terms`.
fn by_lane(
    m: &mut Machine<'_>,
    ty: Type,
    terms: &[Term],
    operate: impl Fn(&mut Machine<'_>, &[Term]) -> Value,
) -> Value {
    if ty.bits() >= 32 {
        return operate(m, terms);
    }
    let zero = m.i32(0);
    (0..32).step_by(ty.bits() as usize).fold(zero, |word, offset| {
        let lane = |&term: &Term| {
            let shifted = m.shr_imm(Sign::Unsigned, term.value, offset);
            Term { value: m.unsigned(shifted, ty), ..term }
        };
        let terms: Vec<Term> = terms.iter().map(lane).collect();
        let lane = operate(m, &terms);
        let lane = m.unsigned(lane, Type::I32);
        let placed = m.shl_imm(lane, offset);
        m.or(word, placed)
    })
}

/// Takes two predicate destinations if they are there. They say which operand won, which compilers do not ask.
fn no_verdicts(m: &mut Machine<'_>) -> Result {
    let verdicts = [m.optional_predicate_destination()?, m.optional_predicate_destination()?];
    m.require(verdicts.iter().all(|verdict| verdict.0.is_none()))
}

/// `VIMNMX d, a, b, P` and `VIMNMX3` with `c`: the minimum where `P` holds, else the maximum. `VIADDMNMX` takes that of
/// `a + b` and `c`, and `.RELU` raises the result to zero.
pub fn min_max(m: &mut Machine<'_>) -> Result {
    no_verdicts(m)?;
    let (destination, (sign, ty), relu) = (m.destination()?, lane_type(m), m.has(Modifier::RELU));
    no_verdicts(m)?;
    let mut terms = Vec::new();
    while !m.next_is_predicate() {
        terms.push(m.term(if ty == Type::I64 { ty } else { Type::I32 })?);
    }
    let (minimum, summed) = (m.predicate()?, if m.opcode == Opcode::VIADDMNMX { 2 } else { 1 });
    if m.next_is_predicate() {
        let chained = m.predicate()?;
        m.require(m.constant(chained) == Some(0))?;
    }
    m.require(terms.len() > summed && terms[summed..].iter().all(|term| !term.negated))?;
    let result = by_lane(m, ty, &terms, |m, terms| {
        let (first, zero) = (Sum::new(&terms[..summed]).value(m), m.int(ty, 0));
        let [min, max] = [Op::Min(sign), Op::Max(sign)]
            .map(|op| terms[summed..].iter().fold(first, |extreme, term| m.apply(op, &[extreme, term.value])));
        let extreme = m.select(minimum, min, max);
        if relu { m.apply(Op::Max(sign), &[extreme, zero]) } else { extreme }
    });
    m.write(destination, result)
}

/// `VIADD d, a, b`.
pub fn add(m: &mut Machine<'_>) -> Result {
    let (destination, (sign, ty), terms) = (m.destination()?, lane_type(m), [m.term(Type::I32)?, m.term(Type::I32)?]);
    if (sign, ty) == (Sign::Signed, Type::I32) && m.has(Modifier::ISAT) {
        let result = Sum::new(&terms).saturated(m);
        return m.write(destination, result);
    }
    let result = by_lane(m, ty, &terms, |m, terms| Sum::new(terms).value(m));
    m.write(destination, result)
}
