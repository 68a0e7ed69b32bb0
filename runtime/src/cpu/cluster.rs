//! Runs the blocks of a cluster in turns on one core. Without clusters, each block is one by itself.

use std::sync::atomic::AtomicU64;

use super::block::{Block, Progress, Stop};
use super::grid::Grid;

/// The state of a cluster, which is used for one after another.
pub struct Cluster<'a> {
    /// By rank, each with whether it has ended.
    blocks: Vec<(Block<'a>, bool)>,
    /// The rank of the block that ran last.
    current: usize,
}

impl<'a> Cluster<'a> {
    pub fn new(grid: &'a Grid<'a>, failed: &'a AtomicU64, core: usize, cores: usize) -> Self {
        let ranks = 0..grid.layout.cluster_size().iter().product();
        let mut blocks: Vec<_> = ranks.map(|rank| (Block::new(grid, failed, [core, cores], rank), false)).collect();
        let peers: Vec<_> = blocks.iter_mut().map(|(block, _)| block.shared()).collect();
        blocks.iter_mut().for_each(|(block, _)| block.peers.clone_from(&peers));
        Self { blocks, current: 0 }
    }

    /// Becomes the cluster that runs as `number`.
    pub fn start(&mut self, number: u64) {
        for (block, has_ended) in &mut self.blocks {
            block.start(number);
            *has_ended = false;
        }
    }

    /// The block to blame if the cluster has stopped.
    pub fn current(&self) -> &Block<'a> {
        &self.blocks[self.current].0
    }

    /// Runs until all blocks have ended, or none gets further.
    pub fn advance(&mut self) -> Result<Progress, Stop> {
        if let [(only, _)] = &mut self.blocks[..] {
            return only.advance(u32::MAX);
        }
        let mut got_further = false;
        loop {
            let mut moves = false;
            for rank in 0..self.blocks.len() {
                if self.blocks[rank].1 {
                    continue;
                }
                let others = self.blocks.iter().enumerate().filter(|&(other, (_, ended))| other != rank && !ended);
                let elsewhere = others.map(|(_, (block, _))| block.cluster_arrivals()).min().unwrap_or(u32::MAX);
                self.current = rank;
                let progress = self.blocks[rank].0.advance(elsewhere)?;
                self.blocks[rank].1 = progress == Progress::Done;
                moves |= progress != Progress::Stuck;
            }
            if self.blocks.iter().all(|&(_, has_ended)| has_ended) {
                return Ok(Progress::Done);
            } else if !moves {
                return Ok(if got_further { Progress::Waiting } else { Progress::Stuck });
            }
            got_further = true;
        }
    }
}
