//! A kernel whose port differs, saved with all that is needed to look into it, and the command that does so.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use recubin_binary::Arch;
use recubin_oracle::{Comparison, Module, Program, Source, Verdict, hash_text};
use serde::{Deserialize, Serialize};

use crate::meaning;
use crate::recubin::{Product, Recubin};

const FORMAT: u32 = 1;
const CASE: &str = "case.json";
const REFERENCE: &str = "reference.ptx";
const CUBIN: &str = "input.cubin";
const PORT: &str = "port.ptx";

#[derive(Serialize, Deserialize)]
pub struct Case {
    format: u32,
    kernel: String,
    from: u32,
    to: u32,
    seed: u64,
    lockstep: bool,
}

impl Case {
    pub fn new(kernel: &str, from: Arch, to: Arch, seed: u64, source: Source) -> Self {
        let lockstep = source == Source::Lockstep;
        Self { format: FORMAT, kernel: kernel.to_owned(), from: from.sm, to: to.sm, seed, lockstep }
    }

    /// Returns the case's directory. A kernel's name can be anything, so only its hash goes into that.
    pub fn save(&self, under: &Path, label: &str, reference: &Module, cubin: &[u8], port: &str) -> Result<PathBuf> {
        let directory = under.join(format!("{label}-{:08x}", hash_text(&self.kernel) >> 32));
        let case = serde_json::to_vec_pretty(self)?;
        let files = [(REFERENCE, reference.text().as_bytes()), (CUBIN, cubin), (PORT, port.as_bytes()), (CASE, &case)];
        fs::create_dir_all(&directory)
            .and_then(|()| files.into_iter().try_for_each(|(name, bytes)| fs::write(directory.join(name), bytes)))
            .with_context(|| format!("cannot write to {}", directory.display()))?;
        Ok(directory)
    }
}

#[derive(clap::Args)]
pub struct Replay {
    /// The directory that a run named
    directory: PathBuf,
    /// Compare port.ptx as it is, rather than replace it with a new port
    #[arg(long)]
    keep: bool,
    /// Print, for both sides, the instructions that the first wrong store depends on, with their values
    #[arg(long)]
    trace: bool,
    /// Trace every instruction of the thread
    #[arg(long, requires = "trace")]
    all: bool,
    /// Trace every instruction of this other thread of the block
    #[arg(long, value_name = "INDEX", requires = "trace")]
    thread: Option<u32>,
    #[command(flatten)]
    recubin: Recubin,
}

impl Replay {
    fn read(&self, name: &str) -> Result<Vec<u8>> {
        let path = self.directory.join(name);
        fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn module(&self, name: &'static str) -> Result<Module> {
        Module::parse(&String::from_utf8_lossy(&self.read(name)?)).context(name)
    }

    /// Returns whether the port agrees with the reference.
    pub fn run(&self) -> Result<bool> {
        let Case { format, kernel, from, to, seed, lockstep } =
            serde_json::from_slice(&self.read(CASE)?).context(CASE)?;
        ensure!(format == FORMAT, "{CASE} is of format {format}, not {FORMAT}");
        if !self.keep {
            let output = self.recubin.run(&self.read(CUBIN)?, &[&kernel], Product::Ptx(Arch::new(to)))?;
            let output = output.map_err(|error| anyhow!("recubin failed: {error}"))?;
            if let Some(reason) = output.refusal(&kernel) {
                bail!("the kernel is refused: {reason}");
            }
            fs::write(self.directory.join(PORT), &output.bytes)?;
        }
        let texts = [self.module(REFERENCE)?, self.module(PORT)?];
        let (reference, port) = (meaning::reference(&texts[0], &kernel, seed)?, Program::load(&texts[1], &kernel)?);
        let source = if lockstep { Source::Lockstep } else { Source::Independent };
        let Comparison { verdict, trials, bytes, .. } = reference.compare(&port, source);
        say!("{kernel}, sm_{from} to sm_{to}");
        match verdict {
            Verdict::Equal => say!("equal on {bytes} bytes in {trials} trials"),
            Verdict::WithinBounds => say!("within the bounds of its approximate instructions in {trials} trials"),
            Verdict::Inconclusive(reason) => say!("inconclusive: {reason}"),
            Verdict::Different(difference) => {
                say!("{}", difference.explain(&texts[0], &texts[1]));
                let traces = self.trace.then(|| reference.trace(&port, &difference, self.thread));
                for ((name, text), trace) in [REFERENCE, PORT].iter().zip(&texts).zip(traces.into_iter().flatten()) {
                    let trace = if self.all || self.thread.is_some() { trace } else { trace.slice(&difference) };
                    say!("\n{name}:\n{}", trace.listing(text));
                }
                return Ok(false);
            }
        }
        Ok(true)
    }
}
