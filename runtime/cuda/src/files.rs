//! The files that a process has mapped, and the GPU code in them.

use std::path::PathBuf;
use std::{fs, io, ops::Range};

use goblin::elf::{Elf, program_header::PT_LOAD};
use memmap2::Mmap;
use recubin_binary::{Arch, Container, ContainerKind};

/// A part of a file in a process's memory.
pub struct Mapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub is_shared: bool,
    pub inode: u64,
    pub path: PathBuf,
}

pub fn mappings(process: u32) -> io::Result<Vec<Mapping>> {
    let parse = |line: &str| {
        let [range, access, offset, _, inode, path] = line.splitn(6, ' ').collect::<Vec<_>>()[..] else { return None };
        let ((start, end), number) = (range.split_once('-')?, |text| u64::from_str_radix(text, 16).ok());
        let (addresses, is_shared, path) =
            (number(start)?..number(end)?, access.ends_with('s'), path[path.find('/')?..].into());
        Some(Mapping { addresses, offset: number(offset)?, is_shared, inode: inode.parse().ok()?, path })
    };
    Ok(String::from_utf8_lossy(&fs::read(format!("/proc/{process}/maps"))?).lines().filter_map(parse).collect())
}

impl Mapping {
    #[allow(unsafe_code)]
    fn contents(&self) -> Option<Mmap> {
        // Opening a device, such as the GPU's, may have effects.
        let file = self.path.is_file().then(|| fs::File::open(&self.path).ok())??;
        // SAFETY: the program runs from this file, so it counts on the same: that nothing changes it.
        unsafe { Mmap::map(&file) }.ok()
    }

    /// Whether the file is a library with some machine code for the family of this GPU.
    pub fn is_library_for(&self, gpu: Arch) -> bool {
        let Some(contents) = self.contents() else { return false };
        let library = Container::parse(&contents).ok().filter(|file| file.kind == ContainerKind::Library);
        let mut cubins = library.iter().flat_map(|library| &library.modules).flat_map(|module| module.cubins());
        cubins.any(|image| image.arch.sm / 10 == gpu.sm / 10 && image.arch.sm <= gpu.sm)
    }

    /// Where the wrappers of the file's fatbins are, if this is its start and its runtime is older than CUDA 12. Those
    /// runtimes hand the wrappers to the driver through private interfaces.
    pub fn old_wrappers(&self) -> Option<Range<u64>> {
        const NEWER: &[u8] = b"cuLibraryLoadData";
        let contents = (self.offset == 0).then(|| self.contents())??;
        let elf = Elf::parse(&contents).ok()?;
        let section = |name| elf.section_headers.iter().find(|it| elf.shdr_strtab.get_at(it.sh_name) == Some(name));
        let wrappers = section(".nvFatBinSegment")?;
        let shared = elf.libraries.iter().find_map(|name| name.strip_prefix("libcudart")?.split_once(".so."));
        let is_old = match shared.and_then(|(_, version)| version.split('.').next()?.parse::<u32>().ok()) {
            Some(major) => major < 12,
            None => !contents.get(section(".rodata")?.file_range()?)?.windows(NEWER.len()).any(|it| it == NEWER),
        };
        let first = elf.program_headers.iter().find(|segment| segment.p_type == PT_LOAD)?;
        let start = self.addresses.start.wrapping_sub(first.p_vaddr & !0xfff).wrapping_add(wrappers.sh_addr);
        is_old.then_some(start..start.saturating_add(wrappers.sh_size))
    }
}
