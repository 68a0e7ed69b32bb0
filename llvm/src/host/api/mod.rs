//! Untyped handles on LLVM's values, blocks and types, for the surgery that inkwell has no words for.
//!
//! This is a border with the C API. Handles carry no lifetime, so they stay inside `host`, where none outlives the
//! function that owns its module. A method that suits only one kind of value says which.
#![allow(unsafe_code)]

use std::iter::successors;

use inkwell::llvm_sys::core::*;
use inkwell::llvm_sys::prelude::*;
use inkwell::llvm_sys::{LLVMAtomicOrdering, LLVMLinkage, LLVMTypeKind};
pub use inkwell::llvm_sys::{LLVMAtomicRMWBinOp as Rmw, LLVMIntPredicate as Predicate, LLVMOpcode as Opcode};

/// Calls the C API.
macro_rules! c {
    ($call:expr) => {
        // SAFETY: the handles are alive and of the kind that the function asks for, as the top of this file says.
        unsafe { $call }
    };
}

mod editor;
pub use editor::Editor;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Value(LLVMValueRef);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Block(LLVMBasicBlockRef);

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Type(LLVMTypeRef);

fn value(raw: LLVMValueRef) -> Option<Value> {
    (!raw.is_null()).then_some(Value(raw))
}

impl Type {
    fn kind(self) -> LLVMTypeKind {
        c!(LLVMGetTypeKind(self.0))
    }

    pub fn is_pointer(self) -> bool {
        self.kind() == LLVMTypeKind::LLVMPointerTypeKind
    }

    pub fn is_float(self) -> bool {
        use LLVMTypeKind::*;
        matches!(self.kind(), LLVMHalfTypeKind | LLVMBFloatTypeKind | LLVMFloatTypeKind | LLVMDoubleTypeKind)
    }

    /// Whether this is a vector of them.
    pub fn holds_bfloats(self) -> bool {
        self.kind() == LLVMTypeKind::LLVMVectorTypeKind
            && Self(c!(LLVMGetElementType(self.0))).kind() == LLVMTypeKind::LLVMBFloatTypeKind
    }

    /// The width of an integer or a pointer.
    pub fn bits(self) -> Option<u32> {
        let is_integer = self.kind() == LLVMTypeKind::LLVMIntegerTypeKind;
        if is_integer { Some(c!(LLVMGetIntTypeWidth(self.0))) } else { self.is_pointer().then_some(64) }
    }

    pub fn address_space(self) -> Option<u32> {
        self.is_pointer().then(|| c!(LLVMGetPointerAddressSpace(self.0)))
    }

    pub fn poison(self) -> Value {
        Value(c!(LLVMGetPoison(self.0)))
    }

    /// Of an integer type.
    pub fn constant(self, bits: u64) -> Value {
        Value(c!(LLVMConstInt(self.0, bits & u64::MAX >> 64_u32.saturating_sub(self.bits().unwrap_or(64)), 0)))
    }
}

impl Value {
    pub fn ty(self) -> Type {
        Type(c!(LLVMTypeOf(self.0)))
    }

    pub fn name(self) -> String {
        let mut length = 0;
        let name = c!(LLVMGetValueName2(self.0, &mut length));
        c!(String::from_utf8_lossy(std::slice::from_raw_parts(name.cast(), length)).into_owned())
    }

    /// The operation of an instruction or a constant expression.
    pub fn opcode(self) -> Option<Opcode> {
        let expression = || value(c!(LLVMIsAConstantExpr(self.0))).map(|_| c!(LLVMGetConstOpcode(self.0)));
        self.block().map(|_| c!(LLVMGetInstructionOpcode(self.0))).or_else(expression)
    }

    pub fn is(self, opcode: Opcode) -> bool {
        self.opcode() == Some(opcode)
    }

    /// The block of an instruction.
    pub fn block(self) -> Option<Block> {
        value(c!(LLVMIsAInstruction(self.0))).map(|_| Block(c!(LLVMGetInstructionParent(self.0))))
    }

