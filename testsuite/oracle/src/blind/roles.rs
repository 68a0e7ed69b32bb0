//! What a kernel does with each value that it loads, which says what kind of value to give it.
//!
//! Uses flow backwards from each instruction to its sources, without regard to control flow. The result only steers
//! the choice of launches, so a wrong guess costs time, never correctness.

use rustc_hash::FxHashMap;

use crate::program::tensor::Kind as TensorKind;
use crate::program::{Access, Op, Program, Routine, Slot, Special, ZERO};
use crate::semantics::{Format, Opcode};
use crate::syntax::Space;

/// A set of uses in the low bits, and above them the literals that the value is compared with.
pub type Uses = u128;
/// Converted from a generic to a global address.
pub const POINTER: Uses = 1;
/// A term of a global address.
pub const TERM: Uses = 1 << 1;
/// Goes into an address in any way.
pub const INDEX: Uses = 1 << 2;
/// Multiplied by another variable on its way into an address.
pub const PITCH: Uses = 1 << 3;
pub const COMPARED: Uses = 1 << 4;
pub const DIVISOR: Uses = 1 << 5;
pub const SHIFT: Uses = 1 << 6;
const FIRST_FORMAT: usize = 8;
const FORMATS: Uses = 0xf << FIRST_FORMAT;
const FIRST_LITERAL: usize = 12;
const LITERALS: Uses = !0 << FIRST_LITERAL;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Threshold {
    Integer(u64),
    Float(f64),
}

/// One field of the parameters, or one element of one load instruction.
#[derive(Debug)]
pub struct Site {
    pub size: u8,
    pub is_parameter: bool,
    pub uses: Uses,
    /// An operation that loads it.
    pub pc: usize,
}

#[derive(Default)]
pub struct Roles {
    pub sites: Vec<Site>,
    /// For each operation, the site of each element.
    site_of: Vec<[Option<u32>; 4]>,
    thresholds: Vec<Threshold>,
    /// The axes on which the kernel reads its thread's and its block's position.
    pub thread_axes: [bool; 3],
    pub block_axes: [bool; 3],
    /// It has an instruction that writes to memory, or one that the oracle does not know.
    pub stores: bool,
    /// Threads of a block work together.
    pub cooperates: bool,
    /// It has what code for warps in lockstep has: volatile accesses, or warp operations without a mask.
    pub may_need_lockstep: bool,
}

/// Uses of node `from` that are in `mask` are uses of node `to`, and an index among them adds `bonus`.
struct Flow {
    from: usize,
    to: usize,
    mask: Uses,
    bonus: Uses,
}

/// Nodes are the slots of all routines, after one for each size of value in shared and local memory.
struct Graph {
    uses: Vec<Uses>,
    flows: Vec<Flow>,
    /// The first node and the literals of the routine at hand.
    first: usize,
    literals: FxHashMap<Slot, u64>,
}

const ON_CHIP_NODES: usize = 18;

fn format_use(format: Format) -> Uses {
    1 << (FIRST_FORMAT + format as usize)
}

impl Site {
    pub fn has(&self, uses: Uses) -> bool {
        self.uses & uses != 0
    }

    /// The format in which its bits are used, if that fits its size. Halves may come in pairs.
    pub fn format(&self) -> Option<Format> {
        let fits = |format: &Format| format.bytes() == usize::from(self.size) || format.bytes() == 2 && self.size > 2;
        Format::ALL.into_iter().filter(fits).find(|&format| self.has(format_use(format)))
    }
}

