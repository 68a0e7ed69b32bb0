//! Arithmetic and conversions in narrow formats: `recubin.narrow.` and then the PTX opcode. All operands are words.

use recubin_ir::{Narrow, NarrowFormat};

use super::{Inline, PREFIX};

/// The helper for an operation.
pub fn name(op: Narrow) -> String {
    let ty = |format| match format {
        NarrowFormat::F16 => "f16x2",
        NarrowFormat::Bf16 => "bf16x2",
        NarrowFormat::E4M3 => "e4m3x2",
        NarrowFormat::E5M2 => "e5m2x2",
        NarrowFormat::Tf32 => "tf32",
    };
    let flag = |is_set: bool, text| if is_set { text } else { "" };
    let opcode = match op {
        Narrow::BrainFma => "fma.rn.bf16x2".to_owned(),
        Narrow::Extreme { format, maximum, nan_wins } => {
            format!("{}{}.{}", if maximum { "max" } else { "min" }, flag(nan_wins, ".NaN"), ty(format))
        }
        Narrow::Pack { format, rounding, relu, finite } => {
            let rounding = ["rn", "rz", "rm", "rp"][rounding as usize];
            format!("cvt.{rounding}{}{}.{}.f32", flag(finite, ".satfinite"), flag(relu, ".relu"), ty(format))
        }
        Narrow::WidenE4M3 => "cvt.rn.f16x2.e4m3x2".to_owned(),
    };
    format!("{PREFIX}narrow.{opcode}")
}

fn arity(words: &[&str]) -> usize {
    match words {
        ["fma", ..] => 3,
        [.., "e4m3x2"] | [.., "tf32", _] => 1,
        _ => 2,
    }
}

pub fn inline(words: &[&str], sm: u32) -> Option<Inline> {
    let opcode = words.join(".");
    let through_half = |text: String| format!("{{ .reg .b16 t; {text} }}");
    // What came with PTX 8.1 is left to the targets for which we ask for a later version anyway.
    let (first, text) = match words {
        [.., "e4m3x2"] => (90, through_half(format!("cvt.u16.u32 t, $1; {opcode} $0, t;"))),
        [.., "e4m3x2" | "e5m2x2", _] => (90, through_half(format!("{opcode} t, $1, $2; cvt.u32.u16 $0, t;"))),
        [_, "rm" | "rp", ..] => return None,
        [.., "tf32", _] => (if words.contains(&"satfinite") { 100 } else { 90 }, format!("{opcode} $0, $1;")),
        ["fma", ..] => (80, format!("{opcode} $0, $1, $2, $3;")),
        _ => (if words.contains(&"satfinite") { 100 } else { 80 }, format!("{opcode} $0, $1, $2;")),
    };
    (sm >= first).then(|| Inline { text, constraints: format!("=r{}", ",r".repeat(arity(words))) })
}

#[derive(Clone, Copy)]
struct Format {
    /// The bits after the point, and where the sign is.
    fraction: u32,
    sign: u32,
    /// The exponent field of a single that is this format's least normal number.
    least_exponent: u32,
    /// The magnitude of the largest finite number.
    largest: u32,
}

const HALF: Format = Format { fraction: 10, sign: 15, least_exponent: 113, largest: 0x7bff };
const BRAIN: Format = Format { fraction: 7, sign: 15, least_exponent: 1, largest: 0x7f7f };

fn format(word: &str) -> Option<Format> {
    Some(match word {
        "f16x2" => HALF,
        "bf16x2" => BRAIN,
        "e4m3x2" => Format { fraction: 3, sign: 7, least_exponent: 121, largest: 0x7e },
        "e5m2x2" => Format { fraction: 2, sign: 7, least_exponent: 113, largest: 0x7b },
        "tf32" => Format { fraction: 10, sign: 18, least_exponent: 1, largest: 0x3fbff },
        _ => return None,
    })
}

