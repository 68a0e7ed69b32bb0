//! `check`: the planted bugs, their twins, the record, and the questions that it answers.

use recubin::instrument::check::{Buffer, Checker, Kind, Report};
use recubin::instrument::{self, Flavour, marks::Class};
use recubin::{Device, Launch, Translator};
use recubin_kernels::{Case, Toolkit, bugs};
use serde_json::{Value, json};

use crate::compiled::{self, Compiled, assert_none, for_generations};
use crate::probes::{for_cases, instrumented, with_probes};
use crate::profile::{has, listing};
use crate::program::Sandbox;

/// The report of a launch on the CPU device, and its buffers. The one at `uninitialised` starts so.
fn run(
    translator: &Translator<'_>,
    compiled: &Compiled,
    case: &Case,
    uninitialised: Option<usize>,
) -> (Report, Vec<Vec<u8>>) {
    let (mut cpu, module, program) = instrumented(translator, compiled, &case.kernel);
    let (mut checker, (launch, mut arguments)) = (Checker::default(), compiled::launch_of(case));
    let launched = program.with_parameters(&mut cpu, &case.kernel, &mut arguments, |cpu, parameters, addresses| {
        checker = recubin_costs::checker(case, addresses, uninitialised);
        Ok(checker.launch(cpu, &module, &case.kernel, launch, parameters)?)
    });
    let report = checker.finish().unwrap();
    assert!(launched.is_ok() || !report.is_clean(), "{}: {:?}", case.kernel, launched.err());
    (report, compiled::buffers(arguments))
}

fn checking(flavour: Flavour) -> Translator<'static> {
    with_probes(Checker::probes(&[], flavour).unwrap())
}

pub fn with_lines(source: &str, sm: u32) -> Compiled {
    Compiled::from_cuda(Toolkit::LINES, source, sm)
}

for_generations! { planted_bugs_are_found_and_their_twins_are_clean: bugs_sm_52 = NEW 52, bugs_sm_80 = NEW 80 }
for_generations! { the_suite_is_clean: clean_sm_52 = NEW 52, clean_sm_80 = NEW 80 }

fn planted_bugs_are_found_and_their_twins_are_clean(_: Toolkit, sm: u32) {
    let (compiled, mut failures) = (with_lines(bugs::SOURCE, sm), Vec::new());
    let translator = checking(Flavour::Cpu);
    assert!(bugs::bugs().len() >= 30 && bugs::bugs().len() == bugs::SOURCE.matches("\nPLANT(").count());
    for bug in bugs::bugs().into_iter().filter(|bug| compiled.cubin.kernel(bug.kernel).is_some()) {
        let [buggy, fixed] = [bug.kernel, &format!("{}_fixed", bug.kernel)]
            .map(|kernel| run(&translator, &compiled, &bugs::launch(kernel), Some(bugs::OUTPUT)).0);
        let is_right = |finding: &instrument::check::Finding| {
            let is_place = |at: &instrument::check::Instruction| {
                bug.opcode.split('|').any(|it| at.instruction.contains(it))
                    && at.line.as_ref().is_some_and(|line| line.number == bug.line)
            };
            (finding.kind.name(), finding.space.map(|space| space.name())) == (bug.kind, bug.space)
                && (is_place(&finding.at) || finding.other.as_ref().is_some_and(is_place))
        };
        let is_found = !buggy.findings.is_empty() && buggy.findings.iter().all(is_right);
        if !if sm >= bug.since { is_found } else { buggy.is_clean() } {
            failures.push(format!("{bug:?}: {buggy}"));
        }
        failures.extend((!fixed.is_clean()).then(|| format!("{}, fixed: {fixed}", bug.kernel)));
    }
    assert_none(&failures);
}

fn the_suite_is_clean(toolkit: Toolkit, sm: u32) {
    let (translator, mut failures) = (checking(Flavour::Cpu), Vec::new());
    for_cases(toolkit, sm, &["warp", "independent", "launch"], |compiled, case| {
        let (report, buffers) = run(&translator, compiled, case, None);
        // That kernel is there to show that a port does what the hardware does with such a barrier.
        let expected = if case.kernel == "lockstep_partial_barrier" { &[Kind::Barrier][..] } else { &[] };
        let is_right = report.ran_unchanged() && report.findings.iter().map(|it| &it.kind).eq(expected);
        let problem = (!is_right).then(|| report.to_string()).or(case.check(&buffers).err());
        failures.extend(problem.map(|problem| format!("{} -k {}: {problem}", compiled.path.display(), case.kernel)));
    });
    assert_none(&failures);
}

