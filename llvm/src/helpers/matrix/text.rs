//! Writes a helper without branches as text, one instruction at a time.

use std::collections::HashMap;

use recubin_ir::Type;

use crate::helpers::PREFIX;

/// A function whose parameters are `%p0`, `%p1` and so on.
pub struct Text {
    parameters: String,
    body: String,
    /// The functions that it calls, other than intrinsics, which need no declaration.
    declarations: String,
    /// The name of each instruction's result, so that none is written twice.
    names: HashMap<String, String>,
}

/// LLVM's name for the type of a fragment's values.
pub fn spelled(ty: Type) -> &'static str {
    match ty {
        Type::F16x2 => "<2 x half>",
        Type::F32 => "float",
        Type::F64 => "double",
        _ => "i32",
    }
}

/// The type that holds `count` results of type `ty`.
fn all_of(ty: &str, count: usize) -> String {
    if count < 2 { ty.to_owned() } else { format!("{{ {} }}", vec![ty; count].join(", ")) }
}

impl Text {
    pub fn new(types: &[&str]) -> Self {
        let parameters: Vec<_> = types.iter().enumerate().map(|(index, ty)| format!("{ty} %p{index}")).collect();
        let (body, declarations, names) = Default::default();
        Self { parameters: parameters.join(", "), body, declarations, names }
    }

    /// The name of the result of `instruction`.
    pub fn value(&mut self, instruction: impl Into<String>) -> String {
        let next = format!("%v{}", self.names.len());
        let add = |instruction: &String| {
            self.body += &format!("  {next} = {instruction}\n");
            next
        };
        self.names.entry(instruction.into()).or_insert_with_key(add).clone()
    }

    pub fn effect(&mut self, instruction: &str) {
        self.body += &format!("  {instruction}\n");
    }

    /// The results of a call that all lanes make together, on arguments that start with their types.
    pub fn call(&mut self, callee: &str, args: &[String], ty: &str, count: usize) -> Vec<String> {
        let whole = all_of(ty, count);
        if callee.starts_with(PREFIX) && !self.declarations.contains(callee) {
            let types: Vec<_> = args.iter().filter_map(|arg| Some(arg.rsplit_once(' ')?.0)).collect();
            self.declarations += &format!("declare {whole} @{callee}({})\n", types.join(", "));
        }
        let results = self.value(format!("call {whole} @{callee}({}) convergent", args.join(", ")));
        let part = |index| format!("extractvalue {whole} {results}, {index}");
        if count == 1 { vec![results] } else { (0..count).map(|index| self.value(part(index))).collect() }
    }

    pub fn lane(&mut self) -> String {
        self.value("call i32 @llvm.nvvm.read.ptx.sreg.laneid()")
    }

    /// The word `word` of the lane `source`.
    pub fn shuffle(&mut self, word: &str, source: &str) -> String {
        self.value(format!("call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 {word}, i32 {source}, i32 31)"))
    }

    /// As [`Self::shuffle`], for an `i64`.
    pub fn shuffle_pair(&mut self, pair: &str, source: &str) -> String {
        let upper = self.value(format!("lshr i64 {pair}, 32"));
        let [low, high] = [pair, &upper].map(|half| {
            let word = self.value(format!("trunc i64 {half} to i32"));
            let fetched = self.shuffle(&word, source);
            self.value(format!("zext i32 {fetched} to i64"))
        });
        let high = self.value(format!("shl i64 {high}, 32"));
        self.value(format!("or i64 {high}, {low}"))
    }

    /// Orders the accesses of all lanes before it with those after it.
    pub fn meet(&mut self) {
        self.effect("call void @llvm.nvvm.bar.warp.sync(i32 -1)");
    }

    /// The helper `name`, which returns `results`, each a `ty`.
    pub fn finish(mut self, name: &str, ty: &str, results: &[String]) -> String {
        let whole = all_of(ty, results.len());
        let mut insert =
            |so_far, (index, result)| self.value(format!("insertvalue {whole} {so_far}, {ty} {result}, {index}"));
        let result = match results {
            [] | [_] => results.concat(),
            _ => results.iter().enumerate().fold("poison".to_owned(), &mut insert),
        };
        let Self { parameters, body, declarations, .. } = self;
        format!(
            "{declarations}define linkonce_odr {whole} @{name}({parameters}) #1 {{\n{body}  ret {whole} {result}\n}}"
        )
    }
}
