//! Takes a word from a 64-bit value where the code would otherwise compute it a second time.
//!
//! Widening makes new operations beside the old ones, and the old words stay for whatever uses only one of them.

use recubin_ir::{Args, Block, Builder, Cfg, EntityRef, Function, Op, Type, Value};
use rustc_hash::FxHashMap;

use crate::recover::sums::low_word;

/// The last phi or effect that a value needs: its block, and its place there.
type Readiness = (Block, usize);

pub fn reuse(function: &mut Function) {
    // Wide values come as early as they can, so that a word comes first only if the whole needs it.
    let live = function.live_values();
    let mut roots: Vec<Value> = live.iter().copied().filter(|&value| is_wide(function, value)).collect();
    if roots.is_empty() {
        return;
    }
    roots.sort_by_key(|&value| function[value].origin);
    let order = function.needed_by([roots, live].concat());

    let cfg = Cfg::new(function);
    let mut ready: Vec<Readiness> = vec![(Function::ENTRY, 0); function.value_count()];
    for &block in cfg.blocks() {
        let (phis, effects) =
            (function[block].phis.iter().zip(std::iter::repeat(0)), function[block].effects.iter().zip(1..));
        phis.chain(effects).for_each(|(value, place)| ready[value.index()] = (block, place));
    }
    let mut b = Builder::new(function);
    let mut better = FxHashMap::<Value, Value>::default();
    // For each word that a wide operation computes along the way: that word of it, and when it can be had.
    let mut offers = FxHashMap::<Value, (Value, Readiness)>::default();
    for value in order.into_iter().filter(|&value| b[value].op.is_pure()).collect::<Vec<_>>() {
        let (op, ty) = (b[value].op, b.ty(value));
        let needs = b[value].args.iter().map(|arg| ready[arg.index()]);
        let (block, place) =
            needs.max_by_key(|&(block, place)| (cfg.rank(block), place)).unwrap_or((Function::ENTRY, 0));
        ready[value.index()] = (block, place);
        b.origin = b[value].origin;
        let args: Args = b[value].args.iter().map(|arg| *better.get(arg).unwrap_or(arg)).collect();
        let mut new = if args == b[value].args { value } else { b.make(op, ty, &args) };
        if let Some(&(word, (from, at))) = offers.get(&new)
            && if from == block { at <= place } else { cfg.dominates(from, block) }
        {
            new = word;
        } else if is_wide(&b, new) {
            offers.extend(words(&mut b, new).map(|(narrow, word)| (narrow, (word, (block, place)))));
        }
        better.extend((new != value).then_some((value, new)));
    }
    if better.is_empty() {
        return;
    }
    // Only the users that are not pure are left to update.
    let update = |args: &mut [Value]| args.iter_mut().for_each(|arg| *arg = *better.get(arg).unwrap_or(arg));
    for &block in cfg.blocks() {
        for user in [&function[block].phis[..], &function[block].effects].concat() {
            update(&mut function[user].args);
        }
        update(function[block].terminator.args_mut());
    }
}

fn is_wide(function: &Function, value: Value) -> bool {
    use Op::*;
    function[value].ty == Type::I64 && matches!(function[value].op, Add | Sub | Mul | And | Or | Xor | Select)
}

/// The 32-bit operations that give a word of `whole`, each with that word.
fn words(b: &mut Builder<'_>, whole: Value) -> impl Iterator<Item = (Value, Value)> + use<> {
    let (op, args) = (b[whole].op, b[whole].args.clone());
    let mut of = |word: fn(&mut Builder<'_>, Value) -> Value| {
        let args: Args = args.iter().map(|&arg| if b.ty(arg) == Type::I64 { word(b, arg) } else { arg }).collect();
        let narrow = b.make(op, Type::I32, &args);
        (b[narrow].op == op && !args.contains(&narrow)).then(|| (narrow, word(b, whole)))
    };
    let carries = matches!(op, Op::Add | Op::Sub | Op::Mul);
    [of(low_word), if carries { None } else { of(|b, value| b.high(value)) }].into_iter().flatten()
}
