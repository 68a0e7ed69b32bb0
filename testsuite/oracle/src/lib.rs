//! The PTX oracle: an interpreter that judges a ported kernel against its reference. It shares no code with the lifter.
//!
//! [`Device`] runs a launch whose arguments are known. [`Reference`] finds launches for a kernel that it knows nothing
//! about, and compares ports on them. [`mutate`] measures how many faults that comparison sees.

mod blind;
mod device;
mod machine;
mod mutate;
mod program;
mod random;
mod semantics;
mod syntax;

pub use blind::{Comparison, Coverage, Difference, Reference, Source, Symptom, Verdict};
pub use device::Device;
pub use machine::{Fault, FaultKind, Launch, Order, Schedule, Trace, Writer};
pub use mutate::{Mutant, mutate};
pub use program::Program;
pub use random::{Rng, hash_text, mix};
pub use syntax::{Error, Module};
