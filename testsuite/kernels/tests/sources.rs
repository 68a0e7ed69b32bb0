//! The sources agree with what is said about them.

use std::collections::BTreeSet;
use std::path::Path;

use recubin_kernels::{Toolkit, suites};

#[test]
fn every_kernel_has_a_case() {
    for suite in suites() {
        for sm in [52, 80].into_iter().filter(|&sm| sm >= suite.since) {
            let ptx = Toolkit::NEW.ptx(suite.source, sm).unwrap();
            let entries = ptx.lines().filter_map(|line| line.strip_prefix(".visible .entry ")?.strip_suffix('('));
            let cases = suite.cases(sm);
            let launched: BTreeSet<_> = cases.iter().map(|case| case.kernel.as_str()).collect();
            assert_eq!(entries.collect::<BTreeSet<_>>(), launched, "{} at sm_{sm}", suite.name);
        }
    }
}

#[test]
fn the_example_cubin_is_built_from_its_source() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    let ptx = Toolkit::OLD.ptx(&std::fs::read_to_string(examples.join("dot.cu")).unwrap(), 52).unwrap();
    let (built, committed) = (Toolkit::OLD.cubin(&ptx, 52).unwrap(), examples.join("dot.sm_52.cubin"));
    let is_current = std::fs::read(&built).ok() == std::fs::read(&committed).ok();
    assert!(is_current, "copy {} to {}", built.display(), committed.display());
}
