//! Compares two kernels without knowing how to launch them.
//!
//! Memory is unbounded. The first time that the reference loads a parameter or a byte of memory, it gets a value that
//! suits what it does with it. Those values and the shape of the launch make a trial, which a port then has to repeat.

mod recipe;
mod roles;
mod search;
mod trial;
mod values;
mod verdict;

pub use verdict::{Comparison, Coverage, Difference, Symptom, Verdict};

use crate::machine::{Fault, FaultKind, Machine, Order, Schedule, Trace};
use crate::program::Program;
use crate::program::layout::PARAMETERS;
use crate::random::mix;
use roles::Roles;
use search::{Search, absorb};
use trial::{Outcome, Trial};

/// Before a difference is reported, the reference has to agree with itself in this many more runs.
const CONFIRMATIONS: u64 = 16;

/// The GPU whose machine code was ported, as far as it decides what the reference means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Before Volta: what the reference does in lockstep is the truth.
    Lockstep,
    /// Only what the reference does under every schedule counts.
    Independent,
}

impl Source {
    pub fn of_generation(sm: u32) -> Self {
        if sm < 70 { Self::Lockstep } else { Self::Independent }
    }
}

/// A kernel with the trials that were found for it. They serve for any number of ports.
pub struct Reference {
    program: Program,
    cooperates: bool,
    trials: Vec<Trial>,
    /// Why there are no trials, if so.
    failure: String,
}

/// How one run of the port went.
enum Finding {
    Same,
    WithinBounds,
    /// The trial says nothing after all.
    Unreliable,
    Unsupported(FaultKind),
    Different(Symptom),
}

impl Reference {
    /// Searches for trials. The same kernel and seed give the same trials.
    pub fn new(program: Program, seed: u64) -> Self {
        let roles = Roles::new(&program);
        let search = Search::run(&program, &roles, seed);
        let (failure, trials) = (search.main_failure(), search.trials);
        Self { program, cooperates: roles.cooperates, trials, failure }
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Runs `port` on every trial with its threads scheduled independently.
    pub fn compare(&self, port: &Program, source: Source) -> Comparison {
        self.compare_with_coverage(port, source).0
    }

    /// Also returns which of the port's operations ran.
    pub(crate) fn compare_with_coverage(&self, port: &Program, source: Source) -> (Comparison, Vec<u8>) {
        let mut covered = [&self.program, port].map(|program| vec![0; program.code.len()]);
        let (mut verdict, mut trials, mut bytes) = (Verdict::Equal, 0, 0);
        let usable = self.trials.iter().enumerate().filter(|(_, it)| source == Source::Lockstep || !it.needs_lockstep);
        'trials: for (index, trial) in usable {
            for schedule in self.schedules(index) {
                let mut machine = self.port_machine(port, index, schedule);
                match self.examine(index, port, schedule, &mut machine) {
                    Finding::Same => {}
                    Finding::WithinBounds => verdict = Verdict::WithinBounds,
                    Finding::Unreliable => continue 'trials,
                    Finding::Unsupported(kind) => verdict = Verdict::Inconclusive(format!("the port stops: {kind}")),
                    Finding::Different(symptom) => verdict = self.difference(index, schedule, symptom),
                }
                absorb(&mut covered[1], &machine.coverage);
                if let Verdict::Inconclusive(_) | Verdict::Different(_) = verdict {
                    break 'trials;
                }
            }
            absorb(&mut covered[0], &trial.coverage);
            (trials, bytes) = (trials + 1, bytes + trial.changed_bytes());
        }
        if let (Verdict::Equal | Verdict::WithinBounds, 0) = (&verdict, trials) {
            let reason = match self.trials.iter().all(|trial| trial.needs_lockstep) {
                _ if self.trials.is_empty() => &self.failure,
                true if source == Source::Independent => "the reference only agrees with itself in lockstep",
                _ => "the reference disagrees with itself",
            };
            verdict = Verdict::Inconclusive(reason.to_owned());
        }
        let [reference, port_coverage] = [Coverage::new(&self.program, &covered[0]), Coverage::new(port, &covered[1])];
        let [_, covered] = covered;
        (Comparison { verdict, trials, bytes, reference, port: port_coverage }, covered)
    }

