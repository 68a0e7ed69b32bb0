//! Declarations of variables and parameters, with their initialisers.

use std::sync::Arc;

use super::Result;
use super::lexer::{Lexer, Token};
use crate::semantics::Type;

/// The largest variable that the oracle holds, in bytes.
const SIZE_LIMIT: u64 = 1 << 28;

/// A state space. `Generic` only describes accesses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Generic,
    Global,
    Shared,
    Local,
    Const,
    Param,
}

impl Space {
    pub fn from_name(name: &str) -> Option<Self> {
        Some(match name {
            "global" => Self::Global,
            "shared" | "shared::cta" => Self::Shared,
            "local" => Self::Local,
            "const" => Self::Const,
            "param" | "param::entry" | "param::func" => Self::Param,
            _ => return None,
        })
    }
}

/// The address of a symbol, or one byte of it, inside an initialiser.
#[derive(Clone, Debug)]
pub struct Reference {
    pub offset: usize,
    pub size: usize,
    pub symbol: String,
    pub addend: u64,
    pub generic: bool,
    /// How far right the address is shifted.
    pub shift: u32,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub space: Space,
    pub align: u32,
    /// Zero for an array whose length is left open.
    pub size: u32,
    /// The leading bytes of the initial value; empty if that is all zero.
    pub data: Arc<[u8]>,
    pub references: Vec<Reference>,
}

impl Variable {
    /// Parses from the state space to the end of the initialiser.
    pub(super) fn parse(lexer: &mut Lexer) -> Result<Self> {
        let (mut space, mut align, mut element, mut lanes, mut pointee) = (None, None, None, 1, false);
        while let Token::Directive(directive) = lexer.token {
            lexer.advance();
            match directive {
                // After `.ptr` the space and the alignment describe what is pointed to.
                "ptr" => pointee = true,
                "align" if pointee => _ = lexer.count()?,
                "align" => align = Some(lexer.count()?),
                "attribute" => lexer.skip_past(b')')?,
                // The address of such a variable serves as its handle.
                "texref" | "surfref" => element = Type::from_name("b64"),
                "v2" => lanes = 2,
                "v4" => lanes = 4,
                _ => match (Space::from_name(directive), Type::from_name(directive)) {
                    (Some(named), _) => space = space.or(Some(named)),
                    (_, Some(named)) => element = Some(named),
                    _ => return lexer.error(format!("`.{directive}` is not supported in a declaration")),
                },
            }
        }
        let (Some(space), Some(element)) = (space, element) else { return lexer.expected("a state space and a type") };
        let name = lexer.word()?.to_owned();
        let align = align.unwrap_or(element.bytes() * lanes);
        let mut size = u64::from(element.bytes() * lanes);
        while lexer.eat(b'[') {
            size = size.saturating_mul(if lexer.token == Token::Punct(b']') { 0 } else { lexer.count()?.into() });
            lexer.expect(b']')?;
        }
        if size > SIZE_LIMIT || u64::from(align) > SIZE_LIMIT || !align.is_power_of_two() {
            return lexer.error(format!("{name} is larger than {SIZE_LIMIT} bytes or has a bad alignment"));
        }
        let (mut data, mut references) = (Vec::new(), Vec::new());
        if lexer.eat(b'=') {
            initialiser(lexer, element, &mut data, &mut references)?;
        }
        let size = size.max(data.len() as u64) as u32;
        if references.is_empty() && data.iter().all(|&byte| byte == 0) {
            data.clear();
        }
        Ok(Self { name, space, align, size, data: data.into(), references })
    }
}

fn initialiser(lexer: &mut Lexer, element: Type, data: &mut Vec<u8>, references: &mut Vec<Reference>) -> Result<()> {
    let size = element.bytes() as usize;
    let mut depth = 0;
    loop {
        while lexer.eat(b'{') {
            depth += 1;
        }
        let mut value = 0;
        if let Token::Word(_) = lexer.token {
            references.push(reference(lexer, data.len(), size, 0)?);
        } else {
            value = lexer.literal()?.bits(element.float_bits());
            if lexer.eat(b'(') {
                references.push(reference(lexer, data.len(), size, value.trailing_zeros() % 64)?);
                lexer.expect(b')')?;
            }
        }
        data.extend(&u128::from(value).to_le_bytes()[..size]);
        while depth > 0 && lexer.eat(b'}') {
            depth -= 1;
        }
        if depth == 0 {
            return Ok(());
        }
        lexer.expect(b',')?;
    }
}

fn reference(lexer: &mut Lexer, offset: usize, size: usize, shift: u32) -> Result<Reference> {
    let mut symbol = lexer.word()?;
    let generic = symbol == "generic" && lexer.eat(b'(');
    if generic {
        symbol = lexer.word()?;
        lexer.expect(b')')?;
    }
    Ok(Reference { offset, size, symbol: symbol.to_owned(), addend: lexer.offset()?, generic, shift })
}
