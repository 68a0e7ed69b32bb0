//! A loaded module: its variables in memory, and its kernels, each compiled when it is first launched.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use recubin_llvm::host::abi::{LOCAL, PARAMETERS, SHARED, Space};
use recubin_llvm::host::{Code, HostKernel, HostModule, Layout, Specialisation, Static};

use super::grid::{Grid, Settings};
use super::memory::Buffers;
use crate::{Error, Fault, Launch, Result};

/// The most shared memory that any GPU gives a block.
const MAX_SHARED: usize = 228 << 10;
/// GPUs hand out shared memory in units of at least this, and ptxas widens loads into the padding.
const SHARED_UNIT: usize = 128;

/// The most blocks that any GPU puts into a cluster.
const MAX_CLUSTER: u32 = 16;

pub struct Module {
    host: HostModule,
    /// Of each variable.
    addresses: Vec<u64>,
    kernels: HashMap<String, Kernel>,
}

pub struct Kernel {
    name: String,
    host: HostKernel,
    compiled: HashMap<Option<Specialisation>, Code>,
}

/// How a launch ended.
pub struct Finished {
    pub fault: Option<Box<Fault>>,
    pub time: Duration,
    /// For each site, whether it accessed global memory with a check.
    pub reached: Vec<bool>,
}

impl Module {
    /// `place` may choose the address of a variable, or for `None` that of the constant bank.
    pub fn load(ir: &[u8], buffers: &mut Buffers, place: impl Fn(Option<&str>) -> Option<u64>) -> Result<Self> {
        Self::load_beside(ir, buffers, place, None)
    }

    /// The same, but the variables that `home` has too are that module's.
    pub fn load_beside(
        ir: &[u8],
        buffers: &mut Buffers,
        place: impl Fn(Option<&str>) -> Option<u64>,
        home: Option<&Self>,
    ) -> Result<Self> {
        let mut host = HostModule::new(ir)?;
        let known: HashMap<_, _> = home.into_iter().flat_map(Self::variables).map(|(it, at)| (&it.name, at)).collect();
        let (mut bank_size, mut addresses) = (0_u64, Vec::new());
        for variable in &mut host.statics {
            addresses.push(if let Some(&address) = known.get(&variable.name) {
                // It has its place and its value already.
                (variable.is_constant_bank, variable.bytes, variable.addresses) = Default::default();
                address
            } else if variable.is_constant_bank {
                bank_size = bank_size.next_multiple_of(variable.alignment) + variable.size;
                bank_size - variable.size
            } else {
                buffers.allocate(variable.size, place(Some(&variable.name)))?
            });
        }
        // Machine code reads the bank in whole words.
        let bank = buffers.allocate(bank_size.next_multiple_of(16), place(None))?;
        for (address, _) in addresses.iter_mut().zip(&host.statics).filter(|(_, variable)| variable.is_constant_bank) {
            *address += bank;
        }
        let module = Self { host, addresses, kernels: HashMap::new() };
        module.initialise(buffers)?;
        Ok(module)
    }

    /// Writes the parts of the variables' initial values that are not zero.
    pub fn initialise(&self, buffers: &mut Buffers) -> Result<()> {
        for (variable, start) in self.variables() {
            let mut write = |offset, bytes: &[u8]| {
                buffers.bytes_mut(start + offset, bytes.len()).map(|it| it.copy_from_slice(bytes))
            };
            variable.bytes.iter().try_for_each(|(offset, bytes)| write(*offset, bytes))?;
            for &(offset, target, addend) in &variable.addresses {
                write(offset, &self.addresses[target].wrapping_add(addend).to_le_bytes())?;
            }
        }
        Ok(())
    }

    /// Each variable with its address.
    pub fn variables(&self) -> impl Iterator<Item = (&Static, u64)> {
        self.host.statics.iter().zip(self.addresses.iter().copied())
    }

