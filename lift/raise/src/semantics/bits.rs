//! Moves, logic, shifts and bit fields.

use recubin_ir::{Builder, Op, Sign, Type, Value};
use recubin_sass::{Modifier, Opcode, OperandKind, Predicate};

use super::compare::LOGIC;
use super::operands::{INTEGER_TYPES, PARTS, take_suffix};
use super::{Machine, Result};
use crate::generation::Family;
use crate::state::Var;

pub fn mov(m: &mut Machine<'_>) -> Result {
    let ty = m.width();
    let (destination, value) = (m.destination()?, m.integer(ty)?);
    m.write(destination, value)
}

/// `R2UR [P,] d, a`. `P` is set in the lanes whose value was not the one taken. In a port each takes its own.
pub fn to_uniform(m: &mut Machine<'_>) -> Result {
    if m.has(Modifier::BROADCAST) {
        return super::warp::broadcast(m);
    }
    let differs = m.optional_predicate_destination()?;
    if !m.has(Modifier::OR) {
        m.write_predicate(differs, |m| m.bool(false));
    }
    mov(m)
}

pub fn select(m: &mut Machine<'_>) -> Result {
    let ty = m.width();
    let (destination, a, b, condition) = (m.destination()?, m.integer(ty)?, m.integer(ty)?, m.predicate()?);
    let result = m.select(condition, a, b);
    m.write(destination, result)
}

/// The function of `inputs` whose truth table is `table`, the first input being the most significant.
///
/// Splitting on one input at a time finds the plain `and`, `or` and `xor` that the table was made from.
fn truth_table(b: &mut Builder<'_>, table: u8, inputs: [Value; 3]) -> Value {
    const COLUMNS: [(u8, u32); 3] = [(0xf0, 4), (0xcc, 2), (0xaa, 1)];
    if table == 0 || table == 0xff {
        return b.int(b.ty(inputs[0]), if table == 0 { 0 } else { u64::MAX });
    }
    let halves = |index: usize| {
        let (column, shift) = COLUMNS[index];
        let (set, clear) = (table & column, table & !column);
        (set | set >> shift, clear | clear << shift)
    };
    let cost = |&index: &usize| match halves(index) {
        _ if b.constant(inputs[index]).is_some_and(|bits| bits == 0 || bits == b.ty(inputs[0]).mask()) => 0,
        (_, 0) | (0xff, _) => 1,
        (set, clear) if set == !clear => 2,
        (0, _) | (_, 0xff) => 3,
        (set, clear) if clear & !set == 0 && !(COLUMNS.iter().any(|column| column.0 == set)) => 4,
        (set, clear) if [set, clear].iter().all(|&half| COLUMNS.iter().any(|column| column.0 == half)) => 5,
        _ => 6,
    };
    let index = (0..3).filter(|&index| halves(index).0 != halves(index).1).min_by_key(cost).unwrap_or(0);
    let (x, (set, clear)) = (inputs[index], halves(index));
    if set == !clear {
        let rest = truth_table(b, clear, inputs);
        return b.xor(x, rest);
    }
    let (if_set, if_clear) = (truth_table(b, set, inputs), truth_table(b, clear, inputs));
    // Where one half implies the other, it needs no mask.
    let with = if set & !clear == 0 { if_set } else { b.and(x, if_set) };
    let without = if clear & !set == 0 { if_clear } else { [b.not(x)].map(|x| b.and(x, if_clear))[0] };
    b.or(with, without)
}

/// Maxwell's `LOP [P,] d, a, b`.
pub fn lop(m: &mut Machine<'_>) -> Result {
    let op = if m.has(Modifier::PASS_B) { None } else { Some(m.expect(LOGIC)?) };
    logic(m, |m| {
        let (a, b) = (m.word()?, m.word()?);
        Ok(op.map_or(b, |op| m.apply(op, &[a, b])))
    })
}

/// `LOP3 [P,] d, a, b, c, table [, Q]`.
pub fn lop3(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::LUT]);
    logic(m, |m| {
        let (inputs, table) = ([m.word()?, m.word()?, m.word()?], m.immediate()?);
        Ok(truth_table(m, table as u8, inputs))
    })
}

