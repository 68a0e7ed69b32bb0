//! Known answers for `float.cu`. Directed roundings are derived from the nearest value and its side of the exact one.

use std::cmp::Ordering;

use super::rows;
use crate::{Case, edges};

macro_rules! comparisons {
    () => {
        |a, b| {
            let order = PartialOrd::partial_cmp(&a, &b);
            let (not_less, not_at_least) = (order != Some(Ordering::Less), order.is_none_or(Ordering::is_lt));
            [a == b, a != b, a < b, a <= b, not_less, not_at_least, order.is_none(), a.abs() > 1.0 && -b < 2.0]
                .map(u8::from)
        }
    };
}

/// A value rounded to nearest, towards zero, down and up, from the nearest and how that compares with the exact value.
macro_rules! roundings {
    ($nearest:expr, $order:expr) => {{
        let (nearest, order) = ($nearest, $order);
        let down = if order == Some(Ordering::Greater) { nearest.next_down() } else { nearest };
        let up = if order == Some(Ordering::Less) { nearest.next_up() } else { nearest };
        [nearest, if nearest.is_sign_negative() { up } else { down }, down, up]
    }};
}

#[rustfmt::skip]
pub fn cases() -> Vec<Case> {
    let (singles, doubles, integers) = (edges::singles(), edges::doubles(), edges::integers(64));
    // What a NaN converts to depends on the types and the generation.
    let numbers: Vec<_> = doubles.iter().copied().filter(|x| !x.is_nan()).collect();
    let single_numbers: Vec<_> = singles.iter().copied().filter(|x| !x.is_nan()).collect();
    vec![
        rows("arithmetic_f32", &singles, |a, b| {
            let [_, towards_zero, down, up] = narrow(f64::from(a) * f64::from(b));
            [
                a + b, a - b, a * b, a * b + a, a.mul_add(b, -a), -a * b.abs(), a * 0.5 + 3.25, saturate(a + b),
                towards_zero, down, up, a.copysign(b), a.floor(), a.ceil(), a.trunc(), a.round_ties_even(),
                if a < b { a } else { b },
            ]
        }),
        rows("arithmetic_f64", &doubles, |a, b| [
            a + b, a - b, a * b, a * b + a, a.mul_add(b, -a), -a * b.abs(), a * 0.1 + 3.25, a.copysign(b), a.floor(),
            a.ceil(), a.trunc(), a.round_ties_even(), if a < b { a } else { b },
        ]),
        rows("divide_f32", &singles, |a, b| [a / b, 1.0 / a, a / 3.0, a.sqrt()]),
        rows("divide_f64", &doubles, |a, b| [a / b, 1.0 / a, a / 3.0, a.sqrt()]),
        rows("compare_f32", &singles, comparisons!()),
        rows("compare_f64", &doubles, comparisons!()),
        rows("f32_to_integer", &single_numbers, |a, _| to_integers(a.into())),
        rows("f64_to_integer", &numbers, |a, _| to_integers(a)),
        rows("integer_to_f32", &integers, |a, b| {
            let x = a.wrapping_add(b);
            let exact: [i128; 4] = [(x as i32).into(), (x as u32).into(), (x as i64).into(), x.into()];
            exact.into_iter().flat_map(|x| roundings!(x as f32, Some((x as f32 as i128).cmp(&x))))
        }),
        rows("integer_to_f64", &integers, |a, b| {
            let x = a.wrapping_add(b);
            let narrow: [f64; 4] = [(x as i32).into(), (x as u32).into(), (a as i16).into(), ((a >> 8) as u8).into()];
            let wide: [i128; 2] = [(x as i64).into(), x.into()];
            let wide = wide.into_iter().flat_map(|x| roundings!(x as f64, Some((x as f64 as i128).cmp(&x))));
            narrow.into_iter().chain(wide)
        }),
        rows("f64_to_f32", &doubles, |a, b| narrow(a * b).into_iter().chain([saturate(a as f32), flush(narrow(a)[1])])),
        rows("f32_to_f64", &singles, |a, _| [f64::from(a), flush(a).into(), (flush(a).ceil() as i32).into()]),
    ]
}

fn narrow(exact: f64) -> [f32; 4] {
    roundings!(exact as f32, f64::from(exact as f32).partial_cmp(&exact))
}

/// Each rounding to each of i32, u32, i64 and u64. Rust's casts saturate, as the GPU's do.
fn to_integers(x: f64) -> Vec<i64> {
    let whole = [x.round_ties_even(), x.trunc(), x.floor(), x.ceil()];
    let casts: [fn(f64) -> i64; 4] = [|x| (x as i32).into(), |x| (x as u32).into(), |x| x as i64, |x| x as u64 as i64];
    casts.into_iter().flat_map(|cast| whole.map(cast)).collect()
}

/// NaN and negative zero become positive zero.
fn saturate(x: f32) -> f32 {
    if x > 0.0 { x.min(1.0) } else { 0.0 }
}

fn flush(x: f32) -> f32 {
    if x.is_subnormal() { 0_f32.copysign(x) } else { x }
}
