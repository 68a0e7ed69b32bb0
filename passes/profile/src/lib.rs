//! The profiler. Its probes are in `probes/`, each beside the bitcode that clang made of it, so that no clang is needed.
//!
//! A [`Profiler`] launches instrumented kernels and sums what their probes count. [`Profile`] is what follows from
//! that, in terms of the original instructions: as JSON, as a summary, and as a page.

mod derive;
mod maps;
mod outputs;
mod page;
mod report;
mod summary;

use std::str::FromStr;
use std::sync::Arc;

use recubin_probe::marks::Site;
use recubin_probe::{Flavour, Instrumented, Interrupt, Listener, Observation, Probe, Probes, Result, Scope};
use recubin_runtime::{Device, Launch};
pub use report::*;

/// The start of the names of the profiler's own counters and logs.
const PREFIX: &str = "profile_";

/// A group of figures that one probe measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Metric {
    /// Instructions, opcodes, blocks, barriers and the activity factor.
    Counts,
    /// Divergence, and warps that split for good.
    Branches,
    /// Idle lanes by cause.
    Idle,
    /// Coalescing and bank conflicts.
    Memory,
    /// Heat maps, paths and the gain from repacking.
    Work,
    /// The blocks that the first warps run.
    Trace,
    /// Cycles by block, and the multiprocessor of each thread block.
    Timing,
}

impl Metric {
    /// Those that come out the same on every device.
    pub const EXACT: [Self; 6] = [Self::Counts, Self::Branches, Self::Idle, Self::Memory, Self::Work, Self::Trace];

    /// As the command line writes it.
    pub fn name(self) -> &'static str {
        ["counts", "branches", "idle", "memory", "work", "trace", "timing"][self as usize]
    }

    fn probe(self, flavour: Flavour) -> Probe {
        let ir: &[u8] = match self {
            Self::Counts if flavour == Flavour::Cpu => include_bytes!("../probes/tallies.bc"),
            Self::Counts => include_bytes!("../probes/counts.bc"),
            Self::Branches => include_bytes!("../probes/branches.bc"),
            Self::Idle => include_bytes!("../probes/idle.bc"),
            Self::Memory => include_bytes!("../probes/memory.bc"),
            Self::Work => include_bytes!("../probes/work.bc"),
            Self::Trace => include_bytes!("../probes/trace.bc"),
            Self::Timing => include_bytes!("../probes/timing.bc"),
        };
        Probe::new(format!("the metric {}", self.name()), ir)
    }

    /// The probes for some metrics and for the counts, on which all rest, and then the user's `own`.
    ///
    /// [`Metric::Timing`] times the other probes too. Asked for by itself it comes without the counts, for a second
    /// launch that adds to the first.
    pub fn probes(metrics: &[Self], own: &[Probe], flavour: Flavour) -> Result<Probes> {
        Probes::new(&Self::parts(metrics, own, flavour), flavour)
    }

    /// The same one by one, to be joined with others.
    pub fn parts(metrics: &[Self], own: &[Probe], flavour: Flavour) -> Vec<Probe> {
        let mut metrics = std::collections::BTreeSet::from_iter(metrics.iter().copied());
        if !metrics.iter().eq([&Self::Timing]) || !own.is_empty() {
            metrics.insert(Self::Counts);
        }
        let built_in = metrics.into_iter().map(|metric| metric.probe(flavour));
        built_in.chain(own.iter().cloned()).collect()
    }
}

impl FromStr for Metric {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let all = || Self::EXACT.into_iter().chain([Self::Timing]);
        let found = all().find(|metric| metric.name().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| format!("the metrics are {}", all().map(Self::name).collect::<Vec<_>>().join(", ")))
    }
}

/// Launches kernels that have the probes of [`Metric::probes`], and sums the launches of each.
pub struct Profiler {
    /// The most entries that a log keeps for one kernel.
    pub log_size: usize,
    kernels: Vec<Sums>,
}

/// What is known of one kernel.
struct Sums {
    name: String,
    sites: Arc<[Site]>,
    launches: u64,
    threads: u64,
    warps: u64,
    /// The first launch, which alone the maps and the trace show.
    shape: Launch,
    observed: Observation,
}

impl Default for Profiler {
    fn default() -> Self {
        Self { log_size: Instrumented::LOG_SIZE, kernels: Vec::new() }
    }
}

/// Keeps so many entries of each log, and answers interrupts with zero.
struct Room(usize);

impl Listener for Room {
    fn interrupt(&mut self, _: Interrupt<'_>) -> u64 {
        0
    }

    fn log_size(&self) -> usize {
        self.0
    }
}

impl Profiler {
    /// Runs a kernel as [`Device::launch`] does, and adds it to the profile.
    pub fn launch(
        &mut self,
        device: &mut dyn Device,
        module: &Instrumented,
        kernel: &str,
        shape: Launch,
        parameters: &[u8],
    ) -> Result<std::time::Duration> {
        let observed = module.launch(device, kernel, shape, parameters, &mut Room(self.log_size))?;
        let time = observed.time;
        self.add(kernel, module.sites(kernel)?, shape, observed);
        Ok(time)
    }

    /// Adds a launch that was made through [`Instrumented::launch`].
    pub fn add(&mut self, kernel: &str, sites: &Arc<[Site]>, shape: Launch, mut observed: Observation) {
        let is_same = |sums: &Sums| sums.name == kernel && (Arc::ptr_eq(&sums.sites, sites) || sums.sites == *sites);
        let index = self.kernels.iter().position(is_same).unwrap_or_else(|| {
            let (name, sites, observed) = (kernel.to_owned(), sites.clone(), Observation::default());
            self.kernels.push(Sums { name, sites, launches: 0, threads: 0, warps: 0, shape, observed });
            self.kernels.len() - 1
        });
        let sums = &mut self.kernels[index];
        if !observed.tallies.is_empty() || observed.counters.contains_key("profile_counts") {
            sums.launches += 1;
            sums.threads += shape.blocks() * shape.threads() as u64;
            sums.warps += shape.blocks() * shape.threads().div_ceil(32) as u64;
        }
        let Observation { counters, logs, .. } = &sums.observed;
        let is_own = |name: &str| name.starts_with(PREFIX);
        observed.counters.retain(|name, it| it.scope == Scope::Site || !is_own(name) || !counters.contains_key(name));
        observed.logs.retain(|name, _| !is_own(name) || !logs.contains_key(name));
        sums.observed.merge(observed, self.log_size);
    }

    /// The profile so far, with the kernels in the order of their first launches.
    pub fn report(&self, device: &str) -> Profile {
        Profile { version: 1, device: device.to_owned(), kernels: self.kernels.iter().map(derive::kernel).collect() }
    }
}
