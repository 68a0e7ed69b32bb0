//! Takes out the arguments, results, calls and subroutines that nothing needs.
//!
//! A subroutine starts out taking every register that it reads and returning every one that it writes. One call's
//! result is often just the next one's argument, so nothing counts as needed until an effect or a branch asks for it.

use recubin_ir::{Builder, Cfg, EntityRef, Function, Kernel, Op, Terminator, Value};

/// What is needed of one function.
struct Needs {
    values: Vec<bool>,
    arguments: Vec<bool>,
    results: Vec<bool>,
    /// The calls to it that are needed, each with the index of its function.
    calls: Vec<(usize, Value)>,
}

pub fn prune(kernel: &mut Kernel) {
    if kernel.subroutines.is_empty() {
        return;
    }
    let needs = find_needs(&kernel.functions().collect::<Vec<_>>());
    let is_called: Vec<bool> = needs.iter().map(|needs| !needs.calls.is_empty()).collect();
    let body = kernel.subroutines.len();
    for (index, function) in kernel.functions_mut().enumerate().filter(|&(index, _)| index == body || is_called[index])
    {
        let own = &needs[index];
        function.retain_effects(|effect, _| own.values[effect.index()]);
        for value in (0..own.values.len()).filter(|&value| own.values[value]).map(Value::new) {
            match function[value].op {
                Op::Argument(argument) if index != body => {
                    function.redefine(value, Op::Argument(new_index(&own.arguments, argument as usize)));
                }
                Op::Result(result) => {
                    // Calls come before their results, so this one has its new number.
                    if let Op::Call(callee) = function[function[value].args[0]].op {
                        let callee = (0..body).filter(|&callee| is_called[callee]).nth(callee as usize).unwrap_or(body);
                        function.redefine(value, Op::Result(new_index(&needs[callee].results, result.into()) as u16));
                    }
                }
                Op::Call(callee) => {
                    let mut kept = [true].iter().chain(&needs[callee as usize].arguments);
                    function[value].args.retain(|_| kept.next() == Some(&true));
                    function[value].op = Op::Call(new_index(&is_called, callee as usize));
                }
                _ => {}
            }
        }
        if index != body {
            retain(&mut function.arguments, &own.arguments);
            retain(&mut function.results, &own.results);
            for block in function.blocks() {
                if let Terminator::Return(values) = &mut function[block].terminator {
                    retain(values, &own.results);
                }
            }
        }
        function.rewrite(Builder::NO_RULES);
    }
    retain(&mut kernel.subroutines, &is_called);
}

fn find_needs(functions: &[&Function]) -> Vec<Needs> {
    let mut needs = Vec::new();
    let mut roots = Vec::new();
    let mut acts = Vec::new();
    for function in functions {
        let is_required = |&effect: &Value| match function[effect].op {
            // Only under recursion does a callee come later.
            Op::Call(callee) => acts.get(callee as usize).is_none_or(|&acts| acts),
            op => op.is_required(),
        };
        let mut own: Vec<Value> = function.effects().map(|(_, effect)| effect).filter(is_required).collect();
        acts.push(!own.is_empty() || !surely_returns(function));
        let branches = function.blocks().map(|block| &function[block].terminator);
        own.extend(branches.filter(|end| !matches!(end, Terminator::Return(_))).flat_map(Terminator::args));
        roots.push(own);
        needs.push(Needs {
            values: vec![false; function.value_count()],
            arguments: vec![false; function.arguments.len()],
            results: vec![false; function.results.len()],
            calls: Vec::new(),
        });
    }

    let body = functions.len() - 1;
    let mut work: Vec<(usize, Value)> = roots[body].iter().map(|&root| (body, root)).collect();
    while let Some((index, value)) = work.pop() {
        if std::mem::replace(&mut needs[index].values[value.index()], true) {
            continue;
        }
        let (function, node) = (functions[index], &functions[index][value]);
        if let Op::Call(callee) = node.op {
            let callee = callee as usize;
            needs[callee].calls.push((index, value));
            work.extend(roots[callee].drain(..).map(|root| (callee, root)));
            let needed = node.args.iter().zip([true].iter().chain(&needs[callee].arguments));
            work.extend(needed.filter(|(_, needed)| **needed).map(|(&arg, _)| (index, arg)));
            continue;
        }
        work.extend(node.args.iter().map(|&arg| (index, arg)));
        match (node.op, node.args.first().map(|&arg| function[arg].op)) {
            (Op::Argument(argument), _) => {
                let argument = argument as usize;
                needs[index].arguments[argument] = true;
                work.extend(
                    needs[index]
                        .calls
                        .iter()
                        .map(|&(caller, call)| (caller, functions[caller][call].args[argument + 1])),
                );
            }
            (Op::Result(result), Some(Op::Call(callee))) => {
                let (callee, result) = (callee as usize, usize::from(result));
                needs[callee].results[result] = true;
                work.extend(functions[callee].blocks().filter_map(
                    |block| match &functions[callee][block].terminator {
                        Terminator::Return(values) => Some((callee, values[result])),
                        _ => None,
                    },
                ));
            }
            _ => {}
        }
    }
    needs
}

/// Whether `function` neither exits nor loops.
fn surely_returns(function: &Function) -> bool {
    let cfg = Cfg::new(function);
    cfg.blocks().iter().all(|&block| {
        let terminator = &function[block].terminator;
        !matches!(terminator, Terminator::Exit)
            && terminator.successors().iter().all(|&next| cfg.rank(next) > cfg.rank(block))
    })
}

fn retain<T>(items: &mut Vec<T>, kept: &[bool]) {
    let mut kept = kept.iter();
    items.retain(|_| kept.next() == Some(&true));
}

fn new_index(kept: &[bool], index: usize) -> u32 {
    kept[..index].iter().filter(|&&kept| kept).count() as u32
}
