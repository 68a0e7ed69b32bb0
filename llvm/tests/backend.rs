//! LLVM IR in, PTX and cubins out.

use recubin_binary::{Arch, Cubin};
use recubin_llvm::{Error, Job, Passes, Product, Ptxas, Target, is_llvm_ir, ptx};

fn job() -> Job {
    let target = Target::new(Arch::new(90)).unwrap();
    Job::new(target, Passes::default(), Product::Ptx)
}

fn generate(job: &Job, ir: &str) -> Result<String, Error> {
    job.run(ir.as_bytes()).map(|ptx| String::from_utf8(ptx).unwrap())
}

fn assemble(ptx: &str) -> Result<Cubin, Error> {
    let ptxas = Ptxas::find(Some(&recubin_toolchain::locate("ptxas-12.9").unwrap()))?;
    Ok(Cubin::parse(&ptxas.assemble(ptx, job().target)?).unwrap())
}

const MULTIPLY_ADD: &str = "
    define ptx_kernel void @k(ptr %out, float %a, float %b, float %c) {
      %product = fmul float %a, %b
      %sum = fadd float %product, %c
      store float %sum, ptr %out
      ret void
    }";

#[test]
fn a_multiply_and_an_add_are_rounded_apart_at_every_level() {
    for level in 0..=3 {
        let job = Job { passes: Passes { level: Some(level), ..Passes::default() }, ..job() };
        let ptx = generate(&job, MULTIPLY_ADD).unwrap();
        assert!(ptx.contains("mul.rn.f32") && ptx.contains("add.rn.f32") && !ptx.contains("fma"), "{ptx}");
    }
}

#[test]
fn an_index_that_may_wrap_is_summed_before_it_is_extended() {
    let ir = "
        define ptx_kernel void @k(ptr addrspace(1) %base, i32 %a, i32 %b, i32 %c) {
          %first = add i32 %a, %b
          %p = getelementptr i8, ptr addrspace(1) %base, i32 %first
          store i8 1, ptr addrspace(1) %p
          %second = add i32 %first, %c
          %q = getelementptr i8, ptr addrspace(1) %base, i32 %second
          store i8 2, ptr addrspace(1) %q
          ret void
        }";
    let ptx = generate(&job(), ir).unwrap();
    assert_eq!(ptx.matches("add.s32").count(), 2, "{ptx}");
}

#[test]
fn joined_pieces_share_variables_and_keep_their_private_symbols() {
    let piece = |kernel: &str, factor: u32| {
        let ir = format!(
            "@count = external addrspace(1) global i32
            @table = internal addrspace(4) constant [2 x i32] [i32 {factor}, i32 1]
            declare i32 @vprintf(ptr, ptr)
            define weak i32 @common(i32 %x) noinline {{ ret i32 %x }}
            define internal i32 @helper(i32 %index) noinline {{
              %entry = getelementptr i32, ptr addrspace(4) @table, i32 %index
              %value = load i32, ptr addrspace(4) %entry
              ret i32 %value
            }}
            define ptx_kernel void @{kernel}(i32 %index, ptr %format) {{
              %value = call i32 @helper(i32 %index)
              %same = call i32 @common(i32 %value)
              store i32 %same, ptr addrspace(1) @count
              call i32 @vprintf(ptr %format, ptr null)
              ret void
            }}"
        );
        generate(&job(), &ir).unwrap()
    };
    let variables = generate(&job(), "@count = addrspace(1) externally_initialized global i32 7").unwrap();
    let joined = ptx::join([&variables, &piece("first", 5), &piece("second", 9)].map(String::as_str));
    let (_, second) = joined.split_once(".entry first").unwrap();
    assert!(second.contains("table$1;") && second.contains("helper$1, "), "{joined}");

    let cubin = assemble(&joined).unwrap();
    assert!(cubin.kernel("first").is_some() && cubin.kernel("second").is_some());
    let variables: Vec<_> = cubin.variables.iter().map(|v| (&*v.name, v.initializer.as_ref().unwrap()[0])).collect();
    assert_eq!(variables, [("count", 7), ("table", 5), ("table$1", 9)]);
}

#[test]
fn a_stub_keeps_the_parameters_and_drops_the_body() {
    let ptx = generate(&Job { stubs: vec!["k".into()], ..job() }, MULTIPLY_ADD).unwrap();
    assert!(ptx.contains("vprintf") && ptx.contains("trap;") && !ptx.contains("mul.rn"), "{ptx}");
    assert_eq!(assemble(&ptx).unwrap().kernels[0].parameters.len(), 4);
}

#[test]
fn faults_in_the_code_are_told_from_faults_in_the_options() {
    let rejection = |ir| match generate(&job(), ir) {
        Err(Error::Rejected(reason)) => reason,
        other => panic!("{other:?}"),
    };
    assert!(rejection("define void @f( {").starts_with("not valid LLVM IR"));
    assert!(rejection("define ptx_kernel void @\"a;b\"() { ret void }").contains("cannot spell"));
    let bad_constraint = r#"define ptx_kernel void @k() { call void asm sideeffect "", "{nowhere}"(i32 1) ret void }"#;
    assert!(rejection(bad_constraint).starts_with("LLVM: "));

    let passes = Passes { pipeline: Some("no-such-pass".into()), ..Passes::default() };
    assert!(matches!(generate(&Job { passes, ..job() }, MULTIPLY_ADD), Err(Error::Setup(_))));
    let nonsense = job().target.empty_ptx() + ".entry k() { frobnicate; }";
    assert!(matches!(assemble(&nonsense), Err(Error::Rejected(reason)) if reason.contains("frobnicate")));
}

#[test]
fn text_is_recognised_as_people_save_it() {
    let saved = format!("\u{feff}\r\n; a comment\r\n{}", MULTIPLY_ADD.replace('\n', "\r\n"));
    assert!(is_llvm_ir(saved.as_bytes()));
    assert_eq!(generate(&job(), &saved), generate(&job(), MULTIPLY_ADD));
    assert!(!is_llvm_ir(b"") && !is_llvm_ir(b"\x7fELF") && !is_llvm_ir(b".version 7.8"));
}
