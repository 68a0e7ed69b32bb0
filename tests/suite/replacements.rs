//! `port` on libraries, programs, archives and wheels, and `info --to`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use recubin::binary::{Arch, Container, Cubin, ImageKind, Unpacked, fatbin::Builder};
use recubin::{Ptxas, Translator};
use recubin_kernels::Toolkit;
use serde_json::{Value, json};

use crate::program::{EXAMPLE, Sandbox};

const PTX: &str = ".version 7.8\n.target sm_52\n.address_size 64\n.visible .entry idle() { ret; }";

/// Host code whose `dump` writes out the fatbin that its first wrapper points at.
const HOST: &str = r#"#include <stdio.h>
    __asm__(".pushsection " SECTION ",\"a\"\n.balign 8\ncode: .incbin \"host.fatbin\"\n.popsection");
    extern const long code[] __attribute__((visibility("hidden")));
    __attribute__((section(".nvFatBinSegment"))) static volatile struct { int magic, version; const long *code, *more; }
        wrappers[] = {WRAPPERS};
    int dump(void) { return !fwrite(wrappers->code, 16 + wrappers->code[1], 1, stdout); }
    __attribute__((weak)) int main(void) { return dump(); }"#;

/// The example for sm_52 alone.
pub fn old_module() -> Vec<u8> {
    Builder::default().cubin(Arch::new(52), EXAMPLE).finish()
}

fn module_for(generations: &[u32], ptx: Option<&str>) -> Vec<u8> {
    let mut builder = Builder::default();
    for &sm in generations {
        builder.cubin(Arch::new(sm), &fs::read(Toolkit::NEW.cubin(PTX, sm).unwrap()).unwrap());
    }
    if let Some(arch) = ptx {
        builder.ptx(arch.parse().unwrap(), PTX);
    }
    builder.finish()
}

impl Sandbox {
    /// Runs a shell script, which must succeed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        self.write("script.sh", script);
        let finished = self.run("sh", "-e script.sh");
        assert_eq!(finished.status, Some(0), "{script}: {finished:#?}");
        finished.stdout
    }

    /// Builds a host file around these fatbins, with these options of `cc`.
    pub fn host(&self, section: &str, fatbins: &[u8], options: &str) {
        self.write("host.fatbin", fatbins);
        let modules = Container::parse(fatbins).unwrap().modules;
        let wrappers: String =
            modules.iter().map(|it| format!("{{0x466243b1, 1, code + {}}},", it.offset / 8)).collect();
        self.write("host.c", format!("#define SECTION {section:?}\n#define WRAPPERS {wrappers}\n{HOST}"));
        self.shell(&format!("cc -fPIC host.c {options}"));
    }

    /// The images of each module of a file, like `52 90 ptx90`.
    fn images(&self, name: &str) -> Vec<String> {
        let (file, unpacked) = (self.read(name), Unpacked::default());
        let describe = |module: &recubin::binary::Module<'_>| {
            let prefix = |kind| if kind == ImageKind::Ptx { "ptx" } else { "" };
            module.images.iter().map(|it| format!("{}{}", prefix(it.kind), it.arch.sm)).collect::<Vec<_>>().join(" ")
        };
        Container::open(&file, &unpacked).unwrap().modules.iter().map(describe).collect()
    }
}

#[test]
fn a_ported_program_loads_a_kernel_that_computes_the_same() {
    let sandbox = crate::run::with_vectors();
    sandbox.host(".nv_fatbin", &old_module(), "-s -o app");
    fs::set_permissions(sandbox.path("app"), PermissionsExt::from_mode(0o710)).unwrap();
    let original = sandbox.read("app");
    let printed = sandbox.recubin("port app --to sm_90,sm_120 -o new/place/", 0).stderr;
    assert_eq!(printed, "new/place/app: ported 1 of 1 modules, with 1 kernels\n");
    assert!(sandbox.read("app") == original && sandbox.list("new/place") == ["app"]);
    assert_eq!(fs::metadata(sandbox.path("new/place/app")).unwrap().permissions().mode() & 0o7777, 0o710);

    sandbox.shell("new/place/app > loaded.fatbin");
    assert_eq!(sandbox.images("loaded.fatbin"), ["52 90 120 ptx120"]);
    let loaded = sandbox.read("loaded.fatbin");
    let module = Container::parse(&loaded).unwrap().modules.remove(0);
    assert!(module.images[0].stored.starts_with(EXAMPLE));
    assert!(module.cubins().all(|image| image.cubin().unwrap().virtual_sm == Some(52)));
    let launch = "--device cpu --grid 3 --block 128 in:x.npy in:y.npy out:z.npy:f32x1 i32:1000";
    sandbox.recubin(&format!("run loaded.fatbin --from sm_90 {launch}"), 0);
    assert_eq!(sandbox.array::<f32>("z.npy"), [999_000.0]);
}

