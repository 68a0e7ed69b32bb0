//! The floating-point formats, and exact arithmetic on them in every rounding mode.

use rustc_apfloat::ieee::{BFloat, Double, Half, Single};
use rustc_apfloat::{Float, FloatConvert};

use super::{Kind, Latitude, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Half,
    Brain,
    Single,
    Double,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    Nearest,
    Zero,
    Down,
    Up,
}

impl Round {
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name {
            "rn" => Self::Nearest,
            "rz" => Self::Zero,
            "rm" => Self::Down,
            "rp" => Self::Up,
            _ => return None,
        })
    }

    pub fn to_integer(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    fn soft(self) -> rustc_apfloat::Round {
        match self {
            Self::Nearest => rustc_apfloat::Round::NearestTiesToEven,
            Self::Zero => rustc_apfloat::Round::TowardZero,
            Self::Down => rustc_apfloat::Round::TowardNegative,
            Self::Up => rustc_apfloat::Round::TowardPositive,
        }
    }
}

/// An operation that IEEE 754 rounds correctly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    MultiplyAdd,
    Divide,
}

/// Evaluates `$body` with `$soft` naming the software type of `$format`.
macro_rules! in_software {
    ($format:expr, $soft:ident => $body:expr) => {
        in_software!($format, $soft => $body; Half Half, Brain BFloat, Single Single, Double Double)
    };
    ($format:expr, $soft:ident => $body:expr; $($variant:ident $ty:ty),*) => {
        match $format {
            $(Format::$variant => {
                type $soft = $ty;
                $body
            })*
        }
    };
}

macro_rules! in_hardware {
    ($operation:expr, $a:ident, $b:ident, $c:ident) => {
        match $operation {
            Arithmetic::Add => $a + $b,
            Arithmetic::Subtract => $a - $b,
            Arithmetic::Multiply => $a * $b,
            Arithmetic::MultiplyAdd => $a.mul_add($b, $c),
            Arithmetic::Divide => $a / $b,
        }
    };
}

impl Format {
    pub const ALL: [Self; 4] = [Self::Double, Self::Single, Self::Half, Self::Brain];

    pub fn of(ty: Type) -> Option<Self> {
        Some(match (ty.kind, ty.bits) {
            (Kind::Float, 16) => Self::Half,
            (Kind::Float, 32) => Self::Single,
            (Kind::Float, 64) => Self::Double,
            (Kind::BrainFloat, _) => Self::Brain,
            _ => return None,
        })
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Half | Self::Brain => 2,
            Self::Single => 4,
            Self::Double => 8,
        }
    }

    pub fn sign(self) -> u64 {
        1 << (self.bytes() * 8 - 1)
    }

    /// Also the mask of the exponent.
    pub fn infinity(self) -> u64 {
        match self {
            Self::Half => 0x7c00,
            Self::Brain => 0x7f80,
            Self::Single => 0x7f80_0000,
            Self::Double => 0x7ff0 << 48,
        }
    }

    pub fn is_nan(self, bits: u64) -> bool {
        bits & (self.sign() - 1) > self.infinity()
    }

    /// The NaN that the hardware produces, or with `odd` one that differs from it in the sign and in every byte.
    pub fn nan(self, odd: bool) -> u64 {
        match (self, odd) {
            (Self::Double, false) => 0xfff8 << 48,
            (Self::Double, true) => 0x7ffd_1357_2468_1b3d,
            (_, false) => self.sign() - 1,
            (Self::Single, true) => 0xffd5_1234,
            (Self::Half, true) => 0xfe35,
            (Self::Brain, true) => 0xffd3,
        }
    }

    /// Turns a subnormal into a zero of its sign if `ftz` is set.
    #[inline]
    pub fn flush(self, bits: u64, ftz: bool) -> u64 {
        if ftz && bits & self.infinity() == 0 { bits & self.sign() } else { bits }
    }

    /// Gives a NaN result the run's payload.
    #[inline]
    pub fn settle(self, bits: u64, latitude: &Latitude) -> u64 {
        if self.is_nan(bits) { self.nan(latitude.odd_nans) } else { bits }
    }

    /// The exact value of a register.
    #[inline]
    pub fn read(self, bits: u64, ftz: bool) -> f64 {
        let bits = self.flush(bits, ftz);
        match self {
            Self::Double => f64::from_bits(bits),
            Self::Single => f32::from_bits(bits as u32).into(),
            Self::Brain => f32::from_bits((bits as u32) << 16).into(),
            Self::Half => {
                let wide: Double = Half::from_bits((bits as u16).into()).convert(&mut false).value;
                f64::from_bits(wide.to_bits() as u64)
            }
        }
    }

    #[inline]
    pub fn write(self, value: f64, round: Round) -> u64 {
        match self {
            Self::Double => value.to_bits(),
            Self::Single if round == Round::Nearest => (value as f32).to_bits().into(),
            _ => self.narrow(Double::from_bits(value.to_bits().into()), round),
        }
    }

    fn narrow(self, value: Double, round: Round) -> u64 {
        in_software!(self, Soft => FloatConvert::<Soft>::convert_r(value, round.soft(), &mut false).value.to_bits() as u64)
    }

    pub fn write_integer(self, value: i128, round: Round) -> u64 {
        if value.unsigned_abs() < 1 << 53 {
            return self.write(value as i64 as f64, round);
        }
        in_software!(self, Soft => Soft::from_i128_r(value, round.soft()).value.to_bits() as u64)
    }

    #[inline(always)]
    pub fn compute(self, operation: Arithmetic, round: Round, sources: [u64; 3]) -> u64 {
        match (self, round) {
            (Self::Single, Round::Nearest) => {
                let [a, b, c] = sources.map(|bits| f32::from_bits(bits as u32));
                in_hardware!(operation, a, b, c).to_bits().into()
            }
            (Self::Double, Round::Nearest) => {
                let [a, b, c] = sources.map(f64::from_bits);
                in_hardware!(operation, a, b, c).to_bits()
            }
            _ => self.compute_in_software(operation, round.soft(), sources),
        }
    }

    fn compute_in_software(self, operation: Arithmetic, round: rustc_apfloat::Round, sources: [u64; 3]) -> u64 {
        in_software!(self, Soft => {
            let [a, b, c] = sources.map(|bits| Soft::from_bits((bits & (self.sign() | (self.sign() - 1))).into()));
            let result = match operation {
                Arithmetic::Add => a.add_r(b, round),
                Arithmetic::Subtract => a.sub_r(b, round),
                Arithmetic::Multiply => a.mul_r(b, round),
                Arithmetic::MultiplyAdd => a.mul_add_r(b, c, round),
                Arithmetic::Divide => a.div_r(b, round),
            };
            result.value.to_bits() as u64
        })
    }

    pub fn square_root(self, bits: u64, round: Round) -> u64 {
        let value = self.read(bits, false);
        // Rounding twice is harmless for a square root, as a double has more than twice the digits of a single.
        let nearest = self.write(value.sqrt(), Round::Nearest);
        if round == Round::Nearest || !(value > 0.0 && value.is_finite()) {
            return nearest;
        }
        // The sign of root * root - value tells which way it was rounded. Scaling keeps that from underflowing.
        let scale = if value < 1.0 { 2f64.powi(200) } else { 1.0 };
        let root = self.read(nearest, false) * scale;
        let excess = root.mul_add(root, -value * scale * scale);
        if round == Round::Up { nearest + u64::from(excess < 0.0) } else { nearest - u64::from(excess > 0.0) }
    }
}
