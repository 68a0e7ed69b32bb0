//! `recubin port`: a file to the same file for more GPUs, or its code to PTX, a cubin or a fatbin.

mod in_kind;
mod signals;

use std::collections::{BTreeSet, HashMap};
use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use recubin::binary::ContainerKind;
use recubin::{Assembled, Ptxas, Target, Translation, Translator, best_image, fatbin_with};

use super::output::{Destination, check_binary, format_by_extension, names_directory};
use super::report::{Ports, ReportOptions};
use super::work::{CacheOptions, Module, PassOptions, Work};
use super::{Outcome, input::Input, need::To};

/// Port a library, a program, a wheel or bare GPU code to other GPUs
///
/// The output is of the input's kind and can take its place: each module that would not run on a target gains machine
/// code for it, and PTX for later GPUs. --from also ports the modules that would. --emit writes the ported code alone.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  recubin port faiss_gpu_cu12-*.whl --to sm_90 -o ported/
  recubin port libfoo.so --to native -o ported/libfoo.so
  recubin port libfoo.so --from sm_50 --to sm_90,sm_120 --emit fatbin -o foo.fatbin
  recubin port kernels.cubin --to sm_120 -o kernels.ptx")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// The GPUs to write code for; `native` is the one in this machine
    #[arg(long, value_name = "sm_XX,...", value_delimiter = ',', required = true)]
    to: Vec<To>,
    /// A file, - for standard output, or DIR/ for a file of the input's name, or with --emit one for each module
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// Write only the ported code, in this form [default: by the output's extension]
    #[arg(long, ignore_case = true)]
    emit: Option<Format>,
    /// The assembler [default: the first in recubin's cache, in CUDA_HOME and on the PATH]
    #[arg(long, value_name = "PATH")]
    ptxas: Option<PathBuf>,
    /// How long ptxas may take on one module [default: 30, and 300 more for each MiB of PTX]
    #[arg(long, value_name = "SECONDS")]
    ptxas_timeout: Option<u32>,
    #[command(flatten)]
    passes: PassOptions,
    #[command(flatten)]
    probes: super::observed::ProbeOptions,
    #[command(flatten)]
    cache: CacheOptions,
    #[command(flatten)]
    report: ReportOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// Text that the driver compiles; needs no ptxas
    Ptx,
    /// Machine code for one GPU
    Cubin,
    /// For each module, machine code for each GPU and PTX for the newest
    Fatbin,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let archs = args.to.iter().map(|to| to.arch()).collect::<Result<BTreeSet<_>>>()?;
    let targets = archs.into_iter().map(Target::new).collect::<Result<Vec<_>, _>>()?;
    let translator =
        Translator { probes: args.probes.portable()?, cache: args.cache.open(), ..args.passes.translator()? };
    signals::handle(translator.cache.is_some())?;

    let (input, contents) = (&args.input, args.input.read()?);
    let container = (!recubin::llvm::is_llvm_ir(&contents)).then(|| input.container(&contents)).transpose()?;
    let format = match (args.emit.or_else(|| format_by_extension(&args.output)), &container) {
        (None, None) => Format::Ptx,
        (None, Some(container)) if container.kind == ContainerKind::Cubin => Format::Cubin,
        (None | Some(Format::Fatbin), Some(container)) if container.kind == ContainerKind::Fatbin => {
            if args.emit.is_none() && input.kernels.is_empty() {
                return in_kind::run(args, container, &targets, translator);
            }
            Format::Fatbin
        }
        (None, Some(container)) => return in_kind::run(args, container, &targets, translator),
        (Some(format), _) => format,
    };
    let work = Work::parse(input, &contents, &translator, |images| best_image(images, Some(targets[0].arch())))?;
    code_alone(args, &work, format, &targets, translator)
}

impl Args {
    /// The assembler, once it has shown that it knows the targets.
    fn ptxas(&self, targets: &[Target]) -> Result<Ptxas> {
        let timeout = self.ptxas_timeout.map(|seconds| Duration::from_secs(seconds.into()));
        let ptxas = Ptxas::find(self.ptxas.as_deref())?.with_timeout(timeout);
        targets.iter().try_for_each(|&target| ptxas.check(target))?;
        Ok(ptxas)
    }
}

