//! How work is spread over threads and warps, and the paths that threads take.

use std::collections::HashMap;

use recubin_page::count;
use recubin_runtime::Launch;

use crate::Sums;
use crate::report::{Map, Path, Work, share};

/// The most values of a map across, and down.
const MAX_SIDE: u64 = 256;
const MAX_PATHS: usize = 32;

pub fn work(sums: &Sums, notes: &mut Vec<String>) -> Option<Work> {
    let [threads, warps] = ["profile_thread_work", "profile_warp_work"].map(|name| sums.observed.counters.get(name));
    let (threads, warps, size) = (threads?, warps?, sums.shape.threads());
    let blocks = threads.rows().len() / size;
    if (blocks as u64) < sums.shape.blocks() {
        notes.push(format!("Heat maps and paths are of the first {} thread blocks.", count(blocks as u64)));
    }

    let mut paths = HashMap::<u64, Path>::new();
    let rows: Vec<&[u64]> = threads.rows().take(blocks * size).collect();
    rows.chunk_by(|x, y| x == y).fold(0, |first_thread, run| {
        paths.entry(run[0][1]).or_insert(Path { threads: 0, instructions: run[0][0], first_thread }).threads +=
            run.len() as u64;
        first_thread + run.len() as u64
    });
    let mut paths: Vec<_> = paths.into_values().collect();
    paths.sort_by_key(|path| (std::cmp::Reverse(path.threads), path.first_thread));
    let issued = warps.cells.iter().take(blocks * size.div_ceil(32)).sum();
    let repacked: u64 = paths.iter().map(|path| path.threads.div_ceil(32) * path.instructions).sum();
    let distinct_paths = paths.len();
    paths.truncate(MAX_PATHS);
    Some(Work {
        by_thread: map(sums.shape, blocks, |block, thread| threads.get(block * size + thread, 0)),
        by_warp: map(sums.shape, blocks, |block, thread| warps.get(block * size.div_ceil(32) + thread / 32, 0)),
        distinct_paths,
        paths,
        // Threads can always stay where they are.
        repacking_gain: share(issued, repacked).max(1.0),
    })
}

/// `value` takes the numbers of a thread block and of a thread in it.
fn map(shape: Launch, blocks: usize, value: impl Fn(usize, usize) -> u64) -> Map {
    let (across, is_linear) = (u64::from(shape.grid[0]), shape.grid[1..] == [1, 1] && shape.block[1..] == [1, 1]);
    let (across, width) = (if is_linear { 1 } else { across.min(blocks as u64) }, u64::from(shape.block[0]));
    let height = shape.threads() as u64 / width;
    let extent = [across * width, (blocks as u64).div_ceil(across) * height];
    let cell = extent.map(|threads| threads.div_ceil(MAX_SIDE));
    let [columns, rows] = [0, 1].map(|axis| extent[axis].div_ceil(cell[axis]));
    let mut sums = vec![[0; 2]; (columns * rows) as usize];
    for block in 0..blocks {
        let (left, top) = (block as u64 % across * width, block as u64 / across * height);
        for y in 0..height {
            let row = &mut sums[((top + y) / cell[1] * columns) as usize..];
            for x in 0..width {
                let [sum, threads] = &mut row[((left + x) / cell[0]) as usize];
                (*sum, *threads) = (*sum + value(block, (y * width + x) as usize), *threads + 1);
            }
        }
    }
    Map { width: columns as usize, cell, values: sums.into_iter().map(|[sum, threads]| share(sum, threads)).collect() }
}
