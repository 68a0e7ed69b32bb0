//! Initialisation, the choice of the device, contexts and their settings.

use std::collections::HashMap;

use super::{Calls, LIBRARIES, Needs::*, Request};
use crate::code::{Code, Result, require};

const PRIMARY: u64 = 1 << 47;
const HEAP_LIMIT: u32 = 2;
/// The stack, the buffer of `printf` and the heap of `malloc`.
const LIMITS: [u64; 3] = [1 << 10, 1 << 20, 8 << 20];

#[derive(Default)]
pub struct Contexts {
    pub is_initialised: bool,
    /// Those that are alive, with their flags.
    live: HashMap<u64, u32>,
    /// How often the primary context is retained through the driver, and whether the runtime holds it.
    retained: (u32, bool),
    primary_flags: u32,
    limits: HashMap<u32, u64>,
}

pub const CALLS: Calls = &[
    ("cuInit", Nothing, |r| {
        require(r.int(0) == 0, Code::INVALID_VALUE).map(|()| r.state.contexts.is_initialised = true)
    }),
    ("cuDriverGetVersion cudaDriverGetVersion", Nothing, |r| r.put_int(0, LIBRARIES[0].2)),
    ("cudaRuntimeGetVersion", Nothing, |r| r.put_int(0, r.version())),
    ("cuDeviceGetCount cudaGetDeviceCount", Driver, |r| r.put_int(0, 1)),
    ("cuDeviceGet", Driver, |r| r.device(1).and_then(|()| r.put_int(0, 0))),
    ("cudaSetDevice cudaInitDevice", Driver, |r| r.device(0)),
    ("cudaGetDevice cudaChooseDevice cuDeviceCanAccessPeer cudaDeviceCanAccessPeer", Driver, |r| r.put_int(0, 0)),
    ("cuCtxGetDevice cuCtxGetDevice_v2@13000", Context, |r| r.put_int(0, 0)),
    ("cuDevicePrimaryCtxRetain", Driver, |r| {
        r.device(1)?;
        r.state.contexts.retained.0 += 1;
        r.state.contexts.live.insert(PRIMARY, r.state.contexts.primary_flags);
        r.put_word(0, PRIMARY)
    }),
    ("cuDevicePrimaryCtxRelease cuDevicePrimaryCtxRelease_v2@11000", Driver, |r| {
        r.device(0)?;
        let (count, _) = &mut r.state.contexts.retained;
        *count = count.checked_sub(1).ok_or(Code::INVALID_CONTEXT)?;
        if r.state.contexts.retained == (0, false) { r.destroy(PRIMARY) } else { Ok(()) }
    }),
    ("cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2@11000", Driver, |r| r.device(0).map(|()| r.reset())),
    ("cudaDeviceReset cudaThreadExit", Driver, |r| {
        r.reset();
        Ok(())
    }),
    ("cuDevicePrimaryCtxSetFlags cuDevicePrimaryCtxSetFlags_v2@11000", Driver, |r| {
        r.device(0).map(|()| r.state.contexts.primary_flags = r.int(1))
    }),
    ("cudaSetDeviceFlags", Driver, |r| {
        r.state.contexts.primary_flags = r.int(0);
        Ok(())
    }),
    ("cudaGetDeviceFlags", Driver, |r| r.put_int(0, r.state.contexts.primary_flags)),
    ("cuDevicePrimaryCtxGetState", Driver, |r| {
        r.device(0)?;
        r.put_int(1, r.state.contexts.primary_flags)?;
        r.put_int(2, r.state.contexts.live.contains_key(&PRIMARY).into())
    }),
    ("cuCtxCreate_v2", Driver, |r| r.create(1)),
    ("cuCtxCreate_v3@11040", Driver, |r| r.create(3)),
    ("cuCtxCreate_v4@12050", Driver, |r| r.create(2)),
    ("cuCtxDestroy_v2", Driver, |r| {
        let context = r.word(0);
        r.destroy(context)?;
        r.thread().contexts.pop_if(|current| *current == context);
        Ok(())
    }),
    ("cuCtxPushCurrent_v2", Driver, |r| r.context(r.word(0)).map(|context| r.thread().contexts.push(context))),
    ("cuCtxPopCurrent_v2", Driver, |r| {
        let context = r.thread().contexts.pop().ok_or(Code::INVALID_CONTEXT)?;
        r.offer(0, &context.to_le_bytes())
    }),
    ("cuCtxSetCurrent", Driver, |r| {
        let context = (r.word(0) != 0).then(|| r.context(r.word(0))).transpose()?;
        r.thread().contexts.pop();
        r.thread().contexts.extend(context);
        Ok(())
    }),
    ("cuCtxGetCurrent", Driver, |r| {
        let current = r.thread().contexts.last().copied();
        r.put_word(0, current.unwrap_or(0))
    }),
    ("cuCtxGetFlags", Context, |r| r.current_context().and_then(|it| r.put_int(0, r.state.contexts.live[&it]))),
    ("cuCtxGetApiVersion", Context, |r| r.put_int(1, 3020)),
    ("cuCtxGetId", Context, |r| {
        let context = if r.word(0) == 0 { r.current_context() } else { r.context(r.word(0)) }?;
        r.put_word(1, context)
    }),
    ("cuCtxSynchronize cuCtxSynchronize_v2@13000 cudaDeviceSynchronize cudaThreadSynchronize", Idle, |_| Ok(())),
    ("cuCtxGetLimit cudaDeviceGetLimit cudaThreadGetLimit", Context, |r| {
        let limit = r.state.contexts.limits.get(&r.int(1)).or(LIMITS.get(r.int(1) as usize));
        r.put_word(0, *limit.ok_or(Code::UNSUPPORTED_LIMIT)?)
    }),
    ("cuCtxSetLimit cudaDeviceSetLimit cudaThreadSetLimit", Context, |r| {
        let (limit, value) = (r.int(0), r.word(1));
        require(limit < HEAP_LIMIT || limit == HEAP_LIMIT && value <= LIMITS[2], Code::UNSUPPORTED_LIMIT)?;
        r.state.contexts.limits.insert(limit, value);
        Ok(())
    }),
    ("cuCtxGetCacheConfig cudaDeviceGetCacheConfig", Context, |r| r.put_int(0, 0)),
    // Hints, which a device is free to ignore.
    (
        "cuCtxSetCacheConfig cudaDeviceSetCacheConfig cuCtxSetSharedMemConfig cudaDeviceSetSharedMemConfig",
        Context,
        |_| Ok(()),
    ),
    ("cuProfilerStart cuProfilerStop cudaProfilerStart cudaProfilerStop", Context, |_| Ok(())),
];

