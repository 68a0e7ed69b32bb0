//! The kernels that the suite brings along compiled, since current toolkits cannot compile for old GPUs.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use rayon::prelude::*;
use recubin::{binary::Arch, raise::supports};
use recubin_kernels::instructions::{Group, groups};
use recubin_kernels::{Case, Toolkit, bugs, suites, workloads};

/// One generation of each encoding and ABI. Those that cannot be lifted are left out.
const GENERATIONS: [u32; 8] = [35, 50, 61, 70, 75, 80, 86, 90];
/// Fewer for the instructions, of which there are many.
const INSTRUCTION_GENERATIONS: [u32; 3] = [61, 86, 90];
/// For the costs of probes.
pub const COST_GENERATIONS: [u32; 2] = [50, 80];
/// Its PTX loads on every driver from 520 on.
const TOOLKIT: Toolkit = Toolkit::OLD;

pub struct Bundle {
    pub directory: PathBuf,
    pub only: Vec<String>,
}

/// A CUDA file.
pub struct File {
    pub name: &'static str,
    source: &'static str,
    pub generations: Vec<u32>,
    /// The launches for a generation.
    pub cases: Box<dyn Fn(u32) -> Vec<Case> + Sync>,
    /// Whether the launches have known answers.
    pub has_answers: bool,
}

fn liftable(generations: &[u32], since: u32) -> Vec<u32> {
    generations.iter().copied().filter(|&sm| sm >= since && supports(Arch::new(sm))).collect()
}

impl Bundle {
    pub fn wants(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|wanted| wanted == name)
    }

    pub fn files(&self) -> Vec<File> {
        let known = suites().into_iter().filter(|suite| suite.is_ordinary).map(|suite| File {
            name: suite.name,
            source: suite.source,
            generations: liftable(&GENERATIONS, suite.since),
            cases: Box::new(move |sm| suite.cases(sm)),
            has_answers: true,
        });
        let (generations, cases) = (liftable(&GENERATIONS, 0), Box::new(|_| workloads::cases()));
        let timed = File { name: "workloads", source: workloads::SOURCE, generations, cases, has_answers: false };
        known.chain([timed]).filter(|file| self.wants(file.name)).collect()
    }

    pub fn groups(&self) -> Vec<(Group, u32)> {
        let each = |group: Group| liftable(&INSTRUCTION_GENERATIONS, 0).into_iter().map(move |sm| (group.clone(), sm));
        groups().into_iter().filter(|group| self.wants(group.name)).flat_map(each).collect()
    }

    /// A CUDA file and a group of instructions may have one name.
    fn path(&self, name: &str, sm: u32, extension: &str) -> PathBuf {
        self.directory.join(format!("{name}.sm_{sm}.{extension}"))
    }

    /// `extension` is `cubin` or `ptx` for a file, and `group.cubin` for a group of instructions.
    pub fn read(&self, name: &str, sm: u32, extension: &str) -> Result<Vec<u8>> {
        let path = self.path(name, sm, extension);
        fs::read(&path).with_context(|| format!("cannot read {}, which --prepare makes", path.display()))
    }

    fn compile(&self, name: &str, source: &str, sm: u32) -> Result<()> {
        let ptx = TOOLKIT.ptx(source, sm)?;
        fs::copy(TOOLKIT.cubin(&ptx, sm)?, self.path(name, sm, "cubin"))?;
        Ok(fs::write(self.path(name, sm, "ptx"), ptx)?)
    }

    pub fn prepare(&self) -> Result<()> {
        fs::create_dir_all(&self.directory)?;
        if self.wants(crate::programs::NAME) {
            crate::programs::prepare(&self.directory)?;
        }
        for file in self.files() {
            file.generations.iter().try_for_each(|&sm| self.compile(file.name, file.source, sm))?;
        }
        let parts =
            [("bugs", bugs::SOURCE, &[crate::bugs::GENERATION][..]), ("costs", workloads::SOURCE, &COST_GENERATIONS)];
        for (name, source, generations) in parts.into_iter().filter(|part| self.wants(part.0)) {
            generations.iter().try_for_each(|&sm| self.compile(name, source, sm))?;
        }
        self.groups().into_par_iter().try_for_each(|(group, sm)| {
            // From sm_89 on, the groups have instructions that need a later PTX.
            let toolkit = if sm < 89 { TOOLKIT } else { Toolkit::NEW };
            fs::copy(toolkit.cubin(&group.ptx(sm), sm)?, self.path(group.name, sm, "group.cubin"))?;
            Ok(())
        })
    }
}
