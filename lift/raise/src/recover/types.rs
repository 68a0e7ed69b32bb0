//! Gives values the types that they are used as: addresses become pointers with offsets, and floats stay floats.
//!
//! Of the terms of an address, one becomes the base only if no other could be a pointer, or if it alone comes from a
//! parameter that is declared as one. Otherwise the address stays an integer that is cast, about which LLVM assumes
//! nothing.

use recubin_ir::{Block, Builder, EntityRef, Function, Op, Space, Type, Value};
use rustc_hash::FxHashMap;

use super::declared;

/// How long a chain of operands is followed at once. Longer ones are met in order, so their start is known by then.
const MAX_DEPTH: u32 = 64;

/// Whether a value is an address or a pointer's base, for all that we know.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Points {
    No,
    Maybe,
    /// With this many stars.
    AsDeclared(usize),
}

struct Retyper<'f> {
    b: Builder<'f>,
    is_kernel: bool,
    homes: FxHashMap<Value, Block>,
    /// By index.
    points: Vec<Points>,
    /// By index: whether a value, or one that it is merged with, is an integer to some operation.
    is_integer: Vec<bool>,
    known: FxHashMap<(Value, Type), Value>,
    open_phis: Vec<(Value, Value)>,
    /// The new type of arguments and of the elements of loads.
    sources: FxHashMap<Value, Type>,
    replacements: FxHashMap<Value, Value>,
}

pub fn run(function: &mut Function, is_kernel: bool) {
    let live = function.live_values();
    let homes = function.blocks().flat_map(|block| function[block].phis.iter().map(move |&phi| (phi, block))).collect();
    let mut points = find_points(function, &live, &[]);
    let is_open = |&sum: &Value| {
        function.matches::<2>(sum, Op::Add).is_some_and(|terms| terms.iter().all(|it| points[it.index()] > Points::No))
    };
    if is_kernel
        && live.iter().any(is_open)
        && let Some(declared) = declared::pointers(&function.name, function.arguments.len())
    {
        points = find_points(function, &live, &declared);
    }
    let mut retyper = Retyper {
        points,
        is_integer: integers(function, &live),
        b: Builder::new(function),
        is_kernel,
        homes,
        known: FxHashMap::default(),
        open_phis: Vec::new(),
        sources: FxHashMap::default(),
        replacements: FxHashMap::default(),
    };
    let mut casts: Vec<Value> = live.iter().copied().filter(|&value| retyper.b[value].op == Op::Bitcast).collect();
    // A global pointer serves a generic access too, so those go first.
    casts.sort_by_key(|&cast| retyper.b.ty(cast) == Type::Ptr(Space::Generic));
    for cast in casts {
        let (ty, bits) = (retyper.b.ty(cast), retyper.b[cast].args[0]);
        let is_float = matches!(ty, Type::F32 | Type::F64) && !retyper.is_integer[bits.index()];
        if retyper.b.ty(bits).is_integer() && (ty.is_pointer() || is_float) {
            let typed = retyper.convert(bits, ty, 0);
            retyper.replacements.extend((typed != cast).then_some((cast, typed)));
        }
    }
    retyper.finish(&live);
    function.rewrite(Builder::NO_RULES);
    store_as_computed(function);
}

/// The values through which `value` only passes its bits on.
fn merged(f: &Function, value: Value) -> &[Value] {
    match f[value].op {
        Op::Phi => &f[value].args,
        Op::Select => &f[value].args[1..],
        _ => &[],
    }
}

fn integers(f: &Function, live: &[Value]) -> Vec<bool> {
    let mut is_integer = vec![false; f.value_count()];
    let mut neighbours = FxHashMap::<Value, Vec<Value>>::default();
    for &value in live {
        match f[value].op {
            Op::Phi | Op::Select => {
                for &arg in merged(f, value).iter().filter(|&&arg| f.constant(arg).is_none()) {
                    neighbours.entry(arg).or_default().push(value);
                    neighbours.entry(value).or_default().push(arg);
                }
            }
            Op::Bitcast | Op::Store(_) | Op::Result(_) | Op::LoadInvariant | Op::Argument(_) | Op::Call(_) => {}
            _ => f[value].args.iter().chain([&value]).for_each(|value| is_integer[value.index()] = true),
        }
    }
    let mut work: Vec<Value> = live.iter().copied().filter(|value| is_integer[value.index()]).collect();
    while let Some(value) = work.pop() {
        let next = neighbours.get(&value).into_iter().flatten();
        work.extend(next.filter(|next| !std::mem::replace(&mut is_integer[next.index()], true)));
    }
    is_integer
}

