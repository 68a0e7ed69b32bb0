//! `cargo xtask corpus`: ports vendor libraries with the `recubin` command, and checks what it writes.

/// `println!`, but a reader such as `head` may stop listening.
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write;
        _ = writeln!(std::io::stdout(), $($argument)*);
    }};
}

mod case;
mod interface;
mod library;
mod meaning;
mod porting;
mod provenance;
mod ptxas;
mod quality;
mod recubin;
mod tally;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand, ValueEnum};
use recubin_binary::Arch;
use recubin_oracle::{Source, mix};

use library::Library;
use ptxas::{Level, Ptxas};
use recubin::Recubin;
use tally::Tallies;

/// Ports vendor libraries and checks the results.
///
/// Exit status: 0 nothing is wrong (refusals are not), 1 something is, 2 the run could not be made.
#[derive(Parser)]
#[command(bin_name = "cargo xtask corpus", args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: Run,
}

#[derive(Subcommand)]
enum Command {
    /// Port and compare again a kernel that a run has saved
    Replay(case::Replay),
}

/// What a run measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Part {
    /// Lift every shipped kernel at -O0: the cheap way to count refusals
    Lift,
    /// Port every shipped kernel to a cubin, and compare its interface with the input's
    Port,
    /// Compile a sample of the PTX for each generation, port that, and compare in the oracle
    Compiled,
    /// Port the sample's shipped code where no multiply and add can be fused, and compare in the oracle
    Shipped,
    /// Break single instructions in the ports of `compiled`, and count those that the oracle catches
    Mutation,
    /// Compare the sample's PTX with itself, which shows how far the oracle gets
    Oracle,
    /// Compile a sample of the PTX for each source and each target, and compare the port's code with the recompile's
    Quality,
}

#[derive(Args)]
pub struct Run {
    /// Libraries: names in toolchain.toml, paths, or `random` for random kernels
    #[arg(short, long = "library", value_name = "NAME", value_delimiter = ',')]
    #[arg(default_value = "nppial-11.8,nppicc-11.8,nppidei-11.8,npps-11.8,curand-11.8")]
    libraries: Vec<String>,
    /// The generations to port from
    #[arg(long, value_name = "sm_XX", value_delimiter = ',', default_value = "50,60,70,75,80,86")]
    from: Vec<Arch>,
    /// The generations to port to, which take turns
    #[arg(long, value_name = "sm_XX", value_delimiter = ',', default_value = "90,120")]
    to: Vec<Arch>,
    /// What to measure
    #[arg(short, long = "part", value_name = "PART", value_delimiter = ',', default_value = "compiled,shipped")]
    parts: Vec<Part>,
    /// Only the kernels whose mangled name matches this glob
    #[arg(short, long, value_name = "GLOB", default_value = "*")]
    kernel: String,
    /// Kernels of each library [default: 20 for the oracle's parts, all for lift and port]
    #[arg(short = 'n', long, value_name = "N")]
    sample: Option<usize>,
    /// Chooses the sample, the launches, and whose turn it is among targets and compilers
    #[arg(short, long, default_value_t = 1)]
    seed: u64,
    /// The compilers of the reference, which take turns
    #[arg(long, value_name = "VERSION", value_delimiter = ',', default_value = "11.8,12.9")]
    ptxas: Vec<Ptxas>,
    /// Their levels of optimisation, which take turns too; `g` is a debug build
    #[arg(long, value_name = "LEVEL", value_delimiter = ',', default_value = "3")]
    ptxas_level: Vec<Level>,
    /// Hold ports from sm_70 on, too, to what the reference does in lockstep
    #[arg(long)]
    lockstep: bool,
    /// Mutants of each port
    #[arg(long, value_name = "N", default_value_t = 10)]
    mutants: usize,
    /// Where to save the kernels that differ
    #[arg(long, value_name = "DIR", default_value = "target/corpus")]
    out: PathBuf,
    /// Also print a line for each kernel that is refused, inconclusive or measured, and each mutant that is missed
    #[arg(short, long)]
    verbose: bool,
    /// How many threads to use [default: all cores]
    #[arg(short, long, value_name = "N")]
    jobs: Option<usize>,
    #[command(flatten)]
    recubin: Recubin,
}

impl Run {
    fn has(&self, part: Part) -> bool {
        self.parts.contains(&part)
    }

    /// The target for a module. It does not depend on what else is in the run, so a narrower run repeats a wider one.
    fn target(&self, module: usize, from: Arch) -> Arch {
        self.to[(module + (mix(self.seed, from.sm.into()) >> 32) as usize) % self.to.len()]
    }

    /// The number of each library's kernels that the oracle gets.
    fn sample_size(&self) -> usize {
        self.sample.unwrap_or(20)
    }

    fn source(&self, sm: u32) -> Source {
        if self.lockstep { Source::Lockstep } else { Source::of_generation(sm) }
    }

    /// Returns whether all is well.
    fn all_libraries(&self) -> Result<bool> {
        rayon::ThreadPoolBuilder::new().num_threads(self.jobs.unwrap_or(0)).build_global()?;
        let (mut tallies, mut quality) = (Tallies::default(), quality::Quality::default());
        for name in &self.libraries {
            let start = Instant::now();
            let bytes = library::read(name)?;
            let library = Library::new(self, name, &bytes).with_context(|| name.clone())?;
            tallies.absorb(porting::run(self, &library)?);
            tallies.absorb(meaning::run(self, &library)?);
            quality.measure(self, &library)?;
            eprintln!("{}: {:.1} s", library.name, start.elapsed().as_secs_f64());
        }
        anyhow::ensure!(!tallies.is_empty() || !quality.is_empty(), "no kernel matches --kernel and --from");
        say!("{tallies}{quality}");
        quality.save_worst(self)?;
        Ok(tallies.is_clean())
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = match cli.command {
        Some(Command::Replay(replay)) => replay.run(),
        None => cli.run.all_libraries(),
    };
    outcome.map(|is_clean| ExitCode::from(u8::from(!is_clean))).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}
