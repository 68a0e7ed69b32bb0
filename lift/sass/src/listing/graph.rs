//! A function's control-flow graph in the language of Graphviz.

use std::fmt::Write;

use recubin_binary::Code;

use super::UNKNOWN;
use crate::flow::{Edge, blocks};
use crate::{Decoder, Instruction, Opcode};

/// The graph, and how many words the tables do not explain. Those are taken to lead to the next instruction.
pub fn graph(decoder: &Decoder, name: &str, code: &Code) -> (String, usize) {
    let decoded: Vec<_> = decoder.decode(&code.bytes).collect();
    let stand_in = |address| Instruction { address, ..Instruction::new(Opcode::NOP) };
    let instructions: Vec<_> =
        decoded.iter().map(|word| word.clone().unwrap_or_else(|word| stand_in(word.address))).collect();
    let name = quoted(name);
    let mut out = format!(
        "digraph \"{name}\" {{\n    label=\"{name}\";\n    labelloc=t;\n    node [shape=box, fontname=monospace];\n"
    );
    for block in blocks(&instructions, code) {
        let node = super::label(instructions[block.instructions.start].address);
        _ = write!(out, "    {node} [label=\"");
        for index in block.instructions {
            let text = decoded[index].as_ref().map_or_else(|_| UNKNOWN.into(), Instruction::to_string);
            _ = write!(out, "{:04x}  {text}\\l", instructions[index].address);
        }
        out.push_str("\"];\n");
        for (edge, to) in block.edges {
            let style = match edge {
                Edge::Next => "",
                Edge::Branch => " [color=blue]",
                Edge::Reconverge => " [color=darkgreen]",
                Edge::Call => " [style=dashed]",
            };
            _ = writeln!(out, "    {node} -> {}{style};", super::label(instructions[to].address));
        }
    }
    (out + "}\n", decoded.iter().filter(|word| word.is_err()).count())
}

/// Graphviz reads backslashes and character entities inside quotes.
fn quoted(name: &str) -> String {
    name.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace(char::is_control, "?")
}
