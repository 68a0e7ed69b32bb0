//! Integer division that is defined everywhere, with the results of what ptxas makes of `div` and `rem`.

use super::Inline;

pub fn inline(op: &str, ty: &str) -> Inline {
    let register = if ty.ends_with("64") { 'l' } else { 'r' };
    Inline { text: format!("{op}.{ty} $0, $1, $2;"), constraints: format!("={register},{register},{register}") }
}

/// A divisor of zero gives all ones, and the one signed quotient that overflows wraps.
pub fn definition(name: &str, op: &str, ty: &str) -> String {
    let (sign, word) = (&ty[..1], format!("i{}", &ty[1..]));
    let is_minus_one = if sign == "s" { format!("icmp eq {word} %d, -1") } else { "or i1 false, false".to_owned() };
    format!(
        "define linkonce_odr {word} @{name}({word} %n, {word} %d) #0 {{
  %is.zero = icmp eq {word} %d, 0
  %negates = {is_minus_one}
  %is.special = or i1 %is.zero, %negates
  %divisor = select i1 %is.special, {word} 1, {word} %d
  %negated = sub {word} 0, %n
  %dividend = select i1 %negates, {word} %negated, {word} %n
  %value = {sign}{op} {word} %dividend, %divisor
  %result = select i1 %is.zero, {word} -1, {word} %value
  ret {word} %result
}}"
    )
}
