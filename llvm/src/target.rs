//! The GPUs that we generate code for, and LLVM's target machine for each.

use std::sync::Once;

use inkwell::targets::{self, CodeModel, InitializationConfig, RelocMode, TargetData, TargetMachine, TargetTriple};
use inkwell::{OptimizationLevel, module::Module};
use recubin_binary::{Arch, Suffix};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The target triple of every module.
pub const TRIPLE: &str = "nvptx64-nvidia-cuda";

/// NVPTX's data layout for [`TRIPLE`].
pub const DATA_LAYOUT: &str = "e-p6:32:32-i64:64-i128:128-i256:256-v16:16-v32:32-n16:32:64";

/// The parts of a target that we use.
pub(crate) const CODE_GENERATION: InitializationConfig = InitializationConfig {
    asm_parser: false,
    asm_printer: true,
    base: true,
    disassembler: false,
    info: true,
    machine_code: true,
};

/// The PTX ISA of CUDA 11.8, times ten: the oldest that has every instruction that we emit.
const BASE_PTX: u32 = 78;

/// For each GPU: the PTX ISA that we ask for, which is the one that introduced the GPU if that is later than
/// [`BASE_PTX`], and the most shared memory that a block can have, in KiB.
const GPUS: &[(u32, u32, u32)] = &[
    (50, BASE_PTX, 48),
    (52, BASE_PTX, 48),
    (53, BASE_PTX, 48),
    (60, BASE_PTX, 48),
    (61, BASE_PTX, 48),
    (62, BASE_PTX, 48),
    (70, BASE_PTX, 96),
    (72, BASE_PTX, 96),
    (75, BASE_PTX, 64),
    (80, BASE_PTX, 163),
    (86, BASE_PTX, 99),
    (87, BASE_PTX, 163),
    (89, BASE_PTX, 99),
    (90, BASE_PTX, 227),
    (100, 86, 227),
    (101, 86, 227),
    (103, 88, 227),
    (110, 90, 227),
    (120, 87, 99),
    (121, 88, 99),
];

/// A GPU to generate code for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    #[serde(with = "arch_as_text")]
    arch: Arch,
    ptx: u32,
    shared_kib: u32,
}

impl Target {
    /// The target for an architecture, with the lowest PTX version that serves it, so that old drivers load the result.
    pub fn new(arch: Arch) -> Result<Self> {
        let suffix_ptx = match (arch.suffix, arch.sm) {
            (Suffix::None, _) => Some(0),
            (Suffix::Specific, 90..) => Some(80),
            (Suffix::Family, 100..) => Some(88),
            _ => None,
        };
        let Some((&(_, ptx, shared_kib), suffix_ptx)) = GPUS.iter().find(|gpu| gpu.0 == arch.sm).zip(suffix_ptx) else {
            let known: Vec<_> = GPUS.iter().map(|gpu| Arch::new(gpu.0).to_string()).collect();
            return Err(Error::Setup(format!("{arch} is not a target; the targets are {}", known.join(", "))));
        };
        Ok(Self { arch, ptx: ptx.max(suffix_ptx), shared_kib })
    }

    /// The newest target whose PTX a GPU's driver compiles.
    pub fn nearest(gpu: Arch) -> Result<Self> {
        Self::new(GPUS.iter().rfind(|known| known.0 <= gpu.sm).map_or(gpu, |known| Arch::new(known.0)))
    }

    /// The same target, able to pass this many bytes of parameters to a kernel.
    pub fn with_parameter_size(self, size: u32) -> Self {
        // PTX 8.1 raised the limit from 4 KiB.
        Self { ptx: self.ptx.max(if size > 4096 { 81 } else { 0 }), ..self }
    }

    /// The architecture.
    pub fn arch(self) -> Arch {
        self.arch
    }

    /// The most shared memory, static and dynamic, that a block can have, in KiB.
    pub fn shared_kib(self) -> u32 {
        self.shared_kib
    }

    /// A PTX module without contents.
    pub fn empty_ptx(self) -> String {
        format!(".version {}.{}\n.target {}\n.address_size 64\n", self.ptx / 10, self.ptx % 10, self.arch)
    }

    /// LLVM's default options fuse a multiply and an add only where the IR allows it, and assume no fast math.
    pub(crate) fn machine(self, level: OptimizationLevel) -> Result<TargetMachine> {
        static INITIALIZE: Once = Once::new();
        INITIALIZE.call_once(|| {
            targets::Target::initialize_nvptx(&CODE_GENERATION);
            // LLVM 22's straight-line strength reduction takes `sext(a + b)` in an address for `sext(a) + sext(b)`.
            crate::context::set_option(c"-opt-disable=slsr");
            // Lifted loops have had their strength reduced. Doing so again costs instructions and registers.
            crate::context::set_option(c"-disable-lsr");
        });
        let (triple, cpu, features) = (TargetTriple::create(TRIPLE), self.arch.to_string(), self.features());
        let machine = targets::Target::from_triple(&triple).ok().and_then(|nvptx| {
            nvptx.create_target_machine(&triple, &cpu, &features, level, RelocMode::Default, CodeModel::Default)
        });
        machine.ok_or_else(|| Error::Setup("this LLVM was built without the NVPTX target".into()))
    }

    pub(crate) fn features(self) -> String {
        format!("+ptx{}", self.ptx)
    }
}

/// Gives a module NVPTX's triple and data layout.
pub fn prepare(module: &Module<'_>) {
    module.set_triple(&TargetTriple::create(TRIPLE));
    module.set_data_layout(&TargetData::create(DATA_LAYOUT).get_data_layout());
}

mod arch_as_text {
    use recubin_binary::Arch;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(arch: &Arch, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(arch)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Arch, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Ptxas;

    #[test]
    fn the_data_layout_is_llvms_own() {
        let machine = Target::new(Arch::new(90)).unwrap().machine(OptimizationLevel::None).unwrap();
        assert_eq!(machine.get_target_data().get_data_layout().as_str().to_str(), Ok(DATA_LAYOUT));
    }

    #[test]
    fn ptxas_accepts_the_version_of_each_target() {
        let ptxas = Ptxas::find(Some(&recubin_toolchain::locate("ptxas-12.9").unwrap())).unwrap();
        for &(sm, ..) in GPUS {
            for suffix in [Suffix::None, Suffix::Family, Suffix::Specific] {
                if let Ok(target) = Target::new(Arch { sm, suffix }) {
                    // sm_110 is CUDA 13's name for sm_101.
                    assert_eq!(ptxas.check(target).is_ok(), sm != 110, "{target:?}");
                }
            }
        }
        assert!(Target::new("sm_80a".parse().unwrap()).is_err());
        assert!(Target::new(Arch::new(99)).is_err());
    }
}
