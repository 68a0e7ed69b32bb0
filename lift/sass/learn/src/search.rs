//! Grows a table in rounds, until it reads every word that was tried as nvdisasm does.
//!
//! A word that the table refuses seeds a new form. A word that it misreads seeds an exception to the form at fault,
//! which is how aliases such as `IMAD.MOV` are found. A form that is still at fault in the end is withdrawn.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Write;

use rayon::prelude::*;
use recubin_sass::layout::plain_schedule;
use recubin_sass::table::{Layout, SCHEDULE, VERSION};
use recubin_sass::{Decoder, TableError};

use crate::derive::{Check, Derived, Seed, checks, derive};
use crate::draft::Draft;
use crate::mutate::judge;
use crate::parts::Parts;
use crate::survey::{bits_of, field_text};
use crate::{Comparison, Mutator, Nvdisasm, NvdisasmError, Verdict, instruction_bits};

const MAX_ROUNDS: usize = 16;
/// With more exceptions than this, an opcode number follows a rule that the learner cannot express.
const MAX_EXCEPTIONS: usize = 160;
/// Seeds that share runs of nvdisasm.
const SEEDS_AT_ONCE: usize = 400;
const ELUSIVE_DRAWS: usize = 128;
/// Words drawn from the table that is extended, to find where the new architecture differs.
const INHERITED_CHECKS: usize = 30_000;

#[derive(Debug, thiserror::Error)]
pub enum LearnError {
    #[error(transparent)]
    Nvdisasm(#[from] NvdisasmError),
    #[error("the learned table does not compile: {0}")]
    Table(#[from] TableError),
}

pub struct Learner {
    pub nvdisasm: Nvdisasm,
    /// The architecture whose table to build on.
    pub extends: Option<u32>,
    /// How far to search beyond the samples: their neighbours and every opcode number are one step away.
    pub depth: usize,
}

/// The state after a round.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub round: usize,
    pub forms: usize,
    pub seeds: usize,
}

pub struct Learned {
    /// The text of the table.
    pub table: String,
    pub forms: usize,
    /// How many different sample words the table reads exactly, of how many.
    pub samples: (usize, usize),
    /// Words that no form could be fitted to: samples that stay refused, and words that an extended table misreads.
    pub contradictions: Vec<Comparison>,
    /// Forms that were withdrawn for misreading a word.
    pub withdrawn: usize,
    /// By opcode, bits that samples set and nvdisasm ignores.
    pub unexplained: BTreeMap<String, String>,
}

#[derive(Default)]
struct Search {
    drafts: Vec<Draft>,
    texts: HashSet<String>,
    /// The pinned bits of each seed so far, and the rest of what mattered in its word.
    tried: HashSet<(u128, u128)>,
    /// By how much they tell: one special number, two, then modifiers, random words and samples.
    checks: [Vec<Check>; 3],
    /// Words that should have a form.
    wanted: Vec<(Seed, Check)>,
}

impl Learner {
    /// `samples` are words that a compiler wrote.
    pub fn learn(
        &self,
        samples: impl Iterator<Item = u128>,
        progress: impl Fn(Progress),
    ) -> Result<Learned, LearnError> {
        let layout = self.nvdisasm.layout;
        let samples: BTreeSet<_> = samples.map(|word| word & !SCHEDULE.mask() | plain_schedule(layout)).collect();
        let samples = self.check(samples.into_iter().collect())?;
        let mut search = Search::default();
        let seeded =
            |keep, reach| move |check: Check| (Seed { word: check.word, pinned: 0, loose: 0, keep, reach }, check);
        search.wanted.extend(samples.iter().cloned().map(seeded(u128::MAX, self.depth)));
        search.checks[2].clone_from(&samples);
        if self.depth > 0 {
            search.wanted.extend(self.every_opcode()?.into_iter().map(seeded(0, self.depth - 1)));
        }
        if let Some(base) = self.extends.and_then(|sm| Decoder::new(sm).ok()) {
            let mut mutator = Mutator::new(&base, |_| true, 0);
            let words = (0..INHERITED_CHECKS).map(|_| mutator.word() & !SCHEDULE.mask() | plain_schedule(layout));
            search.checks[2].extend(self.check(words.collect())?);
        }
        for round in 1..=MAX_ROUNDS {
            let (decoder, before) = (self.compile(&mut search.drafts)?.1, search.drafts.len());
            let seeds = search.seeds(&decoder);
            if seeds.is_empty() && search.drafts.len() == before {
                break;
            }
            let known = |draft: &Draft| search.texts.contains(&draft.text(layout));
            let derived = seeds.par_chunks(SEEDS_AT_ONCE).map(|seeds| derive(&self.nvdisasm, seeds, known));
            for Derived { draft, checks, neighbours } in derived.collect::<Result<Vec<_>, _>>()?.into_iter().flatten() {
                if search.texts.insert(draft.text(layout)) {
                    search.drafts.push(draft);
                    search.checks.iter_mut().zip(checks).for_each(|(all, new)| all.extend(new));
                    search.wanted.extend(neighbours);
                }
            }
            progress(Progress { round, forms: search.drafts.len(), seeds: seeds.len() });
        }
        self.conclude(search, &samples)
    }

