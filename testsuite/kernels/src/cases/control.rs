//! Known answers for `control.cu`.

use super::warps;
use crate::case::{UNWRITTEN, input, output, value};
use crate::{Case, edges::noise};

pub fn cases() -> Vec<Case> {
    let map = |kernel, function: fn(u32) -> u32| warps(kernel, |warp| [function(warp.x)]);
    let words = noise(300);
    let strided = (0..300).map(|i| if i < 290 { words[i].wrapping_mul(3).wrapping_add(i as u32) } else { UNWRITTEN });
    let nested = (0..2).flat_map(|block| (0..32).map(move |thread| uniform_loops(block, thread)));
    vec![
        map("collatz", collatz),
        map("break_and_continue", break_and_continue),
        map("goto_into_loop", goto_into_loop),
        map("dense_switch", dense_switch),
        map("jump_table", |x| [x.wrapping_add(5), !x.wrapping_mul(7), !x, x >> 3][x as usize % 4]),
        map("nested_calls", nested_calls),
        map("call_with_frames", call_with_frames),
        map("early_exits", early_exits),
        Case::new("grid_stride_loop", 2, 40, [input(&words), output(strided), value(290_u64)]),
        Case::new("uniform_loops", 2, 32, [output(nested), value(5), value(7)]),
        Case::new("untaken_trap", 1, 32, [output([31; 32]), value(31)]),
    ]
}

fn collatz(x: u32) -> u32 {
    let next = |&x: &u32| (x != 1).then_some(if x & 1 == 1 { 3 * x + 1 } else { x / 2 });
    std::iter::successors(Some(x % 200 + 1), next).count() as u32 - 1
}

fn break_and_continue(x: u32) -> u32 {
    let mut sum = 0;
    for i in (0..x % 19).filter(|i| x >> i & 1 == 0) {
        for j in (i..12).take_while(|&j| !x.wrapping_add(j).is_multiple_of(7)) {
            if (x ^ sum).is_multiple_of(61) {
                return sum + 1_000_000;
            }
            sum += i * j + 1;
        }
        if sum > 300 {
            break;
        }
    }
    sum
}

fn goto_into_loop(x: u32) -> u32 {
    (0..=x % 5).fold(x, |y, round| {
        let y = if round == 0 && x & 8 != 0 { y } else { y.wrapping_mul(3).wrapping_add(1) };
        y ^ y >> 7
    })
}

fn dense_switch(x: u32) -> u32 {
    let before_increment = match x % 11 {
        0 => return x / 3,
        1 => (x ^ 0x55).wrapping_mul(9),
        2 => x.wrapping_mul(9),
        3 => return x.count_ones(),
        4 => x.reverse_bits(),
        5 => (0..x % 4).fold(x, |x, _| x.wrapping_add(x >> 3)),
        6 => return 66,
        7 => !x % 1001,
        8 => x % 1001,
        _ => 0,
    };
    before_increment.wrapping_add(1)
}

fn nested_calls(x: u32) -> u32 {
    let mix = |a: u32, b: u32| (a ^ b >> 3).wrapping_mul(2_654_435_761);
    let mixed_often = (0..x % 6).try_fold(1, |y: u32, _| if y.is_multiple_of(5) { Err(y) } else { Ok(mix(y, x)) });
    let (low, high) = match mixed_often {
        _ if x & 1 == 0 => (mix(x, 3), 0),
        Ok(y) => (x % 6, y),
        Err(y) => (y, 0),
    };
    mix(low, high).wrapping_add(x)
}

fn call_with_frames(x: u32) -> u32 {
    let cell = |i: u32| x.wrapping_add((x % 5 + i + 6 - x % 6) % 6);
    cell(x % 4) ^ cell(0) << 1
}

fn early_exits(x: u32) -> u32 {
    if x.is_multiple_of(5) {
        return UNWRITTEN;
    }
    match (0..x % 9).try_fold(1, |sum, k| if (x >> k).is_multiple_of(6) { Err(sum) } else { Ok(sum + k) }) {
        Ok(sum) if !x.is_multiple_of(7) => sum + 100,
        Ok(sum) | Err(sum) => sum,
    }
}

fn uniform_loops(block: u32, thread: u32) -> u32 {
    let terms = (block..5).flat_map(|r| (0..7).map(move |c| if r > 2 { r * c } else { 7 << r }));
    terms.fold(thread, |sum, term| sum.wrapping_mul(3).wrapping_add(term))
}
