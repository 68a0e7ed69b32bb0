//! What the host sees of a kernel: its parameters, shared memory and launch bounds.

use recubin_binary as binary;
use recubin_ir::{Function, Kernel, LaunchBounds, Parameter, SharedMemory, Space, Type};

/// The alignment of the widest access, and of the start of the parameters in every generation.
const MAX_ACCESS: u32 = 16;

/// A kernel with the signature of `source` and an empty body.
pub fn empty_kernel(source: &binary::Kernel, reserved_shared: u32) -> Kernel {
    let mut body = Function::new(&source.name, 0);
    let mut parameters = Vec::new();
    let mut end = 0_u32;
    for &binary::Parameter { offset, size } in &source.parameters {
        let scalar = Type::integer(size).filter(|_| end.checked_next_multiple_of(size) == Some(offset));
        // The declared alignment is not recorded. The largest that the offset has puts it in the same place.
        let needed = offset.saturating_sub(end).saturating_add(1).checked_next_power_of_two().unwrap_or(1);
        let aligned = 1 << (offset | MAX_ACCESS.max(needed)).trailing_zeros();
        parameters.push(Parameter { size, alignment: if scalar.is_some() { size } else { aligned } });
        body.arguments.push(scalar.unwrap_or(Type::Ptr(Space::Parameter)));
        end = offset.saturating_add(size);
    }
    Kernel {
        body,
        subroutines: Vec::new(),
        parameters,
        shared: SharedMemory {
            size: source.shared_size.saturating_sub(reserved_shared),
            alignment: source.shared_align.max(MAX_ACCESS),
        },
        stack_size: 0,
        tables: Vec::new(),
        bounds: LaunchBounds {
            max_threads: source.max_threads,
            required_threads: source.required_threads,
            cluster: source.cluster,
            max_cluster_blocks: source.max_cluster_blocks,
            max_registers: register_cap(source),
        },
    }
}

/// The most registers with which every block that fitted the original still fits, unless the bounds say it already.
///
/// From sm_50 on a block has 64 K registers, given out to four warps at a time in units of eight a thread.
fn register_cap(source: &binary::Kernel) -> Option<u32> {
    const REGISTERS: u32 = 65536;
    const THREAD_UNIT: u32 = 128;
    const REGISTER_UNIT: u32 = 8;
    let used = source.code.registers.clamp(1, 255).next_multiple_of(REGISTER_UNIT);
    let threads = (REGISTERS / used / THREAD_UNIT * THREAD_UNIT).min(1024);
    let bound =
        source.required_threads.or(source.max_threads).map(|size| size.into_iter().fold(1, u32::saturating_mul));
    let cap = REGISTERS / threads / REGISTER_UNIT * REGISTER_UNIT;
    (cap < 255 && bound.is_none_or(|bound| bound > threads)).then_some(cap)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cap_keeps_every_block_size() {
        let cap = |registers, max_threads| {
            let code = binary::Code { registers, ..Default::default() };
            register_cap(&binary::Kernel { code, max_threads, ..Default::default() })
        };
        assert_eq!(cap(20, None), Some(64));
        assert_eq!(cap(65, None), Some(72));
        assert_eq!(cap(100, None), Some(128));
        assert_eq!(cap(200, None), None);
        assert_eq!(cap(20, Some([256, 1, 1])), None);
    }

    #[test]
    fn parameters_keep_their_offsets() {
        let places = [(0, 1), (1, 8), (12, 4), (16, 3), (32, 8), (64, 64)];
        let parameters = places.map(|(offset, size)| binary::Parameter { offset, size }).to_vec();
        let kernel = empty_kernel(&binary::Kernel { parameters, ..Default::default() }, 0);
        let mut end = 0_u32;
        for (parameter, (offset, size)) in kernel.parameters.iter().zip(places) {
            assert_eq!(end.next_multiple_of(parameter.alignment), offset);
            end = offset + size;
        }
    }
}
