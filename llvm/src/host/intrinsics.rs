//! What each call in a kernel becomes on the host. Arithmetic on floats is in [`floats`].

use std::mem::offset_of;

use super::abi::{Barrier, Collective, PEER_STRIDE, PEERS, Reduction, Request, Uniforms, Wait};
use super::{api::Value, floats, images};

pub enum Lowering {
    /// The host's code generator knows it.
    Native,
    /// It is only a hint.
    Dropped,
    /// A call to this function, which takes the site's number and then the original arguments.
    Library { name: String, definition: String, wait: Option<Wait> },
}

/// A function of the library, written one instruction at a time. Its arguments are `%site`, `%a`, `%b` and so on.
pub struct Body {
    parameters: String,
    text: String,
    count: usize,
    wait: Option<Wait>,
}

impl Body {
    pub fn new(types: &[&str]) -> Self {
        let parameters = types.iter().zip('a'..).map(|(ty, name)| format!(", {ty} %{name}")).collect();
        Self { parameters, text: String::new(), count: 0, wait: None }
    }

    /// Adds an instruction, and returns the name of its result.
    pub fn emit(&mut self, instruction: impl AsRef<str>) -> String {
        self.count += 1;
        self.text += &format!("  %v{} = {}\n", self.count, instruction.as_ref());
        format!("%v{}", self.count)
    }

    pub fn effect(&mut self, call: impl AsRef<str>) {
        self.text += &format!("  call void {}\n", call.as_ref());
    }

    /// Offers the operands, and waits.
    fn wait(&mut self, wait: Wait, operands: &[&str]) {
        for (index, operand) in operands.iter().enumerate() {
            self.effect(format!("@host.offer(i32 {index}, i32 {operand})"));
        }
        self.effect("@host.poll(i32 %site)");
        self.wait = Some(wait);
    }

    fn take(&mut self, result: u32) -> String {
        self.emit(format!("call i32 @host.take(i32 {result})"))
    }

    pub fn ask(&mut self, request: Request, a: &str, b: &str) -> String {
        self.emit(format!("call i64 @host.ask(i32 {}, i32 %site, i64 {a}, i64 {b})", request as u32))
    }

    fn uniform(&mut self, offset: usize) -> String {
        self.emit(format!("call i32 @host.uniform(i64 {offset})"))
    }

    /// Returns `value`, which is empty for `void`.
    pub fn finish(self, ty: &str, value: &str) -> Function {
        let Self { parameters, text, wait, .. } = self;
        Function {
            ty: ty.to_owned(),
            rest: format!("(i32 %site{parameters}) {{\n{text}  ret {ty} {value}\n}}\n"),
            wait,
        }
    }
}

/// A finished [`Body`].
pub struct Function {
    ty: String,
    rest: String,
    wait: Option<Wait>,
}

/// LLVM's own intrinsics that touch no memory, and that every host has.
const NATIVE: [&str; 36] = [
    "abs",
    "smin",
    "smax",
    "umin",
    "umax",
    "scmp",
    "ucmp",
    "ctpop",
    "ctlz",
    "cttz",
    "bitreverse",
    "bswap",
    "fshl",
    "fshr",
    "sadd",
    "uadd",
    "ssub",
    "usub",
    "smul",
    "umul",
    "fptosi",
    "fptoui",
    "fma",
    "sqrt",
    "fabs",
    "copysign",
    "minnum",
    "maxnum",
    "minimum",
    "maximum",
    "minimumnum",
    "maximumnum",
    "trunc",
    "floor",
    "ceil",
    "roundeven",
];