/// The code and the ring that a GPU uses, with two blocks at once.
#[test]
fn events_that_come_through_the_ring_give_the_same_findings() {
    let mut compiled = with_lines(bugs::SOURCE, 80);
    let kernels = ["tile_reused_too_soon", "last_block_without_fence", "own_assertion"];
    compiled.cubin.kernels.retain(|kernel| kernels.iter().any(|name| kernel.name.starts_with(name)));
    let ways = [Flavour::Cpu, Flavour::Portable].map(checking);
    for kernel in &compiled.cubin.kernels {
        let [direct, ringed] = ways.each_ref().map(|way| {
            let report = run(way, &compiled, &bugs::launch(&kernel.name), Some(bugs::OUTPUT)).0;
            report.findings.iter().map(|finding| (finding.kind, finding.at.address)).collect::<Vec<_>>()
        });
        assert_eq!((ringed.is_empty(), &ringed), (kernel.name.ends_with("_fixed"), &direct), "{}", kernel.name);
    }
}

#[test]
fn what_is_written_and_allocated_lasts_from_launch_to_launch() {
    let compiled = Compiled::from_cuda(Toolkit::NEW, include_str!("profile.cu"), 80);
    let ((mut cpu, module, _), mut checker) =
        (instrumented(&checking(Flavour::Cpu), &compiled, "guarded"), Checker::default());
    let [a, b, c] = ["a", "b", "c"].map(|name| {
        let address = cpu.allocate(12_000).unwrap();
        checker.allocated(Buffer::new(address, 12_000, name));
        address
    });
    let mut launch = |checker: &mut Checker, from: u64, to: u64, count: u32| {
        let parameters = [&from.to_le_bytes()[..], &to.to_le_bytes(), &count.to_le_bytes()].concat();
        checker.launch(&mut cpu, &module, "guarded", Launch::linear(12, 256), &parameters).unwrap();
        checker.report().findings.iter().map(|it| (it.kind, it.buffer.clone(), it.count)).collect::<Vec<_>>()
    };
    checker.written(a, 10_000);
    assert_eq!(launch(&mut checker, a, b, 2500), []);
    checker.copied(c + 4, b, 11_000);
    assert_eq!(launch(&mut checker, c + 4, a, 2500), []);
    let unwritten = (Kind::Uninitialized, Some("c".to_owned()), 3);
    assert_eq!(launch(&mut checker, c, a, 2503), std::slice::from_ref(&unwritten));
    checker.freed(a);
    assert_eq!(
        launch(&mut checker, b, a, 7).iter().map(|it| (it.0, it.2)).collect::<Vec<_>>(),
        [(unwritten.0, 3), (Kind::OutOfBounds, 7)]
    );
    has(&json!(checker.report().launches[1]), &json!({"accesses": 5000, "reads": [c], "writes": [a]}));
}

/// In `holes`, all blocks but the first leave a byte and a word unwritten. In `crowd`, all read what one writes.
const SHORTCUTS: &str = r#"extern "C" __global__ void holes(int* out, int hole) {
      __shared__ unsigned char bytes[64];
      __shared__ int4 quads[16];
      int t = threadIdx.x;
      if (blockIdx.x == 0 || t != hole) bytes[t] = t, ((int*)quads)[t] = t;
      __syncthreads();
      int4 quad = quads[t % 16];
      out[blockIdx.x * 64 + t] = bytes[63 - t] + quad.x + quad.y + quad.z + quad.w;
    }
    extern "C" __global__ void crowd(int* out, int writer) {
      int found = out[0];
      __syncthreads();
      if (blockIdx.x == writer && threadIdx.x == 0) out[0] = 7;
      if (found == 12345) out[1] = 0;
    }"#;

