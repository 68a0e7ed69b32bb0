//! Loads, stores and fences.

use recubin_ir::{Access, Comparison, Fence, GroupOp, Op, Scope, Sign, Space, Symbol, Type, Value};
use recubin_sass::{AddressWidth, Modifier, Opcode, OperandKind, Register};
use smallvec::SmallVec;

use super::operands::Destination;
use super::{Machine, Result};
use crate::generation::{Family, WINDOW_SIZE, Window};

/// Modifiers that say only how long to cache, or how much to fetch ahead.
pub const CACHE_HINTS: &[Modifier] = &[
    Modifier::CA,
    Modifier::CS,
    Modifier::LU,
    Modifier::WB,
    Modifier::EF,
    Modifier::EN,
    Modifier::EL,
    Modifier::EU,
    Modifier::NA,
    Modifier::U,
    Modifier::LTC64B,
    Modifier::LTC128B,
    Modifier::LTC256B,
];

pub const SCOPES: &[(Modifier, Scope)] = &[
    (Modifier::CTA, Scope::Block),
    (Modifier::SM, Scope::Block),
    (Modifier::GL, Scope::Device),
    (Modifier::GPU, Scope::Device),
    (Modifier::SYS, Scope::System),
];

/// How much an access moves: one narrow value, or some words.
#[derive(Clone, Copy)]
pub struct Shape {
    pub element: Type,
    pub count: u8,
    pub sign: Sign,
}

impl Shape {
    pub fn of(m: &mut Machine<'_>) -> Self {
        use {Sign::*, Type::*};
        let shape = m.choose(&[
            (Modifier::U8, (I8, 1, Unsigned)),
            (Modifier::S8, (I8, 1, Signed)),
            (Modifier::U16, (I16, 1, Unsigned)),
            (Modifier::S16, (I16, 1, Signed)),
            (Modifier::_32, (I32, 1, Unsigned)),
            (Modifier::_64, (I32, 2, Unsigned)),
            (Modifier::_128, (I32, 4, Unsigned)),
        ]);
        let (element, count, sign) = shape.unwrap_or((I32, 1, Unsigned));
        Self { element, count, sign }
    }

    pub fn load(self, m: &mut Machine<'_>, destination: Destination, pointer: Value, access: Access) -> Result {
        let load = m.effect(Op::Load { element: self.element, count: self.count, access }, &[pointer]);
        for index in 0..self.count {
            let element = m.result(load, index.into(), self.element);
            let word = m.resize(self.sign, element, Type::I32);
            m.write_word(destination, index, word);
        }
        Ok(())
    }
}

