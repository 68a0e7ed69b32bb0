//! `run` as a user meets it, and what the CPU device says of kernels that go wrong.

use crate::program::Sandbox;

const DOT: &str = "run dot.cubin --device cpu --grid 3 --block 128";

pub fn with_vectors() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_floats("x.npy", &(0..1000_u16).map(f32::from).collect::<Vec<_>>());
    sandbox.write_floats("y.npy", &[2.0; 1000]);
    sandbox
}

#[test]
fn buffers_come_from_and_go_to_npy_files() {
    let sandbox = with_vectors();
    sandbox.recubin(&format!("{DOT} in:x.npy in:y.npy out:sum.npy:f32x1 i32:1000"), 0);
    assert_eq!(sandbox.array::<f32>("sum.npy"), [999_000.0]);
    let timed = sandbox.recubin(&format!("{DOT} --time 3 in:x.npy in:y.npy inout:sum.npy u32:0xa"), 0);
    assert_eq!(sandbox.array::<f32>("sum.npy"), [999_090.0]);
    assert!(timed.stderr.ends_with(" ms on the CPU, the median of 3 runs\n"), "{timed:#?}");

    sandbox.recubin("lift dot.cubin -o dot.ll", 0);
    sandbox.recubin("run dot.ll --device cpu --grid 600 --block 128 in:y.npy in:y.npy out:sum.npy:f32x2x1 i32:7", 0);
    assert_eq!(sandbox.array::<f32>("sum.npy"), [28.0, 0.0]);
}

#[test]
fn a_launch_that_cannot_be_is_explained() {
    let sandbox = with_vectors();
    sandbox.write("short.npy", &sandbox.read("x.npy")[..200]);
    let expected = "but dot has 4 parameters, of 8, 8, 8, 4 bytes";
    sandbox.fails(&format!("{DOT} in:x.npy in:y.npy out:z.npy:f32x1"), &format!("3 arguments were given, {expected}"));
    sandbox.fails(&format!("{DOT} in:x.npy in:y.npy out:z.npy:f32x1 u64:5"), &format!("4 has 8 bytes, {expected}"));
    sandbox.fails(&format!("{DOT} in:short.npy in:y.npy out:z.npy:f32x1 i32:5"), "not what its shape and type need");
    sandbox.fails(&format!("{DOT} in:dot.cubin in:y.npy out:z.npy:f32x1 i32:5"), "not a .npy file");
    sandbox.fails(&format!("{DOT} in:x.npy out:z.npy:f32x1 out:./z.npy:f32x1 i32:5"), "two arguments");
    sandbox.fails(&format!("{DOT} 5"), "write it like i32:5");
    sandbox.fails(&format!("{DOT} --shared 999999 in:x.npy in:y.npy out:z.npy:f32x1 i32:5"), "shared memory");
    sandbox.fails("run dot.cubin --grid 0 --block 1", "a grid has");
    sandbox.fails("run dot.cubin --grid 1 --block 64,32", "at most 1024");
    sandbox.compile("many.cubin", include_str!("faults.cu"), 80);
    sandbox.fails("run many.cubin --device cpu --grid 1 --block 1", "pick one with --kernel");
}

/// The instruction that `disasm` shows at the address in a message.
fn blamed(sandbox: &Sandbox, kernel: &str, message: &str) -> String {
    let address = &message.split_once(", at 0x").expect(message).1[..4];
    let listing = sandbox.recubin(&format!("disasm in.cubin --kernel {kernel}"), 0).stdout;
    listing.lines().find(|line| line.contains(&format!("/*{address}*/"))).expect(address).to_owned()
}

