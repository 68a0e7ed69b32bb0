//! Tensor cores: products of matrices that are spread over a warp, and the moves that spread them.
//!
//! Each instruction holds its fragments in consecutive registers, in the order in which PTX lists them.

use recubin_ir::{Element, EntityRef, Form, MatrixOp, Op, Product, Rounding, Tiles, Type, Value};
use recubin_sass::{Modifier, Opcode, Operand, OperandKind};
use smallvec::SmallVec;

use super::operands::{Destination, take_suffix};
use super::{Machine, Result};
use crate::generation::Window;

type Values = SmallVec<Value, 16>;

/// How many effects may lie between the first step of a product and a later one.
const MAX_STEP_DISTANCE: usize = 32;

/// The rows and the depth. The number between them is always 8.
const SHAPES: &[(Modifier, (u8, u16))] = &[
    (Modifier::_884, (8, 4)),
    (Modifier::_8X8X4, (8, 4)),
    (Modifier::_16X8X4, (16, 4)),
    (Modifier::_16X8X8, (16, 8)),
    (Modifier::_16X8X16, (16, 16)),
    (Modifier::_8816, (8, 16)),
    (Modifier::_8832, (8, 32)),
    (Modifier::_88128, (8, 128)),
    (Modifier::_1684, (16, 4)),
    (Modifier::_1688, (16, 8)),
    (Modifier::_16816, (16, 16)),
    (Modifier::_16832, (16, 32)),
    (Modifier::_16864, (16, 64)),
    (Modifier::_168128, (16, 128)),
    (Modifier::_168256, (16, 256)),
];

const SUMS: &[(Modifier, Element)] = &[(Modifier::F16, Element::F16), (Modifier::F32, Element::F32)];

const FACTORS: &[(Modifier, Element)] = &[
    (Modifier::S4, Element::S4),
    (Modifier::U4, Element::U4),
    (Modifier::S8, Element::S8),
    (Modifier::U8, Element::U8),
    (Modifier::E4M3, Element::E4M3),
    (Modifier::E5M2, Element::E5M2),
    (Modifier::BF16, Element::BF16),
    (Modifier::TF32, Element::TF32),
];

const BY_ROWS: &[(Modifier, bool)] = &[(Modifier::ROW, true), (Modifier::COL, false)];

/// The family of PTX instructions that `opcode` belongs to, if that is one that only a single GPU has.
pub fn beyond_reach(opcode: Opcode) -> Option<&'static str> {
    use Opcode as O;
    match opcode {
        O::HGMMA | O::IGMMA | O::QGMMA | O::WARPGROUP => Some("wgmma"),
        O::UTCHMMA | O::UTCIMMA | O::UTCQMMA | O::UTCCP | O::UTCBAR | O::UTCATOMSWS | O::LDTM | O::STTM => {
            Some("tcgen05")
        }
        _ => None,
    }
}

