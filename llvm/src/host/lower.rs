//! Replaces what a [`Survey`] found with calls to the host's library.

use std::collections::{BTreeMap, HashMap};

use super::abi::{Access, LOCAL, PARAMETERS, Point, SHARED, Space, Span, Wait};
use super::api::{Editor, Opcode, Rmw, Value};
use super::intrinsics::{self, Lowering};
use super::survey::{Item, Role, Survey};
use crate::{Error, Result};

/// The functions that the library needs for a kernel's calls, and whether any of its threads may wait.
pub fn definitions(survey: &Survey) -> Result<(String, bool)> {
    let (mut definitions, mut waits) = (BTreeMap::new(), false);
    for Item { instruction, role, site } in &survey.items {
        waits |= matches!(role, Role::BackEdge { polls: true });
        let Role::Call = role else { continue };
        let lowering = intrinsics::lower(*instruction).ok_or_else(|| {
            let what = instruction.callee().filter(|name| !name.is_empty()).map(|name| format!("the call to {name:?}"));
            let what = what.as_deref().unwrap_or("inline assembly or a call through a pointer");
            Error::Rejected(format!("the CPU device cannot run {what} at {:#06x}", site.origin))
        })?;
        if let Lowering::Library { name, definition, wait } = lowering {
            definitions.insert(name, definition);
            waits |= wait.is_some();
        }
    }
    Ok((definitions.into_values().collect(), waits))
}

/// In specialised code, `proved` says of each site whether it needs no check. Returns the waits, by site number.
pub fn lower(editor: &Editor<'_>, kernel: Value, survey: &Survey, proved: Option<&[bool]>) -> HashMap<u64, Point> {
    keep_polled_values(editor, survey);
    let (mut waits, mut spans) = (HashMap::new(), HashMap::new());
    let is_proved = |site: usize| proved.is_some_and(|proved| proved[site]);
    // Found first, because lowering one load hides what the next one's pointer is made of.
    let known: Vec<_> =
        survey.items.iter().map(|item| survey.parameter_bytes(editor, kernel, item.instruction)).collect();
    for (number, (Item { instruction, role, site }, known)) in survey.items.iter().zip(known).enumerate() {
        let (&instruction, id) = (instruction, editor.before(*instruction).i32(number));
        let mut wait = None;
        match (*role, site.access, known) {
            (.., Some(bytes)) => instruction.replace(parameter(editor, instruction, bytes.start)),
            (Role::Access(operand), Some(access), _) => {
                let (pointer, shift) =
                    (instruction.operand(operand), editor.i64(access.alignment.trailing_zeros().into()));
                let address = device_address(editor, pointer);
                let host =
                    match site.span.filter(|span| proved.is_some() && !is_proved(span.leader) && !is_proved(number)) {
                        Some(Span { leader, offset, size }) => {
                            let start = *spans.entry(leader).or_insert_with(|| {
                                let start = editor.binary(Opcode::LLVMSub, address, editor.i64(offset));
                                locate(editor, Access { size, ..access }, [id, start, shift], false)
                            });
                            editor.offset(start, editor.i64(offset))
                        }
                        None if access.size == 0 => {
                            let length = editor.cast(Opcode::LLVMZExt, instruction.operand(2), editor.integer(64));
                            let host = editor.call("host.resolve", editor.pointer(), &[id, address, length]);
                            editor.cast(Opcode::LLVMAddrSpaceCast, host, pointer.ty())
                        }
                        None => locate(editor, access, [id, address, shift], is_proved(number)),
                    };
                redirect(editor, instruction, operand, access, host);
            }
            (Role::BackEdge { polls }, ..) => {
                editor.call(if polls { "host.poll" } else { "host.tick" }, editor.void(), &[id]);
                wait = polls.then_some(Wait::Poll);
            }
            (Role::Unreachable, ..) => _ = editor.call("host.trap", editor.void(), &[id]),
            _ => match intrinsics::lower(instruction) {
                Some(Lowering::Library { name, wait: its_wait, .. }) => {
                    instruction.replace(editor.call(
                        &name,
                        instruction.ty(),
                        &[vec![id], instruction.arguments()].concat(),
                    ));
                    wait = its_wait;
                }
                Some(Lowering::Dropped) => instruction.erase(),
                Some(Lowering::Native) | None => {}
            },
        }
        waits.extend(wait.map(|wait| (number as u64, Point { wait, origin: site.origin })));
    }
    kernel.instructions().into_iter().for_each(Value::widen_scope);
    for &(alloca, offset) in &survey.allocas {
        alloca.replace(editor.address(LOCAL + offset, alloca.ty()));
    }
    editor.before(kernel.instructions()[0]);
    for (value, place) in kernel.parameters().into_iter().zip(&survey.parameters) {
        value.replace_uses(match survey.by_value.contains_key(&value) {
            true => editor.address(PARAMETERS + place.start, value.ty()),
            false => parameter(editor, value, place.start),
        });
    }
    waits
}

