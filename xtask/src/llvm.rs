//! Installs LLVM with apt, unless the build would already find it, and other packages of Debian's.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use recubin_toolchain::Llvm;

pub fn install(llvm: &Llvm) -> Result<()> {
    if is_installed(llvm.major) {
        return Ok(());
    }
    let packages = llvm.apt.join(" ");
    apt_install(&packages).with_context(|| {
        let major = llvm.major;
        format!("LLVM {major} is needed: install {packages}, or put the llvm-config of LLVM {major} on the PATH")
    })
}

/// Installs Debian's packages, on a machine that has dpkg. Elsewhere whatever needs them names what is missing.
pub fn install_packages(packages: &[String]) -> Result<()> {
    let query = Command::new("dpkg").arg("--status").args(packages).output();
    if query.is_ok_and(|query| !query.status.success()) { apt_install(&packages.join(" ")) } else { Ok(()) }
}

fn apt_install(packages: &str) -> Result<()> {
    eprintln!("Installing {packages} with apt");
    apt("update").and_then(|()| apt(&format!("install --yes --no-install-recommends {packages}")))
}

/// Looks where llvm-sys looks. `llvm-config` can be installed without the headers, which the build needs too.
fn is_installed(major: u32) -> bool {
    let prefix = std::env::var_os(format!("LLVM_SYS_{major}1_PREFIX")).map(|prefix| PathBuf::from(prefix).join("bin"));
    [format!("llvm-config-{major}"), "llvm-config".to_owned()].iter().any(|name| {
        let ask = |option| output(Command::new(prefix.clone().unwrap_or_default().join(name)).arg(option));
        ask("--version").is_some_and(|version| version.starts_with(&format!("{major}.")))
            && ask("--includedir").is_some_and(|headers| PathBuf::from(headers).join("llvm-c/Target.h").exists())
    })
}

fn apt(arguments: &str) -> Result<()> {
    let is_root = output(Command::new("id").arg("-u")).is_some_and(|user| user == "0");
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]).args(arguments.split(' '));
    let status = command.stdout(std::io::stderr()).status().context("cannot run apt-get as root")?;
    ensure!(status.success(), "apt-get {arguments} failed ({status})");
    Ok(())
}

fn output(command: &mut Command) -> Option<String> {
    let output = command.output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}
