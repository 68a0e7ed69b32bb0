//! Picks the encoding table for an architecture: one that ships, or the one that `--table` names.

use std::path::PathBuf;

use anyhow::{Context, Result};
use recubin::sass::Decoder;

#[derive(clap::Args)]
pub struct Tables {
    /// Use this encoding table, as `recubin learn` writes it, instead of the built-in ones
    #[arg(long, value_name = "FILE")]
    table: Option<PathBuf>,
}

impl Tables {
    pub fn decoder(&self, sm: u32) -> Result<Decoder> {
        let Some(path) = &self.table else { return Ok(Decoder::new(sm)?) };
        let (name, contents) = (path.display().to_string(), super::input::read(path)?);
        let text = std::str::from_utf8(&contents).with_context(|| format!("{name} is not text"))?;
        Ok(Decoder::with_table(sm, &[(&name, text)])?)
    }
}