/// The device takes a block whose state repeats for stuck, so what a waiting loop reads must be part of that state.
fn keep_polled_values(editor: &Editor<'_>, survey: &Survey) {
    let polls = |latch| {
        survey.items.iter().any(|it| it.instruction == latch && matches!(it.role, Role::BackEdge { polls: true }))
    };
    let loops = survey.graph.back_edges().filter(|edge| polls(survey.graph.blocks[edge.0].terminator()));
    for instruction in loops.flat_map(|edge| survey.instructions_in(edge)) {
        if matches!(instruction.opcode(), Some(Opcode::LLVMLoad | Opcode::LLVMAtomicRMW | Opcode::LLVMAtomicCmpXchg)) {
            editor.set_metadata(instruction, "host.kept", Some(c"host.nothing"));
        }
    }
}

/// Loads a value of the type of `like` from the parameters.
fn parameter(editor: &Editor<'_>, like: Value, offset: u64) -> Value {
    let load = editor.load(like.ty(), editor.call("host.parameter", editor.pointer(), &[editor.i64(offset)]));
    editor.set_metadata(load, "invariant.load", Some(c"host.nothing"));
    load
}

/// The host's pointer for an access by itself.
fn locate(editor: &Editor<'_>, access: Access, [id, address, shift]: [Value; 3], proved: bool) -> Value {
    let size = editor.i64(access.size);
    let unchecked = editor.integer(1).constant(proved.into());
    let call = |name, arguments: &[Value]| editor.call(name, editor.pointer(), arguments);
    let confined = |name, start| {
        let offset = editor.binary(Opcode::LLVMSub, address, editor.i64(start));
        call(name, &[id, address, offset, size, shift, unchecked])
    };
    match access.space {
        Space::Shared => confined("host.in.shared", SHARED),
        Space::Local => confined("host.in.local", LOCAL),
        Space::Parameters => confined("host.in.parameters", PARAMETERS),
        Space::Global | Space::Any if proved => call("host.proved", &[address]),
        Space::Global => call("host.checked.global", &[id, address, size, shift]),
        Space::Any => call("host.checked", &[id, address, size, shift]),
    }
}

fn redirect(editor: &Editor<'_>, instruction: Value, operand: usize, access: Access, host: Value) {
    instruction.set_operand(operand, host);
    // From here on it marks the loads that can be repeated anywhere.
    editor.set_metadata(instruction, "invariant.load", None);
    let is_plain = instruction.is(Opcode::LLVMLoad) || instruction.is(Opcode::LLVMStore);
    if access.space == Space::Shared && is_plain {
        // A block's threads take turns on one core.
        instruction.clear_volatile();
    }
    if instruction.is(Opcode::LLVMAtomicRMW) && instruction.atomic_operation() == Rmw::LLVMAtomicRMWBinOpFAdd {
        let name = match (access.size, instruction.ty()) {
            (4, ty) if ty.holds_bfloats() => "host.atomic.add.brains",
            (4, ty) if ty.is_float() && access.space != Space::Shared => "host.atomic.add",
            _ => return,
        };
        instruction.replace(editor.call(name, instruction.ty(), &[host, instruction.operand(1)]));
    }
}

/// A pointer as a sum of integers, in which the bases of the spaces cancel and a loop's stride shows.
fn device_address(editor: &Editor<'_>, pointer: Value) -> Value {
    let i64 = editor.integer(64);
    match pointer.opcode() {
        Some(Opcode::LLVMAddrSpaceCast) => device_address(editor, pointer.operand(0)),
        Some(Opcode::LLVMIntToPtr) if pointer.operand(0).ty() == i64 => pointer.operand(0),
        Some(Opcode::LLVMGetElementPtr) => {
            let (constant, terms) = editor.offsets(pointer);
            let start =
                editor.binary(Opcode::LLVMAdd, device_address(editor, pointer.operand(0)), editor.i64(constant));
            terms.into_iter().fold(start, |sum, (index, stride)| {
                let term =
                    editor.binary(Opcode::LLVMMul, editor.cast(Opcode::LLVMSExt, index, i64), editor.i64(stride));
                editor.binary(Opcode::LLVMAdd, sum, term)
            })
        }
        _ => editor.cast(Opcode::LLVMPtrToInt, pointer, i64),
    }
}
