//! Expressions on a thread's registers, with the operators of C.

/// The registers that one interrupt carries.
pub const MAX_REGISTERS: usize = 6;
/// It bounds the depth of the recursion too.
const MAX_LENGTH: usize = 1000;

/// From the loosest to the tightest. Longer ones come before their own beginnings.
const OPERATORS: [&[&str]; 10] = [
    &["||"],
    &["&&"],
    &["|"],
    &["^"],
    &["&"],
    &["==", "!="],
    &["<=", ">=", "<", ">"],
    &["<<", ">>"],
    &["+", "-"],
    &["*", "/", "%"],
];

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Integer(i128),
    Float(f64),
}

#[derive(Clone, Debug)]
enum Node {
    Constant(Number),
    /// How to read it, and the indices of its words among the registers.
    Register(fn(u64) -> Number, [usize; 2]),
    Thread,
    Block,
    Binary(&'static str, Box<[Node; 2]>),
}

#[derive(Clone, Debug)]
pub struct Expression {
    root: Node,
    /// The names of those that it reads.
    pub registers: Vec<String>,
}

struct Parser<'a> {
    rest: &'a str,
    registers: Vec<String>,
}

impl Number {
    pub fn float(self) -> f64 {
        match self {
            Self::Integer(number) => number as f64,
            Self::Float(number) => number,
        }
    }

    pub fn holds(self) -> bool {
        self.float() != 0.0
    }
}

impl Expression {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.len() > MAX_LENGTH {
            return Err(format!("an expression has at most {MAX_LENGTH} characters"));
        }
        let text = text.to_ascii_lowercase();
        let mut parser = Parser { rest: &text, registers: Vec::new() };
        let root = parser.level(0)?;
        match (parser.rest.trim(), parser.registers.len()) {
            ("", ..=MAX_REGISTERS) => Ok(Self { root, registers: parser.registers }),
            ("", _) => Err(format!("an expression can read at most {MAX_REGISTERS} registers")),
            (rest, _) => Err(format!("{rest:?} is no operator")),
        }
    }

    pub fn evaluate(&self, registers: [u32; MAX_REGISTERS], block: u32, thread: u32) -> Number {
        fn evaluate(node: &Node, with: &([u32; MAX_REGISTERS], u32, u32)) -> Number {
            match node {
                Node::Constant(number) => *number,
                Node::Register(read, [low, high]) => read(u64::from(with.0[*high]) << 32 | u64::from(with.0[*low])),
                Node::Block => Number::Integer(with.1.into()),
                Node::Thread => Number::Integer(with.2.into()),
                Node::Binary(operator, operands) => {
                    apply(operator, evaluate(&operands[0], with), evaluate(&operands[1], with))
                }
            }
        }
        evaluate(&self.root, &(registers, block, thread))
    }
}

/// What has no result, such as a quotient by zero, is NaN.
fn apply(operator: &str, x: Number, y: Number) -> Number {
    use std::cmp::Ordering::*;
    let integers = if let (Number::Integer(x), Number::Integer(y)) = (x, y) { Some((x, y)) } else { None };
    let order = integers.map(|(x, y)| x.cmp(&y)).or_else(|| x.float().partial_cmp(&y.float()));
    let truth = |holds: bool| Number::Integer(holds.into());
    let arithmetic = |whole: fn(i128, i128) -> Option<i128>, float: fn(f64, f64) -> f64| match integers {
        Some((x, y)) => whole(x, y).map_or(Number::Float(f64::NAN), Number::Integer),
        None => Number::Float(float(x.float(), y.float())),
    };
    let bitwise = |whole| arithmetic(whole, |_, _| f64::NAN);
    match operator {
        "||" => truth(x.holds() || y.holds()),
        "&&" => truth(x.holds() && y.holds()),
        "==" => truth(order == Some(Equal)),
        "!=" => truth(order != Some(Equal)),
        "<" => truth(order == Some(Less)),
        ">" => truth(order == Some(Greater)),
        "<=" => truth(matches!(order, Some(Less | Equal))),
        ">=" => truth(matches!(order, Some(Greater | Equal))),
        "|" => bitwise(|x, y| Some(x | y)),
        "^" => bitwise(|x, y| Some(x ^ y)),
        "&" => bitwise(|x, y| Some(x & y)),
        "<<" => bitwise(|x, y| x.checked_shl(y.try_into().ok()?)),
        ">>" => bitwise(|x, y| x.checked_shr(y.try_into().ok()?)),
        "+" => arithmetic(i128::checked_add, |x, y| x + y),
        "-" => arithmetic(i128::checked_sub, |x, y| x - y),
        "*" => arithmetic(i128::checked_mul, |x, y| x * y),
        "/" => arithmetic(i128::checked_div, |x, y| x / y),
        _ => arithmetic(i128::checked_rem, |x, y| x % y),
    }
}

