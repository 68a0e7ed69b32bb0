//! Reads `FILE`, and picks images and kernels from it by `--from` and `--kernel`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use recubin::binary::{Arch, Container, Cubin, Image, MAX_IMAGE_SIZE, Module, Suffix, Unpacked};
use recubin::names::KernelFilter;

#[derive(clap::Args)]
pub struct Input {
    /// A cubin, a fatbin, or a library, program, object, archive or wheel with GPU code
    pub file: PathBuf,
    /// Use the images for this architecture
    #[arg(long, value_name = "sm_XX")]
    pub from: Option<Arch>,
    /// Only this kernel: a name, mangled or not, or a glob; may be repeated
    #[arg(short, long = "kernel", value_name = "NAME")]
    pub kernels: Vec<String>,
}

/// A parsed image. With `--kernel`, the cubin keeps only the kernels that were asked for.
pub struct Selected {
    /// The number of its module in the file, from 0.
    pub module: usize,
    pub cubin: Cubin,
}

/// The bytes of a file.
pub struct Contents {
    bytes: Bytes,
    pub unpacked: Unpacked,
}

enum Bytes {
    Mapped(memmap2::Mmap),
    Read(Vec<u8>),
}

impl Deref for Contents {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Mapped(map) => map,
            Bytes::Read(bytes) => bytes,
        }
    }
}

impl From<Vec<u8>> for Contents {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes: Bytes::Read(bytes), unpacked: Unpacked::default() }
    }
}

impl Contents {
    pub fn container(&self) -> recubin::binary::Result<Container<'_>> {
        Container::open(self, &self.unpacked)
    }
}

/// Maps a large file, of which most commands touch a small part, and reads a small one or a pipe.
pub fn read(path: &Path) -> Result<Contents> {
    let read = || {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.is_file() && metadata.len() > 1 << 20 {
            #[allow(unsafe_code)]
            // SAFETY: we never write to an input, and outputs replace files by renaming. As with a linker, another
            // process must not change the file while we run.
            let bytes = Bytes::Mapped(unsafe { memmap2::Mmap::map(&file) }?);
            return Ok(Contents { bytes, unpacked: Unpacked::default() });
        }
        let mut bytes = Vec::with_capacity(metadata.len() as usize);
        file.take(MAX_IMAGE_SIZE + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_IMAGE_SIZE, "a stream may have at most {MAX_IMAGE_SIZE} bytes");
        Ok(bytes.into())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

impl Input {
    pub fn read(&self) -> Result<Contents> {
        read(&self.file)
    }

    /// The file's name, as the context of an error.
    pub fn name(&self) -> String {
        self.file.display().to_string()
    }

    pub fn container<'a>(&self, contents: &'a Contents) -> Result<Container<'a>> {
        contents.container().with_context(|| self.name())
    }

    /// Whether `--from` allows this architecture. `sm_90` also stands for `sm_90a`.
    pub fn allows(&self, arch: Arch) -> bool {
        self.from.is_none_or(|from| from == arch || from.suffix == Suffix::None && from.sm == arch.sm)
    }

    /// A module's images of machine code that `--from` allows.
    pub fn candidates<'a>(&self, module: &Module<'a>) -> Vec<Image<'a>> {
        module.cubins().filter(|image| self.allows(image.arch)).copied().collect()
    }

    /// Parses the images that `choose` takes from each module's candidates; pass `|all| all` for every one.
    ///
    /// Images without a kernel that `--kernel` asks for are left out. Picking nothing is an error.
    pub fn select<'a>(
        &self,
        container: &Container<'a>,
        choose: impl Fn(Vec<Image<'a>>) -> Vec<Image<'a>>,
    ) -> Result<Vec<Selected>> {
        let mut images = Vec::new();
        for (index, module) in container.modules.iter().enumerate() {
            images.extend(choose(self.candidates(module)).into_iter().map(|image| (index, image)));
        }
        if images.is_empty() {
            return Err(self.nothing_to_pick(container));
        }
        let filter = KernelFilter::new(&self.kernels);
        let parse = |&(module, image): &(usize, Image<'_>)| {
            let mut cubin = image.cubin().with_context(|| match images.len() {
                1 => self.name(),
                _ => format!("{}: module {module}, {}", self.name(), image.arch),
            })?;
            cubin.kernels.retain(|kernel| filter.matches(&kernel.name));
            Ok(Selected { module, cubin })
        };
        // Collected first, so that the error is the first in the file whatever the number of threads.
        let parsed: Vec<Result<Selected>> = images.par_iter().map(parse).collect();
        let mut selected = parsed.into_iter().collect::<Result<Vec<_>>>()?;
        selected.retain(|selected| filter.is_empty() || !selected.cubin.kernels.is_empty());
        let names = selected.iter().flat_map(|selected| &selected.cubin.kernels).map(|kernel| kernel.name.as_str());
        self.check_patterns(names)?;
        Ok(selected)
    }

    /// Fails if a `--kernel` matches none of these names.
    pub fn check_patterns<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
        if let Some(pattern) = KernelFilter::new(&self.kernels).unmatched(names) {
            bail!("{}: no kernel matches {pattern:?}; `recubin info --kernel '*'` lists them", self.name());
        }
        Ok(())
    }

    /// The error for a file without the images that were asked for.
    pub fn nothing_to_pick(&self, container: &Container<'_>) -> anyhow::Error {
        let present: BTreeSet<_> = container.modules.iter().flat_map(Module::cubins).map(|image| image.arch).collect();
        let present: Vec<_> = present.iter().map(Arch::to_string).collect();
        let problem = match self.from {
            Some(from) if !present.is_empty() => format!("no machine code for {from}; it has {}", present.join(", ")),
            _ => "no machine code, only PTX or other forms that a driver compiles".to_owned(),
        };
        anyhow::anyhow!("{}: {problem}", self.name())
    }
}
