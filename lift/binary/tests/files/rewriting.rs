//! Rewritten files, as the loader, the linker, binutils, cuobjdump and pip see them.

use recubin_binary::{Container, ContainerKind, Placement, dependencies, references};
use recubin_toolchain::locate;

use crate::folder::{Folder, new, old};

/// What `host.c` prints if these of its two bare references lead to the new fatbin.
fn dumped(is_pointer_new: bool, is_address_new: bool) -> Vec<u8> {
    let bare = |is_new| if is_new { new(4) } else { old(4) };
    [new(1), new(2), new(3), bare(is_pointer_new), bare(is_address_new), old(0)].concat()
}

/// Where the ELF header has the offsets of these tables.
const PROGRAM_HEADERS: usize = 0x20;
const SECTION_HEADERS: usize = 0x28;

fn word(file: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(file[at..][..8].try_into().unwrap())
}

fn check_with_tools(folder: &Folder, file: &str) {
    folder.run(&format!("readelf --all --wide {file}"));
    let listed = folder.text(&format!("{} --list-elf {file}", locate("cuobjdump-13").unwrap().display()));
    assert_eq!(listed.matches("sm_90").count(), 4, "{file}: {listed}");
}

#[test]
fn each_loaded_wrapper_of_a_library_points_at_its_new_fatbin() {
    let patchelf = locate("patchelf").unwrap();
    let patched = format!("; {} --set-rpath /{} libhost.so", patchelf.display(), "long".repeat(500));
    let ways = ["", "-s", "-Wl,-z,pack-relative-relocs", "-fuse-ld=gold", "-Wl,-z,max-page-size=0x200000", &patched];
    let folder = Folder::new();
    folder.run("cc -fPIC -c host.c; cc -shared host.o -o libhost.so; cc main.c ./libhost.so -o main");
    for way in ways {
        folder.run(&format!("cc -shared host.o -o libhost.so {way}"));
        let host_code = "readelf -x .text -x .rodata -x .eh_frame libhost.so 2>&1";
        let before = folder.run(host_code);
        folder.rewrite("libhost.so");
        assert!(folder.run("./main") == dumped(true, false) && folder.run(host_code) == before, "{way}");
        check_with_tools(&folder, "libhost.so");
        // Packagers go on to edit what we wrote.
        folder.run(&format!("{} --set-soname {} libhost.so", patchelf.display(), "name".repeat(500)));
        assert!(folder.run("./main") == dumped(true, false), "{way}");
    }
}

#[test]
fn each_loaded_wrapper_of_a_program_points_at_its_new_fatbin() {
    let folder = Folder::new();
    let relative = "-fPIE -pie -Wl,-z,pack-relative-relocs";
    let ways = ["-fPIE -pie -s", relative, "-static-pie", "-no-pie -s", "-static"];
    for way in ways {
        folder.run(&format!("cc host.c main.c -o main {way}"));
        folder.rewrite("main");
        // Without a relocation, a bare pointer looks like any other number.
        assert!(folder.run("./main") == dumped(way.contains("pie") && !way.contains("no-pie"), false), "{way}");
        check_with_tools(&folder, "main");
        assert_eq!(word(&folder.read("main"), PROGRAM_HEADERS), 64, "{way}");
    }
}

#[test]
fn program_headers_that_cannot_grow_move_to_where_old_kernels_look_for_them() {
    let folder = Folder::new();
    for (way, is_padded) in [("-pie -fPIE", true), ("-pie -fPIE -DZEROS=500000000", false), ("-no-pie", true)] {
        folder.run(&format!("cc host.c main.c -o main {way}"));
        // The first note becomes a section of no known kind.
        let mut file = folder.read("main");
        let kind = word(&file, SECTION_HEADERS) as usize + 2 * 64 + 4;
        assert_eq!(std::mem::replace(&mut file[kind], 1), 7);
        folder.write("main", &crate::folder::rewritten(&file));
        assert!(folder.run("./main") == dumped(way.contains("PIE"), false), "{way}");
        check_with_tools(&folder, "main");

        let file = folder.read("main");
        let (table, base) = (word(&file, PROGRAM_HEADERS), if way == "-no-pie" { 0x40_0000 } else { 0 });
        assert!(table > 64 && file.len() < 1 << 20, "{way}");
        assert_eq!(word(&file, table as usize + 16) == base + table, is_padded, "{way}");
    }
}

#[test]
fn a_rewritten_file_can_be_stripped_and_rewritten_again() {
    let folder = Folder::new();
    folder.run("cc -fPIC -shared host.c -o libhost.so; cc main.c ./libhost.so -o main; cc host.c main.c -o whole");
    for (file, program) in [("libhost.so", "./main"), ("whole", "./whole")] {
        let (original, other) = (folder.read(file), crate::folder::numbered(9, &[80]));
        folder.write(
            file,
            &Container::parse(&original).unwrap().rewrite(&[None, Some(&other), None, None, None]).unwrap(),
        );
        folder.rewrite(file);
        assert!(crate::folder::rewritten(&folder.read(file)) == folder.read(file));
        folder.run(&format!("strip {file}"));
        assert!(folder.run(program) == dumped(true, false), "{file}");
    }
}

