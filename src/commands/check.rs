//! `recubin check`: one launch under the checker, or the record of an earlier run.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use recubin::instrument::check::{Buffer, Checker, Inspection, Record, Report};
use recubin::instrument::{self, Flavour};
use recubin::raise::{Lifter, Options};
use recubin::{Argument, Launch, Translator};

use super::launch::{self, LaunchOptions, Results};
use super::observed::{self, Reports};
use super::{Outcome, input::Input, work::PassOptions};

/// Find bad accesses, uninitialised reads, races and broken barriers, and trace values back
#[derive(clap::Args)]
#[command(after_help = "Examples:
  recubin check k.cubin --grid 4 --block 128 in:x.npy out:y.npy:f32x512 --html check.html
  recubin check k.cubin --grid 4 --block 128 in:x.npy out:y.npy:f32x512 --assert '0x90: R2 < 512' --record run.log
  recubin check run.log --why 'y.npy[5]'")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    launch: LaunchOptions,
    /// A condition on registers before an instruction, as in '0x90: R2 < 10' or 'k.cu:12: R4.f32 >= 0'; may be repeated
    #[arg(long = "assert", value_name = "PLACE:CONDITION", requires = "grid")]
    assertions: Vec<String>,
    /// A value to collect from all threads there; may be repeated
    #[arg(long = "watch", value_name = "PLACE:VALUE", requires = "grid")]
    watches: Vec<String>,
    /// Keep every event in this file, which check takes later in the place of FILE
    #[arg(long, value_name = "OUT", requires = "grid")]
    record: Option<PathBuf>,
    /// Show the store that wrote an element, such as 'z.npy[5]', and the loads that it was computed from
    #[arg(long, value_name = "ELEMENT")]
    why: Vec<String>,
    /// How many stores --why follows back
    #[arg(long, value_name = "STORES", default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..=100))]
    depth: u16,
    /// Write the findings as JSON; - is standard output
    #[arg(long, value_name = "OUT")]
    json: Option<PathBuf>,
    /// Write the viewer: a page with the findings, the buffers, and the history of each thread
    #[arg(long, value_name = "OUT")]
    html: Option<PathBuf>,
    #[command(flatten)]
    passes: PassOptions,
}

/// A launch under the checker.
struct Checked {
    report: Report,
    /// The record, if anything needs it.
    file: Option<File>,
    arguments: Vec<Argument>,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let (arguments, descriptions) = args.launch.arguments()?;
    let mut results = Results::open(&descriptions, &args.input.file)?;
    let reports = Reports::open(args.json.as_deref(), args.html.as_deref(), &mut results)?;
    ensure!(args.record.as_ref().is_none_or(|path| path.as_os_str() != "-"), "--record needs a file");
    let kept = args.record.as_deref().map(|path| results.create(path)).transpose()?;

    let Checked { mut report, file, arguments } = match args.launch.shape()? {
        Some(shape) => launch(args, shape, arguments, &descriptions)?,
        None => reopen(&args.input)?,
    };
    instrument::demangle_findings(&mut report);
    if let Some((mut kept, mut file)) = kept.zip(file.as_ref()) {
        file.rewind().and_then(|()| io::copy(&mut file, &mut kept))?;
        kept.finish()?;
    }
    let record = file.map(Record::new);
    let answers =
        record.iter().flat_map(|record| args.why.iter().map(|element| record.why(element, args.depth.into())));
    let answers = answers.collect::<Result<String, _>>();
    let mut summary = reports.summary();
    reports.finish(&report, || Ok(record.context("there is no record")?.page(&report)?))?;
    if report.ran_unchanged() {
        results.finish(&arguments)?;
    }
    summary.write_all(answers?.as_bytes())?;
    Ok(if report.is_clean() { Outcome::Done } else { Outcome::Refusals })
}

fn reopen(input: &Input) -> Result<Checked> {
    let mut start = Vec::new();
    let file = File::open(&input.file).and_then(|file| (&file).take(64).read_to_end(&mut start).map(|_| file));
    let file = file.with_context(|| format!("cannot read {}", input.name()))?;
    ensure!(
        Record::starts(&start),
        "{}: it is not the record of a run, so --grid and --block are needed",
        input.name()
    );
    let report = Record::new(file.try_clone()?).report().with_context(|| input.name())?;
    Ok(Checked { report, file: Some(file), arguments: Vec::new() })
}

fn launch(
    args: &Args,
    shape: Launch,
    mut arguments: Vec<Argument>,
    descriptions: &[super::argument::Description],
) -> Result<Checked> {
    let mut device = args.launch.open_device()?;
    let (cubin, kernel) = observed::kernel(&args.input, &*device, &args.passes)?;
    let texts: Vec<_> =
        args.assertions.iter().map(|it| (it, true)).chain(args.watches.iter().map(|it| (it, false))).collect();
    let mut inspections = Vec::new();
    if !texts.is_empty() {
        let sites = Lifter::new(&cubin, Options::default())?.sites(&cubin.kernels[0])?;
        inspections =
            texts.iter().map(|&(text, asserts)| Inspection::new(text, asserts, &sites)).collect::<Result<_, _>>()?;
    }
    let probes = Some(Checker::probes(&inspections, Flavour::of(&*device))?.into());
    let (module, program) =
        instrument::load(&mut *device, &Translator { probes, ..args.passes.translator()? }, &cubin)?;

    // It may be large, and the folder for temporary files may be in memory.
    let beside = args.record.as_deref().and_then(|path| Some(super::output::place(path).parent()?.to_owned()));
    let is_needed = args.record.is_some() || args.html.is_some() || !args.why.is_empty();
    let file = is_needed.then(|| tempfile::tempfile_in(beside.unwrap_or_else(std::env::temp_dir))).transpose();
    let file = file.context("cannot make a file for the record")?;
    let mut checker =
        Checker::new(&inspections, file.as_ref().map(File::try_clone).transpose()?.map(|it| Box::new(it) as _));

    let buffers = arguments.iter().zip(descriptions).filter(|(argument, _)| matches!(argument, Argument::Buffer(_)));
    let buffers: Vec<_> =
        buffers.map(|(argument, description)| (argument.bytes().len() as u64, &description.array)).collect();
    let launched = program.with_parameters(&mut *device, &kernel, &mut arguments, |device, parameters, addresses| {
        for (&address, (size, array)) in addresses.iter().zip(buffers) {
            checker.allocated(Buffer {
                element: array.element,
                width: array.width,
                ..Buffer::new(address, size, &array.name)
            });
            checker.written(address, if array.is_initialised { size } else { 0 });
        }
        let launched = checker.launch(device, &module, &kernel, shape, parameters);
        checker.keep_contents(device);
        Ok(launched?)
    });
    let report = checker.finish()?;
    match launched {
        Err(error) if !launch::is_kernels_fault(&error) || report.launches.is_empty() => Err(error.into()),
        _ => Ok(Checked { report, file, arguments }),
    }
}
