//! A number made of bits of an instruction word.

use std::str::FromStr;

/// Up to four runs of bits, least significant first, that are joined, perhaps inverted or sign-extended, and shifted.
///
/// Packed into one integer: 7 bits of position and 7 of width for each run, 6 of shift, and two flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Field(pub u64);

const RUN: u32 = 14;
const RUNS: u32 = 4;
const SHIFT: u32 = RUN * RUNS;
const SIGNED: u64 = 1 << 62;
const INVERTED: u64 = 1 << 63;

const fn ones(width: u32) -> u64 {
    ((1u128 << width) - 1) as u64
}

impl Field {
    /// No bits: always zero.
    pub const EMPTY: Self = Self(0);

    pub const fn run(at: u32, width: u32) -> Self {
        Self((at | width << 7) as u64)
    }

    #[must_use]
    pub fn signed(self) -> Self {
        Self(self.0 | SIGNED)
    }

    /// The position and width of each run.
    #[inline]
    fn runs(self) -> impl Iterator<Item = (u32, u32)> {
        let run = move |index| (self.0 >> (RUN * index)) as u32;
        (0..RUNS).map(move |index| (run(index) & 127, run(index) >> 7 & 127)).take_while(|&(_, width)| width != 0)
    }

    fn shift(self) -> u32 {
        (self.0 >> SHIFT) as u32 & 63
    }

    /// How many bits of the word it takes.
    #[inline]
    pub fn width(self) -> u32 {
        self.runs().map(|(_, width)| width).sum()
    }

    /// The bits of the word that it takes.
    pub fn mask(self) -> u128 {
        self.runs().fold(0, |mask, (at, width)| mask | u128::from(ones(width)) << at)
    }

    #[inline]
    pub fn get(self, word: u128) -> i64 {
        if self.0 >> RUN == 0 {
            return ((word >> (self.0 & 127)) as u64 & ones(self.0 as u32 >> 7)) as i64;
        }
        let word = if self.0 & INVERTED == 0 { word } else { !word };
        let (mut value, mut filled) = (0, 0);
        for (at, width) in self.runs() {
            value |= ((word >> at) as u64 & ones(width)) << filled;
            filled += width;
        }
        let spare = if self.0 & SIGNED == 0 { 0 } else { (64 - filled) & 63 };
        ((value << spare) as i64 >> spare) << self.shift()
    }

    /// The bits that stand for `value`, or `None` if it does not fit.
    pub fn put(self, value: i64) -> Option<u128> {
        let mut rest = (if self.0 & INVERTED == 0 { value } else { !value } >> self.shift()) as u128;
        let mut bits = 0;
        for (at, width) in self.runs() {
            bits |= (rest & u128::from(ones(width))) << at;
            rest >>= width;
        }
        (self.get(bits) == value).then_some(bits)
    }
}

impl FromStr for Field {
    type Err = String;

    /// Reads `80`, `16:8`, `20:19+56<<12` or `!64:3`.
    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (runs, shift) = text.split_once("<<").unwrap_or((text, "0"));
            let shift: u32 = shift.parse().ok().filter(|&shift| shift < 64)?;
            let (runs, flags) = runs.strip_prefix('!').map_or((runs, 0), |runs| (runs, INVERTED));
            let mut field = Self(u64::from(shift) << SHIFT | flags);
            for (index, run) in (0..).zip(runs.split('+')) {
                let (at, width) = run.split_once(':').unwrap_or((run, "1"));
                let (at, width) = (u32::from(at.parse::<u8>().ok()?), u32::from(width.parse::<u8>().ok()?));
                if index == RUNS || !(1..=64).contains(&width) || at + width > 128 {
                    return None;
                }
                field.0 |= Self::run(at, width).0 << (RUN * index);
            }
            (field.width() + shift <= 64).then_some(field)
        };
        parse().ok_or_else(|| format!("`{text}` is not a field of at most 4 runs and 64 bits"))
    }
}