/// Each lane's code leaves its bits in `%result`. A `#` in it stands for the lane's number.
pub fn definition(name: &str, words: &[&str]) -> Option<String> {
    let operands = &["a", "b", "c"][..arity(words)];
    let widened = |ty: &str| operands.iter().map(|operand| widen(operand, ty == "bf16x2")).collect::<String>();
    let (lane, width) = match *words {
        ["fma", "rn", ty @ "bf16x2"] => (widened(ty) + FMA_TO_ODD + &round(BRAIN, "rn", &[]), 16),
        [op @ ("min" | "max"), .., ty @ ("f16x2" | "bf16x2")] => (widened(ty) + &extreme(op, words[1] == "NaN"), 16),
        ["cvt", "rn", "f16x2", "e4m3x2"] => (WIDEN_E4M3.to_owned() + &round(HALF, "rn", &[]), 16),
        ["cvt", rounding, ref flags @ .., ty, "f32"] => {
            let (format, lower) = (format(ty)?, operands.last()?);
            let source = format!("  %first# = icmp eq i32 #, 0\n  %x# = select i1 %first#, i32 %{lower}, i32 %a\n");
            (source + &round(format, rounding, flags), format.sign + 1)
        }
        _ => return None,
    };
    let lanes: String = ["0", "1"].map(|number| lane.replace('#', number)).concat();
    let join = match width {
        ..=16 => format!("%upper = shl i32 %result1, {width}\n  %both = or i32 %upper, %result0"),
        _ => format!("%both = shl i32 %result0, {}", 32 - width),
    };
    let parameters = operands.iter().map(|operand| format!("i32 %{operand}")).collect::<Vec<_>>().join(", ");
    Some(format!("define linkonce_odr i32 @{name}({parameters}) #0 {{\n{lanes}  {join}\n  ret i32 %both\n}}"))
}

/// The lane of `%v` as `%v.bits` and as `%v.single`.
fn widen(v: &str, is_brain: bool) -> String {
    let single = if is_brain {
        format!("%{v}.top# = shl i32 %{v}.bits#, 16\n  %{v}.single# = bitcast i32 %{v}.top# to float")
    } else {
        format!(
            "%{v}.short# = trunc i32 %{v}.bits# to i16
  %{v}.half# = bitcast i16 %{v}.short# to half
  %{v}.single# = fpext half %{v}.half# to float"
        )
    };
    format!(
        "  %{v}.offset# = mul i32 #, 16
  %{v}.low# = lshr i32 %{v}, %{v}.offset#
  %{v}.bits# = and i32 %{v}.low#, 65535
  {single}\n"
    )
}

fn extreme(op: &str, nan_wins: bool) -> String {
    format!(
        "  %best# = call float @llvm.{op}imumnum.f32(float %a.single#, float %b.single#)
  %best.bits# = bitcast float %best# to i32
  %first.bits# = bitcast float %a.single# to i32
  %is.first# = icmp eq i32 %best.bits#, %first.bits#
  %chosen# = select i1 %is.first#, i32 %a.bits#, i32 %b.bits#
  %nan# = fcmp uno float {}
  %result# = select i1 %nan#, i32 32767, i32 %chosen#\n",
        if nan_wins { "%a.single#, %b.single#" } else { "%best#, %best#" }
    )
}

/// A double holds the product exactly, and Knuth's two-sum gives what the sum loses. `%x` is the single that is exact or
/// else odd, so that it can be rounded again.
const FMA_TO_ODD: &str = "  %p# = fpext float %a.single# to double
  %q# = fpext float %b.single# to double
  %addend# = fpext float %c.single# to double
  %product# = fmul double %p#, %q#
  %sum# = fadd double %product#, %addend#
  %of.addend# = fsub double %sum#, %product#
  %of.product# = fsub double %sum#, %of.addend#
  %lost.addend# = fsub double %addend#, %of.addend#
  %lost.product# = fsub double %product#, %of.product#
  %lost# = fadd double %lost.addend#, %lost.product#
  %near# = fptrunc double %sum# to float
  %back# = fpext float %near# to double
  %gap# = fsub double %sum#, %back#
  %rest# = fadd double %gap#, %lost#
  %near.bits# = bitcast float %near# to i32
  %inexact# = fcmp one double %rest#, 0.0
  %side# = fmul double %rest#, %back#
  %too.large# = fcmp olt double %side#, 0.0
  %step# = zext i1 %too.large# to i32
  %cut# = sub i32 %near.bits#, %step#
  %sticky# = zext i1 %inexact# to i32
  %x# = or i32 %cut#, %sticky#\n";

