//! `recubin profile`: one launch with the profiler's probes, and with the user's.

use std::path::PathBuf;

use anyhow::{Context, Result};
use recubin::Translator;
use recubin::instrument::{self, Flavour, Instrumented, Metric, Profiler};

use super::launch::{self, LaunchOptions, Results};
use super::observed::{self, ProbeOptions, Reports};
use super::{Outcome, input::Input, work::PassOptions};

/// Count what a kernel's instructions do: hot blocks, divergence, memory efficiency, and probes of your own
#[derive(clap::Args)]
#[command(mut_arg("grid", |grid| grid.required(true)))]
#[command(after_help = "Examples:
  recubin profile k.cubin --grid 4 --block 128 in:x.npy out:y.npy:f32x512 --html profile.html
  recubin profile k.cubin --grid 4 --block 128 in:x.npy out:y.npy:f32x512 --metrics counts --probe nans.cu --json -")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    launch: LaunchOptions,
    /// Any of counts, branches, idle, memory, work, trace and timing [default: all, but timing only on a GPU]
    #[arg(long, value_name = "METRIC,...", value_delimiter = ',')]
    metrics: Vec<Metric>,
    #[command(flatten)]
    probes: ProbeOptions,
    /// The most entries that a probe's log keeps
    #[arg(long, value_name = "ENTRIES", default_value_t = Instrumented::LOG_SIZE)]
    log_size: usize,
    /// Write all figures as JSON; - is standard output
    #[arg(long, value_name = "OUT")]
    json: Option<PathBuf>,
    /// Write a page with the plots and the annotated listing
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    #[command(flatten)]
    passes: PassOptions,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let Args { input, launch: options, log_size, passes, .. } = args;
    let (shape, mut device) = (options.shape()?.context("--grid is needed")?, options.open_device()?);
    let (cubin, kernel) = observed::kernel(input, &*device, passes)?;
    let (mut arguments, descriptions) = options.arguments()?;
    let mut results = Results::open(&descriptions, &input.file)?;
    let reports = Reports::open(args.json.as_deref(), args.html.as_deref(), &mut results)?;

    let is_timed = args.metrics.contains(&Metric::Timing) || args.metrics.is_empty() && device.arch().is_some();
    let is_wanted = |metric: &Metric| args.metrics.is_empty() || args.metrics.contains(metric);
    let (exact, flavour): (Vec<_>, _) = (Metric::EXACT.into_iter().filter(is_wanted).collect(), Flavour::of(&*device));
    let probes = Metric::probes(&exact, &args.probes.read()?, flavour)?;
    observed::refuse_interrupts(&probes)?;

    let mut profiler = Profiler::default();
    profiler.log_size = *log_size;
    let mut launch = |probes: instrument::Probes, arguments: &mut [_]| -> Result<()> {
        let translator = Translator { probes: Some(probes.into()), ..passes.translator()? };
        let (module, program) = instrument::load(&mut *device, &translator, &cubin)?;
        program.with_parameters(&mut *device, &kernel, arguments, |device, parameters, _| {
            Ok(profiler.launch(device, &module, &kernel, shape, parameters).map(drop)?)
        })?;
        Ok(())
    };
    // Timing has a launch of its own, on a copy of the inputs, so that it does not time the other probes.
    let copy = is_timed.then(|| arguments.clone());
    let launched = launch(probes, &mut arguments).and_then(|()| {
        copy.map_or(Ok(()), |mut copy| launch(Metric::probes(&[Metric::Timing], &[], flavour)?, &mut copy))
    });
    match launched {
        Err(error) if error.downcast_ref().is_some_and(launch::is_kernels_fault) => {
            eprintln!("error: {error}");
            return Ok(Outcome::Refusals);
        }
        other => other?,
    }

    let mut profile = profiler.report(&device.name());
    instrument::demangle(&mut profile);
    reports.finish(&profile, || Ok(profile.page()))?;
    results.finish(&arguments)?;
    Ok(Outcome::Done)
}
