//! Runs a program in a directory of its own under a time limit, and leaves neither behind.

use std::io::{self, Read, Seek};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak, mpsc};
use std::{fs, thread, time::Duration};

use tempfile::TempDir;

/// How often the limit is checked. Ticks are counted, and not the clock, so a job that is suspended loses no time.
const TICK: Duration = Duration::from_millis(250);

type Running = Mutex<(Child, TempDir)>;
static RUNNING: Mutex<Vec<Weak<Running>>> = Mutex::new(Vec::new());

pub struct Finished {
    pub status: ExitStatus,
    /// Standard output, then standard error.
    pub messages: String,
    /// The contents of the file that was asked for, if the program wrote it.
    pub product: Vec<u8>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `command` in `directory`, and reads the file `product` there. `None` says that it ran past `limit`.
pub fn run(command: &mut Command, directory: TempDir, product: &str, limit: Duration) -> io::Result<Option<Finished>> {
    let (product, mut printed) = (directory.path().join(product), tempfile::tempfile()?);
    command.current_dir(&directory).stdin(Stdio::null()).stdout(printed.try_clone()?).stderr(Stdio::piped());
    let mut all = lock(&RUNNING);
    let mut child = command.spawn()?;
    let (id, stderr) = (child.id(), child.stderr.take());
    let running = Arc::new(Mutex::new((child, directory)));
    all.retain(|other| other.strong_count() > 0);
    all.push(Arc::downgrade(&running));
    drop(all);

    // The end of its standard error tells at once that the program is ending.
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut text = Vec::new();
        stderr.map(|stderr| stderr.take(1 << 24).read_to_end(&mut text));
        sender.send(text).ok();
    });
    let (mut errors, mut spent, mut pause) = (None, Duration::ZERO, Duration::from_micros(50));
    let status = loop {
        if errors.is_none() {
            errors = receiver.recv_timeout(TICK).inspect_err(|_| spent += TICK).ok();
        } else {
            thread::sleep(pause);
            (spent, pause) = (spent + pause, TICK.min(2 * pause));
        }
        let (child, _) = &mut *lock(&running);
        match child.try_wait()? {
            Some(status) => break status,
            None if spent > limit && spent > limit + starved(id) => {
                return child.kill().and_then(|()| child.wait()).map(|_| None);
            }
            None => {}
        }
    };
    let mut messages = Vec::new();
    printed.rewind().and_then(|()| printed.take(1 << 24).read_to_end(&mut messages))?;
    messages.extend(errors.or_else(|| receiver.recv_timeout(TICK).ok()).unwrap_or_default());
    let messages = String::from_utf8_lossy(&messages).into_owned();
    Ok(Some(Finished { status, messages, product: fs::read(product).unwrap_or_default() }))
}

/// How long a process has waited for a core, which a busy machine must not count against it.
fn starved(id: u32) -> Duration {
    let statistics = fs::read_to_string(Path::new("/proc").join(id.to_string()).join("schedstat")).unwrap_or_default();
    Duration::from_nanos(statistics.split(' ').nth(1).and_then(|waited| waited.parse().ok()).unwrap_or(0))
}

/// Kills every program that is running and removes its directory. The threads that wait for one, or want to start one,
/// never go on: this is for a process that is about to end.
pub fn abandon_all() {
    let all = lock(&RUNNING);
    for running in all.iter().filter_map(Weak::upgrade) {
        let mut guard = lock(&running);
        let (child, directory) = &mut *guard;
        child.kill().and_then(|()| child.wait()).ok();
        fs::remove_dir_all(directory).ok();
        std::mem::forget(guard);
    }
    std::mem::forget(all);
}
