//! `recubin disasm`: machine code as text.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rayon::prelude::*;
use recubin::binary::{Compression, ContainerKind, Cubin, Image};
use recubin::names::KernelFilter;
use recubin::sass::Decoder;
use recubin::sass::listing::{Plain, UNKNOWN};

use super::Outcome;
use super::input::Input;
use super::output::Output;

/// Images are decoded this many bytes at a time, while those before them are written.
const BATCH_SIZE: u64 = 4 << 20;

/// Print machine code, in the layout of `cuobjdump -sass`
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let input = &args.input;
    let contents = input.read()?;
    let container = input.container(&contents)?;
    let mut images: Vec<_> = container.modules.iter().flat_map(|module| input.candidates(module)).collect();
    let Some(first) = images.first() else { return Err(input.nothing_to_pick(&container)) };
    let first = Decoder::new(first.arch.sm);
    let all = images.len();
    images.retain(|image| Decoder::new(image.arch.sm).is_ok());
    if images.is_empty() {
        first.with_context(|| input.name())?;
    }

    let filter = KernelFilter::new(&input.kernels);
    let list = |image: &Image<'_>| -> Result<(Compression, Plain)> {
        let cubin = image.data().and_then(|data| Cubin::parse(&data));
        let mut cubin = cubin.with_context(|| format!("{}: {}", input.name(), image.arch))?;
        cubin.kernels.retain(|kernel| filter.matches(&kernel.name));
        cubin.functions.retain(|function| filter.matches(&function.name));
        Ok((image.compression, Plain::new(&Decoder::new(cubin.arch.sm)?, cubin)))
    };
    let mut out = Output::create(args.output.as_deref(), &input.file)?;
    let (mut unknown, mut names) = (0, Vec::new());
    let mut write = |listings: Vec<Result<(Compression, Plain)>>| -> Result<()> {
        for listing in listings {
            let (compression, listing) = listing?;
            if !filter.is_empty() {
                let code = listing.cubin().code();
                if code.is_empty() {
                    continue;
                }
                names.extend(code.iter().map(|&(name, _)| name.to_owned()));
            }
            if container.kind != ContainerKind::Cubin {
                write_heading(&mut out, listing.cubin(), compression)?;
            }
            listing.write(&mut out)?;
            unknown += listing.unknown();
        }
        Ok(())
    };
    let mut ready = Vec::new();
    for batch in batches(&images) {
        let written;
        (written, ready) = rayon::join(|| write(ready), || batch.par_iter().map(list).collect());
        written?;
    }
    write(ready)?;
    input.check_patterns(names.iter().map(String::as_str))?;
    out.finish()?;

    let skipped = all - images.len();
    if skipped != 0 {
        eprintln!("{}: images left out, as no table covers their architecture: {skipped}", input.name());
    }
    if unknown != 0 {
        eprintln!("{}: words shown as {UNKNOWN}: {unknown}", input.name());
    }
    Ok(if skipped + unknown == 0 { Outcome::Done } else { Outcome::Refusals })
}

fn batches<'a, 'b>(images: &'a [Image<'b>]) -> impl Iterator<Item = &'a [Image<'b>]> {
    let mut size = 0u64;
    images.split_inclusive(move |image| {
        size = if size >= BATCH_SIZE { image.size } else { size.saturating_add(image.size) };
        size >= BATCH_SIZE
    })
}

/// What cuobjdump prints before each image of a fatbin.
fn write_heading(out: &mut Output, cubin: &Cubin, compression: Compression) -> Result<()> {
    writeln!(out, "\nFatbin elf code:\n================\narch = {}", cubin.arch)?;
    writeln!(out, "code version = [1,{}]\nhost = linux\ncompile_size = 64bit", cubin.abi_version)?;
    if compression != Compression::None {
        writeln!(out, "compressed")?;
    }
    Ok(())
}
