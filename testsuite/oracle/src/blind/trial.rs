//! One blind launch with the memory that the reference leaves, and the test of other runs against that.

use rustc_hash::FxHashMap;

use super::recipe::Shape;
use crate::machine::memory::{LINE, Line, Memory};
use crate::machine::{Fault, Fill, Machine, Order, Schedule, hashed};
use crate::program::{EndsStep, Program};
use crate::semantics::{Format, Width};

/// Seeds the memory that the reference never loaded.
const BACKGROUND: u64 = 0x5eed;
/// How far outside the spread of the reference's own results an approximate result may lie.
const SLACK: f64 = 4.0;

pub struct Trial {
    pub shape: Shape,
    /// The parameters, and all memory that the reference loaded before storing to it.
    pub initial: Memory,
    pub expected: Memory,
    pub steps: u64,
    pub coverage: Vec<u8>,
    /// Where the reference stored a NaN that it had computed. Any NaN will do there.
    nans: FxHashMap<u64, Format>,
    pub approximates: bool,
    /// The reference only agrees with itself in lockstep.
    pub needs_lockstep: bool,
}

/// The memory after a run, with what is needed to fill in the bytes that it did not touch.
#[derive(Clone, Copy)]
pub struct Outcome<'a> {
    pub program: &'a Program,
    pub memory: &'a Memory,
}

impl Outcome<'_> {
    fn byte(self, address: u64) -> u8 {
        let initial = || self.program.layout.initial_byte(address).unwrap_or(hashed(BACKGROUND, address) as u8);
        self.memory.byte(address).unwrap_or_else(initial)
    }

    pub fn element(self, address: u64, size: usize) -> u64 {
        (0..size as u64).map(|offset| u64::from(self.byte(address + offset)) << (8 * offset)).sum()
    }

    /// The start and size of the element that was stored at `address`.
    pub fn extent(self, address: u64) -> Option<(u64, usize)> {
        let line = self.memory.get(address).filter(|line| line.stored >> (address % LINE) & 1 != 0)?;
        let whole = |size: usize| {
            let start = address / size as u64 * size as u64;
            let (mask, offset) = ((1 << size) - 1, start % LINE);
            (line.stored >> offset & mask == mask && line.starts >> offset & mask == 1).then_some((start, size))
        };
        [8, 4, 2].into_iter().find_map(whole).or(Some((address, 1)))
    }

    /// The addresses that either run stored to, and where they differ, in order.
    fn differences(self, other: Self) -> Vec<u64> {
        let mut addresses = Vec::new();
        for (this, that) in [(self, other), (other, self)] {
            for line in this.memory.lines().iter().filter(|line| line.stored != 0) {
                let same = |twin: &Line| twin.known == line.known && twin.bytes == line.bytes;
                if !that.memory.get(line.address).is_some_and(same) {
                    let stored = (0..LINE).filter(|offset| line.stored >> offset & 1 != 0);
                    addresses.extend(
                        stored.map(|offset| line.address + offset).filter(|&it| this.byte(it) != that.byte(it)),
                    );
                }
            }
        }
        addresses.sort_unstable();
        addresses.dedup();
        addresses
    }
}

impl Trial {
    /// Makes a trial of the run in which the initial memory was drawn.
    pub fn new(shape: Shape, machine: Machine) -> Self {
        Self {
            shape,
            approximates: machine.latitude.approximated.get(),
            initial: machine.drawn,
            expected: machine.memory,
            steps: machine.steps,
            coverage: machine.coverage,
            nans: FxHashMap::default(),
            needs_lockstep: false,
        }
    }

    /// The number of bytes that the reference stored, other than by putting back what was there.
    pub fn changed_bytes(&self) -> u64 {
        let changed = |line: &Line| match self.initial.get(line.address) {
            None => line.stored.count_ones(),
            Some(old) => {
                let kept =
                    (0..LINE as usize).map(|offset| u64::from(old.bytes[offset] == line.bytes[offset]) << offset);
                (line.stored & !(kept.sum::<u64>() & old.known)).count_ones()
            }
        };
        self.expected.lines().iter().filter(|line| line.stored != 0).map(|line| u64::from(changed(line))).sum()
    }

    /// The number of different values among the bytes that the reference stored. Results that are all clamped or
    /// shifted away show little of how they were computed.
    pub fn variety(&self) -> usize {
        let mut seen = [false; 256];
        for line in self.expected.lines().iter().filter(|line| line.stored != 0) {
            let stored = line.bytes.iter().enumerate().filter(|(offset, _)| line.stored >> offset & 1 != 0);
            stored.for_each(|(_, &byte)| seen[usize::from(byte)] = true);
        }
        seen.into_iter().filter(|&seen| seen).count()
    }

