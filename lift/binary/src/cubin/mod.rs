//! One image of machine code: its kernels, device functions, variables and constant banks.

mod attribute;
mod lines;
mod read;
mod relocation;
mod virtual_sm;
mod write;

pub use attribute::Attribute;
pub use lines::{LineProgram, Lines};
pub(crate) use read::arch_of;
pub use relocation::{Relocation, RelocationKind, Target};
pub use virtual_sm::set_virtual_sm;
pub use write::{CodeEdit, replace_code};

use crate::{Arch, Result};

/// The contents of a cubin.
#[derive(Clone, Debug, Hash)]
pub struct Cubin {
    /// The architecture of the code.
    pub arch: Arch,
    /// The number of the `compute_XX` that the source was compiled for, which the host sees as `ptxVersion`.
    pub virtual_sm: Option<u8>,
    /// The ELF header's `e_flags`.
    pub flags: u32,
    /// The ELF ABI version, which decides the layout of `flags`.
    pub abi_version: u8,
    /// Whether the image still awaits device linking.
    pub relocatable: bool,
    /// The kernels, in the order of their sections.
    pub kernels: Vec<Kernel>,
    /// Device functions with a section of their own. Others are a kernel's [`Code::symbols`].
    pub functions: Vec<Function>,
    /// `__device__` and `__constant__` variables, ordered by space and offset.
    pub variables: Vec<Variable>,
    /// The constant banks that all kernels share: 3 (`__constant__` data) and 4 (addresses).
    pub banks: Vec<Bank>,
    /// Attributes of the whole module whose meaning we do not know.
    pub unknown_attributes: Vec<Attribute>,
    /// Where its instructions came from in the source.
    pub lines: LineProgram,
}

/// A function that the host can launch.
#[derive(Clone, Debug, Default, Hash)]
pub struct Kernel {
    /// The mangled name.
    pub name: String,
    /// The binding of its symbol. The host finds local kernels too.
    pub binding: Binding,
    /// The kernel's section.
    pub code: Code,
    /// The parameters, in order.
    pub parameters: Vec<Parameter>,
    /// Where the parameters start in constant bank 0. A kernel without parameters may not say.
    pub parameter_base: Option<u32>,
    /// The size of all parameters with their padding.
    pub parameter_size: u32,
    /// The size of the shared section: static shared memory, padded for the dynamic part if the module has one. From
    /// sm_90 on it counts the reserved first 0x400 bytes.
    pub shared_size: u32,
    /// The alignment of the shared section, or 1 without one.
    pub shared_align: u32,
    /// `.maxntid`, from `__launch_bounds__`. Its `.minnctapersm` is not recorded: it only limits the registers.
    pub max_threads: Option<[u32; 3]>,
    /// `.reqntid`.
    pub required_threads: Option<[u32; 3]>,
    /// The blocks of a cluster, if it must have clusters. Zeros leave the number to the launch.
    pub cluster: Option<[u32; 3]>,
    /// `.maxclusterrank`
    pub max_cluster_blocks: Option<u32>,
    /// `.maxnreg` or `--maxrregcount`; ptxas writes the architecture's limit when neither was given.
    pub max_registers: Option<u32>,
}

/// A device function in a section of its own.
#[derive(Clone, Debug, Hash)]
pub struct Function {
    /// The mangled name.
    pub name: String,
    /// The binding of its symbol.
    pub binding: Binding,
    /// The function's section.
    pub code: Code,
}

/// A section of machine code, and what the cubin says about it. Offsets count from its start.
#[derive(Clone, Debug, Default, Hash)]
pub struct Code {
    /// The section's number in the ELF file.
    pub section: usize,
    /// The instructions.
    pub bytes: Vec<u8>,
    /// The subroutines inside the section, by offset. The section's own function, at 0, is not among them.
    pub symbols: Vec<Subroutine>,
    /// The places that the loader patches, by offset.
    pub relocations: Vec<Relocation>,
    /// The constant banks of this function alone: 0 (parameters) and 2 (literals, jump tables).
    pub banks: Vec<Bank>,
    /// Registers for each thread.
    pub registers: u32,
    /// Named barriers in use.
    pub barriers: u32,
    /// The stack that the section's own function uses.
    pub stack: Stack,
    /// The size of the call, return and reconvergence stack that is kept in memory.
    pub crs_stack_size: u32,
    /// Where indirect branches may go. Before sm_70 some `SYNC` and `BRK` instructions are listed as well.
    pub indirect_branches: Vec<IndirectBranch>,
    /// Instructions that came from a PTX operation with a member mask (`shfl.sync`, `bar.warp.sync`, ...).
    pub cooperative_instructions: Vec<CooperativeInstruction>,
    /// Instructions that ptxas itself made to act on the whole group of running lanes, as in an aggregated atomic.
    pub warp_wide_instructions: Vec<u32>,
    /// Attributes that we know and have no field for. None changes what the code computes.
    pub other_attributes: Vec<Attribute>,
    /// Attributes that we do not know, or that bind the code to something not described here (textures).
    pub unknown_attributes: Vec<Attribute>,
}

