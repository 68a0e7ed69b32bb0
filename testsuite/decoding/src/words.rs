//! Gives nvdisasm words that no compiler wrote.

use anyhow::Result;
use recubin_sass::{Decoder, Opcode};
use recubin_sass_learn::{Mutator, Nvdisasm, Verdict, compare, instruction_bits};

use crate::tally::Tally;
use crate::{Options, reference};

#[derive(clap::Args)]
pub struct Mutated {
    /// Words for each architecture; half of them get one to three bits flipped
    #[arg(long, default_value_t = 70_000)]
    words: usize,
    /// Only words of these opcodes
    #[arg(long, value_delimiter = ',')]
    opcode: Vec<String>,
    /// List every word that is wrong
    #[arg(long)]
    list: bool,
}

#[derive(clap::Args)]
pub struct Probe {
    /// In hexadecimal, with the scheduling fields from bit 105 on
    #[arg(value_parser = hexadecimal, required = true)]
    words: Vec<u128>,
    /// Try every value of these bits instead, given like a field of a table
    #[arg(long)]
    field: Option<recubin_sass::table::Field>,
    /// Also show the flips that the decoder gets right
    #[arg(long)]
    all: bool,
}

fn hexadecimal(text: &str) -> Result<u128, std::num::ParseIntError> {
    u128::from_str_radix(text.trim_start_matches("0x"), 16)
}

fn nvdisasm(sm: u32, decoder: &Decoder) -> Result<Nvdisasm> {
    Ok(Nvdisasm { path: reference::tool("nvdisasm", sm)?, sm, layout: decoder.table().layout })
}

pub fn mutated(args: &Mutated, options: &Options) -> Result<bool> {
    Tally::print_heading("architecture");
    let mut total = Tally::default();
    for (sm, decoder) in options.decoders()? {
        let wanted = |opcode: Opcode| args.opcode.is_empty() || args.opcode.iter().any(|name| name == opcode.name());
        let mut mutator = Mutator::new(&decoder, wanted, options.seed << 8 | u64::from(sm));
        let draw = |index: usize| {
            let word = mutator.word();
            if index.is_multiple_of(2) { word } else { mutator.mutated(word) }
        };
        let words: Vec<_> = (0..args.words).map(draw).collect();
        let mut tally = Tally::default();
        for comparison in compare(&decoder, &nvdisasm(sm, &decoder)?, &words)? {
            if args.list && comparison.verdict == Verdict::Wrong {
                let [ours, theirs] = [&comparison.ours, &comparison.theirs].map(|text| text.as_deref().unwrap_or("-"));
                println!("{:#034x}\t{theirs}\t{ours}", comparison.word);
            }
            tally.add(comparison);
        }
        tally.print(&format!("sm_{sm}"));
        total = total.merged(tally);
    }
    Ok(total.conclude(options.examples))
}

pub fn probe(args: &Probe, options: &Options) -> Result<bool> {
    for (sm, decoder) in options.decoders()? {
        let variants = |word: u128| -> Vec<(String, u128)> {
            let Some(field) = args.field else {
                let flips = instruction_bits(decoder.table().layout).map(|bit| (format!("^{bit}"), word ^ 1 << bit));
                return [(format!("{word:#x}"), word)].into_iter().chain(flips).collect();
            };
            let values =
                (0..1 << 12).map_while(|value| Some((format!("={value}"), word & !field.mask() | field.put(value)?)));
            values.collect()
        };
        let (labels, words): (Vec<_>, Vec<_>) = args.words.iter().flat_map(|&word| variants(word)).unzip();
        for (label, comparison) in labels.iter().zip(compare(&decoder, &nvdisasm(sm, &decoder)?, &words)?) {
            if args.all || label.starts_with("0x") || matches!(comparison.verdict, Verdict::Wrong | Verdict::Refused) {
                println!("sm_{sm}\t{label}\t{:?}\t{}", comparison.verdict, comparison.theirs.as_deref().unwrap_or("-"));
            }
        }
    }
    Ok(true)
}