    /// Of anything with an opcode. A call's last operand is what it calls.
    pub fn operands(self) -> Vec<Value> {
        (0..c!(LLVMGetNumOperands(self.0))).map(|index| self.operand(index as usize)).collect()
    }

    pub fn operand(self, index: usize) -> Value {
        Value(c!(LLVMGetOperand(self.0, index as u32)))
    }

    pub fn set_operand(self, index: usize, operand: Value) {
        c!(LLVMSetOperand(self.0, index as u32, operand.0));
    }

    pub fn users(self) -> Vec<Value> {
        let some = |raw: LLVMUseRef| (!raw.is_null()).then_some(raw);
        let uses = successors(some(c!(LLVMGetFirstUse(self.0))), |&previous| some(c!(LLVMGetNextUse(previous))));
        uses.map(|raw| Value(c!(LLVMGetUser(raw)))).collect()
    }

    /// The bits of an integer constant of up to 64.
    pub fn constant(self) -> Option<u64> {
        let fits = self.ty().bits().is_some_and(|bits| bits <= 64);
        value(c!(LLVMIsAConstantInt(self.0))).filter(|_| fits).map(|_| c!(LLVMConstIntGetZExtValue(self.0)))
    }

    /// For a call: the name of the function, which is empty for a pointer or inline assembly.
    pub fn callee(self) -> Option<String> {
        let called = value(c!(LLVMIsACallInst(self.0))).map(|_| c!(LLVMGetCalledValue(self.0)))?;
        Some(value(c!(LLVMIsAFunction(called))).map(Value::name).unwrap_or_default())
    }

    /// Of a call.
    pub fn arguments(self) -> Vec<Value> {
        (0..c!(LLVMGetNumArgOperands(self.0))).map(|index| self.operand(index as usize)).collect()
    }

    /// Of a phi.
    pub fn incoming(self) -> Vec<(Value, Block)> {
        let pair = |index| (self.operand(index as usize), Block(c!(LLVMGetIncomingBlock(self.0, index))));
        (0..c!(LLVMCountIncoming(self.0))).map(pair).collect()
    }

    pub fn add_incoming(self, mut value: Value, mut from: Block) {
        c!(LLVMAddIncoming(self.0, &mut value.0, &mut from.0, 1));
    }

    /// Of an `icmp`.
    pub fn predicate(self) -> Predicate {
        c!(LLVMGetICmpPredicate(self.0))
    }

    /// Of an `atomicrmw`.
    pub fn atomic_operation(self) -> Rmw {
        c!(LLVMGetAtomicRMWBinOp(self.0))
    }

    /// Whether a load or a store is volatile or atomic.
    pub fn is_ordered(self) -> bool {
        c!(LLVMGetVolatile(self.0) != 0 || LLVMGetOrdering(self.0) != LLVMAtomicOrdering::LLVMAtomicOrderingNotAtomic)
    }

    /// Of a load or a store.
    pub fn clear_volatile(self) {
        c!(LLVMSetVolatile(self.0, 0));
    }

    /// Gives an instruction that is atomic the widest scope. The host takes scopes that it does not know for none.
    pub fn widen_scope(self) {
        if c!(LLVMIsAtomic(self.0)) != 0 {
            c!(LLVMSetAtomicSingleThread(self.0, 0));
        }
    }

    /// Of an access, an `alloca` or a global.
    pub fn alignment(self) -> u64 {
        c!(LLVMGetAlignment(self.0)).max(1).into()
    }

    /// The debug line of an instruction, or 0.
    pub fn line(self) -> u32 {
        c!(LLVMGetDebugLocLine(self.0))
    }

    pub fn next(self) -> Option<Value> {
        value(c!(LLVMGetNextInstruction(self.0)))
    }

    pub fn previous(self) -> Option<Value> {
        value(c!(LLVMGetPreviousInstruction(self.0)))
    }

    pub fn replace_uses(self, with: Value) {
        c!(LLVMReplaceAllUsesWith(self.0, with.0));
    }

