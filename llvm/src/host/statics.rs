//! A module's variables as bytes, and the addresses that code gets for them.

use super::abi::SHARED;
use super::api::{Editor, Opcode, Value};
use crate::{Error, Result};

pub const GLOBAL_SPACE: u32 = 1;
pub const SHARED_SPACE: u32 = 3;
pub const CONSTANT_SPACE: u32 = 4;

/// A variable in global or constant memory.
#[derive(Clone, Debug)]
pub struct Static {
    pub name: String,
    /// Code may index from one of these into the next, so they must lie side by side, in order.
    pub is_constant_bank: bool,
    pub size: u64,
    pub alignment: u64,
    /// The parts of its initial value that are not zero, by offset.
    pub bytes: Vec<(u64, Vec<u8>)>,
    /// The addresses in its initial value: the offset, the number of the variable pointed to, and an addend.
    pub addresses: Vec<(u64, usize, u64)>,
}

fn variables(editor: &Editor<'_>) -> Vec<Value> {
    let is_variable =
        |global: &Value| global.ty().address_space() != Some(SHARED_SPACE) && !global.name().starts_with("llvm.");
    editor.globals().into_iter().filter(is_variable).collect()
}

pub fn read(editor: &Editor<'_>) -> Result<Vec<Static>> {
    let globals = variables(editor);
    let read = |global: &Value| {
        let mut variable = Static {
            name: global.name(),
            is_constant_bank: global.ty().address_space() == Some(CONSTANT_SPACE),
            size: editor.size(global.held_type()),
            alignment: global.alignment(),
            bytes: Vec::new(),
            addresses: Vec::new(),
        };
        match global.initializer().and_then(|value| flatten(editor, &globals, value, 0, &mut variable)) {
            Some(()) => Ok(variable),
            None => Err(Error::Rejected(format!("the CPU device cannot give {:?} its initial value", variable.name))),
        }
    };
    globals.iter().map(read).collect()
}

fn flatten(editor: &Editor<'_>, globals: &[Value], constant: Value, at: u64, into: &mut Static) -> Option<()> {
    let (ty, size) = (constant.ty(), editor.stored_size(constant.ty()));
    if constant.is_blank() {
    } else if let Some(data) = constant.data() {
        into.bytes.push((at, data));
    } else if ty.is_pointer() {
        let (mut base, mut addend) = (constant, 0_u64);
        while let Some(opcode @ (Opcode::LLVMAddrSpaceCast | Opcode::LLVMGetElementPtr)) = base.opcode() {
            addend = addend.wrapping_add(if opcode == Opcode::LLVMGetElementPtr { editor.offsets(base).0 } else { 0 });
            base = base.operand(0);
        }
        into.addresses.push((at, globals.iter().position(|&global| global == base)?, addend));
    } else if ty.is_float() || ty.bits().is_some() {
        let integer = if ty.is_float() {
            editor.cast(Opcode::LLVMBitCast, constant, editor.integer(8 * size as u32))
        } else {
            constant
        };
        into.bytes.push((at, integer.constant()?.to_le_bytes()[..size as usize].to_vec()));
    } else {
        return editor
            .members(constant)
            .into_iter()
            .try_for_each(|(offset, member)| flatten(editor, globals, member, at + offset, into));
    }
    Some(())
}

/// Replaces each variable with its address, in the order of [`read`], and deletes the lists that keep symbols alive.
pub fn place(editor: &Editor<'_>, addresses: &[u64]) {
    for (global, &address) in variables(editor).into_iter().zip(addresses) {
        pin(editor, global, address);
    }
    editor
        .globals()
        .into_iter()
        .filter(|list| list.name().starts_with("llvm."))
        .for_each(|list| editor.delete_global(list));
}

/// Lays out the globals that remain, which are shared, and returns where the dynamic part starts.
pub fn place_shared(editor: &Editor<'_>) -> u64 {
    let (fixed, dynamic): (Vec<_>, Vec<_>) = editor.globals().into_iter().partition(|it| it.initializer().is_some());
    let mut end = 0_u64;
    for global in fixed.into_iter().chain(dynamic) {
        let offset = end.next_multiple_of(global.alignment());
        end = offset + editor.size(global.held_type());
        pin(editor, global, SHARED + offset);
    }
    end
}

fn pin(editor: &Editor<'_>, global: Value, address: u64) {
    global.replace_uses(editor.address(address, global.ty()));
    editor.delete_global(global);
}
