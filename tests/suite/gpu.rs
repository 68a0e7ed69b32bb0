//! The GPU device, on a mock of the driver.

use crate::program::Sandbox;
use crate::run::with_vectors;

const LAUNCH: &str = "--grid 3 --block 128 in:x.npy in:y.npy out:z.npy:f32x1 i32:1000";

/// A machine with a GPU of this generation, or for 0 with a driver alone.
pub fn machine(sm: u32) -> Sandbox {
    let mut sandbox = with_vectors();
    sandbox.write("driver.c", include_str!("driver.c"));
    let built = sandbox.run("cc", "-shared -fPIC driver.c -o libcuda.so");
    assert_eq!(built.status, Some(0), "{built:#?}");
    sandbox.set("LD_LIBRARY_PATH", sandbox.path(""));
    sandbox.set("MOCK_SM", sm.to_string());
    sandbox
}

#[test]
fn an_image_is_ported_only_if_the_gpu_cannot_load_it() {
    for (sm, loaded) in [(53, "a cubin"), (50, ".target sm_50"), (90, ".target sm_90"), (130, ".target sm_121")] {
        let sandbox = machine(sm);
        let printed = sandbox.recubin(&format!("run dot.cubin --time 1 {LAUNCH}"), 0).stderr;
        assert_eq!(printed, format!("loads {loaded}\n1.5000 ms on Mock (sm_{sm}), the median of 1 runs\n"));
        assert_eq!(sandbox.array::<f32>("z.npy"), [999_000.0]);
    }
}

#[test]
fn without_a_gpu_the_default_is_the_cpu() {
    let sandbox = machine(0);
    assert!(sandbox.recubin(&format!("run dot.cubin --time 1 {LAUNCH}"), 0).stderr.contains(" on the CPU"));
    sandbox.fails(&format!("run dot.cubin --device gpu {LAUNCH}"), "there is no GPU: CUDA_ERROR_NO_DEVICE");
}

#[test]
fn a_fault_on_the_gpu_writes_nothing() {
    let sandbox = machine(52);
    let printed = sandbox.recubin(&format!("run dot.cubin {}", LAUNCH.replace("in:x.npy", "u64:0")), 1).stderr;
    assert!(printed.contains("dot failed on the GPU with CUDA_ERROR_ILLEGAL_ADDRESS"), "{printed}");
    assert!(!sandbox.path("z.npy").exists());
}

#[test]
fn verify_says_which_sides_ran_on_hardware() {
    let sandbox = machine(86);
    sandbox.recubin("port dot.cubin --to sm_80 -o port.cubin", 0);
    let basis = |files| sandbox.recubin(&format!("verify {files} {LAUNCH}"), 0).stdout;
    let mixed = "our own lifting, run on the CPU, for the original, and on hardware, Mock (sm_86), for the port.";
    assert!(basis("dot.cubin port.cubin").contains(mixed));
    assert!(basis("port.cubin port.cubin").contains("rests on hardware, Mock (sm_86), for both sides."));
}
