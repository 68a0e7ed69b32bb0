//! Launches, and what a program may ask or set about a kernel.

use std::sync::Arc;

use recubin_binary::Kernel;
use recubin_runtime::{Device, ModuleId};

use super::beside::Beside;
use super::properties::{RESIDENT_BLOCKS, RESIDENT_THREADS, SHARED};
use super::{Calls, Needs::*, Request};
use crate::code::{Code, Result, require};
use crate::launch::Order;
use crate::{Launching, Module};

/// The `CUfunction_attribute` that allows more shared memory.
const MAX_DYNAMIC_SHARED: u32 = 8;
const LAST_ATTRIBUTE: u32 = 15;

pub const CALLS: Calls = &[
    ("__cudaPushCallConfiguration", Nothing, |r| {
        let configuration = r.call.first();
        r.thread().configurations.push(configuration);
        Ok(())
    }),
    ("__cudaPopCallConfiguration", Nothing, |r| {
        let words = r.thread().configurations.pop().ok_or(Code::MISSING_CONFIGURATION)?.map(u64::to_le_bytes);
        let bytes = words.as_flattened();
        [0..12, 16..28, 32..40, 40..48]
            .into_iter()
            .enumerate()
            .try_for_each(|(argument, part)| r.put(argument, &bytes[part]))
    }),
    ("cuFuncGetAttribute cuKernelGetAttribute", Driver, |r| {
        require(r.int(1) <= LAST_ATTRIBUTE, Code::INVALID_VALUE)?;
        let value = r.kernel_attributes(r.word(2))?.get(r.int(1) as usize).copied();
        r.put_int(0, value.unwrap_or(0))
    }),
    ("cudaFuncGetAttributes", Context, |r| {
        let [threads, shared, constant, local, rest @ ..] = r.kernel_attributes(r.word(1))?;
        let mut ints = [&[shared, 0, constant, 0, local, 0, threads], &rest[..]].concat();
        ints.resize(if r.version() < 12000 { 14 } else { 36 }, 0);
        r.put(0, &ints.into_iter().flat_map(u32::to_le_bytes).collect::<Vec<_>>())
    }),
    ("cuFuncSetAttribute cudaFuncSetAttribute cudaKernelSetAttributeForDevice", Context, |r| {
        r.set_attribute(r.word(0), r.int(1), r.int(2))
    }),
    ("cuKernelSetAttribute", Driver, |r| r.set_attribute(r.word(2), r.int(0), r.int(1))),
    ("cuFuncGetName cuKernelGetName cudaFuncGetName", Driver, |r| {
        let name = r.string(&r.function(r.word(1))?.name.clone())?;
        r.put_word(0, name)
    }),
    ("cuFuncGetParamInfo cuKernelGetParamInfo cudaFuncGetParamInfo", Driver, |r| {
        let (module, number) = r.kernel(r.word(0))?;
        let parameter = module.cubin.kernels[number].parameters.get(r.word(1) as usize).ok_or(Code::INVALID_VALUE)?;
        r.put_word(2, parameter.offset.into()).and_then(|()| r.offer(3, &u64::from(parameter.size).to_le_bytes()))
    }),
    (
        "cuOccupancyMaxActiveBlocksPerMultiprocessor cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
        Context,
        occupancy,
    ),
    (
        "cudaOccupancyMaxActiveBlocksPerMultiprocessor cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
        Context,
        occupancy,
    ),
    ("cuOccupancyMaxPotentialBlockSize cuOccupancyMaxPotentialBlockSizeWithFlags", Context, best_block),
    // Hints, which a device is free to ignore.
    ("cuFuncSetCacheConfig cuKernelSetCacheConfig cudaFuncSetCacheConfig cuFuncLoad", Driver, known_function),
    ("cuFuncSetSharedMemConfig cudaFuncSetSharedMemConfig", Driver, known_function),
];

fn known_function(request: &mut Request<'_>) -> Result {
    request.function(request.word(0)).map(drop)
}

fn occupancy(request: &mut Request<'_>) -> Result {
    require(request.int(2) > 0, Code::INVALID_VALUE)?;
    let blocks = request.resident_blocks(request.word(1), request.int(2), request.word(3))?;
    request.put_int(0, blocks)
}

/// The largest size of a block with which the most threads are resident.
fn best_block(request: &mut Request<'_>) -> Result {
    let [_, _, function, shared_for, shared, limit] = request.call.first();
    let most = request.kernel_attributes(function)?[0].min(if limit as u32 == 0 { u32::MAX } else { limit as u32 });
    let mut best = (0, 0, 0);
    for threads in (32..most).step_by(32).chain([most]) {
        let shared = if shared_for == 0 { shared } else { request.call.invoke(shared_for, &[threads.into()])? };
        let blocks = request.resident_blocks(function, threads, shared)?;
        best = best.max((blocks * threads, threads, blocks));
    }
    request.put_int(0, best.2 * request.multiprocessors()).and_then(|()| request.put_int(1, best.1))
}

fn max_threads(kernel: &Kernel) -> u32 {
    kernel.required_threads.or(kernel.max_threads).map_or(1024, |size| size.into_iter().fold(1, u32::saturating_mul))
}

