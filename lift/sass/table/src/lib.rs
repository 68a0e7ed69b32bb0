//! The language of the encoding tables, and its compiler. `docs/encoding-tables.md` describes the language.
//!
//! A crate of its own because it runs twice: in `recubin-sass`'s build script on the tables that ship, and at run time
//! on a table that was learned. Compiling expands the macros of each row, multiplies its alternatives out into
//! [`Form`]s, and indexes the forms by their opcode bits.

mod compile;
mod field;
mod form;
mod item;
mod lower;
mod source;

use std::fmt;

pub use compile::compile;
pub use field::Field;
pub use form::*;

/// The version of the language, which every table states.
pub const VERSION: u32 = 1;

/// The three sets of names, which are numbered apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NameKind {
    Opcode,
    Modifier,
    SpecialRegister,
}

/// Gives each name its number.
pub type Interner<'a> = dyn FnMut(NameKind, &str) -> u16 + 'a;

/// A fault in the text of a table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableError {
    pub file: String,
    pub line: usize,
    pub message: String,
}

impl fmt::Display for TableError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}: {}", self.file, self.line, self.message)
    }
}

impl std::error::Error for TableError {}
