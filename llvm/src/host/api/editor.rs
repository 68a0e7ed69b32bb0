//! Looks into a module and builds instructions in it, on the handles and the terms of [`super`].

use std::ffi::{CStr, CString, c_char};
use std::iter::successors;

use inkwell::llvm_sys::debuginfo::{LLVMDIBuilderCreateDebugLocation, LLVMGetSubprogram, LLVMInstructionSetDebugLoc};
use inkwell::llvm_sys::{LLVMAttributeFunctionIndex, LLVMTypeKind, core::*, prelude::*, target::*};
use inkwell::module::Module;

use super::{Block, Opcode, Predicate, Type, Value, attribute_kind, value};

const UNNAMED: *const c_char = c"".as_ptr();

fn raw(values: &[Value]) -> Vec<LLVMValueRef> {
    values.iter().map(|value| value.0).collect()
}

/// A module, with a builder that stands somewhere in it.
pub struct Editor<'c> {
    module: LLVMModuleRef,
    context: LLVMContextRef,
    builder: inkwell::builder::Builder<'c>,
}

impl<'c> Editor<'c> {
    pub fn new(module: &Module<'c>) -> Self {
        let context = module.get_context();
        Self { module: module.as_mut_ptr(), context: context.raw(), builder: context.create_builder() }
    }

    fn builder(&self) -> LLVMBuilderRef {
        self.builder.as_mut_ptr()
    }

    fn layout(&self) -> LLVMTargetDataRef {
        c!(LLVMGetModuleDataLayout(self.module))
    }

    pub fn functions(&self) -> Vec<Value> {
        let first = value(c!(LLVMGetFirstFunction(self.module)));
        successors(first, |function| value(c!(LLVMGetNextFunction(function.0)))).collect()
    }

    pub fn function(&self, name: &str) -> Option<Value> {
        value(c!(LLVMGetNamedFunctionWithLength(self.module, name.as_ptr().cast(), name.len())))
    }

    pub fn globals(&self) -> Vec<Value> {
        let first = value(c!(LLVMGetFirstGlobal(self.module)));
        successors(first, |global| value(c!(LLVMGetNextGlobal(global.0)))).collect()
    }

    /// Deletes a global that nothing uses.
    pub fn delete_global(&self, global: Value) {
        c!(LLVMDeleteGlobal(global.0));
    }

    /// Has a function inlined wherever it is called.
    pub fn always_inline(&self, function: Value) {
        for refusal in ["noinline", "optnone"] {
            c!(LLVMRemoveEnumAttributeAtIndex(function.0, LLVMAttributeFunctionIndex, attribute_kind(refusal)));
        }
        let always = c!(LLVMCreateEnumAttribute(self.context, attribute_kind("alwaysinline"), 0));
        c!(LLVMAddAttributeAtIndex(function.0, LLVMAttributeFunctionIndex, always));
    }

    pub fn integer(&self, bits: u32) -> Type {
        Type(c!(LLVMIntTypeInContext(self.context, bits)))
    }

    pub fn pointer(&self) -> Type {
        Type(c!(LLVMPointerTypeInContext(self.context, 0)))
    }

    pub fn void(&self) -> Type {
        Type(c!(LLVMVoidTypeInContext(self.context)))
    }

    pub fn i32(&self, number: usize) -> Value {
        self.integer(32).constant(number as u64)
    }

    pub fn i64(&self, number: u64) -> Value {
        self.integer(64).constant(number)
    }

    /// A constant pointer of type `ty`.
    pub fn address(&self, address: u64, ty: Type) -> Value {
        Value(c!(LLVMConstIntToPtr(self.i64(address).0, ty.0)))
    }

    /// The distance between two elements of an array of `ty`.
    pub fn size(&self, ty: Type) -> u64 {
        c!(LLVMABISizeOfType(self.layout(), ty.0))
    }

    /// The bytes that an access of `ty` touches.
    pub fn stored_size(&self, ty: Type) -> u64 {
        c!(LLVMStoreSizeOfType(self.layout(), ty.0))
    }

    /// The size of an `alloca` whose count is constant.
    pub fn allocated_size(&self, alloca: Value) -> Option<u64> {
        alloca.operand(0).constant()?.checked_mul(self.size(Type(c!(LLVMGetAllocatedType(alloca.0)))))
    }

