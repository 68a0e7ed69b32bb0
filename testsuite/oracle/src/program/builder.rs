//! Turns one function into operations: scopes, registers, symbols and labels.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::layout::{append, function_address};
use super::{EndsStep, Inst, Op, Origin, Program, Routine, SINK, Slot, Special, ZERO, definition};
use crate::semantics::{Eval, eval};
use crate::syntax::{Error, Function, Instruction, Module, Operand, Result, Space, Statement, Variable};

/// An address: the value of a slot plus an offset, in a space.
#[derive(Clone, Copy)]
pub struct Place {
    pub space: Space,
    pub base: Slot,
    pub offset: u64,
}

#[derive(Clone)]
enum Entity {
    Register(Slot),
    Variable(Place),
    /// A variable in the function's frame.
    Framed(Range<u32>),
}

#[derive(Default)]
struct Scope<'a> {
    parent: Option<usize>,
    names: FxHashMap<&'a str, Entity>,
    /// Registers declared as `prefix<count>`, which get a slot when they are first used.
    families: Vec<(&'a str, u32)>,
    labels: FxHashMap<&'a str, u32>,
    tables: FxHashMap<&'a str, &'a [&'a str]>,
}

pub struct Builder<'a> {
    module: &'a Module,
    program: &'a mut Program,
    pub is_kernel: bool,
    routine: Routine,
    scopes: Vec<Scope<'a>>,
    scope: usize,
    constants: FxHashMap<u64, Slot>,
    opcodes: FxHashMap<&'a str, Arc<str>>,
    /// Branches whose targets are still names: the operation, its scope and the name.
    branches: Vec<(usize, usize, &'a str)>,
    callees: Vec<&'a str>,
    /// The guard and the origin of the operations being emitted.
    guard: (Slot, u8),
    origin: Origin,
    /// The carry flag.
    pub carry: Slot,
    /// The count at the cluster's barrier that ends the wait after the last arrival.
    pub arrivals_awaited: Slot,
}

/// Adds `function` to `program`, and returns the functions that it refers to.
pub fn build<'m>(
    module: &'m Module,
    function: &'m Function,
    program: &mut Program,
) -> Result<Vec<(&'m Module, &'m Function)>> {
    let statements = module.body(function)?;
    let start = program.code.len() as u32;
    let carry = SINK + 1;
    let mut builder = Builder {
        module,
        program,
        is_kernel: function.is_kernel,
        routine: Routine { address: function_address(&function.name), slots: carry + 2, ..Routine::default() },
        scopes: vec![Scope::default()],
        scope: 0,
        constants: FxHashMap::from_iter([(0, ZERO)]),
        opcodes: FxHashMap::default(),
        branches: Vec::new(),
        callees: Vec::new(),
        guard: (ZERO, 1),
        origin: Origin { line: 0, opcode: "ret".into(), span: 0..0 },
        carry,
        arrivals_awaited: carry + 1,
    };
    let implied_return = builder.origin.clone();
    builder.signature(function);
    for statement in &statements {
        builder.statement(statement);
    }
    (builder.guard, builder.origin) = ((ZERO, 1), implied_return);
    builder.emit(Op::Return);
    builder.resolve_branches()?;
    let callees = builder.callees.iter().filter_map(|callee| definition(module, callee)).collect();
    let Builder { mut routine, constants, .. } = builder;
    routine.code = start..program.code.len() as u32;
    routine.constants = constants.into_iter().map(|(value, slot)| (slot, value)).collect();
    program.routines.push(routine);
    Ok(callees)
}

impl<'a> Builder<'a> {
    fn signature(&mut self, function: &'a Function) {
        if function.is_kernel {
            for (parameter, place) in function.parameters.iter().zip(&self.program.layout.parameters) {
                let place = Place { space: Space::Param, base: ZERO, offset: place.start.into() };
                self.scopes[0].names.insert(&parameter.name, Entity::Variable(place));
            }
        } else {
            self.routine.results = function.results.iter().map(|it| self.add_to_frame(it)).collect();
            self.routine.parameters = function.parameters.iter().map(|it| self.add_to_frame(it)).collect();
        }
    }

    fn add_to_frame(&mut self, variable: &'a Variable) -> Range<u32> {
        let place = append(&mut self.routine.frame_size, variable);
        self.scopes[self.scope].names.insert(&variable.name, Entity::Framed(place.clone()));
        place
    }

