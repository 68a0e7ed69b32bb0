//! Takes the arguments and results that nothing needs out of subroutines.
//!
//! A subroutine starts out taking every register that it reads and returning every one that it writes.

use recubin_ir::{Builder, Function, Kernel, Op, Terminator, Value};

pub fn prune(kernel: &mut Kernel) {
    // Fewer results need fewer arguments, which may have been another call's results.
    while (0..kernel.subroutines.len()).rev().fold(false, |changed, callee| prune_one(kernel, callee) | changed) {}
}

/// Returns whether the signature of the subroutine changed.
fn prune_one(kernel: &mut Kernel, index: usize) -> bool {
    let (earlier, later) = kernel.subroutines.split_at_mut(index + 1);
    let callee = &mut earlier[index];
    let call = Op::Call(index as u32);
    let calls = |function: &&mut Function| function.effects().any(|(_, effect)| function[effect].op == call);
    let mut callers: Vec<&mut Function> = later.iter_mut().chain([&mut kernel.body]).filter(calls).collect();

    let result_index = |f: &Function, value| f.result_of(value).filter(|&(of, _)| f[of].op == call).map(|r| r.1.into());
    let results: Vec<_> = callers.iter().map(|caller| live_with_index(caller, result_index)).collect();
    let kept_results = used(callee.results.len(), results.iter().flatten());
    retain(&mut callee.results, &kept_results);
    for block in callee.blocks() {
        if let Terminator::Return(values) = &mut callee[block].terminator {
            retain(values, &kept_results);
        }
    }
    let arguments = live_with_index(callee, |f, value| match f[value].op {
        Op::Argument(index) => Some(index as usize),
        _ => None,
    });
    let kept_arguments = used(callee.arguments.len(), &arguments);
    if kept_results.iter().chain(&kept_arguments).all(|&kept| kept) {
        return false;
    }

    retain(&mut callee.arguments, &kept_arguments);
    renumber(callee, &arguments, &kept_arguments, |index| Op::Argument(index as u32));
    callee.rewrite(Builder::NO_RULES);
    for (caller, results) in callers.iter_mut().zip(&results) {
        renumber(caller, results, &kept_results, |index| Op::Result(index as u16));
        let sites: Vec<Value> = caller.effects().map(|(_, effect)| effect).filter(|&e| caller[e].op == call).collect();
        for site in sites {
            let mut kept = [true].iter().chain(&kept_arguments);
            caller[site].args.retain(|_| kept.next() == Some(&true));
        }
    }
    true
}

/// The live values to which `index_of` gives an index.
fn live_with_index(f: &Function, index_of: impl Fn(&Function, Value) -> Option<usize>) -> Vec<(Value, usize)> {
    f.live_values().into_iter().filter_map(|value| Some((value, index_of(f, value)?))).collect()
}

fn used<'a>(count: usize, uses: impl IntoIterator<Item = &'a (Value, usize)>) -> Vec<bool> {
    let mut used = vec![false; count];
    uses.into_iter().for_each(|&(_, index)| used[index] = true);
    used
}

fn retain<T>(items: &mut Vec<T>, kept: &[bool]) {
    let mut kept = kept.iter();
    items.retain(|_| kept.next() == Some(&true));
}

fn renumber(f: &mut Function, values: &[(Value, usize)], kept: &[bool], op: impl Fn(usize) -> Op) {
    for &(value, index) in values {
        f.redefine(value, op(kept[..index].iter().filter(|&&kept| kept).count()));
    }
}
