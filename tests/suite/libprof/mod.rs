//! `recubin libprof` on programs whose calls are known.

use serde_json::{Value, json};

use crate::program::Sandbox;

fn build(sandbox: &Sandbox, compiler: &str, (name, source): (&str, &str), options: &str) {
    sandbox.write(name, source);
    let built = sandbox.run(compiler, &format!("{name} {options}"));
    assert_eq!(built.status, Some(0), "{built:#?}");
}

fn function<'a>(profile: &'a Value, name: &str) -> &'a Value {
    profile["functions"].as_array().unwrap().iter().find(|function| function["name"] == name).expect(name)
}

/// Its calls, the nested ones among them, and its bytes in and out.
fn counts(profile: &Value, name: &str) -> [u64; 4] {
    ["calls", "nested_calls", "bytes_in", "bytes_out"].map(|field| function(profile, name)[field].as_u64().unwrap())
}

#[test]
fn every_call_is_counted_and_passes_through_unchanged() {
    let sandbox = Sandbox::new();
    for library in ["libtested.so", "libtested.so.2"] {
        build(&sandbox, "cc", ("library.c", include_str!("library.c")), &format!("-shared -fPIC -o {library}"));
    }
    build(&sandbox, "g++", ("program.cpp", include_str!("program.cpp")), "./libtested.so -fno-plt -o program");
    sandbox.write("spec.toml", include_str!("library.toml"));
    let run = sandbox.recubin("libprof --spec spec.toml --no-counters --json calls.json ./program", 3);
    assert_eq!(run.stdout, "8 12 42 -2 1\n24 -1 9\n11\n");

    let profile = sandbox.json("calls.json");
    let (calls, bytes) = (1 + 3 + 400_000 + 2 + 2, 7 + 3 * 2 + 400_000 + 100 + 1000 + 2 * 10);
    assert_eq!(counts(&profile, "leaf"), [calls, 3, bytes, bytes + calls]);
    assert_eq!(
        ["outer", "mixed", "work"].map(|name| counts(&profile, name)),
        [[1, 0, 0, 0], [1, 0, 312, 5], [2, 0, 104, 4]]
    );
    assert_eq!((&function(&profile, "mixed")["work"], &profile["processes"]), (&json!(42.0), &json!(2)));
    // Four threads slept for a tenth of a second each.
    let seconds = |field: &str| function(&profile, "rest")[field].as_f64().unwrap();
    assert!(seconds("seconds") >= 0.399 && seconds("cpu_seconds") < 0.1, "{profile}");
}

#[test]
fn the_specs_for_blas_and_fftw_count_elements() {
    let mut sandbox = Sandbox::new();
    sandbox.set("LD_LIBRARY_PATH", "/usr/lib/x86_64-linux-gnu/blas");
    build(&sandbox, "cc", ("numerics.c", include_str!("numerics.c")), "-l:libblas.so.3 -l:libfftw3.so.3 -o program");
    let profile = |spec| {
        assert_eq!(
            sandbox.recubin(&format!("libprof --spec {spec} --json calls.json ./program"), 0).stdout,
            "10 10 5\n2\n"
        );
        sandbox.json("calls.json")
    };
    let (blas, fftw) = (profile("blas"), profile("fftw"));
    // The reference's C interface calls its Fortran one.
    assert_eq!(
        ["cblas_dgemm", "dgemm_"].map(|name| counts(&blas, name)),
        [0, 1].map(|nested| [1, nested, 8 * (8 + 12 + 6), 8 * 6])
    );
    assert_eq!(["sgemv_", "zdotc_"].map(|name| counts(&blas, name)), [[1, 0, 4 * (6 + 2), 4 * 3], [1, 0, 16 * 6, 16]]);
    assert_eq!(blas["estimate"]["functions"].as_array().unwrap().len(), 3);
    assert_eq!(counts(&fftw, "fftw_execute"), [3, 0, 3 * 16 * 16, 3 * 16 * 16]);
    assert_eq!(counts(&fftw, "fftw_execute_dft_r2c"), [1, 0, 8 * 32, 16 * 4 * 5]);
    assert_eq!(
        [function(&blas, "cblas_dgemm"), function(&fftw, "fftw_execute")].map(|it| &it["work"]),
        [48.0, 3.0 * 5.0 * 16.0 * 4.0]
    );
}

