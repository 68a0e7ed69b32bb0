//! The distributions from which parameters and memory are drawn, and which of them suit which role.

use super::recipe::Shape;
use super::roles::{self, Roles, Site, Threshold};
use crate::random::Rng;
use crate::semantics::{Format, Round};

/// Buffers lie in one of these 4 GiB regions, far from variables and from the windows of other spaces.
const REGIONS: std::ops::Range<u64> = 0x100..0x1f00;

#[derive(Clone, Copy, Debug)]
pub enum Values {
    /// A multiple of `align`, which may lie just below a multiple of 4 GiB.
    Pointer {
        align: u64,
        straddles: bool,
    },
    /// A multiple of `align` that has `bits` bits.
    Pitch {
        align: u64,
        bits: u32,
    },
    /// Near `scale` times the last position of a thread on `axis`.
    Extent {
        axis: usize,
        scale: u64,
    },
    /// From `low` on, `count` values.
    Range {
        low: u64,
        count: u64,
    },
    /// Any bits, now and then an extreme value.
    Bits,
    /// Of either sign and of any magnitude.
    Magnitudes,
    Floats(Format, Floats),
}

#[derive(Clone, Copy, Debug)]
pub enum Floats {
    /// Up to `limit`, with one value in `edge_odds` an edge case.
    Uniform {
        limit: f64,
        signed: bool,
        edge_odds: u64,
    },
    /// With an exponent up to this far from zero.
    Exponents(u64),
    /// Multiples of one half up to this, which round to even and tie in comparisons.
    Halves(u64),
    Near(f64),
}

impl Values {
    /// Picks a distribution for `site`. A `wild` pick also considers those that are less likely to give a valid launch.
    pub fn choose(roles: &Roles, site: &Site, wild: bool, rng: &mut Rng) -> Self {
        let thresholds = roles.thresholds(site);
        let threshold = (!thresholds.is_empty() && rng.one_in(if wild { 3 } else { 6 })).then(|| rng.pick(&thresholds));
        let align = if wild && !rng.one_in(3) { 1 << rng.below(5) } else { 256 };
        let is_pointer =
            site.has(roles::POINTER) || site.has(roles::TERM) && rng.one_in(4) == site.has(roles::COMPARED);
        match (site.format(), threshold) {
            (Some(format), Some(Threshold::Float(value))) => Self::Floats(format, Floats::Near(value)),
            (Some(format), _) if !site.has(roles::TERM) => Self::Floats(format, Floats::choose(site, wild, rng)),
            _ if site.size == 8 && is_pointer => Self::Pointer { align, straddles: rng.one_in(3) },
            (_, Some(Threshold::Integer(value))) => {
                let reach = rng.pick(&[0, 0, 1, 4]);
                Self::Range { low: value.wrapping_sub(reach), count: 2 * reach + 1 }
            }
            _ if site.size >= 4
                && site.has(roles::PITCH)
                && !rng.one_in(if site.has(roles::COMPARED) { 2 } else { 10 }) =>
            {
                Self::Pitch { align, bits: 13 + rng.below(10) as u32 }
            }
            _ => Self::integers(roles, site, wild, rng),
        }
    }

    fn integers(roles: &Roles, site: &Site, wild: bool, rng: &mut Rng) -> Self {
        let axes: Vec<usize> =
            (0..3).filter(|&axis| axis == 0 || roles.thread_axes[axis] || roles.block_axes[axis]).collect();
        let extent = Self::Extent { axis: rng.pick(&axes), scale: rng.pick(&[1, 1, 1, 1, 2, 3, 4, 8, 16]) };
        let small = Self::Range { low: site.has(roles::DIVISOR).into(), count: rng.pick(&[2, 4, 8, 16, 33]) };
        let around_zero = Self::Range { low: -12i64 as u64, count: 25 };
        let power = 1 << rng.below(if wild { u64::from(site.size) * 8 } else { 15 });
        let sized = Self::Range { low: power, count: power };
        let below = Self::Range { low: 0, count: power - 1 + power };
        let (bits, magnitudes) = (Self::Bits, Self::Magnitudes);
        let controls = site.has(roles::COMPARED | roles::INDEX | roles::DIVISOR | roles::SHIFT);
        let choices: &[Self] = match (site.is_parameter, controls) {
            _ if wild => &[extent, extent, small, around_zero, sized, sized, below, bits, magnitudes],
            _ if site.size == 1 && !site.is_parameter => &[bits],
            (_, false) => &[bits, bits, bits, magnitudes, below],
            (false, true) if site.has(roles::COMPARED) => {
                &[bits, bits, magnitudes, extent, extent, sized, below, small]
            }
            (false, true) => &[bits, bits, below, small],
            (true, true) if site.has(roles::SHIFT) => &[small, small, around_zero],
            (true, true) if site.has(roles::COMPARED) => &[extent, extent, extent, extent, sized, small],
            (true, true) => &[small, small, sized, below],
        };
        rng.pick(choices)
    }

