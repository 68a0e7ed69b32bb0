//! `exec --profile`, `--probe` and `--check`.

use serde_json::json;

use super::programs::{with_driver_program, with_runtime_program};
use super::{CPU, PIPELINE, columns, on_gpu};

#[test]
fn a_profile_is_that_of_the_same_launch_by_hand() {
    let sandbox = with_runtime_program();
    let run =
        sandbox.recubin(&format!("{CPU} --profile --check --json run.json --html run.html ./program pipeline"), 0);
    assert!(
        run.stdout == PIPELINE && run.stderr.contains("3 of 3 launches") && run.stderr.contains("No findings"),
        "{run:#?}"
    );
    sandbox.write_floats("in.npy", &[0.0; 1000]);
    let launch = "--kernel sum --grid 8 --block 128 --shared 512 in:in.npy i32:1000";
    sandbox.recubin(&format!("profile kernels.fatbin --device cpu {launch} --json alone.json"), 0);
    let (report, alone) = (sandbox.json("run.json"), sandbox.json("alone.json"));
    assert_eq!(report["kernels"][1], alone["kernels"][0]);
    assert!(alone["kernels"][0]["metrics"]["thread_instructions"].as_u64() > Some(1024));
    // The checker sees variables too.
    let flows = columns(&report["dataflow"], &["from", "to", "buffers"]);
    assert!(flows.as_array().unwrap().contains(&json!(["sum", "tell", ["total"]])), "{flows}");
    assert!(sandbox.text("run.html").contains("BAR.SYNC"));
}

#[test]
fn check_knows_the_programs_allocations() {
    let sandbox = with_runtime_program();
    for (mode, kind, kernel) in [("overrun", "out-of-bounds", "scale"), ("unwritten", "uninitialized", "sum")] {
        sandbox.recubin(&format!("{CPU} --check --json run.json ./program {mode}"), 1);
        let findings = columns(&sandbox.json("run.json")["findings"], &["kind", "kernel", "buffer", "offset", "count"]);
        assert_eq!(findings, json!([[kind, kernel, "buffer 1", 3996, 1]]));
    }
    // What a kernel writes that is not checked is not taken for unwritten.
    let run = sandbox.recubin(&format!("{CPU} --check --kernel sum --kernel absent ./program pipeline"), 0);
    assert!(
        run.stdout == PIPELINE && run.stderr.contains("1 of 3 launches") && run.stderr.contains("matches \"absent\""),
        "{run:#?}"
    );
}

#[test]
fn twins_on_the_gpu_share_the_programs_variables_and_launches_are_sampled() {
    let mut sandbox = with_driver_program("");
    let run = sandbox.recubin(&on_gpu("--profile --metrics counts --every 3 --json run.json ./program"), 0);
    let report = sandbox.json("run.json");
    assert_eq!(
        (&*run.stdout, columns(&report["launches"], &["name", "instrumented"])),
        ("5998000\n", json!([["scale", 1], ["sum", 2]]))
    );
    sandbox.recubin(&format!("{CPU} --profile --metrics counts --max-launches 2 --json cpu.json ./program"), 0);
    assert_eq!(
        columns(&report["kernels"], &["name", "metrics"]),
        columns(&sandbox.json("cpu.json")["kernels"], &["name", "metrics"])
    );

    sandbox.set("UNWRITTEN", "1");
    sandbox.recubin(&on_gpu("--check --kernel scale --json run.json ./program"), 1);
    assert_eq!(columns(&sandbox.json("run.json")["findings"], &["kind", "offset"]), json!([["uninitialized", 3996]]));
}

#[test]
fn a_probe_counts_and_a_kernel_that_cannot_have_it_runs_as_it_is() {
    let sandbox = with_driver_program("");
    // A barrier has no address, and only `sum` has barriers.
    sandbox.write("probe.cu", "COUNTER(n, LAUNCH); BEFORE(store) { count(n); } BEFORE(barrier) { count(n, address); }");
    let run = sandbox.recubin(&format!("{CPU} --probe probe.cu --json run.json ./program"), 0);
    let report = sandbox.json("run.json");
    assert!(run.stdout == "5998000\n" && run.stderr.contains("sum ran as it is: "), "{run:#?}");
    assert_eq!(report["kernels"][0]["counters"]["n"]["total"], 1000);
    assert!(report["launches"][1]["not_instrumented"].as_str().unwrap().contains("asks for an access to memory"));
}
