//! Translates a kernel's body and its subroutines, block by block.

use recubin_ir::{Block, Builder, Function, GroupOp, Kernel, Op, Terminator, Type, Value};
use rustc_hash::FxHashMap;

use crate::flow::{self, Action};
use crate::program::Program;
use crate::semantics::{Machine, Tables};
use crate::state::{Input, State, Var};
use crate::{Reason, Refusal, signature};

/// How deeply calls may nest.
const MAX_CALL_DEPTH: usize = 256;

/// How to call a subroutine that has been translated.
struct Callee {
    index: u32,
    inputs: Vec<Input>,
    outputs: Vec<Var>,
}

pub fn kernel(program: &Program<'_>) -> Result<Kernel, Refusal> {
    let mut kernel = signature::empty_kernel(program.kernel);
    let mut translator = Translator {
        program,
        labels: flow::find_labels(program),
        stack_size: kernel.stack_size,
        tables: Tables::default(),
        subroutines: Vec::new(),
        callees: FxHashMap::default(),
        callers: Vec::new(),
    };
    translator.function(0, &mut kernel.body)?;
    kernel.subroutines = translator.subroutines;
    kernel.tables = translator.tables.into_contents();
    Ok(kernel)
}

struct Translator<'a> {
    program: &'a Program<'a>,
    labels: Vec<bool>,
    stack_size: u32,
    tables: Tables,
    subroutines: Vec<Function>,
    /// By the index of their first instruction.
    callees: FxHashMap<usize, Callee>,
    /// The functions that wait for a callee to be translated.
    callers: Vec<usize>,
}

impl Translator<'_> {
    /// Fills `function` from the instruction at `start`, and gives its inputs and outputs.
    fn function(&mut self, start: usize, function: &mut Function) -> Result<(Vec<Input>, Vec<Var>), Refusal> {
        let actions = flow::find_blocks(self.program, &self.labels, start, function)?;
        let mut order = function.block_order();
        self.callers.push(start);
        for &block in &order {
            if let Action::Call(target) = actions[block] {
                self.subroutine(target, function[block].start)?;
            }
        }
        self.callers.pop();

        // What a subroutine returns is known only when all its other blocks are done.
        order.sort_by_key(|&block| matches!(function[block].terminator, Terminator::Return(_)));
        let state = State::new(start != 0);
        let mut m = Machine::new(self.program, Builder::new(function), state, &mut self.tables, self.stack_size);
        let mut outputs = Vec::new();
        for block in order {
            m.enter(block);
            let refuse = |m: &Machine<'_>, reason| self.program.refuse_at(m.origin, reason);
            match actions[block].clone() {
                Action::Run { instructions, depth } => {
                    m.depth = depth;
                    let mut condition = None;
                    for index in instructions {
                        condition = m.execute(index, self.program.get(index)?).map_err(|reason| refuse(&m, reason))?;
                    }
                    branch(&mut m, block, condition);
                }
                Action::Fork(depth) => m.fork(Var::point(depth)),
                Action::Join(depth) => m.join(Var::point(depth)),
                Action::Call(target) => call(&mut m, &self.callees[&target]).map_err(|reason| refuse(&m, reason))?,
                Action::Dispatch(index) => {
                    let key = m.branch_address(index, self.program.get(index)?).map_err(|reason| refuse(&m, reason))?;
                    let split = split(&mut m, block, key);
                    let group = m.result(split, 0, Type::I32);
                    m.set(Var::GROUP, group);
                }
                Action::Nothing if matches!(m[block].terminator, Terminator::Return(_)) => outputs = ret(&mut m, block),
                Action::Nothing => {}
            }
            m.state.leave(block);
        }
        Ok((m.finish(), outputs))
    }

    /// Translates the subroutine at `start`, which the instruction at `site` calls, unless that has been done.
    fn subroutine(&mut self, start: usize, site: u32) -> Result<(), Refusal> {
        if self.callers.contains(&start) {
            return Err(self.program.refuse_at(site, Reason::Recursion));
        } else if self.callers.len() == MAX_CALL_DEPTH {
            return Err(self.program.refuse_at(site, Reason::Limit("the nesting of calls")));
        } else if !self.callees.contains_key(&start) {
            // Symbols read `$kernel$callee` or `$__internal_0_$callee`.
            let symbol = self.program.subroutine(start).and_then(|symbol| symbol.name.rsplit('$').next());
            let name = symbol.map_or_else(|| format!("{:x}", self.program.address(start)), str::to_owned);
            let mut function = Function::new(name, 0);
            function[Function::ENTRY].start = self.program.address(start);
            let (inputs, outputs) = self.function(start, &mut function)?;
            self.callees.insert(start, Callee { index: self.subroutines.len() as u32, inputs, outputs });
            self.subroutines.push(function);
        }
        Ok(())
    }
}

/// Makes `key` decide where `block` goes, and parts the group by it.
fn split(m: &mut Machine<'_>, block: Block, key: Value) -> Value {
    m[block].terminator.args_mut()[0] = key;
    m.on_group(Op::Group(GroupOp::Split), &[key])
}

fn branch(m: &mut Machine<'_>, block: Block, condition: Option<Value>) {
    let (Terminator::Branch(_, targets), Some(condition)) = (&m[block].terminator, condition) else { return };
    let targets = *targets;
    let split = split(m, block, condition);
    for (index, target) in (0..).zip(targets) {
        let group = m.result(split, index, Type::I32);
        m.state.set_edge_group(block, target, group);
    }
}

fn call(m: &mut Machine<'_>, callee: &Callee) -> Result<(), Reason> {
    let args = callee.inputs.iter().map(|&input| m.input(input)).collect::<Result<Vec<_>, _>>()?;
    m.on_group(Op::Group(GroupOp::Lockstep), &[]);
    let call = m.effect(Op::Call(callee.index), &args);
    for (index, &var) in (0..).zip(&callee.outputs) {
        let result = m.result(call, index, var.ty());
        m.set(var, result);
    }
    if callee.outputs.contains(&Var::GROUP) {
        m.yield_lanes();
    }
    Ok(())
}

/// Returns all that the subroutine changes. The caller's lanes meet again after a call, unless some may have yielded.
fn ret(m: &mut Machine<'_>, block: Block) -> Vec<Var> {
    let mut outputs = m.state.outputs();
    outputs.extend(m.yields.then_some(Var::GROUP));
    let values = outputs.iter().map(|&var| m.get(var)).collect();
    m[block].terminator = Terminator::Return(values);
    m.results = outputs.iter().map(|var| var.ty()).collect();
    outputs
}
