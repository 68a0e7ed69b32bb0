//! Finds what barriers make harmless: loads from shared memory that they part from every write to it, and the fences
//! that ptxas puts after them.

use std::ops::Range;

use recubin_ir::{Function, SecondaryMap};

use super::{Class, Direction, Scope, Site, Space};
use crate::Refusal;
use crate::call_graph::{self, Outline};
use crate::flow::Action;
use crate::generation::Window;
use crate::program::Program;
use crate::transfer::Callee;

/// A part of a block that lies between barriers.
#[derive(Default)]
struct Stretch {
    instructions: Range<usize>,
    /// Where a thread may be next, and where it may have been before, with no barrier between.
    next: Vec<usize>,
    previous: Vec<usize>,
}

/// Gives them [`Class::Sheltered`]. The loads of subroutines never have it.
pub fn find(program: &Program<'_>, sites: &mut [Site]) -> Result<(), Refusal> {
    let mut subroutines = call_graph::outline(program, Function::new("", 0))?;
    let Some(body) = subroutines.pop() else { return Ok(()) };
    let (stretches, calls) = cut(&body, sites);

    let may_be_shared =
        |space| space == Space::Shared || space == Space::Generic && program.windows.contains(&Window::Shared);
    // Through an atomic or volatile access a thread may wait for another, which is not to be left out of sight.
    let disturbs = |index: usize| {
        let Site { scope, accesses, .. } = &sites[index];
        accesses.iter().any(|it| scope.is_some() || it.direction != Direction::Load && may_be_shared(it.space))
    };
    let callees_disturb =
        subroutines.iter().flat_map(|it| it.actions.values()).flat_map(Action::instructions).any(disturbs);
    let writing = (0..stretches.len()).filter(|&stretch| stretches[stretch].instructions.clone().any(disturbs));
    let writing = writing.chain(calls.into_iter().filter(|_| callees_disturb)).collect();
    // Other threads have started from the same barrier, and may have gone any way from there.
    let leading = reach(writing, |stretch| &stretches[stretch].previous, stretches.len());
    let leading = (0..stretches.len()).filter(|&stretch| leading[stretch]).collect();
    let exposed = reach(leading, |stretch| &stretches[stretch].next, stretches.len());

    // Several blocks may run one instruction.
    let mut is_sheltered = vec![None; sites.len()];
    let elsewhere = subroutines.iter().flat_map(|it| it.actions.values()).map(|it| (it.instructions(), true));
    for (instructions, is_exposed) in stretches.into_iter().map(|it| it.instructions).zip(exposed).chain(elsewhere) {
        is_sheltered[instructions].iter_mut().for_each(|it| *it = Some(it.unwrap_or(true) && !is_exposed));
    }
    for (site, _) in sites.iter_mut().zip(is_sheltered).filter(|(_, is)| *is == Some(true)) {
        if matches!(site.accesses[..], [access] if access.space == Space::Shared) {
            site.classes.push(Class::Sheltered);
        }
    }
    for index in 1..sites.len() {
        if let [barrier, fence] = &mut sites[index - 1..=index]
            && holds_all(barrier)
            && (fence.is(Class::Fence), fence.scope, fence.block) == (true, Some(Scope::Block), barrier.block)
        {
            fence.classes.push(Class::Sheltered);
        }
    }
    Ok(())
}

fn holds_all(site: &Site) -> bool {
    site.is(Class::Barrier) && ![Class::Counted, Class::Arrival, Class::Predicated].iter().any(|&it| site.is(it))
}

/// The stretches of a function, and which of them are calls to subroutines.
fn cut(Outline { function, actions, .. }: &Outline, sites: &[Site]) -> (Vec<Stretch>, Vec<usize>) {
    let (mut stretches, mut calls, mut ends) = (Vec::new(), Vec::new(), SecondaryMap::new());
    for block in function.blocks() {
        let (first, Range { mut start, end }) = (stretches.len(), actions[block].instructions());
        for cut in (start..end).filter(|&index| holds_all(&sites[index])).chain([end]) {
            stretches.push(Stretch { instructions: std::mem::replace(&mut start, cut)..cut, ..Stretch::default() });
        }
        calls.extend(matches!(actions[block], Action::Call(Callee::Routine(_))).then_some(first));
        ends[block] = [first, stretches.len() - 1];
    }
    for block in function.blocks() {
        for &successor in function[block].terminator.successors() {
            let ([_, from], [to, _]) = (ends[block], ends[successor]);
            stretches[from].next.push(to);
            stretches[to].previous.push(from);
        }
    }
    (stretches, calls)
}

/// Whether each of `count` nodes is among `work` or can be reached from it.
fn reach<'a>(mut work: Vec<usize>, edges: impl Fn(usize) -> &'a Vec<usize>, count: usize) -> Vec<bool> {
    let mut reached = vec![false; count];
    while let Some(node) = work.pop() {
        if !std::mem::replace(&mut reached[node], true) {
            work.extend(edges(node));
        }
    }
    reached
}
