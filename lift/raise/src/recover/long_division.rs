//! Folds ptxas's routines for 64-bit division back into one operation.
//!
//! Their names say what they compute, but not which registers hold what: that differs from kernel to kernel, and an
//! upper word that is always zero is left out. So a routine is run on a few inputs, to find the one way to wire it.

use recubin_ir::{Approximation, Builder, EntityRef, Function, Op, Sign, Terminator, Type, Value};

/// Words to feed in. Each trial deals them to the arguments from another start, and by another step.
const WORDS: [u32; 11] =
    [0x9e37_79b9, 0x0001_4a7c, 0xf39c_c060, 0x5ced_c834, 0, 0x0000_0007, 0xffff_fff1, 0x1082_276b, 0, 0x8000_0000, 3];
const TRIALS: usize = 4 * WORDS.len();

/// A word of an operand: an argument, or zero.
type Source = Option<Value>;

pub fn run(function: &mut Function) {
    let signs = [("u64", Sign::Unsigned), ("s64", Sign::Signed)];
    let mut routines =
        signs.into_iter().flat_map(|(ty, sign)| [("div", ty, Op::Quotient(sign)), ("rem", ty, Op::Remainder(sign))]);
    if let Some((.., op)) = routines.find(|(name, ty, _)| function.name.ends_with(&format!("__cuda_sm20_{name}_{ty}")))
    {
        fold(function, op);
    }
}

fn fold(function: &mut Function, op: Op) -> Option<()> {
    let blocks = function.block_order();
    let (&last, before) = blocks.split_last()?;
    let Terminator::Return(results) = function[last].terminator.clone() else { return None };
    let is_straight = before.iter().all(|&block| matches!(function[block].terminator, Terminator::Jump(_)));
    let live = function.live_values();
    let arguments = live.iter().copied().filter(|&value| matches!(function[value].op, Op::Argument(_)));
    let sources: Vec<Source> = arguments.map(Some).chain([None]).collect();
    (is_straight && sources.len() <= 5 && !results.is_empty()).then_some(())?;
    let trials: Vec<Vec<u64>> = (0..TRIALS).map(|trial| evaluate(function, &live, trial)).collect::<Option<_>>()?;

    let pairs = || sources.iter().flat_map(|&low| sources.iter().map(move |&high| [low, high]));
    let (operands, shifts) = pairs().flat_map(|n| pairs().map(move |d| [n, d])).find_map(|operands| {
        let expected = |values: &[u64]| {
            let word = |source: Source| source.map_or(0, |argument| values[argument.index()]);
            op.evaluate(Type::I64, Type::I64, &operands.map(|[low, high]| word(high) << 32 | word(low)))
        };
        let is_word = |result: Value, shift: u32| {
            trials
                .iter()
                .all(|values| expected(values).map(|it| it >> shift & 0xffff_ffff) == Some(values[result.index()]))
        };
        let shifts = results.iter().map(|&result| [0, 32].into_iter().find(|&shift| is_word(result, shift)));
        Some((operands, shifts.collect::<Option<Vec<_>>>()?))
    })?;

    let mut b = Builder::new(function);
    b.origin = b[last].end;
    let zero = b.i32(0);
    let operands = operands.map(|[low, high]| b.pack(low.unwrap_or(zero), high.unwrap_or(zero)));
    let whole = b.apply(op, &operands);
    let words = shifts.into_iter().map(|shift| if shift == 0 { b.low(whole) } else { b.high(whole) }).collect();
    b[last].terminator = Terminator::Return(words);
    Some(())
}

/// The bits of the `live` values in one trial, by index. The routines allow for an error in the reciprocal.
fn evaluate(function: &Function, live: &[Value], trial: usize) -> Option<Vec<u64>> {
    let mut values = vec![0; function.value_count()];
    let mut words = WORDS.into_iter().cycle().skip(trial).step_by(1 + trial / WORDS.len());
    for &value in live {
        let node = &function[value];
        let args: Vec<u64> = node.args.iter().map(|arg| values[arg.index()]).collect();
        let float = |bits: u64| f32::from_bits(bits as u32);
        values[value.index()] = match (node.op, node.ty) {
            (Op::Const(bits), _) => bits,
            (Op::Argument(_), Type::I32) => words.next()?.into(),
            (Op::FromInteger(Sign::Unsigned, _), Type::F32) => {
                let nearest = args[0] as f32;
                (if (nearest as u64) < args[0] { nearest.next_up() } else { nearest }).to_bits().into()
            }
            (Op::Approximate(Approximation::Reciprocal), Type::F32) => float(args[0]).recip().to_bits().into(),
            (Op::ToInteger(Sign::Unsigned, _), Type::I64) => float(args[0]) as u64,
            (op, ty) => op.evaluate(ty, function[*node.args.first()?].ty, &args)?,
        };
    }
    Some(values)
}
