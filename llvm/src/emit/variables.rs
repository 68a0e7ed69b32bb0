//! The module's variables, with their initial values.

use inkwell::module::Linkage;
use inkwell::types::BasicTypeEnum;
use inkwell::values::{BasicValue, GlobalValue};
use recubin_ir::{ImageKind, Space, Type, Variable};

use super::code::{Code, Val};

const POINTER_SIZE: u64 = 8;

/// Declares `variables`, and with `define` gives them their values too.
pub fn emit<'c>(code: &Code<'c>, variables: &[Variable], define: bool) -> Vec<GlobalValue<'c>> {
    let globals: Vec<_> = variables.iter().map(|variable| declare(code, variable)).collect();
    for (variable, global) in variables.iter().zip(&globals).filter(|_| define) {
        // The host writes them by name.
        global.set_externally_initialized(true);
        global.set_initializer(&initial_value(code, variable, &globals));
    }
    for (variable, global) in variables.iter().zip(&globals) {
        let kind = match variable.image {
            Some(ImageKind::Texture) => "texture",
            Some(ImageKind::Surface) => "surface",
            None if variable.managed => "managed",
            None => continue,
        };
        let note = [global.as_pointer_value().into(), code.context.metadata_string(kind).into(), code.i32(1).into()];
        // This fails only for metadata that is no node.
        _ = code.module.add_global_metadata("nvvm.annotations", &code.context.metadata_node(&note));
    }
    globals
}

/// The runs of plain bytes in `variable`: one before each address, and one after the last.
fn gaps(variable: &Variable) -> impl Iterator<Item = (u64, u64)> {
    let offsets = || variable.relocations.iter().map(|relocation| relocation.offset);
    let starts = std::iter::once(0).chain(offsets().map(|offset| offset + POINTER_SIZE));
    starts.zip(offsets().chain([variable.size])).map(|(start, end)| (start, end.saturating_sub(start)))
}

/// An array of `size` bytes. inkwell counts elements in 32 bits, so a larger one has two parts.
fn bytes_type<'c>(code: &Code<'c>, size: u64) -> BasicTypeEnum<'c> {
    const ROW: u64 = 1 << 30;
    let byte = code.context.i8_type();
    u32::try_from(size).map(|size| byte.array_type(size).into()).unwrap_or_else(|_| {
        let parts = [byte.array_type(ROW as u32).array_type((size / ROW) as u32), byte.array_type((size % ROW) as u32)];
        code.context.struct_type(&parts.map(Into::into), true).into()
    })
}

/// One part as it is, and more with an address between each two.
fn interleave<T>(gaps: impl Iterator<Item = T>, addresses: impl Iterator<Item = T>) -> Vec<T> {
    let mut addresses = addresses.fuse();
    gaps.flat_map(|gap| std::iter::once(gap).chain(addresses.next())).collect()
}

fn declare<'c>(code: &Code<'c>, variable: &Variable) -> GlobalValue<'c> {
    let addresses = variable.relocations.iter().map(|_| code.ty(Type::Ptr(Space::Generic)));
    let parts = interleave(gaps(variable).map(|(_, size)| bytes_type(code, size)), addresses);
    let ty = if let [only] = parts[..] { only } else { code.context.struct_type(&parts, true).into() };
    let global = code.module.add_global(ty, Some(Code::address_space(variable.space)), &variable.name);
    global.set_alignment(variable.alignment);
    global
}

fn initial_value<'c>(code: &Code<'c>, variable: &Variable, globals: &[GlobalValue<'c>]) -> Val<'c> {
    let gap = |(start, size): (u64, u64)| {
        let known = variable.bytes.get(start as usize..).unwrap_or_default();
        let mut bytes = known[..known.len().min(size as usize)].to_vec();
        if bytes.iter().all(|&byte| byte == 0) {
            return bytes_type(code, size).const_zero();
        }
        bytes.resize(size as usize, 0);
        code.context.const_string(&bytes, false).into()
    };
    let addresses = variable.relocations.iter().map(|relocation| {
        code.constant_address(globals[relocation.variable as usize].as_basic_value_enum(), relocation.addend)
    });
    let parts = interleave(gaps(variable).map(gap), addresses);
    if let [only] = parts[..] { only } else { code.context.const_struct(&parts, true).into() }
}

/// Lists `globals` in `llvm.used`, so that no pass drops, splits or reorders them.
pub fn keep<'c>(code: &Code<'c>, globals: &[GlobalValue<'c>]) {
    if globals.is_empty() {
        return;
    }
    let generic = code.ty(Type::Ptr(Space::Generic)).into_pointer_type();
    let pointers: Vec<_> =
        globals.iter().map(|global| global.as_pointer_value().const_address_space_cast(generic)).collect();
    let list = generic.const_array(&pointers);
    let used = code.module.add_global(list.get_type(), None, "llvm.used");
    used.set_linkage(Linkage::Appending);
    used.set_section(Some("llvm.metadata"));
    used.set_initializer(&list);
}
