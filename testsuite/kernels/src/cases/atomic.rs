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
    [atomics(), barriers()].concat()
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
