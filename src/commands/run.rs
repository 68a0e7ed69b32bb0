//! `recubin run`: one launch of one kernel.

use anyhow::{Context, Result};

use super::launch::{self, LaunchOptions, Results};
use super::{Outcome, input::Input, work::PassOptions};

/// Run a kernel on the CPU or a GPU, with .npy files for its buffers
#[derive(clap::Args)]
#[command(mut_arg("grid", |grid| grid.required(true)))]
pub struct Args {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    launch: LaunchOptions,
    /// Launch this many times more, on the same inputs, and print the median time
    #[arg(long, value_name = "RUNS", value_parser = clap::value_parser!(u16).range(1..))]
    time: Option<u16>,
    #[command(flatten)]
    passes: PassOptions,
}

pub fn run(Args { input, launch: options, time, passes }: &Args) -> Result<Outcome> {
    let (shape, translator) = (options.shape()?.context("--grid is needed")?, passes.translator()?);
    let (mut device, contents) = (options.open_device()?, input.read()?);
    let work = launch::read_for(device.arch(), input, &contents, &translator)?;
    let (module, kernel) = launch::only_kernel(&work, input)?;

    let (mut arguments, descriptions) = options.arguments()?;
    let results = Results::open(&descriptions, &input.file)?;

    let program = launch::load(&mut *device, &translator, module, &contents)?;
    let initial = time.map(|runs| (runs, arguments.clone()));
    let mut launch = |arguments: &mut [_]| program.launch(&mut *device, kernel, shape, arguments);
    match launch(&mut arguments) {
        Err(error) if launch::is_kernels_fault(&error) => {
            eprintln!("error: {error}");
            return Ok(Outcome::Refusals);
        }
        other => other?,
    };
    if let Some((runs, initial)) = initial {
        let mut times = (0..runs).map(|_| launch(&mut initial.clone())).collect::<Result<Vec<_>, _>>()?;
        times.sort();
        eprintln!(
            "{:.4} ms on {}, the median of {runs} runs",
            times[times.len() / 2].as_secs_f64() * 1e3,
            device.name()
        );
    }
    results.finish(&arguments)?;
    Ok(Outcome::Done)
}