impl Roles {
    pub fn new(program: &Program) -> Self {
        let mut roles = Self { site_of: vec![[None; 4]; program.code.len()], ..Self::default() };
        let mut graph =
            Graph { uses: vec![0; ON_CHIP_NODES], flows: Vec::new(), first: 0, literals: FxHashMap::default() };
        let (mut loads, mut fields) = (Vec::new(), FxHashMap::default());
        for routine in &program.routines {
            roles.note_axes(routine);
            graph.first = graph.uses.len();
            graph.uses.resize(graph.first + routine.slots as usize, 0);
            graph.literals = routine.constants.iter().copied().collect();
            for pc in routine.code.start as usize..routine.code.end as usize {
                let (op, opcode) = (&program.code[pc].op, Opcode::new(&program.origins[pc].opcode));
                roles.note_uses(&mut graph, op, &opcode);
                let (Op::Load { access, .. } | Op::Atomic { access, .. }) = op else { continue };
                for (index, &result) in op.results().iter().take(access.count.into()).enumerate() {
                    let is_parameter = access.space == Space::Param;
                    let field = access.offset.wrapping_add(index as u64 * u64::from(access.size));
                    let key = if is_parameter && access.base == ZERO { (usize::MAX, field) } else { (pc, field) };
                    let site = *fields.entry((key, access.size)).or_insert_with(|| {
                        roles.sites.push(Site { size: access.size, is_parameter, uses: 0, pc });
                        roles.sites.len() - 1
                    });
                    roles.sites[site].uses |= opcode.ty().and_then(Format::of).map_or(0, format_use);
                    roles.site_of[pc][index] = Some(site as u32);
                    loads.push((site, graph.first + result as usize));
                }
            }
        }
        graph.propagate();
        loads.into_iter().for_each(|(site, node)| roles.sites[site].uses |= graph.uses[node]);
        roles
    }

    /// None for the bytes of a copy or of a matrix, which have no register of their own.
    pub fn site_of(&self, pc: usize, element: usize) -> Option<usize> {
        self.site_of[pc].get(element).copied().flatten().map(|site| site as usize)
    }

    /// The literals that values from `site` are compared with.
    pub fn thresholds(&self, site: &Site) -> Vec<Threshold> {
        let used = self.thresholds.iter().enumerate().filter(|&(index, _)| site.has(threshold_use(index)));
        used.map(|(_, &threshold)| threshold).collect()
    }

    fn note_axes(&mut self, routine: &Routine) {
        for (_, special) in &routine.specials {
            match *special {
                Special::Thread(axis) => self.thread_axes[axis] = true,
                Special::Lane | Special::Warp | Special::LaneMask(_) => self.thread_axes[0] = true,
                Special::Block(axis) => self.block_axes[axis] = true,
                _ => {}
            }
        }
    }

    fn note_uses(&mut self, graph: &mut Graph, op: &Op, opcode: &Opcode) {
        self.stores |= matches!(op, Op::Store { .. } | Op::Atomic { .. } | Op::Unsupported);
        match op {
            Op::Compute { result, sources, .. } => self.note_computation(graph, opcode, *result, *sources),
            Op::Load { access, results: values, .. } | Op::Store { access, sources: values } => {
                self.note_access(graph, access);
                if let Space::Shared | Space::Local = access.space {
                    let memory = usize::from(access.size) * 2 + usize::from(access.space == Space::Local);
                    for &value in &values[..access.count.into()] {
                        let value = graph.first + value as usize;
                        let (from, to) = if let Op::Load { .. } = op { (value, memory) } else { (memory, value) };
                        graph.flows.push(Flow { from, to, mask: !0, bonus: 0 });
                    }
                }
            }
            Op::Atomic { access, .. } => self.note_access(graph, access),
            Op::Switch { index, .. } => graph.mark(&[*index], COMPARED | SHIFT),
            Op::Warp { mask, results, sources, .. } => {
                graph.flow(results[0], &sources[..1], !0, 0);
                self.cooperates = true;
                self.may_need_lockstep |= mask.is_none();
            }
            Op::ActiveMask { .. } => (self.cooperates, self.may_need_lockstep) = (true, true),
            Op::Tensor(tensor) => {
                self.cooperates = true;
                match &tensor.kind {
                    TensorKind::Move { row, .. } => self.note_access(graph, row),
                    TensorKind::Copy { to, from } => [to, from].into_iter().for_each(|it| self.note_access(graph, it)),
                    _ => {}
                }
            }
            Op::Barrier { .. } => self.cooperates = true,
            _ => {}
        }
    }

