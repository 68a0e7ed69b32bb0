//! Clusters: blocks that run at the same time, can wait for each other, and reach each other's shared memory.

use crate::Axis;

/// A fact of the launch or the block. Without clusters each block is one by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClusterFact {
    /// The block's number in its cluster.
    Rank,
    /// How many blocks a cluster has.
    Blocks,
    /// The same along one axis.
    Size(Axis),
    /// How many clusters the grid has along one axis.
    Count(Axis),
    /// 1 if the launch asked for clusters, and otherwise 0.
    IsExplicit,
}

/// How a launch overlaps the one before it in its stream, if the host allows that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Overlap {
    /// Waits until the earlier launch has ended.
    Wait,
    /// Lets the next launch start.
    Admit,
}

/// The two halves of the barrier for all threads of a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClusterBarrier {
    Arrive,
    Wait,
}
