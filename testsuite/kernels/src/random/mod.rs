//! Seeded random kernels: arithmetic from the instruction table, inside branches, loops, calls and memory accesses.
//!
//! A kernel has no races and nothing undefined, whatever its input holds, so a port must agree with it on any launch.

use crate::edges;
use crate::instructions::{Form, groups};

/// The bytes of output that belong to each thread.
const ROW: u32 = 256;

/// The variables of each class: the prefix of their names, their type, and how many there are.
const CLASSES: [(&str, &str, u64); 7] = [
    ("%x", "b32", 8),
    ("%w", "b64", 4),
    ("%h", "b16", 2),
    ("%f", "f32", 3),
    ("%d", "f64", 2),
    ("%p", "pred", 3),
    ("%y", "b32", 2),
];

/// What compilers make most of, and what recovery has most rules for.
const COMMON: &[&str] = &[
    "add.s32 d_s32, a_s32, b_s32",
    "sub.s32 d_s32, a_s32, b_s32",
    "mad.lo.s32 d_s32, a_s32, b_s32, c_s32",
    "xor.b32 d_u32, a_u32, b_u32",
    "and.b32 d_u32, a_u32, b_u32",
    "add.s64 d_s64, a_s64, b_s64",
    "sub.s64 d_s64, a_s64, b_s64",
    "mul.lo.s64 d_s64, a_s64, b_s64",
    "mad.wide.s32 d_s64, a_s32, b_s32, c_s64",
    "mad.wide.u32 d_u64, a_u32, b_u32, c_u64",
    "cvt.s64.s32 t_s64, a_s32; shl.b64 t_s64, t_s64, 3; add.s64 d_s64, t_s64, b_s64",
    "cvt.u64.u32 t_u64, a_u32; sub.s64 t_u64, b_u64, t_u64; add.s64 d_u64, t_u64, c_u64",
    "shr.s64 t_s64, a_s64, s_u32; cvt.u32.u64 d_u32, t_s64",
    "setp.lt.s64 t_pred, a_s64, b_s64; selp.b32 d_u32, a_u32, b_u32, t_pred",
    "setp.hs.u64 d_pred, a_u64, b_u64",
];

/// A module for `sm` with `count` kernels. Each takes an input and an output buffer, a word and a double word.
pub fn module(seed: u64, count: usize, sm: u32) -> String {
    let usable = |form: &&Form| {
        !form.is_approximate
            && form.has_roles_among("abcnszdet")
            && !form.text.contains("f16")
            && !form.text.starts_with('v')
    };
    let of_group = |group: &crate::instructions::Group| group.forms(sm).filter(usable).cloned().collect::<Vec<_>>();
    let mut forms: Vec<Vec<Form>> = groups().iter().map(of_group).filter(|forms| !forms.is_empty()).collect();
    let common: Vec<Form> = COMMON.iter().map(|text| Form::exact(text)).collect();
    forms.extend(vec![common; forms.len() / 2]);
    let mut writer =
        Writer { state: edges::mix(seed), forms, text: String::new(), labels: 0, cooperates: false, sm, narrow: "" };
    let table: Vec<String> = (0..64).map(|_| (writer.bits() as u32).to_string()).collect();
    let version = match sm {
        89 => "8.1",
        91.. => "8.8",
        _ => "7.8",
    };
    writer.text = format!(".version {version}\n.target sm_{sm}\n.address_size 64\n");
    writer.text += &format!(".const .align 16 .u32 table[64] = {{{}}};\n", table.join(", "));
    (0..count).for_each(|index| writer.kernel(&format!("random_{seed}_{index}")));
    writer.text
}

/// Where a statement stands.
#[derive(Clone, Copy)]
struct Place {
    depth: u32,
    /// All threads of the block come here, equally often.
    is_uniform: bool,
    /// The labels to which `continue` and `break` go.
    enclosing: Option<[u32; 2]>,
}

struct Writer {
    state: u64,
    /// Lists of equal weight.
    forms: Vec<Vec<Form>>,
    text: String,
    labels: u32,
    /// The kernel has warp operations and barriers. Then `%m<depth>` holds the lanes that come to a place, and no
    /// thread leaves a statement early.
    cooperates: bool,
    sm: u32,
    /// The kernel's 16-bit float type, if it has one.
    narrow: &'static str,
}

