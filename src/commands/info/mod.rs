//! `recubin info`: what a file holds.

mod fitness;
mod libraries;
mod survey;

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use recubin::binary::{Arch, ContainerKind, Cubin, Image, ImageKind, Kernel, Space, Variable};
use recubin::names::{KernelFilter, demangle};
use serde::Serialize;

use super::{Outcome, input::Input, need::To, output::Output};

/// Show the architectures, kernels and variables in a file
///
/// A file with many images gets a summary; --from or --kernel lists the kernels.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  recubin info libfoo.so
  recubin info libfoo.so --from sm_80 --kernel 'scale*'
  recubin info .venv/lib/python3.11/site-packages --to sm_120")]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Tell what would fail on this GPU, in FILE and the libraries that it needs, and whether it can be ported. FILE
    /// may be a folder. The exit status is 1 if anything would fail
    #[arg(long, value_name = "sm_XX|native", conflicts_with_all = ["from", "kernels"])]
    to: Option<To>,
    /// Print everything as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct FileInfo {
    format: u32,
    kind: String,
    modules: Vec<ModuleInfo>,
}

#[derive(Serialize)]
struct ModuleInfo {
    index: usize,
    member: Option<String>,
    offset: u64,
    relocatable: bool,
    images: Vec<ImageInfo>,
}

#[derive(Serialize)]
struct ImageInfo {
    kind: String,
    #[serde(serialize_with = "as_text")]
    arch: Arch,
    compression: String,
    stored_size: usize,
    size: u64,
    kernels: Vec<KernelInfo>,
    variables: Vec<VariableInfo>,
}

#[derive(Serialize)]
struct KernelInfo {
    name: String,
    demangled: Option<String>,
    code_size: usize,
    registers: u32,
    barriers: u32,
    shared_size: u32,
    frame_size: u32,
    max_threads: Option<[u32; 3]>,
    required_threads: Option<[u32; 3]>,
    parameters: Vec<ParameterInfo>,
}

#[derive(Serialize)]
struct ParameterInfo {
    offset: u32,
    size: u32,
}

#[derive(Serialize)]
struct VariableInfo {
    name: String,
    space: &'static str,
    size: u64,
    managed: bool,
}

fn as_text<S: serde::Serializer>(arch: &Arch, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(arch)
}

pub fn run(Args { input, to, json }: &Args) -> Result<Outcome> {
    if let Some(to) = to {
        return fitness::run(&input.file, to.arch()?, *json);
    }
    ensure!(!input.file.is_dir(), "{} is a folder; --to tells what in it would fail on a GPU", input.name());
    let contents = input.read()?;
    let container = input.container(&contents)?;
    let filter = KernelFilter::new(&input.kernels);
    let detailed = input.from.is_some() || !filter.is_empty() || container.kind == ContainerKind::Cubin;

    let mut modules = Vec::new();
    for (index, module) in container.modules.iter().enumerate() {
        let images = module.images.par_iter().filter(|image| input.allows(image.arch));
        let images: Vec<_> = images.map(|image| ImageInfo::new(image, &filter, detailed || *json)).collect();
        let images = images.into_iter().collect::<Result<_>>().with_context(|| input.name())?;
        let member = module.member.as_deref().map(str::to_owned);
        modules.push(ModuleInfo { index, member, offset: module.offset, relocatable: module.relocatable, images });
    }
    let info = FileInfo { format: 1, kind: container.kind.to_string(), modules };
    if input.from.is_some() && info.images().next().is_none() {
        return Err(input.nothing_to_pick(&container));
    }
    input.check_patterns(info.images().flat_map(|image| &image.kernels).map(|kernel| kernel.name.as_str()))?;

    let mut out = Output::create(None, &input.file)?;
    if *json {
        writeln!(out, "{}", serde_json::to_string_pretty(&info)?)?;
    } else {
        info.print_summary(&mut out, &input.name())?;
        if detailed {
            info.print_details(&mut out, filter.is_empty())?;
        }
    }
    out.finish()?;
    Ok(Outcome::Done)
}

impl FileInfo {
    fn images(&self) -> impl Iterator<Item = &ImageInfo> {
        self.modules.iter().flat_map(|module| &module.images)
    }

