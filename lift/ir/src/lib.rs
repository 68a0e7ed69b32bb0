//! A typed SSA IR for GPU kernels, which knows no GPU generation.
//!
//! A [`Function`] is a control-flow graph whose blocks hold only phis and *effects*. Every other operation is *pure*:
//! it has no position, equal ones are the same [`Value`], and [`Schedule`] places them when the code is written out. A
//! rewrite therefore never asks where to insert an instruction, and what nothing uses is simply not there.

mod builder;
mod cfg;
mod cluster;
mod comparison;
mod fold;
mod function;
mod image;
mod matrix;
mod module;
mod narrow;
mod op;
mod print;
mod rewrite;
mod schedule;
mod types;
mod verify;

pub use builder::{Builder, Rules};
pub use cfg::Cfg;
pub use cluster::{ClusterBarrier, ClusterFact, Overlap};
pub use comparison::*;
pub use cranelift_entity::{EntityRef, EntitySet, SecondaryMap};
pub use function::{Args, Block, BlockData, Function, Node, Terminator, Value};
pub use image::{Bounds, ImageKind, ImageOp, Shape};
pub use matrix::{AsyncCopy, AsyncOp, Element, Form, MatrixOp, PhaseOp, Product, Tiles};
pub use module::{Kernel, LaunchBounds, Parameter, Relocation, SharedMemory, Variable};
pub use narrow::{Narrow, NarrowFormat};
pub use op::*;
pub use schedule::Schedule;
pub use types::{Space, Type};
pub use verify::{VerifyError, verify};
