//! The places in code and data that the loader patches with an address.

/// A place that the loader patches.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Relocation {
    /// The place: in code, the start of the instruction.
    pub offset: u64,
    /// The `R_CUDA_*` number; [`Relocation::kind`] gives its meaning.
    pub number: u32,
    /// The symbol's name; for a section symbol, the section's.
    pub symbol: String,
    /// What the symbol is.
    pub target: Target,
    /// The addend of a `RELA` entry. For `REL` it is `None`, and the addend is what the place holds.
    pub addend: Option<i64>,
}

/// What a relocation's symbol stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// The entry of [`Cubin::variables`](crate::Cubin::variables) with this index.
    Variable(usize),
    /// A place in machine code.
    Code {
        /// The [`Code::section`](crate::Code::section) that holds it.
        section: usize,
        /// The symbol's offset there.
        offset: u64,
    },
    /// A symbol that the driver or another module defines, such as `vprintf`.
    External,
    /// Anything else: a texture, a shared variable that awaits linking, a data section.
    Other,
}

/// What a relocation writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RelocationKind {
    /// Eight bytes of data: the address in the symbol's own space.
    Address64,
    /// Eight bytes of data: the generic address.
    Generic64,
    /// An instruction's immediate: the low half of the address.
    Low32,
    /// An instruction's immediate: the high half of the address.
    High32,
    /// An instruction's immediate: the whole address, as the target of an absolute call is.
    Immediate,
    /// One that we do not know.
    Unknown,
}

impl Relocation {
    /// What the relocation writes.
    pub fn kind(&self) -> RelocationKind {
        // The names are those that `cuobjdump -elf` prints; the last number is the field's first bit.
        match self.number {
            0x02 => RelocationKind::Address64,                      // R_CUDA_64
            0x04 => RelocationKind::Generic64,                      // R_CUDA_G64
            0x0d | 0x2b | 0x38 => RelocationKind::Low32,            // R_CUDA_ABS32_LO_23, _20, _32
            0x0e | 0x2c | 0x39 => RelocationKind::High32,           // R_CUDA_ABS32_HI_23, _20, _32
            0x0c | 0x2a | 0x37 | 0x3a => RelocationKind::Immediate, // R_CUDA_ABS32_23, _20, _32, R_CUDA_ABS47_34
            0x4b => RelocationKind::Immediate,                      // R_CUDA_ABS55_16_34
            _ => RelocationKind::Unknown,
        }
    }
}
