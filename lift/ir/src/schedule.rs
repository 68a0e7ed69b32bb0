//! Gives every live pure value a block and a place in it.
//!
//! A value goes as near to where the machine code computed it as its arguments and uses allow, since that order was
//! chosen with the register file in mind, and out of the loops that it does not depend on.

use cranelift_entity::{EntityRef, SecondaryMap};

use crate::{Block, Cfg, Function, Op, Value};

/// The order in which to write out a function.
pub struct Schedule {
    pub cfg: Cfg,
    values: SecondaryMap<Block, Vec<Value>>,
}

impl Function {
    /// For each of the `live` values, by index, the first block in which it can be computed.
    pub fn earliest_blocks(&self, cfg: &Cfg, live: &[Value]) -> Vec<Block> {
        let mut earliest = vec![Self::ENTRY; self.value_count()];
        for &block in cfg.blocks() {
            self[block].phis.iter().chain(&self[block].effects).for_each(|value| earliest[value.index()] = block);
        }
        for &value in live.iter().filter(|&&value| self[value].op.is_pure()) {
            let blocks = self[value].args.iter().map(|arg| earliest[arg.index()]);
            earliest[value.index()] = blocks.max_by_key(|&block| cfg.rank(block)).unwrap_or(Self::ENTRY);
        }
        earliest
    }
}

impl Schedule {
    pub fn new(function: &Function) -> Self {
        let cfg = Cfg::new(function);
        let live = function.live_values();
        let homes = choose_blocks(function, &cfg, &live);

        // A value sorts by its address, but after its arguments, and an effect after the one before it. `live` lists
        // the effects of a block in no useful order, so they are walked here.
        let mut values = SecondaryMap::<Block, Vec<Value>>::with_capacity(cfg.blocks().len());
        let mut floating = SecondaryMap::<Block, Vec<Value>>::with_capacity(cfg.blocks().len());
        let mut keys = vec![0; function.value_count()];
        let mut is_live = vec![false; function.value_count()];
        for &block in cfg.blocks() {
            let mut key = 0;
            for &effect in &function[block].effects {
                key = function[effect].origin.max(key + 1);
                keys[effect.index()] = key;
            }
        }
        for &value in &live {
            is_live[value.index()] = true;
            let (node, home) = (&function[value], homes[value.index()]);
            if node.op.is_pure() {
                let local = node.args.iter().filter(|arg| homes[arg.index()] == home).map(|arg| keys[arg.index()]);
                let own = if matches!(node.op, Op::Result(_)) || node.args.is_empty() { 0 } else { node.origin };
                keys[value.index()] = local.fold(own, u32::max);
                floating[home].push(value);
            }
        }
        let mut placer = Placer { function, homes: &homes, placed: vec![false; keys.len()], stack: Vec::new() };
        for &block in cfg.blocks() {
            let order = &mut values[block];
            order.extend(function[block].phis.iter().filter(|phi| is_live[phi.index()]));
            floating[block].sort_by_key(|value| keys[value.index()]);
            let mut floating = floating[block].iter().peekable();
            for &effect in function[block].effects.iter().filter(|effect| is_live[effect.index()]) {
                while let Some(&value) = floating.next_if(|value| keys[value.index()] < keys[effect.index()]) {
                    placer.place(value, order);
                }
                placer.place(effect, order);
            }
            floating.for_each(|&value| placer.place(value, order));
        }
        Self { cfg, values }
    }

    /// The phis of `block`, and then all else that it computes.
    pub fn values(&self, block: Block) -> &[Value] {
        &self.values[block]
    }
}

/// The block of each live value, by index.
fn choose_blocks(function: &Function, cfg: &Cfg, live: &[Value]) -> Vec<Block> {
    let mut homes = function.earliest_blocks(cfg, live);
    let mut latest: Vec<Option<Block>> = vec![None; homes.len()];
    let note_use = |latest: &mut [Option<Block>], value: Value, block: Block| {
        let slot = &mut latest[value.index()];
        *slot = Some(slot.map_or(block, |other| cfg.common_dominator(other, block)));
    };
    for &block in cfg.blocks() {
        function[block].terminator.args().iter().for_each(|&arg| note_use(&mut latest, arg, block));
    }
    for &phi in live.iter().filter(|&&value| function[value].op == Op::Phi) {
        for (&arg, &from) in function[phi].args.iter().zip(&function[homes[phi.index()]].predecessors) {
            note_use(&mut latest, arg, from);
        }
    }
    for &value in live.iter().rev().filter(|&&value| function[value].op != Op::Phi) {
        let node = &function[value];
        let floats = node.op.is_pure() && !matches!(node.op, Op::Result(_) | Op::Const(_));
        if let (true, Some(latest)) = (floats, latest[value.index()]) {
            homes[value.index()] = best_block(function, cfg, homes[value.index()], latest, node.origin);
        }
        node.args.iter().for_each(|&arg| note_use(&mut latest, arg, homes[value.index()]));
    }
    homes
}

/// A block on the dominator chain from `latest` up to `earliest`, for a value from the instruction at `origin`.
fn best_block(function: &Function, cfg: &Cfg, earliest: Block, latest: Block, origin: u32) -> Block {
    let mut best = latest;
    let mut block = latest;
    while block != earliest {
        let invariant_in = cfg.loop_header(block).filter(|&header| !cfg.dominates(header, earliest));
        if invariant_in.is_none() && function[block].start <= origin {
            break;
        }
        let Some(above) = cfg.dominator(invariant_in.unwrap_or(block)) else { break };
        block = above;
        if cfg.loop_depth(block) <= cfg.loop_depth(best) {
            best = block;
        }
    }
    best
}

/// Appends values to a block's order, each after its arguments.
struct Placer<'a> {
    function: &'a Function,
    homes: &'a [Block],
    placed: Vec<bool>,
    stack: Vec<Value>,
}

impl Placer<'_> {
    fn place(&mut self, value: Value, order: &mut Vec<Value>) {
        let home = self.homes[value.index()];
        self.stack.push(value);
        while let Some(&top) = self.stack.last() {
            let waiting = self.function[top].args.iter().find(|&&arg| {
                !self.placed[arg.index()] && self.homes[arg.index()] == home && self.function[arg].op.is_pure()
            });
            if let Some(&arg) = waiting {
                self.stack.push(arg);
            } else {
                self.stack.pop();
                if !std::mem::replace(&mut self.placed[top.index()], true) {
                    order.push(top);
                }
            }
        }
    }
}
