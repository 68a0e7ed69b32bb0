//! Ports of files from NVIDIA's own compiler and linker. They come from conda-forge, so these run by command only:
//! `cargo xtask test --test suite vendor -- --ignored`.

use std::collections::BTreeSet;

use recubin::binary::Container;
use recubin_toolchain::install;

use crate::program::Sandbox;

/// Preloaded, it writes out the fatbin of each wrapper in the object `NAME`, once the loader has relocated it.
const PROBE: &str = r#"#define _GNU_SOURCE
    #include <link.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    static int dump(struct dl_phdr_info* object, size_t size, void* unused) {
      if (strcmp(object->dlpi_name, NAME)) return 0;
      long** wrappers = (long**)(object->dlpi_addr + ADDRESS);
      for (int at = 0; at < SIZE / 8; at += 3) fwrite(wrappers[at + 1], 16 + wrappers[at + 1][1], 1, stdout);
      return 1;
    }
    __attribute__((constructor)) static void start(void) { dl_iterate_phdr(dump, 0), fflush(stdout); }"#;

/// Runs `command` with `file` loaded, in which every wrapper must lead to a fatbin with every kernel for sm_90.
fn check_loaded(sandbox: &Sandbox, file: &str, name: &str, command: &str) -> usize {
    let sections = sandbox.shell(&format!("readelf --all --wide {file} 2>complaints"));
    assert_eq!(sandbox.text("complaints"), "");
    let fields: Vec<_> = sections.split_once(" .nvFatBinSegment ").unwrap().1.split_whitespace().take(4).collect();
    sandbox.write(
        "probe.c",
        format!("#define NAME {name:?}\n#define ADDRESS 0x{}\n#define SIZE 0x{}\n{PROBE}", fields[1], fields[3]),
    );
    sandbox.shell(&format!("cc -shared -fPIC probe.c -o probe.so; LD_PRELOAD='./probe.so {name}' {command}"));

    let [loaded, ported] = ["loaded", file].map(|name| sandbox.read(name));
    let [loaded, ported] = [&loaded, &ported].map(|file| Container::parse(file).unwrap().modules);
    assert_eq!(loaded.len(), usize::from_str_radix(fields[3], 16).unwrap() / 24);
    let mut total = 0;
    for module in &loaded {
        let kernels = |major| {
            let cubin = module.cubins().find(|image| image.arch.sm / 10 == major).unwrap().cubin().unwrap();
            (!cubin.relocatable).then(|| BTreeSet::from_iter(cubin.kernels.into_iter().map(|kernel| kernel.name)))
        };
        // The inputs of device linking keep their wrappers too.
        let Some(old) = kernels(5) else { continue };
        assert!(ported.iter().any(|it| it.stored == module.stored) && kernels(9).as_ref() == Some(&old));
        total += old.len();
    }
    total
}

#[test]
#[ignore = "needs conda-forge"]
fn a_program_for_sm_52_alone_loads_its_new_fatbins() {
    let (sandbox, nvcc) = (Sandbox::new(), install("nvcc").unwrap());
    sandbox.write("sort.cu", include_str!("../../testsuite/gpu/programs/sort.cu"));
    for options in ["", "-Xcompiler -no-pie", "-rdc=true"] {
        sandbox.shell(&format!("'{}' sort.cu -gencode=arch=compute_52,code=sm_52 {options} -o sort", nvcc.display()));
        sandbox.recubin("port sort --to sm_90 -o ported", 0);
        // Status 2 is the runtime's complaint on a machine without a GPU.
        assert!(check_loaded(&sandbox, "ported", "", "./ported > loaded || test $? = 2") > 5, "{options}");
    }
}

#[test]
#[ignore = "needs conda-forge"]
fn the_curand_of_cuda_9_loads_its_new_fatbins() {
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(install("curand-9.2").unwrap(), sandbox.path("libcurand.so")).unwrap();
    sandbox.recubin("port libcurand.so --from sm_50 --to sm_90 -o ported.so", 0);
    assert!(check_loaded(&sandbox, "ported.so", "./ported.so", "/bin/true > loaded") > 100);
}
