//! Puts warp barriers between the accesses through which one lane may see another's.
//!
//! Lanes that run together finish each access before any of them starts the next, and programs rely on it without
//! saying so. That goes for shared memory and for volatile accesses; the compiler was free to reorder all others.
//!
//! From sm_70 on, the hardware promises no such thing, and the cubin lists every place where the program asked for it.
//! Code that counts on it all the same gets what a recompile would give it: its accesses stay as they are written.

use recubin_ir::{Access, Block, Cfg, EntityRef, Function, GroupOp, Op, SecondaryMap, Space, Type, Value};

use super::uniformity::Uniformity;

const MARKER: Op = Op::Group(GroupOp::Lockstep);

/// Kinds of access: three bits for shared memory, and three for volatile global memory.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Accesses(u8);

impl Accesses {
    const READS: u8 = 0o11;
    const WRITES: u8 = 0o22;
    const ATOMICS: u8 = 0o44;
    const SHARED: u8 = 0o07;
    const VOLATILE: u8 = 0o70;

    /// Those of `effect`, which follows a marker.
    fn of(function: &Function, effect: Value, callees: &[Self]) -> Self {
        let (kind, volatile) = match function[effect].op {
            Op::Load { access, .. } => (Self::READS, access == Access::Volatile),
            Op::Store(access) => (Self::WRITES, access == Access::Volatile),
            Op::Atomic(..) => (Self::ATOMICS, true),
            Op::Call(callee) => return callees.get(callee as usize).copied().unwrap_or(Self(Self::SHARED)),
            _ => return Self::default(),
        };
        Self(match function[function[effect].args[1]].ty {
            Type::Ptr(Space::Global) => kind & Self::VOLATILE,
            Type::Ptr(Space::Generic) if volatile => kind,
            _ => kind & Self::SHARED,
        })
    }

    fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    fn is_read_by(self, other: Self) -> bool {
        self.0 & Self::SHARED & Self::WRITES != 0 && other.0 & Self::SHARED & Self::READS != 0
    }

    /// Whether the order matters. That of two atomic operations does not: either could have come first anyway.
    fn conflict(self, other: Self) -> bool {
        [Self::SHARED, Self::VOLATILE].into_iter().any(|memory| {
            let (x, y) = (self.0 & memory, other.0 & memory);
            x != 0 && y != 0 && (x | y) & !Self::READS != 0 && (x | y) & !Self::ATOMICS != 0
        })
    }
}

/// Whether lanes that run together keep step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheduling {
    Lockstep,
    Independent,
}

/// The accesses of the effect that the marker at `position` of `block` is for.
fn marked(function: &Function, block: Block, position: usize, callees: &[Accesses]) -> Accesses {
    let effects = &function[block].effects;
    // The access itself is gone if nothing used its result.
    let access = effects.get(position + 1).filter(|&&next| function[next].origin == function[effects[position]].origin);
    access.map_or(Accesses::default(), |&access| Accesses::of(function, access, callees))
}

fn markers<'a>(function: &'a Function, callees: &'a [Accesses]) -> impl Iterator<Item = (Value, Accesses)> + 'a {
    function.blocks().flat_map(move |block| {
        let markers = function[block].effects.iter().enumerate().filter(|&(_, &effect)| function[effect].op == MARKER);
        markers.map(move |(position, &marker)| (marker, marked(function, block, position, callees)))
    })
}

/// All accesses of `function` and its callees that lanes may exchange data through.
pub fn accesses(function: &Function, callees: &[Accesses]) -> Accesses {
    markers(function, callees).fold(Accesses::default(), |all, (_, accesses)| all.or(accesses))
}

/// Drops the markers that stand before no such access, and with them what only they needed.
pub fn drop_idle_markers(function: &mut Function, callees: &[Accesses]) {
    let mut idle = vec![false; function.value_count()];
    markers(function, callees).for_each(|(marker, accesses)| idle[marker.index()] = accesses == Accesses::default());
    if idle.contains(&true) {
        function.retain_effects(|effect, _| !idle[effect.index()]);
        function.rewrite(recubin_ir::Builder::NO_RULES);
    }
}

/// The accesses that may not have been seen by all who are entitled to.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Pending {
    /// Since the present group last met.
    in_group: Accesses,
    /// Since the whole block did. A join brings these back.
    in_block: Accesses,
}

fn is_block_barrier(function: &Function, effect: Value) -> bool {
    let node = &function[effect];
    matches!(node.op, Op::Barrier { kind, .. } if kind != recubin_ir::BarrierKind::Arrive)
        && function.constant(node.args[0]) == Some(1)
}

/// For each block, the accesses that can follow its end before any barrier of the whole block.
fn upcoming(function: &Function, cfg: &Cfg, callees: &[Accesses]) -> SecondaryMap<Block, Accesses> {
    let (mut at_start, mut at_end) = (SecondaryMap::<Block, Accesses>::new(), SecondaryMap::new());
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &block in cfg.blocks().iter().rev() {
            let successors = function[block].terminator.successors().iter();
            let mut next = successors.fold(Accesses::default(), |all, &successor| all.or(at_start[successor]));
            at_end[block] = next;
            for (position, &effect) in function[block].effects.iter().enumerate().rev() {
                if is_block_barrier(function, effect) {
                    next = Accesses::default();
                } else if function[effect].op == MARKER {
                    next = next.or(marked(function, block, position, callees));
                }
            }
            changed |= std::mem::replace(&mut at_start[block], next) != next;
        }
    }
    at_end
}

