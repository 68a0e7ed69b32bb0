//! Known answers for `phase.cu`.

use crate::case::{input, output};
use crate::{Case, edges::noise};

pub fn cases() -> Vec<Case> {
    let words = noise(192);
    let round = |x: Vec<u32>, round| {
        let next = |t: usize| x[t].wrapping_mul(3).wrapping_add(x[(t + 33) % if round < 3 { 96 } else { 64 }]);
        (0..96).map(|t| if t >= 64 && round >= 2 { x[t] } else { next(t) }).collect()
    };
    let reversed = |size| words.chunks(size).flat_map(|tile| tile.iter().rev().copied());
    let bulk = Case::new("bulk_copies", 1, 64, [input(&words), output(reversed(64).map(|x| x.wrapping_mul(5)))]);
    vec![
        Case::new("phases", 1, 96, [input(&words), output((0..5).fold(words[..96].to_vec(), round))]),
        Case::new("arrivals_of_copies", 1, 64, [input(&words), output(reversed(32).take(64))]),
        Case { generations: 90..=u32::MAX, ..bulk },
    ]
}
