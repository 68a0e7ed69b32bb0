//! A vendor library or a set of random kernels, and seeded samples of its kernels.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rayon::prelude::*;
use recubin_binary::{Arch, Container, Cubin, Image, ImageKind};
use recubin_oracle::{Module, hash_text, mix};
use wildmatch::WildMatch;

use crate::Run;

/// The name that stands for random kernels.
const RANDOM: &str = "random";
const RANDOM_KERNELS_IN_A_MODULE: usize = 10;

pub struct Library<'a> {
    pub name: String,
    modules: Vec<Contents<'a>>,
}

enum Contents<'a> {
    Images(Vec<Image<'a>>),
    Random { seed: u64, sm: u32 },
}

/// The bytes of a library that is a file, or that `toolchain.toml` pins.
pub fn read(name: &str) -> Result<Vec<u8>> {
    let path = match name {
        RANDOM => return Ok(Vec::new()),
        _ if Path::new(name).is_file() => PathBuf::from(name),
        _ => recubin_toolchain::install(name)?,
    };
    fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
}

impl<'a> Library<'a> {
    pub fn new(run: &Run, name: &str, bytes: &'a [u8]) -> Result<Self> {
        let modules = if name == RANDOM {
            let sm = run.from.iter().map(|from| from.sm).min().unwrap_or_default();
            let count = run.sample_size().div_ceil(RANDOM_KERNELS_IN_A_MODULE) as u64;
            (0..count).map(|module| Contents::Random { seed: mix(run.seed, module) >> 32, sm }).collect()
        } else {
            Container::parse(bytes)?.modules.into_iter().map(|module| Contents::Images(module.images)).collect()
        };
        Ok(Self { name: name.rsplit('/').next().unwrap_or(name).to_owned(), modules })
    }

    /// What `read` gives for each module, in order.
    pub fn each_module<T: Send>(&self, read: impl Fn(usize) -> Result<T> + Sync) -> Result<Vec<T>> {
        let read = |module| read(module).with_context(|| format!("{}: module {module}", self.name));
        (0..self.modules.len()).into_par_iter().map(read).collect()
    }

    fn images(&self, module: usize, kind: ImageKind) -> impl Iterator<Item = &Image<'a>> {
        let images = if let Contents::Images(images) = &self.modules[module] { &images[..] } else { &[] };
        images.iter().filter(move |image| image.kind == kind)
    }

    /// The machine code that a module ships for a generation.
    pub fn cubin(&self, module: usize, arch: Arch) -> Result<Option<(Vec<u8>, Cubin)>> {
        let Some(image) = self.images(module, ImageKind::Cubin).find(|it| it.arch == arch) else { return Ok(None) };
        let bytes = image.data()?.into_owned();
        let cubin = Cubin::parse(&bytes)?;
        Ok(Some((bytes, cubin)))
    }

    /// A module's PTX for the oldest generation, which the most compilers accept.
    pub fn ptx(&self, module: usize) -> Result<Option<Module>> {
        if let Contents::Random { seed, sm } = self.modules[module] {
            return Ok(Some(Module::parse(&recubin_kernels::random::module(seed, RANDOM_KERNELS_IN_A_MODULE, sm))?));
        }
        let Some(image) = self.images(module, ImageKind::Ptx).min_by_key(|it| it.arch) else { return Ok(None) };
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
