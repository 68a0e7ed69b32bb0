//! The order in which a warp in lockstep takes its diverged paths.
//!
//! Operations are ranked in a topological order in which each loop is contiguous. Running the lanes of lowest rank
//! first then reconverges them at the first place where their paths meet, whatever the order of the text.

use super::{EndsStep, Inst, Op};
use crate::syntax::Space;

#[derive(Default)]
pub struct Order {
    rank: Vec<u32>,
    /// For the head of a loop, the rank of the loop's last operation.
    loop_end: Vec<u32>,
}

fn successors(code: &[Inst], pc: usize) -> Vec<usize> {
    let (mut successors, falls_through) = match &code[pc].op {
        Op::Branch { target } => (vec![*target as usize], false),
        Op::Switch { targets, .. } => (targets.iter().map(|&target| target as usize).collect(), false),
        Op::Return | Op::Exit | Op::Trap => (Vec::new(), false),
        _ => (Vec::new(), true),
    };
    if falls_through || code[pc].guard != super::ZERO {
        successors.push(pc + 1);
    }
    successors
}

/// Whether a lane at `lane` has gone round the barrier at `barrier`, to a place where the two paths meet and go on.
/// A lane that has only to exit holds nobody up.
pub fn waits_beyond(code: &[Inst], barrier: u32, lane: u32) -> bool {
    let reachable = |start: u32| {
        let (mut seen, mut work) = (vec![false; code.len()], vec![start as usize]);
        while let Some(pc) = work.pop() {
            if !std::mem::replace(&mut seen[pc], true) {
                work.extend(successors(code, pc));
            }
        }
        seen
    };
    let does_work = |inst: &Inst| !matches!(inst.op, Op::Compute { .. } | Op::Branch { .. } | Op::Return | Op::Exit);
    let shared = reachable(barrier).into_iter().zip(reachable(lane)).map(|(one, other)| one && other);
    shared.zip(code).any(|(is_shared, inst)| is_shared && does_work(inst))
}

impl Order {
    /// Ranks `code`, and marks where a step of a warp in lockstep ends.
    pub fn new(code: &mut [Inst]) -> Self {
        let successors: Vec<_> = (0..code.len()).map(|pc| successors(code, pc)).collect();
        for pc in 0..code.len() {
            code[pc].ends_step = code[pc].ends_step.max(match &code[pc].op {
                Op::Compute { .. } => EndsStep::Never,
                Op::Load { access, .. } | Op::Store { access, .. } => match access.space {
                    Space::Global if !access.polls => EndsStep::Perhaps,
                    Space::Local | Space::Const | Space::Param => EndsStep::Never,
                    _ => EndsStep::Always,
                },
                _ => EndsStep::Always,
            });
            // Other lanes may be waiting at the target of a branch.
            for &target in successors[pc].iter().filter(|&&target| target != pc + 1 && target > 0) {
                code[target - 1].ends_step = EndsStep::Always;
            }
        }
        let mut ranker = Ranker {
            successors,
            order: Self { rank: vec![0; code.len()], loop_end: vec![0; code.len()] },
            next: 0,
            number: vec![DONE; code.len()],
            low: vec![0; code.len()],
        };
        ranker.rank(&(0..code.len()).collect::<Vec<_>>());
        ranker.order
    }

    /// The priority of a lane that went from `from` to `to`; lower runs first. A lane that goes round a loop waits for
    /// those still in the loop's body.
    pub fn priority(&self, from: u32, to: u32) -> u32 {
        let (rank, loop_end) = (self.rank[to as usize], self.loop_end[to as usize]);
        if (rank..=loop_end).contains(&self.rank[from as usize]) { loop_end * 2 + 1 } else { rank * 2 }
    }
}

const UNSEEN: usize = 0;
const DONE: usize = usize::MAX;

struct Ranker {
    successors: Vec<Vec<usize>>,
    order: Order,
    next: u32,
    /// Tarjan's numbering. Nodes outside the graph at hand count as `DONE`.
    number: Vec<usize>,
    low: Vec<usize>,
}

impl Ranker {
    fn rank(&mut self, nodes: &[usize]) {
        for component in self.components(nodes).iter().rev() {
            let head = component[0];
            self.order.rank[head] = self.next;
            self.next += 1;
            if component.len() > 1 {
                // Without its head a loop falls apart into its straight code and its inner loops.
                self.rank(&component[1..]);
                self.order.loop_end[head] = self.next - 1;
            }
        }
    }

    /// The strongly connected components of `nodes` in reverse topological order, each in the order of discovery.
    fn components(&mut self, nodes: &[usize]) -> Vec<Vec<usize>> {
        nodes.iter().for_each(|&node| self.number[node] = UNSEEN);
        let (mut components, mut open) = (Vec::new(), Vec::new());
        for &root in nodes {
            let mut path = if self.number[root] == UNSEEN { vec![(root, 0)] } else { continue };
            while let Some((node, edge)) = path.pop() {
                if edge == 0 {
                    open.push(node);
                    (self.number[node], self.low[node]) = (open.len(), open.len());
                }
                if let Some(&next) = self.successors[node].get(edge) {
                    path.push((node, edge + 1));
                    match self.number[next] {
                        UNSEEN => path.push((next, 0)),
                        number => self.low[node] = self.low[node].min(number),
                    }
                } else if self.low[node] == self.number[node] {
                    let component = open.split_off(self.number[node] - 1);
                    component.iter().for_each(|&member| self.number[member] = DONE);
                    components.push(component);
                } else if let Some(&(parent, _)) = path.last() {
                    self.low[parent] = self.low[parent].min(self.low[node]);
                }
            }
        }
        components
    }
}
