//! The texture unit, after "Texture Fetching" in the CUDA programming guide. An image has one level of detail.

use recubin_llvm::host::abi::{Bounds, ImageOp, Shape};

use crate::{Addressing, ChannelKind, FaultKind, Image, TexelFormat};

/// The hardware keeps eight bits of the weight between two texels.
const WEIGHT_STEPS: f32 = 256.0;

/// The memory that images lie in.
pub trait Texels {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), FaultKind>;
    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), FaultKind>;
}

/// Where a texel is along each axis, unless it is part of the border.
type Place = [Option<u32>; 3];

/// Carries out `op` on the words after the handle, and gives its results.
pub fn access(
    image: &Image,
    op: ImageOp,
    shape: Shape,
    words: &[u32],
    memory: &impl Texels,
) -> Result<[u32; 4], FaultKind> {
    let (layer, rest) = words.split_at(shape.is_layered.into());
    let (coordinates, data) = rest.split_at(shape.dimensions.into());
    let unit = Unit { image, coordinates, layer: layer.first().copied(), memory };
    match op {
        ImageOp::Sample { exact: true, .. } => unit.fetch(),
        ImageOp::Sample { .. } if image.is_linear => unit.filter(),
        ImageOp::Sample { .. } => unit.texel(unit.place(|axis| unit.position(axis).floor() as i64)),
        ImageOp::Gather { channel } => unit.gather(channel.into()),
        ImageOp::Load { bytes, bounds } => {
            let mut raw = [0; 16];
            if let Some(address) = unit.in_surface(bytes, bounds)? {
                memory.read(address, &mut raw[..bytes.into()])?;
            }
            Ok(std::array::from_fn(|index| u32::from_le_bytes(raw.as_chunks().0[index])))
        }
        ImageOp::Store { bytes, bounds } => {
            if let Some(address) = unit.in_surface(bytes, bounds)? {
                let raw: Vec<u8> = data.iter().flat_map(|word| word.to_le_bytes()).take(bytes.into()).collect();
                memory.write(address, &raw)?;
            }
            Ok([0; 4])
        }
    }
}

struct Unit<'a, M> {
    image: &'a Image,
    coordinates: &'a [u32],
    layer: Option<u32>,
    memory: &'a M,
}

