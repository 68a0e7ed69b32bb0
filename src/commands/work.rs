//! What `lift` and `port` share: their options, the modules to translate, the progress bar and the report.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use recubin::binary::{Arch, ContainerKind, Cubin, Image};
use recubin::names::KernelFilter;
use recubin::{Backend, Cache, KernelStatus, Passes, Recovery, Source, Translation, Translator};

use super::input::{Contents, Input};
use super::progress::Progress;

/// How code is lifted and optimised.
#[derive(clap::Args)]
pub struct PassOptions {
    /// Optimisation level, 0 to 3 [default: 2; to PTX, only what ptxas does not do itself; none with --passes]
    #[arg(short = 'O', value_name = "LEVEL", value_parser = clap::value_parser!(u8).range(0..=3))]
    level: Option<u8>,
    /// LLVM passes to run, written as for opt; they follow those of -O, if that is given
    #[arg(long, value_name = "PIPELINE")]
    passes: Option<String>,
    /// Load an LLVM pass plugin; may be repeated
    #[arg(long = "load-pass-plugin", value_name = "LIB")]
    plugins: Vec<PathBuf>,
    /// Leave out these steps of recovery, to find a fault
    #[arg(long, value_name = "STEP,...")]
    skip_recovery: Option<Recovery>,
}

impl PassOptions {
    /// A translator that runs LLVM in copies of this program.
    pub fn translator<'a>(&self) -> Result<Translator<'a>> {
        for plugin in &self.plugins {
            ensure!(plugin.is_file(), "--load-pass-plugin {}: there is no such file", plugin.display());
        }
        Ok(Translator {
            recovery: self.skip_recovery.unwrap_or_default(),
            passes: Passes { level: self.level, pipeline: self.passes.clone(), plugins: self.plugins.clone() },
            backend: Backend::with_workers(std::env::current_exe().context("cannot find this program")?, ["worker"]),
            probes: None,
            cache: None,
            progress: None,
        })
    }
}

/// Where results are kept.
#[derive(clap::Args)]
pub struct CacheOptions {
    /// Keep results here, so that a repeated or interrupted port resumes [default: $RECUBIN_CACHE or ~/.cache/recubin]
    #[arg(long, value_name = "DIR")]
    cache: Option<PathBuf>,
    /// The most that the cache may hold, such as 500M; the results that were used longest ago make room
    #[arg(long, value_name = "SIZE", default_value = "4G", value_parser = parse_size)]
    cache_size: u64,
    /// Neither read nor write the cache
    #[arg(long, conflicts_with = "cache")]
    no_cache: bool,
}

impl CacheOptions {
    pub fn open(&self) -> Option<Cache> {
        let directory = self.cache.clone().or_else(|| recubin_toolchain::cache_dir().ok());
        directory.filter(|_| !self.no_cache).map(|directory| Cache::new(directory, self.cache_size))
    }
}

fn parse_size(text: &str) -> Result<u64> {
    let text = text.trim().to_ascii_uppercase();
    let text = text.trim_end_matches('B').trim_end_matches('I');
    let unit = "KMGT".chars().zip(1..).find_map(|(unit, power)| Some((text.strip_suffix(unit)?, 1 << (10 * power))));
    let (number, unit) = unit.unwrap_or((text, 1));
    number.trim().parse::<u64>().ok().and_then(|number| number.checked_mul(unit)).context("write it like 500M or 4G")
}

/// The modules that a command works on.
pub struct Work {
    /// What kind of file they came from, or `None` for LLVM IR.
    pub kind: Option<ContainerKind>,
    pub modules: Vec<Module>,
}

pub struct Module {
    /// Its place in the file, from 0.
    pub number: usize,
    pub code: Code,
}

pub enum Code {
    Cubin(Cubin),
    Llvm { ir: Vec<u8>, kernels: Vec<String>, without: Vec<String> },
}

impl Module {
    pub fn source(&self) -> Source<'_> {
        match &self.code {
            Code::Cubin(cubin) => Source::Cubin(cubin),
            Code::Llvm { ir, without, .. } => Source::Llvm { ir, without },
        }
    }

    pub fn cubin(&self) -> Option<&Cubin> {
        if let Code::Cubin(cubin) = &self.code { Some(cubin) } else { None }
    }

    pub fn kernel_names(&self) -> Vec<&str> {
        match &self.code {
            Code::Cubin(cubin) => cubin.kernels.iter().map(|kernel| kernel.name.as_str()).collect(),
            Code::Llvm { kernels, .. } => kernels.iter().map(String::as_str).collect(),
        }
    }
}

