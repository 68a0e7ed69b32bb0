//! `lift` and `port` as a user meets them.

use std::os::unix::fs::{PermissionsExt, symlink};

use recubin::binary::{Arch, Container, Cubin, ImageKind, fatbin};
use recubin_kernels::{Case, Toolkit, suites};
use recubin_oracle::{Module, Order, Schedule};
use recubin_toolchain::locate;

use crate::compiled::{Compiled, interpret};
use crate::program::{EXAMPLE, Sandbox};

fn suite_cubin(name: &str, sm: u32) -> (Vec<u8>, Vec<Case>) {
    let suite = suites().into_iter().find(|suite| suite.name == name).unwrap();
    (std::fs::read(Compiled::from_cuda(Toolkit::NEW, suite.source, sm).path).unwrap(), suite.cases(sm))
}

fn fatbin_of(cubins: &[&[u8]]) -> Vec<u8> {
    let module = |cubin: &&[u8]| fatbin::Builder::default().cubin(Cubin::parse(cubin).unwrap().arch, cubin).finish();
    cubins.iter().flat_map(module).collect()
}

fn kernel_names(cubin: &[u8]) -> Vec<String> {
    let mut names: Vec<_> = Cubin::parse(cubin).unwrap().kernels.into_iter().map(|kernel| kernel.name).collect();
    names.sort();
    names
}

fn statuses(report: &serde_json::Value) -> Vec<(&str, &str)> {
    let kernels = report["kernels"].as_array().unwrap().iter();
    kernels.map(|kernel| (kernel["name"].as_str().unwrap(), kernel["status"].as_str().unwrap())).collect()
}

#[test]
fn unreadable_input_gets_one_line() {
    let sandbox = Sandbox::new();
    sandbox.write("empty", "");
    sandbox.write("text", "Dear reader,\n");
    sandbox.write("truncated", &EXAMPLE[..EXAMPLE.len() / 2]);
    sandbox.write("truncated-fatbin", &fatbin_of(&[EXAMPLE])[..100]);
    sandbox.write("ptx-only", fatbin::Builder::default().ptx(Arch::new(80), ".version 7.8").finish());
    sandbox.write("broken.ll", "define void @f( {");
    sandbox.write("broken.bc", b"BC\xc0\xde\x01\x02\x03\x04");
    sandbox.write("host.ll", "target triple = \"x86_64-pc-linux-gnu\"");
    let files = "empty text truncated truncated-fatbin ptx-only broken.ll broken.bc host.ll missing /bin/sh /tmp";
    for file in files.split(' ') {
        sandbox.fails(&format!("lift {file} -o out.ll"), file);
        sandbox.fails(&format!("port {file} --to sm_90 -o out.ptx --report report.json"), file);
    }
}

#[test]
fn bad_usage_names_its_cause() {
    let sandbox = Sandbox::new();
    sandbox.fails("port dot.cubin --to sm_99 -o out.ptx", "the targets are sm_50");
    sandbox.fails("port dot.cubin --to sm_80,sm_90 -o out.cubin", "only a fatbin");
    sandbox.fails("port dot.cubin --to sm_90 --from sm_70 -o out.ptx", "it has sm_52");
    sandbox.fails("port dot.cubin --to sm_90 -o dot.cubin", "it is the input");
    sandbox.fails("port dot.cubin --to sm_90 -o out.ptx --report out.ptx", "the same place");
    sandbox.fails("port dot.cubin --to sm_90 -o nowhere/out.ptx", "directory does not exist");
    sandbox.fails("lift dot.cubin --kernel cross -o out.ll", "no kernel matches \"cross\"");
    sandbox.fails("lift dot.cubin --passes nonsense -o out.ll", "nonsense");
    sandbox.fails("lift dot.cubin --load-pass-plugin missing.so -o out.ll", "missing.so");
    sandbox.fails("lift dot.cubin --load-pass-plugin dot.cubin -o out.ll", "dot.cubin");
    assert!(sandbox.recubin("lift dot.cubin --skip-recovery nonsense", 2).stderr.contains("nonsense"));
    assert_eq!(sandbox.read("dot.cubin"), EXAMPLE);
}

