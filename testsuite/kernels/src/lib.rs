//! Our own test kernels, with their launches and known answers.
//!
//! A [`Suite`] is a CUDA file and its [`Case`]s, whose answers plain Rust computes on the host. Cases are data: they
//! know nothing of the device that runs them. [`instructions`] adds kernels of one PTX instruction each,
//! [`random`] makes larger ones of those, and [`Toolkit`] compiles them all with NVIDIA's tools.

pub mod bugs;
mod case;
mod cases;
mod edges;
pub mod instructions;
mod nvjitlink;
mod nvrtc;
pub mod products;
pub mod random;
mod toolkit;
pub mod workloads;

pub use case::{Argument, Buffer, Case, Element};
pub use cases::{Suite, suites};
pub use toolkit::Toolkit;
