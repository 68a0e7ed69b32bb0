//! Known answers for `calls.cu`.

use super::{Warp, warps, wrapping_sum};
use crate::Case;

pub fn cases() -> Vec<Case> {
    vec![
        warps("function_pointers", |&Warp { x, .. }| [[x.wrapping_mul(2), x.wrapping_mul(x), !x][x as usize % 3]]),
        warps("virtual_calls", |&Warp { x, .. }| [x.wrapping_mul(if x & 1 == 1 { x } else { 3 }).wrapping_add(1)]),
        warps("recursion", |warp| tree(warp.x % 6)),
        warps("stack_arguments", |&Warp { x, .. }| {
            [wrapping_sum((0..70_u32).map(|i| i.wrapping_mul(x ^ i)).chain([x ^ (x % 70)]))]
        }),
        warps("recursion_on_the_stack", |&Warp { x, .. }| {
            [wrapping_sum((68..68 + x % 3).chain([(69 + x % 3) % 70]).map(|i| x ^ i))]
        }),
        warps("heap", |warp| [warp.x.wrapping_add(7)]),
    ]
}

/// The sum, and the number of calls.
fn tree(n: u32) -> [u32; 2] {
    if n < 2 {
        return [n, 1];
    }
    let ([left, left_calls], [right, right_calls]) = (tree(n - 1), tree(n - 2));
    [left * 3 + right * n, left_calls + right_calls + 1]
}
