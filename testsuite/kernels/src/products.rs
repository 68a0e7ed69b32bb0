//! A kernel for each form of PTX's `mma`. Its reference is its own PTX, in the oracle.

use std::fmt::Write;

use crate::Case;
use crate::case::{input, output};
use crate::edges::{half, mix};

/// Shapes, the types of the result, `a`, `b` and `c`, and the first GPU that has them. A shape with `s` and a selector
/// at its end is sparse.
const FORMS: &[(&str, &str, u32)] = &[
    ("8x4", "row.col f32.f16.f16.f32", 70),
    ("8x4", "col.row f32.f16.f16.f16", 70),
    ("8x4", "row.row f16.f16.f16.f16", 70),
    ("8x4", "col.col f16.f16.f16.f16", 70),
    ("16x8", "row.col f32.f16.f16.f32", 75),
    ("16x8", "row.col f16.f16.f16.f16", 75),
    ("8x16", "row.col s32.s8.u8.s32", 75),
    ("8x32", "row.col.satfinite s32.u4.s4.s32", 75),
    ("8x128", "row.col s32.b1.b1.s32.xor.popc", 75),
    ("16x16 16x16s3 16x32s1", "row.col f32.f16.f16.f32", 80),
    ("16x16 16x32s0", "row.col f16.f16.f16.f16", 80),
    ("16x8 16x16 16x16s2", "row.col f32.bf16.bf16.f32", 80),
    ("16x4 16x8 16x8s3 16x16s1", "row.col f32.tf32.tf32.f32", 80),
    ("16x16 16x32s1", "row.col s32.u8.u8.s32", 80),
    ("16x32 16x64s0", "row.col.satfinite s32.s8.s8.s32", 80),
    ("16x32 16x64 16x64s1 16x128s0", "row.col s32.s4.u4.s32", 80),
    ("8x128 16x128 16x256", "row.col s32.b1.b1.s32.and.popc", 80),
    ("16x256", "row.col s32.b1.b1.s32.xor.popc", 80),
    ("8x4", "row.col f64.f64.f64.f64", 80),
    ("8x4", "row.col f64.f64.f64.f64.rm", 80),
    ("16x32 16x64s0", "row.col f32.e4m3.e5m2.f32", 89),
    ("16x16", "row.col f16.e5m2.e4m3.f16", 89),
    ("16x4 16x8 16x16", "row.col f64.f64.f64.f64", 90),
    ("16x8", "row.col f64.f64.f64.f64.rp", 90),
];

/// One form of `mma`.
pub struct Product {
    /// The instruction without its operands.
    pub opcode: String,
    /// Whether `a` is sparse.
    pub sparse: bool,
    /// A launch of its kernel. The second buffer takes the results, which this does not know.
    pub launch: Case,
    kernel: String,
}

/// The products that `sm` has.
pub fn products(sm: u32) -> Vec<Product> {
    let forms = FORMS.iter().filter(|form| form.2 <= sm);
    let each = forms.flat_map(|&(shapes, rest, _)| shapes.split(' ').map(move |shape| (shape, rest)));
    each.filter_map(|(shape, rest)| Product::new(shape, rest)).collect()
}

/// A module for `sm` with the kernels of `products`.
pub fn module(products: &[Product], sm: u32) -> String {
    let kernels: String = products.iter().map(|product| product.kernel.as_str()).collect();
    format!(".version 8.8\n.target sm_{sm}\n.address_size 64\n{kernels}")
}

fn bits(ty: &str) -> u64 {
    if ty.starts_with('e') { 8 } else { ty.trim_start_matches(char::is_alphabetic).parse().unwrap_or(32) }
}

