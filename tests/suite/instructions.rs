//! The port of each one-instruction kernel agrees on edge values with the PTX that it was compiled from.

use recubin_kernels::{
    Toolkit,
    instructions::{Group, groups},
};
use recubin_oracle::{Module, Order, Schedule};

use crate::compiled::{Compiled, assert_none, for_generations, interpret, target, translator};

for_generations! { ports_agree:
    sm_50_by_11_8 = OLD 50, sm_61_by_12_9 = NEW 61, sm_75_by_11_8 = OLD 75, sm_89_by_12_9 = NEW 89, sm_90_by_12_9 = NEW 90,
    sm_35_by_11_8 = OLD 35, sm_120_by_12_9 = NEW 120, sm_120_by_13_5 = LATEST 120,
}

fn ports_agree(toolkit: Toolkit, sm: u32) {
    assert!(groups().iter().flat_map(|group| group.forms(sm)).count() > 100);
    agree(groups(), toolkit, sm, 90);
}

/// The oldest target has only the helpers' portable bodies.
#[test]
fn narrow_types_on_a_target_without_them() {
    let narrow = groups().into_iter().filter(|group| ["half", "narrow"].contains(&group.name));
    agree(narrow.collect(), Toolkit::NEW, 89, 50);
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
