//! Makes up launches: each word of the parameters gets a value that suits what the kernel does with it.

use fastrand::Rng;
use recubin_llvm::host::{Layout, Uses};

use crate::Launch;

/// Each pointer and each variable has this many bits of address to itself.
pub const REGION_BITS: u32 = 36;

#[derive(Clone)]
pub struct Trial {
    pub launch: Launch,
    pub words: Vec<u32>,
    /// Of the contents of memory.
    pub seed: u64,
}

impl Trial {
    pub fn draw(layout: &Layout, rng: &mut Rng) -> Self {
        let mut trial = Self { launch: shape(layout, rng), words: vec![0; layout.uses.len()], seed: rng.u64(..) };
        (0..trial.words.len()).for_each(|index| trial.redraw(layout, index, rng));
        trial
    }

    /// The same, with other contents in memory and a few other values. Random draws alone stall at checks of arguments.
    pub fn vary(&self, layout: &Layout, rng: &mut Rng) -> Self {
        let launch = if rng.u32(..4) == 0 { shape(layout, rng) } else { self.launch };
        let mut trial = Self { launch, words: self.words.clone(), seed: rng.u64(..) };
        for index in 0..trial.words.len() {
            if rng.usize(..trial.words.len()) < 3 {
                trial.redraw(layout, index, rng);
            }
        }
        trial
    }

    pub fn parameters(&self, layout: &Layout) -> Vec<u8> {
        self.words.iter().flat_map(|word| word.to_le_bytes()).take(layout.parameter_size).collect()
    }

    fn redraw(&mut self, layout: &Layout, index: usize, rng: &mut Rng) {
        let is_pointer = layout.uses.get(index | 1).is_some_and(|upper| upper.addresses);
        let Uses { strides, compared, float, alone, .. } = layout.uses[index];
        let width = self.launch.grid[0] * self.launch.block[0];
        self.words[index] = match (index % 2 == 1, rng.u32(..8)) {
            (true, _) if is_pointer => (16 + index as u32) << (REGION_BITS - 32),
            // Just below a multiple of 4 GiB, a lost carry shows.
            (false, luck) if is_pointer => [0xffff_ff00, 0][usize::from(luck > 1)],
            _ if float => moderate_float(rng),
            (true, _) if !alone => 0,
            (_, 1..) if strides && !compared => pick(rng, [1 << 14, 1 << 15, 3 << 14]),
            (_, ..5) if compared => pick(rng, [width, width, width - width / 8, width + 3, 4 * width, 64, 256]),
            (_, 7) if !compared => rng.u32(..),
            (_, 6) if !compared => rng.u32(..256),
            _ => pick(rng, [0, 0, 1, 1, 2, 3, 4, 5, 8, 16]),
        };
    }
}

fn shape(layout: &Layout, rng: &mut Rng) -> Launch {
    let mut block = match layout.thread_axes {
        [_, false, false] => [pick(rng, [32, 64, 128, 256, 256, 512]), 1, 1],
        [_, _, false] => pick(rng, [[32, 8, 1], [32, 4, 1], [16, 16, 1], [32, 1, 1], [256, 1, 1]]),
        _ => pick(rng, [[32, 4, 2], [8, 8, 4], [32, 8, 1]]),
    };
    while block.iter().product::<u32>() > layout.max_threads.unwrap_or(1024).max(1) {
        let axis = block.iter().rposition(|&size| size > 1).unwrap_or(0);
        block[axis] /= 2;
    }
    let grid = layout.block_axes.map(|is_read| if is_read { rng.u32(1..=2) } else { 1 });
    Launch { grid, block: layout.required_threads.unwrap_or(block), shared: if layout.shares { 32 << 10 } else { 0 } }
}

fn pick<T: Copy, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)]
}

/// The bits of a single from 1/4 to 16 in size. As the upper half of a double they are moderate too.
pub fn moderate_float(rng: &mut Rng) -> u32 {
    rng.u32(0.25_f32.to_bits()..16_f32.to_bits()) | u32::from(rng.u32(..4) == 0) << 31
}
