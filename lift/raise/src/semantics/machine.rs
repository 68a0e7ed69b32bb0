//! The state that semantics work on: a function under construction, the registers, and one instruction.

use std::ops::{Deref, DerefMut};

use recubin_ir::{Block, Builder, Function, GroupOp, Op, Space, Symbol, Type, Value};
use recubin_sass::{Instruction, Modifier, Opcode, Operand, Predicate};

use super::{Result, Stack, Tables};
use crate::Reason;
use crate::program::Program;
use crate::state::{Input, State, Var};

pub struct Machine<'a> {
    builder: Builder<'a>,
    pub program: &'a Program<'a>,
    pub state: State,
    pub tables: &'a mut Tables,
    pub stack: Stack,
    block: Block,
    /// How many reconvergence points are pending.
    pub depth: u8,
    /// Whether lanes may yield anywhere in the function.
    pub yields: bool,

    /// The instruction that is running, and its place in the program.
    pub opcode: Opcode,
    pub index: usize,
    /// Its operands that have not been taken.
    pub operands: &'a [Operand],
    modifiers: &'a [Modifier],
    /// One bit for each modifier that has been understood.
    understood: u32,
    /// Where it runs, unless that is everywhere.
    guard: Option<Value>,
    /// Whether its immediate was replaced by the address that the loader puts there.
    pub took_relocation: bool,
}

impl<'a> Machine<'a> {
    pub fn new(
        program: &'a Program<'a>,
        builder: Builder<'a>,
        state: State,
        tables: &'a mut Tables,
        stack: Stack,
    ) -> Self {
        Self {
            builder,
            program,
            state,
            tables,
            stack,
            block: Function::ENTRY,
            depth: 0,
            yields: false,
            opcode: Opcode::NOP,
            index: 0,
            operands: &[],
            modifiers: &[],
            understood: 0,
            guard: None,
            took_relocation: false,
        }
    }

    pub fn enter(&mut self, block: Block) {
        self.block = block;
        self.guard = None;
        self.origin = self[block].start;
        self.state.enter(block, &self.builder[block].predecessors);
    }

    /// Completes the function, and gives what it needs from its caller.
    pub fn finish(mut self) -> Vec<Input> {
        self.state.finish(&mut self.builder);
        self.state.inputs
    }

    /// Starts on `instruction`. Returns false if no lane ever runs it.
    pub(super) fn begin(&mut self, index: usize, instruction: &'a Instruction) -> bool {
        (self.opcode, self.index, self.origin) = (instruction.opcode, index, instruction.address);
        (self.operands, self.modifiers, self.understood) = (&instruction.operands, &instruction.modifiers, 0);
        self.guard = None;
        let guard = instruction.guard;
        if guard.predicate.is_true() {
            return !guard.negated;
        }
        self.guard = Some(self.predicate_value(guard.predicate, guard.negated));
        true
    }

    /// Refuses the instruction if any part of it was not understood.
    pub(super) fn end(&mut self) -> Result {
        self.guard = None;
        if !std::mem::take(&mut self.took_relocation)
            && let Some(relocation) = self.program.relocation(self.origin)
        {
            return Err(Reason::Relocation(relocation.symbol.clone()));
        }
        match self.modifiers.get(self.understood.trailing_ones() as usize) {
            Some(modifier) => Err(Reason::Modifier(self.opcode.name(), modifier.name())),
            None => self.require(self.operands.is_empty()),
        }
    }

    /// The refusal for operands or modifiers that do not go together as we know them.
    pub fn unsupported(&self) -> Reason {
        Reason::Form(self.opcode.name())
    }

    pub fn require(&self, holds: bool) -> Result {
        if holds { Ok(()) } else { Err(self.unsupported()) }
    }

    /// Takes the first modifier that has not been taken and is among `choices`, and gives what goes with it.
    pub fn choose<T: Copy>(&mut self, choices: &[(Modifier, T)]) -> Option<T> {
        let mut open = self.modifiers.iter().enumerate().filter(|(index, _)| self.understood >> index & 1 == 0);
        let (index, choice) = open.find_map(|(index, modifier)| Some((index, lookup(choices, *modifier)?)))?;
        self.understood |= 1 << index;
        Some(choice)
    }

    /// As [`Self::choose`], where one must be present.
    pub fn expect<T: Copy>(&mut self, choices: &[(Modifier, T)]) -> Result<T> {
        self.choose(choices).ok_or_else(|| self.unsupported())
    }

    /// Takes `modifier` if it is there.
    pub fn has(&mut self, modifier: Modifier) -> bool {
        self.choose(&[(modifier, ())]).is_some()
    }

    /// Whether `modifier` is there, without taking it.
    pub fn peek(&self, modifier: Modifier) -> bool {
        self.modifiers.contains(&modifier)
    }

    /// Takes modifiers that have no effect on results.
    pub fn ignore(&mut self, modifiers: &[Modifier]) {
        for (index, modifier) in self.modifiers.iter().enumerate() {
            self.understood |= u32::from(modifiers.contains(modifier)) << index;
        }
    }

    /// Where the instruction runs.
    pub fn guard(&mut self) -> Value {
        self.guard.unwrap_or_else(|| self.builder.bool(true))
    }

    /// Runs the rest of the instruction only where `condition` holds too.
    pub fn narrow_guard(&mut self, condition: Value) {
        let guard = self.guard();
        self.guard = Some(self.and(guard, condition));
    }

    /// Runs the rest of the instruction in the whole group.
    pub fn drop_guard(&mut self) {
        self.guard = None;
    }