fn code_alone(
    args: &Args,
    work: &Work,
    format: Format,
    targets: &[Target],
    translator: Translator<'_>,
) -> Result<Outcome> {
    let Args { input, output, report, .. } = args;
    ensure!(targets.len() == 1 || format == Format::Fatbin, "only a fatbin holds code for several GPUs");

    if format != Format::Ptx {
        check_binary(Some(output))?;
    }
    let is_directory = names_directory(output);
    let merges = format != Format::Fatbin && !is_directory && work.modules.len() > 1;
    if merges {
        work.check_mergeable("write a fatbin, or a file for each with -o DIR/")?;
    }
    let destination = Destination::open(Some(output), is_directory, &input.file)?;
    let report = report.open(&input.file, Some(output))?;
    let ptxas = (format != Format::Ptx).then(|| args.ptxas(targets)).transpose()?;
    note_shared_memory(work, targets);

    let steps = |_: &Module| targets.len() * (1 + usize::from(ptxas.is_some()));
    let (ported, statuses) = work.translate(translator, steps, |translator, module| match &ptxas {
        None => translator.port(module.source(), targets[0])?.try_map(|ptx| Ok(ptx.into_bytes())),
        Some(ptxas) if format == Format::Fatbin => {
            merge(targets.iter().map(|&target| translator.addition(module.source(), target, Some(ptxas))))?
                .try_map(|additions| fatbin_with(None, &additions))
        }
        Some(ptxas) => translator
            .assemble(module.source(), targets[0], ptxas)?
            .try_map(|Assembled { ptx, cubin }| Ok(if merges { ptx.into_bytes() } else { cubin })),
    })?;
    if !report.finish(work, &statuses, Ports { outputs: &ported, targets, modules: Vec::new() })? {
        return Ok(Outcome::Refusals);
    }
    match destination {
        Destination::Directory(directory) => {
            let names = work.modules.iter().map(|module| format!("module{}.{}", module.number, format.extension()));
            directory.write(names.zip(ported))?;
        }
        Destination::File(file) if merges => {
            let texts: Vec<_> = ported.iter().map(|ptx| String::from_utf8_lossy(ptx)).collect();
            let ptx = recubin::llvm::ptx::join(texts.iter().map(AsRef::as_ref));
            let cubin = ptxas.map(|ptxas| ptxas.assemble(&ptx, targets[0])).transpose()?;
            file.write_whole(&cubin.unwrap_or(ptx.into_bytes()))?;
        }
        Destination::File(file) => file.write_whole(&ported.concat())?,
    }
    Ok(Outcome::Done)
}

impl Format {
    fn extension(self) -> &'static str {
        match self {
            Self::Ptx => "ptx",
            Self::Cubin => "cubin",
            Self::Fatbin => "fatbin",
        }
    }
}

/// Joins the ports of a module to several targets. A kernel counts as refused if it is for any of them.
fn merge<T>(ports: impl Iterator<Item = recubin::Result<Translation<T>>>) -> recubin::Result<Translation<Vec<T>>> {
    let (mut all, mut places) = (Translation { output: Vec::new(), kernels: Vec::new() }, HashMap::new());
    for port in ports {
        let Translation { output, kernels } = port?;
        all.output.push(output);
        for kernel in kernels {
            let place = *places.entry(kernel.name.clone()).or_insert(all.kernels.len());
            let Some(earlier) = all.kernels.get_mut(place) else {
                all.kernels.push(kernel);
                continue;
            };
            earlier.refusal = earlier.refusal.take().or(kernel.refusal);
            earlier.slow.extend(kernel.slow);
            earlier.slow.sort();
            earlier.slow.dedup();
        }
    }
    Ok(all)
}

/// The size of dynamic shared memory is the host's choice at each launch, so this can only be a warning.
fn note_shared_memory(work: &Work, targets: &[Target]) {
    let cubins = work.modules.iter().filter_map(Module::cubin);
    let users = cubins.filter(|cubin| cubin.kernels.iter().any(|kernel| kernel.shared_align > 1));
    let source = users.filter_map(|cubin| Target::new(cubin.arch).ok()).max_by_key(|source| source.shared_kib());
    let Some(source) = source else { return };
    for target in targets.iter().filter(|target| target.shared_kib() < source.shared_kib()) {
        let (to, less, from, more) = (target.arch(), target.shared_kib(), source.arch(), source.shared_kib());
        eprintln!(
            "note: a block has {less} KiB of shared memory on {to}, but {more} on {from}; larger launches will fail"
        );
    }
}
