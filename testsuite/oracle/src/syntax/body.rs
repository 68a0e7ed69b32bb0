//! The statements of a function's body.

use std::ops::Range;

use super::lexer::{Lexer, Literal, Token};
use super::{Function, Module, Result, Space, Variable};

#[derive(Clone, Debug, PartialEq)]
pub enum Operand<'a> {
    /// A register, a label, or a symbol with an offset.
    Name(&'a str, u64),
    /// `!p`
    Not(&'a str),
    Literal(Literal),
    /// `[base + offset]`
    Address(Option<&'a str>, u64),
    /// `[image, {x, y}]`
    Image(&'a str, Vec<Operand<'a>>),
    /// `{a, b}`, or `(a, b)` in a call.
    List(Vec<Operand<'a>>),
    /// `d|p`
    Pair(&'a str, &'a str),
}

#[derive(Clone, Debug)]
pub struct Instruction<'a> {
    pub line: u32,
    /// The text from the guard to the semicolon.
    pub span: Range<usize>,
    /// The guarding predicate, and whether it is negated.
    pub guard: Option<(&'a str, bool)>,
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
}

#[derive(Clone, Debug)]
pub enum Statement<'a> {
    Open,
    Close,
    Label(&'a str),
    /// `.reg .b32 name` or `.reg .b32 name<count>`
    Register(&'a str, Option<u32>),
    Variable(Box<Variable>),
    /// `name: .branchtargets ...`
    Targets(&'a str, Vec<&'a str>),
    Instruction(Instruction<'a>),
}

impl Module {
    /// The body of `function`, without its outer braces.
    pub(crate) fn body(&self, function: &Function) -> Result<Vec<Statement<'_>>> {
        let mut statements = Vec::new();
        let Some((offset, line)) = function.body else { return Ok(statements) };
        let lexer = &mut Lexer::new(&self.text, offset + 1, line);
        let mut depth = 0;
        loop {
            if lexer.eat(b'{') {
                depth += 1;
                statements.push(Statement::Open);
            } else if lexer.eat(b'}') {
                if depth == 0 {
                    return Ok(statements);
                }
                depth -= 1;
                statements.push(Statement::Close);
            } else if let Token::Directive(name) = lexer.token {
                directive(lexer, name, &mut statements)?;
            } else {
                statements.extend(label_or_instruction(lexer)?);
            }
        }
    }
}

fn directive<'a>(lexer: &mut Lexer<'a>, name: &str, statements: &mut Vec<Statement<'a>>) -> Result<()> {
    match name {
        "loc" | "file" => lexer.skip_line(),
        "pragma" => lexer.skip_past(b';')?,
        "reg" => {
            while let Token::Directive(_) = lexer.token {
                lexer.advance();
            }
            statements.extend(lexer.list(b';', |lexer| {
                let name = lexer.word()?;
                if !lexer.eat(b'<') {
                    return Ok(Statement::Register(name, None));
                }
                let count = lexer.count()?;
                lexer.expect(b'>')?;
                Ok(Statement::Register(name, Some(count)))
            })?);
        }
        _ if Space::from_name(name).is_some() => {
            statements.push(Statement::Variable(Box::new(Variable::parse(lexer)?)));
            lexer.expect(b';')?;
        }
        _ => return lexer.expected("a statement"),
    }
    Ok(())
}

fn label_or_instruction<'a>(lexer: &mut Lexer<'a>) -> Result<Option<Statement<'a>>> {
    let (line, start) = (lexer.line, lexer.start);
    let mut guard = None;
    if lexer.eat(b'@') {
        let negated = lexer.eat(b'!');
        guard = Some((lexer.word()?, negated));
    }
    let word = lexer.word()?;
    if !lexer.eat(b':') {
        let operands = lexer.list(b';', operand)?;
        let span = start..lexer.previous_end;
        return Ok(Some(Statement::Instruction(Instruction { line, span, guard, opcode: word, operands })));
    }
    match lexer.token {
        Token::Directive("branchtargets") => {
            lexer.advance();
            Ok(Some(Statement::Targets(word, lexer.list(b';', Lexer::word)?)))
        }
        Token::Directive("callprototype" | "calltargets") => lexer.skip_past(b';').map(|()| None),
        _ => Ok(Some(Statement::Label(word))),
    }
}

fn operand<'a>(lexer: &mut Lexer<'a>) -> Result<Operand<'a>> {
    if lexer.eat(b'{') {
        lexer.list(b'}', scalar).map(Operand::List)
    } else if lexer.eat(b'(') {
        lexer.list(b')', scalar).map(Operand::List)
    } else if lexer.eat(b'[') {
        let address = match scalar(lexer)? {
            Operand::Name(image, 0) if lexer.eat(b',') => {
                let coordinates = if lexer.eat(b'{') { lexer.list(b'}', scalar)? } else { vec![scalar(lexer)?] };
                // A sampler before the coordinates leaves too few of them, which is said when the instruction runs.
                Operand::Image(image, if lexer.token == Token::Punct(b']') { coordinates } else { Vec::new() })
            }
            Operand::Name(base, offset) => Operand::Address(Some(base), offset),
            Operand::Literal(offset) => Operand::Address(None, offset.bits(None).wrapping_add(lexer.offset()?)),
            _ => return lexer.expected("an address"),
        };
        lexer.skip_past(b']').map(|()| address)
    } else {
        scalar(lexer)
    }
}

fn scalar<'a>(lexer: &mut Lexer<'a>) -> Result<Operand<'a>> {
    if lexer.eat(b'!') {
        return lexer.word().map(Operand::Not);
    }
    let Token::Word(name) = lexer.token else { return lexer.literal().map(Operand::Literal) };
    lexer.advance();
    Ok(if lexer.eat(b'|') { Operand::Pair(name, lexer.word()?) } else { Operand::Name(name, lexer.offset()?) })
}
