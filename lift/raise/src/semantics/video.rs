//! The video instructions that compilers use for clamps and sums of differences.

use recubin_ir::{Builder, Op, Sign, Value};
use recubin_sass::Modifier;

use super::operands::INTEGER_TYPES;
use super::{Machine, Result};
use crate::generation::Family;

/// The operands `a, b` and their common sign. Maxwell names a type for each or for neither, Volta one for both.
fn sources(m: &mut Machine<'_>) -> Result<([Value; 2], Sign)> {
    let first = m.choose(INTEGER_TYPES).unwrap_or((Sign::Signed, 32));
    let types = [first, m.choose(INTEGER_TYPES).unwrap_or(first)];
    // A narrow operand fits either sign unless it is signed; a full word decides.
    let unsigned = types.contains(&(Sign::Unsigned, 32));
    m.require(!unsigned || types.iter().all(|&(sign, _)| sign == Sign::Unsigned))?;
    let mut source = |(sign, width)| m.operand().and_then(|operand| m.part_of(operand, sign, width));
    Ok(([source(types[0])?, source(types[1])?], if unsigned { Sign::Unsigned } else { Sign::Signed }))
}

fn distance(b: &mut Builder<'_>, sign: Sign, operands: [Value; 2]) -> Value {
    let (larger, smaller) = (b.apply(Op::Max(sign), &operands), b.apply(Op::Min(sign), &operands));
    b.sub(larger, smaller)
}

/// `VMNMX d, a, b, c`: the minimum, or with `.MX` the maximum, and then a second operation with `c`.
pub fn min_max(m: &mut Machine<'_>) -> Result {
    let (destination, (operands, sign), c) = (m.destination()?, sources(m)?, m.word()?);
    let result_sign = if m.has(Modifier::UD) { Sign::Unsigned } else { Sign::Signed };
    let first = if m.has(Modifier::MX) { Op::Max(sign) } else { Op::Min(sign) };
    let mut result = m.apply(first, &operands);
    if let Some(second) =
        m.choose(&[(Modifier::MIN, Op::Min(sign)), (Modifier::MAX, Op::Max(sign)), (Modifier::ACC, Op::Add)])
    {
        m.require(result_sign == sign || second == Op::Add)?;
        result = m.apply(second, &[result, c]);
    }
    m.write(destination, result)
}

/// `VABSDIFF d, a, b, c`, which from sm_70 on always adds `c`.
pub fn difference(m: &mut Machine<'_>) -> Result {
    // The sign of the result only matters to saturation.
    m.ignore(&[Modifier::SD]);
    let (destination, (operands, sign), c) = (m.destination()?, sources(m)?, m.word()?);
    let mut result = distance(m, sign, operands);
    if m.has(Modifier::ACC) || m.program.generation.family == Family::Volta {
        result = m.add(result, c);
    }
    m.write(destination, result)
}

/// `VABSDIFF4 d, a, b, c` on unsigned bytes: the four differences, or with `.ACC` their sum plus `c`.
pub fn byte_differences(m: &mut Machine<'_>) -> Result {
    m.expect(&[(Modifier::U8, ())])?;
    m.ignore(&[Modifier::U8]);
    let (destination, operands, c, sums) = (m.destination()?, [m.word()?, m.word()?], m.word()?, m.has(Modifier::ACC));
    let start = if sums { c } else { m.i32(0) };
    let result = [0, 8, 16, 24].into_iter().fold(start, |total, offset| {
        let bytes = operands.map(|word| m.field(Sign::Unsigned, word, offset, 8));
        let difference = distance(m, Sign::Unsigned, bytes);
        let placed = m.shl_imm(difference, if sums { 0 } else { offset });
        m.add(total, placed)
    });
    m.write(destination, result)
}
