//! Translates a kernel's body and its subroutines, block by block.

use recubin_ir::{Block, Builder, Function, GroupOp, Kernel, Op, Terminator, Type, Value};
use recubin_sass::{Instruction, OperandKind, Register};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::call_graph::{self, Outline, STACK_POINTER};
use crate::flow::Action;
use crate::program::Program;
use crate::semantics::{Machine, Stack, Tables};
use crate::state::{Input, State, Var};
use crate::transfer::Callee;
use crate::{Reason, Refusal, signature};

/// The most local memory that a thread can have.
const MAX_STACK: u32 = 512 << 10;

/// How to call a subroutine.
struct Interface {
    index: u32,
    inputs: Vec<Input>,
    outputs: Vec<Var>,
}

pub fn kernel(program: &Program<'_>) -> Result<Kernel, Refusal> {
    let mut kernel = signature::empty_kernel(program.kernel, program.generation.reserved_shared);
    // An instruction makes about two values.
    let mut body = Function::new(kernel.name(), 2 * program.len());
    body.arguments.clone_from(&kernel.body.arguments);
    let outlines = call_graph::outline(program, body)?;
    let is_recursive = outlines.iter().any(|outline| outline.is_reentered);
    let stated = program.kernel.code.stack.min.filter(|&size| size != u32::MAX && !is_recursive).unwrap_or(0);
    let size = outlines.last().map_or(0, |body| if is_recursive { body.frame } else { body.depth.max(stated) });
    if outlines.iter().any(|outline| outline.frame > MAX_STACK) || size > MAX_STACK {
        return Err(Reason::Limit("the size of the stack").into());
    }
    kernel.stack_size = size.next_multiple_of(Stack::ALIGNMENT);

    // A function that is called before it is translated takes and returns everything, until `calls` prunes it.
    let everything = |(index, outline): (u32, &Outline)| {
        let inputs = Var::crossing_calls().map(Input::Var).chain([Input::Stack, Input::ProbeMemory]).collect();
        let outputs = Var::crossing_calls().filter(|&var| is_returned(var, true)).collect();
        (outline.start, Interface { index, inputs, outputs })
    };
    let interfaces = (0..).zip(&outlines).filter(|(_, outline)| outline.is_reentered).map(everything).collect();
    let stack = Stack { size: kernel.stack_size, is_recursive };
    let mut translator = Translator { program, stack, tables: Tables::default(), interfaces };
    for (index, outline) in (0..).zip(outlines) {
        kernel.subroutines.push(translator.function(index, outline)?);
    }
    kernel.body = kernel.subroutines.pop().unwrap_or(kernel.body);
    kernel.tables = translator.tables.into_contents();
    kernel.functions_mut().for_each(|function| function.rewrite(Builder::NO_RULES));
    Ok(kernel)
}

/// The caller's lanes meet again after a call. Under recursion each function also has a stack pointer of its own.
fn is_returned(var: Var, is_recursive: bool) -> bool {
    var != Var::GROUP && !(is_recursive && var == Var::STACK_POINTER)
}

struct Translator<'a> {
    program: &'a Program<'a>,
    stack: Stack,
    tables: Tables,
    /// By the index of the first instruction.
    interfaces: FxHashMap<usize, Interface>,
}

