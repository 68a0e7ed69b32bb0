//! `cargo xtask bench`: times `disasm`, `lift` `port` and `run` beside their peers, and prints Markdown tables.

mod attach;
mod device;
mod measure;
mod probes;

use std::path::{Path, PathBuf};
use std::{fs, process::Command};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use recubin_binary::{Arch, Container, Cubin, ImageKind, Module};
use recubin_toolchain::install;

use measure::{Timing, measure};

/// Times recubin beside nvdisasm and ptxas
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Args {
    /// The inputs to time
    #[arg(value_enum, default_values = ["small", "large", "library"])]
    inputs: Vec<Size>,
    /// The library to take them from, by its name in toolchain.toml
    #[arg(long, default_value = "nppial-11.8")]
    library: String,
    /// The generations to port from; the whole library is ported from the first
    #[arg(long, value_delimiter = ',', default_value = "sm_50,sm_80")]
    from: Vec<Arch>,
    /// The generation to port to
    #[arg(long, default_value = "sm_120")]
    to: Arch,
    /// The least number of runs of each command, of which the median counts
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// The columns of `probes` to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    metrics: Vec<String>,
    /// The program to time [default: the recubin beside this program]
    #[arg(long)]
    recubin: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Size {
    /// The example: one kernel
    Small,
    /// The library's largest module
    Large,
    /// The whole library, to a fatbin
    Library,
    /// Our own kernels on the CPU device, beside clang and PoCL
    Device,
    /// What exec adds to a program, and to one launch
    Exec,
    /// One call under libprof, uftrace and ltrace
    Libprof,
    /// libprof's predictions against real runs on OpenBLAS
    Prediction,
    /// The same kernels with each metric of `profile`, and under `check`
    Probes,
}

struct Bench {
    args: Args,
    recubin: PathBuf,
    cores: usize,
    directory: tempfile::TempDir,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let recubin = args.recubin.clone().unwrap_or(std::env::current_exe()?.with_file_name("recubin"));
    let (recubin, cores) = (std::path::absolute(recubin)?, std::thread::available_parallelism()?.get());
    let bench = Bench { args, recubin, cores, directory: tempfile::tempdir()? };
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    println!("{}, {cores} cores. Medians; CPU time includes child processes.", model.map_or("CPU", |(_, name)| name));
    for size in &bench.args.inputs {
        match size {
            Size::Small => bench.cubin("The example", include_bytes!("../../../examples/dot.sm_52.cubin"), None)?,
            Size::Large => bench.largest_module()?,
            Size::Library => bench.library()?,
            Size::Probes => bench.probes()?,
            Size::Device => bench.device()?,
            Size::Exec => bench.exec()?,
            Size::Libprof => bench.libprof()?,
            Size::Prediction => bench.prediction()?,
        }
    }
    Ok(())
}

impl Bench {
    fn largest_module(&self) -> Result<()> {
        let library = fs::read(install(&self.args.library)?)?;
        let size = |module: &&Module<'_>| module.cubins().map(|image| image.size).sum::<u64>();
        let container = Container::parse(&library)?;
        let module = container.modules.iter().max_by_key(size).context("the library has no modules")?;
        let ptx =
            module.images.iter().find(|image| image.kind == ImageKind::Ptx).filter(|ptx| ptx.arch <= self.args.to);
        let ptx = ptx.map(|image| image.data()).transpose()?;
        let ptx = ptx.as_deref().and_then(|text| text.split(|&byte| byte == 0).next());
        for &arch in &self.args.from {
            let image = module.cubins().find(|image| image.arch == arch).with_context(|| format!("no {arch} code"))?;
            self.cubin(&format!("The largest module of {}", self.args.library), &image.data()?, ptx)?;
        }
        Ok(())
    }

    /// Reading is held against nvdisasm, and porting against ptxas on the vendor's own PTX, or else on ours.
    fn cubin(&self, title: &str, bytes: &[u8], vendor_ptx: Option<&[u8]>) -> Result<()> {
        let cubin = Cubin::parse(bytes)?;
        let code: usize = cubin.code().iter().map(|(_, code)| code.bytes.len()).sum();
        heading(&format!("{title}, {}: {} kernels, {code} bytes of code", cubin.arch, cubin.kernels.len()));
        fs::write(self.directory.path().join("in.cubin"), bytes)?;

        let nvdisasm = self.row(&install("nvdisasm-12.9")?, "in.cubin", None)?;
        for arguments in
            ["disasm in.cubin", "lift in.cubin -O0 -o out.bc --keep-going", "lift in.cubin -o out.bc --keep-going"]
        {
            self.row(&self.recubin, &format!("{arguments} -j1"), Some(("nvdisasm", nvdisasm)))?;
        }

        let port = format!("port in.cubin --to {} --keep-going --no-cache", self.args.to);
        let ptx = match vendor_ptx {
            Some(ptx) => fs::write(self.directory.path().join("vendor.ptx"), ptx).map(|()| "vendor.ptx")?,
            None => self.command(&self.recubin, &format!("{port} -o ported.ptx")).status().map(|_| "ported.ptx")?,
        };
        let ptxas = self.row(&install("ptxas-12.9")?, &format!("{ptx} -arch {} -o out.cubin", self.args.to), None)?;
        for output in ["out.ptx", "out.cubin"] {
            for threads in self.thread_counts() {
                self.row(&self.recubin, &format!("{port} -o {output} -j{threads}"), Some(("ptxas", ptxas)))?;
            }
        }
        Ok(())
    }

    fn library(&self) -> Result<()> {
        let (library, Args { from, to, .. }) = (install(&self.args.library)?, &self.args);
        std::os::unix::fs::symlink(library, self.directory.path().join("library.so"))?;
        heading(&format!("All of {}", self.args.library));
        let mut one_thread = None;
        for threads in self.thread_counts() {
            let port = format!(
                "port library.so --from {} --to {to} --keep-going --no-cache -o out.fatbin -j{threads}",
                from[0]
            );
            let timing = self.row(&self.recubin, &port, one_thread.map(|timing| ("one thread", timing)))?;
            one_thread = Some(timing);
        }
        Ok(())
    }

    fn thread_counts(&self) -> Vec<usize> {
        if self.cores > 1 { vec![1, self.cores] } else { vec![1] }
    }

    fn command(&self, program: &Path, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).current_dir(&self.directory);
        command
    }

    fn row(&self, program: &Path, arguments: &str, yardstick: Option<(&str, Timing)>) -> Result<Timing> {
        let timing = measure(&mut self.command(program, arguments), self.args.runs)?;
        let ratio = yardstick.map(|(name, other)| format!("{:.2}x {name}", timing.wall.div_duration_f64(other.wall)));
        let (name, wall, cpu) = (program.file_name().unwrap_or_default().display(), timing.wall, timing.cpu);
        let (wall, cpu, ratio) = (wall.as_secs_f64(), cpu.as_secs_f64(), ratio.unwrap_or_default());
        println!(
            "| `{name} {}` | {wall:.3} | {cpu:.3} | {ratio} |",
            arguments.replace(" --keep-going", "").replace(" --no-cache", "")
        );
        Ok(timing)
    }
}

fn heading(title: &str) {
    println!("\n### {title}\n\n| command | wall, s | CPU, s | wall time against |\n| --- | ---: | ---: | --- |");
}
