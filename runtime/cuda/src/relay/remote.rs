//! The program's own context as a device, on which a watcher runs its twin of a module.
//!
//! A twin has variables of its own. They get the values of the program's before each launch, and give back the bytes
//! that the kernel changed.

use std::cell::Cell;
use std::time::{Duration, Instant};

use memmap2::MmapRaw;
use recubin_attach::memory_file;
use recubin_binary::{Arch, Space};
use recubin_runtime::{Device, Error, Launch, ModuleId, Result, Ring, channel::RING_SIZE};

use super::driver::{Driver, OUT};
use crate::Module;
use crate::code::Code;

/// The modules that watchers have loaded, with their variables once those are known.
#[derive(Default)]
pub struct Twins {
    modules: Vec<(u64, Option<Vec<Pair>>)>,
    /// The memory through which their kernels talk to us, and its address in the program.
    ring: Option<(MmapRaw, u64)>,
}

/// A variable of the program's, and its twin.
#[derive(Clone, Copy)]
struct Pair {
    original: u64,
    twin: u64,
    size: usize,
}

/// The program's module.
pub struct Home<'a> {
    pub handle: u64,
    pub is_library: bool,
    pub module: &'a Module,
}

pub struct Remote<'a> {
    driver: Driver<'a>,
    gpu: Arch,
    home: Home<'a>,
    twins: &'a mut Twins,
    is_idle: Cell<bool>,
}

fn name_of(code: Code) -> String {
    code.names().map_or_else(|| format!("error {}", code.0), |names| names.driver.to_owned())
}

fn failed(action: &'static str) -> impl Fn(Code) -> Error {
    move |code| Error::Driver { action, cause: name_of(code) }
}

impl<'a> Remote<'a> {
    pub fn new(driver: Driver<'a>, gpu: Arch, home: Home<'a>, twins: &'a mut Twins) -> Self {
        Self { driver, gpu, home, twins, is_idle: Cell::new(false) }
    }

    /// The driver, once the work on all of the program's streams is done.
    fn idle(&self) -> Result<Driver<'a>> {
        if !self.is_idle.replace(true) {
            self.driver.run("cuCtxSynchronize", &[]).map_err(failed("finish the program's earlier work"))?;
        }
        Ok(self.driver)
    }

    fn handle(&self, module: ModuleId) -> Result<u64> {
        self.twins
            .modules
            .get(module.0)
            .map(|(handle, _)| *handle)
            .ok_or_else(|| Error::Usage("there is no such module".into()))
    }

    fn pairs(&mut self, module: ModuleId) -> Vec<Pair> {
        let Home { handle, is_library, module: home } = self.home;
        let function = if is_library { "cuLibraryGetGlobal" } else { "cuModuleGetGlobal_v2" };
        let pair = |name: &str| {
            let [original, size] = self.driver.get_with(function, &[OUT, OUT, handle], name.as_bytes()).ok()?;
            let (twin, twin_size) = self.variable(module, name).ok()?;
            Some(Pair { original, twin, size: twin_size.min(size as usize) })
        };
        let find = || {
            let variables =
                home.cubin.variables.iter().filter(|it| matches!(it.space, Space::Global | Space::Constant(_)));
            variables.filter_map(|variable| pair(&variable.name)).collect()
        };
        let pairs = self.twins.modules[module.0].1.clone().unwrap_or_else(find);
        self.twins.modules[module.0].1.insert(pairs).clone()
    }

    fn contents(&self, address: u64, size: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// The kernel may have written the original too, through a pointer.
    fn give_back(&mut self, pair: Pair, before: &[u8]) -> Result<()> {
        let after = self.contents(pair.twin, pair.size)?;
        if after == before {
            return Ok(());
        }
        let mut merged = self.contents(pair.original, pair.size)?;
        let changes = merged.iter_mut().zip(after).zip(before).filter(|((_, after), before)| after != *before);
        changes.for_each(|((byte, after), _)| *byte = after);
        self.write(pair.original, &merged)
    }

    /// Makes memory that this process, the program and the device all have.
    fn map_ring(&self) -> crate::code::Result<(MmapRaw, u64)> {
        const PORTABLE_AND_MAPPED: u64 = 3;
        let register =
            |at| self.driver.run("cuMemHostRegister_v2", &[at, RING_SIZE as u64, PORTABLE_AND_MAPPED]).map(|()| at);
        let file = memory_file(RING_SIZE as u64)?;
        Ok((MmapRaw::map_raw(&file)?, self.driver.call.map_file(&file, None, register)??))
    }

    fn start(&self, function: u64, Launch { grid, block, shared }: Launch, parameters: &[u8]) -> crate::code::Result {
        const MAX_DYNAMIC_SHARED: u64 = 8;
        let Driver { call, .. } = self.driver;
        if shared > 0 {
            self.driver.run("cuFuncSetAttribute", &[function, MAX_DYNAMIC_SHARED, shared.into()])?;
        }
        call.lend(parameters, |buffer| {
            // CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE and CU_LAUNCH_PARAM_END, and then the size.
            let options = [1, buffer, 2, call.scratch + 40, 0, parameters.len() as u64];
            call.memory.write(call.scratch, options.map(u64::to_le_bytes).as_flattened())?;
            let rest = [shared.into(), 0, 0, if parameters.is_empty() { 0 } else { call.scratch }];
            let arguments = [&[function], &grid.map(u64::from)[..], &block.map(u64::from), &rest].concat();
            Ok(self.driver.run("cuLaunchKernel", &arguments))
        })?
    }
}

