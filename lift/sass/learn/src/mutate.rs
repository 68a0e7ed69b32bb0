//! Seeded words near the encodings of a table, and how the decoder's text for them compares with nvdisasm's.

use recubin_sass::layout::plain_schedule;
use recubin_sass::table::{Form, Layout, SCHEDULE};
use recubin_sass::{Decoder, Opcode};

use crate::{Nvdisasm, NvdisasmError, Reading, same_text};

/// The bits of a word that are not scheduling fields: the instruction's own, then the reuse flags.
pub fn instruction_bits(layout: Layout) -> impl Iterator<Item = u32> {
    let (width, reuse) = match layout {
        Layout::Kepler => (64, 0),
        Layout::Maxwell => (64, 4),
        Layout::Volta => (105, 4),
    };
    (0..width).chain(122..122 + reuse)
}

/// Draws words that exercise every form of a table, and the words next to them.
pub struct Mutator<'a> {
    /// The forms of each opcode, so that one with many forms does not crowd the others out.
    opcodes: Vec<Vec<&'a Form>>,
    layout: Layout,
    random: fastrand::Rng,
}

impl<'a> Mutator<'a> {
    /// Draws from the opcodes that are `wanted`.
    pub fn new(decoder: &'a Decoder, wanted: impl Fn(Opcode) -> bool, seed: u64) -> Self {
        let mut forms: Vec<_> = decoder.forms().filter(|form| Opcode::of(form).is_some_and(&wanted)).collect();
        forms.sort_by_key(|form| form.opcode);
        let opcodes = forms.chunk_by(|a, b| a.opcode == b.opcode).map(<[_]>::to_vec).collect();
        Self { opcodes, layout: decoder.table().layout, random: fastrand::Rng::with_seed(seed) }
    }

    /// A word of a random form with random fields.
    pub fn word(&mut self) -> u128 {
        let form = self.random.choice(&self.opcodes).and_then(|forms| self.random.choice(forms));
        form.map_or(plain_schedule(self.layout), |form| {
            random_word(form.mask, form.value, self.layout, &mut self.random)
        })
    }

    /// `word` with one to three bits flipped.
    pub fn mutated(&mut self, word: u128) -> u128 {
        let bits: Vec<_> = instruction_bits(self.layout).collect();
        (0..[1, 1, 2, 3][self.random.usize(..4)])
            .fold(word, |word, _| word ^ 1 << bits[self.random.usize(..bits.len())])
    }
}

/// Fills the bits outside `mask`. Aliases and elisions hang on zeros, ones and powers of two, so those are drawn often.
pub(crate) fn random_word(mask: u128, value: u128, layout: Layout, random: &mut fastrand::Rng) -> u128 {
    let (mut fields, mut at) = (random.u128(..), 0);
    while at < 128 {
        let width = [4, 8, 8, 16, 32, 40][random.usize(..6)];
        let run = ((1u128 << width) - 1) << at;
        match random.u8(..8) {
            0 | 1 => fields &= !run,
            2 => fields |= run,
            3 => fields = fields & !run | (1 << random.u32(..width)) << at,
            _ => {}
        }
        at += width;
    }
    let usable = if layout == Layout::Kepler { 0xff << 105 } else { u128::MAX };
    let schedule = if random.u8(..16) == 0 { fields & SCHEDULE.mask() & usable } else { plain_schedule(layout) };
    // A warp that yields gives the reuse flags another meaning, which forms do not describe.
    let yields = layout == Layout::Volta && schedule >> 109 & 1 == 0;
    value | fields & !mask & !SCHEDULE.mask() | schedule | if yields { fields & 7 << 122 } else { 0 }
}

/// How the decoder did on one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// It printed what nvdisasm prints.
    Exact,
    /// It refused a word that nvdisasm reads.
    Refused,
    /// It refused a word that nvdisasm rejects too, or in which nvdisasm finds an invalid field.
    Illegal,
    /// It printed something else than nvdisasm, or read a word that nvdisasm rejects.
    Wrong,
}

/// Both readings of one word.
#[derive(Clone, Debug)]
pub struct Comparison {
    pub word: u128,
    pub verdict: Verdict,
    pub ours: Option<String>,
    pub theirs: Option<String>,
}

/// Gives `words` to the decoder and to nvdisasm.
pub fn compare(decoder: &Decoder, nvdisasm: &Nvdisasm, words: &[u128]) -> Result<Vec<Comparison>, NvdisasmError> {
    let comparisons = words.iter().zip(nvdisasm.read(words)?).map(|(&word, reading)| {
        let (verdict, ours) = judge(decoder, word, reading.as_ref());
        Comparison { word, verdict, ours, theirs: reading.map(|reading| reading.text) }
    });
    Ok(comparisons.collect())
}

/// The verdict on a word, and the decoder's text for it.
pub(crate) fn judge(decoder: &Decoder, word: u128, theirs: Option<&Reading>) -> (Verdict, Option<String>) {
    let address = theirs.map_or(0, |reading| reading.address);
    let ours = decoder.decode_word(address, word).ok().map(|instruction| instruction.to_string());
    let verdict = match (&ours, theirs) {
        (Some(ours), Some(theirs)) if same_text(ours, &theirs.text) => Verdict::Exact,
        (Some(_), _) => Verdict::Wrong,
        (None, Some(theirs)) if theirs.is_valid() => Verdict::Refused,
        (None, _) => Verdict::Illegal,
    };
    (verdict, ours)
}
