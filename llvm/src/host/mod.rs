//! Compiles a kernel's LLVM IR for the processor that we run on.
//!
//! A [`HostKernel`] is a kernel with its calls inlined and its variables placed. Compiling it takes three steps: `lower`
//! replaces accesses and intrinsics with calls to a small library, `regions` cuts the result at its waits and puts each
//! piece into a loop over threads, and LLVM does the rest. The device that runs the [`Code`] decides which threads run
//! when; [`abi`] is what the two agree on.

pub mod abi;
mod api;
mod bounds;
mod floats;
mod graph;
mod images;
mod intrinsics;
mod jit;
mod library;
mod lower;
mod probes;
mod range;
mod recursion;
mod regions;
mod roles;
mod soft;
mod spans;
mod statics;
mod survey;

use std::ops::{Range, RangeInclusive};

use inkwell::targets::TargetMachine;
use inkwell::{OptimizationLevel, module::Module, passes::PassBuilderOptions};

use self::abi::{Entry, Fold, Point, Site};
use self::api::{Editor, Value};
use self::bounds::Bounds;
pub use self::probes::Tallies;
use self::survey::Survey;
pub use self::{roles::Uses, statics::Static};
use crate::helpers::matrix;
use crate::legalize::emulate;
use crate::{Error, Result, Session, bitcode};

/// From this many instructions on, LLVM's good register allocator takes seconds, which a small launch never repays.
const HUGE: usize = 8000;

/// A module of LLVM IR for NVPTX.
pub struct HostModule {
    ir: Vec<u8>,
    /// Its variables.
    pub statics: Vec<Static>,
    /// The names of its kernels, and the places of their parameters.
    pub kernels: Vec<(String, Vec<Range<u64>>)>,
}

/// A kernel that is ready to be compiled.
pub struct HostKernel {
    name: String,
    bitcode: Vec<u8>,
    /// The functions that its calls become.
    definitions: String,
    bounds: Bounds,
    /// What a launch must provide.
    pub layout: Layout,
}

/// What a launch must provide for a kernel.
#[derive(Clone, Debug)]
pub struct Layout {
    /// Where the last parameter ends.
    pub parameter_size: usize,
    /// What each four bytes of the parameters are used for.
    pub uses: Vec<Uses>,
    /// The static part of shared memory.
    pub shared_size: usize,
    /// A thread's stack.
    pub frame_size: usize,
    /// Whether any thread ever waits for another.
    pub waits: bool,
    /// Whether it names shared memory.
    pub shares: bool,
    /// Whether it reads each axis of the thread's place in the block.
    pub thread_axes: [bool; 3],
    /// Whether it reads each axis of the block's place in the grid.
    pub block_axes: [bool; 3],
    /// Whether it has an approximate instruction.
    pub approximates: bool,
    /// The most threads in a block, from its launch bounds.
    pub max_threads: Option<u32>,
    /// The only size of a block, from its launch bounds.
    pub required_threads: Option<[u32; 3]>,
    /// The blocks of a cluster, if it asks for clusters.
    pub cluster: Option<[u32; 3]>,
    /// Whether its probes send messages.
    pub sends: bool,
    /// What they tally.
    pub tallies: Tallies,
    /// The instructions that the device may have to speak of.
    pub sites: Vec<Site>,
}

/// The launches that specialised code is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Specialisation {
    /// The size of a block.
    pub block: [u32; 3],
    /// For each site, whether it is known to stay in bounds.
    pub proved: Vec<bool>,
}

/// A kernel as machine code of the host.
pub struct Code {
    _mapped: jit::Mapped,
    /// Valid while this lives.
    pub entry: Entry,
    /// Likewise, if it has tallies.
    pub fold: Option<Fold>,
    /// The places where a thread can stand.
    pub points: Vec<Point>,
    /// How many slots it uses.
    pub slot_count: usize,
}

impl HostModule {
    /// Reads bitcode or textual IR.
    pub fn new(ir: &[u8]) -> Result<Self> {
        let session = Session::default();
        let module = crate::job::read(&session, ir)?;
        let editor = Editor::new(&module);
        let names = crate::job::kernels(&module).map(|kernel| kernel.get_name().to_string_lossy().into_owned());
        let signature = |name: String| find(&editor, &name).map(|kernel| (name, survey::parameters(&editor, kernel)));
        let kernels = names.map(signature).collect::<Result<_>>()?;
        Ok(Self { ir: ir.to_vec(), statics: statics::read(&editor)?, kernels })
    }

