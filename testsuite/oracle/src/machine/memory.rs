//! Sparse global memory that knows which of its bytes hold a value, and which were stored to.

use rustc_hash::FxHashMap;

pub const LINE: u64 = 64;

/// An aligned run of bytes. Each mask has a bit for each byte.
#[derive(Clone)]
pub struct Line {
    pub address: u64,
    pub bytes: [u8; LINE as usize],
    pub known: u64,
    pub stored: u64,
    /// The first byte of each element that was stored.
    pub starts: u64,
}

/// The mask of `size` bytes at `address`, which do not cross a line.
#[inline]
pub fn span(address: u64, size: usize) -> u64 {
    ((1 << size) - 1) << (address % LINE)
}

/// Reads a little-endian element of 1, 2, 4 or 8 bytes.
#[inline(always)]
pub fn read(bytes: &[u8]) -> u64 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        _ => bytes.try_into().map_or(0, u64::from_le_bytes),
    }
}

/// The inverse of [`read`]. Copies of a constant length need no call.
#[inline(always)]
pub fn write(bytes: &mut [u8], value: u64) {
    match bytes.len() {
        1 => bytes[0] = value as u8,
        2 => bytes.copy_from_slice(&(value as u16).to_le_bytes()),
        4 => bytes.copy_from_slice(&(value as u32).to_le_bytes()),
        _ => bytes.copy_from_slice(&value.to_le_bytes()),
    }
}

impl Line {
    #[inline]
    pub fn knows(&self, address: u64, size: usize) -> bool {
        span(address, size) & !self.known == 0
    }

    #[inline]
    pub fn at(&mut self, address: u64, size: usize) -> &mut [u8] {
        &mut self.bytes[(address % LINE) as usize..][..size]
    }

    /// Gives an element a value that it is taken to have had all along, where its bytes have none yet.
    pub fn define(&mut self, address: u64, size: usize, value: u64) {
        if span(address, size) & self.known == 0 {
            write(self.at(address, size), value);
        } else {
            for (address, byte) in (address..).zip(&value.to_le_bytes()[..size]) {
                if !self.knows(address, 1) {
                    self.at(address, 1)[0] = *byte;
                }
            }
        }
        self.known |= span(address, size);
    }

    #[inline]
    pub fn store(&mut self, address: u64, size: usize, value: u64) {
        write(self.at(address, size), value);
        let span = span(address, size);
        self.known |= span;
        self.stored |= span;
        self.starts = self.starts & !span | 1 << (address % LINE);
    }
}

#[derive(Clone, Default)]
pub struct Memory {
    index: FxHashMap<u64, u32>,
    lines: Vec<Line>,
}

impl Memory {
    pub fn lines(&self) -> &[Line] {
        &self.lines
    }

    pub fn get(&self, address: u64) -> Option<&Line> {
        self.index.get(&(address / LINE)).map(|&index| &self.lines[index as usize])
    }

    /// The line around `address`, which is created if need be.
    #[inline]
    pub fn line(&mut self, address: u64) -> &mut Line {
        let index = *self.index.entry(address / LINE).or_insert_with(|| {
            let address = address / LINE * LINE;
            self.lines.push(Line { address, bytes: [0; LINE as usize], known: 0, stored: 0, starts: 0 });
            self.lines.len() as u32 - 1
        });
        &mut self.lines[index as usize]
    }

    pub fn byte(&self, address: u64) -> Option<u8> {
        self.get(address).filter(|line| line.knows(address, 1)).map(|line| line.bytes[(address % LINE) as usize])
    }

    /// Writes bytes as the host does, which does not count as a store.
    pub fn upload(&mut self, address: u64, bytes: impl IntoIterator<Item = u8>) {
        for (address, byte) in (address..).zip(bytes) {
            let line = self.line(address);
            line.at(address, 1)[0] = byte;
            line.known |= span(address, 1);
        }
    }
}
