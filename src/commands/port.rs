//! `recubin port`: machine code or LLVM IR to PTX, a cubin or a fatbin for other GPUs.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use recubin::binary::{Arch, ContainerKind, fatbin};
use recubin::{Assembled, KernelStatus, Ptxas, Target, Translation, Translator};

use super::output::{Destination, check_binary, format_by_extension, names_directory};
use super::work::{CacheOptions, Module, PassOptions, Work};
use super::{Outcome, input::Input, report::ReportOptions};

/// Port machine code, or LLVM IR, to other GPUs
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// The GPUs to write code for
    #[arg(long, value_name = "sm_XX,...", value_delimiter = ',', required = true)]
    to: Vec<Arch>,
    /// A file, - for standard output, or DIR/ for a file for each module
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// What to write [default: by the output's extension, or else the kind of the input]
    #[arg(long, ignore_case = true)]
    emit: Option<Format>,
    /// The assembler [default: the first in recubin's cache, in CUDA_HOME and on the PATH]
    #[arg(long, value_name = "PATH")]
    ptxas: Option<PathBuf>,
    #[command(flatten)]
    passes: PassOptions,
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

pub fn run(Args { input, to, output, emit, ptxas, passes, cache, report }: &Args) -> Result<Outcome> {
    let archs = std::collections::BTreeSet::from_iter(to);
    let targets = archs.into_iter().map(|&arch| Target::new(arch)).collect::<Result<Vec<_>, _>>()?;
    let translator = Translator { cache: cache.open(), ..passes.translator()? };
    let work = Work::read(input, &translator, Some(targets[0].arch()))?;
    let format = emit.or_else(|| format_by_extension(output)).map_or_else(|| Format::like(work.kind), Ok)?;
    ensure!(targets.len() == 1 || format == Format::Fatbin, "only a fatbin holds code for several GPUs");

    if format != Format::Ptx {
        check_binary(Some(output))?;
    }
    let is_directory = names_directory(output);
    let merges = format != Format::Fatbin && !is_directory && work.modules.len() > 1;
    if merges {
        work.check_mergeable("write a fatbin, or a file for each with -o DIR/")?;
    }
    let ptxas = (format != Format::Ptx).then(|| Ptxas::find(ptxas.as_deref())).transpose()?;
    let destination = Destination::open(Some(output), is_directory, &input.file)?;
    let report = report.open(&input.file, Some(output))?;
    if let Some(ptxas) = &ptxas {
        targets.iter().try_for_each(|&target| ptxas.check(target))?;
    }
    note_shared_memory(&work, &targets);

    let steps = targets.len() * (1 + usize::from(ptxas.is_some()));
    let (ported, statuses) = work.translate(translator, steps, |translator, module| match &ptxas {
        None => translator.port(module.source(), targets[0])?.try_map(|ptx| Ok(ptx.into_bytes())),
        Some(ptxas) if format == Format::Fatbin => to_fatbin(translator, module, &targets, ptxas),
        Some(ptxas) => translator
            .assemble(module.source(), targets[0], ptxas)?
            .try_map(|Assembled { ptx, cubin }| Ok(if merges { ptx.into_bytes() } else { cubin })),
    })?;
    if !report.finish(&work, &statuses, &ported)? {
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
    fn like(input: Option<ContainerKind>) -> Result<Self> {
        match input {
            None => Ok(Self::Ptx),
            Some(ContainerKind::Cubin) => Ok(Self::Cubin),
            Some(ContainerKind::Fatbin) => Ok(Self::Fatbin),
            Some(host) => {
                bail!("a ported {host} cannot be written, only its GPU code: use --emit fatbin, cubin or ptx")
            }
        }
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Ptx => "ptx",
            Self::Cubin => "cubin",
            Self::Fatbin => "fatbin",
        }
    }
}

/// A kernel counts as refused if it is for any target.
fn to_fatbin(
    translator: &Translator<'_>,
    module: &Module,
    targets: &[Target],
    ptxas: &Ptxas,
) -> recubin::Result<Translation<Vec<u8>>> {
    let (mut fatbin, mut statuses) = (fatbin::Builder::default(), Vec::<KernelStatus>::new());
    for target in targets {
        let Translation { output, mut kernels } = translator.assemble(module.source(), *target, ptxas)?;
        fatbin.cubin(target.arch(), &output.cubin);
        if Some(target) == targets.last() {
            fatbin.ptx(target.arch(), &output.ptx);
        }
        for (kernel, earlier) in kernels.iter_mut().zip(statuses) {
            kernel.refusal = earlier.refusal.or(kernel.refusal.take());
            kernel.slow.extend(earlier.slow);
            kernel.slow.sort();
            kernel.slow.dedup();
        }
        statuses = kernels;
    }
    Ok(Translation { output: fatbin.finish(), kernels: statuses })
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
