//! The `recubin` command line.

mod commands;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::Parser;

use commands::{Command, Outcome};

/// Lifts NVIDIA machine code to LLVM IR, and ports it to other GPUs.
///
/// Exit status: 0 done, 1 a kernel was refused, went wrong or differs, 2 bad usage or unreadable input.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  recubin info site-packages/ --to sm_120           what would fail on that GPU
  recubin port libfoo.so --to sm_120 -o ported/     the same library, which runs there
  recubin lift kernels.cubin -o kernels.ll          LLVM IR
  recubin port --help                               each command has examples of its own"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How many threads to use [default: all cores]
    #[arg(short, long, global = true, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
}

fn main() -> ExitCode {
    let Cli { command, jobs } = Cli::parse();
    // The main thread is one of the pool, so `-j 1` starts none.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(jobs.map_or(0, usize::from)).use_current_thread();
    match pool.stack_size(8 << 20).build_global().map_err(anyhow::Error::from).and_then(|()| command.run()) {
        Ok(Outcome::Done) => ExitCode::SUCCESS,
        Ok(Outcome::Refusals) => ExitCode::from(1),
        Ok(Outcome::Like(program)) => ExitCode::from(program.imitate()),
        // The reader has seen enough, as `head` does.
        Err(error) if error.downcast_ref::<std::io::Error>().is_some_and(|e| e.kind() == ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