/// The checker leaves out reads that can lead to no finding, unless it keeps a record.
#[test]
fn the_reads_that_are_left_out_change_no_finding_and_no_count() {
    const BLOCKS: u64 = 600;
    for (sm, records) in [(52, false), (80, false), (80, true)] {
        let compiled = Compiled::from_cuda(Toolkit::NEW, SHORTCUTS, sm);
        let found = |kernel, arguments: &[u32]| {
            let (mut cpu, module, _) = instrumented(&checking(Flavour::Cpu), &compiled, kernel);
            let sheltered = module.sites(kernel).unwrap().iter().filter(|it| it.is(Class::Sheltered));
            assert_eq!(sheltered.filter(|it| it.opcode == "LDS").count(), if kernel == "holes" { 2 } else { 0 });
            let out = cpu.allocate(256 * BLOCKS as usize).unwrap();
            let mut checker = Checker::new(&[], records.then(|| Box::new(std::io::sink()) as _));
            checker.allocated(Buffer::new(out, 256 * BLOCKS, "out"));
            checker.written(out, 4);
            for argument in arguments {
                let parameters = [&out.to_le_bytes()[..], &argument.to_le_bytes()].concat();
                checker.launch(&mut cpu, &module, kernel, Launch::linear(BLOCKS as u32, 64), &parameters).unwrap();
            }
            let report = checker.finish().unwrap();
            let mut counts: Vec<_> = report.findings.iter().map(|it| (it.kind, it.count)).collect();
            counts.sort();
            (counts, report.accesses)
        };
        // Four threads read the word. What the first launch wrote does not count in the second.
        let unwritten = [1, 4].map(|readers| (Kind::Uninitialized, readers * (BLOCKS - 1))).to_vec();
        assert_eq!(found("holes", &[64, 5]), (unwritten, 2 * 5 * 64 * BLOCKS - 2 * (BLOCKS - 1)));
        // The write races with the two reads that were kept, and with every later one.
        assert_eq!(found("crowd", &[590]), (vec![(Kind::Race, 2 + 9 * 64)], 64 * BLOCKS + 1));
    }
}

/// Thread 5 loads the wrong element. Its value reaches `z[41]` through threads 37 and 41.
pub const RELAY: &str = r#"extern "C" __global__ void relay(const float* x, float* z, int wrong) {
      __shared__ float first[64], second[64];
      int t = threadIdx.x;
      first[t] = 2 * x[t == wrong ? t + 100 : t];
      __syncthreads();
      second[t] = first[t ^ 32] + 1;
      __syncthreads();
      z[t] = second[(t + 60) % 64] * x[t];
    }"#;
pub const RELAY_LAUNCH: &str = "check in.cubin --device cpu --grid 1 --block 64 in:x.npy out:z.npy:f32x8x8 i32:5";

pub fn relay(sm: u32) -> Sandbox {
    let sandbox = crate::run::with_vectors();
    std::fs::copy(with_lines(RELAY, sm).path, sandbox.path("in.cubin")).unwrap();
    sandbox
}

#[test]
fn a_value_is_traced_back_from_the_record() {
    for sm in [52, 80] {
        let sandbox = relay(sm);
        assert_eq!(
            sandbox.recubin(&format!("{RELAY_LAUNCH} --record run.log"), 0).stdout,
            "No findings in 448 accesses.\n"
        );
        assert_eq!(sandbox.array::<f32>("z.npy")[41], 211.0 * 41.0);
        let answer = sandbox.recubin("check run.log --why z.npy[5,1]", 0).stdout;
        let expected = [
            "thread 41 of block 0 stores z.npy[41] = 8651.0 at",
            "from thread 41 of block 0 loads shared+",
            "because thread 37 of block 0 stores shared+",
            "from thread 37 of block 0 loads shared+",
            "because thread 5 of block 0 stores shared+",
            "from thread 5 of block 0 loads x.npy[105] = 105.0 at",
        ];
        let lines: Vec<_> = answer.lines().skip(1).filter(|line| !line.contains("x.npy[41] = 41.0")).collect();
        assert!(
            lines.len() == 6 && lines.iter().zip(expected).all(|(line, start)| line.trim().starts_with(start)),
            "{answer}"
        );
        assert!(lines[5].ends_with("(kernels.cu:4)"), "{answer}");
        assert!(sandbox.recubin("check run.log --why x.npy[3]", 0).stdout.ends_with("No thread wrote x.npy[3].\n"));
        assert!(sandbox.recubin("check run.log --why z.npy[64]", 2).stderr.contains("the buffers are x.npy, z.npy"));
    }
}

