//! Reads what NVIDIA's tools and the host's compiler write, whole and damaged.

mod damage;
mod folder;
mod rewriting;

use std::{fs, io::Read, process::Command};

use recubin_binary::*;
use recubin_kernels::Toolkit;

fn compile(toolkit: Toolkit, ptx: &str, sm: u32) -> Vec<u8> {
    fs::read(toolkit.cubin(ptx, sm).unwrap()).unwrap()
}

const SAMPLE: &str = include_str!("sample.ptx");

fn sample(sm: u32) -> Vec<u8> {
    compile(if sm < 80 { Toolkit::OLD } else { Toolkit::NEW }, SAMPLE, sm)
}

fn sample_fatbin() -> Vec<u8> {
    let mut builder = fatbin::Builder::default();
    builder.cubin(Arch::new(80), &sample(80)).cubin(Arch::new(120), &sample(120));
    builder.ptx("sm_120f".parse().unwrap(), SAMPLE).finish()
}

/// A host file that has `fatbins` in the named section, built with these options of `cc`.
fn host_file(section: &str, fatbins: &[u8], options: &[&str]) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    let bytes: String = fatbins.iter().map(|byte| format!("{byte},")).collect();
    let source = format!("__attribute__((section(\"{section}\"))) const char code[] = {{{bytes}}}; int main() {{}}");
    fs::write(directory.path().join("host.c"), source).unwrap();
    let cc = Command::new("cc").args(options).args(["host.c", "-o", "host"]).current_dir(&directory).status();
    assert!(cc.unwrap().success());
    fs::read(directory.path().join("host")).unwrap()
}

/// Reads all that a file holds, and counts its kernels.
fn read_all(file: &[u8]) -> Result<usize> {
    let mut kernels = 0;
    for image in Container::parse(file)?.modules.iter().flat_map(|module| &module.images) {
        let data = image.data()?;
        if image.kind == ImageKind::Cubin {
            kernels += Cubin::parse(&data)?.kernels.len();
        }
    }
    Ok(kernels)
}

#[test]
fn kernels_are_described_in_both_abi_versions() {
    for (sm, abi, base, reserved) in [(52, 7, 0x140, 0), (80, 7, 0x160, 0), (120, 8, 0x380, 0x400)] {
        let cubin = Cubin::parse(&sample(sm)).unwrap();
        assert_eq!((cubin.arch, cubin.abi_version, cubin.relocatable), (Arch::new(sm), abi, false));

        let mixed = cubin.kernel("mixed").unwrap();
        let parameters: Vec<_> = mixed.parameters.iter().map(|p| (p.offset, p.size)).collect();
        assert_eq!(parameters, [(0, 1), (8, 8), (16, 36), (52, 2)]);
        assert_eq!((mixed.parameter_base, mixed.parameter_size), (Some(base), 54));
        assert_eq!((mixed.shared_size, mixed.shared_align), (reserved + 264, 8));
        assert_eq!((mixed.max_threads, mixed.code.barriers, mixed.code.stack.frame), (Some([128, 2, 1]), 3, 64));
        assert!((4..64).contains(&mixed.code.registers) && !mixed.code.cooperative_instructions.is_empty());
        let slow_path = mixed.code.symbols.iter().find(|symbol| symbol.name.contains("div_rn")).unwrap();
        assert!(slow_path.offset > 0 && (slow_path.offset + slow_path.size) as usize <= mixed.code.bytes.len());

        let jumps = cubin.kernel("jumps").unwrap();
        assert_eq!((jumps.required_threads, jumps.max_registers), (Some([32, 2, 1]), Some(40)));
        assert!(jumps.parameters.is_empty() && jumps.code.unknown_attributes.is_empty());
        let targets = &jumps.code.indirect_branches[0].targets;
        let table: Vec<_> = targets.iter().flat_map(|target| target.to_le_bytes()).collect();
        assert_eq!((targets.len(), &jumps.code.bank(2).unwrap().bytes), (3, &table));
    }
}

