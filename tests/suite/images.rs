//! Textures and surfaces, bound and bindless: a port asks the same of the texture unit as its source.

use recubin::binary::Cubin;
use recubin_kernels::Toolkit;
use recubin_oracle::Module;

use crate::compiled::{Compiled, assert_none, compare, for_generations, ptxas, target, translator};

for_generations! { ports_agree:
    sm_35 = OLD 35, sm_50 = OLD 50, sm_61 = NEW 61, sm_70 = OLD 70, sm_80 = NEW 80, sm_90 = NEW 90, sm_120 = NEW 120,
}

/// `I` is the image. `a` to `d` are loaded before, and `e` to `h` stored after.
const TEXTURES: &[&str] = &[
    "tex.1d.v4.u32.s32 {e, f, g, h}, [I, {a}]",
    "tex.1d.v4.f32.s32 {e, a, b, c}, [I, {a}]",
    "tex.2d.v4.s32.s32 {a, e, b, f}, [I, {b, a}]",
    "tex.3d.v4.u32.s32 {e, f, g, a}, [I, {a, b, c, c}]",
    "tex.a2d.v4.u32.s32 {e, f, a, b}, [I, {a, b, c, c}]",
    "tex.1d.v4.f32.f32 {e, f, g, h}, [I, {a}]",
    "tex.2d.v4.f32.f32 {e, f, g, h}, [I, {a, b}]",
    "tex.2d.v4.f32.f32 {e, a, f, b}, [I, {b, a}]",
    "tex.3d.v4.f32.f32 {a, b, c, e}, [I, {a, b, c, c}]",
    "tex.a2d.v4.f32.f32 {e, f, g, a}, [I, {a, b, c, c}]",
    "tex.level.2d.v4.f32.f32 {e, f, g, h}, [I, {a, b}], c",
    "tex.level.2d.v4.f32.f32 {e, f, g, h}, [I, {a, b}], 0f00000000",
    "tld4.g.2d.v4.f32.f32 {e, f, g, h}, [I, {a, b}]",
    "tex.level.3d.v4.f32.f32 {e, f, g, h}, [I, {a, b, c, c}], d",
];

const SURFACES: &[&str] = &[
    "and.b32 a, a, -4; suld.b.1d.b32.trap {e}, [I, {a}]",
    "and.b32 a, a, -16; suld.b.2d.v4.b32.clamp {e, f, g, h}, [I, {a, b}]",
    "suld.b.3d.b8.zero {e}, [I, {a, b, c, c}]",
    "and.b32 b, b, -8; suld.b.a2d.v2.b32.trap {e, f}, [I, {a, b, c, c}]",
    "shl.b32 a, thread, 3; sust.b.2d.v2.b32.zero [I, {a, b}], {c, d}",
    "shl.b32 a, thread, 1; sust.b.1d.b16.trap [I, {a}], {c}",
];

/// Each access with a reference, with an object that is a parameter, and with one that differs between threads.
fn module(sm: u32) -> String {
    let version = if sm > 90 { "8.8" } else { "7.8" };
    let mut ptx = format!(".version {version}\n.target sm_{sm}\n.address_size 64\n");
    ptx += ".global .texref unused;\n.global .texref texture;\n.global .surfref surface;\n";
    // Kepler computes the addresses in a surface with instructions that are refused.
    let surfaces = SURFACES.iter().filter(|_| sm >= 50).map(|access| (access, "surface"));
    for (index, (access, reference)) in TEXTURES.iter().map(|access| (access, "texture")).chain(surfaces).enumerate() {
        for image in [reference, "given", "loaded"] {
            let access = access.replace('I', image);
            ptx += &format!(
                ".visible .entry {image}_{index}(.param .u64 rows, .param .u64 object) .reqntid 32 {{
                .reg .b32 a, b, c, d, e, f, g, h, thread; .reg .b64 row, given, loaded;
                ld.param.u64 row, [rows]; cvta.to.global.u64 row, row; ld.param.u64 given, [object];
                mov.u32 thread, %tid.x; mad.wide.u32 row, thread, 64, row; ld.global.b64 loaded, [row+32];
                ld.global.v4.b32 {{a, b, c, d}}, [row]; mov.b32 e, 0; mov.b32 f, 0; mov.b32 g, 0; mov.b32 h, 0;
                {access};
                st.global.v4.b32 [row+16], {{e, f, g, h}}; ret; }}\n"
            );
        }
    }
    ptx
}

fn ports_agree(toolkit: Toolkit, sm: u32) {
    let source = module(sm);
    let compiled = Compiled::new(toolkit, &source, sm);
    let ported = translator().assemble(&compiled.cubin, target(if sm < 80 { 120 } else { 61 }), &ptxas()).unwrap();
    let names = |cubin: &Cubin| {
        let mut names: Vec<_> = cubin.variables.iter().map(|it| (it.name.clone(), it.space)).collect();
        names.sort();
        names
    };
    let modules = [&source, &ported.output.ptx].map(|ptx| Module::parse(ptx).unwrap());
    assert_none(&compiled.failures(&ported, |kernel| compare(&modules, kernel, sm)));
    assert_eq!(names(&Cubin::parse(&ported.output.cubin).unwrap()), names(&compiled.cubin));
}
