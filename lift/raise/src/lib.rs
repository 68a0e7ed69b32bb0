//! Raises a kernel's machine code to the IR, exactly or not at all.
//!
//! The stages, in order: `flow` finds the blocks; `translate` runs `semantics` over them to build SSA; `converge` makes
//! explicit which lanes run together; `recover` rewrites correct code into better code; `guards` turns predicated
//! effects into branches.

mod call_graph;
mod calls;
mod converge;
mod flow;
mod generation;
mod guards;
mod link;
pub mod marks;
mod program;
mod recover;
mod refusal;
mod semantics;
mod signature;
mod state;
mod transfer;
mod translate;
mod unshare;
mod variables;

use std::sync::OnceLock;

use recubin_binary::{self as binary, Cubin};
use recubin_ir::{self as ir, Builder, Function, Op, Space, Symbol, SystemCall, Terminator, Type};
use recubin_sass::Decoder;

use crate::generation::Generation;
use crate::marks::{Hook, Marks, Position, Site};
use crate::program::Program;
pub use crate::recover::{Recovery, Step, UnknownStep};
pub use crate::refusal::{Error, Reason, Refusal};
pub use crate::variables::variables;

/// How to lift.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub recovery: Recovery,
}

/// Whether code for `arch` can be lifted.
pub fn supports(arch: binary::Arch) -> bool {
    Generation::of(arch.sm).is_some()
}

/// Lifts the kernels of one cubin.
pub struct Lifter<'a> {
    cubin: &'a Cubin,
    generation: &'static Generation,
    decoder: Decoder,
    variables: Vec<ir::Variable>,
    address_taken: Vec<link::Import>,
    lines: OnceLock<binary::Lines>,
    options: Options,
}

impl<'a> Lifter<'a> {
    pub fn new(cubin: &'a Cubin, options: Options) -> Result<Self, Error> {
        let unsupported = || Error::Architecture(cubin.arch);
        let generation = Generation::of(cubin.arch.sm).ok_or_else(unsupported)?;
        let decoder = Decoder::new(cubin.arch.sm).map_err(|_| unsupported())?;
        // Hand-written cubins say that they are relocatable, but have nothing to link.
        let needs_linking = |kernel: &binary::Kernel| !kernel.code.relocations.is_empty();
        if cubin.relocatable && (!cubin.functions.is_empty() || cubin.kernels.iter().any(needs_linking)) {
            return Err(Error::Relocatable);
        }
        Ok(Self {
            cubin,
            generation,
            decoder,
            variables: variables(cubin)?,
            address_taken: link::address_taken(cubin),
            lines: OnceLock::new(),
            options,
        })
    }

    /// The module's variables, which [`Symbol::Variable`] counts.
    pub fn variables(&self) -> &[ir::Variable] {
        &self.variables
    }

    /// Lifts one of the cubin's kernels.
    pub fn kernel(&self, source: &binary::Kernel) -> Result<ir::Kernel, Refusal> {
        let program = self.program(source)?;
        self.refine(translate::kernel(&program)?, &program)
    }

    /// The instructions of one of the cubin's kernels, and of the functions that it needs.
    pub fn sites(&self, source: &binary::Kernel) -> Result<Vec<Site>, Refusal> {
        Ok(Marks::new(&self.program(source)?, self.lines(), &[])?.sites)
    }

    /// Lifts a kernel with a mark for each call to one of `hooks`. Also returns its [`Lifter::sites`].
    pub fn marked_kernel(&self, source: &binary::Kernel, hooks: &[Hook]) -> Result<(ir::Kernel, Vec<Site>), Refusal> {
        let mut program = self.program(source)?;
        program.marks = Some(Marks::new(&program, self.lines(), hooks)?);
        let kernel = translate::kernel(&program)?;
        let has_gates = hooks.iter().any(|hook| hook.position == Position::Gate);
        let flows = if has_gates { marks::survey(&kernel, &program) } else { Vec::new() };
        let kernel = self.refine(kernel, &program)?;
        let mut sites = program.marks.map(|marks| marks.sites).unwrap_or_default();
        sites.iter_mut().zip(flows).for_each(|(site, flow)| site.flow = flow);
        Ok((kernel, sites))
    }

    fn lines(&self) -> &binary::Lines {
        self.lines.get_or_init(|| self.cubin.lines.by_section())
    }

    fn program<'p>(&'p self, source: &'p binary::Kernel) -> Result<Program<'p>, Refusal> {
        Program::new(self.cubin, self.generation, source, &self.decoder, &self.address_taken)
    }

    /// The stages after translation.
    fn refine(&self, mut kernel: ir::Kernel, program: &Program<'_>) -> Result<ir::Kernel, Refusal> {
        // Folding an expansion takes branches away, which is best done before they cost ballots.
        let (early, late) = Step::ALL.split_at(1);
        self.options.recovery.run(early, &mut kernel, &self.variables);
        kernel.functions_mut().for_each(semantics::answer_division_checks);
        converge::make_explicit(&mut kernel, program);
        marks::mark_meetings(&mut kernel, program);
        self.options.recovery.run(late, &mut kernel, &self.variables);
        calls::prune(&mut kernel);
        for function in kernel.functions_mut() {
            let unknown = |&value: &ir::Value| match function[value].op {
                Op::Unknown(address) => Some(address),
                _ => None,
            };
            if let Some(address) = function.live_values().iter().find_map(unknown) {
                return Err(program.refuse_at(address, Reason::UnknownResult));
            }
            unshare::run(function);
            guards::to_branches(function);
            if cfg!(debug_assertions) {
                ir::verify(function).map_err(|error| Reason::Bug(error.to_string()))?;
            }
        }
        Ok(kernel)
    }
}

/// A kernel that the host cannot tell from `source`, but that prints its name and traps.
pub fn stub(source: &binary::Kernel) -> ir::Kernel {
    let mut kernel = signature::empty_kernel(source, source.shared_size);
    let message = format!("recubin: kernel {} could not be ported\n\0", source.name.replace('%', "%%"));
    kernel.tables.push(message.into_bytes());
    let mut b = Builder::new(&mut kernel.body);
    let always = b.bool(true);
    let table = b.make(Op::Address(Symbol::Table(0)), Type::Ptr(Space::Global), &[]);
    let format = b.make(Op::ToGeneric, Type::Ptr(Space::Generic), &[table]);
    let print = b.add_effect(Op::System(SystemCall::Print), always, &[format, format], 0);
    let trap = b.add_effect(Op::Trap, always, &[], 0);
    b[Function::ENTRY].effects = vec![print, trap];
    b.terminate(Function::ENTRY, Terminator::Exit);
    kernel
}
