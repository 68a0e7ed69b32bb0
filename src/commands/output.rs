//! Writes a result so that it appears whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::{NamedTempFile, TempDir, TempPath};

/// A file or standard output. A file takes its name in [`Output::finish`]; dropped before that, it leaves nothing.
pub struct Output {
    writer: BufWriter<Box<dyn Write + Send>>,
    name: String,
    rename: Option<(TempPath, PathBuf)>,
}

impl Output {
    /// Opens `path`, or standard output for `None` and `-`. It must not be the command's `input`.
    pub fn create(path: Option<&Path>, input: &Path) -> Result<Self> {
        let buffered = |writer: Box<dyn Write + Send>| BufWriter::with_capacity(1 << 16, writer);
        let Some(path) = path.filter(|path| path.as_os_str() != "-") else {
            return Ok(Self { writer: buffered(Box::new(io::stdout())), name: "the output".into(), rename: None });
        };
        let name = path.display().to_string();
        let (file, rename) = open(path, input).with_context(|| format!("cannot write {name}"))?;
        Ok(Self { writer: buffered(Box::new(file)), name, rename })
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        if let Some((temporary, path)) = self.rename {
            temporary.persist(path).map_err(|e| e.error).with_context(|| format!("cannot write {}", self.name))?;
        }
        Ok(())
    }

    pub fn write_whole(mut self, bytes: &[u8]) -> Result<()> {
        self.write_all(bytes)?;
        self.finish()
    }

    fn explain(&self, error: &io::Error) -> io::Error {
        io::Error::new(error.kind(), format!("cannot write {}: {error}", self.name))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer.write(bytes).map_err(|error| self.explain(&error))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer.flush().map_err(|error| self.explain(&error))
    }
}

fn open(path: &Path, input: &Path) -> Result<(File, Option<(TempPath, PathBuf)>)> {
    let existing = fs::metadata(path).ok();
    if let Some(existing) = &existing {
        if !existing.is_file() {
            // A device or a pipe must not be replaced.
            return Ok((File::options().write(true).open(path)?, None));
        }
        let is_input = fs::metadata(input).is_ok_and(|i| (i.dev(), i.ino()) == (existing.dev(), existing.ino()));
        ensure!(!is_input, "it is the input");
    }
    // A symbolic link stays, and what it points to is replaced.
    let path = place(path);
    let directory = path.parent().filter(|directory| directory.is_dir()).context("its directory does not exist")?;
    let permissions = existing.map_or(Permissions::from_mode(0o666), |existing| existing.permissions());
    let temporary = tempfile::Builder::new().prefix(".recubin-").permissions(permissions).tempfile_in(directory)?;
    let (file, temporary) = NamedTempFile::into_parts(temporary);
    Ok((file, Some((temporary, path))))
}

/// Where a command that translates several modules puts them.
pub enum Destination {
    File(Output),
    Directory(Directory),
}

impl Destination {
    pub fn open(path: Option<&Path>, is_directory: bool, input: &Path) -> Result<Self> {
        let Some(path) = path.filter(|_| is_directory) else { return Output::create(path, input).map(Self::File) };
        let stage = || {
            let path = std::path::absolute(path)?;
            let nearby = if path.exists() { &path } else { path.parent().unwrap_or(&path) };
            let staging = tempfile::Builder::new().prefix(".recubin-").tempdir_in(nearby)?;
            io::Result::Ok(Directory { path, staging })
        };
        stage().map(Self::Directory).with_context(|| format!("cannot write to the directory {}", path.display()))
    }
}

/// A directory, which need not exist yet. No file appears in it until all are written.
pub struct Directory {
    path: PathBuf,
    staging: TempDir,
}

impl Directory {
    pub fn write(self, files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Result<()> {
        let write = || {
            let stage = |(name, bytes)| fs::write(self.staging.path().join(&name), bytes).map(|()| name);
            let names = files.into_iter().map(stage).collect::<io::Result<Vec<String>>>()?;
            fs::create_dir_all(&self.path)?;
            names.iter().try_for_each(|name| fs::rename(self.staging.path().join(name), self.path.join(name)))
        };
        write().with_context(|| format!("cannot write to the directory {}", self.path.display()))
    }
}

/// Fails if bytes that are no text would go to a terminal.
pub fn check_binary(path: Option<&Path>) -> Result<()> {
    let garbles = path.is_none_or(|path| path.as_os_str() == "-") && io::stdout().is_terminal();
    ensure!(!garbles, "this output is not text; name a file with -o");
    Ok(())
}

/// A form of a path that is the same however it was written.
pub fn place(path: &Path) -> PathBuf {
    fs::canonicalize(path).or_else(|_| std::path::absolute(path)).unwrap_or_else(|_| path.to_owned())
}

/// Whether a path is a directory, or is written as one.
pub fn names_directory(path: &Path) -> bool {
    path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/")
}

/// The format that has the name of the path's extension.
pub fn format_by_extension<F: clap::ValueEnum>(path: &Path) -> Option<F> {
    F::from_str(path.extension()?.to_str()?, true).ok()
}
