//! A module's variables, as the IR describes them.

use recubin_binary::{self as binary, Cubin, RelocationKind, Target};
use recubin_ir::{ImageKind, Relocation, Space, Variable};

use crate::Error;
use crate::link::Import;

/// The bank of `__constant__` variables.
pub const VARIABLE_BANK: u8 = 3;

/// The variables of `cubin`, in the same order.
pub fn variables(cubin: &Cubin) -> Result<Vec<Variable>, Error> {
    cubin.variables.iter().map(|variable| raise_one(cubin, variable)).collect()
}

fn raise_one(cubin: &Cubin, variable: &binary::Variable) -> Result<Variable, Error> {
    let space = match variable.space {
        binary::Space::Global | binary::Space::Texture | binary::Space::Surface => Space::Global,
        binary::Space::Constant(VARIABLE_BANK) => Space::Constant,
        binary::Space::Constant(_) => return Err(Error::Bank(variable.name.clone())),
    };
    let mut bytes = variable.initializer.clone().unwrap_or_default();
    let mut relocations = Vec::new();
    for relocation in &variable.relocations {
        let unportable = || Error::Initializer { variable: variable.name.clone(), symbol: relocation.symbol.clone() };
        match data_relocation(cubin, relocation, &bytes).ok_or_else(unportable)? {
            Address::Variable(relocation) => relocations.push(relocation),
            Address::Function(number) => {
                bytes[relocation.offset as usize..][..8].copy_from_slice(&u64::from(number).to_le_bytes());
            }
        }
    }
    let (name, managed) = (variable.name.clone(), variable.managed);
    let image = match variable.space {
        binary::Space::Texture => Some(ImageKind::Texture),
        binary::Space::Surface => Some(ImageKind::Surface),
        _ => None,
    };
    // As in clang's IR, a reference is a variable with room for a handle.
    let (size, alignment) = if image.is_some() { (8, 8) } else { (variable.size, variable.align) };
    Ok(Variable { name, space, size, alignment, relocations, bytes, managed, image })
}

/// What the loader writes.
pub enum Address {
    /// The generic address of a variable.
    Variable(Relocation),
    /// The number that stands for a function.
    Function(u32),
}

/// What a relocation of eight of `bytes` comes to in a port.
pub fn data_relocation(cubin: &Cubin, relocation: &binary::Relocation, bytes: &[u8]) -> Option<Address> {
    let in_place = i64::from_le_bytes(*bytes.get(usize::try_from(relocation.offset).ok()?..)?.first_chunk()?);
    let Target::Variable(index) = relocation.target else {
        return Import::of(cubin, relocation, in_place).map(|import| Address::Function(import.address()));
    };
    let is_generic = match relocation.kind() {
        RelocationKind::Generic64 => true,
        RelocationKind::Address64 => cubin.variables.get(index)?.space == binary::Space::Global,
        _ => false,
    };
    let addend = relocation.addend.unwrap_or(in_place);
    is_generic.then_some(Address::Variable(Relocation { offset: relocation.offset, variable: index as u32, addend }))
}
