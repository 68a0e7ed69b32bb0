//! Known answers for `independent.cu`.

use super::{Warp, warps, wrapping_sum};
use crate::case::{UNWRITTEN, input, output, updated};
use crate::{Case, edges::noise};

pub fn cases() -> Vec<Case> {
    let passed_down = (0..64).map(|t| 1 + (t..64).sum::<u32>());
    let message = [updated(&[0], [1]), updated(&[0], [42]), output([42 + 32; 32])];
    let reductions = warps("warp_reductions", |&Warp { inputs, .. }| {
        let fold = |operation: fn(u32, u32) -> u32| inputs.iter().copied().reduce(operation).unwrap_or_default();
        let signed_min = |a, b| (a as i32).min(b as i32) as u32;
        [wrapping_sum(inputs.iter().copied()), fold(signed_min), fold(u32::max), fold(|a, b| a ^ b)]
    });
    let turns = [2_u32, 0, 5, 3, 5];
    let sums = (0..32_u32).map(|t| (0..turns[t as usize / 8]).map(|turn| t + turn).sum::<u32>());
    vec![
        Case::new("barriers_that_pair_across_loops", 1, 32, [input(&turns), output(sums)]),
        Case::new("exchange_after_a_wait", 1, 64, [input(&[7; 65]), output((0..64).map(|t| (t ^ 1) + (t ^ 1) % 2))]),
        Case::new("spin_lock", 2, 40, [input(&[0]), updated(&[0], [80 * 81 / 2])]),
        Case::new("flag_wait", 1, 64, [output(passed_down)]),
        Case::new("flag_wait_in_a_branch", 1, 32, message),
        both_arms("syncwarp_in_both_arms", 1, |x| (0..x % 3).fold(x, |x, _| x.wrapping_mul(x))),
        both_arms("shuffle_in_both_arms", 0, |x| x.wrapping_add(3)),
        warps("matches", |warp| {
            let all = if warp.thread < 32 { 0xff01 } else { 0 };
            [warp.ballot(|x| x % 5 == warp.x % 5), warp.ballot(|x| x % 6 == warp.x % 6), all]
        }),
        Case { generations: 80..=u32::MAX, ..reductions },
    ]
}

/// Lanes with odd inputs take one arm and the rest the other, and each reads what a neighbour in either has offered.
fn both_arms(kernel: &str, added_by_odd: u32, offered_by_even: fn(u32) -> u32) -> Case {
    let words = noise(64);
    let offered = |t: usize| if words[t] & 1 == 1 { words[t] / (words[t] % 7 + 1) } else { offered_by_even(words[t]) };
    let odd = (0..64).map(|t| if words[t] & 1 == 1 { offered(t ^ 1).wrapping_add(added_by_odd) } else { UNWRITTEN });
    let even = (0..64).map(|t| if words[t] & 1 == 0 { offered(t ^ 2) } else { UNWRITTEN });
    Case::new(kernel, 1, 64, [input(&words), output(odd.chain(even))])
}
