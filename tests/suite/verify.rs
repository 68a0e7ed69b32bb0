//! `verify` passes true ports, and finds a change of one instruction.

use recubin_kernels::workloads;

use crate::program::Sandbox;
use crate::run::with_vectors;

const LAUNCH: &str = "--device cpu --grid 3 --block 128 in:x.npy in:y.npy out:z.npy:f32x1 i32:1000";

/// Assembles `port.ptx` into `changed.cubin`, with the first `from` in `kernel` replaced.
fn plant(sandbox: &Sandbox, kernel: &str, from: &str, to: &str) {
    let ptx = sandbox.text("port.ptx");
    let (before, after) = ptx.split_at(ptx.find(&format!(".entry {kernel}(")).unwrap());
    assert!(after.split_once("\n}").unwrap().0.contains(from), "{kernel} has no {from}");
    let changed = recubin_kernels::Toolkit::NEW.cubin(&(before.to_owned() + &after.replacen(from, to, 1)), 86).unwrap();
    std::fs::copy(changed, sandbox.path("changed.cubin")).unwrap();
}

#[test]
fn a_true_port_is_equal_in_every_form() {
    let sandbox = with_vectors();
    for (target, file) in [(86, "port.cubin"), (120, "port.ptx"), (120, "port.fatbin")] {
        sandbox.recubin(&format!("port dot.cubin --to sm_{target} -o {file}"), 0);
        for launch in ["", LAUNCH] {
            let printed = sandbox.recubin(format!("verify dot.cubin {file} {launch}").trim(), 0).stdout;
            assert!(
                printed.starts_with("equal        dot: ") && printed.contains("rests on our own lifting"),
                "{printed}"
            );
        }
    }
    assert!(!sandbox.path("z.npy").exists());
}

#[test]
fn a_given_launch_shows_the_first_difference() {
    let sandbox = with_vectors();
    sandbox.recubin("port dot.cubin --to sm_86 -o port.ptx", 0);
    plant(&sandbox, "dot", "add.rn.f32", "max.f32");
    let printed = sandbox.recubin(&format!("verify dot.cubin changed.cubin {LAUNCH}"), 1).stdout;
    let expected =
        "different    dot: at byte 0x0 (element 0) of out:z.npy:f32x1 the original leaves 0x4973e580 (999000.0)";
    assert!(printed.starts_with(expected), "{printed}");
}

#[test]
fn blind_launches_find_each_planted_change_and_nothing_else() {
    let sandbox = Sandbox::new();
    sandbox.compile("original.cubin", workloads::SOURCE, 50);
    sandbox.recubin("port original.cubin --to sm_86 -o port.ptx", 0);
    assert!(
        sandbox.recubin("verify original.cubin port.ptx", 0).stdout.contains("8 equal, 0 different, 0 inconclusive")
    );
    let changes = [
        ("saxpy", "mul.rn.f32", "mul.rz.f32"),
        ("stencil", "add.rn.f32", "sub.rn.f32"),
        ("grey", "150", "151"),
        ("gather", "%ntid.x", "%nctaid.x"),
        ("mandelbrot", "0f40800000", "0f40880000"),
        ("tiled_product", "fma.rn.f32", "fma.rm.f32"),
        ("reduction", "add.rn.f32", "min.f32"),
    ];
    for (kernel, from, to) in changes {
        plant(&sandbox, kernel, from, to);
        let printed =
            sandbox.recubin(&format!("verify original.cubin changed.cubin --json -k {kernel} -k matrix*"), 1).stdout;
        let results: serde_json::Value = serde_json::from_str(&printed).unwrap();
        assert_eq!(results["kernels"].as_array().unwrap().len(), 2);
        for finding in results["kernels"].as_array().unwrap() {
            assert_eq!(finding["status"], if finding["name"] == kernel { "different" } else { "equal" }, "{printed}");
        }
    }
}

/// The PTX oracle cannot see this, since it is ptxas that goes wrong.
#[test]
fn the_upper_half_of_a_product_survives_ptxas() {
    let sandbox = Sandbox::new();
    sandbox.write("in.ll", include_str!("upper_half.ll"));
    sandbox.recubin("port in.ll --to sm_86 -o port.cubin", 0);
    assert!(sandbox.recubin("verify in.ll port.cubin", 0).stdout.starts_with("equal"));
}

#[test]
fn what_cannot_be_compared_is_not_called_equal() {
    let sandbox = Sandbox::new();
    let source = r#"extern "C" __global__ void race(int* out) { *out = threadIdx.x; }
                    extern "C" __global__ void idle(int* out) {}"#;
    sandbox.compile("in.cubin", source, 80);
    let printed = sandbox.recubin("verify in.cubin in.cubin", 0).stdout;
    assert!(printed.contains("race: the original's result depends on the order of its threads"), "{printed}");
    assert!(
        printed.contains("idle: no launch changed memory") && printed.contains("0 equal, 0 different, 2 inconclusive")
    );
    assert!(sandbox.recubin("verify dot.cubin in.cubin", 1).stdout.contains("dot: the port has no such kernel"));
    sandbox.fails("verify dot.cubin in.cubin --device gpu", "a GPU cannot launch blind");
}