/// With its fields put in a single's places, a number is too small by the difference of the biases.
const WIDEN_E4M3: &str = "  %offset# = mul i32 #, 8
  %byte# = lshr i32 %a, %offset#
  %fields# = and i32 %byte#, 127
  %placed# = shl i32 %fields#, 20
  %small# = bitcast i32 %placed# to float
  %value# = fmul float %small#, 0x4770000000000000
  %value.bits# = bitcast float %value# to i32
  %byte.sign# = and i32 %byte#, 128
  %top# = shl i32 %byte.sign#, 24
  %number# = or i32 %top#, %value.bits#
  %is.nan# = icmp eq i32 %fields#, 127
  %x# = select i1 %is.nan#, i32 -1, i32 %number#\n";

/// Rounds the single whose bits are `%x`. A carry out of the fraction goes into the exponent, as it should.
fn round(Format { fraction, sign, least_exponent, largest }: Format, rounding: &str, flags: &[&str]) -> String {
    let (finite, relu) = (flags.contains(&"satfinite"), flags.contains(&"relu"));
    let away = match rounding {
        "rm" => "%negative#",
        "rp" => "%positive#",
        _ => "false",
    };
    let (is_nearest, dropped, infinity, nan) = (rounding == "rn", 23 - fraction, largest + 1, (1 << sign) - 1);
    let limit = if finite { largest } else { infinity };
    format!(
        "  %negative# = icmp slt i32 %x#, 0
  %positive# = xor i1 %negative#, true
  %size# = and i32 %x#, 2147483647
  %field# = lshr i32 %size#, 23
  %binades# = call i32 @llvm.usub.sat.i32(i32 %field#, i32 1)
  %whole# = shl i32 %binades#, 23
  %digits# = sub i32 %size#, %whole#
  %exponent# = add i32 %binades#, 1
  %below# = call i32 @llvm.usub.sat.i32(i32 {least_exponent}, i32 %exponent#)
  %above# = call i32 @llvm.usub.sat.i32(i32 %exponent#, i32 {least_exponent})
  %wanted# = add i32 %below#, {dropped}
  %shift# = call i32 @llvm.umin.i32(i32 %wanted#, i32 31)
  %unit# = shl i32 1, %shift#
  %almost# = sub i32 %unit#, 1
  %half# = lshr i32 %almost#, 1
  %kept# = lshr i32 %digits#, %shift#
  %odd# = and i32 %kept#, 1
  %to.even# = add i32 %half#, %odd#
  %directed# = select i1 {away}, i32 %almost#, i32 0
  %bias# = select i1 {is_nearest}, i32 %to.even#, i32 %directed#
  %biased# = add i32 %digits#, %bias#
  %rounded# = lshr i32 %biased#, %shift#
  %base# = shl i32 %above#, {fraction}
  %unbounded# = add i32 %base#, %rounded#
  %infinite# = icmp eq i32 %field#, 255
  %grows# = or i1 {is_nearest}, {away}
  %overflows# = or i1 %grows#, %infinite#
  %limit# = select i1 %overflows#, i32 {limit}, i32 {largest}
  %magnitude# = call i32 @llvm.umin.i32(i32 %unbounded#, i32 %limit#)
  %minus# = or i32 %magnitude#, {}
  %if.negative# = select i1 {relu}, i32 0, i32 %minus#
  %signed# = select i1 %negative#, i32 %if.negative#, i32 %magnitude#
  %nan# = icmp ugt i32 %size#, 2139095040
  %result# = select i1 %nan#, i32 {nan}, i32 %signed#\n",
        1 << sign
    )
}