/// A function symbol inside another function's section.
#[derive(Clone, Debug, Hash)]
pub struct Subroutine {
    /// The symbol's name, such as `$kernel$callee`.
    pub name: String,
    /// Its first instruction.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
    /// The stack that it uses.
    pub stack: Stack,
}

/// A function's use of the stack, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack {
    /// Its own frame.
    pub frame: u32,
    /// The frames of the deepest chain of calls from it. `u32::MAX` marks recursion, though not every ptxas does so.
    pub min: Option<u32>,
    /// `EIATTR_MAX_STACK_SIZE`, which only older compilers write.
    pub max: Option<u32>,
}

/// A kernel's parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Parameter {
    /// The offset from [`Kernel::parameter_base`].
    pub offset: u32,
    /// The size in bytes.
    pub size: u32,
}

/// A branch whose target is not in the instruction.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IndirectBranch {
    /// The instruction.
    pub offset: u32,
    /// Whether it is a call through a pointer; those list no targets.
    pub is_call: bool,
    /// Where it may go.
    pub targets: Vec<u32>,
}

/// An instruction that named lanes execute together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CooperativeInstruction {
    /// The instruction.
    pub offset: u32,
    /// Where its member mask is. Cubins before sm_70 do not say.
    pub mask: Option<MemberMask>,
}

/// Where the member mask of a [`CooperativeInstruction`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemberMask {
    /// In the general register with this number.
    Register(u8),
    /// In no general register; the word is as recorded, usually `0xffffffff`.
    Other(u32),
}

/// The initial contents of a constant bank.
#[derive(Clone, Debug, Hash)]
pub struct Bank {
    /// The `N` of `c[N][...]`.
    pub number: u8,
    /// The contents before relocation.
    pub bytes: Vec<u8>,
    /// The alignment of the section.
    pub align: u32,
    /// The places that the loader patches, by offset.
    pub relocations: Vec<Relocation>,
}

/// A variable of the module.
#[derive(Clone, Debug, Hash)]
pub struct Variable {
    /// The mangled name.
    pub name: String,
    /// The binding of its symbol. The host finds local variables too.
    pub binding: Binding,
    /// Where it lives.
    pub space: Space,
    /// The offset in its bank or section.
    pub offset: u64,
    /// The size in bytes.
    pub size: u64,
    /// The largest alignment that its place guarantees. The declared one is not recorded.
    pub align: u32,
    /// The initial value before relocation; `None` is all zeros.
    pub initializer: Option<Vec<u8>>,
    /// Addresses in the initial value, with offsets from the variable's start.
    pub relocations: Vec<Relocation>,
    /// Whether it is `__managed__`.
    pub managed: bool,
}

/// The memory that holds a [`Variable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Space {
    /// Global memory.
    Global,
    /// The constant bank with this number.
    Constant(u8),
    /// None: it is a name to which the host binds a texture.
    Texture,
    /// Likewise for a surface.
    Surface,
}

/// Who can see a symbol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Binding {
    /// This module.
    Local,
    /// Every module.
    #[default]
    Global,
    /// Every module, unless another defines it.
    Weak,
}

impl Cubin {
    /// Reads a cubin of either ELF ABI version.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        read::cubin(bytes)
    }

    /// The kernel with this mangled name.
    pub fn kernel(&self, name: &str) -> Option<&Kernel> {
        self.kernels.iter().find(|kernel| kernel.name == name)
    }

    /// The module-wide bank with this number.
    pub fn bank(&self, number: u8) -> Option<&Bank> {
        self.banks.iter().find(|bank| bank.number == number)
    }

    /// The name and code of every kernel and function, in the order of their sections.
    pub fn code(&self) -> Vec<(&str, &Code)> {
        let kernels = self.kernels.iter().map(|kernel| (kernel.name.as_str(), &kernel.code));
        let mut all: Vec<_> = kernels.chain(self.functions.iter().map(|f| (f.name.as_str(), &f.code))).collect();
        all.sort_by_key(|(_, code)| code.section);
        all
    }
}

impl Code {
    /// The function's own bank with this number.
    pub fn bank(&self, number: u8) -> Option<&Bank> {
        self.banks.iter().find(|bank| bank.number == number)
    }
}
