//! Shows how far a long job has come: as a bar on a terminal, and as a line now and then in a log.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use indicatif::{HumanDuration, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

/// What is done sooner than this came from the cache or was trivial, and says nothing about the rest.
const SETTLING: Duration = Duration::from_secs(1);
/// The time before the first line in a log. Each pause is twice the last, up to the longest.
const FIRST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Progress {
    bar: ProgressBar,
    state: Mutex<State>,
}

struct State {
    /// The steps that were done by the time that the job had settled.
    settled: Option<u64>,
    next_line: Duration,
}

impl Progress {
    pub fn new(steps: usize) -> Result<Self> {
        let bar = ProgressBar::hidden().with_finish(ProgressFinish::AndClear);
        bar.set_style(ProgressStyle::with_template("{wide_bar} {percent:>3}%  {elapsed} so far, {msg}")?);
        bar.set_length(steps as u64);
        Ok(Self { bar, state: Mutex::new(State { settled: None, next_line: FIRST_PAUSE }) })
    }

    pub fn advance(&self, steps: usize) {
        let (bar, mut state) = (&self.bar, self.state.lock().unwrap_or_else(PoisonError::into_inner));
        let (before, elapsed, total) = (bar.position(), bar.elapsed(), bar.length().unwrap_or_default());
        bar.inc(steps as u64);
        if elapsed < SETTLING || steps == 0 || bar.position() >= total {
            return;
        }
        let settled = *state.settled.get_or_insert_with(|| {
            bar.set_draw_target(ProgressDrawTarget::stderr());
            bar.enable_steady_tick(Duration::from_secs(1));
            before
        });
        let left = (elapsed - SETTLING).mul_f64((total - bar.position()) as f64 / (bar.position() - settled) as f64);
        bar.set_message(format!("about {} left", HumanDuration(left)));
        if bar.is_hidden() && elapsed >= state.next_line {
            state.next_line = elapsed + elapsed.min(LONGEST_PAUSE);
            eprintln!("{}% after {}, {}", 100 * bar.position() / total, HumanDuration(elapsed), bar.message());
        }
    }
}
