//! Products of matrices for a target that lacks them: as smaller products where there are any, and else by shuffles.

use recubin_ir::{Element, Form, MatrixOp, Product, Rounding};

use super::text::{Text, spelled};
use super::{Operation, layout};
use crate::helpers::Inline;

/// The names of the values of `a`, `b` and `c`.
type Fragments<'a> = [&'a [String]; 3];

fn is_eight_bit_float(element: Element) -> bool {
    matches!(element, Element::E4M3 | Element::E5M2)
}

fn direction(form: Form) -> Option<&'static str> {
    match form {
        Form::Rounded(Rounding::Zero) => Some("rz"),
        Form::Rounded(Rounding::Down) => Some("rm"),
        Form::Rounded(Rounding::Up) => Some("rp"),
        _ => None,
    }
}

/// What follows `llvm.nvvm.` in the name of the intrinsic. It spells only the types that tell products apart.
pub fn name(product: Product) -> String {
    let Product { rows, depth, a, b, c, d, sparse, form } = product;
    let (kind, option) = match form {
        _ if sparse => ("sp.", if form == Form::Saturating { ".satfinite" } else { "" }),
        Form::Saturating => ("", ".satfinite"),
        Form::Xor => ("xor.popc.", ""),
        _ => (if a == Element::B1 { "and.popc." } else { "" }, ""),
    };
    let by_rows = if let Form::Quads { a_by_rows, b_by_rows } = form { [a_by_rows, b_by_rows] } else { [true, false] };
    let order = by_rows.map(|by_rows| if by_rows { "row" } else { "col" }).join(".");
    let types: &[Element] = match a {
        Element::F16 => &[d, c],
        _ if is_eight_bit_float(a) => &[d, a, b, c],
        _ if a != b => &[a, b],
        _ => &[a],
    };
    let types = types.iter().map(|element| format!("{element:?}").to_lowercase());
    let ending: Vec<_> = types.chain(direction(form).map(str::to_owned)).collect();
    format!("mma.{kind}m{rows}n8k{depth}.{order}{option}.{}", ending.join("."))
}

pub fn introduced(product: Product) -> u32 {
    match (product.a, product.rows, product.depth) {
        (Element::F16, 8, _) => 70,
        (Element::F16, _, 8) => 75,
        (Element::F64, 16, _) => 90,
        (Element::B1, ..) if product.form != Form::Xor => 80,
        (_, 8, _) if product.d == Element::S32 => 75,
        // Ada has some, but they need a later PTX than we otherwise ask of its driver. Hopper has none.
        (a, ..) if is_eight_bit_float(a) => 120,
        _ => 80,
    }
}

/// Whether it takes shuffles on `sm`, or one of the subroutines that ptxas has for what later GPUs dropped.
pub fn is_slow(product: Product, sm: u32) -> bool {
    let dropped = match (product.a, product.form) {
        (_, Form::Quads { .. }) => 80,
        (Element::S4 | Element::U4, _) | (_, Form::Xor) => 90,
        (Element::B1, _) => 100,
        _ => u32::MAX,
    };
    sm >= dropped || sm < introduced(product) && Step::of(product).is_none_or(|step| is_slow(step.part(product), sm))
}

/// LLVM's products round only to nearest, and it does not know that Turing has one of bits.
pub fn ptx(product: Product) -> Option<Inline> {
    let (Product { rows, depth, form, .. }, [a, b, c, d]) = (product, product.sizes());
    let (ending, register) = match (form, rows) {
        (Form::Xor, 8) => ("s32.b1.b1.s32.xor.popc".to_owned(), 'r'),
        _ => (format!("f64.f64.f64.f64.{}", direction(form)?), 'd'),
    };
    let mut numbers = 0..;
    let lists = [d, a, b, c].map(|size| numbers.by_ref().take(size).map(|it| format!("${it}")).collect::<Vec<_>>());
    let operands = lists.map(|list| list.join(", ")).join("}, {");
    let (results, sources) = (format!("={register},").repeat(d), format!("{register},").repeat(a + b + c));
    Some(Inline {
        text: format!("mma.sync.aligned.m{rows}n8k{depth}.row.col.{ending} {{{operands}}};"),
        constraints: format!("{results}{sources}~{{memory}}"),
    })
}

/// A way to make a product of simpler ones, in which every lane keeps its own values.
#[derive(Clone, Copy)]
enum Step {
    /// The sum that wraps cannot overflow from zero, and `c` is then added with saturation.
    Wrap,
    /// Half precision holds every float of eight bits.
    Widen,
    HalveDepth,
    HalveRows,
}

