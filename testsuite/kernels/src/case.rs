//! A launch of a kernel, and what it must leave in memory.

use std::ops::RangeInclusive;

/// A launch with known answers.
#[derive(Clone, Debug)]
pub struct Case {
    /// The kernel's name.
    pub kernel: String,
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub shared: u32,
    /// One for each parameter.
    pub arguments: Vec<Argument>,
    /// The generations that the kernel can be compiled for.
    pub generations: RangeInclusive<u32>,
    /// Whether the source relies on lanes staying together, as the machine code keeps them. A port must still be right
    /// under any schedule.
    pub needs_lockstep: bool,
}

/// The value of a parameter.
#[derive(Clone, Debug)]
pub enum Argument {
    /// These bytes.
    Value(Vec<u8>),
    /// The address of a buffer in global memory.
    Buffer(Buffer),
}

/// Global memory before and after a launch.
#[derive(Clone, Debug)]
pub struct Buffer {
    /// The contents before.
    pub initial: Vec<u8>,
    /// The contents after.
    pub expected: Vec<u8>,
    /// What it is an array of.
    pub element: Element,
}

/// The type of a buffer's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// An integer of this many bytes.
    Integer(usize),
    /// Half precision.
    F16,
    /// The upper half of a single.
    Bf16,
    /// Single precision.
    F32,
    /// Double precision.
    F64,
}

impl Element {
    /// The size in bytes.
    pub fn size(self) -> usize {
        match self {
            Self::Integer(size) => size,
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    /// Whether two bit patterns are the same value. All NaNs are: their payloads differ between generations.
    pub fn same(self, a: u64, b: u64) -> bool {
        let is_nan = |bits: u64| match self {
            Self::Integer(_) => false,
            Self::F16 => bits & 0x7fff > 0x7c00,
            Self::Bf16 => bits & 0x7fff > 0x7f80,
            Self::F32 => f32::from_bits(bits as u32).is_nan(),
            Self::F64 => f64::from_bits(bits).is_nan(),
        };
        a == b || is_nan(a) && is_nan(b)
    }

    /// The bit patterns of the elements in `bytes`.
    pub fn read(self, bytes: &[u8]) -> impl Iterator<Item = u64> {
        bytes.chunks(self.size()).map(|bytes| bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }
}

impl Case {
    pub(crate) fn new(kernel: &str, blocks: u32, threads: u32, arguments: impl Into<Vec<Argument>>) -> Self {
        Self {
            kernel: kernel.to_owned(),
            grid: [blocks, 1, 1],
            block: [threads, 1, 1],
            shared: 0,
            arguments: arguments.into(),
            generations: 0..=u32::MAX,
            needs_lockstep: false,
        }
    }

    /// The buffers among the arguments.
    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.arguments.iter().filter_map(|argument| match argument {
            Argument::Buffer(buffer) => Some(buffer),
            Argument::Value(_) => None,
        })
    }

    /// The same launch, with what another run left in each of [`Case::buffers`] as its answers.
    pub fn expecting(mut self, results: Vec<Vec<u8>>) -> Self {
        let buffers = self
            .arguments
            .iter_mut()
            .filter_map(|it| if let Argument::Buffer(buffer) = it { Some(buffer) } else { None });
        buffers.zip(results).for_each(|(buffer, result)| buffer.expected = result);
        self
    }

    /// Holds what a launch left in each of [`Case::buffers`] against the known answers, and names the first difference.
    pub fn check(&self, results: &[Vec<u8>]) -> Result<(), String> {
        let sizes = self.buffers().map(|buffer| buffer.expected.len());
        if !sizes.eq(results.iter().map(Vec::len)) {
            return Err("the results are not of the buffers' sizes".into());
        }
        for (number, (Buffer { expected, element, .. }, result)) in self.buffers().zip(results).enumerate() {
            let mut pairs = element.read(expected).zip(element.read(result)).enumerate();
            if let Some((index, (expected, found))) = pairs.find(|&(_, (a, b))| !element.same(a, b)) {
                return Err(format!("buffer {number}, element {index}: expected {expected:#x}, found {found:#x}"));
            }
        }
        Ok(())
    }
}

/// A number that can be passed to a kernel.
pub(crate) trait Scalar: Copy {
    const ELEMENT: Element;
    fn bytes(self) -> Vec<u8>;
}

macro_rules! scalars {
    ($($type:ty),* => $element:expr) => {$(
        impl Scalar for $type {
            const ELEMENT: Element = $element;
            fn bytes(self) -> Vec<u8> {
                self.to_le_bytes().to_vec()
            }
        }
    )*};
}
scalars!(u8, i8, u16, i16, u32, i32, u64, i64 => Element::Integer(size_of::<Self>()));
scalars!(f32 => Element::F32);
scalars!(f64 => Element::F64);

/// What an output buffer holds before the launch, in every byte.
pub(crate) const UNWRITTEN: u32 = 0xa5a5_a5a5;

pub(crate) fn bytes<T: Scalar>(values: impl IntoIterator<Item = T>) -> Vec<u8> {
    values.into_iter().flat_map(T::bytes).collect()
}

pub(crate) fn value(value: impl Scalar) -> Argument {
    Argument::Value(value.bytes())
}

/// A buffer that the kernel must leave alone.
pub(crate) fn input<T: Scalar>(values: &[T]) -> Argument {
    updated(values, values.iter().copied())
}

pub(crate) fn output<T: Scalar>(expected: impl IntoIterator<Item = T>) -> Argument {
    let expected = bytes(expected);
    Argument::Buffer(Buffer { initial: vec![UNWRITTEN as u8; expected.len()], expected, element: T::ELEMENT })
}

pub(crate) fn updated<T: Scalar>(initial: &[T], expected: impl IntoIterator<Item = T>) -> Argument {
    Argument::Buffer(Buffer { initial: bytes(initial.iter().copied()), expected: bytes(expected), element: T::ELEMENT })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_sees_one_bit_but_not_a_nan_payload() {
        let case = Case::new("k", 1, 1, [output([0.0_f32, f32::NAN])]);
        assert_eq!(case.check(&[bytes([0, u32::MAX])]), Ok(()));
        assert!(case.check(&[bytes([-0.0, f32::NAN])]).unwrap_err().contains("element 0"));
        assert!(case.check(&[bytes([0.0, f32::INFINITY])]).is_err());
        assert!(case.check(&[]).is_err());
    }
}