#[test]
fn the_kind_of_output_follows_the_option_the_extension_and_the_input() {
    let sandbox = Sandbox::new();
    sandbox.recubin("port dot.cubin --to sm_120 -o out", 0);
    assert_eq!(Cubin::parse(&sandbox.read("out")).unwrap().arch, Arch::new(120));
    sandbox.recubin("port dot.cubin --to sm_120 -o out.PTX", 0);
    assert_eq!(sandbox.recubin("port dot.cubin --to sm_120 --emit ptx -o -", 0).stdout, sandbox.text("out.PTX"));

    sandbox.recubin("port dot.cubin --to sm_120,sm_80 -o out.fatbin", 0);
    let bytes = sandbox.read("out.fatbin");
    let images = Container::parse(&bytes).unwrap().modules.remove(0).images;
    let images: Vec<_> = images.iter().map(|image| (image.kind, image.arch.sm)).collect();
    assert_eq!(images, [(ImageKind::Cubin, 80), (ImageKind::Cubin, 120), (ImageKind::Ptx, 120)]);
    let listed = sandbox.run(locate("cuobjdump-13").unwrap(), "--dump-resource-usage out.fatbin");
    assert_eq!(listed.stdout.matches("Function dot:").count(), 2, "{listed:#?}");

    assert!(sandbox.recubin("lift dot.cubin", 0).stdout.contains("ptx_kernel void @dot("));
    assert!(sandbox.recubin("lift dot.cubin --emit ir", 0).stdout.starts_with("kernel \"dot\""));
}

#[test]
fn lifted_ir_passes_llvms_verifier_and_ports_after_the_users_opt() {
    let sandbox = Sandbox::new();
    for (name, sm) in [("memory", 52), ("warp", 80)] {
        let (cubin, cases) = suite_cubin(name, sm);
        sandbox.write("in.cubin", &cubin);
        for (options, file) in [("-O0", "raw.bc"), ("-O3", "optimised.ll"), ("--passes instcombine", "custom.ll")] {
            sandbox.recubin(&format!("lift in.cubin {options} -o {file}"), 0);
            let verified = sandbox.run("opt-22", &format!("-passes=verify -disable-output {file}"));
            assert_eq!((verified.status, &*verified.stderr), (Some(0), ""), "{name} {options}");
        }
        assert_eq!(sandbox.run("opt-22", "-O2 raw.bc -o users.bc").status, Some(0));
        for file in ["users.bc", "optimised.ll"] {
            let module = Module::parse(&sandbox.recubin(&format!("port {file} --to sm_90 -o -"), 0).stdout).unwrap();
            for case in &cases {
                let results = interpret(&module, case, Schedule::Independent(Order::Reverse)).unwrap();
                assert_eq!(case.check(&results), Ok(()), "{} from {file}", case.kernel);
            }
        }
        sandbox.recubin(&format!("port users.bc --kernel {} --to sm_90 -o one.cubin", cases[1].kernel), 0);
        assert_eq!(kernel_names(&sandbox.read("one.cubin")), [cases[1].kernel.clone()]);
    }
}

#[test]
fn a_pass_plugin_is_loaded() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "plugin.c",
        r#"#include <stdio.h>
           struct Info { unsigned version; const char *name, *release; void (*hook)(void*), *before_code_generation; };
           static void hook(void* builder) { fputs("hooked\n", stderr); }
           struct Info llvmGetPassPluginInfo(void) { return (struct Info){2, "test", "1", hook, 0}; }"#,
    );
    assert_eq!(sandbox.run("cc", "-shared -fPIC plugin.c -o plugin.so").status, Some(0));
    let finished = sandbox.recubin("port dot.cubin --to sm_90 --load-pass-plugin plugin.so --emit ptx -o -", 0);
    assert!(finished.stderr == "hooked\n" && finished.stdout.contains(".entry dot"), "{finished:#?}");
}

#[test]
fn output_does_not_depend_on_the_threads() {
    let sandbox = Sandbox::new();
    let group = recubin_kernels::instructions::groups().into_iter().find(|group| group.name == "double").unwrap();
    let large = std::fs::read(Toolkit::NEW.cubin(&group.ptx(86), 86).unwrap()).unwrap();
    sandbox.write("in.fatbin", fatbin_of(&[EXAMPLE, &large]));
    for (command, file) in [("port --to sm_90 --no-cache", "out.fatbin"), ("lift", "out.bc")] {
        let outputs = [1, 5].map(|threads| {
            sandbox.recubin(&format!("{command} in.fatbin -j {threads} -o {file} --report report.json"), 0);
            (sandbox.read(file), sandbox.read("report.json"))
        });
        assert!(outputs[0] == outputs[1], "{command}");
    }
}