impl Step {
    fn of(product: Product) -> Option<Self> {
        match product {
            Product { sparse: true, .. } => None,
            Product { form: Form::Saturating, .. } => Some(Self::Wrap),
            Product { a, .. } if is_eight_bit_float(a) => Some(Self::Widen),
            _ => [Self::HalveDepth, Self::HalveRows].into_iter().find(|step| step.part(product).exists()),
        }
    }

    fn part(self, product: Product) -> Product {
        match self {
            Self::Wrap => Product { form: Form::Plain, ..product },
            Self::Widen => Product { a: Element::F16, b: Element::F16, depth: 16, ..product },
            Self::HalveDepth => Product { depth: product.depth / 2, ..product },
            Self::HalveRows => Product { rows: product.rows / 2, ..product },
        }
    }

    fn apply(self, text: &mut Text, product: Product, [a, b, c]: Fragments<'_>) -> Vec<String> {
        let part = self.part(product);
        match self {
            Self::Wrap => {
                let sums = call(text, part, [a, b, &vec!["0".to_owned(); c.len()]]);
                let add = |(sum, c)| text.value(format!("call i32 @llvm.sadd.sat.i32(i32 {sum}, i32 {c})"));
                sums.iter().zip(c).map(add).collect()
            }
            // Both factors get the same new order of the depth, which a sum does not see.
            Self::Widen => a.chunks(2).zip(b).fold(c.to_vec(), |sums, (a, b)| {
                let (upper, lower) = (widen(text, product.a, &a[0]), widen(text, product.a, &a[1]));
                let a: Vec<_> = upper.into_iter().zip(lower).flat_map(<[String; 2]>::from).collect();
                let b = widen(text, product.b, b);
                call(text, part, [&a, &b, &sums])
            }),
            Self::HalveDepth => {
                let halves = a.chunks(a.len() / 2).zip(b.chunks(b.len() / 2));
                halves.fold(c.to_vec(), |sums, (a, b)| call(text, part, [a, b, &sums]))
            }
            Self::HalveRows => a.chunks(1).zip(c.chunks(2)).flat_map(|(a, c)| call(text, part, [a, b, c])).collect(),
        }
    }
}

fn parameter_types(product: Product) -> Vec<&'static str> {
    let fragments = [product.a, product.b, product.c].into_iter().zip(product.sizes());
    fragments.flat_map(|(element, size)| std::iter::repeat_n(spelled(element.holder()), size)).collect()
}

fn call(text: &mut Text, product: Product, fragments: Fragments<'_>) -> Vec<String> {
    let typed = parameter_types(product).into_iter().zip(fragments.concat());
    let args: Vec<_> = typed.map(|(ty, value)| format!("{ty} {value}")).collect();
    let callee = Operation::Matrix(MatrixOp::Multiply(product)).name();
    text.call(&callee, &args, spelled(product.d.holder()), product.sizes()[3])
}

/// The even and the odd bytes of `word`, as pairs of halves.
fn widen(text: &mut Text, element: Element, word: &str) -> [String; 2] {
    [8, 0].map(|distance| {
        let moved = text.value(format!("shl i32 {word}, {distance}"));
        let mut bits = text.value(format!("and i32 {moved}, u0xff00ff00"));
        if element == Element::E4M3 {
            // The exponent has one bit less. Only the magnitude of all ones, a NaN, carries into the sign.
            let [sign, size] = ["80008000", "7f007f00"].map(|mask| text.value(format!("and i32 {bits}, u0x{mask}")));
            let next = text.value(format!("add i32 {size}, u0x01000100"));
            let carry = text.value(format!("and i32 {next}, u0x80008000"));
            let unsigned = text.value(format!("or i32 {size}, {carry}"));
            let lowered = text.value(format!("lshr i32 {unsigned}, 1"));
            bits = text.value(format!("or i32 {lowered}, {sign}"));
        }
        let halves = text.value(format!("bitcast i32 {bits} to <2 x half>"));
        let scaled = || text.value(format!("fmul <2 x half> {halves}, splat (half 256.0)"));
        (element == Element::E4M3).then(scaled).unwrap_or(halves)
    })
}

