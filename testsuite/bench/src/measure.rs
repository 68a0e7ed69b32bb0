//! Times a command, with all the processes that it starts.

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
    let (mut walls, mut cpus) = (Vec::new(), Vec::new());
    while walls.len() < runs || walls.iter().sum::<Duration>() < Duration::from_secs(1) {
        let (start, before) = (Instant::now(), cpu_of_children()?);
        let run = command.stdout(Stdio::null()).output().with_context(|| format!("cannot run {command:?}"))?;
        walls.push(start.elapsed());
        cpus.push(cpu_of_children()? - before);
        ensure!(run.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&run.stderr));
    }
    Ok(Timing { wall: median(walls), cpu: median(cpus) })
}

fn cpu_of_children() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok(Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds().try_into()?))
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}
