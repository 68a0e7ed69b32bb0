//! Takes one module from machine code or LLVM IR to LLVM IR, PTX or a cubin, and says what became of each kernel.

mod cached;
mod fatbin;
mod lifted;
mod registers;
mod supplied;

use std::{fmt, sync::Arc};

use recubin_binary::{Arch, Cubin, Kernel};
use recubin_llvm::{Backend, Passes, Product, Ptxas, Session, Target};
use recubin_probe::{Probes, marks::Site};
use recubin_raise::Recovery;
use serde::{Deserialize, Serialize};

pub use self::fatbin::{Addition, fatbin_with};
use crate::{Cache, Result};

/// How to translate. Work is spread over rayon's pool, and the result does not depend on its size.
#[derive(Default)]
pub struct Translator<'a> {
    /// The steps that rewrite lifted code into better code.
    pub recovery: Recovery,
    /// The LLVM passes.
    pub passes: Passes,
    /// What to weave into machine code before the passes run.
    pub probes: Option<Arc<Probes>>,
    /// Where LLVM runs. By default that is this process, which an abort inside LLVM then ends.
    pub backend: Backend,
    /// Where results are kept, so that what has been translated once is not translated again.
    pub cache: Option<Cache>,
    /// Called with shares of a module's [`Source::weight`] as they get through LLVM, and again through ptxas.
    pub progress: Option<&'a (dyn Fn(usize) + Sync)>,
}

/// A module to translate.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// Machine code. To translate some kernels only, remove the others from [`Cubin::kernels`].
    Cubin(&'a Cubin),
    /// LLVM bitcode or text, and the kernels to leave out of it.
    Llvm { ir: &'a [u8], without: &'a [String] },
}

impl Source<'_> {
    /// A measure of the work in translating it, for estimates of the time left.
    pub fn weight(self) -> usize {
        match self {
            Self::Cubin(cubin) => weight(&cubin.kernels),
            Self::Llvm { ir, .. } => ir.len(),
        }
    }
}

fn weight(kernels: &[Kernel]) -> usize {
    kernels.iter().map(|kernel| kernel.code.bytes.len()).sum()
}

impl<'a> From<&'a Cubin> for Source<'a> {
    fn from(cubin: &'a Cubin) -> Self {
        Self::Cubin(cubin)
    }
}

impl<'a> From<&'a Bitcode> for Source<'a> {
    fn from(bitcode: &'a Bitcode) -> Self {
        Self::Llvm { ir: &bitcode.0, without: &[] }
    }
}

/// A translated module, in which each refused kernel prints its name and traps.
#[derive(Clone, Debug)]
pub struct Translation<T> {
    /// The module.
    pub output: T,
    /// Its kernels, in the order of the source.
    pub kernels: Vec<KernelStatus>,
}

/// What became of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelStatus {
    /// Its mangled name.
    pub name: String,
    /// Why it was not translated, if it was not.
    pub refusal: Option<Refusal>,
    /// Its tensor operations that the target can only emulate slowly.
    pub slow: Vec<String>,
    /// Its instructions, if it has probes.
    pub sites: Vec<Site>,
}

/// Why a kernel was not translated.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// What is in the way. It names no address, so equal causes read the same.
    pub cause: String,
    /// The offset in the kernel's code.
    pub address: Option<u32>,
    /// The instruction there.
    pub instruction: Option<String>,
}

/// A module as LLVM bitcode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bitcode(pub Vec<u8>);

/// A cubin, and the PTX that it was compiled from.
#[derive(Clone, Debug)]
pub struct Assembled {
    /// The PTX.
    pub ptx: String,
    /// The cubin.
    pub cubin: Vec<u8>,
}

/// What one trip through the back end is to make.
#[derive(Clone, Copy)]
struct Goal<'a> {
    target: Target,
    product: Product,
    /// An assembler that must accept each part, so that a kernel that it rejects is found.
    judge: Option<&'a Ptxas>,
}

