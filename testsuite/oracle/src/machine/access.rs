//! Loads and stores in every state space.

use super::memory::{read, write};
use super::{Fault, FaultKind, Fill, Machine, Writer, hashed};
use crate::program::Access;
use crate::program::layout::{PARAMETERS, RUNTIME, resolve};
use crate::syntax::Space;

/// The memory that belongs to the running thread and its block, and who that is.
pub struct Surroundings<'a> {
    pub shared: &'a mut [u8],
    pub local: &'a mut [u8],
    pub block: [u32; 3],
    pub thread: u32,
}

/// Where an access lands.
enum Target<'a> {
    Global(u64),
    ReadOnly(u64),
    OnChip(&'a mut [u8]),
    Nowhere,
}

impl Machine<'_> {
    /// Finds element `index` of an access at `address`.
    #[inline(always)]
    fn locate<'s>(&self, around: &'s mut Surroundings, access: &Access, address: u64, index: usize) -> Target<'s> {
        let size = usize::from(access.size);
        let address = address + (index * size) as u64;
        let (space, offset) = match access.space {
            Space::Global => return Target::Global(address),
            Space::Generic => resolve(address),
            space => (space, address & 0xffff_ffff),
        };
        let layout = &self.program.layout;
        let on_chip = |bytes: &'s mut [u8]| bytes.get_mut(offset as usize..offset as usize + size).map(Target::OnChip);
        match space {
            Space::Global | Space::Generic => Some(Target::Global(address)),
            Space::Shared => on_chip(around.shared).filter(|_| offset >= layout.shared.start.into()),
            Space::Local => on_chip(around.local),
            Space::Const => layout.constant(offset as u32).map(Target::ReadOnly),
            Space::Param => (offset < layout.parameter_size.into()).then_some(Target::ReadOnly(PARAMETERS + offset)),
        }
        .unwrap_or(Target::Nowhere)
    }

    #[inline(always)]
    pub(super) fn load(
        &mut self,
        around: &mut Surroundings,
        (pc, access): (usize, &Access),
        address: u64,
        index: usize,
    ) -> Result<u64, FaultKind> {
        let size = usize::from(access.size);
        match self.locate(around, access, address, index) {
            Target::OnChip(bytes) => Ok(read(bytes)),
            Target::Global(address) | Target::ReadOnly(address) => {
                let line = self.memory.line(address);
                if line.knows(address, size) {
                    return Ok(read(line.at(address, size)));
                }
                if line.known == 0 && self.stray.is_none() && self.is_unmapped(address) {
                    let (kind, line) = (FaultKind::Stray { address }, self.program.origins[pc].line);
                    self.stray = Some(Fault { kind, line, block: around.block, thread: around.thread });
                }
                self.first_load(pc, index, address, size)
            }
            Target::Nowhere if matches!(self.fill, Fill::Nothing) => Err(FaultKind::OutOfRange { address }),
            Target::Nowhere => Ok(self.latitude.junk(address)),
        }
    }

    fn is_unmapped(&self, address: u64) -> bool {
        let layout = &self.program.layout;
        let is_parameter = address.wrapping_sub(PARAMETERS) < layout.parameter_size.into();
        matches!(self.fill, Fill::Hash(_)) && !is_parameter && layout.resident(address).is_none()
    }

    fn first_load(&mut self, pc: usize, index: usize, address: u64, size: usize) -> Result<u64, FaultKind> {
        let layout = &self.program.layout;
        let value = match self.fill {
            _ if layout.initial_byte(address).is_some() => {
                let byte = |offset| u64::from(layout.initial_byte(address + offset).unwrap_or(0)) << (8 * offset);
                (0..size as u64).map(byte).sum()
            }
            Fill::Nothing if RUNTIME.contains(&address) => self.latitude.junk(address),
            Fill::Nothing => return Err(FaultKind::OutOfRange { address }),
            Fill::Hash(seed) => hashed(seed, address),
            Fill::Drawn(draw) => {
                let value = draw(pc, index, address);
                self.drawn.line(address).define(address, size, value);
                value
            }
        };
        let line = self.memory.line(address);
        line.define(address, size, value);
        Ok(read(line.at(address, size)))
    }

    #[inline(always)]
    pub(super) fn store(
        &mut self,
        around: &mut Surroundings,
        (pc, access): (usize, &Access),
        address: u64,
        index: usize,
        value: u64,
    ) -> Result<(), FaultKind> {
        let size = usize::from(access.size);
        match self.locate(around, access, address, index) {
            Target::OnChip(bytes) => write(bytes, value),
            Target::Global(address) => {
                let line = self.memory.line(address);
                if matches!(self.fill, Fill::Nothing) && !line.knows(address, size) && !RUNTIME.contains(&address) {
                    return Err(FaultKind::OutOfRange { address });
                }
                line.store(address, size, value);
                if self.watch.0.wrapping_sub(address) < size as u64 {
                    let line = self.program.origins[pc].line;
                    self.watch.1 = Some(Writer { line, block: around.block, thread: around.thread });
                }
            }
            Target::ReadOnly(_) | Target::Nowhere => return Err(FaultKind::OutOfRange { address }),
        }
        Ok(())
    }
}

/// The address of an access, which must be a multiple of its whole size.
#[inline(always)]
pub fn address_of(access: &Access, registers: &[u64]) -> Result<u64, FaultKind> {
    let address = registers[access.base as usize].wrapping_add(access.offset);
    let size = usize::from(access.size * access.count);
    if address as usize & (size - 1) == 0 { Ok(address) } else { Err(FaultKind::Misaligned { address, size }) }
}
