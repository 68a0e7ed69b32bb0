//! Follows one process: its buffers and who wrote each of them last, for the journal and for its checker.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use recubin::Device;
use recubin::instrument::{Checker, check};
use recubin_cuda::{Area, Buffer, BufferKind, ByKernel, Launching, Transfer, Watcher};

use super::instruments::{Instruments, Twins};
use super::journal::{Direction, Event, EventKind, HOST};
use super::lock;
use super::tools::{Usage, Workshop};

pub struct Follower {
    workshop: Arc<Workshop>,
    process: u32,
    buffers: BTreeMap<u64, Known>,
    usages: ByKernel<Vec<Usage>>,
    twins: Twins,
    checker: Option<Arc<Mutex<Checker>>>,
}

struct Known {
    buffer: Buffer,
    name: String,
    /// The kernel that wrote it last, or the host.
    writer: Option<String>,
}

/// The buffers that a launch read and wrote, by their addresses.
#[derive(Default)]
struct Touched {
    reads: BTreeSet<u64>,
    writes: BTreeSet<u64>,
}

impl Follower {
    pub fn new(workshop: Arc<Workshop>, process: u32) -> Self {
        let (checker, (buffers, usages, twins)) =
            (workshop.instruments.as_ref().and_then(Instruments::new_checker), Default::default());
        Self { workshop, process, buffers, usages, twins, checker }
    }

    fn tell(&self, news: impl FnOnce(&mut Checker)) {
        if let Some(checker) = &self.checker {
            news(&mut lock(checker));
        }
    }

    /// The start of the buffer that holds an address.
    fn find(&self, address: u64) -> Option<u64> {
        let (&start, known) = self.buffers.range(..=address).next_back()?;
        (address - start < known.buffer.size).then_some(start)
    }

    /// The same for memory that is not the host's.
    fn on_device(&self, area: &Area) -> Option<u64> {
        self.find(area.address).filter(|start| self.buffers[start].buffer.kind != BufferKind::Pinned)
    }

    /// `reader` has read some buffers, and the others now hold what `writer` made.
    fn record(&mut self, kind: EventKind, touched: &Touched, reader: Option<&str>, writer: Option<&str>) {
        let mut journal = lock(&self.workshop.journal);
        for known in touched.reads.iter().map(|start| &self.buffers[start]) {
            if let Some((from, to)) = known.writer.as_deref().zip(reader) {
                journal.flow(from, to, &known.name);
            }
        }
        let names = |starts: &BTreeSet<u64>| starts.iter().map(|start| self.buffers[start].name.clone()).collect();
        journal.add(Event {
            process: self.process,
            kind,
            reads: names(&touched.reads),
            writes: names(&touched.writes),
        });
        for &start in &touched.writes {
            self.buffers.entry(start).and_modify(|known| known.writer = writer.map(str::to_owned));
        }
    }

    /// What a launch may touch of the buffers that its arguments point into.
    fn pointed_at(&mut self, launch @ &Launching { module, kernel, parameters, .. }: &Launching<'_>) -> Touched {
        let (usages, mut touched) =
            (self.usages.get(launch, || self.workshop.usages(module, kernel)).clone(), Touched::default());
        for (parameter, usage) in kernel.parameters.iter().zip(usages) {
            let words = parameters[parameter.offset as usize..][..parameter.size as usize].as_chunks().0;
            for start in words.iter().filter_map(|&word| self.find(u64::from_le_bytes(word))) {
                touched.reads.extend(usage.reads.then_some(start));
                touched.writes.extend(usage.writes.then_some(start));
            }
        }
        touched
    }

    fn launched(&mut self, launch: &Launching<'_>, touched: &Touched, instrumented: bool, time: Option<Duration>) {
        let (name, recubin::Launch { grid, block, shared }) = (&launch.kernel.name, launch.shape);
        let seconds = time.map(|time| time.as_secs_f64());
        let kind = EventKind::Launch { kernel: name.clone(), grid, block, shared, instrumented, seconds };
        self.record(kind, touched, Some(name), Some(name));
    }

    /// A kernel that was not checked may have written these.
    fn give_up_on<'a>(&self, starts: impl IntoIterator<Item = &'a u64>) {
        self.tell(|checker| {
            starts.into_iter().for_each(|start| checker.written(*start, self.buffers[start].buffer.size))
        });
    }
}

