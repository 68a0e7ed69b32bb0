//! Gives splits and joins their values: the group that is at hand where that is right, and a ballot elsewhere.

use recubin_ir::{Builder, Cfg, Function, GroupOp, Op, Terminator, Type, Value, Vote};
use rustc_hash::{FxHashMap, FxHashSet};

use super::regions::{self, Meeting, Region};
use super::uniformity::{Uniformity, follows_vote};
use super::{group_effects, made_by};

/// Makes result `index` of `effect` stand for `group`.
pub fn resolve(b: &mut Builder<'_>, effect: Value, index: u16, group: Value) {
    let result = b.result(effect, index, Type::I32);
    b.replace(result, group);
}

/// Resolves the splits and joins that need no ballot. The joins that remain have lanes that leave.
pub fn simplify(function: &mut Function, cfg: &Cfg, regions: &[Region], uniformity: &Uniformity) {
    let quiet = regions::quiet_blocks(function, cfg);
    let leave = |region: &Region| {
        region.blocks.iter().any(|&block| uniformity.diverges(function, block))
            && !region.leaves(function, &quiet).is_empty()
    };
    let traced = |region: &Region| made_by(function, function[region.join].args[1], GroupOp::Fork).is_some();
    let facts: Vec<_> = regions.iter().map(|region| (leave(region), traced(region))).collect();

    let mut b = Builder::new(function);
    for (region, (lanes_leave, traced)) in regions.iter().zip(facts) {
        let (token, arrivals) = (b[region.join].args[1], b[region.join].args[2]);
        let group = match region.meeting {
            Meeting::Arrivals => arrivals,
            Meeting::All if !lanes_leave => token,
            Meeting::All if traced => {
                b[region.join].args.pop();
                continue;
            }
            _ => [b[region.join].origin].map(|origin| b.make(Op::Unknown(origin), Type::I32, &[]))[0],
        };
        resolve(&mut b, region.join, 0, group);
    }
    for &block in cfg.blocks() {
        for (position, split) in b[block].effects.clone().into_iter().enumerate() {
            let &[_, group, key] = &b[split].args[..] else { continue };
            if b[split].op != Op::Group(GroupOp::Split) {
                continue;
            }
            let ends_block = position + 1 == b[block].effects.len();
            let others_exit = match b[block].terminator {
                Terminator::Branch(condition, [x, y]) if ends_block && condition == key => {
                    quiet.contains(x) || quiet.contains(y)
                }
                _ => false,
            };
            if others_exit || !uniformity.varies(key) || follows_vote(&b, split) {
                (0..2).for_each(|index| resolve(&mut b, split, index, group));
            }
        }
    }
    function.retain_effects(|_, node| !matches!(node.op, Op::Group(GroupOp::Yield | GroupOp::Pair)));
}

/// Drops the votes on which all lanes agree. That holds only where a vote cannot pair with one elsewhere.
pub fn drop_unanimous_votes(function: &mut Function, uniformity: &Uniformity) {
    let is_unanimous = |&vote: &Value| {
        matches!(function[vote].op, Op::Vote(Vote::Any | Vote::All)) && !uniformity.varies(function[vote].args[2])
    };
    let votes: Vec<Value> = function.effects().map(|(_, effect)| effect).filter(is_unanimous).collect();
    let mut b = Builder::new(function);
    for &vote in &votes {
        let (verdict, predicate) = (b.result(vote, 0, Type::Bool), b[vote].args[2]);
        b.replace(verdict, predicate);
    }
    function.retain_effects(|effect, _| !votes.contains(&effect));
}

/// Lowers the splits and joins that are still used.
pub fn to_ballots(function: &mut Function) {
    function.rewrite(Builder::NO_RULES);
    if !function.effects().any(|(_, effect)| matches!(function[effect].op, Op::Group(_))) {
        return;
    }
    let cfg = Cfg::new(function);
    let (regions, quiet) = (regions::find(function, &cfg), regions::quiet_blocks(function, &cfg));
    let leaves: Vec<_> = regions.iter().map(|region| region.leaves(function, &quiet)).collect();
    let used: FxHashSet<_> = function.live_values().into_iter().filter_map(|it| function.result_of(it)).collect();
    let mut b = Builder::new(function);
    let (yes, no) = (b.bool(true), b.bool(false));

    // A lane that leaves answers the join's ballot from where it is, and for inner regions first.
    let mut detours = FxHashMap::default();
    for (region, leaves) in regions.iter().zip(leaves) {
        let token = b[region.join].args[1];
        for (from, to) in leaves {
            let detour = *detours.entry((from, to)).or_insert_with(|| b.split_edge(from, to));
            let origin = b[detour].start;
            let answer = b.add_effect(Op::Vote(Vote::Ballot), yes, &[token, no], origin);
            b[detour].effects.push(answer);
        }
        b[region.join].op = Op::Vote(Vote::Ballot);
        b[region.join].args.push(yes);
    }
    for fork in group_effects(&b, GroupOp::Fork) {
        let group = b[fork].args[1];
        resolve(&mut b, fork, 0, group);
    }
    for split in group_effects(&b, GroupOp::Split) {
        let (group, key) = (b[split].args[1], b[split].args[2]);
        if b.ty(key) == Type::Bool {
            b[split].op = Op::Vote(Vote::Ballot);
            b.origin = b[split].origin;
            let mut others = b.result(split, 0, Type::I32);
            if used.contains(&(split, 0)) {
                others = b.xor(group, others);
            } else {
                b[split].args[2] = b.not(key);
            }
            resolve(&mut b, split, 1, others);
        } else {
            b[split].op = Op::Match;
        }
    }
    function.rewrite(Builder::NO_RULES);
}
