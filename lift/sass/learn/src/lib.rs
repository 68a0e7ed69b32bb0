//! Checks encoding tables against nvdisasm, and learns new ones from it. nvdisasm is a black box here: it is given
//! words, and only what it prints is used.

mod derive;
mod draft;
mod mutate;
mod names;
mod nvdisasm;
mod parts;
mod search;
mod survey;

pub use mutate::{Comparison, Mutator, Verdict, compare, instruction_bits};
pub use nvdisasm::{Nvdisasm, NvdisasmError, Reading};
pub use search::{LearnError, Learned, Learner, Progress};

/// Whether two texts are the same, spacing aside.
pub fn same_text(a: &str, b: &str) -> bool {
    let visible = |byte: &u8| !byte.is_ascii_whitespace();
    a.bytes().filter(visible).eq(b.bytes().filter(visible))
}
