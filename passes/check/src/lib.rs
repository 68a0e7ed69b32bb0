//! The checker: records what kernels do to memory, finds the errors in that, and traces values back.
//!
//! A [`Checker`] is told of buffers and copies, and launches kernels that have its probes. Their events pass through
//! `analysis` as they come, and into a file if one is wanted. A [`Record`] reads that file: it gives the same [`Report`],
//! answers where a value came from, and makes the viewer's page.

mod analysis;
mod conveyor;
mod event;
mod excerpt;
mod expression;
mod findings;
mod inspection;
mod launch;
mod memory;
mod order;
mod page;
mod record;
mod report;
mod shadow;
mod why;

use std::fs::File;
use std::io::{BufReader, Seek, Write};

use recubin_probe::marks::Class;
use recubin_probe::{Flavour, Instrumented, Observation, Probe, Probes};
use recubin_runtime::{Device, Fault, FaultKind, Launch, Message};

use self::analysis::Analysis;
pub use self::event::{Buffer, Element};
use self::event::{INSPECTED, Kernel, Note, Stop};
pub use self::inspection::Inspection;
use self::record::{Follower, Writer};
pub use self::report::{Finding, Instruction, Kind, Launched, Report, Thread, Watch};

/// The elements of a buffer that the viewer shows.
const SHOWN_ELEMENTS: u64 = 1 << 16;
/// With a heap, an address this far past a buffer may be the heap's.
const HEAP_MARGIN: u64 = 4096;

