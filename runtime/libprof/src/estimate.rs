//! What a program would gain if its library calls ran on an accelerator.
//!
//! The rest of the program is taken to stay as it is, a call to wait for its result, and the accelerator to take one
//! call at a time.

use serde::Serialize;

use crate::curve::Curve;
use crate::{FunctionProfile, Model, Profile, Totals};

/// The range of work in which a break-even is sought, as powers of two, and the steps within each.
const MAX_POWER: i32 = 60;
const STEPS: i32 = 64;

/// The gain for a whole program.
#[derive(Clone, Debug, Serialize)]
pub struct Estimate {
    /// What it rests on.
    pub model: Model,
    /// The speed-up if all calls are offloaded.
    pub speedup_all: f64,
    /// The speed-up if only those are that gain.
    pub speedup_gaining: f64,
    /// The speed-up if they took no time at all.
    pub ceiling: f64,
    /// Those that the model can offload, and that were called from outside the library.
    pub functions: Vec<FunctionEstimate>,
}

/// The gain for one function's calls from outside the library.
#[derive(Clone, Debug, Serialize)]
pub struct FunctionEstimate {
    /// Its symbol.
    pub name: String,
    /// What they took.
    pub seconds: f64,
    /// What they would take offloaded.
    pub offloaded_seconds: f64,
    /// How many would gain.
    pub gaining_calls: u64,
    /// The size from which a call gains, if there is one.
    pub break_even: Option<BreakEven>,
}

/// The size of a call that takes as long offloaded as it does now.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct BreakEven {
    /// Its work.
    pub work: f64,
    /// Its bytes in and out.
    pub bytes: f64,
    /// Whether it lies outside the sizes that were recorded.
    pub is_extrapolated: bool,
}

fn directions(totals: &Totals) -> u8 {
    u8::from(totals.bytes_in > 0) + u8::from(totals.bytes_out > 0)
}

impl Model {
    /// The seconds of a group of calls, offloaded.
    pub(crate) fn offloaded(&self, function: &FunctionProfile, size: &Totals) -> Option<f64> {
        let one = self.time(&function.name, size.each(size.work), size.each(size.bytes()), directions(size));
        one.filter(|_| !function.only_plans).map(|one| one * size.calls as f64)
    }

    fn break_even(&self, function: &FunctionProfile) -> Option<BreakEven> {
        let (time, volume) = (Curve::of(&function.sizes, |it| it.seconds), Curve::of(&function.sizes, Totals::bytes));
        let offloaded = |work| self.time(&function.name, work, volume.volume(work), directions(&function.totals));
        let sizes = (0..=MAX_POWER * STEPS).rev().map(|step| (f64::from(step) / f64::from(STEPS)).exp2());
        let work = sizes.take_while(|&work| offloaded(work).is_some_and(|it| it < time.time(work))).last()?;
        let is_extrapolated = work < time.0.first()?.0 || work > time.0.last()?.0;
        Some(BreakEven { work, bytes: volume.volume(work), is_extrapolated })
    }
}

impl Profile {
    /// The share of a call's time that holds the program up. It is below 1 if threads were in calls at the same time.
    pub(crate) fn overlap(&self) -> f64 {
        let sum: f64 = self.functions.iter().flat_map(|function| &function.sizes).map(|size| size.seconds).sum();
        if sum > 0.0 { (self.library_seconds / sum).min(1.0) } else { 1.0 }
    }

    /// The speed-ups if all calls are offloaded, if only those that gain are, and if they took no time.
    pub(crate) fn speedups(&self, model: &Model) -> [f64; 3] {
        let (overlap, mut saved) = (self.overlap(), [0.0; 3]);
        for (function, size) in self.functions.iter().flat_map(|it| it.sizes.iter().map(move |size| (it, size))) {
            let Some(offloaded) = model.offloaded(function, size) else { continue };
            let (now, gain) = (overlap * size.seconds, overlap * size.seconds - offloaded);
            saved = [saved[0] + gain, saved[1] + gain.max(0.0), saved[2] + now];
        }
        let ([all, gaining, most], startup) = (saved, if saved[2] > 0.0 { model.startup } else { 0.0 });
        [all - startup, (gaining - startup).max(0.0), most].map(|saved| self.seconds / (self.seconds - saved).max(1e-9))
    }

