//! The processor's and the kernel's counters, and which of them the system grants.

use std::os::fd::{FromRawFd, OwnedFd};
use std::{io, str::FromStr};

use nix::libc;
use recubin_attach::abi::{MAX_COUNTERS, counter_attributes};

/// Something that is counted for each call, by the name that `perf` has for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counter {
    pub(crate) name: &'static str,
    /// Its type and its number for `perf_event_open`.
    pub(crate) event: [u32; 2],
}

const KNOWN: [(&str, [u32; 2]); 7] = [
    ("cycles", [0, 0]),
    ("instructions", [0, 1]),
    ("cache-references", [0, 2]),
    ("cache-misses", [0, 3]),
    ("branches", [0, 4]),
    ("branch-misses", [0, 5]),
    ("page-faults", [1, 2]),
];

impl Counter {
    /// The most that are read in one run.
    pub const MAX: usize = MAX_COUNTERS;

    #[allow(unsafe_code)]
    fn open(self) -> io::Result<OwnedFd> {
        let attributes = counter_attributes(self.event[0], self.event[1]);
        // SAFETY: the attributes state their own size, and a result that is no error is a new file of ours.
        unsafe {
            match libc::syscall(libc::SYS_perf_event_open, attributes.as_ptr(), 0, -1, -1, 0) {
                ..0 => Err(io::Error::last_os_error()),
                file => Ok(OwnedFd::from_raw_fd(file as i32)),
            }
        }
    }
}

impl FromStr for Counter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = KNOWN.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
        found
            .map(|(name, event)| Self { name, event })
            .ok_or_else(|| format!("these are known: {}", KNOWN.map(|it| it.0).join(", ")))
    }
}

/// Those that can be opened, and a word on the others.
pub fn granted(wanted: &[Counter]) -> (Vec<Counter>, Vec<String>) {
    let (mut granted, mut denied, mut cause) = (Vec::new(), Vec::new(), "");
    for &counter in wanted.iter().take(MAX_COUNTERS) {
        let Err(error) = counter.open() else {
            granted.push(counter);
            continue;
        };
        denied.push(counter.name);
        cause = match error.kind() {
            io::ErrorKind::PermissionDenied => "the system does not allow it (see kernel.perf_event_paranoid)",
            _ => "this machine has no such counters",
        };
    }
    (
        granted,
        Vec::from_iter((!denied.is_empty()).then(|| format!("Not counted, since {cause}: {}.", denied.join(", ")))),
    )
}
