//! The planted bugs of `bugs.cu`, as its comments describe them.

use crate::Case;
use crate::case::{input, output, value};

/// The CUDA source.
pub const SOURCE: &str = include_str!("../cuda/bugs.cu");
/// The index of the buffer that starts uninitialised.
pub const OUTPUT: usize = 1;

/// A kernel with one bug. Its twin's name ends in `_fixed`.
#[derive(Clone, Copy, Debug)]
pub struct Bug {
    pub kernel: &'static str,
    /// As `check` names it.
    pub kind: &'static str,
    pub space: Option<&'static str>,
    /// Part of the text of the instruction to blame, with `|` between choices, and its line.
    pub opcode: &'static str,
    pub line: u32,
    /// The first generation in which it is a bug.
    pub since: u32,
}

/// All of them.
pub fn bugs() -> Vec<Bug> {
    let mut kernel = "";
    let bug = |(line, text): (u32, &'static str)| {
        kernel = text.strip_prefix("PLANT(").and_then(|rest| rest.split(')').next()).unwrap_or(kernel);
        let [kind, space, opcode, ref rest @ ..] = text.split_once(";  // ")?.1.split(' ').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let since = rest.last().and_then(|sm| sm.strip_prefix("sm_")?.parse().ok()).unwrap_or(0);
        Some(Bug { kernel, kind, space: Some(space).filter(|&space| space != "-"), opcode, line, since })
    };
    (1..).zip(SOURCE.lines()).filter_map(bug).collect()
}

/// The launch of any of the kernels. Its answers mean nothing.
pub fn launch(kernel: &str) -> Case {
    let arguments = [input(&Vec::from_iter(0..128)), output([0; 128]), input(&[0; 4]), value(128)];
    Case { shared: if kernel.starts_with("dynamic") { 256 } else { 0 }, ..Case::new(kernel, 2, 64, arguments) }
}
