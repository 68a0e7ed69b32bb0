//! Answers what compiled code asks while it runs. A border with it.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, MutexGuard, PoisonError};
use std::time::Instant;

use recubin_llvm::host::abi::{
    Access, IMAGE_ACCESSES, LOCAL, PARAMETERS, PEER_STRIDE, PEERS, Request, SHARED, Site, Space, Window,
};

use super::block::Stop;
use super::grid::{Grid, Patience};
use super::texture::{self, Texels};
use super::{heap::Heap, memory::Extent, print};
use crate::FaultKind;

/// Tells a block when to give up.
pub struct Clock<'a> {
    patience: Patience,
    failed: &'a AtomicU64,
    block: u64,
    /// Most blocks end before their first tick, and so never read the time.
    since: Option<Instant>,
    ticks: u32,
}

impl<'a> Clock<'a> {
    pub fn new(patience: Patience, failed: &'a AtomicU64) -> Self {
        Self { patience, failed, block: 0, since: None, ticks: 0 }
    }

    pub fn start(&mut self, block: u64) {
        (self.block, self.since, self.ticks) = (block, None, 0);
    }

    pub fn block(&self) -> u64 {
        self.block
    }

    /// Fails with `None` if an earlier block has failed.
    pub fn tick(&mut self) -> Result<(), Option<FaultKind>> {
        self.ticks = self.ticks.saturating_add(1);
        let is_late = match self.patience {
            Patience::Time(limit) => self.since.get_or_insert_with(Instant::now).elapsed() > limit,
            Patience::Ticks(limit) => self.ticks > limit,
        };
        match (self.failed.load(Ordering::Relaxed) < self.block, is_late) {
            (true, _) => Err(None),
            (false, true) => Err(Some(FaultKind::Timeout)),
            (false, false) => Ok(()),
        }
    }
}

/// What one call to compiled code can reach.
pub struct Services<'a, 'g> {
    pub grid: &'g Grid<'g>,
    pub clock: &'a mut Clock<'g>,
    pub notes: &'a super::notes::Notes<'g>,
    pub windows: *mut Window,
    pub shared: *mut u8,
    pub local: *mut u8,
    /// The shared memory of each block of the cluster.
    pub peers: &'a [*mut u8],
    /// The arguments of an access to an image, and then its results.
    pub words: [u32; 8],
    /// The place of an assertion.
    pub place: String,
    /// Why the code was told to stop.
    pub stop: Option<Stop>,
}

/// # Safety
///
/// `host` must point to the [`Services`] of the call that is running, and `site` must be one of its kernel's.
pub unsafe extern "C" fn serve(host: *mut c_void, request: Request, site: u32, thread: u32, a: u64, b: u64) -> u64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    // SAFETY: the caller's promise.
    let services = unsafe { &mut *host.cast::<Services<'_, '_>>() };
    let mut found = services.grid.layout.sites[site as usize];
    let answer = match (request, found.access) {
        (Request::Resolve, Some(access)) => {
            services.resolve(site, Access { size: b, ..access }, thread, a).map_err(|mut kind| {
                if let Some(culprit) = services.culprit(site, thread, a).filter(|_| b > access.size) {
                    (found, kind) = culprit;
                }
                Some(kind)
            })
        }
        (Request::Stray, Some(access)) => Err(Some(fault(access, a))),
        (Request::Tick, _) => services.clock.tick().map(|()| 1),
        (Request::Print, _) => services.print(thread, a, b).map_err(Some),
        (Request::Allocate, _) => Ok(services.heap().allocate(a).unwrap_or(0) + 1),
        (Request::Free, _) => {
            (a == 0 || services.heap().free(a).is_some()).then_some(1).ok_or(Some(FaultKind::BadFree(a)))
        }
        (Request::Locate, _) => {
            services.place = format!("{}:{b}", services.text(thread, a));
            Ok(1)
        }
        (Request::Assert, _) => {
            Err(Some(FaultKind::Assertion(format!("{}: {}", services.place, services.text(thread, a)))))
        }
        (Request::Deliver | Request::Interrupt, _) => {
            services.notes.deliver(matches!(request, Request::Interrupt));
            Ok(1)
        }
        (Request::Clock, _) => Ok(EPOCH.elapsed().as_nanos() as u64 + 1),
        (Request::Handle, _) => services.handle(a).map_err(Some),
        (Request::PutWord, _) => {
            services.words[a as usize] = b as u32;
            Ok(1)
        }
        (Request::Image, _) => services.image(a as usize).map(|()| 1).map_err(Some),
        (Request::TakeWord, _) => Ok(1 << 32 | u64::from(services.words[a as usize])),
        (Request::Trap | Request::Resolve | Request::Stray, _) => Err(Some(FaultKind::Trap)),
    };
    answer.unwrap_or_else(|kind| {
        services.stop = Some(kind.map_or(Stop::Cancelled, |kind| Stop::Fault { kind, thread, origin: found.origin }));
        0
    })
}

fn fault(Access { size, alignment, writes, .. }: Access, address: u64) -> FaultKind {
    match address.is_multiple_of(alignment) {
        true => FaultKind::OutOfBounds { address, size, writes },
        false => FaultKind::Misaligned { address, size, writes },
    }
}

