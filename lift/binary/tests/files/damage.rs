//! Damaged files and files past the limits, of every kind.

use std::io::{Cursor, Write};

use recubin_binary::{Container, ContainerKind, Error, Limit, MAX_IMAGE_SIZE, Result, Unpacked, dependencies};
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::folder::{Folder, new, old};
use crate::{compressed_fatbin, read_all};

/// Does to the container all that `port` and `info --to` do.
fn use_all(file: &[u8], fatbin: &[u8]) -> Result<Vec<u8>> {
    dependencies(file).ok();
    let unpacked = Unpacked::default();
    let container = Container::open(file, &unpacked)?;
    container.placements()?;
    container.rewrite(&vec![Some(fatbin); container.modules.len()])
}

fn zip_of(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in members {
        writer.start_file(name, SimpleFileOptions::default().compression_level(Some(1))).unwrap();
        writer.write_all(contents).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn windows_file(folder: &Folder) -> Vec<u8> {
    folder.write("windows.s", b".section .nv_fatb,\"dr\"\n.incbin \"0.fatbin\"\n.incbin \"1.fatbin\"\n");
    folder.run(
        "llvm-mc-22 -triple x86_64-windows -filetype obj windows.s -o w.obj; ld -m i386pep -s --dll w.obj -o w.dll",
    );
    folder.read("w.dll")
}

#[test]
fn a_windows_library_is_read() {
    let file = windows_file(&Folder::new());
    let container = Container::parse(&file).unwrap();
    assert_eq!((container.kind, read_all(&file)), (ContainerKind::Windows, Ok(2)));
    assert_eq!(container.modules[1].stored, old(1));
}

#[test]
fn damage_anywhere_in_a_host_file_gives_a_result_or_one_line() {
    let folder = Folder::new();
    let small = recubin_binary::fatbin::Builder::default().cubin("sm_52".parse().unwrap(), b"code").finish();
    (0..5).for_each(|number| folder.write(&format!("{number}.fatbin"), &small));
    let compact = "-s -Wl,-z,noseparate-code,-z,norelro";
    folder.run(&format!(
        "cc -fPIC -c host.c; ar rcs host.a host.o; cc -no-pie {compact} host.o main.c -o program
         cc -shared {compact} -Wl,-z,pack-relative-relocs host.o -o host.so"
    ));
    let wheel = zip_of(&[("a/host.o", &folder.read("host.o")), ("a-1.dist-info/RECORD", b"a/host.o,,\n")]);
    let files = ["host.o", "host.a", "host.so", "program"].map(|name| folder.read(name));
    let fatbin = [&small[..], &[0; 8]].concat();
    for mut file in files.into_iter().chain([wheel, windows_file(&folder)]) {
        let check = |file: &[u8]| assert!(use_all(file, &fatbin).err().is_none_or(|it| !it.to_string().contains('\n')));
        assert_eq!(use_all(&file, &fatbin).is_ok(), !file.starts_with(b"MZ"));
        for at in 0..file.len() {
            check(&file[..at]);
            for flip in [0x01, 0xff] {
                file[at] ^= flip;
                check(&file);
                file[at] ^= flip;
            }
        }
    }
}

#[test]
fn a_path_that_leaves_a_wheel_is_refused() {
    for path in ["../x.so", "a/../../x.so", "/tmp/x.so", "a\\..\\..\\x.so"] {
        let error = use_all(&zip_of(&[("a.fatbin", &old(0)), (path, b"")]), &new(0)).unwrap_err();
        assert!(error.to_string().contains("leads out of the archive"), "{path}: {error}");
    }
    assert!(use_all(&zip_of(&[("a.fatbin", &old(0)), ("a..b/..c", b"")]), &new(0)).is_ok());
}

#[test]
fn many_large_images_are_refused_before_any_is_decompressed() {
    let large = compressed_fatbin(0x8000, b"not read", MAX_IMAGE_SIZE);
    assert!(Container::parse(&large).is_ok());
    assert_eq!(Container::parse(&large.repeat(2)).err(), Some(Error::TooLarge(Limit::Expansion(MAX_IMAGE_SIZE))));
}
