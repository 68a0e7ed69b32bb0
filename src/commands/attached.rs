//! What the commands that run a program share: its command line, and the files of their reports.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use recubin_attach::{Ended, Session};
use recubin_page::Page;

use super::output::{Output, place};

/// A program and its arguments.
pub struct Program<'a>(pub &'a [OsString]);

impl Program<'_> {
    pub fn run(&self, session: &Session) -> Result<Ended> {
        let (program, arguments) = self.0.split_first().context("name a program after --")?;
        Ok(session.run(program, arguments)?)
    }

    pub fn words(&self) -> Vec<String> {
        self.0.iter().map(|word| word.to_string_lossy().into_owned()).collect()
    }
}

#[derive(clap::Args)]
#[group(skip)]
pub struct ReportOptions {
    /// Write the report as JSON
    #[arg(long, value_name = "OUT.json")]
    json: Option<PathBuf>,
    /// Write the report as one self-contained page
    #[arg(long, value_name = "OUT.html")]
    html: Option<PathBuf>,
}

/// The files of a report, which are opened first, so that a bad path shows before the program runs and not after it.
pub struct ReportFiles {
    json: Option<Output>,
    html: Option<Output>,
}

impl ReportOptions {
    pub fn is_wanted(&self) -> bool {
        self.json.is_some() || self.html.is_some()
    }

    /// Neither file may be `input`.
    pub fn open(&self, input: &Path) -> Result<ReportFiles> {
        let clashes = self.json.as_deref().zip(self.html.as_deref()).is_some_and(|(a, b)| place(a) == place(b));
        ensure!(!clashes, "--json and --html cannot go to the same place");
        let open = |path: &Option<PathBuf>| path.as_deref().map(|path| Output::create(Some(path), input)).transpose();
        Ok(ReportFiles { json: open(&self.json)?, html: open(&self.html)? })
    }
}

impl ReportFiles {
    pub fn write(self, json: &impl serde::Serialize, page: impl FnOnce() -> Page) -> Result<()> {
        if let Some(mut file) = self.json {
            serde_json::to_writer_pretty(&mut file, json)?;
            writeln!(file)?;
            file.finish()?;
        }
        self.html.map_or(Ok(()), |file| file.write_whole(page().to_string().as_bytes()))
    }
}
