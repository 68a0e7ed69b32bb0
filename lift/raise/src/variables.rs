//! A module's variables, as the IR describes them.

use recubin_binary::{self as binary, Cubin, RelocationKind, Target};
use recubin_ir::{Relocation, Space, Variable};

use crate::Error;

/// The bank of `__constant__` variables.
pub const VARIABLE_BANK: u8 = 3;

/// The variables of `cubin`, in the same order.
pub fn variables(cubin: &Cubin) -> Result<Vec<Variable>, Error> {
    cubin.variables.iter().map(|variable| raise_one(cubin, variable)).collect()
}

fn raise_one(cubin: &Cubin, variable: &binary::Variable) -> Result<Variable, Error> {
    let space = match variable.space {
        binary::Space::Global => Space::Global,
        binary::Space::Constant(VARIABLE_BANK) => Space::Constant,
        binary::Space::Constant(_) => return Err(Error::Bank(variable.name.clone())),
    };
    let bytes = variable.initializer.clone().unwrap_or_default();
    let relocations = variable.relocations.iter().map(|relocation| {
        data_relocation(cubin, relocation, &bytes)
            .ok_or_else(|| Error::Initializer { variable: variable.name.clone(), symbol: relocation.symbol.clone() })
    });
    Ok(Variable {
        name: variable.name.clone(),
        space,
        size: variable.size,
        alignment: variable.align,
        relocations: relocations.collect::<Result<_, _>>()?,
        bytes,
        managed: variable.managed,
    })
}

/// A relocation of `bytes`, if it writes the generic address of a variable.
pub fn data_relocation(cubin: &Cubin, relocation: &binary::Relocation, bytes: &[u8]) -> Option<Relocation> {
    let Target::Variable(index) = relocation.target else { return None };
    let is_global = cubin.variables.get(index)?.space == binary::Space::Global;
    let in_place = i64::from_le_bytes(*bytes.get(usize::try_from(relocation.offset).ok()?..)?.first_chunk()?);
    let generic = match relocation.kind() {
        RelocationKind::Generic64 => true,
        RelocationKind::Address64 => is_global,
        _ => false,
    };
    let addend = relocation.addend.unwrap_or(in_place);
    generic.then_some(Relocation { offset: relocation.offset, variable: index as u32, addend })
}
