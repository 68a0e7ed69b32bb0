//! Bounds the addresses that each access can use in a launch, so that those in bounds need no check.
//!
//! Addresses and the comparisons that guard them are copied out of LLVM once, as expressions of the parameters and of
//! the thread's place. A launch then evaluates them on [`Range`]s. A value that is loaded is known only by the
//! comparisons. For one that is carried round a loop, a few likely ranges are tried by induction.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use super::abi::{LOCAL, PARAMETERS};
use super::api::{Editor, Opcode, Opcode::*, Predicate, Predicate::*, Value};
use super::range::Range;
use super::survey::{Role, Survey};

/// Beyond this depth an expression counts as unknown, which keeps the recursion short.
const MAX_DEPTH: u32 = 48;
/// The most comparisons that are held against one access; the nearest count.
const MAX_FACTS: usize = 24;
/// Further values of loops count as unknown, which keeps a launch quick.
const MAX_CARRIED: usize = 64;

/// The special registers that a launch bounds, three axes each.
const REGISTERS: [&str; 4] = ["tid", "ctaid", "ntid", "nctaid"];

enum Node {
    Unknown,
    Constant(u64),
    Parameter(usize),
    /// By [`REGISTERS`], and the axis.
    Register(usize, usize),
    Binary(Opcode, usize, usize),
    /// A change of width, or of nothing.
    Resize {
        signed: bool,
        from: usize,
    },
    OneOf(Vec<usize>),
    /// By its number among the [`Carried`].
    Carried(usize),
    /// One of two, which compares so with the other.
    Extreme(Predicate, usize, usize),
}

/// A node compares so with another.
type Fact = (usize, Predicate, usize);

/// A site, the node of its address, and its alignment.
type Access = (usize, usize, u64);

/// A value at the top of a loop.
struct Carried {
    bits: u32,
    /// What it gets from each block before it, with what is known there: from outside the loop, and from within.
    entering: Vec<(usize, Vec<Fact>)>,
    returning: Vec<(usize, Vec<Fact>)>,
}

pub struct Bounds {
    /// Each with its number, those of outer loops first.
    carried: Vec<(usize, Carried)>,
    /// Each with its width.
    nodes: Vec<(Node, u32)>,
    /// For each block with accesses: what is known there.
    blocks: Vec<(Vec<Fact>, Vec<Access>)>,
    site_count: usize,
}

struct Extractor<'a> {
    editor: &'a Editor<'a>,
    kernel: Value,
    survey: &'a Survey,
    nodes: Vec<(Node, u32)>,
    known: HashMap<Value, usize>,
    /// The phis that have become [`Node::Carried`].
    phis: Vec<Value>,
}

impl Bounds {
    pub fn new<'a>(editor: &'a Editor<'a>, kernel: Value, survey: &'a Survey) -> Self {
        let mut extractor =
            Extractor { editor, kernel, survey, nodes: Vec::new(), known: HashMap::new(), phis: Vec::new() };
        let mut accesses = vec![Vec::new(); survey.graph.blocks.len()];
        for (site, item) in survey.items.iter().enumerate() {
            if let (Role::Access(operand), Some(access), Some(block)) =
                (item.role, item.site.access, item.instruction.block())
                && access.size != 0
            {
                let address = extractor.node(item.instruction.operand(operand), MAX_DEPTH);
                accesses[survey.graph.number(block)].push((site, address, access.alignment));
            }
        }
        let dominators = survey.graph.dominators();
        let used = accesses.into_iter().enumerate().filter(|(_, accesses)| !accesses.is_empty());
        let blocks = used.map(|(block, accesses)| (extractor.facts(block, &dominators), accesses)).collect();
        let mut carried = Vec::new();
        while let Some(&phi) = extractor.phis.get(carried.len()) {
            carried.push((carried.len(), extractor.carried(phi, &dominators)));
        }
        carried.sort_by_key(|&(number, _)| extractor.phis[number].block().map(|block| survey.graph.number(block)));
        Self { carried, nodes: extractor.nodes, blocks, site_count: survey.items.len() }
    }

    /// For each site that is an access known to be aligned: the first and the last address that it can start at.
    pub fn evaluate(&self, parameters: &[u8], grid: [u32; 3], block: [u32; 3]) -> Vec<Option<RangeInclusive<u64>>> {
        let unknown = vec![None; self.carried.len()];
        let (mut launch, mut found) =
            (Launch { bounds: self, parameters, grid, block, carried: unknown }, vec![None; self.site_count]);
        self.carried.iter().for_each(|(number, carried)| launch.induce(*number, carried));
        for (facts, accesses) in &self.blocks {
            let mut here = launch.given(facts);
            for &(site, address, alignment) in accesses {
                let Range { low, high, zeros } = here.range(address).read(64, false);
                found[site] = (zeros >= alignment.trailing_zeros()).then_some(low as u64..=high as u64);
            }
        }
        found
    }
}

