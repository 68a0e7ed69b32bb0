//! Turns guarded code back into `if` statements, which is all that LLVM has, and what ptxas predicates best.
//!
//! A compiler interleaves the instructions of neighbouring `if`s. Each block is therefore sorted into *segments*, one
//! for each guard as far as dependences allow. A guarded segment becomes a detour, and each choice between what it
//! computes and an older value becomes a phi.

use recubin_ir::{Access, Block, Builder, EntityRef, Function, Node, Op, Schedule, Terminator, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many segments back an instruction may move to join its own.
const MAX_REACH: usize = 16;

struct Segment {
    guard: Value,
    effects: Vec<Value>,
    /// Each choice, with what it is inside the segment and what it is when that is skipped.
    choices: Vec<[Value; 3]>,
    /// The pure values that need the results of its effects, in order.
    dependent: Vec<Value>,
    origins: (u32, u32),
}

struct Sorter<'f> {
    b: Builder<'f>,
    always: Value,
    uses: Vec<u8>,
    /// By index: `2 * (s + 1)` for a value that can be had inside segment `s` of its block, one more for one that can
    /// be had only after it, and 0 for one that needs none.
    levels: Vec<usize>,
    segments: Vec<Segment>,
    /// The last segment with any effect, and the last with one that is no plain load.
    last_effect: usize,
    last_ordered: usize,
}

pub fn to_branches(function: &mut Function) {
    let schedule = Schedule::new(function);
    let mut b = Builder::new(function);
    let always = b.bool(true);
    let mut uses = vec![0_u8; b.value_count()];
    for &value in schedule.cfg.blocks().iter().flat_map(|&block| schedule.values(block)) {
        b[value].args.iter().for_each(|arg| uses[arg.index()] = uses[arg.index()].saturating_add(1));
    }
    let levels = vec![0; uses.len()];
    let mut sorter = Sorter { b, always, uses, levels, segments: Vec::new(), last_effect: 0, last_ordered: 0 };
    let sorted: Vec<_> =
        schedule.cfg.blocks().iter().map(|&block| (block, sorter.sort(schedule.values(block)))).collect();
    let mut changed = false;
    for (block, segments) in sorted {
        if segments.iter().any(|segment| segment.guard != always) {
            split_block(&mut sorter.b, block, segments);
            changed = true;
        }
    }
    if changed {
        function.rewrite(Builder::NO_RULES);
    }
}

impl Sorter<'_> {
    fn sort(&mut self, values: &[Value]) -> Vec<Segment> {
        (self.last_effect, self.last_ordered) = (0, 0);
        for &value in values.iter().filter(|&&value| self.b[value].op != Op::Phi).collect::<Vec<_>>() {
            let level = self.level(&self.b[value].args);
            self.levels[value.index()] = if self.b[value].op.is_effect() {
                self.place_effect(value, level)
            } else if let Some(level) = self.place_choice(value) {
                level
            } else {
                if level > 0 && level.is_multiple_of(2) {
                    self.segments[level / 2 - 1].dependent.push(value);
                }
                level
            };
        }
        values.iter().for_each(|value| self.levels[value.index()] = 0);
        std::mem::take(&mut self.segments)
    }

    fn level(&self, values: &[Value]) -> usize {
        values.iter().map(|value| self.levels.get(value.index()).copied().unwrap_or(0)).max().unwrap_or(0)
    }

    /// The last segment under `guard`, if it is near, and not below `level`.
    fn find(&self, guard: Value, level: usize) -> Option<usize> {
        let mut recent = self.segments.iter().enumerate().rev().take(MAX_REACH);
        recent
            .find(|(_, segment)| segment.guard == guard)
            .map(|(index, _)| index)
            .filter(|index| 2 * (index + 1) >= level)
    }

    fn place_effect(&mut self, effect: Value, level: usize) -> usize {
        let Node { op, origin, .. } = self.b[effect];
        let guard = self.b[effect].args[0];
        let commutes = guard != self.always && matches!(op, Op::Load { access: Access::Plain | Access::ReadOnly, .. });
        let earliest = if commutes { self.last_ordered } else { self.last_effect };
        let index = self.find(guard, level).filter(|&index| index >= earliest).unwrap_or_else(|| {
            let (effects, choices, dependent) = Default::default();
            self.segments.push(Segment { guard, effects, choices, dependent, origins: (origin, origin) });
            self.segments.len() - 1
        });
        self.segments[index].origins.1 = origin;
        self.segments[index].effects.push(effect);
        self.last_effect = self.last_effect.max(index);
        if !matches!(op, Op::Load { access: Access::Plain | Access::ReadOnly, .. }) {
            self.last_ordered = index;
        }
        2 * (index + 1)
    }

    fn place_choice(&mut self, choice: Value) -> Option<usize> {
        let [condition, x, y] = self.b.matches(choice, Op::Select)?;
        let origin = self.b[choice].origin;
        // Only a guard makes a choice of the same instruction as its operand.
        let is_guarded =
            |arm: Value| self.b[arm].origin == origin && self.uses[arm.index()] == 1 && !self.b[arm].args.is_empty();
        let guarded = [x, y].map(is_guarded);
        let sides = [(condition, x, y, guarded[0]), (self.b.not(condition), y, x, guarded[1])];
        let fitting = sides.into_iter().filter_map(|(guard, inside, skipped, is_guarded)| {
            let index = self.find(guard, self.level(&[inside]).max(self.level(&[skipped]) + 1))?;
            let is_dependent = self.level(&[inside]) == 2 * (index + 1);
            (is_dependent || is_guarded).then_some((is_dependent, index, inside, skipped))
        });
        let (_, index, inside, skipped) = fitting.max_by_key(|side| (side.0, side.1))?;
        self.segments[index].origins.1 = origin;
        self.segments[index].choices.push([choice, inside, skipped]);
        Some(2 * (index + 1) + 1)
    }
}

