//! Derives forms from seed words. The seeds go through each step together, since nvdisasm is slow to start.

use recubin_sass::table::{Layout, SCHEDULE};

use crate::draft::Draft;
use crate::mutate::random_word;
use crate::parts::Parts;
use crate::survey::{Survey, bits_of};
use crate::{Nvdisasm, NvdisasmError, Reading, names};

/// Random words that each form is checked on.
const RANDOM_CHECKS: usize = 24;
/// Words with random silent bits, for each value of a field of modifiers.
const SILENT_DRAWS: usize = 4;

/// A word that the table does not read as nvdisasm does.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Seed {
    pub word: u128,
    /// Bits to fix although they are part of a field: those that make the word an exception.
    pub pinned: u128,
    /// Bits to leave set if nvdisasm ignores them, because a compiler was seen to set them.
    pub keep: u128,
    /// Bits to leave free if nvdisasm ignores them, because the rule that this is an exception to has a field there.
    pub loose: u128,
    /// How many steps further to follow its neighbours.
    pub reach: usize,
}

/// A word with nvdisasm's reading.
#[derive(Clone)]
pub(crate) struct Check {
    pub word: u128,
    pub reading: Option<Reading>,
}

pub(crate) struct Derived {
    pub draft: Draft,
    /// Words of the form: first those with one special number, then with two, then the rest.
    pub checks: [Vec<Check>; 3],
    /// Words of other forms next to it.
    pub neighbours: Vec<(Seed, Check)>,
}

pub(crate) fn checks(words: Vec<u128>, readings: Vec<Option<Reading>>) -> Vec<Check> {
    words.into_iter().zip(readings).map(|(word, reading)| Check { word, reading }).collect()
}