    /// Deletes an instruction that nothing uses.
    pub fn erase(self) {
        c!(LLVMInstructionEraseFromParent(self.0));
    }

    /// Deletes an instruction, and gives its users another value.
    pub fn replace(self, with: Value) {
        self.replace_uses(with);
        self.erase();
    }

    pub fn set_successor(self, index: usize, block: Block) {
        c!(LLVMSetSuccessor(self.0, index as u32, block.0));
    }

    /// Of a function.
    pub fn blocks(self) -> Vec<Block> {
        let some = |raw: LLVMBasicBlockRef| (!raw.is_null()).then_some(Block(raw));
        successors(some(c!(LLVMGetFirstBasicBlock(self.0))), |block| some(c!(LLVMGetNextBasicBlock(block.0)))).collect()
    }

    /// Of a function.
    pub fn instructions(self) -> Vec<Value> {
        self.blocks().into_iter().flat_map(Block::instructions).collect()
    }

    /// Of a function.
    pub fn parameters(self) -> Vec<Value> {
        (0..c!(LLVMCountParams(self.0))).map(|index| Value(c!(LLVMGetParam(self.0, index)))).collect()
    }

    /// The type and the alignment of a function's parameter, if it is `byval`.
    pub fn by_value(self, index: usize) -> Option<(Type, u64)> {
        let attribute = |name| {
            let found = c!(LLVMGetEnumAttributeAtIndex(self.0, index as u32 + 1, attribute_kind(name)));
            (!found.is_null()).then_some(found)
        };
        let alignment = attribute("align").map_or(1, |found| c!(LLVMGetEnumAttributeValue(found)));
        attribute("byval").map(|found| (Type(c!(LLVMGetTypeAttributeValue(found))), alignment))
    }

    /// Of a function or a global.
    pub fn make_internal(self) {
        c!(LLVMSetLinkage(self.0, LLVMLinkage::LLVMInternalLinkage));
    }

    /// Of a function that has lost its blocks, and so is a declaration.
    pub fn make_external(self) {
        c!(LLVMSetLinkage(self.0, LLVMLinkage::LLVMExternalLinkage));
        c!(LLVMGlobalClearMetadata(self.0));
    }

    /// Of a global.
    pub fn initializer(self) -> Option<Value> {
        value(c!(LLVMGetInitializer(self.0)))
    }

    /// What a global holds.
    pub fn held_type(self) -> Type {
        Type(c!(LLVMGlobalGetValueType(self.0)))
    }

    /// Whether a constant is all zeros or undefined.
    pub fn is_blank(self) -> bool {
        c!(LLVMIsNull(self.0) != 0 || LLVMIsUndef(self.0) != 0)
    }

    /// The bytes of a constant array of bytes.
    pub fn data(self) -> Option<Vec<u8>> {
        let mut length = 0;
        let data = value(c!(LLVMIsAConstantDataSequential(self.0))).filter(|_| c!(LLVMIsConstantString(self.0)) != 0);
        let data = data.map(|_| c!(LLVMGetAsString(self.0, &mut length)));
        data.map(|data| c!(std::slice::from_raw_parts(data.cast(), length)).to_vec())
    }
}

fn attribute_kind(name: &str) -> u32 {
    c!(LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()))
}

impl Block {
    pub fn instructions(self) -> Vec<Value> {
        successors(value(c!(LLVMGetFirstInstruction(self.0))), |instruction| instruction.next()).collect()
    }

    pub fn terminator(self) -> Value {
        Value(c!(LLVMGetBasicBlockTerminator(self.0)))
    }

    pub fn successors(self) -> Vec<Block> {
        let last = self.terminator().0;
        (0..c!(LLVMGetNumSuccessors(last))).map(|index| Block(c!(LLVMGetSuccessor(last, index)))).collect()
    }

    pub fn move_to(self, function: Value) {
        c!(LLVMRemoveBasicBlockFromParent(self.0));
        c!(LLVMAppendExistingBasicBlock(function.0, self.0));
    }
}
