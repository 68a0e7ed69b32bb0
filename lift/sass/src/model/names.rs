//! Opcodes, modifiers and special registers: indices into the vocabulary, with a constant for each name.

use std::fmt;

macro_rules! name_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub(crate) u16);

        impl $name {
            /// The name as a listing spells it.
            pub fn name(self) -> &'static str {
                Self::NAMES[usize::from(self.0)]
            }

            /// Looks a name up, in any case.
            pub fn from_name(name: &str) -> Option<Self> {
                find(Self::NAMES, name).map(Self)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

name_type! {
    /// The mnemonic up to its first dot.
    Opcode
}
name_type! {
    /// A name after a dot, on the opcode or on an operand, or a bare word among the operands.
    Modifier
}
name_type! {
    /// A register that `S2R` or `CS2R` reads. The constants drop the `SR_` prefix, and `Z` is `SRZ`.
    SpecialRegister
}

fn find(names: &[&str], name: &str) -> Option<u16> {
    let index = names.binary_search(&name).ok().or_else(|| names.iter().position(|n| n.eq_ignore_ascii_case(name)))?;
    u16::try_from(index).ok()
}

include!(concat!(env!("OUT_DIR"), "/names.rs"));
