//! Sums up records as they arrive, in memory that does not grow with their number.

use std::{cmp::Reverse, collections::BinaryHeap, time::Duration};

use recubin_attach::abi::{MAX_COUNTERS, record};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::rings::Rings;
use crate::spec::{Function, Handle};
use crate::{Counter, FunctionProfile, Profile, Spec, Totals};

/// Once a function has had this many sizes, further ones are grouped to within an eighth.
const EXACT_SIZES: usize = 1000;
const MAX_SPANS: usize = 1 << 16;
const NANOSECOND: f64 = 1e-9;

pub struct Tally<'a> {
    spec: &'a Spec,
    counters: Vec<Counter>,
    functions: Vec<Sums>,
    rings: Vec<Pending>,
    /// The volumes that handles stand for: by process, and under process 0 those of whichever made the handle last.
    handles: FxHashMap<(u64, u64), [f64; 3]>,
    unknown_handles: u64,
    busy: Busy,
    overhead: u64,
    threads: u64,
    processes: FxHashSet<u64>,
}

#[derive(Clone, Default)]
struct Sums {
    totals: Totals,
    cpu: u64,
    nested: u64,
    counters: [u64; MAX_COUNTERS],
    sizes: FxHashMap<[u64; 3], Totals>,
    run: Run,
}

/// A function's latest calls, which are all alike. Calls that come by the million mostly are, and then cost least.
#[derive(Clone, Default)]
struct Run {
    captured: Vec<u64>,
    volumes: [f64; 3],
    is_nested: bool,
    calls: u64,
    wall: u64,
}

impl Sums {
    fn end_run(&mut self) {
        let (calls, wall) = (std::mem::take(&mut self.run.calls), std::mem::take(&mut self.run.wall));
        let (volumes @ [sent, returned, work], seconds) = (self.run.volumes, wall as f64 * NANOSECOND);
        let [bytes_in, bytes_out] = [sent, returned].map(|bytes| calls.saturating_mul(bytes as u64));
        let run = Totals { calls, seconds, bytes_in, bytes_out, work: calls as f64 * work };
        self.totals += run;
        if self.run.is_nested {
            self.nested += calls;
        } else if calls > 0 {
            let size = volumes.map(f64::to_bits);
            let is_exact = self.sizes.len() < EXACT_SIZES || self.sizes.contains_key(&size);
            *self.sizes.entry(if is_exact { size } else { size.map(|bits| bits >> 49 << 49) }).or_default() += run;
        }
    }
}

#[derive(Default)]
struct Pending {
    /// Records that have yet to be counted.
    words: Vec<u64>,
    /// What recording has cost within the outermost call that is under way.
    overhead: u64,
}

/// The time in which at least one call was under way. Calls are added in the order of their ends.
#[derive(Default)]
struct Busy {
    /// The start, the end, and the busy time between them. Old ones are joined, and taken to be evenly busy.
    spans: Vec<(u64, u64, f64)>,
}

impl Busy {
    fn add(&mut self, start: u64, mut end: u64) {
        while let Some((from, to, busy)) = self.spans.pop_if(|last| last.1 > start) {
            end = end.max(to);
            if from < start {
                self.spans.push((from, start, busy * (start - from) as f64 / (to - from) as f64));
            }
        }
        self.spans.push((start, end, (end - start) as f64));
        if self.spans.len() == MAX_SPANS {
            let join = |some: &[(u64, u64, f64)]| (some[0].0, some[some.len() - 1].1, some.iter().map(|it| it.2).sum());
            let (old, new) = self.spans.split_at(MAX_SPANS * 3 / 4);
            self.spans = old.chunks(3).map(join).chain(new.iter().copied()).collect();
        }
    }

    fn total(&self) -> f64 {
        self.spans.iter().fold(0.0, |sum, span| sum + span.2)
    }
}

fn symbol(words: &[u64]) -> usize {
    usize::from(words[record::TAG] as u16)
}

