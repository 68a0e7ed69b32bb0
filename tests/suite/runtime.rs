//! Calls of the driver's functions: a port makes the same ones with the same arguments.

use recubin_kernels::Toolkit;
use recubin_oracle::Module;

use crate::compiled::{Compiled, assert_none, compare, for_generations, ptxas, target, translator};

for_generations! { ports_agree:
    sm_35 = OLD 35, sm_50 = OLD 50, sm_61 = NEW 61, sm_70 = OLD 70, sm_80 = NEW 80, sm_90 = NEW 90, sm_120 = NEW 120,
}

const KERNELS: &str = r"
.extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 values);
.extern .func (.param .b64 block) malloc(.param .b64 size);
.extern .func free(.param .b64 block);
.extern .func __assertfail(.param .b64 a, .param .b64 b, .param .b32 c, .param .b64 d, .param .b64 e);

.global .b8 text[13] = {37, 100, 37, 37, 37, 46, 50, 102, 37, 108, 117, 10, 0}; // %d%%%.2f%lu

.visible .entry prints(.param .u64 rows) .reqntid 32 {
    .local .align 8 .b8 values[24]; .reg .pred p; .reg .b32 a, b, thread; .reg .b64 row, wide, pointer;
    ld.param.u64 row, [rows]; mov.u32 thread, %tid.x; mad.wide.u32 row, thread, 8, row; ld.v2.b32 {a, b}, [row];
    and.b32 thread, thread, 1; setp.eq.u32 p, thread, 0; @p ret;
    cvt.rn.f64.s32 wide, b; st.local.b32 [values], a; st.local.b64 [values+8], wide; st.local.b64 [values+16], row;
    { .param .b64 format; .param .b64 list; .param .b32 count;
    cvta.global.u64 pointer, text; st.param.b64 [format], pointer;
    cvta.local.u64 pointer, values; st.param.b64 [list], pointer;
    call (count), vprintf, (format, list); ld.param.b32 a, [count]; }
    st.v2.b32 [row], {b, a}; ret;
}

.visible .entry allocates(.param .u64 rows) .reqntid 32 {
    .reg .b32 a, thread; .reg .b64 row, size, block;
    ld.param.u64 row, [rows]; mov.u32 thread, %tid.x; mad.wide.u32 row, thread, 16, row; ld.b64 size, [row];
    { .param .b64 asked; .param .b64 given;
    st.param.b64 [asked], size; call (given), malloc, (asked); ld.param.b64 block, [given]; }
    st.b32 [block], thread; st.b64 [row+8], block;
    { .param .b64 given; st.param.b64 [given], block; call free, (given); }
    ret;
}

.visible .entry asserts(.param .u64 rows) .reqntid 32 {
    .reg .pred p; .reg .b32 a, thread; .reg .b64 row, pointer;
    ld.param.u64 row, [rows]; mov.u32 thread, %tid.x; mad.wide.u32 row, thread, 4, row; ld.b32 a, [row];
    setp.ne.u32 p, thread, 7; @p bra HOLDS;
    { .param .b64 message; .param .b64 file; .param .b64 function; .param .b64 width; .param .b32 line;
    cvta.global.u64 pointer, text; st.param.b64 [message], pointer; st.param.b64 [file], row; st.param.b32 [line], a;
    add.u64 pointer, pointer, 4; st.param.b64 [function], pointer; st.param.b64 [width], 1;
    call __assertfail, (message, file, line, function, width); }
HOLDS:
    st.b32 [row], thread; ret;
}
";

fn ports_agree(toolkit: Toolkit, sm: u32) {
    let version = if sm > 90 { "8.8" } else { "7.8" };
    let source = format!(".version {version}\n.target sm_{sm}\n.address_size 64\n{KERNELS}");
    let compiled = Compiled::new(toolkit, &source, sm);
    let ported = translator().assemble(&compiled.cubin, target(if sm < 80 { 120 } else { 61 }), &ptxas()).unwrap();
    let modules = [&source, &ported.output.ptx].map(|ptx| Module::parse(ptx).unwrap());
    assert_none(&compiled.failures(&ported, |kernel| compare(&modules, kernel, sm)));
}
