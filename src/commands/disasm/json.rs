//! A cubin's instructions as JSON.

use rayon::prelude::*;
use recubin::binary::{Code, Cubin};
use recubin::sass::table::Layout;
use recubin::sass::{Address, AddressWidth, Control, Decoder, Instruction, Operand, OperandKind, layout};
use serde::Serialize;

/// What goes around the images.
pub const OPENING: &str = "{\"format\":1,\"images\":[";
pub const CLOSING: &str = "\n]}\n";

#[derive(Serialize)]
struct Word {
    address: u32,
    /// Without Kepler's and Maxwell's control words.
    encoding: String,
    /// `null` for a word that the tables do not explain, which has no other fields.
    text: Option<String>,
    #[serde(flatten)]
    details: Option<Details>,
}

#[derive(Serialize)]
struct Details {
    guard: Option<Value>,
    opcode: &'static str,
    modifiers: Vec<&'static str>,
    operands: Vec<Value>,
    control: Schedule,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Schedule {
    Kepler { dispatch: Option<u8> },
    Later { stall: u8, r#yield: bool, wait: Vec<u8>, read: Option<u8>, write: Option<u8> },
}

#[derive(Serialize)]
struct Value {
    text: String,
    #[serde(flatten)]
    kind: Kind,
    /// Any of `negate`, `absolute`, `invert` and `reuse`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    flags: Vec<&'static str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    suffixes: Vec<&'static str>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Kind {
    Register {
        name: String,
    },
    Predicate {
        name: String,
    },
    Barrier {
        number: u8,
    },
    Special {
        name: &'static str,
    },
    Integer {
        value: i64,
    },
    /// Infinities and NaNs become `null`.
    Float {
        value: f64,
    },
    Target {
        address: u32,
    },
    Constant {
        bank: Option<u8>,
        handle: Option<String>,
        index: Option<String>,
        offset: i32,
    },
    Memory {
        base: String,
        wide: bool,
        scale: u8,
        uniform: Option<String>,
        descriptor: Option<String>,
        offset: i32,
    },
    Handle {
        space: &'static str,
        register: String,
        offset: i32,
    },
    Scoreboards {
        numbers: Vec<u8>,
    },
    Word {
        name: &'static str,
    },
}

/// The image as an object with a line for each instruction, and how many words the tables do not explain.
pub fn image(decoder: &Decoder, cubin: &Cubin) -> serde_json::Result<(String, usize)> {
    let functions =
        cubin.code().par_iter().map(|&(name, code)| function(decoder, name, code)).collect::<Result<Vec<_>, _>>()?;
    let (functions, unknown): (Vec<_>, Vec<_>) = functions.into_iter().unzip();
    Ok((format!("\n{{\"arch\":\"{}\",\"functions\":[{}]}}", cubin.arch, functions.join(",")), unknown.iter().sum()))
}

fn function(decoder: &Decoder, name: &str, code: &Code) -> serde_json::Result<(String, usize)> {
    let (layout, mut lines, mut unknown) = (decoder.table().layout, Vec::new(), 0);
    for (address, word) in layout::words(layout, &code.bytes) {
        let instruction = decoder.decode_word(address, word).ok();
        unknown += usize::from(instruction.is_none());
        lines.push(serde_json::to_string(&Word {
            address,
            encoding: if layout == Layout::Volta { format!("{word:#034x}") } else { format!("{:#018x}", word as u64) },
            text: instruction.as_ref().map(Instruction::to_string),
            details: instruction.map(|instruction| details(&instruction, layout)),
        })?);
    }
    Ok((format!("\n{{\"name\":{},\"instructions\":[\n{}]}}", serde_json::to_string(name)?, lines.join(",\n")), unknown))
}

fn details(instruction: &Instruction, layout: Layout) -> Details {
    let Control { stall, yields, write_barrier: write, read_barrier: read, wait, dispatch } = instruction.control;
    let guard =
        Operand { invert: instruction.guard.negated, ..OperandKind::Predicate(instruction.guard.predicate).into() };
    Details {
        guard: (!instruction.guard.is_always()).then(|| value(&guard)),
        opcode: instruction.opcode.name(),
        modifiers: instruction.modifiers.iter().map(|name| name.name()).collect(),
        operands: instruction.operands.iter().map(value).collect(),
        control: match layout {
            Layout::Kepler => Schedule::Kepler { dispatch },
            _ => Schedule::Later { stall, r#yield: yields, wait: members(wait), read, write },
        },
    }
}

fn members(set: u8) -> Vec<u8> {
    (0..8).filter(|member| set >> member & 1 == 1).collect()
}

fn value(operand: &Operand) -> Value {
    let name = |register: Option<recubin::sass::Register>| register.map(|register| register.to_string());
    let kind = match operand.kind {
        OperandKind::Register(register) => Kind::Register { name: register.to_string() },
        OperandKind::Predicate(predicate) => Kind::Predicate { name: predicate.to_string() },
        OperandKind::Barrier(number) => Kind::Barrier { number },
        OperandKind::Special(register) => Kind::Special { name: register.name() },
        OperandKind::Integer(value) => Kind::Integer { value },
        OperandKind::Float(float) => Kind::Float { value: float.value() },
        OperandKind::Target(address) => Kind::Target { address },
        OperandKind::Constant { bank, index, offset } => {
            Kind::Constant { bank: Some(bank), handle: None, index: name(index), offset }
        }
        OperandKind::BoundConstant { handle, index, offset } => {
            Kind::Constant { bank: None, handle: name(Some(handle)), index: name(index), offset }
        }
        OperandKind::Memory(Address { base, width, scale, uniform, descriptor, offset }) => {
            let (base, wide) = (base.to_string(), width == AddressWidth::U64);
            Kind::Memory { base, wide, scale, uniform: name(uniform), descriptor: name(descriptor), offset }
        }
        OperandKind::Handle { space, register, offset } => {
            Kind::Handle { space: space.name(), register: register.to_string(), offset }
        }
        OperandKind::Scoreboards(set) => Kind::Scoreboards { numbers: members(set) },
        OperandKind::Word(word) => Kind::Word { name: word.name() },
    };
    let flags = [
        (operand.negate, "negate"),
        (operand.absolute, "absolute"),
        (operand.invert, "invert"),
        (operand.reuse, "reuse"),
    ];
    Value {
        text: operand.to_string(),
        kind,
        flags: flags.into_iter().filter(|&(set, _)| set).map(|(_, flag)| flag).collect(),
        suffixes: operand.suffixes.iter().map(|name| name.name()).collect(),
    }
}
