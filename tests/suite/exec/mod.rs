//! `recubin exec` on real programs. The path for GPUs runs over the CPU's stand-in, acting as an sm_90 GPU.

mod instruments;
mod programs;

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::{io::BufRead, io::BufReader};

use recubin_toolchain::locate;
use serde_json::{Value, json};

use self::programs::{with_driver_program, with_runtime_program};
use crate::program::Sandbox;

const RECUBIN: &str = env!("CARGO_BIN_EXE_recubin");
const CPU: &str = "exec --device cpu";
/// The sum of 3i + 1 below 1000 is 1499500.
const PIPELINE: &str = "callback: 2998\nhost: launched\ndevice: x 2.5 1499500\nhost: 1499500 1\n";

fn on_gpu(rest: &str) -> String {
    format!("exec --act-as sm_90 -- {RECUBIN} exec --device gpu {rest}")
}

/// Some fields of each item of a list.
fn columns(list: &Value, fields: &[&str]) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| fields.iter().map(|&field| item[field].clone()).collect::<Value>())
        .collect()
}

#[test]
fn a_program_for_sm_52_runs_on_the_cpu_and_is_reported() {
    let sandbox = with_runtime_program();
    let run = sandbox.recubin(&format!("{CPU} --json run.json --html run.html -- ./program pipeline"), 0);
    assert_eq!((&*run.stdout, &*run.stderr), (PIPELINE, ""));
    let report = sandbox.json("run.json");
    assert_eq!(columns(&report["launches"], &["name", "launches"]), json!([["scale", 1], ["sum", 1], ["tell", 1]]));
    let copies = json!([["host-to-device", 2, 4008], ["device-to-host", 2, 4004]]);
    assert_eq!(columns(&report["copies"], &["direction", "copies", "bytes"]), copies);
    let flows = columns(&report["dataflow"], &["from", "to", "buffers"]);
    assert_eq!(
        flows,
        json!([["(host)", "scale", ["buffer 1"]], ["scale", "(host)", ["buffer 2"]], ["scale", "sum", ["buffer 2"]]])
    );
    assert!(sandbox.text("run.html").contains("8,1,1 blocks of 128,1,1"));

    let memory = sandbox.recubin(&format!("{CPU} ./program memory"), 0).stdout;
    assert_eq!(memory, "69 105\na-cd-f 0 2 3\n32 64 49152 2048 65536\n");
    // The mean of the four texels, and the nearest to a far corner.
    assert_eq!(sandbox.recubin(&format!("{CPU} ./program images"), 0).stdout, "30 50\n");
    assert_eq!(sandbox.recubin(&format!("{CPU} -j1 ./program family"), 0).stdout, "child: 2998\nthreads: 119920\n");
}

#[test]
fn errors_have_their_codes_and_a_missing_call_is_named_once() {
    let run = with_runtime_program().recubin(&format!("{CPU} ./program errors"), 0);
    let expected = "MemoryAllocation MemoryAllocation cudaSuccess InvalidDevice InvalidValue InvalidValue \
        InvalidSymbol NotSupported NotSupported InvalidConfiguration cudaSuccess an illegal memory access was encountered \
        IllegalAddress cudaSuccess cudaSuccess ";
    assert_eq!(run.stdout.replace("cudaError", "").replace('\n', " "), expected);
    let [missing, fault] = run.stderr.lines().collect::<Vec<_>>()[..] else { panic!("{run:#?}") };
    assert_eq!(missing, "recubin: cudaGraphCreate is not supported on the CPU device");
    assert!(
        fault.starts_with("recubin: kernel scale, block 0,0,0") && fault.contains("out-of-bounds write"),
        "{fault}"
    );
}

#[test]
fn the_stand_ins_have_the_functions_and_the_error_texts_of_the_real_runtime() {
    let (sandbox, real) = (Sandbox::new(), locate("cuda-13").unwrap().join("lib/libcudart.so.13"));
    let names = sandbox.run("nm", &format!("-D --defined-only --without-symbol-versions {}", real.display())).stdout;
    sandbox.write(
        "names.txt",
        names.lines().filter_map(|line| Some(line.split_once(" T ")?.1)).collect::<Vec<_>>().join("\n"),
    );
    sandbox.write("texts.py", include_str!("texts.py"));
    let arguments = format!("texts.py {}", real.display());
    let (theirs, ours) =
        (sandbox.run("python3", &arguments), sandbox.recubin(&format!("{CPU} python3 {arguments}"), 0));
    assert!(
        ours.stdout.lines().count() > 25 && ours.stdout.lines().count() < theirs.stdout.lines().count(),
        "{ours:#?}"
    );
    assert_eq!(ours.stdout.lines().find(|&line| !theirs.stdout.lines().any(|it| it == line)), None);
}