    fn check(&self, words: Vec<u128>) -> Result<Vec<Check>, NvdisasmError> {
        let readings = self.nvdisasm.read(&words)?;
        Ok(checks(words, readings))
    }

    /// Legal words for every value of the opcode bits that has some.
    fn every_opcode(&self) -> Result<Vec<Check>, NvdisasmError> {
        let (layout, mut random) = (self.nvdisasm.layout, fastrand::Rng::with_seed(0));
        let (key, free) =
            (layout.key(), instruction_bits(layout).filter(|&bit| bit < 92).fold(0, |bits, bit| bits | 1 << bit));
        let mut draw =
            |bits: u128| bits | random.u128(..) & random.u128(..) & free & !key.mask() | plain_schedule(layout);
        // The other bits that are known to pick among instructions.
        let backgrounds: &[u128] = match layout {
            Layout::Kepler => &[0, 1, 2],
            Layout::Maxwell => &[0, 1 << 51],
            Layout::Volta => &[0, 1 << 91],
        };
        let plain: Vec<_> = (0..)
            .map_while(|value| key.put(value))
            .flat_map(|key| backgrounds.iter().map(move |bits| key | bits))
            .collect();
        let words = plain.iter().map(|bits| bits | plain_schedule(layout)).chain(plain.iter().map(|&bits| draw(bits)));
        let mut checks = self.check(words.collect())?;
        // Where zero is not a legal value of every field, it takes more draws.
        let keys = |valid| -> BTreeSet<_> {
            let read =
                checks.iter().filter(|check| check.reading.as_ref().is_some_and(|reading| reading.is_valid() == valid));
            read.map(|check| check.word & key.mask()).collect()
        };
        let elusive = keys(false).difference(&keys(true)).flat_map(|&bits| [bits; ELUSIVE_DRAWS]).map(draw).collect();
        checks.extend(self.check(elusive)?);
        Ok(checks)
    }

