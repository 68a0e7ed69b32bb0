//! Walks a file or a folder, and the libraries that they need, for `info --to`.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::{ffi::OsString, fs::File};

use anyhow::{Context, Result};
use recubin::binary::{self, Container, Dependencies, dependencies};
use walkdir::WalkDir;

use super::libraries::{Loader, Search};
use crate::commands::{input, output::place};

/// A file to look at.
pub struct Visit {
    pub path: PathBuf,
    /// For a library that was not asked about: the first file that needs it.
    pub needed_by: Option<PathBuf>,
    inherited: Vec<PathBuf>,
}

/// What could not be looked at.
#[derive(Default)]
pub struct Gaps {
    /// The libraries that were not found, each with the first file that needs it.
    pub missing: BTreeMap<String, PathBuf>,
    pub unreadable: Vec<String>,
}

struct Survey {
    loader: Loader,
    queue: VecDeque<Visit>,
    seen: HashSet<PathBuf>,
    /// The names of the files in the folder. Python packages load such libraries themselves, before they are needed.
    at_hand: HashSet<OsString>,
    gaps: Gaps,
}

/// Calls `examine` on each file with GPU code, once however many names it has. Only a fault in `root` is an error.
pub fn survey(root: &Path, mut examine: impl FnMut(&Visit, &Container<'_>) -> Result<()>) -> Result<Gaps> {
    let (queue, seen, at_hand, gaps) = Default::default();
    let mut survey = Survey { loader: Loader::new(), queue, seen, at_hand, gaps };
    if root.is_dir() {
        survey.walk(root);
    } else {
        survey.add(Visit { path: root.to_owned(), needed_by: None, inherited: Vec::new() });
    }
    while let Some(visit) = survey.queue.pop_front() {
        match survey.visit(&visit, visit.path == root, &mut examine) {
            Err(error) if visit.path != root => survey.gaps.unreadable.push(format!("{error:#}")),
            other => other?,
        }
    }
    Ok(survey.gaps)
}

impl Survey {
    fn add(&mut self, visit: Visit) {
        if self.seen.insert(place(&visit.path)) {
            self.queue.push_back(visit);
        }
    }

    fn walk(&mut self, root: &Path) {
        for entry in WalkDir::new(root).sort_by_file_name() {
            match entry.map_err(anyhow::Error::from).and_then(|entry| Ok((may_hold_code(entry.path())?, entry))) {
                Ok((true, entry)) => {
                    self.at_hand.insert(entry.file_name().to_owned());
                    self.add(Visit { path: entry.into_path(), needed_by: None, inherited: Vec::new() });
                }
                Ok((false, _)) => {}
                Err(error) => self.gaps.unreadable.push(format!("{error:#}")),
            }
        }
    }

    fn visit(
        &mut self,
        visit: &Visit,
        is_root: bool,
        examine: &mut impl FnMut(&Visit, &Container<'_>) -> Result<()>,
    ) -> Result<()> {
        let (contents, name) = (input::read(&visit.path)?, || visit.path.display().to_string());
        let container = match contents.container() {
            Err(binary::Error::NoDeviceCode) => None,
            Err(_) if !is_root && Container::find(&contents).is_ok() && !is_wheel(&visit.path) => None,
            other => Some(other.with_context(name)?),
        };
        for needs in dependencies(&contents).iter().chain(contents.unpacked.dependencies()) {
            self.follow(visit, needs);
        }
        container.map_or(Ok(()), |container| examine(visit, &container).with_context(name))
    }

    fn follow(&mut self, visit: &Visit, needs: &Dependencies) {
        let real = place(&visit.path);
        let search = Search::new(needs, real.parent().unwrap_or(&real), &visit.inherited);
        for name in &needs.needed {
            if let Some(path) = self.loader.find(name, &search) {
                let (needed_by, inherited) = (Some(visit.path.clone()), search.inherited.clone());
                self.add(Visit { path: place(&path), needed_by, inherited });
            } else if !self.at_hand.contains(&OsString::from(name)) {
                self.gaps.missing.entry(name.clone()).or_insert_with(|| visit.path.clone());
            }
        }
    }
}

fn is_wheel(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("whl"))
}

/// In a folder, wheels go by their extension: most zip files there are data.
fn may_hold_code(path: &Path) -> Result<bool> {
    if !path.is_file() {
        return Ok(false);
    }
    let mut start = Vec::new();
    let read = File::open(path).and_then(|file| file.take(8).read_to_end(&mut start));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(Container::may_start_with(&start) || is_wheel(path))
}
