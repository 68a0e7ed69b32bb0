//! Functions outside a kernel's own section: which ones it needs, and what stands for their addresses.
//!
//! A port has no code addresses. A pointer to a function is a small number that is the same throughout the module,
//! and a call through one is a switch over the functions whose address is taken.

use recubin_binary::{self as binary, Code, Cubin, Relocation, RelocationKind, Target};
use recubin_ir::SystemCall;

/// The functions that the driver supplies.
pub const SYSTEM_CALLS: [SystemCall; 4] =
    [SystemCall::Print, SystemCall::Allocate, SystemCall::Free, SystemCall::Assert];

/// Something that can be called from another section.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Import {
    /// By index in [`SYSTEM_CALLS`].
    System(usize),
    /// By index in [`Cubin::functions`].
    Function(usize),
}

impl Import {
    /// What `relocation` names, if that is the start of a function. The addend is `in_place` unless it has its own.
    pub fn of(cubin: &Cubin, relocation: &Relocation, in_place: i64) -> Option<Self> {
        match relocation.target {
            _ if relocation.addend.unwrap_or(in_place) != 0 => None,
            Target::External => SYSTEM_CALLS.iter().position(|call| call.name() == relocation.symbol).map(Self::System),
            Target::Code { section, offset: 0 } => cubin
                .functions
                .binary_search_by_key(&section, |function| function.code.section)
                .ok()
                .map(Self::Function),
            _ => None,
        }
    }

    /// Never null, and even, since C++ tells pointers to virtual members by the lowest bit.
    pub fn address(self) -> u32 {
        let number = match self {
            Self::System(index) => index,
            Self::Function(index) => SYSTEM_CALLS.len() + index,
        };
        16 * (number as u32 + 1)
    }
}

/// Everything whose address is taken anywhere in `cubin`.
pub fn address_taken(cubin: &Cubin) -> Vec<Import> {
    let codes = || cubin.kernels.iter().map(|it| &it.code).chain(cubin.functions.iter().map(|it| &it.code));
    let banks = codes().flat_map(|code| &code.banks).chain(&cubin.banks).flat_map(|bank| &bank.relocations);
    let variables = cubin.variables.iter().flat_map(|variable| &variable.relocations);
    let in_code = codes().flat_map(|code| &code.relocations).filter(|it| it.kind() != RelocationKind::Immediate);
    let mut imports: Vec<_> = banks.chain(variables).chain(in_code).filter_map(|it| Import::of(cubin, it, 0)).collect();
    imports.sort_unstable();
    imports.dedup();
    imports
}

/// A section of code at its place among those of one kernel.
pub struct Section<'a> {
    pub base: u32,
    pub code: &'a Code,
    /// The index and the name of its function. The kernel's own section has none.
    pub function: Option<(usize, &'a binary::Function)>,
}