/// Writes a logical result, and a predicate on whether it is zero.
fn logic(m: &mut Machine<'_>, operate: impl FnOnce(&mut Machine<'_>) -> Result<Value>) -> Result {
    let test = m.optional_predicate_destination()?;
    let (destination, sets_flags) = m.destination_and_flags()?;
    let result = operate(m)?;
    let chained = m.has(Modifier::X);
    // The predicate is `nonzero` joined with `other`, perhaps inverted.
    let (op, other, inverted) = if m.program.generation.family == Family::Volta {
        (if m.has(Modifier::PAND) { Op::And } else { Op::Or }, m.predicate()?, false)
    } else {
        let inverted = m.choose(&[(Modifier::NZ, false), (Modifier::Z, true)]);
        m.require(inverted.is_some() || test.0.is_none())?;
        let lower_zero = if chained { m.get(Var::ZERO) } else { m.bool(true) };
        (Op::Or, m.not(lower_zero), inverted == Some(true))
    };
    m.write_predicate(test, |m| {
        let nonzero = m.is_nonzero(result);
        let joined = m.apply(op, &[nonzero, other]);
        m.xor_imm(joined, inverted.into())
    });
    if sets_flags {
        m.set_flags(result, chained);
    }
    m.write(destination, result)
}

/// `PLOP3 P, Q, a, b, c, table of P, table of Q`. An input is a predicate or the sign of a register.
pub fn plop3(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::LUT]);
    let destinations = [m.predicate_destination()?, m.predicate_destination()?];
    let mut input = || {
        if m.next_is_predicate() {
            return m.predicate();
        }
        let mut operand = m.operand()?;
        take_suffix(&mut operand, &[(Modifier::SIGN, ())]).ok_or_else(|| m.unsupported())?;
        m.integer_of(operand, Type::I32).map(|word| m.is_negative(word))
    };
    let inputs = [input()?, input()?, input()?];
    for destination in destinations {
        let table = m.immediate()?;
        m.write_predicate(destination, |m| truth_table(m, table as u8, inputs));
    }
    Ok(())
}

/// A shift's count, which wraps at `width` under `.W`.
fn count(m: &mut Machine<'_>, width: u32) -> Result<Value> {
    let count = m.word()?;
    Ok(if m.has(Modifier::W) { m.and_imm(count, (width - 1).into()) } else { count })
}

pub fn shift_left(m: &mut Machine<'_>) -> Result {
    let (destination, a, count) = (m.destination()?, m.word()?, count(m, 32)?);
    let result = m.shl(a, count);
    m.write(destination, result)
}

pub fn shift_right(m: &mut Machine<'_>) -> Result {
    let (sign, destination, a, count) = (m.sign(), m.destination()?, m.word()?, count(m, 32)?);
    let result = m.shr(sign, a, count);
    m.write(destination, result)
}

/// `SHF d, low, count, high`: one word of a shifted pair. The count stops at the width of the type.
pub fn funnel_shift(m: &mut Machine<'_>) -> Result {
    let left = m.expect(&[(Modifier::L, true), (Modifier::R, false)])?;
    let (sign, width) = m.choose(INTEGER_TYPES).unwrap_or((Sign::Unsigned, 32));
    let upper = if m.program.generation.family == Family::Maxwell { left } else { m.has(Modifier::HI) };
    let (destination, low, count, high) = (m.destination()?, m.word()?, count(m, width)?, m.word()?);
    let op = if left { Op::Shl } else { Op::Shr(sign) };
    let result = if left == upper {
        let limit = m.i32(32);
        let count = if width == 32 { m.apply(Op::Min(Sign::Unsigned), &[count, limit]) } else { count };
        let pair = m.pack(low, high);
        let shifted = m.apply(op, &[pair, count]);
        if upper { m.high(shifted) } else { m.low(shifted) }
    } else {
        m.apply(op, &[if left { low } else { high }, count])
    };
    m.write(destination, result)
}

/// The position and the length of a field, from the two low bytes of the next operand.
fn field_of(m: &mut Machine<'_>) -> Result<(Value, Value)> {
    let packed = m.word()?;
    Ok((m.field(Sign::Unsigned, packed, 0, 8), m.field(Sign::Unsigned, packed, 8, 8)))
}

