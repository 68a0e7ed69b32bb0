//! Reads a launch from the arguments of the calls that make one.

use recubin_attach::{Call, Memory};
use recubin_binary::Kernel;
use recubin_runtime::Launch;

use crate::code::{Code, Result, require};

/// A launch as the program states it.
#[derive(Clone, Copy)]
pub struct Order {
    pub function: u64,
    pub shape: Launch,
    pub stream: u64,
    /// The address of an array with a pointer to each argument, or 0.
    pub pointers: u64,
    /// The address of the options that give the arguments as one buffer, or 0.
    pub extra: u64,
    /// Whether it needs more than its shape says: all blocks at once, or clusters.
    pub is_special: bool,
}

pub type Reader = fn(&Call<'_>) -> Result<Order>;

/// The calls that launch a kernel.
pub const CALLS: &[(&str, Reader)] = &[
    ("cuLaunchKernel", |call| Ok(Order { extra: call.arguments[10], ..driver(call) })),
    ("cuLaunchCooperativeKernel", |call| Ok(Order { is_special: true, ..driver(call) })),
    ("cuLaunchKernelEx", |call| Ok(Order { extra: call.arguments[3], ..configured(call)? })),
    ("cudaLaunchKernel __cudaLaunchKernel", |call| Ok(runtime(call))),
    ("cudaLaunchCooperativeKernel", |call| Ok(Order { is_special: true, ..runtime(call) })),
    ("cudaLaunchKernelExC", configured),
];

fn driver(call: &Call<'_>) -> Order {
    let [function, x, y, z, a, b, c, shared, stream, pointers] = call.first();
    let (grid, block) = ([x, y, z].map(|it| it as u32), [a, b, c].map(|it| it as u32));
    let shape = Launch { grid, block, shared: shared as u32 };
    Order { function, shape, stream, pointers, extra: 0, is_special: false }
}

/// A `dim3` is passed in two words.
fn runtime(call: &Call<'_>) -> Order {
    let [function, xy, z, ab, c, pointers, shared, stream] = call.first();
    let (grid, block) = ([xy, xy >> 32, z].map(|it| it as u32), [ab, ab >> 32, c].map(|it| it as u32));
    let shape = Launch { grid, block, shared: shared.try_into().unwrap_or(u32::MAX) };
    Order { function, shape, stream, pointers, extra: 0, is_special: false }
}

/// The driver's `CUlaunchConfig` and the runtime's `cudaLaunchConfig_t` are laid out alike.
fn configured(call: &Call<'_>) -> Result<Order> {
    const ATTRIBUTE_SIZE: u64 = 72;
    const COOPERATIVE: u32 = 2;
    const CLUSTER_DIMENSION: u32 = 4;
    let [configuration, function, pointers] = call.first();
    let [xy, za, bc, shared, stream, attributes, count] = call.memory.words(configuration)?;
    let (grid, block) = ([xy, xy >> 32, za].map(|it| it as u32), [za >> 32, bc, bc >> 32].map(|it| it as u32));
    let mut is_special = false;
    for index in 0..u64::from(count as u32) {
        let [kind, value] = call.memory.words(attributes.wrapping_add(index * ATTRIBUTE_SIZE))?;
        is_special |= kind as u32 == CLUSTER_DIMENSION || kind as u32 == COOPERATIVE && value as u32 != 0;
    }
    Ok(Order { function, shape: Launch { grid, block, shared: shared as u32 }, stream, pointers, extra: 0, is_special })
}

impl Order {
    /// The arguments, laid out as the kernel has them.
    pub fn parameters(&self, kernel: &Kernel, memory: &Memory) -> Result<Vec<u8>> {
        let places = kernel.parameters.iter().map(|it| it.offset as usize..it.offset as usize + it.size as usize);
        let mut bytes = vec![0; places.clone().map(|place| place.end).max().unwrap_or(0)];
        require(self.pointers == 0 || self.extra == 0, Code::INVALID_VALUE)?;
        if self.extra != 0 {
            let (buffer, size) = self.buffer(memory)?;
            require(size >= bytes.len() as u64, Code::INVALID_VALUE)?;
            memory.read_into(buffer, &mut bytes)?;
        } else {
            let pointers = memory.read(self.pointers, 8 * kernel.parameters.len() as u64)?;
            for (place, &pointer) in places.zip(pointers.as_chunks().0) {
                memory.read_into(u64::from_le_bytes(pointer), &mut bytes[place])?;
            }
        }
        Ok(bytes)
    }

    fn buffer(&self, memory: &Memory) -> Result<(u64, u64)> {
        const END: u64 = 0;
        const POINTER: u64 = 1;
        const SIZE: u64 = 2;
        let (mut at, mut buffer, mut size) = (self.extra, 0, 0);
        while memory.words(at)? != [END] {
            match memory.words(at)? {
                [POINTER, address] => buffer = address,
                [SIZE, address] => [size] = memory.words(address)?,
                _ => return Err(Code::INVALID_VALUE),
            }
            at += 16;
        }
        Ok((buffer, size))
    }
}
