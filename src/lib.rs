//! recubin lifts NVIDIA machine code (SASS) to LLVM IR, optimises it, and lowers it for another GPU.
//!
//! This crate joins the stages, each of which is a crate of its own and is re-exported here.

pub mod names;

pub use recubin_binary as binary;
pub use recubin_sass as sass;
