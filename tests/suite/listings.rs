//! `disasm` and `asm` as a user meets them.

use std::io::Read;
use std::process::{Command, Stdio};

use recubin::binary::Cubin;
use recubin_kernels::{Toolkit, suites};

use crate::compiled::{Compiled, OnCpu, assert_none, for_generations, translator};
use crate::program::{EXAMPLE, Sandbox};

for_generations! { code_that_moved_gives_the_same_answers: moved_sm_50 = NEW 50, moved_sm_70 = OLD 70, moved_sm_86 = NEW 86 }

/// The control suite has loops, subroutines and jump tables.
fn code_that_moved_gives_the_same_answers(toolkit: Toolkit, sm: u32) {
    let (sandbox, suite) = (Sandbox::new(), suites().into_iter().find(|suite| suite.name == "control").unwrap());
    sandbox.write("in.cubin", std::fs::read(Compiled::from_cuda(toolkit, suite.source, sm).path).unwrap());
    sandbox.write("spread.s", sandbox.recubin("disasm in.cubin --editable", 0).stdout.replace("\n    /*", "\nNOP\n/*"));
    sandbox.recubin("asm spread.s --into in.cubin -o out.cubin", 0);
    let moved = Compiled { path: sandbox.path("out.cubin"), cubin: Cubin::parse(&sandbox.read("out.cubin")).unwrap() };
    let (lifted, cases) = (translator().lift(&moved.cubin).unwrap(), suite.cases(sm));
    let cpu = OnCpu::new(&lifted.output, false);
    assert_none(&moved.failures(&lifted, |kernel| {
        cases.iter().filter(|case| case.kernel == kernel).try_for_each(|case| case.check(&cpu.run(case)?))
    }));
}

/// A kernel's store, for a test to put other code in its place.
struct Store {
    listing: String,
    line: String,
    /// The register that it stores.
    value: String,
}

impl Store {
    /// Leaves the kernel in `in.cubin`.
    fn of(sandbox: &Sandbox, source: &str, sm: u32) -> Self {
        sandbox.write("in.cubin", std::fs::read(Compiled::from_cuda(Toolkit::NEW, source, sm).path).unwrap());
        let listing = sandbox.recubin("disasm in.cubin --editable", 0).stdout;
        let line = listing.lines().find(|line| line.contains("STG")).unwrap().to_owned();
        let value = line.split_once("], ").unwrap().1.split(' ').next().unwrap().to_owned();
        Self { listing, line, value }
    }
}

#[test]
fn an_inserted_instruction_changes_the_result() {
    let sandbox = Sandbox::new();
    let source =
        r#"extern "C" __global__ void count(int* out, int n) { int i = threadIdx.x; if (i < n) out[i] = 3 * i; }"#;
    let Store { listing, line: store, value } = Store::of(&sandbox, source, 80);
    sandbox.write("edited.s", listing.replace(&store, &format!("IADD3 {value}, {value}, 100, RZ\n{store}")));
    sandbox.recubin("asm edited.s --into in.cubin -o out.cubin", 0);

    let read = sandbox.run(recubin_toolchain::locate("nvdisasm-13").unwrap(), "out.cubin");
    assert!(read.stdout.contains(&format!("IADD3 {value}, {value}, 0x64, RZ")), "{read:?}");
    sandbox.recubin("run out.cubin --device cpu --grid 1 --block 4 out:out.npy:i32x4 i32:3", 0);
    assert!(sandbox.read("out.npy").ends_with(&[100, 103, 106, 0].map(i32::to_le_bytes).concat()));
}

