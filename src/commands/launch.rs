//! What the commands that run kernels share: the device, the shape of a launch, and loading a module.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use recubin::binary::Arch;
use recubin::runtime::Error::NoGpu;
use recubin::{Argument, Cpu, CpuOptions, Device, Gpu, Launch, Program, Translator, best_image, runs_on};

use super::argument::{self, Description};
use super::input::{Contents, Input};
use super::output::Output;
use super::work::{Module, Work};

#[derive(clap::Args)]
pub struct LaunchOptions {
    /// Blocks in the grid
    #[arg(long, value_name = "X[,Y,Z]", value_parser = sizes, requires = "block")]
    grid: Option<[u32; 3]>,
    /// Threads in a block
    #[arg(long, value_name = "X[,Y,Z]", value_parser = sizes, requires = "grid")]
    block: Option<[u32; 3]>,
    /// Dynamic shared memory
    #[arg(long, value_name = "BYTES", requires = "grid")]
    shared: Option<u32>,
    /// Where to run [default: the GPU, if there is one]
    #[arg(long, ignore_case = true)]
    pub device: Option<DeviceKind>,
    /// How long one block may run on the CPU
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "20")]
    timeout: Duration,
    /// One for each parameter: i32:5, u64:0x10, f32:0.5, bytes:00ff, in:x.npy, inout:y.npy or out:z.npy:f32x1024
    #[arg(value_name = "ARG", requires = "grid")]
    arguments: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum DeviceKind {
    Cpu,
    Gpu,
}

fn sizes(text: &str) -> Result<[u32; 3], String> {
    let given: Result<Vec<u32>, _> = text.split(',').map(|size| size.trim().parse()).collect();
    let given = given.ok().filter(|given| given.len() <= 3).ok_or("write one to three numbers, as in 16,16")?;
    Ok(std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(1)))
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).ok_or("write a number of seconds")
}

impl LaunchOptions {
    /// The launch, if one was given.
    pub fn shape(&self) -> Result<Option<Launch>> {
        let launch =
            self.grid.zip(self.block).map(|(grid, block)| Launch { grid, block, shared: self.shared.unwrap_or(0) });
        launch.map(Launch::check).transpose()?;
        Ok(launch)
    }

    pub fn arguments(&self) -> Result<(Vec<Argument>, Vec<Description>)> {
        self.arguments.iter().map(|text| argument::parse(text)).collect()
    }

    pub fn cpu(&self) -> CpuOptions {
        CpuOptions { cores: rayon::current_num_threads(), timeout: self.timeout, ..CpuOptions::default() }
    }

    pub fn open_device(&self) -> Result<Box<dyn Device>> {
        match (self.device, (self.device != Some(DeviceKind::Cpu)).then(Gpu::open)) {
            (_, None) | (None, Some(Err(NoGpu(_)))) => Ok(Box::new(Cpu::new(self.cpu()))),
            (_, Some(gpu)) => Ok(Box::new(gpu?)),
        }
    }
}

/// The files that get a launch's buffers, and the places of all files that the command writes.
pub struct Results {
    input: PathBuf,
    /// Each with the index of its argument, and what precedes the buffer.
    files: Vec<(usize, Vec<u8>, Output)>,
    places: Vec<PathBuf>,
}

impl Results {
    pub fn open(descriptions: &[Description], input: &Path) -> Result<Self> {
        let mut results = Self { input: input.to_owned(), files: Vec::new(), places: Vec::new() };
        for (index, description) in descriptions.iter().enumerate() {
            if let Some((path, header)) = &description.destination {
                let file = results.create(path)?;
                results.files.push((index, header.clone(), file));
            }
        }
        Ok(results)
    }

    /// Opens a further file, which must be none of the others.
    pub fn create(&mut self, path: &Path) -> Result<Output> {
        let place = super::output::place(path);
        ensure!(!self.places.contains(&place), "two arguments would be written to {}", path.display());
        self.places.push(place);
        Output::create(Some(path), &self.input)
    }

    pub fn finish(mut self, arguments: &[Argument]) -> Result<()> {
        for (index, header, file) in &mut self.files {
            file.write_all(header)
                .and_then(|()| file.write_all(arguments[*index].bytes()))
                .and_then(|()| file.flush())?;
        }
        self.files.into_iter().try_for_each(|(.., file)| file.finish())
    }
}

/// Takes from each module an image that `gpu` runs as it is, or else the best to translate.
pub fn read_for(gpu: Option<Arch>, input: &Input, contents: &Contents, translator: &Translator<'_>) -> Result<Work> {
    Work::parse(input, contents, translator, |images| {
        let native = images.iter().filter(|image| gpu.is_some_and(|gpu| runs_on(image.arch, gpu)));
        native.max_by_key(|image| image.arch).copied().or_else(|| best_image(images, gpu))
    })
}

pub fn is_native(module: &Module, device: &dyn Device) -> bool {
    module.cubin().zip(device.arch()).is_some_and(|(cubin, gpu)| runs_on(cubin.arch, gpu))
}

/// Loads one of the modules in `contents`, after translating it if need be.
pub fn load(
    device: &mut dyn Device,
    translator: &Translator<'_>,
    module: &Module,
    contents: &Contents,
) -> Result<Program> {
    let Some(cubin) = module.cubin().filter(|_| is_native(module, device)) else {
        return Ok(Program::translate(device, translator, module.source())?);
    };
    let container = contents.container()?;
    let image = container.modules[module.number].cubins().find(|image| image.arch.sm == cubin.arch.sm);
    Ok(Program::native(device, &image.context("an image is not of the architecture that its fatbin says")?.data()?)?)
}

/// Whether an error is the kernel's doing, which gives exit status 1 and not 2.
pub fn is_kernels_fault(error: &recubin::Error) -> bool {
    use recubin::runtime::Error::{Compile, Fault, GpuFault};
    use recubin::{Error, llvm::Error::Rejected};
    matches!(error, Error::Refused { .. } | Error::Device(Fault(_) | GpuFault { .. } | Compile(Rejected(_))))
}

/// The one kernel that the input has, or that `--kernel` picks. The first of several copies will do.
pub fn only_kernel<'a>(work: &'a Work, input: &Input) -> Result<(&'a Module, &'a str)> {
    let all = work.modules.iter().flat_map(|module| module.kernel_names().into_iter().map(move |name| (module, name)));
    let mut all: Vec<_> = all.collect();
    // A plain name may also be the short form of others.
    if all.iter().any(|(_, name)| input.kernels == [*name]) {
        all.retain(|(_, name)| input.kernels == [*name]);
    }
    let first = *all.first().with_context(|| format!("{}: it has no kernel", input.name()))?;
    if let Some((_, other)) = all.iter().find(|(_, name)| *name != first.1) {
        anyhow::bail!(
            "{}: there are {} kernels, such as {:?} and {other:?}; pick one with --kernel",
            input.name(),
            all.len(),
            first.1
        );
    }
    Ok(first)
}
