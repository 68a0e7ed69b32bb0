//! Floating-point immediates, kept as bits so that NaN payloads survive.

use super::FloatFormat;

/// A floating-point immediate. Every format embeds exactly in a double, NaN payloads included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Float {
    double: u64,
    /// nvdisasm widens with the host's instruction, so a signalling NaN of a narrower format is printed as quiet.
    pub(crate) widened_nan: bool,
}

const FRACTION: u32 = 52;
const BIAS: i32 = 1023;
const SIGN: u64 = 1 << 63;
const INFINITY: u64 = 0x7ff << FRACTION;

impl Float {
    pub fn from_value(value: f64) -> Self {
        Self { double: value.to_bits(), widened_nan: false }
    }

    /// The number that `bits` stand for in `format`.
    pub fn from_bits(bits: u64, format: FloatFormat) -> Self {
        if format == FloatFormat::F64 {
            return Self { double: bits, widened_nan: false };
        }
        let (exponent_width, fraction_width) = format.widths();
        let top = (1 << exponent_width) - 1;
        let exponent = (bits >> fraction_width) as i32 & top;
        let fraction = bits & ((1 << fraction_width) - 1);
        let widened = fraction << (FRACTION - fraction_width);
        let magnitude = match exponent {
            0 => (fraction as f64 * power_of_two(1 - top / 2 - fraction_width as i32)).to_bits(),
            _ if exponent == top => INFINITY | widened,
            _ => power_of_two(exponent - top / 2).to_bits() | widened,
        };
        Self { double: (bits >> (format.width() - 1) & 1) << 63 | magnitude, widened_nan: magnitude > INFINITY }
    }

    /// The exact value.
    pub fn value(self) -> f64 {
        f64::from_bits(self.double)
    }

    /// The bits in `format`, rounded to nearest even. A decoded immediate comes back exactly in its own format.
    pub fn to_bits(self, format: FloatFormat) -> u64 {
        if format == FloatFormat::F64 {
            return self.double;
        }
        let (exponent_width, fraction_width) = format.widths();
        let top = (1i32 << exponent_width) - 1;
        let infinity = (top as u64) << fraction_width;
        let absolute = self.double & !SIGN;
        let magnitude = if absolute >= INFINITY {
            let payload = (absolute - INFINITY) >> (FRACTION - fraction_width);
            infinity | payload.max(u64::from(absolute > INFINITY))
        } else {
            let lowest = 1 - top / 2;
            let exponent = ((absolute >> FRACTION) as i32 - BIAS).max(lowest);
            let units = (self.value().abs() * power_of_two(fraction_width as i32 - exponent)).round_ties_even();
            // The leading one of a normal number carries into the exponent.
            ((((exponent - lowest) as u64) << fraction_width) + units as u64).min(infinity)
        };
        (self.double >> 63) << (format.width() - 1) | magnitude
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + BIAS) as u64) << FRACTION)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_survives_widening() {
        for format in [FloatFormat::F16, FloatFormat::BF16] {
            for bits in 0..=0xffff {
                assert_eq!(Float::from_bits(bits, format).to_bits(format), bits);
            }
        }
        assert_eq!(Float::from_bits(0x7bff, FloatFormat::F16).value(), 65504.0);
        assert_eq!(Float::from_bits(1, FloatFormat::F16).value(), 2f64.powi(-24));
    }

    #[test]
    fn narrowing_rounds_like_the_host() {
        for value in [0.1, -1e-40, 1e-46, 3.4028235e38, 1e39, 1e300, 1.0 + 2f64.powi(-24), -0.0, f64::INFINITY] {
            assert_eq!(Float::from_value(value).to_bits(FloatFormat::F32), u64::from((value as f32).to_bits()));
        }
    }
}
