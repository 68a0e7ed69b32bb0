//! Each expansion that ptxas makes of one PTX instruction comes back as the one LLVM operation.

use recubin::{Bitcode, Passes, Translation, Translator};
use recubin_kernels::Toolkit;

use crate::compiled::{Compiled, assert_none, for_generations, target, translator};

for_generations! { expansions_are_recovered:
    sm_35_by_11_8 = OLD 35, sm_50_by_11_8 = OLD 50, sm_61_by_12_9 = NEW 61, sm_80_by_11_8 = OLD 80, sm_120_by_12_9 = NEW 120,
}

/// PTX that makes `%r` from `%a` and `%b`, their types, what the IR must hold, and how much arithmetic at most.
type Expansion<'a> = (&'a str, &'a str, &'a str, &'a str, usize);

const CASES: &[Expansion<'_>] = &[
    ("mul.lo.s32 %r, %a, %b;", "b32", "b32", "mul i32", 1),
    ("mul.hi.s32 %r, %a, %b;", "b32", "b32", "mul i64", 2),
    ("mul.hi.u32 %r, %a, 0x92492493;", "b32", "b32", "mul i64", 2),
    ("mul.wide.s32 %r, %a, %b;", "b32", "b64", "store i64", 1),
    ("add.s64 %r, %a, %b;", "b64", "b64", "add i64", 1),
    ("sub.s64 %r, %a, %b;", "b64", "b64", "sub i64", 1),
    ("mul.lo.s64 %r, %a, %b;", "b64", "b64", "mul i64", 1),
    ("shl.b64 %r, %a, 5;", "b64", "b64", "shl i64", 1),
    ("shr.s64 %r, %a, 5;", "b64", "b64", "ashr i64", 1),
    ("setp.lt.s64 %p, %a, %b; selp.b32 %r, 3, 5, %p;", "b64", "b32", " i64 %", 1),
    ("xor.b32 %r, %a, %b;", "b32", "b32", "xor i32", 1),
    ("prmt.b32 %r, %a, 0, 0x9910;", "b32", "b32", "ashr i32", 2),
    ("prmt.b32 %r, %a, 0, 0x7771;", "b32", "b32", "and i32", 2),
    ("div.rn.f32 %r, %a, %b;", "f32", "f32", "fdiv float", 1),
    ("div.rn.f64 %r, %a, %b;", "f64", "f64", "fdiv double", 1),
    ("rcp.rn.f32 %r, %a;", "f32", "f32", "fdiv float 1.0", 1),
    ("rcp.rn.f64 %r, %a;", "f64", "f64", "fdiv double 1.0", 1),
    ("sqrt.rn.f32 %r, %a;", "f32", "f32", "@llvm.sqrt.f32", 1),
    ("sqrt.rn.f64 %r, %a;", "f64", "f64", "@llvm.sqrt.f64", 1),
    ("div.u32 %r, %a, %b;", "b32", "b32", "@recubin.div.u32", 1),
    ("rem.u32 %r, %a, %b;", "b32", "b32", "@recubin.rem.u32", 1),
    ("div.s32 %r, %a, %b;", "b32", "b32", "@recubin.div.s32", 1),
    ("rem.s32 %r, %a, %b;", "b32", "b32", "@recubin.rem.s32", 1),
    ("mul.lo.s32 %r, %a, 0x14e9dd;", "b32", "b32", "mul i32", 1),
];

fn kernel(index: usize, (code, from, to, ..): Expansion<'_>) -> String {
    format!(
        ".visible .entry k{index}(.param .u64 first, .param .u64 second) {{
            .reg .b64 %in, %out; .reg .{from} %a, %b; .reg .{to} %r; .reg .pred %p;
            ld.param.u64 %in, [first]; ld.param.u64 %out, [second];
            ld.global.{from} %a, [%in]; ld.global.{from} %b, [%out];
            {code}
            st.global.{to} [%out], %r; ret;
        }}\n"
    )
}

fn lift(toolkit: Toolkit, sm: u32, kernels: &str) -> (Compiled, Translation<Bitcode>) {
    let version = if toolkit == Toolkit::OLD { "7.8" } else { "8.8" };
    let compiled =
        Compiled::new(toolkit, &format!(".version {version}\n.target sm_{sm}\n.address_size 64\n{kernels}"), sm);
    let translator = Translator { passes: Passes { level: Some(0), ..Passes::default() }, ..translator() };
    let lifted = translator.lift(&compiled.cubin).unwrap();
    (compiled, lifted)
}