/// cuDNN calls routines that have no symbol, and saves all predicates at once.
#[test]
fn hand_written_calls_and_saved_predicates_run() {
    let sandbox = Sandbox::new();
    let source = r#"extern "C" __global__ void k(int* out) { out[threadIdx.x] = 7; }"#;
    let Store { listing, line: store, value } = Store::of(&sandbox, source, 70);
    let code = |saved_is_used: &str| {
        format!(
            "S2R R1, SR_TID.X
            ISETP.NE.AND P3, PT, R1, 0x2, PT
            P2R R1, PR, RZ, 0xff
            ISETP.NE.AND P3, PT, RZ, RZ, PT
            R2P PR, R1, 0xff
            {saved_is_used}
            LEPC R0
            CALL.REL.NOINC `(twice)
            LEPC R0
            CALL.REL.NOINC `(twice)
            {store}
            EXIT
            twice:
            @P3 IADD3 {value}, {value}, {value}, RZ
            RET.ABS.NODEC R0 0x20"
        )
    };
    let run = |saved_is_used: &str, status| {
        sandbox.write("edited.s", listing.replace(&store, &code(saved_is_used)));
        sandbox.recubin("asm edited.s --into in.cubin -o out.cubin", 0);
        sandbox.recubin("run out.cubin --device cpu --grid 1 --block 4 out:out.npy:i32x4", status)
    };
    run("", 0);
    assert!(sandbox.read("out.npy").ends_with(&[28, 28, 7, 28].map(i32::to_le_bytes).concat()));
    assert!(run(&format!("MOV {value}, R1"), 1).stderr.contains("whose meaning is not known"));
}

#[test]
fn a_unanimous_branch_is_taken_by_all_lanes_or_by_none() {
    for sm in [52, 75, 120] {
        let sandbox = Sandbox::new();
        let source = r#"extern "C" __global__ void k(int* out) { out[threadIdx.x] = threadIdx.x; }"#;
        let Store { listing, line: store, value: thread } = Store::of(&sandbox, source, sm);
        let code = format!("ISETP.NE.AND P3, PT, {thread}, 0x2, PT\n@P3 BRA.U `(skipped)\n{store}\nskipped:");
        sandbox.write("edited.s", listing.replace(&store, &code));
        sandbox.recubin("asm edited.s --into in.cubin -o out.cubin", 0);
        sandbox.recubin("run out.cubin --device cpu --grid 1 --block 34 out:out.npy:i32x34", 0);
        let expected = (0..32).chain([0, 0]).flat_map(i32::to_le_bytes);
        assert!(sandbox.read("out.npy").ends_with(&Vec::from_iter(expected)), "sm_{sm}");
    }
}

#[test]
fn uniform_conversions_widen_and_round() {
    let sandbox = Sandbox::new();
    let source = r#"extern "C" __global__ void k(int* out) { out[threadIdx.x] = threadIdx.x; }"#;
    let Store { listing, line: store, value } = Store::of(&sandbox, source, 120);
    // The single is 1.5 + 2^-7 - 2^-23, and each of the others is 1.5.
    for (modifiers, from, expected) in [
        ("F16.F32", 0x3fc0_ffff, 0x3e08),
        ("F16.F32.RZ", 0x3fc0_ffff, 0x3e07),
        ("BF16.F32", 0x3fc0_ffff, 0x3fc1),
        ("BF16.F32.RZ", 0x3fc0_ffff, 0x3fc0),
        ("F32.F16", 0x3e00, 0x3fc0_0000),
        ("F32.BF16", 0x3fc0, 0x3fc0_0000),
        ("BF16.F16", 0x3e00, 0x3fc0),
        ("F16.BF16", 0x3fc0, 0x3e00),
    ] {
        let code = format!("UMOV UR20, {from:#x}\nUF2F.{modifiers} UR21, UR20\nMOV {value}, UR21\n{store}");
        sandbox.write("edited.s", listing.replace(&store, &code));
        sandbox.recubin("asm edited.s --into in.cubin -o out.cubin", 0);
        sandbox.recubin("run out.cubin --device cpu --grid 1 --block 1 out:out.npy:u32x1", 0);
        assert!(sandbox.read("out.npy").ends_with(&u32::to_le_bytes(expected)), "{modifiers}");
    }
}