impl Machine<'_> {
    /// `start + index + offset`, where the sum of the last two wraps at 32 bits and is small.
    pub(super) fn indexed(&mut self, start: Value, index: Value, offset: i32) -> Value {
        let index = self.resize(Sign::Signed, index, Type::I64);
        let pointer = self.offset(start, index);
        self.offset_imm(pointer, offset.into())
    }

    pub(super) fn window_start(&mut self, window: Window) -> Result<Value> {
        match window {
            Window::Local => self.local_start(),
            _ => {
                let reserved = self.program.generation.reserved_shared;
                let start = self.make(Op::Address(Symbol::Shared), Type::Ptr(Space::Shared), &[]);
                Ok(self.offset_imm(start, -i64::from(reserved)))
            }
        }
    }

    /// Whether the generic `address` lies in `window`.
    pub(super) fn is_in(&mut self, address: Value, window: Window) -> Value {
        if !self.program.windows.contains(&window) {
            return self.bool(false);
        }
        let size = if window == Window::Shared { self.program.generation.shared_span() } else { WINDOW_SIZE };
        let (start, page) = (self.program.generation.window(window), self.and_imm(address, !(size - 1)));
        self.compare_imm(Comparison::EQ, page, start)
    }

    /// The pointer for the generic `address`. The windows are constants of the port, mapped here to the real spaces.
    pub(super) fn generic(&mut self, address: Value) -> Result<Value> {
        let mut pointer = self.bitcast(address, Type::Ptr(Space::Generic));
        for &window in &self.program.windows {
            let (start, offset) = (self.window_start(window)?, self.and_imm(address, WINDOW_SIZE - 1));
            let inside = self.offset(start, offset);
            let (mapped, is_in) =
                (self.make(Op::ToGeneric, Type::Ptr(Space::Generic), &[inside]), self.is_in(address, window));
            let mapped = if window == Window::Shared { self.in_named_block(mapped, address) } else { mapped };
            pointer = self.select(is_in, mapped, pointer);
        }
        Ok(pointer)
    }

    /// The next operand as a 64-bit address.
    pub(super) fn wide_address(&mut self) -> Result<Value> {
        let OperandKind::Memory(address) = self.bare_operand()? else { return Err(self.unsupported()) };
        let extended = self.has(Modifier::E);
        self.require(extended && address.scale == 1)?;
        let mut sum = if address.width == AddressWidth::U32 {
            let word = self.register_value(address.base, 0);
            self.unsigned(word, Type::I64)
        } else {
            self.pair_of(OperandKind::Register(address.base))?
        };
        if let Some(uniform) = address.uniform {
            let uniform = self.pair_of(OperandKind::Register(uniform))?;
            sum = self.add(uniform, sum);
        }
        Ok(self.add_imm(sum, i64::from(address.offset) as u64))
    }

    /// The next operand as a pointer into `window`.
    pub(super) fn window_pointer(&mut self, window: Window) -> Result<Value> {
        let ((index, offset), start) = (self.window_offset(window)?, self.window_start(window)?);
        Ok(self.indexed(start, index, offset))
    }

    /// The next operand as a place in `window`: a variable part and a constant one.
    pub(super) fn window_offset(&mut self, window: Window) -> Result<(Value, i32)> {
        let OperandKind::Memory(address) = self.bare_operand()? else { return Err(self.unsupported()) };
        let base = self.register_value(address.base, 0);
        let scaled = self.shl_imm(base, address.scale.trailing_zeros());
        let uniform = self.register_value(address.uniform.unwrap_or(Register::URZ), 0);
        let index = self.add(scaled, uniform);
        Ok((if window == Window::Shared { self.within_block(index) } else { index }, address.offset))
    }

    /// The next operand as a pointer into the space that the opcode names.
    pub(super) fn pointer(&mut self) -> Result<Value> {
        match self.opcode {
            Opcode::LDS | Opcode::STS | Opcode::ATOMS | Opcode::LDSLK | Opcode::STSCUL => {
                self.window_pointer(Window::Shared)
            }
            Opcode::LDL | Opcode::STL => self.window_pointer(Window::Local),
            Opcode::LD | Opcode::ST | Opcode::ATOM => self.wide_address().and_then(|address| self.generic(address)),
            _ => self.wide_address().map(|address| self.bitcast(address, Type::Ptr(Space::Global))),
        }
    }

    /// Notes that the next access may depend on an earlier one of another lane.
    pub(super) fn lockstep(&mut self, pointer: Value, access: Access) {
        let may_be_shared = match self.ty(pointer) {
            Type::Ptr(Space::Generic) => self.program.windows.contains(&Window::Shared),
            ty => ty == Type::Ptr(Space::Shared),
        };
        let is_watched = || {
            let is_global = self.ty(pointer) == Type::Ptr(Space::Global) && access == Access::Plain;
            is_global && self.program.marks.as_ref().is_some_and(|marks| marks.watches_meetings())
        };
        if may_be_shared || access == Access::Volatile || is_watched() {
            self.on_group(Op::Group(GroupOp::Lockstep), &[]);
        }
    }
}

/// Whether the generic `address` is outside every window.
pub fn is_global(m: &mut Machine<'_>, address: Value) -> Value {
    let [shared, local] = [Window::Shared, Window::Local].map(|window| m.is_in(address, window));
    let windowed = m.or(shared, local);
    m.not(windowed)
}

/// What the cache and ordering modifiers come to. An access that bypasses L1 or has any scope becomes volatile, which
/// is relaxed at the widest scope.
fn access(m: &mut Machine<'_>) -> Access {
    m.ignore(CACHE_HINTS);
    // A scope says nothing without `.STRONG`.
    m.choose(SCOPES);
    // Maxwell's generic accesses end in a hint on whether the address is global.
    if m.program.generation.family == Family::Maxwell && m.next_is_predicate() {
        m.operands = &m.operands[1..];
    }
    let access = m.choose(&[
        (Modifier::CI, Access::ReadOnly),
        (Modifier::CONSTANT, Access::ReadOnly),
        (Modifier::CG, Access::Volatile),
        (Modifier::CV, Access::Volatile),
        (Modifier::WT, Access::Volatile),
        (Modifier::STRONG, Access::Volatile),
        (Modifier::MMIO, Access::Volatile),
    ]);
    if m.opcode == Opcode::LDG && m.program.generation.ldg_is_read_only {
        // These say how the texture unit batches requests.
        m.ignore(&[Modifier::P, Modifier::T]);
        return access.unwrap_or(Access::ReadOnly);
    }
    access.unwrap_or(Access::Plain)
}

pub fn load(m: &mut Machine<'_>) -> Result {
    let (shape, destination, pointer, access) = (Shape::of(m), m.destination()?, m.pointer()?, access(m));
    m.lockstep(pointer, access);
    // From Turing on, `LDG d, [address], P` gives zeros where `P` is false.
    if m.opcode == Opcode::LDG && m.next_is_predicate() {
        let (reads, zero) = (m.predicate()?, m.i32(0));
        (0..shape.count).for_each(|index| m.write_word(destination, index, zero));
        m.narrow_guard(reads);
    }
    shape.load(m, destination, pointer, access)
}

pub fn store(m: &mut Machine<'_>) -> Result {
    let (shape, pointer, source, access) = (Shape::of(m), m.pointer()?, m.bare_operand()?, access(m));
    m.require(access != Access::ReadOnly)?;
    let mut args = SmallVec::<Value, 5>::from([pointer]);
    for index in 0..shape.count {
        let word = m.word_of(source, index)?;
        args.push(m.unsigned(word, shape.element));
    }
    m.lockstep(pointer, access);
    m.effect(Op::Store(access), &args);
    Ok(())
}

