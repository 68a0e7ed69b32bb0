//! The planted bugs under our checker and under compute-sanitizer. Each launch has a process of its own.

use std::io::ErrorKind;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Result;
use recubin::binary::Cubin;
use recubin::instrument::check::Checker;
use recubin::instrument::{self, Flavour};
use recubin::{Argument, Device, Program, Translator};
use recubin_kernels::bugs::{self, Bug};

use crate::bundle::Bundle;

/// The generation that the kernels are compiled for. The driver compiles the PTX for compute-sanitizer.
pub const GENERATION: u32 = 70;
/// The exit status of a launch with a finding, or of one that faults.
const FOUND: i32 = 1;
/// A barrier that is broken may hang a GPU.
const PATIENCE: &str = "60";

/// Launches one of the kernels. With a translator it is checked. Returns whether anything went wrong.
pub fn launch(
    device: &mut dyn Device,
    bundle: &Bundle,
    kernel: &str,
    translator: Option<Translator<'_>>,
) -> Result<bool> {
    let (case, mut cubin) = (bugs::launch(kernel), Cubin::parse(&bundle.read("bugs", GENERATION, "cubin")?)?);
    let (shape, mut arguments) = recubin_costs::launch_of(&case);
    let Some(translator) = translator else {
        // Nothing may be copied into the output.
        arguments[bugs::OUTPUT] = Argument::from(device.allocate(arguments[bugs::OUTPUT].bytes().len())?);
        let program = Program::described(device.load(&bundle.read("bugs", GENERATION, "ptx")?)?, &cubin);
        return Ok(program.launch(device, kernel, shape, &mut arguments).is_err());
    };
    cubin.kernels.retain(|it| it.name == kernel);
    let probes = Some(Checker::probes(&[], Flavour::of(device))?.into());
    let (module, program) = instrument::load(device, &Translator { probes, ..translator }, &cubin)?;
    let mut is_clean = None;
    let launched = program.with_parameters(device, kernel, &mut arguments, |device, parameters, addresses| {
        let mut checker = recubin_costs::checker(&case, addresses, Some(bugs::OUTPUT));
        let launched = checker.launch(device, &module, kernel, shape, parameters);
        is_clean = Some(checker.report().is_clean());
        Ok(launched?)
    });
    is_clean.map_or_else(|| Ok(launched.map(|_| false)?), |is_clean| Ok(!is_clean))
}

/// Whether a run of this program after `prefix` found something, and how long it took.
fn attempt(prefix: &[&str], arguments: &[&std::ffi::OsStr]) -> Result<(Option<bool>, Duration)> {
    let (mut command, start) = (Command::new("timeout"), Instant::now());
    command.arg(PATIENCE).args(prefix).arg(std::env::current_exe()?).args(arguments);
    let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status()?.code();
    Ok((status.filter(|&it| it == 0 || it == FOUND).map(|it| it == FOUND), start.elapsed()))
}

fn tool(bug: &Bug) -> &'static str {
    match bug.kind {
        "uninitialized" => "initcheck",
        "race" => "racecheck",
        "barrier" => "synccheck",
        _ => "memcheck",
    }
}

/// Prints the table, and returns the number of our failures.
pub fn compare(bundle: &Bundle, rehearses: bool) -> Result<usize> {
    let is_missing =
        Command::new("compute-sanitizer").arg("--version").output().is_err_and(|it| it.kind() == ErrorKind::NotFound);
    println!(
        "\n| bugs.cu | kind | check | its twin | s | compute-sanitizer | its twin | s |\n| --- | --- |{}",
        " --- | --- | ---: |".repeat(2)
    );
    let mut failures = 0;
    for bug in bugs::bugs() {
        let pair = |prefix: &[&str], option: &str| {
            let [buggy, fixed] = [bug.kernel.to_owned(), format!("{}_fixed", bug.kernel)].map(|kernel| {
                let mut arguments =
                    vec!["--kernels".as_ref(), bundle.directory.as_os_str(), option.as_ref(), kernel.as_ref()];
                arguments.extend(rehearses.then_some(std::ffi::OsStr::new("--rehearse")));
                attempt(prefix, &arguments)
            });
            let ((buggy, time), (fixed, _)) = (buggy?, fixed?);
            let word = |found: Option<bool>| found.map_or("failed", |found| if found { "found" } else { "nothing" });
            print!(" {} | {} | {:.2} |", word(buggy), word(fixed), time.as_secs_f64());
            anyhow::Ok((buggy, fixed) == (Some(true), Some(false)))
        };
        print!("| {} | {} |", bug.kernel, bug.kind);
        failures += usize::from(!pair(&[], "--check")?);
        if rehearses || is_missing {
            print!(" not run | | |");
        } else {
            pair(&["compute-sanitizer", "--error-exitcode=1", "--tool", tool(&bug)], "--launch")?;
        }
        println!();
    }
    Ok(failures)
}