    /// A machine at the start of this launch. A port may need many steps for one of the reference's.
    pub fn machine<'a>(&self, program: &'a Program, schedule: Schedule, junk: u64) -> Machine<'a> {
        let mut machine =
            Machine::new(program, self.shape.launch, schedule, self.initial.clone(), Fill::Hash(BACKGROUND));
        (machine.step_limit, machine.latitude.junk) = (self.steps * 100 + 1_000_000, junk);
        machine
    }

    pub fn run(&self, machine: &mut Machine) -> Result<(), Fault> {
        machine.run(&self.shape.blocks())
    }

    /// The schedule for the reference's run number `round`.
    pub fn schedule(&self, round: u64) -> Schedule {
        let order = match round {
            0 => Order::Reverse,
            2 => Order::Forward,
            _ => Order::Seeded(round),
        };
        if self.needs_lockstep || round % 4 == 3 { Schedule::Lockstep(order) } else { Schedule::Independent(order) }
    }

    /// Whether the reference leaves the same memory under other schedules and with other junk. Its steps are added to
    /// `spent`. Round 0 also finds the NaNs, by giving them another payload.
    pub fn is_stable(
        &self,
        reference: &Program,
        rounds: std::ops::Range<u64>,
        spent: &mut u64,
    ) -> Option<FxHashMap<u64, Format>> {
        let mut nans = self.nans.clone();
        for round in rounds {
            let mut machine = self.machine(reference, self.schedule(round), round);
            machine.step_limit = self.steps * 8 + 100_000;
            machine.latitude.odd_nans = round == 0;
            machine.step_ends_at = if round % 3 == 1 { EndsStep::Always } else { EndsStep::Perhaps };
            let finished = self.run(&mut machine).is_ok();
            *spent += machine.steps;
            let (expected, actual) = (self.outcome(reference), Outcome { program: reference, memory: &machine.memory });
            for address in finished.then(|| expected.differences(actual))? {
                let (start, format) = Format::ALL.into_iter().find_map(|format| {
                    let start = address / format.bytes() as u64 * format.bytes() as u64;
                    let is = |run: Outcome, odd| {
                        (run.element(start, format.bytes()) ^ format.nan(odd)) & !format.sign() == 0
                    };
                    (is(expected, false) && is(actual, true)).then_some((start, format))
                })?;
                nans.insert(start, format);
            }
        }
        Some(nans)
    }

    /// Whether the places that the reference loads from depend on its schedule or on junk.
    pub fn strays(&self, reference: &Program) -> bool {
        (0..8).any(|round| {
            let mut machine = self.machine(reference, self.schedule(round), round);
            self.run(&mut machine).is_err() || machine.stray.is_some()
        })
    }

    /// Whether what the reference loads depends on its schedule, even if what it stores hardly ever does.
    pub fn races(&self, reference: &Program) -> bool {
        let loaded = |round| {
            let mut machine = self.machine(reference, self.schedule(round), 2);
            self.run(&mut machine).map(|()| machine.loaded).ok()
        };
        let first = loaded(0);
        (1..4).any(|round| loaded(round) != first)
    }

    /// Keeps the trial only if [`Self::is_stable`] holds, in lockstep at least if `may_need_lockstep`.
    pub fn validated(
        mut self,
        reference: &Program,
        rounds: u64,
        may_need_lockstep: bool,
        spent: &mut u64,
    ) -> Option<Self> {
        self.nans = self.is_stable(reference, 0..rounds, spent).or_else(|| {
            self.needs_lockstep = true;
            may_need_lockstep.then(|| self.is_stable(reference, 0..rounds, spent))?
        })?;
        Some(self)
    }

    pub fn outcome<'a>(&'a self, reference: &'a Program) -> Outcome<'a> {
        Outcome { program: reference, memory: &self.expected }
    }

    /// The addresses at which `actual` is wrong, in order.
    pub fn differences(&self, reference: &Program, actual: Outcome) -> Vec<u64> {
        let both_nan = |address: u64, size: u64| {
            let start = address / size * size;
            let format = self.nans.get(&start).filter(|format| format.bytes() as u64 == size);
            format.is_some_and(|format| format.is_nan(actual.element(start, format.bytes())))
        };
        let mut addresses = self.outcome(reference).differences(actual);
        addresses.retain(|&address| ![2, 4, 8].into_iter().any(|size| both_nan(address, size)));
        addresses
    }

    /// The first of `addresses` that the error of approximate instructions does not explain. To see how that error
    /// spreads, the reference is run with each approximate result moved to an edge of its bound.
    pub fn first_beyond_bounds(
        &self,
        reference: &Program,
        actual: Outcome,
        addresses: &[u64],
    ) -> Result<Option<u64>, Fault> {
        let mut drifted = Vec::new();
        for drift in 1..=6 {
            let mut machine = self.machine(reference, self.schedule(2), 2);
            machine.latitude.drift = drift;
            self.run(&mut machine)?;
            drifted.push(machine.memory);
        }
        let expected = self.outcome(reference);
        let is_within = |address: u64| {
            let Some((start, size)) = expected.extent(address).or(actual.extent(address)) else { return false };
            let centre = expected.element(start, size);
            // The element's type is not known, so it is near if it is near as an integer or as a float.
            let distances = |run: Outcome| {
                let (value, integer) = (run.element(start, size), Width::new(size as u32 * 8, true));
                let float = Format::ALL.into_iter().find(|format| format.bytes() == size);
                let as_float = float.map_or(f64::NAN, |it| it.read(value, false) - it.read(centre, false));
                [(integer.value(value) - integer.value(centre)).abs() as f64, as_float.abs()]
            };
            let spreads = drifted.iter().map(|memory| distances(Outcome { program: reference, memory }));
            let spread = spreads.fold([0.0; 2], |[a, b], [c, d]| [c.max(a), d.max(b)]);
            distances(actual)
                .into_iter()
                .zip(spread)
                .any(|(distance, spread)| spread > 0.0 && distance <= SLACK * spread)
        };
        Ok(addresses.iter().copied().find(|&address| !is_within(address)))
    }
}