#[test]
fn only_modules_that_would_not_run_are_ported_and_only_once() {
    let sandbox = Sandbox::new();
    let modules = [
        module_for(&[52, 80], None),
        module_for(&[52, 70, 90], None),
        module_for(&[52], Some("sm_52")),
        module_for(&[89], Some("sm_89")),
        module_for(&[], None),
    ];
    sandbox.host(".nv_fatbin", &modules.concat(), "-shared -o lib.so");
    sandbox.write("in.fatbin", modules.concat());
    for file in ["lib.so", "in.fatbin"] {
        sandbox.recubin(&format!("port {file} --to sm_86 -o once/ --report report.json"), 0);
        let ported = format!("once/{file}");
        assert_eq!(sandbox.images(&ported), ["52 80", "52 70 90 86 ptx86", "52 ptx52", "89 ptx89 86 ptx86", ""]);
        let report = sandbox.json("report.json");
        let column =
            |list: &str, field| Value::from_iter(report[list].as_array().unwrap().iter().map(|it| it[field].clone()));
        assert_eq!(column("kernels", "from"), json!(["sm_70", "sm_89"]));
        assert_eq!(column("modules", "status"), json!(["unchanged", "ported", "unchanged", "ported", "unchanged"]));

        for target in ["sm_86", "sm_120"] {
            let printed = sandbox.recubin(
                &format!("port {ported} --to {target} -o twice --ptxas unneeded"),
                2 * i32::from(target == "sm_120"),
            );
            assert_eq!(printed.stderr.contains("every module runs already"), target == "sm_86");
        }
        assert!(sandbox.read("twice") == sandbox.read(&ported));
    }
}

#[test]
fn from_asks_for_a_port_that_takes_the_place_of_the_native_code() {
    let sandbox = Sandbox::new();
    let modules = [module_for(&[52, 80, 90], Some("sm_90")), module_for(&[52], Some("sm_52")), module_for(&[70], None)];
    sandbox.host(".nv_fatbin", &modules.concat(), "-c; cc -shared host.o -o lib.so");
    sandbox.recubin("port lib.so --from sm_52 --to sm_90 -o once.so", 0);
    assert_eq!(sandbox.images("once.so"), ["52 80 ptx90 90", "52 ptx52 90 ptx90", "70 90 ptx90"]);
    sandbox.recubin("port once.so --from sm_52 --to sm_90 -o twice.so", 0);
    assert!(sandbox.read("once.so") == sandbox.read("twice.so"));

    sandbox.shell("objcopy --rename-section .nvFatBinSegment=.other host.o bare.o; cc -no-pie bare.o -o bare");
    assert!(sandbox.recubin("port bare --to sm_90 -o out", 0).stderr.contains("no wrapper or pointer leads to 1 of"));
    sandbox.fails("port lib.so --from sm_61 --to sm_90 -o out.so", "no machine code for sm_61");
    sandbox.fails("port lib.so --kernel idle --to sm_90 -o out.so", "needs all of its kernels");
    sandbox.fails("port lib.so --to sm_90 -o ./", "it is the input");
}

#[test]
fn a_wheel_is_ported_around_what_cannot_be() {
    let sandbox = Sandbox::new();
    sandbox.shell("mkdir demo demo-1.dist-info; touch demo-1.dist-info/RECORD; cp dot.cubin demo");
    sandbox.host(".nv_fatbin", &[old_module(), module_for(&[], Some("sm_120"))].concat(), "-shared -o demo/lib.so");
    sandbox.host("__nv_relfatbin", &module_for(&[52], Some("sm_52")), "-c -o unlinked.o");
    sandbox.shell("ar rcs demo/lib.a unlinked.o; python3 -m zipfile -c demo.whl demo demo-1.dist-info");
    assert!(sandbox.recubin("port unlinked.o --to sm_90 -o out.o", 1).stderr.contains("port the linked library"));
    assert!(sandbox.recubin("info demo.whl", 0).stdout.contains("1 in demo/lib.a(unlinked.o)"));
    assert!(sandbox.recubin("disasm demo.whl --kernel dot", 0).stdout.contains("FFMA"));

    let printed = sandbox.recubin("port demo.whl --to sm_90 -o ported/", 1).stderr;
    let expected =
        ["left 1 of the members alone", "refused module 1 of demo/lib.a(unlinked.o): it awaits", "2 of 4 modules"];
    assert!(expected.iter().all(|part| printed.contains(part)), "{printed}");
    assert!(!sandbox.path("ported").exists() && !sandbox.path("out.o").exists());
    sandbox.recubin("port demo.whl --to sm_90 -o ported/ --keep-going", 0);
    assert_eq!(sandbox.images("ported/demo.whl"), ["52", "52 ptx52", "52 90 ptx90", "ptx120"]);
    sandbox.recubin("port ported/demo.whl --to sm_90 -o again.whl --keep-going", 0);
    assert!(sandbox.read("again.whl") == sandbox.read("ported/demo.whl"));
}

#[test]
fn a_windows_library_is_ported_to_a_fatbin() {
    let sandbox = Sandbox::new();
    sandbox.write("code", old_module());
    sandbox.write("w.s", ".section .nv_fatb,\"dr\"\n.incbin \"code\"\n");
    sandbox.shell("llvm-mc-22 -triple x86_64-windows -filetype obj w.s -o w.obj; ld -m i386pep --dll w.obj -o w.dll");
    sandbox.fails("port w.dll --to sm_90 -o out.dll", "--emit fatbin");
    sandbox.recubin("port w.dll --to sm_90 -o out.fatbin", 0);
    assert_eq!(sandbox.images("out.fatbin"), ["90 ptx90"]);
}

