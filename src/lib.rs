//! recubin lifts NVIDIA machine code (SASS) to LLVM IR, optimises it, and lowers it for another GPU.
//!
//! This crate joins the stages, each of which is a crate of its own and is re-exported here. [`load`] reads a file,
//! a [`Translator`] lifts or ports it, and a [`Program`] runs it on a [`Device`].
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
//!
//! # Lift, transform, and port the result
//!
//! ```
//! use recubin::llvm::{Session, bitcode};
//! use recubin::{Bitcode, Passes, Target, Translator};
//!
//! let cubin = recubin::load(&std::fs::read("examples/dot.sm_52.cubin")?, None)?.remove(0);
//! let passes = Passes { pipeline: Some("instcombine,simplifycfg".into()), ..Passes::default() };
//! let lifted = Translator { passes, ..Translator::default() }.lift(&cubin)?.output;
//!
//! // Any change that inkwell can make.
//! let session = Session::default();
//! let module = session.parse(&lifted.0)?;
//! module.get_function("dot").unwrap().as_global_value().set_name("inner_product");
//!
//! let ported = Translator::default().port(&Bitcode(bitcode(&module)), Target::new("sm_90".parse()?)?)?;
//! assert!(ported.output.contains(".entry inner_product"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Run a kernel
//!
//! [`Gpu::open`] gives a device that is used in the same way.
//!
//! ```
//! use recubin::{Argument, Cpu, Launch, Program, Translator};
//!
//! let cubin = recubin::load(&std::fs::read("examples/dot.sm_52.cubin")?, None)?.remove(0);
//! let mut cpu = Cpu::default();
//! let program = Program::translate(&mut cpu, &Translator::default(), &cubin)?;
//!
//! let floats = |value: f32, count| Argument::Buffer(value.to_le_bytes().repeat(count));
//! let mut arguments = [floats(2.0, 1000), floats(3.0, 1000), floats(0.0, 1), 1000.into()];
//! program.launch(&mut cpu, "dot", Launch::linear(4, 128), &mut arguments)?;
//! assert_eq!(arguments[2], floats(6000.0, 1));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod cache;
mod error;
pub mod instrument;
mod load;
pub mod names;
mod program;
mod translate;

pub use cache::{Cache, Key};
pub use error::{Error, Result};
pub use load::{best_image, load, runs_on, serves};
pub use program::{Argument, Program};
pub use recubin_llvm::{Backend, Passes, Ptxas, Target};
pub use recubin_raise::Recovery;
pub use recubin_runtime::{Addressing, ChannelKind, Cpu, CpuOptions, Device, Gpu, Image, Launch, TexelFormat};
pub use translate::{
    Addition, Assembled, Bitcode, KernelStatus, Refusal, Source, Translation, Translator, fatbin_with,
};
pub use {
    recubin_binary as binary, recubin_ir as ir, recubin_llvm as llvm, recubin_raise as raise,
    recubin_runtime as runtime, recubin_sass as sass,
};
