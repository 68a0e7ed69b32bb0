//! A terse builder of LLVM instructions on untyped values, with the few that inkwell lacks.
#![allow(unsafe_code)]

use std::cell::RefCell;

use inkwell::attributes::Attribute;
use inkwell::builder::{Builder, BuilderError};
use inkwell::context::ContextRef;
use inkwell::llvm_sys::{LLVMAtomicOrdering, LLVMAtomicRMWBinOp, core, debuginfo};
use inkwell::module::Module;
use inkwell::types::{AsTypeRef, BasicType, BasicTypeEnum, FunctionType};
use inkwell::values::{AsValueRef, BasicValueEnum, CallSiteValue, FunctionValue, InstructionOpcode, InstructionValue};
use inkwell::{AddressSpace, FloatPredicate, IntPredicate};
use recubin_ir::{Scope, Space, Type};
use smallvec::SmallVec;

pub type Val<'c> = BasicValueEnum<'c>;
pub type Built<T> = Result<T, BuilderError>;

pub struct Code<'c> {
    pub context: ContextRef<'c>,
    pub builder: Builder<'c>,
    pub module: Module<'c>,
    /// Room for the name of an intrinsic.
    name: RefCell<String>,
}

impl<'c> Code<'c> {
    pub fn new(module: Module<'c>) -> Self {
        let context = module.get_context();
        Self { builder: context.create_builder(), context, module, name: RefCell::default() }
    }

    /// Stacks and parameters are generic in LLVM, which finds their spaces by itself.
    pub fn address_space(space: Space) -> AddressSpace {
        AddressSpace::from(match space {
            Space::Generic | Space::Local | Space::Parameter => 0_u16,
            Space::Global => 1,
            Space::Shared => 3,
            Space::Constant => 4,
        })
    }

