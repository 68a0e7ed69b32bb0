//! Lifts and ports the modules of a running program, through the cache.

use std::io::Write;
use std::sync::{Arc, Mutex};

use recubin::binary::{Arch, Container, Cubin, ImageKind, Kernel};
use recubin::llvm::Session;
use recubin::llvm::inkwell::attributes::{Attribute, AttributeLoc};
use recubin::{Ptxas, Target, Translator, best_image, runs_on, serves};
use recubin_cuda::{Module, Tools, Unusable, Watcher};

use super::instruments::Instruments;
use super::journal::{Journal, Port};
use super::{lock, watcher::Follower};

/// What all processes of a run share.
pub struct Workshop {
    translator: Translator<'static>,
    ptxas: Option<Ptxas>,
    /// The global pool counts on the main thread, which is waiting for the program.
    pub pool: rayon::ThreadPool,
    pub instruments: Option<Instruments>,
    pub journal: Mutex<Journal>,
}

pub struct Run {
    pub workshop: Arc<Workshop>,
    pub is_watched: bool,
    /// Whether the device takes only what a GPU of its generation would.
    pub is_strict: bool,
}

/// What a kernel may do through a parameter.
#[derive(Clone, Copy)]
pub struct Usage {
    pub reads: bool,
    pub writes: bool,
}

impl Workshop {
    pub fn new(
        translator: Translator<'static>,
        ptxas: Option<Ptxas>,
        instruments: Option<Instruments>,
        cores: usize,
    ) -> anyhow::Result<Self> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(cores).stack_size(8 << 20).build()?;
        Ok(Self { translator, ptxas, pool, instruments, journal: Mutex::default() })
    }

    fn translate<T: Send>(&self, work: impl FnOnce(&Translator<'static>) -> T + Send) -> T {
        self.pool.install(|| work(&self.translator))
    }

    pub fn note(&self, text: String) {
        if lock(&self.journal).note(&text) {
            // The program may have closed it.
            _ = std::io::stderr().write_all(format!("recubin: {text}\n").as_bytes());
        }
    }

    fn lift(&self, module: &Module, kernel: Option<&Kernel>) -> Result<Vec<u8>, String> {
        let lifted = self.translate(|translator| translator.lift(&part(&module.cubin, kernel)));
        let lifted = lifted.map_err(|error| error.to_string())?;
        let refusal = lifted.refusals().next().map(|(_, refusal)| refusal.to_string());
        refusal.map_or(Ok(lifted.output.0), Err)
    }

    /// For each parameter: anything, unless LLVM has proved that it is a pointer that is only read or only written.
    pub fn usages(&self, module: &Module, kernel: &Kernel) -> Vec<Usage> {
        let session = Session::default();
        let lifted = self.lift(module, Some(kernel)).ok().and_then(|ir| session.parse(&ir).ok());
        let function = lifted.as_ref().and_then(|lifted| lifted.get_function(&kernel.name));
        let usage = |number| {
            let kind = Attribute::get_named_enum_kind_id;
            let has = |name| {
                function.is_some_and(|it| it.get_enum_attribute(AttributeLoc::Param(number), kind(name)).is_some())
            };
            let may_not = |name| !has("byval") && (has(name) || has("readnone"));
            Usage { reads: !may_not("writeonly"), writes: !may_not("readonly") }
        };
        (0..kernel.parameters.len() as u32).map(usage).collect()
    }

    /// PTX runs on the CPU by way of machine code.
    fn assemble(&self, ptx: &[u8], device: Arch) -> Result<Vec<u8>, Unusable> {
        let ptx = String::from_utf8_lossy(ptx.split(|&byte| byte == 0).next().unwrap_or_default());
        let target =
            ptx.lines().find_map(|line| line.trim().strip_prefix(".target")?.split(',').next()?.trim().parse().ok());
        let target: Arch = target.ok_or_else(|| Unusable::Damaged("it is no cubin, fatbin or PTX".into()))?;
        let ptxas =
            self.ptxas.as_ref().ok_or_else(|| Unusable::NoCode("it has only PTX, which needs --ptxas".into()))?;
        let assembled = Target::new(target.max(device))
            .map_err(Into::into)
            .and_then(|target| self.translator.assemble_ptx(&ptx, target, ptxas));
        assembled.map_err(|error| Unusable::Damaged(error.to_string()))
    }
}

