//! `recubin exec`: runs an unmodified program, and ports or instruments its kernels as it goes.

mod instruments;
mod journal;
mod report;
mod tools;
mod watcher;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use recubin::binary::Arch;
use recubin::instrument::Flavour;
use recubin::{CpuOptions, Ptxas, Translator};
use recubin_attach::{Ended, Plan, Service, Session};
use recubin_cuda::{Relay, StandIn};

use self::instruments::{InstrumentOptions, Instruments};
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
  recubin exec --device cpu -- ./simulate --steps 10
  recubin exec --profile --check --kernel 'reduce*' --every 100 --html run.html -- ./simulate

The exit status is the program's, or 1 if that is 0 and --check has findings.")]
pub struct Args {
    /// Where kernels run [default: the GPU, if there is one]
    #[arg(long, ignore_case = true)]
    device: Option<DeviceKind>,
    #[command(flatten)]
    instruments: InstrumentOptions,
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
    let translator = || anyhow::Ok(Translator { cache: args.cache.open(), ..args.passes.translator()? });
    let instruments = args.instruments.open(translator()?, if is_gpu { Flavour::Portable } else { Flavour::Cpu })?;
    let (is_watched, cores) = (args.report.is_wanted() || instruments.is_some(), rayon::current_num_threads());
    let workshop = Arc::new(Workshop::new(translator()?, ptxas, instruments, cores)?);
    let tools = Arc::new(Run { workshop: workshop.clone(), is_watched, is_strict: args.act_as.is_some() });

    let ended = if is_gpu {
        let relay = Relay::new(tools, is_watched, args.port_all);
        attach(&relay.plan(), relay, program)?
    } else {
        let options = CpuOptions { cores, timeout: args.timeout, ..CpuOptions::default() };
        let stand_in = StandIn::new(tools, args.act_as.unwrap_or(Arch::new(USUAL_ARCH)), options);
        attach(&stand_in.plan(), stand_in, program)?
    };
    if !is_watched {
        return Ok(Outcome::Like(ended));
    }
    let (instruments, device) = (workshop.instruments.as_ref(), if is_gpu { "gpu" } else { "cpu" });
    let profile = instruments.and_then(|it| it.profile(&format!("the {}", device.to_uppercase())));
    let check = instruments.and_then(Instruments::findings);
    let unmatched =
        instruments.and_then(|it| it.filter.unmatched(lock(&workshop.journal).kernels.keys().map(String::as_str)));
    unmatched.inspect(|pattern| workshop.note(format!("no kernel that was launched matches {pattern:?}")));
    let journal = lock(&workshop.journal);
    let report = report::Report::new(program, device, ended, &journal, profile.as_ref(), check.as_ref());
    files.write(&report, || report.page())?;
    if instruments.is_some() {
        // The program's own status matters more than a standard error that is closed.
        _ = std::io::stderr().write_all(report.to_string().as_bytes());
    }
    let has_findings = check.is_some_and(|check| !check.findings.is_empty());
    Ok(if has_findings && ended.status.success() { Outcome::Refusals } else { Outcome::Like(ended) })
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
