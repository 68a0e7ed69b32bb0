//! Long ports, and what goes wrong in them: interruptions, full disks, a ptxas that fails, and files past the limits.

use std::fs;

use recubin::binary::{Arch, fatbin::Builder};
use recubin_toolchain::locate;

use crate::program::{EXAMPLE, Sandbox};
use crate::replacements::old_module;

const RECUBIN: &str = env!("CARGO_BIN_EXE_recubin");
const PORT: &str = "port lib.so --to sm_90 -j 1 --ptxas ./ptxas --cache cache -o out/";

/// Has `lib.so` with two modules, of which the larger has `dot` and is ported first, and a `ptxas` that logs the
/// kernels that it is given and then runs the script `hook`.
fn with_library() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.compile("small.cubin", r#"extern "C" __global__ void small(int* p) { *p = 1; }"#, 52);
    let small = Builder::default().cubin(Arch::new(52), &sandbox.read("small.cubin")).finish();
    sandbox.host(".nv_fatbin", &[small, old_module()].concat(), "-shared -o lib.so");
    let (here, real) = (sandbox.path(""), locate("ptxas-12.9").unwrap());
    let (here, real) = (here.display(), real.display());
    let script =
        format!("#!/bin/sh\ngrep -o 'entry [a-z]*' module.ptx >> '{here}/log'\n. '{here}/hook'\nexec '{real}' \"$@\"");
    sandbox.write("ptxas.txt", script);
    sandbox.shell("install ptxas.txt ptxas; mkdir out tmp cache; touch hook log");
    sandbox.set("TMPDIR", sandbox.path("tmp"));
    sandbox
}

/// The kernels that went through ptxas since the last call.
fn assembled(sandbox: &Sandbox) -> String {
    let log = sandbox.text("log").replace("entry ", "").replace('\n', " ");
    sandbox.write("log", "");
    log.trim().to_owned()
}

#[test]
fn a_killed_port_leaves_nothing_and_resumes() {
    let sandbox = with_library();
    sandbox.recubin("port lib.so --to sm_90 --no-cache -o whole.so", 0);
    for (signal, message) in [("TERM", "interrupted by SIGTERM; the same command resumes"), ("KILL", "")] {
        let stays = if signal == "TERM" { "exec sleep 600" } else { "exit" };
        sandbox.write("hook", format!("if grep -q small module.ptx; then kill -{signal} $PPID; {stays}; fi"));
        let killed = sandbox.run(RECUBIN, PORT);
        assert!(killed.status.is_none() && killed.stderr.contains(message), "{killed:?}");
        assert!(sandbox.list("out").is_empty() && (signal == "KILL" || sandbox.list("tmp").is_empty()));
    }
    assert_eq!(assembled(&sandbox), "dot small small");
    sandbox.write("hook", "");
    for expected in ["small", ""] {
        sandbox.recubin(PORT, 0);
        assert!(assembled(&sandbox) == expected && sandbox.read("out/lib.so") == sandbox.read("whole.so"));
    }
}

#[test]
fn the_cache_answers_only_for_the_same_work_and_survives_damage() {
    let sandbox = with_library();
    let port = |options: &str| {
        sandbox.recubin(&format!("{PORT}{options}"), 0);
        (assembled(&sandbox), sandbox.read("out/lib.so"))
    };
    let (_, first) = port("");
    for options in [" -O0", " --skip-recovery all", " --to sm_80"] {
        let (assembled, file) = port(options);
        assert!(assembled.contains("dot") && file != first, "{options}");
    }
    assert!(port("") == (String::new(), first.clone()));
    let again = ("dot small".to_owned(), first);
    sandbox.shell("echo ' # another build' >> ptxas");
    assert!(port("") == again);
    sandbox.shell("find cache -type f -exec truncate -s -1 {} +");
    assert!(port("") == again);

    sandbox.shell("rm -r cache");
    assert!(port(" --cache-size 8k") == again && (1..=2).contains(&sandbox.list("cache/results-1").len()));
    sandbox.shell("rm -r cache; touch cache");
    assert!(sandbox.recubin(PORT, 0).stderr.starts_with("note: cannot write to the cache in cache: "));
}