impl Request<'_> {
    /// Fails unless an argument is the one device.
    pub fn device(&self, argument: usize) -> Result {
        require(self.int(argument) == 0, Code::INVALID_DEVICE)
    }

    fn context(&self, handle: u64) -> Result<u64> {
        require(self.state.contexts.live.contains_key(&handle), Code::INVALID_CONTEXT).map(|()| handle)
    }

    pub fn current_context(&mut self) -> Result<u64> {
        let current = self.thread().contexts.last().copied();
        self.context(current.ok_or(Code::INVALID_CONTEXT)?)
    }

    /// Makes the primary context current on a thread that has none.
    pub fn use_primary_context(&mut self) {
        if self.thread().contexts.last().is_none_or(|&current| current == PRIMARY) {
            self.thread().contexts.pop();
            self.thread().contexts.push(PRIMARY);
            self.state.contexts.retained.1 = true;
            self.state.contexts.live.insert(PRIMARY, self.state.contexts.primary_flags);
        }
    }

    /// The device follows the flags among the arguments.
    fn create(&mut self, flags: usize) -> Result {
        self.device(flags + 1)?;
        let context = self.state.new_handle();
        self.put_word(0, context)?;
        self.state.contexts.live.insert(context, self.int(flags));
        self.thread().contexts.push(context);
        Ok(())
    }

    /// What a context has allocated goes with the last of them.
    fn destroy(&mut self, context: u64) -> Result {
        self.state.contexts.live.remove(&context).ok_or(Code::INVALID_CONTEXT)?;
        self.deliver_output();
        if self.state.contexts.live.is_empty() {
            self.reset();
        }
        Ok(())
    }

    fn reset(&mut self) {
        self.deliver_output();
        self.unmap_all();
        self.state.reset(self.stand_in);
    }
}