#[test]
fn variables_have_their_values_and_relocations() {
    for sm in [52, 80, 120] {
        let cubin = Cubin::parse(&sample(sm)).unwrap();
        let index = |name| cubin.variables.iter().position(|variable| variable.name == name).unwrap();
        let [table, second, zeros, both] = ["table", "second", "zeros", "both"].map(|v| &cubin.variables[index(v)]);
        assert_eq!((table.space, table.size), (Space::Constant(3), 12));
        assert_eq!(table.initializer.as_deref(), Some(&[1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0][..]));
        assert_eq!(
            (zeros.space, zeros.size, zeros.binding, &zeros.initializer),
            (Space::Global, 28, Binding::Local, &None)
        );
        assert!(both.managed && !second.managed);
        let [pointer] = &second.relocations[..] else { panic!("{second:?}") };
        assert_eq!((pointer.offset, pointer.kind(), pointer.addend), (0, RelocationKind::Generic64, Some(8)));
        assert_eq!(pointer.target, Target::Variable(index("pair")));

        // Addresses are patched into the code at first, and into bank 4 later.
        let patched = cubin.bank(4).map_or(&cubin.kernel("jumps").unwrap().code.relocations, |bank| &bank.relocations);
        assert!(patched.iter().any(|r| r.symbol == "vprintf" && r.target == Target::External));
        assert!(patched.iter().all(|r| r.kind() != RelocationKind::Unknown), "{patched:?}");
    }
}

#[test]
fn the_header_is_read_by_its_abi_version() {
    for (sm, toolkit, os_abi) in [(52, 118, 0x33), (80, 129, 0x33), (120, 1, 0x41)] {
        let mut file = sample(sm);
        assert_eq!((file[7], file[20]), (os_abi, toolkit));
        assert_eq!(Cubin::parse(&file).unwrap().virtual_sm, Some(50));
        let for_other = compile(Toolkit::NEW, &SAMPLE.replace("sm_50", "sm_52"), sm);
        assert_eq!(Cubin::parse(&for_other).unwrap().virtual_sm, Some(52));
        set_virtual_sm(&mut file, 35).unwrap();
        assert_eq!(Cubin::parse(&file).unwrap().virtual_sm, Some(35));
    }
    let with_flags = |sm, flags: u32| {
        let mut file = sample(sm);
        file[0x30..0x34].copy_from_slice(&flags.to_le_bytes());
        Cubin::parse(&file).unwrap().arch.to_string()
    };
    // 0x800 on old generations, as in cuBLAS, and version 8 on them, as CUDA 13 writes it.
    assert_eq!(
        [with_flags(80, 0xd5a), with_flags(52, 0xd34), with_flags(120, 0x600_5004)],
        ["sm_90a", "sm_52", "sm_80"]
    );
}

#[test]
fn an_entry_has_its_suffix_in_its_flags_and_may_be_of_another_kind() {
    let read = |offset: usize, byte| {
        let mut file = folder::old(0);
        file[16 + offset] = byte;
        let image = Container::parse(&file).unwrap().modules[0].images[0];
        let copy = fatbin::Builder::default().copy(&image).finish();
        assert_eq!(copy, file);
        format!("{} {} {}", image.kind, image.arch, image.cubin().unwrap().arch)
    };
    assert_eq!([read(0x2a, 0x10), read(0x2a, 0x20)], ["cubin sm_52a sm_52a", "cubin sm_52f sm_52f"]);
    assert_eq!(read(0, 8), "kind-8 sm_52 sm_52");
}

#[test]
fn a_cubin_needs_no_program_headers_and_mercury_sections_are_not_code() {
    let mut file = sample(120);
    assert!(file.windows(12).any(|name| name == b".nv.capmerc.") && file.windows(9).any(|name| name == b".nv.merc."));
    file[0x20..0x28].fill(0);
    file[0x36..0x3a].fill(0);
    let cubin = Cubin::parse(&file).unwrap();
    assert_eq!((cubin.kernels.len(), cubin.functions.len()), (2, 0));
}