impl Extractor<'_> {
    fn add(&mut self, node: Node, bits: u32) -> usize {
        self.nodes.push((node, bits));
        self.nodes.len() - 1
    }

    fn node(&mut self, value: Value, depth: u32) -> usize {
        if let Some(&known) = self.known.get(&value) {
            return known;
        }
        let bits = value.ty().bits().filter(|&bits| bits <= 64);
        let node = bits.zip(depth.checked_sub(1)).and_then(|(_, depth)| self.describe(value, depth));
        let node = self.add(node.unwrap_or(Node::Unknown), bits.unwrap_or(64));
        self.known.insert(value, node);
        node
    }

    fn describe(&mut self, value: Value, depth: u32) -> Option<Node> {
        let Self { editor, kernel, survey, .. } = *self;
        let stack = || survey.allocas.iter().find(|(alloca, _)| *alloca == value).map(|(_, offset)| LOCAL + offset);
        if let Some(constant) =
            value.constant().or_else(stack).or_else(|| Some(PARAMETERS + survey.by_value.get(&value)?))
        {
            return Some(Node::Constant(constant));
        }
        if let Some(bytes) = survey.parameter_bytes(editor, kernel, value) {
            return Some(Node::Parameter(bytes.start as usize));
        }
        let mut operand = |index| self.node(value.operand(index), depth);
        Some(match value.opcode()? {
            opcode @ (LLVMAdd | LLVMSub | LLVMMul | LLVMShl | LLVMLShr | LLVMAShr | LLVMAnd | LLVMOr | LLVMXor
            | LLVMUDiv | LLVMURem) => Node::Binary(opcode, operand(0), operand(1)),
            opcode @ (LLVMTrunc | LLVMZExt | LLVMSExt | LLVMPtrToInt | LLVMIntToPtr | LLVMAddrSpaceCast) => {
                Node::Resize { signed: opcode == LLVMSExt, from: operand(0) }
            }
            LLVMSelect => Node::OneOf(vec![operand(1), operand(2)]),
            LLVMPHI => {
                let block = survey.graph.number(value.block()?);
                let is_carried = survey.graph.predecessors[block].iter().any(|&from| from >= block);
                if !is_carried {
                    return Some(Node::OneOf((0..value.operands().len()).map(operand).collect()));
                }
                (self.phis.len() < MAX_CARRIED).then(|| self.phis.push(value))?;
                Node::Carried(self.phis.len() - 1)
            }
            LLVMGetElementPtr => {
                let (mut sum, (constant, terms)) = (operand(0), editor.offsets(value));
                for (index, stride) in terms {
                    let from = self.node(index, depth);
                    let [index, stride] =
                        [Node::Resize { signed: true, from }, Node::Constant(stride)].map(|it| self.add(it, 64));
                    let term = self.add(Node::Binary(LLVMMul, index, stride), 64);
                    sum = self.add(Node::Binary(LLVMAdd, sum, term), 64);
                }
                Node::Binary(LLVMAdd, sum, self.add(Node::Constant(constant), 64))
            }
            _ => match value.callee()?.split('.').collect::<Vec<_>>()[..] {
                ["llvm", "nvvm", "read", "ptx", "sreg", register, axis] => Node::Register(
                    REGISTERS.iter().position(|&name| name == register)?,
                    ["x", "y", "z"].iter().position(|&name| name == axis)?,
                ),
                ["llvm", name, _] => {
                    let extremes =
                        [("smin", LLVMIntSLE), ("smax", LLVMIntSGE), ("umin", LLVMIntULE), ("umax", LLVMIntUGE)];
                    Node::Extreme(extremes.into_iter().find(|it| it.0 == name)?.1, operand(0), operand(1))
                }
                _ => return None,
            },
        })
    }

    fn carried(&mut self, phi: Value, dominators: &[usize]) -> Carried {
        let mut carried = Carried { bits: phi.ty().bits().unwrap_or(64), entering: Vec::new(), returning: Vec::new() };
        let top = phi.block().map(|block| self.survey.graph.number(block));
        for (value, from) in phi.incoming() {
            let from = self.survey.graph.number(from);
            let side = if Some(from) < top { &mut carried.entering } else { &mut carried.returning };
            side.push((self.node(value, MAX_DEPTH), self.facts(from, dominators)));
        }
        carried
    }

    /// What the branches that lead to a block have found.
    fn facts(&mut self, mut block: usize, dominators: &[usize]) -> Vec<Fact> {
        let (graph, mut facts) = (&self.survey.graph, Vec::new());
        while block != 0 && facts.len() < MAX_FACTS {
            if let [from] = graph.predecessors[block][..]
                && let [then, _] = graph.blocks[from].successors()[..]
                && graph.blocks[from].terminator().is(LLVMBr)
            {
                self.learn(graph.blocks[from].terminator().operand(0), then == graph.blocks[block], 4, &mut facts);
            }
            block = dominators[block];
        }
        facts
    }

    fn learn(&mut self, condition: Value, holds: bool, depth: u32, facts: &mut Vec<Fact>) {
        let parts = match (condition.opcode().filter(|_| depth > 0), holds) {
            (Some(LLVMAnd), true) | (Some(LLVMOr), false) => [0, 1],
            (Some(LLVMSelect), true) if condition.operand(2).constant() == Some(0) => [0, 1],
            (Some(LLVMSelect), false) if condition.operand(1).constant() == Some(1) => [0, 2],
            (Some(LLVMICmp), _) if condition.operand(0).ty().bits().is_some_and(|bits| bits <= 64) => {
                let [x, y] = [0, 1].map(|index| self.node(condition.operand(index), MAX_DEPTH));
                let predicate = if holds { condition.predicate() } else { relatives(condition.predicate()).0 };
                return facts.extend([(x, predicate, y), (y, relatives(predicate).1, x)]);
            }
            _ => return,
        };
        parts.into_iter().for_each(|part| self.learn(condition.operand(part), holds, depth - 1, facts));
    }
}