impl Watcher for Follower {
    fn allocated(&mut self, buffer: Buffer) {
        // A program may ask for a variable's address many times.
        if self.buffers.get(&buffer.address).is_some_and(|known| known.buffer == buffer) {
            return;
        }
        let name = if let BufferKind::Variable(name) = &buffer.kind {
            name.clone()
        } else {
            let count = &mut lock(&self.workshop.journal).buffers;
            *count += 1;
            format!("buffer {count}")
        };
        self.freed(buffer.address);
        self.tell(|checker| {
            checker.allocated(check::Buffer::new(buffer.address, buffer.size, &name));
            checker.written(buffer.address, if buffer.kind == BufferKind::Device { 0 } else { buffer.size });
        });
        let writer = matches!(buffer.kind, BufferKind::Managed | BufferKind::Pinned).then(|| HOST.to_owned());
        self.buffers.insert(buffer.address, Known { buffer, name, writer });
    }

    fn freed(&mut self, address: u64) {
        if self.buffers.remove(&address).is_some() {
            self.tell(|checker| checker.freed(address));
        }
    }

    fn transferred(&mut self, transfer: &Transfer) {
        let (to, from) = (self.on_device(&transfer.to), transfer.source().map(|area| self.on_device(area)));
        let direction = match (from, to) {
            (None, _) => Direction::Fill,
            (Some(None), Some(_)) => Direction::HostToDevice,
            (Some(None), None) => Direction::HostToHost,
            (Some(Some(_)), None) => Direction::DeviceToHost,
            (Some(Some(_)), Some(_)) => Direction::DeviceToDevice,
        };
        self.tell(|checker| {
            for (row, source) in transfer.rows().take_while(|_| to.is_some()) {
                match source.filter(|_| direction == Direction::DeviceToDevice) {
                    Some(source) => checker.copied(row, source, transfer.size[0]),
                    None => checker.written(row, transfer.size[0]),
                }
            }
        });
        // A copy on the device passes on what its source held.
        let writer = from.flatten().map_or(Some(HOST.to_owned()), |from| self.buffers[&from].writer.clone());
        let touched = Touched { reads: from.flatten().into_iter().collect(), writes: to.into_iter().collect() };
        let kind = EventKind::Copy { direction, bytes: transfer.bytes() };
        self.record(kind, &touched, to.is_none().then_some(HOST), writer.as_deref());
    }

    fn take_over(&mut self, launch: &Launching<'_>, device: &mut dyn Device) -> Option<recubin::runtime::Result<()>> {
        let (workshop, name) = (self.workshop.clone(), &launch.kernel.name);
        let instruments =
            workshop.instruments.as_ref().filter(|it| it.wants(name, lock(&workshop.journal).kernel(name)))?;
        let mut checker = self.checker.as_deref().map(lock);
        let outcome = instruments.launch(&workshop, &mut self.twins, checker.as_deref_mut(), launch, device);
        let outcome =
            outcome.map_err(|reason| lock(&workshop.journal).kernel(name).not_instrumented = Some(reason)).ok()?;
        let ours = |starts: &[u64]| starts.iter().copied().filter(|start| self.buffers.contains_key(start)).collect();
        let last = checker.as_deref().and_then(Checker::last_launch);
        let recorded = last.map(|last| Touched { reads: ours(&last.reads), writes: ours(&last.writes) });
        drop(checker);
        let touched = recorded.unwrap_or_else(|| self.pointed_at(launch));
        self.launched(launch, &touched, true, None);
        Some(outcome)
    }

    fn ran(&mut self, launch: &Launching<'_>, time: Option<Duration>) {
        let touched = self.pointed_at(launch);
        self.give_up_on(&touched.writes);
        self.launched(launch, &touched, false, time);
    }

    fn missed(&mut self, kernel: Option<&str>, reason: &str) {
        self.give_up_on(self.buffers.keys());
        let mut journal = lock(&self.workshop.journal);
        let totals = journal.kernel(kernel.unwrap_or("(unknown)"));
        (totals.launches, totals.not_instrumented) = (totals.launches + 1, Some(reason.to_owned()));
    }

    fn reset(&mut self) {
        self.tell(|checker| self.buffers.keys().for_each(|&address| checker.freed(address)));
        (self.buffers, self.usages, self.twins) = Default::default();
    }
}
