//! Accesses to textures and surfaces: `recubin.image.` and then the PTX opcode. Only a GPU has them, so the bodies trap.

use recubin_ir::{Bounds, ImageOp, Shape};

use super::{Inline, PREFIX};

/// The helper for an operation, and the number of words that it returns.
pub fn name(op: ImageOp, Shape { dimensions, is_layered }: Shape) -> (String, usize) {
    let shape = format!("{}{dimensions}d", if is_layered { "a" } else { "" });
    let raw = |name, bytes: u8, bounds: Bounds| {
        let ty = if bytes > 4 { format!("v{}.b32", bytes / 4) } else { format!("b{}", bytes * 8) };
        format!("{name}.b.{shape}.{ty}.{}", ["trap", "clamp", "zero"][bounds as usize])
    };
    let opcode = match op {
        ImageOp::Sample { exact, has_level } => {
            format!("tex{}.{shape}.v4.u32.{}", if has_level { ".level" } else { "" }, if exact { "s32" } else { "f32" })
        }
        ImageOp::Gather { channel } => {
            format!("tld4.{}.{shape}.v4.u32.f32", ["r", "g", "b", "a"][usize::from(channel)])
        }
        ImageOp::Load { bytes, bounds } => raw("suld", bytes, bounds),
        ImageOp::Store { bytes, bounds } => raw("sust", bytes, bounds),
    };
    let results = Counts::of(&opcode.split('.').collect::<Vec<_>>()).map_or(0, |counts| counts.results);
    (format!("{PREFIX}image.{opcode}"), results)
}

/// How many words there are of each kind. The handle comes between the results and the coordinates.
struct Counts {
    results: usize,
    coordinates: usize,
    /// A level of detail, or what is stored.
    more: usize,
}

impl Counts {
    fn of(words: &[&str]) -> Option<Self> {
        let shapes = [("1d", 1), ("2d", 2), ("a1d", 2), ("3d", 3), ("a2d", 3)];
        let coordinates = shapes.into_iter().find(|(shape, _)| words.contains(shape))?.1;
        let data = [("v2", 2), ("v4", 4)].into_iter().find(|(vector, _)| words.contains(vector)).map_or(1, |it| it.1);
        let (results, more) = if words[0] == "sust" { (0, data) } else { (data, words.contains(&"level").into()) };
        Some(Self { results, coordinates, more })
    }

    fn arguments(&self) -> usize {
        1 + self.coordinates + self.more
    }
}

pub fn inline(words: &[&str]) -> Option<Inline> {
    let counts = Counts::of(words)?;
    let list =
        |numbers: &mut dyn Iterator<Item = usize>| numbers.map(|n| format!("${n}")).collect::<Vec<_>>().join(", ");
    let (handle, rest) = (counts.results, counts.results + 1 + counts.coordinates);
    // Three coordinates are written as four.
    let place = list(&mut (handle + 1..rest).chain((counts.coordinates == 3).then_some(rest - 1)));
    let (results, more) = (list(&mut (0..handle)), list(&mut (rest..rest + counts.more)));
    let operands = match (counts.results, counts.more) {
        (0, _) => format!("[h, {{{place}}}], {{{more}}}"),
        (_, 0) => format!("{{{results}}}, [h, {{{place}}}]"),
        _ => format!("{{{results}}}, [h, {{{place}}}], {more}"),
    };
    let mut constraints = [vec!["=r"; counts.results], vec!["r"; counts.arguments()]].concat();
    constraints.extend(words[0].starts_with("su").then_some("~{memory}"));
    let text = format!("{{ .reg .b64 h; cvt.u64.u32 h, ${handle}; {} {operands}; }}", words.join("."));
    Some(Inline { text, constraints: constraints.join(",") })
}

pub fn definition(name: &str, words: &[&str]) -> Option<String> {
    let counts = Counts::of(words)?;
    let words = |count| vec!["i32"; count].join(", ");
    let result = match counts.results {
        0 => "void".to_owned(),
        1 => words(1),
        count => format!("{{ {} }}", words(count)),
    };
    Some(format!(
        "define linkonce_odr {result} @{name}({}) noinline nounwind memory(inaccessiblemem: readwrite) {{
  call void @llvm.trap()
  unreachable
}}",
        words(counts.arguments())
    ))
}
