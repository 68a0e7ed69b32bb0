//! What stands out in a profile, and its short form for a terminal.

use std::cmp::Reverse;
use std::fmt;

use recubin_page::{count, percent, short};

use crate::report::{Kernel, Place, Profile, share};

/// The rows of a user's counter that a summary shows.
const ROWS: usize = 5;

/// The worst site of one kind.
pub struct Highlight<'a> {
    pub title: &'static str,
    pub place: &'a Place,
    pub verdict: String,
}

/// The first of the items with the greatest cost, unless none has any.
fn worst<T>(items: &[T], cost: impl Fn(&T) -> u64) -> Option<&T> {
    items.iter().filter(|item| cost(item) > 0).min_by_key(|item| Reverse(cost(item)))
}

impl Kernel {
    pub(crate) fn highlights(&self) -> Vec<Highlight<'_>> {
        let block = worst(&self.blocks, |block| block.warps * block.instructions as u64).map(|block| {
            let (part, lanes) = (percent(block.share), percent(block.simt_efficiency));
            let verdict =
                format!("{} instructions, {part} of all issued, with {lanes} of lanes active", block.instructions);
            Highlight { title: "Hottest block", place: &block.place, verdict }
        });
        let access = worst(&self.accesses, |access| access.traffic.wasted_bytes()).map(|access| {
            let traffic = access.traffic;
            let (used, sectors) =
                (percent(traffic.memory_efficiency), share(traffic.global_sectors, traffic.global_requests));
            let verdict = format!("{used} of its bytes are used, in {} sectors a request", short(sectors));
            Highlight { title: "Worst access", place: &access.place, verdict }
        });
        let banks = worst(&self.accesses, |access| access.traffic.bank_conflicts).map(|access| {
            let (conflicts, requests) = (access.traffic.bank_conflicts, access.traffic.shared_requests);
            let verdict =
                format!("{} further passes, {} a request", count(conflicts), short(share(conflicts, requests)));
            Highlight { title: "Worst bank conflict", place: &access.place, verdict }
        });
        let branch = worst(&self.branches, |branch| branch.splits).map(|branch| {
            let verdict = format!("splits {} of {} times", count(branch.splits), count(branch.warps));
            Highlight { title: "Most divergent branch", place: &branch.place, verdict }
        });
        [block, access, banks, branch].into_iter().flatten().collect()
    }

    /// The headline figures, each with its label.
    pub(crate) fn figures(&self) -> Vec<(&'static str, String)> {
        let metrics = &self.metrics;
        let mut figures = vec![
            ("thread instructions", count(metrics.thread_instructions)),
            ("warp instructions", count(metrics.warp_instructions)),
            ("activity factor", percent(metrics.activity_factor)),
        ];
        figures.extend(metrics.divergence.map(|it| ("branch divergence", percent(it.branch_divergence))));
        figures.extend(metrics.divergence.map(|it| ("warp splits", count(it.warp_splits))));
        figures.extend(metrics.memory.map(|it| ("memory efficiency", percent(it.memory_efficiency))));
        figures.extend(metrics.memory.map(|it| ("bank conflicts", count(it.bank_conflicts))));
        figures.push(("barriers", count(metrics.barriers)));
        figures.extend(self.work.as_ref().map(|it| ("gain from repacking", format!("{:.2}x", it.repacking_gain))));
        figures.extend(metrics.cycles.map(|cycles| ("cycles of warps", count(cycles))));
        figures
    }

    pub(crate) fn extent(&self) -> String {
        let launches =
            if self.launches == 1 { "1 launch".into() } else { format!("{} launches", count(self.launches)) };
        format!("{launches}, {} threads in {} warps", count(self.metrics.threads), count(self.metrics.warps))
    }

    /// The address and the line of an instruction.
    pub(crate) fn locate(&self, place: &Place) -> String {
        self.sites[place.site].place_and_line().escape_debug().to_string()
    }
}

/// The summary.
impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for kernel in &self.kernels {
            writeln!(f, "{} on {}: {}", kernel.title.escape_debug(), self.device, kernel.extent())?;
            for Highlight { title, place, verdict } in kernel.highlights() {
                writeln!(f, "  {title:<22} {}  {}\n  {:<22} {verdict}", kernel.locate(place), place.instruction, "")?;
            }
            for (label, figure) in kernel.figures() {
                writeln!(f, "  {label:<22} {figure}")?;
            }
            let part = |issued| percent(share(issued, kernel.metrics.warp_instructions));
            let opcodes =
                kernel.opcodes.iter().take(ROWS).map(|it| format!("{} {}", it.opcode, part(it.warp_instructions)));
            writeln!(f, "  {:<22} {}", "opcodes", opcodes.collect::<Vec<_>>().join(", "))?;
            for (name, counter) in &kernel.counters {
                writeln!(f, "  {:<22} {}", format!("counter {name}"), count(counter.total))?;
                for (place, values) in
                    counter.rows.iter().filter_map(|row| Some((row.place.as_ref()?, &row.values))).take(ROWS)
                {
                    let sum = values.iter().fold(0, |sum: u64, &value| sum.wrapping_add(value));
                    writeln!(f, "  {:>22} {}  {}", count(sum), kernel.locate(place), place.instruction)?;
                }
            }
            for (name, log) in &kernel.logs {
                writeln!(f, "  {:<22} {} entries", format!("log {name}"), count(log.entries.len() as u64))?;
            }
            kernel.notes.iter().try_for_each(|note| writeln!(f, "  {note}"))?;
        }
        Ok(())
    }
}
