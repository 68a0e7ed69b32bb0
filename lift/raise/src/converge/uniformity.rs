//! Which values are the same in all lanes of the group that uses them.

use recubin_ir::{Access, Block, Cfg, EntityRef, Function, GroupOp, Op, Special, Value};

use super::regions::{Meeting, Region};

pub struct Uniformity {
    varies: Vec<bool>,
}

/// Whether `effect` splits a group by a vote of that very group, which leaves it whole.
pub fn follows_vote(function: &Function, effect: Value) -> bool {
    let Some([_, group, key]) = function.matches(effect, Op::Group(GroupOp::Split)) else { return false };
    function.result_of(function.inverted(key).unwrap_or(key)).is_some_and(|(vote, _)| {
        let node = &function[vote];
        matches!(node.op, Op::Vote(_)) && function.constant(node.args[0]) == Some(1) && node.args[1] == group
    })
}

impl Uniformity {
    pub fn new(function: &Function, cfg: &Cfg, regions: &[Region], is_subroutine: bool) -> Self {
        let live = function.live_values();
        let mut this = Self { varies: vec![false; function.value_count()] };
        // `WARPSYNC` brings together lanes that came by any way.
        let meets_anywhere = function
            .effects()
            .any(|(_, effect)| matches!(function[effect].op, Op::WarpBarrier | Op::Group(GroupOp::Pair)));
        let mut open: Vec<&Region> = regions.iter().filter(|region| region.meeting != Meeting::Arrivals).collect();
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &value in &live {
                if !this.varies[value.index()] && this.follows(function, value, is_subroutine) {
                    (this.varies[value.index()], changed) = (true, true);
                }
            }
            let mut merges = Vec::new();
            if meets_anywhere && cfg.blocks().iter().any(|&block| this.diverges(function, block)) {
                merges.extend(cfg.blocks());
            }
            // After a join, lanes hold what they computed on different paths or in different iterations.
            open.retain(|region| {
                let diverges = region.blocks.iter().any(|&block| this.diverges(function, block));
                if diverges {
                    let seen_after = region.blocks.iter().filter(|&&block| cfg.dominates(block, region.end));
                    let entry = region.blocks.iter().min_by_key(|&&block| cfg.rank(block)).filter(|&&first| {
                        region.meeting == Meeting::All && region.blocks.iter().all(|&block| cfg.dominates(first, block))
                    });
                    merges.extend(seen_after.filter(|&block| Some(block) != entry).chain([&region.end]));
                }
                !diverges
            });
            for phi in merges.into_iter().flat_map(|block: Block| &function[block].phis) {
                changed |= !std::mem::replace(&mut this.varies[phi.index()], true);
            }
        }
        this
    }

    /// Whether `value` varies by its nature or through an argument.
    fn follows(&self, function: &Function, value: Value, is_subroutine: bool) -> bool {
        let node = &function[value];
        match node.op {
            Op::Special(special) => matches!(special, Special::Thread(_) | Special::Lane | Special::LaneMask(_)),
            Op::Argument(_) => is_subroutine,
            Op::Barrier { .. } => self.varies(node.args[0]),
            // Lanes of a port do not load at the same instant, so even one address can give them different values.
            op if op.is_effect() && !matches!(op, Op::Load { access: Access::ReadOnly, .. }) => true,
            _ => node.args.iter().any(|&arg| self.varies(arg)),
        }
    }

    pub fn varies(&self, value: Value) -> bool {
        self.varies.get(value.index()).is_none_or(|&varies| varies)
    }

    /// Whether lanes may take different ways out of `block`.
    pub fn diverges(&self, function: &Function, block: Block) -> bool {
        let terminator = &function[block].terminator;
        let is_voted = || function[block].effects.last().is_some_and(|&split| follows_vote(function, split));
        terminator.successors().len() > 1 && self.varies(terminator.args()[0]) && !is_voted()
    }
}