impl<'a> Tally<'a> {
    pub fn new(spec: &'a Spec, counters: Vec<Counter>) -> Self {
        let (functions, (rings, handles, busy, processes)) =
            (vec![Sums::default(); spec.functions.len()], Default::default());
        Self { spec, counters, functions, rings, handles, unknown_handles: 0, busy, overhead: 0, threads: 0, processes }
    }

    /// Counts the calls that ended before now, in the order of their ends. So one that makes a handle comes before any
    /// that uses it, whichever threads they are on.
    pub fn take(&mut self, rings: &Rings, is_last: bool) {
        let now = if is_last { u64::MAX } else { rings.now() };
        let mut pending = std::mem::take(&mut self.rings);
        pending.resize_with(rings.count().max(pending.len()), Pending::default);
        pending.iter_mut().enumerate().for_each(|(number, ring)| rings.empty(number, &mut ring.words));
        // Each ring is in order by itself, so it goes on until it has caught up with the next.
        let (mut queue, mut taken) =
            (BinaryHeap::from_iter((0..pending.len()).map(|ring| Reverse((0, ring)))), vec![0; pending.len()]);
        while let Some(Reverse((_, ring))) = queue.pop() {
            let (Pending { words, overhead }, next) = (&mut pending[ring], queue.peek().map_or(now, |next| next.0.0));
            while let Some(call) = self.first_record(&words[taken[ring]..]) {
                let end = call[record::START].saturating_add(call[record::WALL]);
                if end > next {
                    queue.extend((end <= now).then_some(Reverse((end, ring))));
                    break;
                }
                self.count(call, overhead);
                taken[ring] += call.len();
            }
        }
        pending.iter_mut().zip(taken).for_each(|(ring, count)| drop(ring.words.drain(..count)));
        self.rings = pending;
    }