    pub fn kernel(&mut self, name: &str) -> Result<&mut Kernel> {
        Ok(match self.kernels.entry(name.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let host = self.host.kernel(name, &self.addresses)?;
                new.insert(Kernel { name: name.to_owned(), host, compiled: HashMap::new() })
            }
        })
    }
}

impl Kernel {
    pub fn layout(&self) -> &Layout {
        &self.host.layout
    }

    /// `launch` must have passed [`Launch::check`].
    pub fn launch(&mut self, launch: Launch, parameters: &[u8], settings: &Settings<'_>) -> Result<Finished> {
        let layout = &self.host.layout;
        let shared_size = (layout.shared_size + launch.shared as usize).next_multiple_of(SHARED_UNIT);
        self.check(launch, parameters.len(), shared_size)
            .map_err(|why| Error::Usage(format!("cannot launch {}: {why}", self.name)))?;
        let specialisation = settings.specialise.then(|| Specialisation {
            block: launch.block,
            proved: self.prove(launch, parameters, shared_size, settings),
        });
        let code = match self.compiled.entry(specialisation) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let code = self.host.compile(new.key().as_ref())?;
                new.insert(code)
            }
        };
        let mut padded = vec![0_u128; layout.parameter_room() / 16];
        for (word, bytes) in padded.iter_mut().zip(parameters.chunks(16)) {
            *word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u128::from(byte));
        }
        let start = Instant::now();
        let (fault, reached) =
            Grid { name: &self.name, code, layout, launch, parameters: &padded, shared_size, settings }.run();
        Ok(Finished { fault, time: start.elapsed(), reached })
    }

    fn check(&self, launch: Launch, parameter_size: usize, shared_size: usize) -> Result<(), String> {
        let Layout { parameter_size: expected, max_threads, required_threads, cluster, .. } = &self.host.layout;
        if parameter_size != *expected {
            Err(format!("it has {expected} bytes of parameters, not {parameter_size}"))
        } else if shared_size > MAX_SHARED {
            Err(format!("no GPU gives a block {shared_size} bytes of shared memory"))
        } else if let Some(most) = max_threads.filter(|&most| launch.threads() > most as usize) {
            Err(format!("its launch bounds allow {most} threads in a block"))
        } else if let Some([x, y, z]) = required_threads.filter(|&size| size != launch.block) {
            Err(format!("it requires a block of {x},{y},{z} threads"))
        } else if let Some([x, y, z]) = cluster.filter(|&size| !holds_clusters(launch.grid, size)) {
            Err(format!(
                "its grid must consist of clusters of {x},{y},{z} blocks, and a cluster of at most {MAX_CLUSTER}"
            ))
        } else {
            Ok(())
        }
    }

    /// Which sites stay in bounds throughout a launch.
    fn prove(&self, launch: Launch, parameters: &[u8], shared_size: usize, settings: &Settings<'_>) -> Vec<bool> {
        let (layout, reach) = (&self.host.layout, self.host.reach(parameters, launch.grid, launch.block));
        let sites = layout.sites.iter().zip(reach).map(|(site, reach)| {
            let (access, (first, last)) = (site.access?, reach?.into_inner());
            let within = |start: u64, size: u64| {
                (first >= start && (last - start).checked_add(access.size)? <= size).then_some(())
            };
            match access.space {
                Space::Shared => within(SHARED, shared_size as u64),
                Space::Local => within(LOCAL, layout.frame_size as u64),
                Space::Parameters => within(PARAMETERS, layout.parameter_room() as u64),
                Space::Global | Space::Any => {
                    let extent = settings.memory.find(first, access)?;
                    within(extent.start, extent.size)
                }
            }
        });
        sites.map(|proof| proof.is_some()).collect()
    }
}

fn holds_clusters(grid: [u32; 3], cluster: [u32; 3]) -> bool {
    cluster.into_iter().fold(1, u32::saturating_mul) <= MAX_CLUSTER
        && grid.into_iter().zip(cluster).all(|(blocks, size)| blocks.is_multiple_of(size))
}