    fn note_access(&mut self, graph: &mut Graph, access: &Access) {
        let is_global = matches!(access.space, Space::Global | Space::Generic);
        graph.mark(&[access.base], if is_global { TERM | INDEX } else { INDEX });
        self.cooperates |= access.space == Space::Shared || access.polls;
        self.may_need_lockstep |= access.polls;
    }

    fn note_computation(&mut self, graph: &mut Graph, opcode: &Opcode, result: Slot, [a, b, c, _]: [Slot; 4]) {
        const NUMERIC: Uses = INDEX | PITCH | COMPARED | DIVISOR | SHIFT | LITERALS;
        let format = opcode.ty().and_then(Format::of);
        match (opcode.name, format) {
            ("mov" | "selp", _) => graph.flow(result, &[a, b], !0, 0),
            ("cvta", _) if opcode.clone().take("global") => graph.mark(&[a], POINTER | TERM),
            ("setp" | "set", _) => {
                let width = opcode.ty().map(|ty| ty.width());
                let literal = [b, a].iter().find_map(|slot| graph.literals.get(slot).copied());
                let threshold = literal.zip(width).map(|(bits, width)| match format {
                    Some(format) => Threshold::Float(format.read(bits, false)),
                    None => Threshold::Integer(width.extend(bits)),
                });
                let literal = threshold.map_or(0, |threshold| self.intern(threshold));
                graph.mark(&[a, b], format.map_or(COMPARED, format_use) | literal);
            }
            (_, Some(format)) => {
                graph.mark(&[a, b, c], format_use(format));
                graph.flow(result, &[a, b, c], LITERALS, 0);
            }
            ("add" | "sub" | "and" | "or" | "min" | "max", _) => graph.flow(result, &[a, b], !FORMATS, 0),
            ("cvt" | "not" | "neg" | "abs", _) => graph.flow(result, &[a], NUMERIC, 0),
            ("mul" | "mad" | "mul24" | "mad24", _) => {
                let scaled = graph.literals.contains_key(&a) || graph.literals.contains_key(&b);
                graph.flow(result, &[a, b], NUMERIC & !LITERALS, if scaled { 0 } else { PITCH });
                graph.flow(result, &[c], !FORMATS, 0);
            }
            ("shl" | "shr" | "div" | "rem", _) => {
                graph.flow(result, &[a], NUMERIC & !LITERALS, 0);
                graph.mark(&[b], if opcode.name.starts_with("sh") { SHIFT } else { DIVISOR });
            }
            _ => {}
        }
    }

    fn intern(&mut self, threshold: Threshold) -> Uses {
        threshold_use(self.thresholds.iter().position(|&known| known == threshold).unwrap_or_else(|| {
            self.thresholds.push(threshold);
            self.thresholds.len() - 1
        }))
    }
}

/// Thresholds share bits if there are many.
fn threshold_use(index: usize) -> Uses {
    1 << (FIRST_LITERAL + index % (Uses::BITS as usize - FIRST_LITERAL))
}

impl Graph {
    fn mark(&mut self, slots: &[Slot], uses: Uses) {
        slots.iter().for_each(|&slot| self.uses[self.first + slot as usize] |= uses);
    }

    fn flow(&mut self, result: Slot, sources: &[Slot], mask: Uses, bonus: Uses) {
        let from = self.first + result as usize;
        self.flows.extend(sources.iter().map(|&source| Flow { from, to: self.first + source as usize, mask, bonus }));
    }

    fn propagate(&mut self) {
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &Flow { from, to, mask, bonus } in self.flows.iter().rev() {
                let uses = self.uses[from] & mask | if self.uses[from] & INDEX != 0 { bonus } else { 0 };
                changed |= uses & !self.uses[to] != 0;
                self.uses[to] |= uses;
            }
        }
    }
}