impl Parser<'_> {
    fn takes(&mut self, token: &str) -> bool {
        self.rest.trim_start().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn level(&mut self, level: usize) -> Result<Node, String> {
        let Some(operators) = OPERATORS.get(level) else { return self.operand() };
        let mut node = self.level(level + 1)?;
        loop {
            let found = OPERATORS.iter().copied().flatten().filter(|&&it| self.rest.trim_start().starts_with(it));
            let Some(&operator) = found.max_by_key(|it| it.len()).filter(|it| operators.contains(it)) else {
                return Ok(node);
            };
            self.takes(operator);
            node = Node::Binary(operator, Box::new([node, self.level(level + 1)?]));
        }
    }

    fn operand(&mut self) -> Result<Node, String> {
        let zero = Node::Constant(Number::Integer(0));
        if let Some((_, operator)) = [("!", "=="), ("-", "-")].into_iter().find(|it| self.takes(it.0)) {
            return Ok(Node::Binary(operator, Box::new([zero, self.operand()?])));
        } else if self.takes("(") {
            let node = self.level(0)?;
            return if self.takes(")") { Ok(node) } else { Err("a parenthesis is not closed".into()) };
        }
        let rest = self.rest.trim_start();
        let is_decimal = rest.starts_with(|it: char| it.is_ascii_digit()) && !rest.starts_with("0x");
        let goes_on = |(at, it): (usize, char)| {
            it.is_ascii_alphanumeric() || it == '.' || it == '-' && is_decimal && rest[..at].ends_with('e')
        };
        let word;
        (word, self.rest) = rest.split_at(rest.char_indices().take_while(|&it| goes_on(it)).count());
        let integer = word.strip_prefix("0x").map_or_else(|| word.parse(), |digits| i128::from_str_radix(digits, 16));
        let number = integer.map(Number::Integer).or_else(|_| word.parse().map(Number::Float));
        match word {
            "thread" => Ok(Node::Thread),
            "block" => Ok(Node::Block),
            _ => (number.ok().map(Node::Constant).or_else(|| self.register(word)))
                .ok_or_else(|| format!("{word:?} is no number, and no register such as R4, R4.f32, R4.u64, UR4 or P0")),
        }
    }

    fn register(&mut self, word: &str) -> Option<Node> {
        let (name, ty) = word.split_once('.').unwrap_or((word, "i32"));
        let read: fn(u64) -> Number = match ty {
            "i32" => |bits| Number::Integer((bits as i32).into()),
            "u32" => |bits| Number::Integer((bits as u32).into()),
            "f32" => |bits| Number::Float(f32::from_bits(bits as u32).into()),
            "i64" => |bits| Number::Integer(bits.cast_signed().into()),
            "u64" => |bits| Number::Integer(bits.into()),
            "f64" => |bits| Number::Float(f64::from_bits(bits)),
            _ => return None,
        };
        let (file, number) = name.split_at(name.find(|it: char| it.is_ascii_digit())?);
        let (_, end) = [("r", 255), ("ur", 80), ("p", 7), ("up", 7)].into_iter().find(|it| it.0 == file)?;
        let low: u32 = number.parse().ok().filter(|&number| number < end)?;
        let numbers = [low, Some(low + u32::from(ty.ends_with("64"))).filter(|&high| high < end)?];
        let index = |number| {
            let name = format!("{}{number}", file.to_ascii_uppercase());
            self.registers.iter().position(|known| *known == name).unwrap_or_else(|| {
                self.registers.push(name);
                self.registers.len() - 1
            })
        };
        Some(Node::Register(read, numbers.map(index)))
    }
}
