//! `recubin learn`: derives an encoding table from sample code and an nvdisasm.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use recubin::binary::{Arch, Cubin};
use recubin::sass::table::Layout;
use recubin::sass::{Decoder, layout};
use recubin_sass_learn::{Learned, Learner, Nvdisasm, Progress};

use super::Outcome;
use super::input::Input;
use super::output::Output;

const SHOWN_CONTRADICTIONS: usize = 20;

/// Derive an encoding table from sample code, by asking nvdisasm about words with flipped bits
#[derive(clap::Args)]
pub struct Args {
    /// Files with machine code of the architecture
    #[arg(required = true, value_name = "FILE")]
    samples: Vec<PathBuf>,
    /// The architecture to learn [default: the only one of the samples]
    #[arg(long, value_name = "sm_XX")]
    from: Option<Arch>,
    /// Learn only what differs from the built-in table of this architecture
    #[arg(long, value_name = "sm_XX")]
    extend: Option<Arch>,
    /// How far to search beyond the samples: 0 not at all, 1 every opcode number, then a step further for each more
    #[arg(long, value_name = "N", default_value_t = 2)]
    depth: usize,
    /// An nvdisasm that knows the architecture
    #[arg(long, value_name = "PATH", default_value = "nvdisasm")]
    nvdisasm: PathBuf,
    /// Where to write the table [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<Outcome> {
    let mut cubins: Vec<Cubin> = Vec::new();
    for file in &args.samples {
        let input = Input { file: file.clone(), from: args.from, kernels: Vec::new() };
        let contents = input.read()?;
        cubins
            .extend(input.select(&input.container(&contents)?, |all| all)?.into_iter().map(|selected| selected.cubin));
        // Refuses an output that would replace this sample.
        Output::create(args.output.as_deref(), file)?;
    }
    let architectures: Vec<_> = cubins.iter().map(|cubin| cubin.arch.sm).collect::<BTreeSet<_>>().into_iter().collect();
    let &[sm] = architectures.as_slice() else {
        let names: Vec<_> = architectures.iter().map(|sm| format!("sm_{sm}")).collect();
        bail!("the samples have code for {}; pick one with --from", names.join(", "));
    };
    let layout = match sm {
        ..35 => bail!("the layout of code before sm_35 is not supported"),
        35..50 => Layout::Kepler,
        50..70 => Layout::Maxwell,
        70.. => Layout::Volta,
    };
    let extends = args.extend.map(|arch| Decoder::new(arch.sm).map(|_| arch.sm)).transpose().context("--extend")?;
    let learner =
        Learner { nvdisasm: Nvdisasm { path: args.nvdisasm.clone(), sm, layout }, extends, depth: args.depth };
    let words = cubins.iter().flat_map(Cubin::code).flat_map(|(_, code)| layout::words(layout, &code.bytes));
    let progress = |Progress { round, forms, seeds }| eprintln!("round {round}: {seeds} words studied, {forms} forms");
    let learned = learner.learn(words.map(|(_, word)| word), progress)?;

    let mut out = Output::create(args.output.as_deref(), &args.samples[0])?;
    out.write_all(learned.table.as_bytes())?;
    out.finish()?;
    report(&learned);
    Ok(if learned.contradictions.is_empty() { Outcome::Done } else { Outcome::Refusals })
}

fn report(Learned { forms, samples: (exact, samples), contradictions, withdrawn, unexplained, .. }: &Learned) {
    for (opcode, bits) in unexplained {
        eprintln!("unexplained: {opcode} sets bits {bits}, which nvdisasm ignores");
    }
    for contradiction in contradictions.iter().take(SHOWN_CONTRADICTIONS) {
        let [ours, theirs] =
            [&contradiction.ours, &contradiction.theirs].map(|text| text.as_deref().unwrap_or("nothing"));
        eprintln!("contradiction: {:#034x} is {theirs} to nvdisasm, and {ours} to the table", contradiction.word);
    }
    eprintln!(
        "{forms} forms, {withdrawn} of them withdrawn; {exact} of {samples} different sample words exact; {} contradictions",
        contradictions.len()
    );
}
