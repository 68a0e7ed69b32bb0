//! Numbers as listings print them, written without `fmt`, which would dominate the time of a disassembly.

use crate::Float;

const QUIET: u64 = 1 << 51;

pub(crate) fn push_decimal(out: &mut String, value: u8) {
    if value >= 100 {
        out.push(char::from(b'0' + value / 100));
    }
    if value >= 10 {
        out.push(char::from(b'0' + value / 10 % 10));
    }
    out.push(char::from(b'0' + value % 10));
}

/// Appends at least `width` hexadecimal digits.
pub(crate) fn push_hex_digits(out: &mut String, value: u64, width: u32) {
    let digits = (u64::BITS - value.leading_zeros()).div_ceil(4).max(width);
    for digit in (0..digits).rev() {
        out.push(char::from(b"0123456789abcdef"[(value >> (4 * digit)) as usize & 15] & 0x7f));
    }
}

/// All 16 hexadecimal digits, made eight at a time in the bytes of an integer.
#[inline]
pub(crate) fn hex_digits(value: u64) -> [u8; 16] {
    const EACH: u64 = 0x0101_0101_0101_0101;
    let eight = |half: u64| {
        let spread = (half << 16 | half) & 0x0000_ffff_0000_ffff;
        let spread = (spread << 8 | spread) & 0x00ff_00ff_00ff_00ff;
        let digits = (spread << 4 | spread) & (15 * EACH);
        let letters = (digits + 6 * EACH) >> 4 & EACH;
        u128::from(digits + u64::from(b'0') * EACH + letters * u64::from(b'a' - b'0' - 10))
    };
    (eight(value >> 32) << 64 | eight(value & 0xffff_ffff)).to_be_bytes()
}

pub(crate) fn push_integer(out: &mut String, value: i64) {
    out.push_str(if value < 0 { "-0x" } else { "0x" });
    push_hex_digits(out, value.unsigned_abs(), 1);
}

/// Appends C's `%.20e` for large numbers and `%.20g` for the others.
pub(crate) fn push_float(out: &mut String, float: Float) {
    let value = float.value();
    if !value.is_finite() {
        out.push(if value.is_sign_negative() { '-' } else { '+' });
        let quiet = value.to_bits() & QUIET != 0 || float.widened_nan;
        return out.push_str(if value.is_infinite() {
            "INF"
        } else if quiet {
            "QNAN"
        } else {
            "SNAN"
        });
    }
    if value == 0.0 {
        return out.push_str(if value.is_sign_negative() { "-0.0" } else { "0" });
    }
    if value < 0.0 {
        out.push('-');
    }
    let large = value.abs() >= 1e9;
    let scientific = format!("{:.*e}", if large { 20 } else { 19 }, value.abs());
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    let exponent: i32 = exponent.parse().unwrap_or_default();
    if large || exponent < -4 {
        out.push_str(if large { mantissa } else { trim_fraction(mantissa) });
        return out.push_str(&format!("e{exponent:+03}"));
    }
    let mut digits = "0".repeat(exponent.min(0).unsigned_abs() as usize) + &mantissa.replace('.', "");
    digits.insert(exponent.max(0) as usize + 1, '.');
    out.push_str(trim_fraction(&digits));
}

fn trim_fraction(number: &str) -> &str {
    number.trim_end_matches('0').trim_end_matches('.')
}

/// Reads an upper-case, unsigned decimal number or the name of a special value.
pub(crate) fn parse_float(text: &str, negative: bool) -> Option<Float> {
    let infinity = f64::INFINITY.to_bits();
    let magnitude = match text {
        "INF" => infinity,
        "QNAN" => infinity | QUIET,
        "SNAN" => infinity | QUIET >> 1,
        _ if text.starts_with(|c: char| c.is_ascii_digit()) => text.parse::<f64>().ok()?.to_bits(),
        _ => return None,
    };
    Some(Float::from_value(f64::from_bits(u64::from(negative) << 63 | magnitude)))
}
