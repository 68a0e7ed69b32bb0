//! The commands, one file each, and what they share: [`input`], [`output`], [`work`] and [`report`].

mod argument;
mod asm;
mod attached;
mod check;
mod completions;
mod cost;
mod disasm;
mod exec;
mod info;
mod input;
mod launch;
mod learn;
mod libprof;
mod lift;
mod need;
mod observed;
mod output;
mod port;
mod profile;
mod progress;
mod report;
mod run;
mod tables;
mod verify;
mod work;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    Info(info::Args),
    Disasm(disasm::Args),
    Asm(asm::Args),
    Learn(learn::Args),
    Lift(lift::Args),
    Port(port::Args),
    Run(run::Args),
    Verify(verify::Args),
    Profile(profile::Args),
    Check(check::Args),
    Exec(exec::Args),
    Libprof(libprof::Args),
    Completions(completions::Args),
    /// Runs LLVM for another recubin process
    #[command(hide = true)]
    Worker,
}

/// How a command ended, short of an error.
pub enum Outcome {
    Done,
    /// Exit status 1: a kernel was refused, went wrong, or differs.
    Refusals,
    /// As the program that was run did.
    Like(recubin_attach::Ended),
}

impl Command {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Info(args) => info::run(&args),
            Self::Disasm(args) => disasm::run(&args),
            Self::Asm(args) => asm::run(&args),
            Self::Learn(args) => learn::run(&args),
            Self::Lift(args) => lift::run(&args),
            Self::Port(args) => port::run(&args),
            Self::Run(args) => run::run(&args),
            Self::Profile(args) => profile::run(&args),
            Self::Verify(args) => verify::run(&args),
            Self::Check(args) => check::run(&args),
            Self::Exec(args) => exec::run(&args),
            Self::Completions(args) => completions::run(&args),
            Self::Libprof(args) => libprof::run(&args),
            Self::Worker => Ok(recubin::llvm::serve().map(|()| Outcome::Done)?),
        }
    }
}
