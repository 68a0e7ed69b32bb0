//! Tensor cores and asynchronous copies, as NVVM intrinsics where LLVM has them and as helpers where it has not.

use inkwell::attributes::AttributeLoc;
use recubin_ir::{AsyncOp, MatrixOp};

use super::code::{Built, Code, Val};
use crate::helpers::matrix::{Operation, results};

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
    }
    .map(|_| None)
}
