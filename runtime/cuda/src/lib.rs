//! Answers the CUDA calls of an attached program, in the recubin process.
//!
//! [`StandIn`] takes the place of the driver and of a shared runtime, on the CPU device. [`Relay`] passes calls to
//! the real driver, and gives it a port of each module that it could not load. Both leave translation to [`Tools`], and
//! tell a [`Watcher`] of buffers, copies and launches.

mod code;
mod files;
mod image;
mod launch;
mod relay;
mod stand_in;
mod table;
mod transfer;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use recubin_binary::{Arch, Cubin, Kernel};
use recubin_runtime::{Device, Launch};

pub use relay::Relay;
pub use stand_in::StandIn;
pub use transfer::{Area, Source, Transfer};

/// The machine code of one of the program's modules.
pub struct Module {
    /// What it holds.
    pub cubin: Cubin,
}

/// Why an image is of no use.
#[derive(Clone, Debug)]
pub enum Unusable {
    /// It cannot be read.
    Damaged(String),
    /// It has no code for the device.
    NoCode(String),
}

/// What a run needs from the rest of recubin. Images are fatbins, cubins or PTX.
pub trait Tools: Send + Sync {
    /// The machine code in an image that is to stand for it on a device of this generation.
    fn open(&self, image: &[u8], device: Arch) -> Result<Module, Unusable>;
    /// LLVM IR with the module's variables, and with one of its kernels or none.
    fn lift(&self, module: &Module, kernel: Option<&Kernel>) -> Result<Vec<u8>, String>;
    /// Whether a GPU can load an image as it is.
    fn runs_on(&self, image: &[u8], gpu: Arch) -> bool;
    /// A fatbin that has code for this GPU too.
    fn port(&self, image: &[u8], gpu: Arch) -> Result<Vec<u8>, String>;
    /// Tells the user something, unless that has been said before.
    fn note(&self, text: String);
    /// What is to follow a process, if anything is.
    fn watch(&self, process: u32) -> Option<Box<dyn Watcher>>;
}

/// Memory that kernels can reach.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// Its address on the device.
    pub address: u64,
    /// Its bytes.
    pub size: u64,
    /// Where it is from.
    pub kind: BufferKind,
}

/// Where a [`Buffer`] is from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BufferKind {
    /// An allocation that only kernels and copies can write.
    Device,
    /// Managed memory, which the host can use directly.
    Managed,
    /// Page-locked memory of the host.
    Pinned,
    /// A module's variable with this name.
    Variable(String),
}

/// A launch that the program has asked for.
pub struct Launching<'a> {
    /// The kernel's module.
    pub module: &'a Arc<Module>,
    /// The kernel.
    pub kernel: &'a Kernel,
    /// The shape.
    pub shape: Launch,
    /// The arguments, laid out as the kernel has them.
    pub parameters: &'a [u8],
    /// Why it must run as it is, if it must.
    pub obstacle: Option<&'static str>,
}

/// Something for each kernel that is launched. Modules are told apart by their addresses, and so are kept alive.
pub struct ByKernel<T>(HashMap<(usize, String), (Arc<Module>, T)>);

impl<T> Default for ByKernel<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> ByKernel<T> {
    /// That for a launch's kernel, which is made the first time.
    pub fn get(&mut self, launch: &Launching<'_>, make: impl FnOnce() -> T) -> &T {
        let key = (Arc::as_ptr(launch.module) as usize, launch.kernel.name.clone());
        &self.0.entry(key).or_insert_with(|| (launch.module.clone(), make())).1
    }
}

/// Follows what one process does on the device.
pub trait Watcher: Send {
    /// There is a new buffer.
    fn allocated(&mut self, buffer: Buffer);
    /// The buffer at this address is gone.
    fn freed(&mut self, address: u64);
    /// A copy or a fill was made.
    fn transferred(&mut self, transfer: &Transfer);
    /// May run a launch in the program's stead. What it loads on `device` has the variables of the launch's module.
    fn take_over(&mut self, launch: &Launching<'_>, device: &mut dyn Device) -> Option<recubin_runtime::Result<()>>;
    /// A launch ran as it is, for this time if that is known.
    fn ran(&mut self, launch: &Launching<'_>, time: Option<Duration>);
    /// A launch runs as it is, since we lack its code for this reason.
    fn missed(&mut self, kernel: Option<&str>, reason: &str);
    /// All buffers and modules are gone.
    fn reset(&mut self);
}

/// A panic while one call is served must not stop the next.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
