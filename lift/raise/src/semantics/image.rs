//! Textures and surfaces. Where the operands lie is read off what ptxas emits for each generation.

use recubin_ir::{Bounds, ImageOp, Op, Shape, Sign, Type, Value};
use recubin_sass::{Address, Modifier, Opcode, OperandKind, Register};

use super::machine::lookup;
use super::operands::Destination;
use super::{Machine, Result};
use crate::generation::Family;

const fn shape(dimensions: u8, is_layered: bool) -> Shape {
    Shape { dimensions, is_layered }
}

/// Cubes are missing: ptxas scales their coordinates by an approximate reciprocal, and would do so again in a port.
const SHAPES: &[(Modifier, Shape)] = &[
    (Modifier::_1D, shape(1, false)),
    (Modifier::_2D, shape(2, false)),
    (Modifier::_3D, shape(3, false)),
    (Modifier::ARRAY_1D, shape(1, true)),
    (Modifier::_1D_ARRAY, shape(1, true)),
    (Modifier::ARRAY_2D, shape(2, true)),
    (Modifier::_2D_ARRAY, shape(2, true)),
];

/// The level that ptxas asks for from sm_70 to sm_90 where the program names none.
const BASE_LEVEL: f32 = -32.0;

fn register(m: &mut Machine<'_>) -> Option<Register> {
    let OperandKind::Register(register @ Register::R(_)) = m.operands.first()?.kind else { return None };
    m.bare_operand().ok().map(|_| register)
}

/// A handle that is not among the sources: in a uniform register, or at a word of a bank, which is 0 before sm_70.
fn named_handle(m: &mut Machine<'_>) -> Result<Value> {
    if let Some(OperandKind::Register(_)) = m.operands.first().map(|operand| operand.kind) {
        let (handle, offset) = (m.word()?, m.immediate_or(0)?);
        return m.require(offset == 0).map(|()| handle);
    }
    let bank = if m.program.generation.family == Family::Volta { m.immediate()? } else { 0 };
    let index = m.immediate()?;
    m.constant_word(bank as u8, index * 4)
}

/// The mask of channels: a number, letters, or nothing for all.
fn channels(m: &mut Machine<'_>) -> Result<u32> {
    let Some(OperandKind::Word(letters)) = m.operands.first().map(|operand| operand.kind) else {
        return m.immediate_or(0xf);
    };
    m.bare_operand()?;
    let mask: Option<u32> = letters.name().chars().map(|letter| Some(1 << "RGBA".find(letter)?)).sum();
    mask.ok_or_else(|| m.unsupported())
}

