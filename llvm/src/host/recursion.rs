//! Merges the functions that cannot be inlined into the kernel, with a stack in local memory for their frames.
//!
//! Threads can then wait inside a recursive function as they can anywhere else. A frame holds the number of the call,
//! the arguments, and every value that lives across a call.

use std::collections::{HashMap, HashSet};

use super::api::{Block, Editor, Opcode::*, Value};
use super::graph::Graph;
use crate::{Error, Result};

/// The stack of a thread. A GPU gives 1 KiB unless asked, but keeps most values in registers.
const STACK_SIZE: u64 = 32 << 10;

struct Callee {
    entry: Block,
    /// The offset of each argument in its frame.
    arguments: Vec<u64>,
    frame_size: u64,
    /// Where it leaves its result.
    result: Option<Value>,
    /// Where each call to it goes on.
    continuations: Vec<Block>,
}

/// `run` runs function passes on the module.
pub fn merge(editor: &Editor<'_>, kernel: Value, functions: &[Value], run: impl Fn(&str) -> Result<()>) -> Result<()> {
    let calls_in = |caller: Value| {
        let is_merged =
            |call: &Value| call.is(LLVMCall) && call.operands().last().is_some_and(|it| functions.contains(it));
        caller.instructions().into_iter().filter(is_merged).map(move |call| (caller, call))
    };
    let calls: Vec<_> = functions.iter().copied().chain([kernel]).flat_map(calls_in).collect();
    // The first round removes the phis. The second stores what lives across a call, and leaves each last in its block.
    for _ in 0..2 {
        run("function(reg2mem)")?;
        calls.iter().for_each(|&(caller, call)| editor.split_after(call, caller));
    }

    let (i64, start) = (editor.integer(64), kernel.instructions().into_iter().find(|it| !it.is(LLVMAlloca)));
    let start = start.expect("a block ends with a terminator");
    let (frame, stack) = (editor.before(start).alloca(i64, 1), editor.alloca(editor.integer(128), STACK_SIZE / 16));
    editor.store(editor.i64(0), frame);
    let plus = |offset: u64| editor.binary(LLVMAdd, editor.load(i64, frame), editor.i64(offset));
    let place = |offset| editor.offset(stack, plus(offset));

    let mut callees = HashMap::new();
    for &function in functions {
        let unsupported = || Error::Rejected(format!("the CPU device cannot run the recursive {:?}", function.name()));
        let (mut end, mut arguments) = (8_u64, Vec::new());
        let mut reserve = |size: u64, alignment: u64| {
            let offset = end.next_multiple_of(alignment);
            end = offset.saturating_add(size).min(STACK_SIZE);
            offset
        };
        let hints = function
            .instructions()
            .into_iter()
            .filter(|it| it.callee().is_some_and(|name| name.starts_with("llvm.lifetime.")));
        hints.for_each(Value::erase);
        for (index, argument) in function.parameters().into_iter().enumerate() {
            function.by_value(index).map_or(Ok(()), |_| Err(unsupported()))?;
            let offset = reserve(editor.size(argument.ty()), 8);
            replace_at_each_use(editor, argument, || editor.load(argument.ty(), place(offset)));
            arguments.push(offset);
        }
        let graph = Graph::new(function);
        let own_calls = calls.iter().filter(|(caller, _)| *caller == function);
        let calling = own_calls.filter_map(|(_, call)| Some(graph.number(call.block()?))).collect();
        for alloca in function.instructions().into_iter().filter(|it| it.is(LLVMAlloca)) {
            if let Some(value) = passing_value(alloca, &graph, &calling) {
                alloca.replace_uses(editor.before(frame).alloca(value.ty(), 1));
            } else {
                let offset = reserve(editor.allocated_size(alloca).ok_or_else(unsupported)?, alloca.alignment());
                replace_at_each_use(editor, alloca, || place(offset));
            }
            alloca.erase();
        }
        let returned = function.instructions().into_iter().find(|it| it.is(LLVMRet)).and_then(|it| it.operands().pop());
        let result = returned.map(|value| editor.before(frame).alloca(value.ty(), 1));
        let (entry, frame_size) = (function.blocks()[0], end.next_multiple_of(16));
        callees.insert(function, Callee { entry, arguments, frame_size, result, continuations: Vec::new() });
    }

    for (caller, call) in calls {
        let own = callees.get(&caller).map_or(0, |caller| caller.frame_size);
        let callee = call.operands().last().and_then(|it| callees.get_mut(it)).expect("only these calls were listed");
        let jump = call.next().expect("the block was split");
        let continuation = jump.block().expect("it is an instruction").successors()[0];
        editor.before(call).store(editor.i32(callee.continuations.len()), place(own));
        call.arguments()
            .into_iter()
            .zip(&callee.arguments)
            .for_each(|(value, offset)| editor.store(value, place(own + offset)));
        editor.store(plus(own), frame);
        jump.set_successor(0, callee.entry);
        editor.before(continuation.instructions()[0]).store(plus(own.wrapping_neg()), frame);
        call.replace_uses(callee.result.map_or(call.ty().poison(), |result| editor.load(call.ty(), result)));
        call.erase();
        callee.continuations.push(continuation);
    }

    for function in functions {
        let Callee { result, continuations, .. } = &callees[function];
        for exit in function.instructions().into_iter().filter(|it| it.is(LLVMRet)) {
            editor.before(exit);
            result.iter().for_each(|&result| editor.store(exit.operand(0), result));
            let Some(&first) = continuations.first() else {
                return Err(Error::Rejected("the CPU device cannot call through a pointer".into()));
            };
            let switch = editor.switch(editor.load(editor.integer(32), place(0)), first);
            continuations.iter().enumerate().skip(1).for_each(|(number, &to)| editor.add_case(switch, number, to));
            exit.erase();
        }
        function.instructions().into_iter().for_each(|instruction| editor.adopt(instruction, kernel));
        function.blocks().into_iter().for_each(|block| block.move_to(kernel));
        function.make_external();
    }
    run("globaldce,function(sroa)")
}

/// A value that `alloca` holds, if it is only read and written whole, and is dead after each of the `calling` blocks.
fn passing_value(alloca: Value, graph: &Graph, calling: &HashSet<usize>) -> Option<Value> {
    let held = |user: Value| match user.opcode()? {
        LLVMLoad => Some(user),
        LLVMStore => Some(user.operand(0)).filter(|&stored| stored != alloca),
        _ => None,
    };
    let users = alloca.users();
    let value = held(*users.first()?)
        .filter(|first| users.iter().all(|&it| held(it).is_some_and(|it| it.ty() == first.ty())))?;
    let (mut work, mut seen) = (Vec::new(), HashSet::new());
    for &user in &users {
        let block = user.block()?;
        if user.is(LLVMStore) {
            seen.insert(graph.number(block));
        } else if block.instructions().into_iter().find(|it| users.contains(it)) == Some(user) {
            work.extend(&graph.predecessors[graph.number(block)]);
        }
    }
    while let Some(block) = work.pop() {
        if calling.contains(&block) {
            return None;
        } else if seen.insert(block) {
            work.extend(&graph.predecessors[block]);
        }
    }
    Some(value)
}

/// Gives each user of a value one of its own, made just before it. None may be a phi.
fn replace_at_each_use(editor: &Editor<'_>, value: Value, make: impl Fn() -> Value) {
    for user in value.users() {
        editor.before(user);
        let places = user.operands().into_iter().enumerate().filter(|&(_, operand)| operand == value);
        places.for_each(|(index, _)| user.set_operand(index, make()));
    }
}
