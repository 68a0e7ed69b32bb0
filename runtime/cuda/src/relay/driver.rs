//! Calls of our own to the program's driver, made on the thread that is being served.

use std::collections::HashMap;
use std::sync::{Mutex, OnceLock};

use recubin_attach::Call;
use recubin_binary::Arch;

use super::Answer;
use crate::code::{Code, Result};
use crate::lock;
use crate::table::Table;

/// The functions that we call.
pub const USED: &str = "cuInit cuDeviceGetCount cuDeviceGetAttribute cuCtxGetCurrent cuCtxGetDevice cuCtxSynchronize \
    cuStreamIsCapturing cuMemAlloc_v2 cuMemFree_v2 cuMemcpyHtoD_v2 cuMemcpyDtoH_v2 cuModuleLoadData cuLibraryLoadData \
    cuModuleGetFunction cuModuleGetGlobal_v2 cuLibraryGetGlobal cuFuncSetAttribute cuLaunchKernel \
    cuMemHostRegister_v2 cuMemHostGetDevicePointer_v2";

/// What has been learnt of a process's driver.
#[derive(Default)]
pub struct Known {
    addresses: Mutex<HashMap<&'static str, u64>>,
    gpus: OnceLock<Vec<Arch>>,
}

#[derive(Clone, Copy)]
pub struct Driver<'a> {
    table: &'a Table<Answer>,
    known: &'a Known,
    pub call: &'a Call<'a>,
}

/// An argument that points to a word for a result. [`Driver::get`] gives that word.
pub const OUT: u64 = u64::MAX;

impl<'a> Driver<'a> {
    pub(super) fn new(table: &'a Table<Answer>, known: &'a Known, call: &'a Call<'a>) -> Self {
        Self { table, known, call }
    }

    /// One of [`USED`].
    pub fn address(&self, name: &'static str) -> Result<u64> {
        if let Some(&address) = lock(&self.known.addresses).get(name) {
            return Ok(address);
        }
        let address = self.call.find(self.table.number(name).ok_or(Code::NOT_FOUND)?)?.ok_or(Code::NOT_FOUND)?;
        lock(&self.known.addresses).insert(name, address);
        Ok(address)
    }

    pub fn run(&self, name: &'static str, arguments: &[u64]) -> Result {
        Code::check(self.call.invoke(self.address(name)?, arguments)?)
    }

    /// Calls a function, and gives what it writes through each argument that is [`OUT`].
    pub fn get<const N: usize>(&self, name: &'static str, arguments: &[u64]) -> Result<[u64; N]> {
        let mut places = (self.call.scratch..).step_by(8);
        let place = |&argument: &u64| if argument == OUT { places.next().unwrap_or(0) } else { argument };
        self.call.memory.write(self.call.scratch, [[0; 8]; N].as_flattened())?;
        self.run(name, &arguments.iter().map(place).collect::<Vec<_>>())?;
        Ok(self.call.memory.words(self.call.scratch)?)
    }

    /// The same with some bytes, which end with a zero, as the last argument.
    pub fn get_with<const N: usize>(&self, name: &'static str, arguments: &[u64], last: &[u8]) -> Result<[u64; N]> {
        self.call.lend(last, |last| Ok(self.get(name, &[arguments, &[last]].concat())))?
    }

    /// The generation of each GPU that the program sees. It fails until the driver has been initialised.
    pub fn gpus(&self) -> Result<&'a [Arch]> {
        const MAJOR: u64 = 75;
        const MINOR: u64 = 76;
        if let Some(known) = self.known.gpus.get() {
            return Ok(known);
        }
        let number = |which, device| self.get("cuDeviceGetAttribute", &[OUT, which, device]).map(|[it]| it as u32);
        let arch = |device| Ok(Arch::new(10 * number(MAJOR, device)? + number(MINOR, device)?));
        let [count] = self.get("cuDeviceGetCount", &[OUT])?;
        let gpus = (0..count).map(arch).collect::<Result<_>>()?;
        Ok(self.known.gpus.get_or_init(|| gpus))
    }

    /// The generation of the thread's context.
    pub fn gpu(&self) -> Result<Arch> {
        let [device] = self.get("cuCtxGetDevice", &[OUT])?;
        self.gpus()?.get(device as usize).copied().ok_or(Code::INVALID_DEVICE)
    }
}
