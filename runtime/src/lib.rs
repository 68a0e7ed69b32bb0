//! The devices that run kernels.
//!
//! [`Cpu`] compiles LLVM IR for the host, and [`Gpu`] hands machine code or PTX to the CUDA driver. Both are a
//! [`Device`], whose calls follow the driver's: memory has addresses, and it and modules last over launches. [`blind`]
//! compares two kernels on the CPU without being told how to launch them.

pub mod blind;
pub mod channel;
mod cpu;
mod error;
mod gpu;
mod image;

use std::{fmt, time::Duration};

use recubin_binary::Arch;

pub use channel::{Host, Message, Ring};
pub use cpu::{Cpu, CpuOptions};
pub use error::{Error, Fault, FaultKind, Result};
pub use gpu::Gpu;
pub use image::{Addressing, ChannelKind, Image, TexelFormat};

/// Something that runs kernels. Every call has finished when it returns.
pub trait Device {
    /// What it is, for people.
    fn name(&self) -> String;
    /// The generation of a GPU. Any other device loads LLVM IR.
    fn arch(&self) -> Option<Arch>;
    /// Makes a buffer of unknown contents, aligned to 256 bytes.
    fn allocate(&mut self, size: usize) -> Result<u64>;
    /// Frees a buffer.
    fn free(&mut self, address: u64) -> Result<()>;
    /// Copies into a buffer or a variable.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()>;
    /// Copies out of a buffer or a variable.
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()>;
    /// Loads a module: on a GPU a cubin or PTX, and elsewhere LLVM IR.
    fn load(&mut self, image: &[u8]) -> Result<ModuleId>;
    /// The address and the size of a module's variable.
    fn variable(&self, module: ModuleId, name: &str) -> Result<(u64, usize)>;
    /// Runs a kernel on `parameters`, which are laid out as it has them. Returns the time that it ran.
    fn launch(&mut self, module: ModuleId, kernel: &str, launch: Launch, parameters: &[u8]) -> Result<Duration>;
    /// The same, while `host` listens to the kernel's probes.
    fn serve(
        &mut self,
        module: ModuleId,
        kernel: &str,
        launch: Launch,
        parameters: &[u8],
        host: &dyn Host,
    ) -> Result<Duration> {
        channel::serve(self, module, kernel, launch, parameters, host)
    }
    /// The memory through which a kernel talks to the host. It is the same each time.
    fn ring(&mut self) -> Result<Ring> {
        Err(Error::Usage(format!("{} has no memory that the host can read while a kernel runs", self.name())))
    }
}

/// A module that a [`Device`] has loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ModuleId(pub usize);

/// The shape of a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Launch {
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub shared: u32,
}

impl Launch {
    /// A launch along one axis, without dynamic shared memory.
    pub fn linear(blocks: u32, threads: u32) -> Self {
        Self { grid: [blocks, 1, 1], block: [threads, 1, 1], shared: 0 }
    }

    /// Fails unless the shape is within the limits that all GPUs have.
    pub fn check(self) -> Result<()> {
        let fits =
            |size: [u32; 3], limit: [u32; 3]| size.into_iter().zip(limit).all(|(n, most)| (1..=most).contains(&n));
        let problem = if !fits(self.grid, [i32::MAX as u32, 65535, 65535]) {
            "a grid has from 1,1,1 to 2147483647,65535,65535 blocks"
        } else if !fits(self.block, [1024, 1024, 64]) || self.threads() > 1024 {
            "a block has from 1,1,1 to 1024,1024,64 threads, and at most 1024 in all"
        } else {
            return Ok(());
        };
        Err(Error::Usage(format!("cannot launch {self}: {problem}")))
    }

    /// The threads in a block.
    pub fn threads(self) -> usize {
        self.block.iter().map(|&size| size as usize).product()
    }

    /// The blocks in the grid.
    pub fn blocks(self) -> u64 {
        self.grid.iter().map(|&size| u64::from(size)).product()
    }
}

impl fmt::Display for Launch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([x, y, z], [a, b, c]) = (self.grid, self.block);
        write!(f, "--grid {x},{y},{z} --block {a},{b},{c}")?;
        if self.shared > 0 { write!(f, " --shared {}", self.shared) } else { Ok(()) }
    }
}
