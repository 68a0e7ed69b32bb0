//! Known answers for `atomic.cu`.

use super::wrapping_sum;
use crate::case::{UNWRITTEN, input, output, updated, value};
use crate::{Case, edges};

/// A launch in which 96 threads each apply every operation to its cell.
macro_rules! updates {
    ($kernel:literal, $type:ty, $blocks:literal) => {{
        let values: Vec<_> = (0..96).map(|index| edges::mix(index) as $type).collect();
        let initial = [5, <$type>::MAX, 0, <$type>::MAX, 2, 9];
        let cells = values.iter().fold(initial, |[sum, min, max, and, or, xor], &x| {
            [sum.wrapping_add(x), min.min(x), max.max(x), and & (x | !0xf0), or | x & 0x10101, xor ^ x]
        });
        Case::new($kernel, $blocks, 96 / $blocks, [input(&values), updated(&initial, cells)])
    }};
}

pub fn cases() -> Vec<Case> {
    [atomics(), packed_sums(), barriers()].concat()
}

fn atomics() -> Vec<Case> {
    let words = edges::noise(96);
    let (min, max) = words.iter().fold((0, 0), |(min, max), &x| ((x as i32).min(min), (x as i32).max(max)));
    let difference = wrapping_sum(words.clone()).wrapping_neg() as i32;
    let cells = updated(&[0; 7], [min, max, difference, 96 % 11, (-96_i32).rem_euclid(11), 3, 3 * 95]);
    let bins = (0..16).map(|bin| words.iter().filter(|&x| x % 16 == bin).count() as u32);
    let product = (0..40_u32).fold(3_u32, |product, thread| product.wrapping_mul(2 * thread + 1));
    vec![
        updates!("global_atomics_32", u32, 2),
        updates!("global_atomics_64", u64, 2),
        updates!("shared_atomics_32", u32, 1),
        updates!("shared_atomics_64", u64, 1),
        Case::new("signed_and_wrapping_atomics", 2, 48, [input(&words), cells]),
        Case::new("tickets", 2, 48, [updated(&[0], [64]), updated(&[0; 96], (0..96).map(|at| u32::from(at < 64)))]),
        Case::new("histogram", 2, 48, [input(&words), updated(&[0; 16], bins)]),
        Case::new("float_atomics", 2, 40, [updated(&[1_f32], [781.0]), updated(&[1_f64], [791.0])]),
        Case::new("compare_and_swap_loop", 1, 40, [updated(&[3], [product])]),
        Case::new("last_block_sums", 5, 32, [output(10..15), input(&[0]), updated(&[0], [60])]),
    ]
}

/// 32 threads add to each cell, so a sum is 32 or 64, which is 0x5000 or 0x5400 as a half and 0x4200 or 0x4280 as a bfloat.
fn packed_sums() -> Vec<Case> {
    let half_of = |whole: u32| whole.checked_ilog2().map_or(0, |log| ((14 + log) << 10) + (whole << (10 - log)));
    // From 2048 on, halves are 2 apart, and from 512 on bfloats are 4 apart.
    let halves = [
        updated(&[0, 0x6800_0000_u32], [0xd400_5000, 0x6800_0020]),
        updated(&[0], [(0..32).map(half_of).sum::<u32>()]),
    ];
    let vectors = [
        updated(&[0, 0x4400_0000_u32], [0xc280_4200, 0x4400_0020]),
        updated(&[0_u32; 2], [0x5000, 0x5400_0000]),
        updated(&[0_f32; 4], [32.0, 64.0, 96.0, 128.0]),
        updated(&[0_f32], [2.0 * 496.0]),
    ];
    vec![
        Case { generations: 60..=u32::MAX, ..Case::new("half_atomics", 2, 16, halves) },
        Case { generations: 90..=u32::MAX, ..Case::new("vector_atomics", 2, 16, vectors) },
    ]
}

fn barriers() -> Vec<Case> {
    let words = edges::noise(192);
    let reductions = words
        .chunks(96)
        .zip([3, 0])
        .flat_map(|(block, all_and_any)| [4 * block.iter().filter(|&x| x % 3 == 0).count() as u32 + all_and_any; 96]);
    let scan = words.chunks(96).flat_map(|block| (0..96).map(|t| wrapping_sum(block[..=t].iter().copied())));
    let reversed = (0..96).map(|t| if t < 50 { 50 - t } else { UNWRITTEN });
    vec![
        Case::new("barrier_reductions", 2, 96, [input(&words), output(reductions)]),
        Case::new("block_scan", 2, 96, [input(&words), output(scan)]),
        Case::new("named_barriers", 1, 96, [output((0..32_u32).rev().map(|lane| lane * lane))]),
        Case::new("barrier_after_exits", 1, 96, [output(reversed), value(50)]),
    ]
}