    /// One value for an element of `size` bytes.
    pub fn draw(self, size: u8, shape: &Shape, rng: &mut Rng) -> u64 {
        let bits = u32::from(size) * 8;
        match self {
            Self::Pointer { align, straddles } => {
                let region = REGIONS.start + rng.below(REGIONS.end - REGIONS.start);
                let offset = if straddles { (1 << 32) - 1 - rng.below(1024) } else { rng.below(1 << 32) };
                region << 32 | (offset / align * align)
            }
            Self::Pitch { align, bits } => ((1 << (bits - 1)) + rng.below(1 << (bits - 1))) / align * align,
            Self::Extent { axis, scale } => {
                let threads = shape.positions(axis);
                let span = (threads.end - threads.start) * scale;
                threads.start * scale + span / 2 + 1 + rng.below(span * 3 / 4 + 1)
            }
            Self::Range { low, count } => low.wrapping_add(rng.below(count)),
            Self::Bits if rng.one_in(12) => rng.pick(&[0, 1, !0, 1 << (bits - 1), (1 << (bits - 1)) - 1]),
            Self::Bits => rng.bits(),
            Self::Magnitudes => (rng.bits() as i64 >> (63 - rng.below(bits.into()))) as u64,
            Self::Floats(format, floats) => {
                let shifts = (0..bits).step_by(format.bytes() * 8);
                shifts.fold(0, |value, shift| value | floats.draw(format, rng) << shift)
            }
        }
    }
}

impl Floats {
    fn choose(site: &Site, wild: bool, rng: &mut Rng) -> Self {
        // One NaN spoils a whole sum, so most launches have none.
        let edge_odds = if wild { rng.pick(&[2, 8, 64]) } else { u64::MAX };
        let limit = rng.pick(&[1.0, 1.0, 2.0, 10.0, 100.0, 300.0, 4000.0, 70000.0]);
        let uniform = Self::Uniform { limit, signed: rng.one_in(if site.is_parameter { 4 } else { 2 }), edge_odds };
        let exponents = Self::Exponents(if wild { rng.pick(&[12, 40, 150, 1100]) } else { 6 });
        let halves = Self::Halves(rng.pick(&[4, 600]));
        if wild { rng.pick(&[uniform, exponents, halves]) } else { rng.pick(&[uniform, uniform, uniform, exponents]) }
    }

    fn draw(self, format: Format, rng: &mut Rng) -> u64 {
        let sign = if rng.one_in(2) { format.sign() } else { 0 };
        let write = |value| format.write(value, Round::Nearest);
        match self {
            Self::Uniform { edge_odds, .. } if rng.one_in(edge_odds) => {
                let (infinity, smallest_normal) = (format.infinity(), 1 << format.infinity().trailing_zeros());
                let edges = [0, 0, write(1.0), infinity, infinity - 1, smallest_normal, rng.below(smallest_normal)];
                if rng.one_in(8) { format.nan(false) } else { rng.pick(&edges) | sign }
            }
            Self::Uniform { limit, signed, .. } => write(rng.unit() * limit) | if signed { sign } else { 0 },
            Self::Exponents(reach) => {
                let exponent = rng.below(2 * reach + 1) as f64 - reach as f64;
                write((1.0 + rng.unit()) * exponent.exp2()) | if rng.one_in(2) { sign } else { 0 }
            }
            Self::Halves(limit) => write(rng.below(limit) as f64 / 2.0) | sign,
            Self::Near(value) if value.is_nan() => format.nan(false),
            Self::Near(value) => {
                let factor = 0.5 + rng.unit();
                write(value * rng.pick(&[1.0, factor, factor, 4.0 * factor]))
            }
        }
    }
}