    /// The orders take turns over the trials. Where threads work together, each trial gets two.
    fn schedules(&self, trial: usize) -> impl Iterator<Item = Schedule> {
        let orders = [Order::Forward, Order::Reverse, Order::Seeded(trial as u64)];
        let count = if trial == 0 { 3 } else { 1 + usize::from(self.cooperates) };
        orders.into_iter().cycle().skip(trial % 3).take(count).map(Schedule::Independent)
    }

    fn port_machine<'a>(&self, port: &'a Program, trial: usize, schedule: Schedule) -> Machine<'a> {
        self.trials[trial].machine(port, schedule, mix(trial as u64, 0))
    }

    fn examine(&self, index: usize, port: &Program, schedule: Schedule, machine: &mut Machine) -> Finding {
        let (reference, trial) = (&self.program, &self.trials[index]);
        if port.parameters() != reference.parameters() {
            return Finding::Different(Symptom::Parameters);
        }
        let outcome = trial.run(machine);
        let actual = Outcome { program: port, memory: &machine.memory };
        let addresses = if outcome.is_ok() { trial.differences(reference, actual) } else { Vec::new() };
        let mut first = addresses.first().copied();
        match &outcome {
            Ok(()) if first.is_none() => {
                // An approximate result may steer an address.
                let stray = machine.stray.take().filter(|_| !trial.approximates && !trial.strays(reference));
                return stray.map_or(Finding::Same, |fault| Finding::Different(Symptom::Fault(fault)));
            }
            Ok(()) if trial.approximates => match trial.first_beyond_bounds(reference, actual, &addresses) {
                Ok(None) => return Finding::WithinBounds,
                Ok(address) => first = address,
                Err(_) => return Finding::Unreliable,
            },
            Err(Fault { kind: kind @ FaultKind::Unsupported(_), .. }) => return Finding::Unsupported(kind.clone()),
            _ => {}
        }
        if trial.is_stable(reference, 2..2 + CONFIRMATIONS, &mut 0).is_none() {
            return Finding::Unreliable;
        }
        let agrees_in = |order| {
            let mut machine = self.port_machine(port, index, Schedule::Independent(order));
            let finished = trial.run(&mut machine).is_ok();
            finished && trial.differences(reference, Outcome { program: port, memory: &machine.memory }).is_empty()
        };
        if trial.races(reference) && [Order::Forward, Order::Reverse].into_iter().any(agrees_in) {
            return Finding::Unreliable;
        }
        let expected = trial.outcome(reference);
        Finding::Different(outcome.map_or_else(Symptom::Fault, |()| {
            let first = first.unwrap_or_default();
            let (address, size) = expected.extent(first).or(actual.extent(first)).unwrap_or((first, 1));
            let machines = [trial.machine(reference, trial.schedule(2), 2), self.port_machine(port, index, schedule)];
            let writers = machines.map(|mut machine| {
                machine.watch.0 = first;
                trial.run(&mut machine).ok().and(machine.watch.1)
            });
            let values = [expected, actual].map(|run| run.element(address, size));
            Symptom::Bytes { address, size, values, writers, count: addresses.len() }
        }))
    }

    fn difference(&self, index: usize, schedule: Schedule, symptom: Symptom) -> Verdict {
        let Trial { shape, initial, .. } = &self.trials[index];
        let byte = |offset| initial.byte(PARAMETERS + u64::from(offset)).unwrap_or(0);
        let arguments = self.program.parameters().iter().map(|place| place.clone().map(byte).collect()).collect();
        let (launch, blocks) = (shape.launch, shape.blocks());
        Verdict::Different(Box::new(Difference { trial: index, launch, blocks, arguments, schedule, symptom }))
    }

    /// What the culprit of `difference` does in the reference and in the port. `thread` names another one in its block.
    pub fn trace(&self, port: &Program, difference: &Difference, thread: Option<u32>) -> [Trace; 2] {
        let Some(trial) = self.trials.get(difference.trial) else { return Default::default() };
        let port = self.port_machine(port, difference.trial, difference.schedule);
        [trial.machine(&self.program, trial.schedule(2), 2), port].map(|mut machine| {
            machine.traced = difference.culprit().map(|(block, culprit)| (block, thread.unwrap_or(culprit)));
            // A fault ends the trace, and the difference has named it.
            _ = trial.run(&mut machine);
            machine.trace
        })
    }
}
