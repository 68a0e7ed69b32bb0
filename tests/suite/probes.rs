//! Probes that users write, the mechanism under them, and the IR of the probes that are built in.

use std::path::Path;

use recubin::instrument::{self, Flavour, Instrumented, Interrupt, Metric, Probe, Probes, Profiler};
use recubin::llvm::{Session, bitcode};
use recubin::{Argument, Cpu, CpuOptions, Launch, Program, Translator};
use recubin_kernels::{Case, Toolkit, suites};
use serde_json::{Value, json};

use crate::compiled::{self, Compiled, assert_none, for_generations, translator};
use crate::profile::{Bench, for_both, has};
use crate::program::Sandbox;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each probe's bitcode names the hash of the source that it was made from. `RECUBIN_BLESS=1` makes it again.
#[test]
fn built_in_probes_are_made_from_their_sources() {
    let folders = ["profile", "check"].map(|name| std::fs::read_dir(format!("{ROOT}/passes/{name}/probes")).unwrap());
    let paths = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    for path in paths.filter(|path| path.extension().is_some_and(|it| it == "cu")) {
        let source = Probe::HEADER.to_owned() + &std::fs::read_to_string(&path).unwrap();
        let fnv = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let (session, hash) = (Session::default(), format!("{:x}", source.bytes().fold(0xcbf2_9ce4_8422_2325, fnv)));
        let is_fresh = || {
            let built = std::fs::read(path.with_extension("bc")).unwrap_or_default();
            session.parse(&built).is_ok_and(|built| built.get_source_file_name().to_bytes() == hash.as_bytes())
        };
        if std::env::var_os("RECUBIN_BLESS").is_some() && !is_fresh() {
            let module = session.parse(&Probe::read(&path).unwrap().ir).unwrap();
            module.set_source_file_name(&hash);
            std::fs::write(path.with_extension("bc"), bitcode(&module)).unwrap();
        }
        assert!(is_fresh(), "{}: run with RECUBIN_BLESS=1", path.display());
    }
}

/// Copies one of the manual's probes, which must stand there as it is.
fn example(bench: &Bench, name: &str) -> String {
    let [source, manual] = [format!("examples/probes/{name}.cu"), "docs/probes.md".into()]
        .map(|path| std::fs::read_to_string(Path::new(ROOT).join(path)).unwrap());
    assert!(manual.contains(&source) && source.lines().count() < 30, "{name}");
    bench.sandbox.write("probe.cu", source);
    "--metrics counts --probe probe.cu".into()
}

#[test]
fn the_nan_finder_names_the_instruction_and_the_threads() {
    for_both(|bench| {
        let infinite = (0..32).map(|lane| if lane % 10 == 0 { f32::INFINITY } else { 1.0 });
        bench.sandbox.write_floats("x.npy", &infinite.collect::<Vec<_>>());
        let launch = format!("{} --grid 1 --block 32 in:x.npy out:z.npy:f32x32", example(bench, "nans"));
        let profile = bench.profile("differences", &launch);
        let [difference, product] = ["FADD", "FMUL"].map(|opcode| profile.address(profile.find(opcode)[0]));
        let rows = profile.json["counters"]["nans"]["rows"].as_array().unwrap().iter();
        let rows: Value = rows.map(|row| json!([row["address"], row["values"]])).collect();
        assert_eq!(rows, json!([[difference, [4]], [product, [4]]]));
        let entries = profile.json["logs"]["first_nan"]["entries"].as_array().unwrap().iter();
        let entries: Value = entries.map(|entry| json!([entry["thread"], entry["address"]])).collect();
        assert_eq!(entries, json!([0, 10, 20, 30].map(|thread| [thread, difference])));
    });
}

