//! A kernel and its callees, decoded once into a form that runs quickly.
//!
//! Every operand is a slot in the running function's register file, literals and special registers included. A PTX
//! instruction with several results becomes several operations.

mod access;
mod builder;
pub(crate) mod cluster;
mod image;
mod instruction;
pub(crate) mod layout;
pub(crate) mod order;
mod phase;
mod special;
pub(crate) mod tensor;

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use crate::semantics::{Eval, Type, Width};
use crate::syntax::{Function, Module, Result, Space};
use layout::Layout;
pub(crate) use special::Special;

/// An index into a function's registers.
pub(crate) type Slot = u32;
/// Always reads as zero.
pub(crate) const ZERO: Slot = 0;
/// Takes the results that nobody wants.
pub(crate) const SINK: Slot = 1;

/// A memory operand with the shape of what it moves.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Access {
    pub space: Space,
    pub base: Slot,
    pub offset: u64,
    /// Bytes in an element, and the number of elements.
    pub size: u8,
    pub count: u8,
    /// It may be how a thread waits for another: volatile, or ordered.
    pub polls: bool,
}

/// What the lanes of a warp do together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Collective {
    Sync,
    ShuffleUp,
    ShuffleDown,
    ShuffleButterfly,
    ShuffleIndex,
    All,
    Any,
    Uniform,
    Ballot,
    MatchAny(Type),
    MatchAll(Type),
    Reduce(Reduction, Type),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reduction {
    Add,
    Min,
    Max,
    And,
    Or,
    Xor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arrival {
    Wait,
    Pass,
    /// Wait, and reduce a predicate over the threads that arrive.
    Reduce(Reduction),
}

pub(crate) struct Call {
    /// Holds the callee's address.
    pub target: Slot,
    /// Where the arguments and results lie in the caller's frame.
    pub arguments: Vec<Range<u32>>,
    pub results: Vec<Range<u32>>,
}

pub(crate) enum Op {
    Compute {
        eval: Eval,
        result: Slot,
        sources: [Slot; 4],
    },
    Load {
        access: Access,
        width: Width,
        results: [Slot; 4],
    },
    Store {
        access: Access,
        sources: [Slot; 4],
    },
    Atomic {
        access: Access,
        eval: Eval,
        result: Slot,
        sources: [Slot; 2],
    },
    Branch {
        target: u32,
    },
    Switch {
        index: Slot,
        targets: Vec<u32>,
    },
    Call(Box<Call>),
    Return,
    Exit,
    Trap,
    /// Without a mask it is an instruction from before Volta, for whichever lanes run together.
    Warp {
        kind: Collective,
        mask: Option<Slot>,
        results: [Slot; 2],
        sources: [Slot; 3],
    },
    Barrier {
        arrival: Arrival,
        /// All lanes of a warp must come to this very instruction.
        aligned: bool,
        id: Slot,
        threads: Option<Slot>,
        result: Slot,
        source: Slot,
    },
    Tensor(Box<tensor::Tensor>),
    ActiveMask {
        result: Slot,
    },
    Clock {
        result: Slot,
    },
    Sleep,
    Nothing,
    /// Stops the run if it is reached.
    Unsupported,
}

impl Op {
    pub fn results(&self) -> &[Slot] {
        match self {
            Self::Load { results, .. } => results,
            Self::Warp { results, .. } => results,
            Self::Tensor(tensor) => &tensor.results,
            Self::Compute { result, .. }
            | Self::Atomic { result, .. }
            | Self::Barrier { result, .. }
            | Self::ActiveMask { result }
            | Self::Clock { result } => std::slice::from_ref(result),
            _ => &[],
        }
    }
}

pub(crate) struct Inst {
    pub op: Op,
    /// The operation is skipped if the low bit of `guard` equals `skip_on`.
    pub guard: Slot,
    pub skip_on: u8,
    pub ends_step: EndsStep,
}

/// Whether in lockstep the other lanes must catch up after an operation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum EndsStep {
    Never,
    /// A plain global access. ptxas reorders those, so a result must not depend on whether they do.
    Perhaps,
    Always,
}

