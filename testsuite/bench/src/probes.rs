//! What probes cost on the CPU device.

use std::time::Duration;

use anyhow::Result;
use recubin::binary::Cubin;
use recubin::{Cpu, CpuOptions, Translator};
use recubin_costs::Costs;
use recubin_kernels::{Toolkit, workloads};

use crate::Bench;

fn cpu_time() -> Duration {
    nix::time::ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map(Duration::from).unwrap_or_default()
}

impl Bench {
    pub fn probes(&self) -> Result<()> {
        ["nvrtc-12.9", "ptxas-12.9"].into_iter().try_for_each(|tool| recubin_toolchain::install(tool).map(drop))?;
        println!(
            "\n### Probes on the CPU device\n\nCPU time on one core over that of the plain run, without compilation."
        );
        for arch in &self.args.from {
            let path = Toolkit::NEW.cubin(&Toolkit::NEW.ptx(workloads::SOURCE, arch.sm)?, arch.sm)?;
            let device = &mut Cpu::new(CpuOptions { cores: 1, ..CpuOptions::default() });
            let mut costs =
                Costs { device, translator: &Translator::default, clock: Some(cpu_time), only: &self.args.metrics };
            costs.print(&Cubin::parse(&std::fs::read(path)?)?)?;
        }
        Ok(())
    }
}
