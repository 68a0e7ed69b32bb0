//! Memory accesses, and what threads do together.

use inkwell::llvm_sys::{LLVMAtomicOrdering as Order, LLVMAtomicRMWBinOp as Rmw};
use inkwell::types::{BasicType, BasicTypeEnum};
use inkwell::values::{BasicValue, InstructionValue};
use recubin_ir::{Access, AtomicOp, BarrierKind, Counter, Fence, Op, Space, Type, Vote};

use super::code::{Built, Code, Val};
use super::integer::by_sign;

/// The effect `op` on `args`, the first of which is of type `first`. Gives its results, if it has any.
pub fn emit<'c>(code: &Code<'c>, op: Op, first: Type, args: &[Val<'c>]) -> Built<Option<Val<'c>>> {
    let nvvm = |name: &[&str], results: &[Type], args: &[Val<'c>]| {
        let name = [&["llvm.nvvm."], name].concat();
        Ok(code.call_named(&name, code.results(results), args)?.try_as_basic_value().basic())
    };
    match op {
        Op::Load { element, count, access } => {
            // Only global memory has a path for read-only data.
            let access =
                if access == Access::ReadOnly && first == Type::Ptr(Space::Generic) { Access::Plain } else { access };
            load(code, element, count, access, args[0]).map(Some)
        }
        Op::Store(access) => store(code, access, args[0], &args[1..]).map(|()| None),
        Op::Atomic(op @ (AtomicOp::AddHalves | AtomicOp::AddBrains), scope) => {
            let element = if op == AtomicOp::AddHalves { code.context.f16_type() } else { code.context.bf16_type() };
            let pair = code.builder.build_bit_cast(args[1], element.vec_type(2), "")?;
            let old = code.atomic(read_modify_write(op, pair), args[0], &[pair], scope)?;
            code.builder.build_bit_cast(old, code.ty(Type::I32), "").map(Some)
        }
        Op::Atomic(op, scope) => code.atomic(read_modify_write(op, args[1]), args[0], &args[1..], scope).map(Some),
        Op::Fence(kind, scope) => {
            let sequential = Order::LLVMAtomicOrderingSequentiallyConsistent;
            code.fence(
                if kind == Fence::Sequential { sequential } else { Order::LLVMAtomicOrderingAcquireRelease },
                scope,
            );
            Ok(None)
        }
        Op::Barrier { kind, aligned } => {
            let (name, results): (_, &[Type]) = match kind {
                BarrierKind::Wait => ("sync", &[]),
                BarrierKind::Arrive => ("arrive", &[]),
                BarrierKind::Count => ("red.popc", &[Type::I32]),
                BarrierKind::All => ("red.and", &[Type::Bool]),
                BarrierKind::Any => ("red.or", &[Type::Bool]),
            };
            let threads = if args.len() - results.len() == 2 { ".count" } else { ".all" };
            nvvm(&["barrier.cta.", name, if aligned { ".aligned" } else { "" }, threads], results, args)
        }
        Op::WarpBarrier => nvvm(&["bar.warp.sync"], &[], args),
        Op::Shuffle(mode) => {
            nvvm(&["shfl.sync.", ["idx", "up", "down", "bfly"][mode as usize], ".i32p"], &[Type::I32, Type::Bool], args)
        }
        Op::Vote(mode) => {
            let result = if mode == Vote::Ballot { Type::I32 } else { Type::Bool };
            nvvm(&["vote.", ["ballot", "all", "any", "uni"][mode as usize], ".sync"], &[result], args)
        }
        Op::Match => {
            let ty = if args[1].get_type() == code.ty(Type::I64) { "i64" } else { "i32" };
            nvvm(&["match.any.sync.", ty], &[Type::I32], args)
        }
        Op::Reduce(op) => {
            let name = match op {
                AtomicOp::Min(sign) => by_sign(sign, "min", "umin"),
                AtomicOp::Max(sign) => by_sign(sign, "max", "umax"),
                AtomicOp::And => "and",
                AtomicOp::Or => "or",
                AtomicOp::Xor => "xor",
                _ => "add",
            };
            nvvm(&["redux.sync.", name], &[Type::I32], &[args[1], args[0]])
        }
        Op::Image(op, shape) => {
            let (name, results) = crate::helpers::image::name(op, shape);
            Ok(code.call_named(&[&name], code.results(&[Type::I32; 4][..results]), args)?.try_as_basic_value().basic())
        }
        Op::Matrix(op) => super::matrix::emit(code, op, args),
        Op::Async(op) => super::matrix::emit_async(code, op, args),
        Op::Phase(op) => super::matrix::emit_phase(code, op, args),
        Op::ClusterBarrier(half) => nvvm(&["barrier.cluster.", ["arrive", "wait"][half as usize]], &[], &[]),
        Op::Overlap(half) => {
            let name = [crate::helpers::PREFIX, "griddepcontrol.", ["wait", "launch_dependents"][half as usize]];
            code.call_named(&name, None, &[]).map(|_| None)
        }
        Op::Sample(counter) => {
            let (name, ty) = match counter {
                Counter::Clock => ("clock64", Type::I64),
                Counter::GlobalTimer => ("globaltimer", Type::I64),
                Counter::Multiprocessor => ("smid", Type::I32),
                Counter::Warp => ("warpid", Type::I32),
            };
            nvvm(&["read.ptx.sreg.", name], &[ty], args)
        }
        Op::Sleep => nvvm(&["nanosleep"], &[], args),
        Op::System(function) => {
            let result = function.signature().1.map(|ty| code.ty(ty));
            Ok(code.call_named(&[function.name()], result, args)?.try_as_basic_value().basic())
        }
        Op::Mark { hook, answers } => {
            let (name, result) = (super::hook_name(hook.into()), answers.then(|| code.ty(Type::I32)));
            Ok(code.call_named(&[&name], result, args)?.try_as_basic_value().basic())
        }
        Op::Trap => code.call_named(&["llvm.trap"], None, &[]).map(|_| None),
        _ => unreachable!("{op:?} is lowered before a function is written out"),
    }
}

/// The type of `count` elements in one access.
fn accessed<'c>(code: &Code<'c>, element: BasicTypeEnum<'c>, count: u32) -> BasicTypeEnum<'c> {
    match element {
        _ if count == 1 => element,
        BasicTypeEnum::IntType(element) => element.vec_type(count).into(),
        BasicTypeEnum::FloatType(element) => element.vec_type(count).into(),
        BasicTypeEnum::PointerType(element) => element.vec_type(count).into(),
        _ => code.context.struct_type(&vec![element; count as usize], false).as_basic_type_enum(),
    }
}

/// The builder aligns an access to its size, as the hardware demands. These settings fail only on other instructions.
fn qualify(code: &Code<'_>, instruction: InstructionValue<'_>, access: Access) {
    match access {
        Access::Plain => {}
        Access::Volatile => _ = instruction.set_volatile(true),
        Access::ReadOnly => {
            _ = instruction.set_metadata(code.context.metadata_node(&[]), code.context.get_kind_id("invariant.load"));
        }
    }
}

pub fn load<'c>(code: &Code<'c>, element: Type, count: u8, access: Access, pointer: Val<'c>) -> Built<Val<'c>> {
    let loaded =
        code.builder.build_load(accessed(code, code.ty(element), count.into()), pointer.into_pointer_value(), "")?;
    loaded.as_instruction_value().into_iter().for_each(|load| qualify(code, load, access));
    Ok(loaded)
}

fn store<'c>(code: &Code<'c>, access: Access, pointer: Val<'c>, elements: &[Val<'c>]) -> Built<()> {
    let mut value = elements[0];
    if elements.len() > 1 {
        let mut lanes = accessed(code, value.get_type(), elements.len() as u32).into_vector_type().get_poison();
        for (index, &element) in (0..).zip(elements) {
            lanes = code.builder.build_insert_element(lanes, element, code.i32(index).into_int_value(), "")?;
        }
        value = lanes.into();
    }
    qualify(code, code.builder.build_store(pointer.into_pointer_value(), value)?, access);
    Ok(())
}

