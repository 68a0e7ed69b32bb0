//! `recubin disasm`: machine code as text.

mod json;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use rayon::prelude::*;
use recubin::binary::{Compression, ContainerKind, Cubin, Image};
use recubin::names::KernelFilter;
use recubin::sass::listing::{self, Plain};
use recubin::sass::{Decoder, Encoder, UnsupportedArchitecture};

use super::Outcome;
use super::input::Input;
use super::output::Output;
use super::tables::Tables;

/// Images are decoded this many bytes at a time, while those before them are written.
const BATCH_SIZE: u64 = 4 << 20;

/// Print machine code, in the layout of `cuobjdump -sass`
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print the input of `recubin asm`, with labels and scheduling fields
    #[arg(long, group = "format")]
    editable: bool,
    /// Print JSON, with the parts of each instruction
    #[arg(long, group = "format")]
    json: bool,
    /// Print each function's control-flow graph, for Graphviz
    #[arg(long, group = "format", visible_alias = "cfg", alias = "graphviz")]
    dot: bool,
    #[command(flatten)]
    tables: Tables,
    /// Where to write [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

/// What is to be written for one image.
struct Listed {
    /// The names of its functions, if `--kernel` picked them.
    picked: Vec<String>,
    text: String,
    /// Follows the text.
    plain: Option<Plain>,
    unknown: usize,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let input = &args.input;
    let contents = input.read()?;
    let container = input.container(&contents)?;
    let mut images: Vec<_> = container.modules.iter().flat_map(|module| input.candidates(module)).collect();
    if images.is_empty() {
        return Err(input.nothing_to_pick(&container));
    }
    let (decoders, skipped) = decoders(args, &images)?;
    images.retain(|image| decoders.contains_key(&image.arch.sm));

    let filter = KernelFilter::new(&input.kernels);
    let list = |image: &Image<'_>| {
        let in_fatbin = container.kind != ContainerKind::Cubin;
        list(args, image, in_fatbin, &filter, &decoders[&image.arch.sm]).with_context(|| input.name())
    };
    let mut out = Output::create(args.output.as_deref(), &input.file)?;
    let (mut unknown, mut picked, mut separator) = (0, Vec::new(), if args.json { json::OPENING } else { "" });
    let mut write = |batch: Vec<Result<Option<Listed>>>| -> Result<()> {
        for listed in batch {
            let Some(listed) = listed? else { continue };
            write!(out, "{separator}{}", listed.text)?;
            listed.plain.map_or(Ok(()), |plain| plain.write(&mut out))?;
            separator = if args.json { "," } else { "" };
            unknown += listed.unknown;
            picked.extend(listed.picked);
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
    input.check_patterns(picked.iter().map(String::as_str))?;
    write!(out, "{}", if args.json { json::CLOSING } else { "" })?;
    out.finish()?;

    for error in &skipped {
        eprintln!("{}: images were left out: {error}", input.name());
    }
    if unknown != 0 {
        eprintln!("{}: unknown instruction words: {unknown}", input.name());
    }
    Ok(if skipped.is_empty() && unknown == 0 { Outcome::Done } else { Outcome::Refusals })
}

/// The decoder of each architecture, and why others have none. At least one must have.
fn decoders(args: &Args, images: &[Image<'_>]) -> Result<(BTreeMap<u32, Decoder>, Vec<anyhow::Error>)> {
    let mut architectures: Vec<_> = images.iter().map(|image| image.arch.sm).collect();
    architectures.sort_unstable();
    architectures.dedup();
    let (mut decoders, mut skipped) = (BTreeMap::new(), Vec::new());
    for sm in architectures {
        match args.tables.decoder(sm) {
            Ok(decoder) => drop(decoders.insert(sm, decoder)),
            Err(error) if error.is::<UnsupportedArchitecture>() => skipped.push(error),
            Err(error) => return Err(error),
        }
    }
    if decoders.is_empty() { Err(skipped.remove(0).context(args.input.name())) } else { Ok((decoders, skipped)) }
}

/// `None` if `--kernel` picks nothing of the image.
fn list(
    args: &Args,
    image: &Image<'_>,
    in_fatbin: bool,
    filter: &KernelFilter,
    decoder: &Decoder,
) -> Result<Option<Listed>> {
    let mut cubin = Cubin::parse(&image.data()?)?;
    cubin.kernels.retain(|kernel| filter.matches(&kernel.name));
    cubin.functions.retain(|function| filter.matches(&function.name));
    let picked: Vec<_> = cubin.code().iter().filter(|_| !filter.is_empty()).map(|&(name, _)| name.to_owned()).collect();
    if picked.is_empty() && !filter.is_empty() {
        return Ok(None);
    }
    let (text, unknown) = if args.editable {
        listing::editable(&Encoder::new(decoder), &cubin)
    } else if args.json {
        json::image(decoder, &cubin)?
    } else if args.dot {
        let graphs: Vec<_> = cubin.code().par_iter().map(|&(name, code)| listing::graph(decoder, name, code)).collect();
        (graphs.iter().map(|(text, _)| text.as_str()).collect(), graphs.iter().map(|&(_, unknown)| unknown).sum())
    } else {
        let text = if in_fatbin { heading(image, &cubin) } else { String::new() };
        let plain = Plain::new(decoder, cubin);
        return Ok(Some(Listed { picked, text, unknown: plain.unknown(), plain: Some(plain) }));
    };
    Ok(Some(Listed { picked, text, plain: None, unknown }))
}

fn batches<'a, 'b>(images: &'a [Image<'b>]) -> impl Iterator<Item = &'a [Image<'b>]> {
    let mut size = 0u64;
    images.split_inclusive(move |image| {
        size = if size >= BATCH_SIZE { image.size } else { size.saturating_add(image.size) };
        size >= BATCH_SIZE
    })
}

/// What cuobjdump prints before each image of a fatbin.
fn heading(image: &Image<'_>, cubin: &Cubin) -> String {
    let (arch, version) = (image.arch, cubin.abi_version);
    let compressed = if image.compression == Compression::None { "" } else { "compressed\n" };
    let title = "\nFatbin elf code:\n================";
    format!("{title}\narch = {arch}\ncode version = [1,{version}]\nhost = linux\ncompile_size = 64bit\n{compressed}")
}
