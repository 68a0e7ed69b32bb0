//! `recubin completions`: the script that completes recubin's command lines in a shell.

use anyhow::Result;
use clap::CommandFactory;

use super::{Outcome, output::Output};

/// Print a script that completes recubin's commands and options
#[derive(clap::Args)]
#[command(after_help = "Examples:
  recubin completions bash > ~/.local/share/bash-completion/completions/recubin
  recubin completions fish > ~/.config/fish/completions/recubin.fish")]
pub struct Args {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

pub fn run(Args { shell }: &Args) -> Result<Outcome> {
    let mut script = Vec::new();
    clap_complete::generate(*shell, &mut crate::Cli::command(), "recubin", &mut script);
    Output::create(None, "".as_ref())?.write_whole(&script)?;
    Ok(Outcome::Done)
}
