//! recubin lifts NVIDIA machine code (SASS) to LLVM IR, optimises it, and lowers it for another GPU.
//!
//! This crate joins the stages, each of which is a crate of its own and is re-exported here. [`load`] reads a file,
//! and a [`Translator`] does the rest.
//!
//! # Port a binary
//!
//! ```
//! use recubin::{Target, Translator};
//!
//! let target = Target::new("sm_120".parse()?)?;
//! for cubin in recubin::load(&std::fs::read("examples/dot.sm_52.cubin")?, Some(target.arch()))? {
//!     let ported = Translator::default().port(&cubin, target)?;
//!     assert_eq!(ported.refusals().count(), 0);
//!     assert!(ported.output.contains(".entry dot"));
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod load;
pub mod names;
mod translate;

pub use error::{Error, Result};
pub use load::{best_image, load};
pub use recubin_llvm::{Backend, Passes, Ptxas, Target};
pub use recubin_raise::Recovery;
pub use translate::{Assembled, Bitcode, KernelStatus, Refusal, Source, Translation, Translator};
pub use {
    recubin_binary as binary, recubin_ir as ir, recubin_llvm as llvm, recubin_raise as raise, recubin_sass as sass,
};
