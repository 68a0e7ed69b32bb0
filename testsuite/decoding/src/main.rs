//! `cargo xtask decoding`: compares the decoder and the assembler with NVIDIA's disassembler.

mod corpus;
mod reference;
mod tally;
mod words;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use recubin_sass::Decoder;

/// Exit status: 0 nothing is wrong, 1 something is, 2 the comparison could not be made.
#[derive(Parser)]
#[command(bin_name = "cargo xtask decoding")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Subcommand)]
enum Command {
    /// Compare the listings of libraries with those of `cuobjdump -sass`
    Corpus(corpus::Args),
    /// Assemble the editable listings of libraries, and compare the cubins with the originals
    RoundTrip(corpus::Args),
    /// Compare seeded words, on and next to every encoding in the tables, with nvdisasm
    Mutated(words::Mutated),
    /// Show what nvdisasm makes of words, and of each with one bit flipped
    Probe(words::Probe),
}

#[derive(clap::Args)]
struct Options {
    /// Only these architectures [default: all that have a table]
    #[arg(long, global = true, value_delimiter = ',')]
    sm: Vec<u32>,
    /// Decode by these table files, in place of the tables that ship
    #[arg(long, global = true, num_args = 1.., value_name = "FILE")]
    table: Vec<PathBuf>,
    #[arg(long, global = true, default_value_t = 1)]
    seed: u64,
    /// How many kinds of wrong or refused instruction to show
    #[arg(long, global = true, default_value_t = 20)]
    examples: usize,
}

impl Options {
    fn decoders(&self) -> Result<Vec<(u32, Decoder)>> {
        let architectures = if self.sm.is_empty() { Decoder::architectures().collect() } else { self.sm.clone() };
        let read = |path: &PathBuf| Ok((path.display().to_string(), std::fs::read_to_string(path)?));
        let files = self.table.iter().map(read).collect::<Result<Vec<_>>>()?;
        let files: Vec<_> = files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
        let decoder =
            |sm| Ok((sm, if files.is_empty() { Decoder::new(sm)? } else { Decoder::with_table(sm, &files)? }));
        architectures.into_iter().map(decoder).collect()
    }
}

fn main() -> ExitCode {
    let Cli { command, options } = Cli::parse();
    let passed = match command {
        Command::Corpus(args) => corpus::compare(&args, &options),
        Command::RoundTrip(args) => corpus::round_trip(&args, &options),
        Command::Mutated(args) => words::mutated(&args, &options),
        Command::Probe(args) => words::probe(&args, &options),
    };
    passed.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        },
        |passed| ExitCode::from(u8::from(!passed)),
    )
}
