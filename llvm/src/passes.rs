//! The passes that run between lifting and code generation.

use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use inkwell::{OptimizationLevel, module::Module, passes::PassBuilderOptions};
use serde::{Deserialize, Serialize};

use crate::{Error, Product, Result, Session, Target, bitcode};

/// Lifted code has been optimised once, and ptxas will do it again. What is left is to bring spills back to registers.
const BEFORE_PTXAS: &str = "cgscc(inline),function(sroa)";

/// Which passes to run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Passes {
    /// 0 to 3, as in `-O2`. Without it, LLVM IR gets level 2 and PTX only what ptxas does not do itself, unless a
    /// `pipeline` takes the place of those.
    pub level: Option<u8>,
    /// Further passes, in the syntax of `opt -passes`.
    pub pipeline: Option<String>,
    /// Pass plugins to load. LLVM's C API has no loader for them, so with any the passes run in `opt`.
    pub plugins: Vec<PathBuf>,
}

impl Passes {
    /// Whether there is nothing to run.
    pub fn is_empty(&self) -> bool {
        self.pipelines(Product::Bitcode).is_empty()
    }

    /// Whether anything but the standard passes runs.
    pub fn is_custom(&self) -> bool {
        self.pipeline.is_some() || !self.plugins.is_empty()
    }

    /// They stay apart because the first pass of a pipeline decides whether the rest are module or function passes.
    fn pipelines(&self, product: Product) -> Vec<String> {
        if product == Product::Ptx && self.level.is_none() && !self.is_custom() {
            return vec![BEFORE_PTXAS.to_owned()];
        }
        let level = self.level.or(self.pipeline.is_none().then_some(2));
        // A plugin may hook itself into the standard pipeline, even at level 0.
        let level = level.filter(|&level| level > 0 || !self.plugins.is_empty());
        level.map(|level| format!("default<O{level}>")).into_iter().chain(self.pipeline.clone()).collect()
    }

    pub(crate) fn code_generation_level(&self) -> OptimizationLevel {
        match self.level {
            Some(0) => OptimizationLevel::None,
            Some(1) => OptimizationLevel::Less,
            Some(2) | None => OptimizationLevel::Default,
            Some(_) => OptimizationLevel::Aggressive,
        }
    }

    /// Runs the passes in this process, with `target` as the cost model.
    pub fn run<'a>(
        &self,
        session: &'a Session,
        mut module: Module<'a>,
        target: Target,
        product: Product,
    ) -> Result<Module<'a>> {
        for pipeline in self.pipelines(product) {
            if self.plugins.is_empty() {
                module
                    .run_passes(&pipeline, &target.machine(self.code_generation_level())?, PassBuilderOptions::create())
                    .map_err(|error| Error::Setup(format!("invalid pass pipeline: {}", error.to_string().trim())))?;
                session.check()?;
            } else {
                module = session.parse(&self.run_opt(&pipeline, &bitcode(&module), target)?)?;
            }
        }
        Ok(module)
    }

    fn run_opt(&self, pipeline: &str, bitcode: &[u8], target: Target) -> Result<Vec<u8>> {
        let opt = format!("opt-{}", inkwell::support::get_llvm_version().0);
        let run = || {
            let (mut input, output) = (tempfile::tempfile()?, tempfile::NamedTempFile::new()?);
            input.write_all(bitcode)?;
            input.rewind()?;
            let mut command = Command::new(&opt);
            for plugin in &self.plugins {
                // A bare name would be looked up among the system's libraries.
                command.arg("--load-pass-plugin").arg(std::path::absolute(plugin)?);
            }
            command.arg(format!("--passes={pipeline}")).arg(format!("--mcpu={}", target.arch()));
            command.arg(format!("--mattr={}", target.features())).arg("-o").arg(output.path());
            let finished = command.stdin(input).stdout(Stdio::inherit()).output()?;
            std::io::Result::Ok((finished, std::fs::read(output.path()).unwrap_or_default()))
        };
        let (finished, result) =
            run().map_err(|error| Error::Setup(format!("pass plugins need {opt}, which does not run: {error}")))?;
        let messages = String::from_utf8_lossy(&finished.stderr);
        if !finished.status.success() {
            return Err(Error::rejected(&opt, format!("{messages}\n{}", finished.status)));
        }
        eprint!("{messages}");
        Ok(result)
    }
}
