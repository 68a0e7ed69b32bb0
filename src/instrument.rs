//! Instruments machine code with probes, for the profiler, the checker, or probes of your own.
//!
//! Put [`Probes`] into [`Translator::probes`], and [`load`] a cubin. A probe can call the host and wait for its answer:
//!
//! ```
//! use recubin::instrument::{self, Flavour, Interrupt, Probe, Probes};
//! use recubin::{Argument, Cpu, Launch, Program, Translator};
//!
//! let ir = r#"
//!     @"interrupt(vet)" = external constant i32
//!     declare i64 @probe.ask(i64, i64, i64, i64)
//!     define void @"after(load, global)"(i64 %value) {
//!       %tag = load i32, ptr @"interrupt(vet)"
//!       %header = zext i32 %tag to i64
//!       call i64 @probe.ask(i64 %header, i64 %value, i64 0, i64 0)
//!       ret void
//!     }"#;
//! let cubin = recubin::load(&std::fs::read("examples/dot.sm_52.cubin")?, None)?.remove(0);
//! let mut cpu = Cpu::default();
//! let probes = Probes::new(&[Probe::new("vet", ir)], Flavour::of(&cpu))?;
//! let translator = Translator { probes: Some(probes.into()), ..Translator::default() };
//! let (module, program) = instrument::load(&mut cpu, &translator, &cubin)?;
//!
//! let mut sum = 0.0;
//! let mut vet = |call: Interrupt<'_>| {
//!     sum += f32::from_bits(call.arguments[0] as u32);
//!     0
//! };
//! let floats = |value: f32, count| Argument::Buffer(value.to_le_bytes().repeat(count));
//! let mut arguments = [floats(2.0, 10), floats(3.0, 10), floats(0.0, 1), 10.into()];
//! program.with_parameters(&mut cpu, "dot", &mut arguments, |cpu, parameters, _| {
//!     Ok(module.launch(cpu, "dot", Launch::linear(1, 128), parameters, &mut vet)?)
//! })?;
//! assert_eq!(sum, 50.0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use recubin_binary::Cubin;
pub use recubin_check::{self as check, Checker};
pub use recubin_probe::{
    Counter, Entry, Error, Flavour, Header, Instrumented, Interrupt, Listener, Log, Observation, Probe, Probes, Scope,
    marks,
};
pub use recubin_profile::{self as profile, Metric, Profile, Profiler};
use recubin_runtime::{Device, ModuleId};

use crate::{KernelStatus, Program, Translator};

/// Translates a cubin for a device with [`Translator::probes`], and loads it. The program says why a kernel was refused.
pub fn load(
    device: &mut dyn Device,
    translator: &Translator<'_>,
    cubin: &Cubin,
) -> crate::Result<(Instrumented, Program)> {
    let translation = translator.for_device(device.arch(), cubin)?;
    let program = Program::described(device.load(&translation.output)?, cubin).refusing(&translation);
    Ok((loaded(program.module, translator, cubin, translation.kernels)?, program))
}

/// A module that the caller has made with [`Translator::for_device`], and has loaded in a way of its own.
pub fn loaded(
    module: ModuleId,
    translator: &Translator<'_>,
    cubin: &Cubin,
    kernels: Vec<KernelStatus>,
) -> crate::Result<Instrumented> {
    let probes =
        translator.probes.clone().ok_or_else(|| crate::Error::Arguments("the translator has no probes".into()))?;
    let kernels = kernels.into_iter().filter(|kernel| kernel.refusal.is_none());
    let variables = cubin.variables.iter().filter(|variable| variable.size > 0);
    let code = cubin.code();
    let banks = cubin.banks.iter().chain(code.iter().flat_map(|(_, code)| &code.banks));
    let mut relocations =
        banks.flat_map(|bank| &bank.relocations).chain(code.iter().flat_map(|(_, code)| &code.relocations));
    Ok(Instrumented {
        module,
        probes,
        kernels: kernels.map(|kernel| (kernel.name, kernel.sites.into())).collect(),
        variables: variables.map(|variable| variable.name.clone()).collect(),
        allocates: relocations.any(|relocation| relocation.symbol == "malloc"),
    })
}

/// Gives the kernels of a profile the names that their source had.
pub fn demangle(profile: &mut Profile) {
    for kernel in &mut profile.kernels {
        kernel.title = crate::names::demangle(&kernel.name).unwrap_or_else(|| kernel.name.clone());
    }
}

/// The same for the findings of a check.
pub fn demangle_findings(report: &mut check::Report) {
    for finding in &mut report.findings {
        finding.title = crate::names::demangle(&finding.kernel).unwrap_or_else(|| finding.kernel.clone());
    }
}
