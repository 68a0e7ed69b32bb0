//! The GPU suite: holds ports, and the CPU device, against hardware. It needs a driver and its own directory of cubins.

mod bugs;
mod bundle;
mod check;
mod programs;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use recubin::runtime::Error::NoGpu;
use recubin::{Backend, Cpu, Device, Gpu, Translator};

use crate::bundle::Bundle;
use crate::check::Suite;
use crate::programs::Programs;

/// Runs the port of every test kernel on a GPU, beside the same source compiled for that GPU
#[derive(Parser)]
struct Args {
    /// The compiled kernels [default: `kernels` beside this program]
    #[arg(long, value_name = "DIR")]
    kernels: Option<PathBuf>,
    /// Compile the kernels into that directory, which needs the pinned toolkits, and run nothing
    #[arg(long)]
    prepare: bool,
    /// Only these files of kernels and groups of instructions, or `programs`, `costs` or `bugs`
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// The cuRAND to port and compare
    #[arg(long, value_name = "LIBRARY", default_value = "libcurand.so.10")]
    curand: PathBuf,
    /// Let the CPU device stand in for the GPU. That tests the suite, and says nothing about hardware
    #[arg(long)]
    rehearse: bool,
    /// Only launch this kernel of bugs.cu, for compute-sanitizer
    #[arg(long, hide = true)]
    launch: Option<String>,
    /// The same under our checker
    #[arg(long, hide = true)]
    check: Option<String>,
    /// Run LLVM for another copy of this program
    #[arg(long, hide = true)]
    worker: bool,
}

fn main() -> ExitCode {
    run(Args::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

fn run(args: Args) -> Result<ExitCode> {
    let program = std::env::current_exe()?;
    let bundle =
        Bundle { directory: args.kernels.unwrap_or_else(|| program.with_file_name("kernels")), only: args.only };
    if args.worker {
        return Ok(recubin::llvm::serve().map(|()| ExitCode::SUCCESS)?);
    } else if args.prepare {
        return bundle.prepare().map(|()| ExitCode::SUCCESS);
    }
    let mut device: Box<dyn Device> = match (!args.rehearse).then(Gpu::open) {
        None => Box::new(Cpu::default()),
        Some(Err(absent @ NoGpu(_))) => {
            println!("Skipped, since {absent}.");
            return Ok(ExitCode::SUCCESS);
        }
        Some(gpu) => Box::new(gpu?),
    };
    if let Some(kernel) = args.launch.as_ref().or(args.check.as_ref()) {
        let went_wrong = bugs::launch(&mut *device, &bundle, kernel, args.check.is_some().then(Translator::default))?;
        return Ok(ExitCode::from(u8::from(went_wrong)));
    }
    let (directory, recubin) = (std::path::absolute(&bundle.directory)?, program.with_file_name("recubin"));
    let programs = Programs { directory, recubin, curand: args.curand, gpu: device.arch() };
    let translator = Translator { backend: Backend::with_workers(program, ["--worker"]), ..Translator::default() };
    let failures = Suite { device, translator, bundle, programs, failures: 0 }.run()?;
    Ok(if failures == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
