//! The video instructions, on bytes, halves or words: `d, a, b, c`, one lane at a time or two or four side by side.

use recubin_ir::{Builder, Comparison, Op, Outcomes, Sign, Type, Value};
use recubin_sass::{Modifier, Opcode};

use super::compare::OUTCOMES;
use super::operands::INTEGER_TYPES;
use super::{Machine, Result};
use crate::generation::Family;

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Add,
    Average,
    Distance,
    Min,
    Max,
    Multiply,
    /// The count wraps at 32, or else stops there.
    Shift {
        left: bool,
        wraps: bool,
    },
    Set(Outcomes),
}

/// What all video instructions say in their modifiers.
struct Video {
    operation: Operation,
    /// Before sm_70 there is a type for each source or for neither, and from then on one for both.
    types: [(Sign, u32); 2],
    result_sign: Sign,
    saturates: bool,
}

impl Video {
    fn new(m: &mut Machine<'_>, width: u32) -> Result<Self> {
        use Opcode as O;
        let opcode = m.opcode;
        let operation = match opcode {
            O::VADD | O::VADD2 | O::VADD4 if m.has(Modifier::AVRG) => Operation::Average,
            O::VADD | O::VADD2 | O::VADD4 => Operation::Add,
            O::VMNMX | O::VMNMX2 | O::VMNMX4 if m.has(Modifier::MX) => Operation::Max,
            O::VMNMX | O::VMNMX2 | O::VMNMX4 => Operation::Min,
            O::VSET | O::VSET2 | O::VSET4 => Operation::Set(m.expect(OUTCOMES)?.without(Outcomes::UNORDERED)),
            O::VMAD => Operation::Multiply,
            O::VSHL | O::VSHR => Operation::Shift { left: opcode == O::VSHL, wraps: m.has(Modifier::W) },
            _ => Operation::Distance,
        };
        let first = m.choose(INTEGER_TYPES).unwrap_or((Sign::Signed, width));
        let mut types = [first, m.choose(INTEGER_TYPES).unwrap_or(first)];
        if let Operation::Shift { .. } = operation {
            types[1].0 = Sign::Unsigned;
        }
        let usual = if let Operation::Distance | Operation::Set(_) = operation { Sign::Unsigned } else { Sign::Signed };
        let result_sign = m.choose(&[(Modifier::UD, Sign::Unsigned), (Modifier::SD, Sign::Signed)]).unwrap_or(usual);
        let saturates = operation != Operation::Multiply && m.has(Modifier::SAT);
        Ok(Self { operation, types, result_sign, saturates })
    }

    /// One lane's result from numbers of `sign`, clamped to `width` bits if the instruction says so.
    fn lane(&self, b: &mut Builder<'_>, sign: Sign, operands @ [x, y]: [Value; 2], width: u32) -> Value {
        let ty = b.ty(x);
        let result = match self.operation {
            Operation::Add => b.add(x, y),
            Operation::Multiply => b.mul(x, y),
            Operation::Shift { left, wraps } => {
                let limit = b.int(ty, if wraps { 31 } else { 32 });
                let count = b.apply(if wraps { Op::And } else { Op::Min(Sign::Unsigned) }, &[y, limit]);
                let count = b.unsigned(count, Type::I32);
                if left { b.shl(x, count) } else { b.shr(sign, x, count) }
            }
            Operation::Min => b.apply(Op::Min(sign), &operands),
            Operation::Max => b.apply(Op::Max(sign), &operands),
            Operation::Distance => {
                let (larger, smaller) = (b.apply(Op::Max(sign), &operands), b.apply(Op::Min(sign), &operands));
                b.sub(larger, smaller)
            }
            // Halves round away from zero.
            Operation::Average => {
                let sum = b.add(x, y);
                let (raised, below_zero) = (b.add_imm(sum, 1), b.shr_imm(Sign::Signed, sum, ty.bits() - 1));
                let biased = b.add(raised, below_zero);
                b.shr_imm(Sign::Signed, biased, 1)
            }
            Operation::Set(outcomes) => [b.compare(Comparison(outcomes, sign), x, y)].map(|it| b.unsigned(it, ty))[0],
        };
        if !self.saturates {
            return result;
        }
        let lowest = if self.result_sign == Sign::Signed { -1_i64 << (width - 1) } else { 0 };
        let [lowest, highest] = [lowest, lowest + (1 << width) - 1].map(|limit| b.int(ty, limit as u64 & ty.mask()));
        let raised = b.apply(Op::Max(Sign::Signed), &[result, lowest]);
        b.apply(Op::Min(Sign::Signed), &[raised, highest])
    }
}

