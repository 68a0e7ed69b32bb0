//! Runs over the cubins of vendor libraries.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use recubin_binary::{Container, Cubin};
use recubin_sass::listing::{self, Plain, Source, UNKNOWN};
use recubin_sass::{Decoder, Encoder, layout};
use recubin_sass_learn::{Comparison, Verdict, same_text};

use crate::tally::Tally;
use crate::{Options, reference};

/// Each library with the percentage of its modules that is used.
const CORPUS: [(&str, u8); 17] = [
    ("curand-12.9", 100),
    ("nvjpeg-12.9", 100),
    ("curand-11.8", 100),
    ("nppial-11.8", 100),
    ("nppicc-11.8", 100),
    ("nppidei-11.8", 100),
    ("npps-11.8", 100),
    ("cublaslt-11.8", 5),
    ("cublas-11.8", 100),
    ("faiss-1.13", 100),
    ("curand-9.2", 100),
    ("nppial-9.2", 100),
    ("nppicc-9.2", 100),
    ("nppidei-9.2", 100),
    ("npps-9.2", 100),
    ("cublas-9.2", 100),
    ("cufft-9.2", 100),
];

#[derive(clap::Args)]
pub struct Args {
    /// Names in toolchain.toml, or paths [default: the whole corpus]
    libraries: Vec<String>,
    /// Use a seeded sample of the modules [default: 5 for cuBLASLt, else 100]
    #[arg(long)]
    percent: Option<u8>,
}

impl Args {
    /// Calls `check` on every cubin, and `report` with the results of each library and architecture.
    fn visit<T: Send>(
        &self,
        options: &Options,
        check: impl Fn(&[u8], u32, &Decoder) -> Result<T> + Sync,
        mut report: impl FnMut(&str, Vec<T>),
    ) -> Result<()> {
        let decoders = options.decoders()?;
        let all = CORPUS.map(|(name, _)| name.to_owned());
        for name in if self.libraries.is_empty() { &all[..] } else { &self.libraries } {
            let listed = CORPUS.iter().find(|(listed, _)| listed == name);
            let path = if listed.is_some() { recubin_toolchain::install(name)? } else { PathBuf::from(name) };
            let percent = self.percent.or(listed.map(|&(_, percent)| percent)).unwrap_or(100);
            let file = fs::read(&path).with_context(|| format!("cannot read {name}"))?;
            let mut modules = Container::parse(&file).with_context(|| name.clone())?.modules;
            let mut random = fastrand::Rng::with_seed(options.seed);
            modules.retain(|_| random.u8(..100) < percent);
            for (sm, decoder) in &decoders {
                let images = modules.iter().flat_map(|module| module.cubins()).filter(|image| image.arch.sm == *sm);
                let images: Vec<_> = images.collect();
                let label = format!("{name} sm_{sm}");
                let results = images.par_iter().with_max_len(1).map(|image| check(&image.data()?, *sm, decoder));
                let results = results.collect::<Result<Vec<_>>>().with_context(|| label.clone())?;
                if !results.is_empty() {
                    report(&label, results);
                }
            }
        }
        Ok(())
    }
}

pub fn compare(args: &Args, options: &Options) -> Result<bool> {
    Tally::print_heading("library");
    let mut total = Tally::default();
    args.visit(options, compare_cubin, |label, tallies| {
        let tally = tallies.into_iter().fold(Tally::default(), Tally::merged);
        tally.print(label);
        total = std::mem::take(&mut total).merged(tally);
    })?;
    Ok(total.conclude(options.examples))
}

fn compare_cubin(bytes: &[u8], sm: u32, decoder: &Decoder) -> Result<Tally> {
    let theirs = reference::listing(bytes, sm)?;
    let (listing, mut ours) = (Plain::new(decoder, Cubin::parse(bytes)?), Vec::new());
    listing.write(&mut ours)?;
    let ours = reference::essence(&String::from_utf8(ours)?);
    let (mut ours, mut theirs) = (ours.lines(), theirs.lines());
    let mut tally = Tally::default();
    for (name, code) in listing.cubin().code() {
        ensure!(ours.next() == theirs.next(), "cuobjdump does not list {name} in the same place");
        for ((_, word), ours) in layout::words(decoder.table().layout, &code.bytes).zip(&mut ours) {
            let theirs = theirs.next();
            if theirs.is_some_and(|theirs| ours == theirs || same_text(ours, theirs)) {
                tally.add_exact();
            } else {
                let ours = (!ours.starts_with(UNKNOWN)).then(|| ours.to_owned());
                let verdict = if ours.is_some() { Verdict::Wrong } else { Verdict::Refused };
                tally.add(Comparison { word, verdict, ours, theirs: theirs.map(str::to_owned) });
            }
        }
    }
    ensure!(theirs.next().is_none(), "cuobjdump lists more instructions");
    Ok(tally)
}

pub fn round_trip(args: &Args, options: &Options) -> Result<bool> {
    let row = |label: &str, cells: [&dyn std::fmt::Display; 5]| {
        println!("{label:24}{}", cells.map(|cell| format!("{cell:>14}")).concat())
    };
    let print = |label: &str, [a, b, c, d, e]: [usize; 5]| row(label, [&a, &b, &c, &d, &e]);
    let sum = |a: [usize; 5], b: [usize; 5]| std::array::from_fn(|column| a[column] + b[column]);
    row("library", [&"same cubins", &"different", &"instructions", &"with flip=", &"as .word"]);
    let mut total = [0; 5];
    args.visit(options, assemble_again, |label, counts| {
        let counts = counts.into_iter().fold([0; 5], sum);
        print(label, counts);
        total = sum(total, counts);
    })?;
    print("all", total);
    Ok(total[1] == 0)
}

fn assemble_again(bytes: &[u8], _: u32, decoder: &Decoder) -> Result<[usize; 5]> {
    let encoder = Encoder::new(decoder);
    let (text, unknown) = listing::editable(&encoder, &Cubin::parse(bytes)?);
    let same = listing::assemble(&encoder, &Source::parse(&text)?, bytes)? == bytes;
    Ok([same.into(), (!same).into(), text.matches("\n    /*").count(), text.matches(" flip=").count(), unknown])
}
