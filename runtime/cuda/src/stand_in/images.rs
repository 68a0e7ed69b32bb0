//! Arrays, and texture and surface objects. An array is a buffer without padding, and its handle is its address.

use std::collections::HashMap;

use recubin_runtime::{Addressing, ChannelKind, Image, TexelFormat};

use super::{Calls, Needs::*, Request};
use crate::code::{Code, Result, require};
use crate::{Area, BufferKind, Source, Transfer};

/// The flag of a cube map, among an array's.
const CUBE: u64 = 4;

/// By handle.
pub type Arrays = HashMap<u64, Image>;

pub const CALLS: Calls = &[
    ("cudaCreateChannelDesc", Nothing, |r| {
        // The first argument is the place for the result.
        r.result = Some(r.word(0));
        r.put(0, [1, 2, 3, 4, 5].map(|argument| r.int(argument).to_le_bytes()).as_flattened())
    }),
    ("cuArrayCreate_v2", Context, |r| {
        let [width, height, format] = r.call.memory.words(r.word(1))?;
        r.create_array([width, height, 0], driver_format(format)?, 0)
    }),
    ("cuArray3DCreate_v2", Context, |r| {
        let [width, height, depth, format, flags] = r.call.memory.words(r.word(1))?;
        r.create_array([width, height, depth], driver_format(format)?, flags)
    }),
    ("cudaMallocArray", Context, |r| {
        r.create_array([r.word(2), r.word(3), 0], r.runtime_format(r.word(1))?, r.word(4))
    }),
    // The extent is too large for registers, so it is on the stack.
    ("cudaMalloc3DArray", Context, |r| {
        r.create_array([r.word(6), r.word(7), r.word(8)], r.runtime_format(r.word(1))?, r.word(2))
    }),
    ("cuArrayDestroy cudaFreeArray", Idle, |r| {
        require(r.word(0) == 0 || r.state.arrays.remove(&r.word(0)).is_some(), Code::INVALID_HANDLE)?;
        r.free(false)
    }),
    ("cuTexObjectCreate cudaCreateTextureObject cudaCreateTextureObject_v2", Context, |r| {
        require(r.word(3) == 0, Code::NOT_SUPPORTED)?;
        r.create_object(r.sampled(r.resource()?)?)
    }),
    ("cuSurfObjectCreate cudaCreateSurfaceObject", Context, |r| r.create_object(r.resource()?)),
    ("cuTexObjectDestroy cuSurfObjectDestroy cudaDestroyTextureObject cudaDestroySurfaceObject", Context, |r| {
        if r.word(0) == 0 { Ok(()) } else { Ok(r.state.cpu.destroy_image(r.word(0))?) }
    }),
];

/// A `CUarray_format`, with the number of channels in the upper half.
fn driver_format(word: u64) -> Result<TexelFormat> {
    let (kind, bytes) = match word as u32 {
        code @ 0x1..=0x3 => (ChannelKind::Unsigned, 1 << (code - 0x1)),
        code @ 0x8..=0xa => (ChannelKind::Signed, 1 << (code - 0x8)),
        0x10 => (ChannelKind::Float, 2),
        0x20 => (ChannelKind::Float, 4),
        _ => return Err(Code::NOT_SUPPORTED),
    };
    require([1, 2, 4].contains(&(word >> 32)), Code::INVALID_VALUE)?;
    Ok(TexelFormat { channels: (word >> 32) as u8, bytes, kind })
}

/// An axis of no length is one that the image lacks.
fn image(address: u64, size: [u64; 3], format: TexelFormat) -> Result<Image> {
    require(size[0] > 0 && size.iter().all(|&length| length <= u32::MAX.into()), Code::INVALID_VALUE)?;
    Ok(Image::new(address, size.map(|length| length.max(1) as u32), format))
}