    /// Prepares one of [`HostModule::kernels`], given the device address of each of [`HostModule::statics`].
    pub fn kernel(&self, name: &str, addresses: &[u64]) -> Result<HostKernel> {
        let (session, machine) = (Session::default(), jit::machine(OptimizationLevel::None)?);
        let module = session.parse(&self.ir)?;
        emulate(&module, matrix::is_portable, "the CPU device")?;
        module.set_triple(&machine.get_triple());
        module.set_data_layout(&machine.get_target_data().get_data_layout());
        let editor = Editor::new(&module);
        let kernel = find(&editor, name)?;
        statics::place(&editor, addresses);
        // The device stands in for the helpers that reach images.
        let is_callee = |function: &Value| *function != kernel && images::number(&function.name()).is_none();
        for function in defined(&editor).filter(is_callee) {
            function.make_internal();
            editor.always_inline(function);
        }
        run(&module, "globaldce,always-inline,globaldce,function(unreachableblockelim)", &machine)?;
        let recursive: Vec<_> = defined(&editor).filter(is_callee).collect();
        if !recursive.is_empty() {
            recursion::merge(&editor, kernel, &recursive, |pipeline| run(&module, pipeline, &machine))?;
        }
        // Each loop gets one way in, and each way back a block of its own.
        run(&module, "function(unreachableblockelim,loop-simplify,break-crit-edges)", &machine)?;
        let shares = !editor.globals().is_empty();
        let shared_size = statics::place_shared(&editor) as usize;
        let tallies = Tallies::place(&editor, kernel)?;

        let survey = Survey::new(&editor, kernel)?;
        let (definitions, waits) = lower::definitions(&survey)?;
        let bound = |key| launch_bound(&module, name, key);
        let calls = |part: &str| editor.functions().iter().any(|function| function.name().contains(part));
        let layout = Layout {
            parameter_size: survey.parameter_size() as usize,
            uses: roles::uses(&editor, kernel, &survey),
            shared_size,
            frame_size: survey.frame_size.next_multiple_of(16) as usize,
            waits,
            shares,
            thread_axes: [".tid.x", ".tid.y", ".tid.z"].map(calls),
            block_axes: [".ctaid.x", ".ctaid.y", ".ctaid.z"].map(calls),
            approximates: calls(".approx") || calls(".tanh"),
            max_threads: bound("nvvm.maxntid").map(|size| size.into_iter().fold(1, u32::saturating_mul)),
            required_threads: bound("nvvm.reqntid"),
            cluster: bound("nvvm.cluster_dim"),
            sends: calls("probe.send") || calls("probe.ask"),
            tallies,
            sites: survey.items.iter().map(|item| item.site).collect(),
        };
        let bounds = Bounds::new(&editor, kernel, &survey);
        Ok(HostKernel { name: name.to_owned(), bitcode: bitcode(&module), definitions, bounds, layout })
    }
}

impl HostKernel {
    /// For each site that is an access known to be aligned in this launch: where it can start.
    pub fn reach(&self, parameters: &[u8], grid: [u32; 3], block: [u32; 3]) -> Vec<Option<RangeInclusive<u64>>> {
        self.bounds.evaluate(parameters, grid, block)
    }

