//! The listing that can be edited and assembled: it has labels for addresses, and every bit of each instruction.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;

use rayon::prelude::*;
use recubin_binary::{Code, Cubin, Target};

use super::fields::Fields;
use super::{VERSION, label};
use crate::{Encoder, Instruction, Modifier, Opcode, OperandKind, UnknownWord, layout};

/// The width of an instruction's text, after which its fields line up.
const TEXT_WIDTH: usize = 64;

/// The listing of a cubin, and how many words the tables do not explain. Those are listed as `.word`.
pub fn editable(encoder: &Encoder, cubin: &Cubin) -> (String, usize) {
    let functions: Vec<_> = cubin.code().par_iter().map(|&(name, code)| function(encoder, name, code)).collect();
    let mut text = format!(".version {VERSION}\n.target {}\n", cubin.arch);
    text.extend(functions.iter().map(|(text, _)| text.as_str()));
    (text, functions.iter().map(|&(_, unknown)| unknown).sum())
}

fn function(encoder: &Encoder, name: &str, code: &Code) -> (String, usize) {
    let decoder = encoder.decoder();
    let layout = decoder.table().layout;
    let decoded: Vec<_> = decoder.decode(&code.bytes).collect();
    let words: Vec<_> = layout::words(layout, &code.bytes).collect();
    // A label stands for the control word ahead of its instruction if there is one, as compilers aim there.
    let is_place = |at: u32| {
        let (at, size) = (at as usize, layout::instruction_size(layout));
        let follows_control =
            at >= size && at <= code.bytes.len() && layout::is_control_word(layout, &code.bytes, at - size);
        at <= code.bytes.len() && at.is_multiple_of(size) && !follows_control
    };
    let mut references = references(&decoded, decoder.instruction_size());
    references.retain(|_, &mut place| is_place(place));
    let mut places: BTreeSet<u32> = references.values().copied().collect();
    places.extend(code.symbols.iter().map(|symbol| symbol.offset));
    places.extend(code.indirect_branches.iter().flat_map(|branch| &branch.targets));
    places.extend(code.relocations.iter().filter_map(|relocation| match relocation.target {
        Target::Code { section, offset } if section == code.section => {
            u32::try_from(offset.checked_add_signed(relocation.addend?)?).ok()
        }
        _ => None,
    }));
    let mut places = places.into_iter().filter(|&place| is_place(place)).peekable();

    let mut out = format!("\n.function {}\n.registers {}\n", name.escape_default(), code.registers);
    let (mut text, mut unknown, mut relocations) = (String::new(), 0, code.relocations.iter().peekable());
    for (index, (instruction, &(address, word))) in decoded.iter().zip(&words).enumerate() {
        while let Some(place) = places.next_if(|&place| place <= address) {
            _ = writeln!(out, "{}:", label(place));
        }
        _ = write!(out, "    /*{address:04x}*/  ");
        text.clear();
        if let Some(fields) =
            instruction.as_ref().ok().and_then(|instruction| fields(encoder, instruction, word, &mut text))
        {
            if let Some(&place) = references.get(&index) {
                text.truncate(text.rfind(' ').map_or(0, |space| space + 1));
                _ = write!(text, "`({})", label(place));
            }
            _ = write!(out, "{text} ; {:1$}", "", TEXT_WIDTH.saturating_sub(text.len()));
            fields.print(layout, &mut out);
        } else {
            _ = write!(out, ".word {word:#034x}");
            unknown += 1;
        }
        while let Some(relocation) = relocations.next_if(|relocation| relocation.offset <= address.into()) {
            _ = write!(out, "  // relocated: {}", relocation.symbol.escape_default());
        }
        out.push('\n');
    }
    places.for_each(|place| _ = writeln!(out, "{}:", label(place)));
    (out, unknown)
}

/// Prints an instruction, and finds what the assembler must be told besides to arrive at `word`.
fn fields(encoder: &Encoder, instruction: &Instruction, word: u128, text: &mut String) -> Option<Fields> {
    instruction.print(text);
    let Instruction { address, control, hidden, .. } = *instruction;
    let parsed = Instruction { address, control, hidden, ..text.parse().ok()? };
    Some(Fields { control, hidden, flip: word ^ encoder.encode(&parsed).ok()? })
}

/// By index, the instructions whose last operand is a place in the code.
fn references(decoded: &[Result<Instruction, UnknownWord>], size: u32) -> HashMap<usize, u32> {
    let mut references = HashMap::new();
    // From Volta on a caller puts its return address in a register, as a plain immediate: the last move of that value.
    let mut moves = HashMap::new();
    for (index, instruction) in
        decoded.iter().enumerate().filter_map(|(index, word)| Some((index, word.as_ref().ok()?)))
    {
        let next = i64::from(instruction.address + size);
        let place = match instruction.operands.last().map(|operand| operand.kind) {
            Some(OperandKind::Target(place)) => Some(place),
            Some(OperandKind::Integer(offset)) if instruction.is_indirect_branch() => u32::try_from(next + offset).ok(),
            Some(OperandKind::Integer(value))
                if matches!(instruction.opcode, Opcode::MOV | Opcode::UMOV) || instruction.has(Modifier::MOV) =>
            {
                moves.insert(value, index);
                None
            }
            _ => None,
        };
        references.extend(place.map(|place| (index, place)));
        if instruction.opcode == Opcode::CALL && instruction.has(Modifier::REL) {
            references.extend(moves.get(&next).map(|&index| (index, next as u32)));
            moves.clear();
        }
    }
    references
}