/// `result`, or `c` with a part of it replaced by `result`, or their sum, minimum or maximum.
pub fn scalar(m: &mut Machine<'_>) -> Result {
    let (video, destination) = (Video::new(m, 32)?, m.destination()?);
    let merges = [
        (Modifier::MRG_16H, (16, 16)),
        (Modifier::MRG_16L, (0, 16)),
        (Modifier::MRG_8B0, (0, 8)),
        (Modifier::MRG_8B2, (16, 8)),
    ];
    let (merge, extreme) = (m.choose(&merges), m.choose(&[(Modifier::MIN, false), (Modifier::MAX, true)]));
    let always_adds = video.operation == Operation::Multiply || m.program.generation.family == Family::Volta;
    let adds = always_adds || m.has(Modifier::ACC);

    // What a left shift keeps of the bits above the word is not known.
    let shifts_left = matches!(video.operation, Operation::Shift { left: true, .. });
    m.require(!shifts_left || !video.saturates && extreme.is_none())?;

    // Words do where the sources have a sign in common, and no result is needed that is wider than they are.
    let sign = if video.types.contains(&(Sign::Unsigned, 32)) { Sign::Unsigned } else { Sign::Signed };
    let is_chosen = matches!(video.operation, Operation::Min | Operation::Max) && video.result_sign == sign;
    let fits = (sign == Sign::Signed || video.types.iter().all(|&(sign, _)| sign == Sign::Unsigned))
        && !video.saturates
        && video.operation != Operation::Average
        && (extreme.is_none() || is_chosen);
    let (ty, sign) = if fits { (Type::I32, sign) } else { (Type::I64, Sign::Signed) };
    let mut source = |(own_sign, width)| {
        let mut operand = m.operand()?;
        let negated = video.operation == Operation::Add && std::mem::take(&mut operand.negate);
        let value = m.part_of(operand, own_sign, width).map(|word| m.resize(own_sign, word, ty))?;
        Ok(if negated { m.neg(value) } else { value })
    };
    let (operands, c) = ([source(video.types[0])?, source(video.types[1])?], m.word()?);
    let mut result = video.lane(m, sign, operands, merge.map_or(32, |(_, width)| width));
    if let Some(maximum) = extreme {
        let c = m.resize(video.result_sign, c, ty);
        result = m.apply(if maximum { Op::Max(sign) } else { Op::Min(sign) }, &[result, c]);
    }
    result = m.unsigned(result, Type::I32);
    if let Some((offset, width)) = merge {
        let (part, rest) = (m.field(Sign::Unsigned, result, 0, width), !(((1_u32 << width) - 1) << offset));
        let (placed, kept) = (m.shl_imm(part, offset), m.and_imm(c, rest.into()));
        result = m.or(placed, kept);
    } else if adds {
        result = m.add(result, c);
    }
    m.write(destination, result)
}

/// Lanes of `width` bits: their results side by side, or with `.ACC` their sum plus `c`.
pub fn packed(m: &mut Machine<'_>, width: u32) -> Result {
    let (video, destination, sums) = (Video::new(m, width)?, m.destination()?, m.has(Modifier::ACC));
    let (terms, c) = ([m.term(Type::I32)?, m.term(Type::I32)?], m.word()?);
    m.require(video.operation == Operation::Add || terms.iter().all(|term| !term.negated))?;
    let start = if sums { c } else { m.i32(0) };
    let result = (0..32).step_by(width as usize).fold(start, |total, offset| {
        let operands = [0, 1].map(|index| {
            let lane = m.field(video.types[index].0, terms[index].value, offset, width);
            if terms[index].negated { m.neg(lane) } else { lane }
        });
        let lane = video.lane(m, Sign::Signed, operands, width);
        let part = if sums { lane } else { m.field(Sign::Unsigned, lane, 0, width) };
        let placed = m.shl_imm(part, if sums { 0 } else { offset });
        m.add(total, placed)
    });
    m.write(destination, result)
}