    /// Compiles quickly for any launch, or thoroughly for some.
    pub fn compile(&self, specialisation: Option<&Specialisation>) -> Result<Code> {
        let level = if specialisation.is_some() { OptimizationLevel::Default } else { OptimizationLevel::Less };
        let (session, machine) = (Session::default(), jit::machine(level)?);
        let module = session.parse(&self.bitcode)?;
        let editor = Editor::new(&module);
        let kernel = find(&editor, &self.name)?;
        let survey = Survey::new(&editor, kernel)?;
        module.strip_debug_info();
        let library = library::text(&self.layout, specialisation.map(|it| it.block)) + &self.definitions;
        library::link(&session, &module, &library)?;

        let waits = lower::lower(&editor, kernel, &survey, specialisation.map(|it| &it.proved[..]));
        // The vectoriser takes no code that has vectors already.
        run(&module, "always-inline,function(unreachableblockelim,scalarizer<load-store>)", &machine)?;
        let entry = find(&editor, library::ENTRY)?;
        let (points, slot_count) = regions::cut(&editor, kernel, entry, &waits);
        run(&module, "always-inline", &machine)?;
        regions::bind_arguments(&editor, entry);
        // Threads that never wait share one stack.
        if self.layout.frame_stride() == self.layout.frame_size {
            regions::mark_parallel(&editor, entry);
        }
        let has_tallies = !self.layout.tallies.is_empty();
        let fold = editor.function(probes::FOLD).filter(|_| has_tallies);
        defined(&editor).filter(|&function| function != entry && Some(function) != fold).for_each(Value::make_internal);
        run(&module, "globaldce", &machine)?;
        module.verify().map_err(|error| Error::rejected("internal error", error.to_string_lossy()))?;

        let quick = "function(sroa,early-cse,instsimplify,simplifycfg,early-cse)";
        run(&module, if specialisation.is_some() { "default<O2>" } else { quick }, &machine)?;
        if std::env::var_os("RECUBIN_PRINT_HOST_IR").is_some() {
            module.print_to_stderr();
        }
        let size = entry.instructions().len();
        let machine =
            if specialisation.is_none() && size > HUGE { jit::machine(OptimizationLevel::None)? } else { machine };
        let (_mapped, entry) = jit::Mapped::new(&module, &machine, library::ENTRY)?;
        let fold = has_tallies.then(|| _mapped.fold(probes::FOLD)).transpose()?;
        Ok(Code { _mapped, entry, fold, points, slot_count })
    }
}

impl Layout {
    /// The size of the buffer for the parameters. Machine code reads them in whole words, padding included.
    pub fn parameter_room(&self) -> usize {
        self.parameter_size.max(1).next_multiple_of(16)
    }

    /// The blocks of a cluster along each axis.
    pub fn cluster_size(&self) -> [u32; 3] {
        self.cluster.unwrap_or([1; 3])
    }

    /// The distance between two threads' stacks.
    pub fn frame_stride(&self) -> usize {
        if self.waits { self.frame_size } else { 0 }
    }
}

/// Compiles textual IR that is meant for the host to an object file, quickly.
pub fn object(ir: &str) -> Result<Vec<u8>> {
    let (session, machine) = (Session::default(), jit::machine(OptimizationLevel::None)?);
    let module = session.parse(ir.as_bytes())?;
    module.set_triple(&machine.get_triple());
    module.set_data_layout(&machine.get_target_data().get_data_layout());
    let object = machine.write_to_memory_buffer(&module, inkwell::targets::FileType::Object);
    object.map(|object| object.as_slice().to_vec()).map_err(|error| Error::rejected("LLVM", error.to_string_lossy()))
}

fn defined(editor: &Editor<'_>) -> impl Iterator<Item = Value> {
    editor.functions().into_iter().filter(|function| !function.blocks().is_empty())
}

fn find(editor: &Editor<'_>, name: &str) -> Result<Value> {
    let found = editor.function(name).filter(|function| !function.blocks().is_empty());
    found.ok_or_else(|| Error::Setup(format!("there is no kernel {name:?}")))
}

fn launch_bound(module: &Module<'_>, kernel: &str, key: &str) -> Option<[u32; 3]> {
    let attribute =
        module.get_function(kernel)?.get_string_attribute(inkwell::attributes::AttributeLoc::Function, key)?;
    let mut sizes = attribute.get_string_value().to_str().ok()?.split(',').map(|size| size.trim().parse().ok());
    Some([(); 3].map(|()| sizes.next().flatten().unwrap_or(1)))
}

fn run(module: &Module<'_>, pipeline: &str, machine: &TargetMachine) -> Result<()> {
    let options = PassBuilderOptions::create();
    options.set_loop_vectorization(true);
    options.set_loop_slp_vectorization(true);
    module.run_passes(pipeline, machine, options).map_err(|error| Error::rejected("LLVM", error.to_string_lossy()))
}
