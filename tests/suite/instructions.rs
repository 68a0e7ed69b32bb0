//! The port of each one-instruction kernel agrees on edge values with the PTX that it was compiled from.

use recubin_kernels::{
    Toolkit,
    instructions::{Group, groups},
};
use recubin_oracle::{Module, Order, Schedule};

use crate::compiled::{Compiled, assert_none, compare, for_generations, interpret, target, translator};

for_generations! { ports_agree:
    sm_50_by_11_8 = OLD 50, sm_61_by_12_9 = NEW 61, sm_75_by_11_8 = OLD 75, sm_89_by_12_9 = NEW 89, sm_90_by_12_9 = NEW 90,
    sm_35_by_11_8 = OLD 35, sm_120_by_12_9 = NEW 120, sm_120_by_13_5 = LATEST 120,
}

fn ports_agree(toolkit: Toolkit, sm: u32) {
    assert!(groups().iter().flat_map(|group| group.forms(sm)).count() > 100);
    agree(groups(), toolkit, sm, 90);
}

for_generations! { ports_agree_on_constants:
    constants_sm_35 = OLD 35, constants_sm_60 = NEW 60, constants_sm_75 = OLD 75, constants_sm_90 = NEW 90, constants_sm_120 = LATEST 120,
}

/// `RECUBIN_SEED` chooses other constants.
fn ports_agree_on_constants(toolkit: Toolkit, sm: u32) {
    let seed = std::env::var("RECUBIN_SEED").map_or(1, |seed| seed.parse().unwrap());
    // ptxas miscompiles video instructions on literals: it drops their selectors, and makes a store of `vset`.
    let groups = groups().into_iter().filter(|group| group.name != "video");
    agree(groups.map(|group| group.with_constants(seed)).collect(), toolkit, sm, 90);
}

/// The oldest target has only the helpers' portable bodies.
#[test]
fn narrow_types_on_a_target_without_them() {
    let narrow = groups().into_iter().filter(|group| ["half", "narrow"].contains(&group.name));
    agree(narrow.collect(), Toolkit::NEW, 89, 50);
}

/// The oracle has no `f32x2`, so the reference does each half by itself.
#[test]
fn pairs_of_singles_agree_with_their_halves() {
    let forms = [
        ("add.rn", "ab cd"),
        ("mul.rz.ftz", "ba cc"),
        ("fma.rn", "ab dc ba"),
        ("fma.rm", "aa kk cd"),
        ("add.rp", "ab kk"),
        ("mul.rn", "kk cd"),
        ("fma.rn", "ab cd kk"),
        ("add.rz", "aa dc"),
    ];
    let module = |code: &dyn Fn(&str, &[&str]) -> String| {
        let kernels = forms.iter().enumerate().map(|(index, (op, pairs))| {
            let code = code(op, &Vec::from_iter(pairs.split(' ')));
            format!(
                ".visible .entry k{index}(.param .u64 rows) {{ .reg .b64 row, r, p0, p1, p2; .reg .f32 a, b, c, d, k, x, y;
                .reg .b32 t; ld.param.u64 row, [rows]; mov.u32 t, %tid.x; mad.wide.u32 row, t, 16, row;
                ld.global.v4.f32 {{a, b, c, d}}, [row]; mov.f32 k, 1.5; {code} st.global.v2.f32 [row], {{x, y}}; ret; }}\n"
            )
        });
        ".version 8.8\n.target sm_100\n.address_size 64\n".to_owned() + &kernels.collect::<String>()
    };
    let packed = module(&|op, pairs| {
        let packs = pairs.iter().enumerate().map(|(i, it)| format!("mov.b64 p{i}, {{{}, {}}};", &it[..1], &it[1..]));
        let operands = ["p0", "p1", "p2"][..pairs.len()].join(", ");
        format!("{} {op}.f32x2 r, {operands}; mov.b64 {{x, y}}, r;", packs.collect::<String>())
    });
    let halves = module(&|op, pairs| {
        let [x, y] = [0, 1].map(|half| Vec::from_iter(pairs.iter().map(|pair| &pair[half..=half])).join(", "));
        format!("{op}.f32 x, {x}; {op}.f32 y, {y};")
    });
    let compiled = Compiled::new(Toolkit::NEW, &packed, 100);
    let ported = translator().port(&compiled.cubin, target(90)).unwrap();
    let modules = [&halves, &ported.output].map(|ptx| Module::parse(ptx).unwrap());
    assert_none(&compiled.failures(&ported, |kernel| compare(&modules, kernel, 100)));
}

/// Each thread has a row of 64 bytes. No module here has constant memory.
#[test]
fn accesses_and_what_ptxas_puts_round_them() {
    let wide = "ld.global.v4.b64 {a, b, c, d}, [row];";
    for (sm, code) in [
        (120, format!("{wide} st.global.v4.b64 [row+32], {{d, a, c, b}};")),
        (100, format!("{wide} st.global.v2.b64 [row+32], {{c, a}};")),
        (120, format!("{wide} st.global.v2.b64 [row+32], {{b, c}}; st.global.b64 [row+48], a;")),
        (52, "isspacep.global p, row; @p st.b32 [row], t;".into()),
        (86, "isspacep.global p, row; @p st.b32 [row], t; prefetch.global.L2::evict_last [row];".into()),
        (61, "mov.u64 a, %clock64; mov.u64 b, %clock64; setp.le.u64 p, a, b; @p st.b32 [row], t;".into()),
    ] {
        let source = format!(
            ".version 8.8\n.target sm_{sm}\n.address_size 64\n.visible .entry k(.param .u64 rows) {{
            .reg .b64 row, a, b, c, d; .reg .b32 t; .reg .pred p;
            ld.param.u64 row, [rows]; mov.u32 t, %tid.x; mad.wide.u32 row, t, 64, row; {code} ret; }}"
        );
        let compiled = Compiled::new(Toolkit::NEW, &source, sm);
        let ported = translator().port(&compiled.cubin, target(90)).unwrap();
        let modules = [&source, &ported.output].map(|ptx| Module::parse(ptx).unwrap());
        assert_none(&compiled.failures(&ported, |kernel| compare(&modules, kernel, sm)));
    }
}

fn agree(groups: Vec<Group>, toolkit: Toolkit, sm: u32, to: u32) {
    let (translator, mut failures) = (translator(), Vec::new());
    for group in groups {
        let source = group.ptx(sm);
        let compiled = Compiled::new(toolkit, &source, sm);
        let ported = translator.port(&compiled.cubin, target(to)).unwrap();
        let modules = [&source, &ported.output].map(|ptx| Module::parse(ptx).unwrap());
        failures.extend(compiled.failures(&ported, |kernel| {
            let form = group.forms(sm).find(|form| form.kernel == kernel).unwrap();
            let launch = form.launch();
            let [expected, found] =
                modules.each_ref().map(|it| interpret(it, &launch, Schedule::Independent(Order::Forward)));
            form.compare(&expected?[1], &found?[1]).map_err(|difference| format!("`{}`: {difference}", form.text))
        }));
    }
    assert_none(&failures);
}
