//! Types, and an opcode taken apart into its modifiers.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float,
    BrainFloat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Type {
    pub kind: Kind,
    /// The width of one element.
    pub bits: u32,
    /// Two elements share the register, as in `.f16x2`.
    pub packed: bool,
}

impl Type {
    pub fn from_name(name: &str) -> Option<Self> {
        if name == "pred" {
            return Some(Self { kind: Kind::Predicate, bits: 1, packed: false });
        }
        let element = name.strip_suffix("x2").unwrap_or(name);
        let (kind, bits) = element.split_at(element.find(|c: char| c.is_ascii_digit())?);
        let bits = bits.parse().ok().filter(|bits| [8, 16, 32, 64].contains(bits))?;
        let kind = match kind {
            "b" => Kind::Bits,
            "u" => Kind::Unsigned,
            "s" => Kind::Signed,
            "f" if bits > 8 => Kind::Float,
            "bf" if bits == 16 => Kind::BrainFloat,
            _ => return None,
        };
        let packed = element != name;
        (!packed || bits <= 32).then_some(Self { kind, bits, packed })
    }

    pub fn bytes(self) -> u32 {
        self.bits.div_ceil(8) << u32::from(self.packed)
    }

    pub fn is_float(self) -> bool {
        matches!(self.kind, Kind::Float | Kind::BrainFloat)
    }

    pub fn is_signed(self) -> bool {
        self.kind == Kind::Signed
    }

    pub fn float_bits(self) -> Option<u32> {
        self.is_float().then_some(self.bits)
    }

    pub fn width(self) -> Width {
        Width::new(self.bits, self.is_signed())
    }
}

/// How to read an integer out of a register, whose bits above the integer are arbitrary.
#[derive(Clone, Copy, Debug)]
pub struct Width {
    pub mask: u64,
    /// The sign bit, or zero if there is none.
    sign: u64,
}

impl Width {
    pub fn new(bits: u32, signed: bool) -> Self {
        Self { mask: u64::MAX >> (64 - bits), sign: u64::from(signed) << (bits - 1) }
    }

    /// A key whose unsigned order is the order of the values.
    pub fn key(self, value: u64) -> u64 {
        (value & self.mask) ^ self.sign
    }

    pub fn extend(self, value: u64) -> u64 {
        self.key(value).wrapping_sub(self.sign)
    }

    pub fn value(self, value: u64) -> i128 {
        i128::from(self.key(value)) - i128::from(self.sign)
    }

    pub fn saturate(self, value: i128) -> u64 {
        value.clamp(-i128::from(self.sign), i128::from(self.mask - self.sign)) as u64
    }
}

/// An opcode whose modifiers are taken away as they are understood, so that none is ignored by accident.
#[derive(Clone, Debug)]
pub struct Opcode<'a> {
    pub name: &'a str,
    pub types: Vec<Type>,
    modifiers: Vec<&'a str>,
}

impl<'a> Opcode<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut parts = text.split('.');
        let mut opcode = Self { name: parts.next().unwrap_or_default(), types: Vec::new(), modifiers: Vec::new() };
        for part in parts {
            match Type::from_name(part) {
                Some(ty) => opcode.types.push(ty),
                None => opcode.modifiers.push(part),
            }
        }
        opcode
    }

    /// The last type, which is that of the sources.
    pub fn ty(&self) -> Option<Type> {
        self.types.last().copied()
    }

    /// Takes the first modifier that `meaning` knows.
    pub fn take_with<T>(&mut self, meaning: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (index, value) = self.modifiers.iter().enumerate().find_map(|(index, it)| Some((index, meaning(it)?)))?;
        self.modifiers.remove(index);
        Some(value)
    }

    pub fn take_any(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take_with(|modifier| names.contains(&modifier).then_some(modifier))
    }

    pub fn take(&mut self, name: &str) -> bool {
        self.take_any(&[name]).is_some()
    }

    /// Takes the modifiers that mean nothing to a sequentially consistent machine without caches.
    pub fn ignore(&mut self, ignored: impl Fn(&str) -> bool) {
        self.modifiers.retain(|modifier| !ignored(modifier));
    }

    pub fn is_understood(&self) -> bool {
        self.modifiers.is_empty()
    }
}
