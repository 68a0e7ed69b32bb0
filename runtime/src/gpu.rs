//! A GPU as a device. The border with the CUDA driver, which is loaded when it is first asked for.
#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::{ptr, time::Duration};

use cudarc::driver::sys::{self, CUdevice_attribute::*, CUfunction_attribute::*};
use cudarc::driver::{DriverError, result as driver};
use recubin_binary::{Arch, Cubin};

use crate::{Device, Error, Launch, ModuleId, Result, Ring, channel::RING_SIZE};

/// The shared memory, static and dynamic, that a kernel may have without asking.
const DEFAULT_SHARED: u32 = 48 << 10;

/// The first GPU that the driver shows, in its primary context. `CUDA_VISIBLE_DEVICES` picks another.
pub struct Gpu {
    device: sys::CUdevice,
    context: sys::CUcontext,
    name: String,
    arch: Arch,
    buffers: Vec<u64>,
    modules: Vec<sys::CUmodule>,
    events: Vec<sys::CUevent>,
    ring: *mut c_void,
}

fn failed(action: &'static str) -> impl Fn(DriverError) -> Error {
    move |error| Error::Driver { action, cause: format!("{:?}", error.0) }
}

fn c_name(name: &str) -> Result<CString> {
    CString::new(name).map_err(|_| Error::Usage(format!("nothing is named {name:?}")))
}

impl Gpu {
    /// Fails with [`Error::NoGpu`] on a machine without a driver or a GPU.
    pub fn open() -> Result<Self> {
        // SAFETY: this loads a library by the driver's name, which we trust as any CUDA program does.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::NoGpu("the CUDA driver is not installed".into()));
        }
        let device = driver::init()
            .and_then(|()| driver::device::get(0))
            .map_err(|error| Error::NoGpu(format!("{:?}", error.0)))?;
        let open = || {
            // SAFETY: the driver gave us the device.
            let number = |attribute| unsafe { driver::device::get_attribute(device, attribute) }.map(i32::unsigned_abs);
            let sm = 10 * number(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + number(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            let (name, arch) = (driver::device::get_name(device)?, Arch::new(sm));
            // SAFETY: the same.
            let context = unsafe { driver::primary_ctx::retain(device) }?;
            Ok(Self {
                device,
                context,
                name,
                arch,
                buffers: Vec::new(),
                modules: Vec::new(),
                events: Vec::new(),
                ring: ptr::null_mut(),
            })
        };
        open().map_err(failed("open the GPU"))
    }

    /// Makes a call in our context, which another device of this thread may have replaced.
    fn call<T>(&self, action: &'static str, call: impl FnOnce() -> Result<T, DriverError>) -> Result<T> {
        // SAFETY: we hold the context.
        unsafe { driver::ctx::set_current(self.context) }.and_then(|()| call()).map_err(failed(action))
    }

    fn module(&self, module: ModuleId) -> Result<sys::CUmodule> {
        self.modules.get(module.0).copied().ok_or_else(|| Error::Usage("there is no such module".into()))
    }
}

impl Device for Gpu {
    fn name(&self) -> String {
        format!("{} ({})", self.name, self.arch)
    }

    fn arch(&self) -> Option<Arch> {
        Some(self.arch)
    }

    fn allocate(&mut self, size: usize) -> Result<u64> {
        // SAFETY: the host never takes the result for a pointer.
        let address = self.call("allocate memory", || unsafe { driver::malloc_sync(size.max(1)) })?;
        self.buffers.push(address);
        Ok(address)
    }

    fn free(&mut self, address: u64) -> Result<()> {
        self.buffers.retain(|&other| other != address);
        // SAFETY: the driver checks the address, and no launch is under way.
        self.call("free memory", || unsafe { driver::free_sync(address) })
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the driver checks the range on the device.
        self.call("copy to the GPU", || unsafe { driver::memcpy_htod_sync(address, bytes) })
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: the driver checks the range on the device.
        self.call("copy from the GPU", || unsafe { driver::memcpy_dtoh_sync(bytes, address) })
    }

