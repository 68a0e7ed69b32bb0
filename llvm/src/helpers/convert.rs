//! Conversions to a half that round in a direction: `recubin.cvt.{rz,rm,rp}.f16.{f32,f64}`.

use super::Inline;

fn llvm_type(ptx: &str) -> Option<&'static str> {
    Some(match ptx {
        "f16" => "half",
        "f32" => "float",
        "f64" => "double",
        _ => return None,
    })
}

pub fn inline(words: &[&str]) -> Option<Inline> {
    let &[rounding, to, from] = words else { return None };
    let constraints = format!("=h,{}", if from == "f64" { 'd' } else { 'f' });
    Some(Inline { text: format!("cvt.{rounding}.{to}.{from} $0, $1;"), constraints })
}

/// To nearest, and then one step on if that went the wrong way. The bits count the magnitude, so a step is one.
pub fn definition(name: &str, words: &[&str]) -> Option<String> {
    let &[rounding, to, from] = words else { return None };
    let (to, from) = (llvm_type(to)?, llvm_type(from)?);
    let wrong = match rounding {
        "rz" => "select i1 %negative, i1 %below, i1 %above",
        "rm" => "or i1 %above, false",
        "rp" => "or i1 %below, false",
        _ => return None,
    };
    Some(format!(
        "define linkonce_odr {to} @{name}({from} %x) #0 {{
  %nearest = fptrunc {from} %x to {to}
  %back = fpext {to} %nearest to {from}
  %bits = bitcast {to} %nearest to i16
  %negative = icmp slt i16 %bits, 0
  %above = fcmp ogt {from} %back, %x
  %below = fcmp olt {from} %back, %x
  %wrong = {wrong}
  %grows = xor i1 %negative, %below
  %step = select i1 %grows, i16 1, i16 -1
  %stepped = add i16 %bits, %step
  %chosen = select i1 %wrong, i16 %stepped, i16 %bits
  %result = bitcast i16 %chosen to {to}
  ret {to} %result
}}"
    ))
}