/// `length` ones from bit `position`.
fn ones(b: &mut Builder<'_>, position: Value, length: Value) -> Value {
    let all = b.i32(u32::MAX);
    let above = b.shl(all, length);
    let low = b.not(above);
    b.shl(low, position)
}

/// The low `length` bits of `x`, extended. Nothing is left of a length of zero.
fn keep_low(b: &mut Builder<'_>, sign: Sign, x: Value, length: Value) -> Value {
    let (zero, width) = (b.i32(0), b.i32(32));
    if sign == Sign::Unsigned {
        let mask = ones(b, zero, length);
        return b.and(x, mask);
    }
    let length = b.apply(Op::Min(Sign::Unsigned), &[length, width]);
    let above = b.sub(width, length);
    let top = b.shl(x, above);
    b.shr(sign, top, above)
}

pub fn extract(m: &mut Machine<'_>) -> Result {
    let (sign, destination, mut a, (position, length)) = (m.sign(), m.destination()?, m.word()?, field_of(m)?);
    if m.has(Modifier::BREV) {
        a = m.apply(Op::BitReverse, &[a]);
    }
    let shifted = m.shr(sign, a, position);
    let result = keep_low(m, sign, shifted, length);
    m.write(destination, result)
}

/// `BFI d, field, position and length, base`.
pub fn insert(m: &mut Machine<'_>) -> Result {
    let (destination, field, (position, length), base) = (m.destination()?, m.word()?, field_of(m)?, m.word()?);
    let (mask, shifted) = (ones(m, position, length), m.shl(field, position));
    let result = truth_table(m, 0xca, [mask, shifted, base]);
    m.write(destination, result)
}

/// `BMSK d, position, length`.
pub fn mask(m: &mut Machine<'_>) -> Result {
    let (destination, position, length) = (m.destination()?, m.word()?, m.word()?);
    let limit = if m.has(Modifier::W) { 31 } else { u64::MAX };
    let [position, length] = [position, length].map(|count| m.and_imm(count, limit));
    let result = ones(m, position, length);
    m.write(destination, result)
}

/// `SGXT d, a, length`.
pub fn extend(m: &mut Machine<'_>) -> Result {
    let (sign, destination, a, length) = (m.sign(), m.destination()?, m.word()?, count(m, 32)?);
    let result = keep_low(m, sign, a, length);
    m.write(destination, result)
}

/// `PRMT d, a, selector, b`. A mode picks one of four fixed selectors, which PTX's manual lists, by the two low bits.
pub fn permute(m: &mut Machine<'_>) -> Result {
    let (destination, a, mut selector, b) = (m.destination()?, m.word()?, m.word()?, m.word()?);
    let mode = m.choose(&[
        (Modifier::F4E, 0x6543_5432_4321_3210),
        (Modifier::B4E, 0x0123_7012_6701_5670),
        (Modifier::RC8, 0x3333_2222_1111_0000),
        (Modifier::ECL, 0x3333_3222_3211_3210),
        (Modifier::ECR, 0x3210_2210_1110_0000),
        (Modifier::RC16, 0x3232_1010_3232_1010),
    ]);
    if let Some(selectors) = mode {
        let (selectors, index) = (m.i64(selectors), m.and_imm(selector, 3));
        let shift = m.shl_imm(index, 4);
        let chosen = m.shr(Sign::Unsigned, selectors, shift);
        selector = m.low(chosen);
    }
    let result = m.apply(Op::Permute, &[a, b, selector]);
    m.write(destination, result)
}

pub fn population(m: &mut Machine<'_>) -> Result {
    let (destination, mut a) = (m.destination()?, m.word()?);
    // Kepler counts the bits that two words share.
    if !m.operands.is_empty() {
        a = m.word().map(|b| m.and(a, b))?;
    }
    let result = m.apply(Op::PopCount, &[a]);
    m.write(destination, result)
}

pub fn reverse(m: &mut Machine<'_>) -> Result {
    let (destination, a) = (m.destination()?, m.word()?);
    let result = m.apply(Op::BitReverse, &[a]);
    m.write(destination, result)
}

