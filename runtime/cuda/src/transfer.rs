//! Reads a copy or a fill from the arguments of the calls that make one.

use recubin_attach::Call;

use crate::code::{Code, Result, require};

/// A copy or a fill of a box of bytes.
#[derive(Clone, Debug)]
pub struct Transfer {
    /// What is written.
    pub to: Area,
    /// With what.
    pub from: Source,
    /// The bytes in a row, the rows in a plane, and the planes.
    pub size: [u64; 3],
}

/// What a [`Transfer`] writes.
#[derive(Clone, Debug)]
pub enum Source {
    /// What is there.
    Area(Area),
    /// These bytes, over and over.
    Pattern(Vec<u8>),
}

/// One side of a [`Transfer`].
#[derive(Clone, Copy, Debug)]
pub struct Area {
    /// Its first byte.
    pub address: u64,
    /// The distances from row to row, and from plane to plane.
    pub pitches: [u64; 2],
    /// Whether the call says that it is on the device. Otherwise its address tells.
    pub is_device: bool,
    /// If the address is the handle of an array: the place in it, and whether a row is counted in texels.
    pub in_array: Option<([u64; 3], bool)>,
}

impl Area {
    fn linear(address: u64, is_device: bool) -> Self {
        Self { address, pitches: [0; 2], is_device, in_array: None }
    }

    fn array(handle: u64, place: [u64; 3], counts_texels: bool) -> Self {
        Self { in_array: Some((place, counts_texels)), ..Self::linear(handle, true) }
    }

    /// The part of a box from `[x, y, z]` on.
    pub(crate) fn within(address: u64, pitch: u64, height: u64, [x, y, z]: [u64; 3], is_device: bool) -> Self {
        let area = Self { address, pitches: [pitch, pitch.wrapping_mul(height)], is_device, in_array: None };
        Self { address: area.row(y, z).wrapping_add(x), ..area }
    }

    fn row(&self, y: u64, z: u64) -> u64 {
        self.address.wrapping_add(y.wrapping_mul(self.pitches[0])).wrapping_add(z.wrapping_mul(self.pitches[1]))
    }
}

impl Transfer {
    pub(crate) fn linear(to: Area, from: Area, size: u64) -> Self {
        Self { to, from: Source::Area(from), size: [size, 1, 1] }
    }

    /// How many bytes it writes.
    pub fn bytes(&self) -> u64 {
        self.size.into_iter().fold(1, u64::saturating_mul)
    }

    /// What it reads, unless it is a fill.
    pub fn source(&self) -> Option<&Area> {
        if let Source::Area(area) = &self.from { Some(area) } else { None }
    }

    /// Where each row starts that is written, and the one that is read for it.
    pub fn rows(&self) -> impl Iterator<Item = (u64, Option<u64>)> {
        let [_, height, depth] = if self.bytes() == 0 { [0; 3] } else { self.size };
        let row = move |y, z| (self.to.row(y, z), self.source().map(|area| area.row(y, z)));
        (0..depth).flat_map(move |z| (0..height).map(move |y| row(y, z)))
    }

    /// Whether rows overlap, which no call allows.
    pub(crate) fn has_bad_pitch(&self) -> bool {
        let [width, height, depth] = self.size;
        let is_bad = |area: &Area| height > 1 && area.pitches[0] < width || depth > 1 && area.pitches[1] < width;
        is_bad(&self.to) || self.source().is_some_and(is_bad)
    }
}

