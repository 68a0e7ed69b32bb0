//! `recubin libprof`: profiles a program's library calls, and predicts the gain from offloading them.

use std::ffi::OsString;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use recubin_libprof::{Counter, Model, Profile, Report, Spec};

use super::Outcome;
use super::attached::ReportOptions;
use super::output::Output;

/// The most that is read of a spec or a model, and of a saved profile.
const MAX_TOML: u64 = 4 << 20;
const MAX_PROFILE: u64 = 1 << 30;

/// Profile a program's calls of a shared library, and predict the gain from offloading them
#[derive(clap::Args)]
#[command(after_help = "Examples:
  recubin libprof --spec blas --json calls.json -- python3 solve.py
  recubin libprof --load calls.json --model my-gpu.toml --html gain.html

The summary of a run goes to standard error, and the exit status is the program's.")]
pub struct Args {
    /// The library's functions: blas, fftw, zlib, or a file of your own
    #[arg(long, value_name = "SPEC.toml", required_unless_present = "load", requires = "program")]
    spec: Option<PathBuf>,
    /// Estimate a saved profile again, and run nothing
    #[arg(long, value_name = "PROFILE.json", conflicts_with_all = ["spec", "program", "counters", "no_counters"])]
    load: Option<PathBuf>,
    /// The accelerator [default: round figures for a GPU]
    #[arg(long, value_name = "MODEL.toml")]
    model: Option<PathBuf>,
    /// Write the profile's timings as a model, for a run that used the accelerator
    #[arg(long, value_name = "OUT.toml")]
    save_model: Option<PathBuf>,
    /// What to count for each call, if the system grants it
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    #[arg(default_value = "cycles,instructions,cache-misses,branch-misses")]
    counters: Vec<Counter>,
    /// Read no counters, which saves two system calls for each call
    #[arg(long, conflicts_with = "counters")]
    no_counters: bool,
    #[command(flatten)]
    report: ReportOptions,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", trailing_var_arg = true)]
    program: Vec<OsString>,
}

/// Reads a text file with `parse`, and names it in any complaint.
fn read<T>(path: &Path, limit: u64, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let read = || {
        let mut text = String::new();
        std::fs::File::open(path)?.take(limit + 1).read_to_string(&mut text)?;
        ensure!(text.len() as u64 <= limit, "it is over {} MiB", limit >> 20);
        parse(text.trim_start_matches('\u{feff}'))
    };
    read().with_context(|| path.display().to_string())
}

fn spec(path: &Path) -> Result<Spec> {
    match path.to_str().and_then(Spec::built_in) {
        Some(text) => Ok(Spec::parse(text)?),
        None => {
            ensure!(path.exists(), "{}: there is no such file; blas, fftw and zlib are built in", path.display());
            read(path, MAX_TOML, |text| Ok(Spec::parse(text)?))
        }
    }
}

fn saved(text: &str) -> Result<Profile> {
    let json: serde_json::Value = serde_json::from_str(text).context("it is no JSON")?;
    ensure!(json["format"] == Profile::FORMAT, "it is no profile of format {}", Profile::FORMAT);
    serde_json::from_value(json).context("it is no profile of libprof")
}

pub fn run(args: &Args) -> Result<Outcome> {
    ensure!(args.counters.len() <= Counter::MAX, "--counters takes at most {} names", Counter::MAX);
    let model = args.model.as_deref().map(|path| read(path, MAX_TOML, |text| Ok(Model::parse(text)?))).transpose()?;
    let input = args.load.as_deref().or(args.spec.as_deref()).context("--spec is needed")?;
    let inputs = [Some(input), args.model.as_deref(), args.program.first().map(Path::new)];
    let files = args.report.open(inputs.into_iter().flatten(), args.save_model.as_deref())?;
    let measured = args.save_model.as_deref().map(|path| Output::create(Some(path), input)).transpose()?;
    let (profile, ended) = match args.program.split_first() {
        None => (read(input, MAX_PROFILE, saved)?, None),
        Some((program, arguments)) => {
            let counters = if args.no_counters { &[] } else { &args.counters[..] };
            recubin_libprof::record(&spec(input)?, counters, program, arguments)
                .map(|(profile, it)| (profile, Some(it)))?
        }
    };
    let report = Report::new(profile, model);
    files.write(&report, || report.page())?;
    measured.map(|file| file.write_whole(Model::measured(&report.profile).as_bytes())).transpose()?;
    if ended.is_none() && !args.report.is_wanted() && args.save_model.is_none() {
        std::io::stdout().write_all(report.to_string().as_bytes())?;
    } else {
        // The program's own status matters more than a standard error that is closed.
        _ = std::io::stderr().write_all(report.to_string().as_bytes());
    }
    Ok(ended.map_or(Outcome::Done, Outcome::Like))
}
