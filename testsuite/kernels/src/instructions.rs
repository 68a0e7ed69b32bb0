//! Kernels of one PTX instruction each, from the table in `instructions.txt`.
//!
//! They have no known answers of their own: a port must agree with the PTX that it was compiled from.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::ops::RangeInclusive;

use crate::case::{input, output};
use crate::{Case, Element, edges};

const TABLE: &str = include_str!("../instructions.txt");

/// The first letters of the names of registers, as the table explains them.
const ROLES: &str = "abcnrmszxdet";

/// The most threads in a launch. Up to it, they cover every combination of the inputs' edge values.
const MAX_THREADS: usize = 2048;

/// The instructions under one heading of the table.
#[derive(Clone, Debug)]
pub struct Group {
    /// The heading.
    pub name: &'static str,
    /// Every combination that its lines stand for.
    pub forms: Vec<Form>,
}

/// An instruction with all its modifiers chosen.
#[derive(Clone, Debug)]
pub struct Form {
    /// The name of its kernel.
    pub kernel: String,
    /// Its PTX.
    pub text: String,
    /// The generations for which it is tested.
    pub generations: RangeInclusive<u32>,
    pub(crate) is_approximate: bool,
    /// Where each input comes from; from the thread's row, if this is too short.
    sources: Vec<Source>,
}

/// Machine code has other forms for operands that are the same in all threads.
#[derive(Clone, Copy, Debug)]
enum Source {
    Row,
    Literal(u64),
    Bank(u64),
}

/// The whole table.
pub fn groups() -> Vec<Group> {
    let mut groups = Vec::<Group>::new();
    for line in TABLE.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        if let Some(name) = line.strip_prefix('[').and_then(|line| line.strip_suffix(']')) {
            groups.push(Group { name, forms: Vec::new() });
            continue;
        }
        let needs = line.strip_prefix("sm_").and_then(|line| line.split_once(": "));
        let (range, line) = needs.unwrap_or(("35", line));
        let (first, last) = range.split_once('-').unwrap_or((range, "999"));
        let [first, last] = [first, last].map(|sm| sm.parse().expect("a generation"));
        let forms = &mut groups.last_mut().expect("the table starts with a heading").forms;
        for text in expand(line.trim_start_matches("~ ")) {
            let mnemonic = text.split(' ').next().unwrap_or_default().replace('.', "_");
            let kernel = format!("{mnemonic}_{}", forms.len());
            let is_approximate = line.starts_with('~');
            forms.push(Form { kernel, generations: first..=last, is_approximate, ..Form::exact(&text) });
        }
    }
    groups
}

/// Makes every choice in the first list that is innermost, then in the rest.
fn expand(line: &str) -> Vec<String> {
    let Some((head, after)) = line.split_once('}') else { return vec![line.to_owned()] };
    let (before, list) = head.rsplit_once('{').expect("braces come in pairs");
    let (name, choices) = list.split_once('=').unwrap_or(("", list));
    let chosen = |choice| expand(&format!("{before}{choice}{}", after.replace(&format!("{{{name}}}"), choice)));
    choices.split(',').flat_map(chosen).collect()
}

impl Group {
    /// The forms that a generation has.
    pub fn forms(&self, sm: u32) -> impl Iterator<Item = &Form> {
        self.forms.iter().filter(move |form| form.generations.contains(&sm))
    }

    /// The same forms, with some inputs as literals or in constant memory.
    pub fn with_constants(mut self, seed: u64) -> Self {
        for (index, form) in (0..).zip(&mut self.forms) {
            let mut state = seed << 32 | index;
            let mut below = |limit: usize| {
                state = edges::mix(state);
                (state >> 32) as usize % limit
            };
            let inputs = form.inputs();
            // ptxas would work out an instruction of nothing but literals by itself.
            let unknown = below(inputs.len().max(1));
            let source = |(slot, register): (usize, Register<'_>)| {
                let values = register.values();
                let mut value = values[below(values.len())];
                if register.lanes().len() == 2 && below(2) == 0 {
                    value = (value & 0xffff) * 0x1_0001;
                }
                match below(3) {
                    _ if register.kind == "pred" => Source::Row,
                    0 => Source::Bank(value),
                    _ if slot == unknown => Source::Row,
                    _ => Source::Literal(value),
                }
            };
            form.sources = inputs.into_iter().enumerate().map(source).collect();
        }
        self
    }

    /// A PTX module with a kernel for each of [`Group::forms`].
    pub fn ptx(&self, sm: u32) -> String {
        let version = if sm < 89 { "7.8" } else { "8.8" };
        let header = format!(".version {version}\n.target sm_{sm}\n.address_size 64\n");
        self.forms(sm).fold(header, |module, form| module + &form.ptx())
    }
}

/// A register such as `a_f32`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Register<'a> {
    role: &'a str,
    kind: &'a str,
}

