//! Writes recubin's IR as LLVM IR with NVVM intrinsics.
//!
//! The result suits every target, the host included: it has no inline PTX, and what a GPU lacks is dealt with just
//! before code generation. With locations, each instruction's line is its SASS address, and its column is 1.

mod code;
mod effects;
mod float;
mod function;
mod integer;
mod matrix;
mod variables;

use inkwell::attributes::{Attribute, AttributeLoc};
use inkwell::builder::BuilderError;
use inkwell::context::Context;
use inkwell::debug_info::{
    AsDIScope, DICompileUnit, DIFlags, DIFlagsConstants, DIScope, DWARFEmissionKind, DWARFSourceLanguage,
    DebugInfoBuilder, debug_metadata_version,
};
use inkwell::module::{FlagBehavior, Linkage, Module};
use inkwell::types::AnyType;
use inkwell::values::{FunctionValue, GlobalValue};
use recubin_ir::{Function, Kernel, Op, Space, Type, Variable};

pub(crate) use self::code::{Code, Val};
use self::function::{Symbols, Writer};

/// LLVM's number for the `ptx_kernel` calling convention.
pub(crate) const PTX_KERNEL: u32 = 71;

/// The function that stands for a thread's memory for probes, until they are woven in.
pub const PROBE_MEMORY: &str = "probe.memory";

/// The function that a mark calls.
pub fn hook_name(hook: usize) -> String {
    format!("probe.hook.{hook}")
}

/// What to put into a module.
#[derive(Clone, Copy, Debug)]
pub struct EmitOptions {
    /// Whether the variables are defined here, or only declared.
    pub define_variables: bool,
    /// Whether instructions get their SASS addresses as debug locations.
    pub locations: bool,
}

impl Default for EmitOptions {
    fn default() -> Self {
        Self { define_variables: true, locations: true }
    }
}

/// Why a kernel cannot be written.
#[derive(Debug, thiserror::Error)]
pub enum EmitError {
    /// Its name is taken, or is one that LLVM reserves.
    #[error("the name {0:?} cannot be used")]
    Name(String),
    /// LLVM's builder found fault with our IR.
    #[error("internal error: {0}")]
    Bug(#[from] BuilderError),
}

/// A module to which kernels are added.
pub struct Emitter<'c> {
    code: Code<'c>,
    debug: Option<(DebugInfoBuilder<'c>, DICompileUnit<'c>)>,
    variables: Vec<GlobalValue<'c>>,
    /// What the optimiser must leave as it is.
    used: Vec<GlobalValue<'c>>,
}

impl<'c> Emitter<'c> {
    /// A module named `name` that holds `variables`.
    pub fn new(context: &'c Context, name: &str, variables: &[Variable], options: EmitOptions) -> Self {
        let module = context.create_module(&name.replace('\0', ""));
        crate::prepare(&module);
        let debug = options.locations.then(|| debug_information(context, &module, name));
        let code = Code::new(module);
        let variables = variables::emit(&code, variables, options.define_variables);
        let used = if options.define_variables { variables.clone() } else { Vec::new() };
        Self { code, debug, variables, used }
    }

    /// Adds a kernel with its subroutines.
    pub fn kernel(&mut self, kernel: &Kernel) -> Result<(), EmitError> {
        let (name, module) = (kernel.name(), &self.code.module);
        let is_taken = module.get_function(name).is_some() || module.get_global(name).is_some();
        if is_taken || name.is_empty() || name.starts_with("llvm.") || name.starts_with(crate::helpers::PREFIX) {
            return Err(EmitError::Name(name.to_owned()));
        }
        let mut functions: Vec<_> = (kernel.subroutines.iter())
            .map(|subroutine| self.declare(subroutine, &format!("{name}${}", subroutine.name), Linkage::Internal))
            .collect();
        // What the first compiler kept as a call from several places is too large to copy.
        let mut calls = vec![0; functions.len()];
        for function in kernel.functions() {
            for (_, effect) in function.effects() {
                if let Op::Call(callee) = function[effect].op {
                    calls[callee as usize] += 1;
                }
            }
        }
        for (function, _) in functions.iter().zip(calls).filter(|&(_, calls)| calls > 1) {
            function.add_attribute(AttributeLoc::Function, self.code.attribute("noinline", 0));
        }
        functions.push(self.declare(&kernel.body, name, Linkage::External));
        self.describe_launch(kernel, functions[kernel.subroutines.len()]);

        let mut symbols = Symbols::new(kernel, &self.variables, &functions);
        for (function, &target) in kernel.functions().zip(&functions) {
            let scope = self.debug.as_ref().map(|debug| (&debug.0, subprogram(debug, function, target)));
            Writer::new(&self.code, &mut symbols, function, target, scope).write()?;
        }
        self.used.extend(symbols.static_shared());
        Ok(())
    }

