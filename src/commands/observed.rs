//! What the commands that instrument code share: `--probe`, the kernel's machine code, and the reports.

use std::fmt::Display;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use recubin::Device;
use recubin::binary::Cubin;
use recubin::instrument::{Flavour, Probe, Probes};
use recubin_page::Page;

use super::launch::{self, Results};
use super::{input::Input, output::Output, work::PassOptions};

#[derive(clap::Args)]
pub struct ProbeOptions {
    /// Weave in a probe: CUDA C, which needs clang, or LLVM IR; may be repeated
    #[arg(long = "probe", value_name = "FILE")]
    paths: Vec<PathBuf>,
}

impl ProbeOptions {
    pub fn read(&self) -> Result<Vec<Probe>> {
        Ok(self.paths.iter().map(|path| Probe::read(path)).collect::<Result<_, _>>()?)
    }

    /// For code that is written out, and may run anywhere.
    pub fn portable(&self) -> Result<Option<Arc<Probes>>> {
        let probes = self.read()?;
        Ok((!probes.is_empty()).then(|| Probes::new(&probes, Flavour::Portable)).transpose()?.map(Arc::new))
    }
}

pub fn refuse_interrupts(probes: &Probes) -> Result<()> {
    let interrupt = probes.interrupts().next().map(str::to_owned).unwrap_or_default();
    ensure!(interrupt.is_empty(), "a probe calls {interrupt:?} on the host, which only the library can supply");
    Ok(())
}

/// The one kernel that the input names, in a cubin without the others.
pub fn kernel(input: &Input, device: &dyn Device, passes: &PassOptions) -> Result<(Cubin, String)> {
    let work = launch::read_for(device.arch(), input, &input.read()?, &passes.translator()?)?;
    let (module, name) = launch::only_kernel(&work, input)?;
    let cubin =
        module.cubin().with_context(|| format!("{}: probes need machine code, but this is LLVM IR", input.name()));
    let mut cubin = cubin?.clone();
    cubin.kernels.retain(|kernel| kernel.name == name);
    Ok((cubin, name.to_owned()))
}

/// The files for `--json` and `--html`.
pub struct Reports {
    json: Option<Output>,
    html: Option<Output>,
    /// Whether one of them is standard output, which leaves standard error for the summary.
    takes_output: bool,
}

impl Reports {
    pub fn open(json: Option<&Path>, html: Option<&Path>, results: &mut Results) -> Result<Self> {
        let takes_output = [json, html].iter().flatten().any(|path| path.as_os_str() == "-");
        let [json, html] = [json, html].map(|path| path.map(|path| results.create(path)).transpose());
        Ok(Self { json: json?, html: html?, takes_output })
    }

    /// Writes the files, and prints the report's summary.
    pub fn finish(self, report: &(impl serde::Serialize + Display), page: impl FnOnce() -> Result<Page>) -> Result<()> {
        let mut summary = self.summary();
        if let Some(html) = self.html {
            html.write_whole(page()?.to_string().as_bytes())?;
        }
        if let Some(mut json) = self.json {
            serde_json::to_writer(&mut json, report).map_err(std::io::Error::from)?;
            json.write_whole(b"\n")?;
        }
        Ok(write!(summary, "{report}")?)
    }

    /// Where text for people goes.
    pub fn summary(&self) -> Box<dyn Write> {
        if self.takes_output { Box::new(std::io::stderr()) } else { Box::new(std::io::stdout()) }
    }
}
