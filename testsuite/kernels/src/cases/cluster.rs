//! Known answers for `cluster.cu`.

use super::wrapping_sum;
use crate::case::{input, output};
use crate::{Case, edges::noise};

pub fn cases() -> Vec<Case> {
    let words = noise(32 * 18);
    let row = |thread: usize| {
        let (x, y) = (thread / 32 % 9, thread / 32 / 9);
        let of_rank = |rank: usize| &words[32 * (rank / 3 * 9 + x / 3 * 3 + rank % 3)..][..32];
        let facts = (x / 3) << 12 | 3 << 8 | (x % 3) << 4 | 2;
        let total = wrapping_sum((0..6).flat_map(of_rank).copied());
        [of_rank((3 * y + x % 3 + 1) % 6)[31 - thread % 32], total, facts as u32]
    };
    let case = Case::new("neighbours", 1, 32, [input(&words), output((0..words.len()).flat_map(row))]);
    vec![Case { grid: [9, 2, 1], ..case }]
}
