//! Counts what became of each kernel, and prints the tables.

use std::collections::BTreeMap;
use std::fmt;

use recubin_binary::Arch;
use recubin_oracle::{Comparison, Coverage, Mutant, Verdict};

use crate::library::Library;
use crate::{Part, Run};

/// What became of a kernel or a mutant, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ported,
    Refused(String),
    /// ptxas does not accept the port.
    Rejected(String),
    /// The host could tell the port from the original.
    Mismatched(String),
    /// recubin or LLVM broke down.
    Failed(String),
    Equal,
    Approximate,
    Different,
    Inconclusive(String),
    /// There is no machine code that must match the PTX.
    LeftOut(String),
    Caught,
    Missed(String),
    Unreached,
}

impl Outcome {
    pub fn of_refusal(reason: &str) -> Self {
        let begins = |prefixes: &[&str]| prefixes.iter().any(|prefix| reason.starts_with(prefix));
        let outcome = match () {
            () if begins(&["ptxas"]) => Self::Rejected,
            () if begins(&["internal error", "LLVM", "not valid LLVM IR"]) => Self::Failed,
            () => Self::Refused,
        };
        outcome(reason.to_owned())
    }

    pub fn of_mutant(Mutant { before, after, reached, caught, .. }: &Mutant) -> Self {
        let opcode = before.split(' ').find(|word| !word.starts_with('@')).unwrap_or_default();
        match (reached, caught) {
            (_, true) => Self::Caught,
            (true, _) => Self::Missed(format!("{}: {before} => {after}", opcode.split('.').next().unwrap_or_default())),
            (false, _) => Self::Unreached,
        }
    }

    fn column_and_reason(&self) -> (&'static str, Option<&str>) {
        match self {
            Self::Ported => ("ported", None),
            Self::Refused(reason) => ("refused", Some(reason)),
            Self::Rejected(reason) => ("rejected", Some(reason)),
            Self::Mismatched(reason) => ("mismatched", Some(reason)),
            Self::Failed(reason) => ("failed", Some(reason)),
            Self::Equal => ("equal", None),
            Self::Approximate => ("approximate", None),
            Self::Different => ("different", None),
            Self::Inconclusive(reason) => ("inconclusive", Some(reason)),
            Self::LeftOut(reason) => ("left out", Some(reason)),
            Self::Caught => ("caught", None),
            Self::Missed(reason) => ("missed", Some(reason)),
            Self::Unreached => ("unreached", None),
        }
    }
}

/// The columns in which any count means that something is wrong.
const WRONG: [&str; 4] = ["rejected", "mismatched", "failed", "different"];

/// A part's columns, and the name of the share that the first `.2` of them have.
fn layout(part: Part) -> (&'static [&'static str], &'static str, usize) {
    match part {
        Part::Lift | Part::Quality => (&["ported", "refused", "failed"], "ported %", 1),
        Part::Port => (&["ported", "refused", "rejected", "mismatched", "failed"], "ported %", 1),
        Part::Compiled | Part::Shipped => {
            (&["equal", "approximate", "different", "inconclusive", "refused", "failed", "left out"], "conclusive %", 3)
        }
        Part::Oracle => (&["equal", "approximate", "different", "inconclusive"], "conclusive %", 3),
        Part::Mutation => (&["caught", "missed", "unreached"], "caught %", 1),
    }
}

#[derive(Clone, Default)]
struct Tally {
    counts: BTreeMap<&'static str, usize>,
    /// For each column and cause, its count and the first example in the order of the alphabet.
    causes: BTreeMap<(&'static str, String), (usize, String)>,
    /// Over the kernels that were compared: the instructions of the references and of the ports.
    coverage: [Coverage; 2],
}

impl Tally {
    fn add_cause(&mut self, key: (&'static str, String), count: usize, example: &str) {
        let entry = self.causes.entry(key).or_insert_with(|| (0, example.to_owned()));
        *entry = (entry.0 + count, entry.1.as_str().min(example).to_owned());
    }

    fn add_coverage(&mut self, coverage: [Coverage; 2]) {
        for (sum, Coverage { reached, total }) in self.coverage.iter_mut().zip(coverage) {
            *sum = Coverage { reached: sum.reached + reached, total: sum.total + total };
        }
    }

    fn absorb(&mut self, other: &Self) {
        other.counts.iter().for_each(|(column, count)| *self.counts.entry(column).or_default() += count);
        other.causes.iter().for_each(|(key, (count, example))| self.add_cause(key.clone(), *count, example));
        self.add_coverage(other.coverage);
    }

    fn cells(&self, part: Part) -> Vec<String> {
        let (columns, _, good) = layout(part);
        let count = |column: &&str| self.counts.get(column).copied().unwrap_or(0);
        let percent = |part: usize, whole: usize| match whole {
            0 => "-".to_owned(),
            // Rounded down, so that 100.0 means all.
            _ => format!("{:.1}", (part * 1000 / whole) as f64 / 10.0),
        };
        let total = self.counts.values().sum::<usize>() - count(&"left out");
        let share = percent(columns[..good].iter().map(count).sum(), total);
        let counts = [total].into_iter().chain(columns.iter().map(count)).map(|count| count.to_string());
        counts.chain([share]).chain(self.coverage.map(|it| percent(it.reached, it.total))).collect()
    }
}

type Key = (Part, String, Option<Arch>);

/// The counts of one part, library and generation, while they are being made.
pub struct Row {
    key: Key,
    tally: Tally,
    verbose: bool,
}

fn part_name(part: Part) -> String {
    format!("{part:?}").to_lowercase()
}

impl Row {
    pub fn new(run: &Run, part: Part, library: &Library, from: Option<Arch>) -> Self {
        Self { key: (part, library.name.clone(), from), tally: Tally::default(), verbose: run.verbose }
    }

