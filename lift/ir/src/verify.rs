//! Checks the invariants of a function:
//!
//! - the predecessors of a block are the blocks that go to it, once each, and a phi has an argument for each;
//! - every value is available where it is used;
//! - arguments have the types that their operation takes.

use cranelift_entity::EntityRef;

use crate::{Cfg, Function, Op, Schedule, Terminator, Type, Value};

/// A broken invariant, which is a bug in whatever made the function.
#[derive(Debug, thiserror::Error)]
#[error("invalid IR in {function}: {problem}")]
pub struct VerifyError {
    function: String,
    problem: String,
}

pub fn verify(function: &Function) -> Result<(), VerifyError> {
    check_edges(function, &Cfg::new(function))
        .and_then(|()| check_values(function))
        .map_err(|problem| VerifyError { function: function.name.clone(), problem })
}

fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem()) }
}

fn check_edges(f: &Function, cfg: &Cfg) -> Result<(), String> {
    for &block in cfg.blocks() {
        for &target in f[block].terminator.successors() {
            let listed = f[target].predecessors.iter().filter(|&&from| from == block).count();
            require(listed == 1, || format!("{target} lists {block} as a predecessor {listed} times"))?;
        }
        for &from in &f[block].predecessors {
            require(f[from].terminator.successors().contains(&block), || format!("{from} does not go to {block}"))?;
        }
        for &phi in f[block].phis.iter().filter(|&&phi| f[phi].op == Op::Phi) {
            require(f[phi].args.len() == f[block].predecessors.len(), || format!("{phi} does not fit {block}"))?;
        }
        let types = f[block].terminator.args().iter().map(|&arg| f[arg].ty);
        let fits = match f[block].terminator {
            Terminator::Branch(..) => types.eq([Type::Bool]),
            Terminator::Switch(..) => types.eq([Type::I32]),
            Terminator::Return(_) => types.eq(f.results.iter().copied()),
            _ => true,
        };
        require(fits, || format!("the terminator of {block} has operands of the wrong type"))?;
    }
    Ok(())
}

fn check_values(f: &Function) -> Result<(), String> {
    let schedule = Schedule::new(f);
    let mut places = vec![None; f.value_count()];
    for &block in schedule.cfg.blocks() {
        for (position, value) in schedule.values(block).iter().enumerate() {
            places[value.index()] = Some((block, position));
        }
    }
    let check_use = |value: Value, block, position| {
        let available = places[value.index()]
            .is_some_and(|(home, at)| if home == block { at < position } else { schedule.cfg.dominates(home, block) });
        require(available, || format!("{value} ({:?}) is not available in {block}", f[value].op))
    };
    for &block in schedule.cfg.blocks() {
        for (position, &value) in schedule.values(block).iter().enumerate() {
            let node = &f[value];
            let types: Vec<Type> = node.args.iter().map(|&arg| f[arg].ty).collect();
            require(is_well_typed(f, node.op, node.ty, &types), || {
                format!("{value} = {:?} cannot give {:?} from {types:?}", node.op, node.ty)
            })?;
            for (index, &arg) in node.args.iter().enumerate() {
                match node.op {
                    Op::Phi => check_use(arg, f[block].predecessors[index], usize::MAX)?,
                    _ => check_use(arg, block, position)?,
                }
            }
        }
        f[block].terminator.args().iter().try_for_each(|&arg| check_use(arg, block, usize::MAX))?;
    }
    Ok(())
}

fn is_well_typed(f: &Function, op: Op, ty: Type, args: &[Type]) -> bool {
    use Op::*;
    use Type::{Bool, Effect, I32, I64, Ptr};
    let all_same = |count: usize| args.len() == count && args.iter().all(|&arg| arg == ty);
    match (op, args) {
        (Const(_), []) => !ty.is_pointer(),
        (Unobserved | Unknown(_) | DivisionCheck, []) | (Result(_), [Effect]) => true,
        (Argument(index), []) => f.arguments.get(index as usize) == Some(&ty),
        (Special(_), []) => ty == I32,
        (Address(_), []) => ty.is_pointer(),
        (Phi | Copy, _) => all_same(args.len()),
        (Add | Sub | Mul | Quotient(_) | Remainder(_) | And | Or | Xor | Min(_) | Max(_), _) => {
            ty.is_integer() && all_same(2)
        }
        (Shl | Shr(_), &[x, I32]) => ty.is_integer() && x == ty,
        (Abs | PopCount | LeadingZeros | BitReverse | Half { .. }, _) => ty.is_integer() && all_same(1),
        (Permute | Dot4(..), _) => ty == I32 && all_same(3),
        (Narrow(_), [_, ..]) => ty == I32 && all_same(args.len()),
        (Compare(_), &[x, y]) => ty == Bool && x == y && x.is_integer(),
        (Select, &[Bool, x, y]) => x == ty && y == ty,
        (Extend(_), &[x]) => ty.is_integer() && x.is_integer() && x.bits() < ty.bits(),
        (Truncate, &[x]) => ty.is_integer() && x.is_integer() && x.bits() > ty.bits(),
        (High, [I64]) => ty == I32,
        (Pack, [I32, I32]) => ty == I64,
        (Bitcast, &[x]) => x.bits() == ty.bits(),
        (Fma(_), _) => ty.is_float() && all_same(3),
        (FAdd(_) | FMul(_) | FDiv(_) | FMin | FMax | FMinNan | FMaxNan, _) => ty.is_float() && all_same(2),
        (Sqrt(_) | FNeg | FAbs | Saturate | Flush | Round(_) | Approximate(_), _) => ty.is_float() && all_same(1),
        (FCompare(_), &[x, y]) => ty == Bool && x == y && x.is_float(),
        (FConvert(_), &[x]) => ty.is_float() && x.is_float() && x != ty,
        (ToInteger(..), &[x]) => matches!(ty, I32 | I64) && x.is_float(),
        (FromInteger(..), [I32 | I64]) => ty.is_float(),
        (Offset, &[x, I64]) => x == ty && ty.is_pointer(),
        (Handle, [Ptr(_)]) => ty == I32,
        (InBlock, &[x, I32]) => x == ty && ty.is_pointer(),
        (ToGeneric | LoadInvariant, [Ptr(_)]) => true,
        (Load { .. }, [Bool, Ptr(_)]) => true,
        (Store(_) | Atomic(..), [Bool, Ptr(_), first, rest @ ..]) => rest.iter().all(|other| other == first),
        (Load { .. } | Store(_) | Atomic(..), _) => false,
        (_, [Bool, ..]) => op.is_effect() && ty == Effect,
        _ => false,
    }
}
