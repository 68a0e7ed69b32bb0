//! The shape of a function's control flow: block order, dominators and loops.

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::{Block, Function};

#[derive(Clone, Copy, Default)]
struct Place {
    /// The position in reverse postorder, from 1. It is 0 for a block that cannot be reached.
    rank: u32,
    dominator: Option<Block>,
    /// The blocks that this one dominates have `first` in `first..first + dominated`.
    first: u32,
    dominated: u32,
    /// The header of the innermost natural loop.
    header: Option<Block>,
    loop_depth: u32,
}

/// Facts about the blocks that can be reached.
pub struct Cfg {
    order: Vec<Block>,
    places: SecondaryMap<Block, Place>,
}

impl Function {
    /// The blocks that can be reached, in reverse postorder.
    pub fn block_order(&self) -> Vec<Block> {
        let mut order = Vec::with_capacity(self.blocks().len());
        let mut seen = EntitySet::with_capacity(self.blocks().len());
        let mut stack = vec![(Self::ENTRY, 0)];
        while let Some((block, next)) = stack.last_mut() {
            match self[*block].terminator.successors().get(*next) {
                Some(&successor) => {
                    *next += 1;
                    if seen.insert(successor) {
                        stack.push((successor, 0));
                    }
                }
                None => {
                    order.push(*block);
                    stack.pop();
                }
            }
        }
        order.reverse();
        order
    }
}

impl Cfg {
    pub fn new(function: &Function) -> Self {
        let mut cfg =
            Self { order: function.block_order(), places: SecondaryMap::with_capacity(function.blocks().len()) };
        for (&block, rank) in cfg.order.iter().zip(1..) {
            cfg.places[block].rank = rank;
        }
        cfg.find_dominators(function);
        cfg.number_dominator_tree();
        cfg.find_loops(function);
        cfg
    }

    /// Cooper, Harvey and Kennedy's iteration.
    fn find_dominators(&mut self, function: &Function) {
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &block in &self.order[1..] {
                let known = |block: &Block| *block == Function::ENTRY || self.places[*block].dominator.is_some();
                let dominator = function[block].predecessors.iter().copied().filter(known).reduce(|mut x, mut y| {
                    while x != y {
                        let later = if self.rank(x) > self.rank(y) { &mut x } else { &mut y };
                        *later = self.places[*later].dominator.unwrap_or(Function::ENTRY);
                    }
                    x
                });
                changed |= std::mem::replace(&mut self.places[block].dominator, dominator) != dominator;
            }
        }
    }

    fn number_dominator_tree(&mut self) {
        for &block in self.order.iter().rev() {
            self.places[block].dominated += 1;
            if let Some(parent) = self.places[block].dominator {
                self.places[parent].dominated += self.places[block].dominated;
            }
        }
        let mut next_free = SecondaryMap::<Block, u32>::with_capacity(self.order.len());
        for &block in &self.order {
            if let Some(parent) = self.places[block].dominator {
                self.places[block].first = next_free[parent];
                next_free[parent] += self.places[block].dominated;
            }
            next_free[block] = self.places[block].first + 1;
        }
    }

    /// Outer headers come first, so inner loops overwrite them.
    fn find_loops(&mut self, function: &Function) {
        let mut work = Vec::new();
        for &header in &self.order {
            work.extend(function[header].predecessors.iter().filter(|&&latch| self.dominates(header, latch)));
            if work.is_empty() {
                continue;
            }
            let loop_depth = self.places[header].loop_depth + 1;
            self.places[header] = Place { header: Some(header), loop_depth, ..self.places[header] };
            while let Some(block) = work.pop() {
                let place = &mut self.places[block];
                if place.rank != 0 && place.header != Some(header) {
                    (place.header, place.loop_depth) = (Some(header), loop_depth);
                    work.extend(&function[block].predecessors);
                }
            }
        }
    }

    /// In reverse postorder.
    pub fn blocks(&self) -> &[Block] {
        &self.order
    }

    /// The position in reverse postorder, from 1.
    pub fn rank(&self, block: Block) -> u32 {
        self.places[block].rank
    }

    /// The position in a walk down the tree of dominators.
    pub fn preorder(&self, block: Block) -> u32 {
        self.places[block].first
    }

    pub fn dominator(&self, block: Block) -> Option<Block> {
        self.places[block].dominator
    }

    /// Every block dominates itself.
    pub fn dominates(&self, x: Block, y: Block) -> bool {
        let (x, y) = (&self.places[x], &self.places[y]);
        y.rank != 0 && y.first.wrapping_sub(x.first) < x.dominated
    }

    /// The nearest block that dominates both.
    pub fn common_dominator(&self, mut x: Block, mut y: Block) -> Block {
        if self.rank(x) > self.rank(y) {
            std::mem::swap(&mut x, &mut y);
        }
        while !self.dominates(x, y) {
            x = self.dominator(x).unwrap_or(Function::ENTRY);
        }
        x
    }

    /// The header of the innermost natural loop around `block`.
    pub fn loop_header(&self, block: Block) -> Option<Block> {
        self.places[block].header
    }

    pub fn loop_depth(&self, block: Block) -> u32 {
        self.places[block].loop_depth
    }
}
