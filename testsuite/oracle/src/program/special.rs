//! Special registers, and the other values that are fixed when a thread enters a function.

use super::layout::GRID_BARRIER;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    ClusterSize(usize),
    Clusters(usize),
    ClusterRank,
    ClusterBlocks,
    IsExplicitCluster,
    Lane,
    Warp,
    /// The lanes below, equal to and above this one that are in the mask.
    LaneMask([bool; 3]),
    DynamicSharedSize,
    TotalSharedSize,
    /// The address of the dynamic shared memory.
    DynamicShared,
    /// The address of the function's frame in local memory.
    Frame,
    Fixed(u32),
}

impl Special {
    pub fn from_name(name: &str) -> Option<Self> {
        if let Some((name, axis)) = name.split_once('.') {
            let axis = ["x", "y", "z"].iter().position(|&it| it == axis)?;
            return Some(match name {
                "%tid" => Self::Thread(axis),
                "%ntid" => Self::BlockSize(axis),
                "%ctaid" => Self::Block(axis),
                "%nctaid" => Self::GridSize(axis),
                "%cluster_nctaid" => Self::ClusterSize(axis),
                "%nclusterid" => Self::Clusters(axis),
                _ => return None,
            });
        }
        Some(match name {
            "%laneid" => Self::Lane,
            "%warpid" => Self::Warp,
            "%lanemask_eq" => Self::LaneMask([false, true, false]),
            "%lanemask_lt" => Self::LaneMask([true, false, false]),
            "%lanemask_le" => Self::LaneMask([true, true, false]),
            "%lanemask_gt" => Self::LaneMask([false, false, true]),
            "%lanemask_ge" => Self::LaneMask([false, true, true]),
            "%dynamic_smem_size" => Self::DynamicSharedSize,
            "%total_smem_size" => Self::TotalSharedSize,
            "WARP_SZ" => Self::Fixed(32),
            "%nwarpid" => Self::Fixed(64),
            "%nsmid" | "%gridid" => Self::Fixed(1),
            "%envreg1" => Self::Fixed((GRID_BARRIER >> 32) as u32),
            "%envreg2" => Self::Fixed(GRID_BARRIER as u32),
            "%smid" => Self::Fixed(0),
            "%cluster_ctarank" => Self::ClusterRank,
            "%cluster_nctarank" => Self::ClusterBlocks,
            "%is_explicit_cluster" => Self::IsExplicitCluster,
            _ => return None,
        })
    }
}
