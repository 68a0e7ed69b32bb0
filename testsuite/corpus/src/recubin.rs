//! Runs the `recubin` command on a cubin, as a user would.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use recubin_binary::Arch;
use serde::Deserialize;

#[derive(clap::Args)]
pub struct Recubin {
    /// The recubin command to test [default: the one beside this program]
    #[arg(long = "recubin", value_name = "PATH")]
    program: Option<PathBuf>,
    /// Recovery steps to switch off, as for `recubin port`
    #[arg(long, value_name = "STEPS")]
    skip_recovery: Option<String>,
    /// LLVM's optimisation level for ports [default: that of `recubin port`]
    #[arg(short = 'O', value_name = "LEVEL")]
    level: Option<u8>,
}

/// What to make of a cubin.
#[derive(Clone, Copy)]
pub enum Product {
    Bitcode,
    /// Optimised LLVM IR as text.
    Ir,
    Ptx(Arch),
    Cubin(Arch),
}

pub struct Output {
    pub bytes: Vec<u8>,
    kernels: HashMap<String, Option<String>>,
}

#[derive(Deserialize)]
struct Report {
    kernels: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    status: String,
    reason: Option<String>,
}

impl Output {
    /// Why the kernel was not ported, if so.
    pub fn refusal(&self, kernel: &str) -> Option<&str> {
        self.kernels.get(kernel).map_or(Some("missing from the report"), Option::as_deref)
    }
}

impl Recubin {
    /// The options that were given, for a command that is to do the same.
    pub fn options(&self) -> Vec<String> {
        let program = self.program.iter().map(|path| format!("--recubin={}", path.display()));
        program.chain(self.forwarded()).chain(self.level.map(|level| format!("-O{level}"))).collect()
    }

    fn forwarded(&self) -> Option<String> {
        self.skip_recovery.as_ref().map(|steps| format!("--skip-recovery={steps}"))
    }

    /// Translates `kernels`, or all if none is named. The inner error is a failure of the command as a whole.
    pub fn run(&self, cubin: &[u8], kernels: &[&str], product: Product) -> Result<Result<Output, String>> {
        let beside = || std::env::current_exe().map(|path| path.with_file_name("recubin"));
        let program = self.program.as_ref().map_or_else(beside, std::path::absolute)?;
        let directory = tempfile::tempdir()?;
        fs::write(directory.path().join("input.cubin"), cubin)?;
        let mut command = Command::new(&program);
        let output = match product {
            Product::Bitcode => {
                command.args(["lift", "-O0"]);
                "output.bc"
            }
            Product::Ir => {
                command.arg("lift");
                "output.ll"
            }
            Product::Ptx(target) | Product::Cubin(target) => {
                command
                    .args(["port", "--no-cache", "--to", &target.to_string()])
                    .args(self.level.map(|level| format!("-O{level}")));
                if let Product::Ptx(_) = product { "output.ptx" } else { "output.cubin" }
            }
        };
        let finished = command
            .args(["input.cubin", "-j", "1", "--keep-going", "--report", "report.json", "-o", output])
            .args(self.forwarded())
            .args(kernels.iter().map(|kernel| format!("--kernel={kernel}")))
            .current_dir(&directory)
            .output()
            .with_context(|| format!("cannot run {}; build it, or name it with --recubin", program.display()))?;
        if !finished.status.success() {
            let messages = String::from_utf8_lossy(&finished.stderr);
            let error = messages.lines().find(|line| line.starts_with("error")).or(messages.lines().last());
            return Ok(Err(format!("{} ({})", error.unwrap_or("no message"), finished.status)));
        }
        let report: Report = serde_json::from_slice(&fs::read(directory.path().join("report.json"))?)?;
        let outcome = |it: Entry| (it.name, (it.status != "ported").then(|| it.reason.unwrap_or(it.status)));
        let kernels = report.kernels.into_iter().map(outcome).collect();
        Ok(Ok(Output { bytes: fs::read(directory.path().join(output))?, kernels }))
    }
}