#[test]
fn a_record_survives_a_trap_and_damage_is_named() {
    let sandbox = crate::run::with_vectors();
    let source = r#"extern "C" __global__ void k(int* z) { z[threadIdx.x + 1] = 7; __syncthreads(); if (threadIdx.x == 3) __trap(); }"#;
    sandbox.compile("in.cubin", source, 80);
    let first = sandbox
        .recubin("check in.cubin --device cpu --grid 1 --block 8 out:z.npy:i32x8 --record run.log --json a.json", 1);
    assert!(
        first.stdout.contains("thread 7 of block 0 writes 4 bytes at z.npy[8], but z.npy has 32 bytes"),
        "{first:#?}"
    );
    let findings = sandbox.json("a.json")["findings"].take();
    let thread = |x| json!([{"block": [0, 0, 0], "thread": [x, 0, 0]}]);
    has(
        &findings[0],
        &json!({"kind": "out-of-bounds", "kernel": "k", "buffer": "z.npy", "offset": 32, "threads": thread(7)}),
    );
    has(&findings[1], &json!({"kind": "assert", "threads": thread(3)}));
    assert!(!sandbox.path("z.npy").exists());
    assert!(
        sandbox
            .recubin("check run.log --json b.json --why z.npy[2]", 1)
            .stdout
            .contains("thread 1 of block 0 stores z.npy[2] = 7")
    );
    assert_eq!(sandbox.json("a.json"), sandbox.json("b.json"));

    let record = sandbox.read("run.log");
    sandbox.write("cut.log", &record[..record.len() - 3]);
    assert!(sandbox.recubin("check cut.log", 1).stdout.contains("breaks off"));
    sandbox.write("new.log", [&record[..12], &[9], &record[13..]].concat());
    sandbox.fails("check new.log", "of version 9");
    sandbox.fails("check in.cubin", "--grid and --block are needed");
    for at in (16..record.len()).step_by(record.len() / 40) {
        sandbox.write("bad.log", [&record[..at], &[!record[at]], &record[at + 1..]].concat());
        let finished = sandbox.run(env!("CARGO_BIN_EXE_recubin"), "check bad.log --html page.html --why z.npy[2]");
        assert!(matches!(finished.status, Some(0..=2)), "byte {at}: {finished:#?}");
    }
}

#[test]
fn registers_are_asserted_and_watched() {
    for sm in [52, 80] {
        let sandbox = relay(sm);
        let (address, text) = listing(&sandbox, "relay").into_iter().find(|it| it.1.starts_with("STS")).unwrap();
        let stored = text.rsplit(' ').next().unwrap();
        let options = format!(
            "--assert {address:#x}:{stored}.f32==2*thread --watch {address:#X}:-{stored}.F32/2 --json out.json"
        );
        sandbox.recubin(&format!("{RELAY_LAUNCH} --assert kernels.cu:6:thread<<1<0x80&&!block {options}"), 1);
        let json = sandbox.json("out.json");
        assert_eq!(json["findings"].as_array().unwrap().len(), 1, "{json}");
        has(&json["findings"][0], &json!({"kind": "assert", "address": address, "count": 1}));
        assert!(json["findings"][0]["message"].as_str().unwrap().starts_with("thread 5 of block 0: "));
        let samples: Value = (0..64).map(|t| json!([t, -f64::from(if t == 5 { 105 } else { t })])).collect();
        has(&json["watches"][0], &json!({"count": 64, "least": -105, "samples": samples}));
    }
    let sandbox = relay(80);
    let faults = [
        ("0x4:R0", "no instruction at 0x4"),
        ("k.cu:4:R0", "no instruction"),
        ("0x0:R0+", "no register"),
        ("R0", "a place"),
        ("0x0:(R0", "not closed"),
    ];
    for (text, cause) in faults {
        sandbox.fails(&format!("{RELAY_LAUNCH} --watch {text}"), cause);
    }
}
