//! What the oracle's tests share.

use recubin_oracle::{Module, Program};

/// A module whose kernel `k` has these parameters, and registers `%p`, `%h`, `%r` and `%d` of 1, 16, 32 and 64 bits.
/// `%r0` is the thread's index. Whatever stands before `---` in `text` goes before the kernel.
pub fn module(parameters: &str, text: &str) -> Module {
    let (before, body) = text.split_once("---").unwrap_or(("", text));
    let text = format!(
        ".version 7.8\n.target sm_80\n.address_size 64\n{before}\n.entry k({parameters}) {{
        .reg .pred %p<8>; .reg .b16 %h<8>; .reg .b32 %r<16>; .reg .b64 %d<16>;
        mov.u32 %r0, %tid.x;\n{body}\n}}"
    );
    Module::parse(&text).unwrap()
}

pub fn program(module: &Module) -> Program {
    Program::load(module, "k").unwrap()
}