#[test]
fn the_memory_trace_is_whole_or_says_what_it_lacks() {
    for_both(|bench| {
        let launch = format!("{} --grid 20 --block 32 in:x.npy out:z.npy:f32x600 i32:600", example(bench, "trace"));
        let log = bench.profile("guarded", &launch).json["logs"]["accesses"].take();
        has(&log, &json!({"fields": ["address", "size", "value"], "lost": 0}));
        let entries = log["entries"].as_array().unwrap();
        assert_eq!(entries.len(), 1200);
        for (index, entry) in entries.iter().enumerate() {
            let (i, start) = (index as u64 / 2, entries[index % 2]["values"][0].as_u64().unwrap());
            let value = ((i + index as u64 % 2) as f32).to_bits();
            has(entry, &json!({"block": i / 32, "thread": i % 32, "values": [start + 4 * i, 4, value]}));
        }
        let cut = bench.profile("guarded", &format!("--log-size 1000 {launch}")).json;
        assert_eq!(
            (cut["logs"]["accesses"]["entries"].as_array().unwrap().len(), &cut["logs"]["accesses"]["lost"]),
            (1000, &json!(200))
        );
        assert!(cut["notes"][0].as_str().unwrap().contains("lacks 200 entries"));
    });
}

#[test]
fn the_value_profile_counts_bits_and_uniform_loads() {
    for_both(|bench| {
        bench.sandbox.write_floats("x.npy", &(0..64).map(f32::from_bits).collect::<Vec<_>>());
        let launch = format!("{} --grid 1 --block 64 in:x.npy out:z.npy:f32x64", example(bench, "values"));
        let counters = bench.profile("differences", &launch).json["counters"].take();
        let rows = counters["bits"]["rows"].as_array().unwrap().iter();
        let mut rows: Vec<Vec<u64>> = rows.map(|row| serde_json::from_value(row["values"].clone()).unwrap()).collect();
        rows.sort();
        assert_eq!([&rows[0][..8], &rows[1][..8]], [[1, 1, 2, 4, 8, 16, 32, 0], [64, 0, 0, 0, 0, 0, 0, 0]]);
        has(&counters["uniform"], &json!({"total": 2}));
    });
}

#[test]
fn hooks_run_at_every_kind_of_place_and_count_by_every_scope() {
    let probe =
        "COUNTER(places, LAUNCH, 6);\r\nCOUNTER(blocks, BLOCK); COUNTER(warps, WARP); COUNTER(threads, THREAD, 2);\r\n
        KERNEL_ENTRY { count(places, 1, 0); count(blocks); kept[0] = thread_number(); }
        KERNEL_EXIT { count(places, 1, 1); count(threads, kept[0] + 1); count(threads, 1, 2); }
        BLOCK_ENTRY { count(places, 1, 2); }
        BLOCK_EXIT { count(places, 1, 3); }
        ISSUE(predicated, exit) { count(places, predicate, 4); }
        BEFORE(fadd | STG, !load) { count(places, 1, 5); if (leads(lanes)) count(warps, population(lanes)); }";
    for_both(|bench| {
        bench.sandbox.write("probe.cu", probe);
        let launch = "--probe probe.cu --grid 2 --block 48 in:x.npy out:z.npy:f32x70 i32:70";
        let counters = bench.profile("guarded", launch).json["counters"].take();
        let values = |name: &str| {
            counters[name]["rows"].as_array().unwrap().iter().map(|row| row["values"].clone()).collect::<Value>()
        };
        assert_eq!(values("places"), json!([[96, 96, 166, 166, 26, 140]]));
        assert_eq!((values("blocks"), values("warps")), (json!([[48], [48]]), json!([[64], [32], [44]])));
        assert_eq!(
            (values("threads"), &counters["threads"]["lost"]),
            ((1..=96).map(|it| json!([it, 0])).collect(), &json!(96))
        );
    });
}

