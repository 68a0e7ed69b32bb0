//! The calling convention: the stack, and the functions that the driver supplies.

use recubin_ir::{Op, Space, Symbol, SystemCall, Type, Value};
use recubin_sass::{OperandKind, Register};

use super::{Machine, Result};
use crate::generation::WINDOW_SIZE;
use crate::state::{Input, Var};

const FIRST_ARGUMENT: u8 = 4;

/// The kernel's stack. Local addresses count from its bottom.
#[derive(Clone, Copy)]
pub struct Stack {
    pub size: u32,
    /// Then no size would do. The kernel's stack is its own frame, and the other frames lie wherever the target puts
    /// them, so addresses count from halfway through the window.
    pub is_recursive: bool,
}

impl Stack {
    pub const ALIGNMENT: u32 = 16;

    /// The local address of the first byte.
    pub fn bottom(self) -> u32 {
        if self.is_recursive { (WINDOW_SIZE / 2) as u32 } else { 0 }
    }
}

impl Machine<'_> {
    /// Where local address 0 is.
    pub(super) fn local_start(&mut self) -> Result<Value> {
        let (stack, bottom) = (self.input(Input::Stack)?, self.stack.bottom());
        Ok(self.offset_imm(stack, -i64::from(bottom)))
    }

    /// Gives the function a frame of `size` bytes, and points the stack pointer at its top.
    pub fn own_frame(&mut self, size: u32) -> Result {
        self.frame_size = size.next_multiple_of(Stack::ALIGNMENT);
        let ends = [self.make(Op::Address(Symbol::Frame), Type::Ptr(Space::Local), &[]), self.local_start()?];
        let [frame, start] = ends.map(|pointer| self.bitcast(pointer, Type::I64));
        let distance = self.sub(frame, start);
        let (bottom, size) = (self.low(distance), size.next_multiple_of(8));
        let top = self.add_imm(bottom, size.into());
        self.set(Var::STACK_POINTER, top);
        Ok(())
    }

    /// Runs `work` with the stack pointer where it would be if the own frame of `size` bytes lay next to the caller's.
    pub fn beside_caller<T>(&mut self, size: u32, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (own, callers) = (self.get(Var::STACK_POINTER), self.incoming(Var::STACK_POINTER));
        let beside = self.add_imm(callers, size.wrapping_neg().into());
        self.set(Var::STACK_POINTER, beside);
        let done = work(self)?;
        self.set(Var::STACK_POINTER, own);
        Ok(done)
    }

    /// Arguments go in the registers from R4 on, a pair starting at an even one, and so does the result.
    pub fn system_call(&mut self, function: SystemCall) -> Result {
        let (arguments, result) = function.signature();
        let mut next = FIRST_ARGUMENT;
        let mut argument = |ty: &Type| {
            let words = (ty.bytes() / 4) as u8;
            let register = OperandKind::Register(Register::R(next.next_multiple_of(words)));
            next = next.next_multiple_of(words) + words;
            match ty {
                Type::I32 => self.word_of(register, 0),
                Type::I64 => self.pair_of(register),
                _ => self.pair_of(register).and_then(|address| self.generic(address)),
            }
        };
        let args = arguments.iter().map(&mut argument).collect::<Result<Vec<_>>>()?;
        let call = self.effect(Op::System(function), &args);
        result.map_or(Ok(()), |ty| {
            let value = self.result(call, 0, ty);
            self.write(Register::R(FIRST_ARGUMENT).into(), value)
        })
    }
}
