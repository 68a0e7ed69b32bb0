//! The group after a `WARPSYNC`, which may pair with one at another place.

use recubin_ir::{Builder, Function, GroupOp, Kernel, Op, Value};
use rustc_hash::FxHashSet;

use super::lower::resolve;
use super::{group_effects, made_by};

/// Where all of the named lanes were together already, they are the new group.
pub fn simplify(function: &mut Function) {
    let sites = group_effects(function, GroupOp::Regroup);
    let mut together: FxHashSet<Value> = sites.iter().copied().collect();
    // Loops make this circular, so it is assumed of every site until it is disproved.
    loop {
        let disproved: Vec<Value> =
            together.iter().copied().filter(|&site| !covers(function, site, &together)).collect();
        if disproved.is_empty() {
            break;
        }
        disproved.iter().for_each(|site| _ = together.remove(site));
    }
    let mut b = Builder::new(function);
    for site in sites {
        let lanes = b[site].args[2];
        b[site].args.remove(1);
        if together.contains(&site) {
            resolve(&mut b, site, 0, lanes);
        }
    }
    function.retain_effects(|effect, _| !together.contains(&effect));
}

/// Whether the group that reaches `site` always holds all of its lanes.
fn covers(function: &Function, site: Value, together: &FxHashSet<Value>) -> bool {
    let lanes = function[site].args[2];
    let (mut work, mut seen) = (vec![function[site].args[1]], FxHashSet::default());
    while let Some(group) = work.pop() {
        if group == lanes || function.constant(group) == Some(u32::MAX.into()) || !seen.insert(group) {
            continue;
        } else if function[group].op == Op::Phi {
            work.extend(&function[group].args);
        } else if let Some(fork) = made_by(function, group, GroupOp::Fork) {
            work.push(function[fork].args[1]);
        } else if let Some(earlier) = made_by(function, group, GroupOp::Regroup).filter(|site| together.contains(site))
        {
            work.push(function[earlier].args[2]);
        } else {
            return false;
        }
    }
    true
}

/// If any of the other sites' groups is used, lanes at all of them compare where they are.
pub fn to_matches(kernel: &mut Kernel) {
    let is_used = |function: &Function| {
        !group_effects(function, GroupOp::Regroup).is_empty()
            && function.live_values().into_iter().any(|value| made_by(function, value, GroupOp::Regroup).is_some())
    };
    let used = kernel.functions().any(is_used);
    let mut places = 0..;
    for function in kernel.functions_mut() {
        if !used {
            function.retain_effects(|_, node| node.op != Op::Group(GroupOp::Regroup));
        }
        let mut b = Builder::new(function);
        for (site, place) in group_effects(&b, GroupOp::Regroup).into_iter().zip(&mut places) {
            let place = b.i32(place);
            b[site].op = Op::Match;
            b[site].args.push(place);
        }
    }
}