/// Writes instructions, one a line.
macro_rules! ptx {
    ($writer:expr, $($text:tt)*) => {{
        let text = format!($($text)*);
        text.split("; ").for_each(|line| $writer.text += &format!("  {line};\n"));
    }};
}

mod halves;

impl Writer {
    fn bits(&mut self) -> u64 {
        self.state = self.state.wrapping_add(1);
        edges::mix(self.state)
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.bits() % limit
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u64) as usize].clone()
    }

    fn variable(&mut self, ty: &str) -> String {
        let (prefix, _, count) = CLASSES.into_iter().find(|class| class.1 == ty).expect("a class for each type");
        format!("{prefix}{}", self.below(count))
    }

    fn label(&mut self) -> u32 {
        self.labels += 1;
        self.labels
    }

    fn mark(&mut self, label: u32) {
        self.text += &format!("L{label}:\n");
    }

    /// Declares every variable, and loads it from the bytes that `%in` points to.
    fn start(&mut self) {
        ptx!(self, ".reg .b32 %t, %u, %m<6>, %n<6>; .reg .b64 %a, %b; .reg .pred %c");
        let mut offset = 0;
        for (prefix, ty, count) in CLASSES {
            ptx!(self, ".reg .{ty} {prefix}<{count}>");
            for index in 0..count {
                match ty {
                    "pred" => ptx!(self, "ld.global.s32 %t, [%in+{offset}]; setp.lt.s32 %p{index}, %t, 0"),
                    _ => ptx!(self, "ld.global.{ty} {prefix}{index}, [%in+{offset}]"),
                }
                offset += 8;
            }
        }
    }

    fn kernel(&mut self, name: &str) {
        self.cooperates = false;
        self.text += &format!("\n.func (.param .b32 result) {name}_callee(.param .b64 from, .param .b32 word) {{\n");
        ptx!(self, ".reg .b64 %in; ld.param.b64 %in, [from]");
        self.start();
        ptx!(self, "ld.param.b32 %x0, [word]");
        (0..4).for_each(|_| self.arithmetic());
        ptx!(self, "xor.b32 %t, %x0, %x1; cvt.u32.u64 %u, %w0; add.u32 %t, %t, %u; st.param.b32 [result], %t; ret");

        self.cooperates = self.below(5) < 2;
        self.narrow = match self.below(4) {
            0 if self.sm >= 80 => "bf16",
            0 | 1 if self.sm >= 53 => "f16",
            _ => "",
        };
        let parameters = ".param .u64 input, .param .u64 output, .param .u32 word, .param .u64 wide";
        self.text += &format!("}}\n\n.visible .entry {name}({parameters}) .reqntid 64 {{\n");
        ptx!(self, ".reg .b64 %in, %out, %all; .reg .b32 %thread, %slot, %same");
        ptx!(self, ".shared .align 16 .b8 tile[1024]; .local .align 16 .b8 frame[32]");
        ptx!(self, "mov.u32 %thread, %tid.x; mov.u32 %slot, %ctaid.x; mad.lo.u32 %same, %slot, 64, %thread");
        ptx!(self, "ld.param.u64 %in, [input]; cvta.to.global.u64 %in, %in; mad.wide.u32 %in, %same, {ROW}, %in");
        ptx!(self, "ld.param.u64 %all, [output]; cvta.to.global.u64 %all, %all; mad.wide.u32 %out, %same, {ROW}, %all");
        self.start();
        ptx!(self, "mov.u32 %slot, tile; mad.lo.u32 %slot, %thread, 16, %slot; mov.b32 %m0, -1");
        ptx!(self, "ld.param.u32 %same, [word]; mov.b32 %x7, %same; ld.param.u64 %w3, [wide]");
        for array in ["shared.v4.b32 [%slot]", "local.v4.b32 [frame]", "local.v4.b32 [frame+16]"] {
            ptx!(self, "st.{array}, {{%x0, %x1, %x2, %x3}}");
        }
        let statements = 6 + self.below(10);
        (0..statements).for_each(|_| self.statement(name, Place { depth: 0, is_uniform: true, enclosing: None }));
        let variables =
            CLASSES.iter().flat_map(|&(prefix, ty, count)| (0..count).map(move |index| (prefix, ty, index)));
        for (offset, (prefix, ty, index)) in (64..).step_by(8).zip(variables) {
            match ty {
                "pred" => ptx!(self, "selp.b32 %t, 1, 0, %p{index}; st.global.b32 [%out+{offset}], %t"),
                _ => ptx!(self, "st.global.{ty} [%out+{offset}], {prefix}{index}"),
            }
        }
        self.text += "  ret;\n}\n";
    }

    fn statement(&mut self, name: &str, place: Place) {
        let may_nest = place.depth < 3;
        match self.below(24) {
            0 | 1 if may_nest => self.branch(name, place),
            2 | 3 if may_nest => self.repeat(name, place),
            4 if may_nest && !self.cooperates => self.switch(name, place),
            5 | 6 if !self.cooperates => self.leave(place),
            4..=8 if self.cooperates => self.together(place),
            9..=12 => self.access(),
            13 => {
                let (result, argument) = (self.variable("b32"), self.variable("b32"));
                self.text += "  {\n";
                ptx!(self, ".param .b64 from; .param .b32 argument; .param .b32 result");
                ptx!(self, "st.param.b64 [from], %in; st.param.b32 [argument], {argument}");
                ptx!(self, "call (result), {name}_callee, (from, argument); ld.param.b32 {result}, [result]");
                self.text += "  }\n";
            }
            14..=20 if !self.narrow.is_empty() => self.halves(),
            _ => self.arithmetic(),
        }
    }

    fn body(&mut self, name: &str, place: Place) {
        (0..=self.below(3)).for_each(|_| self.statement(name, place));
    }

    /// Sets `%c`, and returns whether it is the same in every thread.
    fn condition(&mut self) -> bool {
        let (x, y, p, bit) = (self.variable("b32"), self.variable("b32"), self.variable("pred"), 1 << self.below(6));
        let kind = self.below(5);
        match kind {
            0 => ptx!(self, "and.b32 %t, %same, {bit}; setp.eq.u32 %c, %t, 0"),
            1 => ptx!(self, "and.b32 %t, %thread, {bit}; setp.eq.u32 %c, %t, 0"),
            2 => ptx!(self, "and.b32 %t, {x}, {bit}; setp.ne.u32 %c, %t, 0"),
            3 => ptx!(self, "setp.lt.s32 %c, {x}, {y}"),
            _ => ptx!(self, "setp.lo.xor.u32 %c, {x}, {y}, {p}"),
        }
        kind == 0
    }

    /// Names the lanes for which `%c` holds as those of the place inside.
    fn name_lanes(&mut self, from: u32, to: u32) {
        if self.cooperates {
            ptx!(self, "vote.sync.ballot.b32 %m{to}, %c, %m{from}");
        }
    }

    fn branch(&mut self, name: &str, place: Place) {
        let (other, end, outer, depth) = (self.label(), self.label(), place.depth, place.depth + 1);
        let inside = Place { depth, is_uniform: self.condition() && place.is_uniform, ..place };
        self.name_lanes(outer, depth);
        ptx!(self, "@!%c bra L{other}");
        self.body(name, inside);
        ptx!(self, "bra L{end}");
        self.mark(other);
        if self.below(2) == 0 {
            if self.cooperates {
                ptx!(self, "xor.b32 %m{depth}, %m{depth}, %m{outer}");
            }
            self.body(name, inside);
        }
        self.mark(end);
    }

    fn repeat(&mut self, name: &str, place: Place) {
        let (top, next, end, outer, depth) = (self.label(), self.label(), self.label(), place.depth, place.depth + 1);
        let (x, most) = (self.variable("b32"), self.pick(&[1, 3, 7]));
        let count = self.pick(&[x.as_str(), x.as_str(), "%same", "%thread"]).to_owned();
        ptx!(self, "and.b32 %n{depth}, {count}, {most}; mov.b32 %m{depth}, %m{outer}");
        self.mark(top);
        self.body(
            name,
            Place { depth, is_uniform: place.is_uniform && count == "%same", enclosing: Some([next, end]) },
        );
        self.mark(next);
        ptx!(self, "setp.gt.s32 %c, %n{depth}, 0; sub.s32 %n{depth}, %n{depth}, 1");
        self.name_lanes(depth, depth);
        ptx!(self, "@%c bra L{top}");
        self.mark(end);
    }

    fn switch(&mut self, name: &str, place: Place) {
        let (table, end, x) = (self.label(), self.label(), self.variable("b32"));
        let cases @ [a, b, c] = [(); 3].map(|()| self.label());
        ptx!(self, "L{table}: .branchtargets L{a}, L{b}, L{end}, L{c}; and.b32 %t, {x}, 3; brx.idx %t, L{table}");
        for case in cases {
            self.mark(case);
            self.body(name, Place { depth: place.depth + 1, is_uniform: false, ..place });
            if self.below(3) > 0 {
                ptx!(self, "bra L{end}");
            }
        }
        self.mark(end);
    }

    /// A `continue`, a `break` or a return.
    fn leave(&mut self, place: Place) {
        self.condition();
        let x = self.variable("b32");
        match place.enclosing.filter(|_| self.below(4) > 0).map(|labels| self.pick(&labels)) {
            Some(label) => ptx!(self, "@%c bra L{label}"),
            None if place.depth > 0 => ptx!(self, "@%c st.global.b32 [%out+60], {x}; @%c ret"),
            None => ptx!(self, "@%c not.b32 {x}, {x}"),
        }
    }

    /// One form from the table, with its registers copied from and to variables.
    fn arithmetic(&mut self) {
        let list = self.below(self.forms.len() as u64) as usize;
        let index = self.below(self.forms[list].len() as u64) as usize;
        let form = self.forms[list][index].clone();
        self.text += "  {\n";
        for (name, ty) in form.declarations("abcnszdet") {
            ptx!(self, ".reg .{ty} {name}");
        }
        let class = |ty: &str| if ty.starts_with(['u', 's']) { format!("b{}", &ty[1..]) } else { ty.to_owned() };
        for (name, ty) in form.declarations("abcnsz") {
            let ty = class(&ty);
            let source = if self.below(5) == 0 { self.literal(&ty) } else { self.variable(&ty) };
            ptx!(self, "mov.{ty} {name}, {source}");
            match &name[..1] {
                "n" => ptx!(self, "and.{ty} {name}, {name}, -3; or.{ty} {name}, {name}, 4"),
                "s" | "z" => ptx!(self, "and.{ty} {name}, {name}, {}", if name.starts_with('s') { 31 } else { 127 }),
                _ => {}
            }
        }
        ptx!(self, "{}", form.text);
        for (name, ty) in form.declarations("de") {
            let ty = class(&ty);
            let target = self.variable(&ty);
            match ty.as_str() {
                // A byte leaves the rest of its register open.
                _ if name.ends_with('8') => ptx!(self, "and.b16 {target}, {name}, 255"),
                // Mixing keeps earlier results alive.
                "b16" | "b32" | "b64" if self.below(3) > 0 => ptx!(self, "xor.{ty} {target}, {target}, {name}"),
                _ => ptx!(self, "mov.{ty} {target}, {name}"),
            }
        }
        self.text += "  }\n";
    }

    fn literal(&mut self, ty: &str) -> String {
        let (small, shift) = (self.below(40) as i64 - 20, self.below(64));
        let choices = [small, small, 1 << shift, !(-1 << shift), self.bits() as i64 >> shift];
        let value = self.pick(&choices);
        match ty {
            "pred" => (value & 1).to_string(),
            "f32" => format!("0f{:08X}", (value as f32 / 4.0).to_bits()),
            "f64" => format!("0d{:016X}", (value as f64 / 4.0).to_bits()),
            "b16" => (value as u16).to_string(),
            "b32" => (value as i32).to_string(),
            _ => format!("{value:#x}"),
        }
    }

    /// An access to the thread's own memory or to constants, or an atomic whose order does not matter.
    fn access(&mut self) {
        let (x, y, index, w) = (self.variable("b32"), self.variable("b32"), self.variable("b32"), self.variable("b64"));
        let (size, ty, value) = self.pick(&[
            (1, "s8", x.clone()),
            (1, "u8", x.clone()),
            (2, "s16", x.clone()),
            (4, "b32", x.clone()),
            (8, "b64", w.clone()),
            (8, "v2.b32", "{%x2, %x3}".to_owned()),
            (16, "v4.b32", "{%x4, %x1, %x6, %x0}".to_owned()),
        ]);
        ptx!(self, "and.b32 %t, {index}, {}; cvt.u64.u32 %a, %t", 16 - size);
        let space = self.pick(&[".global", ".shared", ".local", ".const", "", "input", "atomic"]);
        match space {
            ".global" => ptx!(self, "add.u64 %a, %a, %out; add.u64 %a, %a, 32"),
            ".shared" => ptx!(self, "add.u32 %t, %t, %slot; cvt.u64.u32 %a, %t"),
            ".local" => ptx!(self, "mov.u64 %b, frame; add.u64 %a, %a, %b"),
            ".const" => ptx!(self, "mov.u64 %b, table; add.u64 %a, %a, %b; ld.const.{ty} {value}, [%a+48]"),
            "input" => {
                ptx!(self, "cvt.s32.s8 %t, {index}; mad.wide.s32 %a, %t, {size}, %in");
                ptx!(self, "ld.global.nc.{ty} {value}, [%a]");
            }
            "atomic" => {
                let (offset, operation) = self.pick(&[(0, "add.u32"), (4, "max.s32"), (8, "xor.b32"), (12, "min.u32")]);
                ptx!(self, "red.global.{operation} [%all+{offset}], {x}; red.global.add.u64 [%all+16], {w}");
            }
            _ => {
                ptx!(self, "cvt.u64.u32 %b, %slot; cvta.shared.u64 %b, %b; setp.lt.s32 %c, {y}, 0");
                ptx!(self, "@%c cvta.local.u64 %b, frame; @%p0 add.u64 %b, %out, 32; @%p0 cvta.global.u64 %b, %b");
                ptx!(self, "add.u64 %a, %a, %b");
            }
        }
        match (matches!(space, ".const" | "input" | "atomic"), self.below(2)) {
            (true, _) => {}
            (_, 0) => ptx!(self, "ld{space}.{ty} {value}, [%a]"),
            _ => ptx!(self, "st{space}.{ty} [%a], {value}"),
        }
    }

    /// An operation of the lanes at `place`, or of the whole block.
    fn together(&mut self, place: Place) {
        let (x, y, p, lanes) = (self.variable("b32"), self.variable("b32"), self.variable("pred"), place.depth);
        let (mode, vote, partner) =
            (self.pick(&["up", "down", "bfly"]), self.pick(&["any", "all", "uni"]), 1 << self.below(5));
        let (kind, is_whole) = (self.below(6), place.is_uniform);
        match kind {
            0 => ptx!(self, "vote.sync.ballot.b32 %t, {p}, %m{lanes}; xor.b32 {x}, {x}, %t"),
            1 if is_whole => ptx!(self, "bar.red.popc.u32 %t, 0, {p}; add.u32 {x}, {x}, %t"),
            1 => ptx!(self, "vote.sync.{vote}.pred {p}, {p}, %m{lanes}"),
            2 | 3 if is_whole => {
                let clamp = if mode == "up" { 0 } else { 31 };
                ptx!(self, "shfl.sync.{mode}.b32 %t|{p}, {y}, {partner}, {clamp}, -1; add.u32 {x}, {x}, %t");
            }
            2 | 3 => ptx!(
                self,
                "bfind.u32 %u, %m{lanes}; shfl.sync.idx.b32 %t, {y}, %u, 31, %m{lanes}; add.u32 {x}, {x}, %t"
            ),
            _ => {
                let meet =
                    if is_whole && kind == 4 { "bar.sync 0".to_owned() } else { format!("bar.warp.sync %m{lanes}") };
                ptx!(
                    self,
                    "bfind.u32 %u, %m{lanes}; and.b32 %t, %thread, 32; or.b32 %u, %u, %t; sub.u32 %u, %u, %thread"
                );
                ptx!(self, "mad.lo.u32 %u, %u, 16, %slot; st.shared.b32 [%slot], {y}; {meet}");
                ptx!(self, "ld.shared.b32 %t, [%u]; {meet}; add.u32 {x}, {x}, %t");
            }
        }
    }
}
