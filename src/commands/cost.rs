//! What a kernel's machine code costs, for reports.

use recubin::binary::{Container, Cubin};
use recubin_sass::{Decoder, Opcode};
use serde::Serialize;

#[derive(Serialize)]
pub struct Cost {
    arch: String,
    registers: u32,
    /// Bytes of local memory for each thread.
    local: u32,
    /// Without `NOP`s.
    instructions: Option<usize>,
}

impl Cost {
    pub fn of(cubin: &Cubin, kernel: &str) -> Option<Self> {
        let code = &cubin.kernel(kernel)?.code;
        let count = |decoder: Decoder| {
            decoder.decode(&code.bytes).filter(|word| !word.as_ref().is_ok_and(|it| it.opcode == Opcode::NOP)).count()
        };
        Some(Self {
            arch: cubin.arch.to_string(),
            registers: code.registers,
            local: code.stack.min.filter(|&size| size != u32::MAX).unwrap_or(code.stack.frame),
            instructions: Decoder::new(cubin.arch.sm).ok().map(count),
        })
    }
}

/// The machine code for these targets in something that we wrote. Text has none.
pub fn cubins(output: &[u8], targets: &[recubin::Target]) -> Vec<Cubin> {
    let modules = Container::parse(output).map(|container| container.modules).unwrap_or_default();
    let images = modules.iter().flat_map(|module| module.cubins());
    let images = images.filter(|image| targets.iter().any(|target| target.arch().sm == image.arch.sm));
    images.filter_map(|image| image.cubin().ok()).collect()
}
