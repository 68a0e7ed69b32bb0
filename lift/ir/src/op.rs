//! The operations and what they mean. Each is defined for all inputs: there is no poison.

use crate::{AsyncOp, ClusterBarrier, ClusterFact, Comparison, MatrixOp, Outcomes, PhaseOp, Sign, Type};

/// An operation. The comments give the arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The bits of an integer or a float.
    Const(u64),
    /// A value that nothing observes: the result of an effect that its guard skipped.
    Unobserved,
    /// A result of the instruction at this address whose meaning is not known. A finished function uses none.
    Unknown(u32),
    /// Whether a division must take its slow path, which is left open until divisions have been folded.
    DivisionCheck,
    /// The function's argument.
    Argument(u32),
    /// A fact of the launch or the thread.
    Special(Special),
    /// The address of a symbol.
    Address(Symbol),
    /// One argument for each predecessor of its block.
    Phi,
    /// `(effect)`: one of its results.
    Result(u16),
    /// `(x)`: what [`Function::replace`](crate::Function::replace) leaves until the next rewrite.
    Copy,

    Add,
    Sub,
    Mul,
    /// Both give all ones for a divisor of zero, and wrap on the most negative number.
    Quotient(Sign),
    Remainder(Sign),
    And,
    Or,
    Xor,
    /// `(x, count: I32)`. As in all shifts, a count of the width or more shifts every bit out.
    Shl,
    /// `(x, count: I32)`.
    Shr(Sign),
    Min(Sign),
    Max(Sign),
    /// Wraps on the most negative number.
    Abs,
    PopCount,
    /// The width for zero.
    LeadingZeros,
    BitReverse,
    /// `(x)`: the low or the high sixteen bits, extended to `I32`.
    Half {
        high: bool,
        sign: Sign,
    },
    /// `(a, b, selector)`: PTX's `prmt`.
    Permute,
    /// `(a, b, c)`: `c` plus the products of four pairs of bytes.
    Dot4(Sign, Sign),
    Narrow(crate::Narrow),
    Compare(Comparison),
    /// `(condition, if_true, if_false)`.
    Select,
    Extend(Sign),
    Truncate,
    /// `(x: I64)`: its upper word.
    High,
    /// `(low, high)`: two `I32` as an `I64`.
    Pack,
    /// The same bits in another type of the same size; also between `I64` and a generic or global pointer.
    Bitcast,

    FAdd(FloatMode),
    FMul(FloatMode),
    Fma(FloatMode),
    FDiv(FloatMode),
    Sqrt(FloatMode),
    FNeg,
    FAbs,
    /// The other operand if one is NaN; -0 is less than +0.
    FMin,
    FMax,
    /// NaN if either operand is.
    FMinNan,
    FMaxNan,
    /// Clamps to \[+0, 1\]; NaN gives +0.
    Saturate,
    /// A subnormal `F32` becomes the zero of its sign.
    Flush,
    FCompare(Outcomes),
    /// Rounds to an integer of the same type.
    Round(Rounding),
    /// From one float type to another.
    FConvert(FloatMode),
    /// To `I32` or `I64`, saturating. NaN gives 0 from `F32` to `I32`, and otherwise the sign bit alone.
    ToInteger(Sign, FloatMode),
    FromInteger(Sign, Rounding),
    Approximate(Approximation),

    /// `(pointer, bytes: I64)`.
    Offset,
    /// `(variable)`: the handle of what the host has bound to a texture or surface reference.
    Handle,
    /// `(pointer)`: the same place in the generic space.
    ToGeneric,
    /// `(pointer, rank)`: the same place in another block of the cluster, for a generic pointer to shared memory.
    InBlock,
    /// `(pointer)`: a load that is in bounds, from memory that does not change during a launch.
    LoadInvariant,

    // Effects. The first argument of each is its guard, and it does nothing where that is false.
    /// `(pointer)`: `count` consecutive elements in one access that is aligned to its size.
    Load {
        element: Type,
        count: u8,
        access: Access,
    },
    /// `(pointer, elements...)`.
    Store(Access),
    /// `(pointer, operand)` or `(pointer, expected, new)`, relaxed: the old value.
    Atomic(AtomicOp, Scope),
    Fence(Fence, Scope),
    /// `(id)` or `(id, threads)`, and then a predicate if it reduces.
    Barrier {
        kind: BarrierKind,
        aligned: bool,
    },
    /// `(lanes)`: they wait for each other, and their memory accesses are ordered.
    WarpBarrier,
    /// `(lanes, value, lane, clamp)`: PTX's `shfl.sync`, with the value and the predicate as results.
    Shuffle(Shuffle),
    /// `(lanes, predicate)`.
    Vote(Vote),
    /// `(lanes, value)`: those of the lanes that have the same value.
    Match,
    /// `(lanes, value)`.
    Reduce(AtomicOp),
    Matrix(MatrixOp),
    Image(crate::ImageOp, crate::Shape),
    Async(AsyncOp),
    Phase(PhaseOp),
    ClusterBarrier(ClusterBarrier),
    Overlap(crate::Overlap),
    /// A register that changes while the thread runs.
    Sample(Counter),
    /// `(nanoseconds)`.
    Sleep,
    /// `(arguments...)`, to one of the kernel's subroutines.
    Call(u32),
    /// `(arguments...)`, to a function that the driver supplies.
    System(SystemCall),
    Trap,
    /// `(facts...)`: a call to a hook of a probe. One that `answers` gives an `I32`.
    Mark {
        hook: u16,
        answers: bool,
    },
    /// How the lanes of a warp part and meet. These are lowered before a function is written out.
    Group(GroupOp),
}

