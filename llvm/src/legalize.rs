//! The last step before code generation, and the only one that knows what a GPU has and lacks.
//!
//! Up to here a module is plain LLVM IR, which passes understand and the host can run. Here intrinsics that the target
//! lacks become helpers, and helpers and atomic operations that NVPTX has no way to say become inline PTX.

use inkwell::AtomicRMWBinOp as Rmw;
use inkwell::attributes::AttributeLoc;
use inkwell::builder::BuilderError;
use inkwell::module::Module;
use inkwell::values::{BasicValue, FunctionValue, InstructionOpcode, InstructionValue};
use recubin_binary::Arch;
use recubin_ir::{Scope, Space, Type};

use crate::emit::{Code, Val};
use crate::helpers::{self, Inline};
use crate::{Error, Result};

/// The starts of the names of intrinsics that not every target has, each with the first that does.
const INTRODUCED: &[(&str, u32)] = &[
    ("llvm.fma.f16", 53),
    ("llvm.fma.v2f16", 53),
    ("llvm.nvvm.fma.rn.ftz.f16", 53),
    ("llvm.nvvm.idp4a.", 61),
    ("llvm.nvvm.match.", 70),
    ("llvm.nvvm.nanosleep", 70),
    ("llvm.tanh.", 75),
    ("llvm.nvvm.redux.", 80),
    ("llvm.nvvm.barrier.cluster.", 90),
    ("llvm.nvvm.is_explicit_cluster", 90),
    ("llvm.nvvm.mapa", 90),
    ("llvm.nvvm.read.ptx.sreg.cluster", 90),
    ("llvm.nvvm.read.ptx.sreg.ncluster", 90),
];

/// Makes `module` fit for `arch`.
pub fn legalize<'c>(module: Module<'c>, arch: Arch) -> Result<Module<'c>> {
    let code = Code::new(module);
    emulate(&code.module, |name| introduced(name).is_some_and(|first| arch.sm < first), &arch.to_string())?;
    let bug = |error: BuilderError| Error::rejected("LLVM", error);
    for function in code.module.get_functions().collect::<Vec<_>>() {
        if let Some(inline) = helpers::inline(&function.get_name().to_string_lossy(), arch.sm) {
            for call in calls(function) {
                let operands = operands(call);
                replace(&code, call, &inline, &operands[..operands.len() - 1]).map_err(bug)?;
            }
        }
        let instructions = function.get_basic_block_iter().flat_map(|block| block.get_instructions());
        for instruction in instructions.collect::<Vec<_>>() {
            match instruction.get_opcode() {
                // Before sm_60 there is only one scope.
                InstructionOpcode::AtomicRMW if arch.sm >= 60 => {
                    if let Some(inline) = inline_atomic(&code, instruction, arch.sm) {
                        replace(&code, instruction, &inline, &operands(instruction)).map_err(bug)?;
                    }
                }
                InstructionOpcode::GetElementPtr => add_as_numbers(&code, instruction).map_err(bug)?,
                _ => {}
            }
        }
    }
    Ok(code.module)
}

/// The first target that has the intrinsic `name`, unless all do.
fn introduced(name: &str) -> Option<u32> {
    let listed = INTRODUCED.iter().find(|(start, _)| name.starts_with(start));
    listed.map(|&(_, first)| first).or_else(|| helpers::matrix::introduced(name))
}

/// Replaces by helpers the intrinsics that `target` `lacks`, by name.
pub fn emulate(module: &Module<'_>, lacks: impl Fn(&str) -> bool, target: &str) -> Result<()> {
    let is_lacking = |function: &FunctionValue<'_>| {
        let name = function.get_name().to_string_lossy();
        name.starts_with("llvm.") && lacks(&name) && function.as_global_value().get_first_use().is_some()
    };
    while let Some(intrinsic) = module.get_functions().find(is_lacking) {
        let name = intrinsic.get_name().to_string_lossy().into_owned();
        let short = name.trim_start_matches("llvm.").trim_start_matches("nvvm.");
        let name = format!("{}{short}", helpers::PREFIX);
        if helpers::definition(&name).is_none() {
            return Err(Error::Rejected(format!("{target} has no {short}")));
        }
        let helper =
            module.get_function(&name).unwrap_or_else(|| module.add_function(&name, intrinsic.get_type(), None));
        intrinsic.replace_all_uses_with(helper);
        helpers::define(module)?;
    }
    Ok(())
}

