//! Gives each branch its own copy of a costly value that the machine code computed in several.
//!
//! Equal values are one in the IR. Left so, it would be computed above all those branches: also on the paths that never
//! need it, and in a register that stays taken.

use recubin_ir::{Block, Cfg, EntityRef, Function, Node, Op, Type, Value};
use smallvec::SmallVec;

/// Where a value is needed: by an argument of a node, or of the terminator of the block.
#[derive(Clone, Copy)]
struct Use {
    block: Block,
    user: Option<Value>,
    index: usize,
}

pub fn run(function: &mut Function) {
    if function.blocks().filter(|&block| function[block].terminator.successors().len() > 1).count() < 2 {
        return;
    }
    let (live, mut is_costly) = (function.live_values(), vec![false; function.value_count()]);
    for &value in live.iter().filter(|&&value| function[value].op.is_pure()) {
        let node = &function[value];
        is_costly[value.index()] = is_slow(node) || node.args.iter().any(|arg| is_costly[arg.index()]);
    }
    if !is_costly.contains(&true) {
        return;
    }
    let cfg = Cfg::new(function);
    let earliest = function.earliest_blocks(&cfg, &live);
    let mut by_address = cfg.blocks().to_vec();
    by_address.sort_by_key(|&block| (function[block].start, function[block].end));
    let mut uses = vec![SmallVec::<Use, 2>::new(); function.value_count()];
    let note = |uses: &mut [SmallVec<Use, 2>], args: &[Value], user, block: &dyn Fn(usize) -> Block| {
        args.iter()
            .enumerate()
            .for_each(|(index, arg)| uses[arg.index()].push(Use { block: block(index), user, index }));
    };
    for &block in cfg.blocks() {
        note(&mut uses, function[block].terminator.args(), None, &|_| block);
        for &phi in &function[block].phis {
            note(&mut uses, &function[phi].args, Some(phi), &|index| function[block].predecessors[index]);
        }
    }
    for &value in live.iter().rev().filter(|&&value| function[value].op != Op::Phi).collect::<Vec<_>>() {
        let (node, needs) = (function[value].clone(), std::mem::take(&mut uses[value.index()]));
        let floats = node.op.is_pure() && !node.args.is_empty() && !matches!(node.op, Op::Result(_));
        let Some(top) = meeting(&cfg, &needs).filter(|_| floats) else {
            note(&mut uses, &node.args, Some(value), &|_| earliest[value.index()]);
            continue;
        };
        let source = by_address[by_address.partition_point(|&it| function[it].start <= node.origin).saturating_sub(1)];
        if !is_costly[value.index()] || cfg.dominates(source, top) || needs.iter().any(|need| need.block == top) {
            note(&mut uses, &node.args, Some(value), &|_| top);
            continue;
        }
        for group in branches(&cfg, top, needs.into_vec()) {
            let block = meeting(&cfg, &group).unwrap_or(top);
            let keeps_origin = cfg.dominates(source, block);
            let first_use = group.iter().filter_map(|need| need.user).map(|user| function[user].origin).min();
            let origin = first_use.unwrap_or(u32::MAX).min(function[block].end).max(function[block].start);
            let copy = function.add_copy(value, if keeps_origin { node.origin } else { origin });
            for Use { block, user, index } in group {
                match user {
                    Some(user) => function[user].args[index] = copy,
                    None => function[block].terminator.args_mut()[index] = copy,
                }
            }
            note(&mut uses, &node.args, Some(copy), &|_| block);
        }
    }
}

/// Whether it runs at a fraction of the usual rate, or takes many instructions.
fn is_slow(node: &Node) -> bool {
    use Op::*;
    match node.op {
        FAdd(_) | FMul(_) | Fma(_) => node.ty == Type::F64,
        FDiv(_) | Sqrt(_) | Quotient(_) | Remainder(_) | Approximate(_) => true,
        op => matches!(op, Round(_) | FConvert(_) | ToInteger(..) | FromInteger(..)),
    }
}

/// The last block that all of `uses` lie under.
fn meeting(cfg: &Cfg, uses: &[Use]) -> Option<Block> {
    uses.iter().map(|it| it.block).reduce(|x, y| cfg.common_dominator(x, y))
}

/// Sorts `uses` by the child of `top` that they lie under in the tree of dominators.
fn branches(cfg: &Cfg, top: Block, mut uses: Vec<Use>) -> Vec<Vec<Use>> {
    uses.sort_by_key(|it| cfg.preorder(it.block));
    let together = |x: &Use, y: &Use| cfg.common_dominator(x.block, y.block) != top;
    uses.chunk_by(together).map(<[Use]>::to_vec).collect()
}
