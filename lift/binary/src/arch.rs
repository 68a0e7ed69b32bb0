//! The name of a GPU architecture, such as `sm_80` or `sm_90a`.

use std::{fmt, str::FromStr};

/// A GPU architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch {
    /// The compute capability times ten: 86 for `sm_86`.
    pub sm: u32,
    /// The features beyond the portable ones that the code may use.
    pub suffix: Suffix,
}

/// The letter after an architecture's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Suffix {
    /// Only features that later GPUs keep.
    None,
    /// `f`: features of the GPU's family.
    Family,
    /// `a`: features of exactly this GPU.
    Specific,
}

impl Arch {
    /// The architecture with this number and no suffix.
    pub const fn new(sm: u32) -> Self {
        Self { sm, suffix: Suffix::None }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = match self.suffix {
            Suffix::None => "",
            Suffix::Family => "f",
            Suffix::Specific => "a",
        };
        f.pad(&format!("sm_{}{suffix}", self.sm))
    }
}

/// Text that names no architecture.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a GPU architecture; write it like sm_80 or sm_90a")]
pub struct ParseArchError(String);

impl FromStr for Arch {
    type Err = ParseArchError;

    /// Reads `sm_86`, and the other ways that people write it: `SM86`, `86`, `8.6`, `compute_86`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let lower = text.trim().to_ascii_lowercase();
        let name = ["sm_", "sm", "compute_"].iter().find_map(|prefix| lower.strip_prefix(prefix)).unwrap_or(&lower);
        let (number, suffix) = match (name.strip_suffix('a'), name.strip_suffix('f')) {
            (Some(number), _) => (number, Suffix::Specific),
            (_, Some(number)) => (number, Suffix::Family),
            _ => (name, Suffix::None),
        };
        let digits = match number.split_once('.') {
            Some((major, minor)) if minor.len() == 1 => format!("{major}{minor}"),
            _ => number.to_owned(),
        };
        match digits.parse() {
            Ok(sm @ 10..=255) if !digits.starts_with('+') => Ok(Self { sm, suffix }),
            _ => Err(ParseArchError(text.to_owned())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings() {
        for text in ["sm_86", "SM86", " 86 ", "8.6", "compute_86"] {
            assert_eq!(text.parse(), Ok(Arch::new(86)), "{text}");
        }
        for text in ["sm_90a", "sm_120f", "sm_52"] {
            assert_eq!(text.parse::<Arch>().unwrap().to_string(), text);
        }
        for text in ["", "sm_", "sm_8", "sm_90b", "8.66", "+80", "gfx90a", "sm_1000"] {
            assert!(text.parse::<Arch>().is_err(), "{text}");
        }
    }
}
