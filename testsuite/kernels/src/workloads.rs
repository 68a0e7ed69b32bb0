//! Launches of `workloads.cu`, for timing. They have no known answers: two builds must agree with each other.

use crate::case::{input, value};
use crate::{Case, edges::noise};

/// The CUDA source.
pub const SOURCE: &str = include_str!("../cuda/workloads.cu");

/// The kernels that have barriers.
pub const COOPERATIVE: [&str; 2] = ["tiled_product", "reduction"];

/// One launch of each kernel.
pub fn cases() -> Vec<Case> {
    const COUNT: u32 = 1 << 22;
    let words = noise(COUNT.into());
    let floats: Vec<_> = words.iter().map(|&word| (word >> 8) as f32 / 16777216.0).collect();
    let floats = |count: u32| input(&floats[..count as usize]);
    let indices: Vec<_> = words.iter().map(|word| word % 4096).collect();
    let linear = |kernel, threads: u32, arguments: &[_]| Case::new(kernel, threads.div_ceil(256), 256, arguments);
    let square = |kernel, side: u32, block: [u32; 2], arguments: &[_]| Case {
        grid: [side / block[0], side / block[1], 1],
        block: [block[0], block[1], 1],
        ..linear(kernel, 1, arguments)
    };
    vec![
        linear("saxpy", COUNT - 5, &[floats(COUNT - 5), floats(COUNT - 5), value(1.5_f32), value(COUNT - 5)]),
        square("stencil", 2048, [32, 8], &[floats(COUNT), floats(COUNT), value(2048), value(2048)]),
        linear(
            "grey",
            COUNT,
            &[input(&words[..3 * COUNT as usize / 4]), input(&vec![0_u8; COUNT as usize]), value(COUNT)],
        ),
        linear("gather", COUNT, &[input(&indices), input(&words[..4096]), input(&words), value(COUNT)]),
        square("mandelbrot", 512, [16, 16], &[input(&words[..512 * 512]), value(512), value(3.0_f32 / 512.0)]),
        linear("matrix_by_vector", 1 << 16, &[floats(COUNT), floats(64), floats(1 << 16), value(64)]),
        square("tiled_product", 512, [16, 16], &[floats(512 * 512), floats(512 * 512), floats(512 * 512), value(512)]),
        linear("reduction", COUNT, &[floats(COUNT), floats(COUNT / 256)]),
    ]
}
