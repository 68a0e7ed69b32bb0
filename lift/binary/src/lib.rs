//! The files that hold NVIDIA machine code: cubins, fatbins, the host files that carry them, archives and wheels.
//!
//! [`Container::parse`] recognises a file by its content and lists its [`Module`]s, each of which offers the same
//! kernels as one or more [`Image`]s. [`Cubin::parse`] reads one image of machine code. [`Container::rewrite`] gives the
//! same file with other fatbins in it. Nothing here does I/O, and every offset and size in a file is
//! checked before it is used.

mod arch;
mod archive;
mod bytes;
mod container;
mod cubin;
mod elf;
mod error;
pub mod fatbin;
mod image;
mod limit;
mod linked;
mod object;
mod pe;
mod rewrite;
mod wheel;

pub use arch::{Arch, ParseArchError, Suffix};
pub use container::{Container, ContainerKind, Module};
pub use cubin::*;
pub use error::{Error, Result};
pub use image::{Compression, Image, ImageKind};
pub use limit::{Limit, MAX_IMAGE_SIZE};
pub use linked::{Dependencies, Reference, dependencies, references};
pub use rewrite::Placement;
pub use wheel::Unpacked;
