//! `ldmatrix`, `stmatrix`, `movmatrix` and `cp.async` for a target that lacks them.
//!
//! Of a tile, lane `l` holds word `l % 4` of row `l / 4`.

use recubin_ir::{MatrixOp, Tiles};

use super::Operation;
use super::text::Text;

const SHARED: &str = "ptr addrspace(3)";

/// Where the running lane's word of `tile` lies, given each lane's row in `%p0`.
fn place(text: &mut Text, tile: u8) -> String {
    let (lane, own) = (text.lane(), text.value(format!("ptrtoint {SHARED} %p0 to i64")));
    let (row, word) = (text.value(format!("lshr i32 {lane}, 2")), text.value(format!("and i32 {lane}, 3")));
    let source = text.value(format!("or i32 {row}, {}", 8 * tile));
    let address = text.shuffle_pair(&own, &source);
    let start = text.value(format!("inttoptr i64 {address} to {SHARED}"));
    text.value(format!("getelementptr i32, {SHARED} {start}, i32 {word}"))
}

fn oriented(text: &mut Text, tiles: Tiles, word: String) -> String {
    let transpose = Operation::Matrix(MatrixOp::Transpose).name();
    if tiles.transposed { text.call(&transpose, &[format!("i32 {word}")], "i32", 1).concat() } else { word }
}

/// The hardware accesses all rows at one moment, between what every lane did before and what it does next.
fn at_once<T>(text: &mut Text, tiles: Tiles, mut access: impl FnMut(&mut Text, u8, &str) -> T) -> Vec<T> {
    let places: Vec<_> = (0..tiles.count).map(|tile| place(text, tile)).collect();
    text.meet();
    let results = (0..).zip(&places).map(|(tile, place)| access(text, tile, place)).collect();
    text.meet();
    results
}

pub fn load(name: &str, tiles: Tiles) -> String {
    let mut text = Text::new(&[SHARED]);
    let words = at_once(&mut text, tiles, |text, _, place| text.value(format!("load i32, {SHARED} {place}")));
    let words: Vec<_> = words.into_iter().map(|word| oriented(&mut text, tiles, word)).collect();
    text.finish(name, "i32", &words)
}

pub fn store(name: &str, tiles: Tiles) -> String {
    let mut text = Text::new(&[SHARED, "i32", "i32", "i32", "i32"][..=tiles.count.into()]);
    at_once(&mut text, tiles, |text, tile, place| {
        let word = oriented(text, tiles, format!("%p{}", tile + 1));
        text.effect(&format!("store i32 {word}, {SHARED} {place}"));
    });
    text.finish(name, "void", &[])
}

/// Lane `l` wants column `l / 4` of rows `2 * (l % 4)` and the next.
pub fn transpose(name: &str) -> String {
    format!(
        "define linkonce_odr i32 @{name}(i32 %word) #1 {{
  %lane = call i32 @llvm.nvvm.read.ptx.sreg.laneid()
  %pair = and i32 %lane, 3
  %row = shl i32 %pair, 3
  %place = lshr i32 %lane, 3
  %first = or i32 %row, %place
  %second = or i32 %first, 4
  %low = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %word, i32 %first, i32 31)
  %high = call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 -1, i32 %word, i32 %second, i32 31)
  %odd = and i32 %lane, 4
  %is.even = icmp eq i32 %odd, 0
  %bytes = select i1 %is.even, i32 u0x5410, i32 u0x7632
  %result = call i32 @llvm.nvvm.prmt(i32 %low, i32 %high, i32 %bytes)
  ret i32 %result
}}"
    )
}

/// A copy may be done at any time before the wait for it, so this one is done at once. It reads no byte that is absent.
pub fn copy(name: &str, bytes: u8, is_partial: bool) -> String {
    let (words, global) = (format!("<{} x i32>", bytes / 4), "ptr addrspace(1)");
    let start = format!("define linkonce_odr void @{name}({SHARED} %to, {global} %from");
    let whole = format!("%all = load {words}, {global} %from\n  store {words} %all, {SHARED} %to\n  ret void");
    if !is_partial {
        return format!("{start}) #1 {{\n  {whole}\n}}");
    }
    format!(
        "{start}, i32 %present) #1 {{
  %is.whole = icmp uge i32 %present, {bytes}
  br i1 %is.whole, label %whole, label %part
whole:
  {whole}
part:
  store {words} zeroinitializer, {SHARED} %to
  %is.empty = icmp eq i32 %present, 0
  br i1 %is.empty, label %end, label %loop
loop:
  %index = phi i32 [0, %part], [%next, %loop]
  %source = getelementptr i8, {global} %from, i32 %index
  %target = getelementptr i8, {SHARED} %to, i32 %index
  %byte = load i8, {global} %source
  store i8 %byte, {SHARED} %target
  %next = add i32 %index, 1
  %more = icmp ult i32 %next, %present
  br i1 %more, label %loop, label %end
end:
  ret void
}}"
    )
}
