//! Our own test kernels, with their launches and known answers.
//!
//! A [`Suite`] is a CUDA file and its [`Case`]s, whose answers plain Rust computes on the host. Cases are data: they
//! know nothing of the device that runs them. [`instructions`] adds kernels of one PTX instruction each, and
//! [`Toolkit`] compiles both kinds with NVIDIA's tools.

mod case;
mod cases;
mod edges;
pub mod instructions;
mod nvrtc;
pub mod products;
mod toolkit;
pub mod workloads;

pub use case::{Argument, Buffer, Case, Element};
pub use cases::{Suite, suites};
pub use toolkit::Toolkit;
