//! The launches and known answers, one file for each CUDA file.

mod atomic;
mod calls;
mod cluster;
mod control;
mod float;
mod independent;
mod integer;
mod launch;
mod matrix;
mod memory;
mod phase;
mod warp;

use crate::Case;
use crate::case::{Scalar, input, output, value};

/// A CUDA file and the launches of its kernels.
#[derive(Clone, Copy, Debug)]
pub struct Suite {
    /// The file's name, without `.cu`.
    pub name: &'static str,
    /// Its source, which needs no headers.
    pub source: &'static str,
    /// The oldest generation that it compiles for.
    pub since: u32,
    /// Whether a plain launch on any GPU serves.
    pub is_ordinary: bool,
    cases: fn() -> Vec<Case>,
}

impl Suite {
    /// The launches of the kernels that the file has when compiled for this generation.
    pub fn cases(&self, sm: u32) -> Vec<Case> {
        (self.cases)().into_iter().filter(|case| case.generations.contains(&sm)).collect()
    }
}

/// All CUDA files.
pub fn suites() -> Vec<Suite> {
    macro_rules! suites {
        ($($name:ident since $sm:literal),*) => {
            vec![$(Suite {
                name: stringify!($name),
                source: concat!(
                    include_str!("../../cuda/common.cuh"),
                    "#line 1\n",
                    include_str!(concat!("../../cuda/", stringify!($name), ".cu")),
                ),
                since: $sm,
                is_ordinary: stringify!($name) != "launch",
                cases: $name::cases,
            }),*]
        };
    }
    suites![
        integer since 35, float since 35, memory since 35, atomic since 35, control since 35, calls since 35, warp since 35,
        launch since 35, independent since 70, matrix since 70, phase since 80, cluster since 90
    ]
}

/// A launch of a `ROWS` kernel on every pair of `values`.
fn rows<In: Scalar, Row>(kernel: &str, values: &[In], row: impl Fn(In, In) -> Row) -> Case
where
    Row: IntoIterator<Item: Scalar>,
{
    let (a, b): (Vec<_>, Vec<_>) = values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).unzip();
    let (count, expected) = (a.len() as u32, a.iter().zip(&b).flat_map(|(&a, &b)| row(a, b)));
    Case::new(kernel, count.div_ceil(128), 128, [input(&a), input(&b), output(expected), value(count)])
}

/// A launch of two warps on noise, in which `row` gives what a thread writes from its warp's inputs and its index.
fn warps<Row>(kernel: &str, row: impl Fn(&Warp<'_>) -> Row) -> Case
where
    Row: IntoIterator<Item: Scalar>,
{
    let noise = crate::edges::noise(64);
    let expected = (0..64).flat_map(|thread| {
        row(&Warp { inputs: &noise[thread / 32 * 32..][..32], thread, lane: thread % 32, x: noise[thread] })
    });
    Case::new(kernel, 1, 64, [input(&noise), output(expected)])
}

/// A thread's view of its warp.
struct Warp<'a> {
    /// The input of each lane.
    inputs: &'a [u32],
    thread: usize,
    lane: usize,
    /// This lane's input.
    x: u32,
}

impl Warp<'_> {
    /// The lanes whose input passes the test.
    fn ballot(&self, test: impl Fn(u32) -> bool) -> u32 {
        self.inputs.iter().rev().fold(0, |mask, &x| mask << 1 | u32::from(test(x)))
    }

    /// The input of the lowest lane whose input passes the test.
    fn first(&self, test: impl Fn(u32) -> bool) -> u32 {
        self.inputs[self.ballot(test).trailing_zeros() as usize]
    }
}

fn wrapping_sum(values: impl IntoIterator<Item = u32>) -> u32 {
    values.into_iter().fold(0, u32::wrapping_add)
}
