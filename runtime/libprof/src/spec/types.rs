//! C's types, declarations and signatures, with their layout on x86-64.

use std::collections::HashMap;

use super::tokens::{Result, Tokens, is_name};

const IGNORED: [&str; 7] = ["const", "volatile", "restrict", "__restrict", "__restrict__", "extern", "register"];
const BASIC: [&str; 11] =
    ["void", "char", "short", "int", "long", "signed", "unsigned", "float", "double", "_Complex", "complex"];
const MAX_POINTERS: usize = 16;
const MAX_PARAMETERS: usize = 64;

/// A value that fits in a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scalar {
    Signed(u8),
    Unsigned(u8),
    Float,
    Double,
}

#[derive(Clone, Debug)]
pub enum Type {
    Void,
    Scalar(Scalar),
    LongDouble,
    /// Of two floats or two doubles, by its size.
    Complex(u64),
    Pointer(Box<Type>),
    /// Passed as a pointer, and read as the value.
    Reference(Box<Type>),
    /// A structure, or a name that was never declared.
    Named(String),
}

pub struct Structure {
    pub members: HashMap<String, (u64, Type)>,
    size: u64,
    alignment: u64,
}

/// What a spec has declared.
#[derive(Default)]
pub struct Types {
    aliases: HashMap<String, Type>,
    pub structures: HashMap<String, Structure>,
}

pub struct Signature {
    pub name: String,
    pub result: Type,
    pub parameters: Vec<(Option<String>, Type)>,
}

impl Scalar {
    pub const ADDRESS: Self = Self::Unsigned(8);

    pub fn size(self) -> u64 {
        match self {
            Self::Signed(bytes) | Self::Unsigned(bytes) => bytes.into(),
            Self::Float => 4,
            Self::Double => 8,
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Signed(_) | Self::Unsigned(_))
    }
}

fn standard(name: &str) -> Option<Scalar> {
    let bytes = |bits: &str| {
        bits.strip_suffix("_t")?.parse::<u8>().ok().filter(|it| [8, 16, 32, 64].contains(it)).map(|it| it / 8)
    };
    match name {
        "size_t" | "uintptr_t" => Some(Scalar::Unsigned(8)),
        "ssize_t" | "intptr_t" | "ptrdiff_t" | "off_t" => Some(Scalar::Signed(8)),
        "bool" | "_Bool" => Some(Scalar::Unsigned(1)),
        _ => name
            .strip_prefix("uint")
            .and_then(bytes)
            .map(Scalar::Unsigned)
            .or(name.strip_prefix("int").and_then(bytes).map(Scalar::Signed)),
    }
}

fn basic(words: &[&str]) -> Type {
    let has = |word| words.contains(&word);
    let bytes = [("char", 1), ("short", 2), ("long", 8)].into_iter().find(|(word, _)| has(word)).map_or(4, |it| it.1);
    match () {
        () if has("void") => Type::Void,
        () if has("long") && has("double") && words.len() == 2 => Type::LongDouble,
        () if has("long") && has("double") => Type::Named(words.join(" ")),
        () if has("_Complex") || has("complex") => Type::Complex(if has("float") { 8 } else { 16 }),
        () if has("float") => Type::Scalar(Scalar::Float),
        () if has("double") => Type::Scalar(Scalar::Double),
        () if has("unsigned") => Type::Scalar(Scalar::Unsigned(bytes)),
        () => Type::Scalar(Scalar::Signed(bytes)),
    }
}

fn skip_qualifiers(tokens: &mut Tokens<'_>) {
    while IGNORED.iter().any(|word| tokens.accept(word)) {}
}

/// Skips to the bracket that closes one just read.
fn skip_brackets(tokens: &mut Tokens<'_>, [open, close]: [&str; 2]) -> Result<()> {
    let mut depth = 1;
    while depth > 0 && !tokens.peek().is_empty() {
        let token = tokens.take();
        depth += i32::from(token == open) - i32::from(token == close);
    }
    if depth == 0 { Ok(()) } else { tokens.expect(close) }
}