impl Register<'_> {
    fn element(self) -> Element {
        match self.kind {
            "f16" | "f16x2" => Element::F16,
            "bf16" | "bf16x2" => Element::Bf16,
            "f32" => Element::F32,
            "f64" => Element::F64,
            "pred" => Element::Integer(1),
            integer => Element::Integer(integer[1..].parse::<usize>().expect("a type's width") / 8),
        }
    }

    /// How far each element is shifted in the register.
    fn lanes(self) -> &'static [usize] {
        if self.kind.ends_with("x2") { &[0, 16] } else { &[0] }
    }

    fn bits(self) -> usize {
        8 * self.element().size() * self.lanes().len()
    }

    fn values(self) -> Vec<u64> {
        if let Some(kind) = self.kind.strip_suffix("x2") {
            let lanes = Self { kind, ..self }.values();
            return lanes
                .iter()
                .enumerate()
                .map(|(index, lane)| lanes[(index * 7 + 3) % lanes.len()] << 16 | lane)
                .collect();
        }
        let bits = 8 * self.element().size() as u32;
        let moderate = [0.001, 0.3, 0.5, 1.0, 1.7, 2.0, 3.1];
        let mut values = match (self.role, self.kind) {
            ("s" | "z", _) => vec![0, 1, 5, 8, 15, 16, 17, 24, 31, 32, 33, 63, 64, 65, 255],
            ("m", "f32") => moderate.map(|x| (x as f32).to_bits().into()).to_vec(),
            ("m", _) => moderate.map(f64::to_bits).to_vec(),
            ("x", "b16") => (0..256).map(|byte| byte << 8 | byte ^ 0xa5).collect(),
            ("x", _) => (0..2048).map(|step| (0x3500_0000 + step % 1024 * 0x4_c000) | (step / 1024) << 31).collect(),
            (_, "bf16") => edges::brain_floats(),
            (_, "pred") => vec![0, 1],
            (_, "f16") => edges::halves(),
            (_, "f32") => edges::singles().into_iter().map(|x| x.to_bits().into()).collect(),
            (_, "f64") => edges::doubles().into_iter().map(f64::to_bits).collect(),
            _ => edges::integers(bits),
        };
        match self.role {
            "n" => values.retain(|&x| x != 0 && x != u64::MAX >> (64 - bits)),
            "r" => values.retain(|&x| !self.element().same(x, u64::MAX)),
            _ => {}
        }
        values
    }
}

impl Form {
    /// A form that is not in the table.
    pub(crate) fn exact(text: &str) -> Self {
        Self {
            kernel: String::new(),
            text: text.to_owned(),
            generations: 0..=0,
            is_approximate: false,
            sources: Vec::new(),
        }
    }

    pub(crate) fn has_roles_among(&self, roles: &str) -> bool {
        self.registers(roles).len() == self.registers(ROLES).len()
    }

    /// The name and the PTX type of each register that has one of `roles`.
    pub(crate) fn declarations(&self, roles: &str) -> Vec<(String, String)> {
        let declare = |register @ Register { role, kind }: Register| {
            // There are no 8-bit registers to speak of.
            let is_plain = !matches!(kind, "u8" | "s8") && !kind.contains("f16");
            (format!("{role}_{kind}"), if is_plain { kind.to_owned() } else { format!("b{}", register.bits().max(16)) })
        };
        self.registers(roles).into_iter().map(declare).collect()
    }

