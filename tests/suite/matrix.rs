//! Tensor cores: every form of `mma`, and our kernels, ported to GPUs that have them and to GPUs that do not.

use recubin::{Target, binary::Cubin};
use recubin_kernels::products::{Product, module, products};
use recubin_kernels::{Case, Toolkit, suites};
use recubin_oracle::{Module, Order, Schedule};

use crate::compiled::{Compiled, OnCpu, assert_none, for_generations, interpret, ptxas, target, translator};
use crate::known_answers::gives_the_answers;

for_generations! { products_agree: products_sm_70 = NEW 70, products_sm_89 = NEW 89, products_sm_120 = NEW 120 }

/// Holds each kernel of `compiled` that has a product among `products` against the oracle's run of its own PTX.
fn failures<T>(
    compiled: &Compiled,
    reference: &Module,
    products: &[Product],
    translation: &recubin::Translation<T>,
    run: impl Fn(&Product) -> Result<Vec<Vec<u8>>, String> + Sync,
) -> Vec<String> {
    compiled.failures(translation, |kernel| {
        let product = products.iter().find(|product| product.launch.kernel == kernel).unwrap();
        let expected = interpret(reference, &product.launch, Schedule::Independent(Order::Forward))?;
        let found = run(product)?;
        let byte = expected[1].iter().zip(&found[1]).position(|(expected, found)| expected != found);
        byte.map_or(Ok(()), |byte| Err(format!("`{}` differs in lane {}", product.opcode, byte / 8 % 32)))
    })
}

fn products_agree(toolkit: Toolkit, sm: u32) {
    let mut products = products(sm);
    // Blackwell has no product of bits, and ptxas makes one with a form of MOVM that is refused.
    products.retain(|product| sm < 100 || !product.opcode.contains("b1"));
    let source = module(&products, sm);
    let (mut compiled, reference) = (Compiled::new(toolkit, &source, sm), Module::parse(&source).unwrap());
    let (translator, mut all) = (translator(), Vec::new());
    for &to in if sm < 90 { &[120, 80, 75, 52][..] } else { &[120, 80] } {
        let is_beyond = |it: &Product| it.sparse && to < if it.opcode.contains("e4m3") { 120 } else { 80 };
        compiled
            .cubin
            .kernels
            .retain(|kernel| !products.iter().any(|it| it.launch.kernel == kernel.name && is_beyond(it)));
        let ported = translator.assemble(&compiled.cubin, target(to), &ptxas()).unwrap();
        let port = Module::parse(&ported.output.ptx).unwrap();
        let run = |product: &Product| interpret(&port, &product.launch, Schedule::Independent(Order::Reverse));
        all.extend(
            failures(&compiled, &reference, &products, &ported, run).iter().map(|it| format!("to sm_{to}: {it}")),
        );
    }
    compiled.cubin.kernels.retain(|kernel| !kernel.name.starts_with("sparse"));
    let lifted = translator.lift(&compiled.cubin).unwrap();
    let cpu = OnCpu::new(&lifted.output, false);
    all.extend(failures(&compiled, &reference, &products, &lifted, |product| cpu.run(&product.launch)));
    assert_none(&all);
}

/// Ports of the suite `name`, from and to each pair of GPUs.
fn trips_give_the_answers(name: &str, trips: &[(u32, u32)]) {
    let suite = suites().into_iter().find(|suite| suite.name == name).unwrap();
    let failures = trips.iter().flat_map(|&(from, to)| gives_the_answers(&suite, Toolkit::NEW, from, target(to)));
    assert_none(&failures.collect::<Vec<_>>());
}

#[test]
fn older_gpus_give_the_answers() {
    trips_give_the_answers("matrix", &[(70, 61), (80, 75), (80, 50), (120, 86)]);
}

#[test]
fn barriers_give_the_answers_in_hardware_and_in_software() {
    trips_give_the_answers("phase", &[(80, 70), (90, 120), (90, 80), (120, 100), (120, 75)]);
}

#[test]
fn clusters_give_the_answers() {
    trips_give_the_answers("cluster", &[(90, 120), (120, 90)]);
}

#[test]
fn a_port_says_what_is_slow_and_what_is_missing() {
    let port = |from, kernel: &str, to| {
        let mut cubin = Compiled::new(Toolkit::NEW, &module(&products(from), from), from).cubin;
        cubin.kernels.retain(|it| it.name == kernel);
        let status = translator().port(&cubin, target(to)).unwrap().kernels.remove(0);
        status.refusal.map_or(status.slow.join(" "), |refusal| refusal.cause)
    };
    let (volta, ampere) = ("dense_m8k4_row_col_f32_f16_f16_f32", "dense_m16k16_row_col_f32_f16_f16_f32");
    assert_eq!(port(70, volta, 75), "");
    assert_eq!(port(70, volta, 90), "mma.m8n8k4.row.col.f32.f32");
    assert_eq!(port(89, ampere, 75), "");
    assert_eq!(port(89, ampere, 70), "mma.m16n8k16.row.col.f32.f32");
    assert_eq!(port(89, &ampere.replace("dense", "sparse"), 75), "sm_75 has no mma.sp.m16n8k16.row.col.f32.f32");
}

/// The PTX of one of the kernels of `matrix.cu`, ported from `sm` to the same GPU, and its launch.
fn round_trip(kernel: &str, sm: u32) -> (String, Case) {
    let suite = suites().into_iter().find(|suite| suite.name == "matrix").unwrap();
    let mut cubin = Compiled::from_cuda(Toolkit::NEW, suite.source, sm).cubin;
    cubin.kernels.retain(|it| it.name == kernel);
    let case = suite.cases(sm).into_iter().find(|case| case.kernel == kernel).unwrap();
    (translator().port(&cubin, target(sm)).unwrap().output, case)
}

#[test]
fn the_steps_of_voltas_product_become_one() {
    // Two products of 16 by 16 by 16, each in four slices of depth.
    assert_eq!(round_trip("halves_row_col", 70).0.matches("mma.sync").count(), 8);
}

#[test]
fn a_pipeline_keeps_its_depth_and_the_oracle_would_see_more() {
    let (ptx, case) = round_trip("pipeline", 80);
    let ptx = ptx.replace('\t', "");
    assert!(ptx.contains("cp.async.wait_group 1;") && !ptx.contains("cp.async.wait_group 0;"));
    let weaker = Module::parse(&ptx.replace("wait_group 1;", "wait_group 2;")).unwrap();
    assert!(case.check(&interpret(&weaker, &case, Schedule::Independent(Order::Forward)).unwrap()).is_err());
}

#[test]
fn wgmma_is_refused_by_name() {
    let hopper = Target::new("sm_90a".parse().unwrap()).unwrap();
    let kernel = ".visible .entry k(.param .u64 p) { .reg .b64 %p; .reg .b32 %d<2>; ld.param.u64 %p, [p];
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%d0, %d1}, %p, %p, 0, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; st.global.b32 [%p], %d0; ret; }";
    let cubin = Cubin::parse(&ptxas().assemble(&(hopper.empty_ptx() + kernel), hopper).unwrap()).unwrap();
    let ported = translator().port(&cubin, target(120)).unwrap();
    assert_eq!(ported.refusals().next().unwrap().1.cause, "wgmma is not supported");
}