/// A register of elements of type `ty`. Floats narrower than a double are small integers, so that no sum rounds.
fn register(ty: &str, seed: u64) -> u64 {
    let element = |place: u64| {
        let (noise, small) = (mix(4 * seed + place), (mix(4 * seed + place) % 9) as i32 - 4);
        let (single, half) = (u64::from((small as f32).to_bits()), u64::from(half(small)));
        match ty {
            "f16" => half,
            "e5m2" => half >> 8,
            "e4m3" if small != 0 => half >> 8 & 0x80 | (((half & 0x7fff) >> 7) - 0x40),
            "e4m3" => 0,
            "bf16" => single >> 16,
            "f32" | "tf32" => single,
            "f64" => (noise as i64 as f64 / 1e18).to_bits(),
            // Near the ends of the range, where a sum may wrap or saturate.
            _ => (noise % 2 * 2 + 0x7fff_ffff).wrapping_add((noise >> 8) % 128).wrapping_sub(64),
        }
    };
    if bits(ty) < 32 && !ty.contains(['f', 'e']) {
        return mix(seed);
    }
    (0..32_u64.div_ceil(bits(ty))).map(|place| element(place) << (place * bits(ty))).sum()
}

impl Product {
    fn new(shape: &str, rest: &str) -> Option<Self> {
        let (shape, selector) =
            shape.split_once('s').map_or((shape, None), |(shape, selector)| (shape, Some(selector)));
        let ((rows, depth), (layout, types)) = (shape.split_once('x')?, rest.split_once(' ')?);
        let (sparse, kind) = (selector.is_some(), selector.map_or("", |_| ".sp::ordered_metadata"));
        let opcode = format!("mma{kind}.sync.aligned.m{rows}n8k{depth}.{layout}.{types}");
        let name =
            format!("{}_m{rows}k{depth}_{layout}_{types}", if sparse { "sparse" } else { "dense" }).replace('.', "_");
        let (rows, depth): (u64, u64) = (rows.parse().ok()?, depth.parse().ok()?);
        let lanes = if rows == 8 && types.contains("f16") { 8 } else { 32 };
        let sizes = [rows * 8, (rows * depth) >> u64::from(sparse), depth * 8, rows * 8];

        // Every register has a row of 64-bit words in memory, one for each lane.
        let (mut words, mut results, mut text, mut lists) = (Vec::new(), 0, [String::new(), String::new()], Vec::new());
        for (matrix, (ty, size)) in ["d", "a", "b", "c"].into_iter().zip(types.split('.').zip(sizes)) {
            let (count, width) = (size / lanes / 32_u64.div_ceil(bits(ty)), bits(ty).max(32));
            let class = if matches!(ty, "f32" | "f64") { 'f' } else { 'b' };
            writeln!(text[0], ".reg .{class}{width} %{matrix}<{count}>;").ok()?;
            for index in 0..count {
                if matrix == "d" {
                    writeln!(text[1], "st.global.{class}{width} [%out + {}], %d{index};", 256 * index).ok()?;
                    results += 32;
                } else {
                    writeln!(text[0], "ld.global.{class}{width} %{matrix}{index}, [%in + {}];", 8 * words.len())
                        .ok()?;
                    words.extend((words.len() as u64..).take(32).map(|seed| register(ty, seed)));
                }
            }
            let registers: Vec<_> = (0..count).map(|index| format!("%{matrix}{index}")).collect();
            lists.push(format!("{{{}}}", registers.join(", ")));
        }
        if let Some(selector) = selector {
            writeln!(text[0], "ld.global.b32 %lane, [%in + {}];", 8 * words.len()).ok()?;
            // Each nibble is 4 or 14, the two that every type allows.
            words.extend((0..32).map(|lane| 0x4444_4444 + (mix(lane) & 0x1111_1111) * 10));
            lists.push(format!("%lane, {selector}"));
        }
        let ([loads, stores], operands) = (text, lists.join(", "));
        let kernel = format!(
            ".visible .entry {name}(.param .u64 in, .param .u64 out) {{
.reg .b32 %lane;
.reg .b64 %in, %out;
mov.u32 %lane, %tid.x;
ld.param.u64 %in, [in];
ld.param.u64 %out, [out];
mad.wide.u32 %in, %lane, 8, %in;
mad.wide.u32 %out, %lane, 8, %out;
{loads}{opcode} {operands};
{stores}ret;
}}\n"
        );
        let launch = Case::new(&name, 1, 32, [input(&words), output(vec![0_u64; results])]);
        Some(Self { opcode, sparse, launch, kernel })
    }
}