#[test]
fn modules_are_merged_only_if_their_names_allow_it() {
    let sandbox = Sandbox::new();
    let (control, _) = suite_cubin("control", 52);
    sandbox.write("distinct.fatbin", fatbin_of(&[&control, EXAMPLE]));
    sandbox.recubin("port distinct.fatbin --to sm_90 -o merged.cubin", 0);
    assert_eq!(kernel_names(&sandbox.read("merged.cubin")).len(), kernel_names(&control).len() + 1);

    sandbox.write("twice.fatbin", fatbin_of(&[EXAMPLE, EXAMPLE]));
    sandbox.fails("lift twice.fatbin -o out.ll", "modules 0 and 1 both define \"dot\"");
    sandbox.fails("port twice.fatbin --to sm_90 -o out.ptx", "modules 0 and 1 both define \"dot\"");
    sandbox.recubin("lift twice.fatbin -o apart", 0);
    sandbox.recubin("port twice.fatbin --to sm_90 --emit cubin -o apart", 0);
    assert_eq!(sandbox.list("apart"), ["module0.cubin", "module0.ll", "module1.cubin", "module1.ll"]);
}

#[test]
fn an_unknown_instruction_refuses_its_kernel_alone() {
    let sandbox = Sandbox::new();
    let (mut cubin, cases) = suite_cubin("control", 80);
    let code = Cubin::parse(&cubin).unwrap().kernel("collatz").unwrap().code.bytes.clone();
    let start = cubin.windows(code.len()).position(|window| window == code).unwrap();
    cubin[start + 0x20..][..16].fill(0xff);
    sandbox.write("in.cubin", &cubin);

    sandbox.write("out.ptx", "precious");
    let refused = sandbox.recubin("port in.cubin --to sm_90 -o out.ptx --report report.json", 1);
    assert!(refused.stderr.starts_with("refused collatz: unknown instruction word at 0x0020"), "{refused:#?}");
    assert_eq!(sandbox.text("out.ptx"), "precious");
    let report = sandbox.json("report.json");
    assert_eq!(statuses(&report).len(), kernel_names(&cubin).len());
    assert!(statuses(&report).iter().all(|&(name, status)| (name == "collatz") == (status == "refused")));
    sandbox.recubin("lift in.cubin -o lifted/", 1);
    assert_eq!(sandbox.list(""), ["dot.cubin", "in.cubin", "out.ptx", "report.json"]);

    sandbox.recubin("port in.cubin --to sm_90 -o out.ptx --report report.json --keep-going", 0);
    assert_eq!(sandbox.json("report.json"), report);
    let module = Module::parse(&sandbox.text("out.ptx")).unwrap();
    for case in cases {
        let outcome = interpret(&module, &case, Schedule::Independent(Order::Forward));
        let outcome = outcome.and_then(|results| case.check(&results));
        assert_eq!(outcome.is_ok(), case.kernel != "collatz", "{}: {outcome:?}", case.kernel);
    }
}

#[test]
fn a_kernel_that_aborts_llvm_or_fails_in_ptxas_is_refused_alone() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "in.ll",
        r#"define ptx_kernel void @good(ptr %p) { store i32 1, ptr %p  ret void }
           define ptx_kernel void @aborts(ptr %p) {
             call void @llvm.nvvm.griddepcontrol.wait()  ret void
           }
           define ptx_kernel void @fine(ptr %p) { store i32 2, ptr %p  ret void }
           define ptx_kernel void @garbled() { call void asm sideeffect "frobnicate;", ""()  ret void }"#,
    );
    let finished = sandbox.recubin("port in.ll --to sm_70 -o out.cubin --keep-going --report report.json", 0);
    assert!(finished.stderr.contains("refused aborts: LLVM") && finished.stderr.contains("refused garbled: ptxas"));
    let expected = [("good", "ported"), ("aborts", "refused"), ("fine", "ported"), ("garbled", "refused")];
    assert_eq!(statuses(&sandbox.json("report.json")), expected);
    assert_eq!(kernel_names(&sandbox.read("out.cubin")), ["aborts", "fine", "garbled", "good"]);
}

