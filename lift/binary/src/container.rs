//! Recognises a file by its content, and lists the modules and images in it.

use std::{borrow::Cow, fmt, sync::Arc};

use goblin::elf::header::{ET_EXEC, ET_REL};

use crate::elf::{self, EM_CUDA, Elf, FATBINS, UNLINKED_FATBINS};
use crate::{Compression, Error, Image, ImageKind, Limit, MAX_IMAGE_SIZE, Result, Unpacked};
use crate::{archive, cubin, fatbin, limit, pe, wheel};

/// A file with GPU code.
#[derive(Clone, Debug)]
pub struct Container<'a> {
    /// What kind of file it is.
    pub kind: ContainerKind,
    /// The modules, in the order of the file.
    pub modules: Vec<Module<'a>>,
    pub(crate) file: &'a [u8],
    /// The members of an archive or a wheel that have GPU code. Their modules, in order, are `modules`.
    pub(crate) members: Vec<Member<'a>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Member<'a> {
    /// Its place among all members.
    pub index: usize,
    pub name: Arc<str>,
    pub container: Container<'a>,
}

/// The kinds of file that hold GPU code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContainerKind {
    /// One image of machine code.
    Cubin,
    /// One or more fatbins, back to back.
    Fatbin,
    /// A shared library.
    Library,
    /// An executable.
    Executable,
    /// An object file.
    Object,
    /// A static archive of object files.
    Archive,
    /// A Python wheel, or any other zip file.
    Wheel,
    /// A Windows `.dll` or `.exe`.
    Windows,
}

/// One translation unit, which the driver loads as a whole from the image that suits the GPU.
#[derive(Clone, Debug)]
pub struct Module<'a> {
    /// The member of an archive or a wheel that holds it. For an archive in a wheel that is `lib/a.a(b.o)`.
    pub member: Option<Arc<str>>,
    /// Where its fatbin starts in the file, or in that member.
    pub offset: u64,
    /// The bytes of its fatbin.
    pub stored: &'a [u8],
    /// Whether it is an input of device linking, rather than something to launch.
    pub relocatable: bool,
    /// The same code in different forms.
    pub images: Vec<Image<'a>>,
}

impl<'a> Container<'a> {
    /// Whether a file that starts with these bytes, at least eight, is of a kind that can hold GPU code.
    pub fn may_start_with(start: &[u8]) -> bool {
        [elf::MAGIC, &fatbin::MAGIC, archive::MAGIC, pe::MAGIC].iter().any(|magic| start.starts_with(magic))
    }

    /// Reads the directory of a file of any kind. A wheel's members are decompressed into `unpacked`.
    pub fn open(file: &'a [u8], unpacked: &'a Unpacked) -> Result<Self> {
        if !file.starts_with(wheel::MAGIC) {
            return Self::parse(file);
        }
        let members = unpacked.members(file)?.iter().map(|it| (it.index, Cow::from(&it.name), &it.data[..]));
        Self::of_members(ContainerKind::Wheel, file, members)
    }

