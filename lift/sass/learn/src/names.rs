//! Splits the bits that change names into fields, and lists what each value of a field is called.
//!
//! Two bits belong to different fields if flipping both makes both of their changes.

use std::ops::Range;

use recubin_sass::table::{Field, Layout};

use crate::Reading;
use crate::parts::Parts;
use crate::survey::{Survey, bits_of, field_text};

const MAX_BITS: u32 = 8;
const MAX_NAMES: usize = 4;

type Names = [&'static str];

/// A field that picks names.
pub(crate) struct Group {
    /// The index in [`Parts::names`].
    pub slot: usize,
    pub mask: u128,
    field: Field,
    /// The names of the surveyed word that it decides.
    pub range: Range<usize>,
    /// For each value: the names joined by dots, or `None` where the instruction is illegal or of another form.
    entries: Vec<Option<String>>,
}

/// The shortest part of `base` that must be replaced to get `changed`, and its replacement.
fn edit<'a>(base: &Names, changed: &'a Names) -> (Range<usize>, &'a Names) {
    let start = base.iter().zip(changed).take_while(|(a, b)| a == b).count();
    let tail = base[start..].iter().rev().zip(changed[start..].iter().rev()).take_while(|(a, b)| a == b).count();
    (start..base.len() - tail, &changed[start..changed.len() - tail])
}

/// Whether `both` is `base` with the change of `first`, and further on that of `second`.
fn precedes(base: &Names, first: &Names, second: &Names, both: &Names) -> bool {
    let ((early, a), (late, b)) = (edit(base, first), edit(base, second));
    early.end <= late.start
        && [&base[..early.start], a, &base[early.end..late.start], b, &base[late.end..]].concat() == both
}

fn pairs(survey: &Survey) -> impl Iterator<Item = (usize, usize)> + use<> {
    (0..survey.names[0].len()).flat_map(|second| (0..second).map(move |first| (first, second)))
}

/// The words whose readings [`groups`] needs.
pub(crate) fn question(survey: &Survey) -> Vec<u128> {
    pairs(survey).map(|(a, b)| survey.word ^ 1 << survey.names[0][a].0 ^ 1 << survey.names[0][b].0).collect()
}

/// The fields, in the order of their names.
pub(crate) fn groups(survey: &Survey, layout: Layout, answer: &[Option<Reading>]) -> Vec<Group> {
    let (base, flips) = (&survey.parts.names[0], &survey.names[0]);
    // For each bit: the bits of its field, and the bits whose names come before its own.
    let mut fields: Vec<u128> = flips.iter().map(|(bit, _)| 1 << bit).collect();
    let mut after = vec![0u128; flips.len()];
    for ((a, b), reading) in pairs(survey).zip(answer) {
        let both = Parts::of(reading.as_ref()).filter(|both| both.has_shape_of(&survey.parts));
        let ordered = |a: usize, b: usize| {
            both.as_ref().is_some_and(|both| precedes(base, &flips[a].1, &flips[b].1, &both.names[0]))
        };
        if ordered(a, b) {
            after[b] |= 1 << flips[a].0;
        } else if ordered(b, a) {
            after[a] |= 1 << flips[b].0;
        } else if both.is_some() || flips[a].0 + 1 == flips[b].0 {
            let merged = fields[a] | fields[b];
            fields.iter_mut().filter(|field| **field & merged != 0).for_each(|field| *field = merged);
        }
    }
    let (mut groups, mut spare) = (Vec::new(), survey.illegal & !layout.key().mask());
    // A bit of a field looks fixed if flipping it alone gives a value without a name.
    let mut widened = |mask: u128| {
        let wider =
            Some(mask | (mask << 1 | mask >> 1) & spare).filter(|wider| wider.count_ones() < MAX_BITS).unwrap_or(mask);
        spare &= !wider;
        wider
    };
    for (index, &mask) in fields.iter().enumerate().filter(|&(index, mask)| !fields[..index].contains(mask)) {
        let edits = flips.iter().filter(|(bit, _)| mask >> bit & 1 == 1).map(|(_, names)| edit(base, names).0);
        let range = edits.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default();
        groups.extend(Group::new(0, widened(mask), range).map(|group| (group, (after[index] & !mask).count_ones())));
    }
    groups.sort_by_key(|(group, rank)| (group.range.start, group.range.end, *rank));
    let mut groups: Vec<_> = groups.into_iter().map(|(group, _)| group).collect();
    groups.dedup_by(|later, earlier| later.range.start < earlier.range.end);
    for (slot, flips) in survey.names.iter().enumerate().skip(1).filter(|(_, flips)| !flips.is_empty()) {
        let mask = flips.iter().fold(0, |mask, (bit, _)| mask | 1 << bit);
        groups.extend(Group::new(slot, widened(mask), 0..survey.parts.names[slot].len()));
    }
    groups
}

impl Group {
    fn new(slot: usize, mask: u128, range: Range<usize>) -> Option<Self> {
        let field = field_text(&bits_of(mask)).parse().ok().filter(|_| mask.count_ones() <= MAX_BITS)?;
        Some(Self { slot, mask, field, range, entries: Vec::new() })
    }

    /// The surveyed word with each value of the field.
    pub fn question(&self, survey: &Survey) -> impl Iterator<Item = u128> + use<> {
        let (field, rest) = (self.field, survey.word & !self.mask);
        (0..).map_while(move |value| Some(rest | field.put(value)?))
    }

    /// The values of the field that have a name, as bits of a word.
    pub fn legal_values(&self) -> Vec<u128> {
        (0..)
            .zip(&self.entries)
            .filter(|(_, entry)| entry.is_some())
            .filter_map(|(value, _)| self.field.put(value))
            .collect()
    }

    /// Takes the readings for its question, and adds the words that are of another form to `exits`.
    pub fn fill(&mut self, survey: &Survey, answer: &mut impl Iterator<Item = Option<Reading>>, exits: &mut Vec<u128>) {
        let base = &survey.parts.names[self.slot];
        for (word, reading) in self.question(survey).zip(answer) {
            let parts = Parts::of_valid(reading.as_ref());
            let is_kept =
                |parts: &Parts, slot: usize| slot == self.slot || parts.names[slot] == survey.parts.names[slot];
            let alike = |parts: &&Parts| {
                parts.has_shape_of(&survey.parts) && (0..parts.names.len()).all(|slot| is_kept(parts, slot))
            };
            let names = parts.as_ref().filter(alike).and_then(|parts| {
                parts.names[self.slot].strip_prefix(&base[..self.range.start])?.strip_suffix(&base[self.range.end..])
            });
            let entry = names.filter(|names| names.len() <= MAX_NAMES).map(|names| names.join("."));
            exits.extend((parts.is_some() && entry.is_none()).then_some(word));
            self.entries.push(entry);
        }
    }

    /// As a table writes it after the dot or colon: `FTZ@80` or `{- RM 3=RZ}@78:2`.
    pub fn text(&self) -> String {
        let field = field_text(&bits_of(self.mask));
        if let [Some(off), Some(on)] = self.entries.as_slice()
            && off.is_empty()
            && !on.is_empty()
        {
            return format!("{on}@{field}");
        }
        let entries = self.entries.iter().enumerate().filter_map(|(value, entry)| {
            let skips = value > 0 && self.entries[value - 1].is_none();
            let name = entry.as_deref().map(|name| if name.is_empty() { "-" } else { name })?;
            Some(if skips { format!("{value}={name}") } else { name.to_owned() })
        });
        format!("{{{}}}@{field}", entries.collect::<Vec<_>>().join(" "))
    }
}
