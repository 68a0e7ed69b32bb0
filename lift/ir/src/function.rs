//! A function: its values, and its blocks with their edges.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use cranelift_entity::{PrimaryMap, entity_impl};
use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use crate::{Op, Type};

/// A node of a [`Function`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(u32);
entity_impl!(Value, "v");

/// A basic block of a [`Function`].
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Block(u32);
entity_impl!(Block, "b");

pub type Args = SmallVec<Value, 4>;

/// The definition of a [`Value`].
#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub ty: Type,
    pub args: Args,
    /// The address of the machine instruction that it comes from.
    pub origin: u32,
}

/// How a block ends. No two edges of a block have the same target.
#[derive(Clone, Debug, Default)]
pub enum Terminator {
    Jump(Block),
    /// To the first block if the condition is true.
    Branch(Value, [Block; 2]),
    /// Each key goes with a block, and any other value traps.
    Switch(Value, Vec<u32>, Vec<Block>),
    Return(Vec<Value>),
    /// Ends the thread.
    Exit,
    #[default]
    Unreachable,
}

impl Terminator {
    pub fn successors(&self) -> &[Block] {
        match self {
            Self::Jump(target) => std::slice::from_ref(target),
            Self::Branch(_, targets) => targets,
            Self::Switch(_, _, targets) => targets,
            Self::Return(_) | Self::Exit | Self::Unreachable => &[],
        }
    }

    fn successors_mut(&mut self) -> &mut [Block] {
        match self {
            Self::Jump(target) => std::slice::from_mut(target),
            Self::Branch(_, targets) => targets,
            Self::Switch(_, _, targets) => targets,
            Self::Return(_) | Self::Exit | Self::Unreachable => &mut [],
        }
    }

    pub fn args(&self) -> &[Value] {
        match self {
            Self::Branch(value, _) | Self::Switch(value, ..) => std::slice::from_ref(value),
            Self::Return(values) => values,
            Self::Jump(_) | Self::Exit | Self::Unreachable => &[],
        }
    }

    pub fn args_mut(&mut self) -> &mut [Value] {
        match self {
            Self::Branch(value, _) | Self::Switch(value, ..) => std::slice::from_mut(value),
            Self::Return(values) => values,
            Self::Jump(_) | Self::Exit | Self::Unreachable => &mut [],
        }
    }
}

/// The contents of a [`Block`].
#[derive(Clone, Debug, Default)]
pub struct BlockData {
    /// In the order of the phis' arguments.
    pub predecessors: SmallVec<Block, 2>,
    pub phis: Vec<Value>,
    pub effects: Vec<Value>,
    pub terminator: Terminator,
    /// The address of the first machine instruction.
    pub start: u32,
    /// The address of the last.
    pub end: u32,
}

/// A kernel's body or one of its subroutines.
#[derive(Clone, Debug)]
pub struct Function {
    pub name: String,
    pub arguments: Vec<Type>,
    pub results: Vec<Type>,
    /// The size of [`Symbol::Frame`](crate::Symbol::Frame).
    pub frame_size: u32,
    nodes: PrimaryMap<Value, Node>,
    blocks: PrimaryMap<Block, BlockData>,
    /// The pure nodes, each with its hash.
    interned: HashTable<(u32, Value)>,
}

impl Function {
    /// The block where a function starts. It has no predecessors.
    pub const ENTRY: Block = Block(0);

    /// A function with an empty entry block, and room for `capacity` values.
    pub fn new(name: impl Into<String>, capacity: usize) -> Self {
        Self {
            name: name.into(),
            arguments: Vec::new(),
            results: Vec::new(),
            frame_size: 0,
            nodes: PrimaryMap::with_capacity(capacity),
            blocks: PrimaryMap::from_iter([BlockData::default()]),
            interned: HashTable::with_capacity(capacity),
        }
    }

    /// How many values were ever made.
    pub fn value_count(&self) -> usize {
        self.nodes.len()
    }