/// The module with one of its kernels, or none.
pub fn part(cubin: &Cubin, kernel: Option<&Kernel>) -> Cubin {
    Cubin { kernels: kernel.into_iter().cloned().collect(), ..cubin.clone() }
}

fn is_ptx(image: &[u8]) -> bool {
    !image.starts_with(b"\x7fELF") && !image.starts_with(&recubin::binary::fatbin::MAGIC)
}

impl Run {
    /// An image that the device would run as it is comes first, then one to translate, then PTX.
    fn machine_code(&self, image: &[u8], device: Arch) -> Result<Vec<u8>, Unusable> {
        if is_ptx(image) {
            return self.workshop.assemble(image, device);
        }
        let damaged = |error: recubin::binary::Error| Unusable::Damaged(error.to_string());
        let modules = Container::parse(image).map_err(damaged)?.modules;
        let offered = modules.iter().take(1).flat_map(|module| &module.images).copied();
        let images = offered.clone().filter(|image| !self.is_strict || serves(image, device));
        let cubins = images.clone().filter(|image| image.kind == ImageKind::Cubin);
        let native = cubins.clone().filter(|image| runs_on(image.arch, device)).max_by_key(|image| image.arch);
        if let Some(cubin) = native.or_else(|| best_image(cubins, Some(device))) {
            return Ok(cubin.data().map_err(damaged)?.into_owned());
        }
        let Some(ptx) = images.filter(|image| image.kind == ImageKind::Ptx).min_by_key(|image| image.arch) else {
            let offered: Vec<_> = offered.map(|image| image.arch.to_string()).collect();
            return Err(Unusable::NoCode(format!("it has no code for {device}, only for [{}]", offered.join(", "))));
        };
        self.workshop.assemble(&ptx.data().map_err(damaged)?, device)
    }
}

impl Tools for Run {
    fn open(&self, image: &[u8], device: Arch) -> Result<Module, Unusable> {
        let cubin = Cubin::parse(&self.machine_code(image, device)?);
        cubin.map(|cubin| Module { cubin }).map_err(|error| Unusable::Damaged(error.to_string()))
    }

    fn lift(&self, module: &Module, kernel: Option<&Kernel>) -> Result<Vec<u8>, String> {
        self.workshop.lift(module, kernel)
    }

    fn runs_on(&self, image: &[u8], gpu: Arch) -> bool {
        // What we cannot read is for the driver to judge.
        let Ok(container) = Container::parse(image) else { return true };
        let mut images = container.modules.iter().flat_map(|module| &module.images);
        images.clone().all(|image| image.kind != ImageKind::Cubin) || images.any(|image| serves(image, gpu))
    }

    fn port(&self, image: &[u8], gpu: Arch) -> Result<Vec<u8>, String> {
        let workshop = &self.workshop;
        let port = |ptxas| workshop.translate(|translator| translator.port_for(image, gpu, ptxas));
        // The driver compiles PTX for a GPU that is newer than this ptxas.
        let ported =
            port(workshop.ptxas.as_ref()).or_else(|error| workshop.ptxas.as_ref().map_or(Err(error), |_| port(None)));
        let Some(ported) = ported.map_err(|error| error.to_string())? else { return Ok(image.to_vec()) };
        let refused: Vec<_> = ported.refusals().map(|(name, refusal)| (name.to_owned(), refusal.to_string())).collect();
        if let Some((name, reason)) = refused.first() {
            let (count, name) = (refused.len(), name.escape_debug());
            workshop.note(format!(
                "{count} kernels of a module were refused and trap if launched, such as {name}: {reason}"
            ));
        }
        let port = Port { to: gpu.to_string(), kernels: ported.kernels.len(), refused: refused.into_iter().collect() };
        lock(&workshop.journal).ports.push(port);
        Ok(ported.output)
    }

    fn note(&self, text: String) {
        self.workshop.note(text);
    }

    fn watch(&self, process: u32) -> Option<Box<dyn Watcher>> {
        self.is_watched.then(|| Box::new(Follower::new(self.workshop.clone(), process)) as _)
    }
}
