//! ptxas extends bytes and halves with `PRMT`, through which LLVM and the next ptxas see nothing.

use recubin_ir::{Builder, Op, Sign, Type, Value};

/// In a selector's digit: the byte is replaced by its sign.
const SPREAD: u64 = 8;

pub fn rules(b: &mut Builder<'_>, op: Op, _: Type, args: &[Value]) -> Option<Value> {
    let (Op::Permute, &[x, y, selector]) = (op, args) else { return None };
    let selector = b.constant(selector)?;
    let digits = [0, 4, 8, 12].map(|shift| selector >> shift & 0xf);
    let source = |digit: u64| if digit & 4 == 0 { x } else { y };
    let first = Some(digits[0]).filter(|first| first & SPREAD == 0)?;
    let run = (first..=first | 3).zip(digits).take_while(|(expected, digit)| expected == digit).count();
    let (last, rest) = (first + run as u64 - 1, &digits[run..]);
    let sign = match () {
        _ if rest.iter().all(|&digit| digit == last | SPREAD) => Sign::Signed,
        _ if rest.iter().all(|&digit| b.constant(source(digit)) == Some(0)) => Sign::Unsigned,
        _ => return None,
    };
    Some(b.field(sign, source(first), 8 * (first & 3) as u32, 8 * run as u32))
}
