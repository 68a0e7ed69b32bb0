//! Picks the machine code to translate from a file that has it for several generations.

use recubin_binary::{Arch, Container, Cubin, Image, ImageKind, Suffix, Unpacked};

use crate::{Error, Result};

/// Reads a file of any kind, and returns for each of its modules the cubin that [`best_image`] picks.
pub fn load(file: &[u8], target: Option<Arch>) -> Result<Vec<Cubin>> {
    let unpacked = Unpacked::default();
    let container = Container::open(file, &unpacked)?;
    let images = container.modules.iter().filter_map(|module| best_image(module.cubins().copied(), target));
    let cubins = images.map(|image| image.cubin()).collect::<Result<Vec<_>, _>>()?;
    if cubins.is_empty() { Err(Error::NoMachineCode) } else { Ok(cubins) }
}

/// Among images that can be lifted: the newest that is no newer than `target`, as the driver would choose, or else
/// the oldest, which is the least likely to use what the target lacks.
pub fn best_image<'a>(images: impl IntoIterator<Item = Image<'a>>, target: Option<Arch>) -> Option<Image<'a>> {
    images.into_iter().max_by_key(|image| {
        let (sm, fits) = (i64::from(image.arch.sm), target.is_none_or(|target| image.arch.sm <= target.sm));
        (recubin_raise::supports(image.arch), fits, if fits { sm } else { -sm })
    })
}

/// Whether a GPU can run machine code as it is: that of its own family, and no newer than itself.
pub fn runs_on(code: Arch, gpu: Arch) -> bool {
    code.sm == gpu.sm || code.suffix != Suffix::Specific && code.sm / 10 == gpu.sm / 10 && code.sm < gpu.sm
}

/// Whether the driver can load an image on a GPU: machine code that [`runs_on`] it, or PTX that is no newer.
pub fn serves(image: &Image<'_>, gpu: Arch) -> bool {
    match (image.kind, image.arch.suffix) {
        (ImageKind::Ptx, Suffix::None) => image.arch.sm <= gpu.sm,
        (ImageKind::Cubin | ImageKind::Ptx, _) => runs_on(image.arch, gpu),
        (ImageKind::Other(_), _) => false,
    }
}

#[cfg(test)]
mod tests {
    use recubin_binary::Compression;

    use super::*;

    #[test]
    fn the_nearest_liftable_generation_is_picked() {
        let pick = |present: &[u32], target: Option<u32>| {
            let (kind, compression) = (ImageKind::Cubin, Compression::None);
            let images = present.iter().map(|&sm| Image {
                kind,
                arch: Arch::new(sm),
                compression,
                header: &[],
                stored: &[],
                size: 0,
            });
            best_image(images, target.map(Arch::new)).map(|image| image.arch.sm)
        };
        assert_eq!(pick(&[20, 50, 70, 86], Some(80)), Some(70));
        assert_eq!(pick(&[20, 70, 86], Some(60)), Some(70));
        assert_eq!(pick(&[50, 86, 250], None), Some(86));
        assert_eq!(pick(&[20], Some(90)), Some(20));
        assert_eq!(pick(&[], None), None);
    }
}