#[test]
fn a_faulty_probe_gets_a_clear_error() {
    let sandbox = Sandbox::new();
    let port = |source: &str, name: &str, status| {
        sandbox.write(name, source);
        let printed =
            sandbox.recubin(&format!("port dot.cubin --to sm_80 -o out.ptx --no-cache --probe {name}"), status).stderr;
        assert!(!sandbox.path("out.ptx").exists());
        printed
    };
    let faults = [
        ("BEFORE(load) { nonsense; }", "p.cu", 2, "p.cu:1:16: error: use of undeclared identifier 'nonsense'"),
        ("COUNTER(n, SITE); BEFORE(lod) { count(n); }", "p.cu", 2, "\"lod\" is no class, space, opcode or address"),
        ("COUNTER(n, GRID); BLOCK_ENTRY { count(n); }", "p.cu", 2, "\"GRID\" is not LAUNCH, SITE"),
        (
            "COUNTER(n, SITE); BLOCK_ENTRY { count(n, size); }",
            "p.cu",
            2,
            "asks for `size`, which only a hook at an instruction",
        ),
        ("COUNTER(n, SITE); AFTER(branch) { count(n); }", "p.cu", 2, "nothing runs right after a branch"),
        (
            "COUNTER(n, SITE); AFTER(float) { count(n, address); }",
            "p.cu",
            1,
            "after(float) of p.cu asks for an access to memory",
        ),
        (
            "COUNTER(n, SITE); BEFORE(load) { count(n, value); }",
            "p.cu",
            1,
            "asks for a value, which the instruction lacks there",
        ),
        ("", "p.cu", 2, "it has no hook"),
        (
            "define void @\"before()\"(i32 %address) { store i32 %address, ptr null\n ret void }",
            "p.ll",
            2,
            "take `address` as i64",
        ),
        ("define", "p.ll", 2, "not valid LLVM IR"),
    ];
    for (source, name, status, message) in faults {
        let printed = port(source, name, status);
        assert!(printed.contains(message), "{source}: {printed}");
    }
    sandbox.fails("lift dot.cubin --probe missing.cu", "missing.cu: it cannot be read");
}

#[test]
fn lifted_and_ported_code_keeps_its_probes() {
    let sandbox = crate::run::with_vectors();
    sandbox.write(
        "p.cu",
        "COUNTER(n, SITE); LOG(l, WARP); BEFORE(atomic) { count(n); record(l); printf(\"%g\\n\", as_f32(value)); }",
    );
    sandbox.recubin("lift dot.cubin --probe p.cu -o dot.ll", 0);
    sandbox.recubin("port dot.cubin --probe p.cu --to sm_90 -o new.cubin --no-cache", 0);
    for file in ["dot.ll", "new.cubin"] {
        let ran = sandbox.recubin(
            &format!("run {file} --device cpu --grid 1 --block 128 in:x.npy in:y.npy out:z.npy:f32x1 i32:4"),
            0,
        );
        assert_eq!((&*ran.stdout, sandbox.array::<f32>("z.npy")), ("12\n", vec![12.0]), "{file}");
    }
}

/// A GPU's way to the host, too, with more messages than its ring has slots.
#[test]
fn threads_resume_with_the_hosts_answers() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "p.cu",
        "INTERRUPT(half); LOG(halves, THREAD, half); KERNEL_EXIT { record(halves, interrupt(half, thread_number())); }",
    );
    let (probe, mut cubin) = (
        Probe::read(&sandbox.path("p.cu")).unwrap(),
        Compiled::from_cuda(Toolkit::NEW, include_str!("profile.cu"), 80).cubin,
    );
    cubin.kernels.retain(|kernel| kernel.name == "guarded");
    for (flavour, blocks) in [(Flavour::Cpu, 3), (Flavour::Portable, 9)] {
        let probes = Some(Probes::new(std::slice::from_ref(&probe), flavour).unwrap().into());
        let mut cpu = Cpu::new(CpuOptions { cores: 1, ..CpuOptions::default() });
        let (module, program) = instrument::load(&mut cpu, &Translator { probes, ..translator() }, &cubin).unwrap();
        let mut half = |call: Interrupt<'_>| {
            if (call.name, &*call.site.opcode) == ("half", "EXIT") { call.arguments[0] / 2 } else { 0 }
        };
        let mut arguments = [0_u64.into(), 0_u64.into(), Argument::from(0)];
        let observed = program.with_parameters(&mut cpu, "guarded", &mut arguments, |cpu, parameters, _| {
            Ok(module.launch(cpu, "guarded", Launch::linear(blocks, 1024), parameters, &mut half)?)
        });
        let halves = observed.unwrap().logs["halves"].entries.iter().map(|entry| entry.values[0]).collect::<Vec<_>>();
        assert!(halves.into_iter().eq((0..u64::from(blocks) * 1024).map(|thread| thread / 2)), "{flavour:?}");
    }
}