    fn first_record<'w>(&self, words: &'w [u64]) -> Option<&'w [u64]> {
        let function = self.spec.functions.get(symbol(words.get(..record::WORDS)?))?;
        words.get(..record::WORDS + self.counters.len() + function.captures.len())
    }

    /// Bytes in, bytes out and work. What is negative or no number counts as 0.
    fn volumes(&mut self, function: &Function, process: u64, captured: &[u64]) -> [f64; 3] {
        let sound = |value: f64| if value.is_finite() && value > 0.0 { value } else { 0.0 };
        let [sent, returned] = function.volumes.each_ref().map(|formula| sound(formula.evaluate(captured)).round());
        let volumes =
            [sent, returned, function.work.as_ref().map_or(sent + returned, |it| sound(it.evaluate(captured)))];
        match &function.handle {
            None => volumes,
            Some(Handle::Makes(handle)) => {
                let handle = handle.evaluate(captured).to_bits();
                self.handles.extend([((process, handle), volumes), ((0, handle), volumes)]);
                [0.0; 3]
            }
            // A process has the handles of the one that it is a copy of.
            Some(Handle::Uses(handle)) => {
                let handle = handle.evaluate(captured).to_bits();
                let known = [process, 0].into_iter().find_map(|process| self.handles.get(&(process, handle)).copied());
                self.unknown_handles += u64::from(known.is_none());
                known.unwrap_or_default()
            }
        }
    }

    fn count(&mut self, call: &[u64], inner_overhead: &mut u64) {
        let (tag, (counted, captured)) = (call[record::TAG], call[record::WORDS..].split_at(self.counters.len()));
        let (is_nested, overhead) = (tag & record::NESTED != 0, call[record::OVERHEAD]);
        if tag & record::FIRST != 0 {
            self.threads += 1;
            self.processes.insert(tag >> 32);
        }
        self.overhead = self.overhead.saturating_add(overhead);
        let within = if is_nested { 0 } else { std::mem::take(inner_overhead) };
        *inner_overhead = inner_overhead.saturating_add(if is_nested { overhead } else { 0 });
        let (wall, cpu) = (call[record::WALL].saturating_sub(within), call[record::CPU].saturating_sub(within));
        let (function, run) = (&self.spec.functions[symbol(call)], &self.functions[symbol(call)].run);
        if run.calls == 0
            || run.is_nested != is_nested
            || function.handle.is_some()
            || !run.captured.iter().eq(captured)
        {
            let (volumes, sums) = (self.volumes(function, tag >> 32, captured), &mut self.functions[symbol(call)]);
            sums.end_run();
            captured.clone_into(&mut sums.run.captured);
            (sums.run.volumes, sums.run.is_nested) = (volumes, is_nested);
        }
        let sums = &mut self.functions[symbol(call)];
        (sums.run.calls, sums.run.wall) = (sums.run.calls + 1, sums.run.wall.saturating_add(wall));
        sums.cpu = sums.cpu.saturating_add(cpu);
        sums.counters.iter_mut().zip(counted).for_each(|(sum, &count)| *sum = sum.saturating_add(count));
        if is_nested {
            return;
        }
        let start = call[record::START].saturating_add(call[record::WALL] - wall);
        self.busy.add(start, start.saturating_add(wall));
    }

    pub fn finish(mut self, program: Vec<String>, time: Duration, mut notes: Vec<String>) -> Profile {
        self.functions.iter_mut().for_each(Sums::end_run);
        let profile = |(sums, function): (Sums, &Function)| {
            let mut sizes: Vec<_> = sums.sizes.into_values().collect();
            sizes.sort_by(|a, b| {
                a.each(a.work).total_cmp(&b.each(b.work)).then(a.each(a.bytes()).total_cmp(&b.each(b.bytes())))
            });
            FunctionProfile {
                name: function.signature.name.clone(),
                totals: sums.totals,
                cpu_seconds: sums.cpu as f64 * NANOSECOND,
                nested_calls: sums.nested,
                counters: self.counters.iter().map(|counter| counter.name.to_owned()).zip(sums.counters).collect(),
                only_plans: matches!(function.handle, Some(Handle::Makes(_))),
                sizes,
            }
        };
        let called = self.functions.into_iter().zip(&self.spec.functions).filter(|(sums, _)| sums.totals.calls > 0);
        let mut functions: Vec<_> = called.map(profile).collect();
        functions.sort_by(|a, b| b.totals.seconds.total_cmp(&a.totals.seconds));
        if functions.is_empty() {
            let names = self.spec.libraries.join(", ");
            notes.push(format!(
                "No function of the spec was called in {names}. A library that is linked statically is not seen."
            ));
        }
        if self.unknown_handles > 0 {
            notes.push(format!(
                "{} calls have no volumes, since no function of the spec made their handle.",
                self.unknown_handles
            ));
        }
        let (library_seconds, overhead) = (self.busy.total() * NANOSECOND, self.overhead as f64 * NANOSECOND);
        let (format, processes, threads) = (Profile::FORMAT, self.processes.len() as u64, self.threads);
        let (seconds, assumed_rate) = (time.as_secs_f64(), self.spec.rate);
        let profile =
            Profile { format, program, seconds, library_seconds, processes, threads, assumed_rate, notes, functions };
        Profile { seconds: (seconds - overhead * profile.overlap()).max(library_seconds), ..profile }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_that_overlap_count_once() {
        let mut busy = Busy::default();
        [(10, 20), (15, 30), (40, 50), (60, 70), (45, 80)].into_iter().for_each(|(start, end)| busy.add(start, end));
        assert_eq!(busy.total(), 60.0);
        // More than are kept apart, and then one call that covers the later half of them.
        (0..1 << 20).for_each(|number| busy.add(100 + 4 * number, 101 + 4 * number));
        assert_eq!((busy.total(), busy.spans.len() < MAX_SPANS), (f64::from(60 + (1 << 20)), true));
        busy.add(100 + (1 << 21), 100 + (1 << 22));
        assert!((busy.total() / f64::from(60 + (1 << 19) + (1 << 21)) - 1.0).abs() < 1e-4);
    }
}
