//! A vendor library, and seeded samples of its kernels.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rayon::prelude::*;
use recubin_binary::{Arch, Container, Cubin, ImageKind};
use recubin_oracle::{Module, hash_text, mix};
use wildmatch::WildMatch;

use crate::Run;

pub struct Library<'a> {
    pub name: String,
    container: Container<'a>,
}

/// The short name and the bytes of a library that is a file, or that `toolchain.toml` pins.
pub fn read(name: &str) -> Result<(String, Vec<u8>)> {
    let path = if Path::new(name).is_file() { PathBuf::from(name) } else { recubin_toolchain::install(name)? };
    let bytes = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok((name.rsplit('/').next().unwrap_or(name).to_owned(), bytes))
}

impl<'a> Library<'a> {
    pub fn parse(name: String, bytes: &'a [u8]) -> Result<Self> {
        Ok(Self { name, container: Container::parse(bytes)? })
    }

    /// What `read` gives for each module, in order.
    pub fn each_module<T: Send>(&self, read: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
        let read = |module| read(module).with_context(|| format!("{}: module {module}", self.name));
        (0..self.container.modules.len()).into_par_iter().map(read).collect()
    }

    /// The machine code that a module ships for a generation.
    pub fn cubin(&self, module: usize, arch: Arch) -> Result<Option<(Vec<u8>, Cubin)>> {
        let Some(image) = self.container.modules[module].cubins().find(|it| it.arch == arch) else { return Ok(None) };
        let bytes = image.data()?.into_owned();
        let cubin = Cubin::parse(&bytes)?;
        Ok(Some((bytes, cubin)))
    }

    /// A module's PTX for the oldest generation, which the most compilers accept.
    pub fn ptx(&self, module: usize) -> Result<Option<Module>> {
        let texts = self.container.modules[module].images.iter().filter(|image| image.kind == ImageKind::Ptx);
        let Some(image) = texts.min_by_key(|image| image.arch) else { return Ok(None) };
        Ok(Some(Module::parse(&String::from_utf8_lossy(&image.data()?))?))
    }
}

/// Narrows each module's list of kernels to those that `--kernel` matches, and all together to a sample of `size`. A
/// sample holds every smaller one of the same seed.
pub fn sample(run: &Run, size: Option<usize>, modules: &mut [Vec<String>]) {
    let glob = WildMatch::new(&run.kernel);
    modules.iter_mut().for_each(|kernels| kernels.retain(|name| glob.matches(name)));
    let rank = |module: usize, name: &str| mix(mix(run.seed, module as u64), hash_text(name));
    let mut ranks = Vec::new();
    for (module, kernels) in modules.iter().enumerate() {
        ranks.extend(kernels.iter().map(|name| rank(module, name)));
    }
    ranks.sort_unstable();
    if let Some(&first_left_out) = size.and_then(|size| ranks.get(size)) {
        for (module, kernels) in modules.iter_mut().enumerate() {
            kernels.retain(|name| rank(module, name) < first_left_out);
        }
    }
}
