//! Textures and surfaces. A *handle* is the word that names one: the lower word of a texture or surface object.

/// What the host binds to a name in the module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageKind {
    Texture,
    Surface,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// One to three.
    pub dimensions: u8,
    /// The number of a layer comes before the coordinates.
    pub is_layered: bool,
}

impl Shape {
    pub fn coordinates(self) -> usize {
        usize::from(self.dimensions) + usize::from(self.is_layered)
    }
}

/// What an access outside a surface does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Bounds {
    Trap,
    Clamp,
    Zero,
}

/// The arguments of each are words: the handle, the coordinates, and then what is named here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ImageOp {
    /// `(level)` if it has one: the four channels at float coordinates, or with `exact` at integer ones.
    Sample { exact: bool, has_level: bool },
    /// One channel of the four texels that would be filtered.
    Gather { channel: u8 },
    /// So many bytes of a surface, whose first coordinate counts bytes: a word for each four, and at least one.
    Load { bytes: u8, bounds: Bounds },
    /// `(words...)`.
    Store { bytes: u8, bounds: Bounds },
}