    fn print_summary(&self, out: &mut Output, name: &str) -> Result<()> {
        let count = self.modules.len();
        let unlinked = self.modules.iter().any(|module| module.relocatable);
        let state = if unlinked { ", awaiting device linking" } else { "" };
        writeln!(out, "{name}: {}, {count} module{}{state}\n", self.kind, if count == 1 { "" } else { "s" })?;
        let members: Vec<_> = self.modules.iter().filter_map(|module| module.member.as_ref()).collect();
        for run in members.chunk_by(|one, next| one == next) {
            writeln!(out, "{:7} in {}", run.len(), run[0].escape_debug())?;
        }
        if !members.is_empty() {
            writeln!(out)?;
        }
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for image in self.images() {
            rows.entry((&image.kind, image.arch)).or_default().push(image);
        }
        writeln!(out, "{:8} {:8} {:>7} {:>8} {:>12}", "form", "arch", "images", "kernels", "bytes")?;
        for ((kind, arch), images) in rows {
            let kernels: usize = images.iter().map(|image| image.kernels.len()).sum();
            let kernels = if *kind == ImageKind::Cubin.to_string() { kernels.to_string() } else { "-".to_owned() };
            let bytes = images.iter().fold(0_u64, |sum, image| sum.saturating_add(image.size));
            writeln!(out, "{kind:8} {arch:8} {:7} {kernels:>8} {bytes:12}", images.len())?;
        }
        Ok(())
    }

    fn print_details(&self, out: &mut Output, with_variables: bool) -> Result<()> {
        for module in &self.modules {
            for image in &module.images {
                let variables = if with_variables { image.variables.as_slice() } else { &[] };
                if !image.kernels.is_empty() || !variables.is_empty() {
                    writeln!(out, "\nmodule {}, {}", module.index, image.arch)?;
                }
                for kernel in &image.kernels {
                    kernel.print(out)?;
                }
                for VariableInfo { name, space, size, managed } in variables {
                    let space = if *managed { "managed" } else { space };
                    writeln!(out, "  variable {}: {size} bytes, {space}", name.escape_debug())?;
                }
            }
        }
        Ok(())
    }
}

impl ImageInfo {
    fn new(image: &Image<'_>, filter: &KernelFilter, demangled: bool) -> Result<Self> {
        let (mut kernels, mut variables) = (Vec::new(), Vec::new());
        if image.kind == ImageKind::Cubin {
            let cubin = Cubin::parse(&image.data()?)?;
            let picked = cubin.kernels.iter().filter(|kernel| filter.matches(&kernel.name));
            kernels = picked.map(|kernel| KernelInfo::new(kernel, demangled)).collect();
            variables = cubin.variables.iter().map(VariableInfo::new).collect();
        }
        Ok(Self {
            kind: image.kind.to_string(),
            arch: image.arch,
            compression: image.compression.to_string(),
            stored_size: image.stored.len(),
            size: image.size,
            kernels,
            variables,
        })
    }
}

impl KernelInfo {
    fn new(kernel: &Kernel, demangled: bool) -> Self {
        Self {
            name: kernel.name.clone(),
            demangled: demangled.then(|| demangle(&kernel.name)).flatten(),
            code_size: kernel.code.bytes.len(),
            registers: kernel.code.registers,
            barriers: kernel.code.barriers,
            shared_size: kernel.shared_size,
            frame_size: kernel.code.stack.frame,
            max_threads: kernel.max_threads,
            required_threads: kernel.required_threads,
            parameters: kernel.parameters.iter().map(|p| ParameterInfo { offset: p.offset, size: p.size }).collect(),
        }
    }

    fn print(&self, out: &mut Output) -> Result<()> {
        let Self { code_size, registers, shared_size, frame_size, .. } = self;
        writeln!(out, "  kernel {}", self.name.escape_debug())?;
        if let Some(signature) = &self.demangled {
            writeln!(out, "    {}", signature.escape_debug())?;
        }
        write!(out, "    {code_size} bytes of code, {registers} registers, {shared_size} shared, {frame_size} stack")?;
        for (bound, threads) in [("at most", self.max_threads), ("exactly", self.required_threads)] {
            if let Some([x, y, z]) = threads {
                write!(out, ", {bound} {x}x{y}x{z} threads")?;
            }
        }
        let parameters: Vec<_> = self.parameters.iter().map(|p| format!("{}@{}", p.size, p.offset)).collect();
        let parameters = if parameters.is_empty() { "none".to_owned() } else { parameters.join(" ") };
        writeln!(out, "\n    parameters (size@offset): {parameters}")?;
        Ok(())
    }
}

impl VariableInfo {
    fn new(variable: &Variable) -> Self {
        let space = if variable.space == Space::Global { "global" } else { "constant" };
        Self { name: variable.name.clone(), space, size: variable.size, managed: variable.managed }
    }
}
