//! Instructions as text, in the syntax of NVIDIA's listings.

pub(crate) mod number;
mod parse;
mod print;

pub use parse::ParseError;

use crate::Opcode;

/// How a number shows that it is negated, made absolute or inverted.
const NUMBER_FLAGS: [&str; 3] = [".NEG", ".ABS", ".INV"];

/// Whether the opcode sets its register and offset apart with a space, not a comma: `BRX R8 -0x2c0`.
fn joins_register_and_offset(opcode: Opcode) -> bool {
    matches!(opcode, Opcode::BRX | Opcode::BRXU | Opcode::JMX | Opcode::JMXU | Opcode::RET | Opcode::CALL)
}