for_generations! { results_stay_and_both_ways_to_count_agree: profiled_sm_52 = NEW 52, profiled_sm_80 = NEW 80 }

pub fn with_probes(probes: Probes) -> Translator<'static> {
    Translator { probes: Some(probes.into()), ..Translator::default() }
}

/// One kernel on a CPU device of its own.
pub fn instrumented(translator: &Translator<'_>, compiled: &Compiled, kernel: &str) -> (Cpu, Instrumented, Program) {
    let (mut cpu, mut cubin) = (Cpu::default(), compiled.cubin.clone());
    cubin.kernels.retain(|it| it.name == kernel);
    let (module, program) = instrument::load(&mut cpu, translator, &cubin).unwrap();
    (cpu, module, program)
}

/// Calls `test` for the cases of these files of kernels, or with `RECUBIN_ALL_SUITES=1` for those of all.
pub fn for_cases(toolkit: Toolkit, sm: u32, files: &[&str], mut test: impl FnMut(&Compiled, &Case)) {
    let is_wanted = |name| std::env::var_os("RECUBIN_ALL_SUITES").is_some() || files.contains(&name);
    for suite in suites().into_iter().filter(|suite| suite.since <= sm && is_wanted(suite.name)) {
        let compiled = Compiled::from_cuda(toolkit, suite.source, sm);
        suite
            .cases(sm)
            .iter()
            .filter(|case| compiled.cubin.kernel(&case.kernel).is_some())
            // One of the limits in `docs/probes.md`.
            .filter(|case| case.kernel != "barriers_that_pair_across_loops")
            .for_each(|case| test(&compiled, case));
    }
}

/// The CPU device counts warps without ballots where it can, and a GPU never does.
fn results_stay_and_both_ways_to_count_agree(toolkit: Toolkit, sm: u32) {
    let metrics = if std::env::var_os("RECUBIN_ALL_SUITES").is_some() { &Metric::EXACT[..5] } else { &[Metric::Idle] };
    let ways = [(&[][..], Flavour::Cpu), (metrics, Flavour::Portable)];
    let (ways, mut failures) =
        (ways.map(|(metrics, it)| with_probes(Metric::probes(metrics, &[], it).unwrap())), Vec::new());
    for_cases(toolkit, sm, &["control"], |compiled, case| {
        // A block that counts its turns while it polls for a later one is beyond the CPU device.
        if case.kernel == "across_the_grid" {
            return;
        }
        let [tallied, balloted] = ways.each_ref().map(|translator| {
            let (mut cpu, module, program) = instrumented(translator, compiled, &case.kernel);
            let (mut profiler, (shape, mut arguments)) = (Profiler::default(), compiled::launch_of(case));
            let launched = program.with_parameters(&mut cpu, &case.kernel, &mut arguments, |cpu, parameters, _| {
                Ok(profiler.launch(cpu, &module, &case.kernel, shape, parameters)?)
            });
            launched.map_err(|error| error.to_string()).and_then(|_| case.check(&compiled::buffers(arguments)))?;
            let kernel = profiler.report("").kernels.remove(0);
            // How often a thread tries depends on the schedule.
            let waits = kernel.sites.iter().any(|site| ["YIELD", "ATOM"].iter().any(|it| site.opcode.starts_with(it)));
            Ok::<Vec<_>, String>(kernel.blocks.iter().filter(|_| !waits).map(|it| (it.threads, it.warps)).collect())
        });
        if tallied.is_err() || tallied != balloted {
            failures.push(format!("{} -k {}: {tallied:?} against {balloted:?}", compiled.path.display(), case.kernel));
        }
    });
    assert_none(&failures);
}