impl Translator<'_> {
    /// Lifts a module to our own IR, as text. No LLVM pass runs.
    pub fn print_ir(&self, cubin: &Cubin) -> Translation<String> {
        lifted::print(self, cubin)
    }

    /// Lifts each kernel and drops the result, which tells what would be refused before LLVM and ptxas have their say.
    pub fn check(&self, cubin: &Cubin) -> Vec<KernelStatus> {
        lifted::check(self, cubin)
    }

    /// Lifts a module to LLVM IR that suits any target, and runs the passes on it.
    pub fn lift<'s>(&self, source: impl Into<Source<'s>>) -> Result<Translation<Bitcode>> {
        let source = source.into();
        let own = if let Source::Cubin(cubin) = source { Target::new(cubin.arch).ok() } else { None };
        // The target is only the passes' cost model.
        let target = own.map_or_else(|| Target::new(Arch::new(80)), Ok)?;
        let parts = self.parts(source, Goal { target, product: Product::Bitcode, judge: None })?;
        parts.try_map(|parts| Bitcode::link(parts.into_iter().map(Bitcode).collect()))
    }

    /// Ports a module to PTX.
    pub fn port<'s>(&self, source: impl Into<Source<'s>>, target: Target) -> Result<Translation<String>> {
        self.ptx(source.into(), target, None)
    }

    /// Ports a module to PTX for a GPU, or with `None` lifts it for the CPU device.
    pub fn for_device<'s>(&self, gpu: Option<Arch>, source: impl Into<Source<'s>>) -> Result<Translation<Vec<u8>>> {
        match gpu {
            Some(gpu) => self.port(source, Target::nearest(gpu)?)?.try_map(|ptx| Ok(ptx.into_bytes())),
            None => self.lift(source)?.try_map(|bitcode| Ok(bitcode.0)),
        }
    }

    /// Ports a module to a cubin. A kernel that ptxas rejects is refused.
    pub fn assemble<'s>(
        &self,
        source: impl Into<Source<'s>>,
        target: Target,
        ptxas: &Ptxas,
    ) -> Result<Translation<Assembled>> {
        let source = source.into();
        let attempt = |judge| {
            let ported = self.ptx(source, target, judge)?;
            let assemble = |ptx: &str| cached::assemble(self, ptx, target, ptxas);
            ported.try_map(|ptx| {
                let cubin = match source {
                    Source::Cubin(original) => registers::assemble(original, &ptx, assemble),
                    Source::Llvm { .. } => assemble(&ptx),
                };
                Ok(Assembled { cubin: cubin?, ptx })
            })
        };
        let mut assembled = match attempt(None) {
            Err(crate::Error::Backend(recubin_llvm::Error::Rejected(_))) => attempt(Some(ptxas)),
            other => other,
        }?;
        // The host code that goes by it was compiled for the source's. No cubin has one beyond its own generation.
        if let Source::Cubin(&Cubin { virtual_sm: Some(sm), .. }) = source
            && u32::from(sm) <= target.arch().sm
        {
            recubin_binary::set_virtual_sm(&mut assembled.output.cubin, sm)?;
        }
        self.advance(source.weight());
        Ok(assembled)
    }

    /// Compiles PTX, through the cache.
    pub fn assemble_ptx(&self, ptx: &str, target: Target, ptxas: &Ptxas) -> Result<Vec<u8>> {
        cached::assemble(self, ptx, target, ptxas)
    }

    /// The names of the kernels in LLVM bitcode or text.
    pub fn kernel_names(&self, ir: &[u8]) -> Result<Vec<String>> {
        supplied::kernel_names(self, ir)
    }

    fn ptx(&self, source: Source<'_>, target: Target, judge: Option<&Ptxas>) -> Result<Translation<String>> {
        self.parts(source, Goal { target, product: Product::Ptx, judge })?.try_map(|parts| {
            let parts: Vec<_> = parts.iter().map(|part| String::from_utf8_lossy(part)).collect();
            Ok(recubin_llvm::ptx::join(parts.iter().map(AsRef::as_ref)))
        })
    }

    fn parts(&self, source: Source<'_>, goal: Goal<'_>) -> Result<Translation<Vec<Vec<u8>>>> {
        match source {
            Source::Cubin(cubin) => cached::translate(self, cubin, goal),
            Source::Llvm { .. } if self.probes.is_some() => {
                Err(crate::Error::Arguments("probes need machine code, but this is LLVM IR".into()))
            }
            Source::Llvm { ir, without } => supplied::translate(self, ir, without, goal),
        }
    }

    fn advance(&self, weight: usize) {
        self.progress.inspect(|progress| progress(weight));
    }
}

impl Goal<'_> {
    fn judge(self, part: Vec<u8>) -> recubin_llvm::Result<Vec<u8>> {
        self.judge.map(|ptxas| ptxas.assemble(&String::from_utf8_lossy(&part), self.target)).transpose()?;
        Ok(part)
    }
}

impl<T> Translation<T> {
    /// The kernels that were refused, by name.
    pub fn refusals(&self) -> impl Iterator<Item = (&str, &Refusal)> {
        self.kernels.iter().filter_map(|kernel| Some((kernel.name.as_str(), kernel.refusal.as_ref()?)))
    }

    /// The same kernels with another output.
    pub fn try_map<U>(self, change: impl FnOnce(T) -> Result<U>) -> Result<Translation<U>> {
        Ok(Translation { output: change(self.output)?, kernels: self.kernels })
    }
}

impl Bitcode {
    /// Links modules that define no name twice.
    pub fn link(mut modules: Vec<Self>) -> Result<Self> {
        if modules.len() == 1 {
            return Ok(modules.remove(0));
        }
        let session = Session::default();
        let mut parsed = modules.iter().map(|module| session.parse(&module.0));
        let whole = parsed.next().unwrap_or_else(|| session.parse(b""))?;
        parsed.try_for_each(|part| session.link(&whole, part?))?;
        Ok(Self(recubin_llvm::bitcode(&whole)))
    }

    /// The module as textual LLVM IR.
    pub fn to_text(&self) -> Result<String> {
        Ok(Session::default().parse(&self.0)?.to_string())
    }
}

impl Refusal {
    fn new(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), address: None, instruction: None }
    }
}

impl From<recubin_raise::Refusal> for Refusal {
    fn from(refusal: recubin_raise::Refusal) -> Self {
        Self { cause: refusal.reason.to_string(), address: refusal.address, instruction: refusal.instruction }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.address.iter().try_for_each(|address| write!(f, " at {address:#06x}"))?;
        self.instruction.iter().try_for_each(|instruction| write!(f, ": {instruction}"))
    }
}
