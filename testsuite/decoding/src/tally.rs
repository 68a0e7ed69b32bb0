//! Counts verdicts, and keeps an example of each kind of fault.

use std::collections::BTreeMap;

use recubin_sass_learn::{Comparison, Verdict};

#[derive(Default)]
pub struct Tally {
    counts: [u64; 4],
    /// By verdict and opcode: how often, and the first.
    faults: BTreeMap<(Verdict, String), (u64, Comparison)>,
}

impl Tally {
    pub fn count(&self, verdict: Verdict) -> u64 {
        self.counts[verdict as usize]
    }

    pub fn add_exact(&mut self) {
        self.counts[Verdict::Exact as usize] += 1;
    }

    pub fn add(&mut self, comparison: Comparison) {
        self.counts[comparison.verdict as usize] += 1;
        if matches!(comparison.verdict, Verdict::Wrong | Verdict::Refused) {
            let text = comparison.theirs.as_ref().or(comparison.ours.as_ref()).map_or("", String::as_str);
            let opcode = text.split([' ', '.']).find(|word| !word.starts_with('@')).unwrap_or_default();
            self.faults.entry((comparison.verdict, opcode.to_owned())).or_insert((0, comparison)).0 += 1;
        }
    }

    #[must_use]
    pub fn merged(mut self, other: Self) -> Self {
        self.counts = std::array::from_fn(|index| self.counts[index] + other.counts[index]);
        for (kind, (count, example)) in other.faults {
            self.faults.entry(kind).or_insert((0, example)).0 += count;
        }
        self
    }

    pub fn print_heading(label: &str) {
        println!("{label:24}{:>12}{:>10}{:>10}{:>10}", "exact", "refused", "illegal", "wrong");
    }

    pub fn print(&self, label: &str) {
        let [exact, refused, illegal, wrong] = self.counts;
        println!("{label:24}{exact:>12}{refused:>10}{illegal:>10}{wrong:>10}");
    }

    /// Prints the total with the commonest faults, wrong ones first, and says whether nothing was wrong.
    pub fn conclude(&self, examples: usize) -> bool {
        self.print("all");
        let mut faults: Vec<_> = self.faults.values().collect();
        faults.sort_by_key(|(count, example)| std::cmp::Reverse((example.verdict, *count)));
        for (count, Comparison { word, verdict, ours, theirs }) in faults.into_iter().take(examples) {
            println!("{count:>7} {verdict:?} {word:#034x} {}", theirs.as_deref().unwrap_or("(illegal)"));
            if let Some(ours) = ours {
                println!("{:>48} {ours}", "ours:");
            }
        }
        self.count(Verdict::Wrong) == 0
    }
}
