//! Comparisons, each as the set of outcomes for which it is true.

/// How an integer is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sign {
    Signed,
    Unsigned,
}

/// The set of outcomes for which a comparison is true.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Outcomes(pub u8);

impl Outcomes {
    pub const NEVER: Self = Self(0);
    pub const LT: Self = Self(1);
    pub const EQ: Self = Self(2);
    pub const LE: Self = Self(3);
    pub const GT: Self = Self(4);
    pub const NE: Self = Self(5);
    pub const GE: Self = Self(6);
    pub const ORDERED: Self = Self(7);
    pub const UNORDERED: Self = Self(8);
    pub const ALWAYS: Self = Self(15);

    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// The same test with the operands exchanged.
    pub const fn swapped(self) -> Self {
        Self(self.0 & 0b1010 | (self.0 & 1) << 2 | (self.0 >> 2) & 1)
    }
}

/// A comparison of integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Comparison(pub Outcomes, pub Sign);

impl Comparison {
    pub const EQ: Self = Self(Outcomes::EQ, Sign::Unsigned);
    pub const NE: Self = Self(Outcomes::NE, Sign::Unsigned);

    pub const fn inverse(self) -> Self {
        Self(Outcomes::ORDERED.without(self.0), self.1)
    }

    pub const fn swapped(self) -> Self {
        Self(self.0.swapped(), self.1)
    }

    /// Whether the result is the same for both signs.
    pub const fn is_equality(self) -> bool {
        self.0.0 == self.0.swapped().0
    }
}
