//! Profiles a program's library calls, and predicts the gain from offloading them.
//!
//! A [`Spec`] describes a library's functions. [`record`] runs a program with a wrapper round each, which LLVM compiles
//! from the spec, and gives a [`Profile`]. With a [`Model`] of an accelerator that makes an [`Estimate`], and a
//! [`Report`] shows both. The method is that of Matoga et al., "A flexible shared library profiler for early estimation
//! of performance gains in heterogeneous systems" (HPCS 2013).

mod clock;
mod counters;
mod curve;
mod estimate;
mod fields;
mod model;
mod profile;
mod report;
mod rings;
mod spec;
mod tally;
mod wrappers;

use std::ffi::{OsStr, OsString};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use recubin_attach::{Ended, Session};

pub use counters::Counter;
pub use estimate::{BreakEven, Estimate, FunctionEstimate};
pub use model::Model;
pub use profile::{FunctionProfile, Profile, Totals};
pub use report::Report;
pub use spec::Spec;

/// The result of profiling.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why there is no profile, or no estimate.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A spec or a model is faulty.
    #[error("line {line}: {cause}")]
    Text {
        /// Counted from 1.
        line: usize,
        /// What is wrong there.
        cause: String,
    },
    /// LLVM cannot compile the wrappers.
    #[error(transparent)]
    Wrappers(#[from] recubin_llvm::Error),
    /// The program cannot be run attached.
    #[error(transparent)]
    Attach(#[from] recubin_attach::Error),
}

/// Runs a program, and records its calls of a spec's functions with those of the counters that the system grants.
pub fn record(spec: &Spec, counters: &[Counter], program: &OsStr, arguments: &[OsString]) -> Result<(Profile, Ended)> {
    let (granted, mut notes) = counters::granted(counters);
    let session = Session::new(&wrappers::plan(spec)?)?;
    let mut rings = rings::Rings::new(session.directory(), &granted).map_err(Session::failed)?;
    let (mut tally, is_over, bell) = (tally::Tally::new(spec, granted), AtomicBool::new(false), rings.bell());
    let ended = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                rings.wait();
                tally.take(&rings, false);
            }
        });
        let ended = session.run(program, arguments);
        is_over.store(true, SeqCst);
        bell.ring();
        ended
    })?;
    tally.take(&rings, true);
    notes.extend(rings.notes());
    let command = std::iter::once(program).chain(arguments.iter().map(OsString::as_os_str));
    Ok((tally.finish(command.map(|word| word.to_string_lossy().into_owned()).collect(), ended.time, notes), ended))
}