/// Turns the markers that are needed into warp barriers, and drops the others. Lanes that are about to part get one
/// too, if either side may depend on what the other has done.
///
/// Under independent scheduling none is needed. Returns whether shared memory is then read right after it is written.
pub fn place_barriers(
    function: &mut Function,
    cfg: &Cfg,
    uniformity: &Uniformity,
    callees: &[Accesses],
    scheduling: Scheduling,
) -> bool {
    let mut reads_back = false;
    let upcoming = upcoming(function, cfg, callees);
    let mut needed = vec![false; function.value_count()];
    let mut at_start = SecondaryMap::<Block, Pending>::new();
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &block in cfg.blocks() {
            let mut pending = at_start[block];
            let effects = &function[block].effects;
            for (position, &effect) in effects.iter().enumerate() {
                let (own, next) = match function[effect].op {
                    MARKER => [marked(function, block, position, callees); 2].into(),
                    Op::Group(GroupOp::Split)
                        if position + 1 == effects.len() && uniformity.diverges(function, block) =>
                    {
                        (Accesses::default(), upcoming[block])
                    }
                    _ if is_block_barrier(function, effect) => {
                        pending = Pending::default();
                        continue;
                    }
                    Op::Group(GroupOp::Join) => {
                        pending.in_group = pending.in_block;
                        continue;
                    }
                    Op::WarpBarrier | Op::Group(GroupOp::Meet) => {
                        pending.in_group = Accesses::default();
                        continue;
                    }
                    _ => continue,
                };
                match scheduling {
                    Scheduling::Lockstep => needed[effect.index()] |= pending.in_group.conflict(next),
                    Scheduling::Independent => reads_back |= pending.in_group.is_read_by(own),
                }
                let earlier = if needed[effect.index()] { Accesses::default() } else { pending.in_group };
                pending = Pending { in_group: earlier.or(own), in_block: pending.in_block.or(own) };
            }
            for &next in function[block].terminator.successors() {
                let Pending { in_group, in_block } = at_start[next];
                let merged =
                    Pending { in_group: in_group.or(pending.in_group), in_block: in_block.or(pending.in_block) };
                changed |= std::mem::replace(&mut at_start[next], merged) != merged;
            }
        }
    }

    for &block in cfg.blocks() {
        for effect in std::mem::take(&mut function[block].effects) {
            let node = function[effect].clone();
            if needed[effect.index()] || node.op == Op::Group(GroupOp::Meet) {
                let barrier = function.add_effect(Op::WarpBarrier, node.args[0], &node.args[1..2], node.origin);
                function[block].effects.push(barrier);
            }
            if !matches!(node.op, MARKER | Op::Group(GroupOp::Meet)) {
                function[block].effects.push(effect);
            }
        }
    }
    reads_back
}

/// Whether `effect` is a plain load or store in one of `spaces`.
fn is_plain(function: &Function, effect: Value, spaces: &[Space]) -> bool {
    matches!(function[effect].op, Op::Load { access: Access::Plain, .. } | Op::Store(Access::Plain))
        && matches!(function[function[effect].args[1]].ty, Type::Ptr(space) if spaces.contains(&space))
}

/// Whether a loop reads one place of shared memory again and again with no barrier, as one does to wait for another
/// warp. Machine code does not say which shared accesses are volatile.
pub fn spins(function: &Function, shared: &[Space]) -> bool {
    let is_load = |effect: Value| matches!(function[effect].op, Op::Load { .. }) && is_plain(function, effect, shared);
    if !function.effects().any(|(_, effect)| is_load(effect)) {
        return false;
    }
    let cfg = Cfg::new(function);
    let earliest = function.earliest_blocks(&cfg, &function.live_values());
    let mut has_barrier = SecondaryMap::<Block, bool>::new();
    for (block, _) in function.effects().filter(|&(_, effect)| is_block_barrier(function, effect)) {
        cfg.loop_header(block).into_iter().for_each(|header| has_barrier[header] = true);
    }
    function.effects().filter(|&(_, effect)| is_load(effect)).any(|(block, load)| {
        let address_known = earliest[function[load].args[1].index()];
        cfg.loop_header(block).is_some_and(|header| !has_barrier[header] && !cfg.dominates(header, address_known))
    })
}

/// Keeps every access to shared memory as it is written.
pub fn make_volatile(function: &mut Function, shared: &[Space]) {
    let effects: Vec<Value> = function.effects().map(|(_, effect)| effect).collect();
    for effect in effects.into_iter().filter(|&effect| is_plain(function, effect, shared)).collect::<Vec<_>>() {
        if let Op::Load { access, .. } | Op::Store(access) = &mut function[effect].op {
            *access = Access::Volatile;
        }
    }
}
