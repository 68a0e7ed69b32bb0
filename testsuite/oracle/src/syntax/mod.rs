//! PTX text as a tree. A module is split into its items at once; a function's body is parsed when it is needed.

mod body;
mod declaration;
mod extract;
mod lexer;
mod module;

pub(crate) use body::{Instruction, Operand, Statement};
pub(crate) use declaration::{Space, Variable};
pub(crate) use module::Function;
pub use module::Module;

/// Why a PTX text cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("line {line}: {message}")]
    Syntax { line: u32, message: String },
    #[error("the module has no kernel named {0}")]
    NoKernel(String),
}

pub(crate) type Result<T> = std::result::Result<T, Error>;