impl Work {
    /// Reads the input, and takes from each module the image that suits `target` best.
    pub fn read(input: &Input, translator: &Translator<'_>, target: Option<Arch>) -> Result<Self> {
        Self::parse(input, &input.read()?, translator, |images| recubin::best_image(images, target))
    }

    /// The same, for contents that were read already, and with a choice of the caller's.
    pub fn parse<'a>(
        input: &Input,
        contents: &'a Contents,
        translator: &Translator<'_>,
        choose: impl Fn(Vec<Image<'a>>) -> Option<Image<'a>>,
    ) -> Result<Self> {
        if recubin::llvm::is_llvm_ir(contents) {
            ensure!(input.from.is_none(), "{}: --from picks machine code, but this is LLVM IR", input.name());
            let names = translator.kernel_names(contents).with_context(|| input.name())?;
            input.check_patterns(names.iter().map(String::as_str))?;
            let filter = KernelFilter::new(&input.kernels);
            let (kernels, without) = names.into_iter().partition(|name| filter.matches(name));
            let code = Code::Llvm { ir: contents.to_vec(), kernels, without };
            return Ok(Self { kind: None, modules: vec![Module { number: 0, code }] });
        }
        let container = input.container(contents)?;
        let selected = input.select(&container, |images| Vec::from_iter(choose(images)))?;
        let lacking = container.modules.iter().filter(|module| input.candidates(module).is_empty()).count();
        if lacking > 0 && input.kernels.is_empty() {
            let wanted = input.from.map(|from| format!(" for {from}")).unwrap_or_default();
            eprintln!(
                "note: left out {lacking} of {} modules, which have no machine code{wanted}",
                container.modules.len()
            );
        }
        let modules = selected.into_iter().map(|it| Module { number: it.module, code: Code::Cubin(it.cubin) });
        Ok(Self { kind: Some(container.kind), modules: modules.collect() })
    }

    /// Fails if two modules define one name, which keeps them from being written as one. `remedy` says what to do.
    pub fn check_mergeable(&self, remedy: &str) -> Result<()> {
        let mut owners = HashMap::new();
        for (number, cubin) in self.modules.iter().filter_map(|module| Some((module.number, module.cubin()?))) {
            let variables = cubin.variables.iter().map(|variable| &variable.name);
            for name in cubin.kernels.iter().map(|kernel| &kernel.name).chain(variables) {
                if let Some(other) = owners.insert(name, number).filter(|&other| other != number) {
                    bail!("modules {other} and {number} both define {name:?}, so they cannot be merged; {remedy}");
                }
            }
        }
        Ok(())
    }

    /// Translates every module under a progress bar, in which it passes `steps` times through LLVM or ptxas.
    pub fn translate<T: Send>(
        &self,
        translator: Translator<'_>,
        steps: impl Fn(&Module) -> usize,
        translate: impl Fn(&Translator<'_>, &Module) -> recubin::Result<Translation<T>> + Sync,
    ) -> Result<(Vec<T>, Vec<Vec<KernelStatus>>)> {
        let progress = Progress::new(self.modules.iter().map(|module| steps(module) * module.source().weight()).sum())?;
        let advance = |weight| progress.advance(weight);
        let translator = Translator { progress: Some(&advance), ..translator };

        // ptxas takes a module on one core, so the largest must not come last.
        let mut order: Vec<_> = self.modules.iter().collect();
        order.sort_by_key(|module| std::cmp::Reverse(module.source().weight()));
        // What fails a whole module, such as a full disk, would fail the others too.
        let has_failed = AtomicBool::new(false);
        let translate = |module: &Module| {
            let result = (!has_failed.load(Relaxed)).then(|| translate(&translator, module))?;
            has_failed.fetch_or(result.is_err(), Relaxed);
            Some((module.number, result))
        };
        let mut done: Vec<_> = order.into_iter().par_bridge().filter_map(translate).collect();
        if let Some(failure) = translator.cache.as_ref().and_then(Cache::failure) {
            eprintln!("note: {failure}");
        }
        done.sort_by_key(|&(number, _)| number);

        let finish = |(number, result): (usize, recubin::Result<Translation<T>>)| match result {
            Ok(Translation { output, kernels }) => Ok((output, kernels)),
            Err(error) if self.modules.len() == 1 => Err(error.into()),
            Err(error) => Err(anyhow::Error::new(error).context(format!("module {number}"))),
        };
        done.into_iter().map(finish).collect()
    }
}
