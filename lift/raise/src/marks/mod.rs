//! Marks: calls to probes, placed at the original instructions while they are lifted.
//!
//! A [`Hook`] says where its calls go and what they are told. Each becomes an [`Op::Mark`] with just those facts as
//! arguments, so a fact that no hook asks for costs nothing. `semantics::marks` places them.

mod dataflow;
mod shelter;
mod site;

use recubin_binary::Lines;
use recubin_ir::{Builder, Kernel, Op, Value};
use recubin_sass::{Opcode, Predicate, Register};

pub(crate) use self::dataflow::survey;
pub use self::site::{Access, Class, Direction, Flow, Line, Scope, Site, Source, Space, ValueType};
use crate::Refusal;
use crate::program::Program;

/// A function of a probe, and when to call it.
#[derive(Clone, Debug)]
pub struct Hook {
    /// For messages.
    pub name: String,
    pub position: Position,
    /// An instruction must match one term of each clause.
    pub selector: Vec<Vec<Term>>,
    /// Its arguments.
    pub facts: Vec<Fact>,
}

/// Where a hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    KernelEntry,
    KernelExit,
    BlockEntry,
    BlockExit,
    /// Before an instruction, in all lanes that come to it, whatever its predicate.
    Issue,
    /// Before an access, which is skipped and reads zeros where the hook returns 0.
    Gate,
    /// Before an instruction, in the lanes that run it.
    Before,
    After,
    /// After lanes have waited for each other, by the program's wish or to keep step. Only [`Fact::Site`] and
    /// [`Fact::Lanes`] are known there. With such a hook, all accesses of code before sm_70 keep step.
    Meeting,
}

/// A test of an instruction, or with `is_negated` its opposite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    pub test: Test,
    pub is_negated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    Class(Class),
    Direction(Direction),
    /// A generic access is tested when it runs.
    Space(Space),
    Opcode(Opcode),
    /// An address in the kernel's own section.
    Pc(u32),
}

/// Something that a hook is told. It has 32 bits unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fact {
    /// A pointer to the thread's memory for probes.
    Memory,
    /// The instruction's index among the kernel's sites.
    Site,
    /// [`Site::address`].
    Pc,
    /// [`Site::block`].
    Block,
    /// The instructions in that block.
    Length,
    /// The lanes that run the hook together.
    Lanes,
    /// The same, or 0 where the warp runs the hook exactly as often as the lane that runs it most.
    UnalignedLanes,
    /// Qualifies that 0, unless it is all ones: lanes that ran the hook at this site unequally often are counted apart.
    PartedBy,
    Predicate,
    /// 64 bits. Outside global memory it is an offset.
    Address,
    Size,
    /// A [`Space`] other than the generic one.
    Space,
    Direction,
    /// 64 bits: where the space ends, unless it is global memory.
    Limit,
    /// 64 bits: the result after an instruction, and else what it stores or where it branches to.
    Value,
    /// 64 bits: the upper half of a value of 128.
    Upper,
    /// A [`ValueType`].
    Type,
    Register(Register),
    Flag(Predicate),
}

/// The hooks for one kernel, and its instructions.
pub(crate) struct Marks<'a> {
    pub hooks: &'a [Hook],
    pub sites: Vec<Site>,
    /// The instructions in each block.
    pub lengths: Vec<u32>,
}

impl<'a> Marks<'a> {
    pub fn new(program: &Program<'_>, lines: &Lines, hooks: &'a [Hook]) -> Result<Self, Refusal> {
        let mut sites = site::describe(program, lines);
        if hooks
            .iter()
            .flat_map(|hook| hook.selector.iter().flatten())
            .any(|it| it.test == Test::Class(Class::Sheltered))
        {
            shelter::find(program, &mut sites)?;
        }
        let lengths = sites.chunk_by(|x, y| x.block == y.block).map(|block| block.len() as u32).collect();
        Ok(Self { hooks, sites, lengths })
    }

    /// The hooks at `position`, each with its operation.
    pub fn at(&self, position: Position) -> impl Iterator<Item = (Op, &'a Hook)> + use<'a> {
        let hooks = (0..).zip(self.hooks).filter(move |(_, hook)| hook.position == position);
        hooks.map(move |(number, hook)| (Op::Mark { hook: number, answers: position == Position::Gate }, hook))
    }

    pub fn watches_meetings(&self) -> bool {
        self.at(Position::Meeting).next().is_some()
    }
}

/// Marks the warp barriers, which are known only once convergence is explicit.
pub(crate) fn mark_meetings(kernel: &mut Kernel, program: &Program<'_>) {
    let Some(marks) = program.marks.as_ref().filter(|marks| marks.watches_meetings()) else { return };
    for function in kernel.functions_mut() {
        let mut b = Builder::new(function);
        for block in b.blocks() {
            for effect in std::mem::take(&mut b[block].effects) {
                let Some([guard, lanes]) = b.matches(effect, Op::WarpBarrier) else {
                    b[block].effects.push(effect);
                    continue;
                };
                // A barrier that orders an access also orders the hooks before that access.
                let origin = b[effect].origin;
                let precedes = |hook| marks.hooks[usize::from(hook)].position != Position::After;
                let is_own = |&&it: &&Value| {
                    matches!(b[it].op, Op::Mark { hook, .. } if precedes(hook)) && b[it].origin == origin
                };
                let hooks = b[block].effects.iter().rev().take_while(is_own).count();
                let others = b[block].effects.len() - hooks;
                let hooks = b[block].effects.split_off(others);
                b[block].effects.push(effect);
                let site = b.i32(program.index_of(origin).unwrap_or(0) as u32);
                for (op, hook) in marks.at(Position::Meeting) {
                    let facts = hook.facts.iter().map(|&fact| if fact == Fact::Lanes { lanes } else { site });
                    let mark = b.add_effect(op, guard, &facts.collect::<Vec<_>>(), origin);
                    b[block].effects.push(mark);
                }
                b[block].effects.extend(hooks);
            }
        }
    }
}