    /// The finished module.
    pub fn finish(self) -> crate::Result<Module<'c>> {
        self.debug.iter().for_each(|(builder, _)| builder.finalize());
        variables::keep(&self.code, &self.used);
        crate::helpers::define(&self.code.module)?;
        Ok(self.code.module)
    }

    fn declare(&self, function: &Function, name: &str, linkage: Linkage) -> FunctionValue<'c> {
        let code = &self.code;
        let arguments: Vec<_> = function.arguments.iter().map(|&ty| code.ty(ty)).collect();
        let signature = code.signature(code.results(&function.results), &arguments);
        let declared = code.module.add_function(name, signature, Some(linkage));
        for attribute in ["convergent", "nounwind"] {
            declared.add_attribute(AttributeLoc::Function, code.attribute(attribute, 0));
        }
        declared
    }

    /// Gives a kernel what the host sees of it.
    fn describe_launch(&self, kernel: &Kernel, target: FunctionValue<'c>) {
        let context = self.code.context;
        target.set_call_conventions(PTX_KERNEL);
        for ((index, parameter), &ty) in (0..).zip(&kernel.parameters).zip(&kernel.body.arguments) {
            if ty == Type::Ptr(Space::Parameter) {
                let bytes = context.i8_type().array_type(parameter.size).as_any_type_enum();
                let by_value = context.create_type_attribute(Attribute::get_named_enum_kind_id("byval"), bytes);
                target.add_attribute(AttributeLoc::Param(index), by_value);
                target.add_attribute(AttributeLoc::Param(index), self.code.attribute("align", parameter.alignment));
            }
        }
        let sizes = |size: [u32; 3]| size.map(|threads| threads.to_string()).join(",");
        let bounds = [
            ("nvvm.maxntid", kernel.bounds.max_threads.map(sizes)),
            ("nvvm.reqntid", kernel.bounds.required_threads.map(sizes)),
            ("nvvm.cluster_dim", kernel.bounds.cluster.map(sizes)),
            ("nvvm.maxclusterrank", kernel.bounds.max_cluster_blocks.map(|blocks| blocks.to_string())),
            ("nvvm.maxnreg", kernel.bounds.max_registers.map(|registers| registers.to_string())),
        ];
        for (key, value) in bounds.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            target.add_attribute(AttributeLoc::Function, context.create_string_attribute(key, &value));
        }
    }
}

fn debug_information<'c>(
    context: &'c Context,
    module: &Module<'c>,
    file: &str,
) -> (DebugInfoBuilder<'c>, DICompileUnit<'c>) {
    let version = context.i32_type().const_int(debug_metadata_version().into(), false);
    module.add_basic_value_flag("Debug Info Version", FlagBehavior::Warning, version);
    let (language, kind) = (DWARFSourceLanguage::MipsAssembler, DWARFEmissionKind::LineTablesOnly);
    module
        .create_debug_info_builder(true, language, file, "", "recubin", true, "", 0, "", kind, 0, false, false, "", "")
}

fn subprogram<'c>(
    (builder, unit): &(DebugInfoBuilder<'c>, DICompileUnit<'c>),
    function: &Function,
    target: FunctionValue<'c>,
) -> DIScope<'c> {
    let (file, line, flags) = (unit.get_file(), function[Function::ENTRY].start, DIFlags::ZERO);
    let (ty, is_local) =
        (builder.create_subroutine_type(file, None, &[], flags), target.get_linkage() == Linkage::Internal);
    let scope = file.as_debug_info_scope();
    let described =
        builder.create_function(scope, &function.name, None, file, line, ty, is_local, true, line, flags, true);
    target.set_subprogram(described);
    described.as_debug_info_scope()
}
