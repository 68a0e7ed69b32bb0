//! The port of each one-instruction kernel agrees on edge values with the PTX that it was compiled from.

use recubin_kernels::{Toolkit, instructions::groups};
use recubin_oracle::{Module, Order, Schedule};

use crate::compiled::{Compiled, assert_none, for_generations, interpret, target, translator};

for_generations! { ports_agree:
    sm_50_by_11_8 = OLD 50, sm_61_by_12_9 = NEW 61, sm_75_by_11_8 = OLD 75, sm_86_by_12_9 = NEW 86,
}

fn ports_agree(toolkit: Toolkit, sm: u32) {
    let (translator, mut failures) = (translator(), Vec::new());
    for group in groups() {
        let source = group.ptx(sm);
        let compiled = Compiled::new(toolkit, &source, sm);
        let ported = translator.port(&compiled.cubin, target(90)).unwrap();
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
