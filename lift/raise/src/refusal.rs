//! Why a kernel or a whole cubin cannot be lifted.

use std::fmt;

use recubin_binary::Arch;

/// Why no kernel of a cubin can be lifted.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} code cannot be lifted; the sources that can are sm_35 to sm_121")]
    Architecture(Arch),
    #[error("the code still awaits device linking; port the linked result")]
    Relocatable,
    #[error("the initial value of {variable:?} holds an address that cannot be ported: that of {symbol:?}")]
    Initializer { variable: String, symbol: String },
    #[error("{0:?} is in a constant bank other than 3")]
    Bank(String),
}

/// Why one kernel cannot be lifted, and where.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// The offset in the kernel's section.
    pub address: Option<u32>,
    /// The instruction there, as `disasm` prints it.
    pub instruction: Option<String>,
    pub reason: Reason,
}

/// What is in the way. Its text names no address, so equal causes read the same.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    #[error("unknown instruction word")]
    Encoding,
    #[error("unsupported instruction {0}")]
    Opcode(&'static str),
    #[error("{0} is not supported")]
    Family(&'static str),
    #[error("unsupported modifier {0}.{1}")]
    Modifier(&'static str, &'static str),
    #[error("unsupported form of {0}")]
    Form(&'static str),
    #[error("unsupported special register {0}")]
    SpecialRegister(&'static str),
    #[error("unknown constant c[{bank:#x}][{offset:#x}]")]
    Constant { bank: u8, offset: u32 },
    #[error("unsupported indexing of constant bank {0}")]
    IndexedConstant(u8),
    #[error("unsupported use of the address of {0:?}")]
    Relocation(String),
    #[error("unsupported attribute: {0}")]
    Attribute(String),
    #[error("use of a result whose meaning is not known")]
    UnknownResult,
    #[error("control leaves the kernel's code")]
    Target,
    #[error("indirect branch with no list of targets")]
    IndirectBranch,
    #[error("reconvergence that cannot be followed")]
    Reconvergence,
    #[error("call to {0:?}, which the module does not define")]
    Import(String),
    #[error("recursion with an address at the very end of its frame, or with lanes that yield")]
    Recursion,
    #[error("{0} asks for {1}, which the instruction lacks there")]
    Probe(String, &'static str),
    #[error("{0} is past its limit")]
    Limit(&'static str),
    #[error("internal error: {0}")]
    Bug(String),
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self { address: None, instruction: None, reason }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.reason)?;
        if let Some(address) = self.address {
            write!(f, " at {address:#06x}")?;
        }
        self.instruction.iter().try_for_each(|instruction| write!(f, ": {instruction}"))
    }
}

impl std::error::Error for Refusal {}
