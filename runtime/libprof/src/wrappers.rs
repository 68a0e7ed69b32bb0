//! Writes a wrapper for each function of a spec in LLVM IR, and compiles them.
//!
//! A wrapper is given its function's slot in `r10`, so all functions with the same registers and captures share one.

use std::collections::{BTreeSet, HashMap};

use recubin_attach::abi::{FRAME, SLOT_ENTER, SLOT_LEAVE};
use recubin_attach::{Action, Function, Library, Plan, elf::Code};

use crate::Result;
use crate::spec::formula::{Capture, Read};
use crate::spec::types::{Scalar, Type};
use crate::spec::{self, Spec};

/// The registers for integers. All are passed on, whatever the signature says.
const INTEGER_REGISTERS: usize = 6;
/// So are this many further words, which is where Fortran's callers put the lengths of strings.
const SPARE_WORDS: usize = 4;

#[derive(PartialEq, Eq, Hash)]
struct Shape<'a> {
    result: &'static str,
    parameters: Vec<&'static str>,
    captures: &'a [Capture],
}

/// The type that keeps every bit of a value's registers.
fn carrier(ty: &Type) -> &'static str {
    match ty {
        Type::Void => "void",
        Type::Scalar(Scalar::Float) => "float",
        Type::Scalar(Scalar::Double) | Type::Complex(8) => "double",
        Type::Complex(_) => "{double, double}",
        Type::LongDouble => "x86_fp80",
        _ => "i64",
    }
}

fn name(scalar: Scalar) -> String {
    match scalar {
        Scalar::Float => "float".into(),
        Scalar::Double => "double".into(),
        integer => format!("i{}", 8 * integer.size()),
    }
}

/// What to do to a program, so that it records its calls.
pub fn plan(spec: &Spec) -> Result<Plan> {
    let (mut shapes, mut module) = (HashMap::new(), Module::default());
    let mut wrap = |function| {
        let (shape, next) = (Shape::of(function), format!("wrapper{}", shapes.len()));
        shapes.entry(shape).or_insert_with_key(|shape| module.wrapper(next, shape)).clone()
    };
    let wrappers: Vec<_> = spec.functions.iter().map(&mut wrap).collect();
    let code =
        Code::link(&recubin_llvm::host::object(&module.helpers.into_iter().fold(module.text, |all, it| all + &it))?)?;
    let function = |(function, wrapper): (&spec::Function, String)| Function {
        name: function.signature.name.clone(),
        libraries: u32::MAX,
        action: Action::Wrap(code.functions[&wrapper]),
    };
    let libraries = spec.libraries.iter().map(|pattern| Library { pattern: pattern.clone(), stand_in: None }).collect();
    Ok(Plan { libraries, functions: spec.functions.iter().zip(wrappers).map(function).collect(), code })
}

impl<'a> Shape<'a> {
    fn of(function: &'a spec::Function) -> Self {
        let mut parameters: Vec<_> = function.signature.parameters.iter().map(|(_, ty)| carrier(ty)).collect();
        let integers = parameters.iter().filter(|&&carrier| carrier == "i64").count();
        parameters.extend(std::iter::repeat_n("i64", SPARE_WORDS.max(INTEGER_REGISTERS.saturating_sub(integers))));
        Self { result: carrier(&function.signature.result), parameters, captures: &function.captures }
    }
}

#[derive(Default)]
struct Module {
    text: String,
    helpers: BTreeSet<String>,
    values: usize,
}

impl Module {
    fn line(&mut self, line: &str) {
        self.text.extend([line, "\n"]);
    }

    fn value(&mut self, instruction: &str) -> String {
        self.values += 1;
        self.line(&format!("%v{} = {instruction}", self.values));
        format!("%v{}", self.values)
    }

    fn wrapper(&mut self, name: String, Shape { result, parameters, captures }: &Shape<'_>) -> String {
        let list: Vec<_> = parameters.iter().zip(0..).map(|(ty, number)| format!("{ty} %a{number}")).collect();
        let (list, returns) = (list.join(", "), *result != "void");
        self.line(&format!("define hidden {result} @{name}(ptr nest %slot, {list}) uwtable {{"));
        self.line(&format!("%frame = alloca [{} x i64]", FRAME + captures.len()));
        self.capture(captures, false);
        let enter = self.slot_member(SLOT_ENTER);
        let top = self.value("call ptr @llvm.addressofreturnaddress.p0()");
        let real = self.value(&format!("call ptr {enter}(ptr %slot, ptr %frame, ptr {top})"));
        self.line(&format!("{}call {result} {real}({list})", if returns { "%result = " } else { "" }));
        self.capture(captures, true);
        let leave = self.slot_member(SLOT_LEAVE);
        self.line(&format!("call void {leave}(ptr %slot, ptr %frame, i64 {})", captures.len()));
        self.line(&format!("ret {result} {}\n}}", if returns { "%result" } else { "" }));
        name
    }

