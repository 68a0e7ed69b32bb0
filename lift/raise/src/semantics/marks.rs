//! Runs an instruction with the marks of probes round it.

use recubin_ir::{AsyncOp, Comparison, GroupOp, Op, Outcomes, Sign, Special, Type, Value, Vote};
use recubin_sass::{Instruction, Modifier, Opcode, OperandKind};

use super::{Machine, Result};
use crate::Reason;
use crate::generation::{WINDOW_SIZE, Window};
use crate::marks::{Access, Class, Direction, Fact, Hook, Marks, Position, Site, Space, Test};
use crate::state::{Input, Var};
use crate::transfer::{Transfer, never_runs, synchronises_after, transfer};

/// An instruction as its hooks see it.
struct Scene<'a> {
    marks: &'a Marks<'a>,
    index: usize,
    predicate: Value,
    accesses: Vec<Located>,
    /// The words of its value, if it has one by now.
    value: Option<Vec<Value>>,
    /// The lanes where each guard holds.
    ballots: Vec<(Value, Value)>,
}

/// An access, with what is known of it when it runs.
#[derive(Clone, Copy)]
struct Located {
    direction: Direction,
    /// Whether a lane that runs the instruction makes the access.
    happens: Value,
    space: Value,
    address: Value,
    size: Value,
    limit: Value,
}

impl<'a> Machine<'a> {
    /// Runs the hooks for the start of a kernel.
    pub fn mark_entry(&mut self) -> Result {
        let Some(marks) = &self.program.marks else { return Ok(()) };
        let mut scene = Scene::new(marks, 0, self.bool(true));
        self.mark(&mut scene, Position::KernelEntry)
    }

    pub(super) fn execute_marked(
        &mut self,
        marks: &'a Marks<'a>,
        index: usize,
        instruction: &'a Instruction,
    ) -> Result<Option<Value>> {
        let (site, transfer) = (&marks.sites[index], transfer(self.program, instruction)?);
        let is_other = |index: Option<usize>| marks.sites.get(index?).map(|other| other.block != site.block);
        let (is_first, is_last) =
            (is_other(index.checked_sub(1)).unwrap_or(true), is_other(Some(index + 1)).unwrap_or(true));
        let predicate = if self.begin(index, instruction) { self.guard() } else { self.bool(false) };
        // Registers are read as all lanes hold them.
        self.drop_guard();
        let mut scene = Scene::new(marks, index, predicate);
        if is_first {
            self.mark(&mut scene, Position::BlockEntry)?;
        }

        // A branch acts only at the end of its block, and its whole condition is known once it has run.
        if (site.is(Class::Branch) || site.is(Class::Call)) && !synchronises_after(instruction) {
            if site.is(Class::Indirect) && !never_runs(instruction) {
                scene.value = Some(vec![self.branch_address(index, instruction)?]);
            }
            if matches!(transfer, Some(Transfer::Always(_))) {
                self.yield_to_named_lanes(instruction);
            }
            let condition = self.execute_unmarked(index, instruction)?;
            scene.predicate = match transfer {
                Some(Transfer::Always(_) | Transfer::Stay) => self.bool(transfer != Some(Transfer::Stay)),
                _ => condition.unwrap_or(predicate),
            };
            for position in [Position::Issue, Position::Before, Position::BlockExit] {
                self.mark(&mut scene, position)?;
            }
            if transfer == Some(Transfer::Exit) {
                self.mark(&mut scene, Position::KernelExit)?;
            }
            return Ok(condition);
        }

        scene.accesses = site.accesses.iter().map(|&access| self.locate(instruction, access)).collect::<Result<_>>()?;
        scene.value = self.operand_words(instruction, site)?;
        self.mark(&mut scene, Position::Issue)?;
        let mut allowed = self.bool(true);
        for (guard, gate) in self.place_marks(&mut scene, Position::Gate)? {
            let answer = self.result(gate, 0, Type::I32);
            let (yes, passes) = (self.bool(true), self.is_nonzero(answer));
            let passes = self.select(guard, passes, yes);
            allowed = self.and(allowed, passes);
        }
        scene.predicate = self.and(scene.predicate, allowed);
        self.mark(&mut scene, Position::Before)?;

        let (earlier, first) = (self.state.take_written(), self.effects_so_far().len());
        let condition = self.execute_unmarked(index, instruction)?;
        let written = self.state.restore_written(earlier);
        if self.constant(allowed) != Some(1) {
            self.skip_access(instruction, allowed, first, &written);
        }
        let (registers, predicates): (Vec<Var>, _) = written.iter().partition(|var| var.ty() == Type::I32);
        let results = if registers.is_empty() { &predicates[..predicates.len().min(1)] } else { &registers };
        if !results.is_empty() && !site.hides_value() && !site.is(Class::Barrier) {
            let words: Vec<_> = results.iter().take(4).map(|&var| self.get(var)).collect();
            scene.value = Some(words.into_iter().map(|word| self.unsigned(word, Type::I32)).collect());
        }
        if instruction.opcode == Opcode::BSYNC || instruction.opcode == Opcode::WARPSYNC {
            scene.ballots.clear();
        }
        self.mark(&mut scene, Position::After)?;
        if matches!(instruction.opcode, Opcode::LDSM | Opcode::STSM) && marks.watches_meetings() {
            self.on_group(Op::Group(GroupOp::Meet), &[]);
        }
        if is_last {
            self.mark(&mut scene, Position::BlockExit)?;
        }
        Ok(condition)
    }