#[test]
fn debians_numpy_is_profiled_and_estimated_again() {
    let sandbox = Sandbox::new();
    sandbox.write("product.py", "import numpy\nprint((numpy.ones((200, 300)) @ numpy.ones((300, 100))).sum())");
    let run =
        sandbox.recubin("libprof --spec blas --json calls.json --save-model own.toml /usr/bin/python3 product.py", 0);
    assert!(
        run.stdout == "6000000.0\n" && run.stderr.contains("cblas_dgemm") && run.stderr.contains("is assumed"),
        "{run:#?}"
    );
    let profile = sandbox.json("calls.json");
    assert_eq!(counts(&profile, "cblas_dgemm"), [1, 0, 8 * (200 * 300 + 300 * 100), 8 * 200 * 100]);

    let speedup = |model: &str| {
        sandbox.recubin(&format!("libprof --load calls.json --model {model} --json again.json --html gain.html"), 0);
        sandbox.json("again.json")["estimate"]["speedup_all"].as_f64().unwrap()
    };
    // Twelve million operations then take a second.
    sandbox.write("slow.toml", "[functions.cblas_dgemm]\nrate = 12e6");
    let [whole, call] = [&profile, function(&profile, "cblas_dgemm")].map(|it| it["seconds"].as_f64().unwrap());
    assert!(
        (speedup("slow.toml") - whole / (whole - call + 1.0)).abs() < 1e-6 && (speedup("own.toml") - 1.0).abs() < 1e-3
    );
    assert!(sandbox.text("gain.html").matches("<svg").count() >= 2);
}

#[test]
fn python_calls_zlib_and_counters_are_read_or_explained() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "pack.py",
        "import zlib\npacked = zlib.compress(bytes(50_000_000))\nzlib.decompress(packed)\nprint(len(packed))",
    );
    let run = sandbox
        .recubin("libprof --spec zlib --counters page-faults,cycles --json calls.json /usr/bin/python3 pack.py", 0);
    let (profile, packed) = (sandbox.json("calls.json"), run.stdout.trim().parse().unwrap());
    assert_eq!(
        [&counts(&profile, "deflate")[2..], &counts(&profile, "inflate")[2..]],
        [[50_000_000, packed], [packed, 50_000_000]]
    );
    for name in ["page-faults", "cycles"] {
        let is_explained = run.stderr.lines().any(|line| line.starts_with("Not counted, since") && line.contains(name));
        assert_eq!(
            function(&profile, "inflate")["counters"][name].as_u64().map(|count| count > 0),
            (!is_explained).then_some(true)
        );
    }
}

#[test]
fn faulty_files_are_named_before_the_program_runs() {
    let sandbox = Sandbox::new();
    sandbox.write("spec.toml", "libraries = ['libz']\n[[function]]\nsignature = 'int f(int n)'\nwork = 'n +'");
    sandbox.write("model.toml", "rate = 1e9\nlatency = -1");
    sandbox.write("other.json", "{\"format\": 2}");
    sandbox.fails("libprof --spec spec.toml touch ran", "spec.toml: line 4: work: it ends where a value should be");
    sandbox.fails("libprof --spec zlib --model model.toml touch ran", "model.toml: line 2: latency must be a number");
    sandbox.fails("libprof --spec lapack touch ran", "blas, fftw and zlib are built in");
    sandbox.fails("libprof --spec spec.toml --html spec.toml touch ran", "it is an input");
    sandbox.fails("libprof --load other.json", "it is no profile of format 1");
    assert!(sandbox.recubin("libprof --spec zlib true", 0).stderr.contains("No function of the spec was called"));
}
