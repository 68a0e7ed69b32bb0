//! `profile` against figures that are worked out from each kernel's listing and its launch.

use serde_json::{Value, json};

use crate::program::Sandbox;

/// The kernels of `profile.cu` for one generation.
pub struct Bench {
    pub sandbox: Sandbox,
}

/// A kernel's profile, and its instructions as `disasm` prints them.
pub struct Profiled {
    pub json: Value,
    listing: Vec<(u64, String)>,
}

pub fn for_both(test: impl Fn(&Bench)) {
    for sm in [52, 80] {
        println!("sm_{sm}");
        let sandbox = Sandbox::new();
        sandbox.compile("in.cubin", include_str!("profile.cu"), sm);
        sandbox.write_floats("x.npy", &(0..1024_u16).map(f32::from).collect::<Vec<_>>());
        test(&Bench { sandbox });
    }
}

/// The instructions of a kernel, with their addresses.
pub fn listing(sandbox: &Sandbox, kernel: &str) -> Vec<(u64, String)> {
    let instruction = |line: &str| {
        let (address, rest) = line.trim().strip_prefix("/*")?.split_once("*/")?;
        let text = rest.split([';', '}']).next()?.split("/*").next()?.trim().trim_start_matches('{').trim();
        Some((u64::from_str_radix(address, 16).ok()?, text.to_owned()))
    };
    sandbox.recubin(&format!("disasm in.cubin --kernel {kernel}"), 0).stdout.lines().filter_map(instruction).collect()
}

impl Bench {
    pub fn profile(&self, kernel: &str, launch: &str) -> Profiled {
        self.sandbox.recubin(&format!("profile in.cubin --device cpu --json p.json --kernel {kernel} {launch}"), 0);
        let json = self.sandbox.json("p.json")["kernels"][0].take();
        assert_eq!(json["name"], kernel);
        Profiled { json, listing: listing(&self.sandbox, kernel) }
    }
}

impl Profiled {
    /// The indices of the instructions that have `part` in their text.
    pub fn find(&self, part: &str) -> Vec<usize> {
        (0..self.listing.len()).filter(|&index| self.listing[index].1.contains(part)).collect()
    }

    pub fn address(&self, index: usize) -> u64 {
        self.listing[index].0
    }

    /// The entry of a list, such as `blocks`, that is for an instruction or is the last before it.
    fn at(&self, list: &str, index: usize) -> &Value {
        let mut entries = self.json[list].as_array().unwrap().iter();
        entries.rfind(|entry| entry["address"].as_u64().unwrap() <= self.address(index)).unwrap()
    }

    #[track_caller]
    fn has(&self, expected: &Value) {
        has(&self.json["metrics"], expected);
    }
}

#[track_caller]
pub fn has(found: &Value, expected: &Value) {
    for (key, value) in expected.as_object().unwrap() {
        let is_close = found[key].as_f64().zip(value.as_f64()).is_some_and(|(x, y)| (x - y).abs() < 1e-12);
        assert!(is_close || found[key] == *value, "{key} is {}, not {value}, in {found}", found[key]);
    }
}

