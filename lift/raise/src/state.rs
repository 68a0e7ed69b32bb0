//! The machine's registers as SSA values.
//!
//! Blocks are translated in reverse postorder, each from a copy of the registers that its predecessors left. Where
//! those differ or are not known yet, a register stands for "whatever it held on entering this block", and becomes a
//! phi only if something reads it.

use recubin_ir::{Block, Builder, EntityRef, Function, Op, SecondaryMap, Space, Type, Value};
use recubin_sass::{Predicate, Register};
use rustc_hash::FxHashMap;

use crate::flow::MAX_DEPTH;

/// Something that instructions write and read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var(u16);

impl Var {
    pub const ZERO: Self = Self(0);
    pub const SIGN: Self = Self(1);
    pub const CARRY: Self = Self(2);
    pub const OVERFLOW: Self = Self(3);
    /// Whether the upper words of a wide `IMNMX` were less, and whether they were equal.
    pub const UPPER_LESS: Self = Self(4);
    pub const UPPER_EQUAL: Self = Self(5);
    /// What the last reducing barrier found.
    pub const BARRIER_PREDICATE: Self = Self(6);
    const PREDICATES: u16 = 7;
    const UNIFORM_PREDICATES: u16 = Self::PREDICATES + 8;
    pub const BARRIER_COUNT: Self = Self(Self::UNIFORM_PREDICATES + 8);
    /// The sum of the last `LEA.CC`, whose upper half classifies the whole address.
    pub const LOW_ADDRESS: Self = Self(Self::BARRIER_COUNT.0 + 1);
    /// What the last `LDSLK` read.
    pub const LOCKED: [Self; 2] = [Self(Self::LOW_ADDRESS.0 + 1), Self(Self::LOW_ADDRESS.0 + 2)];
    /// The group before a `WARPSYNC.COLLECTIVE`.
    pub const OUTER_GROUP: Self = Self(Self::LOCKED[1].0 + 1);
    /// The lanes that run together.
    pub const GROUP: Self = Self(Self::OUTER_GROUP.0 + 1);
    const UNIFORM_REGISTERS: u16 = Self::GROUP.0 + 1;
    const REGISTERS: u16 = Self::UNIFORM_REGISTERS + 80;
    pub const STACK_POINTER: Self = Self(Self::REGISTERS + 1);
    /// The tokens of the pending reconvergence points. These and what follows belong to one function.
    const POINTS: u16 = Self::REGISTERS + 255;
    const BARRIERS: u16 = Self::POINTS + MAX_DEPTH as u16;
    const COUNT: usize = Self::BARRIERS as usize + 16;

    /// `None` for a register that reads as zero.
    pub fn register(register: Register) -> Option<Self> {
        match register {
            Register::R(number @ 0..=254) => Some(Self(Self::REGISTERS + u16::from(number))),
            Register::Uniform(number @ ..80) => Some(Self(Self::UNIFORM_REGISTERS + u16::from(number))),
            _ => None,
        }
    }

    /// `None` for a predicate that reads as true.
    pub fn predicate(predicate: Predicate) -> Option<Self> {
        match predicate {
            Predicate::P(number @ ..7) => Some(Self(Self::PREDICATES + u16::from(number))),
            Predicate::Uniform(number @ ..7) => Some(Self(Self::UNIFORM_PREDICATES + u16::from(number))),
            _ => None,
        }
    }

    pub fn point(depth: u8) -> Self {
        Self(Self::POINTS + u16::from(depth))
    }

    pub fn barrier(number: u8) -> Self {
        Self(Self::BARRIERS + u16::from(number % 16))
    }

    pub fn ty(self) -> Type {
        if self < Self::BARRIER_COUNT { Type::Bool } else { Type::I32 }
    }

    pub fn crossing_calls() -> impl Iterator<Item = Self> {
        (0..Self::POINTS).map(Self)
    }

    /// Whether calls pass it. Callees save and restore the convergence barriers that they use.
    fn crosses_calls(self) -> bool {
        self.0 < Self::POINTS
    }
}

/// Something that a subroutine gets from its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    Var(Var),
    /// The word at this offset in the kernel's parameters.
    Parameter(u32),
    Stack,
    ProbeMemory,
}

impl Input {
    fn ty(self) -> Type {
        match self {
            Self::Var(var) => var.ty(),
            Self::Parameter(_) => Type::I32,
            Self::Stack | Self::ProbeMemory => Type::Ptr(Space::Local),
        }
    }
}

/// A [`Value`], or with the top bit set, the [`Block`] on whose entry the variable was last unchanged.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Content(u32);

impl Content {
    const ENTRY: u32 = 1 << 31;

    fn at_entry(block: Block) -> Self {
        Self(block.index() as u32 | Self::ENTRY)
    }
}

type Contents = [Content; Var::COUNT];

pub struct State {
    is_subroutine: bool,
    current: Box<Contents>,
    /// The contents at the end of each block so far, and its group on each edge where that differs.
    exits: SecondaryMap<Block, Option<Box<Contents>>>,
    edge_groups: FxHashMap<(Block, Block), Value>,
    phis: FxHashMap<(Block, Var), Value>,
    /// The phis that have no arguments yet.
    open_phis: Vec<(Block, Var, Value)>,
    written: [bool; Var::COUNT],
    /// One for each argument of a subroutine.
    pub inputs: Vec<Input>,
}

