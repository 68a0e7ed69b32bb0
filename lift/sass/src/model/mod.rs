//! An instruction as a value, whichever generation it came from.

mod float;
mod names;
mod operand;

pub use float::Float;
pub use names::{Modifier, Opcode, SpecialRegister};
pub(crate) use names::{find, intern};
pub use operand::{Address, Operand, OperandKind, Predicate, Register, Suffixes};
pub use recubin_sass_table::{AddressWidth, FloatFormat};
use smallvec::SmallVec;

/// The modifiers after an opcode, in printed order.
pub type Modifiers = SmallVec<Modifier, 8>;
/// The operands, in printed order.
pub type Operands = SmallVec<Operand, 8>;

/// One machine instruction.
#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    /// Offset in the code section.
    pub address: u32,
    pub guard: Guard,
    pub opcode: Opcode,
    pub modifiers: Modifiers,
    pub operands: Operands,
    pub control: Control,
    /// Bits that mean something but are not printed, such as the descriptor register of `LDG` on sm_80.
    pub hidden: u32,
    /// Whether it is printed as before Volta: `|R0.H0_H0|.reuse`, not `|R0|.reuse.H0_H0`.
    pub old_syntax: bool,
}

impl Instruction {
    /// An unguarded instruction at address 0, with no modifiers or operands.
    pub fn new(opcode: Opcode) -> Self {
        Self {
            address: 0,
            guard: Guard::ALWAYS,
            opcode,
            modifiers: Modifiers::new(),
            operands: Operands::new(),
            control: Control::default(),
            hidden: 0,
            old_syntax: false,
        }
    }

    /// Whether `modifier` follows the opcode.
    pub fn has(&self, modifier: Modifier) -> bool {
        self.modifiers.contains(&modifier)
    }
}

/// The predicate that decides which lanes run an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Guard {
    pub predicate: Predicate,
    pub negated: bool,
}

impl Guard {
    /// The guard of an instruction that is printed without one, on the uniform datapath too.
    pub const ALWAYS: Self = Self { predicate: Predicate::PT, negated: false };

    pub fn is_always(self) -> bool {
        self.predicate.is_true() && !self.negated
    }
}

/// The scheduling fields, which the compiler sets in place of hardware interlocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Control {
    /// Cycles to wait before the next instruction issues.
    pub stall: u8,
    /// Whether the scheduler should prefer another warp next.
    pub yields: bool,
    /// The scoreboard that is released when the result has been written.
    pub write_barrier: Option<u8>,
    /// The scoreboard that is released when the operands have been read.
    pub read_barrier: Option<u8>,
    /// The scoreboards to wait for, one bit each.
    pub wait: u8,
    /// Kepler has this one byte in place of all the above: its scoreboards are in hardware.
    pub dispatch: Option<u8>,
}