fn calls(function: FunctionValue<'_>) -> Vec<InstructionValue<'_>> {
    let uses = std::iter::successors(function.as_global_value().get_first_use(), |used| used.get_next_use());
    let users = uses.filter_map(|used| {
        InstructionValue::try_from(used.get_user())
            .ok()
            .or_else(|| Val::try_from(used.get_user()).ok()?.as_instruction_value())
    });
    users.filter(|user| user.get_opcode() == InstructionOpcode::Call).collect()
}

fn operands(instruction: InstructionValue<'_>) -> Vec<Val<'_>> {
    instruction.get_operands().flatten().filter_map(|operand| operand.value()).collect()
}

/// LLVM 22 crashes when it infers the space of an offset from a generic address that is a plain number.
fn add_as_numbers<'c>(code: &Code<'c>, offset: InstructionValue<'c>) -> Result<(), BuilderError> {
    let operand = |index| offset.get_operand(index).and_then(|operand| operand.value());
    let (Some(Val::PointerValue(base)), Some(bytes), None) = (operand(0), operand(1), operand(2)) else {
        return Ok(());
    };
    let (generic, word) = (Type::Ptr(Space::Generic), code.context.i64_type());
    if (base.get_type().into(), bytes.get_type()) == (code.ty(generic), word.into())
        && offset.get_gep_source_element_type() == Ok(code.ty(Type::I8))
        && let Some(start) = code.plain_address(base.into())
    {
        code.builder.position_before(&offset);
        let sum =
            code.cast(InstructionOpcode::IntToPtr, code.binary(InstructionOpcode::Add, bytes, start)?, generic)?;
        sum.as_instruction_value().iter().for_each(|sum| offset.replace_all_uses_with(sum));
    }
    Ok(())
}

/// LLVM 22 writes every `atomicrmw` with the device's scope, which is too narrow for one that the host takes part in,
/// and makes a loop of a sum of pairs.
fn inline_atomic(code: &Code<'_>, atomic: InstructionValue<'_>, sm: u32) -> Option<Inline> {
    let [pointer, value] = operands(atomic)[..] else { return None };
    let is = |value: Val<'_>, ty| value.get_type() == code.ty(ty);
    let space =
        [(Space::Global, ".global"), (Space::Generic, "")].into_iter().find(|it| is(pointer, Type::Ptr(it.0)))?.1;
    let is_system = code.has_scope(atomic, Scope::System);
    let inline = |op: String, register: char| Inline {
        text: format!("atom{}{space}.{op} $0, [$1], $2;", if is_system { ".sys" } else { "" }),
        constraints: format!("={register},l,{register},~{{memory}}"),
    };
    let pairs = [(code.context.f16_type(), "f16x2", 60), (code.context.bf16_type(), "bf16x2", 90)];
    if let Some((_, name, first)) = pairs.into_iter().find(|it| value.get_type() == it.0.vec_type(2).into()) {
        let is_sum = atomic.get_atomic_rmw_bin_op() == Some(Rmw::FAdd);
        return (is_sum && sm >= first).then(|| inline(format!("add.noftz.{name}"), 'r'));
    }
    let types = [(Type::I32, 'r'), (Type::I64, 'l'), (Type::F32, 'f'), (Type::F64, 'd')];
    let (ty, register) = types.into_iter().find(|it| is(value, it.0))?;
    let op = match atomic.get_atomic_rmw_bin_op()? {
        Rmw::Add => "add.u",
        Rmw::FAdd => "add.f",
        Rmw::Min => "min.s",
        Rmw::Max => "max.s",
        Rmw::UMin => "min.u",
        Rmw::UMax => "max.u",
        Rmw::UIncWrap if ty == Type::I32 => "inc.u",
        Rmw::UDecWrap if ty == Type::I32 => "dec.u",
        Rmw::And => "and.b",
        Rmw::Or => "or.b",
        Rmw::Xor => "xor.b",
        Rmw::Xchg => "exch.b",
        _ => return None,
    };
    is_system.then(|| inline(format!("{op}{}", ty.bits()), register))
}

fn replace<'c>(
    code: &Code<'c>,
    old: InstructionValue<'c>,
    Inline { text, constraints }: &Inline,
    args: &[Val<'c>],
) -> Result<(), BuilderError> {
    code.builder.position_before(&old);
    let types: Vec<_> = args.iter().map(|arg| arg.get_type()).collect();
    let signature = code.signature(old.get_type().try_into().ok(), &types);
    let has_effects = constraints.ends_with("~{memory}");
    let ptx =
        code.context.create_inline_asm(signature, text.clone(), constraints.clone(), has_effects, false, None, false);
    let args: Vec<_> = args.iter().map(|&arg| arg.into()).collect();
    let call = code.builder.build_indirect_call(signature, ptx, &args, "")?;
    if has_effects {
        call.add_attribute(AttributeLoc::Function, code.attribute("convergent", 0));
    }
    let new = call.try_as_basic_value().basic();
    new.and_then(|new| new.as_instruction_value()).iter().for_each(|new| old.replace_all_uses_with(new));
    old.erase_from_basic_block();
    Ok(())
}