    fn slot_member(&mut self, offset: usize) -> String {
        let place = self.value(&format!("getelementptr i8, ptr %slot, i64 {offset}"));
        self.value(&format!("load ptr, ptr {place}"))
    }

    fn capture(&mut self, captures: &[Capture], is_after: bool) {
        for (capture, word) in captures.iter().zip(FRAME..).filter(|(capture, _)| capture.is_after == is_after) {
            let (value, place) =
                (self.read(&capture.read), self.value(&format!("getelementptr i64, ptr %frame, i64 {word}")));
            self.line(&format!("store i64 {value}, ptr {place}"));
        }
    }

    /// Gives an `i64`.
    fn read(&mut self, read: &Read) -> String {
        match read {
            Read::Constant(number) => number.to_string(),
            Read::Argument(number, scalar) => self.register(format!("%a{number}"), *scalar),
            Read::Result(scalar) => self.register("%result".into(), *scalar),
            Read::Arithmetic(operation, operands) => {
                let [a, b] = operands.each_ref().map(|operand| self.read(operand));
                self.value(&format!("{operation} i64 {a}, {b}"))
            }
            Read::Load(operands, scalar) => {
                let value = self.helper("load", LOAD, *scalar, &name(*scalar), &operands[..]);
                self.widen(value, *scalar)
            }
            Read::Product(operands, scalar) => self.helper("product", PRODUCT, *scalar, "i64", &operands[..]),
            Read::Length(pointer) => {
                self.helper("length", LENGTH, Scalar::Signed(1), "i64", std::slice::from_ref(pointer))
            }
        }
    }

    /// Calls the function with this `body`, in which `TYPE` stands for the scalar.
    fn helper(&mut self, kind: &str, body: &str, scalar: Scalar, result: &str, operands: &[Read]) -> String {
        let function = format!("{result} @{kind}.{}", name(scalar));
        self.helpers.insert(format!("define internal {function}{}\n", body.replace("TYPE", &name(scalar))));
        let operands: Vec<_> = operands.iter().map(|operand| format!("i64 {}", self.read(operand))).collect();
        self.value(&format!("call {function}({})", operands.join(", ")))
    }

    fn register(&mut self, value: String, scalar: Scalar) -> String {
        let is_narrow = scalar.is_integer() && scalar.size() < 8;
        let value = if is_narrow { self.value(&format!("trunc i64 {value} to {}", name(scalar))) } else { value };
        self.widen(value, scalar)
    }

    fn widen(&mut self, value: String, scalar: Scalar) -> String {
        let (operation, to) = match scalar {
            Scalar::Signed(8) | Scalar::Unsigned(8) => return value,
            Scalar::Signed(_) => ("sext", "i64"),
            Scalar::Unsigned(_) => ("zext", "i64"),
            Scalar::Float => ("fpext", "double"),
            Scalar::Double => ("bitcast", "i64"),
        };
        let value = self.value(&format!("{operation} {} {value} to {to}", name(scalar)));
        if scalar == Scalar::Float { self.widen(value, Scalar::Double) } else { value }
    }
}

const LOAD: &str = "(i64 %pointer, i64 %offset) {
  %is_null = icmp eq i64 %pointer, 0
  %is_before = icmp slt i64 %offset, 0
  %is_absent = or i1 %is_null, %is_before
  br i1 %is_absent, label %absent, label %present
present:
  %address = add i64 %pointer, %offset
  %place = inttoptr i64 %address to ptr
  %value = load TYPE, ptr %place, align 1
  ret TYPE %value
absent:
  ret TYPE zeroinitializer
}";

const PRODUCT: &str = "(i64 %pointer, i64 %count) {
entry:
  %array = inttoptr i64 %pointer to ptr
  %is_null = icmp eq i64 %pointer, 0
  %limit = select i1 %is_null, i64 0, i64 %count
  br label %test
test:
  %index = phi i64 [0, %entry], [%next, %step]
  %product = phi i64 [1, %entry], [%larger, %step]
  %goes_on = icmp slt i64 %index, %limit
  br i1 %goes_on, label %step, label %done
step:
  %place = getelementptr TYPE, ptr %array, i64 %index
  %element = load TYPE, ptr %place, align 1
  %wide = zext TYPE %element to i128
  %factor = trunc i128 %wide to i64
  %larger = mul i64 %product, %factor
  %next = add i64 %index, 1
  br label %test
done:
  ret i64 %product
}";

const LENGTH: &str = "(i64 %pointer) {
entry:
  %string = inttoptr i64 %pointer to ptr
  %is_null = icmp eq i64 %pointer, 0
  br i1 %is_null, label %done, label %step
step:
  %index = phi i64 [0, %entry], [%next, %step]
  %place = getelementptr TYPE, ptr %string, i64 %index
  %letter = load TYPE, ptr %place
  %next = add i64 %index, 1
  %is_end = icmp eq TYPE %letter, 0
  br i1 %is_end, label %done, label %step
done:
  %length = phi i64 [0, %entry], [%index, %step]
  ret i64 %length
}";
