//! Makes pure values: folded, rewritten by the rules in force, and shared with their equals.

use std::ops::{Deref, DerefMut};

use crate::{Comparison, Function, Op, Outcomes, Sign, Type, Value};

/// Looks at a node that is about to be made, and may give an equal value to use instead.
pub type Rules = fn(&mut Builder<'_>, Op, Type, &[Value]) -> Option<Value>;

/// How deeply rules may set off other rules. It bounds the stack and the work for one node.
const MAX_RULE_DEPTH: u32 = 24;

/// A function that is being extended.
pub struct Builder<'f> {
    function: &'f mut Function,
    rules: Rules,
    depth: u32,
    /// The machine instruction that new values come from.
    pub origin: u32,
}

macro_rules! binary {
    ($($name:ident => $op:ident),*) => {$(
        pub fn $name(&mut self, x: Value, y: Value) -> Value {
            self.apply(Op::$op, &[x, y])
        }
    )*};
}

macro_rules! with_immediate {
    ($($name:ident => $op:ident),*) => {$(
        pub fn $name(&mut self, x: Value, y: u64) -> Value {
            let y = self.int(self.ty(x), y);
            self.apply(Op::$op, &[x, y])
        }
    )*};
}

impl<'f> Builder<'f> {
    /// No rewriting beyond constants and identities.
    pub const NO_RULES: Rules = |_, _, _, _| None;

    pub fn new(function: &'f mut Function) -> Self {
        Self::with_rules(function, Self::NO_RULES)
    }

    pub fn with_rules(function: &'f mut Function, rules: Rules) -> Self {
        Self { function, rules, depth: 0, origin: 0 }
    }

    /// A value equal to the pure operation `op` on `args`.
    pub fn make(&mut self, op: Op, ty: Type, args: &[Value]) -> Value {
        if let [x, y] = *args
            && let Some(op) = self.swapped(op, x, y)
        {
            return self.make(op, ty, &[y, x]);
        }
        self.improve(op, ty, args).unwrap_or_else(|| self.function.intern(op, ty, args, self.origin))
    }

    /// The operation for the exchanged operands, if that is their canonical order: constants last, else by age.
    fn swapped(&self, op: Op, x: Value, y: Value) -> Option<Op> {
        let rank = |value| (self.constant(value).is_some(), value);
        match op {
            Op::Compare(comparison) if rank(x) > rank(y) => Some(Op::Compare(comparison.swapped())),
            _ => (op.is_commutative() && rank(x) > rank(y)).then_some(op),
        }
    }

    /// A better form of the operation, if there is one.
    pub(crate) fn improve(&mut self, op: Op, ty: Type, args: &[Value]) -> Option<Value> {
        let folded = self.fold(op, ty, args);
        if folded.is_some() || self.depth == MAX_RULE_DEPTH {
            return folded;
        }
        self.depth += 1;
        let rewritten = (self.rules)(self, op, ty, args);
        self.depth -= 1;
        rewritten
    }

    /// An operation whose type is that of its first argument.
    pub fn apply(&mut self, op: Op, args: &[Value]) -> Value {
        self.make(op, self.ty(args[0]), args)
    }

    pub fn ty(&self, value: Value) -> Type {
        self.function[value].ty
    }

    /// A constant of any type, from as many of `bits` as it holds.
    pub fn int(&mut self, ty: Type, bits: u64) -> Value {
        self.function.intern(Op::Const(bits & ty.mask()), ty, &[], self.origin)
    }

    pub fn bool(&mut self, value: bool) -> Value {
        self.int(Type::Bool, value.into())
    }

    pub fn i32(&mut self, value: u32) -> Value {
        self.int(Type::I32, value.into())
    }

    pub fn i64(&mut self, value: u64) -> Value {
        self.int(Type::I64, value)
    }

    pub fn f32(&mut self, value: f32) -> Value {
        self.int(Type::F32, value.to_bits().into())
    }

    binary!(add => Add, sub => Sub, mul => Mul, and => And, or => Or, xor => Xor, shl => Shl);
    with_immediate!(add_imm => Add, mul_imm => Mul, and_imm => And, xor_imm => Xor);

