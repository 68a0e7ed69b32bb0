//! `recubin info --to`: what would fail on a GPU, and whether it can be ported.

use std::collections::BTreeMap;
use std::{io::Write, path::Path};

use anyhow::{Context, Result};
use rayon::prelude::*;
use recubin::binary::{Arch, Container, Image};
use recubin::{Target, Translator, best_image, runs_on};
use serde::Serialize;

use super::survey::{Gaps, Visit, survey};
use crate::commands::need::{Need, module_name};
use crate::commands::{Outcome, output::Output, progress::Progress};

/// How many causes of refusals the text shows for a file.
const CAUSES_SHOWN: usize = 5;

#[derive(Serialize)]
struct Findings {
    format: u32,
    to: String,
    files: Vec<File>,
    missing: Vec<Missing>,
    unreadable: Vec<String>,
}

#[derive(Serialize)]
struct Missing {
    name: String,
    needed_by: String,
}

#[derive(Default, Serialize)]
struct File {
    path: String,
    needed_by: Option<String>,
    kind: String,
    status: Status,
    modules: usize,
    by_machine_code: usize,
    /// The modules that run only because the driver compiles their PTX.
    by_ptx: usize,
    failing_modules: usize,
    failing_kernels: usize,
    refusals: Vec<Refused>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    #[default]
    Runs,
    Portable,
    Refused,
}

/// A kernel, or without one a whole module.
#[derive(Serialize)]
struct Refused {
    module: usize,
    kernel: Option<String>,
    cause: String,
}

pub fn run(root: &Path, gpu: Arch, json: bool) -> Result<Outcome> {
    Target::nearest(gpu)?;
    let mut files = Vec::new();
    let Gaps { missing, unreadable } =
        survey(root, |visit, found| File::new(visit, found, gpu).map(|it| files.push(it)))?;
    let missing = missing.into_iter().map(|(name, by)| Missing { name, needed_by: shown(&by) }).collect();
    let findings = Findings { format: 1, to: gpu.to_string(), files, missing, unreadable };

    let mut out = Output::create(None, root)?;
    if json {
        writeln!(out, "{}", serde_json::to_string_pretty(&findings)?)?;
    } else {
        findings.print(&mut out)?;
    }
    out.finish()?;
    let is_fine = findings.unreadable.is_empty() && findings.files.iter().all(|file| file.status == Status::Runs);
    Ok(if is_fine { Outcome::Done } else { Outcome::Refusals })
}

fn shown(path: &Path) -> String {
    path.display().to_string()
}

/// A name from a folder or a binary, which must not steer the terminal.
fn text(name: &str) -> String {
    name.replace(char::is_control, "?")
}

impl File {
    fn new(visit: &Visit, container: &Container<'_>, gpu: Arch) -> Result<Self> {
        let (path, needed_by, kind) =
            (shown(&visit.path), visit.needed_by.as_deref().map(shown), container.kind.to_string());
        let mut file = Self { path, needed_by, kind, modules: container.modules.len(), ..Self::default() };
        let mut sources = Vec::new();
        for (number, (module, placement)) in container.modules.iter().zip(container.placements()?).enumerate() {
            match Need::of(module, placement, gpu, None) {
                Need::Nothing if module.images.is_empty() => {}
                Need::Nothing if module.cubins().any(|it| runs_on(it.arch, gpu)) => file.by_machine_code += 1,
                Need::Nothing => file.by_ptx += 1,
                Need::Idle(_) => {}
                Need::Port(image) => sources.push((number, image)),
                Need::Blocked(obstacle) => {
                    let cubin = best_image(module.cubins().copied(), Some(gpu)).and_then(|image| image.cubin().ok());
                    file.failing_kernels += cubin.map_or(0, |cubin| cubin.kernels.len());
                    file.refusals.push(Refused { module: number, kernel: None, cause: obstacle.to_string() });
                }
            }
        }
        file.failing_modules = sources.len() + file.refusals.len();

        let progress =
            Progress::new(sources.iter().map(|(_, image)| image.size as usize).fold(0, usize::saturating_add))?;
        let lift = |&(number, image): &(usize, Image<'_>)| {
            let cubin = image.cubin().with_context(|| module_name(number, &container.modules[number]))?;
            let kernels = Translator::default().check(&cubin);
            progress.advance(image.size as usize);
            Ok((number, kernels))
        };
        for lifted in sources.par_iter().map(lift).collect::<Vec<Result<_>>>() {
            let (module, kernels) = lifted?;
            file.failing_kernels += kernels.len();
            let refused = kernels.into_iter().filter_map(|kernel| Some((kernel.name, kernel.refusal?.cause)));
            file.refusals.extend(refused.map(|(name, cause)| Refused { module, kernel: Some(name), cause }));
        }
        if file.failing_modules > 0 {
            file.status = if file.refusals.is_empty() { Status::Portable } else { Status::Refused };
        }
        Ok(file)
    }

    fn print(&self, out: &mut Output) -> Result<()> {
        let Self { modules, by_machine_code, by_ptx, failing_modules, failing_kernels, .. } = self;
        let needed_by = self.needed_by.as_ref().map(|by| format!(" (needed by {})", text(by))).unwrap_or_default();
        write!(out, "{}{needed_by}: ", text(&self.path))?;
        let fails = format!("fails in {failing_modules} of {modules} modules, with {failing_kernels} kernels");
        match self.status {
            Status::Runs if *by_ptx == 0 => writeln!(out, "runs")?,
            Status::Runs => writeln!(out, "runs, {by_ptx} of {modules} modules from PTX")?,
            Status::Portable => writeln!(out, "{fails}; can be ported")?,
            Status::Refused => writeln!(out, "{fails}; some would be refused")?,
        }
        if self.status != Status::Runs && *by_machine_code > 0 {
            writeln!(out, "  it was built for this GPU in {by_machine_code} others, so it may never load these here")?;
        }
        let mut causes = BTreeMap::<_, usize>::new();
        for Refused { kernel, cause, .. } in &self.refusals {
            *causes.entry((if kernel.is_some() { "kernel" } else { "module" }, cause)).or_default() += 1;
        }
        let mut causes = Vec::from_iter(causes);
        causes.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        for ((unit, cause), count) in causes.iter().take(CAUSES_SHOWN) {
            writeln!(out, "  {count} {unit}{}: {}", if *count == 1 { "" } else { "s" }, text(cause))?;
        }
        if causes.len() > CAUSES_SHOWN {
            writeln!(out, "  and other causes, which --json lists")?;
        }
        Ok(())
    }
}

impl Findings {
    fn print(&self, out: &mut Output) -> Result<()> {
        self.files.iter().try_for_each(|file| file.print(out))?;
        for Missing { name, needed_by } in &self.missing {
            writeln!(out, "{} (needed by {}): not found, so not checked", text(name), text(needed_by))?;
        }
        self.unreadable.iter().try_for_each(|error| writeln!(out, "not checked: {}", text(error)))?;
        let count = |status| self.files.iter().filter(|file| file.status == status).count();
        let (portable, failing) = (count(Status::Portable), self.files.len() - count(Status::Runs));
        write!(out, "{failing} of {} files with GPU code would fail on {}", self.files.len(), self.to)?;
        Ok(if failing == 0 { writeln!(out) } else { writeln!(out, "; {portable} of those can be ported in full") }?)
    }
}
