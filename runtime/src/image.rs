//! Describes a texture or a surface, as CUDA's resource and texture descriptors do.

/// An array of texels in a buffer of the device, and the way that it is sampled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Image {
    /// The device address of the first texel.
    pub address: u64,
    /// Texels along each axis. Layers lie along the third.
    pub size: [u32; 3],
    /// Bytes from one row to the next.
    pub pitch: u64,
    /// What a texel holds.
    pub format: TexelFormat,
    /// What a coordinate outside stands for, along each axis.
    pub addressing: [Addressing; 3],
    /// Whether neighbouring texels are blended.
    pub is_linear: bool,
    /// Whether coordinates run from 0 to 1.
    pub is_normalized: bool,
    /// The channels that [`Addressing::Border`] gives.
    pub border: [u32; 4],
}

/// The channels of a texel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TexelFormat {
    /// 1, 2 or 4.
    pub channels: u8,
    /// The size of each: 1, 2 or 4.
    pub bytes: u8,
    /// How each is read.
    pub kind: ChannelKind,
}

/// How a channel is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelKind {
    /// As an integer.
    Unsigned,
    /// As an integer with a sign.
    Signed,
    /// As a float from 0 to 1.
    Fraction,
    /// As a float from -1 to 1.
    SignedFraction,
    /// As a float of half or single precision.
    Float,
}

/// What a coordinate outside an image stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addressing {
    /// The image repeats. Like `Mirror` it takes normalized coordinates, and otherwise clamps.
    Wrap,
    /// The nearest texel.
    Clamp,
    /// The image repeats, flipped each time.
    Mirror,
    /// [`Image::border`].
    Border,
}

impl Image {
    /// Rows without padding, sampled at the nearest texel with clamped coordinates.
    pub fn new(address: u64, size: [u32; 3], format: TexelFormat) -> Self {
        let (pitch, addressing) = (u64::from(size[0]) * format.size(), [Addressing::Clamp; 3]);
        Self { address, size, pitch, format, addressing, is_linear: false, is_normalized: false, border: [0; 4] }
    }

    /// Why no GPU takes this description, if none does.
    pub(crate) fn problem(&self) -> Option<&'static str> {
        let TexelFormat { channels, bytes, kind } = self.format;
        let sizes: &[u8] = match kind {
            ChannelKind::Unsigned | ChannelKind::Signed => &[1, 2, 4],
            ChannelKind::Fraction | ChannelKind::SignedFraction => &[1, 2],
            ChannelKind::Float => &[2, 4],
        };
        if ![1, 2, 4].contains(&channels) || !sizes.contains(&bytes) {
            Some("there is no such format of texels")
        } else if self.size.contains(&0) || self.pitch < u64::from(self.size[0]) * self.format.size() {
            Some("it is empty, or its rows overlap")
        } else if self.is_linear && !self.format.reads_floats() {
            Some("integers cannot be filtered")
        } else {
            None
        }
    }
}

impl TexelFormat {
    /// The bytes of a texel.
    pub fn size(self) -> u64 {
        u64::from(self.channels) * u64::from(self.bytes)
    }

    pub(crate) fn reads_floats(self) -> bool {
        !matches!(self.kind, ChannelKind::Unsigned | ChannelKind::Signed)
    }
}
