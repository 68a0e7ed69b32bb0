//! A profile, which is also the layout of its JSON. What was not measured is left out, and shares run from 0 to 1.

use std::collections::BTreeMap;

use recubin_probe::Scope;
use recubin_probe::marks::{Line, Site};
use serde::Serialize;

/// The profile of a run.
#[derive(Clone, Debug, Serialize)]
pub struct Profile {
    /// Of this layout.
    pub version: u32,
    pub device: String,
    pub kernels: Vec<Kernel>,
}

/// All launches of a kernel.
#[derive(Clone, Debug, Serialize)]
pub struct Kernel {
    pub name: String,
    /// What to call it for people. It starts as the name.
    #[serde(skip)]
    pub title: String,
    #[serde(skip)]
    pub sites: std::sync::Arc<[Site]>,
    pub launches: u64,
    pub metrics: Metrics,
    /// The most issued first.
    pub opcodes: Vec<Opcode>,
    pub blocks: Vec<Block>,
    pub branches: Vec<Branch>,
    pub accesses: Vec<Access>,
    pub barriers: Vec<Barrier>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work: Option<Work>,
    /// For each warp of the first launch's first thread block.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trace: Vec<Vec<Step>>,
    /// For each thread block of the first launch.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub multiprocessors: Vec<u32>,
    /// Those of the user's probes.
    pub counters: BTreeMap<String, Counter>,
    pub logs: BTreeMap<String, Log>,
    /// What is left out, or cut short.
    pub notes: Vec<String>,
}

/// The figures for a whole kernel. Instructions count as issued, whatever their predicate.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Metrics {
    pub threads: u64,
    pub warps: u64,
    pub thread_instructions: u64,
    pub warp_instructions: u64,
    pub activity_factor: f64,
    /// Barriers that warps issue.
    pub barriers: u64,
    #[serde(flatten)]
    pub divergence: Option<Divergence>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_lanes: Option<Idle>,
    #[serde(flatten)]
    pub memory: Option<Traffic>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Divergence {
    pub conditional_branches: u64,
    pub divergent_branches: u64,
    pub branch_divergence: f64,
    /// How many more groups of lanes exit than warps enter.
    pub warp_splits: u64,
}

/// Lanes without work, summed over the instructions that warps issue.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Idle {
    pub partial_warp: u64,
    pub early_exit: u64,
    pub indirect_call: u64,
    pub control_flow: u64,
}

/// What warps ask of memory.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Traffic {
    pub global_requests: u64,
    /// Distinct within each request.
    pub global_bytes: u64,
    pub global_sectors: u64,
    pub memory_efficiency: f64,
    pub shared_requests: u64,
    /// The passes beyond those that the requests need at best.
    pub bank_conflicts: u64,
}

/// An instruction.
#[derive(Clone, Debug, Serialize)]
pub struct Place {
    /// Its index in [`Kernel::sites`].
    pub site: usize,
    pub address: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    pub instruction: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<Line>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Opcode {
    pub opcode: String,
    pub thread_instructions: u64,
    pub warp_instructions: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Block {
    /// Its first instruction.
    #[serde(flatten)]
    pub place: Place,
    pub instructions: usize,
    /// The times that threads run it, and that warps do.
    pub threads: u64,
    pub warps: u64,
    pub simt_efficiency: f64,
    /// Its share of the instructions that warps issue.
    pub share: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_lanes: Option<Idle>,
    /// Summed over warps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycles: Option<u64>,
}

/// A conditional or indirect branch that was run.
#[derive(Clone, Debug, Serialize)]
pub struct Branch {
    #[serde(flatten)]
    pub place: Place,
    pub threads: u64,
    pub taken: u64,
    pub warps: u64,
    pub splits: u64,
    pub divergence: f64,
}

/// An access to global or shared memory that was run.
#[derive(Clone, Debug, Serialize)]
pub struct Access {
    #[serde(flatten)]
    pub place: Place,
    #[serde(flatten)]
    pub traffic: Traffic,
}

#[derive(Clone, Debug, Serialize)]
pub struct Barrier {
    #[serde(flatten)]
    pub place: Place,
    pub warps: u64,
}

/// How the first launch spread its work.
#[derive(Clone, Debug, Serialize)]
pub struct Work {
    /// The instructions of each thread, and those of its warp.
    pub by_thread: Map,
    pub by_warp: Map,
    pub distinct_paths: usize,
    /// The most common first.
    pub paths: Vec<Path>,
    /// The instructions that warps issue, over those that they would if each held threads of one path.
    pub repacking_gain: f64,
}

/// A value for each thread, in the shape of the launch. A launch along one axis has a row for each thread block.
#[derive(Clone, Debug, Serialize)]
pub struct Map {
    pub width: usize,
    /// The threads across and down of which a value is the mean.
    pub cell: [u64; 2],
    pub values: Vec<f64>,
}

/// A sequence of blocks that threads run from entry to exit.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Path {
    pub threads: u64,
    pub instructions: u64,
    pub first_thread: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Step {
    /// The index in [`Kernel::blocks`].
    pub block: u32,
    pub lanes: u32,
}

#[derive(Clone, Debug, Serialize)]
pub struct Counter {
    pub scope: Scope,
    pub total: u64,
    /// Additions for which there was no cell.
    pub lost: u64,
    /// Those that are not all zero.
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    /// The number of the site, thread block, warp or thread.
    pub index: usize,
    #[serde(flatten)]
    pub place: Option<Place>,
    pub values: Vec<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Log {
    pub scope: Scope,
    pub fields: Vec<String>,
    /// Entries for which there was no room.
    pub lost: u64,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    pub block: u32,
    pub thread: u32,
    pub site: u32,
    pub address: u32,
    pub values: Vec<u64>,
}

impl Place {
    pub(crate) fn new(sites: &[Site], site: usize) -> Self {
        let Site { address, function, text, line, .. } = sites[site].clone();
        Self { site, address, function, instruction: text, line }
    }
}

impl Traffic {
    /// From the columns of `probes/memory.cu`.
    pub(crate) fn new(
        [global_requests, global_bytes, global_sectors, shared_requests, bank_conflicts]: [u64; 5],
    ) -> Self {
        let memory_efficiency = if global_sectors == 0 { 1.0 } else { share(global_bytes, 32 * global_sectors) };
        Self { global_requests, global_bytes, global_sectors, memory_efficiency, shared_requests, bank_conflicts }
    }

    /// The bytes of sectors that nobody asked for.
    pub fn wasted_bytes(&self) -> u64 {
        (32 * self.global_sectors).saturating_sub(self.global_bytes)
    }
}

impl Idle {
    /// Each cause in words.
    pub fn causes(&self) -> [(&'static str, u64); 4] {
        [
            ("control flow", self.control_flow),
            ("early exit", self.early_exit),
            ("indirect call", self.indirect_call),
            ("partial warp", self.partial_warp),
        ]
    }
}

/// Zero for a part of nothing.
pub(crate) fn share(part: u64, whole: u64) -> f64 {
    if whole == 0 { 0.0 } else { part as f64 / whole as f64 }
}
