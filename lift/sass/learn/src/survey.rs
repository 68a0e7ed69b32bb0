//! Flips each bit of a word, and sorts the bits by what they change in nvdisasm's text.

use std::collections::BTreeMap;

use recubin_sass::FloatFormat;
use recubin_sass::table::Layout;

use crate::parts::{Parts, Place, Role, float_bits};
use crate::{Reading, instruction_bits};

/// The first bits of the fields that name a scoreboard to set.
const SCOREBOARDS: [u32; 2] = [110, 113];
/// How many times the word itself is asked for: at two addresses, which gives branch targets away.
const COPIES: usize = 2;

/// The bits that make up one number of the text.
#[derive(Clone, Debug, Default)]
pub(crate) struct Number {
    pub value: i64,
    /// Each bit, and what flipping it flips in the value.
    pub bits: Vec<(u32, i64)>,
    pub format: Option<FloatFormat>,
    /// Whether it counts from the next instruction.
    pub relative: bool,
}

pub(crate) struct Survey {
    pub word: u128,
    pub parts: Parts,
    pub uniform_guard: bool,
    pub numbers: BTreeMap<Place, Number>,
    /// For each of [`Parts::names`], the bits that change only it, and what they change it to.
    pub names: Vec<Vec<(u32, Vec<&'static str>)>>,
    /// Bits that change nothing.
    pub silent: u128,
    /// Bits that lead to an instruction of another form.
    pub exits: u128,
    /// Bits that lead to no instruction.
    pub illegal: u128,
    /// Scoreboard fields that must stay unused.
    pub unused_scoreboards: u128,
}

fn flipped_bits(layout: Layout) -> impl Iterator<Item = u32> {
    instruction_bits(layout).chain(SCOREBOARDS.into_iter().filter(move |_| layout != Layout::Kepler))
}

impl Survey {
    /// The words whose readings [`Survey::new`] needs.
    pub fn question(word: u128, layout: Layout) -> Vec<u128> {
        let flips = flipped_bits(layout).map(|bit| word ^ if SCOREBOARDS.contains(&bit) { 7 } else { 1 } << bit);
        [word; COPIES].into_iter().chain(flips).collect()
    }

    /// A `pinned` bit may change the names along with its number, as the bits behind an alias do.
    pub fn new(word: u128, pinned: u128, layout: Layout, answer: &[Option<Reading>]) -> Option<Self> {
        let (parts, moved) = (Parts::of_valid(answer[0].as_ref())?, Parts::of(answer[1].as_ref())?);
        let size = recubin_sass::layout::instruction_size(layout) as i64;
        let values = |other: &Parts| -> Vec<i64> {
            let relative = parts.numbers.iter().zip(&moved.numbers).map(|(here, there)| here != there);
            let next = i64::from(other.address) + size;
            other
                .numbers
                .iter()
                .zip(relative)
                .map(|(&(_, value), relative)| value.wrapping_sub(next * i64::from(relative)))
                .collect()
        };
        let base = values(&parts);
        let mut survey = Self {
            word,
            uniform_guard: parts.uniform_guard,
            numbers: BTreeMap::new(),
            names: vec![Vec::new(); parts.names.len()],
            silent: 0,
            exits: 0,
            illegal: 0,
            unused_scoreboards: 0,
            parts: parts.clone(),
        };
        let mut changes = vec![Vec::new(); base.len()];
        for (bit, reading) in flipped_bits(layout).zip(&answer[COPIES..]) {
            if SCOREBOARDS.contains(&bit) {
                survey.unused_scoreboards |= if reading.is_none() { 7 << bit } else { 0 };
                continue;
            }
            let Some(other) = Parts::of(reading.as_ref()) else {
                survey.illegal |= 1 << bit;
                continue;
            };
            if !other.has_shape_of(&parts) {
                survey.exits |= 1 << bit;
                continue;
            }
            let values = values(&other);
            let renamed: Vec<_> =
                (0..parts.names.len()).filter(|&slot| other.names[slot] != parts.names[slot]).collect();
            match (values == base, renamed.as_slice(), pinned >> bit & 1 == 1) {
                (true, [], false) => survey.silent |= 1 << bit,
                (true, &[slot], false) => survey.names[slot].push((bit, other.names[slot].clone())),
                (false, [], _) | (_, _, true) => {
                    survey.uniform_guard |= other.uniform_guard;
                    for index in (0..base.len()).filter(|&index| values[index] != base[index]) {
                        changes[index].push((bit, values[index]));
                    }
                }
                _ => survey.exits |= 1 << bit,
            }
        }
        for (index, changes) in changes.into_iter().enumerate() {
            let (place, relative) = (parts.numbers[index].0, moved.numbers.get(index) != parts.numbers.get(index));
            let format = (place.1 == Role::Float).then(|| float_format(base[index], &changes));
            let bits_of = |value| format.map_or(value, |format| float_bits(value, format));
            let value = bits_of(base[index]);
            let bits = changes.into_iter().map(|(bit, changed)| (bit, bits_of(changed) ^ value)).collect();
            survey.numbers.insert(place, Number { value, bits, format, relative });
        }
        Some(survey)
    }

