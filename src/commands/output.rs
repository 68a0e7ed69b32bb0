//! Writes a result so that it appears whole or not at all.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{AtFlags, CWD, OFlags};
use tempfile::TempPath;

/// A file or standard output. A file takes its name in [`Output::finish`]; dropped before that, it leaves nothing.
pub struct Output {
    writer: BufWriter<Box<dyn Write + Send>>,
    name: String,
    rename: Option<Pending>,
}

/// A file that is being written. It has no name, so that not even `SIGKILL` leaves it behind, unless its file system
/// insists on one.
struct Pending {
    file: File,
    temporary: Option<TempPath>,
    path: PathBuf,
}

/// Temporary files are hidden, and say whose they are.
fn temporary() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".recubin-");
    builder
}

impl Pending {
    fn create(path: PathBuf, mode: u32) -> Result<Self> {
        let directory = path.parent().filter(|directory| directory.is_dir()).context("its directory does not exist")?;
        let unnamed =
            File::options().write(true).custom_flags(OFlags::TMPFILE.bits() as i32).mode(mode).open(directory);
        if let Ok(file) = unnamed {
            return Ok(Self { file, temporary: None, path });
        }
        let (file, name) = temporary().permissions(Permissions::from_mode(mode)).tempfile_in(directory)?.into_parts();
        Ok(Self { file, temporary: Some(name), path })
    }

    fn persist(self) -> io::Result<()> {
        let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &own, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        let name = match self.temporary {
            Some(name) => name,
            None => temporary().make_in(self.path.parent().unwrap_or(&self.path), link)?.into_temp_path(),
        };
        name.persist(self.path).map_err(|failure| failure.error)
    }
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
        self.rename.map_or(Ok(()), Pending::persist).with_context(|| format!("cannot write {}", self.name))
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

fn open(path: &Path, input: &Path) -> Result<(File, Option<Pending>)> {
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
    let pending = Pending::create(place(path), existing.map_or(0o666, |existing| existing.mode() & 0o777))?;
    Ok((pending.file.try_clone()?, Some(pending)))
}

/// A file that stands in for the input. It gets the input's permissions, and in a directory its name as well.
pub struct Replacement<'a> {
    path: PathBuf,
    input: &'a Path,
    /// `None` while its directory does not exist.
    output: Option<Output>,
}

impl<'a> Replacement<'a> {
    pub fn open(path: &Path, input: &'a Path) -> Result<Self> {
        let file = if names_directory(path) { path.join(input.file_name().unwrap_or_default()) } else { path.into() };
        let output = match names_directory(path) && !path.exists() {
            true => Directory::open(path).map(|_| None)?,
            false => Some(Output::create(Some(&file), input)?),
        };
        Ok(Self { path: file, input, output })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn write(self, bytes: &[u8]) -> Result<()> {
        let failed = || format!("cannot write {}", self.path.display());
        let create = || {
            self.path.parent().map(fs::create_dir_all).transpose().with_context(failed)?;
            Output::create(Some(&self.path), self.input)
        };
        let mut output = self.output.map_or_else(create, Ok)?;
        output.write_all(bytes).and_then(|()| output.flush())?;
        if let Some(Pending { file, .. }) = &output.rename {
            // It may replace a file that works, so it must be on the disk before it takes the name.
            copy_permissions(self.input, file).and_then(|()| file.sync_all()).with_context(failed)?;
        }
        output.finish()
    }
}

fn copy_permissions(from: &Path, to: &File) -> io::Result<()> {
    let (old, new) = (fs::metadata(from)?, to.metadata()?);
    // Under another owner, the set-user and set-group bits would grant other rights.
    let kept = if (old.uid(), old.gid()) == (new.uid(), new.gid()) { 0o7777 } else { 0o777 };
    if old.is_file() { to.set_permissions(Permissions::from_mode(old.mode() & kept)) } else { Ok(()) }
}

/// Where a command that translates several modules puts them.
pub enum Destination {
    File(Output),
    Directory(Directory),
}

impl Destination {
    pub fn open(path: Option<&Path>, is_directory: bool, input: &Path) -> Result<Self> {
        match path.filter(|_| is_directory) {
            Some(path) => Directory::open(path).map(Self::Directory),
            None => Output::create(path, input).map(Self::File),
        }
    }
}

/// A directory, which need not exist yet. No file appears in it until all are written.
pub struct Directory {
    path: PathBuf,
    /// The directory itself, or the nearest above it that exists.
    nearby: PathBuf,
}

impl Directory {
    /// Fails now if it could not be written later.
    fn open(path: &Path) -> Result<Self> {
        let open = || {
            let path = std::path::absolute(path)?;
            let nearby = path.ancestors().find(|above| above.exists()).unwrap_or(&path).to_owned();
            tempfile::tempfile_in(&nearby).map(|_| Self { path, nearby })
        };
        open().with_context(|| format!("cannot write to the directory {}", path.display()))
    }

    pub fn write(self, files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Result<()> {
        let write = || {
            let staging = temporary().tempdir_in(&self.nearby)?;
            let stage = |(name, bytes)| fs::write(staging.path().join(&name), bytes).map(|()| name);
            let names = files.into_iter().map(stage).collect::<io::Result<Vec<String>>>()?;
            fs::create_dir_all(&self.path)?;
            names.iter().try_for_each(|name| fs::rename(staging.path().join(name), self.path.join(name)))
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