pub type Reader = fn(&Call<'_>) -> Result<Transfer>;

/// The calls that copy or fill. Those that are asynchronous take a stream after the same arguments.
pub const CALLS: &[(&str, Reader)] = &[
    ("cuMemcpy cuMemcpyAsync", |call| Ok(copy(call.first(), [false, false]))),
    ("cuMemcpyHtoD_v2 cuMemcpyHtoDAsync_v2", |call| Ok(copy(call.first(), [true, false]))),
    ("cuMemcpyDtoH_v2 cuMemcpyDtoHAsync_v2", |call| Ok(copy(call.first(), [false, true]))),
    ("cuMemcpyDtoD_v2 cuMemcpyDtoDAsync_v2", |call| Ok(copy(call.first(), [true, true]))),
    ("cuMemcpyPeer cuMemcpyPeerAsync cudaMemcpyPeer cudaMemcpyPeerAsync", |call| {
        let [to, _, from, _, size] = call.first();
        Ok(copy([to, from, size], [true, true]))
    }),
    ("cudaMemcpy cudaMemcpyAsync", |call| Ok(copy(call.first(), sides(call.arguments[3])?))),
    ("cudaMemcpy2D cudaMemcpy2DAsync", |call| {
        let [to, to_pitch, from, from_pitch, width, height, kind] = call.first();
        let [writes, reads] = sides(kind)?;
        let from = Source::Area(Area::within(from, from_pitch, height, [0; 3], reads));
        Ok(Transfer { to: Area::within(to, to_pitch, height, [0; 3], writes), from, size: [width, height, 1] })
    }),
    ("cudaMemcpy2DToArray cudaMemcpy2DToArrayAsync", |call| {
        let [array, x, y, from, pitch, width, height, kind] = call.first();
        let from = Source::Area(Area::within(from, pitch, height, [0; 3], sides(kind)?[1]));
        Ok(Transfer { to: Area::array(array, [x, y, 0], false), from, size: [width, height, 1] })
    }),
    ("cudaMemcpy2DFromArray cudaMemcpy2DFromArrayAsync", |call| {
        let [to, pitch, array, x, y, width, height, kind] = call.first();
        let to = Area::within(to, pitch, height, [0; 3], sides(kind)?[0]);
        Ok(Transfer { to, from: Source::Area(Area::array(array, [x, y, 0], false)), size: [width, height, 1] })
    }),
    ("cuMemcpy2D_v2 cuMemcpy2DUnaligned_v2 cuMemcpy2DAsync_v2", |call| {
        let words: [u64; 16] = call.memory.words(call.arguments[0])?;
        let side = |it: &[u64]| driver_side([it[0], it[1], 0], [it[2], it[3], it[4], it[5]], it[6], 0);
        Ok(Transfer { to: side(&words[7..])?, from: Source::Area(side(&words)?), size: [words[14], words[15], 1] })
    }),
    ("cuMemcpy3D_v2 cuMemcpy3DAsync_v2", |call| {
        let words: [u64; 25] = call.memory.words(call.arguments[0])?;
        let side = |it: &[u64]| driver_side([it[0], it[1], it[2]], [it[4], it[5], it[6], it[7]], it[9], it[10]);
        let size = [words[22], words[23], words[24]];
        Ok(Transfer { to: side(&words[11..])?, from: Source::Area(side(&words)?), size })
    }),
    ("cudaMemcpy3D cudaMemcpy3DAsync", |call| {
        let words: [u64; 20] = call.memory.words(call.arguments[0])?;
        let [writes, reads] = sides(words[19])?;
        let side = |it: &[u64], is_device| match it[0] {
            0 => Area::within(it[4], it[5], it[7], [it[1], it[2], it[3]], is_device),
            array => Area::array(array, [it[1], it[2], it[3]], true),
        };
        let size = [words[16], words[17], words[18]];
        Ok(Transfer { to: side(&words[8..], writes), from: Source::Area(side(&words, reads)), size })
    }),
    ("cuMemsetD8_v2 cuMemsetD8Async cudaMemset cudaMemsetAsync", |call| fill_row(call, 1)),
    ("cuMemsetD16_v2 cuMemsetD16Async", |call| fill_row(call, 2)),
    ("cuMemsetD32_v2 cuMemsetD32Async", |call| fill_row(call, 4)),
    ("cuMemsetD2D8_v2 cuMemsetD2D8Async cudaMemset2D cudaMemset2DAsync", |call| fill(call.first(), 1)),
    ("cuMemsetD2D16_v2 cuMemsetD2D16Async", |call| fill(call.first(), 2)),
    ("cuMemsetD2D32_v2 cuMemsetD2D32Async", |call| fill(call.first(), 4)),
];

fn copy([to, from, size]: [u64; 3], [writes, reads]: [bool; 2]) -> Transfer {
    Transfer::linear(Area::linear(to, writes), Area::linear(from, reads), size)
}

/// Whether a `cudaMemcpyKind` says that the destination is on the device, and the source.
fn sides(kind: u64) -> Result<[bool; 2]> {
    const DEFAULT: u32 = 4;
    require(kind as u32 <= DEFAULT, Code::INVALID_DIRECTION).map(|()| [kind & 1 != 0, kind & 2 != 0])
}

fn driver_side(place: [u64; 3], [kind, host, device, array]: [u64; 4], pitch: u64, height: u64) -> Result<Area> {
    const HOST: u32 = 1;
    const DEVICE: u32 = 2;
    const ARRAY: u32 = 3;
    const UNIFIED: u32 = 4;
    match kind as u32 {
        HOST => Ok(Area::within(host, pitch, height, place, false)),
        kind @ (DEVICE | UNIFIED) => Ok(Area::within(device, pitch, height, place, kind == DEVICE)),
        ARRAY => Ok(Area::array(array, place, false)),
        _ => Err(Code::INVALID_VALUE),
    }
}

fn fill_row(call: &Call<'_>, element: u64) -> Result<Transfer> {
    let [to, value, count] = call.first();
    fill([to, 0, value, count, 1], element)
}

fn fill([to, pitch, value, width, height]: [u64; 5], element: u64) -> Result<Transfer> {
    require((to | pitch) % element == 0, Code::INVALID_VALUE)?;
    let from = Source::Pattern(value.to_le_bytes()[..element as usize].to_vec());
    let size = [width.saturating_mul(element), height, 1];
    Ok(Transfer { to: Area::within(to, pitch, height, [0; 3], true), from, size })
}

/// A copy between a variable and the memory that the runtime's `kind` describes.
pub fn with_variable(variable: u64, other: u64, size: u64, kind: u64, writes: bool) -> Result<Transfer> {
    let [to, from] = sides(kind)?;
    require(if writes { to } else { from } || kind as u32 == 4, Code::INVALID_DIRECTION)?;
    Ok(if writes { copy([variable, other, size], [true, from]) } else { copy([other, variable, size], [to, true]) })
}