impl Op {
    /// Whether the operation has a place among a block's effects.
    pub const fn is_effect(self) -> bool {
        use Op::*;
        matches!(
            self,
            Load { .. }
                | Store(_)
                | Atomic(..)
                | Fence(..)
                | Barrier { .. }
                | WarpBarrier
                | Shuffle(_)
                | Vote(_)
                | Match
                | Reduce(_)
                | Matrix(_)
                | Image(..)
                | Async(_)
                | Phase(_)
                | ClusterBarrier(_)
                | Overlap(_)
                | Sample(_)
                | Sleep
                | Call(_)
                | System(_)
                | Trap
                | Mark { .. }
                | Group(_)
        )
    }

    /// Whether the operation floats, with equal ones shared.
    pub const fn is_pure(self) -> bool {
        !self.is_effect() && !matches!(self, Self::Phi)
    }

    /// Whether this is an effect that must happen even if its results are not used.
    pub const fn is_required(self) -> bool {
        match self {
            Self::Load { access, .. } => matches!(access, Access::Volatile),
            Self::Sample(_) => false,
            Self::Image(op, _) => matches!(op, crate::ImageOp::Load { .. } | crate::ImageOp::Store { .. }),
            Self::Matrix(op) => matches!(op, MatrixOp::Store(_)),
            Self::Group(op) => !matches!(op, GroupOp::Split | GroupOp::Fork | GroupOp::Join),
            _ => self.is_effect(),
        }
    }

    /// Whether this is an effect in which a thread may wait for others.
    pub const fn is_collective(self) -> bool {
        use Op::*;
        matches!(
            self,
            Barrier { .. }
                | WarpBarrier
                | Shuffle(_)
                | Vote(_)
                | Match
                | Reduce(_)
                | Matrix(_)
                | Phase(_)
                | ClusterBarrier(_)
                | Call(_)
        )
    }