impl State {
    pub fn new(is_subroutine: bool) -> Self {
        Self {
            is_subroutine,
            current: Box::new([Content::at_entry(Function::ENTRY); Var::COUNT]),
            exits: SecondaryMap::new(),
            edge_groups: FxHashMap::default(),
            phis: FxHashMap::default(),
            open_phis: Vec::new(),
            written: [false; Var::COUNT],
            inputs: Vec::new(),
        }
    }

    pub fn is_subroutine(&self) -> bool {
        self.is_subroutine
    }

    /// Starts `block` with what its predecessors agree on.
    pub fn enter(&mut self, block: Block, predecessors: &[Block]) {
        let own = Content::at_entry(block);
        self.current.fill(own);
        for (index, &from) in predecessors.iter().enumerate() {
            let Some(exit) = &self.exits[from] else { return self.current.fill(own) };
            let group = usize::from(Var::GROUP.0);
            let earlier_group = self.current[group];
            if index == 0 {
                *self.current = **exit;
            } else {
                self.current.iter_mut().zip(exit.iter()).for_each(|(x, y)| *x = if x == y { *x } else { own });
            }
            let arriving = self.on_edge(from, block, Var::GROUP);
            self.current[group] = if index == 0 || earlier_group == arriving { arriving } else { own };
        }
    }

    pub fn leave(&mut self, block: Block) {
        self.exits[block] = Some(self.current.clone());
    }

    /// Sets the group of the lanes that take one edge.
    pub fn set_edge_group(&mut self, from: Block, to: Block, group: Value) {
        self.edge_groups.insert((from, to), group);
    }

    fn on_edge(&self, from: Block, to: Block, var: Var) -> Content {
        match (var == Var::GROUP).then(|| self.edge_groups.get(&(from, to))).flatten() {
            Some(group) => Content(group.index() as u32),
            None => self.exits[from].as_ref().map_or(Content::at_entry(Function::ENTRY), |exit| exit[var.0 as usize]),
        }
    }

    pub fn read(&mut self, b: &mut Builder<'_>, var: Var) -> Value {
        let value = self.value_of(b, var, self.current[usize::from(var.0)]);
        self.current[usize::from(var.0)] = Content(value.index() as u32);
        value
    }

    pub fn write(&mut self, var: Var, value: Value) {
        self.current[usize::from(var.0)] = Content(value.index() as u32);
        self.written[usize::from(var.0)] = true;
    }

    fn value_of(&mut self, b: &mut Builder<'_>, var: Var, content: Content) -> Value {
        if content.0 & Content::ENTRY == 0 {
            return Value::new(content.0 as usize);
        }
        match Block::new((content.0 ^ Content::ENTRY) as usize) {
            Function::ENTRY if self.is_subroutine && var.crosses_calls() => self.input(b, Input::Var(var)),
            // A register that was never written holds junk, and zero is junk that cannot become poison.
            Function::ENTRY => b.int(var.ty(), if var == Var::GROUP { u64::MAX } else { 0 }),
            block => *self.phis.entry((block, var)).or_insert_with(|| {
                let phi = b.add_phi(block, var.ty());
                self.open_phis.push((block, var, phi));
                phi
            }),
        }
    }

    /// The argument through which a subroutine gets `input`.
    pub fn input(&mut self, b: &mut Builder<'_>, input: Input) -> Value {
        let index = self.inputs.iter().position(|&other| other == input).unwrap_or_else(|| {
            self.inputs.push(input);
            b.arguments.push(input.ty());
            self.inputs.len() - 1
        });
        b.make(Op::Argument(index as u32), input.ty(), &[])
    }

    /// What the function changes of what calls pass.
    pub fn written(&self) -> impl Iterator<Item = Var> {
        Var::crossing_calls().filter(|var| self.written[usize::from(var.0)])
    }

    /// Starts anew to note what is written, and returns the notes so far.
    pub fn take_written(&mut self) -> [bool; Var::COUNT] {
        std::mem::replace(&mut self.written, [false; Var::COUNT])
    }

    /// Puts the `earlier` notes back, and returns the registers and predicates that were written meanwhile.
    pub fn restore_written(&mut self, earlier: [bool; Var::COUNT]) -> Vec<Var> {
        let is_named = |var: &Var| (Var::PREDICATES..Var::BARRIER_COUNT.0).contains(&var.0) || *var > Var::GROUP;
        let written = self.written().filter(is_named).collect();
        self.written.iter_mut().zip(earlier).for_each(|(now, earlier)| *now |= earlier);
        written
    }

    /// Gives the phis their arguments, once every block has been left.
    pub fn finish(&mut self, b: &mut Builder<'_>) {
        while let Some((block, var, phi)) = self.open_phis.pop() {
            for index in 0..b[block].predecessors.len() {
                let content = self.on_edge(b[block].predecessors[index], block, var);
                let arg = self.value_of(b, var, content);
                b[phi].args.push(arg);
            }
        }
    }
}
