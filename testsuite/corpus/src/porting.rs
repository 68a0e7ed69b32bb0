//! The parts `lift` and `port`: how many shipped kernels go through, and whether the host sees the same module.

use anyhow::Result;
use rayon::prelude::*;
use recubin_binary::{Arch, Cubin};

use crate::library::{Library, sample};
use crate::recubin::Product;
use crate::tally::{Outcome, Row, Tallies};
use crate::{Part, Run, interface};

pub fn run(run: &Run, library: &Library) -> Result<Tallies> {
    let mut jobs = Vec::new();
    for part in [Part::Lift, Part::Port].into_iter().filter(|&part| run.has(part)) {
        for &from in &run.from {
            let mut modules = library.each_module(|module| {
                let kernels = library.cubin(module, from)?.into_iter().flat_map(|(_, cubin)| cubin.kernels);
                Ok(kernels.map(|kernel| kernel.name).collect())
            })?;
            sample(run, run.sample, &mut modules);
            let modules = modules.into_iter().enumerate().filter(|(_, kernels)| !kernels.is_empty());
            jobs.extend(modules.map(|(module, kernels)| (part, from, module, kernels)));
        }
    }
    // The largest come first, so that no thread is left alone with one at the end.
    jobs.sort_by_key(|(.., kernels)| std::cmp::Reverse(kernels.len()));
    let port = |(part, from, module, kernels): &(_, _, _, Vec<_>)| one(run, library, *part, *from, *module, kernels);
    jobs.iter().par_bridge().map(port).collect()
}

fn one(run: &Run, library: &Library, part: Part, from: Arch, module: usize, kernels: &[String]) -> Result<Tallies> {
    let mut row = Row::new(run, part, library, Some(from));
    let Some((bytes, original)) = library.cubin(module, from)? else { return Ok(row.into()) };
    let is_whole = kernels.len() == original.kernels.len();
    let named: Vec<&str> = kernels.iter().map(String::as_str).filter(|_| !is_whole).collect();
    let product = if part == Part::Lift { Product::Bitcode } else { Product::Cubin(run.target(module, from)) };
    let output = run.recubin.run(&bytes, &named, product)?;
    let ported = output.as_ref().ok().filter(|_| part == Part::Port).map(|output| Cubin::parse(&output.bytes));
    for kernel in original.kernels.iter().filter(|kernel| kernels.contains(&kernel.name)) {
        let mismatch = match &ported {
            Some(Ok(ported)) => interface::kernel_mismatch(&original, ported, kernel),
            Some(Err(error)) => Some(format!("the output is no cubin: {error}")),
            None => None,
        };
        let outcome = match (output.as_ref().map(|output| output.refusal(&kernel.name)), mismatch) {
            (Err(error), _) => Outcome::Failed(error.clone()),
            (_, Some(mismatch)) => Outcome::Mismatched(mismatch),
            (Ok(Some(reason)), _) => Outcome::of_refusal(reason),
            (Ok(None), None) => Outcome::Ported,
        };
        row.count(&kernel.name, outcome);
    }
    Ok(row.into())
}
