//! `recubin exec`: runs an unmodified program, and ports or instruments its kernels as it goes.

mod journal;
mod report;
mod tools;
mod watcher;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use recubin::binary::Arch;
use recubin::{CpuOptions, Ptxas, Translator};
use recubin_attach::{Ended, Plan, Service, Session};
use recubin_cuda::{Relay, StandIn};

use self::tools::{Run, Workshop};
use super::Outcome;
use super::attached::ReportOptions;
use super::launch::{DeviceKind, seconds};
use super::work::{CacheOptions, PassOptions};

/// The generation that the CPU device claims to be of.
const USUAL_ARCH: u32 = 80;
/// The files through which a driver reaches a GPU, on Linux and under WSL.
const GPU_FILES: [&str; 2] = ["/dev/nvidiactl", "/dev/dxg"];

/// Run an unmodified program: port its kernels to the GPU as it needs them, or run them on the CPU
#[derive(clap::Args)]
#[command(after_help = "Examples:
  recubin exec -- python3 train.py
  recubin exec --device cpu --html run.html -- ./simulate --steps 10

The exit status is the program's.")]
pub struct Args {
    /// Where kernels run [default: the GPU, if there is one]
    #[arg(long, ignore_case = true)]
    device: Option<DeviceKind>,
    /// Let the CPU act as a GPU of this generation, which loads only what that GPU could
    #[arg(long, value_name = "sm_XX")]
    act_as: Option<Arch>,
    /// Also port the modules of a library that has other modules for this GPU
    #[arg(long)]
    port_all: bool,
    /// How long one block may run on the CPU
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "20")]
    timeout: Duration,
    /// The assembler to use [default: the first in recubin's cache, in CUDA_HOME or on the PATH, or else the driver's]
    #[arg(long, value_name = "PATH")]
    ptxas: Option<PathBuf>,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    cache: CacheOptions,
    #[command(flatten)]
    passes: PassOptions,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    program: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let has_gpu = || args.act_as.is_none() && GPU_FILES.iter().any(|file| Path::new(file).exists());
    let is_gpu = args.device.map_or_else(has_gpu, |device| device == DeviceKind::Gpu);
    ensure!(!is_gpu || args.act_as.is_none(), "--act-as is for --device cpu");
    let (program, files) = (&args.program[..], args.report.open([args.program[0].as_ref()], None)?);
    let ptxas = Ptxas::find(args.ptxas.as_deref());
    let ptxas = if args.ptxas.is_some() { Some(ptxas?) } else { ptxas.ok() };
    let translator = Translator { cache: args.cache.open(), ..args.passes.translator()? };
    let (is_watched, cores) = (args.report.is_wanted(), rayon::current_num_threads());
    let workshop = Arc::new(Workshop::new(translator, ptxas, cores)?);
    let tools = Arc::new(Run { workshop: workshop.clone(), is_watched, is_strict: args.act_as.is_some() });

    let ended = if is_gpu {
        let relay = Relay::new(tools, is_watched, args.port_all);
        attach(&relay.plan(), relay, program)?
    } else {
        let options = CpuOptions { cores, timeout: args.timeout, ..CpuOptions::default() };
        let stand_in = StandIn::new(tools, args.act_as.unwrap_or(Arch::new(USUAL_ARCH)), options);
        attach(&stand_in.plan(), stand_in, program)?
    };
    if is_watched {
        let journal = lock(&workshop.journal);
        let report = report::Report::new(program, if is_gpu { "gpu" } else { "cpu" }, ended, &journal);
        files.write(&report, || report.page())?;
    }
    Ok(Outcome::Like(ended))
}

fn attach(plan: &Plan, service: impl Service, program: &[OsString]) -> Result<Ended> {
    let session = Session::new(plan)?;
    let server = session.serve(service)?;
    Ok(session.run(&program[0], &program[1..]).inspect(|_| server.finish())?)
}

/// A panic while one call is served must not cost the report.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
