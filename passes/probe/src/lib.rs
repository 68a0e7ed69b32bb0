//! Probes: short device functions that run at the instructions of a binary.
//!
//! A [`Probe`] is LLVM IR, which clang makes from CUDA C and `include/probe.h`. [`Probes`] reads from its symbols where
//! its hooks go and what it writes, tells the lifter where to put marks, and weaves the hooks into the lifted module.
//! [`Instrumented`] launches such a module, and gives what the probes wrote as an [`Observation`].

mod launch;
mod lines;
mod observation;
mod source;
mod symbols;
mod weave;

pub use launch::{Instrumented, Interrupt, Listener};
pub use lines::Sources;
pub use observation::{Counter, Entry, Header, Log, Observation, Scope};
pub use recubin_raise::marks;
pub use source::Probe;
pub use weave::{Flavour, Probes};

/// The result of work with probes.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why probes cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The probe itself is at fault.
    #[error("the probe {probe}: {problem}")]
    Probe {
        /// Its name.
        probe: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The launch is not one that probes can follow.
    #[error("{0}")]
    Launch(String),
    /// LLVM failed.
    #[error(transparent)]
    Llvm(#[from] recubin_llvm::Error),
    /// The device failed, or the kernel went wrong on it.
    #[error(transparent)]
    Device(#[from] recubin_runtime::Error),
}