#[test]
fn native_is_the_gpu_that_the_driver_shows() {
    let sandbox = crate::gpu::machine(86);
    sandbox.recubin("port dot.cubin --to native -o out.cubin", 0);
    assert_eq!(Cubin::parse(&sandbox.read("out.cubin")).unwrap().arch, Arch::new(86));
    assert!(sandbox.recubin("info out.cubin --to NATIVE", 0).stdout.contains("would fail on sm_86"));
    crate::gpu::machine(0).fails("port dot.cubin --to native -o out.cubin", "there is no GPU");
}

#[test]
fn a_module_in_memory_is_ported_only_if_the_gpu_cannot_load_it() {
    let (translator, ptxas, sandbox) = (Translator::default(), Ptxas::find(None).unwrap(), Sandbox::new());
    assert!(translator.port_for(EXAMPLE, Arch::new(53), None).unwrap().is_none());
    for (file, ptxas, images) in [(EXAMPLE, None, "52 ptx90"), (&old_module()[..], Some(&ptxas), "52 90 ptx90")] {
        sandbox.write("out", translator.port_for(file, Arch::new(90), ptxas).unwrap().unwrap().output);
        assert_eq!(sandbox.images("out"), [images]);
    }
}

#[test]
fn info_tells_what_would_fail_in_a_folder_and_in_what_it_needs() {
    let sandbox = Sandbox::new();
    let mut unknown = old_module();
    let code = Cubin::parse(EXAMPLE).unwrap().kernels.remove(0).code.bytes;
    let start = unknown.windows(code.len()).position(|window| window == code).unwrap();
    unknown[start + 8..][..8].fill(0xff);
    sandbox.shell("mkdir -p site/a vendor/deep gone; echo 'import a' > site/a.py");
    sandbox.host(".nv_fatbin", &unknown, "-shared -o vendor/deep/libdeep.so");
    sandbox.host(".nv_fatbin", &old_module(), "-shared -o vendor/libold.so -Wl,--no-as-needed -Lvendor/deep -ldeep");
    sandbox.host(".nv_fatbin", &module_for(&[52], Some("sm_52")), "-shared -o site/a/libptx.so");
    sandbox.shell(
        "echo 'int f;' > f.c; cc -shared f.c -o gone/libgone.so; cp dot.cubin site/a
         cc -shared f.c -o site/a/ext.so -Wl,--no-as-needed,--disable-new-dtags -Lvendor -lold -Lgone -lgone \
           -Wl,-rpath,'$ORIGIN/../../vendor:${ORIGIN}/../../vendor/deep'
         head -c 200 site/a/ext.so > site/a/broken.so",
    );
    symlink("libptx.so", sandbox.path("site/a/libptx.so.1")).unwrap();
    symlink("..", sandbox.path("site/a/loop")).unwrap();

    let printed = sandbox.recubin("info site --to sm_120", 1).stdout;
    let expected = "site/a/dot.cubin: fails in 1 of 1 modules, with 1 kernels; can be ported
site/a/libptx.so: runs, 1 of 1 modules from PTX
vendor/libold.so (needed by site/a/ext.so): fails in 1 of 1 modules, with 1 kernels; can be ported
vendor/deep/libdeep.so (needed by vendor/libold.so): fails in 1 of 1 modules, with 1 kernels; some would be refused
  1 kernel: unknown instruction word
libgone.so (needed by site/a/ext.so): not found, so not checked
3 of 4 files with GPU code would fail on sm_120; 2 of those can be ported in full\n";
    assert_eq!(printed.replace(fs::canonicalize(sandbox.path("")).unwrap().join("").to_str().unwrap(), ""), expected);

    let found: Value =
        serde_json::from_str(&sandbox.recubin("info site/a/ext.so --to sm_90 --json", 1).stdout).unwrap();
    assert_eq!([&found["files"][0]["status"], &found["files"][1]["refusals"][0]["kernel"]], ["portable", "dot"]);
    assert!(sandbox.recubin("info site --to sm_53", 0).stdout.contains("0 of 4 files"));
    sandbox.write("mixed", [module_for(&[90], None), old_module()].concat());
    assert!(sandbox.recubin("info mixed --to sm_90", 1).stdout.contains("built for this GPU in 1 others"));
    sandbox.fails("info site/a.py --to sm_90", "not a cubin");
    sandbox.fails("info site", "--to");
}

#[test]
fn the_shell_completes_commands_and_options() {
    let sandbox = Sandbox::new();
    sandbox.write("recubin.bash", sandbox.recubin("completions bash", 0).stdout);
    let complete = "COMP_WORDS=(recubin port --kee); COMP_CWORD=2; _recubin recubin --kee port; echo ${COMPREPLY[@]}";
    assert_eq!(sandbox.shell(&format!("bash -c '. ./recubin.bash; {complete}'")), "--keep-going\n");
}
