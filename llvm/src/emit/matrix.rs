//! Tensor cores, asynchronous copies and their barriers, as NVVM intrinsics where LLVM has them and as helpers where it has not.

use inkwell::attributes::AttributeLoc;
use inkwell::values::CallSiteValue;
use recubin_ir::{AsyncOp, MatrixOp, PhaseOp, Type};

use super::code::{Built, Code, Val};
use crate::helpers::PREFIX;
use crate::helpers::matrix::{NVVM, Operation, results};

pub fn emit<'c>(code: &Code<'c>, op: MatrixOp, args: &[Val<'c>]) -> Built<Option<Val<'c>>> {
    let call = code.call_named(&[&Operation::Matrix(op).name()], code.results(&results(op)), args)?;
    // Nothing may move it into a branch that only some lanes take, and LLVM's `mma` does not say so itself.
    call.add_attribute(AttributeLoc::Function, code.attribute("convergent", 0));
    Ok(call.try_as_basic_value().basic())
}

pub fn emit_async<'c>(code: &Code<'c>, op: AsyncOp, args: &[Val<'c>]) -> Built<Option<Val<'c>>> {
    match op {
        AsyncOp::Copy(copy) => code.call_named(&[&Operation::Copy(copy, args.len() == 3).name()], None, args),
        AsyncOp::Commit => code.call_named(&[&Operation::Commit.name()], None, &[]),
        AsyncOp::Wait(groups) => code.call_named(&[&Operation::Wait.name()], None, &[code.i32(groups.into())]),
        AsyncOp::WriteBack => {
            bulk_copy(code, "shared.cta.to.global", args)?;
            code.call_named(&[NVVM, "cp.async.bulk.commit.group"], None, &[])?;
            code.call_named(&[NVVM, "cp.async.bulk.wait.group"], None, &[code.i32(0)])
        }
        AsyncOp::Fence => code.call_named(&[NVVM, "fence.proxy.async"], None, &[]),
    }
    .map(|_| None)
}

pub fn emit_phase<'c>(code: &Code<'c>, op: PhaseOp, args: &[Val<'c>]) -> Built<Option<Val<'c>>> {
    const BLOCK: &str = ".scope.cta.space.cta";
    let (name, results): (&[&str], &[Type]) = match op {
        PhaseOp::Start => (&[NVVM, "mbarrier.init.shared"], &[]),
        PhaseOp::End => (&[NVVM, "mbarrier.inval.shared"], &[]),
        PhaseOp::Arrive { drops: false } => (&[NVVM, "mbarrier.arrive", BLOCK], &[Type::I64]),
        PhaseOp::Arrive { drops: true } => (&[NVVM, "mbarrier.arrive.drop", BLOCK], &[Type::I64]),
        PhaseOp::Expect => (&[NVVM, "mbarrier.expect.tx", BLOCK], &[]),
        PhaseOp::Complete => (&[NVVM, "mbarrier.complete.tx", BLOCK], &[]),
        PhaseOp::Test { may_wait: false } => (&[NVVM, "mbarrier.test.wait.parity", BLOCK], &[Type::Bool]),
        PhaseOp::Test { may_wait: true } => (&[NVVM, "mbarrier.try.wait.parity", BLOCK], &[Type::Bool]),
        PhaseOp::AfterCopies { counts: false } => (&[NVVM, "cp.async.mbarrier.arrive.shared"], &[]),
        PhaseOp::AfterCopies { counts: true } => (&[NVVM, "cp.async.mbarrier.arrive.noinc.shared"], &[]),
        PhaseOp::ArriveInPlace => (&[PREFIX, "mbarrier.arrive.in.place"], &[Type::I64]),
        PhaseOp::Fetch => {
            return bulk_copy(code, "global.to.shared.cta", &[args[1], args[0], args[2], args[3]]).map(|_| None);
        }
    };
    Ok(code.call_named(name, code.results(results), args)?.try_as_basic_value().basic())
}

/// LLVM's bulk copies end in a cache hint, and whether there is one.
fn bulk_copy<'c>(code: &Code<'c>, way: &str, args: &[Val<'c>]) -> Built<CallSiteValue<'c>> {
    let no_hint = [code.constant(Type::I64, 0)?, code.constant(Type::Bool, 0)?];
    code.call_named(&[NVVM, "cp.async.bulk.", way], None, &[args, &no_hint].concat())
}