    pub fn not(&mut self, x: Value) -> Value {
        self.xor_imm(x, u64::MAX)
    }

    pub fn neg(&mut self, x: Value) -> Value {
        let zero = self.int(self.ty(x), 0);
        self.sub(zero, x)
    }

    pub fn shr(&mut self, sign: Sign, x: Value, count: Value) -> Value {
        self.apply(Op::Shr(sign), &[x, count])
    }

    pub fn shl_imm(&mut self, x: Value, count: u32) -> Value {
        let count = self.i32(count);
        self.shl(x, count)
    }

    pub fn shr_imm(&mut self, sign: Sign, x: Value, count: u32) -> Value {
        let count = self.i32(count);
        self.shr(sign, x, count)
    }

    /// `width` bits of `x` from bit `offset`, extended to the type of `x`.
    pub fn field(&mut self, sign: Sign, x: Value, offset: u32, width: u32) -> Value {
        let above = self.ty(x).bits() - offset - width;
        if sign == Sign::Signed || above == 0 {
            let top = self.shl_imm(x, above);
            self.shr_imm(sign, top, above + offset)
        } else {
            let shifted = self.shr_imm(sign, x, offset);
            self.and_imm(shifted, (1 << width) - 1)
        }
    }

    pub fn compare(&mut self, comparison: Comparison, x: Value, y: Value) -> Value {
        let sign = if comparison.is_equality() { Sign::Unsigned } else { comparison.1 };
        self.make(Op::Compare(Comparison(comparison.0, sign)), Type::Bool, &[x, y])
    }

    pub fn compare_imm(&mut self, comparison: Comparison, x: Value, y: u64) -> Value {
        let y = self.int(self.ty(x), y);
        self.compare(comparison, x, y)
    }

    pub fn is_nonzero(&mut self, x: Value) -> Value {
        self.compare_imm(Comparison::NE, x, 0)
    }

    pub fn is_negative(&mut self, x: Value) -> Value {
        self.compare_imm(Comparison(Outcomes::LT, Sign::Signed), x, 0)
    }

    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.make(Op::Select, self.ty(if_true), &[condition, if_true, if_false])
    }

    /// An integer extended or truncated to `ty`.
    pub fn resize(&mut self, sign: Sign, x: Value, ty: Type) -> Value {
        match ty.bits().cmp(&self.ty(x).bits()) {
            std::cmp::Ordering::Less => self.make(Op::Truncate, ty, &[x]),
            std::cmp::Ordering::Equal => x,
            std::cmp::Ordering::Greater => self.make(Op::Extend(sign), ty, &[x]),
        }
    }

    /// An integer extended with zeros or truncated to `ty`.
    pub fn unsigned(&mut self, x: Value, ty: Type) -> Value {
        self.resize(Sign::Unsigned, x, ty)
    }

    pub fn low(&mut self, x: Value) -> Value {
        self.make(Op::Truncate, Type::I32, &[x])
    }

    pub fn high(&mut self, x: Value) -> Value {
        self.make(Op::High, Type::I32, &[x])
    }

    pub fn pack(&mut self, low: Value, high: Value) -> Value {
        self.make(Op::Pack, Type::I64, &[low, high])
    }

    pub fn bitcast(&mut self, x: Value, ty: Type) -> Value {
        self.make(Op::Bitcast, ty, &[x])
    }

    pub fn offset(&mut self, pointer: Value, bytes: Value) -> Value {
        self.apply(Op::Offset, &[pointer, bytes])
    }

    pub fn offset_imm(&mut self, pointer: Value, bytes: i64) -> Value {
        let bytes = self.i64(bytes as u64);
        self.offset(pointer, bytes)
    }

    pub fn result(&mut self, effect: Value, index: u16, ty: Type) -> Value {
        self.make(Op::Result(index), ty, &[effect])
    }
}

impl Deref for Builder<'_> {
    type Target = Function;

    fn deref(&self) -> &Function {
        self.function
    }
}

impl DerefMut for Builder<'_> {
    fn deref_mut(&mut self) -> &mut Function {
        self.function
    }
}
