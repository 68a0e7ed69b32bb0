//! Follows one process for the journal: its buffers, and who wrote each of them last.

use std::collections::{BTreeMap, BTreeSet};
use std::{sync::Arc, time::Duration};

use recubin::Device;
use recubin_cuda::{Area, Buffer, BufferKind, Launching, Transfer, Watcher};

use super::journal::{Direction, Event, EventKind, HOST};
use super::{lock, tools::Workshop};

pub struct Follower {
    workshop: Arc<Workshop>,
    process: u32,
    buffers: BTreeMap<u64, Known>,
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
        Self { workshop, process, buffers: BTreeMap::new() }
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

    /// A launch that was not recorded counts as reading and writing each buffer that its arguments point into.
    fn pointed_at(&self, launch: &Launching<'_>) -> Touched {
        let words = launch.parameters.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        let buffers: BTreeSet<_> = words.filter_map(|word| self.find(word)).collect();
        Touched { reads: buffers.clone(), writes: buffers }
    }

    fn launched(&mut self, launch: &Launching<'_>, touched: &Touched, instrumented: bool, time: Option<Duration>) {
        let (name, recubin::Launch { grid, block, shared }) = (&launch.kernel.name, launch.shape);
        let seconds = time.map(|time| time.as_secs_f64());
        let kind = EventKind::Launch { kernel: name.clone(), grid, block, shared, instrumented, seconds };
        self.record(kind, touched, Some(name), Some(name));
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
        let writer = matches!(buffer.kind, BufferKind::Managed | BufferKind::Pinned).then(|| HOST.to_owned());
        self.buffers.insert(buffer.address, Known { buffer, name, writer });
    }

    fn freed(&mut self, address: u64) {
        self.buffers.remove(&address);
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
        // A copy on the device passes on what its source held.
        let writer = from.flatten().map_or(Some(HOST.to_owned()), |from| self.buffers[&from].writer.clone());
        let touched = Touched { reads: from.flatten().into_iter().collect(), writes: to.into_iter().collect() };
        let kind = EventKind::Copy { direction, bytes: transfer.bytes() };
        self.record(kind, &touched, to.is_none().then_some(HOST), writer.as_deref());
    }

    fn take_over(&mut self, _: &Launching<'_>, _: &mut dyn Device) -> Option<recubin::runtime::Result<()>> {
        None
    }

    fn ran(&mut self, launch: &Launching<'_>, time: Option<Duration>) {
        self.launched(launch, &self.pointed_at(launch), false, time);
    }

    fn missed(&mut self, kernel: Option<&str>, reason: &str) {
        let mut journal = lock(&self.workshop.journal);
        let totals = journal.kernel(kernel.unwrap_or("(unknown)"));
        (totals.launches, totals.not_instrumented) = (totals.launches + 1, Some(reason.to_owned()));
    }

    fn reset(&mut self) {
        self.buffers.clear();
    }
}