/// `None` means that the instruction is no call, or one that the host cannot run.
pub fn lower(call: Value) -> Option<Lowering> {
    let (name, first) = (call.callee()?, call.arguments().first().and_then(|first| first.constant()));
    let words: Vec<_> = name.split('.').collect();
    let mut suffix = "";
    let function = match words[..] {
        ["llvm", "fma", ty @ ("f16" | "v2f16")] => {
            floats::lower(&["fma", "rn", if ty == "f16" { ty } else { "f16x2" }])?
        }
        ["llvm", name, ..] if NATIVE.contains(&name) => return Some(Lowering::Native),
        ["llvm", "rint" | "round" | "tanh" | "canonicalize" | "ldexp" | "is" | "vector", ..] => {
            return Some(Lowering::Native);
        }
        ["llvm", "assume"]
        | ["llvm", "lifetime", ..]
        | ["llvm", "experimental", "noalias", ..]
        | ["llvm", "nvvm", "nanosleep"] => {
            return Some(Lowering::Dropped);
        }
        ["llvm", "trap"] => ending("@host.trap(i32 %site)"),
        ["llvm", "nvvm", "exit"] => ending("@host.exit()"),
        ["llvm", "nvvm", "read", "ptx", "sreg", ref register @ ..] => special_register(register)?,
        ["llvm", "nvvm", "barrier", "cta", "sync", .., "all"] if first == Some(0) => {
            suffix = ".zero";
            let mut body = Body::new(&["i32"]);
            body.wait(Wait::Block, &[]);
            body.finish("void", "")
        }
        ["llvm", "nvvm", "bar", "warp", "sync"] if first == Some(u32::MAX.into()) => {
            suffix = ".all";
            Function { wait: Some(Wait::WholeWarp), ..collective(&words[2..])? }
        }
        ["llvm", "nvvm", "barrier", "cta", ref form @ ..] => barrier(form),
        ["llvm", "nvvm", "texsurf", "handle", "internal", "p1"] => images::handle(),
        ["recubin", "image", ..] => images::lower(&name, call.arguments().len())?,
        ["llvm", "nvvm", ref rest @ ..] => {
            collective(rest).or_else(|| cluster(rest)).or_else(|| integer(rest)).or_else(|| floats::lower(rest))?
        }
        ["probe", ref rest @ ..] => super::probes::lower(rest)?,
        [name] => system_call(name)?,
        _ => return None,
    };
    let name = format!("host.{name}{suffix}");
    Some(Lowering::Library {
        definition: format!("define {} @{name}{}", function.ty, function.rest),
        name,
        wait: function.wait,
    })
}

/// Whether an instruction is a call that waits for other threads.
pub fn waits(instruction: Value) -> bool {
    matches!(lower(instruction), Some(Lowering::Library { wait: Some(_), .. }))
}

fn ending(call: &str) -> Function {
    Function { ty: "void".into(), rest: format!("(i32 %site) {{\n  call void {call}\n  unreachable\n}}\n"), wait: None }
}

/// The functions that the driver supplies.
fn system_call(name: &str) -> Option<Function> {
    let address = |body: &mut Body, pointer: &str| body.emit(format!("ptrtoint ptr {pointer} to i64"));
    let mut body;
    let (ty, result) = match name {
        "vprintf" => {
            body = Body::new(&["ptr", "ptr"]);
            let [format, arguments] = ["%a", "%b"].map(|pointer| address(&mut body, pointer));
            let answer = body.ask(Request::Print, &format, &arguments);
            let narrow = body.emit(format!("trunc i64 {answer} to i32"));
            ("i32", body.emit(format!("add i32 {narrow}, -1")))
        }
        "malloc" => {
            body = Body::new(&["i64"]);
            let answer = body.ask(Request::Allocate, "%a", "0");
            let start = body.emit(format!("add i64 {answer}, -1"));
            ("ptr", body.emit(format!("inttoptr i64 {start} to ptr")))
        }
        "free" => {
            body = Body::new(&["ptr"]);
            let start = address(&mut body, "%a");
            body.ask(Request::Free, &start, "0");
            ("void", String::new())
        }
        "__assertfail" => {
            body = Body::new(&["ptr", "ptr", "i32", "ptr", "i64"]);
            let ([condition, file], line) =
                (["%a", "%b"].map(|it| address(&mut body, it)), body.emit("zext i32 %c to i64"));
            body.ask(Request::Locate, &file, &line);
            body.ask(Request::Assert, &condition, "0");
            ("void", String::new())
        }
        _ => return None,
    };
    Some(body.finish(ty, &result))
}

fn special_register(register: &[&str]) -> Option<Function> {
    let mut body = Body::new(&[]);
    let axis = ["x", "y", "z"].iter().position(|axis| register.last() == Some(axis));
    let value = match register {
        ["tid", name] => axis.map(|_| body.emit(format!("call i32 @host.{name}()")))?,
        ["ntid", _] => body.emit(format!("call i32 @host.size(i32 {})", axis?)),
        ["ctaid", _] => body.uniform(offset_of!(Uniforms, block_index) + 4 * axis?),
        ["nctaid", _] => body.uniform(offset_of!(Uniforms, grid_size) + 4 * axis?),
        ["dynamic_smem_size"] => body.uniform(offset_of!(Uniforms, dynamic_shared_size)),
        ["smid"] => body.uniform(offset_of!(Uniforms, processor)),
        ["nsmid"] => body.uniform(offset_of!(Uniforms, processors)),
        ["cluster", "ctarank"] => body.uniform(offset_of!(Uniforms, cluster_rank)),
        ["cluster", "nctarank"] => body.uniform(offset_of!(Uniforms, cluster_blocks)),
        ["cluster", "nctaid", _] => body.uniform(offset_of!(Uniforms, cluster_size) + 4 * axis?),
        ["nclusterid", _] => body.uniform(offset_of!(Uniforms, cluster_count) + 4 * axis?),
        ["envreg1"] => body.uniform(offset_of!(Uniforms, grid_barrier)),
        ["envreg2"] => body.uniform(offset_of!(Uniforms, grid_barrier) + 4),
        ["warpsize"] => "32".into(),
        ["laneid"] => body.emit("call i32 @host.lane()"),
        ["warpid"] => {
            let thread = body.emit("call i32 @host.thread()");
            body.emit(format!("lshr i32 {thread}, 5"))
        }
        ["lanemask", relation] => {
            let forms = [("eq", 1, 0), ("ge", -1, 0), ("gt", -2, 0), ("lt", -1, -1), ("le", -2, -1)];
            let (_, shifted, flipped) = forms.into_iter().find(|form| form.0 == *relation)?;
            let lane = body.emit("call i32 @host.lane()");
            let mask = body.emit(format!("shl i32 {shifted}, {lane}"));
            body.emit(format!("xor i32 {mask}, {flipped}"))
        }
        ["clock64" | "globaltimer"] => {
            let time = body.ask(Request::Clock, "0", "0");
            return Some(body.finish("i64", &time));
        }
        _ => return None,
    };
    Some(body.finish("i32", &value))
}

