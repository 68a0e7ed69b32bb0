//! A folder in which the host's own tools build and judge files.

use std::{fs, process::Command};

use recubin_binary::{Arch, Container, Unpacked, fatbin};
use recubin_kernels::Toolkit;

pub struct Folder(tempfile::TempDir);

/// A small fatbin whose kernel has this number in its name, with a cubin for each generation.
pub fn numbered(number: usize, generations: &[u32]) -> Vec<u8> {
    let ptx = format!(".version 7.8\n.target sm_52\n.address_size 64\n.entry kernel{number}() {{ ret; }}");
    let mut builder = fatbin::Builder::default();
    generations.iter().for_each(|&sm| _ = builder.cubin(Arch::new(sm), &crate::compile(Toolkit::NEW, &ptx, sm)));
    builder.finish()
}

pub fn old(number: usize) -> Vec<u8> {
    numbered(number, &[52])
}

/// Module 2 stays as it is.
pub fn new(number: usize) -> Vec<u8> {
    if number == 2 { old(number) } else { numbered(number, &[52, 90]) }
}

/// A file made from `host.c` with its new fatbins.
pub fn rewritten(file: &[u8]) -> Vec<u8> {
    let unpacked = Unpacked::default();
    let container = Container::open(file, &unpacked).unwrap();
    let fatbins: Vec<_> =
        (0..container.modules.len()).map(|number| (number % 5 != 2).then(|| new(number % 5))).collect();
    container.rewrite(&Vec::from_iter(fatbins.iter().map(Option::as_deref))).unwrap()
}

impl Folder {
    /// It holds `host.c` with its fatbins, and `main.c`, which calls it.
    pub fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        (0..5).for_each(|number| folder.write(&format!("{number}.fatbin"), &old(number)));
        folder.write("host.c", include_bytes!("host.c"));
        folder.write("main.c", b"int dump_all(void); int main(void) { return dump_all(); }");
        folder
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    /// Writes through `cp`, since another test's child could inherit our own descriptor and keep a program from running.
    pub fn write(&self, name: &str, contents: &[u8]) {
        fs::write(self.0.path().join("staged"), contents).unwrap();
        self.run(&format!("cp staged '{name}'"));
    }

    pub fn rewrite(&self, name: &str) {
        self.write(name, &rewritten(&self.read(name)));
    }

    /// Runs a shell command, which must succeed without a complaint, and returns what it prints.
    #[track_caller]
    pub fn run(&self, command: &str) -> Vec<u8> {
        let output = Command::new("sh").args(["-ec", command]).current_dir(&self.0).output().unwrap();
        let complaints = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && complaints.is_empty(), "{command}: {}: {complaints}", output.status);
        output.stdout
    }

    #[track_caller]
    pub fn text(&self, command: &str) -> String {
        String::from_utf8(self.run(command)).unwrap()
    }
}
