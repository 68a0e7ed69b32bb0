//! The part `quality`: the machine code of a port beside that of a recompile of the same PTX.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow};
use rayon::prelude::*;
use recubin_binary::{Arch, Cubin, Kernel};
use recubin_oracle::Module;

use crate::library::{Library, sample};
use crate::provenance::{self, Accesses};
use crate::ptxas::Ptxas;
use crate::recubin::Product;
use crate::{Part, Run};

const DEFAULT_SAMPLE: usize = 50;
const WORST: usize = 10;

/// What a kernel costs.
#[derive(Clone, Copy)]
struct Cost {
    instructions: usize,
    registers: u32,
    local: u32,
}

impl Cost {
    fn of(kernel: &Kernel) -> Self {
        // From sm_70 on, an instruction has sixteen bytes and starts with twelve bits of opcode.
        const NOP: u16 = 0x918;
        let words = kernel.code.bytes.as_chunks::<16>().0.iter();
        let instructions = words.filter(|word| u16::from_le_bytes([word[0], word[1]]) & 0xfff != NOP).count();
        Self { instructions, registers: kernel.code.registers, local: kernel.code.stack.min.unwrap_or(0) }
    }
}

/// The original, the recompile and the port.
type Cubins = [Vec<u8>; 3];

struct Measured {
    name: String,
    recompile: Cost,
    port: Cost,
    /// Whether the port alone needs local memory, although its registers are not at their cap.
    gains_local: bool,
    cubins: Arc<Cubins>,
    /// Those of its whole batch, which the first kernel holds, for the first target.
    accesses: Accesses,
}

impl Measured {
    fn growth(&self) -> f64 {
        self.port.instructions as f64 / self.recompile.instructions as f64
    }

    fn figures(&self) -> String {
        let Self { port, recompile, .. } = self;
        let instructions = format!("{:.2}x {:5} {:5}", self.growth(), port.instructions, recompile.instructions);
        format!("{instructions}  {:3} {:3}", port.registers, recompile.registers)
    }
}

/// By library, source and target.
#[derive(Default)]
pub struct Quality(BTreeMap<(String, Arch, Arch), Vec<Measured>>);

impl Quality {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn measure(&mut self, run: &Run, library: &Library) -> Result<()> {
        if !run.has(Part::Quality) {
            return Ok(());
        }
        anyhow::ensure!(run.to.iter().all(|to| to.sm >= 70), "quality is measured for targets from sm_70 on");
        let texts = library.each_module(|module| library.ptx(module))?;
        let names = |ptx: &Option<Module>| ptx.iter().flat_map(Module::kernels).map(str::to_owned).collect();
        let mut modules: Vec<Vec<String>> = texts.iter().map(names).collect();
        sample(run, Some(run.sample.unwrap_or(DEFAULT_SAMPLE)), &mut modules);
        let sampled = texts.iter().zip(&modules).filter_map(|(ptx, kernels)| Some((ptx.as_ref()?, kernels.chunks(8))));
        let batches: Vec<_> = sampled.flat_map(|(ptx, chunks)| chunks.map(move |kernels| (ptx, kernels))).collect();
        for (&from, &to) in run.from.iter().flat_map(|from| run.to.iter().map(move |to| (from, to))) {
            let measured = batches.par_iter().with_max_len(1).map(|(ptx, kernels)| batch(run, ptx, kernels, from, to));
            let measured: Vec<_> = measured.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
            for kernel in measured.iter().filter(|_| run.verbose) {
                say!("{}  {} {from} to {to}  {}", kernel.figures(), library.name, kernel.name);
            }
            if !measured.is_empty() {
                self.0.insert((library.name.clone(), from, to), measured);
            }
        }
        Ok(())
    }

    fn worst(&self) -> Vec<(&(String, Arch, Arch), &Measured)> {
        let mut all: Vec<_> = self.0.iter().flat_map(|(key, all)| all.iter().map(move |one| (key, one))).collect();
        all.sort_by(|x, y| y.1.growth().total_cmp(&x.1.growth()));
        all.truncate(WORST);
        all
    }