    /// Whether the first two arguments can change places.
    pub const fn is_commutative(self) -> bool {
        use Op::*;
        matches!(self, Add | Mul | And | Or | Xor | Min(_) | Max(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    /// To nearest, ties to even.
    Nearest,
    Zero,
    Down,
    Up,
}

/// How one floating-point operation rounds, and whether it flushes subnormal operands and results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FloatMode {
    pub rounding: Rounding,
    pub flush: bool,
}

impl FloatMode {
    /// IEEE 754's default.
    pub const IEEE: Self = Self { rounding: Rounding::Nearest, flush: false };
}

/// PTX's `.approx.ftz` functions. On `F64`, `Reciprocal` and `ReciprocalSqrt` read and write the upper word only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Approximation {
    Reciprocal,
    ReciprocalSqrt,
    Sqrt,
    Exp2,
    Log2,
    Sin,
    Cos,
    Tanh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Axis {
    X,
    Y,
    Z,
}

/// A 32-bit fact that stays the same for a thread's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Special {
    Thread(Axis),
    Block(Axis),
    BlockSize(Axis),
    GridSize(Axis),
    Lane,
    /// The lanes whose number compares so with this one's.
    LaneMask(Outcomes),
    DynamicSharedSize,
    Multiprocessors,
    Cluster(ClusterFact),
    /// A word of the address that `grid.sync()` works on: PTX's `%envreg1` and `%envreg2`.
    GridBarrier {
        high: bool,
    },
}

/// A register whose value depends on when it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Counter {
    /// 64 bits.
    Clock,
    /// 64 bits.
    GlobalTimer,
    Multiprocessor,
    Warp,
}

/// Something with an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Symbol {
    /// One of the module's variables.
    Variable(u32),
    /// One of the kernel's read-only tables.
    Table(u32),
    /// All of the kernel's shared memory.
    Shared,
    /// The thread's stack. Only a kernel's body names it, and passes it on.
    Stack,
    /// A subroutine's own part of the stack, which it has only where calls are recursive.
    Frame,
    /// What a thread's probes keep between their hooks. Only a kernel's body names it, and passes it on.
    ProbeMemory,
}

/// What a load or store may assume of other threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// No other thread races with it.
    Plain,
    /// Nothing writes the place during the launch.
    ReadOnly,
    /// Happens as written, and is coherent across the system.
    Volatile,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    Block,
    Device,
    System,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fence {
    AcquireRelease,
    Sequential,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicOp {
    /// On integers or floats. As in PTX, an `F32` sum in global memory flushes subnormals.
    Add,
    /// On the two halves or bfloats in a word, each by itself.
    AddHalves,
    AddBrains,
    Min(Sign),
    Max(Sign),
    /// Wraps to zero past the operand.
    Increment,
    /// Wraps to the operand below zero.
    Decrement,
    And,
    Or,
    Xor,
    Exchange,
    CompareExchange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BarrierKind {
    Wait,
    Arrive,
    Count,
    All,
    Any,
}

impl BarrierKind {
    pub const fn reduces(self) -> bool {
        !matches!(self, Self::Wait | Self::Arrive)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shuffle {
    Index,
    Up,
    Down,
    Butterfly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Vote {
    Ballot,
    All,
    Any,
    Same,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SystemCall {
    /// `vprintf`.
    Print,
    /// `malloc`.
    Allocate,
    Free,
    /// `__assertfail`.
    Assert,
}

impl SystemCall {
    /// The types of the arguments and of the result.
    pub const fn signature(self) -> (&'static [Type], Option<Type>) {
        const POINTER: Type = Type::Ptr(crate::Space::Generic);
        match self {
            Self::Print => (&[POINTER, POINTER], Some(Type::I32)),
            Self::Allocate => (&[Type::I64], Some(POINTER)),
            Self::Free => (&[POINTER], None),
            Self::Assert => (&[POINTER, POINTER, Type::I32, POINTER, Type::I64], None),
        }
    }

    pub const fn name(self) -> &'static str {
        ["vprintf", "malloc", "free", "__assertfail"][self as usize]
    }
}

/// Operations on the *group*: the mask of the lanes that run together. It may also hold lanes that have exited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GroupOp {
    /// `(group, key)`: the lanes part by a `Bool` (results: those where it is true, those where it is false) or by an
    /// `I32` (result: those with this lane's key).
    Split,
    /// `(group)`: opens a region, and gives the group back as its token.
    Fork,
    /// `(token, group)`: the lanes that entered the region and have not left it meet again.
    Join,
    /// `(group, lanes)`: after a warp barrier on `lanes`, those of them that are at this same place.
    Regroup,
    /// `(lanes)`: the warp operations that follow on `lanes` may pair with ones at other places.
    Pair,
    /// Lanes may go on here without the rest of their regions.
    Yield,
    /// `(group)`: the group's earlier accesses precede the very next one.
    Lockstep,
    /// `(group)`: the program itself asks that the group's earlier accesses precede all later ones.
    Meet,
}
