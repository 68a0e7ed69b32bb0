//! Specs that are right, and the complaints about those that are not.

use super::*;

fn spec(function: &str) -> Result<Spec> {
    let head = "libraries = \"libx\"\ntypes = \"struct s { char a; long b[2], c; };\"\n[define]\nloop = \"loop\"\n";
    Spec::parse(&format!("{head}[[function]]\n{function}"))
}

#[test]
fn the_specs_that_ship_are_sound() {
    let has = |spec, name| {
        Spec::parse(Spec::built_in(spec).unwrap()).unwrap().functions.iter().any(|it| it.signature.name == name)
    };
    assert!(
        has("blas", "cblas_zgemm") && has("BLAS", "dtrsm_") && has("fftw", "fftwf_execute") && has("zlib", "inflate")
    );
}

#[test]
fn arithmetic_is_that_of_c() {
    let cases = [
        ("n / 2 + 1", 4.0),
        ("n / 2.0", 3.5),
        ("1 + 2 * n - 3 - 4", 8.0),
        ("n % 4 == 3 && !(n < 0) ? 'A' : 0x10", 65.0),
        ("-n * -2", 14.0),
        ("max(n, 1e1) * log2(8) /* a comment */", 30.0),
        ("sizeof(struct s) + sizeof(unsigned short) + sizeof(char *)", 42.0),
    ];
    for (text, expected) in cases {
        let spec = spec(&format!("signature = \"void f(int n);\"\nbytes_in = \"{text}\"")).unwrap();
        assert_eq!(spec.functions[0].volumes[0].evaluate(&[7]), expected, "{text}");
    }
}

#[test]
fn a_fault_has_its_line_and_its_cause() {
    let (deep, long) = (format!("work = \"{}1\"", "(".repeat(500)), format!("work = \"{}1\"", "1*".repeat(5000)));
    let cases = [
        ("void f(int n)", "bytes_in = \"m\"", 7, "bytes_in: `m` is no parameter of f(n)"),
        ("void f(int n)", "work = \"\"\"\nn\n* (n + )\"\"\"", 9, "`)` stands where a value should be"),
        ("void f(int n)", "byte_in = 4", 7, "\"byte_in\" is no key here"),
        ("void f(int n)", "work = *n", 7, "quoted"),
        ("void f(int n)", "work = \"*n\"", 7, "only a pointer can be read through"),
        ("void f(int *n)", "work = \"8 * n\"", 7, "write `*` before it"),
        ("void f(struct s *p)", "work = \"p->d\"", 7, "there is no member `d`"),
        ("void f(int n)", "work = \"result\"", 7, "only integers"),
        ("void f(int n)", "work = \"loop\"", 7, "in `loop`: it is nested too deeply"),
        ("void f(int n)", &deep, 7, "nested too deeply"),
        ("void f(int n)", &long, 7, "over 1000 tokens"),
        ("void f(int n)", "each = \"size\"", 7, "there is no set \"size\""),
        ("void f(int n)", "[[function]]\nsignature = \"int f()\"", 7, "f is described twice"),
        ("void f(uLong n)", "", 6, "the type `uLong` is not known"),
        ("void f(struct s n)", "", 6, "`s` can be passed only through a pointer"),
        ("int f(char *, ...)", "", 6, "a variable number of arguments"),
        ("void f(int n", "", 6, "it ends where `,` should be"),
        ("void {p}f()", "", 6, "no set under `each` gives {p}"),
    ];
    for (signature, rest, line, cause) in cases {
        let error = spec(&format!("signature = \"{signature}\"\n{rest}")).err().expect(cause).to_string();
        assert!(error.starts_with(&format!("line {line}: ")) && error.contains(cause), "{error}");
    }
    assert_eq!(Spec::parse("\nformat = 2").err().unwrap().to_string(), "line 2: this recubin reads only format 1");
}

#[test]
fn line_ends_letter_case_and_a_byte_order_mark_change_nothing() {
    let spec = Spec::parse(
        "\u{feff}Library = ['/lib/libx.so']\r\n\r\n[[FUNCTIONS]]\r\nSignature = 'void f()'\r\nbytes-in = 8\r\n",
    )
    .unwrap();
    assert_eq!((&*spec.libraries[0], spec.functions[0].volumes[0].evaluate(&[])), ("libx.so*", 8.0));
}