    /// Saves the cubins of the worst kernels, in directories named after their places in the list.
    pub fn save_worst(&self, run: &Run) -> Result<()> {
        for (place, (_, kernel)) in (1..).zip(self.worst()) {
            let directory = run.out.join(format!("worst-{place}"));
            fs::create_dir_all(&directory)?;
            fs::write(directory.join("kernel"), &kernel.name)?;
            for (name, bytes) in ["original.cubin", "recompile.cubin", "port.cubin"].iter().zip(&*kernel.cubins) {
                fs::write(directory.join(name), bytes)?;
            }
        }
        Ok(())
    }
}

/// Kernels that a generation cannot compile, or that are refused, are left out.
fn batch(run: &Run, ptx: &Module, kernels: &[String], from: Arch, to: Arch) -> Result<Vec<Measured>> {
    let names: Vec<&str> = kernels.iter().map(String::as_str).collect();
    let Some(compiler) = run.ptxas.iter().find(|it| it.can_compile(ptx.version(), from)) else { return Ok(Vec::new()) };
    let Ok(original) = compiler.compile(&ptx.extract(&names, from.sm)?, from)? else { return Ok(Vec::new()) };
    let recompile = Ptxas::V12.compile(&ptx.extract(&names, from.sm.max(50))?, to)?.map_err(|error| anyhow!(error))?;
    let ported = run.recubin.run(&original, &[], Product::Cubin(to))?.map_err(|error| anyhow!(error))?;
    let lifted = (to == run.to[0]).then(|| run.recubin.run(&original, &[], Product::Ir)).transpose()?;
    let mut accesses = lifted.and_then(Result::ok).map(|ir| provenance::count(&String::from_utf8_lossy(&ir.bytes)));
    let cubins = Arc::new([original, recompile, ported.bytes.clone()]);
    let parsed = cubins.iter().map(|bytes| Cubin::parse(bytes)).collect::<Result<Vec<_>, _>>()?;
    let measure = |&name: &&str| {
        let kernel = |index: usize| parsed[index].kernel(name).with_context(|| format!("{name} is missing"));
        let (original, recompile, port) = (Cost::of(kernel(0)?), Cost::of(kernel(1)?), Cost::of(kernel(2)?));
        let is_capped = kernel(2)?.max_registers.is_some_and(|cap| port.registers + 2 >= cap);
        let gains_local = port.local > 0 && original.local == 0 && recompile.local == 0 && !is_capped;
        Ok(Measured {
            name: name.to_owned(),
            recompile,
            port,
            gains_local,
            cubins: Arc::clone(&cubins),
            accesses: accesses.take().unwrap_or_default(),
        })
    };
    names.iter().filter(|name| ported.refusal(name).is_none()).map(measure).collect()
}

fn geometric_mean(ratios: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = ratios.len() as f64;
    (ratios.map(f64::ln).sum::<f64>() / count).exp()
}

impl fmt::Display for Quality {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_empty() {
            return Ok(());
        }
        writeln!(
            f,
            "\nquality         from      to  total  instructions  95th percentile  registers  gain local memory  known objects %"
        )?;
        for ((library, from, to), kernels) in &self.0 {
            let mut growth: Vec<f64> = kernels.iter().map(Measured::growth).collect();
            growth.sort_by(f64::total_cmp);
            let (known, all) =
                kernels.iter().fold((0, 0), |sum, it| (sum.0 + it.accesses.known, sum.1 + it.accesses.all));
            let registers = kernels.iter().map(|it| f64::from(it.port.registers) / f64::from(it.recompile.registers));
            writeln!(
                f,
                "{library:13} {from:>6} {to:>7} {:6} {:13.3} {:16.3} {:10.3} {:18} {:>16}",
                kernels.len(),
                geometric_mean(growth.iter().copied()),
                growth[(growth.len() * 95).div_ceil(100) - 1],
                geometric_mean(registers),
                kernels.iter().filter(|kernel| kernel.gains_local).count(),
                if all == 0 { "-".to_owned() } else { format!("{:.1}", 100.0 * known as f64 / all as f64) },
            )?;
        }
        writeln!(f, "\nThe worst, as instructions and then registers, in the port and in the recompile:")?;
        for (place, ((library, from, to), kernel)) in (1..).zip(self.worst()) {
            writeln!(f, "{place:2}. {}  {library} {from} to {to}  {}", kernel.figures(), kernel.name)?;
        }
        Ok(())
    }
}
