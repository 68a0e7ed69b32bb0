//! Inputs: the values at which arithmetic goes wrong, and seeded noise.

/// Integers of this width around every boundary of sign, carry and half-word, as bit patterns.
pub fn integers(bits: u32) -> Vec<u64> {
    let mut values = vec![0, 1, 2, 7, 31, 32, 33, 100, 0x1234_5678_9abc_def1, 0xfedc_ba98_7654_3210];
    values.extend([-1_i64, -2, -100].map(i64::cast_unsigned));
    for boundary in [bits / 2 - 1, bits / 2, bits - 1] {
        let power = 1_u64 << boundary;
        values.extend([power - 1, power, power + 1, power.wrapping_neg()]);
    }
    // The first integers that f32 and f64 must round.
    values.extend([(1 << 24) + 1, (1 << 53) + 1]);
    let mut values: Vec<_> = values.into_iter().map(|value| value & u64::MAX >> (64 - bits)).collect();
    values.sort_unstable();
    values.dedup();
    values
}

/// Ties, the limits of each integer type, and values that no binary format holds.
const FINITE: [f64; 14] =
    [0.0, 0.1, 0.5, 1.0, 1.5, 2.5, 3.0, 255.5, 32767.75, 65520.0, 2147483648.0, 4294967296.0, 9.3e18, 1.9e19];

/// Single-precision values of every class, with both signs.
pub fn singles() -> Vec<f32> {
    let least = f32::MIN_POSITIVE;
    let limits = [f32::from_bits(1), least.next_down(), least, 6e-8, 1_f32.next_down(), f32::MAX, f32::INFINITY];
    FINITE.map(|x| x as f32).into_iter().chain(limits).flat_map(|x| [x, -x]).chain([f32::NAN]).collect()
}

/// Double-precision values of every class, with both signs, and some at the limits of single precision.
pub fn doubles() -> Vec<f64> {
    let limits = [f64::from_bits(1), f64::MIN_POSITIVE, 1e-40, 1_f64.next_down(), 3.5e38, f64::MAX, f64::INFINITY];
    FINITE.into_iter().chain(limits).flat_map(|x| [x, -x]).chain([f64::NAN]).collect()
}

/// Half-precision values of every class, with both signs, as bit patterns.
pub fn halves() -> Vec<u64> {
    let positive = [0, 1, 0x3ff, 0x400, 0x2e66, 0x3800, 0x3bff, 0x3c00, 0x3e00, 0x4100, 0x5bfc, 0x7bff, 0x7c00];
    positive.into_iter().flat_map(|x| [x, x | 0x8000]).chain([0x7e00]).collect()
}

/// The bits of bfloats. 0x3f88 squared is a tie, which the least subnormal must break.
pub fn brain_floats() -> Vec<u64> {
    let positive = [0, 1, 0x7f, 0x80, 0x1f81, 0x3f80, 0x3f81, 0x3f88, 0x4049, 0x7e01, 0x7f7f, 0x7f80];
    positive.into_iter().flat_map(|x| [x, x | 0x8000]).chain([0x7fc0]).collect()
}

/// A well-mixed function of `x` (SplitMix64's).
pub fn mix(x: u64) -> u64 {
    let x = x.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

/// The same `count` random words on every run.
pub fn noise(count: u64) -> Vec<u32> {
    (0..count).map(|index| mix(index) as u32).collect()
}

/// The bits of a half that is an integer of at most eleven bits.
pub fn half(integer: i32) -> u16 {
    let single = (integer.abs() as f32).to_bits();
    (single >> 13).saturating_sub(112 << 10) as u16 | u16::from(integer < 0) << 15
}
