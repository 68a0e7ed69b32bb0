//! Makes explicit which lanes of a warp run together, so that a port is right when every thread runs on its own.
//!
//! Translation leaves the *group* as an SSA value: branches split it, reconvergence points join it, and every warp
//! operation and every access that lanes may exchange data through uses it. Here those uses become warp barriers where
//! they need to, and the group becomes a constant where it can and a ballot where it cannot. What nothing uses goes
//! away, so a kernel without shared memory or warp operations pays nothing.
//!
//! A group may keep lanes that have exited or are about to: PTX's warp operations wait only until those are gone.

mod aligned;
mod lockstep;
mod lower;
mod parked;
mod regions;
mod regroup;
mod uniformity;

use std::iter::successors;

use recubin_ir::{Block, Builder, Cfg, Function, GroupOp, Kernel, Op, Space, Value};
use rustc_hash::FxHashSet;

use self::lockstep::Scheduling;
use self::uniformity::Uniformity;
use crate::calls;
use crate::generation::{Family, Window};
use crate::program::Program;

const MEET: Op = Op::Group(GroupOp::Meet);
/// More blocks than lie between a `WARPSYNC` in one of ptxas's wrappers and the code that it returns to.
const WRAPPER_BLOCKS: usize = 4;

pub fn make_explicit(kernel: &mut Kernel, program: &Program<'_>) {
    // From sm_70 on, a generic access says whether it is volatile.
    let (scheduling, shared): (_, &[Space]) = match program.generation.family {
        Family::Volta => (Scheduling::Independent, &[Space::Shared]),
        _ if program.windows.contains(&Window::Shared) => (Scheduling::Lockstep, &[Space::Shared, Space::Generic]),
        _ => (Scheduling::Lockstep, &[Space::Shared]),
    };
    program.marks.iter().for_each(|marks| aligned::drop_lanes(&mut kernel.body, marks));
    let mut reads_back = false;
    let subroutines = kernel.subroutines.len();
    let mut callees = Vec::new();
    let mut any = false;
    for (index, function) in kernel.functions_mut().enumerate() {
        drop_unused_collectives(function);
        drop_repeated_meetings(function);
        lockstep::drop_idle_markers(function, &callees);
        callees.push(lockstep::accesses(function, &callees));
        if function.effects().any(|(_, effect)| matches!(function[effect].op, Op::Group(_))) {
            any = true;
            let cfg = Cfg::new(function);
            let regions = regions::find(function, &cfg);
            let uniformity = Uniformity::new(function, &cfg, &regions, index < subroutines);
            reads_back |= lockstep::place_barriers(function, &cfg, &uniformity, &callees, scheduling);
            let mut parkings = Vec::new();
            if scheduling == Scheduling::Lockstep {
                lower::drop_unanimous_votes(function, &uniformity);
                parkings = parked::find(function, &cfg, &regions, &uniformity);
            }
            lower::simplify(function, &cfg, &regions, &uniformity);
            parked::serve(function, &parkings);
            function.rewrite(Builder::NO_RULES);
            regroup::simplify(function);
        }
    }
    if reads_back || any && kernel.functions().any(|function| lockstep::spins(function, shared)) {
        kernel.functions_mut().for_each(|function| lockstep::make_volatile(function, shared));
    }
    calls::prune(kernel);
    if any {
        regroup::to_matches(kernel);
        kernel.functions_mut().for_each(lower::to_ballots);
    }
}

/// Drops the warp operations whose results are not used, unless lanes elsewhere may wait for them to be done.
fn drop_unused_collectives(function: &mut Function) {
    let mut unused = FxHashSet::default();
    for block in function.blocks() {
        let mut paired = None;
        for &effect in &function[block].effects {
            let lanes = function[effect].args.get(1);
            match function[effect].op {
                Op::WarpBarrier | Op::Group(GroupOp::Pair) => paired = lanes,
                Op::Shuffle(_) | Op::Vote(_) | Op::Match | Op::Reduce(_) if paired != lanes => {
                    _ = unused.insert(effect)
                }
                _ => {}
            }
        }
    }
    if !unused.is_empty() {
        let results = function.live_values().into_iter().filter_map(|value| function.result_of(value));
        results.for_each(|(effect, _)| _ = unused.remove(&effect));
        function.retain_effects(|effect, _| !unused.contains(&effect));
    }
    if !unused.is_empty() {
        function.rewrite(Builder::NO_RULES);
    }
}

/// The `NOP` of a `__syncwarp` also follows its `WARPSYNC`, and then asks for nothing more. It must not ask for the
/// group: where barriers at different places pair up, lanes pass a `BSYNC` alone, and a ballot after it never ends.
fn drop_repeated_meetings(function: &mut Function) {
    let is_repeated = |block: Block, position: usize| {
        let only_predecessor =
            |&block: &Block| <[Block; 1]>::try_from(&function[block].predecessors[..]).ok().map(|it| it[0]);
        let earlier = successors(only_predecessor(&block), only_predecessor).take(WRAPPER_BLOCKS);
        let before = function[block].effects[..position].iter().rev();
        let mut before =
            before.chain(earlier.flat_map(|block| function[block].effects.iter().rev())).map(|&it| &function[it]);
        let last = before.find(|node| node.op == MEET || !matches!(node.op, Op::Group(_)));
        last.is_some_and(|node| node.op == Op::WarpBarrier && function.constant(node.args[0]) == Some(1))
    };
    let mut repeated = FxHashSet::default();
    for block in function.blocks() {
        let effects = function[block].effects.iter().enumerate();
        let meetings = effects.filter(|&(position, &it)| function[it].op == MEET && is_repeated(block, position));
        repeated.extend(meetings.map(|(_, &meeting)| meeting));
    }
    function.retain_effects(|effect, _| !repeated.contains(&effect));
}

/// The effects of `function` whose operation is `op`.
fn group_effects(function: &Function, op: GroupOp) -> Vec<Value> {
    function.effects().map(|(_, effect)| effect).filter(|&effect| function[effect].op == Op::Group(op)).collect()
}

/// The effect that `value` is a result of, if its operation is `op`.
fn made_by(function: &Function, value: Value, op: GroupOp) -> Option<Value> {
    function.result_of(value).map(|(effect, _)| effect).filter(|&effect| function[effect].op == Op::Group(op))
}
