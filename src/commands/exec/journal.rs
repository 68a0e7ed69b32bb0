//! What a run has done on the device: totals for all of it, and its first events one by one.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;

/// How many events are listed, and how many buffers for each flow of data.
pub const MAX_EVENTS: usize = 10_000;
const MAX_BUFFERS: usize = 16;
/// Where data is from that no kernel wrote.
pub const HOST: &str = "(host)";

#[derive(Default)]
pub struct Journal {
    pub kernels: BTreeMap<String, Launches>,
    pub copies: BTreeMap<Direction, Copies>,
    /// By the writer and the reader.
    pub flows: BTreeMap<(String, String), Flow>,
    pub events: Vec<Event>,
    pub omitted_events: u64,
    pub ports: Vec<Port>,
    pub notes: Vec<String>,
    noted: HashSet<String>,
    /// How many have been allocated.
    pub buffers: u64,
}

/// Those of one kernel.
#[derive(Default, Serialize)]
pub struct Launches {
    pub launches: u64,
    pub instrumented: u64,
    /// Of those that ran as they are, on the CPU.
    pub seconds: Option<f64>,
    /// Why some that were to be instrumented ran as they are.
    pub not_instrumented: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
    HostToHost,
    Fill,
}

#[derive(Default, Serialize)]
pub struct Copies {
    pub copies: u64,
    pub bytes: u64,
}

/// Data that one kernel, or the host, left for another.
#[derive(Default, Serialize)]
pub struct Flow {
    /// How often a buffer was read.
    pub times: u64,
    pub buffers: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct Event {
    pub process: u32,
    #[serde(flatten)]
    pub kind: EventKind,
    pub reads: Vec<String>,
    pub writes: Vec<String>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum EventKind {
    Launch { kernel: String, grid: [u32; 3], block: [u32; 3], shared: u32, instrumented: bool, seconds: Option<f64> },
    Copy { direction: Direction, bytes: u64 },
}

/// A module that was ported.
#[derive(Serialize)]
pub struct Port {
    pub to: String,
    pub kernels: usize,
    /// The reason for each kernel that was refused.
    pub refused: BTreeMap<String, String>,
}

impl Journal {
    /// Whether the note is new.
    pub fn note(&mut self, text: &str) -> bool {
        let is_new = self.noted.insert(text.to_owned());
        self.notes.extend(is_new.then(|| text.to_owned()));
        is_new
    }

    pub fn kernel(&mut self, name: &str) -> &mut Launches {
        self.kernels.entry(name.to_owned()).or_default()
    }

    pub fn flow(&mut self, from: &str, to: &str, buffer: &str) {
        let flow = self.flows.entry((from.to_owned(), to.to_owned())).or_default();
        flow.times += 1;
        flow.buffers.extend((flow.buffers.len() < MAX_BUFFERS).then(|| buffer.to_owned()));
    }

    pub fn add(&mut self, event: Event) {
        match &event.kind {
            EventKind::Launch { kernel, instrumented, seconds, .. } => {
                let totals = self.kernel(kernel);
                totals.launches += 1;
                totals.instrumented += u64::from(*instrumented);
                totals.seconds = totals.seconds.into_iter().chain(*seconds).reduce(|a, b| a + b);
            }
            EventKind::Copy { direction, bytes } => {
                let totals = self.copies.entry(*direction).or_default();
                (totals.copies, totals.bytes) = (totals.copies + 1, totals.bytes.saturating_add(*bytes));
            }
        }
        if self.events.len() < MAX_EVENTS {
            self.events.push(event);
        } else {
            self.omitted_events += 1;
        }
    }
}
