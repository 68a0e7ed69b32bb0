//! Finds the marks that a warp runs exactly as often as its busiest lane does, so that they can be counted with no ballot.
//!
//! That holds if each group that runs a mark is part of the one before. It fails only where a branch parts lanes, one
//! side can come to the mark before the two have met again, and the other side can come to it at all.

use recubin_ir::{Block, Builder, Cfg, EntitySet, Function, GroupOp, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::regions::{self, Meeting};
use super::uniformity::Uniformity;
use crate::marks::{Fact, Marks};

/// Gives such marks of a kernel's body zero for [`Fact::UnalignedLanes`].
pub fn drop_lanes(function: &mut Function, marks: &Marks<'_>) {
    let argument = |effect: Value| match function[effect].op {
        Op::Mark { hook, .. } => marks.hooks[usize::from(hook)].facts.iter().position(|&it| it == Fact::UnalignedLanes),
        _ => None,
    };
    let asking: Vec<_> = function.effects().filter_map(|(_, effect)| Some((effect, argument(effect)? + 1))).collect();
    if asking.is_empty() {
        return;
    }
    let unaligned = find_unaligned(function);
    // Code that is reached with two reconvergence stacks has two marks, which count as one.
    let mut copies = FxHashMap::<_, u32>::default();
    asking.iter().for_each(|&(mark, _)| *copies.entry((function[mark].op, function[mark].origin)).or_default() += 1);
    let none = Builder::new(function).i32(0);
    for (mark, argument) in asking {
        if !unaligned.contains(mark) && copies[&(function[mark].op, function[mark].origin)] == 1 {
            function[mark].args[argument] = none;
        }
    }
}

fn find_unaligned(function: &Function) -> EntitySet<Value> {
    let cfg = Cfg::new(function);
    let (regions, quiet) = (regions::find(function, &cfg), regions::quiet_blocks(function, &cfg));
    let uniformity = Uniformity::new(function, &cfg, &regions, false);
    let whole: Vec<_> =
        regions.iter().filter(|it| it.meeting == Meeting::All && it.leaves(function, &quiet).is_empty()).collect();
    let mut unaligned = EntitySet::new();
    for &block in cfg.blocks() {
        let regroups = |&effect: &Value| {
            matches!(function[effect].op, Op::WarpBarrier | Op::Group(GroupOp::Yield | GroupOp::Pair))
        };
        if function[block].effects.iter().any(regroups) {
            unaligned.extend(marks_from(function, block, &[]));
        }
        if uniformity.diverges(function, block) {
            let joins: Vec<_> = whole.iter().filter(|it| it.blocks.contains(&block)).map(|it| it.join).collect();
            let sides = function[block].terminator.successors();
            let mut reaching = FxHashMap::<Value, u32>::default();
            for mark in sides.iter().flat_map(|&side| marks_from(function, side, &[])) {
                *reaching.entry(mark).or_default() += 1;
            }
            let apart = sides.iter().flat_map(|&side| marks_from(function, side, &joins));
            unaligned.extend(apart.filter(|mark| reaching[mark] > 1));
        }
    }
    unaligned
}

/// The marks that can be reached from the top of `start` without passing one of `joins`.
fn marks_from(function: &Function, start: Block, joins: &[Value]) -> Vec<Value> {
    let (mut marks, mut work, mut seen) = (Vec::new(), vec![start], FxHashSet::default());
    while let Some(block) = work.pop() {
        if seen.insert(block) {
            let effects = &function[block].effects;
            let join = effects.iter().position(|effect| joins.contains(effect));
            let before = effects[..join.unwrap_or(effects.len())].iter();
            marks.extend(before.filter(|&&effect| matches!(function[effect].op, Op::Mark { .. })));
            work.extend(function[block].terminator.successors().iter().filter(|_| join.is_none()));
        }
    }
    marks
}
