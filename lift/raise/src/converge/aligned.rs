//! Finds the marks that a warp runs exactly as often as its busiest lane does, so that they can be counted with no ballot.
//!
//! That holds if each group that runs a mark is part of the one before. It fails only where a branch parts lanes, one
//! side can come to the mark before the two have met again, and the other side can come to it at all.
//!
//! One such failure is common and has a cure. Lanes that leave a loop for good do so in one group for each number of
//! turns, and each of those groups can be counted in the same way.

use recubin_ir::{Block, Builder, Cfg, Function, GroupOp, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::regions::{self, Meeting};
use super::uniformity::Uniformity;
use crate::marks::{Fact, Marks};

/// Gives such marks of a kernel's body zero for [`Fact::UnalignedLanes`], and their [`Fact::PartedBy`].
pub fn drop_lanes(function: &mut Function, marks: &Marks<'_>) {
    let arguments = |effect: Value| {
        let Op::Mark { hook, .. } = function[effect].op else { return None };
        let place = |fact| Some(1 + marks.hooks[usize::from(hook)].facts.iter().position(|&it| it == fact)?);
        Some([place(Fact::UnalignedLanes)?, place(Fact::Site)?, place(Fact::PartedBy)?])
    };
    let asking: Vec<_> = function.effects().filter_map(|(_, effect)| Some((effect, arguments(effect)?))).collect();
    if asking.is_empty() {
        return;
    }
    let unaligned = find_unaligned(function);
    // Code that is reached with two reconvergence stacks has two marks, which count as one.
    let mut copies = FxHashMap::<_, u32>::default();
    asking.iter().for_each(|&(mark, _)| *copies.entry((function[mark].op, function[mark].origin)).or_default() += 1);
    let none = Builder::new(function).i32(0);
    for (mark, [lanes, site, parted_by]) in asking {
        let is_single = |mark: Value| copies[&(function[mark].op, function[mark].origin)] == 1;
        let counts_turns =
            |&&it: &&Value| function[it].op == function[mark].op && is_single(it) && !unaligned.contains_key(&it);
        let turns = match unaligned.get(&mark) {
            _ if !is_single(mark) => continue,
            None => None,
            Some(&cause) => match cause.and_then(|exit| function[exit].effects.iter().find(counts_turns)) {
                Some(&counter) => Some(function[counter].args[site]),
                None => continue,
            },
        };
        function[mark].args[lanes] = none;
        function[mark].args[parted_by] = turns.unwrap_or(function[mark].args[parted_by]);
    }
}

/// The other marks, each with the block at whose end lanes leave a loop, if nothing else parts them.
fn find_unaligned(function: &Function) -> FxHashMap<Value, Option<Block>> {
    let cfg = Cfg::new(function);
    let (regions, quiet) = (regions::find(function, &cfg), regions::quiet_blocks(function, &cfg));
    let uniformity = Uniformity::new(function, &cfg, &regions, false);
    let whole: Vec<_> =
        regions.iter().filter(|it| it.meeting == Meeting::All && it.leaves(function, &quiet).is_empty()).collect();
    let mut unaligned = FxHashMap::default();
    for &block in cfg.blocks() {
        let regroups = |&effect: &Value| {
            matches!(function[effect].op, Op::WarpBarrier | Op::Group(GroupOp::Yield | GroupOp::Pair))
        };
        if function[block].effects.iter().any(regroups) {
            unaligned.extend(marks_from(function, block, &[]).into_iter().map(|mark| (mark, None)));
        }
        if uniformity.diverges(function, block) {
            let joins: Vec<_> = whole.iter().filter(|it| it.blocks.contains(&block)).map(|it| it.join).collect();
            let sides = function[block].terminator.successors();
            let mut reaching = FxHashMap::<Value, u32>::default();
            for mark in sides.iter().flat_map(|&side| marks_from(function, side, &[])) {
                *reaching.entry(mark).or_default() += 1;
            }
            let apart: FxHashSet<_> = sides.iter().flat_map(|&side| marks_from(function, side, &joins)).collect();
            let after = marks_after_loop(function, block);
            for mark in apart.into_iter().filter(|mark| reaching[mark] > 1) {
                let cause = after.contains(&mark).then_some(block);
                unaligned.entry(mark).and_modify(|cause| *cause = None).or_insert(cause);
            }
        }
    }
    unaligned
}

/// If one side of the branch that ends `exit` never comes back to it, the marks that only that side leads to.
fn marks_after_loop(function: &Function, exit: Block) -> FxHashSet<Value> {
    let Some(&top) = function[exit].effects.iter().find(|&&it| matches!(function[it].op, Op::Mark { .. })) else {
        return FxHashSet::default();
    };
    let (staying, leaving): (Vec<Block>, Vec<Block>) = function[exit]
        .terminator
        .successors()
        .iter()
        .partition(|&&side| marks_from(function, side, &[]).contains(&top));
    let (&[stay], &[leave]) = (&staying[..], &leaving[..]) else { return FxHashSet::default() };
    &FxHashSet::from_iter(marks_from(function, leave, &[])) - &FxHashSet::from_iter(marks_from(function, stay, &[top]))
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
