//! `dp4a`, `match` and `redux` for the GPUs that came before them.

/// `idp4a.{s,u}.{s,u}`.
pub fn dot(name: &str, signs: [&str; 2]) -> String {
    let [first, second] = signs.map(|sign| if sign == "s" { "sext" } else { "zext" });
    format!(
        "define linkonce_odr i32 @{name}(i32 %a, i32 %b, i32 %c) #0 {{
  %a.bytes = bitcast i32 %a to <4 x i8>
  %b.bytes = bitcast i32 %b to <4 x i8>
  %a.wide = {first} <4 x i8> %a.bytes to <4 x i32>
  %b.wide = {second} <4 x i8> %b.bytes to <4 x i32>
  %products = mul <4 x i32> %a.wide, %b.wide
  %sum = call i32 @llvm.vector.reduce.add.v4i32(<4 x i32> %products)
  %result = add i32 %sum, %c
  ret i32 %result
}}"
    )
}

/// A function that shows every lane the `%value` of each of `%lanes` in turn. `step` makes `%next` from `%so.far`,
/// `%other` and that lane's `%bit`.
fn for_each_lane(name: &str, parameters: &str, ty: &str, start: i64, step: &str) -> String {
    let shuffle = |word| format!("call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 %lanes, i32 {word}, i32 %lane, i32 31)");
    let fetch = match ty {
        "i64" => format!(
            "%words = bitcast i64 %value to <2 x i32>
  %low = extractelement <2 x i32> %words, i32 0
  %high = extractelement <2 x i32> %words, i32 1
  %other.low = {}
  %other.high = {}
  %half = insertelement <2 x i32> poison, i32 %other.low, i32 0
  %both = insertelement <2 x i32> %half, i32 %other.high, i32 1
  %other = bitcast <2 x i32> %both to i64",
            shuffle("%low"),
            shuffle("%high")
        ),
        _ => format!("%other = {}", shuffle("%value")),
    };
    format!(
        "define linkonce_odr i32 @{name}({parameters}) #1 {{
start:
  %present = call i32 @llvm.nvvm.vote.ballot.sync(i32 %lanes, i1 true)
  br label %loop
loop:
  %left = phi i32 [%present, %start], [%rest, %loop]
  %so.far = phi i32 [{start}, %start], [%next, %loop]
  %lane = call i32 @llvm.cttz.i32(i32 %left, i1 false)
  %bit = shl i32 1, %lane
  {fetch}
  {step}
  %rest = xor i32 %left, %bit
  %more = icmp ne i32 %rest, 0
  br i1 %more, label %loop, label %end
end:
  ret i32 %next
}}"
    )
}

/// `match.any.sync.{i32,i64}`.
pub fn match_any(name: &str, ty: &str) -> String {
    let step = format!(
        "%same = icmp eq {ty} %other, %value\n%own = select i1 %same, i32 %bit, i32 0\n%next = or i32 %so.far, %own"
    );
    for_each_lane(name, &format!("i32 %lanes, {ty} %value"), ty, 0, &step)
}

/// `redux.sync.OP`.
pub fn reduce(name: &str, op: &str) -> Option<String> {
    let call = |function| format!("call i32 @llvm.{function}.i32(i32 %so.far, i32 %other)");
    let (start, step) = match op {
        "add" | "or" | "xor" | "and" => (-i64::from(op == "and"), format!("{op} i32 %so.far, %other")),
        "min" => (i32::MAX.into(), call("smin")),
        "max" => (i32::MIN.into(), call("smax")),
        "umin" | "umax" => (-i64::from(op == "umin"), call(op)),
        _ => return None,
    };
    Some(for_each_lane(name, "i32 %value, i32 %lanes", "i32", start, &format!("%next = {step}")))
}
