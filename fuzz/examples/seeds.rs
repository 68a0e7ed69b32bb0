//! Writes the first inputs of each target into `fuzz/corpus`, all made from our own test files.

use std::path::{Path, PathBuf};
use std::{fs, process::Command};

use anyhow::{Result, ensure};
use recubin_binary::{Arch, Cubin, fatbin::Builder};
use recubin_kernels::{Toolkit, instructions::groups, suites};
use recubin_sass::{Decoder, Encoder, listing::editable};

const GENERATIONS: [u32; 6] = [35, 52, 70, 86, 90, 120];
const SAMPLE: &str = include_str!("../../lift/binary/tests/files/sample.ptx");
const LONGEST_CODE: usize = 4096;

/// Builds every kind of host file around the fatbins in the current directory.
const HOST_FILES: &str = r#"
    compact='-s -nostdlib -Wl,-z,noseparate-code,-z,norelro,--unresolved-symbols=ignore-all'
    cc -fPIC -Os -c host.c; ar rcs host.a host.o; cc -shared $compact host.o -o host.so
    cc -shared $compact -Wl,-z,pack-relative-relocs host.o -o packed.so; cc -no-pie $compact -e dump_all host.o -o program
    printf '.section .nv_fatb,"dr"\n.incbin "0.fatbin"\n' | llvm-mc-22 -triple x86_64-windows -filetype obj -o host.obj
    ld -m i386pep -s --dll host.obj -o host.dll
    mkdir -p a.dist-info; echo host.a,, > a.dist-info/RECORD; python3 -m zipfile -c host.whl host.a a.dist-info
    rm -r a.dist-info host.c host.obj"#;

fn folder(target: &str) -> Result<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    Ok(fs::create_dir_all(&folder).map(|()| folder)?)
}

fn main() -> Result<()> {
    let write = |targets: &str, name: String, seed: &[u8]| {
        targets.split(' ').try_for_each(|target| anyhow::Ok(fs::write(folder(target)?.join(&name), seed)?))
    };
    for sm in GENERATIONS {
        let toolkit = if sm < 52 { Toolkit::OLD } else { Toolkit::NEW };
        let compile = |ptx: &str| anyhow::Ok(fs::read(toolkit.cubin(ptx, sm)?)?);
        let mut cubins = Vec::new();
        for suite in suites().into_iter().filter(|suite| suite.since <= sm) {
            cubins.push(compile(&toolkit.ptx(suite.source, sm)?)?);
        }
        if sm >= 52 {
            cubins.extend(groups().iter().map(|group| compile(&group.ptx(sm))).collect::<Result<Vec<_>>>()?);
            let (sample, decoder) = (compile(SAMPLE)?, Decoder::new(sm)?);
            let (listing, _) = editable(&Encoder::new(&decoder), &Cubin::parse(&sample)?);
            write("containers decoder lifter", format!("sample-{sm}"), &sample)?;
            write("assembler", format!("sample-{sm}"), &[listing.as_bytes(), &[0], &sample].concat())?;
            let fatbin = Builder::default().compressed_cubin(Arch::new(sm), &sample).finish();
            write("containers", format!("compressed-{sm}"), &fatbin)?;
        }
        let cubins = cubins.iter().map(|cubin| Cubin::parse(cubin)).collect::<Result<Vec<_>, _>>()?;
        let kernels = cubins.iter().flat_map(|cubin| &cubin.kernels);
        for (index, kernel) in kernels.filter(|kernel| kernel.code.bytes.len() <= LONGEST_CODE).enumerate() {
            write("decoder lifter", format!("code-{sm}-{index}"), &[&[sm as u8], &kernel.code.bytes[..]].concat())?;
        }
    }
    let lines = include_str!("../../lift/sass/tests/words.txt").lines().filter(|line| !line.starts_with('#'));
    for (index, text) in lines.filter_map(|line| line.splitn(3, ' ').nth(2)).enumerate() {
        write("assembler", format!("instruction-{index}"), text.as_bytes())?;
    }

    let small = Builder::default().ptx(Arch::new(52), ".version 7.8").finish();
    (0..5).try_for_each(|number| write("containers", format!("{number}.fatbin"), &small))?;
    write("containers", "host.c".into(), include_bytes!("../../lift/binary/tests/files/host.c"))?;
    let built = Command::new("sh").args(["-ec", HOST_FILES]).current_dir(folder("containers")?).status()?;
    ensure!(built.success(), "the host files cannot be built");
    Ok(())
}
