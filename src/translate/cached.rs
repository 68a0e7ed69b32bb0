//! Keeps translations in the cache, at two steps: what LLVM makes of a cubin, and what ptxas makes of PTX.

use recubin_binary::Cubin;
use recubin_llvm::{Passes, Ptxas, Target, inkwell::support::get_llvm_version};

use super::{Goal, KernelStatus, Translation, Translator, lifted};
use crate::{Key, Result};

type Parts = Translation<Vec<Vec<u8>>>;

pub fn translate(translator: &Translator<'_>, cubin: &Cubin, goal: Goal<'_>) -> Result<Parts> {
    // A user's own pass may be there for what it prints.
    let Some(cache) = translator.cache.as_ref().filter(|_| !translator.passes.is_custom() && goal.judge.is_none())
    else {
        return lifted::translate(translator, cubin, goal);
    };
    let Passes { level, pipeline: _, plugins: _ } = translator.passes;
    let options = format!("{:?}", (goal.target, goal.product, level, translator.recovery));
    let key =
        Key::of("translation", &(env!("RECUBIN_SOURCES"), get_llvm_version(), options, &translator.probes, cubin));
    if let Some(parts) = cache.get(&key).and_then(|entry| decode(&entry)) {
        translator.advance(super::weight(&cubin.kernels));
        return Ok(parts);
    }
    let parts = lifted::translate(translator, cubin, goal)?;
    // A refusal without an address may come from a worker that ran out of memory or was killed.
    if let Some(entry) = encode(&parts).filter(|_| parts.refusals().all(|(_, refusal)| refusal.address.is_some())) {
        cache.put(&key, &entry);
    }
    Ok(parts)
}

pub fn assemble(translator: &Translator<'_>, ptx: &str, target: Target, ptxas: &Ptxas) -> Result<Vec<u8>> {
    let Some(cache) = &translator.cache else { return Ok(ptxas.assemble(ptx, target)?) };
    let key = Key::of("ptxas", &(ptxas.identity()?, Ptxas::arguments(target), ptx));
    if let Some(cubin) = cache.get(&key) {
        return Ok(cubin);
    }
    Ok(ptxas.assemble(ptx, target).inspect(|cubin| cache.put(&key, cubin))?)
}

/// A line of JSON with the kernels and the size of each part, then the parts.
fn encode(Translation { output, kernels }: &Parts) -> Option<Vec<u8>> {
    let mut entry = serde_json::to_vec(&(kernels, Vec::from_iter(output.iter().map(Vec::len)))).ok()?;
    entry.push(b'\n');
    output.iter().for_each(|part| entry.extend_from_slice(part));
    Some(entry)
}

fn decode(entry: &[u8]) -> Option<Parts> {
    let end = entry.iter().position(|&byte| byte == b'\n')?;
    let (kernels, sizes): (Vec<KernelStatus>, Vec<usize>) = serde_json::from_slice(&entry[..end]).ok()?;
    let mut rest = &entry[end + 1..];
    let output = sizes.into_iter().map(|size| rest.split_off(..size).map(<[u8]>::to_vec)).collect::<Option<_>>()?;
    Some(Translation { output, kernels })
}
