//! Turns effects with a guard into branches, which is all that LLVM has.

use recubin_ir::{Block, Builder, Cfg, EntityRef, Function, Node, Op, Terminator, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// A block of neighbouring effects under one guard, which is entered or skipped on the way to `tail`.
#[derive(Clone, Copy)]
struct Detour {
    guard: Value,
    tail: Block,
}

pub fn to_branches(function: &mut Function) {
    let mut b = Builder::new(function);
    let always = b.bool(true);
    let mut detours = FxHashMap::default();
    for block in b.blocks() {
        if b[block].effects.iter().any(|&effect| b[effect].args[0] != always) {
            split_block(&mut b, block, always, &mut detours);
        }
    }
    if !detours.is_empty() {
        merge_results(&mut b, &detours);
        function.rewrite(Builder::NO_RULES);
    }
}

fn split_block(b: &mut Builder<'_>, mut head: Block, always: Value, detours: &mut FxHashMap<Block, Detour>) {
    let effects = std::mem::take(&mut b[head].effects);
    let guards: Vec<(Value, Value)> = effects.into_iter().map(|effect| (b[effect].args[0], effect)).collect();
    for run in guards.chunk_by(|x, y| x.0 == y.0) {
        let (guard, effects) = (run[0].0, run.iter().map(|&(_, effect)| effect));
        if guard == always {
            b[head].effects.extend(effects);
            continue;
        }
        let (first, last) = (b[run[0].1].origin, b[run[run.len() - 1].1].origin);
        let (body, tail) = (b.add_block(first), b.add_block(last));
        b.move_terminator(head, tail);
        (b[head].end, b[body].end) = (first, last);
        b.terminate(head, Terminator::Branch(guard, [body, tail]));
        b.terminate(body, Terminator::Jump(tail));
        for effect in effects {
            b[effect].args[0] = always;
            b[body].effects.push(effect);
        }
        detours.insert(body, Detour { guard, tail });
        head = tail;
    }
}

/// Carries the results of each detour to its tail. A choice between a result and an older value becomes one phi.
fn merge_results(b: &mut Builder<'_>, detours: &FxHashMap<Block, Detour>) {
    let (cfg, live) = (Cfg::new(b), b.live_values());
    let earliest = b.earliest_blocks(&cfg, &live);
    let home = |value: Value| earliest[value.index()];
    let dependent: Vec<Value> = live.into_iter().filter(|&value| detours.contains_key(&home(value))).collect();

    // The merges to make: the value, what it is when the detour is skipped, and what it is inside.
    let mut merges = Vec::new();
    let mut needed = FxHashSet::default();
    for &value in dependent.iter().rev() {
        let guard = detours[&home(value)].guard;
        if b[value].op.is_effect() || needed.contains(&value) {
            needed.extend(b[value].args.iter().filter(|&&arg| home(arg) == home(value)));
        }
        if b.result_of(value).is_some() {
            merges.push((value, b.make(Op::Unobserved, b[value].ty, &[]), value));
        } else if let Some((inside, skipped)) = b.arms(value, guard)
            && home(skipped) != home(value)
            && is_plain_result(b, inside)
            && home(inside) == home(value)
        {
            needed.insert(inside);
            merges.push((value, skipped, inside));
        }
    }

    // Inside the detour its results are used as they are, so what depends on them there is a copy of its own.
    let mut copies = FxHashMap::default();
    let mut phis = FxHashMap::default();
    for &(value, ..) in &merges {
        let ty = b[value].ty;
        phis.insert(value, b.add_phi(detours[&home(value)].tail, ty));
    }
    for &value in &dependent {
        let Node { op, ty, mut args, origin } = b[value].clone();
        args.iter_mut().filter(|arg| home(**arg) == home(value)).for_each(|arg| *arg = *copies.get(arg).unwrap_or(arg));
        if let Some(&phi) = phis.get(&value) {
            b.replace(value, phi);
        }
        b.origin = origin;
        if op.is_effect() {
            b[value].args = args;
        } else if needed.contains(&value) || matches!(op, Op::Result(_)) {
            copies.insert(value, b.make(op, ty, &args));
        }
    }
    for (value, skipped, inside) in merges {
        b[phis[&value]].args.extend([skipped, copies[&inside]]);
    }
}

/// Whether `value` is a result, perhaps extended or cut. Anything longer is not worth a copy.
fn is_plain_result(function: &Function, value: Value) -> bool {
    let chain = std::iter::successors(Some(value), |&value| match function[value].args[..] {
        [arg] => Some(arg),
        _ => None,
    });
    chain.take(3).any(|value| function.result_of(value).is_some())
}