    pub fn part_name(&self) -> String {
        part_name(self.key.0)
    }

    pub fn count(&mut self, kernel: &str, outcome: Outcome) {
        let (column, reason) = outcome.column_and_reason();
        *self.tally.counts.entry(column).or_default() += 1;
        let Some(reason) = reason else { return };
        let from = self.key.2.map_or(String::new(), |from| format!(" {from}"));
        let example = format!("{}{from} {kernel}: {reason}", self.key.1);
        if self.verbose && column != "left out" {
            say!("{column}: {example}");
        }
        self.tally.add_cause((column, cause(&outcome, reason).to_owned()), 1, &example);
    }

    pub fn count_comparison(&mut self, kernel: &str, comparison: &Comparison) {
        let outcome = match &comparison.verdict {
            Verdict::Equal => Outcome::Equal,
            Verdict::WithinBounds => Outcome::Approximate,
            Verdict::Different(_) => Outcome::Different,
            Verdict::Inconclusive(reason) => Outcome::Inconclusive(reason.clone()),
        };
        if outcome != Outcome::Different {
            self.tally.add_coverage([comparison.reference, comparison.port]);
        }
        self.count(kernel, outcome);
    }
}

/// A reason without what is particular to one kernel.
fn cause<'a>(outcome: &Outcome, reason: &'a str) -> &'a str {
    let separator = if let Outcome::Missed(_) | Outcome::Mismatched(_) = outcome { ": " } else { " at 0x" };
    reason.split(separator).next().unwrap_or(reason)
}

#[derive(Default)]
pub struct Tallies(BTreeMap<Key, Tally>);

impl Tallies {
    pub fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|(key, tally)| self.0.entry(key).or_default().absorb(&tally));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_clean(&self) -> bool {
        self.0.values().flat_map(|tally| tally.counts.keys()).all(|column| !WRONG.contains(column))
    }

    fn write_part(&self, f: &mut fmt::Formatter, part: Part) -> fmt::Result {
        let (columns, share, _) = layout(part);
        let name = part_name(part);
        let mut head = [&[name.as_str(), "from", "total"], columns, &[share]].concat();
        if columns.contains(&"equal") {
            head.extend(["reached %", "of port %"]);
        }
        let mut lines = vec![head.into_iter().map(str::to_owned).collect::<Vec<_>>()];
        let mut all = Tally::default();
        for ((_, library, from), tally) in self.0.iter().filter(|(key, _)| key.0 == part) {
            let from = from.map_or(String::new(), |from| from.to_string());
            lines.push([vec![library.clone(), from], tally.cells(part)].concat());
            all.absorb(tally);
        }
        lines.push([vec!["all".to_owned(), String::new()], all.cells(part)].concat());
        let width = |column: usize| lines.iter().map(|line| line[column].len()).max().unwrap_or(0);
        let widths: Vec<usize> = (0..lines[0].len()).map(width).collect();
        for line in &lines {
            write!(f, "\n{:1$}", line[0], widths[0])?;
            line.iter().zip(&widths).skip(1).try_for_each(|(cell, &width)| write!(f, "  {cell:>width$}"))?;
        }
        writeln!(f)?;
        let mut causes: Vec<_> = all.causes.iter().collect();
        causes.sort_by_key(|((column, _), (count, _))| (column, std::cmp::Reverse(count)));
        for ((column, cause), (count, example)) in causes {
            writeln!(f, "{count:7} {column}: {cause}")?;
            if !matches!(*column, "left out" | "missed") {
                writeln!(f, "        as in {example}")?;
            }
        }
        Ok(())
    }
}

impl From<Row> for Tallies {
    fn from(Row { key, tally, .. }: Row) -> Self {
        Self((!tally.counts.is_empty()).then_some((key, tally)).into_iter().collect())
    }
}

impl FromIterator<Self> for Tallies {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut all = Self::default();
        parts.into_iter().for_each(|part| all.absorb(part));
        all
    }
}

impl rayon::iter::FromParallelIterator<Self> for Tallies {
    fn from_par_iter<I: rayon::iter::IntoParallelIterator<Item = Self>>(parts: I) -> Self {
        Vec::from_par_iter(parts).into_iter().collect()
    }
}

impl fmt::Display for Tallies {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut parts: Vec<Part> = self.0.keys().map(|key| key.0).collect();
        parts.dedup();
        parts.into_iter().try_for_each(|part| self.write_part(f, part))
    }
}
