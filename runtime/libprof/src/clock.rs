//! The clock by which calls are timed.
//!
//! Asking the kernel twice would be half of what a recorded call costs. Where the kernel's own clock is the processor's
//! time stamp counter, it has checked that the counter is steady and the same on all cores, so we read that directly.

use std::time::{Duration, Instant};

use nix::time::ClockId;
use recubin_attach::abi::{nanoseconds, time_stamp};

const SOURCE: &str = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
/// Long enough to know the counter's rate to a ten-thousandth.
const CALIBRATION: Duration = Duration::from_millis(2);

/// What [`Board::tick`](recubin_attach::abi::Board::tick) is to hold.
pub fn tick() -> u64 {
    if !std::fs::read_to_string(SOURCE).is_ok_and(|source| source.trim() == "tsc") {
        return 0;
    }
    // Of several readings of both clocks, the quickest was not interrupted.
    let read = |_| (time_stamp(), Instant::now(), time_stamp());
    let quickest = || (0..8).map(read).min_by_key(|(before, _, after)| after.wrapping_sub(*before));
    let (first, (), last) = (quickest(), std::thread::sleep(CALIBRATION), quickest());
    let rate =
        first.zip(last).and_then(|(a, b)| ((b.1 - a.1).as_nanos() << 32).checked_div(b.0.wrapping_sub(a.0).into()));
    rate.unwrap_or(0) as u64
}

/// The time as records have it.
pub fn now(tick: u64) -> u64 {
    match tick {
        0 => ClockId::CLOCK_MONOTONIC.now().map_or(u64::MAX, |time| Duration::from(time).as_nanos() as u64),
        tick => nanoseconds(time_stamp(), tick),
    }
}
