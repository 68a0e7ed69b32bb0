//! Known answers for `memory.cu`.

use super::{warps, wrapping_sum};
use crate::case::{bytes, input, output, updated, value};
use crate::{Argument, Case, edges::noise};

pub fn cases() -> Vec<Case> {
    [global(), shared_and_local(), variables(), parameters()].concat()
}

fn global() -> Vec<Case> {
    let words = noise(256);
    let widths = words.chunks(4).flat_map(|four| {
        let (x, y, z, w) = (four[0], four[1], four[2], four[3]);
        let (signed_byte, signed_half) = ((x >> 16) as i8 as u32, (y >> 16) as i16 as u32);
        [x >> 8 & 0xff, signed_byte, x >> 16, signed_half, w, z, w << 16 | x & 0xffff, y.swap_bytes()]
    });
    let coordinates = (0..12_u32).flat_map(|block| (0..60).map(move |t| 2 << 24 | block << 16 | (t % 32 * 0x101)));
    let backwards = (0..64).map(|i| wrapping_sum([128 - 2 * i, 127 - i, 125 + i].map(|at| words[at])));
    vec![
        Case::new("widths", 2, 32, [input(&words), output(widths)]),
        Case { grid: [2, 3, 2], block: [5, 4, 3], ..Case::new("coordinates", 0, 0, [output(coordinates)]) },
        Case::new("negative_offsets", 1, 64, [input(&words), output(backwards), value(-2_i32)]),
    ]
}

fn shared_and_local() -> Vec<Case> {
    let words = noise(128);
    let transposed = (0..128).map(|i| words[i / 64 * 64 + i % 8 * 8 + i % 64 / 8]);
    let mixed = (0..64).map(|t| {
        (i64::from(words[63 - t]) << 20) + i64::from(words[(t + 1) % 64] as u8) + i64::from((words[t ^ 5] >> 8) as i16)
    });
    let stored = |at: usize| if at < 64 { words[at] } else { !words[at - 64] };
    let vectors = (0..64).map(|t| stored(t / 2 * 4).wrapping_add(stored(t / 2 * 4 + 3).wrapping_mul(3)));

    let data: Vec<u32> = (1000..1064).collect();
    let pointed_to = (0..64).map(|t| {
        let mut places = [data[t], 100 * t as u32, 1, 2, 3, 4];
        let (place, space) = [(0, 1), (1, 2), (2 + t % 4, 0)][t % 3];
        places[place] += 7;
        4 * (2 * places[place] + places[1] + places[2 + t / 2 % 4]) + space
    });
    let bumped = data.iter().enumerate().map(|(t, x)| if t % 3 == 0 { x + 7 } else { *x });
    vec![
        Case { block: [8, 8, 1], ..Case::new("transpose", 2, 0, [input(&words), output(transposed)]) },
        Case { shared: 512, ..Case::new("static_and_dynamic_shared", 1, 64, [input(&words), output(mixed)]) },
        Case { shared: 512, ..Case::new("only_dynamic_shared", 1, 64, [input(&words), output(vectors), value(64)]) },
        warps("local_array", |warp| {
            let (x, mut counts, mut trail) = (warp.x as usize, [0; 16], [0; 8]);
            for k in 0..8 {
                counts[x >> (4 * k) & 15] += 1;
                trail[(k + x) % 8] = counts[x >> (4 * k) & 15] + k as u32;
            }
            [counts[x % 13 + 1] * 256 + trail[x % 7]]
        }),
        Case::new("generic_pointers", 1, 64, [updated(&data, bumped), output(pointed_to)]),
    ]
}

fn variables() -> Vec<Case> {
    let (odd_bytes, primes, wide) = ([9, 8, 7], [2, -3, 5, -7, 11, -13], [0x1_0000_0001_i128, (1 << 63) + 3]);
    let constants = (0..32).map(|i| (odd_bytes[i % 3] + primes[i % 6] * primes[3] + wide[i % 2] + wide[1] + 8) as u64);
    let globals = (0..64_u32).map(|t| ((63 - t) % 5).pow(2) + 100 * (2 + t % 3).pow(2));
    let literals = (0..8).map(|i| [0.1_f64, -2.5e100, 3.3, 7e-9][i % 4] * 1.234_567_890_1);
    vec![
        Case::new("constant_variables", 1, 32, [output(constants), value(3)]),
        Case::new("large_constants", 1, 3, [output([5, 6, 0])]),
        Case::new("device_variables", 1, 64, [output(globals)]),
        Case::new("literal_table", 1, 8, [output(literals)]),
    ]
}

fn parameters() -> Vec<Case> {
    let small = [
        value(-5_i8),
        value(60_000_u16),
        value(200_u8),
        output([-5_i64, 60_000, 200, -300, 1, -1 << 40, 129, 77]),
        value(-300_i16),
        value(1_u8),
        value((-1_i64 << 40) as f64),
        value(129_u8),
        value(77.5_f32),
    ];
    let (offsets, table, base) = ([-1_i16, 2, -300, 4, 5], noise(8), 7_i64 << 40);
    let packet = [vec![3, 0], bytes(offsets), bytes(table.clone()), vec![0; 4], bytes([base])].concat();
    let fields = (0..32).map(|i| base + i64::from(table[(i + 6) % 8]) + 3 * i64::from(offsets[i % 5]));
    let (a, b) = (Argument::Value(vec![1, 2, 3]), Argument::Value(vec![10, 20, 30]));
    vec![
        Case::new("small_parameters", 1, 1, small),
        Case::new("struct_parameter", 1, 32, [value(6_u8), Argument::Value(packet), output(fields)]),
        Case::new("odd_sized_parameters", 1, 4, [a, b, output([31_u8, 32, 33, 31])]),
    ]
}
