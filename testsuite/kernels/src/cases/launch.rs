//! Known answers for `launch.cu`.

use crate::case::{bytes, output, updated, value};
use crate::{Argument, Case, edges::noise};

pub fn cases() -> Vec<Case> {
    let round =
        |data: Vec<u32>| (0..).zip(data.iter().rev()).map(|(i, other)| other.wrapping_mul(3).wrapping_add(i)).collect();
    let (data, large) = (noise(5 * 48), noise(8000));
    let picked = output((0..32).map(|thread| large[thread * 250].wrapping_add(large[7999])));
    vec![
        Case::new("across_the_grid", 5, 48, [updated::<u32>(&data, round(round(data.clone())))]),
        Case::new("managed_variable", 1, 3, [output([55, 66, 77])]),
        Case {
            generations: 70..=u32::MAX,
            ..Case::new("large_parameters", 1, 32, [Argument::Value(bytes(large)), picked, value(250)])
        },
    ]
}