/// A name with its type, and for an array its length if that is a number.
struct Declared<'a>(Option<&'a str>, Type, Option<Option<u64>>);

impl Types {
    /// Takes in `typedef`s and structures.
    pub fn declare(&mut self, text: &str) -> Result<()> {
        let tokens = &mut Tokens::new(text);
        while !tokens.peek().is_empty() {
            let is_alias = tokens.accept("typedef");
            let mut base = self.base(tokens)?;
            if let (Type::Named(name), true) = (&mut base, tokens.accept("{")) {
                if name.is_empty() {
                    *name = format!("structure {}", self.structures.len() + 1);
                }
                let structure = self.structure(tokens)?;
                self.structures.insert(name.clone(), structure);
            }
            let mut has_more = is_alias;
            while has_more {
                let Declared(name, ty, length) = declarator(tokens, base.clone())?;
                let Some(name) = name else { return tokens.unexpected("a name") };
                // An array, such as a complex number of FFTW's, is only ever pointed to.
                self.aliases.insert(name.to_owned(), if length.is_some() { Type::Named(name.to_owned()) } else { ty });
                has_more = tokens.accept(",");
            }
            tokens.expect(";")?;
        }
        Ok(())
    }

    fn structure(&self, tokens: &mut Tokens<'_>) -> Result<Structure> {
        let mut structure = Structure { members: HashMap::new(), size: 0, alignment: 1 };
        while !tokens.accept("}") {
            let (base, mut is_first) = (self.base(tokens)?, true);
            while std::mem::take(&mut is_first) || tokens.accept(",") {
                let Declared(name, ty, length) = declarator(tokens, base.clone())?;
                let (size, alignment) = self.layout(&ty).or_else(|cause| tokens.fail(cause))?;
                let (Some(name), Some(count)) = (name, length.unwrap_or(Some(1))) else {
                    return tokens.fail("a member needs a name, and an array a number for its length");
                };
                let offset = structure.size.next_multiple_of(alignment);
                structure.members.insert(name.to_owned(), (offset, if length.is_some() { Type::Void } else { ty }));
                structure.size = offset.saturating_add(size.saturating_mul(count));
                structure.alignment = structure.alignment.max(alignment);
                if structure.size > u32::MAX.into() {
                    return tokens.fail("the structure is over 4 GiB");
                }
            }
            tokens.expect(";")?;
        }
        Ok(Structure { size: structure.size.next_multiple_of(structure.alignment), ..structure })
    }

    /// A type's size and alignment.
    pub fn layout(&self, ty: &Type) -> std::result::Result<(u64, u64), String> {
        match ty {
            Type::Void => Err("void has no size".into()),
            Type::Scalar(scalar) => Ok((scalar.size(), scalar.size())),
            Type::LongDouble => Ok((16, 16)),
            Type::Complex(size) => Ok((*size, size / 2)),
            Type::Pointer(_) | Type::Reference(_) => Ok((8, 8)),
            Type::Named(name) => (self.structures.get(name).map(|it| (it.size, it.alignment)))
                .ok_or_else(|| format!("the type `{name}` is not known; declare it under `types`")),
        }
    }

    /// What a declaration starts with.
    fn base(&self, tokens: &mut Tokens<'_>) -> Result<Type> {
        let mut words = Vec::new();
        skip_qualifiers(tokens);
        while BASIC.contains(&tokens.peek()) {
            words.push(tokens.take());
            skip_qualifiers(tokens);
        }
        if !words.is_empty() {
            return Ok(basic(&words));
        }
        let tag =
            |tokens: &mut Tokens<'_>| if is_name(tokens.peek()) { tokens.take().to_owned() } else { String::new() };
        if tokens.accept("enum") {
            tag(tokens);
            tokens.accept("{").then(|| skip_brackets(tokens, ["{", "}"])).transpose()?;
            Ok(Type::Scalar(Scalar::Signed(4)))
        } else if tokens.accept("struct") {
            Ok(Type::Named(tag(tokens)))
        } else if is_name(tokens.peek()) {
            let name = tokens.take();
            Ok(self.aliases.get(name).cloned().or(standard(name).map(Type::Scalar)).unwrap_or(Type::Named(name.into())))
        } else {
            tokens.unexpected("a type")
        }
    }