#[test]
fn machine_code_that_ptxas_rejects_is_found_in_its_batch() {
    let sandbox = Sandbox::new();
    let (cubin, _) = suite_cubin("memory", 52);
    sandbox.write("in.cubin", &cubin);
    let real = locate("ptxas-12.9").unwrap();
    let picky = "sed -n '/entry transpose/,/^}/p' module.ptx | grep -q st.shared && exit 1";
    sandbox.write("picky", format!("#!/bin/sh\n{picky}\nexec '{}' \"$@\"\n", real.display()));
    std::fs::set_permissions(sandbox.path("picky"), PermissionsExt::from_mode(0o755)).unwrap();
    let arguments = "port in.cubin -k transpose -k device_variables -k local_array --to sm_90 -o out.cubin";
    let finished = sandbox.recubin(&format!("{arguments} --ptxas ./picky --keep-going --report report.json"), 0);
    assert!(finished.stderr.starts_with("refused transpose: ptxas"), "{finished:#?}");
    assert_eq!(sandbox.json("report.json")["refused"], 1);
    assert_eq!(kernel_names(&sandbox.read("out.cubin")), ["device_variables", "local_array", "transpose"]);
}

#[test]
fn ptxas_is_needed_only_for_machine_code() {
    let mut sandbox = Sandbox::new();
    for variable in ["RECUBIN_CACHE", "CUDA_HOME", "PATH"] {
        sandbox.set(variable, sandbox.path("nothing"));
    }
    sandbox.recubin("port dot.cubin --to sm_90 -o out.ptx", 0);
    sandbox.fails("port dot.cubin --to sm_90 -o out.cubin", "pip install nvidia-cuda-nvcc-cu12");
    sandbox.fails("port dot.cubin --to sm_90 -o out.cubin --ptxas ./absent", "no such program");

    symlink(locate("ptxas-11.8").unwrap(), sandbox.path("old")).unwrap();
    sandbox.fails("port dot.cubin --to sm_120 -o out.cubin --ptxas ./old", "cannot write code for sm_120");
    let bin = locate("ptxas-12.9").unwrap().parent().unwrap().to_owned();
    sandbox.set("CUDA_HOME", bin.parent().unwrap());
    sandbox.recubin("port dot.cubin --to sm_120 -o out.cubin", 0);
    sandbox.set("CUDA_HOME", sandbox.path("nothing"));
    sandbox.set("PATH", bin);
    sandbox.recubin("port dot.cubin --to sm_120 -o out.cubin", 0);
}

#[test]
fn a_target_with_less_shared_memory_is_pointed_out() {
    let sandbox = Sandbox::new();
    sandbox.write("in.cubin", suite_cubin("memory", 80).0);
    let note = |arguments: &str| sandbox.recubin(&format!("port in.cubin {arguments} -o out.ptx"), 0).stderr;
    assert!(note("-k only_dynamic_shared --to sm_120").contains("99 KiB of shared memory on sm_120, but 163 on sm_80"));
    assert_eq!(note("-k only_dynamic_shared --to sm_90"), "");
}

#[test]
fn a_report_has_the_cost_before_and_after() {
    let sandbox = Sandbox::new();
    sandbox.recubin("port dot.cubin --to sm_80,sm_120 -o out.fatbin --report report.json", 0);
    let report = sandbox.json("report.json");
    let (before, after) = (&report["kernels"][0]["before"], &report["kernels"][0]["after"]);
    assert_eq!(before["registers"], Cubin::parse(EXAMPLE).unwrap().kernels[0].code.registers);
    assert_eq!([&before["arch"], &after[0]["arch"], &after[1]["arch"]], ["sm_52", "sm_80", "sm_120"]);
    let listing = sandbox.run(locate("cuobjdump-13").unwrap(), "--dump-resource-usage -arch sm_120 out.fatbin").stdout;
    assert!(listing.contains(&format!("REG:{} STACK:{}", after[1]["registers"], after[1]["local"])), "{listing}");
}

#[test]
fn a_plugin_finds_the_bases_and_strides_of_loads() {
    let sandbox = Sandbox::new();
    let flags = sandbox.run("llvm-config-22", "--cxxflags").stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    sandbox.write("strides.cpp", include_str!("../../examples/strides.cpp"));
    let built = sandbox.run("c++", &format!("{flags} -shared -fPIC strides.cpp -o strides.so"));
    let printed =
        sandbox.recubin("lift dot.cubin -O2 --load-pass-plugin strides.so --passes strides -o out.ll", 0).stderr;
    let loads: Vec<&str> = printed.lines().collect();
    assert_eq!(loads.len(), 2, "{printed}{built:?}");
    for (load, parameter) in loads.iter().zip(["%1", "%0"]) {
        assert!(load.contains(&format!(": {parameter}, ")) && load.contains(",+,"), "{load}");
    }
}