    /// The offset and the type of a field or an element of an aggregate type.
    fn member(&self, aggregate: Type, index: u64) -> (u64, Type) {
        if aggregate.kind() == LLVMTypeKind::LLVMStructTypeKind {
            let field = Type(c!(LLVMStructGetTypeAtIndex(aggregate.0, index as u32)));
            return (c!(LLVMOffsetOfElement(self.layout(), aggregate.0, index as u32)), field);
        }
        let element = Type(c!(LLVMGetElementType(aggregate.0)));
        (index.wrapping_mul(self.size(element)), element)
    }

    /// The members of a constant aggregate, with their offsets.
    pub fn members(&self, aggregate: Value) -> Vec<(u64, Value)> {
        let members = (0..).map_while(|index| value(c!(LLVMGetAggregateElement(aggregate.0, index))));
        (0..).zip(members).map(|(index, member)| (self.member(aggregate.ty(), index).0, member)).collect()
    }

    /// What a `getelementptr` adds to its pointer: a constant, and signed indices with their strides.
    pub fn offsets(&self, gep: Value) -> (u64, Vec<(Value, u64)>) {
        let (mut ty, mut constant, mut terms) = (Type(c!(LLVMGetGEPSourceElementType(gep.0))), 0_u64, Vec::new());
        for (depth, &index) in gep.operands()[1..].iter().enumerate() {
            let known = index.constant().map(|_| c!(LLVMConstIntGetSExtValue(index.0)) as u64);
            let (offset, inner) = match depth {
                0 => (known.unwrap_or(0).wrapping_mul(self.size(ty)), ty),
                _ => self.member(ty, known.unwrap_or(0)),
            };
            terms.extend(known.is_none().then(|| (index, self.size(inner))));
            (ty, constant) = (inner, constant.wrapping_add(offset));
        }
        (constant, terms)
    }

    fn metadata_kind(&self, name: &str) -> u32 {
        c!(LLVMGetMDKindIDInContext(self.context, name.as_ptr().cast(), name.len() as u32))
    }

    pub fn has_metadata(&self, instruction: Value, kind: &str) -> bool {
        !c!(LLVMGetMetadata(instruction.0, self.metadata_kind(kind))).is_null()
    }

    /// Attaches the one node of the module's named metadata `node`, or with `None` removes what is attached.
    pub fn set_metadata(&self, instruction: Value, kind: &str, node: Option<&CStr>) {
        let mut found = std::ptr::null_mut();
        if let Some(name) = node {
            assert_eq!(c!(LLVMGetNamedMetadataNumOperands(self.module, name.as_ptr())), 1);
            c!(LLVMGetNamedMetadataOperands(self.module, name.as_ptr(), &mut found));
        }
        c!(LLVMSetMetadata(instruction.0, self.metadata_kind(kind), found));
    }

    pub fn new_block(&self, function: Value) -> Block {
        Block(c!(LLVMAppendBasicBlockInContext(self.context, function.0, UNNAMED)))
    }

    /// Ends a block of `function` with a jump after `instruction`. No successor may have a phi.
    pub fn split_after(&self, instruction: Value, function: Value) {
        let (rest, block): (Vec<_>, _) =
            (successors(instruction.next(), |it| it.next()).collect(), self.new_block(function));
        c!(LLVMSetCurrentDebugLocation2(self.at_end(block).builder(), std::ptr::null_mut()));
        for moved in rest {
            c!(LLVMInstructionRemoveFromParent(moved.0));
            c!(LLVMInsertIntoBuilder(self.builder(), moved.0));
        }
        self.at_end(instruction.block().expect("it is an instruction")).jump(block);
    }

    /// Makes an instruction's line one of `function`, where it is about to move.
    pub fn adopt(&self, instruction: Value, function: Value) {
        let mut location = c!(LLVMGetSubprogram(function.0));
        if !location.is_null() {
            location = c!(LLVMDIBuilderCreateDebugLocation(
                self.context,
                instruction.line(),
                1,
                location,
                std::ptr::null_mut()
            ));
        }
        c!(LLVMInstructionSetDebugLoc(instruction.0, location));
    }

    pub fn before(&self, instruction: Value) -> &Self {
        c!(LLVMPositionBuilderBefore(self.builder(), instruction.0));
        self
    }