    fn conclude(&self, mut search: Search, samples: &[Check]) -> Result<Learned, LearnError> {
        let (decoder, mut withdrawn) = (self.compile(&mut search.drafts)?.1, 0);
        for (_, form) in search.checks.iter().flat_map(|checks| misread(&decoder, checks)) {
            let draft = form.map(|index| &mut search.drafts[index]);
            withdrawn += usize::from(draft.is_some_and(|draft| !std::mem::replace(&mut draft.refuses, true)));
        }
        let (table, decoder) = self.compile(&mut search.drafts)?;
        let compare = |check: &Check| {
            let (verdict, ours) = judge(&decoder, check.word, check.reading.as_ref());
            Comparison { word: check.word, verdict, ours, theirs: check.reading.clone().map(|reading| reading.text) }
        };
        let mut contradictions: Vec<_> =
            samples.iter().map(compare).filter(|sample| sample.verdict != Verdict::Exact).collect();
        let samples = (samples.len() - contradictions.len(), samples.len());
        contradictions.extend(misread(&decoder, &search.checks[2]).into_iter().map(|(check, _)| compare(check)));
        let mut unexplained = BTreeMap::<_, u128>::new();
        for draft in search.drafts.iter().filter(|draft| !draft.refuses && draft.silent & draft.word != 0) {
            *unexplained.entry(draft.opcode.to_string()).or_default() |= draft.silent & draft.word;
        }
        let unexplained = unexplained.into_iter().map(|(opcode, bits)| (opcode, field_text(&bits_of(bits)))).collect();
        Ok(Learned { table, forms: search.drafts.len(), samples, contradictions, withdrawn, unexplained })
    }