fn find_points(f: &Function, live: &[Value], declared: &[usize]) -> Vec<Points> {
    let wide: Vec<Value> = live.iter().copied().filter(|&value| f[value].ty == Type::I64).collect();
    // Nobody scales a pointer, or makes a float of one.
    let mut is_number = vec![false; f.value_count()];
    for &value in live.iter().filter(|&&value| matches!(f[value].op, Op::Mul | Op::Shl | Op::FromInteger(..))) {
        f[value].args.iter().for_each(|arg| is_number[arg.index()] = true);
    }
    let mut points = vec![Points::No; f.value_count()];
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &value in &wide {
            let any = |args: &[Value]| args.iter().map(|arg| points[arg.index()]).max().unwrap_or(Points::No);
            let maybe = |holds| if holds { Points::Maybe } else { Points::No };
            let stars = |load: Value| match f[load].op {
                Op::Load { .. } => {
                    match f.matches(f[load].args[1], Op::Bitcast).map(|[address]| points[address.index()]) {
                        Some(Points::AsDeclared(stars)) => stars,
                        _ => 0,
                    }
                }
                _ => 0,
            };
            let args = &f[value].args;
            let now = match f[value].op {
                Op::Bitcast => maybe(f[args[0]].ty.is_pointer()),
                Op::Argument(index) if declared.get(index as usize) > Some(&0) => {
                    Points::AsDeclared(declared[index as usize])
                }
                Op::Result(_) if stars(args[0]) > 1 => Points::AsDeclared(stars(args[0]) - 1),
                Op::Argument(_) | Op::Result(_) | Op::LoadInvariant => maybe(!is_number[value.index()]),
                Op::Pack => maybe(f.constant(args[0]).is_none()),
                Op::Add => any(args),
                Op::Sub if matches!(f[args[1]].op, Op::Extend(_) | Op::Mul | Op::Shl) => any(args),
                // These can also make a distance of a pointer.
                Op::Sub => any(&args[..1]).min(Points::Maybe),
                Op::And | Op::Or => any(args).min(Points::Maybe),
                _ => any(merged(f, value)),
            };
            changed |= std::mem::replace(&mut points[value.index()], now) != now;
        }
    }
    points
}

