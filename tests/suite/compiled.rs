//! Our own kernels as machine code, and the judges that run their ports.

use std::{path::PathBuf, sync::Mutex};

use rayon::prelude::*;
use recubin::binary::{Arch, Cubin};
use recubin::names::KernelFilter;
use recubin::{Backend, Bitcode, Cpu, CpuOptions, Passes, Ptxas, Target, Translation, Translator};
pub use recubin_costs::launch_of;
use recubin_kernels::{Argument, Case, Toolkit};
use recubin_oracle::{Device, Launch, Module, Program, Reference, Schedule, Source, Verdict};

/// Makes a test of `$test(toolkit, sm)` for each pair.
macro_rules! for_generations {
    ($test:ident: $($name:ident = $toolkit:ident $sm:literal),* $(,)?) => {$(
        #[test]
        fn $name() {
            $test(recubin_kernels::Toolkit::$toolkit, $sm);
        }
    )*};
}
pub(crate) use for_generations;

pub fn translator() -> Translator<'static> {
    Translator {
        backend: Backend::with_workers(env!("CARGO_BIN_EXE_recubin").into(), ["worker"]),
        ..Default::default()
    }
}

pub fn ptxas() -> Ptxas {
    Ptxas::find(Some(&recubin_toolchain::locate("ptxas-12.9").unwrap())).unwrap()
}

pub fn target(sm: u32) -> Target {
    Target::new(Arch::new(sm)).unwrap()
}

/// A PTX module after ptxas. If `RECUBIN_KERNEL` holds a pattern, only the kernels that match it are kept.
pub struct Compiled {
    pub path: PathBuf,
    pub cubin: Cubin,
}

impl Compiled {
    pub fn new(toolkit: Toolkit, ptx: &str, sm: u32) -> Self {
        Self::read(toolkit.cubin(ptx, sm).unwrap())
    }

    pub fn read(path: PathBuf) -> Self {
        let mut cubin = Cubin::parse(&std::fs::read(&path).unwrap()).unwrap();
        let filter = KernelFilter::new(std::env::var("RECUBIN_KERNEL").ok());
        cubin.kernels.retain(|kernel| filter.matches(&kernel.name));
        Self { path, cubin }
    }

    pub fn from_cuda(toolkit: Toolkit, source: &str, sm: u32) -> Self {
        Self::new(toolkit, &toolkit.ptx(source, sm).unwrap(), sm)
    }

    /// A line for each kernel that was refused or that fails `check`.
    pub fn failures<T>(
        &self,
        translation: &Translation<T>,
        check: impl Fn(&str) -> Result<(), String> + Sync,
    ) -> Vec<String> {
        let failures = translation.kernels.par_iter().filter_map(|kernel| {
            let refusal = kernel.refusal.as_ref().map(|refusal| format!("refused: {refusal}"));
            let failure = refusal.or_else(|| check(&kernel.name).err())?;
            Some(format!("{} {} -k {}: {failure}", self.cubin.arch, self.path.display(), kernel.name))
        });
        failures.collect()
    }
}

#[track_caller]
pub fn assert_none(failures: &[String]) {
    assert!(failures.is_empty(), "{} kernels fail:\n{}", failures.len(), failures.join("\n"));
}

/// A module on the CPU device. Its launches take turns.
pub struct OnCpu(Mutex<Cpu>, recubin::Program);

impl OnCpu {
    /// `specialised` picks the code that large launches get.
    pub fn new(lifted: &Bitcode, specialised: bool) -> Self {
        let mut cpu =
            Cpu::new(CpuOptions { specialise_from: if specialised { 0 } else { u64::MAX }, ..CpuOptions::default() });
        let translator = Translator { passes: Passes { level: Some(0), ..Passes::default() }, ..translator() };
        let program = recubin::Program::translate(&mut cpu, &translator, lifted).unwrap();
        Self(cpu.into(), program)
    }

    /// What a launch leaves in each buffer.
    pub fn run(&self, case: &Case) -> Result<Vec<Vec<u8>>, String> {
        let (launch, mut arguments) = launch_of(case);
        let launched = self.1.launch(&mut *self.0.lock().unwrap(), &case.kernel, launch, &mut arguments);
        launched.map_err(|error| format!("on the CPU: {error}"))?;
        Ok(buffers(arguments))
    }
}

pub fn buffers(mut arguments: Vec<recubin::Argument>) -> Vec<Vec<u8>> {
    arguments.retain(|argument| matches!(argument, recubin::Argument::Buffer(_)));
    arguments.iter().map(|buffer| buffer.bytes().to_vec()).collect()
}

/// Compares a kernel's reference and its port from `sm` on launches that the oracle finds.
pub fn compare(modules @ [reference, port]: &[Module; 2], kernel: &str, sm: u32) -> Result<(), String> {
    let [expected, found] = modules.each_ref().map(|module| Program::load(module, kernel).unwrap());
    match Reference::new(expected, 1).compare(&found, Source::of_generation(sm)).verdict {
        Verdict::Equal => Ok(()),
        Verdict::Different(difference) => Err(difference.explain(reference, port)),
        other => Err(format!("{other:?}")),
    }
}

/// What a launch in the PTX oracle leaves in each buffer.
pub fn interpret(module: &Module, case: &Case, schedule: Schedule) -> Result<Vec<Vec<u8>>, String> {
    let program = Program::load(module, &case.kernel).map_err(|error| format!("the oracle: {error}"))?;
    let (mut device, mut buffers) = (Device::default(), Vec::new());
    device.step_limit = 20_000_000;
    let argument = |argument: &Argument| match argument {
        Argument::Value(bytes) => bytes.clone(),
        Argument::Buffer(buffer) => {
            let address = device.allocate(&buffer.initial);
            buffers.push((address, buffer.initial.len()));
            address.to_le_bytes().to_vec()
        }
    };
    let arguments: Vec<_> = case.arguments.iter().map(argument).collect();
    let arguments: Vec<_> = arguments.iter().map(Vec::as_slice).collect();
    let launch = Launch { grid: case.grid, block: case.block, shared: case.shared };
    device.launch(&program, launch, &arguments, schedule).map_err(|fault| fault.to_string())?;
    Ok(buffers.into_iter().map(|(address, size)| device.read(address, size).unwrap()).collect())
}