impl Translator<'_> {
    fn function(&mut self, index: u32, outline: Outline) -> Result<Function, Refusal> {
        let has_own_frame = self.stack.is_recursive && outline.start != 0 && outline.frame > 0;
        let Outline { start, mut function, actions, frame, is_reentered, .. } = outline;
        // What a subroutine returns is known only when all its other blocks are done.
        let mut order = function.block_order();
        order.sort_by_key(|&block| matches!(function[block].terminator, Terminator::Return(_)));
        let (state, promised) = (State::new(start != 0), self.interfaces.get(&start));
        let mut m = Machine::new(self.program, Builder::new(&mut function), state, &mut self.tables, self.stack);
        for &input in promised.iter().flat_map(|interface| &interface.inputs) {
            m.declare(input);
        }
        let (mut outputs, mut own) = (Vec::new(), Frame { size: frame, ends_in_saved_registers: false });
        for block in order {
            m.enter(block);
            let refuse = |m: &Machine<'_>, reason| self.program.refuse_at(m.origin, reason);
            if (start, block) == (0, Function::ENTRY) {
                m.mark_entry().map_err(|reason| refuse(&m, reason))?;
            }
            match actions[block].clone() {
                Action::Run { instructions, depth } => {
                    m.depth = depth;
                    let mut condition = None;
                    for index in instructions {
                        let instruction = self.program.get(index)?;
                        condition = if has_own_frame {
                            own.execute(&mut m, index, instruction)
                        } else {
                            m.execute(index, instruction)
                        }
                        .map_err(|reason| refuse(&m, reason))?;
                    }
                    branch(&mut m, block, condition);
                }
                Action::Trap => _ = m.effect(Op::Trap, &[]),
                Action::Fork(depth) => m.fork(Var::point(depth)),
                Action::Join(depth) => m.join(Var::point(depth)),
                Action::Call(callee) => match callee {
                    Callee::Routine(target) => call(&mut m, &self.interfaces[&target]),
                    Callee::System(function) => m.system_call(function),
                }
                .map_err(|reason| refuse(&m, reason))?,
                Action::Dispatch(index) => {
                    let key = m.branch_address(index, self.program.get(index)?).map_err(|reason| refuse(&m, reason))?;
                    let split = split(&mut m, block, key);
                    let group = m.result(split, 0, Type::I32);
                    m.set(Var::GROUP, group);
                }
                Action::Nothing if block == Function::ENTRY && has_own_frame => {
                    m.own_frame(frame).map_err(|reason| refuse(&m, reason))?;
                }
                Action::Nothing if matches!(m[block].terminator, Terminator::Return(_)) => {
                    let written = m.state.written().filter(|&var| is_returned(var, self.stack.is_recursive));
                    // Lanes that may have yielded need not all be there.
                    let changed = written.chain(m.yields.then_some(Var::GROUP)).collect();
                    outputs = promised.map_or(changed, |interface| interface.outputs.clone());
                    m[block].terminator = Terminator::Return(outputs.iter().map(|&var| m.get(var)).collect());
                    m.results = outputs.iter().map(|var| var.ty()).collect();
                }
                Action::Nothing => {}
            }
            m.state.leave(block);
        }
        let (yields, inputs) = (m.yields, m.finish());
        if let Some(promised) = promised.filter(|_| is_reentered) {
            function.results = promised.outputs.iter().map(|var| var.ty()).collect();
            let is_kept = !yields && inputs == promised.inputs;
            return if is_kept {
                Ok(function)
            } else {
                Err(self.program.refuse_at(self.program.address(start), Reason::Recursion))
            };
        }
        self.interfaces.insert(start, Interface { index, inputs, outputs });
        Ok(function)
    }
}

/// A function's part of the stack, which need not lie next to its caller's.
struct Frame {
    size: u32,
    /// If so, no array reaches its end.
    ends_in_saved_registers: bool,
}

impl Frame {
    /// The registers from this one on never hold arguments.
    const FIRST_SAVED: u8 = 16;

    fn execute<'a>(
        &mut self,
        m: &mut Machine<'a>,
        index: usize,
        instruction: &'a Instruction,
    ) -> Result<Option<Value>, Reason> {
        let kinds: SmallVec<_, 8> = instruction.operands.iter().map(|operand| operand.kind).collect();
        let past_end = |offset: i32| i64::from(offset) - i64::from(self.size);
        if let [OperandKind::Memory(at), OperandKind::Register(saved @ Register::R(Self::FIRST_SAVED..))] = kinds[..]
            && at.base == STACK_POINTER
            && (-8..0).contains(&past_end(at.offset))
        {
            let value = m.register_value(saved, 0);
            self.ends_in_saved_registers |= matches!(m[value].op, Op::Argument(_));
        }
        let takes_address = kinds.iter().position(|&kind| kind == OperandKind::Register(STACK_POINTER)) > Some(0);
        let reach = kinds.iter().filter_map(|&kind| match kind {
            OperandKind::Memory(at) if at.base == STACK_POINTER => Some(past_end(at.offset)),
            OperandKind::Integer(offset) if takes_address => Some(past_end(offset as i32)),
            _ => None,
        });
        match reach.max() {
            None | Some(..0) => m.execute(index, instruction),
            // That could be the start of an argument, or the end of an array.
            Some(0) if takes_address && !self.ends_in_saved_registers => {
                m.origin = instruction.address;
                Err(Reason::Recursion)
            }
            Some(0..) => m.beside_caller(self.size, |m| m.execute(index, instruction)),
        }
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

fn call(m: &mut Machine<'_>, callee: &Interface) -> Result<(), Reason> {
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