impl Request<'_> {
    fn ints<const N: usize>(&self, address: u64) -> Result<[u32; N]> {
        let mut ints = [[0; 4]; N];
        self.call.memory.read_into(address, ints.as_flattened_mut())?;
        Ok(ints.map(u32::from_le_bytes))
    }

    /// The `cudaChannelFormatDesc` at an address.
    fn runtime_format(&self, address: u64) -> Result<TexelFormat> {
        let [bits @ .., kind] = self.ints::<5>(address)?;
        let kinds = [ChannelKind::Signed, ChannelKind::Unsigned, ChannelKind::Float];
        let channels = bits.iter().take_while(|&&each| each == bits[0]).count();
        require([8, 16, 32].contains(&bits[0]) && bits[channels..].iter().all(|&rest| rest == 0), Code::INVALID_VALUE)?;
        let kind = *kinds.get(kind as usize).ok_or(Code::NOT_SUPPORTED)?;
        Ok(TexelFormat { channels: channels as u8, bytes: bits[0] as u8 / 8, kind })
    }

    fn create_array(&mut self, size: [u64; 3], format: TexelFormat, flags: u64) -> Result {
        require(flags & CUBE == 0, Code::NOT_SUPPORTED)?;
        let image = image(0, size, format)?;
        self.allocate(
            image.size.into_iter().map(u64::from).fold(format.size(), u64::saturating_mul),
            BufferKind::Device,
        )?;
        let [address] = self.call.memory.words(self.word(0))?;
        self.state.arrays.insert(address, Image { address, ..image });
        Ok(())
    }

    /// What the second argument describes. The runtime's format takes two words more than the driver's.
    fn resource(&self) -> Result<Image> {
        let [kind, address, format, rest @ ..] = self.call.memory.words::<8>(self.word(1))?;
        let format = || if self.is_runtime() { self.runtime_format(self.word(1) + 16) } else { driver_format(format) };
        match (kind as u32, &rest[if self.is_runtime() { 2 } else { 0 }..]) {
            (0, _) => self.state.arrays.get(&address).copied().ok_or(Code::INVALID_HANDLE),
            (2, &[bytes, ..]) => image(address, [bytes / format()?.size(), 0, 0], format()?),
            (3, &[width, height, pitch, ..]) => Ok(Image { pitch, ..image(address, [width, height, 0], format()?)? }),
            _ => Err(Code::NOT_SUPPORTED),
        }
    }

    /// An image as the third argument says that it is read.
    fn sampled(&self, mut image: Image) -> Result<Image> {
        let [x, y, z, filter, mode, rest @ ..] = self.ints::<14>(self.word(2))?;
        let (is_scaled, is_normalized, is_srgb, border) = if self.is_runtime() {
            (mode == 1, rest[5] != 0, rest[0] != 0, 1)
        } else {
            (mode & 1 == 0, mode & 2 != 0, mode & 0x10 != 0, 5)
        };
        require(!is_srgb, Code::NOT_SUPPORTED)?;
        require([x, y, z].iter().all(|&mode| mode < 4), Code::INVALID_VALUE)?;
        let modes = [Addressing::Wrap, Addressing::Clamp, Addressing::Mirror, Addressing::Border];
        image.format.kind = match image.format.kind {
            ChannelKind::Unsigned if is_scaled && image.format.bytes < 4 => ChannelKind::Fraction,
            ChannelKind::Signed if is_scaled && image.format.bytes < 4 => ChannelKind::SignedFraction,
            kind => kind,
        };
        let (addressing, border) =
            ([x, y, z].map(|mode| modes[mode as usize]), std::array::from_fn(|channel| rest[border + channel]));
        Ok(Image { addressing, border, is_linear: filter == 1, is_normalized, ..image })
    }

    fn create_object(&mut self, image: Image) -> Result {
        let handle = self.state.cpu.create_image(image)?;
        self.put_word(0, handle)
    }

    /// The same transfer, with each array as the buffer that it is.
    pub fn without_arrays(&self, transfer: &Transfer) -> Result<Transfer> {
        let mut size = transfer.size;
        let mut plain = |area: &Area| {
            let Some(([x, y, z], counts_texels)) = area.in_array else { return Ok::<_, Code>(*area) };
            let array = self.state.arrays.get(&area.address).ok_or(Code::INVALID_HANDLE)?;
            let unit = if counts_texels { array.format.size() } else { 1 };
            size[0] = transfer.size[0].saturating_mul(unit);
            require(x.saturating_mul(unit).saturating_add(size[0]) <= array.pitch, Code::INVALID_VALUE)?;
            Ok(Area::within(array.address, array.pitch, array.size[1].into(), [x * unit, y, z], true))
        };
        let from = transfer.source().map_or(Ok(transfer.from.clone()), |area| plain(area).map(Source::Area))?;
        Ok(Transfer { to: plain(&transfer.to)?, from, size })
    }
}
