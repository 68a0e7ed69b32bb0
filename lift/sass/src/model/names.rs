//! Opcodes, modifiers and special registers: indices into the vocabulary, with a constant for each name.

use std::fmt;
use std::sync::{LazyLock, PoisonError, RwLock};

use recubin_sass_table::NameKind;
use rustc_hash::FxHashMap;

macro_rules! name_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub(crate) u16);

        impl $name {
            /// The name as a listing spells it.
            pub fn name(self) -> &'static str {
                let index = usize::from(self.0);
 Self::NAMES.get(index).copied().unwrap_or_else(|| learned_name(NameKind::$name, index))
            }

            /// Looks a name up, in any case.
            pub fn from_name(name: &str) -> Option<Self> {
                find(NameKind::$name, name).map(Self)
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

/// The names of one kind: those that ship, then those of tables that were learned or loaded at run time.
struct Vocabulary {
    names: Vec<&'static str>,
    by_upper_case: FxHashMap<String, u16>,
}

static VOCABULARIES: LazyLock<RwLock<[Vocabulary; 3]>> = LazyLock::new(|| {
    RwLock::new([Opcode::NAMES, Modifier::NAMES, SpecialRegister::NAMES].map(|names| Vocabulary {
        names: names.to_vec(),
        by_upper_case: names.iter().map(|name| name.to_ascii_uppercase()).zip(0..).collect(),
    }))
});

pub(crate) fn find(kind: NameKind, name: &str) -> Option<u16> {
    let known = &VOCABULARIES.read().unwrap_or_else(PoisonError::into_inner)[kind as usize].by_upper_case;
    known.get(name).or_else(|| known.get(&name.to_ascii_uppercase())).copied()
}

#[cold]
fn learned_name(kind: NameKind, index: usize) -> &'static str {
    VOCABULARIES.read().unwrap_or_else(PoisonError::into_inner)[kind as usize].names.get(index).unwrap_or(&"?")
}

/// The number of a name, which is added for the life of the process if it is new. Past 65,535 names it prints as `?`.
pub(crate) fn intern(kind: NameKind, name: &str) -> u16 {
    find(kind, name).unwrap_or_else(|| {
        let Vocabulary { names, by_upper_case } =
            &mut VOCABULARIES.write().unwrap_or_else(PoisonError::into_inner)[kind as usize];
        *by_upper_case.entry(name.to_ascii_uppercase()).or_insert_with(|| {
            let index = names.len() as u16;
            if index < u16::MAX {
                names.push(name.to_owned().leak());
            }
            index
        })
    })
}

include!(concat!(env!("OUT_DIR"), "/names.rs"));