#[test]
fn thrust_sorts_and_cub_reduces() {
    let sandbox = Sandbox::new();
    programs::compile(&sandbox, include_str!("thrust.cu"), programs::SHARED);
    assert_eq!(sandbox.recubin(&format!("{CPU} ./program"), 0).stdout, "sort: right\nsum: right\n");
}

#[test]
#[ignore = "needs nvcc 12.9 from conda-forge"]
fn programs_from_the_last_nvcc_for_sm_52_run() {
    let (sandbox, nvcc) = (Sandbox::new(), recubin_toolchain::install("nvcc").unwrap());
    for (source, expected) in
        [(include_str!("runtime.cu"), PIPELINE), (include_str!("thrust.cu"), "sort: right\nsum: right\n")]
    {
        sandbox.write("program.cu", source);
        let built =
            sandbox.run(&nvcc, "-ccbin g++ -gencode arch=compute_52,code=sm_52 -cudart shared program.cu -o program");
        assert_eq!(built.status, Some(0), "{built:#?}");
        assert_eq!(sandbox.recubin(&format!("{CPU} ./program pipeline"), 0).stdout, expected);
    }
}

#[test]
fn a_static_runtime_is_told_why_it_needs_a_gpu() {
    let sandbox = Sandbox::new();
    programs::compile(&sandbox, "int main() { return cudaFree(0) ? 3 : 0; }", "");
    let said = sandbox.recubin(&format!("{CPU} ./program"), 3).stderr;
    assert!(said.lines().count() == 1 && said.contains("needs a GPU") && said.contains("-cudart shared"), "{said}");
}

#[test]
fn python_loads_a_cubin_through_nvidias_bindings() {
    let mut sandbox = Sandbox::new();
    sandbox.set("PYTHONPATH", locate("cuda-bindings").unwrap().parent().unwrap());
    sandbox.write("bindings.py", include_str!("bindings.py"));
    assert_eq!(sandbox.recubin(&format!("{CPU} python3 bindings.py dot.cubin"), 0).stdout, "999000.0\n");
    assert!(
        sandbox
            .recubin("exec --act-as sm_90 python3 bindings.py dot.cubin", 1)
            .stderr
            .ends_with("CUDA_ERROR_NO_BINARY_FOR_GPU\n")
    );
    assert_eq!(sandbox.recubin(&on_gpu("python3 bindings.py dot.cubin"), 0).stdout, "999000.0\n");
    sandbox.recubin("port dot.cubin --to sm_70 -o dot.ptx", 0);
    assert_eq!(sandbox.recubin(&format!("{CPU} python3 bindings.py dot.ptx"), 0).stdout, "999000.0\n");
    let garbage = sandbox.recubin(&format!("{CPU} python3 bindings.py bindings.py"), 1).stderr;
    assert_eq!(garbage, "recubin: cannot load a module: it is no cubin, fatbin or PTX\nCUDA_ERROR_INVALID_IMAGE\n");
}

