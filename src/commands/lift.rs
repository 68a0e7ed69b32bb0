//! `recubin lift`: machine code to LLVM IR.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use recubin::{Bitcode, Translator};

use super::output::{Destination, check_binary, format_by_extension, names_directory};
use super::work::{PassOptions, Work};
use super::{
    Outcome,
    input::Input,
    report::{Ports, ReportOptions},
};

/// Lift machine code to LLVM IR
#[derive(clap::Args)]
#[command(after_help = "Examples:
  recubin lift kernels.cubin -o kernels.ll
  recubin lift libfoo.so --from sm_70 --kernel 'scale*' -O0 -o lifted/")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// A .ll or .bc file, or a directory that gets a file for each module [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    /// What to write [default: by the output's extension, or else ll]
    #[arg(long, ignore_case = true)]
    emit: Option<Format>,
    #[command(flatten)]
    passes: PassOptions,
    #[command(flatten)]
    probes: super::observed::ProbeOptions,
    #[command(flatten)]
    report: ReportOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// LLVM IR as text
    Ll,
    /// LLVM bitcode
    Bc,
    /// recubin's own IR, before LLVM sees it
    Ir,
}

pub fn run(Args { input, output, emit, passes, probes, report }: &Args) -> Result<Outcome> {
    let path = output.as_deref().filter(|path| path.as_os_str() != "-");
    let translator = Translator { probes: probes.portable()?, ..passes.translator()? };
    let format = emit.or_else(|| format_by_extension(path?)).unwrap_or(Format::Ll);
    if format == Format::Bc {
        check_binary(path)?;
    }

    let work = Work::read(input, &translator, None)?;
    let is_directory = path.is_some_and(|path| names_directory(path) || path.extension().is_none() && !path.exists());
    let (destination, report) = (Destination::open(path, is_directory, &input.file)?, report.open(&input.file, path)?);
    if format == Format::Ir {
        ensure!(work.kind.is_some(), "{}: --emit ir needs machine code, but this is LLVM IR", input.name());
    } else if !is_directory {
        work.check_mergeable("write them to a directory with -o DIR/")?;
    }

    let (lifted, statuses) = work.translate(
        translator,
        |_| 1,
        |translator, module| match module.cubin() {
            Some(cubin) if format == Format::Ir => translator.print_ir(cubin).try_map(|text| Ok(text.into_bytes())),
            _ => translator.lift(module.source())?.try_map(|bitcode| match is_directory {
                true => format.encode(bitcode),
                false => Ok(bitcode.0),
            }),
        },
    )?;
    if !report.finish(&work, &statuses, Ports::default())? {
        return Ok(Outcome::Refusals);
    }
    match destination {
        Destination::Directory(directory) => {
            let names = work.modules.iter().map(|module| format!("module{}.{}", module.number, format.extension()));
            directory.write(names.zip(lifted))?;
        }
        Destination::File(file) if format == Format::Ir => file.write_whole(&lifted.concat())?,
        Destination::File(file) => {
            file.write_whole(&format.encode(Bitcode::link(lifted.into_iter().map(Bitcode).collect())?)?)?;
        }
    }
    Ok(Outcome::Done)
}

impl Format {
    fn encode(self, bitcode: Bitcode) -> recubin::Result<Vec<u8>> {
        if self == Self::Bc { Ok(bitcode.0) } else { bitcode.to_text().map(String::into_bytes) }
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Ll => "ll",
            Self::Bc => "bc",
            Self::Ir => "ir",
        }
    }
}