    pub fn ty(&self, ty: Type) -> BasicTypeEnum<'c> {
        let context = self.context;
        match ty {
            Type::Effect => context.struct_type(&[], false).into(),
            Type::Bool => context.bool_type().into(),
            Type::I8 => context.i8_type().into(),
            Type::I16 => context.i16_type().into(),
            Type::I32 => context.i32_type().into(),
            Type::I64 => context.i64_type().into(),
            Type::F16 => context.f16_type().into(),
            Type::F32 => context.f32_type().into(),
            Type::F64 => context.f64_type().into(),
            Type::F16x2 => context.f16_type().vec_type(2).into(),
            Type::Ptr(space) => context.ptr_type(Self::address_space(space)).into(),
        }
    }

    /// The type that holds `types`: none, the only one, or a structure.
    pub fn results(&self, types: &[Type]) -> Option<BasicTypeEnum<'c>> {
        let fields: Vec<_> = types.iter().map(|&ty| self.ty(ty)).collect();
        if fields.len() < 2 { fields.first().copied() } else { Some(self.context.struct_type(&fields, false).into()) }
    }

    pub fn signature(&self, result: Option<BasicTypeEnum<'c>>, arguments: &[BasicTypeEnum<'c>]) -> FunctionType<'c> {
        let types: Vec<_> = arguments.iter().map(|&ty| ty.into()).collect();
        result.map_or_else(|| self.context.void_type().fn_type(&types, false), |ty| ty.fn_type(&types, false))
    }

    pub fn attribute(&self, name: &str, value: u32) -> Attribute {
        self.context.create_enum_attribute(Attribute::get_named_enum_kind_id(name), value.into())
    }

    /// The constant of a type other than a pointer that has these bits.
    pub fn constant(&self, ty: Type, bits: u64) -> Built<Val<'c>> {
        if ty.is_integer() {
            return Ok(self.ty(ty).into_int_type().const_int(bits, false).into());
        }
        let integer = self.constant(Type::integer(ty.bytes()).unwrap_or(Type::I64), bits)?;
        if ty == Type::F16x2 {
            let lanes = [self.constant(Type::F16, bits & 0xffff)?, self.constant(Type::F16, bits >> 16)?];
            return Ok(inkwell::types::VectorType::const_vector(&lanes).into());
        }
        self.cast(InstructionOpcode::BitCast, integer, ty)
    }

    pub fn i32(&self, value: u32) -> Val<'c> {
        self.context.i32_type().const_int(value.into(), false).into()
    }

    pub fn binary(&self, op: InstructionOpcode, x: Val<'c>, y: Val<'c>) -> Built<Val<'c>> {
        self.builder.build_binop(op, x, y, "")
    }

    /// An operation on the integer `x` and a constant of its type.
    pub fn with_constant(&self, op: InstructionOpcode, x: Val<'c>, y: u64) -> Built<Val<'c>> {
        self.binary(op, x, x.into_int_value().get_type().const_int(y, false).into())
    }

    pub fn cast(&self, op: InstructionOpcode, x: Val<'c>, ty: Type) -> Built<Val<'c>> {
        self.builder.build_cast(op, x, self.ty(ty), "")
    }

    pub fn compare(&self, predicate: IntPredicate, x: Val<'c>, y: Val<'c>) -> Built<Val<'c>> {
        self.builder.build_int_compare(predicate, x.into_int_value(), y.into_int_value(), "").map(Val::from)
    }

    pub fn compare_floats(&self, predicate: FloatPredicate, x: Val<'c>, y: Val<'c>) -> Built<Val<'c>> {
        self.builder.build_float_compare(predicate, x.into_float_value(), y.into_float_value(), "").map(Val::from)
    }

    pub fn select(&self, condition: Val<'c>, x: Val<'c>, y: Val<'c>) -> Built<Val<'c>> {
        self.builder.build_select(condition.into_int_value(), x, y, "")
    }

    pub fn negate(&self, x: Val<'c>) -> Built<Val<'c>> {
        match x {
            Val::VectorValue(lanes) => self.builder.build_float_neg(lanes, "").map(Val::from),
            _ => self.builder.build_float_neg(x.into_float_value(), "").map(Val::from),
        }
    }

    /// Calls the function whose name is the concatenation of `name`, which is declared as the call needs it.
    pub fn call_named(
        &self,
        name: &[&str],
        result: Option<BasicTypeEnum<'c>>,
        args: &[Val<'c>],
    ) -> Built<CallSiteValue<'c>> {
        let mut whole = self.name.borrow_mut();
        whole.clear();
        // With the zero byte in place inkwell makes no copy.
        whole.extend(name.iter().copied().chain(["\0"]));
        let function = self.module.get_function(&whole).unwrap_or_else(|| {
            let types: Vec<_> = args.iter().map(|arg| arg.get_type()).collect();
            self.module.add_function(&whole, self.signature(result, &types), None)
        });
        self.call(function, args)
    }

    pub fn call(&self, function: FunctionValue<'c>, args: &[Val<'c>]) -> Built<CallSiteValue<'c>> {
        let args: SmallVec<_, 8> = args.iter().map(|&arg| arg.into()).collect();
        self.builder.build_call(function, &args, "")
    }

    /// Calls an intrinsic that gives a `ty`.
    pub fn intrinsic(&self, name: &[&str], ty: Type, args: &[Val<'c>]) -> Built<Val<'c>> {
        Ok(self.call_named(name, Some(self.ty(ty)), args)?.try_as_basic_value().unwrap_basic())
    }

    /// Calls one of LLVM's own intrinsics, whose name ends in that of its type.
    pub fn overloaded(&self, name: &str, ty: Type, args: &[Val<'c>]) -> Built<Val<'c>> {
        let suffix = match ty {
            Type::Bool => "i1",
            Type::I8 => "i8",
            Type::I16 => "i16",
            Type::I32 => "i32",
            Type::F16 => "f16",
            Type::F32 => "f32",
            Type::F64 => "f64",
            Type::F16x2 => "v2f16",
            _ => "i64",
        };
        self.intrinsic(&["llvm.", name, ".", suffix], ty, args)
    }

    /// `pointer` plus `bytes`, with no promise that it stays in bounds.
    pub fn offset(&self, pointer: Val<'c>, bytes: Val<'c>) -> Built<Val<'c>> {
        let (byte, pointer) = (self.context.i8_type(), pointer.into_pointer_value());
        // SAFETY: one index is valid for every type.
        unsafe { self.builder.build_gep(byte, pointer, &[bytes.into_int_value()], "") }.map(Val::from)
    }

    /// LLVM's number for `scope`.
    fn scope(&self, scope: Scope) -> u32 {
        let name = ["block", "device", ""][scope as usize];
        // SAFETY: the context is alive, and the length is that of the name.
        unsafe { core::LLVMGetSyncScopeID(self.context.raw(), name.as_ptr().cast(), name.len()) }
    }

    /// Whether `instruction` is atomic with `scope`.
    pub fn has_scope(&self, instruction: InstructionValue<'_>, scope: Scope) -> bool {
        let instruction = instruction.as_value_ref();
        // SAFETY: the instruction is alive, and is asked for its scope only if it has one.
        unsafe {
            core::LLVMIsAtomic(instruction) != 0 && core::LLVMGetAtomicSyncScopeID(instruction) == self.scope(scope)
        }
    }

    /// A relaxed atomic operation. With two operands it compares and exchanges. Gives the old value.
    pub fn atomic(
        &self,
        op: LLVMAtomicRMWBinOp,
        pointer: Val<'c>,
        operands: &[Val<'c>],
        scope: Scope,
    ) -> Built<Val<'c>> {
        let (builder, pointer, scope) = (self.builder.as_mut_ptr(), pointer.into_pointer_value(), self.scope(scope));
        let (pointer, first) = (pointer.as_value_ref(), operands[0].as_value_ref());
        let order = LLVMAtomicOrdering::LLVMAtomicOrderingMonotonic;
        // SAFETY: all values are alive and of this context, and the builder stands in a block. Ill-typed operands
        // only make an instruction that the verifier rejects.
        unsafe {
            let Some(new) = operands.get(1).map(AsValueRef::as_value_ref) else {
                return Ok(Val::new(core::LLVMBuildAtomicRMWSyncScope(builder, op, pointer, first, order, scope)));
            };
            let pair = core::LLVMBuildAtomicCmpXchgSyncScope(builder, pointer, first, new, order, order, scope);
            self.builder.build_extract_value(Val::new(pair).into_struct_value(), 0, "")
        }
    }

    pub fn fence(&self, order: LLVMAtomicOrdering, scope: Scope) {
        // SAFETY: the builder stands in a block.
        unsafe { core::LLVMBuildFenceSyncScope(self.builder.as_mut_ptr(), order, self.scope(scope), c"".as_ptr()) };
    }

    /// Marks the loop that `latch` closes. The first compiler has unrolled what was worth it.
    pub fn forbid_unrolling(&self, latch: InstructionValue<'c>) {
        let (context, kind) = (self.context.raw(), self.context.get_kind_id("llvm.loop"));
        let option = self.context.metadata_node(&[self.context.metadata_string("llvm.loop.unroll.disable").into()]);
        // SAFETY: a loop's node must name itself, so it is made round a temporary, which replacing it also frees.
        unsafe {
            let temporary = debuginfo::LLVMTemporaryMDNode(context, std::ptr::null_mut(), 0);
            let mut fields = [temporary, core::LLVMValueAsMetadata(option.as_value_ref())];
            let node = core::LLVMMDNodeInContext2(context, fields.as_mut_ptr(), fields.len());
            debuginfo::LLVMMetadataReplaceAllUsesWith(temporary, node);
            core::LLVMSetMetadata(latch.as_value_ref(), kind, core::LLVMMetadataAsValue(context, node));
        }
    }

    /// A value of `ty` that may be anything, but is not poison.
    pub fn undefined(&self, ty: BasicTypeEnum<'c>) -> Val<'c> {
        // SAFETY: every basic type has an undefined value, which is a basic value.
        unsafe { Val::new(core::LLVMGetUndef(ty.as_type_ref())) }
    }

    /// The number that `pointer` is, if it is a constant made of one.
    pub fn plain_address(&self, pointer: Val<'c>) -> Option<Val<'c>> {
        let pointer = pointer.as_value_ref();
        // SAFETY: the value is alive, and is asked for its opcode and operand only if it has them.
        unsafe {
            let is_cast = !core::LLVMIsAConstantExpr(pointer).is_null()
                && core::LLVMGetConstOpcode(pointer) == inkwell::llvm_sys::LLVMOpcode::LLVMIntToPtr;
            is_cast.then(|| Val::new(core::LLVMGetOperand(pointer, 0))).filter(|it| it.get_type() == self.ty(Type::I64))
        }
    }

    /// The address of a global plus `bytes`, as a constant generic pointer.
    pub fn constant_address(&self, global: Val<'c>, bytes: i64) -> Val<'c> {
        let generic = self.context.ptr_type(AddressSpace::default());
        let mut pointer = global.into_pointer_value();
        if pointer.get_type() != generic {
            pointer = pointer.const_address_space_cast(generic);
        }
        let index = self.context.i64_type().const_int(bytes as u64, false);
        // SAFETY: one index is valid for every type.
        unsafe { pointer.const_gep(self.context.i8_type(), &[index]) }.into()
    }
}
