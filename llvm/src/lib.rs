//! Everything that needs LLVM: emitting LLVM IR, running passes, generating PTX, and running ptxas on it.
//!
//! LLVM ends the process when it cannot select an instruction, so passes and code generation are packaged as a
//! [`Job`], which a [`Backend`] runs in a worker process.

mod context;
pub mod emit;
mod error;
mod helpers;
pub mod host;
mod job;
mod legalize;
mod passes;
pub mod ptx;
mod ptxas;
mod target;
mod worker;

pub use context::{Session, bitcode, is_llvm_ir};
pub use error::{Error, Result};
pub use helpers::matrix::slow_on;
pub use inkwell;
pub use job::{Job, Product};
pub use passes::Passes;
pub use ptxas::Ptxas;
pub use target::{DATA_LAYOUT, TRIPLE, Target, prepare};
pub use worker::{Backend, serve};
