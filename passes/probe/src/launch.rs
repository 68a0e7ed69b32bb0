//! Launches an instrumented kernel: gives its counters room, listens to it, and collects what it wrote.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use recubin_raise::marks::Site;
use recubin_runtime::{Device, Host, Launch, Message, ModuleId};

use crate::symbols::Output;
use crate::{Counter, Entry, Error, Header, Log, Observation, Probes, Result, Scope};

/// The most cells of a counter. Rows beyond them are lost, and counted.
const MAX_CELLS: u64 = 1 << 24;
/// A counter that all threads add to has a copy for each multiprocessor, up to these many copies and cells.
const MAX_COPIES: u64 = 64;
const MAX_COPIED_CELLS: u64 = 1 << 17;

/// A module with probes, which a device has loaded.
#[derive(Clone)]
pub struct Instrumented {
    /// For the device's own calls.
    pub module: ModuleId,
    /// What was woven in.
    pub probes: Arc<Probes>,
    /// The instructions of each kernel that was not refused.
    pub kernels: HashMap<String, Arc<[Site]>>,
    /// The names of the variables that the original has in memory.
    pub variables: Vec<String>,
    /// Whether any of its code calls `malloc`.
    pub allocates: bool,
}

/// A thread's call to a function of the host.
#[derive(Clone, Copy, Debug)]
pub struct Interrupt<'a> {
    /// The name that the probe gave the function.
    pub name: &'a str,
    /// Which thread waits.
    pub header: Header,
    /// Where.
    pub site: &'a Site,
    /// Zeros follow those that were given.
    pub arguments: [u64; 3],
}

/// The host's part in a launch. A closure that answers interrupts is one.
pub trait Listener: Send {
    /// Answers a thread, which goes on with the result.
    fn interrupt(&mut self, call: Interrupt<'_>) -> u64;

    /// Takes messages with tags from [`Header::FIRST_FREE_TAG`] on, among which others may stand.
    fn receive(&mut self, _messages: &[Message]) {}

    /// As [`Host::needs_order`].
    fn needs_order(&self) -> bool {
        false
    }

    /// The most entries that a log keeps.
    fn log_size(&self) -> usize {
        Instrumented::LOG_SIZE
    }
}

impl<F: FnMut(Interrupt<'_>) -> u64 + Send> Listener for F {
    fn interrupt(&mut self, call: Interrupt<'_>) -> u64 {
        self(call)
    }
}

impl Instrumented {
    /// The entries that a log keeps by default.
    pub const LOG_SIZE: usize = 1 << 20;

    /// A kernel's instructions.
    pub fn sites(&self, kernel: &str) -> Result<&Arc<[Site]>> {
        self.kernels.get(kernel).ok_or_else(|| Error::Launch(format!("no kernel {kernel:?} was instrumented")))
    }

    /// Runs a kernel on `parameters`, as [`Device::launch`] does.
    pub fn launch(
        &self,
        device: &mut dyn Device,
        kernel: &str,
        launch: Launch,
        parameters: &[u8],
        listener: &mut dyn Listener,
    ) -> Result<Observation> {
        launch.check()?;
        let sites = self.sites(kernel)?;
        if launch.blocks() > Header::BLOCKS || sites.len() > Header::SITES {
            let (blocks, sites) = (Header::BLOCKS, Header::SITES);
            return Err(Error::Launch(format!("probes follow at most {blocks} blocks and {sites} instructions")));
        }
        let mut storages = Vec::new();
        let observed = self.observe(device, kernel, launch, parameters, listener, &mut storages);
        // After a fault on a GPU these fail too.
        let released = storages.iter().try_for_each(|storage| storage.release(device));
        observed.and_then(|observation| Ok(released.map(|()| observation)?))
    }

