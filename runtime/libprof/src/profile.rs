//! What a run has recorded. As JSON it can be read back, and estimated again.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// A program's calls of a library.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    /// The version of this layout, [`Profile::FORMAT`].
    pub format: u32,
    /// The command line.
    pub program: Vec<String>,
    /// How long the program ran, without what reading counters and waiting for the profiler cost it.
    pub seconds: f64,
    /// The part of that in which at least one thread was in the library.
    pub library_seconds: f64,
    /// How many processes made calls.
    pub processes: u64,
    /// How many threads did.
    pub threads: u64,
    /// The spec's guess at an accelerator's work in a second.
    pub assumed_rate: Option<f64>,
    /// What is missing, and why.
    pub notes: Vec<String>,
    /// Those that were called, the costliest first.
    pub functions: Vec<FunctionProfile>,
}

/// The calls of one function.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FunctionProfile {
    /// Its symbol.
    pub name: String,
    /// Of all its calls.
    #[serde(flatten)]
    pub totals: Totals,
    /// The time for which the calling threads ran.
    pub cpu_seconds: f64,
    /// How many of the calls were made within another that was recorded.
    pub nested_calls: u64,
    /// By name.
    pub counters: BTreeMap<String, u64>,
    /// Whether it only prepares the work of other calls, and so stays on the host.
    pub only_plans: bool,
    /// The calls that were not nested, grouped by their volumes, the least work first.
    pub sizes: Vec<Totals>,
}

/// Sums over some calls.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    /// How many.
    pub calls: u64,
    /// Their wall time.
    pub seconds: f64,
    /// What an accelerator would have to be sent.
    pub bytes_in: u64,
    /// What it would send back.
    pub bytes_out: u64,
    /// In the spec's unit.
    pub work: f64,
}

impl Profile {
    /// The version of the layout that this build writes and reads.
    pub const FORMAT: u32 = 1;
}

impl Totals {
    /// A sum's mean for one call.
    pub(crate) fn each(&self, sum: f64) -> f64 {
        sum / self.calls.max(1) as f64
    }

    pub(crate) fn bytes(&self) -> f64 {
        self.bytes_in as f64 + self.bytes_out as f64
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.calls = self.calls.saturating_add(other.calls);
        self.seconds += other.seconds;
        self.bytes_in = self.bytes_in.saturating_add(other.bytes_in);
        self.bytes_out = self.bytes_out.saturating_add(other.bytes_out);
        self.work += other.work;
    }
}
