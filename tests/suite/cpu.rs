//! The CPU device gives the known answers, and agrees with the oracle instruction by instruction.

use recubin_kernels::{Toolkit, instructions::groups, suites};
use recubin_oracle::{Module, Order, Schedule};

use crate::compiled::{Compiled, OnCpu, assert_none, for_generations, interpret, translator};

for_generations! { general_code_gives_the_answers:
    sm_35 = OLD 35, sm_61 = NEW 61, sm_70 = OLD 70, sm_75 = NEW 75, sm_90 = NEW 90, sm_120 = NEW 120,
}
for_generations! { specialised_code_gives_the_answers: specialised_sm_52 = NEW 52, specialised_sm_86 = OLD 86 }
for_generations! { instructions_agree: instructions_sm_61 = NEW 61, instructions_sm_89 = NEW 89 }

fn general_code_gives_the_answers(toolkit: Toolkit, sm: u32) {
    gives_the_answers(toolkit, sm, false);
}

fn specialised_code_gives_the_answers(toolkit: Toolkit, sm: u32) {
    gives_the_answers(toolkit, sm, true);
}

fn gives_the_answers(toolkit: Toolkit, sm: u32, specialised: bool) {
    let mut failures = Vec::new();
    for suite in suites().into_iter().filter(|suite| suite.since <= sm) {
        let (compiled, cases) = (Compiled::from_cuda(toolkit, suite.source, sm), suite.cases(sm));
        let lifted = translator().lift(&compiled.cubin).unwrap();
        let cpu = OnCpu::new(&lifted.output, specialised);
        failures.extend(compiled.failures(&lifted, |kernel| {
            cases.iter().filter(|case| case.kernel == kernel).try_for_each(|case| case.check(&cpu.run(case)?))
        }));
    }
    assert_none(&failures);
}

fn instructions_agree(toolkit: Toolkit, sm: u32) {
    let mut failures = Vec::new();
    for group in groups() {
        let source = group.ptx(sm);
        let (compiled, reference) = (Compiled::new(toolkit, &source, sm), Module::parse(&source).unwrap());
        let lifted = translator().lift(&compiled.cubin).unwrap();
        let cpu = OnCpu::new(&lifted.output, sm >= 70);
        failures.extend(compiled.failures(&lifted, |kernel| {
            let form = group.forms(sm).find(|form| form.kernel == kernel).unwrap();
            let launch = form.launch();
            let expected = interpret(&reference, &launch, Schedule::Independent(Order::Forward))?;
            form.compare(&expected[1], &cpu.run(&launch)?[1])
                .map_err(|difference| format!("`{}`: {difference}", form.text))
        }));
    }
    assert_none(&failures);
}
