//! `cargo xtask`: installs what a job needs, then does the job. It builds without LLVM, so that it can install it.

mod dist;
mod install;
mod llvm;

use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser};
use recubin_toolchain::toolchain;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Installs what toolchain.toml pins, then builds and runs")]
enum Task {
    /// Build recubin and run it with these arguments
    Run(Forwarded),
    /// Run all tests; the arguments go to `cargo test`
    Test(Forwarded),
    /// Port and check vendor libraries; the arguments go to the corpus runner
    Corpus(Forwarded),
    /// Compare the decoder and the assembler with NVIDIA's disassembler; the arguments go to the comparison
    Decoding(Forwarded),
    /// Time recubin beside nvdisasm, ptxas, clang and PoCL; the arguments go to the benchmark
    Bench(Forwarded),
    /// Pack the self-contained release archive and the GPU suite
    Dist,
    /// Check that the release archive and `cargo install --git` each port a cubin outside the checkout
    CheckInstall,
    /// Install files by their names in toolchain.toml and print their paths, or else all that the tests need
    Setup { names: Vec<String> },
}

#[derive(Args)]
#[command(disable_help_flag = true)]
struct Forwarded {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

fn main() -> ExitCode {
    run(Task::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

fn run(task: Task) -> Result<ExitCode> {
    let (mut command, Forwarded { arguments }) = match task {
        Task::Run(forwarded) => (release("run", "recubin")?, forwarded),
        Task::Corpus(forwarded) => (release("corpus", "recubin-corpus")?, forwarded),
        Task::Bench(forwarded) => (release("bench", "recubin-bench")?, forwarded),
        Task::Decoding(forwarded) => (run_package("recubin-decoding"), forwarded),
        Task::Test(forwarded) => {
            set_up("test")?;
            let mut test = cargo("test");
            test.args(["--workspace", "--no-fail-fast"]);
            (test, forwarded)
        }
        Task::Dist | Task::CheckInstall => {
            set_up("test")?;
            llvm::install_packages(&toolchain().llvm.apt_static)?;
            let packed = || dist::pack(&["recubin", dist::SUITE]).map(drop);
            return if matches!(task, Task::Dist) { packed() } else { install::check() }.map(|()| ExitCode::SUCCESS);
        }
        Task::Setup { names } => {
            if names.is_empty() {
                set_up("test")?;
            }
            for name in names {
                println!("{}", recubin_toolchain::install(&name)?.display());
            }
            return Ok(ExitCode::SUCCESS);
        }
    };
    let status = command.args(arguments).status().context("cannot run cargo")?;
    Ok(status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}

fn set_up(task: &str) -> Result<()> {
    llvm::install(&toolchain().llvm)?;
    toolchain().apt.get(task).map(|packages| llvm::install_packages(packages)).transpose()?;
    for package in toolchain().packages.values().filter(|package| package.needed_by.iter().any(|name| name == task)) {
        package.install()?;
    }
    Ok(())
}

/// Sets up for `task`, and returns the command that runs a release build of `package`, with `recubin` beside it.
fn release(task: &str, package: &str) -> Result<Command> {
    set_up(task)?;
    let built = cargo("build").args(["--release", "--package", "recubin"]).status().context("cannot run cargo")?;
    ensure!(built.success(), "the build failed");
    Ok(run_package(package))
}

fn run_package(package: &str) -> Command {
    let mut run = cargo("run");
    run.args(["--quiet", "--release", "--package", package, "--"]);
    run
}

/// A cargo command on this workspace. It keeps the current directory, which the user's paths are relative to.
fn cargo(subcommand: &str) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("Cargo.toml");
    cargo.arg(subcommand).arg("--manifest-path").arg(manifest);
    // `cargo run` describes xtask itself in these. Build scripts that watch them would rerun at every change of caller.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo
}
