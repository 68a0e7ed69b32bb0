//! `cvt`.

use super::float::Finish;
use super::{Eval, Format, Opcode, Round, Type, Width, eval};

pub fn meaning(opcode: &mut Opcode) -> Option<Eval> {
    if opcode.take("pack") {
        return pack(opcode);
    }
    let [to, from] = opcode.types[..] else { return None };
    let round = opcode.take_with(Round::from_name).unwrap_or(Round::Nearest);
    let integral = opcode.take_with(|name| Round::from_name(name.strip_suffix('i')?));
    // `.ftz` only concerns single precision.
    let ftz = opcode.take("ftz");
    let flushes = move |format| ftz && format == Format::Single;
    let (source, result) = (from.width(), to.width());
    Some(match (Format::of(from), Format::of(to)) {
        _ if from.packed => return None,
        (None, None) if opcode.take("sat") => eval!(|a| result.saturate(source.value(a))),
        (None, None) => eval!(|a| result.extend(source.extend(a))),
        (None, Some(format)) => {
            let finish = Finish::new(opcode, format, false);
            eval!(|latitude; a, _, _, _| finish.apply(format.write_integer(source.value(a), round), latitude))
        }
        (Some(format), None) => {
            opcode.take("sat");
            to_integer(format, to, integral?, flushes(format))
        }
        (Some(source), Some(result)) => {
            let finish = Finish::new(opcode, result, flushes(result));
            let convert = move |bits, latitude: &_| {
                let value = source.read(bits, flushes(source));
                finish.apply(result.write(integral.map_or(value, |it| it.to_integer(value)), round), latitude)
            };
            if to.packed {
                eval!(|latitude; a, b, _, _| convert(a, latitude) << to.bits | convert(b, latitude))
            } else {
                eval!(|latitude; a, _, _, _| convert(a, latitude))
            }
        }
    })
}

fn to_integer(format: Format, to: Type, round: Round, ftz: bool) -> Eval {
    let result = to.width();
    let for_nan = if format == Format::Double || to.bits == 64 { result.extend(1 << (to.bits - 1)) } else { 0 };
    eval!(|a| match round.to_integer(format.read(a, ftz)) {
        value if value.is_nan() => for_nan,
        value if value < 0.0 => result.saturate((value as i64).into()),
        value => result.saturate((value as u64).into()),
    })
}

/// `cvt.pack.sat`: two saturated values, above which the third source is shifted in.
fn pack(opcode: &mut Opcode) -> Option<Eval> {
    let [to, from, ..] = opcode.types[..] else { return None };
    let (source, result): (Width, Width) = (from.width(), to.width());
    let field = move |value| result.saturate(source.value(value)) & result.mask;
    (opcode.take("sat") && to.bits <= 16).then(|| eval!(|a, b, c| (c << to.bits | field(a)) << to.bits | field(b)))
}