    /// Reads the directory of a file other than a wheel. Images are neither decompressed nor parsed.
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        let (kind, modules) = if file.starts_with(&fatbin::MAGIC) {
            (ContainerKind::Fatbin, fatbin::read(file, 0)?)
        } else if file.starts_with(pe::MAGIC) {
            (ContainerKind::Windows, pe::modules(file)?)
        } else if file.starts_with(archive::MAGIC) {
            let members = archive::members(file)?.into_iter().enumerate();
            return Self::of_members(
                ContainerKind::Archive,
                file,
                members.map(|(index, it)| (index, it.name, it.data)),
            );
        } else if file.starts_with(archive::THIN_MAGIC) {
            return Err(Error::Unsupported("a thin archive, which only names its objects,".into()));
        } else {
            elf_modules(file)?
        };
        Self { kind, modules, file, members: Vec::new() }.checked()
    }

    /// Reads one of many files, most of which have nothing to do with GPUs. Only one with a trace of a fatbin in it
    /// can be an error.
    pub fn find(file: &'a [u8]) -> Result<Option<Self>> {
        match Self::parse(file) {
            Ok(container) => Ok(Some(container)),
            Err(Error::NoDeviceCode | Error::Foreign) => Ok(None),
            Err(error @ Error::TooLarge(_)) => Err(error),
            Err(error) => memchr::memmem::find(file, &fatbin::MAGIC).map_or(Ok(None), |_| Err(error)),
        }
    }

    fn of_members(
        kind: ContainerKind,
        file: &'a [u8],
        members: impl Iterator<Item = (usize, Cow<'a, str>, &'a [u8])>,
    ) -> Result<Self> {
        let mut whole = Self { kind, modules: Vec::new(), file, members: Vec::new() };
        for (index, name, data) in members {
            if kind == ContainerKind::Archive && data.starts_with(archive::MAGIC) {
                return Err(Error::TooLarge(Limit::Nesting));
            }
            let Some(container) = Self::find(data).map_err(|error| error.in_member(&name))? else { continue };
            let name = Arc::<str>::from(name);
            for run in container.modules.chunk_by(|one, next| one.member == next.member) {
                let path = run[0].member.as_ref().map_or_else(|| name.clone(), |it| format!("{name}({it})").into());
                whole.modules.extend(run.iter().map(|it| Module { member: Some(path.clone()), ..it.clone() }));
            }
            limit::check_count(whole.modules.len())?;
            whole.members.push(Member { index, name, container });
        }
        whole.checked()
    }

    fn checked(self) -> Result<Self> {
        let images = || self.modules.iter().flat_map(|module| &module.images);
        limit::check_count(self.modules.len() + images().count())?;
        // An image that is too large by itself is never decompressed.
        let sizes = images().filter(|image| image.compression != Compression::None).map(|image| image.size);
        limit::check_expansion(self.file, sizes.filter(|&size| size <= MAX_IMAGE_SIZE).sum(), MAX_IMAGE_SIZE)?;
        if self.modules.is_empty() { Err(Error::NoDeviceCode) } else { Ok(self) }
    }
}

fn elf_modules(file: &[u8]) -> Result<(ContainerKind, Vec<Module<'_>>)> {
    let header = elf::header(file)?;
    if header.e_machine == EM_CUDA {
        let (arch, size, compression) = (cubin::arch_of(&header)?, file.len() as u64, Compression::None);
        let images = vec![Image { kind: ImageKind::Cubin, arch, compression, header: &[], stored: file, size }];
        let module = Module { member: None, offset: 0, stored: file, relocatable: header.e_type == ET_REL, images };
        return Ok((ContainerKind::Cubin, vec![module]));
    }
    let elf = Elf::parse(file)?;
    let kind = match header.e_type {
        ET_REL => ContainerKind::Object,
        ET_EXEC => ContainerKind::Executable,
        // A position-independent executable has a library's type, but names its loader.
        _ if elf.named(".interp").next().is_some() => ContainerKind::Executable,
        _ => ContainerKind::Library,
    };
    let sections = |name| elf.named(name).map(|(_, it)| Ok((elf.contents(it)?, it.header.sh_offset))).collect();
    Ok((kind, host_modules(sections(FATBINS), || sections(UNLINKED_FATBINS))?))
}

/// The contents of some sections, each with its offset in the file.
pub(crate) type Sections<'a> = Result<Vec<(&'a [u8], u64)>>;

/// A linked file may keep the inputs of device linking beside the result. They are the same kernels again, so they
/// count only where there is nothing else.
pub(crate) fn host_modules<'a>(linked: Sections<'a>, unlinked: impl Fn() -> Sections<'a>) -> Result<Vec<Module<'a>>> {
    let read = |sections: Sections<'a>, relocatable| {
        let mut modules = Vec::new();
        for (contents, offset) in sections? {
            modules.extend(fatbin::read(contents, offset)?.into_iter().map(|module| Module { relocatable, ..module }));
            limit::check_count(modules.len())?;
        }
        Ok(modules)
    };
    read(linked, false).and_then(|modules| if modules.is_empty() { read(unlinked(), true) } else { Ok(modules) })
}

impl<'a> Module<'a> {
    /// The images of machine code.
    pub fn cubins(&self) -> impl Iterator<Item = &Image<'a>> {
        self.images.iter().filter(|image| image.kind == ImageKind::Cubin)
    }
}

impl fmt::Display for ContainerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cubin => "cubin",
            Self::Fatbin => "fatbin",
            Self::Library => "library",
            Self::Executable => "executable",
            Self::Object => "object",
            Self::Archive => "archive",
            Self::Wheel => "wheel",
            Self::Windows => "Windows binary",
        })
    }
}