impl Device for Remote<'_> {
    fn name(&self) -> String {
        format!("the GPU ({})", self.gpu)
    }

    fn arch(&self) -> Option<Arch> {
        Some(self.gpu)
    }

    fn allocate(&mut self, size: usize) -> Result<u64> {
        let allocated = self.idle()?.get("cuMemAlloc_v2", &[OUT, size.max(1) as u64]);
        allocated.map(|[address]| address).map_err(failed("allocate memory"))
    }

    fn free(&mut self, address: u64) -> Result<()> {
        self.idle()?.run("cuMemFree_v2", &[address]).map_err(failed("free memory"))
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        let driver = self.idle()?;
        let copied =
            driver.call.lend(bytes, |from| Ok(driver.run("cuMemcpyHtoD_v2", &[address, from, bytes.len() as u64])));
        copied.map_err(Code::from).and_then(|copied| copied).map_err(failed("copy to the GPU"))
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        let (driver @ Driver { call, .. }, size) = (self.idle()?, bytes.len() as u64);
        let mut copy = || {
            let to = call.map(size)?;
            let copied = driver.run("cuMemcpyDtoH_v2", &[to, address, size]);
            call.memory.read_into(to, bytes).and(call.unmap(to, size))?;
            copied
        };
        copy().map_err(failed("copy from the GPU"))
    }

    fn load(&mut self, image: &[u8]) -> Result<ModuleId> {
        let [handle] = self.idle()?.get_with("cuModuleLoadData", &[OUT], image).map_err(failed("load the module"))?;
        self.twins.modules.push((handle, None));
        Ok(ModuleId(self.twins.modules.len() - 1))
    }

    fn variable(&self, module: ModuleId, name: &str) -> Result<(u64, usize)> {
        let found = self.driver.get_with("cuModuleGetGlobal_v2", &[OUT, OUT, self.handle(module)?], name.as_bytes());
        found.map(|[address, size]| (address, size as usize)).map_err(failed("find the variable"))
    }

    #[allow(unsafe_code)]
    fn ring(&mut self) -> Result<Ring> {
        let (driver, failed) = (self.idle()?, failed("map the host's memory"));
        let on_device = |address| driver.get("cuMemHostGetDevicePointer_v2", &[OUT, address, 0]);
        // The driver forgets the memory when the context ends that registered it.
        let known = self.twins.ring.take().filter(|(_, address)| on_device(*address).is_ok());
        let ring = known.map_or_else(|| self.map_ring(), Ok).map_err(&failed)?;
        let (map, address) = self.twins.ring.insert(ring);
        // SAFETY: the map starts at a page, is used for nothing else, and outlives this device, which borrows it.
        on_device(*address).map(|[address]| unsafe { Ring::new(address, map.as_mut_ptr()) }).map_err(failed)
    }

    fn launch(&mut self, module: ModuleId, kernel: &str, launch: Launch, parameters: &[u8]) -> Result<Duration> {
        let found = self.idle()?.get_with("cuModuleGetFunction", &[OUT, self.handle(module)?], kernel.as_bytes());
        let ([function], mut copies) = (found.map_err(failed("find the kernel"))?, Vec::new());
        for pair in self.pairs(module) {
            let value = self.contents(pair.original, pair.size)?;
            self.write(pair.twin, &value)?;
            copies.push((pair, value));
        }
        let start = Instant::now();
        self.start(function, launch, parameters).map_err(failed("launch the kernel"))?;
        let fault = |code| Error::GpuFault { kernel: kernel.to_owned(), cause: name_of(code) };
        self.driver.run("cuCtxSynchronize", &[]).map_err(fault)?;
        let time = start.elapsed();
        copies.into_iter().try_for_each(|(pair, before)| self.give_back(pair, &before)).map(|()| time)
    }
}