/// `HMMA`, `IMMA`, `BMMA`, `DMMA` and `QMMA d, a, b, c [, metadata, selector]`.
pub fn multiply(m: &mut Machine<'_>) -> Result {
    use Element::*;
    let ((rows, depth), sparse) = (m.expect(SHAPES)?, m.has(Modifier::SP));
    let (d, [a, b], form) = match m.opcode {
        Opcode::HMMA if rows == 8 => return step(m),
        Opcode::HMMA => (m.expect(SUMS)?, [m.choose(FACTORS).unwrap_or(F16); 2], Form::Plain),
        Opcode::QMMA => (m.expect(SUMS)?, [m.expect(FACTORS)?, m.expect(FACTORS)?], Form::Plain),
        Opcode::IMMA => {
            let form = if m.has(Modifier::SAT) { Form::Saturating } else { Form::Plain };
            (S32, [m.expect(FACTORS)?, m.expect(FACTORS)?], form)
        }
        Opcode::BMMA => {
            m.expect(&[(Modifier::POPC, ())])?;
            (S32, [B1; 2], m.expect(&[(Modifier::AND, Form::Plain), (Modifier::XOR, Form::Xor)])?)
        }
        _ => match m.float_mode().rounding {
            Rounding::Nearest => (F64, [F64; 2], Form::Plain),
            direction => (F64, [F64; 2], Form::Rounded(direction)),
        },
    };
    let product = Product { rows, depth, a, b, c: d, d, sparse, form };
    m.require(product.exists())?;
    let (destination, sizes, mut args) = (m.destination()?, product.sizes(), Values::new());
    for (index, element) in [a, b, d].into_iter().enumerate() {
        let mut operand = m.operand()?;
        let by_rows = take_suffix(&mut operand, BY_ROWS);
        m.require(by_rows.is_none_or(|by_rows| by_rows == (index == 0)))?;
        args.extend(fragment(m, operand, element, sizes[index])?);
    }
    if sparse {
        let (metadata, selector) = (m.word()?, m.immediate()?);
        // The lanes of a quad take turns with the metadata, and a deeper product needs more of them at once.
        let turns = match a {
            TF32 => 32,
            S4 | U4 => 128,
            _ => 64,
        } / u32::from(depth);
        m.require(selector < turns)?;
        args.extend([metadata, m.i32(selector)]);
    }
    let effect = m.effect(Op::Matrix(MatrixOp::Multiply(product)), &args);
    write_results(m, destination, effect, 0..sizes[3], d.holder());
    Ok(())
}

/// Volta's `HMMA.884.STEPn d, a, b, c` gives two registers of the result, from the two of `c` that they need.
///
/// So each step is a whole product of which the rest is unobserved. It joins an earlier step with the same factors if
/// it can, which leaves one product for the four steps however they were scheduled.
fn step(m: &mut Machine<'_>) -> Result {
    let (d, c) = (m.expect(SUMS)?, m.expect(SUMS)?);
    let step = m.expect(&[(Modifier::STEP0, 0), (Modifier::STEP1, 1), (Modifier::STEP2, 2), (Modifier::STEP3, 3)])?;
    let destination = m.destination()?;
    let (mut args, mut by_rows) = (Values::from([m.guard()]), [false; 2]);
    for by_rows in &mut by_rows {
        let mut operand = m.operand()?;
        *by_rows = take_suffix(&mut operand, BY_ROWS).ok_or_else(|| m.unsupported())?;
        args.extend(fragment(m, operand, Element::F16, 2)?);
    }
    let form = Form::Quads { a_by_rows: by_rows[0], b_by_rows: by_rows[1] };
    let product = Product { rows: 8, depth: 4, a: Element::F16, b: Element::F16, c, d, sparse: false, form };
    let [.., sums, results] = product.sizes();
    m.require(product.exists() && 2 * step < results)?;
    let (op, operand) = (Op::Matrix(MatrixOp::Multiply(product)), m.operand()?);
    let (addends, unobserved) = (fragment(m, operand, c, 2)?, m.make(Op::Unobserved, c.holder(), &[]));
    let place = args.len() + step * sums / results * 2;
    let can_join = |&earlier: &Value| {
        let node = &m[earlier];
        let fits = |(&old, &new): (&Value, &Value)| old == new || old == unobserved && precedes(m, new, earlier, 8);
        node.op == op && node.args.starts_with(&args) && node.args[place..].iter().zip(&addends).all(fits)
    };
    let earlier = m.effects_so_far().iter().rev().take(MAX_STEP_DISTANCE).copied().find(can_join);
    let effect = earlier.unwrap_or_else(|| {
        args.extend(std::iter::repeat_n(unobserved, sums));
        m.effect(op, &args[1..])
    });
    m[effect].args[place..place + 2].copy_from_slice(&addends);
    write_results(m, destination, effect, 2 * step..2 * step + 2, d.holder());
    Ok(())
}