#[test]
fn a_cubin_may_have_more_sections_than_its_header_can_count_and_nameless_symbols() {
    // The host's assembler writes the tables. `sh_info` then has to name the kernel's symbol, which is the last.
    let folder = folder::Folder::new();
    let filler: String = (0..66_000).map(|number| format!(".section .s{number},\"a\"\n.quad .s{number}\n")).collect();
    let kernel = ".section .text.k,\"ax\"\n.globl k\n.type k,@function\nk: .quad 1, 2\n";
    folder.write("many.s", (filler + kernel).as_bytes());
    folder.run("llvm-mc-22 -triple x86_64-linux -filetype obj many.s -o many.o");
    let mut file = folder.read("many.o");
    let word = |at: usize| u64::from_le_bytes(file[at..][..8].try_into().unwrap()) as usize;
    let headers: Vec<_> = (word(0x28)..file.len()).step_by(64).collect();
    let symbols = *headers.iter().find(|&&header| file[header + 4] == 2).unwrap();
    let (last, count) = (word(symbols + 0x18) + word(symbols + 0x20) - 24, word(symbols + 0x20) / 24);
    for header in headers {
        match (file[header + 8] & 4, file[header + 0x20]) {
            (0, _) => {}
            (_, 0) => file[header + 8] = 0,
            _ => file[header + 0x2c..][..4].copy_from_slice(&(count as u32 - 1).to_le_bytes()),
        }
    }
    assert!(file[0x3c..0x3e] == [0, 0] && file[last + 6..last + 8] == [0xff, 0xff] && count > 66_000);
    (file[0x12], file[0x30], file[last + 5]) = (190, 80, 0x10);
    let cubin = Cubin::parse(&file).unwrap();
    assert!(cubin.kernel("k").is_some_and(|kernel| kernel.code.section > 66_000 && kernel.code.bytes.len() == 16));
}

#[test]
fn parameters_may_exceed_four_kibibytes() {
    let ptx = ".version 8.1\n.target sm_80\n.address_size 64\n.entry k(.param .b8 big[20000], .param .u32 n) { ret; }";
    let cubin = Cubin::parse(&compile(Toolkit::NEW, ptx, 80)).unwrap();
    let expected = [Parameter { offset: 0, size: 20000 }, Parameter { offset: 20000, size: 4 }];
    assert_eq!(cubin.kernels[0].parameters, expected);
}

#[test]
fn a_written_fatbin_reads_back_here_and_in_cuobjdump() {
    let file = [sample_fatbin(), vec![0; 8], sample_fatbin()].concat();
    let container = Container::parse(&file).unwrap();
    assert_eq!((container.kind, container.modules.len()), (ContainerKind::Fatbin, 2));
    let images = &container.modules[1].images;
    assert_eq!(images.iter().map(|image| image.arch.to_string()).collect::<Vec<_>>(), ["sm_80", "sm_120", "sm_120f"]);
    assert!(images[1].data().unwrap().starts_with(&sample(120)));
    assert_eq!(
        (images[2].compression, &*images[2].data().unwrap()),
        (Compression::Lz4, format!("{SAMPLE}\0").as_bytes())
    );

    let path = tempfile::NamedTempFile::new().unwrap();
    fs::write(&path, [sample_fatbin(), sample_fatbin()].concat()).unwrap();
    let mut cuobjdump = Command::new(recubin_toolchain::locate("cuobjdump-13").unwrap());
    let listing = cuobjdump.args(["--dump-resource-usage", "--dump-ptx"]).arg(path.path()).output().unwrap().stdout;
    let listing = String::from_utf8(listing).unwrap();
    assert_eq!(
        (listing.matches("Function mixed").count(), listing.matches(".entry mixed").count()),
        (4, 2),
        "{listing}"
    );
}

