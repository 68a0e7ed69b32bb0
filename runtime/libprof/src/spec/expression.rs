//! Parses an expression over a call's arguments.

use std::collections::HashMap;

use recubin_attach::abi::MAX_CAPTURES;

use super::formula::{Capture, Formula, Read};
use super::tokens::{Result, Tokens, is_name};
use super::types::{Scalar, Signature, Type, Types};

type Operation = fn(f64, f64) -> f64;

/// With their precedence. Those below 5 give 0 or 1.
const OPERATORS: [(&str, u8, Operation); 13] = [
    ("||", 1, |a, b| (a != 0.0 || b != 0.0).into()),
    ("&&", 2, |a, b| (a != 0.0 && b != 0.0).into()),
    ("==", 3, |a, b| (a == b).into()),
    ("!=", 3, |a, b| (a != b).into()),
    ("<", 4, |a, b| (a < b).into()),
    ("<=", 4, |a, b| (a <= b).into()),
    (">", 4, |a, b| (a > b).into()),
    (">=", 4, |a, b| (a >= b).into()),
    ("+", 5, |a, b| a + b),
    ("-", 5, |a, b| a - b),
    ("*", 6, |a, b| a * b),
    ("/", 6, |a, b| a / b),
    ("%", 6, |a, b| a % b),
];

/// With the number of their operands, and whether integers give an integer.
const FUNCTIONS: [(&str, usize, bool, Operation); 8] = [
    ("min", 2, true, f64::min),
    ("max", 2, true, f64::max),
    ("abs", 1, true, |a, _| a.abs()),
    ("floor", 1, true, |a, _| a.floor()),
    ("ceil", 1, true, |a, _| a.ceil()),
    ("log2", 1, false, |a, _| a.log2()),
    ("sqrt", 1, false, |a, _| a.sqrt()),
    ("pow", 2, false, f64::powf),
];

/// Bounds the recursion of the parser, and how often definitions are expanded.
const MAX_DEPTH: usize = 64;
const MAX_EXPANSIONS: usize = 256;
const INTEGER: Type = Type::Scalar(Scalar::Signed(8));

/// A part of an expression.
struct Term {
    value: Value,
    ty: Type,
}

enum Value {
    /// The wrapper can work it out, so it may still become an index. The flag says whether that is after the call.
    Read(Read, bool),
    Formula(Formula),
}

/// Parses the expressions of one function.
pub struct Parser<'a> {
    types: &'a Types,
    signature: &'a Signature,
    definitions: &'a HashMap<&'a str, String>,
    pub captures: Vec<Capture>,
    is_after: bool,
    depth: usize,
    expansions: usize,
}

impl Term {
    fn constant(number: i64) -> Self {
        Self { value: Value::Read(Read::Constant(number), false), ty: INTEGER }
    }

    fn computed(formula: Formula, is_integer: bool) -> Self {
        Self { value: Value::Formula(formula), ty: if is_integer { INTEGER } else { Type::Scalar(Scalar::Double) } }
    }

    fn is_integer(&self) -> bool {
        scalar(&self.ty).is_some_and(Scalar::is_integer)
    }
}

fn scalar(ty: &Type) -> Option<Scalar> {
    match ty {
        Type::Scalar(scalar) => Some(*scalar),
        Type::Pointer(_) | Type::Reference(_) => Some(Scalar::ADDRESS),
        _ => None,
    }
}

fn number(token: &str) -> Option<Term> {
    let digits = token.trim_end_matches(['u', 'U', 'l', 'L']);
    let integer = match (token.as_bytes(), digits.strip_prefix("0x").or(digits.strip_prefix("0X"))) {
        (&[b'\'', letter, b'\''], _) => Some(letter.into()),
        (_, Some(hexadecimal)) => i64::from_str_radix(hexadecimal, 16).ok(),
        _ => digits.parse().ok(),
    };
    let real = || token.trim_end_matches(['f', 'F']).parse().ok().map(|it| Term::computed(Formula::Number(it), false));
    integer.map(Term::constant).or_else(real)
}

impl<'a> Parser<'a> {
    pub fn new(types: &'a Types, signature: &'a Signature, definitions: &'a HashMap<&'a str, String>) -> Self {
        Self { types, signature, definitions, captures: Vec::new(), is_after: false, depth: 0, expansions: 0 }
    }

    pub fn parse(&mut self, text: &str) -> Result<Formula> {
        let tokens = &mut Tokens::nested(text)?;
        self.whole(tokens).and_then(|term| self.formula(tokens, term))
    }

    fn whole(&mut self, tokens: &mut Tokens<'_>) -> Result<Term> {
        self.conditional(tokens).and_then(|term| tokens.expect("").map(|()| term))
    }

