//! Whole cubins as text, and back.

mod assemble;
mod editable;
mod fields;
mod graph;
mod plain;
mod source;

pub use assemble::{AssembleError, assemble};
pub use editable::editable;
pub use graph::graph;
pub use plain::{Plain, UNKNOWN};
pub use source::{Source, SourceError};

/// The version of the editable listing.
const VERSION: u32 = 1;

/// The label that a listing gives the place at `address` of the original code.
fn label(address: u32) -> String {
    format!("L_{address:04x}")
}