/// `TEX`, `TLD`, `TLD4` and Maxwell's short forms of them: `[d2,] d, a, [b,] handle, shape, channels`.
pub fn texture(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::NODEP, Modifier::NDV, Modifier::T, Modifier::P]);
    let (family, is_short) =
        (m.program.generation.family, matches!(m.opcode, Opcode::TEXS | Opcode::TLDS | Opcode::TLD4S));
    let is_split = is_short || m.has(Modifier::SCR);
    let second = if is_short || family == Family::Volta { Some(m.destination()?) } else { None };
    let (first, sources) = (m.destination()?, [register(m), register(m)]);
    let gathered = [(Modifier::R, 0), (Modifier::G, 1), (Modifier::B, 2), (Modifier::A, 3)];
    let channel = if matches!(m.opcode, Opcode::TLD4 | Opcode::TLD4S) { Some(m.expect(&gathered)?) } else { None };
    let named = if m.has(Modifier::B) { m.immediate_or(0).map(|_| None) } else { named_handle(m).map(Some) }?;
    let word = if m.opcode == Opcode::TLD4S { OperandKind::Word(Modifier::_2D) } else { m.bare_operand()? };
    let OperandKind::Word(word) = word else { return Err(m.unsupported()) };
    let shape = lookup(SHAPES, word).ok_or_else(|| m.unsupported())?;
    let (exact, names_level) = (matches!(m.opcode, Opcode::TLD | Opcode::TLDS), m.has(Modifier::LL));

    // The words are the coordinates, the handle and the level, but Kepler has the handle first.
    let (coordinates, has_handle) = (shape.coordinates(), usize::from(named.is_none()));
    let count = coordinates + has_handle + usize::from(names_level);
    let is_kepler = m.program.cubin.arch.sm < 50;
    let in_first = match () {
        _ if is_kepler => count.min(4),
        _ if m.opcode == Opcode::TLDS && shape.is_layered => 1,
        _ if is_split => count.div_ceil(2),
        _ => coordinates,
    };
    let word = |index: usize| {
        let (source, index) = if index < in_first { (sources[0], index) } else { (sources[1], index - in_first) };
        Ok(m.register_value(source.unwrap_or(Register::R(255)), index as u8))
    };
    let mut args = (0..count).map(word).collect::<Result<Vec<_>>>()?;
    let handle = named.unwrap_or_else(|| args.remove(if is_kepler { 0 } else { coordinates }));
    args.insert(0, handle);
    if shape.is_layered {
        args[1] = m.field(Sign::Unsigned, args[1], 0, 16);
    }
    if m.has(Modifier::LZ) && !exact {
        args.push(m.i32(0));
    } else if names_level && !exact && m.constant(args[coordinates + 1]) == Some(BASE_LEVEL.to_bits().into()) {
        args.pop();
    }
    let has_level = args.len() > coordinates + 1;
    let op = channel.map_or(ImageOp::Sample { exact, has_level }, |channel| ImageOp::Gather { channel });
    let (mask, texel) = (channels(m)?, m.effect(Op::Image(op, shape), &args));
    for (place, channel) in (0..).zip((0..4).filter(|channel| mask >> channel & 1 != 0)) {
        let value = m.result(texel, channel, Type::I32);
        let (destination, index) = second.filter(|_| place >= 2).map_or((first, place), |second| (second, place - 2));
        m.write_word(destination, index, value);
    }
    Ok(())
}

/// `SULD d, [coordinates], handle` and `SUST [coordinates], data, handle`, of raw bytes. A layer's number comes last.
pub fn surface(m: &mut Machine<'_>) -> Result {
    m.expect(&[(Modifier::D, ())])?;
    m.expect(&[(Modifier::BA, ())])?;
    m.ignore(&[Modifier::STRONG, Modifier::CTA, Modifier::SM]);
    let (shape, bounds) =
        (m.expect(SHAPES)?, m.choose(&[(Modifier::TRAP, Bounds::Trap), (Modifier::IGN, Bounds::Zero)]));
    let sizes = [(Modifier::U8, 1), (Modifier::U16, 2), (Modifier::_64, 8), (Modifier::_128, 16)];
    let (bytes, bounds) = (m.choose(&sizes).unwrap_or(4_u8), bounds.unwrap_or(Bounds::Clamp));
    let destination: Option<Destination> = if m.opcode == Opcode::SULD { Some(m.destination()?) } else { None };
    let OperandKind::Memory(Address { base, .. }) = m.bare_operand()? else { return Err(m.unsupported()) };
    let data = if destination.is_none() { Some(register(m).ok_or_else(|| m.unsupported())?) } else { None };
    let mut args = vec![named_handle(m)?];
    args.extend((0..shape.coordinates()).map(|index| m.register_value(base, index as u8)));
    if shape.is_layered {
        args[1..].rotate_right(1);
    }
    let words = 0..bytes.div_ceil(4);
    args.extend(
        data.iter()
            .flat_map(|&data| words.clone().map(move |index| (data, index)))
            .map(|(data, index)| m.register_value(data, index)),
    );
    let op = if data.is_some() { ImageOp::Store { bytes, bounds } } else { ImageOp::Load { bytes, bounds } };
    let access = m.effect(Op::Image(op, shape), &args);
    for (destination, index) in destination.into_iter().flat_map(|it| words.clone().map(move |index| (it, index))) {
        let word = m.result(access, index.into(), Type::I32);
        let value = m.field(Sign::Unsigned, word, 0, u32::from(bytes.min(4)) * 8);
        m.write_word(destination, index, value);
    }
    Ok(())
}
