//! Splits PTX text into tokens.

use super::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// A name, a register or an opcode with all its modifiers.
    Word(&'a str),
    /// One directive, without its dot.
    Directive(&'a str),
    Number(&'a str),
    Text,
    Punct(u8),
    End,
}

/// A numeric literal. Floats are held as their bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Literal {
    Integer(u64),
    Single(u32),
    Double(u64),
}

impl Literal {
    /// The literal's bits where a float of `float_bits` is wanted; any other width leaves them as written.
    pub fn bits(self, float_bits: Option<u32>) -> u64 {
        match (self, float_bits) {
            (Self::Double(bits), Some(32)) => (f64::from_bits(bits) as f32).to_bits().into(),
            (Self::Single(bits), Some(64)) => f64::from(f32::from_bits(bits)).to_bits(),
            (Self::Single(bits), _) => bits.into(),
            (Self::Integer(bits) | Self::Double(bits), _) => bits,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let digits = text.trim_end_matches('U');
        let integer = |digits, radix| u64::from_str_radix(digits, radix).ok().map(Self::Integer);
        match digits.as_bytes() {
            [b'0', b'x' | b'X', ..] => integer(&digits[2..], 16),
            [b'0', b'b' | b'B', ..] => integer(&digits[2..], 2),
            [b'0', b'f' | b'F', ..] => u32::from_str_radix(&digits[2..], 16).ok().map(Self::Single),
            [b'0', b'd' | b'D', ..] => u64::from_str_radix(&digits[2..], 16).ok().map(Self::Double),
            [first, ..] => integer(digits, if *first == b'0' { 8 } else { 10 })
                .or_else(|| digits.parse().ok().map(|value: f64| Self::Double(value.to_bits()))),
            [] => None,
        }
    }

    fn negated(self) -> Self {
        match self {
            Self::Integer(value) => Self::Integer(value.wrapping_neg()),
            Self::Single(bits) => Self::Single(bits ^ 1 << 31),
            Self::Double(bits) => Self::Double(bits ^ 1 << 63),
        }
    }
}

/// A cursor with one token of look-ahead.
pub struct Lexer<'a> {
    text: &'a str,
    /// Where the token after `token` is looked for.
    position: usize,
    pub token: Token<'a>,
    /// The offset and line at which `token` starts.
    pub start: usize,
    pub line: u32,
    /// The offset at which the token before `token` ends.
    pub previous_end: usize,
}

fn is_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, position: usize, line: u32) -> Self {
        let mut lexer = Self { text, position, token: Token::End, start: position, line, previous_end: position };
        lexer.advance();
        lexer
    }

    /// Returns the current token and moves to the next.
    pub fn advance(&mut self) -> Token<'a> {
        self.previous_end = self.position;
        self.skip_blanks();
        self.start = self.position;
        let next = self.scan();
        std::mem::replace(&mut self.token, next)
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.position..]
    }

    fn skip_while(&mut self, wanted: impl Fn(u8) -> bool) {
        self.position += self.rest().iter().take_while(|&&byte| wanted(byte)).count();
    }

    fn skip_blanks(&mut self) {
        loop {
            match self.rest() {
                [b'\n', ..] => (self.position, self.line) = (self.position + 1, self.line + 1),
                [b' ' | b'\t' | b'\r' | 0, ..] => self.position += 1,
                [0xef, 0xbb, 0xbf, ..] => self.position += 3,
                [b'/', b'/', ..] => self.skip_while(|byte| byte != b'\n'),
                rest @ [b'/', b'*', inside @ ..] => {
                    let length = inside.windows(2).position(|pair| pair == b"*/").map_or(rest.len(), |end| end + 4);
                    self.line += rest[..length].iter().filter(|&&byte| byte == b'\n').count() as u32;
                    self.position += length;
                }
                _ => return,
            }
        }
    }

    fn scan(&mut self) -> Token<'a> {
        let Some(&first) = self.rest().first() else { return Token::End };
        self.position += 1;
        match first {
            b'.' => {
                self.skip_while(is_name);
                Token::Directive(&self.text[self.start + 1..self.position])
            }
            b'0'..=b'9' => {
                self.skip_while(|byte| is_name(byte) || byte == b'.');
                Token::Number(&self.text[self.start..self.position])
            }
            b'"' => {
                self.skip_while(|byte| byte != b'"' && byte != b'\n');
                self.position += usize::from(self.rest().first() == Some(&b'"'));
                Token::Text
            }
            _ if is_name(first) || first == b'%' => loop {
                self.skip_while(|byte| is_name(byte) || byte == b'.');
                if !self.rest().starts_with(b"::") {
                    break Token::Word(&self.text[self.start..self.position]);
                }
                self.position += 2;
            },
            _ => Token::Punct(first),
        }
    }

    pub fn error<T>(&self, message: impl Into<String>) -> Result<T> {
        Err(Error::Syntax { line: self.line, message: message.into() })
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        match String::from_utf8_lossy(&self.text.as_bytes()[self.start..self.position]) {
            found if found.is_empty() => self.error(format!("expected {what}, found the end of the text")),
            found => self.error(format!("expected {what}, found `{found}`")),
        }
    }

    /// Consumes `punct` if it comes next.
    pub fn eat(&mut self, punct: u8) -> bool {
        let found = self.token == Token::Punct(punct);
        if found {
            self.advance();
        }
        found
    }

    pub fn expect(&mut self, punct: u8) -> Result<()> {
        if self.eat(punct) { Ok(()) } else { self.expected(&format!("`{}`", char::from(punct))) }
    }

    pub fn word(&mut self) -> Result<&'a str> {
        let Token::Word(word) = self.token else { return self.expected("a name") };
        self.advance();
        Ok(word)
    }

    pub fn literal(&mut self) -> Result<Literal> {
        let negative = self.eat(b'-');
        let Token::Number(text) = self.token else { return self.expected("a number") };
        let Some(literal) = Literal::parse(text) else { return self.expected("a number") };
        self.advance();
        Ok(if negative { literal.negated() } else { literal })
    }

    /// A size, a count or an alignment.
    pub fn count(&mut self) -> Result<u32> {
        let value = self.literal()?.bits(None);
        u32::try_from(value).or_else(|_| self.error(format!("{value} is too large")))
    }

    /// The `+ 8`, `+ -8` or `- 8` that may follow a name.
    pub fn offset(&mut self) -> Result<u64> {
        if self.eat(b'+') || self.token == Token::Punct(b'-') { Ok(self.literal()?.bits(None)) } else { Ok(0) }
    }

    /// Items separated by commas, up to and including `close`.
    pub fn list<T>(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(b',')?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Skips a directive that ends with its line, such as `.loc`.
    pub fn skip_line(&mut self) {
        self.skip_while(|byte| byte != b'\n');
        self.advance();
    }

    /// Skips up to and including `punct`.
    pub fn skip_past(&mut self, punct: u8) -> Result<()> {
        while self.token != Token::Punct(punct) && self.token != Token::End {
            self.advance();
        }
        self.expect(punct)
    }

    /// Skips to the next `{` and past the `}` that closes it.
    pub fn skip_braces(&mut self) -> Result<()> {
        self.skip_past(b'{')?;
        let mut depth = 1;
        while depth > 0 {
            match self.advance() {
                Token::Punct(b'{') => depth += 1,
                Token::Punct(b'}') => depth -= 1,
                Token::End => return self.expected("`}`"),
                _ => {}
            }
        }
        Ok(())
    }
}
