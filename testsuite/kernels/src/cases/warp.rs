//! Known answers for `warp.cu`.

use super::{Warp, warps, wrapping_sum};
use crate::case::{UNWRITTEN, input, output};
use crate::{Case, edges::noise};

pub fn cases() -> Vec<Case> {
    let in_lockstep = converged().into_iter().map(|case| Case { needs_lockstep: true, ..case });
    with_masks().into_iter().chain(in_lockstep).collect()
}

fn with_masks() -> Vec<Case> {
    vec![
        warps("shuffles", |&Warp { inputs, lane, x, .. }| {
            let up = |by, width| if lane % width >= by { lane - by } else { lane };
            let down = |by, width| if lane % width + by < width { lane + by } else { lane };
            [5, x as usize % 32, up(3, 32), down(7, 32), lane ^ 9, lane / 8 * 8 + 2, up(2, 4), down(1, 16)]
                .map(|source| inputs[source])
        }),
        warps("votes", |warp| {
            let is_first = u32::from(warp.thread < 32);
            [warp.ballot(|x| x & 1 != 0), is_first, 1 - is_first, is_first]
        }),
        warps("warp_scan", |warp| [warp.inputs[..=warp.lane].iter().map(|&x| u64::from(x)).sum::<u64>()]),
        warps("collectives_in_branches", |warp| {
            let result = |x: u32| if x & 1 != 0 { warp.first(|x| x & 1 != 0) } else { warp.ballot(|x| x & 3 == 2) };
            [result(warp.x).wrapping_add(result(warp.inputs[warp.lane ^ 1]))]
        }),
        warps("shrinking_loop", |warp| {
            let highest = |round| warp.inputs[warp.ballot(|x| x % 7 > round).ilog2() as usize];
            [wrapping_sum((0..warp.x % 7).map(|round| highest(round) % 7 - round))]
        }),
        warps("collectives_after_exits", after_exits),
        warps("collectives_in_a_call", |warp| {
            let scrambled = |&x: &u32| (0..x % 4).fold(x, |x, _| x.wrapping_mul(5).wrapping_add(1));
            [wrapping_sum(warp.inputs.iter().map(scrambled).chain(0..32))]
        }),
        warps("exchange_with_syncwarp", |warp| {
            let exchange = |x: Vec<u32>, step: usize| {
                (0..32).map(|lane| x[lane].wrapping_mul(3).wrapping_add(x[lane ^ step])).collect()
            };
            [[1, 2, 4, 8, 16].into_iter().fold(warp.inputs.to_vec(), exchange)[warp.lane]]
        }),
    ]
}

fn after_exits(warp: &Warp<'_>) -> [u32; 1] {
    let stays = |x: u32| !x.is_multiple_of(3);
    let result = warp.ballot(|x| stays(x) && x & 4 != 0).wrapping_add(warp.first(stays));
    [if stays(warp.x) { result } else { UNWRITTEN }]
}

fn converged() -> Vec<Case> {
    let before_volta = |case| Case { generations: 0..=62, ..case };
    let words = noise(192);
    let sums = words.chunks(64).map(|block| wrapping_sum(block.iter().copied()));
    let active = |warp: &Warp<'_>, test: &dyn Fn(u32) -> bool| if test(warp.x) { warp.ballot(test) } else { UNWRITTEN };
    let swapped = (0..64).rev().map(|t| words[if (18..20).contains(&(t % 32)) { t } else { t ^ 32 }].wrapping_add(1));
    vec![
        Case::new("partial_warp", 1, 41, [output((0..41).map(|t| if t < 32 { 0x5555_5555 } else { 0x155 }))]),
        warps("active_lanes_in_branches", |warp| [1, 3, 0].map(|bits| active(warp, &|x| x & bits == bits))),
        warps("active_lanes_in_a_loop", |warp| [0, 1, 2, 3].map(|round| active(warp, &|x| round < x % 5))),
        before_volta(Case::new("lockstep_reduction", 3, 64, [input(&words), output(sums)])),
        before_volta(Case::new("lockstep_partial_barrier", 1, 64, [input(&words[..64]), output(swapped)])),
        before_volta(warps("lockstep_after_exits", after_exits)),
        before_volta(warps("lockstep_scan_in_a_branch", |warp| {
            let sum = |lane: usize| wrapping_sum(warp.inputs[..=lane].iter().copied());
            [sum(26).wrapping_add(if warp.lane < 27 { sum(warp.lane) } else { warp.x })]
        })),
        before_volta(warps("lockstep_loop_with_breaks", |warp| {
            let highest = |round| warp.inputs[warp.ballot(|x| x % 7 > round).ilog2() as usize];
            let terms = (0..warp.x % 7).flat_map(|round| [highest(round), highest(round), round]);
            [wrapping_sum(terms.chain([warp.ballot(|x| x & 1 != 0)]))]
        })),
        before_volta(warps("lockstep_broadcast", |warp| {
            [warp.inputs.iter().step_by(5).fold(0_u32, |sum, &x| sum.wrapping_mul(3).wrapping_add(x))]
        })),
    ]
}
