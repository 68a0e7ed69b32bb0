//! Compares what the host sees of two cubins.

use recubin_binary::{Cubin, Kernel, Space, Variable};

/// How the host could tell the port of `kernel` from the original, if it could.
pub fn kernel_mismatch(original: &Cubin, ported: &Cubin, kernel: &Kernel) -> Option<String> {
    let Some(port) = ported.kernel(&kernel.name) else { return Some("the kernel is missing".to_owned()) };
    // Only the number of threads is bounded, not the shape of the block.
    let bound = |kernel: &Kernel| kernel.max_threads.map(|size| size.iter().product::<u32>());
    let aspects = [
        (port.parameters == kernel.parameters, "parameter offsets or sizes"),
        (bound(port) == bound(kernel) && port.required_threads == kernel.required_threads, "launch bounds"),
        (port.cluster == kernel.cluster, "cluster size"),
    ];
    let own = aspects.into_iter().find(|(same, _)| !same).map(|(_, aspect)| format!("other {aspect}"));
    own.or_else(|| original.variables.iter().find_map(|variable| variable_mismatch(ported, variable)))
}

fn variable_mismatch(ported: &Cubin, variable: &Variable) -> Option<String> {
    let problem = match ported.variables.iter().find(|it| it.name == variable.name) {
        None => "is missing",
        Some(port) if port.size != variable.size => "has another size",
        Some(port) if port.space != variable.space => "is in another space",
        // Code picks among constants by arithmetic on their offsets.
        Some(port) if port.space != Space::Global && port.offset != variable.offset => "has another offset",
        Some(port) if significant(port) != significant(variable) => "has another initial value",
        Some(_) => return None,
    };
    Some(format!("a variable {problem}: {}", variable.name))
}

/// The initial value without the zeros at its end.
fn significant(variable: &Variable) -> &[u8] {
    let bytes = variable.initializer.as_deref().unwrap_or_default();
    &bytes[..bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)]
}