fn barrier(form: &[&str]) -> Function {
    let (is_counted, reduces) = (form.contains(&"count"), form.contains(&"red"));
    let mut body = Body::new(&[&["i32"], &["i32"][..is_counted.into()], &["i1"][..reduces.into()]].concat());
    let predicate = if reduces {
        body.emit(format!("zext i1 {} to i32", if is_counted { "%c" } else { "%b" }))
    } else {
        "0".into()
    };
    let kind = if form.contains(&"arrive") { Barrier::Arrive } else { Barrier::Wait };
    body.wait(Wait::Barrier(kind), &["%a", if is_counted { "%b" } else { "0" }, &predicate]);
    let (ty, result) = match form {
        ["red", "popc", ..] => ("i32", body.take(0)),
        ["red", mode, ..] => ("i1", verdict(&mut body, *mode == "and")),
        _ => ("void", String::new()),
    };
    body.finish(ty, &result)
}

fn cluster(words: &[&str]) -> Option<Function> {
    let mut body = Body::new(if words == ["mapa"] { &["ptr", "i32"] } else { &[] });
    let (ty, result) = match words {
        ["barrier", "cluster", half, ..] => {
            body.wait(Wait::Cluster(if *half == "arrive" { Barrier::Arrive } else { Barrier::Wait }), &[]);
            ("void", String::new())
        }
        ["is_explicit_cluster"] => {
            let flag = body.uniform(offset_of!(Uniforms, has_clusters));
            ("i1", body.emit(format!("icmp ne i32 {flag}, 0")))
        }
        ["mapa"] => {
            let (address, rank) = (body.emit("ptrtoint ptr %a to i64"), body.emit("zext i32 %b to i64"));
            let offset = body.emit(format!("urem i64 {address}, {PEER_STRIDE}"));
            let start = body.emit(format!("mul i64 {rank}, {PEER_STRIDE}"));
            let within = body.emit(format!("add i64 {start}, {offset}"));
            let mapped = body.emit(format!("add i64 {within}, {PEERS}"));
            ("ptr", body.emit(format!("inttoptr i64 {mapped} to ptr")))
        }
        _ => return None,
    };
    Some(body.finish(ty, &result))
}

/// Whether all predicates were true, or any, from results that stand for the true ones and for the false ones.
fn verdict(body: &mut Body, all: bool) -> String {
    let side = body.take(all.into());
    body.emit(format!("icmp {} i32 {side}, 0", if all { "eq" } else { "ne" }))
}

fn collective(words: &[&str]) -> Option<Function> {
    let (mut body, ty, result);
    match words {
        ["bar", "warp", "sync"] => {
            (body, ty, result) = (Body::new(&["i32"]), "void", String::new());
            body.wait(Wait::Warp(Collective::Meet), &["%a"]);
        }
        ["shfl", "sync", mode, form @ ("i32" | "i32p")] => return shuffle(mode, *form == "i32p"),
        ["vote", mode, "sync"] => {
            body = Body::new(&["i32", "i1"]);
            let predicate = body.emit("zext i1 %b to i32");
            body.wait(Wait::Warp(Collective::Vote), &["%a", &predicate]);
            (ty, result) = match *mode {
                "ballot" => ("i32", body.take(0)),
                "uni" => {
                    let (all, any) = (verdict(&mut body, true), verdict(&mut body, false));
                    ("i1", body.emit(format!("icmp eq i1 {all}, {any}")))
                }
                _ => ("i1", verdict(&mut body, *mode == "all")),
            };
        }
        ["match", "any", "sync", width] => {
            body = Body::new(&["i32", width]);
            let [low, high] = if *width == "i32" {
                ["%b".into(), "0".into()]
            } else {
                let upper = body.emit("lshr i64 %b, 32");
                ["%b", &upper].map(|half| body.emit(format!("trunc i64 {half} to i32")))
            };
            body.wait(Wait::Warp(Collective::Match), &["%a", &low, &high]);
            (ty, result) = ("i32", body.take(0));
        }
        ["redux", "sync", operation] => {
            use Reduction::*;
            let names = ["add", "min", "max", "umin", "umax", "and", "or", "xor"];
            let reduction = [Add, Min, Max, UnsignedMin, UnsignedMax, And, Or, Xor]
                [names.iter().position(|name| name == operation)?];
            body = Body::new(&["i32", "i32"]);
            body.wait(Wait::Warp(Collective::Reduce(reduction)), &["%b", "%a"]);
            (ty, result) = ("i32", body.take(0));
        }
        _ => return None,
    }
    Some(body.finish(ty, &result))
}