    fn load(&mut self, image: &[u8]) -> Result<ModuleId> {
        // The driver is given no size. It reads text up to a zero byte, and a cubin as far as its headers say.
        if std::str::from_utf8(image).is_err() || image.starts_with(b"\x7fELF") {
            Cubin::parse(image).map_err(|error| Error::Usage(format!("a GPU loads a cubin or PTX: {error}")))?;
        }
        let image = [image, &[0]].concat();
        // SAFETY: the image is whole, as just checked.
        self.modules
            .push(self.call("load the module", || unsafe { driver::module::load_data(image.as_ptr().cast()) })?);
        Ok(ModuleId(self.modules.len() - 1))
    }

    fn variable(&self, module: ModuleId, name: &str) -> Result<(u64, usize)> {
        let (module, name) = (self.module(module)?, c_name(name)?);
        // SAFETY: the module is loaded.
        self.call("find the variable", || unsafe { driver::module::get_global(module, name) })
    }

    fn ring(&mut self) -> Result<Ring> {
        if self.ring.is_null() {
            // SAFETY: the driver writes the pointer, which we free when we are dropped.
            let allocate = || unsafe { driver::malloc_host(RING_SIZE, sys::CU_MEMHOSTALLOC_DEVICEMAP) };
            self.ring = self.call("allocate memory on the host", allocate)?;
        }
        // SAFETY: the memory is mapped for the device, starts at a page, and lives as long as we do.
        self.call("map the host's memory", || unsafe {
            let mut address = 0;
            sys::cuMemHostGetDevicePointer_v2(&mut address, self.ring, 0).result()?;
            Ok(Ring::new(address, self.ring.cast()))
        })
    }

    fn launch(&mut self, module: ModuleId, kernel: &str, launch: Launch, parameters: &[u8]) -> Result<Duration> {
        launch.check()?;
        let (module, name) = (self.module(module)?, c_name(kernel)?);
        // SAFETY: the module is loaded.
        let function = self.call("find the kernel", || unsafe { driver::module::get_function(module, name) })?;
        while self.events.len() < 2 {
            self.events
                .push(self.call("make an event", || driver::event::create(sys::CUevent_flags::CU_EVENT_DEFAULT))?);
        }
        let (Launch { grid: [x, y, z], block: [a, b, c], shared }, stream) = (launch, driver::stream::null());
        let (start, end, mut size) = (self.events[0], self.events[1], parameters.len());
        // CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE and CU_LAUNCH_PARAM_END.
        let mut extra = [1, parameters.as_ptr() as usize, 2, &raw mut size as usize, 0].map(|word| word as *mut c_void);
        let extra = if parameters.is_empty() { ptr::null_mut() } else { extra.as_mut_ptr() };
        // SAFETY: the handles are live. The driver copies the parameters, whose size it knows, before it returns.
        self.call("launch the kernel", || unsafe {
            let fixed = driver::function::get_function_attribute(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
            if shared.saturating_add(fixed.unsigned_abs()) > DEFAULT_SHARED {
                let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                driver::function::set_function_attribute(function, limit, shared.cast_signed())?;
            }
            driver::event::record(start, stream)?;
            sys::cuLaunchKernel(function, x, y, z, a, b, c, shared, stream, ptr::null_mut(), extra).result()
        })?;
        // SAFETY: the handles are live. Waiting for the whole context also flushes what the kernel printed.
        let ran = unsafe { driver::event::record(end, stream) }.and_then(|()| driver::ctx::synchronize());
        ran.map_err(|error| Error::GpuFault {
            kernel: kernel.escape_debug().to_string(),
            cause: format!("{:?}", error.0),
        })?;
        // SAFETY: both events have happened.
        let milliseconds = self.call("time the kernel", || unsafe { driver::event::elapsed(start, end) })?;
        Ok(Duration::try_from_secs_f32(milliseconds / 1000.0).unwrap_or_default())
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // SAFETY: all of these are ours, and nothing uses them again. After a fault the calls fail, harmlessly.
        unsafe {
            _ = driver::ctx::set_current(self.context);
            self.buffers.iter().for_each(|&buffer| _ = driver::free_sync(buffer));
            self.events.iter().for_each(|&event| _ = driver::event::destroy(event));
            self.modules.iter().for_each(|&module| _ = driver::module::unload(module));
            if !self.ring.is_null() {
                _ = driver::free_host(self.ring);
            }
            _ = driver::primary_ctx::release(self.device);
        }
    }
}