fn read_modify_write(op: AtomicOp, operand: Val<'_>) -> Rmw {
    match op {
        AtomicOp::Add if operand.is_int_value() => Rmw::LLVMAtomicRMWBinOpAdd,
        AtomicOp::Add | AtomicOp::AddHalves | AtomicOp::AddBrains => Rmw::LLVMAtomicRMWBinOpFAdd,
        AtomicOp::Min(sign) => by_sign(sign, Rmw::LLVMAtomicRMWBinOpMin, Rmw::LLVMAtomicRMWBinOpUMin),
        AtomicOp::Max(sign) => by_sign(sign, Rmw::LLVMAtomicRMWBinOpMax, Rmw::LLVMAtomicRMWBinOpUMax),
        AtomicOp::Increment => Rmw::LLVMAtomicRMWBinOpUIncWrap,
        AtomicOp::Decrement => Rmw::LLVMAtomicRMWBinOpUDecWrap,
        AtomicOp::And => Rmw::LLVMAtomicRMWBinOpAnd,
        AtomicOp::Or => Rmw::LLVMAtomicRMWBinOpOr,
        AtomicOp::Xor => Rmw::LLVMAtomicRMWBinOpXor,
        AtomicOp::Exchange | AtomicOp::CompareExchange => Rmw::LLVMAtomicRMWBinOpXchg,
    }
}