#[test]
fn an_early_exit_and_a_partial_warp_are_counted() {
    for_both(|bench| {
        // Each block has a warp of 32 and one of 16. The third warp of the four has 22 threads with work.
        let profile = bench.profile("guarded", "--grid 2 --block 48 in:x.npy out:z.npy:f32x70 i32:70");
        let [first, last] = profile.find("EXIT")[..] else { panic!("{:?}", profile.listing) };
        let (head, tail) = (first as u64 + 1, (last - first) as u64);
        let (threads, warps) = (96 * head + 70 * tail, 4 * head + 3 * tail);
        profile.has(&json!({
            "threads": 96, "warps": 4, "thread_instructions": threads, "warp_instructions": warps,
            "activity_factor": threads as f64 / (32 * warps) as f64,
            "conditional_branches": 4, "branch_divergence": 0.25, "warp_splits": 1, "barriers": 0,
            "idle_lanes": {"partial_warp": 32 * head + 16 * tail, "early_exit": 10 * tail, "indirect_call": 0, "control_flow": 0},
            "global_requests": 6, "global_bytes": 560, "global_sectors": 18, "memory_efficiency": 560.0 / 576.0,
        }));
        has(profile.at("blocks", last), &json!({"threads": 70, "warps": 3, "simt_efficiency": 70.0 / 96.0}));
        has(profile.at("branches", first), &json!({"threads": 96, "taken": 26, "warps": 4, "splits": 1}));
        let opcodes = profile.json["opcodes"].as_array().unwrap();
        let opcode = |name: &str| opcodes.iter().find(|it| it["opcode"] == name).unwrap();
        has(opcode("FADD"), &json!({"thread_instructions": 70, "warp_instructions": 3}));
        has(opcode("EXIT"), &json!({"thread_instructions": 166, "warp_instructions": 7}));

        let work = &profile.json["work"];
        let by = |busy: usize| (0..96).map(|i| (if i < busy { head + tail } else { head }) as f64).collect::<Vec<_>>();
        has(&work["by_thread"], &json!({"width": 48, "values": by(70)}));
        has(&work["by_warp"], &json!({"values": by(80)}));
        let paths = [(70, head + tail, 0), (26, head, 70)];
        has(
            work,
            &json!({"paths": paths.map(|(n, work, first)| json!({"threads": n, "instructions": work, "first_thread": first}))}),
        );
        let steps = |lanes: u32| json!([{"block": 0, "lanes": lanes}, {"block": 1, "lanes": lanes}]);
        assert_eq!(profile.json["trace"], json!([steps(u32::MAX), steps(0xffff)]));
        assert_eq!(bench.sandbox.array::<f32>("z.npy"), (1..=70_u8).map(f32::from).collect::<Vec<_>>());
    });
}

#[test]
fn loops_count_the_turns_of_threads_and_of_warps() {
    for_both(|bench| {
        for metrics in ["", "--metrics counts,branches ", "--metrics counts "] {
            let profile = bench.profile("loops", &format!("{metrics}--grid 3 --block 128 out:z.npy:i32x128"));
            let ([store, _], [barrier]) = (&profile.find("STG")[..], &profile.find("BAR.SYNC")[..]) else { panic!() };
            has(
                profile.at("blocks", *store),
                &json!({"threads": 96 * (1 + 2 + 3 + 4), "warps": 12 * 4, "simt_efficiency": 0.625}),
            );
            has(profile.at("blocks", *barrier), &json!({"threads": 384, "warps": 12}));
            has(profile.at("barriers", *barrier), &json!({"warps": 12}));
            if metrics.is_empty() {
                let (body, latch) =
                    (profile.at("blocks", *store), profile.find("BRA").into_iter().find(|at| at > store).unwrap());
                has(profile.at("branches", latch), &json!({"warps": 48, "splits": 36, "divergence": 0.75}));
                has(
                    &body["idle_lanes"],
                    &json!({"control_flow": 12 * (8 + 16 + 24) * body["instructions"].as_u64().unwrap()}),
                );
                // Each path has whole warps of threads, so no lane would be idle.
                let gain = 1.0 / profile.json["metrics"]["activity_factor"].as_f64().unwrap();
                has(&profile.json["work"], &json!({"distinct_paths": 4, "repacking_gain": gain}));
            }

            // No lane runs this store twice, but the warp runs it four times.
            let profile =
                bench.profile("quarters", &format!("{metrics}--grid 1 --block 64 out:z.npy:i32x64 i32:4 i32:1"));
            has(
                profile.at("blocks", profile.find("STG")[0]),
                &json!({"threads": 64, "warps": 8, "simt_efficiency": 0.25}),
            );
            profile.has(&json!({"barriers": 8}));
        }
    });
}

#[test]
fn strides_cost_sectors_and_bank_conflicts() {
    for_both(|bench| {
        for (stride, bytes, sectors) in [(0, 4, 1), (1, 128, 4), (2, 128, 8), (9, 128, 32)] {
            let profile =
                bench.profile("strided", &format!("--grid 1 --block 64 in:x.npy out:z.npy:f32x64 i32:{stride}"));
            let efficiency =
                |bytes: u32, sectors: u32| json!({"memory_efficiency": f64::from(bytes) / f64::from(32 * sectors)});
            has(profile.at("accesses", profile.find("LDG")[0]), &efficiency(bytes, sectors));
            profile.has(&efficiency(bytes + 128, sectors + 4));
        }
        // Each half of a warp has its pass for doubles.
        let strides = [
            ("banks", 0, 0),
            ("banks", 2, 1),
            ("banks", 3, 0),
            ("banks", 32, 31),
            ("wide_banks", 1, 0),
            ("wide_banks", 4, 6),
        ];
        for (kernel, stride, conflicts) in strides {
            let profile = bench.profile(kernel, &format!("--metrics memory --grid 1 --block 32 in:x.npy i32:{stride}"));
            has(
                profile.at("accesses", profile.find("LDS")[0]),
                &json!({"shared_requests": 1, "bank_conflicts": conflicts}),
            );
            profile.has(&json!({"shared_requests": 2, "bank_conflicts": conflicts}));
        }
    });
}

