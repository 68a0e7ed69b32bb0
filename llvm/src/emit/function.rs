//! Writes one function: its blocks, its phis, and the symbols that it names.

use inkwell::basic_block::BasicBlock;
use inkwell::debug_info::{DIScope, DebugInfoBuilder};
use inkwell::module::Linkage;
use inkwell::types::BasicTypeEnum;
use inkwell::values::{BasicValue, FunctionValue, GlobalValue, InstructionOpcode, InstructionValue, PhiValue};
use recubin_ir::{
    Axis, Block, ClusterFact, EntityRef, Function, Kernel, Op, Outcomes, Schedule, SecondaryMap, Space, Special,
    Symbol, Terminator, Type, Value,
};
use smallvec::SmallVec;

use super::code::{Built, Code, Val};
use super::{effects, float, integer};

/// What the functions of one kernel can name. Shared memory and tables are made when they are first named.
pub struct Symbols<'a, 'c> {
    kernel: &'a Kernel,
    variables: &'a [GlobalValue<'c>],
    functions: &'a [FunctionValue<'c>],
    shared: Option<GlobalValue<'c>>,
    tables: Vec<Option<GlobalValue<'c>>>,
}

impl<'a, 'c> Symbols<'a, 'c> {
    pub fn new(kernel: &'a Kernel, variables: &'a [GlobalValue<'c>], functions: &'a [FunctionValue<'c>]) -> Self {
        Self { kernel, variables, functions, shared: None, tables: vec![None; kernel.tables.len()] }
    }

    /// The kernel's array of shared memory, if it has a static part. Accesses may run on into the dynamic part.
    pub fn static_shared(&self) -> Option<GlobalValue<'c>> {
        self.shared.filter(|_| self.kernel.shared.size > 0)
    }

    fn address(&mut self, code: &Code<'c>, symbol: Symbol, function: &Function) -> Built<Val<'c>> {
        let kernel = self.kernel;
        let own = |ty: BasicTypeEnum<'c>, space, what: &str, alignment, value: Val<'c>| {
            let global =
                code.module.add_global(ty, Some(Code::address_space(space)), &format!("{}${what}", kernel.name()));
            global.set_alignment(alignment);
            global.set_linkage(Linkage::Internal);
            global.set_initializer(&value);
            global
        };
        let bytes = |size| BasicTypeEnum::from(code.context.i8_type().array_type(size));
        let global = match symbol {
            Symbol::Variable(index) => self.variables[index as usize],
            Symbol::Table(index) => *self.tables[index as usize].get_or_insert_with(|| {
                let contents = Val::from(code.context.const_string(&kernel.tables[index as usize], false));
                let table = own(contents.get_type(), Space::Global, &format!("table{index}"), 16, contents);
                table.set_constant(true);
                table
            }),
            Symbol::Shared => *self.shared.get_or_insert_with(|| {
                let (ty, alignment) = (bytes(kernel.shared.size), kernel.shared.alignment);
                if kernel.shared.size > 0 {
                    return own(ty, Space::Shared, "shared", alignment, code.undefined(ty));
                }
                let name = format!("{}$shared", kernel.name());
                let dynamic = code.module.add_global(ty, Some(Code::address_space(Space::Shared)), &name);
                dynamic.set_alignment(alignment);
                dynamic
            }),
            Symbol::ProbeMemory => return code.intrinsic(&[super::PROBE_MEMORY], Type::Ptr(Space::Local), &[]),
            Symbol::Stack | Symbol::Frame => {
                let size = if symbol == Symbol::Stack { kernel.stack_size } else { function.frame_size };
                let stack = code.builder.build_alloca(bytes(size), "stack")?;
                stack.as_instruction().map_or(Ok(()), |alloca| alloca.set_alignment(16)).ok();
                return Ok(stack.into());
            }
        };
        Ok(global.as_basic_value_enum())
    }
}

pub struct Writer<'w, 'a, 'c> {
    code: &'w Code<'c>,
    symbols: &'w mut Symbols<'a, 'c>,
    function: &'w Function,
    target: FunctionValue<'c>,
    debug: Option<(&'w DebugInfoBuilder<'c>, DIScope<'c>)>,
    /// The SASS address that the builder's location stands for.
    origin: Option<u32>,
    /// An effect's value is its only result, or a vector or a structure of them.
    values: Vec<Option<Val<'c>>>,
    blocks: SecondaryMap<Block, Option<BasicBlock<'c>>>,
}

impl<'w, 'a, 'c> Writer<'w, 'a, 'c> {
    pub fn new(
        code: &'w Code<'c>,
        symbols: &'w mut Symbols<'a, 'c>,
        function: &'w Function,
        target: FunctionValue<'c>,
        debug: Option<(&'w DebugInfoBuilder<'c>, DIScope<'c>)>,
    ) -> Self {
        let values = vec![None; function.value_count()];
        Self { code, symbols, function, target, debug, origin: None, values, blocks: SecondaryMap::new() }
    }

    pub fn write(mut self) -> Built<()> {
        let (code, function, schedule) = (self.code, self.function, Schedule::new(self.function));
        let mut by_address = schedule.cfg.blocks().to_vec();
        by_address[1..].sort_by_key(|&block| function[block].start);
        for block in by_address {
            self.blocks[block] = Some(code.context.append_basic_block(self.target, ""));
        }
        code.builder.position_at_end(self.block(Function::ENTRY));
        self.locate(function[Function::ENTRY].start);
        // An `alloca` is static only in the entry block.
        for &value in schedule.cfg.blocks().iter().flat_map(|&block| schedule.values(block)) {
            if let Op::Address(Symbol::Stack | Symbol::Frame | Symbol::ProbeMemory) = function[value].op {
                self.values[value.index()] = self.node(value)?;
            }
        }

        let mut phis: Vec<(Block, Value, PhiValue<'c>)> = Vec::new();
        for &block in schedule.cfg.blocks() {
            code.builder.position_at_end(self.block(block));
            for &value in schedule.values(block) {
                if function[value].op == Op::Phi {
                    self.locate(function[block].start);
                    let phi = code.builder.build_phi(code.ty(function[value].ty), "")?;
                    self.values[value.index()] = Some(phi.as_basic_value());
                    phis.push((block, value, phi));
                } else if self.values[value.index()].is_none() {
                    self.values[value.index()] = self.node(value)?;
                }
            }
            self.locate(function[block].end);
            let end = self.terminator(&function[block].terminator)?;
            if function[block].terminator.successors().iter().any(|&next| schedule.cfg.dominates(next, block)) {
                code.forbid_unrolling(end);
            }
        }
        for (block, value, phi) in phis {
            for (&arg, &from) in function[value].args.iter().zip(&function[block].predecessors) {
                phi.add_incoming(&[(&self.value(arg), self.block(from))]);
            }
        }
        Ok(())
    }

    fn block(&self, block: Block) -> BasicBlock<'c> {
        self.blocks[block].expect("the verifier requires that edges join blocks within reach")
    }

    fn value(&self, value: Value) -> Val<'c> {
        self.values[value.index()].expect("the schedule puts each value before its uses")
    }

    fn locate(&mut self, origin: u32) {
        if let Some((debug, scope)) = self.debug
            && self.origin.replace(origin) != Some(origin)
        {
            let location = debug.create_debug_location(self.code.context, origin, 1, scope, None);
            self.code.builder.set_current_debug_location(location);
        }
    }

    fn node(&mut self, value: Value) -> Built<Option<Val<'c>>> {
        let (code, node) = (self.code, &self.function[value]);
        if let Op::Const(bits) = node.op {
            return code.constant(node.ty, bits).map(Some);
        }
        self.locate(node.origin);
        let operands = &node.args[usize::from(node.op.is_effect())..];
        let args: SmallVec<Val<'c>, 6> = operands.iter().map(|&arg| self.value(arg)).collect();
        let from = operands.first().map_or(node.ty, |&arg| self.function[arg].ty);
        Ok(Some(match node.op {
            Op::Call(callee) => {
                return Ok(code.call(self.symbols.functions[callee as usize], &args)?.try_as_basic_value().basic());
            }
            op if op.is_effect() => return effects::emit(code, op, from, &args),
            Op::Unobserved | Op::Unknown(_) => code.undefined(code.ty(node.ty)),
            Op::Argument(index) => self.target.get_nth_param(index).expect("the verifier checks the index"),
            Op::Special(special) => special_register(code, special)?,
            Op::Handle => {
                let object = code.intrinsic(&["llvm.nvvm.texsurf.handle.internal.p1"], Type::I64, &args)?;
                code.cast(inkwell::values::InstructionOpcode::Trunc, object, Type::I32)?
            }
            Op::Address(symbol) => self.symbols.address(code, symbol, self.function)?,
            Op::Result(index) => match args[0] {
                Val::StructValue(results) => code.builder.build_extract_value(results, index.into(), "")?,
                Val::VectorValue(lanes) if args[0].get_type() != code.ty(node.ty) => {
                    code.builder.build_extract_element(lanes, code.i32(index.into()).into_int_value(), "")?
                }
                only => only,
            },
            Op::Copy => args[0],
            Op::Select => code.select(args[0], args[1], args[2])?,
            Op::InBlock => code.intrinsic(&["llvm.nvvm.mapa"], node.ty, &args)?,
            Op::Offset => code.offset(args[0], args[1])?,
            Op::ToGeneric | Op::Bitcast => {
                let cast = match (from.is_pointer(), node.ty.is_pointer()) {
                    (true, true) => InstructionOpcode::AddrSpaceCast,
                    (true, false) => InstructionOpcode::PtrToInt,
                    (false, true) => InstructionOpcode::IntToPtr,
                    (false, false) => InstructionOpcode::BitCast,
                };
                code.cast(cast, args[0], node.ty)?
            }
            Op::LoadInvariant => effects::load(code, node.ty, 1, recubin_ir::Access::ReadOnly, args[0])?,
            op if from.is_float() || node.ty.is_float() => float::emit(code, op, node.ty, from, &args)?,
            op => {
                let constant = operands.last().and_then(|&last| self.function.constant(last));
                integer::emit(code, op, node.ty, &args, constant)?
            }
        }))
    }

    fn terminator(&mut self, terminator: &Terminator) -> Built<InstructionValue<'c>> {
        let (code, builder) = (self.code, &self.code.builder);
        let args: Vec<_> = terminator.args().iter().map(|&arg| self.value(arg)).collect();
        match terminator {
            Terminator::Jump(target) => builder.build_unconditional_branch(self.block(*target)),
            Terminator::Branch(_, [x, y]) => {
                builder.build_conditional_branch(args[0].into_int_value(), self.block(*x), self.block(*y))
            }
            Terminator::Switch(_, keys, targets) => {
                let case = |(&key, &target)| (code.i32(key).into_int_value(), self.block(target));
                let cases: Vec<_> = keys.iter().zip(targets).map(case).collect();
                let stray = code.context.append_basic_block(self.target, "");
                builder.build_switch(args[0].into_int_value(), stray, &cases)?;
                builder.position_at_end(stray);
                code.call_named(&["llvm.trap"], None, &[])?;
                builder.build_unreachable()
            }
            Terminator::Return(_) if args.len() > 1 => builder.build_aggregate_return(&args),
            Terminator::Return(_) => builder.build_return(args.first().map(|value| value as &dyn BasicValue<'c>)),
            Terminator::Exit if std::ptr::eq(self.function, &self.symbols.kernel.body) => builder.build_return(None),
            Terminator::Exit => {
                code.call_named(&["llvm.nvvm.exit"], None, &[]).and_then(|_| builder.build_unreachable())
            }
            Terminator::Unreachable => builder.build_unreachable(),
        }
    }
}

fn special_register<'c>(code: &Code<'c>, special: Special) -> Built<Val<'c>> {
    let axis = |axis: Axis| [".x", ".y", ".z"][axis as usize];
    let (name, part) = match special {
        Special::Thread(along) => ("tid", axis(along)),
        Special::Block(along) => ("ctaid", axis(along)),
        Special::BlockSize(along) => ("ntid", axis(along)),
        Special::GridSize(along) => ("nctaid", axis(along)),
        Special::Lane => ("laneid", ""),
        Special::LaneMask(Outcomes::LT) => ("lanemask", ".lt"),
        Special::LaneMask(Outcomes::LE) => ("lanemask", ".le"),
        Special::LaneMask(Outcomes::GT) => ("lanemask", ".gt"),
        Special::LaneMask(Outcomes::GE) => ("lanemask", ".ge"),
        Special::LaneMask(_) => ("lanemask", ".eq"),
        Special::DynamicSharedSize => ("dynamic_smem_size", ""),
        Special::Cluster(ClusterFact::Rank) => ("cluster.ctarank", ""),
        Special::Cluster(ClusterFact::Blocks) => ("cluster.nctarank", ""),
        Special::Cluster(ClusterFact::Size(along)) => ("cluster.nctaid", axis(along)),
        Special::Cluster(ClusterFact::Count(along)) => ("nclusterid", axis(along)),
        Special::Cluster(ClusterFact::IsExplicit) => {
            let is_explicit = code.intrinsic(&["llvm.nvvm.is_explicit_cluster"], Type::Bool, &[])?;
            return code.cast(InstructionOpcode::ZExt, is_explicit, Type::I32);
        }
        Special::GridBarrier { high } => ("envreg", if high { "1" } else { "2" }),
        Special::Multiprocessors => ("nsmid", ""),
    };
    code.intrinsic(&["llvm.nvvm.read.ptx.sreg.", name, part], Type::I32, &[])
}
