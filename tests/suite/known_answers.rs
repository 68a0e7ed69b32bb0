//! Ports of our CUDA kernels give their known answers when every thread runs on its own.

use recubin::{Target, binary::Cubin};
use recubin_kernels::{Suite, Toolkit, suites};
use recubin_oracle::{Module, Order, Schedule};

use crate::compiled::{Compiled, assert_none, for_generations, interpret, ptxas, target, translator};

for_generations! { ports_give_the_answers:
    sm_50_by_11_8 = OLD 50, sm_52_by_12_9 = NEW 52, sm_60_by_11_8 = OLD 60, sm_61_by_12_9 = NEW 61,
    sm_70_by_11_8 = OLD 70, sm_70_by_12_9 = NEW 70, sm_75_by_11_8 = OLD 75, sm_75_by_12_9 = NEW 75,
    sm_80_by_11_8 = OLD 80, sm_80_by_12_9 = NEW 80, sm_86_by_11_8 = OLD 86, sm_89_by_12_9 = NEW 89,
    sm_35_by_11_8 = OLD 35, sm_90_by_11_8 = OLD 90, sm_90_by_12_9 = NEW 90, sm_100_by_12_9 = NEW 100, sm_120_by_12_9 = NEW 120,
    sm_88_by_13_5 = LATEST 88, sm_110_by_13_5 = LATEST 110, sm_120_by_13_5 = LATEST 120,
    debug_sm_52 = DEBUG 52, debug_sm_86 = DEBUG 86, debug_sm_90 = DEBUG 90, debug_sm_120 = DEBUG 120,
    linked_sm_61 = LINKED 61, linked_sm_80 = LINKED 80, linked_sm_120 = LINKED 120,
}

fn ports_give_the_answers(toolkit: Toolkit, sm: u32) {
    let target = target(if toolkit == Toolkit::OLD { 120 } else { 90 });
    let suites = suites().into_iter().filter(|suite| suite.since <= sm);
    assert_none(&suites.flat_map(|suite| gives_the_answers(&suite, toolkit, sm, target)).collect::<Vec<_>>());
}

/// The failures of a port of `suite` from `sm`.
pub fn gives_the_answers(suite: &Suite, toolkit: Toolkit, sm: u32, target: Target) -> Vec<String> {
    let (compiled, cases) = (Compiled::from_cuda(toolkit, suite.source, sm), suite.cases(sm));
    let ported = translator().assemble(&compiled.cubin, target, &ptxas()).unwrap();
    assert_same_interface(&compiled.cubin, &Cubin::parse(&ported.output.cubin).unwrap());
    let module = Module::parse(&ported.output.ptx).unwrap();
    compiled.failures(&ported, |kernel| {
        for case in cases.iter().filter(|case| case.kernel == kernel) {
            for schedule in [Order::Forward, Order::Reverse, Order::Seeded(sm.into())].map(Schedule::Independent) {
                let checked = interpret(&module, case, schedule).and_then(|results| case.check(&results));
                checked.map_err(|failure| format!("schedule {schedule}: {failure}"))?;
            }
        }
        Ok(())
    })
}

fn assert_same_interface(original: &Cubin, ported: &Cubin) {
    for kernel in &original.kernels {
        let port = ported.kernel(&kernel.name).expect(&kernel.name);
        assert_eq!((&kernel.parameters, kernel.max_threads), (&port.parameters, port.max_threads), "{}", kernel.name);
        assert_eq!(kernel.cluster, port.cluster, "{}", kernel.name);
    }
    for variable in &original.variables {
        let port = ported.variables.iter().find(|port| port.name == variable.name).expect(&variable.name);
        let [found, expected] = [port, variable].map(|it| (it.size, it.space, it.managed));
        assert_eq!(found, expected, "{}", variable.name);
    }
}

#[test]
fn packed_sums_on_targets_without_them() {
    let suite = suites().into_iter().find(|suite| suite.name == "atomic").unwrap();
    assert_none(&[52, 80].map(|to| gives_the_answers(&suite, Toolkit::NEW, 90, target(to))).concat());
}

/// The schedules would prove nothing if the source's own PTX passed under them.
#[test]
fn a_plain_recompile_of_lockstep_code_fails() {
    let suite = suites().into_iter().find(|suite| suite.name == "warp").unwrap();
    let module = Module::parse(&Toolkit::OLD.ptx(suite.source, 50).unwrap()).unwrap();
    let case = suite.cases(50).into_iter().find(|case| case.kernel == "lockstep_reduction").unwrap();
    let check = |schedule| case.check(&interpret(&module, &case, schedule).unwrap());
    assert_eq!(check(Schedule::Lockstep(Order::Forward)), Ok(()));
    assert!(check(Schedule::Independent(Order::Forward)).is_err());
}
