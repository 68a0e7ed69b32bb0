//! A spec: a library's functions, their signatures, and what each call moves and does.

mod expression;
pub mod formula;
mod tokens;
pub mod types;

#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};

use self::expression::Parser;
use self::formula::{Capture, Formula};
use self::types::{Signature, Types};
use crate::Result;
use crate::fields::{self, Field};

const BUILT_IN: [(&str, &str); 3] = [
    ("blas", include_str!("../../specs/blas.toml")),
    ("fftw", include_str!("../../specs/fftw.toml")),
    ("zlib", include_str!("../../specs/zlib.toml")),
];
const MAX_LIBRARIES: usize = 32;
const MAX_FUNCTIONS: usize = 4096;
/// The longest that a string may grow by substitution.
const MAX_TEXT: usize = 1 << 16;

/// A library's functions, and what each call of them moves and does.
pub struct Spec {
    pub(crate) libraries: Vec<String>,
    pub(crate) functions: Vec<Function>,
    /// The work in a second that an accelerator is taken to do, where no model says.
    pub(crate) rate: Option<f64>,
}

pub struct Function {
    pub signature: Signature,
    pub captures: Vec<Capture>,
    /// Bytes in and bytes out.
    pub volumes: [Formula; 2],
    /// The sum of those, if it is not given.
    pub work: Option<Formula>,
    pub handle: Option<Handle>,
}

/// Some libraries take the sizes in one call, and do the work in others.
pub enum Handle {
    /// The call only plans. Its volumes are kept under this value.
    Makes(Formula),
    /// The call has the volumes that are kept under this value.
    Uses(Formula),
}

/// Text for the `{names}` in a function's strings.
type Row<'a> = HashMap<&'a str, String>;

#[derive(Default)]
struct Scope<'a> {
    types: Types,
    definitions: Vec<(&'a str, Field<'a>)>,
    sets: HashMap<&'a str, Vec<Row<'a>>>,
}

impl Spec {
    /// The text of a spec that ships with recubin.
    pub fn built_in(name: &str) -> Option<&'static str> {
        BUILT_IN.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)).map(|(_, text)| text)
    }

    /// Reads a spec's TOML.
    pub fn parse(text: &str) -> Result<Self> {
        fields::read(text, |top| {
            let [_, libraries, rate, types, define, sets, functions] =
                top.keys(["format", "libraries", "rate", "types", "define", "sets", "function"])?;
            let (scope, mut names) = (Scope::read(types, define, sets)?, HashSet::new());
            let libraries = libraries.map(Field::items).filter(|it| (1..=MAX_LIBRARIES).contains(&it.len()));
            let libraries = libraries.ok_or_else(|| {
                top.error(format_args!("`libraries` must name 1 to {MAX_LIBRARIES} files, such as \"libz.so*\""))
            })?;
            let (libraries, rate) =
                (libraries.into_iter().map(library).collect::<Result<_>>()?, rate.map(Field::positive).transpose()?);
            let mut spec = Self { libraries, functions: Vec::new(), rate };
            for entry in functions.map(Field::items).unwrap_or_default() {
                for function in scope.functions(entry, MAX_FUNCTIONS - spec.functions.len())? {
                    if !names.insert(function.signature.name.clone()) {
                        return Err(entry.error(format_args!("{} is described twice", function.signature.name)));
                    }
                    spec.functions.push(function);
                }
            }
            if spec.functions.is_empty() { Err(top.error("there is no [[function]]")) } else { Ok(spec) }
        })
    }
}

/// The pattern for a library's files. A name without a version stands for all versions, and a path for its last part.
fn library(field: Field<'_>) -> Result<String> {
    let name = field.string()?.trim().rsplit('/').next().unwrap_or_default().to_owned();
    if name.is_empty() || name.contains('\0') {
        return Err(field.error("that is no name of a file"));
    }
    Ok(if name.ends_with('*') {
        name
    } else if name.contains(".so") {
        name + "*"
    } else {
        name + ".so*"
    })
}

