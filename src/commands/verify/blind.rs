//! Compares every kernel under launches that are made up for it.

use std::collections::HashMap;

use anyhow::Result;
use rayon::prelude::*;
use recubin::binary::Cubin;
use recubin::runtime::blind::{self, Verdict};
use recubin::{Bitcode, Source, Translator};

use super::side::Port;
use super::{Args, Finding, Judgement, Results, Status};
use crate::commands::launch::{is_kernels_fault, read_for};
use crate::commands::progress::Progress;
use crate::commands::work::{Code, Module, Work};

/// Each kernel with its module, and with the number of earlier kernels of its name.
fn kernels(work: &Work) -> Vec<(&str, usize, &Module)> {
    let mut seen = HashMap::<_, usize>::new();
    let named =
        work.modules.iter().flat_map(|module| module.kernel_names().into_iter().map(move |name| (name, module)));
    named.map(|(name, module)| (name, *seen.entry(name).and_modify(|count| *count += 1).or_default(), module)).collect()
}

pub fn compare(args: &Args) -> Result<Results> {
    let translator = args.passes.translator()?;
    let original = Work::read(&args.original, &translator, None)?;
    let port = Port::read(args, None)?;
    let ported = read_for(None, &port.input, &port.contents, &translator)?;
    let counterparts: HashMap<_, _> =
        kernels(&ported).into_iter().map(|(name, copy, module)| ((name, copy), module)).collect();

    let mut chosen: Vec<_> = kernels(&original).into_iter().enumerate().collect();
    anyhow::ensure!(!chosen.is_empty(), "{}: it has no kernel", args.original.name());
    if let Some(count) = args.sample {
        fastrand::Rng::with_seed(args.seed).shuffle(&mut chosen);
        chosen.truncate(count);
        chosen.sort_by_key(|&(index, _)| index);
    }
    let progress = Progress::new(chosen.len())?;
    let examine = |&(_, (name, copy, module)): &(usize, (&str, usize, &Module))| {
        let judgement = match counterparts.get(&(name, copy)) {
            Some(counterpart) => judge(&translator, name, [module, counterpart], args.seed)?,
            None => (Status::Different, "the port has no such kernel".into(), false),
        };
        progress.advance(1);
        Ok(Finding::new(name, module.number, judgement))
    };
    let findings: Vec<Result<_>> = chosen.par_iter().with_max_len(1).map(examine).collect();
    let basis =
        format!("our own lifting of both sides, launched blind on the CPU, and not on hardware{}", port.caveat());
    Ok(Results { format: 1, basis, kernels: findings.into_iter().collect::<Result<_>>()? })
}

fn judge(translator: &Translator<'_>, name: &str, modules: [&Module; 2], seed: u64) -> Result<Judgement> {
    if let [Some(original), Some(ported)] = modules.map(|module| module.cubin()?.kernel(name))
        && original.parameters != ported.parameters
    {
        return Ok((Status::Different, "their parameters differ in size or place".into(), false));
    }
    let mut lifted = Vec::new();
    for (side, module) in ["original", "port"].into_iter().zip(modules) {
        match lift(translator, module, name)? {
            Ok(bitcode) => lifted.push(bitcode.0),
            Err(refusal) => return Ok((Status::Inconclusive, format!("the {side} is refused: {refusal}"), true)),
        }
    }
    Ok(match blind::compare(&lifted[0], &lifted[1], name, seed).map_err(recubin::Error::from) {
        Ok(Verdict::Equal { launches, bytes }) => {
            (Status::Equal, format!("{launches} launches that change {bytes} bytes"), false)
        }
        Ok(Verdict::Different { launch, difference }) => {
            (Status::Different, format!("{difference}, with {launch}"), false)
        }
        Ok(Verdict::Inconclusive(reason)) => (Status::Inconclusive, reason, false),
        Err(error) => (Status::Inconclusive, error.to_string(), is_kernels_fault(&error)),
    })
}

/// A module with one of its kernels.
fn lift(translator: &Translator<'_>, module: &Module, name: &str) -> Result<Result<Bitcode, recubin::Refusal>> {
    let mut lifted = match &module.code {
        Code::Cubin(cubin) => {
            let Cubin { functions, variables, banks, unknown_attributes, .. } = cubin;
            translator.lift(&Cubin {
                kernels: cubin.kernel(name).into_iter().cloned().collect(),
                functions: functions.clone(),
                variables: variables.clone(),
                banks: banks.clone(),
                unknown_attributes: unknown_attributes.clone(),
                lines: Default::default(),
                ..*cubin
            })
        }
        Code::Llvm { ir, kernels, without } => {
            let without: Vec<_> = kernels.iter().chain(without).filter(|&other| other != name).cloned().collect();
            translator.lift(Source::Llvm { ir, without: &without })
        }
    }?;
    Ok(lifted.kernels.pop().and_then(|kernel| kernel.refusal).map_or(Ok(lifted.output), Err))
}
