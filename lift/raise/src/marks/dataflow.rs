//! Finds the loads that each access is computed from, and what becomes of each load's result.

use std::collections::BTreeMap;

use recubin_ir::{AtomicOp, Cfg, EntityRef, Function, Kernel, MatrixOp, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Flow, Source};
use crate::program::Program;

/// The flow of each site. `kernel` must be as it was translated, with one effect for each access.
pub fn survey(kernel: &Kernel, program: &Program<'_>) -> Vec<Flow> {
    let mut flows = vec![Flow::default(); program.len()];
    for function in kernel.functions() {
        let cfg = Cfg::new(function);
        let mut turns = FxHashMap::default();
        for &block in cfg.blocks() {
            let goes_back = function[block].predecessors.iter().map(|&from| cfg.rank(from) >= cfg.rank(block));
            turns.extend(function[block].phis.iter().map(|&phi| (phi, goes_back.clone().collect())));
        }
        let slicer = Slicer { kernel, program, function, turns };
        slicer.note_uses(&mut flows);
        slicer.note_sources(&mut flows);
        slicer.note_polls(&cfg, &mut flows);
    }
    flows
}

struct Slicer<'a> {
    kernel: &'a Kernel,
    program: &'a Program<'a>,
    function: &'a Function,
    /// For each argument of each phi: whether it comes from the last turn of a loop.
    turns: FxHashMap<Value, Vec<bool>>,
}

fn reads(op: Op) -> bool {
    matches!(op, Op::Load { .. } | Op::Atomic(..) | Op::Matrix(MatrixOp::Load(_)))
}

impl Slicer<'_> {
    fn site(&self, function: &Function, effect: Value) -> usize {
        self.program.index_of(function[effect].origin).unwrap_or(0)
    }

    fn note_uses(&self, flows: &mut [Flow]) {
        let f = self.function;
        let own = |&effect: &Value| f[effect].op.is_required() && !matches!(f[effect].op, Op::Mark { .. });
        let mut roots: Vec<Value> = f.effects().map(|(_, effect)| effect).filter(own).collect();
        roots.extend(f.blocks().flat_map(|block| f[block].terminator.args()));
        for (effect, index) in f.needed_by(roots).into_iter().filter_map(|value| f.result_of(value)) {
            match f[effect].op {
                Op::Load { .. } => flows[self.site(f, effect)].used |= 1 << index,
                op if reads(op) => flows[self.site(f, effect)].used = u8::MAX,
                _ => {}
            }
        }
        for (_, copy) in f.effects().filter(|&(_, effect)| matches!(f[effect].op, Op::Async(_))) {
            flows[self.site(f, copy)].used = u8::MAX;
        }
    }

    fn note_sources(&self, flows: &mut [Flow]) {
        let f = self.function;
        for (_, effect) in f.effects() {
            let (op, args) = (f[effect].op, &f[effect].args);
            if reads(op) || matches!(op, Op::Store(_) | Op::Matrix(MatrixOp::Store(_))) {
                flows[self.site(f, effect)].sources =
                    [self.slice(&args[2..], false), self.slice(&args[1..2], true)].concat();
            }
            if matches!(op, Op::Atomic(AtomicOp::CompareExchange, _)) {
                self.slice(&args[2..3], false).iter().for_each(|source| flows[source.site as usize].guesses = true);
            }
        }
    }

    /// A load polls if a loop without barriers reads the same place in each turn, and leaves by what it finds.
    fn note_polls(&self, cfg: &Cfg, flows: &mut [Flow]) {
        let f = self.function;
        let earliest = f.earliest_blocks(cfg, &f.live_values());
        let barriers = f.effects().filter(|&(_, effect)| matches!(f[effect].op, Op::Barrier { .. }));
        let waiting: FxHashSet<_> = barriers.filter_map(|(block, _)| cfg.loop_header(block)).collect();
        let mut deciding = FxHashSet::default();
        for &block in cfg.blocks() {
            let (end, header) = (&f[block].terminator, cfg.loop_header(block));
            if end.successors().iter().any(|&next| cfg.loop_depth(next) < cfg.loop_depth(block)) {
                deciding.extend(self.slice(end.args(), false).iter().map(|source| (header, source.site as usize)));
            }
        }
        let loads = || f.effects().filter(|&(_, effect)| matches!(f[effect].op, Op::Load { .. }));
        let polled = |(block, load): (_, Value)| {
            let (header, place) = (cfg.loop_header(block).filter(|header| !waiting.contains(header))?, f[load].args[1]);
            let decides = deciding.contains(&(Some(header), self.site(f, load)));
            (decides && !cfg.dominates(header, earliest[place.index()])).then_some(place)
        };
        // ptxas may put the first turn before the loop.
        let places: FxHashSet<Value> = loads().filter_map(polled).collect();
        loads().for_each(|(_, load)| flows[self.site(f, load)].polls |= places.contains(&f[load].args[1]));
    }

    /// The loads that `values` are computed from, with no other load between.
    fn slice(&self, values: &[Value], is_address: bool) -> Vec<Source> {
        let f = self.function;
        let mut work: Vec<_> = values.iter().map(|&value| (value, false, false)).collect();
        let (mut seen, mut found) = (FxHashSet::default(), BTreeMap::new());
        while let Some(step @ (value, accumulates, crosses_lanes)) = work.pop() {
            if !seen.insert(step) {
                continue;
            }
            let mut note = |site: usize, accumulates| {
                let new = Source { site: site as u32, is_address, accumulates, crosses_lanes };
                let source = found.entry(site).or_insert(new);
                source.accumulates |= accumulates;
                source.crosses_lanes |= crosses_lanes;
            };
            let (op, args) = (f[value].op, &f[value].args);
            match op {
                _ if reads(op) => note(self.site(f, value), accumulates),
                Op::Mark { .. } | Op::Group(_) => {}
                Op::Phi => {
                    let arms = args.iter().zip(&self.turns[&value]);
                    work.extend(arms.map(|(&arg, &turns)| (arg, accumulates | turns, crosses_lanes)));
                }
                _ => {
                    if let Some(callee) =
                        if let Op::Call(it) = op { self.kernel.subroutines.get(it as usize) } else { None }
                    {
                        let loads = callee.effects().filter(|&(_, effect)| reads(callee[effect].op));
                        loads.for_each(|(_, load)| note(self.site(callee, load), true));
                    }
                    let crosses = crosses_lanes || op.is_collective() && !matches!(op, Op::Call(_));
                    work.extend(args[usize::from(op.is_effect())..].iter().map(|&arg| (arg, accumulates, crosses)));
                }
            }
        }
        found.into_values().collect()
    }
}