#[test]
fn a_pointer_has_its_new_value_before_it_is_relocated_too() {
    let folder = Folder::new();
    folder.run("cc -fPIC -shared host.c -o libhost.so -Wl,-rpath,/lib/of/ours -Wl,--no-as-needed -lm");
    let original = folder.read("libhost.so");
    let placements = Container::parse(&original).unwrap().placements().unwrap();
    assert_eq!(placements[..2], [Placement::Unreferenced, Placement::Replaceable]);
    assert_eq!(references(&original).unwrap().iter().filter(|it| it.is_wrapper).count(), 3);
    let needs = dependencies(&original).unwrap();
    assert_eq!((&*needs.needed[0], needs.runpath.or(needs.rpath).as_deref()), ("libm.so.6", Some("/lib/of/ours")));

    // The loader skips the relative relocations of a prelinked library that gets the address it wants.
    folder.rewrite("libhost.so");
    folder.run("objcopy --dump-section .nvFatBinSegment=wrappers libhost.so copy");
    let own = word(&folder.read("wrappers"), 8);
    let sections = folder.text("readelf --sections --wide libhost.so");
    let start = sections.split_once(" .nv_fatbin ").unwrap().1.split_whitespace().nth(1).unwrap();
    assert_eq!(own, u64::from_str_radix(start, 16).unwrap() + new(0).len() as u64);
}

#[test]
fn objects_and_archives_link_to_their_new_fatbins() {
    let folder = Folder::new();
    for way in ["-fPIC", "-fno-pic -O2 -g"] {
        folder.run(&format!("cc -c host.c {way}"));
        folder.rewrite("host.o");
        check_with_tools(&folder, "host.o");
        assert!(folder.run("cc -no-pie main.c host.o -o main; ./main") == dumped(true, true), "{way}");
    }
    // The index must still find `main`, which comes after the member that grows, and after one of an odd size.
    folder.run("cc -c host.c -o a-name-too-long-for-a-header.o; cc -c main.c; printf odd > notes");
    for archiver in ["ar rcs", "SYM64_THRESHOLD=0 llvm-ar-22 rcs"] {
        folder.run(&format!("rm -f all.a; {archiver} all.a a-name*.o notes main.o"));
        let original = folder.read("all.a");
        let container = Container::parse(&original).unwrap();
        assert_eq!(container.kind, ContainerKind::Archive);
        assert_eq!(container.modules[4].member.as_deref(), Some("a-name-too-long-for-a-header.o"));
        folder.rewrite("all.a");
        assert!(folder.run("cc all.a -o main; ./main") == dumped(true, true), "{archiver}");
        assert_eq!(folder.text("ar p all.a notes"), "odd");
    }
}

#[test]
fn a_wheel_installs_with_its_new_fatbins_and_a_true_record() {
    let folder = Folder::new();
    folder.write("WHEEL", b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    folder.write("METADATA", b"Metadata-Version: 2.1\nName: demo\nVersion: 1\n");
    folder.run(
        "mkdir demo demo-1.dist-info; cc host.c main.c -o demo/program; cc -c host.c; ar rcs 'demo/a,b.a' host.o
         head -c 100 demo/program > demo/broken.so; mv WHEEL METADATA demo-1.dist-info
         printf 'demo/program,sha256=old,1\\r\\n\"demo/a,b.a\",sha256=old,1\\r\\n' > demo-1.dist-info/RECORD
         touch demo-1.dist-info/RECORD.jws; python3 -m zipfile -c demo-1-py3-none-any.whl demo demo-1.dist-info",
    );
    folder.rewrite("demo-1-py3-none-any.whl");
    folder.run("python3 -m pip install --quiet --no-index --target site demo-1-py3-none-any.whl 2>&1");
    assert!(folder.run("site/demo/program") == dumped(true, false));
    assert!(folder.run("cc main.c site/demo/a,b.a -o main; ./main") == dumped(true, true));
    assert_eq!(folder.run("cat site/demo/broken.so"), folder.read("demo/broken.so"));

    let row = |field: &str, file: &str| {
        let hash = format!("sha256sum {file} | head -c 64 | tr a-f A-F | basenc -d --base16 | basenc --base64url");
        format!("{field},sha256={},{}\r\n", folder.text(&hash).trim_end_matches(['=', '\n']), folder.read(file).len())
    };
    let record = folder.text("python3 -m zipfile -e *.whl unzipped; cat unzipped/*.dist-info/RECORD*");
    assert_eq!(record, row("demo/program", "site/demo/program") + &row("\"demo/a,b.a\"", "site/demo/a,b.a"));
    assert!(!folder.text("python3 -m zipfile -l *.whl").contains("RECORD.jws"));
}
