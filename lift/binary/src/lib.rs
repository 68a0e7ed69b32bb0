//! The files that hold NVIDIA machine code: cubins, fatbins, and host ELF files with fatbins inside.
//!
//! [`Container::parse`] recognises a file by its content and lists its [`Module`]s, each of which offers the same
//! kernels as one or more [`Image`]s. [`Cubin::parse`] reads one image of machine code. Nothing here does I/O, and
//! every offset and size in a file is checked before it is used.

mod arch;
mod bytes;
mod container;
mod cubin;
mod elf;
mod error;
pub mod fatbin;

pub use arch::{Arch, ParseArchError, Suffix};
pub use container::{Compression, Container, ContainerKind, Image, ImageKind, MAX_IMAGE_SIZE, Module};
pub use cubin::*;
pub use error::{Error, Result};