pub fn definition(name: &str, product: Product) -> String {
    let (types, [a, b, ..]) = (parameter_types(product), product.sizes());
    let (mut text, values): (_, Vec<_>) = (Text::new(&types), (0..types.len()).map(|it| format!("%p{it}")).collect());
    let fragments = [&values[..a], &values[a..a + b], &values[a + b..]];
    let results = match Step::of(product) {
        Some(step) => step.apply(&mut text, product, fragments),
        None => by_shuffles(&mut text, product, fragments),
    };
    text.finish(name, spelled(product.d.holder()), &results)
}

/// Each lane fetches the rows and columns that it needs, and adds their products to `c` in order of depth.
fn by_shuffles(text: &mut Text, product: Product, [a, b, c]: Fragments<'_>) -> Vec<String> {
    let [in_a, in_b, in_c, in_d] = layout::of(product);
    let stride = if product.d == Element::S32 { product.a.per_value() } else { 1 };
    let element = |place| {
        let [row, column] = in_d.coordinates(place);
        let start = in_c.fetch(text, c, [&row, &column]);
        let start = number(text, product.c, &start);
        (0..product.depth.into()).step_by(stride as usize).fold(start, |sum, depth| {
            let depth = layout::fixed(depth);
            let factors = [in_a.fetch(text, a, [&row, &depth]), in_b.fetch(text, b, [&depth, &column])];
            multiply_add(text, product, factors, &sum)
        })
    };
    let sums: Vec<_> = (0..product.sizes()[3] as u32 * product.d.per_value()).map(element).collect();
    if product.d != Element::F16 {
        return sums;
    }
    let pair = |sums: &[String]| {
        (0..2).fold("poison".to_owned(), |pair, index| {
            let half = text.value(format!("fptrunc float {} to half", sums[index]));
            text.value(format!("insertelement <2 x half> {pair}, half {half}, i32 {index}"))
        })
    };
    sums.chunks(2).map(pair).collect()
}

/// The float in the low `bits`, in at least single precision. Integers stay as they are.
fn number(text: &mut Text, element: Element, bits: &str) -> String {
    let single = match element {
        Element::F64 => return text.value(format!("bitcast i64 {bits} to double")),
        Element::F16 => {
            let low = text.value(format!("trunc i32 {bits} to i16"));
            let half = text.value(format!("bitcast i16 {low} to half"));
            return text.value(format!("fpext half {half} to float"));
        }
        Element::BF16 => text.value(format!("shl i32 {bits}, 16")),
        Element::TF32 => text.value(format!("and i32 {bits}, u0xffffe000")),
        Element::F32 => bits.to_owned(),
        _ => return bits.to_owned(),
    };
    text.value(format!("bitcast i32 {single} to float"))
}

/// `sum` plus the product of two floats, or those of two words of integers.
fn multiply_add(text: &mut Text, product: Product, [x, y]: [String; 2], sum: &str) -> String {
    let (x, y) = (number(text, product.a, &x), number(text, product.b, &y));
    let is_signed = |element| matches!(element, Element::S4 | Element::S8);
    match product.a {
        Element::B1 => {
            let bits = text.value(format!("{} i32 {x}, {y}", if product.form == Form::Xor { "xor" } else { "and" }));
            let count = text.value(format!("call i32 @llvm.ctpop.i32(i32 {bits})"));
            text.value(format!("add i32 {sum}, {count}"))
        }
        Element::S8 | Element::U8 => {
            let signs = [product.a, product.b].map(|element| if is_signed(element) { "s" } else { "u" }).join(".");
            text.value(format!("call i32 @llvm.nvvm.idp4a.{signs}(i32 {x}, i32 {y}, i32 {sum})"))
        }
        Element::S4 | Element::U4 => (0..32).step_by(4).fold(sum.to_owned(), |sum, above| {
            let [x, y] = [(&x, product.a), (&y, product.b)].map(|(word, element)| {
                let top = text.value(format!("shl i32 {word}, {above}"));
                text.value(format!("{} i32 {top}, 28", if is_signed(element) { "ashr" } else { "lshr" }))
            });
            let term = text.value(format!("mul i32 {x}, {y}"));
            text.value(format!("add i32 {sum}, {term}"))
        }),
        Element::F64 => {
            let callee = direction(product.form).map_or("fma.f64".to_owned(), |it| format!("nvvm.fma.{it}.d"));
            text.value(format!("call double @llvm.{callee}(double {x}, double {y}, double {sum})"))
        }
        _ => text.value(format!("call float @llvm.fma.f32(float {x}, float {y}, float {sum})")),
    }
}
