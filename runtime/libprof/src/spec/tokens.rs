//! Splits a spec's C into tokens.

/// What is wrong, and on which line of the string, counted from 0.
pub type Fault = (usize, String);
pub type Result<T> = std::result::Result<T, Fault>;

/// Bounds the depth of whatever is built from a signature or an expression.
const MAX_NESTED_TOKENS: usize = 1000;
const PAIRS: [&str; 8] = ["...", "->", "==", "!=", "<=", ">=", "&&", "||"];

pub struct Tokens<'a> {
    /// Each with its line, the last first.
    left: Vec<(&'a str, usize)>,
    line: usize,
}

pub fn is_name(token: &str) -> bool {
    token.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
}

fn length(text: &str) -> usize {
    let word = |is_number: bool| {
        let mut previous = ' ';
        let is_part = |it: char| {
            let is_sign = "+-".contains(it) && "eE".contains(previous) && !text.starts_with("0x");
            previous = it;
            it.is_ascii_alphanumeric() || it == '_' || is_number && (it == '.' || is_sign)
        };
        text.len() - text.trim_start_matches(is_part).len()
    };
    match text.as_bytes() {
        _ if is_name(text) => word(false),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => word(true),
        [b'\'', _, b'\'', ..] => 3,
        _ => PAIRS
            .iter()
            .find(|&pair| text.starts_with(pair))
            .map_or_else(|| text.chars().next().map_or(0, char::len_utf8), |it| it.len()),
    }
}

impl<'a> Tokens<'a> {
    pub fn new(mut text: &'a str) -> Self {
        let (mut left, mut line) = (Vec::new(), 0);
        while !text.is_empty() {
            let comment = [("/*", "*/"), ("//", "\n")].into_iter().find(|(start, _)| text.starts_with(start));
            let size =
                comment.map_or_else(|| length(text), |(_, end)| text.find(end).map_or(text.len(), |at| at + end.len()));
            let (token, rest) = text.split_at(size);
            left.extend((comment.is_none() && !token.trim().is_empty()).then_some((token, line)));
            (text, line) = (rest, line + token.matches('\n').count());
        }
        left.reverse();
        Self { left, line: 0 }
    }

    /// For what is parsed by recursion.
    pub fn nested(text: &'a str) -> Result<Self> {
        let tokens = Self::new(text);
        if tokens.left.len() > MAX_NESTED_TOKENS {
            tokens.fail(format!("it has over {MAX_NESTED_TOKENS} tokens"))
        } else {
            Ok(tokens)
        }
    }

    /// The next token, which is empty at the end.
    pub fn peek(&self) -> &'a str {
        self.left.last().map_or("", |(token, _)| token)
    }

    pub fn take(&mut self) -> &'a str {
        let token;
        (token, self.line) = self.left.pop().unwrap_or(("", self.line));
        token
    }

    pub fn accept(&mut self, token: &str) -> bool {
        (self.peek() == token).then(|| self.take()).is_some()
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        let wanted = if token.is_empty() { "the end".to_owned() } else { format!("`{token}`") };
        if self.accept(token) { Ok(()) } else { self.unexpected(&wanted) }
    }

    pub fn name(&mut self) -> Result<&'a str> {
        if is_name(self.peek()) { Ok(self.take()) } else { self.unexpected("a name") }
    }

    pub fn unexpected<T>(&mut self, wanted: &str) -> Result<T> {
        match self.take() {
            "" => self.fail(format!("it ends where {wanted} should be")),
            found => self.fail(format!("`{}` stands where {wanted} should be", found.escape_debug())),
        }
    }

    pub fn fail<T>(&self, cause: impl Into<String>) -> Result<T> {
        Err((self.line, cause.into()))
    }
}