#[test]
fn faults_in_a_listing_give_line_column_and_what_was_expected() {
    let sandbox = Sandbox::new();
    for (line, message) in [
        ("FROB R0", "4:1: expected an opcode"),
        ("  IMAD.WIDE R0, R1, R2, R3", "4:3: expected modifiers that IMAD has"),
        ("MOV R0, [R1]", "4:9: expected a register, or an aligned constant"),
        (
            "IADD R0, R1, 0x100000",
            "4:14: expected a register, or an aligned constant within its bank, or an integer that fits",
        ),
        ("MOV R0", "4:7: expected a register"),
        ("MOV R200, R1", "4:5: expected a register below"),
        ("BRA `(nowhere)", "4:7: expected a label of this function"),
        ("NOP ; stall=16", "4:13: expected a stall from 0 to 15"),
        ("NOP ; stall=1 write=0", "4:1: expected only the scoreboards"),
        ("MOV R0, R1 ; stall=1 flip=0x1", "4:14: expected a `flip=` that leaves"),
        ("/*0008*/ NOP\n/*0008*/ NOP", "5:1: expected an address that no other line has"),
        ("top: NOP\nTOP:", "5:1: expected a label that is not yet defined"),
        ("NOP\n.function cross\nNOP", "5:11: expected a function of the cubin"),
    ] {
        sandbox.write("bad.s", format!(".version 1\n.target sm_52\n.function dot\n{line}\n"));
        sandbox.fails("asm bad.s --into dot.cubin -o out.cubin", &format!("bad.s:{message}"));
    }
    sandbox.write("bad.s", "");
    sandbox.fails("asm bad.s --into dot.cubin -o out.cubin", "bad.s:1:1: expected `.version`");
    sandbox.write("bad.s", ".version 1\n.target sm_80");
    sandbox.fails("asm bad.s --into dot.cubin -o out.cubin", "it has sm_52");
    sandbox.recubin("disasm dot.cubin --editable -o good.s", 0);
    sandbox.fails("asm good.s --into dot.cubin -o good.s", "it is the input");
    sandbox.fails("disasm dot.cubin --kernel cross", "no kernel matches");
    sandbox.fails("learn dot.cubin --nvdisasm ./missing -o table.txt", "cannot run ./missing");
}

#[test]
fn an_unknown_word_is_shown_as_such_and_survives_assembling() {
    let sandbox = Sandbox::new();
    let code = Cubin::parse(EXAMPLE).unwrap().kernels.remove(0).code.bytes;
    let mut damaged = EXAMPLE.to_vec();
    damaged[EXAMPLE.windows(code.len()).position(|window| window == code).unwrap() + 8..][..8].fill(0xff);
    sandbox.write("in.cubin", &damaged);
    let listed = sandbox.recubin("disasm in.cubin", 1);
    assert!(listed.stdout.contains("/*0008*/                   UNKNOWN ;") && listed.stderr.ends_with("words: 1\n"));
    sandbox.recubin("disasm in.cubin --editable -o in.s", 1);
    sandbox.recubin("asm in.s --into in.cubin -o out.cubin", 0);
    assert_eq!(sandbox.read("out.cubin"), damaged);
}

#[test]
fn json_has_the_parts_of_each_instruction() {
    let sandbox = Sandbox::new();
    sandbox.recubin("disasm dot.cubin --json -o out.json", 0);
    let json = sandbox.json("out.json");
    let first = &json["images"][0]["functions"][0]["instructions"][0];
    assert_eq!((&json["images"][0]["arch"], &first["text"]), (&"sm_52".into(), &"MOV R1, c[0x0][0x20]".into()));
    assert_eq!((&first["operands"][1]["kind"], &first["operands"][1]["offset"]), (&"constant".into(), &32.into()));
    assert_eq!(first["control"]["stall"], 6);
}

#[test]
fn the_graph_follows_branches_and_the_reconvergence_stack() {
    let sandbox = Sandbox::new();
    let code = "SSY `(join)\n@P0 BRA `(else)\nSYNC\nelse: SYNC\njoin: @P1 BRA `(join)\nEXIT";
    sandbox.write("in.s", format!(".version 1\n.target sm_52\n.function dot\n{code}"));
    sandbox.recubin("asm in.s --into dot.cubin -o in.cubin", 0);
    let graph = sandbox.recubin("disasm in.cubin --dot", 0).stdout;
    let edges: Vec<_> =
        graph.lines().filter(|line| line.contains("->")).map(|line| line[4..20].replace("L_00", "")).collect();
    assert_eq!(edges, ["08 -> 18", "08 -> 28", "18 -> 30", "28 -> 30", "30 -> 38", "30 -> 30"]);
}

#[test]
fn a_closed_pipe_ends_the_listing_quietly() {
    let sandbox = Sandbox::new();
    let module = recubin::binary::fatbin::Builder::default().cubin("sm_52".parse().unwrap(), EXAMPLE).finish();
    sandbox.write("many.fatbin", module.repeat(500));
    let mut command = Command::new(env!("CARGO_BIN_EXE_recubin"));
    command.arg("disasm").arg(sandbox.path("many.fatbin")).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    let ended = child.wait_with_output().unwrap();
    assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
}
