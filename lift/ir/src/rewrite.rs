//! Walks over the values that a function needs, and rebuilds them under a set of rules.

use cranelift_entity::{EntityRef, EntitySet};

use crate::{Args, Block, BlockData, Builder, Function, Op, Rules, Terminator, Value};

const MAX_ROUNDS: u32 = 4;

impl Function {
    /// The values that the required effects and the terminators need. Each comes after its arguments, phis excepted.
    pub fn live_values(&self) -> Vec<Value> {
        let roots = self.blocks().flat_map(|block| {
            let required = self[block].effects.iter().filter(|&&effect| self[effect].op.is_required());
            required.chain(self[block].terminator.args())
        });
        self.needed_by(roots.copied().collect())
    }

    /// `roots` and all that they need, ordered as for [`Self::live_values`].
    pub fn needed_by(&self, mut roots: Vec<Value>) -> Vec<Value> {
        let mut order = Vec::with_capacity(self.value_count());
        let mut seen = vec![false; self.value_count()];
        let mut stack = Vec::new();
        let mut next_root = 0;
        while let Some(&root) = roots.get(next_root) {
            next_root += 1;
            if !std::mem::replace(&mut seen[root.index()], true) {
                stack.push((root, &self[root].args[..]));
            }
            while let Some((value, args)) = stack.last_mut() {
                if self[*value].op == Op::Phi {
                    roots.extend_from_slice(std::mem::take(args));
                }
                if let Some(&arg) = args.split_off_first() {
                    if !std::mem::replace(&mut seen[arg.index()], true) {
                        stack.push((arg, &self[arg].args[..]));
                    }
                } else {
                    order.push(*value);
                    stack.pop();
                }
            }
        }
        order
    }

    /// Rebuilds every live value under `rules`, and drops what is dead, skipped by its guard or cannot be reached.
    pub fn rewrite(&mut self, rules: Rules) {
        // A branch that has become constant takes edges away, and so perhaps more phis and branches.
        for _ in 0..MAX_ROUNDS {
            self.rewrite_once(rules);
            if self.blocks().all(|block| self.decided(block).is_none()) {
                break;
            }
        }
    }

    fn rewrite_once(&mut self, rules: Rules) {
        self.remove_dead_edges();
        self.remove_trivial_phis();
        let live = self.live_values();
        let mut new: Vec<Option<Value>> = vec![None; self.value_count()];
        let mut builder = Builder::with_rules(self, rules);
        for &value in &live {
            let node = &builder[value];
            let (op, ty) = (node.op, node.ty);
            let mut rebuilt = value;
            if op != Op::Phi {
                let args: Args = node.args.iter().map(|&arg| new[arg.index()].unwrap_or(arg)).collect();
                let same = args == node.args;
                builder.origin = node.origin;
                if op.is_effect() {
                    builder[value].args = args;
                } else if same {
                    rebuilt = builder.improve(op, ty, &args).unwrap_or(value);
                } else {
                    rebuilt = builder.make(op, ty, &args);
                }
            }
            new[value.index()] = Some(rebuilt);
        }

        let update = |args: &mut [Value]| args.iter_mut().for_each(|arg| *arg = new[arg.index()].unwrap_or(*arg));
        for block in self.blocks() {
            let mut data = std::mem::take(&mut self[block]);
            data.phis.retain(|&phi| new[phi.index()].is_some() && self[phi].op == Op::Phi);
            data.phis.iter().for_each(|&phi| update(&mut self[phi].args));
            data.effects.retain(|&effect| new[effect.index()].is_some() && !self.is_skipped(effect));
            update(data.terminator.args_mut());
            self[block] = data;
        }
    }

    /// Whether the guard of `effect` is never true.
    pub(crate) fn is_skipped(&self, effect: Value) -> bool {
        self.constant(self[effect].args[0]) == Some(0)
    }

    /// Where `block` goes, if it branches on a constant.
    fn decided(&self, block: Block) -> Option<Block> {
        let terminator = &self[block].terminator;
        let key = self.constant(self.resolve(*terminator.args().first()?))?;
        match terminator {
            Terminator::Branch(_, targets) => Some(targets[usize::from(key == 0)]),
            Terminator::Switch(_, keys, targets) => Some(targets[keys.iter().position(|&it| u64::from(it) == key)?]),
            _ => None,
        }
    }

    /// Turns branches on constants into jumps, and empties the blocks that are then out of reach.
    fn remove_dead_edges(&mut self) {
        for block in self.blocks() {
            if let Some(taken) = self.decided(block) {
                let terminator = std::mem::replace(&mut self[block].terminator, Terminator::Jump(taken));
                terminator
                    .successors()
                    .iter()
                    .filter(|&&to| to != taken)
                    .for_each(|&to| self.remove_predecessor(block, to));
            }
        }
        let mut reached = EntitySet::<Block>::new();
        reached.extend(self.block_order());
        for block in self.blocks().filter(|&block| !reached.contains(block)) {
            let BlockData { terminator, .. } = std::mem::take(&mut self[block]);
            terminator.successors().iter().for_each(|&target| self.remove_predecessor(block, target));
        }
    }

    /// Replaces the phis that merge only one value.
    fn remove_trivial_phis(&mut self) {
        let mut phis: Vec<Value> = self.blocks().flat_map(|block| &self[block].phis).copied().collect();
        loop {
            let before = phis.len();
            phis.retain(|&phi| {
                if self[phi].op != Op::Phi {
                    return false;
                }
                let mut others = self[phi].args.iter().map(|&arg| self.resolve(arg)).filter(|&arg| arg != phi);
                let only = others.next().filter(|&first| others.all(|arg| arg == first));
                only.inspect(|&only| self.replace(phi, only)).is_none()
            });
            if phis.len() == before {
                return;
            }
        }
    }
}