pub(crate) fn derive(
    nvdisasm: &Nvdisasm,
    seeds: &[Seed],
    known: impl Fn(&Draft) -> bool,
) -> Result<Vec<Derived>, NvdisasmError> {
    let layout = nvdisasm.layout;
    let survey = |seeds: &[Seed]| -> Result<Vec<Option<Survey>>, NvdisasmError> {
        let questions: Vec<_> = seeds.iter().map(|seed| Survey::question(seed.word, layout)).collect();
        let answers = seeds.iter().zip(nvdisasm.answer(&questions)?);
        Ok(answers.map(|(seed, answer)| Survey::new(seed.word, seed.pinned, layout, &answer)).collect())
    };
    // A seed may sit on an alias, which hides fields. The first survey is only to move it away.
    let (mut ordinary, mut rough) = (Vec::<Seed>::new(), Vec::new());
    for (seed, survey) in seeds.iter().zip(survey(seeds)?) {
        let Some(survey) = survey else { continue };
        let moved = Seed { word: survey.ordinary_word(seed.pinned, seed.keep), keep: 0, ..*seed };
        if !ordinary.contains(&moved) {
            ordinary.push(moved);
            rough.push(survey);
        }
    }
    let surveys: Vec<_> =
        survey(&ordinary)?.into_iter().zip(rough).map(|(fine, rough)| fine.unwrap_or(rough)).collect();

    let answers = nvdisasm.answer(&surveys.iter().map(names::question).collect::<Vec<_>>())?;
    let groups: Vec<_> =
        surveys.iter().zip(answers).map(|(survey, answer)| names::groups(survey, layout, &answer)).collect();
    let values = |(survey, groups): (&Survey, &Vec<names::Group>)| {
        groups.iter().flat_map(|group| group.question(survey)).collect()
    };
    let answers = nvdisasm.answer(&surveys.iter().zip(&groups).map(values).collect::<Vec<_>>())?;

    let (mut drafts, mut questions) = (Vec::new(), Vec::new());
    for (((survey, seed), mut groups), answer) in surveys.iter().zip(&ordinary).zip(groups).zip(answers) {
        let mut exits: Vec<_> = bits_of(survey.exits).iter().map(|bit| survey.word ^ 1 << bit).collect();
        let mut answer = answer.into_iter();
        groups.iter_mut().for_each(|group| group.fill(survey, &mut answer, &mut exits));
        let Some(draft) = Draft::new(survey, &groups, seed.pinned, seed.loose).filter(|draft| !known(draft)) else {
            continue;
        };
        let mut random = fastrand::Rng::with_seed((draft.word ^ draft.word >> 64) as u64);
        let mut draw = |fixed: u128| {
            random_word(fixed, draft.word & fixed, layout, &mut random) & !SCHEDULE.mask()
                | draft.word & SCHEDULE.mask()
        };
        let [singles, pairs, mut drawn] = special_words(&draft);
        // An exception may have fixed more than it must, and left the rest of its words to the rule.
        let numbers = draft.specials.iter().fold(0, |bits, (mask, _)| bits | mask);
        let masks = [draft.fixed, draft.fixed & (!seed.loose | numbers)];
        drawn.extend(masks.into_iter().cycle().take(RANDOM_CHECKS).map(&mut draw));
        let loosened = bits_of(draft.fixed & seed.loose & !numbers & !SCHEDULE.mask());
        drawn.extend(loosened.iter().map(|bit| draft.word ^ 1 << bit));
        let mut awakened = Vec::new();
        if seed.reach == 0 {
            exits.clear();
        } else {
            exits.extend(other_sources(&draft, layout));
            // A bit that is silent here may be a suffix under another modifier, as `.H1` is for a 16-bit source.
            for (mask, values) in draft.choices.iter().filter(|_| draft.silent != 0) {
                let words = values.iter().flat_map(|value| [draft.word & !mask | value; SILENT_DRAWS]);
                awakened.extend(words.map(|word| word ^ random.u128(..) & draft.silent & !draft.word));
            }
        }
        questions.extend([singles, pairs, drawn, exits, awakened]);
        drafts.push((draft, seed.reach, &survey.parts.names));
    }
    let answers = nvdisasm.answer(&questions)?;
    let mut answers = questions.into_iter().zip(answers).map(|(words, readings)| checks(words, readings));
    let derived = drafts.into_iter().map(|(draft, reach, names)| {
        let [singles, pairs, drawn, mut exits, awakened] = std::array::from_fn(|_| answers.next().unwrap_or_default());
        let has_suffix =
            |check: &Check| Parts::of_valid(check.reading.as_ref()).is_some_and(|parts| parts.names[1..] != names[1..]);
        exits.extend(awakened.into_iter().filter(has_suffix));
        let neighbour = |check: Check| {
            let related = Parts::of(check.reading.as_ref()).is_some_and(|parts| parts.opcode == draft.opcode);
            let keep = if related { draft.silent & draft.word } else { 0 };
            (Seed { word: check.word, pinned: 0, loose: 0, keep, reach: reach - 1 }, check)
        };
        Derived { checks: [singles, pairs, drawn], neighbours: exits.into_iter().map(neighbour).collect(), draft }
    });
    Ok(derived.collect())
}

/// From Volta on, four bits say where an instruction's sources are. No single flip leads from a register to a number.
fn other_sources(draft: &Draft, layout: Layout) -> impl Iterator<Item = u128> {
    let rest = draft.word & !(7 << 9 | 1 << 91);
    let words = (0..16).map(move |value| rest | (value & 7) << 9 | (value >> 3) << 91);
    words.filter(move |_| layout == Layout::Volta)
}

/// The form's word with each special value of one number, and then with the first special value of another as
/// well, or beside each value of a field of modifiers.
fn special_words(draft: &Draft) -> [Vec<u128>; 3] {
    let free: Vec<_> = draft.specials.iter().filter(|(mask, _)| mask & draft.fixed == 0).collect();
    let (mut singles, mut pairs, mut named) = (vec![draft.word], Vec::new(), Vec::new());
    for (mask, values) in &free {
        for word in values.iter().map(|value| draft.word & !mask | value) {
            singles.push(word);
            pairs.extend(
                free.iter().filter(|(other, _)| other != mask).map(|(other, values)| word & !other | values[0]),
            );
        }
    }
    for (mask, values) in &draft.choices {
        for word in values.iter().map(|value| draft.word & !mask | value) {
            named.extend(free.iter().map(|(other, values)| word & !other | values[0]));
        }
    }
    pairs.sort_unstable();
    pairs.dedup();
    [singles, pairs, named]
}