impl Request<'_> {
    /// A function's module, and its number there.
    fn kernel(&mut self, function: u64) -> Result<(Arc<Module>, usize)> {
        let (module, numbers) = self.open(self.function(function)?.module)?;
        let number =
            numbers.get(&self.function(function)?.name).ok_or(self.either(Code::NOT_FOUND, Code::INVALID_FUNCTION))?;
        Ok((module, *number))
    }

    /// The first values of `CUfunction_attribute`, in its order.
    fn kernel_attributes(&mut self, function: u64) -> Result<[u32; 10]> {
        let (module, number) = self.kernel(function)?;
        let (cubin, kernel) = (&module.cubin, &module.cubin.kernels[number]);
        let constant = cubin.bank(3).map_or(0, |bank| bank.bytes.len() as u32);
        let (threads, shared, code) = (max_threads(kernel).min(1024), kernel.shared_size, &kernel.code);
        let dynamic = self.function(function)?.shared_limit.unwrap_or(SHARED[0].saturating_sub(shared));
        let (ptx, binary) = (cubin.virtual_sm.map_or(cubin.arch.sm, u32::from), cubin.arch.sm);
        Ok([threads, shared, constant, code.stack.frame, code.registers, ptx, binary, 0, dynamic, u32::MAX])
    }

    fn set_attribute(&mut self, function: u64, attribute: u32, value: u32) -> Result {
        let [_, fixed, ..] = self.kernel_attributes(function)?;
        require((MAX_DYNAMIC_SHARED..=LAST_ATTRIBUTE).contains(&attribute), Code::INVALID_VALUE)?;
        if attribute == MAX_DYNAMIC_SHARED {
            require(value.saturating_add(fixed) <= SHARED[1], Code::INVALID_VALUE)?;
            self.state.modules.functions.entry(function).and_modify(|function| function.shared_limit = Some(value));
        }
        Ok(())
    }

    fn resident_blocks(&mut self, function: u64, threads: u32, dynamic: u64) -> Result<u32> {
        let [most, fixed, ..] = self.kernel_attributes(function)?;
        if threads > most || threads == 0 {
            return Ok(0);
        }
        let by_memory = u64::from(SHARED[1]) / dynamic.saturating_add(fixed.into()).max(1);
        Ok((RESIDENT_THREADS / threads.next_multiple_of(32)).min(RESIDENT_BLOCKS).min(by_memory as u32))
    }

    /// The module on the device that has a kernel's code.
    fn code(&mut self, handle: u64, module: &Module, number: usize) -> Result<ModuleId> {
        if let Some(&known) = self.entry(handle)?.kernels.get(&number) {
            return known;
        }
        let (home, kernel) = (self.home(handle)?, &module.cubin.kernels[number]);
        let lifted = self.stand_in.tools.lift(module, Some(kernel));
        let loaded = lifted.and_then(|ir| self.state.cpu.load_beside(&ir, home).map_err(|error| error.to_string()));
        let loaded = loaded.map_err(|cause| self.cannot_run(kernel, &cause));
        self.entry(handle)?.kernels.insert(number, loaded);
        loaded
    }

    fn cannot_run(&self, kernel: &Kernel, cause: &str) -> Code {
        self.note(format!("cannot run {}: {cause}", kernel.name.escape_debug()));
        Code::NO_BINARY
    }

    pub fn launch(&mut self, order: &Order) -> Result {
        let (module, number) = self.kernel(order.function)?;
        let (handle, kernel, shape) =
            (self.function(order.function)?.module, &module.cubin.kernels[number], order.shape);
        let [most, .., dynamic, _] = self.kernel_attributes(order.function)?;
        self.stream(order.stream)?;
        shape.check().map_err(|_| self.either(Code::INVALID_VALUE, Code::INVALID_CONFIGURATION))?;
        let fits =
            shape.block.iter().product::<u32>() <= most && kernel.required_threads.is_none_or(|it| it == shape.block);
        require(fits && shape.shared <= dynamic, Code::INVALID_VALUE)?;
        let parameters = &order.parameters(kernel, self.call.memory)?;
        // After a fault a GPU runs nothing more, though the program has yet to hear of it.
        if self.state.fault.is_some() {
            return Ok(());
        }
        let (home, launching) =
            (self.home(handle)?, Launching { module: &module, kernel, shape, parameters, obstacle: None });
        let mut device = Beside { cpu: &mut self.state.cpu, home };
        let outcome = match self.state.watcher.as_mut().and_then(|watcher| watcher.take_over(&launching, &mut device)) {
            Some(outcome) => outcome,
            None => {
                let code = self.code(handle, &module, number)?;
                let outcome = self.state.cpu.launch(code, &kernel.name, shape, parameters);
                self.state.tell(|watcher| watcher.ran(&launching, outcome.as_ref().ok().copied()));
                outcome.map(drop)
            }
        };
        let Err(error) = outcome else { return Ok(()) };
        let fault = Code::of_fault(&error).ok_or_else(|| self.cannot_run(kernel, &error.to_string()))?;
        self.note(error.to_string());
        self.state.fault = Some((fault, false));
        Ok(())
    }
}
