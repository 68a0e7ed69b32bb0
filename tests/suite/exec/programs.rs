//! Builds the programs that `exec` is tested on.

use std::{fs, sync::LazyLock};

use recubin::binary::{Arch, fatbin::Builder};
use recubin_kernels::Toolkit;
use recubin_toolchain::locate;

use crate::program::Sandbox;

pub const SHARED: &str = " -cudart none -l:libcudart.so.13";

fn nvcc(sandbox: &Sandbox, arguments: &str) {
    let cuda = locate("cuda-13").unwrap();
    let built = sandbox.run(cuda.join("bin/nvcc"), &format!("-arch=sm_75 -L{}/lib {arguments}", cuda.display()));
    assert_eq!(built.status, Some(0), "{built:#?}");
}

/// Leaves `program`, for sm_75.
pub fn compile(sandbox: &Sandbox, source: &str, runtime: &str) {
    sandbox.write("program.cu", source);
    nvcc(sandbox, &format!("program.cu -o program{runtime}"));
}

/// `runtime.cu` as a program and as a fatbin, for sm_52 alone. The one nvcc that pip has cannot compile for that, so
/// its PTX goes through an older ptxas, and the result into its host code.
static RUNTIME: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    let sandbox = Sandbox::new();
    sandbox.write("program.cu", include_str!("runtime.cu"));
    nvcc(&sandbox, "program.cu --cuda --keep -o host.ii");
    let ptx =
        sandbox.text("program.ptx").replace(".version 9.0", ".version 8.8").replace(".target sm_75", ".target sm_52");
    let cubin = fs::read(Toolkit::NEW.cubin(&ptx, 52).unwrap()).unwrap();
    sandbox.write("kernels.fatbin", Builder::default().cubin(Arch::new(52), &cubin).finish());
    let host = sandbox.text("host.ii").replace("fatbinData:\\n\"", "fatbinData: .incbin \\\"kernels.fatbin\\\"\\n\"");
    let lines: Vec<_> = host.lines().filter(|line| !line.starts_with("\".quad")).collect();
    sandbox.write("host.ii", lines.join("\n"));
    let built =
        sandbox.run("g++", &format!("host.ii {}/lib/libcudart.so.13 -o program", locate("cuda-13").unwrap().display()));
    assert_eq!(built.status, Some(0), "{built:#?}");
    let generations: Vec<_> =
        recubin::load(&sandbox.read("program"), None).unwrap().iter().map(|it| it.arch.sm).collect();
    assert_eq!(generations, [52]);
    ["program", "kernels.fatbin"].map(|name| sandbox.read(name))
});

fn with_kernels() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("kernels.fatbin", &RUNTIME[1]);
    sandbox
}

pub fn with_runtime_program() -> Sandbox {
    let sandbox = with_kernels();
    // A file that this process has open for writing may be inherited by another test's child, and could not be run.
    sandbox.write("built", &RUNTIME[0]);
    sandbox.run("install", "built program");
    sandbox
}

/// `driver.c`, with the kernels of `runtime.cu`.
pub fn with_driver_program(options: &str) -> Sandbox {
    let sandbox = with_kernels();
    build_driver_program(&sandbox, options);
    sandbox
}

pub fn build_driver_program(sandbox: &Sandbox, options: &str) {
    sandbox.write("driver.c", include_str!("driver.c"));
    let built =
        sandbox.run("cc", &format!("{options}driver.c -I{}/include -o program", locate("cuda-13").unwrap().display()));
    assert_eq!(built.status, Some(0), "{built:#?}");
}