    /// The operations of all values that were ever made.
    pub fn ops(&self) -> impl Iterator<Item = Op> {
        self.nodes.values().map(|node| node.op)
    }

    /// All blocks. One that cannot be reached is empty after a rewrite.
    pub fn blocks(&self) -> impl DoubleEndedIterator<Item = Block> + ExactSizeIterator + use<> {
        self.blocks.keys()
    }

    /// All effects, each with its block.
    pub fn effects(&self) -> impl Iterator<Item = (Block, Value)> + '_ {
        self.blocks.iter().flat_map(|(block, data)| data.effects.iter().map(move |&effect| (block, effect)))
    }

    /// A new block for the code at `start`.
    pub fn add_block(&mut self, start: u32) -> Block {
        self.blocks.push(BlockData { start, end: start, ..BlockData::default() })
    }

    /// A phi without arguments yet.
    pub fn add_phi(&mut self, block: Block, ty: Type) -> Value {
        let origin = self[block].start;
        let phi = self.nodes.push(Node { op: Op::Phi, ty, args: Args::new(), origin });
        self[block].phis.push(phi);
        phi
    }

    /// An effect, which the caller puts into a block.
    pub fn add_effect(&mut self, op: Op, guard: Value, args: &[Value], origin: u32) -> Value {
        let args = std::iter::once(guard).chain(args.iter().copied()).collect();
        self.nodes.push(Node { op, ty: Type::Effect, args, origin })
    }

    /// A pure node like `value` that is not shared with it, and so gets a place of its own.
    pub fn add_copy(&mut self, value: Value, origin: u32) -> Value {
        self.nodes.push(Node { origin, ..self[value].clone() })
    }

    /// The one pure node of this form.
    pub(crate) fn intern(&mut self, op: Op, ty: Type, args: &[Value], origin: u32) -> Value {
        let hash = hash(op, ty, args);
        let nodes = &mut self.nodes;
        let same = |&(other, value): &(u32, Value)| {
            other == hash && {
                let node = &nodes[value];
                node.op == op && node.ty == ty && *node.args == *args
            }
        };
        let entry = self.interned.entry(spread(hash), same, |&(hash, _)| spread(hash));
        entry.or_insert_with(|| (hash, nodes.push(Node { op, ty, args: args.into(), origin }))).get().1
    }

    /// Gives the pure node `value` another operation. Any other node of that form must be dead, or be redefined too.
    pub fn redefine(&mut self, value: Value, op: Op) {
        self[value].op = op;
        let hash = hash(op, self[value].ty, &self[value].args);
        let same = |&(other, _): &(u32, Value)| other == hash;
        self.interned.entry(spread(hash), same, |&(hash, _)| spread(hash)).insert((hash, value));
    }

    /// Makes `old`, a phi or a pure node, stand for `new`, which must not depend on it except through a phi.
    pub fn replace(&mut self, old: Value, new: Value) {
        debug_assert!(old != new && self[old].ty == self[new].ty);
        self[old].op = Op::Copy;
        self[old].args = [new].into();
    }

    /// What `value` stands for.
    pub fn resolve(&self, mut value: Value) -> Value {
        while self[value].op == Op::Copy {
            value = self[value].args[0];
        }
        value
    }

    /// The bits of `value` if it is a constant.
    pub fn constant(&self, value: Value) -> Option<u64> {
        match self[value].op {
            Op::Const(bits) => Some(bits),
            _ => None,
        }
    }

    /// The arguments of `value` if its operation is `op`.
    pub fn matches<const N: usize>(&self, value: Value, op: Op) -> Option<[Value; N]> {
        let node = &self[value];
        if node.op == op { node.args[..].try_into().ok() } else { None }
    }

    /// The first argument and the constant second argument of `value` if its operation is `op`.
    pub fn with_constant(&self, value: Value, op: Op) -> Option<(Value, u64)> {
        let [x, y] = self.matches(value, op)?;
        Some((x, self.constant(y)?))
    }

    /// What `value` negates, if it is the `Xor` of something with all ones.
    pub fn inverted(&self, value: Value) -> Option<Value> {
        self.with_constant(value, Op::Xor).filter(|&(_, bits)| bits == self[value].ty.mask()).map(|(x, _)| x)
    }

    /// What `value` is where `condition` is true and where it is false, if it is a choice by that or its inverse.
    pub fn arms(&self, value: Value, condition: Value) -> Option<(Value, Value)> {
        let [chooser, x, y] = self.matches(value, Op::Select)?;
        if chooser == condition { Some((x, y)) } else { (self.inverted(condition)? == chooser).then_some((y, x)) }
    }

    /// The effect and the index of `value` if it is a result.
    pub fn result_of(&self, value: Value) -> Option<(Value, u16)> {
        match self[value].op {
            Op::Result(index) => Some((self[value].args[0], index)),
            _ => None,
        }
    }

    /// Ends `block`, which becomes the last predecessor of each target.
    pub fn terminate(&mut self, block: Block, terminator: Terminator) {
        for &target in terminator.successors() {
            self[target].predecessors.push(block);
        }
        self[block].terminator = terminator;
    }

    /// Takes `from` out of the predecessors and phis of `to`.
    pub(crate) fn remove_predecessor(&mut self, from: Block, to: Block) {
        if let Some(index) = self[to].predecessors.iter().position(|&block| block == from) {
            self[to].predecessors.remove(index);
            for &phi in &self.blocks[to].phis {
                if self.nodes[phi].op == Op::Phi {
                    self.nodes[phi].args.remove(index);
                }
            }
        }
    }

    /// Gives the terminator of `from`, with its edges, to `to`.
    pub fn move_terminator(&mut self, from: Block, to: Block) {
        let terminator = std::mem::take(&mut self[from].terminator);
        for &target in terminator.successors() {
            rename(&mut self[target].predecessors, from, to);
        }
        self[to].terminator = terminator;
        self[to].end = self[from].end;
    }

    /// Puts a new, empty block on an edge.
    pub fn split_edge(&mut self, from: Block, to: Block) -> Block {
        let middle = self.add_block(self[from].end);
        rename(self[from].terminator.successors_mut(), to, middle);
        rename(&mut self[to].predecessors, from, middle);
        self[middle].predecessors.push(from);
        self[middle].terminator = Terminator::Jump(to);
        middle
    }

    /// Keeps the effects for which `keep` holds.
    pub fn retain_effects(&mut self, mut keep: impl FnMut(Value, &Node) -> bool) {
        for data in self.blocks.values_mut() {
            data.effects.retain(|&effect| keep(effect, &self.nodes[effect]));
        }
    }
}

fn hash(op: Op, ty: Type, args: &[Value]) -> u32 {
    FxBuildHasher.hash_one((op, ty, args)) as u32
}

/// The table takes its tag from the upper bits of a hash and its slot from the lower.
fn spread(hash: u32) -> u64 {
    u64::from(hash) * 0x1_0000_0001
}

fn rename(blocks: &mut [Block], old: Block, new: Block) {
    blocks.iter_mut().filter(|block| **block == old).for_each(|block| *block = new);
}

impl Index<Value> for Function {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.nodes[value]
    }
}

/// For phis and effects. A pure node is shared, so it is changed only through [`Function::replace`].
impl IndexMut<Value> for Function {
    fn index_mut(&mut self, value: Value) -> &mut Node {
        &mut self.nodes[value]
    }
}

impl Index<Block> for Function {
    type Output = BlockData;

    fn index(&self, block: Block) -> &BlockData {
        &self.blocks[block]
    }
}

impl IndexMut<Block> for Function {
    fn index_mut(&mut self, block: Block) -> &mut BlockData {
        &mut self.blocks[block]
    }
}