    fn registers(&self, roles: &str) -> Vec<Register<'_>> {
        let words = self.text.split([' ', ',', ';', '|', '!', '.']).filter_map(|word| word.split_once('_'));
        let registers = words.filter(|(role, _)| roles.contains(role)).map(|(role, kind)| Register { role, kind });
        registers.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn inputs(&self) -> Vec<Register<'_>> {
        self.registers("abcnrmszx")
    }

    fn results(&self) -> Vec<Register<'_>> {
        self.registers("de")
    }

    /// Each thread has a row of 8-byte slots for its inputs, and one for its results.
    fn ptx(&self) -> String {
        let (inputs, results) = (self.inputs(), self.results());
        let (kernel, mut ptx) = (&self.kernel, String::new());
        for (slot, source) in self.sources.iter().enumerate() {
            if let Source::Bank(value) = source {
                ptx += &format!("\n.const .b64 {kernel}_{slot} = {value:#x};");
            }
        }
        ptx += &format!("\n.visible .entry {kernel}(.param .u64 inputs, .param .u64 results) {{\n");
        let mut line = |text: String| writeln!(ptx, "  {text};").expect("a string takes any text");
        line(".reg .u32 block, thread, flag; .reg .u64 from, to".into());
        self.declarations(ROLES).into_iter().for_each(|(name, ty)| line(format!(".reg .{ty} {name}")));
        line("mov.u32 block, %ctaid.x; mov.u32 thread, %tid.x; mad.lo.u32 thread, block, 64, thread".into());
        for (pointer, parameter, slots) in [("from", "inputs", inputs.len()), ("to", "results", results.len())] {
            line(format!("ld.param.u64 {pointer}, [{parameter}]; cvta.to.global.u64 {pointer}, {pointer}"));
            line(format!("mad.wide.u32 {pointer}, thread, {}, {pointer}", 8 * slots));
        }
        for (slot, register @ Register { role, kind }) in inputs.into_iter().enumerate() {
            let bits = register.bits();
            line(match self.sources.get(slot).unwrap_or(&Source::Row) {
                _ if kind == "pred" => {
                    format!("ld.global.u32 flag, [from+{}]; setp.ne.u32 {role}_pred, flag, 0", 8 * slot)
                }
                Source::Row => format!("ld.global.b{bits} {role}_{kind}, [from+{}]", 8 * slot),
                Source::Literal(value) => format!("mov.b{} {role}_{kind}, {value:#x}", bits.max(16)),
                Source::Bank(_) => format!("ld.const.b{bits} {role}_{kind}, [{kernel}_{slot}]"),
            });
        }
        line(self.text.clone());
        for (slot, register @ Register { role, kind }) in results.into_iter().enumerate() {
            line(match kind {
                "pred" => format!("selp.u32 flag, 1, 0, {role}_pred; st.global.u8 [to+{}], flag", 8 * slot),
                _ => format!("st.global.b{} [to+{}], {role}_{kind}", register.bits(), 8 * slot),
            });
        }
        ptx + "  ret;\n}\n"
    }

    /// The inputs of each thread. The combinations that do not fit in the launch are sampled.
    fn rows(&self) -> Vec<Vec<u64>> {
        let values: Vec<_> = self.inputs().into_iter().map(Register::values).collect();
        let combinations: usize = values.iter().map(Vec::len).product();
        let row = |thread: usize| {
            let mut rest = if combinations > MAX_THREADS { edges::mix(thread as u64) as usize } else { thread };
            let mut pick = |values: &Vec<u64>| {
                let value = values[rest % values.len()];
                rest /= values.len();
                value
            };
            values.iter().map(&mut pick).collect()
        };
        (0..combinations.min(MAX_THREADS).next_multiple_of(64)).map(row).collect()
    }

    /// The launch. What it expects of its second buffer means nothing; use [`Form::compare`].
    pub fn launch(&self) -> Case {
        let rows = self.rows();
        let results = output(vec![0_u64; rows.len() * self.results().len()]);
        Case::new(&self.kernel, rows.len() as u32 / 64, 64, [input(&rows.concat()), results])
    }

    /// Compares what two runs of [`Form::launch`] left in its second buffer, and names the first difference.
    pub fn compare(&self, expected: &[u8], found: &[u8]) -> Result<(), String> {
        let (results, slots) = (self.results(), Element::Integer(8));
        for (index, (expected, found)) in slots.read(expected).zip(slots.read(found)).enumerate() {
            let register = results[index % results.len()];
            let element = register.element();
            let agrees = |shift: &usize| {
                let [x, y] = [expected, found].map(|bits| bits >> shift & u64::MAX >> (64 - 8 * element.size()));
                element.same(x, y) || self.is_approximate && are_close(element, x, y)
            };
            if !register.lanes().iter().all(agrees) {
                let (Register { role, kind }, inputs) = (register, &self.rows()[index / results.len()]);
                let fixed = |slot| {
                    if let Some(Source::Literal(it) | Source::Bank(it)) = self.sources.get(slot) {
                        Some(it)
                    } else {
                        None
                    }
                };
                let inputs = Vec::from_iter(inputs.iter().enumerate().map(|(slot, own)| fixed(slot).unwrap_or(own)));
                return Err(format!("of {inputs:x?}, {role}_{kind} should be {expected:#x}, not {found:#x}"));
            }
        }
        Ok(())
    }
}

/// Within the loosest bound that PTX gives an approximate instruction in the range that we test: 2^-19, relative for
/// most and absolute for logarithms and sines near zero. Only the latter have results between 2^-30 and 1 that need it.
/// Sixteen bits may be one step apart.
fn are_close(element: Element, a: u64, b: u64) -> bool {
    if element.size() == 2 {
        return a.abs_diff(b) == 1;
    }
    let [a, b] =
        [a, b].map(|x| if element == Element::F32 { f32::from_bits(x as u32).into() } else { f64::from_bits(x) });
    let scale = if (2_f64.powi(-30)..1.0).contains(&a.abs()) { 1.0 } else { a.abs() };
    a.is_finite() && (a - b).abs() <= scale * 2_f64.powi(-19) + f64::from(f32::from_bits(2))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_to_every_combination() {
        assert_eq!(expand("{a,b}{,.c}"), ["a", "a.c", "b", "b.c"]);
        assert_eq!(expand("f.{T=x,y} {d_{T},1}"), ["f.x d_x", "f.x 1", "f.y d_y", "f.y 1"]);
    }

    #[test]
    fn a_comparison_names_the_inputs_of_a_difference() {
        let form = Form::exact("not.b16 d_u16, a_u16");
        let (mut found, expected) = ([0; 16], [0; 16]);
        found[2] = 1;
        assert_eq!(form.compare(&expected, &found), Ok(()));
        found[9] = 1;
        assert_eq!(form.compare(&expected, &found), Err("of [1], d_u16 should be 0x0, not 0x100".into()));
    }
}
