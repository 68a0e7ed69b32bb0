//! faiss ships no PTX for the oracle to go by, but what its selection kernels compute is known.

use recubin::binary::Arch;
use recubin::{Argument, Cpu, Device, Launch, Program};

use crate::compiled::translator;

const ROWS: u64 = 3;
const COLUMNS: u64 = 5000;

/// faiss's `Tensor<T, 2>`: the data, the strides and the sizes.
fn tensor(address: u64, columns: u64) -> Argument {
    Argument::Value([address, columns, 1, ROWS, columns].map(u64::to_le_bytes).concat())
}

#[test]
#[ignore = "downloads faiss"]
fn block_select_agrees_with_a_sort() {
    let library = std::fs::read(recubin_toolchain::install("faiss-1.13").unwrap()).unwrap();
    // All differ, since 7919 and 100003 are prime.
    let values: Vec<f32> = (0..ROWS * COLUMNS).map(|i| (i * 7919 % 100_003) as f32 - 5e4).collect();
    for sm in [70, 80] {
        let modules = recubin::load(&library, Some(Arch::new(sm))).unwrap();
        for (largest, queue, k) in [(false, "32ELi2", 20), (true, "128ELi3", 100_u64)] {
            let start = format!("_ZN5faiss3gpu11blockSelectIflLb{}ELi{queue}ELi128E", u8::from(largest));
            let mut cubin =
                modules.iter().find(|it| it.kernels.iter().any(|it| it.name.starts_with(&start))).unwrap().clone();
            cubin.kernels.retain(|kernel| kernel.name.starts_with(&start));

            let mut cpu = Cpu::default();
            let program = Program::translate(&mut cpu, &translator(), &cubin).unwrap();
            let [input, keys, indices] =
                [4 * COLUMNS, 4 * k, 8 * k].map(|row| cpu.allocate((ROWS * row) as usize).unwrap());
            cpu.write(input, &Vec::from_iter(values.iter().flat_map(|value| value.to_le_bytes()))).unwrap();
            let worst = if largest { f32::MIN } else { f32::MAX };
            let mut arguments = [
                tensor(input, COLUMNS),
                tensor(keys, k),
                tensor(indices, k),
                worst.into(),
                (-1_i64).into(),
                (k as i32).into(),
            ];
            program.launch(&mut cpu, &cubin.kernels[0].name, Launch::linear(ROWS as u32, 128), &mut arguments).unwrap();

            let best = values.chunks(COLUMNS as usize).flat_map(|row| {
                let mut sorted: Vec<(f32, u64)> = row.iter().copied().zip(0..).collect();
                sorted.sort_by(|x, y| if largest { y.0.total_cmp(&x.0) } else { x.0.total_cmp(&y.0) });
                sorted.into_iter().take(k as usize)
            });
            let expected: (Vec<_>, Vec<_>) = best.map(|(key, index)| (key.to_le_bytes(), index.to_le_bytes())).unzip();
            for (address, expected) in [(keys, expected.0.concat()), (indices, expected.1.concat())] {
                let mut found = vec![0; expected.len()];
                cpu.read(address, &mut found).unwrap();
                assert_eq!(found, expected, "{start} from sm_{sm}");
            }
        }
    }
}