    /// Writes the table, and leaves the drafts in the order of its forms.
    fn compile(&self, drafts: &mut Vec<Draft>) -> Result<(String, Decoder), TableError> {
        let Nvdisasm { sm, layout, .. } = self.nvdisasm;
        let name = format!("{layout:?}").to_lowercase();
        let mut text = format!("# Learned from what nvdisasm prints.\n%version {VERSION}\n%layout {name}\n%sm {sm}\n");
        self.extends.inspect(|sm| text += &format!("%extends {sm}\n"));
        for row in rows(std::mem::take(drafts), layout) {
            for (index, draft) in row.iter().enumerate() {
                _ = writeln!(text, "{}{}", if index == 0 { "\n" } else { "    | " }, draft.text(layout));
            }
            drafts.extend(row);
        }
        let decoder = Decoder::with_table(sm, &[("learned", &text)])?;
        Ok((text, decoder))
    }
}

impl Search {
    /// The seeds of the next round. Exceptions that only refuse need no seed, and are added at once.
    fn seeds(&mut self, decoder: &Decoder) -> Vec<Seed> {
        let layout = decoder.table().layout;
        let (mut seeds, mut refusals, mut inherited) = (Vec::new(), Vec::new(), Vec::new());
        let mut exceptions = BTreeMap::<_, usize>::new();
        for draft in self.drafts.iter().filter(|draft| draft.pinned & !SCHEDULE.mask() != 0) {
            *exceptions.entry(layout.key().get(draft.word)).or_default() += 1;
        }
        // For each form, this round's exceptions. A word that one of them covers needs none of its own.
        let mut pending = BTreeMap::<usize, Vec<Seed>>::new();
        for (tier, checks) in self.checks.iter().enumerate() {
            for (check, form) in misread(decoder, checks) {
                let (word, legal) = (check.word, Parts::of_valid(check.reading.as_ref()).is_some());
                let Some(form) = form else {
                    inherited.push((Seed { word, pinned: 0, loose: 0, keep: u128::MAX, reach: 0 }, check.clone()));
                    continue;
                };
                let (draft, earlier) = (&self.drafts[form], pending.entry(form).or_default());
                let covered = earlier.iter().any(|seed| tier == 2 || (seed.word ^ word) & seed.pinned == 0);
                let count = exceptions.entry(layout.key().get(word)).or_default();
                if covered || *count > MAX_EXCEPTIONS {
                    continue;
                }
                let is_new = |&pinned: &u128| self.tried.insert((pinned, word & (pinned | draft.fixed)));
                let Some(pinned) = pins(draft, word, legal).find(is_new) else { continue };
                let seed = Seed { word, pinned, keep: draft.fixed, loose: !draft.fixed, reach: 0 };
                *count += 1;
                earlier.push(seed);
                if legal { seeds.push(seed) } else { refusals.push(draft.refusing(word, pinned)) }
            }
        }
        self.drafts.extend(refusals.into_iter().filter(|draft| self.texts.insert(draft.text(layout))));
        self.wanted.retain(|(seed, check)| {
            !self.tried.contains(&(0, seed.word))
                && judge(decoder, check.word, check.reading.as_ref()).0 == Verdict::Refused
        });
        // Of the words that look alike one is tried in a round: its form will likely cover the others.
        let mut kinds = HashSet::new();
        for (seed, check) in self.wanted.iter().chain(&inherited) {
            let parts = Parts::of_valid(check.reading.as_ref()).filter(|_| !self.tried.contains(&(0, seed.word)));
            // Before Volta the key has bits of operands too.
            let key = if layout == Layout::Volta { layout.key().get(seed.word) } else { 0 };
            if parts.is_some_and(|parts| {
                kinds.insert((
                    key,
                    seed.keep != 0,
                    parts.opcode,
                    parts.shapes,
                    parts.names[1..].iter().map(Vec::len).collect::<Vec<_>>(),
                ))
            }) {
                self.tried.insert((0, seed.word));
                seeds.push(*seed);
            }
        }
        seeds
    }
}

/// Sets of bits that might make `word` an exception to a form, the most general first. A guess that is too general
/// only costs a round where the word is `legal`, but would refuse good words otherwise.
fn pins(draft: &Draft, word: u128, legal: bool) -> impl Iterator<Item = u128> {
    let union = |masks: &mut dyn Iterator<Item = u128>| masks.fold(0, |bits, mask| bits | mask) & !draft.fixed;
    let differs = |mask: &u128| (word ^ draft.word) & mask != 0;
    let special = || {
        draft
            .specials
            .iter()
            .filter(|(mask, values)| values.contains(&(word & mask)))
            .map(|&(mask, _)| mask)
            .filter(differs)
    };
    let choices = || draft.choices.iter().map(|&(mask, _)| mask);
    let registers = union(&mut special().filter(|mask| legal && word & mask == *mask && mask.count_ones() <= 8));
    let (numbers, names) = (union(&mut special()), union(&mut choices().filter(differs)));
    let guesses = [registers, if legal { names } else { 0 }, numbers | names, numbers | union(&mut choices())];
    let inherited = draft.pinned & !SCHEDULE.mask();
    guesses.into_iter().filter(|&pins| pins != 0).map(move |pins| pins | inherited)
}

/// The words that the decoder gets wrong, each with the form at fault unless that is in the extended table.
fn misread<'a>(decoder: &Decoder, checks: &'a [Check]) -> Vec<(&'a Check, Option<usize>)> {
    let wrong =
        checks.par_iter().filter(|check| judge(decoder, check.word, check.reading.as_ref()).0 == Verdict::Wrong);
    let address = |check: &Check| check.reading.as_ref().map_or(0, |reading| reading.address);
    wrong.map(|check| (check, decoder.form_index(address(check), check.word))).collect()
}

/// A row for each opcode, and one for opcodes whose forms overlap. Exceptions come before their rules.
fn rows(mut drafts: Vec<Draft>, layout: Layout) -> Vec<Vec<Draft>> {
    drafts.sort_by_key(|draft| draft.opcode.name());
    let mut rows: Vec<Vec<Draft>> = Vec::new();
    for forms in drafts.chunk_by(|a, b| a.opcode == b.opcode) {
        let overlapping = rows.extract_if(.., |row| row.iter().any(|old| forms.iter().any(|new| new.overlaps(old))));
        let row = overlapping.flatten().chain(forms.iter().cloned()).collect();
        rows.push(row);
    }
    for row in &mut rows {
        row.sort_by_key(|draft| {
            let exceptional = (draft.pinned & !SCHEDULE.mask()).count_ones();
            (
                std::cmp::Reverse(exceptional),
                layout.key().get(draft.word & draft.fixed),
                std::cmp::Reverse(draft.fixed.count_ones()),
            )
        });
    }
    rows
}
