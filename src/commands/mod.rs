//! The commands, one file each, and what they share: [`input`] and [`output`].

mod disasm;
mod info;
mod input;
mod output;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    Info(info::Args),
    Disasm(disasm::Args),
}

/// How a command ended, short of an error.
pub enum Outcome {
    Done,
    /// Exit status 1.
    Refusals,
}

impl Command {
    pub fn run(self) -> Result<Outcome> {
        match self {
            Self::Info(args) => info::run(&args),
            Self::Disasm(args) => disasm::run(&args),
        }
    }
}
