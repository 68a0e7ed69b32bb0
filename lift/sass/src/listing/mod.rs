//! Whole cubins as text.

mod plain;

pub use plain::{Plain, UNKNOWN};