impl Retyper<'_> {
    /// The value of type `ty` that has the bits of the integer `value`.
    fn convert(&mut self, value: Value, ty: Type, depth: u32) -> Value {
        if let Some(&known) = self.known.get(&(value, ty)) {
            return known;
        }
        let typed = if depth < MAX_DEPTH { self.rebuild(value, ty, depth + 1) } else { None };
        self.b.origin = self.b[value].origin;
        let typed = typed.unwrap_or(value);
        let typed = match (self.b.ty(typed), ty) {
            (from, _) if from == ty => typed,
            (Type::Ptr(_), Type::Ptr(Space::Generic)) => self.b.make(Op::ToGeneric, ty, &[typed]),
            (from, _) if from.is_pointer() => self.b.bitcast(value, ty),
            _ => self.b.bitcast(typed, ty),
        };
        self.known.insert((value, ty), typed);
        typed
    }

    /// `value` made anew in `ty`, or in the type that its source has been given already.
    fn rebuild(&mut self, value: Value, ty: Type, depth: u32) -> Option<Value> {
        let (op, args, origin) = (self.b[value].op, self.b[value].args.clone(), self.b[value].origin);
        let points = |this: &Self, value: Value| this.points[value.index()];
        match op {
            _ if ty.is_pointer() && points(self, value) == Points::No => None,
            Op::Bitcast => Some(args[0]),
            Op::Add | Op::Sub if ty.is_pointer() => {
                let index = usize::from(op == Op::Add && points(self, args[1]) > points(self, args[0]));
                let (base, mut offset) = (args[index], args[1 - index]);
                if points(self, offset) >= points(self, base) || points(self, offset) > Points::Maybe {
                    return None;
                }
                let base = self.convert(base, ty, depth);
                self.b.origin = origin;
                if op == Op::Sub {
                    offset = self.b.neg(offset);
                }
                Some(self.b.offset(base, offset))
            }
            Op::And if ty.is_pointer() => {
                let mask = self.b.constant(args[1]).filter(|mask| mask.wrapping_neg().is_power_of_two())?;
                let base = self.convert(args[0], ty, depth);
                self.b.origin = origin;
                // LLVM 22 crashes when it infers the space of a `ptrmask`.
                let excess = self.b.and_imm(args[0], !mask);
                let back = self.b.neg(excess);
                Some(self.b.offset(base, back))
            }
            Op::Select => {
                let [x, y] = [args[1], args[2]].map(|arm| self.convert(arm, ty, depth));
                self.b.origin = origin;
                let choice = self.b.select(args[0], x, y);
                // Otherwise the choice would be made twice, where the bits are used too.
                Some(if ty.is_float() { self.stand_in(value, choice) } else { choice })
            }
            Op::Phi => Some(self.replacements.get(&value).map(|&cast| self.b[cast].args[0]).unwrap_or_else(|| {
                let phi = self.b.add_phi(self.homes[&value], ty);
                self.open_phis.push((phi, value));
                self.stand_in(value, phi)
            })),
            Op::Argument(_) if self.is_kernel => {
                // What the host passes cannot point into a block's or a thread's own memory.
                let ty =
                    *self.sources.entry(value).or_insert(if ty.is_pointer() { Type::Ptr(Space::Global) } else { ty });
                let argument = self.b.make(op, ty, &[]);
                Some(self.stand_in(value, argument))
            }
            Op::LoadInvariant if ty.is_pointer() && self.b.ty(args[0]) == Type::Ptr(Space::Parameter) => {
                self.b.origin = origin;
                let field = self.b.make(op, Type::Ptr(Space::Global), &args);
                Some(self.stand_in(value, field))
            }
            Op::LoadInvariant => {
                self.b.origin = origin;
                Some(self.b.make(op, ty, &args))
            }
            Op::Result(index) if matches!(self.b[args[0]].op, Op::Load { count, .. } if count == 1 || ty.is_float()) => {
                let ty = *self.sources.entry(args[0]).or_insert(ty);
                Some(self.b.result(args[0], index, ty))
            }
            _ => None,
        }
    }

    /// Has the integer `old` read from `new` in the end.
    fn stand_in(&mut self, old: Value, new: Value) -> Value {
        self.b.origin = self.b[old].origin;
        let bits = [self.b.ty(old)].map(|ty| self.b.bitcast(new, ty))[0];
        self.replacements.insert(old, bits);
        new
    }

    fn finish(mut self, live: &[Value]) {
        while let Some((phi, old)) = self.open_phis.pop() {
            let ty = self.b.ty(phi);
            self.b[phi].args = self.b[old].args.clone().into_iter().map(|arg| self.convert(arg, ty, 0)).collect();
        }
        for &value in live {
            if let Some((load, index)) = self.b.result_of(value)
                && let Some(&ty) = self.sources.get(&load)
            {
                let typed = self.b.result(load, index, ty);
                self.stand_in(value, typed);
            }
        }
        for (&source, &ty) in &self.sources {
            match &mut self.b[source].op {
                Op::Load { element, .. } => *element = ty,
                &mut Op::Argument(index) => self.b.arguments[index as usize] = ty,
                _ => {}
            }
        }
        self.replacements.into_iter().for_each(|(old, new)| self.b.replace(old, new));
    }
}

/// Stores floats and pointers as such where every element is one, or a constant.
fn store_as_computed(function: &mut Function) {
    let stores: Vec<Value> =
        function.effects().map(|(_, e)| e).filter(|&e| matches!(function[e].op, Op::Store(_))).collect();
    let mut b = Builder::new(function);
    for store in stores {
        let elements = b[store].args[2..].to_vec();
        let computed = |&element: &Value| b.matches(element, Op::Bitcast).map(|[typed]| b.ty(typed));
        let mut types = elements.iter().filter(|&&element| b.constant(element).is_none()).map(computed);
        let fits = |&ty: &Type| matches!(ty, Type::F32 | Type::F64) || elements.len() == 1;
        if let Some(ty) = types.next().flatten().filter(fits).filter(|&ty| types.all(|other| other == Some(ty))) {
            for (index, element) in elements.into_iter().enumerate() {
                b[store].args[2 + index] = b.bitcast(element, ty);
            }
        }
    }
}