    /// The word with numbers that are far from every alias and elision, and no silent bits but those to `keep`.
    pub fn ordinary_word(&self, pinned: u128, keep: u128) -> u128 {
        let mut flips = self.word & self.silent & !keep;
        for (&(_, role), number) in self.numbers.iter().filter(|(place, _)| place.1 != Role::Guard) {
            let lowest = number.bits.iter().map(|(_, change)| change.trailing_zeros()).min().unwrap_or(0).min(56);
            let wanted = match role {
                Role::Integer | Role::Selector if number.bits.len() > 5 => 0b10110 << lowest,
                Role::Integer | Role::Selector => 0b110 << lowest,
                _ => 0,
            };
            for &(bit, change) in &number.bits {
                flips |= u128::from((number.value ^ wanted) & change.isolate_lowest_one() != 0) << bit;
            }
        }
        // With a suffix in place, a modifier that changes its meaning shows as another form.
        for (slot, changes) in self.names.iter().enumerate().skip(1) {
            let mut valid = changes.iter().filter(|(_, names)| !names.iter().any(|name| name.contains("INVALID")));
            flips |= valid.next().filter(|_| self.parts.names[slot].is_empty()).map_or(0, |(bit, _)| 1 << bit);
        }
        self.word ^ flips & !pinned
    }
}

/// The narrowest format in which the most flips flip one bit.
fn float_format(value: i64, changes: &[(u32, i64)]) -> FloatFormat {
    let single_flips = |&format: &FloatFormat| {
        changes
            .iter()
            .filter(|&&(_, other)| (float_bits(other, format) ^ float_bits(value, format)).count_ones() == 1)
            .count()
    };
    let formats = [FloatFormat::F64, FloatFormat::F32, FloatFormat::BF16, FloatFormat::F16];
    formats.into_iter().max_by_key(single_flips).unwrap_or(FloatFormat::F32)
}

impl Number {
    pub fn mask(&self) -> u128 {
        self.bits.iter().fold(0, |mask, &(bit, _)| mask | 1 << bit)
    }

    /// Whether its top bit is a sign.
    pub fn is_signed(&self) -> bool {
        self.format.is_none() && self.bits.iter().any(|&(_, change)| change < 0)
    }

    /// The field as a table writes it, if the bits are consecutive digits of the number.
    pub fn field(&self, word: u128) -> Option<String> {
        let mut digits: Vec<_> = self.bits.iter().map(|&(bit, change)| (change.trailing_zeros(), bit)).collect();
        digits.sort_unstable();
        let &(shift, first) = digits.first()?;
        if shift == 64 || digits.iter().zip(shift..).any(|(&(digit, _), expected)| digit != expected) {
            return None;
        }
        let inverted = (word >> first) as i64 & 1 != self.value >> shift & 1;
        let runs = field_text(&digits.iter().map(|&(_, bit)| bit).collect::<Vec<_>>());
        let shift = if shift == 0 { String::new() } else { format!("<<{shift}") };
        Some(format!("{}{runs}{shift}", if inverted { "!" } else { "" }))
    }
}

/// Bits, least significant first, as runs.
pub(crate) fn field_text(bits: &[u32]) -> String {
    let run = |run: &[u32]| if run.len() == 1 { run[0].to_string() } else { format!("{}:{}", run[0], run.len()) };
    bits.chunk_by(|a, b| a + 1 == *b).map(run).collect::<Vec<_>>().join("+")
}

pub(crate) fn bits_of(mask: u128) -> Vec<u32> {
    (0..128).filter(|bit| mask >> bit & 1 == 1).collect()
}