/// The access of a 256-bit load or store, which a port makes in parts. Probes know of no access over 128 bits.
fn wide_access(m: &mut Machine<'_>) -> Result<Access> {
    m.ignore(&[Modifier::EFL2, Modifier::ENL2, Modifier::ELL2]);
    let access = access(m);
    m.require(access != Access::Volatile && m.program.marks.is_none()).map(|()| access)
}

/// `LDG.256 upper, lower, [address] [, mask]`. The mask names the words that are wanted.
pub fn load_wide(m: &mut Machine<'_>) -> Result {
    let (upper, lower, pointer, access) = (m.destination()?, m.destination()?, m.pointer()?, wide_access(m)?);
    let mut wanted = m.immediate_or(0xff)?;
    while wanted != 0 {
        let first = wanted.trailing_zeros();
        let fits = |&count: &u32| first.is_multiple_of(count) && (wanted >> first).trailing_ones() >= count;
        let count = [4, 2].into_iter().find(fits).unwrap_or(1);
        let place = m.offset_imm(pointer, (4 * first).into());
        let load = m.effect(Op::Load { element: Type::I32, count: count as u8, access }, &[place]);
        for index in 0..count as u8 {
            let word = m.result(load, index.into(), Type::I32);
            m.write_word(if first < 4 { lower } else { upper }, first as u8 % 4 + index, word);
        }
        wanted &= u32::MAX << (first + count);
    }
    Ok(())
}

/// `STG.256 [address], lower, upper`.
pub fn store_wide(m: &mut Machine<'_>) -> Result {
    let (pointer, access) = (m.pointer()?, wide_access(m)?);
    for offset in [0, 16] {
        let (source, mut args) = (m.bare_operand()?, vec![m.offset_imm(pointer, offset)]);
        for index in 0..4 {
            args.push(m.word_of(source, index)?);
        }
        m.effect(Op::Store(access), &args);
    }
    Ok(())
}

/// `QSPC P, RZ, [address]`: whether a generic address is in a space. `.D` is the shared memory of the whole cluster.
pub fn query_space(m: &mut Machine<'_>) -> Result {
    let (shared, own_block) = (Some(Window::Shared), m.peek(Modifier::S));
    let spaces =
        [(Modifier::G, None), (Modifier::S, shared), (Modifier::D, shared), (Modifier::L, Some(Window::Local))];
    let window = m.expect(&spaces)?;
    let (destination, offset, address) = (m.predicate_destination()?, m.bare_operand()?, m.wide_address()?);
    m.require(offset == OperandKind::Register(Register::RZ))?;
    m.write_predicate(destination, |m| match window {
        Some(window) if own_block && m.program.has_clusters => {
            let (is_in, [named, own]) = (m.is_in(address, window), [m.named_rank(address), m.rank()]);
            let is_own = m.compare(Comparison::EQ, named, own);
            m.and(is_in, is_own)
        }
        Some(window) => m.is_in(address, window),
        None => is_global(m, address),
    });
    Ok(())
}

/// `MEMBAR`. Code from before `__syncwarp` also uses it to order the accesses of one warp's lanes.
pub fn fence(m: &mut Machine<'_>) -> Result {
    m.ignore(&[Modifier::SC, Modifier::IVALLD, Modifier::IVALLT]);
    let kind = if m.has(Modifier::ALL) { Fence::AcquireRelease } else { Fence::Sequential };
    // Debug builds have `.VC` before each exit. No scope is wider than the system.
    let scope = if m.has(Modifier::VC) { Scope::System } else { m.expect(SCOPES)? };
    match m.last_effect() {
        // Maxwell's `bar.sync` is a barrier and a fence, and the target's includes that.
        Some(Op::Barrier { .. }) if scope == Scope::Block => {}
        _ => {
            m.on_group(Op::Group(GroupOp::Meet), &[]);
            m.effect(Op::Fence(kind, scope), &[]);
        }
    }
    Ok(())
}

/// `CCTL.IVALL` drops the L1 cache, which is how a load or a fence acquires. Hints are dropped, and so
/// is `.IV`, with which Kepler lets a thread see its own atomic operation.
pub fn cache_control(m: &mut Machine<'_>) -> Result {
    let hints = [Modifier::PF1, Modifier::PF2, Modifier::PML2, Modifier::DML2, Modifier::RML2, Modifier::IV];
    if m.choose(&hints.map(|hint| (hint, ()))).is_some() {
        m.ignore(&[Modifier::E]);
        return m.operand().map(drop);
    }
    m.require(m.opcode == Opcode::CCTL)?;
    m.expect(&[(Modifier::IVALL, ())])?;
    m.operands = &[];
    if !matches!(m.last_effect(), Some(Op::Fence(_, Scope::Device | Scope::System))) {
        m.effect(Op::Fence(Fence::AcquireRelease, Scope::System), &[]);
    }
    Ok(())
}
