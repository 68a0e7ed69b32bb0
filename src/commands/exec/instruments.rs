//! `--profile`, `--probe` and `--check` on a program's own launches.

use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use recubin::instrument::{self, Checker, Flavour, Instrumented, Metric, Probes, Profile, Profiler, check};
use recubin::names::KernelFilter;
use recubin::runtime::Error::{Fault, GpuFault};
use recubin::{Device, Translator};
use recubin_cuda::{ByKernel, Launching};

use super::journal::Launches;
use super::lock;
use super::tools::{Workshop, part};
use crate::commands::observed::{self, ProbeOptions};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("instruments").args(["profile", "check", "paths"]).multiple(true))]
pub struct InstrumentOptions {
    /// Profile the launches, and sum those of each kernel
    #[arg(long)]
    profile: bool,
    /// Any of counts, branches, idle, memory, work and trace [default: all]
    #[arg(long, value_name = "METRIC,...", value_delimiter = ',', requires = "profile")]
    metrics: Vec<Metric>,
    #[command(flatten)]
    probes: ProbeOptions,
    /// Find bad accesses, uninitialised reads, races and broken barriers
    #[arg(long)]
    check: bool,
    /// Instrument only this kernel: a name, mangled or not, or a glob; may be repeated
    #[arg(long = "kernel", value_name = "NAME", requires = "instruments")]
    kernels: Vec<String>,
    /// Of each kernel, instrument the first launch and every Nth after it
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..))]
    #[arg(requires = "instruments")]
    every: u64,
    /// Of each kernel, instrument at most so many launches
    #[arg(long, value_name = "N", requires = "instruments")]
    max_launches: Option<u64>,
}

/// What all processes of a run share.
pub struct Instruments {
    translator: Translator<'static>,
    pub filter: KernelFilter,
    every: u64,
    max_launches: u64,
    profiler: Option<Mutex<Profiler>>,
    /// One for each process, since each has memory of its own.
    checkers: Option<Mutex<Vec<Arc<Mutex<Checker>>>>>,
}

/// The instrumented twin of each of a process's kernels, or why it has none.
pub type Twins = ByKernel<Result<Instrumented, String>>;

impl InstrumentOptions {
    /// Nothing if no instrument is asked for.
    pub fn open(&self, translator: Translator<'static>, flavour: Flavour) -> Result<Option<Instruments>> {
        ensure!(!self.metrics.contains(&Metric::Timing), "timing repeats a launch, so only `profile` has it");
        let own = self.probes.read()?;
        let profiles = self.profile || !own.is_empty();
        if !profiles && !self.check {
            return Ok(None);
        }
        let metrics = if self.profile && self.metrics.is_empty() { &Metric::EXACT[..] } else { &self.metrics };
        // The checker comes first, since it skips the accesses that would fault.
        let checking = if self.check { Checker::parts(&[])? } else { Vec::new() };
        let profiling = if profiles { Metric::parts(metrics, &own, flavour) } else { Vec::new() };
        let probes = Probes::new(&[checking, profiling].concat(), flavour)?;
        observed::refuse_interrupts(&probes)?;
        Ok(Some(Instruments {
            translator: Translator { probes: Some(probes.into()), ..translator },
            filter: KernelFilter::new(&self.kernels),
            every: self.every,
            max_launches: self.max_launches.unwrap_or(u64::MAX),
            profiler: profiles.then(Mutex::default),
            checkers: self.check.then(Mutex::default),
        }))
    }
}

impl Instruments {
    pub fn new_checker(&self) -> Option<Arc<Mutex<Checker>>> {
        let checker = Arc::<Mutex<Checker>>::default();
        lock(self.checkers.as_ref()?).push(checker.clone());
        Some(checker)
    }

    /// Whether a kernel's next launch is to be instrumented.
    pub fn wants(&self, kernel: &str, so_far: &Launches) -> bool {
        so_far.launches.is_multiple_of(self.every)
            && so_far.instrumented < self.max_launches
            && self.filter.matches(kernel)
    }

    fn load(
        &self,
        workshop: &Workshop,
        launch: &Launching<'_>,
        device: &mut dyn Device,
    ) -> recubin::Result<Result<Instrumented, String>> {
        let (cubin, gpu) = (part(&launch.module.cubin, Some(launch.kernel)), device.arch());
        let translation = workshop.pool.install(|| self.translator.for_device(gpu, &cubin))?;
        if let Some((_, refusal)) = translation.refusals().next() {
            return Ok(Err(refusal.to_string()));
        }
        instrument::loaded(device.load(&translation.output)?, &self.translator, &cubin, translation.kernels).map(Ok)
    }

    /// Gives the outcome of the launch, or else why it did not take place.
    pub fn launch(
        &self,
        workshop: &Workshop,
        twins: &mut Twins,
        checker: Option<&mut Checker>,
        launch: &Launching<'_>,
        device: &mut dyn Device,
    ) -> Result<recubin::runtime::Result<()>, String> {
        let &Launching { kernel, shape, parameters, obstacle, .. } = launch;
        obstacle.map_or(Ok(()), Err)?;
        let twin =
            twins.get(launch, || self.load(workshop, launch, device).unwrap_or_else(|error| Err(error.to_string())));
        let (twin, name) = (twin.as_ref().map_err(String::clone)?, &kernel.name);
        let observed = match checker {
            Some(checker) => checker.launch(device, twin, name, shape, parameters),
            None => twin.launch(device, name, shape, parameters, &mut |_: instrument::Interrupt<'_>| 0),
        };
        match observed {
            Ok(observed) => {
                if let Some((profiler, sites)) = self.profiler.as_ref().zip(twin.kernels.get(name)) {
                    lock(profiler).add(name, sites, shape, observed);
                }
                Ok(Ok(()))
            }
            Err(instrument::Error::Device(fault @ (Fault(_) | GpuFault { .. }))) => Ok(Err(fault)),
            Err(error) => Err(error.to_string()),
        }
    }

    pub fn profile(&self, device: &str) -> Option<Profile> {
        let mut profile = lock(self.profiler.as_ref()?).report(device);
        instrument::demangle(&mut profile);
        Some(profile)
    }

    /// Those of all processes.
    pub fn findings(&self) -> Option<check::Report> {
        let mut all = Checker::default().report();
        for report in lock(self.checkers.as_ref()?).iter().map(|checker| lock(checker).report()) {
            let earlier = all.launches.len();
            all.findings.extend(report.findings.into_iter().map(|mut finding| {
                finding.launch += earlier;
                finding
            }));
            all.launches.extend(report.launches);
            all.notes.extend(report.notes);
            all.accesses += report.accesses;
        }
        instrument::demangle_findings(&mut all);
        Some(all)
    }
}