    fn formula(&mut self, tokens: &Tokens<'_>, term: Term) -> Result<Formula> {
        let capture = match term.value {
            Value::Formula(formula) => return Ok(formula),
            Value::Read(Read::Constant(number), _) => return Ok(Formula::Number(number as f64)),
            Value::Read(read, is_after) => Capture { is_after: is_after || read.needs_result(), read },
        };
        let (scalar, known) = (capture.read.scalar(), self.captures.iter().position(|other| *other == capture));
        let place = known.unwrap_or(self.captures.len());
        self.captures.extend(known.is_none().then_some(capture));
        if place < MAX_CAPTURES {
            Ok(Formula::Captured(place, scalar))
        } else {
            tokens.fail(format!("the function reads over {MAX_CAPTURES} values"))
        }
    }

    fn apply(
        &mut self,
        tokens: &Tokens<'_>,
        operation: Operation,
        [a, b]: [Term; 2],
        is_integer: bool,
    ) -> Result<Term> {
        let operands = [self.formula(tokens, a)?, self.formula(tokens, b)?];
        Ok(Term::computed(Formula::Apply(operation, operands.into()), is_integer))
    }

    fn conditional(&mut self, tokens: &mut Tokens<'_>) -> Result<Term> {
        let condition = self.binary(tokens, 0)?;
        if !tokens.accept("?") {
            return Ok(condition);
        }
        let yes = self.deeper(tokens, Self::conditional)?;
        let no = tokens.expect(":").and_then(|()| self.deeper(tokens, Self::conditional))?;
        let is_integer = yes.is_integer() && no.is_integer();
        let parts = [self.formula(tokens, condition)?, self.formula(tokens, yes)?, self.formula(tokens, no)?];
        Ok(Term::computed(Formula::Choose(parts.into()), is_integer))
    }

