//! Whole files that the `recubin` command has ported: a program of ours, and the machine's own cuRAND.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, process::Command};

use anyhow::{Context, Result, ensure};
use recubin::binary::Arch;

/// The name of this part for `--only`.
pub const NAME: &str = "programs";
const SOURCES: [(&str, &str); 2] =
    [("sort", include_str!("../programs/sort.cu")), ("curand", include_str!("../programs/curand.cu"))];
/// What a rehearsal ports to.
const STAND_IN: Arch = Arch::new(90);

pub struct Programs {
    /// Where [`prepare`] has put its files.
    pub directory: PathBuf,
    pub recubin: PathBuf,
    /// A path, or a name for the loader to find.
    pub curand: PathBuf,
    /// `None` in a rehearsal, where cuRAND draws on the host and our program is only ported.
    pub gpu: Option<Arch>,
}

/// Builds the programs, with a static runtime and machine code for sm_52 alone, and brings ptxas along.
pub fn prepare(directory: &Path) -> Result<()> {
    let nvcc = recubin_toolchain::install("nvcc")?;
    for (name, text) in SOURCES {
        let source = directory.join(name).with_extension("cu");
        fs::write(&source, text)?;
        let options = "-std=c++17 -O2 -gencode=arch=compute_52,code=sm_52 -Wno-deprecated-gpu-targets -ldl -o";
        output(Command::new(&nvcc).arg(source).args(options.split(' ')).arg(directory.join(name)))?;
    }
    Ok(fs::copy(recubin_toolchain::locate("ptxas-12.9")?, directory.join("ptxas")).map(drop)?)
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    ensure!(output.status.success(), "{} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status);
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

impl Programs {
    /// Prints its tables, and returns what went wrong.
    pub fn run(&self) -> Result<Vec<String>> {
        let (scratch, sort, mut failures) = (tempfile::tempdir()?, self.directory.join("sort"), Vec::new());
        let ported = self.port(&sort, "sm_52", scratch.path());
        let outcomes = match self.gpu {
            None => vec![("ported, and not run", ported.map(drop))],
            Some(_) => vec![
                ("ported", ported.and_then(|ported| output(&mut Command::new(ported))).map(drop)),
                ("under `exec`", output(self.recubin("exec").args(["--device", "gpu", "--"]).arg(&sort)).map(drop)),
            ],
        };
        println!("\n| a program for sm_52 alone | |\n| --- | --- |");
        for (how, outcome) in outcomes {
            println!("| {how} | {} |", if outcome.is_ok() { "passed" } else { "FAILED" });
            failures.extend(outcome.err().map(|error| format!("our program, {how}: {error:#}")));
        }
        match self.draw(self.curand.as_os_str()) {
            Ok(native) => failures
                .extend(self.compare(&native, scratch.path()).unwrap_or_else(|it| vec![format!("cuRAND: {it:#}")])),
            Err(error) => println!("\ncuRAND is skipped, since this machine's own does not work: {error:#}"),
        }
        Ok(failures)
    }

    /// A command that finds the ptxas which came along, if the machine has none.
    fn recubin(&self, command: &str) -> Command {
        let mut path = self.directory.clone().into_os_string();
        path.extend([":".into(), std::env::var_os("PATH").unwrap_or_default()]);
        let mut recubin = Command::new(&self.recubin);
        recubin.arg(command).env("PATH", path);
        recubin
    }

    fn port(&self, file: &Path, from: &str, into: &Path) -> Result<PathBuf> {
        let to = self.gpu.unwrap_or(STAND_IN).to_string();
        output(self.recubin("port").arg(file).args(["--from", from, "--to", &to, "-o"]).arg(into))?;
        Ok(into.join(file.file_name().unwrap_or_default()))
    }

    fn draw(&self, library: &OsStr) -> Result<String> {
        let place = if self.gpu.is_some() { "device" } else { "host" };
        output(Command::new(self.directory.join("curand")).arg(library).arg(place))
    }

    fn compare(&self, native: &str, scratch: &Path) -> Result<Vec<String>> {
        let library = Path::new(native.lines().next().unwrap_or_default());
        let ported = self.draw(self.port(library, "sm_80", scratch)?.as_os_str())?;
        let (native, ported) = (draws(native)?, draws(&ported)?);
        ensure!(native.len() == ported.len(), "the port made {} draws of {}", ported.len(), native.len());
        println!("\n| {}, from sm_80 | bytes | time |\n| --- | --- | ---: |", library.display());
        let mut failures = Vec::new();
        for ((name, expected, own_time), (_, found, time)) in native.into_iter().zip(ported) {
            println!("| {name} | {} | {:.2} |", if found == expected { "equal" } else { "DIFFERENT" }, time / own_time);
            failures.extend((found != expected).then(|| format!("cuRAND's {name} gives other bytes")));
        }
        Ok(failures)
    }
}

/// The name, the hash and the time of each draw that `curand.cu` has printed.
fn draws(printed: &str) -> Result<Vec<(&str, &str, f64)>> {
    let draw = |line| match str::split(line, '\t').collect::<Vec<_>>()[..] {
        [name, hash, time] => Ok((name, hash, time.parse()?)),
        _ => anyhow::bail!("cannot read {line:?}"),
    };
    printed.lines().skip(1).map(draw).collect()
}