    fn statement(&mut self, statement: &'a Statement<'a>) {
        let scope = self.scope;
        match statement {
            Statement::Open => {
                self.scope = self.scopes.len();
                self.scopes.push(Scope { parent: Some(scope), ..Scope::default() });
            }
            Statement::Close => self.scope = self.scopes[scope].parent.unwrap_or(0),
            Statement::Label(name) => _ = self.scopes[scope].labels.insert(name, self.program.code.len() as u32),
            Statement::Targets(name, labels) => _ = self.scopes[scope].tables.insert(name, labels),
            Statement::Register(prefix, Some(count)) => self.scopes[scope].families.push((prefix, *count)),
            Statement::Register(name, None) => {
                let slot = self.temporary();
                self.scopes[scope].names.insert(name, Entity::Register(slot));
            }
            Statement::Variable(it) if matches!(it.space, Space::Local | Space::Param) => _ = self.add_to_frame(it),
            Statement::Variable(variable) => {
                let place = Place { space: variable.space, base: ZERO, offset: self.program.layout.place(variable) };
                self.scopes[scope].names.insert(&variable.name, Entity::Variable(place));
            }
            Statement::Instruction(instruction) => self.instruction(instruction),
        }
    }

    fn instruction(&mut self, instruction: &'a Instruction<'a>) {
        let opcode = self.opcodes.entry(instruction.opcode).or_insert_with(|| instruction.opcode.into()).clone();
        self.origin = Origin { line: instruction.line, opcode, span: instruction.span.clone() };
        self.guard = (ZERO, 1);
        let start = self.program.code.len();
        if self.set_guard(instruction).and_then(|()| self.lower(instruction)).is_none() {
            self.program.code.truncate(start);
            self.program.origins.truncate(start);
            self.emit(Op::Unsupported);
        }
    }

    fn set_guard(&mut self, instruction: &'a Instruction<'a>) -> Option<()> {
        if let Some((name, negated)) = instruction.guard {
            let mut guard = self.register(name)?;
            // The first of two results could be the guard itself.
            if let Some(Operand::Pair(..)) = instruction.operands.first() {
                guard = self.computed(eval!(|a| a), &[guard]);
            }
            self.guard = (guard, negated.into());
        }
        Some(())
    }

