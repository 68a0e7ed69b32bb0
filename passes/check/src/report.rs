//! What a check found, which is also the layout of its JSON, and its short form for a terminal.

use std::fmt;

use recubin_page::{count, short};
use recubin_probe::marks::{Line, Site, Space};
use serde::{Deserialize, Serialize};

use crate::findings::Actor;

/// The result of a check.
#[derive(Clone, Serialize)]
pub struct Report {
    /// Of this layout.
    pub version: u32,
    /// By kernel and address.
    pub findings: Vec<Finding>,
    pub watches: Vec<Watch>,
    pub launches: Vec<Launched>,
    /// All that were checked.
    pub accesses: u64,
    /// What was not.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    OutOfBounds,
    Misaligned,
    Uninitialized,
    Race,
    Barrier,
    Assert,
}

/// All times that one thing went wrong at one instruction. The details are those of the first.
#[derive(Clone, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub kernel: String,
    /// What to call the kernel for people. It starts as its name.
    #[serde(skip)]
    pub title: String,
    /// The index in [`Report::launches`].
    pub launch: usize,
    /// Of a race, the write.
    #[serde(flatten)]
    pub at: Instruction,
    /// The other access of a race, or the other barrier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other: Option<Instruction>,
    pub message: String,
    pub count: u64,
    /// The first few.
    pub threads: Vec<Thread>,
    pub space: Option<Space>,
    pub buffer: Option<String>,
    /// In bytes, from the start of the buffer or else of the space.
    pub offset: Option<i64>,
    /// For a race: any of `lanes`, `warps` and `blocks`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub across: Vec<&'static str>,
    #[serde(skip)]
    pub(crate) actors: Vec<Actor>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Instruction {
    pub address: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    pub instruction: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<Line>,
    /// The address and the line in words.
    #[serde(skip)]
    pub place: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Thread {
    pub block: [u32; 3],
    pub thread: [u32; 3],
}

/// The values that threads had at a place.
#[derive(Clone, Debug, Serialize)]
pub struct Watch {
    /// As it was asked for.
    pub text: String,
    pub count: u64,
    pub nans: u64,
    pub least: Option<f64>,
    pub greatest: Option<f64>,
    /// One of this many values is among the samples.
    pub stride: u64,
    /// The thread's number in the grid, and its value.
    pub samples: Vec<(u64, f64)>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Launched {
    pub kernel: String,
    pub accesses: u64,
    /// The addresses of the buffers that it read, and of those that it wrote.
    pub reads: Vec<u64>,
    pub writes: Vec<u64>,
    /// Why it did not finish.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
}

impl Report {
    /// Whether nothing was found, and every launch finished.
    pub fn is_clean(&self) -> bool {
        self.findings.is_empty() && self.launches.iter().all(|launch| launch.stopped.is_none())
    }

    /// Whether the buffers hold what they would without the checker.
    pub fn ran_unchanged(&self) -> bool {
        self.findings.iter().all(|finding| !matches!(finding.kind, Kind::OutOfBounds | Kind::Misaligned))
            && self.launches.iter().all(|launch| launch.stopped.is_none())
    }

    pub(crate) fn verdict(&self) -> String {
        let findings = match self.findings.len() {
            0 => "No findings".to_owned(),
            1 => "1 finding".to_owned(),
            more => format!("{more} findings"),
        };
        format!("{findings} in {} accesses.", count(self.accesses))
    }

    /// The notes, and why launches stopped.
    pub(crate) fn caveats(&self) -> impl Iterator<Item = String> {
        let stops = self.launches.iter().filter_map(|launch| launch.stopped.as_ref());
        stops.map(|why| format!("The launch stopped: {why}.")).chain(self.notes.iter().cloned())
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        ["out-of-bounds", "misaligned", "uninitialized", "race", "barrier", "assert"][self as usize]
    }
}

impl Finding {
    pub(crate) fn headline(&self) -> String {
        let times = if self.count == 1 { "once".into() } else { format!("{} times", count(self.count)) };
        format!("{} in {}, {times}", self.kind.name(), self.title)
    }
}

impl Instruction {
    pub(crate) fn new(site: &Site) -> Self {
        let Site { address, function, text, line, .. } = site.clone();
        Self { address, function, instruction: text, line, place: site.place_and_line() }
    }
}

impl Watch {
    pub(crate) fn verdict(&self) -> String {
        let range =
            self.least.zip(self.greatest).map(|(least, most)| format!(" from {} to {}", short(least), short(most)));
        let nans = (self.nans > 0).then(|| format!(", and {} of them NaN", count(self.nans)));
        format!("{} values{}{}", count(self.count), range.unwrap_or_default(), nans.unwrap_or_default())
    }
}

impl fmt::Display for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = |[x, y, z]: [u32; 3]| match (y, z) {
            (0, 0) => x.to_string(),
            (_, 0) => format!("{x},{y}"),
            _ => format!("{x},{y},{z}"),
        };
        write!(f, "thread {} of block {}", place(self.thread), place(self.block))
    }
}

/// Text from a binary as part of one line.
pub(crate) fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// The summary.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for finding in &self.findings {
            writeln!(f, "{}", plain(&finding.headline()))?;
            for at in [Some(&finding.at), finding.other.as_ref()].into_iter().flatten() {
                writeln!(f, "  {}  {}", plain(&at.place), plain(&at.instruction))?;
            }
            writeln!(f, "  {}", plain(&finding.message))?;
        }
        self.watches.iter().try_for_each(|watch| writeln!(f, "{}: {}", plain(&watch.text), watch.verdict()))?;
        self.caveats().try_for_each(|caveat| writeln!(f, "{}", plain(&caveat)))?;
        writeln!(f, "{}", self.verdict())
    }
}