fn expansions_are_recovered(toolkit: Toolkit, sm: u32) {
    const ARITHMETIC: [&str; 14] =
        ["add", "sub", "mul", "shl", "lshr", "ashr", "and", "or", "xor", "icmp", "fadd", "fmul", "fdiv", "call"];
    let kernels: String = CASES.iter().enumerate().map(|(index, &case)| kernel(index, case)).collect();
    let (compiled, lifted) = lift(toolkit, sm, &kernels);
    let text = lifted.output.to_text().unwrap();
    assert_none(&compiled.failures(&lifted, |name| {
        let (code, .., wanted, most) = CASES[name[1..].parse::<usize>().unwrap()];
        let body = text.split(&format!("@{name}(")).nth(1).unwrap().split("\n}").next().unwrap();
        let opcodes = body.lines().filter_map(|line| line.split_once(" = ")?.1.split(' ').next());
        let count = opcodes.filter(|opcode| ARITHMETIC.contains(opcode)).count();
        let is_good = body.contains(wanted) && count <= most && !body.contains("inttoptr");
        if is_good { Ok(()) } else { Err(format!("{code} became {count} operations, or lacks {wanted:?}")) }
    }));
}

#[test]
fn the_routines_for_long_division_are_recovered() {
    for (toolkit, sm) in
        [(Toolkit::OLD, 35), (Toolkit::OLD, 50), (Toolkit::OLD, 80), (Toolkit::NEW, 61), (Toolkit::NEW, 120)]
    {
        for operation in ["div.u64", "rem.u64", "div.s64", "rem.s64"] {
            let code = format!("{operation} %r, %a, %b;");
            let (_, lifted) = lift(toolkit, sm, &kernel(0, (&code, "b64", "b64", "", 0)));
            let text = lifted.output.to_text().unwrap();
            assert!(
                text.contains(&format!("@recubin.{operation}(")) && !text.contains("rcp.approx"),
                "sm_{sm}: {text}"
            );
        }
    }
}

#[test]
fn addresses_keep_their_base_through_loaded_offsets_and_masks() {
    let source = "__global__ void k(char** rows, const size_t* offsets, char* out) {
        out[offsets[0]] = rows[1][offsets[1]] + *(int*)((size_t)(out + threadIdx.x) & ~3ull); }";
    for sm in [52, 80] {
        let cubin = Compiled::from_cuda(Toolkit::NEW, source, sm).cubin;
        let text = translator().lift(&cubin).unwrap().output.to_text().unwrap();
        assert!(text.contains("store i8") && !text.contains("inttoptr"), "{text}");
    }
}

#[test]
fn a_dependent_launch_waits_before_it_loads_where_the_target_can() {
    let code = "griddepcontrol.launch_dependents; griddepcontrol.wait; ld.global.b32 %r, [%in+4];";
    let (compiled, _) = lift(Toolkit::NEW, 90, &kernel(0, (code, "b32", "b32", "", 0)));
    let [new, old] = [120, 80].map(|sm| translator().port(&compiled.cubin, target(sm)).unwrap().output);
    let places =
        ["griddepcontrol.launch_dependents;", "griddepcontrol.wait;", "ld.global"].map(|it| new.rfind(it).unwrap());
    assert!(places.is_sorted() && !old.contains("griddepcontrol") && old.contains("ld.global"), "{new}{old}");
}

#[test]
fn the_registers_of_grid_synchronisation_keep_their_numbers() {
    let body = ".visible .entry k(.param .u64 out) { .reg .b64 %out; .reg .b32 %a, %b; ld.param.u64 %out, [out];
        mov.u32 %a, %envreg1; mov.u32 %b, %envreg2; sub.u32 %a, %a, %b; st.global.u32 [%out], %a; ret; }";
    for sm in [50, 80, 90, 120] {
        let compiled =
            Compiled::new(Toolkit::NEW, &format!(".version 8.8\n.target sm_{sm}\n.address_size 64\n{body}"), sm);
        let text = translator().lift(&compiled.cubin).unwrap().output.to_text().unwrap();
        let read = |number| {
            text.lines()
                .find(|line| line.contains(&format!("envreg{number}()")))
                .unwrap()
                .split_whitespace()
                .next()
                .unwrap()
        };
        assert!(text.contains(&format!("sub i32 {}, {}", read(1), read(2))), "{text}");
    }
}