/// `FLO`: the highest bit that is no sign bit, or under `.SH` the shift that brings it to the top; -1 if there is none.
pub fn find_leading(m: &mut Machine<'_>) -> Result {
    let (destination, mut a) = (m.destination()?, m.word()?);
    if m.sign() == Sign::Signed {
        let signs = m.shr_imm(Sign::Signed, a, 31);
        a = m.xor(a, signs);
    }
    let zeros = m.apply(Op::LeadingZeros, &[a]);
    let result = if m.has(Modifier::SH) {
        let (found, none) = (m.is_nonzero(a), m.i32(u32::MAX));
        m.select(found, zeros, none)
    } else {
        let top = m.i32(31);
        m.sub(top, zeros)
    };
    m.write(destination, result)
}

/// The variables that the next operand stands for, each with its bit. Kepler keeps the flags above the predicates.
fn predicate_file(m: &mut Machine<'_>) -> Result<Vec<(u32, Var)>> {
    let file =
        |predicate: fn(u8) -> Predicate| (0..).zip((0..7).filter_map(move |number| Var::predicate(predicate(number))));
    let flags = |first| (first..).zip([Var::ZERO, Var::SIGN, Var::CARRY, Var::OVERFLOW]);
    Ok(match m.bare_operand()? {
        OperandKind::Word(Modifier::PR) if matches!(m.opcode, Opcode::P2R | Opcode::R2P) => {
            file(Predicate::P).chain(flags(12).filter(|_| m.program.generation.family == Family::Maxwell)).collect()
        }
        OperandKind::Word(Modifier::UPR) => file(Predicate::Uniform).collect(),
        OperandKind::Word(Modifier::CC) => flags(0).collect(),
        _ => return Err(m.unsupported()),
    })
}

/// `P2R d, PR, a, mask`: `a` with the masked bits of one byte taken from the predicates.
pub fn predicates_to_register(m: &mut Machine<'_>) -> Result {
    let (offset, destination, file) = (m.choose(PARTS).unwrap_or(0), m.destination()?, predicate_file(m)?);
    let (a, mask) = (m.word()?, m.immediate()?);
    m.require(mask.leading_zeros() >= offset)?;
    let mut result = m.and_imm(a, (!(mask << offset)).into());
    // Hand-written code saves the whole byte, and with it a bit that is no predicate's.
    let spare = file.iter().fold(mask, |rest, (bit, _)| rest & !(1 << bit));
    for (bit, var) in file.into_iter().filter(|(bit, _)| mask >> bit & 1 != 0) {
        let (predicate, set, clear) = (m.get(var), m.i32(1 << (offset + bit)), m.i32(0));
        let placed = m.select(predicate, set, clear);
        result = m.or(result, placed);
    }
    if spare != 0 {
        let unknown = m.unknown(Type::I32);
        let placed = m.and_imm(unknown, (spare << offset).into());
        result = m.or(result, placed);
    }
    m.write(destination, result)
}

/// `R2P PR, a, mask`.
pub fn register_to_predicates(m: &mut Machine<'_>) -> Result {
    let (file, mut operand) = (predicate_file(m)?, m.operand()?);
    let offset = take_suffix(&mut operand, PARTS).unwrap_or(0);
    let (a, mask) = (m.integer_of(operand, Type::I32)?, m.immediate_or(0xff)?);
    for (bit, var) in file.into_iter().filter(|(bit, _)| mask >> bit & 1 != 0) {
        let isolated = m.and_imm(a, 1 << (offset + bit));
        let value = m.is_nonzero(isolated);
        m.set(var, value);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use recubin_ir::Function;

    use super::*;

    #[test]
    fn every_truth_table_is_its_own_function() {
        let mut function = Function::new("f", 0);
        let mut b = Builder::new(&mut function);
        let columns = [0xf0, 0xcc, 0xaa].map(|column| b.int(Type::I8, column));
        for table in 0..=255 {
            let value = truth_table(&mut b, table, columns);
            assert_eq!(b.constant(value), Some(table.into()));
        }
    }
}
