//! Runs the `recubin` program in a directory of its own.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, process::Command};

pub const EXAMPLE: &[u8] = include_bytes!("../../examples/dot.sm_52.cubin");

/// A temporary directory that holds the example as `dot.cubin`.
pub struct Sandbox {
    directory: tempfile::TempDir,
    environment: Vec<(&'static str, PathBuf)>,
}

#[derive(Debug)]
pub struct Finished {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        let sandbox = Self { directory: tempfile::tempdir().unwrap(), environment: Vec::new() };
        sandbox.write("dot.cubin", EXAMPLE);
        sandbox
    }

    pub fn set(&mut self, variable: &'static str, value: impl Into<PathBuf>) {
        self.environment.push((variable, value.into()));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).expect(name)
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    pub fn json(&self, name: &str) -> serde_json::Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    /// Writes an array of singles as NumPy does.
    pub fn write_floats(&self, name: &str, values: &[f32]) {
        npyz::to_file_1d(self.path(name), values.iter().copied()).unwrap();
    }

    pub fn array<T: npyz::Deserialize>(&self, name: &str) -> Vec<T> {
        npyz::NpyFile::new(&self.read(name)[..]).unwrap().into_vec().unwrap()
    }

    /// Compiles CUDA source to a cubin.
    pub fn compile(&self, name: &str, source: &str, sm: u32) {
        let toolkit = recubin_kernels::Toolkit::NEW;
        fs::copy(toolkit.cubin(&toolkit.ptx(source, sm).unwrap(), sm).unwrap(), self.path(name)).unwrap();
    }

    /// The names in one of its directories, sorted.
    pub fn list(&self, directory: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(directory)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn run(&self, program: impl AsRef<OsStr>, arguments: &str) -> Finished {
        let mut command = Command::new(&program);
        command.args(arguments.split(' ')).current_dir(&self.directory).envs(self.environment.clone());
        let output = command.output().unwrap_or_else(|error| panic!("{}: {error}", Path::new(&program).display()));
        let [stdout, stderr] = [output.stdout, output.stderr].map(|text| String::from_utf8_lossy(&text).into_owned());
        Finished { status: output.status.code(), stdout, stderr }
    }

    /// Runs recubin, which must end with this status.
    #[track_caller]
    pub fn recubin(&self, arguments: &str, status: i32) -> Finished {
        let finished = self.run(env!("CARGO_BIN_EXE_recubin"), arguments);
        assert_eq!(finished.status, Some(status), "recubin {arguments}: {finished:#?}");
        finished
    }

    /// Runs recubin, which must give one line of error that contains `cause`, and leave no file behind.
    #[track_caller]
    pub fn fails(&self, arguments: &str, cause: &str) {
        let before = self.list("");
        let Finished { stdout, stderr, .. } = self.recubin(arguments, 2);
        assert!(stderr.starts_with("error: ") && stderr.contains(cause), "recubin {arguments}: {stderr}");
        assert_eq!((stderr.lines().count(), &*stdout, self.list("")), (1, "", before), "recubin {arguments}: {stderr}");
    }
}