fn split_block(b: &mut Builder<'_>, mut head: Block, segments: Vec<Segment>) {
    let always = b.bool(true);
    b[head].effects.clear();
    for segment in segments {
        if segment.guard == always {
            b[head].effects.extend(segment.effects);
            continue;
        }
        let (first, last) = segment.origins;
        let (body, tail) = (b.add_block(first), b.add_block(last));
        b.move_terminator(head, tail);
        (b[head].end, b[body].end) = (first, last);
        b.terminate(head, Terminator::Branch(segment.guard, [body, tail]));
        b.terminate(body, Terminator::Jump(tail));
        b[body].effects.clone_from(&segment.effects);
        segment.effects.iter().for_each(|&effect| b[effect].args[0] = always);
        merge_results(b, &segment, tail);
        head = tail;
    }
}

/// Carries the choices and the results of a detour to its `tail`. Inside the detour its results are used as they are,
/// so what depends on them there is a copy of its own.
fn merge_results(b: &mut Builder<'_>, segment: &Segment, tail: Block) {
    let inside = segment
        .effects
        .iter()
        .flat_map(|&effect| &b[effect].args)
        .chain(segment.choices.iter().map(|choice| &choice[1]));
    let mut needed: FxHashSet<Value> = inside.copied().collect();
    for value in segment.dependent.iter().rev() {
        if needed.contains(value) {
            needed.extend(&b[*value].args);
        }
    }
    let mut copies = FxHashMap::default();
    let copied = |copies: &FxHashMap<Value, Value>, value: Value| copies.get(&value).copied().unwrap_or(value);
    let merge = |b: &mut Builder<'_>, value: Value| {
        let phi = [b.ty(value)].map(|ty| b.add_phi(tail, ty))[0];
        b.replace(value, phi);
        phi
    };
    for &value in &segment.dependent {
        let Node { op, ty, mut args, origin } = b[value].clone();
        b.origin = origin;
        if let Op::Result(_) = op {
            let (phi, skipped, result) = (merge(b, value), b.make(Op::Unobserved, ty, &[]), b.make(op, ty, &args));
            b[phi].args.extend([skipped, result]);
            copies.insert(value, result);
        } else if needed.contains(&value) {
            args.iter_mut().for_each(|arg| *arg = copied(&copies, *arg));
            copies.insert(value, b.make(op, ty, &args));
        }
    }
    for &effect in &segment.effects {
        b[effect].args.iter_mut().for_each(|arg| *arg = copied(&copies, *arg));
    }
    for &[choice, inside, skipped] in &segment.choices {
        let phi = merge(b, choice);
        b[phi].args.extend([skipped, copied(&copies, inside)]);
    }
}