    fn observe(
        &self,
        device: &mut dyn Device,
        kernel: &str,
        launch: Launch,
        parameters: &[u8],
        listener: &mut dyn Listener,
        storages: &mut Vec<Storage>,
    ) -> Result<Observation> {
        let (sites, outputs, mut observation) = (self.sites(kernel)?, &self.probes.outputs, Observation::default());
        for (name, output) in outputs {
            if let Output::Counter { scope, width } = *output {
                let (variable, _) = device.variable(self.module, &format!("recubin_counter_{name}"))?;
                storages.push(Storage::new(
                    device,
                    name,
                    variable,
                    scope,
                    width,
                    [sites.len() as u64, launch.blocks(), launch.threads() as u64],
                )?);
                storages.last().iter().try_for_each(|storage| storage.attach(device))?;
            }
        }
        let log = |(_, output): &(_, Output)| match output {
            Output::Log { scope, fields } => {
                Some(Log { scope: *scope, fields: fields.clone(), entries: Vec::new(), lost: 0 })
            }
            _ => None,
        };
        let (logs, tallies) = (outputs.iter().map(log).collect::<Vec<_>>(), Default::default());
        let has_logs = logs.iter().any(Option::is_some);
        let host = Switchboard { outputs, sites, has_logs, lines: Mutex::new(Lines { listener, logs, tallies }) };
        observation.time = device.serve(self.module, kernel, launch, parameters, &host)?;

        let Lines { logs, tallies, .. } = host.lines.into_inner().unwrap_or_else(PoisonError::into_inner);
        observation.tallies = tallies;
        for ((name, _), mut log) in outputs.iter().zip(logs).filter_map(|(output, log)| Some((output, log?))) {
            let threads = if log.scope == Scope::Warp { 32 } else { 1 };
            log.entries.sort_by_key(|entry| (entry.header.block(), entry.header.thread() / threads));
            observation.logs.insert(name.clone(), log);
        }
        for storage in storages {
            observation.counters.insert(storage.name.clone(), storage.read(device)?);
        }
        Ok(observation)
    }
}

/// A counter's cells on the device.
struct Storage {
    name: String,
    scope: Scope,
    width: usize,
    /// Where the kernel finds the rest.
    variable: u64,
    cells: u64,
    size: u64,
    copies: u64,
}

impl Storage {
    fn new(
        device: &mut dyn Device,
        name: &str,
        variable: u64,
        scope: Scope,
        width: u32,
        [sites, blocks, threads]: [u64; 3],
    ) -> Result<Self> {
        let rows = [1, sites, blocks, blocks * threads.div_ceil(32), blocks * threads][scope as usize];
        let size = rows.min(MAX_CELLS / u64::from(width)) * u64::from(width);
        let copies = if scope <= Scope::Site { (MAX_COPIED_CELLS / size).clamp(1, MAX_COPIES) } else { 1 };
        let copies = 1 << copies.ilog2();
        let cells = device.allocate((8 * size * copies) as usize)?;
        Ok(Self { name: name.to_owned(), scope, width: width as usize, variable, cells, size, copies })
    }

    fn attach(&self, device: &mut dyn Device) -> recubin_runtime::Result<()> {
        device.write(self.cells, &vec![0; (8 * self.size * self.copies) as usize])?;
        device.write(self.variable, [self.cells, self.size, self.copies - 1, 0].map(u64::to_le_bytes).as_flattened())
    }

    fn read(&self, device: &dyn Device) -> Result<Counter> {
        let (mut words, mut lost) = (vec![[0; 8]; (self.size * self.copies) as usize], [0; 8]);
        device.read(self.cells, words.as_flattened_mut())?;
        device.read(self.variable + 24, &mut lost)?;
        let mut cells = vec![0_u64; self.size as usize];
        for copy in words.chunks(cells.len()) {
            cells.iter_mut().zip(copy).for_each(|(sum, &word)| *sum = sum.wrapping_add(u64::from_le_bytes(word)));
        }
        Ok(Counter { scope: self.scope, width: self.width, cells, lost: u64::from_le_bytes(lost) })
    }

    /// A later launch that nobody observes must find no cells.
    fn release(&self, device: &mut dyn Device) -> recubin_runtime::Result<()> {
        device.write(self.variable, &[0; 32]).and_then(|()| device.free(self.cells))
    }
}

/// Takes each message to where its tag says.
struct Switchboard<'a> {
    outputs: &'a [(String, Output)],
    sites: &'a [Site],
    has_logs: bool,
    lines: Mutex<Lines<'a>>,
}

struct Lines<'a> {
    listener: &'a mut dyn Listener,
    /// By tag.
    logs: Vec<Option<Log>>,
    tallies: std::collections::BTreeMap<u32, [u64; 2]>,
}

impl<'a> Switchboard<'a> {
    fn lines(&self) -> MutexGuard<'_, Lines<'a>> {
        self.lines.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Host for Switchboard<'_> {
    fn receive(&self, messages: &[Message]) {
        let mut lines = self.lines();
        let room = lines.listener.log_size();
        for &[header, values @ ..] in messages.iter().take_while(|_| self.has_logs) {
            match lines.logs.get_mut(usize::from(Header(header).tag())) {
                Some(Some(log)) if log.entries.len() < room => {
                    log.entries.push(Entry { header: Header(header), values })
                }
                Some(Some(log)) => log.lost += 1,
                _ => {}
            }
        }
        lines.listener.receive(messages);
    }

    fn answer(&self, [header, arguments @ ..]: Message) -> u64 {
        let header = Header(header);
        let known = self.outputs.get(usize::from(header.tag())).zip(self.sites.get(header.site() as usize));
        known
            .map_or(0, |((name, _), site)| self.lines().listener.interrupt(Interrupt { name, header, site, arguments }))
    }

    fn tally(&self, index: u32, sum: u64, by_warp: u64) {
        let mut lines = self.lines();
        let totals = lines.tallies.entry(index).or_default();
        *totals = [totals[0] + sum, totals[1] + by_warp];
    }

    fn needs_order(&self) -> bool {
        self.lines().listener.needs_order()
    }
}
