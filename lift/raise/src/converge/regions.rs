//! The code between a fork and its join, and the ways out of it that do not lead to the join.

use recubin_ir::{Block, Cfg, EntitySet, Function, GroupOp, Node, Op, Terminator, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::made_by;

pub struct Region {
    pub join: Value,
    /// The block of the join.
    pub end: Block,
    /// The blocks at whose end a lane is inside, on its way to the join.
    pub blocks: Vec<Block>,
    pub meeting: Meeting,
}

/// Who is together after a join.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Meeting {
    /// All that entered and have not left.
    All,
    /// Perhaps only those that arrive together: lanes may yield, or may meet at another join of the same fork.
    Arrivals,
    /// The join's token cannot be traced to its forks.
    Unknown,
}

/// The regions of `function`, each after those inside it.
pub fn find(function: &Function, cfg: &Cfg) -> Vec<Region> {
    let homes: FxHashMap<Value, Block> = function
        .effects()
        .filter(|&(_, effect)| function[effect].op == Op::Group(GroupOp::Fork))
        .map(|(block, fork)| (fork, block))
        .collect();
    let mut joins = Vec::new();
    let mut uses = FxHashMap::<Value, u32>::default();
    for &block in cfg.blocks() {
        for &join in function[block].effects.iter().filter(|&&e| function[e].op == Op::Group(GroupOp::Join)) {
            let forks = forks_of(function, function[join].args[1]);
            forks.iter().flatten().for_each(|&fork| *uses.entry(fork).or_default() += 1);
            joins.push((block, join, forks));
        }
    }
    let region = |(end, join, forks): (Block, Value, Option<Vec<Value>>)| {
        let starts = |block| forks.iter().flatten().any(|fork| homes[fork] == block);
        let mut effects = function[end].effects.iter().take_while(|&&effect| effect != join);
        let is_local = forks.as_ref().is_some_and(|forks| effects.any(|effect| forks.contains(effect)));
        let blocks = if is_local { Vec::new() } else { blocks_before(function, end, starts) };
        let meeting = match &forks {
            _ if may_yield(function, &blocks, end) => Meeting::Arrivals,
            None => Meeting::Unknown,
            Some(forks) if forks.iter().any(|fork| uses[fork] > 1) => Meeting::Arrivals,
            Some(_) if blocks.contains(&end) && !starts(end) => Meeting::Arrivals,
            Some(_) => Meeting::All,
        };
        Region { join, end, blocks, meeting }
    };
    joins.into_iter().map(region).collect()
}

/// Whether lanes can yield in `blocks` and then come to `end` with no barrier of the whole warp on their way.
fn may_yield(function: &Function, blocks: &[Block], end: Block) -> bool {
    const YIELD: Op = Op::Group(GroupOp::Yield);
    let effects = |block: Block| function[block].effects.iter().map(|&effect| &function[effect]);
    if !blocks.iter().any(|&block| effects(block).any(|node| node.op == YIELD)) {
        return false;
    }
    let gathers = |node: &Node| {
        let is = |index: usize, bits: u32| function.constant(node.args[index]) == Some(bits.into());
        match node.op {
            Op::WarpBarrier => is(0, 1) && is(1, u32::MAX),
            Op::Barrier { aligned, .. } => aligned && is(0, 1),
            _ => false,
        }
    };
    let last = |block| effects(block).rfind(|node| node.op == YIELD || gathers(node));
    let inside = FxHashSet::from_iter(blocks);
    let nearest = blocks_before(function, end, |block| !inside.contains(&block) || last(block).is_some());
    nearest.into_iter().filter(|block| inside.contains(block)).filter_map(last).any(|node| node.op == YIELD)
}

/// The forks that `token` may come from, if it comes from nothing else.
fn forks_of(function: &Function, token: Value) -> Option<Vec<Value>> {
    let (mut forks, mut work, mut seen) = (Vec::new(), vec![token], FxHashSet::default());
    while let Some(value) = work.pop() {
        if !seen.insert(value) {
            continue;
        } else if function[value].op == Op::Phi {
            work.extend(&function[value].args);
        } else {
            forks.push(made_by(function, value, GroupOp::Fork)?);
        }
    }
    Some(forks)
}

/// The blocks that lead to `end`, back to those where the region `starts`.
fn blocks_before(function: &Function, end: Block, starts: impl Fn(Block) -> bool) -> Vec<Block> {
    let (mut blocks, mut work, mut seen) = (Vec::new(), function[end].predecessors.to_vec(), FxHashSet::default());
    while let Some(block) = work.pop() {
        if seen.insert(block) {
            blocks.push(block);
            if !starts(block) {
                work.extend(&function[block].predecessors);
            }
        }
    }
    blocks
}

impl Region {
    /// The edges on which lanes leave for good, other than to exit quietly.
    pub fn leaves(&self, function: &Function, quiet: &EntitySet<Block>) -> Vec<(Block, Block)> {
        let is_fork = |&effect: &Value| made_by(function, function[self.join].args[1], GroupOp::Fork) == Some(effect);
        // Going back to the fork starts the region anew.
        let inside: FxHashSet<Block> =
            self.blocks.iter().copied().filter(|&block| !function[block].effects.iter().any(is_fork)).collect();
        let edges = self
            .blocks
            .iter()
            .flat_map(|&from| function[from].terminator.successors().iter().map(move |&to| (from, to)));
        edges.filter(|&(_, to)| to != self.end && !inside.contains(&to) && !quiet.contains(to)).collect()
    }
}

/// The blocks from which a lane is sure to exit without waiting for anyone.
pub fn quiet_blocks(function: &Function, cfg: &Cfg) -> EntitySet<Block> {
    let mut quiet = EntitySet::new();
    for &block in cfg.blocks().iter().rev() {
        let data = &function[block];
        let is_solitary = |&effect: &Value| !function[effect].op.is_collective();
        if !matches!(data.terminator, Terminator::Return(_))
            && data.terminator.successors().iter().all(|&next| quiet.contains(next))
            && data.effects.iter().all(is_solitary)
        {
            quiet.insert(block);
        }
    }
    quiet
}
