//! Unpacks a package of Debian's non-free component, leaving the system's sources and packages as they are.

use std::path::Path;
use std::process::Command;
use std::{fs, io};

/// Downloads `requirement` from the mirror that apt already uses, with `staging` for apt's own files.
pub(crate) fn unpack(requirement: &str, staging: &Path, into: &Path) -> io::Result<()> {
    let query = ["indextargets", "--format", "deb $(REPO_URI) $(RELEASE) non-free", "Label: Debian", "Component: main"];
    let sources = output(Command::new("apt-get").args(query))?;
    let source = sources.lines().next().ok_or_else(|| io::Error::other("apt knows no Debian mirror; update it"))?;
    fs::write(staging.join("sources.list"), source)?;
    fs::create_dir_all(staging.join("lists/partial"))?;
    let places =
        [("Etc::sourcelist", "sources.list"), ("Etc::sourceparts", "-"), ("State::lists", "lists"), ("Cache", "")];
    let options = places.map(|(name, path)| format!("--option=Dir::{name}={}", staging.join(path).display()));
    for arguments in [&["update"][..], &["download", requirement]] {
        output(Command::new("apt-get").args(&options).args(arguments).current_dir(staging))?;
    }
    let mut files = fs::read_dir(staging)?.flatten().map(|entry| entry.path());
    let package = files.find(|path| path.extension().is_some_and(|extension| extension == "deb"));
    output(Command::new("dpkg").arg("--extract").arg(package.unwrap_or_default()).arg(into)).map(drop)
}

fn output(command: &mut Command) -> io::Result<String> {
    let output = command.output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