/// Where an operation came from.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub line: u32,
    pub opcode: Arc<str>,
    /// The instruction's text; the same for all of its operations.
    pub span: Range<usize>,
}

/// One function.
#[derive(Default)]
pub(crate) struct Routine {
    pub address: u64,
    pub code: Range<u32>,
    pub slots: u32,
    pub constants: Vec<(Slot, u64)>,
    pub specials: Vec<(Slot, Special)>,
    /// The frame holds `.local` variables, and the parameters of this function and of its calls.
    pub frame_size: u32,
    pub parameters: Vec<Range<u32>>,
    pub results: Vec<Range<u32>>,
}

/// A kernel that is ready to run.
pub struct Program {
    pub(crate) code: Vec<Inst>,
    pub(crate) origins: Vec<Origin>,
    /// The kernel comes first.
    pub(crate) routines: Vec<Routine>,
    pub(crate) order: order::Order,
    pub(crate) layout: Layout,
    pub(crate) max_threads: Option<[u32; 3]>,
    pub(crate) required_threads: Option<[u32; 3]>,
    pub(crate) cluster_size: Option<[u32; 3]>,
}

/// The function that `module` means by `name`, with the module that has its body.
fn definition<'m>(module: &'m Module, name: &str) -> Option<(&'m Module, &'m Function)> {
    static RUNTIME: LazyLock<Module> = LazyLock::new(|| Module::parse(include_str!("runtime.ptx")).expect("valid PTX"));
    let declared = module.function(name)?;
    if declared.is_defined() { Some((module, declared)) } else { Some((&RUNTIME, RUNTIME.function(name)?)) }
}

impl Program {
    /// Decodes `kernel`. An instruction that the oracle does not know is only an error once a thread reaches it.
    pub fn load(module: &Module, kernel: &str) -> Result<Self> {
        let kernel = module.kernel(kernel)?;
        let mut program = Self {
            code: Vec::new(),
            origins: Vec::new(),
            routines: Vec::new(),
            order: order::Order::default(),
            layout: Layout::new(module, kernel),
            max_threads: kernel.max_threads,
            required_threads: kernel.required_threads,
            cluster_size: kernel.cluster_size,
        };
        let mut functions = vec![(module, kernel)];
        let references = module.variables.iter().flat_map(|(variable, _)| &variable.references);
        functions.extend(references.filter_map(|it| definition(module, &it.symbol)));
        while let Some(&(home, function)) = functions.get(program.routines.len()) {
            let start = program.code.len();
            for callee in builder::build(home, function, &mut program)? {
                if !functions.iter().any(|known| known.1.name == callee.1.name) {
                    functions.push(callee);
                }
            }
            // The runtime's code has no place in the module's text.
            for origin in program.origins[start..].iter_mut().filter(|_| !std::ptr::eq(home, module)) {
                (origin.line, origin.span) = (0, 0..0);
            }
        }
        program.order = order::Order::new(&mut program.code);
        Ok(program)
    }

    /// The offset and size of each parameter.
    pub fn parameters(&self) -> &[Range<u32>] {
        &self.layout.parameters
    }

    /// Whether it has a float multiply and a float add without a rounding mode, which ptxas is free to fuse.
    pub fn may_fuse(&self) -> bool {
        let has = |names: &[&str]| {
            self.origins.iter().any(|origin| {
                let mut opcode = crate::semantics::Opcode::new(&origin.opcode);
                let unrounded = opcode.take_with(crate::semantics::Round::from_name).is_none();
                names.contains(&opcode.name) && opcode.ty().is_some_and(Type::is_float) && unrounded
            })
        };
        // ptxas turns a division by a power of two into a multiplication.
        (has(&["mul"]) || self.origins.iter().any(|it| it.opcode.starts_with("div.rn"))) && has(&["add", "sub"])
    }

    /// The first operation of each PTX instruction.
    pub(crate) fn instructions(&self) -> impl Iterator<Item = usize> {
        (0..self.code.len()).filter(|&pc| {
            let span = &self.origins[pc].span;
            !span.is_empty() && (pc == 0 || self.origins[pc - 1].span != *span)
        })
    }
}