    pub fn at_end(&self, block: Block) -> &Self {
        c!(LLVMPositionBuilderAtEnd(self.builder(), block.0));
        self
    }

    /// Calls the function `name`, which is declared as the call needs it.
    pub fn call(&self, name: &str, result: Type, arguments: &[Value]) -> Value {
        let mut types: Vec<_> = arguments.iter().map(|argument| argument.ty().0).collect();
        let signature = c!(LLVMFunctionType(result.0, types.as_mut_ptr(), types.len() as u32, 0));
        let function = self.function(name).map(|function| function.0).unwrap_or_else(|| {
            let name = CString::new(name).unwrap_or_default();
            c!(LLVMAddFunction(self.module, name.as_ptr(), signature))
        });
        let (mut arguments, count) = (raw(arguments), arguments.len() as u32);
        Value(c!(LLVMBuildCall2(self.builder(), signature, function, arguments.as_mut_ptr(), count, UNNAMED)))
    }

    pub fn binary(&self, opcode: Opcode, x: Value, y: Value) -> Value {
        Value(c!(LLVMBuildBinOp(self.builder(), opcode, x.0, y.0, UNNAMED)))
    }

    /// A value of type `ty` stays as it is.
    pub fn cast(&self, opcode: Opcode, x: Value, ty: Type) -> Value {
        Value(c!(LLVMBuildCast(self.builder(), opcode, x.0, ty.0, UNNAMED)))
    }

    pub fn below(&self, x: Value, y: Value) -> Value {
        Value(c!(LLVMBuildICmp(self.builder(), Predicate::LLVMIntULT, x.0, y.0, UNNAMED)))
    }

    /// Room for `count` values, aligned for any access.
    pub fn alloca(&self, ty: Type, count: u64) -> Value {
        let ty = if count == 1 { ty.0 } else { c!(LLVMArrayType2(ty.0, count)) };
        let alloca = c!(LLVMBuildAlloca(self.builder(), ty, UNNAMED));
        c!(LLVMSetAlignment(alloca, 16));
        Value(alloca)
    }

    pub fn offset(&self, pointer: Value, mut bytes: Value) -> Value {
        Value(c!(LLVMBuildGEP2(self.builder(), self.integer(8).0, pointer.0, &mut bytes.0, 1, UNNAMED)))
    }

    /// A load that assumes no alignment.
    pub fn load(&self, ty: Type, pointer: Value) -> Value {
        let load = c!(LLVMBuildLoad2(self.builder(), ty.0, pointer.0, UNNAMED));
        c!(LLVMSetAlignment(load, 1));
        Value(load)
    }

    /// A store that assumes no alignment.
    pub fn store(&self, value: Value, pointer: Value) {
        c!(LLVMSetAlignment(LLVMBuildStore(self.builder(), value.0, pointer.0), 1));
    }

    pub fn phi(&self, first: Value, from: Block) -> Value {
        let phi = Value(c!(LLVMBuildPhi(self.builder(), first.ty().0, UNNAMED)));
        phi.add_incoming(first, from);
        phi
    }

    /// Inserts a copy of an instruction, with other operands.
    pub fn copy(&self, instruction: Value, operands: &[Value]) -> Value {
        let copy = Value(c!(LLVMInstructionClone(instruction.0)));
        operands.iter().enumerate().for_each(|(index, &operand)| copy.set_operand(index, operand));
        c!(LLVMInsertIntoBuilder(self.builder(), copy.0));
        copy
    }

    pub fn jump(&self, to: Block) -> Value {
        Value(c!(LLVMBuildBr(self.builder(), to.0)))
    }

    pub fn branch(&self, condition: Value, then: Block, otherwise: Block) -> Value {
        Value(c!(LLVMBuildCondBr(self.builder(), condition.0, then.0, otherwise.0)))
    }

    pub fn switch(&self, key: Value, otherwise: Block) -> Value {
        Value(c!(LLVMBuildSwitch(self.builder(), key.0, otherwise.0, 0)))
    }

    /// Adds a case to a `switch`.
    pub fn add_case(&self, switch: Value, key: usize, to: Block) {
        c!(LLVMAddCase(switch.0, self.i32(key).0, to.0));
    }
}
