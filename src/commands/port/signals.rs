//! Ends a port cleanly when it is told to stop.

use anyhow::{Context, Result};
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::{iterator::Signals, low_level};

/// From now on, a signal to stop also stops ptxas and removes its files. The output has no name until it is whole, so
/// there is nothing else to clean up. `SIGHUP` is left alone, since `nohup` counts on that.
pub fn handle(resumes: bool) -> Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGXFSZ]).context("cannot handle signals")?;
    std::thread::spawn(move || {
        // A write past the limit on file sizes then fails like one to a full disk, with a message.
        if let Some(signal) = signals.forever().find(|&signal| signal != SIGXFSZ) {
            recubin::Ptxas::abandon_all();
            let advice = if resumes { "; the same command resumes from the cache" } else { "" };
            eprintln!("error: interrupted by {}{advice}", low_level::signal_name(signal).unwrap_or_default());
            low_level::emulate_default_handler(signal).ok();
        }
    });
    Ok(())
}