    /// What the program would gain on an accelerator.
    pub fn estimate(&self, model: Model) -> Estimate {
        let overlap = self.overlap();
        let function = |function: &FunctionProfile| {
            let times = function.sizes.iter().map(|size| Some((size, model.offloaded(function, size)?)));
            let times = times.collect::<Option<Vec<_>>>().filter(|times| !times.is_empty())?;
            let gaining = times.iter().filter(|(size, offloaded)| *offloaded < overlap * size.seconds);
            Some(FunctionEstimate {
                name: function.name.clone(),
                seconds: times.iter().map(|(size, _)| size.seconds).sum(),
                offloaded_seconds: times.iter().map(|(_, offloaded)| offloaded).sum(),
                gaining_calls: gaining.fold(0, |sum: u64, (size, _)| sum.saturating_add(size.calls)),
                break_even: model.break_even(function),
            })
        };
        let ([speedup_all, speedup_gaining, ceiling], functions) =
            (self.speedups(&model), self.functions.iter().filter_map(function).collect());
        Estimate { model, speedup_all, speedup_gaining, ceiling, functions }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten seconds, of which a thousand small calls take one, and two large ones take eight. Work is a nanosecond each.
    fn profile(library_seconds: f64) -> Profile {
        let size = |calls, seconds| Totals {
            calls,
            seconds,
            bytes_in: (seconds * 1e9) as u64,
            bytes_out: 0,
            work: seconds * 1e9,
        };
        let (sizes, totals, name, counters) =
            (vec![size(1000, 1.0), size(2, 8.0)], size(1002, 9.0), "f".into(), [].into());
        let f = FunctionProfile { name, totals, cpu_seconds: 9.0, nested_calls: 0, counters, only_plans: false, sizes };
        let (program, notes, functions) = (vec![], vec![], vec![f]);
        Profile {
            format: 1,
            program,
            seconds: 10.0,
            library_seconds,
            processes: 1,
            threads: 1,
            assumed_rate: None,
            notes,
            functions,
        }
    }

    fn assert_near(found: [f64; 3], expected: [f64; 3]) {
        assert!(found.iter().zip(expected).all(|(found, expected)| (found / expected - 1.0).abs() < 1e-4), "{found:?}");
    }

    #[test]
    fn the_figures_are_those_worked_out_by_hand() {
        // A call costs 2 ms and a fifth of its time: the small ones 2.2 s in all, and the large ones 1.604 s.
        let model = Model::parse("latency = 1.5e-3\nlaunch = 0.5e-3\nbandwidth = 1e10\nrate = 1e10").unwrap();
        let estimate = profile(9.0).estimate(model.clone());
        assert_near(
            [estimate.speedup_all, estimate.speedup_gaining, estimate.ceiling],
            [10.0 / 4.804, 10.0 / 3.604, 10.0],
        );
        let FunctionEstimate { gaining_calls, break_even, .. } = estimate.functions[0];
        let BreakEven { work, is_extrapolated, .. } = break_even.unwrap();
        assert!(gaining_calls == 2 && (2.5e6..2.53e6).contains(&work) && !is_extrapolated, "{work}");
        let mut late = model.clone();
        late.startup = 7.0;
        assert_near(profile(9.0).speedups(&late), [10.0 / 11.804, 1.0, 10.0]);
        // Two threads made the calls side by side.
        assert_near(profile(4.5).speedups(&model), [10.0 / 9.304, 10.0 / 7.604, 10.0 / 5.5]);
    }

    #[test]
    fn timings_are_interpolated_and_a_saved_model_reads_back() {
        // A square root: 1e6 takes 0.1 ms, and 4e9 takes 6.325 ms.
        let model = Model::parse("[functions.f]\ntimings = [[1e10, 1e-2], [1e4, 1e-5]]").unwrap();
        assert_near(profile(9.0).speedups(&model), [10.0 / 1.11265, 10.0 / 1.11265, 10.0]);
        assert_near(profile(9.0).speedups(&Model::parse(&Model::measured(&profile(9.0))).unwrap()), [1.0, 1.0, 10.0]);
        let slow = profile(9.0).estimate(Model::parse("rate = 1e8").unwrap());
        assert!(slow.functions[0].break_even.is_none() && slow.speedup_gaining == 1.0);
        assert!(profile(9.0).estimate(Model::parse("functions.g.rate = 1").unwrap()).functions.is_empty());
    }
}
