//! The counters and logs of the user's own probes.

use std::collections::BTreeMap;

use recubin_page::count;
use recubin_probe::Scope;

use crate::report::{Counter, Entry, Log, Place, Row};
use crate::{PREFIX, Sums};

pub fn counters(Sums { sites, observed, .. }: &Sums, notes: &mut Vec<String>) -> BTreeMap<String, Counter> {
    let own = observed.counters.iter().filter(|(name, _)| !name.starts_with(PREFIX));
    own.map(|(name, counter)| {
        let (scope, lost) = (counter.scope, counter.lost);
        notes.extend((lost > 0).then(|| format!("The counter {name} had no cell for {} additions.", count(lost))));
        let row = |(index, values): (usize, &[u64])| Row {
            index,
            place: (scope == Scope::Site).then(|| Place::new(sites, index)),
            values: values.to_vec(),
        };
        let rows = counter.rows().enumerate().filter(|(_, row)| row.iter().any(|&value| value != 0)).map(row).collect();
        let total = counter.cells.iter().fold(0, |sum: u64, &value| sum.wrapping_add(value));
        (name.clone(), Counter { scope, total, lost, rows })
    })
    .collect()
}

pub fn logs(Sums { sites, observed, .. }: &Sums, notes: &mut Vec<String>) -> BTreeMap<String, Log> {
    let own = observed.logs.iter().filter(|(name, _)| !name.starts_with(PREFIX));
    own.map(|(name, log)| {
        let lost = log.lost;
        notes.extend(
            (lost > 0).then(|| format!("The log {name} is full, and lacks {} entries; see --log-size.", count(lost))),
        );
        let entry = |&recubin_probe::Entry { header, values }: &_| Entry {
            block: header.block(),
            thread: header.thread(),
            site: header.site(),
            address: sites.get(header.site() as usize).map_or(0, |site| site.address),
            values: values[..log.fields.len()].to_vec(),
        };
        let entries = log.entries.iter().map(entry).collect();
        (name.clone(), Log { scope: log.scope, fields: log.fields.clone(), lost, entries })
    })
    .collect()
}