impl<M: Texels> Unit<'_, M> {
    /// The coordinate along `axis`, in texels.
    fn position(&self, axis: usize) -> f32 {
        let scale = if self.image.is_normalized { self.image.size[axis] as f32 } else { 1.0 };
        f32::from_bits(self.coordinates[axis]) * scale
    }

    /// The texel that the index along each axis stands for.
    fn place(&self, index: impl Fn(usize) -> i64) -> Place {
        self.place_by(|axis| {
            let (index, size) = (index(axis), i64::from(self.image.size[axis]));
            Some(match self.image.addressing[axis] {
                Addressing::Wrap if self.image.is_normalized => index.rem_euclid(size),
                Addressing::Mirror if self.image.is_normalized => {
                    let folded = index.rem_euclid(2 * size);
                    folded.min(2 * size - 1 - folded)
                }
                // Machine code samples a row as an image of two dimensions, at zero along the second.
                Addressing::Border if axis == 0 || size > 1 => Some(index).filter(|it| (0..size).contains(it))?,
                _ => index.clamp(0, size - 1),
            } as u32)
        })
    }

    fn place_by(&self, along: impl Fn(usize) -> Option<u32>) -> Place {
        let mut place = [Some(0), Some(0), Some(self.layer.unwrap_or(0).min(self.image.size[2] - 1))];
        (0..self.coordinates.len()).for_each(|axis| place[axis] = along(axis));
        place
    }

    fn row(&self, y: u32, z: u32) -> u64 {
        let rows = u64::from(z) * u64::from(self.image.size[1]) + u64::from(y);
        self.image.address.wrapping_add(rows.wrapping_mul(self.image.pitch))
    }

    fn texel(&self, place: Place) -> Result<[u32; 4], FaultKind> {
        let [Some(x), Some(y), Some(z)] = place else { return Ok(self.image.border) };
        let (format, mut raw) = (self.image.format, [0; 16]);
        let raw = &mut raw[..format.size() as usize];
        self.memory.read(self.row(y, z).wrapping_add(u64::from(x) * format.size()), raw)?;
        let mut channels = [0, 0, 0, if format.reads_floats() { 1.0_f32.to_bits() } else { 1 }];
        channels.iter_mut().zip(raw.chunks(format.bytes.into())).for_each(|(word, raw)| *word = channel(format, raw));
        Ok(channels)
    }

    /// At integer coordinates, with zeros outside.
    fn fetch(&self) -> Result<[u32; 4], FaultKind> {
        let place = self.place_by(|axis| Some(self.coordinates[axis]).filter(|&index| index < self.image.size[axis]));
        if place.contains(&None) { Ok([0; 4]) } else { self.texel(place) }
    }

    /// The lower of the two texels to blend along `axis`, and the weight of the upper.
    fn between(&self, axis: usize) -> (i64, f32) {
        let position = self.position(axis) - 0.5;
        let weight = ((position - position.floor()) * WEIGHT_STEPS).round() / WEIGHT_STEPS;
        (position.floor() as i64, if weight.is_nan() { 0.0 } else { weight })
    }

    /// Each bit of `corner` chooses the upper texel along an axis.
    fn corner(&self, corner: usize) -> Result<[u32; 4], FaultKind> {
        self.texel(self.place(|axis| self.between(axis).0.saturating_add((corner >> axis & 1) as i64)))
    }

    fn filter(&self) -> Result<[u32; 4], FaultKind> {
        let (axes, mut sum) = (self.coordinates.len(), [0.0_f64; 4]);
        for corner in 0..1 << axes {
            let share = |axis| [1.0 - self.between(axis).1, self.between(axis).1][corner >> axis & 1];
            let weight = f64::from((0..axes).map(share).product::<f32>());
            if weight != 0.0 {
                let channels = self.corner(corner)?.map(|bits| f64::from(f32::from_bits(bits)));
                sum.iter_mut().zip(channels).for_each(|(sum, channel)| *sum += weight * channel);
            }
        }
        Ok(sum.map(|sum| (sum as f32).to_bits()))
    }

    /// Anticlockwise from the texel at the lower x and the upper y.
    fn gather(&self, channel: usize) -> Result<[u32; 4], FaultKind> {
        let [a, b, c, d] = [0b10, 0b11, 0b01, 0b00].map(|corner| self.corner(corner).map(|texel| texel[channel]));
        Ok([a?, b?, c?, d?])
    }

    /// The address of so many `bytes` of a surface, or nothing if the access is to be ignored.
    fn in_surface(&self, bytes: u8, bounds: Bounds) -> Result<Option<u64>, FaultKind> {
        let (bytes, [width, height, depth]) = (i64::from(bytes), self.image.size.map(i64::from));
        let mut wanted = [0, 0, self.layer.map_or(0, i64::from)];
        wanted.iter_mut().zip(self.coordinates).for_each(|(to, word)| *to = word.cast_signed().into());
        wanted[0] &= -bytes;
        let last = [(width * self.image.format.size() as i64 - bytes) & -bytes, height - 1, depth - 1];
        let nearest @ [x, y, z] = [0, 1, 2].map(|axis| wanted[axis].min(last[axis]).max(0));
        match bounds {
            Bounds::Trap if nearest != wanted => Err(FaultKind::OutsideSurface),
            Bounds::Zero if nearest != wanted => Ok(None),
            _ => Ok(Some(self.row(y as u32, z as u32).wrapping_add(x as u64))),
        }
    }
}

/// The word that a kernel gets for one channel.
fn channel(format: TexelFormat, raw: &[u8]) -> u32 {
    let (bits, above) = (raw.iter().rev().fold(0, |bits, &byte| bits << 8 | u32::from(byte)), 32 - 8 * raw.len());
    let signed = (bits << above).cast_signed() >> above;
    match format.kind {
        ChannelKind::Float if raw.len() == 2 => half::f16::from_bits(bits as u16).to_f32().to_bits(),
        ChannelKind::Unsigned | ChannelKind::Float => bits,
        ChannelKind::Signed => signed.cast_unsigned(),
        ChannelKind::Fraction => (bits as f32 / (u32::MAX >> above) as f32).to_bits(),
        ChannelKind::SignedFraction => (signed as f32 / (i32::MAX >> above) as f32).max(-1.0).to_bits(),
    }
}