    fn deeper(
        &mut self,
        tokens: &mut Tokens<'_>,
        parse: fn(&mut Self, &mut Tokens<'_>) -> Result<Term>,
    ) -> Result<Term> {
        if self.depth == MAX_DEPTH {
            return tokens.fail("it is nested too deeply");
        }
        self.depth += 1;
        let term = parse(self, tokens);
        self.depth -= 1;
        term
    }

    fn binary(&mut self, tokens: &mut Tokens<'_>, above: u8) -> Result<Term> {
        let mut left = self.deeper(tokens, Self::unary)?;
        while let Some(&(symbol, precedence, operation)) =
            OPERATORS.iter().find(|it| it.0 == tokens.peek() && it.1 > above)
        {
            tokens.take();
            let right = self.binary(tokens, precedence)?;
            let are_integers = left.is_integer() && right.is_integer();
            if precedence == 6 && [&left, &right].iter().any(|term| matches!(term.ty, Type::Pointer(_))) {
                return tokens
                    .fail(format!("a pointer is no operand for `{symbol}`; write `*` before it for its value"));
            }
            left = match (symbol, &left.value, &right.value) {
                ("+", Value::Read(Read::Constant(a), _), Value::Read(Read::Constant(b), _)) => {
                    Term::constant(a.saturating_add(*b))
                }
                // An index may be a little less or more than an argument.
                ("+" | "-", Value::Read(read, is_after), Value::Read(number @ Read::Constant(_), _))
                    if are_integers =>
                {
                    let read = Read::Arithmetic(
                        if symbol == "+" { "add" } else { "sub" },
                        [read.clone(), number.clone()].into(),
                    );
                    Term { value: Value::Read(read, *is_after), ty: INTEGER }
                }
                ("/", ..) if are_integers => self.apply(tokens, |a, b| (a / b).trunc(), [left, right], true)?,
                _ => self.apply(tokens, operation, [left, right], are_integers || precedence < 5)?,
            };
        }
        Ok(left)
    }

    fn unary(&mut self, tokens: &mut Tokens<'_>) -> Result<Term> {
        if !["*", "-", "!"].contains(&tokens.peek()) {
            return self.postfix(tokens);
        }
        let (symbol, operand) = (tokens.take(), self.deeper(tokens, Self::unary)?);
        let is_integer = operand.is_integer();
        match symbol {
            "*" => self.element(tokens, operand, Term::constant(0)),
            "-" => self.apply(tokens, |a, _| -a, [operand, Term::constant(0)], is_integer),
            _ => self.apply(tokens, |a, b| (a == b).into(), [operand, Term::constant(0)], true),
        }
    }

    fn postfix(&mut self, tokens: &mut Tokens<'_>) -> Result<Term> {
        let mut term = self.primary(tokens)?;
        loop {
            if tokens.accept("[") {
                let index = self.conditional(tokens)?;
                term = tokens.expect("]").and_then(|()| self.element(tokens, term, index))?;
            } else if tokens.accept("->") {
                let ((pointer, target), name) = (pointer(tokens, term)?, tokens.name()?);
                self.types.layout(&target).or_else(|cause| tokens.fail(cause))?;
                let structure =
                    if let Type::Named(structure) = &target { self.types.structures.get(structure) } else { None };
                let Some((offset, ty)) = structure.and_then(|it| it.members.get(name)) else {
                    return tokens.fail(format!("there is no member `{name}`"));
                };
                term = self.load(tokens, [pointer, Read::Constant(offset.cast_signed())], ty.clone())?;
            } else {
                return Ok(term);
            }
        }
    }

    fn load(&self, tokens: &Tokens<'_>, place: [Read; 2], ty: Type) -> Result<Term> {
        self.read(tokens, |scalar| Read::Load(place.into(), scalar), ty)
    }

    fn read(&self, tokens: &Tokens<'_>, read: impl FnOnce(Scalar) -> Read, ty: Type) -> Result<Term> {
        let Some(read) = scalar(&ty).map(read) else {
            return tokens.fail("only integers, floats, doubles and pointers can be read");
        };
        match ty {
            Type::Reference(target) => self.load(tokens, [read, Read::Constant(0)], *target),
            ty => Ok(Term { value: Value::Read(read, self.is_after), ty }),
        }
    }

    fn element(&self, tokens: &Tokens<'_>, array: Term, number: Term) -> Result<Term> {
        let (pointer, target) = pointer(tokens, array)?;
        let size = Read::Constant(scalar(&target).map_or(0, Scalar::size).cast_signed());
        self.load(tokens, [pointer, Read::Arithmetic("mul", [index(tokens, number)?, size].into())], target)
    }

    fn primary(&mut self, tokens: &mut Tokens<'_>) -> Result<Term> {
        if tokens.accept("(") {
            let term = self.conditional(tokens)?;
            return tokens.expect(")").map(|()| term);
        } else if !is_name(tokens.peek()) {
            let Some(number) = number(tokens.peek()) else { return tokens.unexpected("a value") };
            tokens.take();
            return Ok(number);
        }
        let (name, Signature { parameters, result, .. }) = (tokens.take(), self.signature);
        if tokens.accept("(") {
            let term = self.call(tokens, name)?;
            tokens.expect(")").map(|()| term)
        } else if let Some(number) = parameters.iter().position(|(parameter, _)| parameter.as_deref() == Some(name)) {
            self.read(tokens, |scalar| Read::Argument(number, scalar), parameters[number].1.clone())
        } else if let Some(text) = self.definitions.get(name) {
            self.expansions += 1;
            if self.expansions > MAX_EXPANSIONS {
                return tokens.fail("definitions are used too often");
            }
            let expanded = Tokens::nested(text).and_then(|mut inner| self.whole(&mut inner));
            expanded.or_else(|(_, cause)| {
                tokens.fail(if cause.starts_with("in `") { cause } else { format!("in `{name}`: {cause}") })
            })
        } else if name == "result" {
            self.read(tokens, Read::Result, result.clone())
        } else {
            let names: Vec<_> = parameters.iter().filter_map(|(name, _)| name.as_deref()).collect();
            tokens.fail(format!("`{name}` is no parameter of {}({})", self.signature.name, names.join(", ")))
        }
    }

    /// What stands between the brackets.
    fn call(&mut self, tokens: &mut Tokens<'_>, name: &str) -> Result<Term> {
        if name == "sizeof" {
            let ty = self.types.anonymous(tokens)?;
            return self
                .types
                .layout(&ty)
                .map(|(size, _)| Term::constant(size.cast_signed()))
                .or_else(|it| tokens.fail(it));
        }
        let was_after = self.is_after;
        self.is_after |= name == "after";
        let first = self.conditional(tokens)?;
        self.is_after = was_after;
        let mut second = |parser: &mut Self| tokens.expect(",").and_then(|()| parser.conditional(tokens));
        match (name, FUNCTIONS.iter().find(|it| it.0 == name)) {
            ("after", _) => Ok(first),
            ("strlen", _) => {
                pointer(tokens, first).and_then(|(it, _)| self.read(tokens, |_| Read::Length(it.into()), INTEGER))
            }
            ("product", _) => match (second(self)?, pointer(tokens, first)?) {
                (count, (array, Type::Scalar(element))) if element.is_integer() => {
                    let operands = [array, index(tokens, count)?];
                    self.read(tokens, |_| Read::Product(operands.into(), element), INTEGER)
                }
                _ => tokens.fail("`product` takes an array of integers"),
            },
            (_, Some(&(_, count, keeps_integers, operation))) => {
                let second = if count == 2 { second(self)? } else { Term::constant(0) };
                let is_integer = keeps_integers && first.is_integer() && second.is_integer();
                self.apply(tokens, operation, [first, second], is_integer)
            }
            _ => tokens.fail(format!("there is no function `{name}`")),
        }
    }
}

/// A term as a pointer, and the type that it points to.
fn pointer(tokens: &Tokens<'_>, term: Term) -> Result<(Read, Type)> {
    match (term.value, term.ty) {
        (Value::Read(read, _), Type::Pointer(target)) => Ok((read, *target)),
        _ => tokens.fail("only a pointer can be read through"),
    }
}

fn index(tokens: &Tokens<'_>, term: Term) -> Result<Read> {
    match (term.is_integer(), term.value) {
        (true, Value::Read(read, _)) => Ok(read),
        _ => tokens.fail("an index or a count must be a number, or one integer of the call plus or minus a number"),
    }
}