    fn resolve_branches(&mut self) -> Result<()> {
        for &(pc, scope, name) in &self.branches {
            let outwards = || std::iter::successors(Some(&self.scopes[scope]), |it| Some(&self.scopes[it.parent?]));
            let line = self.program.origins[pc].line;
            let missing = |name: &str| Error::Syntax { line, message: format!("the label {name} is not defined") };
            let label = |name| outwards().find_map(|it| it.labels.get(name).copied()).ok_or_else(|| missing(name));
            match &mut self.program.code[pc].op {
                Op::Branch { target } => *target = label(name)?,
                Op::Switch { targets, .. } => {
                    let table = outwards().find_map(|it| it.tables.get(name)).ok_or_else(|| missing(name))?;
                    *targets = table.iter().map(|name| label(name)).collect::<Result<_>>()?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub fn next_operation(&self) -> u32 {
        self.program.code.len() as u32
    }

    pub fn emit(&mut self, op: Op) {
        self.program.code.push(Inst { op, guard: self.guard.0, skip_on: self.guard.1, ends_step: EndsStep::Never });
        self.program.origins.push(self.origin.clone());
    }

    /// Emits a branch whose target is filled in from `label` once all labels are known.
    pub fn emit_branch(&mut self, op: Op, label: &'a str) {
        self.branches.push((self.program.code.len(), self.scope, label));
        self.emit(op);
    }

    pub fn compute(&mut self, eval: Eval, result: Slot, sources: &[Slot]) {
        self.emit(Op::Compute { eval, result, sources: padded(sources, ZERO) });
    }

    pub fn computed(&mut self, eval: Eval, sources: &[Slot]) -> Slot {
        let result = self.temporary();
        self.compute(eval, result, sources);
        result
    }

    fn temporary(&mut self) -> Slot {
        self.routine.slots += 1;
        self.routine.slots - 1
    }

    pub fn constant(&mut self, value: u64) -> Slot {
        let next = self.routine.slots;
        let slot = *self.constants.entry(value).or_insert(next);
        self.routine.slots += u32::from(slot == next);
        slot
    }

    pub fn special(&mut self, special: Special) -> Slot {
        if let Some(&(slot, _)) = self.routine.specials.iter().find(|(_, known)| *known == special) {
            return slot;
        }
        let slot = self.temporary();
        self.routine.specials.push((slot, special));
        slot
    }

    fn entity(&mut self, name: &'a str) -> Option<Entity> {
        let mut index = self.scope;
        loop {
            let scope = &self.scopes[index];
            if let Some(entity) = scope.names.get(name) {
                return Some(entity.clone());
            }
            let number = |prefix| name.strip_prefix(prefix)?.parse::<u32>().ok();
            if scope.families.iter().any(|&(prefix, count)| number(prefix).is_some_and(|number| number < count)) {
                let register = Entity::Register(self.temporary());
                self.scopes[index].names.insert(name, register.clone());
                return Some(register);
            }
            index = scope.parent?;
        }
    }

    pub fn register(&mut self, name: &'a str) -> Option<Slot> {
        match self.entity(name) {
            Some(Entity::Register(slot)) => Some(slot),
            None if name == "_" => Some(SINK),
            _ => None,
        }
    }

    /// The place in the frame of an argument or a result of a call.
    pub fn framed(&mut self, operand: &Operand<'a>) -> Option<Range<u32>> {
        let Operand::Name(name, 0) = operand else { return None };
        let Entity::Framed(place) = self.entity(name)? else { return None };
        Some(place)
    }

    /// What a name stands for as a value or an address. Only variables have a space.
    pub fn place(&mut self, name: &'a str) -> Option<Place> {
        let value = |base, offset| Some(Place { space: Space::Generic, base, offset });
        match self.entity(name) {
            Some(Entity::Register(slot)) => return value(slot, 0),
            Some(Entity::Variable(place)) => return Some(place),
            Some(Entity::Framed(place)) => {
                return Some(Place {
                    space: Space::Local,
                    base: self.special(Special::Frame),
                    offset: place.start.into(),
                });
            }
            None => {}
        }
        if let Some(special) = Special::from_name(name) {
            return value(self.special(special), 0);
        }
        if definition(self.module, name).is_some() {
            self.callees.push(name);
            return value(ZERO, function_address(name));
        }
        let (variable, _) = self.module.variables.iter().find(|(variable, _)| variable.name == name)?;
        if variable.space == Space::Shared && variable.size == 0 {
            self.program.layout.uses_dynamic_shared = true;
            return Some(Place { space: Space::Shared, base: self.special(Special::DynamicShared), offset: 0 });
        }
        Some(Place { space: variable.space, base: ZERO, offset: self.program.layout.address_of(variable) })
    }

    /// The slot that holds an operand's value. A float literal is converted to `float_bits`, if that is given.
    pub fn source(&mut self, operand: &Operand<'a>, float_bits: Option<u32>) -> Option<Slot> {
        Some(match *operand {
            Operand::Literal(literal) => self.constant(literal.bits(float_bits)),
            Operand::Not(name) => {
                let predicate = self.register(name)?;
                self.computed(eval!(|a| !a), &[predicate])
            }
            Operand::Name(name, offset) => {
                let place = self.place(name)?;
                match (place.base, place.offset.wrapping_add(offset)) {
                    (base, 0) => base,
                    (ZERO, address) => self.constant(address),
                    (base, offset) => self.computed(eval!(|base| base.wrapping_add(offset)), &[base]),
                }
            }
            _ => return None,
        })
    }

    /// The slots of at most four operands.
    pub fn sources(&mut self, operands: &[Operand<'a>], float_bits: Option<u32>) -> Option<Vec<Slot>> {
        operands.iter().map(|operand| self.source(operand, float_bits).filter(|_| operands.len() <= 4)).collect()
    }

    pub fn result(&mut self, operand: &Operand<'a>) -> Option<Slot> {
        let Operand::Name(name, 0) = operand else { return None };
        self.register(name)
    }
}

pub fn padded<const N: usize>(slots: &[Slot], padding: Slot) -> [Slot; N] {
    std::array::from_fn(|index| slots.get(index).copied().unwrap_or(padding))
}
