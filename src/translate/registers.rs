//! Assembles small kernels without their cap on registers, unless they turn out to need it.
//!
//! ptxas takes a cap for a budget, and may spend all of it: 63 registers where it would otherwise do with 40.

use std::collections::HashSet;

use recubin_binary::Cubin;

use crate::Result;

/// The cap of every kernel whose original has no more registers than this.
const CAP: u32 = 64;
/// A kernel that had at most this many hardly ever needs the cap, which would cost a second run of ptxas.
const SMALL: u32 = 40;

/// What `ptxas` makes of the port of `source`.
pub fn assemble(source: &Cubin, ptx: &str, ptxas: impl Fn(&str) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let small = source.kernels.iter().filter(|kernel| kernel.code.registers <= SMALL);
    let mut free: HashSet<&str> = small.map(|kernel| kernel.name.as_str()).collect();
    loop {
        let cubin = ptxas(&without_caps(ptx, &mut free))?;
        let (before, kernels) = (free.len(), Cubin::parse(&cubin)?.kernels);
        kernels.iter().filter(|it| it.code.registers > CAP).for_each(|kernel| _ = free.remove(kernel.name.as_str()));
        if free.len() == before {
            return Ok(cubin);
        }
    }
}

/// Drops the caps of the `free` kernels, and from those the ones that have none.
fn without_caps(ptx: &str, free: &mut HashSet<&str>) -> String {
    let (cap, mut kernel, mut freed) = (format!(".maxnreg {CAP}\n"), None, HashSet::new());
    let is_kept = |line: &&str| {
        if let Some(heading) = line.strip_prefix(".visible .entry ") {
            kernel = heading.split('(').next().and_then(|name| free.get(name).copied());
        }
        let dropped = kernel.filter(|_| *line == cap);
        freed.extend(dropped);
        dropped.is_none()
    };
    let ptx = ptx.split_inclusive('\n').filter(is_kept).collect();
    *free = freed;
    ptx
}

#[cfg(test)]
mod tests {
    use recubin_binary::{Arch, Code, Kernel};
    use recubin_llvm::{Ptxas, Target};

    use super::*;

    /// A kernel that holds so many words at once.
    fn kernel(name: &str, words: usize) -> String {
        let each = |form: &str| (0..words).map(|i| form.replace('#', &i.to_string())).collect::<String>();
        let (loads, stores) = (each("ld.volatile.global.u32 r#, [p+4*#];"), each("st.volatile.global.u32 [p], r#;"));
        format!(
            ".visible .entry {name}(.param .u64 at)\n.maxnreg 64\n\
            {{ .reg .b64 p; .reg .b32 r<{words}>; ld.param.u64 p, [at]; {loads} {stores} ret; }}\n"
        )
    }

    #[test]
    fn only_a_kernel_that_needs_its_cap_keeps_it() {
        let ptxas = Ptxas::find(Some(&recubin_toolchain::locate("ptxas-12.9").unwrap())).unwrap();
        let target = Target::new(Arch::new(90)).unwrap();
        let ptx = target.empty_ptx() + &kernel("modest", 4) + &kernel("greedy", 90);
        let assemble_ptx = |ptx: &str| Ok(ptxas.assemble(ptx, target)?);
        let mut source = Cubin::parse(&assemble_ptx(&ptx).unwrap()).unwrap();
        for Kernel { code: Code { registers, .. }, .. } in &mut source.kernels {
            *registers = SMALL;
        }
        let port = Cubin::parse(&assemble(&source, &ptx, assemble_ptx).unwrap()).unwrap();
        assert_eq!(["modest", "greedy"].map(|name| port.kernel(name).unwrap().max_registers), [Some(255), Some(CAP)]);
    }
}
