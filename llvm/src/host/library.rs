//! Fills in `library.ll` for one kernel, and links it to the kernel's module.

use std::mem::offset_of;

use inkwell::module::Module;

use super::abi::{OPERAND_SLOT, RESULT_SLOT, Request, Uniforms, Window};
use super::{Layout, api::Editor, floats};
use crate::{Result, Session};

/// The function that the device calls.
pub const ENTRY: &str = "host.run";

/// The library's fixed part. `block` is the size of a block, if the code is for one size alone.
pub fn text(layout: &Layout, block: Option<[u32; 3]>) -> String {
    let numbers = [
        ("$UNIFORMS_SIZE", size_of::<Uniforms>()),
        ("$PARAMETERS_ROOM", layout.parameter_room()),
        ("$WINDOWS_SIZE", size_of::<Window>() * (layout.sites.len() + 1)),
        ("$BLOCK_SIZE", offset_of!(Uniforms, block_size)),
        ("$SHARED_SIZE", offset_of!(Uniforms, shared_size)),
        ("$ORIGIN", offset_of!(Uniforms, origin)),
        ("$IS_SPECIALISED", block.is_some().into()),
        ("$REVERSE", offset_of!(Uniforms, reverse)),
        ("$FRAME_SIZE", layout.frame_size),
        ("$FRAME_STRIDE", layout.frame_stride()),
        ("$OPERAND_SLOT", OPERAND_SLOT),
        ("$RESULT_SLOT", RESULT_SLOT),
        ("$RESOLVE", Request::Resolve as usize),
        ("$STRAY", Request::Stray as usize),
        ("$TRAP", Request::Trap as usize),
        ("$TICK", Request::Tick as usize),
    ];
    let text = numbers
        .iter()
        .fold(include_str!("library.ll").to_owned(), |text, (name, n)| text.replace(name, &n.to_string()));
    let text = if layout.sends || !layout.tallies.is_empty() { text + &super::probes::library() } else { text };
    let [x, y, z] = block.unwrap_or_default();
    text.replace("$BLOCK", &format!("<i32 {x}, i32 {y}, i32 {z}>")) + &floats::helpers()
}

/// Adds definitions to a module, to be inlined wherever they are called.
pub fn link<'a>(session: &'a Session, module: &Module<'a>, text: &str) -> Result<()> {
    let library = session.parse(text.as_bytes())?;
    library.set_triple(&module.get_triple());
    library.set_data_layout(&module.get_data_layout());
    let editor = Editor::new(&library);
    let helpers = editor.functions().into_iter().filter(|it| !it.blocks().is_empty() && it.name() != ENTRY);
    helpers.for_each(|helper| editor.always_inline(helper));
    session.link(module, library)
}
