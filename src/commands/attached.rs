//! What the commands that run a program share: the files of their reports.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use recubin_page::Page;

use super::output::{Output, place};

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

    /// Neither file may be one of the `inputs`, or the command's `other` output.
    pub fn open<'a>(
        &'a self,
        inputs: impl IntoIterator<Item = &'a Path>,
        other: Option<&'a Path>,
    ) -> Result<ReportFiles> {
        let mut taken: Vec<_> = inputs.into_iter().map(place).collect();
        for path in [self.json.as_deref(), self.html.as_deref(), other].into_iter().flatten() {
            ensure!(
                !taken.contains(&place(path)),
                "cannot write {}: it is an input, or another output",
                path.display()
            );
            taken.push(place(path));
        }
        let open = |path: &Option<PathBuf>| path.as_deref().map(|it| Output::create(Some(it), "".as_ref())).transpose();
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