#[test]
fn a_ptxas_that_fails_hangs_or_is_too_old_is_named() {
    let sandbox = with_library();
    sandbox.write("out/lib.so", "precious");
    let old = format!("exec '{}' \"$@\"", locate("ptxas-11.8").unwrap().display());
    let cases = [
        ("echo 'ptxas fatal : out of luck' >&2; exit 1", "", "cannot write code for sm_90: ptxas: out of luck"),
        ("exit 0", "", "wrote no cubin"),
        ("grep -q entry module.ptx && kill -KILL $$", "", "ptxas failed: signal: 9"),
        ("grep -q entry module.ptx && exec sleep 600", " --ptxas-timeout 2", "timed out after 2 s"),
        (&old, " --to sm_120", "cannot write code for sm_120"),
    ];
    for (hook, options, cause) in cases {
        sandbox.write("hook", hook);
        sandbox.fails(&format!("{PORT}{options}"), cause);
        assert!(sandbox.list("out") == ["lib.so"] && sandbox.text("out/lib.so") == "precious", "{hook}");
        assert!(sandbox.list("tmp").is_empty(), "{hook}");
    }
}

/// Runs recubin under a limit of the shell's `ulimit`, and returns its status and its messages.
fn limited(sandbox: &Sandbox, limits: &[&str], arguments: &str) -> String {
    let limits: String = limits.iter().map(|limit| format!("ulimit {limit}; ")).collect();
    sandbox.shell(&format!("{limits}'{RECUBIN}' {arguments} 2>&1 || echo status $?"))
}

#[test]
fn a_disk_without_room_leaves_the_old_output() {
    let sandbox = with_library();
    sandbox.write("out/lib.so", "precious");
    let blocks = format!("-f {}", sandbox.read("lib.so").len() / 512);
    for (limit, cause) in [(&*blocks, "cannot write out/lib.so: File too large"), ("-f 1", "SIGXFSZ")] {
        let printed = limited(&sandbox, &[limit], PORT);
        assert!(printed.contains(cause) && printed.ends_with("status 2\n"), "{printed}");
        assert!(sandbox.list("out") == ["lib.so"] && sandbox.text("out/lib.so") == "precious");
    }
    sandbox.fails("port lib.so --to sm_90 -o /dev/full", "No space left on device");
}

/// A fatbin whose image is `blocks` times 128 KiB of zeros in Zstandard, at four bytes each, and claims `size` bytes.
fn bomb(blocks: usize, size: u64) -> Vec<u8> {
    let frame = [&[0x28, 0xb5, 0x2f, 0xfd, 0, 0x58][..], &[2, 0, 0x10, 0].repeat(blocks), &[1, 0, 0]].concat();
    let mut file = Builder::default().cubin(Arch::new(52), &frame).finish();
    file[0x20..0x24].copy_from_slice(&(frame.len() as u32).to_le_bytes());
    file[0x39] = 0x80;
    file[0x48..0x50].copy_from_slice(&size.to_le_bytes());
    file
}

#[test]
fn each_limit_holds_under_a_cap_on_memory_and_time() {
    let sandbox = Sandbox::new();
    sandbox.write("image", bomb(1 << 16, 8 << 30));
    sandbox.write("lying-image", bomb(1 << 16, 1 << 20));
    sandbox.write("largest-image", bomb(1 << 13, 1 << 30));
    sandbox.write("images", bomb(1 << 12, 1 << 29).repeat(100));
    sandbox.write("modules", Builder::default().finish().repeat(1_000_001));
    sandbox.write("members", format!("!<arch>\n{}", format!("{:48}{:10}`\n", "a/", "0").repeat(1_000_001)));
    sandbox.shell("ar rc inner.a dot.cubin; ar rc nested inner.a; python3 -m zipfile -c small.zip dot.cubin");
    for (name, size) in [("member", 0xffff_fffe), ("lying-member", 100_u32)] {
        // The central directory has a member's size 24 bytes into its entry.
        let mut zip = sandbox.read("small.zip");
        let entry = zip.windows(4).rposition(|magic| magic == b"PK\x01\x02").unwrap();
        zip[entry + 24..][..4].copy_from_slice(&size.to_le_bytes());
        sandbox.write(name, zip);
    }
    let cases = [
        ("image", "an image may decompress to 1 GiB"),
        ("lying-image", "does not hold the 1048576 bytes"),
        ("largest-image", "out of memory"),
        ("images", "100 times its size plus 1024 MiB"),
        ("modules", "may have 1000000 members, or modules"),
        ("members", "may have 1000000 members, or modules"),
        ("nested", "not in another static archive"),
        ("member", "100 times its size plus 256 MiB"),
        ("lying-member", "dot.cubin: corrupt"),
    ];
    for (file, cause) in cases {
        let printed = limited(&sandbox, &["-d 524288", "-t 10"], &format!("port {file} --to sm_90 -j 2 -o out"));
        assert!(printed.contains(cause) && printed.ends_with("status 2\n"), "{file}: {printed}");
    }
    assert!(!sandbox.path("out").exists() && fs::read(sandbox.path("dot.cubin")).unwrap() == EXAMPLE);
}