    /// `BRA.DIV` leads to a warp operation. If its lanes are computed, some may first have to pass a `BSYNC` without the
    /// others, so no ballot of a hook may wait for them there.
    fn yield_to_named_lanes(&mut self, branch: &Instruction) {
        for operand in &branch.operands {
            if let OperandKind::Register(register) = operand.kind {
                let lanes = self.register_value(register, 0);
                if self.constant(lanes).is_none() {
                    self.yield_lanes();
                }
            }
        }
    }

    /// Has the accesses among the effects from `first` on happen only where they are `allowed`.
    fn skip_access(&mut self, instruction: &Instruction, allowed: Value, first: usize, written: &[Var]) {
        let effects = self.effects_so_far()[first..].to_vec();
        for effect in effects {
            if matches!(self[effect].op, Op::Load { .. } | Op::Store(_) | Op::Atomic(..) | Op::Async(AsyncOp::Copy(_)))
            {
                let guard = self[effect].args[0];
                self[effect].args[0] = self.and(guard, allowed);
            }
        }
        for &var in written {
            // What tells of success must do so, or its loop would never end.
            let succeeds = instruction.has(Modifier::SPIN) || var.ty() == Type::Bool;
            let (found, otherwise) = (self.get(var), self.int(var.ty(), succeeds.into()));
            let result = self.select(allowed, found, otherwise);
            self.set(var, result);
        }
    }

    fn mark(&mut self, scene: &mut Scene<'a>, position: Position) -> Result {
        self.place_marks(scene, position).map(drop)
    }

    /// Returns the marks, each with its guard.
    fn place_marks(&mut self, scene: &mut Scene<'a>, position: Position) -> Result<Vec<(Value, Value)>> {
        let mut placed = Vec::new();
        for (op, hook) in scene.marks.at(position) {
            let mut terms = hook.selector.iter().flatten();
            let is_about_memory = terms.any(|term| matches!(term.test, Test::Direction(_) | Test::Space(_)));
            for number in 0..if is_about_memory { scene.accesses.len().max(1) } else { 1 } {
                let access = scene.accesses.get(number).copied();
                let mut guard = self.selects(scene, hook, access);
                if matches!(position, Position::KernelExit | Position::Gate | Position::Before | Position::After) {
                    guard = self.and(guard, scene.predicate);
                    guard = access.filter(|_| is_about_memory).map_or(guard, |access| self.and(guard, access.happens));
                }
                if self.constant(guard) != Some(0) {
                    let fact = |&fact| {
                        self.fact(scene, fact, guard, access).map_err(|what| Reason::Probe(hook.name.clone(), what))
                    };
                    let facts = hook.facts.iter().map(fact).collect::<Result<Vec<_>>>()?;
                    placed.push((guard, self.effect_if(guard, op, &facts)));
                }
            }
        }
        Ok(placed)
    }

    fn selects(&mut self, scene: &Scene<'_>, hook: &Hook, access: Option<Located>) -> Value {
        let site = &scene.marks.sites[scene.index];
        hook.selector.iter().fold(self.bool(true), |all, clause| {
            let any = clause.iter().fold(self.bool(false), |any, term| {
                let holds = match (term.test, access) {
                    (Test::Class(class), _) => self.bool(site.is(class)),
                    (Test::Opcode(opcode), _) => self.bool(site.opcode == opcode.name()),
                    (Test::Pc(address), _) => self.bool(site.address == address && site.function.is_none()),
                    (_, None) => self.bool(false),
                    (Test::Direction(direction), Some(access)) => self.bool(access.direction == direction),
                    (Test::Space(Space::Generic), _) => self.bool(site.accesses[0].space == Space::Generic),
                    (Test::Space(space), Some(access)) => self.compare_imm(Comparison::EQ, access.space, space as u64),
                };
                let holds = if term.is_negated { self.not(holds) } else { holds };
                self.or(any, holds)
            });
            self.and(all, any)
        })
    }

