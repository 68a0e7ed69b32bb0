//! Translates LLVM IR that the user supplies. Its private variables tie it together, so it is compiled whole.

use recubin_binary::Arch;
use recubin_llvm::{Error, Job, Passes, Product, Target};

use super::{Goal, KernelStatus, Refusal, Translation, Translator};
use crate::Result;

pub fn kernel_names(translator: &Translator<'_>, ir: &[u8]) -> Result<Vec<String>> {
    let job = Job::new(Target::new(Arch::new(80))?, Passes::default(), Product::KernelNames);
    let names = translator.backend.run(&job, ir)?;
    Ok(String::from_utf8_lossy(&names).split_terminator('\0').map(str::to_owned).collect())
}

pub fn translate(
    translator: &Translator<'_>,
    ir: &[u8],
    without: &[String],
    goal: Goal<'_>,
) -> Result<Translation<Vec<Vec<u8>>>> {
    let names = kernel_names(translator, ir)?;
    let wanted = names.iter().filter(|name| !without.contains(name));
    let mut kernels: Vec<_> = wanted
        .map(|name| KernelStatus { name: name.clone(), refusal: None, slow: Vec::new(), sites: Vec::new() })
        .collect();
    let compile = |dropped, stubs| {
        let job = Job { dropped, stubs, ..Job::new(goal.target, translator.passes.clone(), goal.product) };
        goal.judge(translator.backend.run(&job, ir)?)
    };
    let output = match compile(without.to_vec(), Vec::new()) {
        Err(Error::Rejected(_)) => {
            let alone = |some: &[KernelStatus]| {
                let others = names.iter().filter(|&name| some.iter().all(|kernel| kernel.name != *name));
                compile(others.cloned().collect(), Vec::new()).map(drop)
            };
            // If it fails without any kernel, then none is to blame.
            alone(&[])?;
            blame(&mut kernels, &alone)?;
            let refused = kernels.iter().filter(|kernel| kernel.refusal.is_some());
            compile(without.to_vec(), refused.map(|kernel| kernel.name.clone()).collect())
        }
        other => other,
    };
    if goal.judge.is_none() {
        translator.advance(ir.len());
    }
    Ok(Translation { output: vec![output?], kernels })
}

/// Refuses each kernel that does not compile on its own.
fn blame(kernels: &mut [KernelStatus], compile: &impl Fn(&[KernelStatus]) -> Result<(), Error>) -> Result<(), Error> {
    match (compile(kernels), kernels) {
        (Err(Error::Rejected(cause)), [kernel]) => kernel.refusal = Some(Refusal::new(cause)),
        (Err(Error::Rejected(_)), kernels @ [_, _, ..]) => {
            let (first, second) = kernels.split_at_mut(kernels.len() / 2);
            blame(first, compile)?;
            blame(second, compile)?;
        }
        (other, _) => other?,
    }
    Ok(())
}
