//! `recubin asm`: an edited listing back into its cubin.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use recubin::binary::Cubin;
use recubin::sass::Encoder;
use recubin::sass::listing::{AssembleError, Source, assemble};

use super::Outcome;
use super::input::{self, Input};
use super::output::Output;
use super::tables::Tables;

/// Assemble a listing from `disasm --editable` into the cubin that it came from
#[derive(clap::Args)]
pub struct Args {
    /// The listing. Functions that it leaves out stay as they are
    listing: PathBuf,
    /// The file that was disassembled; of a fatbin or a library, the cubin with the listing's functions is used
    #[arg(long, value_name = "CUBIN")]
    into: PathBuf,
    /// Where to write the new cubin
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    #[command(flatten)]
    tables: Tables,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let (name, contents) = (args.listing.display(), input::read(&args.listing)?);
    let text = std::str::from_utf8(&contents).with_context(|| format!("{name} is not text"))?;
    let source = Source::parse(text).map_err(|error| anyhow!("{name}:{error}"))?;
    let decoder = args.tables.decoder(source.target.sm)?;

    let into = Input { file: args.into.clone(), from: Some(source.target), kernels: Vec::new() };
    let contents = into.read()?;
    let container = into.container(&contents)?;
    let images: Vec<_> = container.modules.iter().flat_map(|module| into.candidates(module)).collect();
    let mut fitting = Vec::new();
    for image in &images {
        let data = image.data().with_context(|| into.name())?;
        let cubin = Cubin::parse(&data).with_context(|| into.name())?;
        // With only one image, the assembler names the function that is missing.
        if images.len() == 1 || source.is_within(cubin.code().into_iter().map(|(name, _)| name)) {
            fitting.push(data);
        }
    }
    let original = match fitting.as_slice() {
        [original] => original,
        _ if images.is_empty() => return Err(into.nothing_to_pick(&container)),
        _ => bail!("{}: {} cubins have all the functions of the listing, and one must", into.name(), fitting.len()),
    };
    let cubin = assemble(&Encoder::new(&decoder), &source, original).map_err(|error| match error {
        AssembleError::Source(error) => anyhow!("{name}:{error}"),
        AssembleError::Cubin(error) => anyhow!("{}: {error}", into.name()),
    })?;
    // Neither input may be replaced.
    Output::create(Some(&args.output), &args.listing)?;
    let mut out = Output::create(Some(&args.output), &args.into)?;
    out.write_all(&cubin)?;
    out.finish()?;
    Ok(Outcome::Done)
}