/// The lane that each reads is worked out as the PTX manual has it for `shfl.sync`.
fn shuffle(mode: &str, with_predicate: bool) -> Option<Function> {
    let mut body = Body::new(&["i32"; 4]);
    let (lane, b) = (body.emit("call i32 @host.lane()"), body.emit("and i32 %c, 31"));
    let upper = body.emit("lshr i32 %d, 8");
    let segment = body.emit(format!("and i32 {upper}, 31"));
    let (least, within) =
        (body.emit(format!("and i32 {lane}, {segment}")), body.emit(format!("xor i32 {segment}, 31")));
    let [clamp, index] = ["%d", &b].map(|bits| body.emit(format!("and i32 {bits}, {within}")));
    let bound = body.emit(format!("or i32 {least}, {clamp}"));
    let wanted = body.emit(match mode {
        "up" => format!("sub i32 {lane}, {b}"),
        "down" => format!("add i32 {lane}, {b}"),
        "bfly" => format!("xor i32 {lane}, {b}"),
        "idx" => format!("or i32 {least}, {index}"),
        _ => return None,
    });
    let in_range = body.emit(format!("icmp {} i32 {wanted}, {bound}", if mode == "up" { "sge" } else { "sle" }));
    let source = body.emit(format!("select i1 {in_range}, i32 {wanted}, i32 {lane}"));
    body.wait(Wait::Warp(Collective::Shuffle), &["%a", "%b", &source]);
    let value = body.take(0);
    if !with_predicate {
        return Some(body.finish("i32", &value));
    }
    let half = body.emit(format!("insertvalue {{ i32, i1 }} poison, i32 {value}, 0"));
    let pair = body.emit(format!("insertvalue {{ i32, i1 }} {half}, i1 {in_range}, 1"));
    Some(body.finish("{ i32, i1 }", &pair))
}

fn integer(words: &[&str]) -> Option<Function> {
    let mut body = Body::new(&["i32"; 3]);
    let result = match words {
        ["prmt"] => {
            let [low, high] = ["%a", "%b"].map(|word| body.emit(format!("zext i32 {word} to i64")));
            let high = body.emit(format!("shl i64 {high}, 32"));
            let bytes = body.emit(format!("or i64 {high}, {low}"));
            (0..4).fold("0".to_owned(), |result, place| {
                let selector = body.emit(format!("lshr i32 %c, {}", 4 * place));
                let [index, spreads] = [7, 8].map(|mask| body.emit(format!("and i32 {selector}, {mask}")));
                let index = body.emit(format!("zext i32 {index} to i64"));
                let distance = body.emit(format!("shl i64 {index}, 3"));
                let moved = body.emit(format!("lshr i64 {bytes}, {distance}"));
                let byte = body.emit(format!("trunc i64 {moved} to i8"));
                let (sign, plain) =
                    (body.emit(format!("ashr i8 {byte}, 7")), body.emit(format!("icmp eq i32 {spreads}, 0")));
                let chosen = body.emit(format!("select i1 {plain}, i8 {byte}, i8 {sign}"));
                let word = body.emit(format!("zext i8 {chosen} to i32"));
                let placed = body.emit(format!("shl i32 {word}, {}", 8 * place));
                body.emit(format!("or i32 {result}, {placed}"))
            })
        }
        ["idp4a", first, second] => (0..4).fold("%c".to_owned(), |sum, place| {
            let [x, y] = [("%a", first), ("%b", second)].map(|(word, sign)| {
                let top = body.emit(format!("shl i32 {word}, {}", 24 - 8 * place));
                body.emit(format!("{} i32 {top}, 24", if *sign == "s" { "ashr" } else { "lshr" }))
            });
            let product = body.emit(format!("mul i32 {x}, {y}"));
            body.emit(format!("add i32 {sum}, {product}"))
        }),
        _ => return None,
    };
    Some(body.finish("i32", &result))
}
