//! Tells what became of each kernel, and decides whether the output is written.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use recubin::{KernelStatus, Target};
use serde::Serialize;

use super::{
    cost::{self, Cost},
    output::{Output, place},
    work::Work,
};

#[derive(clap::Args)]
pub struct ReportOptions {
    /// Write the output even if kernels are refused; each of those prints its name and traps when launched
    #[arg(long)]
    keep_going: bool,
    /// Write what became of each kernel as JSON
    #[arg(long, value_name = "OUT.json")]
    report: Option<PathBuf>,
}

/// A report whose file is open, so that a bad path shows before the work and not after it.
pub struct Report {
    keep_going: bool,
    file: Option<Output>,
}

#[derive(Serialize)]
struct Contents<'a> {
    format: u32,
    ported: usize,
    refused: usize,
    kernels: Vec<Entry<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    modules: Vec<ModuleEntry>,
}

/// What `port` has made.
#[derive(Default)]
pub struct Ports<'a> {
    /// For each module that was translated.
    pub outputs: &'a [Vec<u8>],
    pub targets: &'a [Target],
    /// For every module of a file that is written back in its own kind.
    pub modules: Vec<ModuleEntry>,
}

#[derive(Serialize)]
pub struct ModuleEntry {
    #[serde(skip)]
    pub name: String,
    pub module: usize,
    pub member: Option<String>,
    pub status: &'static str,
    pub reason: Option<String>,
}

#[derive(Serialize)]
struct Entry<'a> {
    name: &'a str,
    module: usize,
    from: Option<String>,
    status: &'static str,
    reason: Option<String>,
    cause: Option<&'a str>,
    address: Option<u32>,
    slow: &'a [String],
    before: Option<Cost>,
    after: Vec<Cost>,
}

impl ReportOptions {
    pub fn open(&self, input: &Path, output: Option<&Path>) -> Result<Report> {
        let clashes = self.report.as_deref().is_some_and(|path| place(path) == place(output.unwrap_or("-".as_ref())));
        ensure!(!clashes, "the report and the output cannot go to the same place");
        let file = self.report.as_deref().map(|path| Output::create(Some(path), input)).transpose()?;
        Ok(Report { keep_going: self.keep_going, file })
    }
}

impl Report {
    /// Lists the refusals, writes the report, and returns whether to write the output.
    pub fn finish(self, work: &Work, statuses: &[Vec<KernelStatus>], ports: Ports<'_>) -> Result<bool> {
        let Ports { outputs, targets, modules } = ports;
        let is_written = self.file.is_some();
        let entries = work.modules.iter().zip(statuses).enumerate().flat_map(|(index, (module, kernels))| {
            let ported =
                outputs.get(index).filter(|_| is_written).map(|port| cost::cubins(port, targets)).unwrap_or_default();
            kernels.iter().map(move |KernelStatus { name, refusal, slow, .. }| Entry {
                before: module.cubin().filter(|_| is_written).and_then(|cubin| Cost::of(cubin, name)),
                after: ported.iter().filter(|_| refusal.is_none()).filter_map(|cubin| Cost::of(cubin, name)).collect(),
                name,
                module: module.number,
                from: module.cubin().map(|cubin| cubin.arch.to_string()),
                status: if refusal.is_some() { "refused" } else { "ported" },
                reason: refusal.as_ref().map(ToString::to_string),
                cause: refusal.as_ref().map(|refusal| refusal.cause.as_str()),
                address: refusal.as_ref().and_then(|refusal| refusal.address),
                slow,
            })
        });
        let kernels: Vec<_> = entries.collect();
        let mut refused = 0;
        for (name, reason) in kernels.iter().filter_map(|entry| Some((entry.name, entry.reason.as_ref()?))) {
            eprintln!("refused {}: {reason}", name.escape_debug());
            refused += 1;
        }
        let blocked: Vec<_> = modules.iter().filter(|module| module.status == "refused").collect();
        for ModuleEntry { name, reason, .. } in &blocked {
            eprintln!("refused {name}: {}", reason.as_deref().unwrap_or_default());
        }
        let totals = [
            (refused, kernels.len(), "kernels", "they trap when launched"),
            (blocked.len(), modules.len(), "modules", "they stay as they are"),
        ];
        for (count, all, what, if_written) in totals.into_iter().filter(|total| total.0 > 0) {
            let consequence =
                if self.keep_going { if_written } else { "nothing was written (--keep-going writes the rest)" };
            eprintln!("{count} of {all} {what} refused; {consequence}");
        }
        let is_complete = refused == 0 && blocked.is_empty();
        let slow = kernels.iter().filter(|entry| !entry.slow.is_empty()).count();
        if slow > 0 {
            eprintln!("{slow} of {} kernels use tensor operations that the target emulates slowly", kernels.len());
        }
        if let Some(mut file) = self.file {
            let contents = Contents { format: 1, ported: kernels.len() - refused, refused, kernels, modules };
            writeln!(file, "{}", serde_json::to_string_pretty(&contents)?)?;
            file.finish()?;
        }
        Ok(is_complete || self.keep_going)
    }
}