    /// A type without a name, as in `sizeof`.
    pub fn anonymous(&self, tokens: &mut Tokens<'_>) -> Result<Type> {
        let base = self.base(tokens)?;
        pointers(tokens, base)
    }

    pub fn signature(&self, text: &str) -> Result<Signature> {
        let tokens = &mut Tokens::nested(text)?;
        let (result, name, mut parameters) = (self.anonymous(tokens)?, tokens.name()?.to_owned(), Vec::new());
        self.check_passing(&result, true).or_else(|cause| tokens.fail(cause))?;
        tokens.expect("(")?;
        while !tokens.accept(")") {
            if !parameters.is_empty() {
                tokens.expect(",")?;
            }
            if tokens.accept("...") {
                return tokens.fail("a function with a variable number of arguments cannot be wrapped");
            }
            let base = self.base(tokens)?;
            let Declared(name, ty, length) = declarator(tokens, base)?;
            if matches!((name, &ty, &parameters[..], tokens.peek()), (None, Type::Void, [], ")")) {
                continue;
            }
            let ty = if length.is_some() { Type::Pointer(ty.into()) } else { ty };
            self.check_passing(&ty, false).or_else(|cause| tokens.fail(cause))?;
            if let Some(name) = name.filter(|&name| {
                parameters.iter().any(|(other, _): &(Option<String>, _)| other.as_deref() == Some(name))
            }) {
                return tokens.fail(format!("two parameters are named `{name}`"));
            } else if parameters.len() == MAX_PARAMETERS {
                return tokens.fail(format!("it has over {MAX_PARAMETERS} parameters"));
            }
            parameters.push((name.map(str::to_owned), ty));
        }
        tokens.accept(";");
        tokens.expect("").map(|()| Signature { name, result, parameters })
    }

    fn check_passing(&self, ty: &Type, is_result: bool) -> std::result::Result<(), String> {
        match ty {
            Type::Void if !is_result => Err("a parameter cannot be void".into()),
            Type::Complex(16) if !is_result => Err("a double complex can be passed only through a pointer".into()),
            Type::Named(name) => self.layout(ty).and(Err(format!("`{name}` can be passed only through a pointer"))),
            _ => Ok(()),
        }
    }
}

fn pointers(tokens: &mut Tokens<'_>, mut ty: Type) -> Result<Type> {
    skip_qualifiers(tokens);
    while tokens.accept("*") {
        ty = Type::Pointer(ty.into());
        let depth = std::iter::successors(Some(&ty), |it| if let Type::Pointer(to) = it { Some(to) } else { None });
        if depth.count() > MAX_POINTERS {
            return tokens.fail("there are too many pointers to pointers");
        }
        skip_qualifiers(tokens);
    }
    Ok(ty)
}

fn declarator<'a>(tokens: &mut Tokens<'a>, base: Type) -> Result<Declared<'a>> {
    let ty = pointers(tokens, base)?;
    let ty = if tokens.accept("&") { Type::Reference(ty.into()) } else { ty };
    let is_function = tokens.accept("(");
    is_function.then(|| tokens.expect("*")).transpose()?;
    let name = is_name(tokens.peek()).then(|| tokens.take());
    if is_function {
        tokens.expect(")").and_then(|()| tokens.expect("(")).and_then(|()| skip_brackets(tokens, ["(", ")"]))?;
        return Ok(Declared(name, Type::Pointer(Type::Void.into()), None));
    }
    let mut length = None;
    while tokens.accept("[") {
        let count = tokens.peek().parse::<u64>().ok().inspect(|_| _ = tokens.take()).filter(|_| tokens.peek() == "]");
        length =
            Some(length.unwrap_or(Some(1)).zip(count).map(|(before, count): (u64, _)| before.saturating_mul(count)));
        skip_brackets(tokens, ["[", "]"])?;
    }
    Ok(Declared(name, ty, length))
}
