//! Known answers for `integer.cu`. They are computed in 128 bits, and cut to the width of the result.

use super::rows;
use crate::{Case, edges};

/// A launch on all pairs of edge values, each given as unsigned and as signed.
macro_rules! on_edges {
    ($kernel:literal, $unsigned:ty, $signed:ty => $out:ty, |$a:pat, $b:pat_param| [$($result:expr),* $(,)?]) => {{
        let values: Vec<_> = edges::integers(<$unsigned>::BITS).into_iter().map(|x| x as $unsigned).collect();
        rows($kernel, &values, |a, b| {
            let ($a, $b) = ((i128::from(a), i128::from(a as $signed)), (i128::from(b), i128::from(b as $signed)));
            [$(($result) as $out),*]
        })
    }};
}

#[rustfmt::skip]
pub fn cases() -> Vec<Case> {
    vec![
        on_edges!("arithmetic_8", u8, i8 => u8, |(a, sa), (b, sb)| [
            a + b, a - b, a * b, a >> (b & 7), sa >> (b & 7), a < b, sa < sb, quotient(a, b), remainder(sa, sb),
        ]),
        on_edges!("arithmetic_16", u16, i16 => u16, |(a, sa), (b, sb)| [
            a + b, a - b, a * b, (a * b) >> 16, (sa * sb) >> 16, sa >> (b & 15), sa.min(sb), remainder(a, b),
            quotient(sa, sb),
        ]),
        on_edges!("arithmetic_32", u32, i32 => u32, |(a, sa), (b, sb)| [
            a + b, a - b, a * b, a * b + a, a * 12345 - b, a * 8 + b, -a - b, (a * b) >> 32, (sa * sb) >> 32, a.min(b),
            a.max(b), sa.min(sb), sa.max(sb), sa.max(-sa), (a - b).abs() + 7, (a & 0xff_ffff) * (b & 0xff_ffff),
            signed(a, 24) * signed(b, 24), (a + b) >> 1, (sa + sb) >> 1,
        ]),
        on_edges!("arithmetic_64", u64, i64 => u64, |(a, sa), (b, sb)| [
            a + b, a - b, -a, sa * sb, sa * sb + a, a * 1_000_003 + b, a * 16 + b, a.wrapping_mul(b) >> 64,
            (sa * sb) >> 64, (a & 0xffff_ffff) * (b & 0xffff_ffff), signed(a, 32) * signed(b, 32) + a, a.min(b),
            sa.max(sb), sa.max(-sa), a + signed(b, 32),
        ]),
        on_edges!("compare_32", u32, i32 => u8, |(a, sa), (b, sb)| [
            a == b, a != b, a < b, a <= b, sa > sb, sa >= sb, a > 5 && sb < -1, (a == 0) != (b < 77),
        ]),
        on_edges!("compare_64", u64, i64 => u8, |(a, sa), (b, sb)| [
            a == b, a != b, a < b, a <= b, sa > sb, sa >= sb, a > 1 << 32, sa < -1 || b == 0,
        ]),
        on_edges!("shift_32", u32, i32 => u32, |(a, sa), (b, _)| [
            a << (b & 31), a >> (b & 31), sa >> (b & 31), a << 7 | a >> 25,
            (!b << 32 | a) << (b & 31) >> 32, (!b << 32 | a) >> (b & 31),
            (!b << 32 | a) << b.min(32) >> 32, (!b << 32 | a) >> b.min(32),
        ]),
        on_edges!("shift_64", u64, i64 => u64, |(a, sa), (b, _)| [
            a << (b & 63), a >> (b & 63), sa >> (b & 63), a << 3, a << 40, a >> 5, a >> 33, sa >> 9, sa >> 47,
            a << 13 | a >> 51,
        ]),
        on_edges!("bits_32", u32, i32 => u32, |(a, _), (b, _)| [
            a & b, a | !b, a ^ b, (a & 0xff_00ff) | (b & !0xff_00ff), a.count_ones(), (a as u32).leading_zeros(),
            first_set(a), (a as u32).reverse_bits(), permute(b << 32 | a, 0x5140), permute(!a << 32 | a, b),
            a >> 9 & 0x7f, signed(a >> 8, 12), signed(a >> 8, 8),
        ]),
        on_edges!("bits_64", u64, i64 => u64, |(a, _), (b, _)| [
            a & !b, a ^ b, a.count_ones(), (a as u64).leading_zeros(), first_set(a), (a as u64).reverse_bits(),
            a >> 28 & 0xfff, a << 32 | b & 0xffff_ffff,
        ]),
        on_edges!("divide_32", u32, i32 => u32, |(a, sa), (b, sb)| [
            quotient(a, b), remainder(a, b), if sb == -1 { 0 } else { quotient(sa, sb) }, remainder(sa, sb), a / 7,
            a % 10, sa / 7, sa / 16, sa % -3,
        ]),
        on_edges!("divide_64", u64, i64 => u64, |(a, sa), (b, sb)| [
            quotient(a, b), remainder(a, b), if sb == -1 { 0 } else { quotient(sa, sb) }, remainder(sa, sb),
            a / 1_000_000_007, sa / 10,
        ]),
        rows("carry_chains", &edges::integers(64), |a, b| {
            let (x, y) = (u128::from(a) << 64 | u128::from(b), u128::from(b) << 64 | u128::from(!a));
            [x.wrapping_add(y), x.wrapping_sub(y)].into_iter().flat_map(|z| [0, 32, 64, 96].map(|at| (z >> at) as u32))
        }),
    ]
}

/// The low `bits` of `x`, read as a signed number.
fn signed(x: i128, bits: u32) -> i128 {
    x << (128 - bits) >> (128 - bits)
}

fn quotient(a: i128, b: i128) -> i128 {
    a.checked_div(b).unwrap_or(0)
}

fn remainder(a: i128, b: i128) -> i128 {
    a.checked_rem(b).unwrap_or(0)
}

fn first_set(x: i128) -> u32 {
    if x == 0 { 0 } else { x.trailing_zeros() + 1 }
}

fn permute(bytes: i128, selector: i128) -> u32 {
    u32::from_le_bytes([0, 4, 8, 12].map(|at| (bytes >> (8 * (selector >> at & 7))) as u8))
}
