//! Gives a module's fatbin code for more GPUs.

use recubin_binary::{Arch, Compression, Container, Image, ImageKind, Module, fatbin::Builder};
use recubin_llvm::{Ptxas, Target};

use super::{Translation, Translator};
use crate::{Error, Result, best_image, load::serves};

/// The first line of the PTX that we put into a fatbin, by which a later port knows that it may be replaced.
const SIGNATURE: &str = "// Ported by recubin\n";

/// A module's new code for one GPU.
#[derive(Clone, Debug)]
pub struct Addition {
    /// The GPU.
    pub arch: Arch,
    /// Its machine code, if ptxas was at hand.
    pub cubin: Option<Vec<u8>>,
    /// The PTX, which also serves later GPUs.
    pub ptx: String,
}

impl Translator<'_> {
    /// Makes a cubin, or the fatbin of one module, loadable on `gpu`: returns a fatbin that has its port as well, or
    /// `None` if the driver can load it as it is. Without `ptxas` the port is PTX alone.
    pub fn port_for(&self, file: &[u8], gpu: Arch, ptxas: Option<&Ptxas>) -> Result<Option<Translation<Vec<u8>>>> {
        let container = Container::parse(file)?;
        let module = container.modules.first().ok_or(Error::NoMachineCode)?;
        if module.images.iter().any(|image| serves(image, gpu)) {
            return Ok(None);
        }
        let cubin = best_image(module.cubins().copied(), Some(gpu)).ok_or(Error::NoMachineCode)?.cubin()?;
        let target = Target::nearest(gpu)?;
        let addition = self.addition(&cubin, target, ptxas)?;
        addition.try_map(|addition| fatbin_with(Some(module), &[addition])).map(Some)
    }

    /// Ports a module for a fatbin.
    pub fn addition<'s>(
        &self,
        source: impl Into<super::Source<'s>>,
        target: Target,
        ptxas: Option<&Ptxas>,
    ) -> Result<Translation<Addition>> {
        let arch = target.arch();
        match ptxas {
            None => self.port(source, target)?.try_map(|ptx| Ok(Addition { arch, cubin: None, ptx })),
            Some(ptxas) => (self.assemble(source, target, ptxas)?)
                .try_map(|assembled| Ok(Addition { arch, cubin: Some(assembled.cubin), ptx: assembled.ptx })),
        }
    }
}

/// A fatbin with the images of `old`, the cubin of each addition, and the PTX of the newest.
///
/// A cubin for the very GPU of an addition makes way for it, since the driver might take either. So does the PTX of an
/// earlier port to that GPU, while the module's own PTX for it stays instead of ours.
pub fn fatbin_with(old: Option<&Module<'_>>, additions: &[Addition]) -> Result<Vec<u8>> {
    let images = old.map_or(&[][..], |module| &module.images);
    let newest = additions.iter().max_by_key(|addition| addition.arch);
    let is_rival = |image: &Image<'_>| image.kind == ImageKind::Ptx && newest.is_some_and(|it| it.arch == image.arch);
    let (mut builder, mut has_own_ptx) = (Builder::default(), false);
    for image in images {
        let is_replaced = match image.kind {
            ImageKind::Cubin => additions.iter().any(|it| it.cubin.is_some() && it.arch.sm == image.arch.sm),
            _ => is_rival(image) && image.data()?.starts_with(SIGNATURE.as_bytes()),
        };
        if !is_replaced {
            has_own_ptx |= is_rival(image);
            builder.copy(image);
        }
    }
    // Whoever compressed the old machine code cares about size, and counts on a driver that reads it.
    let compresses = images.iter().any(|it| it.kind == ImageKind::Cubin && it.compression != Compression::None);
    for (arch, cubin) in additions.iter().filter_map(|addition| Some((addition.arch, addition.cubin.as_ref()?))) {
        if compresses {
            builder.compressed_cubin(arch, cubin)
        } else {
            builder.cubin(arch, cubin)
        };
    }
    if let Some(Addition { arch, ptx, .. }) = newest.filter(|_| !has_own_ptx) {
        builder.ptx(*arch, &[SIGNATURE, ptx].concat());
    }
    Ok(builder.finish())
}
