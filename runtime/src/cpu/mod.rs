//! The CPU as a device.
//!
//! `grid` spreads a launch's clusters of blocks over the cores. Within a block, `block` chooses which threads run, `waits` releases
//! those that wait for each other, and `services` answers what the compiled code asks.

mod block;
mod cluster;
mod grid;
pub(crate) mod heap;
pub(crate) mod memory;
pub(crate) mod module;
mod notes;
mod print;
mod services;
mod texture;
mod waits;

use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use recubin_binary::Arch;

pub(crate) use self::grid::{Patience, Settings};
use self::heap::{HEAP_SIZE, Heap};
use self::{memory::Buffers, module::Module};
use crate::{Device, Error, Host, Image, Launch, ModuleId, Result, Ring, channel};

/// `grid.sync()` counts in the second word at its address.
const GRID_BARRIER: [u8; 8] = [0; 8];

/// How the CPU runs kernels.
#[derive(Clone)]
pub struct CpuOptions {
    /// The cores to use.
    pub cores: usize,
    /// How long one block may run.
    pub timeout: Duration,
    /// From this many threads on, a launch gets code that takes longer to compile: vectorised for its size of block,
    /// and without checks on accesses that its arguments keep in bounds.
    pub specialise_from: u64,
    /// Where `printf` writes.
    pub output: Arc<Mutex<dyn Write + Send>>,
}

impl Default for CpuOptions {
    fn default() -> Self {
        Self {
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            timeout: Duration::from_secs(20),
            specialise_from: 1 << 16,
            output: Arc::new(Mutex::new(std::io::stdout())),
        }
    }
}

/// The host's processor. A buffer's device address is also its address in this process.
#[derive(Default)]
pub struct Cpu {
    options: CpuOptions,
    buffers: Buffers,
    heap: Mutex<Heap>,
    modules: Vec<Module>,
    ring: Option<u64>,
    /// By handle, less one.
    images: Vec<Option<Image>>,
    grid_barrier: u64,
}

impl Cpu {
    /// A device with nothing loaded.
    pub fn new(options: CpuOptions) -> Self {
        Self { options, ..Self::default() }
    }

    /// Loads more code for a module: the variables that `home` has by the same names are shared with it.
    pub fn load_beside(&mut self, image: &[u8], home: ModuleId) -> Result<ModuleId> {
        let home = self.modules.get(home.0).ok_or_else(|| Error::Usage("there is no such module".into()))?;
        let module = Module::load_beside(image, &mut self.buffers, |_| None, Some(home))?;
        self.modules.push(module);
        Ok(ModuleId(self.modules.len() - 1))
    }

    /// Makes the start of a file the memory of a buffer or a global variable, so that another process can map it too.
    pub fn share(&mut self, address: u64, file: &std::fs::File) -> Result<()> {
        self.buffers.share(address, file).map_err(|error| Error::Usage(format!("cannot share memory: {error}")))
    }

    /// Makes a texture object, which serves as a surface object too. To bind it to a module's reference, write its eight
    /// bytes to the [`Device::variable`] of that name.
    pub fn create_image(&mut self, image: Image) -> Result<u64> {
        if let Some(problem) = image.problem() {
            return Err(Error::Usage(format!("cannot make a texture: {problem}")));
        }
        self.images.push(Some(image));
        Ok(self.images.len() as u64)
    }

    /// Ends a texture or surface object. Its buffer stays.
    pub fn destroy_image(&mut self, handle: u64) -> Result<()> {
        let image = self.images.get_mut((handle as usize).wrapping_sub(1)).and_then(Option::take);
        image.map(drop).ok_or_else(|| Error::Usage(format!("there is no texture with the handle {handle:#x}")))
    }
}

impl Device for Cpu {
    fn name(&self) -> String {
        "the CPU".into()
    }

    fn arch(&self) -> Option<Arch> {
        None
    }

    fn allocate(&mut self, size: usize) -> Result<u64> {
        self.buffers.allocate(size as u64, None)
    }

    fn free(&mut self, address: u64) -> Result<()> {
        self.buffers.free(address)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.buffers.bytes_mut(address, bytes.len()).map(|place| place.copy_from_slice(bytes))
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.buffers.bytes(address, bytes.len()).map(|place| bytes.copy_from_slice(place))
    }

    fn load(&mut self, image: &[u8]) -> Result<ModuleId> {
        if self.modules.is_empty() {
            self.heap = Heap::new(self.buffers.allocate(HEAP_SIZE, None)?).into();
            self.grid_barrier = self.allocate(GRID_BARRIER.len())?;
        }
        self.modules.push(Module::load(image, &mut self.buffers, |_| None)?);
        Ok(ModuleId(self.modules.len() - 1))
    }

    fn variable(&self, module: ModuleId, name: &str) -> Result<(u64, usize)> {
        let mut variables = self.modules.get(module.0).into_iter().flat_map(Module::variables);
        let found =
            variables.find(|(variable, _)| variable.name == name).map(|(it, address)| (address, it.size as usize));
        found.ok_or_else(|| Error::Usage(format!("the module has no variable {name:?}")))
    }

    fn launch(&mut self, module: ModuleId, kernel: &str, launch: Launch, parameters: &[u8]) -> Result<Duration> {
        self.run(module, kernel, launch, parameters, &())
    }

    fn serve(
        &mut self,
        module: ModuleId,
        kernel: &str,
        launch: Launch,
        parameters: &[u8],
        host: &dyn Host,
    ) -> Result<Duration> {
        // Code that was instrumented for a GPU.
        if self.variable(module, channel::CHANNEL).is_ok() {
            return channel::serve(self, module, kernel, launch, parameters, host);
        }
        self.run(module, kernel, launch, parameters, host)
    }

    fn ring(&mut self) -> Result<Ring> {
        let address = self.ring.map_or_else(|| self.allocate(channel::RING_SIZE), Ok)?;
        self.ring = Some(address);
        #[allow(unsafe_code)]
        // SAFETY: a buffer starts at a page, and lies at its device address. Nobody else knows of this one.
        Ok(unsafe { Ring::new(address, address as *mut u8) })
    }
}

impl Cpu {
    fn run(
        &mut self,
        module: ModuleId,
        kernel: &str,
        launch: Launch,
        parameters: &[u8],
        host: &dyn Host,
    ) -> Result<Duration> {
        launch.check()?;
        let module = self.modules.get_mut(module.0).ok_or_else(|| Error::Usage("there is no such module".into()))?;
        self.buffers.bytes_mut(self.grid_barrier, GRID_BARRIER.len())?.copy_from_slice(&GRID_BARRIER);
        let CpuOptions { cores, timeout, specialise_from, ref output } = self.options;
        let settings = Settings {
            memory: &self.buffers,
            heap: &self.heap,
            cores: if host.needs_order() { 1 } else { cores },
            host: Some(host),
            patience: Patience::Time(timeout),
            specialise: launch.blocks().saturating_mul(launch.threads() as u64) >= specialise_from,
            reverse: false,
            junk: None,
            output: &**output,
            images: &self.images,
            grid_barrier: self.grid_barrier,
        };
        let finished = module.kernel(kernel)?.launch(launch, parameters, &settings)?;
        finished.fault.map_or(Ok(finished.time), |fault| Err(fault.into()))
    }
}