#[test]
fn lanes_in_another_callee_are_idle_by_the_call() {
    for_both(|bench| {
        let profile = bench.profile("pointers", "--grid 1 --block 32 in:x.npy");
        let [twice, square] = ["FADD", "FMUL"].map(|opcode| profile.at("blocks", profile.find(opcode)[0]));
        has(twice, &json!({"threads": 24, "warps": 1}));
        has(square, &json!({"threads": 8, "warps": 1}));
        let idle = 8 * twice["instructions"].as_u64().unwrap() + 24 * square["instructions"].as_u64().unwrap();
        // From sm_70 on a return joins no lanes, so both parts of the warp run the store and the exit.
        let idle = idle + if profile.find("PRET").is_empty() { 32 * 2 } else { 0 };
        has(&profile.json["metrics"]["idle_lanes"], &json!({"indirect_call": idle, "control_flow": 0}));
        profile.has(&json!({"divergent_branches": 1}));
    });
}

#[test]
fn timing_has_a_launch_of_its_own() {
    for_both(|bench| {
        let profile = bench.profile("differences", "-j 1 --metrics timing --grid 1 --block 32 in:x.npy inout:x.npy");
        assert_eq!((&profile.json["launches"], &profile.json["multiprocessors"]), (&json!(1), &json!([0])));
        assert!(profile.at("blocks", 0)["cycles"].as_u64().unwrap() > 0);
        assert_eq!(bench.sandbox.array::<f32>("x.npy")[..3], [0.0, 3.0, 6.0]);
    });
}

#[test]
fn the_summary_leads_with_the_worst_sites_and_needs_no_clang() {
    let mut sandbox = Sandbox::new();
    sandbox.compile("in.cubin", include_str!("profile.cu"), 80);
    sandbox.set("PATH", "");
    let launch =
        "profile in.cubin --device cpu -k strided --grid 1 --block 64 out:x.npy:f32x512 out:z.npy:f32x64 i32:8";
    let summary = sandbox.recubin(launch, 0).stdout;
    let lines: Vec<_> = summary.lines().collect();
    assert!(
        lines[1].contains("Hottest block") && lines[3].contains("Worst access") && lines[3].contains("LDG"),
        "{summary}"
    );
    assert!(lines[4].contains("12.5% of its bytes are used, in 32 sectors"), "{summary}");

    let piped = sandbox.recubin(&format!("{launch} --json -"), 0);
    assert_eq!(
        (serde_json::from_str::<Value>(&piped.stdout).unwrap()["version"].as_u64(), piped.stderr),
        (Some(1), summary)
    );
    sandbox.fails(&format!("{launch} --json z.npy"), "two arguments");
    assert!(sandbox.recubin(&launch.replace("i32:8", "i32:9 --json p.json"), 1).stderr.contains("out-of-bounds read"));
    assert!(!sandbox.path("p.json").exists());
}

/// A port drops the branch to a division's slow path, so lanes that would have taken it must stay in their group.
#[test]
fn lanes_stay_together_through_a_division_by_zero() {
    for sm in [52, 80] {
        let sandbox = crate::run::with_vectors();
        let source = r#"extern "C" __global__ void k(float* z) { z[threadIdx.x] = 1 / (3 / z[threadIdx.x]); }"#;
        sandbox.compile("in.cubin", source, sm);
        sandbox.recubin("profile in.cubin --device cpu --grid 1 --block 32 out:z.npy:f32x32 --json out.json", 0);
        assert_eq!(sandbox.json("out.json")["kernels"][0]["metrics"]["activity_factor"], 1.0);
    }
}