/// The opposite of a comparison, and the same with its operands exchanged.
fn relatives(predicate: Predicate) -> (Predicate, Predicate) {
    let orders = [[LLVMIntULT, LLVMIntUGE, LLVMIntUGT, LLVMIntULE], [LLVMIntSLT, LLVMIntSGE, LLVMIntSGT, LLVMIntSLE]];
    let found = orders
        .iter()
        .find_map(|order| order.iter().position(|&it| it == predicate).map(|at| (order[at ^ 1], order[at ^ 2])));
    found.unwrap_or((if predicate == LLVMIntEQ { LLVMIntNE } else { LLVMIntEQ }, predicate))
}

struct Launch<'a> {
    bounds: &'a Bounds,
    parameters: &'a [u8],
    grid: [u32; 3],
    block: [u32; 3],
    /// What has been shown of each [`Carried`], or is assumed for the moment.
    carried: Vec<Option<Range>>,
}

impl Launch<'_> {
    fn given(&self, facts: &[Fact]) -> Evaluator<'_> {
        let mut anywhere = Evaluator { launch: self, limits: Vec::new(), known: HashMap::new() };
        let limits = facts.iter().map(|&(node, predicate, other)| (node, predicate, anywhere.range(other))).collect();
        Evaluator { launch: self, limits, known: HashMap::new() }
    }

    fn union(&self, incoming: &[(usize, Vec<Fact>)], bits: u32) -> Range {
        let ranges = incoming.iter().map(|(node, facts)| self.given(facts).range(*node).read(bits, true));
        ranges.reduce(Range::union).unwrap_or(Range::any(bits).read(bits, true))
    }

    /// Looks for a range that holds on entry and that a turn of the loop keeps: for a value that rises to the loop's
    /// bound, that shrinks towards zero, or that falls to the bound.
    fn induce(&mut self, number: usize, Carried { bits, entering, returning }: &Carried) {
        let (first, later) = (self.union(entering, *bits), self.union(returning, *bits));
        let ends = [
            (first.low, first.high.max(later.high)),
            (first.low.min(0), first.high),
            (first.low.min(later.low), first.high),
        ];
        for (low, high) in ends {
            self.carried[number] = Some(Range { low, high, zeros: first.zeros });
            for zeros in [first.zeros.min(self.union(returning, *bits).zeros), 0] {
                self.carried[number] = Some(Range { low, high, zeros });
                let next = self.union(returning, *bits);
                if next.low >= low && next.high <= high && next.zeros >= zeros {
                    return;
                }
            }
        }
        self.carried[number] = None;
    }
}

struct Evaluator<'a> {
    launch: &'a Launch<'a>,
    limits: Vec<(usize, Predicate, Range)>,
    known: HashMap<usize, Range>,
}

impl Evaluator<'_> {
    fn range(&mut self, index: usize) -> Range {
        if let Some(&known) = self.known.get(&index) {
            return known;
        }
        let Launch { bounds, parameters, grid, block, ref carried } = *self.launch;
        let (ref node, bits) = bounds.nodes[index];
        let mut range = match *node {
            Node::Unknown => Range::any(bits),
            Node::Carried(number) => carried[number].unwrap_or(Range::any(bits)),
            Node::Constant(value) => Range::exactly(value),
            Node::Parameter(offset) => {
                let bytes = &parameters[offset..][..bits.div_ceil(8) as usize];
                Range::exactly(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
            }
            Node::Register(register, axis) => {
                let size = [block, grid][register % 2][axis].into();
                if register < 2 { Range::between(0, size - 1) } else { Range::between(size, size) }
            }
            Node::Binary(opcode, x, y) => self.range(x).apply(opcode, self.range(y), bits),
            Node::Resize { from, .. } if bounds.nodes[from].1 >= bits => self.range(from),
            Node::Resize { signed, from } => self.range(from).read(bounds.nodes[from].1, signed),
            Node::OneOf(ref all) => {
                all.iter().map(|&one| self.range(one).read(bits, true)).reduce(Range::union).unwrap_or(Range::any(bits))
            }
            Node::Extreme(predicate, x, y) => {
                let [x, y] = [x, y].map(|it| self.range(it).read(bits, true));
                x.union(y).given(predicate, x, bits).given(predicate, y, bits)
            }
        };
        for &(_, predicate, other) in self.limits.iter().filter(|limit| limit.0 == index) {
            range = range.given(predicate, other, bits);
        }
        self.known.insert(index, range);
        range
    }
}
