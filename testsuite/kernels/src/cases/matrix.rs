//! Known answers for `matrix.cu`. All elements are small integers, so that no order of summing rounds.

use crate::case::{Scalar, input, output, updated, value};
use crate::edges::{half, mix, noise};
use crate::{Argument, Case};

pub fn cases() -> Vec<Case> {
    let (single, brain) = (|x| x as f32, |x| ((x as f32).to_bits() >> 16) as u16);
    // The low bits of a tensor float do not count.
    let tensor = |x| (x as f32).to_bits() | if x == 0 { 0 } else { 0x1234 };
    let since = |sm, case| Case { generations: sm..=u32::MAX, ..case };
    let (widened, square) =
        (Matrices::new([16, 16, 16], [false; 2]), |by_columns| Matrices::new([16, 16, 32], by_columns));
    let [a, b] = widened.factors(half);
    let c: Vec<_> = widened.c.iter().map(|&x| half(x)).collect();
    vec![
        square([false, false]).case("halves_row_row", half, single),
        square([false, true]).case("halves_row_col", half, single),
        square([true, false]).case("halves_col_row", half, single),
        square([true, true]).case("halves_summed_as_halves", half, half),
        Case::new("halves_widened", 1, 32, [a, b, input(&c), output(widened.d.iter().map(|&x| single(x)))]),
        since(75, square([false, true]).case("bytes_row_col", |x| x as i8, |x| x)),
        since(75, tiles()),
        since(80, square([true, false]).case("brain_floats_col_row", brain, single)),
        since(80, widened.case("tensor_floats_row_row", tensor, single)),
        since(80, Matrices::new([8, 8, 8], [false; 2]).case("doubles_row_row", f64::from, f64::from)),
        since(80, pipeline()),
        since(80, guarded_copies()),
        since(90, stored_tiles()),
    ]
}

/// `d = a * b + c`, each as it lies in memory.
struct Matrices {
    factors: [Vec<i32>; 2],
    c: Vec<i32>,
    d: Vec<i32>,
}

impl Matrices {
    fn new([rows, columns, depth]: [usize; 3], by_columns: [bool; 2]) -> Self {
        let mut numbers = (0..).map(|index| (mix(index) % 13) as i32 - 6);
        let [a, b, c] =
            [rows * depth, depth * columns, rows * columns].map(|size| Vec::from_iter(numbers.by_ref().take(size)));
        let of_a = |row, k| a[if by_columns[0] { k * rows + row } else { row * depth + k }];
        let of_b = |k, column| b[if by_columns[1] { column * depth + k } else { k * columns + column }];
        let element =
            |at: usize| c[at] + (0..depth).map(|k| of_a(at / columns, k) * of_b(k, at % columns)).sum::<i32>();
        Self { d: (0..c.len()).map(element).collect(), factors: [a, b], c }
    }

    fn factors<T: Scalar>(&self, encode: impl Fn(i32) -> T) -> [Argument; 2] {
        self.factors.each_ref().map(|factor| input(&Vec::from_iter(factor.iter().copied().map(&encode))))
    }

    fn case<In: Scalar, Sum: Scalar>(
        &self,
        kernel: &str,
        factor: impl Fn(i32) -> In,
        sum: impl Fn(i32) -> Sum,
    ) -> Case {
        let ([a, b], c) = (self.factors(factor), Vec::from_iter(self.c.iter().copied().map(&sum)));
        Case::new(kernel, 1, 32, [a, b, updated(&c, self.d.iter().copied().map(sum))])
    }
}

fn tiles() -> Case {
    let rows: Vec<u16> = noise(64 * 8).into_iter().map(|word| word as u16).collect();
    let expected = (0..64).flat_map(|thread: usize| {
        let pair = |tile: usize, transposed: bool, scramble: usize| {
            [0, 1].map(|half| {
                let (row, column) = (thread % 32 / 4, thread % 4 * 2 + half);
                let (row, column) = if transposed { (column, row) } else { (row, column) };
                rows[((thread / 32 * 32 + 8 * tile + row) ^ scramble) * 8 + column]
            })
        };
        let whole = [0, 1, 2, 3].map(|tile| pair(tile, false, 13));
        [whole, [pair(0, true, 13), pair(1, true, 13), pair(0, false, 12), pair(3, true, 13)]].concat().concat()
    });
    Case::new("tiles", 1, 64, [input(&rows), output(expected)])
}

fn stored_tiles() -> Case {
    let held: Vec<u16> = noise(32 * 4).into_iter().map(|word| word as u16).collect();
    let element = |at: usize| {
        let (tile, row, column) = (at / 64, (at / 8 % 8) ^ 5, at % 8);
        let (row, column) = if tile < 2 { (row, column) } else { (column, row) };
        held[(row * 4 + column / 2) * 4 + tile % 2 * 2 + column % 2]
    };
    Case::new("stored_tiles", 1, 32, [input(&held), output((0..256).map(element))])
}

fn pipeline() -> Case {
    let (stages, size) = (5, 4 * 1024 + 23 * 16 + 7);
    let bytes: Vec<u8> = noise(size).into_iter().map(|word| word as u8).collect();
    let piece = |start: usize| bytes.iter().skip(start).take(16).zip((0..32).step_by(8).cycle());
    let add = |sum: u32, start| {
        piece(start).fold(sum.wrapping_mul(3), |sum, (&byte, shift)| sum.wrapping_add(u32::from(byte) << shift))
    };
    let sums = (0..64).map(|t| (0..stages).map(|stage| 16 * (64 * stage + 63 - t)).fold(0, add));
    Case::new("pipeline", 1, 64, [input(&bytes), value(size as u32), value(stages as u32), output(sums)])
}

fn guarded_copies() -> Case {
    let words: Vec<u64> = (0..32).map(mix).collect();
    let row = |(t, &word): (usize, &u64)| {
        let [skipped, zeroed] = if t % 2 == 1 { [word; 2] } else { [7, 0] };
        [skipped, zeroed, word & 0xffff_ffff]
    };
    Case::new("guarded_copies", 1, 32, [input(&words), output(words.iter().enumerate().flat_map(row))])
}
