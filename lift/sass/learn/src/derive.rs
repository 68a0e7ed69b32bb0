//! Derives forms from seed words. The seeds go through each step together, since nvdisasm is slow to start.

use recubin_sass::table::SCHEDULE;

use crate::draft::Draft;
use crate::mutate::random_word;
use crate::parts::Parts;
use crate::survey::{Survey, bits_of};
use crate::{Nvdisasm, NvdisasmError, Reading, names};

/// Random words that each form is checked on.
const RANDOM_CHECKS: usize = 24;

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
        let schedule = draft.word & SCHEDULE.mask();
        let draw =
            |_| random_word(draft.fixed, draft.word & draft.fixed, layout, &mut random) & !SCHEDULE.mask() | schedule;
        let [singles, pairs, mut drawn] = special_words(&draft);
        drawn.extend((0..RANDOM_CHECKS).map(draw));
        questions.extend([singles, pairs, drawn, if seed.reach > 0 { exits } else { Vec::new() }]);
        drafts.push((draft, seed.reach));
    }
    let answers = nvdisasm.answer(&questions)?;
    let mut answers = questions.into_iter().zip(answers).map(|(words, readings)| checks(words, readings));
    let derived = drafts.into_iter().map(|(draft, reach)| {
        let [singles, pairs, drawn, exits] = std::array::from_fn(|_| answers.next().unwrap_or_default());
        let neighbour = |check: Check| {
            let related = Parts::of(check.reading.as_ref()).is_some_and(|parts| parts.opcode == draft.opcode);
            (
                Seed {
                    word: check.word,
                    pinned: 0,
                    loose: 0,
                    keep: if related { draft.silent } else { 0 },
                    reach: reach - 1,
                },
                check,
            )
        };
        Derived { checks: [singles, pairs, drawn], neighbours: exits.into_iter().map(neighbour).collect(), draft }
    });
    Ok(derived.collect())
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