    /// Fails with what the instruction lacks.
    fn fact(
        &mut self,
        scene: &mut Scene<'_>,
        fact: Fact,
        guard: Value,
        access: Option<Located>,
    ) -> std::result::Result<Value, &'static str> {
        let (site, access) = (&scene.marks.sites[scene.index], access.ok_or("an access to memory"));
        Ok(match fact {
            Fact::Memory => self.input(Input::ProbeMemory).map_err(|_| "memory")?,
            Fact::Site => self.i32(scene.index as u32),
            Fact::Pc => self.i32(site.address),
            Fact::Block => self.i32(site.block),
            Fact::Length => self.i32(scene.marks.lengths[site.block as usize]),
            Fact::Type => self.i32(site.result as u32),
            Fact::PartedBy => self.i32(u32::MAX),
            Fact::Lanes | Fact::UnalignedLanes => {
                scene.ballots.iter().find(|ballot| ballot.0 == guard).map(|ballot| ballot.1).unwrap_or_else(|| {
                    let ballot = self.on_group(Op::Vote(Vote::Ballot), &[guard]);
                    let lanes = self.result(ballot, 0, Type::I32);
                    scene.ballots.push((guard, lanes));
                    lanes
                })
            }
            Fact::Predicate => self.unsigned(scene.predicate, Type::I32),
            Fact::Address => access?.address,
            Fact::Size => access?.size,
            Fact::Space => access?.space,
            Fact::Direction => self.i32(access?.direction as u32),
            Fact::Limit => access?.limit,
            Fact::Value | Fact::Upper => {
                let (words, zero) = (scene.value.as_ref().ok_or("a value")?, self.i32(0));
                let word = |index: usize| words.get(index + 2 * usize::from(fact == Fact::Upper)).copied();
                self.pack(word(0).unwrap_or(zero), word(1).unwrap_or(zero))
            }
            Fact::Register(register) => self.register_value(register, 0),
            Fact::Flag(predicate) => {
                let holds = self.predicate_value(predicate, false);
                self.unsigned(holds, Type::I32)
            }
        })
    }

    /// What an instruction stores, or the number of a barrier.
    fn operand_words(&mut self, instruction: &'a Instruction, site: &Site) -> Result<Option<Vec<Value>>> {
        match site.accesses.last() {
            None if instruction.opcode == Opcode::BAR => {
                self.operands = &instruction.operands;
                self.word().map(|number| Some(vec![self.and_imm(number, 0xf)]))
            }
            Some(_) if site.hides_value() => Ok(Some(Vec::new())),
            Some(access) if access.direction != Direction::Load => {
                let after = instruction.operands.iter().skip_while(|it| !matches!(it.kind, OperandKind::Memory(_)));
                let source = after.filter(|it| matches!(it.kind, OperandKind::Register(_))).last();
                let Some(source) = source else { return Ok(Some(vec![self.i32(1)])) };
                let word = |index| {
                    let word = self.word_of(source.kind, index)?;
                    Ok(self.and_imm(word, u64::MAX >> (64 - 8 * access.size.min(4))))
                };
                (0..access.size.div_ceil(4)).map(word).collect::<Result<_>>().map(Some)
            }
            _ => Ok(None),
        }
    }

    fn locate(&mut self, instruction: &'a Instruction, access: Access) -> Result<Located> {
        let is_place = |kind| matches!(kind, OperandKind::Memory(_) | OperandKind::Constant { .. });
        let mut places = (0..instruction.operands.len()).filter(|&index| is_place(instruction.operands[index].kind));
        // A copy names where it goes to first.
        let place = if access.direction == Direction::Load { places.next_back() } else { places.next() };
        self.operands = &instruction.operands[place.ok_or_else(|| self.unsupported())?..];

        let (happens, size, nothing) = (self.bool(true), self.i32(access.size.into()), self.i64(0));
        let space = self.i32(if access.space == Space::Generic { Space::Global } else { access.space } as u32);
        let mut found = Located { direction: access.direction, happens, space, address: nothing, size, limit: nothing };
        match access.space {
            Space::Shared | Space::Local => {
                let window = if access.space == Space::Shared { Window::Shared } else { Window::Local };
                let (index, offset) = self.window_offset(window)?;
                let offset = self.add_imm(index, offset as u64);
                (found.address, found.limit) = self.in_window(window, offset);
            }
            Space::Constant => {
                let OperandKind::Constant { bank, index: Some(index), offset } = self.bare_operand()? else {
                    return Err(self.unsupported());
                };
                let (kernel, index) = (self.program.kernel, self.register_value(index, 0));
                let size = match bank {
                    0 => kernel.parameter_base.unwrap_or(0) as usize + kernel.parameter_size as usize,
                    _ => self.program.bank(self.origin, bank).map_or(0, |bank| bank.bytes.len()),
                };
                let offset = self.add_imm(index, offset as u64);
                (found.address, found.limit) = (self.resize(Sign::Signed, offset, Type::I64), self.i64(size as u64));
            }
            Space::Global | Space::Generic => {
                let address = self.wide_address()?;
                found.address = address;
                for &window in self.program.windows.iter().filter(|_| access.space == Space::Generic) {
                    let (is_in, offset) = (self.is_in(address, window), self.and_imm(address, WINDOW_SIZE - 1));
                    let space = self.i32(if window == Window::Shared { Space::Shared } else { Space::Local } as u32);
                    let offset = self.low(offset);
                    let (offset, limit) = self.in_window(window, offset);
                    found.space = self.select(is_in, space, found.space);
                    found.address = self.select(is_in, offset, found.address);
                    found.limit = self.select(is_in, limit, found.limit);
                }
            }
        }
        self.narrow(instruction, &mut found)?;
        Ok(found)
    }

    /// Takes out the lanes and the bytes that an instruction names but does not access.
    fn narrow(&mut self, instruction: &Instruction, access: &mut Located) -> Result {
        let reads = access.direction == Direction::Load;
        match instruction.opcode {
            Opcode::LDG | Opcode::LDGSTS if reads => {
                if self.next_is_predicate() {
                    access.happens = self.predicate()?;
                }
                if instruction.has(Modifier::ZFILL) {
                    let mask = self.constant(access.size).unwrap_or(1) - 1;
                    let low = self.low(access.address);
                    let missing = self.and_imm(low, mask);
                    (access.address, access.size) =
                        (self.and_imm(access.address, !mask), self.sub(access.size, missing));
                }
            }
            // Eight lanes name the rows of each tile.
            Opcode::LDSM | Opcode::STSM => {
                let tiles = self.choose(&[(Modifier::_2, 2), (Modifier::_4, 4)]).unwrap_or(1);
                let lane = self.make(Op::Special(Special::Lane), Type::I32, &[]);
                access.happens = self.compare_imm(Comparison(Outcomes::LT, Sign::Unsigned), lane, 8 * tiles);
            }
            // With a predicate for its result, it leaves all but global memory to other code.
            Opcode::ATOM if matches!(instruction.operands[0].kind, OperandKind::Predicate(it) if !it.is_true()) => {
                access.happens = self.compare_imm(Comparison::EQ, access.space, Space::Global as u64);
            }
            _ => {}
        }
        Ok(())
    }

    /// The offset from the kernel's first byte in `window` for the machine's `offset`, and where its bytes end.
    fn in_window(&mut self, window: Window, offset: Value) -> (Value, Value) {
        let (start, limit) = if window == Window::Shared {
            let (reserved, size) = (self.program.generation.reserved_shared, self.program.kernel.shared_size);
            let dynamic = self.make(Op::Special(Special::DynamicSharedSize), Type::I32, &[]);
            (reserved, self.add_imm(dynamic, size.saturating_sub(reserved).into()))
        } else {
            let size = if self.stack.is_recursive { WINDOW_SIZE as u32 } else { self.stack.size };
            (0, self.i32(size))
        };
        let offset = self.add_imm(offset, start.wrapping_neg().into());
        (self.resize(Sign::Signed, offset, Type::I64), self.unsigned(limit, Type::I64))
    }
}

impl<'a> Scene<'a> {
    fn new(marks: &'a Marks<'a>, index: usize, predicate: Value) -> Self {
        Self { marks, index, predicate, accesses: Vec::new(), value: None, ballots: Vec::new() }
    }
}
