//! The top level of a PTX module: its target, variables and functions.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::lexer::{Lexer, Token};
use super::{Error, Result, Space, Variable};

/// A kernel or a device function.
#[derive(Clone, Debug)]
pub(crate) struct Function {
    pub name: String,
    pub is_kernel: bool,
    pub results: Vec<Variable>,
    pub parameters: Vec<Variable>,
    /// `.maxntid`
    pub max_threads: Option<[u32; 3]>,
    /// `.reqntid`
    pub required_threads: Option<[u32; 3]>,
    /// `.reqnctapercluster`
    pub cluster_size: Option<[u32; 3]>,
    /// The offset and line of the opening brace; none for a prototype.
    pub(super) body: Option<(usize, u32)>,
    pub(super) span: Range<usize>,
}

/// A parsed PTX module.
#[derive(Debug)]
pub struct Module {
    pub(super) text: String,
    pub(super) version: (u32, u32),
    pub(crate) target: u32,
    pub(crate) variables: Vec<(Variable, Range<usize>)>,
    pub(crate) functions: Vec<Function>,
    /// Indices into `functions`; a definition hides its prototype.
    by_name: FxHashMap<String, usize>,
}

impl Module {
    pub fn parse(text: &str) -> Result<Self> {
        let mut module = Self {
            text: text.to_owned(),
            version: (0, 0),
            target: 0,
            variables: Vec::new(),
            functions: Vec::new(),
            by_name: FxHashMap::default(),
        };
        let mut lexer = Lexer::new(text, 0, 1);
        if lexer.token != Token::Directive("version") {
            return lexer.expected("PTX, which opens with `.version`");
        }
        while lexer.token != Token::End {
            module.item(&mut lexer)?;
        }
        Ok(module)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The major and minor number in `.version`.
    pub fn version(&self) -> (u32, u32) {
        self.version
    }

    /// The number in `.target sm_NN`.
    pub fn target(&self) -> u32 {
        self.target
    }

    /// The names of the kernels, in the order of the text.
    pub fn kernels(&self) -> impl Iterator<Item = &str> {
        self.functions.iter().filter(|it| it.is_kernel && it.body.is_some()).map(|it| it.name.as_str())
    }

    /// Line `number` (from 1) with its blanks tidied, for messages.
    pub fn line(&self, number: u32) -> String {
        let line = self.text.lines().nth((number as usize).wrapping_sub(1)).unwrap_or_default();
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    pub(crate) fn function(&self, name: &str) -> Option<&Function> {
        self.by_name.get(name).map(|&index| &self.functions[index])
    }

    pub(crate) fn kernel(&self, name: &str) -> Result<&Function> {
        self.function(name).filter(|it| it.is_kernel && it.is_defined()).ok_or_else(|| Error::NoKernel(name.to_owned()))
    }

    fn item(&mut self, lexer: &mut Lexer) -> Result<()> {
        let start = lexer.start;
        while let Token::Directive("visible" | "extern" | "weak" | "common") = lexer.token {
            lexer.advance();
        }
        match lexer.token {
            Token::Directive("version") => {
                lexer.advance();
                let numbers = if let Token::Number(text) = lexer.token { text.split_once('.') } else { None };
                let version = numbers.and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
                self.version = version.map_or_else(|| lexer.expected("a version"), Ok)?;
                lexer.advance();
            }
            Token::Directive("target") => {
                lexer.advance();
                let digits = lexer.word()?.trim_matches(|c: char| !c.is_ascii_digit());
                self.target = digits.parse().or_else(|_| lexer.error("the target is not sm_NN"))?;
                while lexer.eat(b',') {
                    lexer.word()?;
                }
            }
            Token::Directive("address_size") => {
                lexer.advance();
                if lexer.count()? != 64 {
                    return lexer.error("only 64-bit addresses are supported");
                }
            }
            Token::Directive("file" | "loc") => lexer.skip_line(),
            Token::Directive("section") => lexer.skip_braces()?,
            Token::Directive("pragma") => lexer.skip_past(b';')?,
            Token::Directive("entry" | "func") => {
                let function = Function::parse(lexer, start)?;
                if function.is_defined() || !self.by_name.contains_key(&function.name) {
                    self.by_name.insert(function.name.clone(), self.functions.len());
                }
                self.functions.push(function);
            }
            Token::Directive(space) if Space::from_name(space).is_some() => {
                let variable = Variable::parse(lexer)?;
                lexer.expect(b';')?;
                self.variables.push((variable, start..lexer.previous_end));
            }
            _ => return lexer.expected("a variable or a function"),
        }
        Ok(())
    }
}

impl Function {
    pub fn is_defined(&self) -> bool {
        self.body.is_some()
    }

    fn parse(lexer: &mut Lexer, start: usize) -> Result<Self> {
        let is_kernel = lexer.advance() == Token::Directive("entry");
        let results = parameters(lexer)?;
        let name = lexer.word()?.to_owned();
        let parameters = parameters(lexer)?;
        let (mut max_threads, mut required_threads, mut cluster_size) = (None, None, None);
        while let Token::Directive(directive) = lexer.token {
            lexer.advance();
            match directive {
                "maxntid" => max_threads = Some(dimensions(lexer)?),
                "reqntid" => required_threads = Some(dimensions(lexer)?),
                "reqnctapercluster" => cluster_size = Some(dimensions(lexer)?),
                "pragma" => lexer.skip_past(b';')?,
                "maxnreg" | "maxclusterrank" | "minnctapersm" | "maxnctapersm" => _ = lexer.count()?,
                "noreturn" | "explicitcluster" => {}
                _ => return lexer.error(format!("`.{directive}` is not supported on a function")),
            }
        }
        let body = (lexer.token == Token::Punct(b'{')).then_some((lexer.start, lexer.line));
        if body.is_some() { lexer.skip_braces() } else { lexer.expect(b';') }?;
        let span = start..lexer.previous_end;
        Ok(Self { name, is_kernel, results, parameters, max_threads, required_threads, cluster_size, body, span })
    }
}

fn parameters(lexer: &mut Lexer) -> Result<Vec<Variable>> {
    if lexer.eat(b'(') { lexer.list(b')', Variable::parse) } else { Ok(Vec::new()) }
}

fn dimensions(lexer: &mut Lexer) -> Result<[u32; 3]> {
    let mut dimensions = [lexer.count()?, 1, 1];
    for dimension in &mut dimensions[1..] {
        if lexer.eat(b',') {
            *dimension = lexer.count()?;
        }
    }
    Ok(dimensions)
}
