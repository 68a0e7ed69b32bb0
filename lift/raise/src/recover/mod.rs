//! Rewrites correct code into better code. Every step is exact, and any can be switched off to find a fault.

mod bytes;
mod declared;
mod division;
mod expansions;
mod long_division;
mod multiplies;
mod sums;
mod types;
mod wide;

use std::fmt;
use std::str::FromStr;

use recubin_ir::{Approximation, Kernel, Op, Symbol, Variable};

/// One step of recovery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The seeds, refinements and slow paths of IEEE division and square root become single operations.
    Expansions,
    /// Chains of 16-bit products become multiplications.
    Multiplies,
    /// Permutations that only extend a byte or a half become shifts and masks.
    Bytes,
    /// The estimates and corrections of integer division become single operations.
    Division,
    /// Words and carries become 64-bit operations.
    Wide,
    /// Addresses become pointers with offsets, and floats stay floats.
    Types,
}

impl Step {
    /// In the order in which they run.
    pub const ALL: [Self; 6] =
        [Self::Expansions, Self::Multiplies, Self::Bytes, Self::Division, Self::Wide, Self::Types];

    fn run(self, kernel: &mut Kernel, variables: &[Variable]) {
        if self == Self::Expansions {
            return expansions::run(kernel);
        }
        let (subroutines, parameters) = (kernel.subroutines.len(), kernel.parameters.clone());
        for (index, function) in kernel.functions_mut().enumerate() {
            let is_kernel = index == subroutines;
            let has = |wanted: fn(Op) -> bool| function.ops().any(wanted);
            match self {
                Self::Multiplies if !has(|op| matches!(op, Op::Half { .. })) => {}
                Self::Division if !has(|op| op == Op::Approximate(Approximation::Reciprocal)) => {}
                Self::Bytes if !has(|op| op == Op::Permute) => {}
                Self::Expansions => {}
                Self::Bytes => function.rewrite(bytes::rules),
                Self::Multiplies => function.rewrite(multiplies::rules),
                Self::Division => {
                    long_division::run(function);
                    function.rewrite(division::rules);
                }
                Self::Wide => wide::run(function, &|op| match op {
                    Op::Argument(index) if is_kernel => parameters[index as usize].alignment,
                    Op::Address(Symbol::Variable(index)) => variables[index as usize].alignment,
                    _ => 1,
                }),
                Self::Types => types::run(function, is_kernel),
            }
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Which steps to run. The default is all, and the text form lists those to skip: `wide,types` or `all`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recovery {
    skipped: [bool; Step::ALL.len()],
}

impl Recovery {
    /// No step at all.
    pub const NONE: Self = Self { skipped: [true; Step::ALL.len()] };

    /// The same steps but one.
    #[must_use]
    pub fn without(mut self, step: Step) -> Self {
        self.skipped[step as usize] = true;
        self
    }

    /// Runs those of `steps` that are not skipped.
    pub(crate) fn run(self, steps: &[Step], kernel: &mut Kernel, variables: &[Variable]) {
        steps.iter().filter(|&&step| !self.skipped[step as usize]).for_each(|step| step.run(kernel, variables));
    }
}

/// A name that no step has.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0:?} is no step of recovery; the steps are {steps} and all", steps = Step::ALL.map(|step| step.to_string()).join(", "))]
pub struct UnknownStep(String);

impl FromStr for Recovery {
    type Err = UnknownStep;

    fn from_str(skipped: &str) -> Result<Self, UnknownStep> {
        skipped.split(',').map(str::trim).filter(|name| !name.is_empty()).try_fold(Self::default(), |steps, name| {
            match Step::ALL.into_iter().find(|step| step.to_string().eq_ignore_ascii_case(name)) {
                Some(step) => Ok(steps.without(step)),
                None if name.eq_ignore_ascii_case("all") => Ok(Self::NONE),
                None => Err(UnknownStep(name.to_owned())),
            }
        })
    }
}
