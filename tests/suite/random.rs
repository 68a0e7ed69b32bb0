//! Random kernels go through ptxas, the port and the oracle. `cargo xtask corpus --library random` is the long run.

use recubin_kernels::{Toolkit, random};
use recubin_oracle::Module;

use crate::compiled::{Compiled, assert_none, compare, target, translator};

#[test]
fn random_kernels_compute_the_same() {
    let builds = [
        (Toolkit::OLD, 50, "-O3"),
        (Toolkit::NEW, 61, "-O1"),
        (Toolkit::NEW, 70, "-O3"),
        (Toolkit::OLD, 75, "-O0"),
        (Toolkit::NEW, 75, "-g"),
        (Toolkit::OLD, 80, "-O2"),
        (Toolkit::NEW, 89, "-O3"),
        (Toolkit::OLD, 35, "-O3"),
        (Toolkit::LATEST, 120, "-O3"),
    ];
    let mut failures = Vec::new();
    for (seed, (toolkit, sm, level)) in (0..).zip(builds) {
        let source = random::module(seed, 6, sm);
        let compiled = Compiled::read(toolkit.cubin_at(&source, sm, level).unwrap());
        let ported = translator().port(&compiled.cubin, target(if seed % 2 == 0 { 90 } else { 120 })).unwrap();
        let modules = [&source, &ported.output].map(|ptx| Module::parse(ptx).unwrap());
        failures.extend(compiled.failures(&ported, |kernel| compare(&modules, kernel, sm)));
    }
    assert_none(&failures);
}
