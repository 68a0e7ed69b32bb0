//! NVIDIA machine code (SASS): encoding tables, and the decoder, printer and assembler that they drive.
//!
//! An [`Instruction`] mirrors the text that NVIDIA's disassembler prints: the same modifiers and operands in the same
//! order, with the same aliases and elisions.
//!
//! ```
//! use recubin_sass::{Instruction, Modifier, Opcode};
//!
//! let instruction: Instruction = "@!P0 LDG.E.64 R8, [R2.64+0x10] ;".parse()?;
//! assert_eq!(instruction.opcode, Opcode::LDG);
//! assert!(instruction.has(Modifier::_64));
//! assert_eq!(instruction.to_string(), "@!P0 LDG.E.64 R8, [R2.64+0x10]");
//! # Ok::<(), recubin_sass::ParseError>(())
//! ```

mod decode;
mod encode;
pub mod flow;
pub mod layout;
pub mod listing;
mod model;
mod text;

pub use decode::{Decoder, UnknownWord, UnsupportedArchitecture};
pub use encode::{EncodeError, Encoder};
pub use model::*;
pub use recubin_sass_table::{self as table, TableError};
pub use text::ParseError;