/// A string, with each `{name}` replaced, and those in what replaces them too.
fn substitute(field: Field<'_>, row: &Row<'_>) -> Result<String> {
    let mut text = field.string()?;
    for _ in 0..MAX_TEXT.isqrt() {
        let Some(open) = text.find('{') else { return Ok(text) };
        let name = text[open + 1..].split('}').next().unwrap_or_default();
        let Some(value) = row.get(name).filter(|_| text[open..].contains('}') && text.len() < MAX_TEXT) else {
            return Err(field.error_in(0, format_args!("no set under `each` gives {{{}}}", name.escape_debug())));
        };
        text.replace_range(open..open + name.len() + 2, value);
    }
    Err(field.error_in(0, "its {names} have no end"))
}

impl<'a> Scope<'a> {
    fn read(types: Option<Field<'a>>, define: Option<Field<'a>>, sets: Option<Field<'a>>) -> Result<Self> {
        let mut scope =
            Self { definitions: define.map(Field::entries).transpose()?.unwrap_or_default(), ..Self::default() };
        for field in types.map(Field::items).unwrap_or_default() {
            scope.types.declare(&field.string()?).map_err(|(line, cause)| field.error_in(line, cause))?;
        }
        let row =
            |row: Field<'a>| row.entries()?.into_iter().map(|(name, value)| Ok((name, value.string()?))).collect();
        for (name, set) in sets.map(Field::entries).transpose()?.unwrap_or_default() {
            scope.sets.insert(name, set.items().into_iter().map(row).collect::<Result<_>>()?);
        }
        Ok(scope)
    }

    /// Each choice of one row from each of the sets, as long as there are at most `room`.
    fn rows(&self, sets: Vec<Field<'_>>, room: usize) -> Result<Vec<Row<'a>>> {
        sets.into_iter().try_fold(vec![Row::new()], |rows, field| {
            let name = field.string()?;
            let set = self.sets.get(&*name).ok_or_else(|| field.error(format_args!("there is no set {name:?}")))?;
            let join = |(row, other): (&Row<'a>, &Row<'a>)| row.clone().into_iter().chain(other.clone()).collect();
            Ok(rows.iter().flat_map(|row| set.iter().map(move |other| (row, other))).take(room + 1).map(join).collect())
        })
    }

    /// The functions that one entry describes.
    fn functions(&self, entry: Field<'_>, room: usize) -> Result<Vec<Function>> {
        let [signatures, each, bytes_in, bytes_out, work, makes, uses] =
            entry.keys(["signature", "each", "bytes_in", "bytes_out", "work", "makes", "uses"])?;
        let signatures = signatures.ok_or_else(|| entry.error("the function has no `signature`"))?.items();
        if let Some(other) = uses.and(bytes_in.or(bytes_out).or(work).or(makes)) {
            return Err(
                other.error("a function with `uses` has the volumes of the call that made its handle, and no others")
            );
        }
        let rows = self.rows(each.map(Field::items).unwrap_or_default(), room)?;
        if rows.len() * signatures.len() > room {
            return Err(entry.error(format_args!("the spec has over {MAX_FUNCTIONS} functions")));
        }
        let definitions =
            self.definitions.iter().map(|&(name, field)| Ok((name, field.string()?))).collect::<Result<_>>()?;
        let function = |(row, field): (&Row<'_>, Field<'_>)| {
            let signature =
                self.types.signature(&substitute(field, row)?).map_err(|(line, cause)| field.error_in(line, cause))?;
            let mut parser = Parser::new(&self.types, &signature, &definitions);
            let mut parse = |field: Option<Field<'_>>| {
                field
                    .map(|it| parser.parse(&substitute(it, row)?).map_err(|(line, cause)| it.error_in(line, cause)))
                    .transpose()
            };
            let volumes = [parse(bytes_in)?, parse(bytes_out)?].map(|formula| formula.unwrap_or(Formula::Number(0.0)));
            let (work, handle) = (parse(work)?, parse(makes)?.map(Handle::Makes).or(parse(uses)?.map(Handle::Uses)));
            Ok(Function { captures: parser.captures, signature, volumes, work, handle })
        };
        rows.iter().flat_map(|row| signatures.iter().map(move |&field| (row, field))).map(function).collect()
    }
}
