//! Kernels and variables: what the host sees of a module.

use crate::{Function, Space};

/// A variable of the module, which the host can find by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub name: String,
    /// Global or constant.
    pub space: Space,
    pub size: u64,
    pub alignment: u32,
    /// Its first bytes. The rest are zero.
    pub bytes: Vec<u8>,
    /// In the order of their offsets.
    pub relocations: Vec<Relocation>,
    /// Whether host and device share it (`__managed__`).
    pub managed: bool,
    /// It is only a name to which the host binds a texture or a surface.
    pub image: Option<crate::ImageKind>,
}

/// Eight bytes of an initial value that hold the generic address of a variable, plus `addend`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Relocation {
    pub offset: u64,
    pub variable: u32,
    pub addend: i64,
}

/// The place of a kernel's parameter.
///
/// The body's argument of the same index is the value itself, or points to it in [`Space::Parameter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parameter {
    pub size: u32,
    /// Such that the parameter gets its original offset.
    pub alignment: u32,
}

/// The static part of a kernel's shared memory. The dynamic part follows it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SharedMemory {
    pub size: u32,
    pub alignment: u32,
}

/// What a kernel demands of its launches, and what it promises to fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaunchBounds {
    pub max_threads: Option<[u32; 3]>,
    pub required_threads: Option<[u32; 3]>,
    /// The most registers with which every block size that fitted the original still fits.
    pub max_registers: Option<u32>,
    /// The blocks of a cluster, if the kernel must have clusters. Zeros leave the number to the launch.
    pub cluster: Option<[u32; 3]>,
    pub max_cluster_blocks: Option<u32>,
}

/// A kernel with everything that only it uses.
#[derive(Clone, Debug)]
pub struct Kernel {
    /// Has the kernel's name.
    pub body: Function,
    /// Each calls only those before it, except by recursion.
    pub subroutines: Vec<Function>,
    pub parameters: Vec<Parameter>,
    pub shared: SharedMemory,
    /// The size of [`Symbol::Stack`](crate::Symbol::Stack).
    pub stack_size: u32,
    /// The contents of each [`Symbol::Table`](crate::Symbol::Table).
    pub tables: Vec<Vec<u8>>,
    pub bounds: LaunchBounds,
}

impl Kernel {
    pub fn name(&self) -> &str {
        &self.body.name
    }

    /// The subroutines and then the body, so callees before callers.
    pub fn functions(&self) -> impl DoubleEndedIterator<Item = &Function> {
        self.subroutines.iter().chain([&self.body])
    }

    pub fn functions_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut Function> {
        self.subroutines.iter_mut().chain([&mut self.body])
    }
}
