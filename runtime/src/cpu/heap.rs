//! What a kernel's `malloc` hands out.

use std::collections::{BTreeMap, HashMap};

/// The driver's default.
pub const HEAP_SIZE: u64 = 8 << 20;
const ALIGNMENT: u64 = 16;

/// Sizes by address. Free neighbours are joined.
#[derive(Default)]
pub struct Heap {
    free: BTreeMap<u64, u64>,
    used: HashMap<u64, u64>,
}

impl Heap {
    /// A heap in the [`HEAP_SIZE`] bytes at `start`.
    pub fn new(start: u64) -> Self {
        Self { free: [(start, HEAP_SIZE)].into(), used: HashMap::new() }
    }

    pub fn allocate(&mut self, size: u64) -> Option<u64> {
        let size = size.max(1).checked_next_multiple_of(ALIGNMENT)?;
        let (&start, &room) = self.free.iter().find(|&(_, &room)| room >= size)?;
        self.free.remove(&start);
        self.free.extend((room > size).then_some((start + size, room - size)));
        self.used.insert(start, size);
        Some(start)
    }

    /// Fails for an address that is not allocated.
    pub fn free(&mut self, address: u64) -> Option<()> {
        let end = address + self.used.remove(&address)?;
        let end = end + self.free.remove(&end).unwrap_or(0);
        let before = self.free.range(..address).next_back().filter(|&(start, size)| start + size == address);
        let start = before.map_or(address, |(&start, _)| start);
        self.free.insert(start, end - start);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_neighbours_make_room_for_the_whole() {
        let mut heap = Heap::new(256);
        let parts = [1, 17, HEAP_SIZE - 48].map(|size| heap.allocate(size).unwrap());
        assert_eq!((parts, heap.allocate(1), heap.allocate(u64::MAX)), ([256, 272, 304], None, None));
        assert_eq!([0, 2, 1, 1].map(|part| heap.free(parts[part]).is_some()), [true, true, true, false]);
        assert_eq!(heap.allocate(HEAP_SIZE), Some(256));
    }
}