#[test]
fn the_scripts_pass_their_linter_and_type_checker() {
    let (mut sandbox, scripts) = (Sandbox::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/exec"));
    sandbox.set("PYTHONPATH", locate("mypy").unwrap().parent().unwrap());
    let (ruff, mypy) =
        (format!("check --no-cache --line-length 120 --select E,F,B {scripts}"), format!("-m mypy --strict {scripts}"));
    for checked in [sandbox.run(locate("ruff").unwrap(), &ruff), sandbox.run("python3", &mypy)] {
        assert_eq!(checked.status, Some(0), "{checked:#?}");
    }
}

#[test]
fn a_module_is_ported_when_the_gpu_cannot_load_it() {
    let sandbox = with_driver_program("");
    assert_eq!(sandbox.recubin("exec --act-as sm_90 ./program", 9).stdout, "cuLibraryLoadData: 209\n");
    let run = sandbox.recubin(&on_gpu("--cache cache --json run.json ./program"), 0);
    assert_eq!((&*run.stdout, &*run.stderr), ("5998000\n", ""));
    let report = sandbox.json("run.json");
    assert_eq!(report["ports"], json!([{"to": "sm_90", "kernels": 5, "refused": {}}]));
    assert_eq!(columns(&report["launches"], &["name", "launches"]), json!([["scale", 1], ["sum", 4]]));
    assert!(!sandbox.list("cache").is_empty());

    let native = format!("exec --act-as sm_53 -- {RECUBIN} exec --device gpu --json run.json ./program");
    assert_eq!(sandbox.recubin(&native, 0).stdout, "5998000\n");
    assert_eq!(sandbox.json("run.json")["ports"], json!([]));
}

#[test]
fn a_library_that_python_opens_is_ported_unless_it_knows_the_gpu() {
    let sandbox = with_driver_program("-shared -fPIC ");
    sandbox.write("open.py", "import ctypes, sys\nsys.exit(ctypes.CDLL('./program').main())");
    assert_eq!(sandbox.recubin(&on_gpu("python3 open.py"), 0).stdout, "5998000\n");

    sandbox.recubin("port dot.cubin --to sm_90 -o native.fatbin", 0);
    sandbox.write("kernels.fatbin", [sandbox.read("kernels.fatbin"), sandbox.read("native.fatbin")].concat());
    programs::build_driver_program(&sandbox, "-shared -fPIC ");
    assert!(sandbox.recubin(&on_gpu("python3 open.py"), 9).stderr.contains("has code for this GPU"));
    assert_eq!(sandbox.recubin(&on_gpu("--port-all python3 open.py"), 0).stdout, "5998000\n");
}

#[test]
fn the_wrappers_of_an_old_runtime_are_repointed() {
    assert_eq!(with_driver_program("-DOLD ").recubin(&on_gpu("./program"), 0).stdout, "repointed: 1\n5998000\n");
}

#[test]
fn a_report_survives_a_crash() {
    let sandbox = with_runtime_program();
    let mut exec = Command::new(RECUBIN);
    let status = exec
        .args(CPU.split(' '))
        .args(["--json", "run.json", "./program", "crash"])
        .current_dir(sandbox.path(""))
        .status();
    let report = sandbox.json("run.json");
    assert_eq!((status.unwrap().signal(), &report["signal"]), (Some(11), &json!(11)));
    assert_eq!(columns(&report["launches"], &["name", "launches"]), json!([["scale", 1]]));
}

#[test]
fn a_program_without_cuda_is_left_as_it_is() {
    let mut sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("tmp")).unwrap();
    sandbox.set("TMPDIR", sandbox.path("tmp"));
    sandbox.write("script", "grep -c LLVM /proc/$$/maps; ls /proc/$$/fd | sort >open; echo \"$1\" >&2; exit 42");
    sandbox.run("sh", "script");
    let files = sandbox.text("open");
    for device in ["cpu", "gpu"] {
        let run = sandbox.recubin(&format!("exec --device {device} sh script --json"), 42);
        assert_eq!((&*run.stdout, &*run.stderr, &sandbox.text("open")), ("0\n", "--json\n", &files));
    }
    sandbox.write("script", "stat -c %a tmp/*");
    assert_eq!(sandbox.recubin("exec sh script", 0).stdout, "700\n");
    assert!(sandbox.list("tmp").is_empty());
    sandbox.fails("exec --json run.json ./absent", "cannot run ./absent: No such file");
    sandbox.fails("exec --json absent/run.json touch ran", "its directory does not exist");
}

#[test]
fn a_signal_to_recubin_reaches_the_program() {
    let script = "trap 'kill $!; exit 7' TERM; sleep 60 & echo ready; wait";
    let mut exec = Command::new(RECUBIN).args(["exec", "sh", "-c", script]).stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(exec.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "ready");
    Sandbox::new().run("sh", &format!("-c kill\t{}", exec.id()));
    assert_eq!(exec.wait().unwrap().code(), Some(7));
}
