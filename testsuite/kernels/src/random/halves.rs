//! Arithmetic on halves and bfloats, with the lane moves, signs and constants that ptxas folds into its operands.
//!
//! Pairs stay in `%y0` and `%y1`, so that no integer depends on the payload of a NaN.

use super::Writer;
use crate::edges;

impl Writer {
    /// One operation on pairs, or on one lane of each.
    pub(super) fn halves(&mut self) {
        let (ty, is_pair) = (self.narrow, self.below(2) == 0);
        self.text += "  {\n";
        ptx!(self, ".reg .b32 %pair<3>, %result; .reg .b16 %lane<3>, %low, %high, %one; .reg .pred %other");
        for index in 0..3 {
            self.pair(index);
        }
        let (ty, operands, result) = if is_pair {
            (format!("{ty}x2"), ["%pair0", "%pair1", "%pair2"], "%result")
        } else {
            (ty.to_owned(), ["%lane0", "%lane1", "%lane2"], "%one")
        };
        let ([a, b, c], is_half) = (operands, self.narrow == "f16");
        let (flush, clamp) = if is_half { (self.pick(&["", ".ftz"]), self.pick(&["", "", ".sat"])) } else { ("", "") };
        let (test, p) = (self.pick(&["lt", "geu", "eq", "ne"]), self.variable("pred"));
        let kind = if is_half || self.sm >= 90 { self.below(7) } else { 4 + self.below(3) };
        match kind {
            0 | 1 => {
                let op = self.pick(&["add", "sub", "mul"]);
                ptx!(self, "{op}.rn{flush}{clamp}.{ty} {result}, {a}, {b}");
            }
            2 if is_pair => {
                ptx!(self, "setp.{test}{flush}.{ty} %c|%other, {a}, {b}; xor.pred {p}, {p}, %c");
                ptx!(self, "selp.b32 {result}, {a}, {c}, %other");
            }
            2 => ptx!(self, "setp.{test}.or{flush}.{ty} {p}, {a}, {b}, {p}; selp.b16 {result}, {a}, {c}, {p}"),
            3 if is_pair => ptx!(self, "set.{test}{flush}.{ty}.{ty} {result}, {a}, {b}"),
            4 if self.sm >= 80 => {
                let (op, nan) = (self.pick(&["min", "max"]), self.pick(&["", ".NaN"]));
                ptx!(self, "{op}{flush}{nan}.{ty} {result}, {a}, {b}");
            }
            5 if self.sm >= 80 => ptx!(self, "fma.rn{flush}.relu.{ty} {result}, {a}, {b}, {c}"),
            _ => ptx!(self, "fma.rn{flush}{clamp}.{ty} {result}, {a}, {b}, {c}"),
        }
        let (y, f, ty) = (self.below(2), self.variable("f32"), self.narrow);
        match self.below(4) {
            _ if is_pair => ptx!(self, "mov.b32 %y{y}, %result"),
            0 => ptx!(self, "cvt.f32.{ty} {f}, %one"),
            1 => ptx!(self, "mov.b32 %y{y}, {{%one, %one}}"),
            2 => ptx!(self, "mov.b32 {{%low, %high}}, %y{y}; mov.b32 %y{y}, {{%one, %high}}"),
            _ => ptx!(self, "mov.b32 {{%low, %high}}, %y{y}; mov.b32 %y{y}, {{%low, %one}}"),
        }
        self.text += "  }\n";
    }

    /// Sets `%pair<index>`, and `%lane<index>` to one of its lanes.
    fn pair(&mut self, index: u32) {
        let (pair, ty, y, f) = (format!("%pair{index}"), self.narrow, self.below(2), self.variable("f32"));
        let values = if ty == "f16" { edges::halves() } else { edges::brain_floats() };
        let (literal, offset) = (self.pick(&values) << 16 | self.pick(&values), 4 * self.below(64));
        let source = self.below(8);
        match source {
            0 | 1 => ptx!(self, "mov.b32 {pair}, {literal:#x}"),
            2 => ptx!(self, "ld.const.b32 {pair}, [table+{offset}]"),
            _ => ptx!(self, "mov.b32 {pair}, %y{y}"),
        }
        let (lane, rounding) = (self.pick(&["%low", "%high"]), self.pick(&["rn", "rz"]));
        let lanes = self.pick(&["%low, %low", "%high, %high", "%high, %low"]);
        ptx!(self, "mov.b32 {{%low, %high}}, {pair}");
        // ptxas 12.9 loses signs that stand right before or after a move of lanes. It takes the magnitude of a
        // constant, and before sm_70 of anything, lane by lane.
        let has_abs = source != 2 && self.sm >= 70;
        match self.below(10) {
            0 => ptx!(self, "cvt.{rounding}.{ty}.f32 {lane}, {f}; mov.b32 {pair}, {{%low, %high}}"),
            1..=3 => ptx!(self, "mov.b32 {pair}, {{{lanes}}}"),
            4 if has_abs => ptx!(self, "abs.{ty}x2 {pair}, {pair}"),
            5 => ptx!(self, "neg.{ty}x2 {pair}, {pair}"),
            6 if has_abs => ptx!(self, "abs.{ty}x2 {pair}, {pair}; neg.{ty}x2 {pair}, {pair}"),
            _ => {}
        }
        let lane = self.pick(&["%low", "%high"]);
        ptx!(self, "mov.b32 {{%low, %high}}, {pair}; mov.b16 %lane{index}, {lane}");
    }
}
