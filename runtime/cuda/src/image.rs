//! Copies a module's image out of the program. CUDA is given no size, so that comes from the image's own headers.

use std::io;

use goblin::elf::Elf;
use goblin::elf::header::{ELFMAG, header64::SIZEOF_EHDR};
use recubin_attach::Memory;
use recubin_binary::{MAX_IMAGE_SIZE, fatbin};

/// How the three words start that a compiler puts before a fatbin. The second is the fatbin's address.
const WRAPPER_MAGIC: u32 = 0x4662_43b1;

/// The wrapper at an address, if that is what is there.
pub fn wrapper(memory: &Memory, address: u64) -> io::Result<Option<[u64; 3]>> {
    (memory.int(address)? == WRAPPER_MAGIC).then(|| memory.words(address)).transpose()
}

/// Where the image starts that a pointer stands for.
pub fn start(memory: &Memory, address: u64) -> io::Result<u64> {
    Ok(wrapper(memory, address)?.map_or(address, |[_, fatbin, _]| fatbin))
}

/// The fatbin, cubin or PTX at an address, or behind the wrapper there.
pub fn read(memory: &Memory, address: u64) -> io::Result<Vec<u8>> {
    let address = start(memory, address)?;
    let size = match &memory.int(address)?.to_le_bytes() {
        &fatbin::MAGIC => memory.words(address).map(|[first, size]| size.saturating_add(first >> 48))?,
        ELFMAG => cubin_size(memory, address)?,
        _ => return memory.string(address),
    };
    if size > 4 * MAX_IMAGE_SIZE {
        return Err(io::Error::other("an image is over 4 GiB"));
    }
    memory.read(address, size)
}

/// Where a cubin ends. NVIDIA's tools put its two tables after all its sections.
fn cubin_size(memory: &Memory, address: u64) -> io::Result<u64> {
    let header = Elf::parse_header(&memory.read(address, SIZEOF_EHDR as u64)?).map_err(io::Error::other)?;
    let sections = match header.e_shnum {
        // A count too large for the header is the size of section 0.
        0 => memory.words::<5>(address.wrapping_add(header.e_shoff))?[4],
        count => count.into(),
    };
    let end = |start: u64, count: u64, each: u16| start.saturating_add(count.saturating_mul(each.into()));
    let segments = end(header.e_phoff, header.e_phnum.into(), header.e_phentsize);
    Ok(segments.max(end(header.e_shoff, sections, header.e_shentsize)))
}

/// The file that the program names, which may be relative to its own working directory.
pub fn read_file(memory: &Memory, process: u32, name: u64) -> io::Result<Vec<u8>> {
    use std::os::unix::ffi::OsStringExt;
    let name = std::ffi::OsString::from_vec(memory.string(name)?);
    std::fs::read(std::path::Path::new(&format!("/proc/{process}/cwd")).join(name))
}
