//! `recubin verify`: whether a port does what its original does.

mod blind;
mod given;
mod side;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use recubin::binary::Arch;
use serde::Serialize;

use super::launch::{DeviceKind, LaunchOptions};
use super::{Outcome, input::Input, output::Output, work::PassOptions};

/// Run an original and its port on the same inputs, and compare what they leave in memory
///
/// Without --grid, every kernel is launched blind on the CPU. With it, one kernel gets that launch, and no file is
/// written.
#[derive(clap::Args)]
#[command(mut_arg("file", |file| file.value_name("ORIGINAL").index(1)), mut_arg("arguments", |all| all.index(3)))]
pub struct Args {
    #[command(flatten)]
    original: Input,
    /// The port: a file of the same kinds, or PTX
    #[arg(index = 2)]
    ported: PathBuf,
    /// Use the port's images for this architecture
    #[arg(long, value_name = "sm_XX")]
    to: Option<Arch>,
    #[command(flatten)]
    launch: LaunchOptions,
    /// Compare only this many kernels, drawn at random
    #[arg(long, value_name = "N", conflicts_with = "grid")]
    sample: Option<usize>,
    /// Decides the sample and the blind launches
    #[arg(long, default_value_t = 1, conflicts_with = "grid")]
    seed: u64,
    /// The assembler, for a port that is PTX
    #[arg(long, value_name = "PATH")]
    ptxas: Option<PathBuf>,
    /// Print the results as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    passes: PassOptions,
}

#[derive(Serialize)]
struct Results {
    format: u32,
    /// What the comparison rests on.
    basis: String,
    kernels: Vec<Finding>,
}

#[derive(Serialize)]
struct Finding {
    name: String,
    module: usize,
    status: Status,
    detail: String,
    /// Whether a side could not be run at all.
    refused: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Equal,
    Different,
    Inconclusive,
}

/// A status, its detail, and whether a side was refused.
type Judgement = (Status, String, bool);

impl Finding {
    fn new(name: &str, module: usize, (status, detail, refused): Judgement) -> Self {
        Self { name: name.to_owned(), module, status, detail, refused }
    }
}

pub fn run(args: &Args) -> Result<Outcome> {
    let results = match args.launch.shape()? {
        Some(shape) => given::compare(args, shape)?,
        None => {
            ensure!(
                args.launch.device != Some(DeviceKind::Gpu),
                "a GPU cannot launch blind; give --grid, --block and the arguments"
            );
            blind::compare(args)?
        }
    };
    let mut out = Output::create(None, &args.original.file)?;
    let statuses = [(Status::Equal, "equal"), (Status::Different, "different"), (Status::Inconclusive, "inconclusive")];
    if args.json {
        writeln!(out, "{}", serde_json::to_string_pretty(&results)?)?;
    } else {
        for Finding { name, status, detail, .. } in &results.kernels {
            writeln!(out, "{:12} {}: {detail}", statuses[*status as usize].1, name.escape_debug())?;
        }
        let count =
            |(status, word)| format!("{} {word}", results.kernels.iter().filter(|it| it.status == status).count());
        writeln!(out, "\n{}.\nThis rests on {}.", statuses.map(count).join(", "), results.basis)?;
    }
    out.finish()?;
    let fails = results.kernels.iter().any(|finding| finding.refused || finding.status == Status::Different);
    Ok(if fails { Outcome::Refusals } else { Outcome::Done })
}