#[test]
fn a_fault_names_the_thread_and_the_instruction() {
    let faults = [
        ("overrun", "i32:65536", "block 1024,0,0, thread 0,0,0", "out-of-bounds write of 4 bytes", "STG"),
        ("underrun", "i32:-1", "block 0,0,0, thread 0,0,0", "out-of-bounds read", "LDG"),
        ("wild", "u64:0xdead0", "block 1,0,0, thread 6,0,0", "read of 4 bytes at address 0xdead0", "LDG"),
        ("misaligned", "i32:2", "block 0,0,0, thread 33,0,0", "misaligned write", "STG"),
        ("shared_overrun", "i32:2", "block 0,0,0, thread 32,0,0", "write of 4 bytes at shared offset 256", "STS"),
        ("local_overrun", "i32:1000", "block 0,0,0, thread 5,0,0", "at local offset 4000", "STL"),
        ("overrun_in_a_loop", "i32:65600", "block 0,0,0, thread 9,0,0", "out-of-bounds read of 4 bytes", "LDG"),
        ("overrun_in_strides", "i32:65536", "block 0,0,0, thread 0,0,0", "out-of-bounds write of 4 bytes", "STG"),
        ("traps", "i32:130", "block 2,0,0, thread 2,0,0", "trap", "BPT"),
        ("barriers_apart", "i32:32", "block 0,0,0, thread 0,0,0", "deadlock", "BAR"),
        ("waits_in_vain", "i32:3", "block ", "deadlock", "BRA"),
        ("never_ends", "u32:2 --timeout 0.1", "block ", "timeout", ""),
    ];
    let sandbox = Sandbox::new();
    for sm in [52, 80] {
        sandbox.compile("in.cubin", include_str!("faults.cu"), sm);
        // The larger launch gets specialised code, in which a wrong proof would hide the fault.
        for (blocks, skipped) in [(3, 1), (1025, 0)] {
            for (kernel, argument, place, what, opcode) in &faults[skipped..] {
                let launch = format!("--device cpu --grid {blocks} --block 64 out:z.npy:i32x65536 {argument}");
                let message = sandbox.recubin(&format!("run in.cubin --kernel {kernel} {launch}"), 1).stderr;
                assert!(message.starts_with(&format!("error: kernel {kernel}, {place}")), "sm_{sm}: {message}");
                assert!(
                    message.contains(what) && blamed(&sandbox, kernel, &message).contains(opcode),
                    "sm_{sm}: {message}"
                );
            }
        }
    }
    assert_eq!(sandbox.list(""), ["dot.cubin", "in.cubin"]);
}

#[test]
fn waiting_that_ends_is_no_deadlock() {
    let sandbox = Sandbox::new();
    sandbox.compile("in.cubin", include_str!("faults.cu"), 80);
    for threads in [1, 3] {
        let run = format!("run in.cubin --device cpu -j {threads} --grid 40 --block 64 out:z.npy:u32x2 --kernel");
        sandbox.recubin(&format!("{run} grid_barrier u32:40"), 0);
        assert_eq!(sandbox.array::<u32>("z.npy"), [40, 40]);
        sandbox.recubin(&format!("{run} counts_in_memory u32:5000"), 0);
        assert_eq!(sandbox.array::<u32>("z.npy"), [5001, 0]);
        assert!(sandbox.recubin(&format!("{run} grid_barrier u32:41"), 1).stderr.contains("deadlock"));
    }
}

#[test]
fn kernels_recurse_allocate_print_and_assert() {
    let sandbox = Sandbox::new();
    let source = r#"
        __device__ __noinline__ int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
        // Threads wait for each other at every level.
        __device__ __noinline__ int levels(int n) {
          if (n == 0) return 0;
          int below = levels(n - 1);
          return 2 * below + __syncthreads_count(threadIdx.x < n + below % 3);
        }
        extern "C" __global__ void k(int* out, int depth) {
          int* volatile cell = (int*)malloc(4);
          *cell = fibonacci(threadIdx.x + 8);
          assert(depth != 0);
          out[threadIdx.x] = *cell + 1000 * levels(depth);
          if (threadIdx.x == 3) printf("%d of %s", *cell, "four");
          free(cell);
        }"#;
    for sm in [52, 80] {
        sandbox.compile("in.cubin", source, sm);
        let run = |depth, status| {
            sandbox
                .recubin(&format!("run in.cubin --device cpu --grid 1 --block 4 out:z.npy:i32x4 i32:{depth}"), status)
        };
        assert_eq!(run(3, 0).stdout, "89 of four");
        assert_eq!(sandbox.array::<i32>("z.npy"), [14021, 14034, 14055, 14089]);
        assert!(run(0, 1).stderr.ends_with("assertion failed: kernels.cu:12: depth != 0\n"));
        assert!(run(-1, 1).stderr.contains("at local offset"));
    }
}

#[test]
fn supplied_ir_prints_and_is_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "in.ll",
        r#"@format = private addrspace(1) constant [10 x i8] c"%d: %.1f\0A\00"
           declare i32 @vprintf(ptr, ptr)
           define ptx_kernel void @greet(double %x) {
             %arguments = alloca { i32, double }
             %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
             store i32 %thread, ptr %arguments
             %second = getelementptr i8, ptr %arguments, i64 8
             store double %x, ptr %second
             call i32 @vprintf(ptr addrspacecast (ptr addrspace(1) @format to ptr), ptr %arguments)
             ret void
           }
           define ptx_kernel void @opaque() { call void asm sideeffect "brkpt;", ""()  ret void }"#,
    );
    let run = "run in.ll --device cpu --grid 1 --block 2 --kernel";
    assert_eq!(sandbox.recubin(&format!("{run} greet f64:2.5"), 0).stdout, "0: 2.5\n1: 2.5\n");
    assert!(sandbox.recubin(&format!("{run} opaque"), 1).stderr.contains("cannot run inline assembly"));
}