/// A fatbin of one cubin that claims `size` bytes and is stored as `packed`, with this compression flag.
fn compressed_fatbin(flag: u16, packed: &[u8], size: u64) -> Vec<u8> {
    let mut file = fatbin::Builder::default().cubin(Arch::new(80), packed).finish();
    let entry = &mut file[16..];
    entry[0x10..0x14].copy_from_slice(&(packed.len() as u32).to_le_bytes());
    entry[0x28..0x2a].copy_from_slice(&flag.to_le_bytes());
    entry[0x38..0x40].copy_from_slice(&size.to_le_bytes());
    file
}

fn compressions(data: &[u8]) -> [(u16, Vec<u8>); 3] {
    let zstd = ruzstd::encoding::compress_to_vec(data, ruzstd::encoding::CompressionLevel::Fastest);
    let mut zlib = Vec::new();
    flate2::read::ZlibEncoder::new(data, flate2::Compression::fast()).read_to_end(&mut zlib).unwrap();
    [(0x1000, zlib), (0x2000, lz4_flex::block::compress(data)), (0x8000, zstd)]
}

#[test]
fn compressed_images_must_have_the_size_that_they_claim() {
    let cubin = sample(80);
    let size = cubin.len() as u64;
    for (flag, packed) in compressions(&cubin) {
        let read = |size| read_all(&compressed_fatbin(flag, &packed, size));
        assert_eq!(read(size), Ok(2));
        for wrong in [0, size - 1, size + 1, MAX_IMAGE_SIZE] {
            assert!(matches!(read(wrong), Err(Error::Corrupt(_))), "{flag:#x}: {wrong}");
        }
        assert_eq!(read(MAX_IMAGE_SIZE + 1), Err(Error::TooLarge(Limit::Image)));
    }
}

#[test]
fn host_files_of_each_kind_yield_their_modules() {
    let fatbins = [sample_fatbin(), sample_fatbin()].concat();
    let kinds = [
        (ContainerKind::Object, &["-c"][..]),
        (ContainerKind::Library, &["-shared", "-s"]),
        (ContainerKind::Executable, &["-no-pie"]),
        (ContainerKind::Executable, &["-pie", "-fPIE"]),
    ];
    for (kind, options) in kinds {
        let file = host_file(".nv_fatbin", &fatbins, options);
        let container = Container::parse(&file).unwrap();
        assert_eq!((container.kind, container.modules.len(), read_all(&file)), (kind, 2, Ok(8)));
        assert!(file[container.modules[1].offset as usize..].starts_with(&fatbin::MAGIC));
    }
    let unlinked = host_file("__nv_relfatbin", &fatbins, &["-c"]);
    assert!(Container::parse(&unlinked).unwrap().modules[0].relocatable);
    assert_eq!(read_all(&host_file(".rodata.other", &[1], &["-c"])), Err(Error::NoDeviceCode));
}

#[test]
fn damage_anywhere_gives_a_result_or_one_line() {
    assert_eq!(read_all(b""), Err(Error::Empty));
    assert_eq!(read_all(b"%PDF"), Err(Error::Foreign));
    let small = fatbin::Builder::default().cubin(Arch::new(52), &sample(52)).finish();
    let mut files = vec![sample(120), host_file(".nv_fatbin", &small, &["-c"]), small];
    let cubin = sample(80);
    files.extend(compressions(&cubin).map(|(flag, packed)| compressed_fatbin(flag, &packed, cubin.len() as u64)));
    for mut file in files {
        for at in 0..file.len() {
            assert!(read_all(&file[..at]).is_err(), "cut at {at} of {}", file.len());
            for flip in [0x01, 0xff] {
                file[at] ^= flip;
                assert!(read_all(&file).err().is_none_or(|error| !error.to_string().contains('\n')));
                file[at] ^= flip;
            }
        }
    }
}