    pub fn is_guarded(&self) -> bool {
        self.guard.is_some()
    }

    /// What `var` holds in the lanes that run the instruction.
    pub fn get(&mut self, var: Var) -> Value {
        let mut value = self.state.read(&mut self.builder, var);
        while let Some((here, _)) = self.guard.and_then(|guard| self.arms(value, guard)) {
            value = here;
        }
        value
    }

    /// Sets `var` in the lanes that run the instruction.
    pub fn set(&mut self, var: Var, mut value: Value) {
        if let Some(guard) = self.guard {
            let old = self.state.read(&mut self.builder, var);
            let elsewhere = self.arms(old, guard).map_or(old, |(_, elsewhere)| elsewhere);
            value = self.select(guard, value, elsewhere);
        }
        self.state.write(var, value);
    }

    /// Sets `var` to something that refuses the kernel if it is ever used.
    pub fn set_unknown(&mut self, var: Var) {
        let unknown = self.unknown(var.ty());
        self.set(var, unknown);
    }

    /// A value that refuses the kernel if anything depends on it.
    pub fn unknown(&mut self, ty: Type) -> Value {
        self.builder.make(Op::Unknown(self.builder.origin), ty, &[])
    }

    pub fn predicate_value(&mut self, predicate: Predicate, negated: bool) -> Value {
        let Some(var) = Var::predicate(predicate) else { return self.bool(!negated) };
        let value = self.get(var);
        if negated { self.not(value) } else { value }
    }

    /// What to pass to a subroutine for `input`.
    pub fn input(&mut self, input: Input) -> Result<Value> {
        Ok(match input {
            Input::Var(var) => self.get(var),
            _ if self.state.is_subroutine() => self.state.input(&mut self.builder, input),
            Input::Parameter(offset) => self.parameter_word(offset)?,
            Input::Stack => self.make(Op::Address(Symbol::Stack), Type::Ptr(Space::Local), &[]),
            Input::ProbeMemory => self.make(Op::Address(Symbol::ProbeMemory), Type::Ptr(Space::Local), &[]),
        })
    }

    /// What `var` held when the subroutine was called.
    pub fn incoming(&mut self, var: Var) -> Value {
        self.state.input(&mut self.builder, Input::Var(var))
    }

    /// Makes `input` the subroutine's next argument.
    pub fn declare(&mut self, input: Input) {
        self.state.input(&mut self.builder, input);
    }

    /// Appends an effect for the lanes that run the instruction.
    pub fn effect(&mut self, op: Op, args: &[Value]) -> Value {
        let guard = self.guard();
        self.effect_if(guard, op, args)
    }

    pub fn effect_if(&mut self, guard: Value, op: Op, args: &[Value]) -> Value {
        let (block, origin) = (self.block, self.origin);
        let effect = self.add_effect(op, guard, args, origin);
        self[block].effects.push(effect);
        effect
    }

    /// The effects of the present block.
    pub fn effects_so_far(&self) -> &[Value] {
        &self[self.block].effects
    }

    /// The operation of the block's last effect, if that ran wherever this instruction does.
    pub fn last_effect(&mut self) -> Option<Op> {
        let last = *self[self.block].effects.last()?;
        let guard = self[last].args[0];
        (guard == self.guard() || self.constant(guard) == Some(1)).then(|| self[last].op)
    }

    /// Appends an effect that the whole group takes part in, with the group as its first argument.
    pub fn on_group(&mut self, op: Op, rest: &[Value]) -> Value {
        let (always, group) = (self.bool(true), self.state.read(&mut self.builder, Var::GROUP));
        let effect = self.effect_if(always, op, &[group]);
        self[effect].args.extend(rest);
        effect
    }

    /// The lanes that run the instruction together.
    pub fn active_lanes(&mut self) -> Value {
        let Some(guard) = self.guard else { return self.get(Var::GROUP) };
        let split = self.on_group(Op::Group(GroupOp::Split), &[guard]);
        self.result(split, 0, Type::I32)
    }

    /// As [`Self::active_lanes`], where the other lanes go on by themselves.
    pub fn part(&mut self) -> Value {
        let active = self.active_lanes();
        if let Some((split, _)) = self.result_of(active).filter(|_| self.is_guarded()) {
            let others = self.result(split, 1, Type::I32);
            self.state.write(Var::GROUP, others);
        }
        active
    }

    /// Opens a region, and keeps its token in `var`.
    pub fn fork(&mut self, var: Var) {
        let fork = self.on_group(Op::Group(GroupOp::Fork), &[]);
        let token = self.result(fork, 0, Type::I32);
        self.set(var, token);
    }

    /// Closes the region whose token is in `var`.
    pub fn join(&mut self, var: Var) {
        let args = [self.get(var), self.get(Var::GROUP)];
        let join = self.effect(Op::Group(GroupOp::Join), &args);
        let group = self.result(join, 0, Type::I32);
        self.set(Var::GROUP, group);
    }

    pub fn yield_lanes(&mut self) {
        self.yields = true;
        let always = self.bool(true);
        self.effect_if(always, Op::Group(GroupOp::Yield), &[]);
    }
}

/// What goes with `modifier` among `choices`.
pub fn lookup<T: Copy>(choices: &[(Modifier, T)], modifier: Modifier) -> Option<T> {
    choices.iter().find(|choice| choice.0 == modifier).map(|choice| choice.1)
}

impl<'a> Deref for Machine<'a> {
    type Target = Builder<'a>;

    fn deref(&self) -> &Builder<'a> {
        &self.builder
    }
}

impl DerefMut for Machine<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.builder
    }
}
