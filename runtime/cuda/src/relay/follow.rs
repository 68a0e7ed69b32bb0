//! Tells a watcher of the buffers, copies and launches that go to the driver.

use std::collections::HashMap;
use std::sync::{Arc, MutexGuard};

use recubin_attach::Reply;

use super::driver::OUT;
use super::remote::{Home, Remote, Twins};
use super::{Calls, Request};
use crate::code::{Code, Result};
use crate::launch::Order;
use crate::table::is_per_thread;
use crate::{Buffer, BufferKind, Launching, Module, Transfer, Watcher, lock};

pub struct Following {
    watcher: Box<dyn Watcher>,
    /// By the handle of a module or a library.
    modules: HashMap<u64, Loaded>,
    /// The library that each module of a library stands for.
    aliases: HashMap<u64, u64>,
    /// The module and the name of each function and kernel.
    functions: HashMap<u64, (u64, String)>,
    twins: Twins,
}

struct Loaded {
    image: Vec<u8>,
    is_library: bool,
    /// For each context that has launched one of its kernels.
    opened: HashMap<u64, Option<Arc<Module>>>,
}

pub const CALLS: Calls = &[
    ("cuModuleGetFunction cuLibraryGetKernel", |r| {
        r.follow(|following, [_, module, name, _], function| {
            let module = following.aliases.get(&module).copied().unwrap_or(module);
            following.functions.insert(function?, (module, r.call.memory.text(name)?));
            Ok(())
        })
    }),
    ("cuKernelGetFunction", |r| {
        r.follow(|following, [_, kernel, ..], function| {
            let known = following.functions.get(&kernel).cloned();
            following.functions.extend(Some(function?).zip(known));
            Ok(())
        })
    }),
    ("cuLibraryGetModule", |r| {
        r.follow(|following, [_, library, ..], it| {
            following.aliases.extend([(it?, library)]);
            Ok(())
        })
    }),
    ("cuModuleUnload cuLibraryUnload", |r| {
        r.follow(|following, [module, ..], _| {
            following.modules.remove(&module);
            following.aliases.retain(|_, library| *library != module);
            following.functions.retain(|_, (owner, _)| *owner != module);
            Ok(())
        })
    }),
    ("cuModuleGetGlobal_v2 cuLibraryGetGlobal cuLibraryGetManaged", |r| {
        r.follow(|following, [_, size, _, name], address| {
            let ([size], kind) = (r.call.memory.words(size)?, BufferKind::Variable(r.call.memory.text(name)?));
            following.watcher.allocated(Buffer { address: address?, size, kind });
            Ok(())
        })
    }),
    ("cuMemAlloc_v2 cuMemAllocAsync cuMemAllocFromPoolAsync", |r| r.allocate(BufferKind::Device)),
    ("cuMemAllocManaged", |r| r.allocate(BufferKind::Managed)),
    ("cuMemAllocHost_v2 cuMemHostAlloc", |r| r.allocate(BufferKind::Pinned)),
    ("cuMemAllocPitch_v2", |r| {
        r.follow(|following, [_, pitch, _, height], address| {
            let size = r.call.memory.words::<1>(pitch)?[0].saturating_mul(height);
            following.watcher.allocated(Buffer { address: address?, size, kind: BufferKind::Device });
            Ok(())
        })
    }),
    ("cuMemMap", |r| r.adopt(BufferKind::Device)),
    ("cuMemHostRegister_v2", |r| r.adopt(BufferKind::Pinned)),
    ("cuMemFree_v2 cuMemFreeAsync cuMemFreeHost cuMemUnmap cuMemHostUnregister", |r| {
        // Told first, since another thread may get the address as soon as the driver has it back.
        r.following()?.watcher.freed(r.call.arguments[0]);
        Ok(Reply::Forward(r.call.arguments))
    }),
    ("cuDevicePrimaryCtxReset cuDevicePrimaryCtxReset_v2@11000", |r| {
        r.follow(|following, _, _| {
            following.modules.values_mut().for_each(|module| module.opened.clear());
            following.twins = Twins::default();
            following.watcher.reset();
            Ok(())
        })
    }),
];

impl Following {
    pub fn new(watcher: Box<dyn Watcher>) -> Self {
        let (modules, aliases, functions, twins) = Default::default();
        Self { watcher, modules, aliases, functions, twins }
    }

