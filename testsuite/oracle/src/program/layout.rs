//! Where variables and parameters lie.
//!
//! A module variable's bytes live in global memory at an address made from its name, so two modules agree on it. The
//! constant bank is a view of those bytes, laid out as ptxas does it: in the order of declaration, each at its own
//! alignment.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::random::hash_text;
use crate::syntax::{Function, Module, Space, Variable};

/// The words and the heap of `runtime.ptx`, which every launch may use.
pub const RUNTIME: Range<u64> = 0x3000_0000_0000..VARIABLES;
const VARIABLES: u64 = 0x4000_0000_0000;
const FUNCTIONS: u64 = 0x6000_0000_0000;
const WINDOWS: u64 = 0x7f00_0000_0000;
/// The words that `grid.sync()` counts in.
pub const GRID_BARRIER: u64 = 0x7d00_8000_0000;
/// Where the bytes of the kernel's parameters live in global memory.
pub const PARAMETERS: u64 = 0x7e00_0000_0000;
const WINDOW_SIZE: u64 = 1 << 24;
const WINDOWED: [Space; 4] = [Space::Shared, Space::Local, Space::Const, Space::Param];

/// The generic address of offset zero in `space`. Both halves are nonzero, so that dropping either one shows.
pub fn window(space: Space) -> u64 {
    WINDOWED.iter().position(|&it| it == space).map_or(0, |index| WINDOWS + (index as u64 + 1) * 0x1_2100_0000)
}

/// The space that a generic address points into, and its offset there.
#[inline]
pub fn resolve(address: u64) -> (Space, u64) {
    let inside = |space| Some((space, address.checked_sub(window(space)).filter(|&offset| offset < WINDOW_SIZE)?));
    if address < WINDOWS { None } else { WINDOWED.into_iter().find_map(inside) }.unwrap_or((Space::Global, address))
}

pub fn function_address(name: &str) -> u64 {
    FUNCTIONS + (hash_text(name) >> 28 << 4)
}

/// Adds `variable` to a region of `size` bytes, and returns its place.
pub fn append(size: &mut u32, variable: &Variable) -> Range<u32> {
    let start = size.checked_next_multiple_of(variable.align).unwrap_or(u32::MAX);
    *size = start.saturating_add(variable.size);
    start..*size
}

/// A `.global` or `.const` variable.
#[derive(Clone, Debug)]
pub struct Resident {
    pub name: String,
    pub address: u64,
    pub size: u32,
    /// As [`Variable::data`], with the addresses filled in.
    pub data: Arc<[u8]>,
}

#[derive(Debug, Default)]
pub struct Layout {
    pub residents: Vec<Resident>,
    /// Each constant's place in the bank, with its address in global memory.
    constants: Vec<(Range<u32>, u64)>,
    constant_size: u32,
    /// The address of each module-level variable in its own space.
    symbols: FxHashMap<String, (Space, u64)>,
    pub parameters: Vec<Range<u32>>,
    pub parameter_size: u32,
    /// The static shared memory.
    pub shared: Range<u32>,
    pub uses_dynamic_shared: bool,
}

impl Layout {
    pub fn new(module: &Module, kernel: &Function) -> Self {
        // From sm_90 the system keeps the first kibibyte of shared memory.
        let reserved = if module.target >= 90 { 0x400 } else { 0 };
        let mut layout = Self { shared: reserved..reserved, ..Self::default() };
        layout.parameters = kernel.parameters.iter().map(|it| append(&mut layout.parameter_size, it)).collect();
        let variables = module.variables.iter().map(|(variable, _)| variable);
        let residents = variables.filter(|variable| variable.space != Space::Shared);
        for variable in residents.clone() {
            let address = layout.place(variable);
            layout.symbols.insert(variable.name.clone(), (variable.space, address));
        }
        for (index, variable) in residents.enumerate().filter(|(_, it)| !it.references.is_empty()) {
            layout.residents[index].data = layout.relocate(variable);
        }
        layout
    }

    /// Gives room to a shared, constant or global variable, and returns its address in its own space.
    pub fn place(&mut self, variable: &Variable) -> u64 {
        if variable.space == Space::Shared {
            return append(&mut self.shared.end, variable).start.into();
        }
        let Variable { name, size, data, .. } = variable.clone();
        let address = VARIABLES + (hash_text(&name) >> 32 << 12);
        self.residents.push(Resident { name, address, size, data });
        if variable.space != Space::Const {
            return address;
        }
        let place = append(&mut self.constant_size, variable);
        self.constants.push((place.clone(), address));
        place.start.into()
    }

    fn relocate(&self, variable: &Variable) -> Arc<[u8]> {
        let mut data = variable.data.to_vec();
        for reference in &variable.references {
            let address = match self.symbols.get(&reference.symbol) {
                Some(&(space, address)) => address + if reference.generic { window(space) } else { 0 },
                None => function_address(&reference.symbol),
            };
            let value = address.wrapping_add(reference.addend) >> reference.shift;
            data[reference.offset..][..reference.size].copy_from_slice(&value.to_le_bytes()[..reference.size]);
        }
        data.into()
    }

    /// The address of a module-level variable. A shared one only takes up room once the kernel uses it.
    pub fn address_of(&mut self, variable: &Variable) -> u64 {
        if let Some(&(_, address)) = self.symbols.get(&variable.name) {
            return address;
        }
        let address = self.place(variable);
        self.symbols.insert(variable.name.clone(), (variable.space, address));
        address
    }

    /// ptxas starts the dynamic shared memory at the next multiple of 16.
    pub fn dynamic_shared(&self) -> u64 {
        u64::from(self.shared.end).next_multiple_of(16)
    }

    /// The global address behind an offset in the constant bank.
    pub fn constant(&self, offset: u32) -> Option<u64> {
        let (place, address) = self.constants.iter().find(|(place, _)| place.contains(&offset))?;
        Some(address + u64::from(offset - place.start))
    }

    /// The variable that holds a global address.
    #[inline]
    pub fn resident(&self, address: u64) -> Option<&Resident> {
        let candidates = if (VARIABLES..FUNCTIONS).contains(&address) { &self.residents[..] } else { &[] };
        candidates.iter().find(|it| address.wrapping_sub(it.address) < it.size.into())
    }

    /// The byte at `address`, if it lies in a variable that has an initial value.
    #[inline]
    pub fn initial_byte(&self, address: u64) -> Option<u8> {
        let resident = self.resident(address).filter(|resident| !resident.data.is_empty())?;
        Some(resident.data.get((address - resident.address) as usize).copied().unwrap_or(0))
    }
}