/// The result of a request to the checker.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the checker failed. What is wrong with a kernel is a [`Finding`] instead.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request makes no sense.
    #[error("{0}")]
    Usage(String),
    /// A file is not a record that we can read.
    #[error("{0}")]
    Record(String),
    /// The record cannot be written or read.
    #[error("the record: {0}")]
    File(#[from] std::io::Error),
    /// The probes failed.
    #[error(transparent)]
    Probe(#[from] recubin_probe::Error),
}

/// Checks the launches of one run.
#[derive(Default)]
pub struct Checker {
    analysis: Analysis,
    writer: Option<Writer>,
}

impl Checker {
    /// A checker that streams its record to `file`, if there is one.
    pub fn new(inspections: &[Inspection], file: Option<Box<dyn Write + Send>>) -> Self {
        let mut checker = Self { analysis: Analysis::default(), writer: file.map(Writer::new) };
        inspections.iter().for_each(|inspection| checker.note(&Note::Inspection(inspection.clone())));
        checker
    }

    /// The probes that its kernels must have.
    pub fn probes(inspections: &[Inspection], flavour: Flavour) -> Result<Probes> {
        Ok(Probes::new(&Self::parts(inspections)?, flavour)?)
    }

    /// The same one by one, to be joined with others.
    pub fn parts(inspections: &[Inspection]) -> Result<Vec<Probe>> {
        if inspections.len() > usize::from(u8::MAX - INSPECTED) {
            return Err(Error::Usage(format!("there can be at most {} assertions and watches", u8::MAX - INSPECTED)));
        }
        let mut probes = vec![Probe::new("the checker", include_bytes!("../probes/record.bc"))];
        for (index, inspection) in inspections.iter().enumerate() {
            probes.push(inspection.probe(index)?);
        }
        Ok(probes)
    }

    /// Kernels may use a buffer from now on. Nothing of it has been written.
    pub fn allocated(&mut self, buffer: Buffer) {
        self.note(&Note::Allocated(buffer));
    }

    /// They may no longer use the buffer that starts at `address`.
    pub fn freed(&mut self, address: u64) {
        self.note(&Note::Freed(address));
    }

    /// The host has written these bytes of a buffer, or a kernel that is not checked may have.
    pub fn written(&mut self, address: u64, size: u64) {
        self.note(&Note::Written { address, size });
    }

    /// The host has copied from one buffer to another.
    pub fn copied(&mut self, to: u64, from: u64, size: u64) {
        self.note(&Note::Copied { to, from, size });
    }

    /// Runs a kernel as [`Device::launch`] does, but skips the accesses that would fault. If it fails all the same, the
    /// report says so too.
    pub fn launch(
        &mut self,
        device: &mut dyn Device,
        module: &Instrumented,
        kernel: &str,
        launch: Launch,
        parameters: &[u8],
    ) -> recubin_probe::Result<Observation> {
        let kernel = Kernel { name: kernel.to_owned(), sites: module.sites(kernel)?.clone() };
        let number = self.analysis.kernels.iter().position(|known| *known == kernel).unwrap_or_else(|| {
            self.note(&Note::Kernel(kernel.clone()));
            self.analysis.kernels.len() - 1
        });
        if kernel.sites.iter().any(|site| site.is(Class::Sheltered) && !site.is(Class::Fence)) {
            let (cells, size) = device.variable(module.module, "recubin_probe_written")?;
            device.write(cells, &vec![0; size])?;
        }
        let table = self.set_bounds(device, module)?;
        self.note(&Note::Launch(event::Launch { kernel: number, grid: launch.grid, block: launch.block }));
        let launched =
            conveyor::run(self, |listener| module.launch(device, &kernel.name, launch, parameters, listener));
        self.note(&Note::End(launched.as_ref().err().map(|error| match error {
            recubin_probe::Error::Device(recubin_runtime::Error::Fault(fault)) => stop(fault, &kernel, launch),
            _ => Stop { message: error.to_string(), blame: None },
        })));
        let freed = device.free(table);
        launched.and_then(|observed| Ok(freed.map(|()| observed)?))
    }

    /// Tells the probes where the buffers and the module's variables are, and whether a record needs every access. Returns
    /// the address of the table.
    fn set_bounds(&mut self, device: &mut dyn Device, module: &Instrumented) -> recubin_runtime::Result<u64> {
        for name in &module.variables {
            let (address, size) = device.variable(module.module, name)?;
            if self.analysis.world.buffers.holding(address).is_none() {
                self.allocated(Buffer::new(address, size as u64, name));
                self.written(address, size as u64);
            }
        }
        let buffers = self.analysis.world.buffers.0.values().flat_map(|buffer| [buffer.address, buffer.end()]);
        let ranges: Vec<u8> = [0, 0].into_iter().chain(buffers).flat_map(u64::to_le_bytes).collect();
        let ((variable, _), table) =
            (device.variable(module.module, "recubin_probe_bounds")?, device.allocate(ranges.len())?);
        let margin = if module.allocates { HEAP_MARGIN } else { u64::MAX };
        let head = [table, ranges.len() as u64 / 16, margin, if self.writer.is_none() { u64::MAX } else { 0 }];
        let mut likely = [[0; 2]; 256];
        for buffer in self.analysis.world.buffers.0.values() {
            for megabyte in (buffer.address >> 20..=buffer.end() >> 20).take(likely.len()) {
                let [start, end] = &mut likely[megabyte as usize % 256];
                if buffer.size > *end - *start {
                    (*start, *end) = (buffer.address, buffer.end());
                }
            }
        }
        let bounds: Vec<u8> = head.iter().chain(likely.as_flattened()).flat_map(|word| word.to_le_bytes()).collect();
        device.write(table, &ranges)?;
        device.write(variable, &bounds)?;
        Ok(table)
    }

    /// Puts the start of each buffer into the record, for the viewer. A GPU has none to give after a fault.
    pub fn keep_contents(&mut self, device: &dyn Device) {
        let Some(writer) = &mut self.writer else { return };
        for buffer in self.analysis.world.buffers.0.values() {
            let mut bytes = vec![0; buffer.size.min(SHOWN_ELEMENTS * buffer.element_size()) as usize];
            if device.read(buffer.address, &mut bytes).is_ok() {
                writer.note(&Note::Contents(buffer.address, bytes));
            }
        }
    }

    /// What the last launch read and wrote.
    pub fn last_launch(&self) -> Option<&Launched> {
        self.analysis.launches.last()
    }

    /// What has been found so far.
    pub fn report(&self) -> Report {
        self.analysis.report()
    }

    /// The same, once the record is complete. Fails if that could not be written.
    pub fn finish(self) -> Result<Report> {
        self.writer.map(Writer::finish).transpose()?;
        Ok(self.analysis.report())
    }
}

impl Follower for Checker {
    fn note(&mut self, note: &Note) {
        self.analysis.note(note);
        self.writer.iter_mut().for_each(|writer| writer.note(note));
    }

    fn messages(&mut self, messages: &[Message]) {
        self.analysis.messages(messages);
        self.writer.iter_mut().for_each(|writer| writer.messages(messages));
    }
}

/// A fault on the CPU device as a finding, where it is of one of their kinds.
fn stop(fault: &Fault, kernel: &Kernel, launch: Launch) -> Stop {
    let site = kernel.sites.iter().position(|site| site.address == fault.origin && site.function.is_none());
    let kind = match fault.kind {
        FaultKind::OutOfBounds { .. } => Some(Kind::OutOfBounds),
        FaultKind::Misaligned { .. } => Some(Kind::Misaligned),
        FaultKind::Trap | FaultKind::Assertion(_) => Some(Kind::Assert),
        FaultKind::Deadlock if site.is_some_and(|site| kernel.sites[site].is(Class::Barrier)) => Some(Kind::Barrier),
        _ => None,
    };
    let number = |[x, y, z]: [u32; 3], size: [u32; 3]| (z * size[1] + y) * size[0] + x;
    let (block, thread) = (number(fault.block, launch.grid), number(fault.thread, launch.block));
    let blame = kind.zip(site).map(|(kind, site)| (kind, site as u32, block, thread));
    Stop { message: if blame.is_some() { fault.kind.to_string() } else { fault.to_string() }, blame }
}

/// A file that a [`Checker`] wrote. It is read anew for each question, so its size does not matter.
pub struct Record(File);

impl Record {
    /// Whether a file starts as a record does.
    pub fn starts(contents: &[u8]) -> bool {
        contents.starts_with(record::MAGIC)
    }

    /// The file must be open for reading.
    pub fn new(file: File) -> Self {
        Self(file)
    }

    /// Returns false if the record breaks off.
    fn play(&self, follower: &mut dyn Follower) -> Result<bool> {
        (&self.0).rewind()?;
        record::play(BufReader::new(&self.0), follower)
    }

    /// Checks the run again.
    pub fn report(&self) -> Result<Report> {
        let mut analysis = Analysis::default();
        if !self.play(&mut analysis)? {
            analysis.notes.insert("The record breaks off before its end.".into());
        }
        analysis.end(Some(&Stop { message: "its record ends early".into(), blame: None }));
        Ok(analysis.report())
    }
}