/// The window onto an extent for one kind of access.
fn window(extent: Extent, access: Access) -> Window {
    let count = extent.size.checked_sub(access.size).map_or(0, |last| last / access.alignment + 1);
    Window { start: extent.start, count, displacement: (extent.host as u64).wrapping_sub(extent.start) }
}

impl Services<'_, '_> {
    fn extent(&self, access: Access, thread: u32, address: u64) -> Option<Extent> {
        let Grid { layout, shared_size, parameters, settings, .. } = self.grid;
        let mut start = address >> 48 << 48;
        let (host, size) = match start {
            _ if access.space == Space::Global => return settings.memory.find(address, access),
            SHARED => (self.shared, *shared_size),
            PEERS => {
                start = address - address % PEER_STRIDE;
                (*self.peers.get(((start - PEERS) / PEER_STRIDE) as usize)?, *shared_size)
            }
            LOCAL => (self.local.wrapping_add(thread as usize * layout.frame_stride()), layout.frame_size),
            PARAMETERS if !access.writes => (parameters.as_ptr().cast_mut().cast(), size_of_val(*parameters)),
            _ => return settings.memory.find(address, access),
        };
        Some(Extent { start, size: size as u64, host })
    }

    fn locate(&self, access: Access, thread: u32, address: u64) -> Result<(Extent, *mut u8), FaultKind> {
        let extent = self.extent(access, thread, address).filter(|_| address.is_multiple_of(access.alignment));
        extent.and_then(|it| Some((it, it.locate(address, access.size)?))).ok_or(fault(access, address))
    }

    fn resolve(&mut self, site: u32, access: Access, thread: u32, address: u64) -> Result<u64, FaultKind> {
        if access.size == 0 {
            // A copy of nothing may have any address.
            return Ok(self.shared as u64);
        }
        let (extent, pointer) = self.locate(access, thread, address)?;
        // Each thread has a stack of its own, but they share the windows.
        if extent.start != LOCAL {
            // SAFETY: there is a window for each site, and the code that reads them is waiting for us.
            unsafe { self.windows.add(site as usize).write(window(extent, access)) };
        }
        Ok(pointer as u64)
    }

    /// The first access that fails among those of the span that `leader` checks at `start`.
    fn culprit(&self, leader: u32, thread: u32, start: u64) -> Option<(Site, FaultKind)> {
        self.grid.layout.sites.iter().find_map(|&site| {
            let span = site.span.filter(|span| span.leader == leader as usize)?;
            Some((site, self.locate(site.access?, thread, start.wrapping_add(span.offset)).err()?))
        })
    }

    fn heap(&self) -> MutexGuard<'_, Heap> {
        self.grid.settings.heap.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn byte(&self, thread: u32, address: u64) -> Result<u8, FaultKind> {
        let access = Access { space: Space::Any, size: 1, alignment: 1, writes: false, holds_floats: false };
        // SAFETY: the byte lies in an extent. Another core may write it meanwhile, as on a GPU.
        self.locate(access, thread, address).map(|(_, pointer)| unsafe { pointer.read_volatile() })
    }

    /// A string of the kernel's as part of one line, or nothing if it cannot be read.
    fn text(&self, thread: u32, address: u64) -> String {
        let text = print::string(address, &|address| self.byte(thread, address)).unwrap_or_default();
        text.to_string_lossy().replace(char::is_control, " ")
    }

    fn handle(&self, variable: u64) -> Result<u64, FaultKind> {
        let mut handle = [0; 4];
        self.read(variable, &mut handle)?;
        Ok(1 << 32 | u64::from(u32::from_le_bytes(handle)))
    }

    fn image(&mut self, number: usize) -> Result<(), FaultKind> {
        let ((op, shape), [handle, arguments @ ..]) = (IMAGE_ACCESSES[number], self.words);
        let image = self.grid.settings.images.get((handle as usize).wrapping_sub(1)).and_then(Option::as_ref);
        let results = texture::access(image.ok_or(FaultKind::NoImage(handle))?, op, shape, &arguments, self)?;
        self.words[..results.len()].copy_from_slice(&results);
        Ok(())
    }

    fn in_global(&self, address: u64, size: usize, writes: bool) -> Result<*mut u8, FaultKind> {
        let access = Access { space: Space::Global, size: size as u64, alignment: 1, writes, holds_floats: false };
        self.locate(access, 0, address).map(|(_, pointer)| pointer)
    }

    fn print(&mut self, thread: u32, format: u64, arguments: u64) -> Result<u64, FaultKind> {
        let (text, count) = print::format(format, arguments, &|address| self.byte(thread, address))?;
        let mut output = self.grid.settings.output.lock().unwrap_or_else(PoisonError::into_inner);
        // A kernel cannot learn that its output was lost.
        _ = output.write_all(&text).and_then(|()| output.flush());
        Ok(count + 1)
    }
}

impl Texels for Services<'_, '_> {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), FaultKind> {
        // SAFETY: the bytes lie in an extent, to which Rust holds no reference.
        self.in_global(address, bytes.len(), false).map(|from| unsafe { from.copy_to(bytes.as_mut_ptr(), bytes.len()) })
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), FaultKind> {
        // SAFETY: as for `read`.
        self.in_global(address, bytes.len(), true).map(|to| unsafe { to.copy_from(bytes.as_ptr(), bytes.len()) })
    }
}
