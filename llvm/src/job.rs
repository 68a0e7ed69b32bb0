//! One trip through LLVM: read a module, run passes on it, and write bitcode or PTX.

use inkwell::module::{Linkage, Module};
use inkwell::targets::FileType;
use inkwell::values::FunctionValue;
use inkwell::{AddressSpace, builder::BuilderError, passes::PassBuilderOptions};
use serde::{Deserialize, Serialize};

use crate::emit::PTX_KERNEL;
use crate::legalize::legalize;
use crate::{Error, Passes, Result, Session, TRIPLE, Target, bitcode, helpers, ptx};

/// What to do with a module.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// The GPU to optimise and generate code for.
    pub target: Target,
    /// The passes to run first.
    pub passes: Passes,
    /// Kernels to replace with ones that print their name and trap.
    pub stubs: Vec<String>,
    /// Kernels to leave out.
    pub dropped: Vec<String>,
    /// What to return.
    pub product: Product,
}

/// What a [`Job`] returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Product {
    /// The names of the module's kernels, each followed by a zero byte. No passes run.
    KernelNames,
    /// Bitcode.
    Bitcode,
    /// PTX.
    Ptx,
}

impl Job {
    /// A job that keeps every kernel.
    pub fn new(target: Target, passes: Passes, product: Product) -> Self {
        Self { target, passes, stubs: Vec::new(), dropped: Vec::new(), product }
    }

    /// Runs the job on bitcode or textual IR in this process, which LLVM may abort.
    pub fn run(&self, ir: &[u8]) -> Result<Vec<u8>> {
        let session = Session::default();
        let module = read(&session, ir)?;
        match self.product {
            Product::KernelNames => {
                Ok(kernels(&module).flat_map(|kernel| kernel.get_name().to_bytes_with_nul().to_vec()).collect())
            }
            Product::Bitcode => Ok(bitcode(&self.transform(&session, module)?)),
            Product::Ptx => self.generate(&session, self.transform(&session, module)?),
        }
    }

    fn transform<'a>(&self, session: &'a Session, module: Module<'a>) -> Result<Module<'a>> {
        if !self.stubs.is_empty() || !self.dropped.is_empty() {
            let named =
                |names: &[String]| -> Vec<_> { names.iter().filter_map(|name| module.get_function(name)).collect() };
            for kernel in named(&self.dropped) {
                kernel.set_linkage(Linkage::Internal);
            }
            for kernel in named(&self.stubs) {
                divert_to_trap(&module, kernel).map_err(|error| Error::rejected("LLVM", error))?;
            }
            let machine = self.target.machine(self.passes.code_generation_level())?;
            module
                .run_passes("function(unreachableblockelim),globaldce", &machine, PassBuilderOptions::create())
                .map_err(|error| Error::rejected("LLVM", error.to_string_lossy()))?;
        }
        self.passes.run(session, module, self.target, self.product)
    }

    fn generate(&self, session: &Session, module: Module<'_>) -> Result<Vec<u8>> {
        let machine = self.target.machine(self.passes.code_generation_level())?;
        let module = legalize(module, self.target.arch())?;
        if helpers::make_private(&module) {
            module
                .run_passes("always-inline,globaldce", &machine, PassBuilderOptions::create())
                .map_err(|error| Error::rejected("LLVM", error.to_string_lossy()))?;
        }
        // LLVM repairs the names of private symbols, but prints the others as they are.
        for symbol in module.get_globals().chain(module.get_functions().map(FunctionValue::as_global_value)) {
            let name = symbol.get_name().to_string_lossy();
            let is_private = matches!(symbol.get_linkage(), Linkage::Private | Linkage::Internal);
            if !is_private && !name.starts_with("llvm.") && !ptx::is_identifier(&name) {
                return Err(Error::Rejected(format!("PTX cannot spell the name {name:?}")));
            }
        }
        // With debug information the PTX would ask ptxas for unoptimised code.
        module.strip_debug_info();
        let ptx = machine.write_to_memory_buffer(&module, FileType::Assembly);
        session.check()?;
        let ptx = ptx.map_err(|error| Error::rejected("LLVM", error.to_string_lossy()))?;
        Ok(ptx::shift_upper_halves(&String::from_utf8_lossy(ptx.as_slice())).into_bytes())
    }
}

/// Reads a module, which must be valid and for NVPTX.
pub(crate) fn read<'a>(session: &'a Session, ir: &[u8]) -> Result<Module<'a>> {
    let module = session.parse(ir)?;
    let triple = module.get_triple().as_str().to_string_lossy().into_owned();
    if !triple.is_empty() && !triple.starts_with("nvptx64") {
        return Err(Error::Setup(format!("the LLVM IR is for {triple}, not for {TRIPLE}")));
    }
    crate::prepare(&module);
    module.verify().map_err(|error| Error::rejected("not valid LLVM IR", error.to_string_lossy()))?;
    Ok(module)
}

pub(crate) fn kernels<'a>(module: &Module<'a>) -> impl Iterator<Item = FunctionValue<'a>> {
    module.get_functions().filter(|f| f.get_call_conventions() == PTX_KERNEL && f.count_basic_blocks() > 0)
}

/// Gives a kernel a new entry block that prints its name and traps, which leaves the old body unreachable.
fn divert_to_trap<'a>(module: &Module<'a>, kernel: FunctionValue<'a>) -> Result<(), BuilderError> {
    let Some(entry) = kernel.get_first_basic_block() else { return Ok(()) };
    let context = module.get_context();
    let builder = context.create_builder();
    builder.position_at_end(context.prepend_basic_block(entry, "refused"));
    let pointer = context.ptr_type(AddressSpace::default());
    let declare =
        |name, signature| module.get_function(name).unwrap_or_else(|| module.add_function(name, signature, None));
    let vprintf = declare("vprintf", context.i32_type().fn_type(&[pointer.into(), pointer.into()], false));
    let name = kernel.get_name().to_string_lossy().replace('%', "%%");
    let message =
        builder.build_global_string_ptr(&format!("recubin: kernel {name} could not be ported\n"), "refusal")?;
    builder.build_call(vprintf, &[message.as_pointer_value().into(), pointer.const_null().into()], "")?;
    builder.build_call(declare("llvm.trap", context.void_type().fn_type(&[], false)), &[], "")?;
    builder.build_unreachable()?;
    // What the attributes promised of the old body does not hold for the new one.
    for promise in ["memory", "willreturn", "mustprogress", "nosync", "nofree"] {
        let kind = inkwell::attributes::Attribute::get_named_enum_kind_id(promise);
        kernel.remove_enum_attribute(inkwell::attributes::AttributeLoc::Function, kind);
    }
    Ok(())
}
