//! Times a command, with all the processes that it starts.

use std::borrow::BorrowMut;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

/// The medians of several runs.
#[derive(Clone, Copy)]
pub struct Timing {
    pub wall: Duration,
    pub cpu: Duration,
}

/// Runs `command` at least `runs` times, and a quick one until a second has passed. What it prints is dropped.
pub fn measure(command: &mut Command, runs: usize) -> Result<Timing> {
    by_turns([command], runs).map(|[timing]| timing)
}

/// The same for several commands, which take turns so that they meet the same load.
pub fn by_turns<const N: usize>(mut commands: [impl BorrowMut<Command>; N], runs: usize) -> Result<[Timing; N]> {
    let (mut timings, start) = ([const { Vec::new() }; N], Instant::now());
    while timings[0].len() < runs || start.elapsed() < Duration::from_secs(1) {
        for (command, timings) in commands.iter_mut().zip(&mut timings) {
            timings.push(once(command.borrow_mut())?);
        }
    }
    let middle = |runs: &[Timing], part: fn(&Timing) -> Duration| median(runs.iter().map(part).collect());
    Ok(timings.map(|runs| Timing { wall: middle(&runs, |it| it.wall), cpu: middle(&runs, |it| it.cpu) }))
}

pub fn once(command: &mut Command) -> Result<Timing> {
    let (start, before) = (Instant::now(), cpu_of_children()?);
    let run = command.stdout(Stdio::null()).output().with_context(|| format!("cannot run {command:?}"))?;
    let timing = Timing { wall: start.elapsed(), cpu: cpu_of_children()? - before };
    ensure!(run.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&run.stderr));
    Ok(timing)
}

fn cpu_of_children() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok(Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds().try_into()?))
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