    pub fn end(&mut self) {
        (self.modules, self.aliases, self.functions, self.twins) = Default::default();
        self.watcher.reset();
    }
}

impl Request<'_> {
    fn following(&self) -> Result<MutexGuard<'_, Following>> {
        self.process.following.as_ref().map(lock).ok_or(Code::NOT_SUPPORTED)
    }

    /// Makes the call. `note` gets its first arguments, and the word to which the very first points.
    fn follow(&self, note: impl FnOnce(&mut Following, [u64; 4], Result<u64>) -> Result) -> Result<Reply> {
        self.then(self.call.real, self.call.arguments, || {
            let out = self.call.memory.words(self.call.arguments[0]).map(|[word]| word).map_err(Code::from);
            note(&mut *self.following()?, self.call.first(), out)
        })
    }

    /// Makes the call, and tells the watcher if it succeeds.
    fn tell(&self, news: impl FnOnce(&mut dyn Watcher)) -> Result<Reply> {
        self.then(self.call.real, self.call.arguments, || self.following().map(|mut it| news(&mut *it.watcher)))
    }

    fn allocate(&self, kind: BufferKind) -> Result<Reply> {
        self.follow(|following, [_, size, ..], it| {
            following.watcher.allocated(Buffer { address: it?, size, kind });
            Ok(())
        })
    }

    fn adopt(&self, kind: BufferKind) -> Result<Reply> {
        let [address, size] = self.call.first();
        self.tell(|watcher| watcher.allocated(Buffer { address, size, kind }))
    }

    /// The call has loaded a module or a library from this image, or from its port.
    pub(super) fn loaded(&self, image: Vec<u8>) -> Result {
        let [handle] = self.call.memory.words(self.call.arguments[0])?;
        let loaded = Loaded { image, is_library: self.name.starts_with("cuLibrary"), opened: HashMap::new() };
        self.following()?.modules.insert(handle, loaded);
        Ok(())
    }

    pub(super) fn transfer(&self, transfer: &Transfer) -> Result<Reply> {
        self.tell(|watcher| watcher.transferred(transfer))
    }

    /// Why a launch must run as it is, if it must.
    fn obstacle(&self, order: &Order) -> Option<&'static str> {
        const PER_THREAD_STREAM: u64 = 2;
        let stream = if order.stream == 0 && is_per_thread(self.name) { PER_THREAD_STREAM } else { order.stream };
        if order.is_special {
            Some("it is a cooperative launch, or one in clusters")
        } else if self.driver.get("cuStreamIsCapturing", &[stream, OUT]) != Ok([0]) {
            Some("it is captured into a graph")
        } else {
            None
        }
    }

    pub(super) fn launch(&self, order: &Order) -> Result<Reply> {
        let (obstacle, gpu) = (self.obstacle(order), self.driver.gpu()?);
        let ([context], mut following) = (self.driver.get("cuCtxGetCurrent", &[OUT])?, self.following()?);
        let Following { watcher, modules, functions, twins, .. } = &mut *following;
        let known =
            functions.get(&order.function).and_then(|(handle, name)| Some((*handle, modules.get_mut(handle)?, name)));
        let Some((handle, Loaded { image, is_library, opened }, name)) = known else {
            watcher.missed(None, "its module was loaded through private interfaces, as runtimes before CUDA 12 do");
            return Err(Code::NOT_FOUND);
        };
        let module =
            opened.entry(context).or_insert_with(|| self.relay.tools.open(image, gpu).ok().map(Arc::new)).clone();
        let Some((module, kernel)) = module.as_ref().and_then(|module| Some((module, module.cubin.kernel(name)?)))
        else {
            watcher.missed(Some(name), "its module has no machine code that can be read");
            return Err(Code::NOT_FOUND);
        };
        let parameters = &order.parameters(kernel, self.call.memory)?;
        order.shape.check()?;
        let launching = Launching { module, kernel, shape: order.shape, parameters, obstacle };
        let home = Home { handle, is_library: *is_library, module };
        let Some(outcome) = watcher.take_over(&launching, &mut Remote::new(self.driver, gpu, home, twins)) else {
            drop(following);
            return self.tell(|watcher| watcher.ran(&launching, None));
        };
        // A fault stays with the context, so the program hears of it from the driver, as it would have.
        outcome.unwrap_or_else(|error| self.note(error.to_string()));
        Ok(Reply::Return(0))
    }
}