/// Whether `value` is seen, within `depth` operations, to need nothing from `effect` on in the present block.
fn precedes(m: &Machine<'_>, value: Value, effect: Value, depth: u32) -> bool {
    let node = &m[value];
    value.index() < effect.index()
        || node.op == Op::Phi
        || node.op.is_pure() && depth > 0 && node.args.iter().all(|&arg| precedes(m, arg, effect, depth - 1))
}

/// The `count` values from the register in `operand` on, with its `|x|` and `-` applied to each.
fn fragment(m: &mut Machine<'_>, operand: Operand, element: Element, count: usize) -> Result<Values> {
    let ty = element.holder();
    let value = |m: &mut Machine<'_>, operand: Operand, index: u8| {
        let OperandKind::Register(register) = m.bare(operand)? else { return Err(m.unsupported()) };
        let bits = if ty == Type::F64 {
            let [low, high] = [0, 1].map(|word| m.register_value(register, 2 * index + word));
            m.pack(low, high)
        } else {
            m.register_value(register, index)
        };
        Ok(m.bitcast(bits, ty))
    };
    let signs = match element {
        Element::E4M3 | Element::E5M2 => 0x8080_8080,
        Element::BF16 => 0x8000_8000,
        Element::TF32 => 0x8000_0000,
        _ => 0,
    };
    let signed = |index| {
        if ty.is_float() {
            m.signed_float(operand, |m, operand| value(m, operand, index))
        } else if operand.negate && signs != 0 {
            value(m, Operand { negate: false, ..operand }, index).map(|bits| m.xor_imm(bits, signs))
        } else {
            value(m, operand, index)
        }
    };
    (0..count as u8).map(signed).collect()
}

fn write_results(m: &mut Machine<'_>, to: Destination, effect: Value, results: std::ops::Range<usize>, ty: Type) {
    for (place, index) in (0..).zip(results) {
        let result = m.result(effect, index as u16, ty);
        if ty == Type::F64 {
            let bits = m.bitcast(result, Type::I64);
            let (low, high) = (m.low(bits), m.high(bits));
            m.write_word(to, 2 * place, low);
            m.write_word(to, 2 * place + 1, high);
        } else {
            let word = m.bitcast(result, Type::I32);
            m.write_word(to, place, word);
        }
    }
}

fn tiles(m: &mut Machine<'_>) -> Result<Tiles> {
    m.expect(&[(Modifier::_16, ())])?;
    let transposed = m.expect(&[(Modifier::M88, false), (Modifier::MT88, true)])?;
    Ok(Tiles { count: m.choose(&[(Modifier::_2, 2), (Modifier::_4, 4)]).unwrap_or(1), transposed })
}

/// `LDSM d, [row]`.
pub fn load(m: &mut Machine<'_>) -> Result {
    let (tiles, destination, row) = (tiles(m)?, m.destination()?, m.window_pointer(Window::Shared)?);
    let effect = m.effect(Op::Matrix(MatrixOp::Load(tiles)), &[row]);
    write_results(m, destination, effect, 0..tiles.count.into(), Type::I32);
    Ok(())
}

/// `STSM [row], a`.
pub fn store(m: &mut Machine<'_>) -> Result {
    let (tiles, row, operand) = (tiles(m)?, m.window_pointer(Window::Shared)?, m.operand()?);
    let mut args = fragment(m, operand, Element::S32, tiles.count.into())?;
    args.insert(0, row);
    m.effect(Op::Matrix(MatrixOp::Store(tiles)), &args);
    Ok(())
}

/// `MOVM d, a`.
pub fn transpose(m: &mut Machine<'_>) -> Result {
    let (tiles, destination, word) = (tiles(m)?, m.destination()?, m.word()?);
    m.require(tiles == Tiles { count: 1, transposed: true })?;
    let effect = m.effect(Op::Matrix(MatrixOp::Transpose), &[word]);
    write_results(m, destination, effect, 0..1, Type::I32);
    Ok(())
}
