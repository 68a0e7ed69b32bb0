//! A function's control flow, with blocks numbered in reverse postorder.

use std::collections::{HashMap, HashSet};

use super::api::{Block, Value};

pub struct Graph {
    /// Only those that the entry reaches.
    pub blocks: Vec<Block>,
    pub predecessors: Vec<Vec<usize>>,
    numbers: HashMap<Block, usize>,
}

impl Graph {
    pub fn new(function: Value) -> Self {
        let entry = function.blocks()[0];
        let (mut seen, mut blocks, mut stack) = (HashSet::from([entry]), Vec::new(), vec![(entry, entry.successors())]);
        while let Some((block, left)) = stack.last_mut() {
            match left.pop() {
                Some(next) if seen.insert(next) => stack.push((next, next.successors())),
                Some(_) => {}
                None => {
                    blocks.push(*block);
                    stack.pop();
                }
            }
        }
        blocks.reverse();
        let numbers: HashMap<_, _> = blocks.iter().copied().zip(0..).collect();
        let mut predecessors = vec![Vec::new(); blocks.len()];
        for (from, block) in blocks.iter().enumerate() {
            block.successors().iter().for_each(|to| predecessors[numbers[to]].push(from));
        }
        Self { blocks, predecessors, numbers }
    }

    pub fn find(&self, block: Block) -> Option<usize> {
        self.numbers.get(&block).copied()
    }

    pub fn number(&self, block: Block) -> usize {
        self.numbers[&block]
    }

    /// The edges that go back, as `(from, to)`. Every cycle has one.
    pub fn back_edges(&self) -> impl Iterator<Item = (usize, usize)> {
        let edges = self.predecessors.iter().enumerate().flat_map(|(to, all)| all.iter().map(move |&from| (from, to)));
        edges.filter(|(from, to)| from >= to)
    }

    /// The blocks of the loop that a back edge closes. For a loop with several entries there may be more.
    pub fn body(&self, (latch, header): (usize, usize)) -> Vec<usize> {
        let (mut seen, mut body, mut left) = (HashSet::from([header]), vec![header], vec![latch]);
        while let Some(block) = left.pop() {
            if seen.insert(block) {
                body.push(block);
                left.extend(&self.predecessors[block]);
            }
        }
        body
    }

    /// Each block's immediate dominator, by the iteration of Cooper, Harvey and Kennedy. The entry has itself.
    pub fn dominators(&self) -> Vec<usize> {
        const UNKNOWN: usize = usize::MAX;
        let (mut dominators, mut changed) = (vec![UNKNOWN; self.blocks.len()], true);
        dominators[0] = 0;
        while std::mem::take(&mut changed) {
            for block in 1..self.blocks.len() {
                let known = self.predecessors[block].iter().copied().filter(|&from| dominators[from] != UNKNOWN);
                let common = known.reduce(|mut a, mut b| {
                    while a != b {
                        (a, b) = (dominators[a.max(b)], a.min(b));
                    }
                    a
                });
                let common = common.unwrap_or(UNKNOWN);
                changed |= std::mem::replace(&mut dominators[block], common) != common;
            }
        }
        dominators
    }
}
