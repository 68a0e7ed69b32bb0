//! A kernel's arguments as the command line writes them, and the `.npy` files behind them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use npyz::{DType, Endianness, NpyHeader, TypeChar, WriteOptions, WriterBuilder};
use recubin::Argument;
use recubin::instrument::check::Element;

use super::input;

/// The largest `out:` buffer, in bytes.
const MAX_BUFFER: u64 = 1 << 36;

const FORMS: &str = "write it like i32:5, u64:0x10, f32:0.5, bytes:00ff, in:x.npy, inout:y.npy or out:z.npy:f32x1024";

/// What there is to know of an argument besides its bytes.
#[derive(Default)]
pub struct Description {
    /// As it was written.
    pub text: String,
    /// The file that gets the buffer after a launch, and what precedes the buffer in it.
    pub destination: Option<(PathBuf, Vec<u8>)>,
    /// The size of a buffer's elements, if they are plain numbers, and whether they are floats.
    pub element: Option<(usize, bool)>,
    pub array: Array,
}

/// What the checker is told of a buffer.
#[derive(Default)]
pub struct Array {
    /// That of its file.
    pub name: String,
    pub element: Option<Element>,
    /// The elements in a row, or 0 if it has one dimension.
    pub width: u64,
    pub is_initialised: bool,
}

impl Array {
    fn new(path: &Path, dtype: &DType, shape: &[u64], is_initialised: bool) -> Self {
        let element = || {
            let DType::Plain(plain) = dtype else { return None };
            let size = plain.num_bytes().filter(|&size| size <= 8)? as u8;
            match plain.type_char() {
                TypeChar::Float => Some(Element::Float(size)),
                TypeChar::Int => Some(Element::Signed(size)),
                TypeChar::Uint | TypeChar::Bool => Some(Element::Unsigned(size)),
                _ => None,
            }
        };
        let width = if let [_, .., last] = *shape { last } else { 0 };
        Self { name: path.display().to_string(), element: element(), width, is_initialised }
    }
}

pub fn parse(text: &str) -> Result<(Argument, Description)> {
    let parse = || {
        let (kind, rest) = text.split_once(':').context(FORMS)?;
        match &*kind.trim().to_ascii_lowercase() {
            "in" => read(rest.as_ref()).map(|(buffer, it)| (buffer, Description { destination: None, ..it })),
            "inout" => read(rest.as_ref()),
            "out" => create(rest),
            kind => Ok((Argument::Value(value(kind, &rest.trim().to_ascii_lowercase())?), Description::default())),
        }
    };
    let (argument, description) = parse().with_context(|| format!("the argument {text:?}"))?;
    Ok((argument, Description { text: text.to_owned(), ..description }))
}

/// NumPy's letter for a type such as `f32`, and its size in bytes.
fn number_type(name: &str) -> Option<(&str, usize)> {
    let (letter, bits) = name.split_at_checked(1)?;
    let size = 1 << ["8", "16", "32", "64"].iter().position(|&it| it == bits)?;
    (["i", "u"].contains(&letter) || letter == "f" && size > 1).then_some((letter, size))
}

fn value(kind: &str, text: &str) -> Result<Vec<u8>> {
    let is_not = || format!("{text:?} is not a value of type {kind}");
    match (kind, number_type(kind)) {
        ("bytes", _) => {
            let digits: Option<Vec<_>> = text.chars().map(|digit| digit.to_digit(16)).collect();
            let digits =
                digits.filter(|digits| digits.len() % 2 == 0).context("bytes are pairs of hexadecimal digits")?;
            Ok(digits.chunks(2).map(|pair| (16 * pair[0] + pair[1]) as u8).collect())
        }
        ("f32", _) => Ok(text.parse::<f32>().ok().with_context(is_not)?.to_le_bytes().to_vec()),
        ("f64", _) => Ok(text.parse::<f64>().ok().with_context(is_not)?.to_le_bytes().to_vec()),
        ("f16", _) => bail!("give the bits of a half, as in u16:0x3c00"),
        (_, Some((letter, size))) => {
            let number =
                text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| i128::from_str_radix(digits, 16));
            // Hexadecimal gives the bits, whatever the sign.
            let least = if letter == "i" && !text.starts_with("0x") { -1 << (8 * size - 1) } else { 0 };
            let number = number.ok().filter(|number| (least..least + (1 << (8 * size))).contains(number));
            Ok(number.with_context(is_not)?.to_le_bytes()[..size].to_vec())
        }
        _ => bail!(FORMS),
    }
}

fn read(path: &Path) -> Result<(Argument, Description)> {
    let file = input::read(path)?;
    let mut data = &*file;
    let header = NpyHeader::from_reader(&mut data).context("not a .npy file")?;
    let element = match header.dtype() {
        dtype if dtype.uses_pickled_array() => bail!("it holds Python objects"),
        DType::Plain(plain) if plain.endianness() == Endianness::Big => bail!("it is big-endian, and GPUs are not"),
        DType::Plain(plain) => plain
            .num_bytes()
            .filter(|size| (1..=8).contains(size))
            .map(|size| (size, plain.type_char() == TypeChar::Float)),
        _ => None,
    };
    let size = header
        .dtype()
        .num_bytes()
        .and_then(|size| header.shape().iter().try_fold(size as u64, |size, &n| size.checked_mul(n)));
    ensure!(size == Some(data.len() as u64), "its {} bytes of data are not what its shape and type need", data.len());
    let destination = Some((path.to_owned(), file[..file.len() - data.len()].to_vec()));
    let array = Array::new(path, &header.dtype(), header.shape(), true);
    Ok((Argument::Buffer(data.to_vec()), Description { destination, element, array, ..Description::default() }))
}

/// A buffer of zeros, from `z.npy:f32x1024` or `z.npy:u8x480x640`.
fn create(text: &str) -> Result<(Argument, Description)> {
    let (path, layout) = text.rsplit_once(':').context(FORMS)?;
    let layout = layout.to_ascii_lowercase();
    let (name, shape) = layout.split_once('x').context(FORMS)?;
    let (letter, element_size) =
        number_type(name).with_context(|| format!("{name:?} is not a type such as u8, i32 or f32"))?;
    let shape: Vec<u64> = shape.split('x').map(str::parse).collect::<Result<_, _>>().ok().context(FORMS)?;
    let size = shape.iter().try_fold(element_size as u64, |size, &count| size.checked_mul(count));
    let size =
        size.filter(|&size| size <= MAX_BUFFER).with_context(|| format!("a buffer has at most {MAX_BUFFER} bytes"))?;
    let mut zeros = Vec::new();
    zeros.try_reserve_exact(size as usize).with_context(|| format!("cannot allocate {size} bytes"))?;
    zeros.resize(size as usize, 0);

    let dtype =
        DType::new_scalar(format!("{}{letter}{element_size}", if element_size == 1 { '|' } else { '<' }).parse()?);
    let array = Array::new(path.as_ref(), &dtype, &shape, false);
    let header = WriteOptions::new_header_only().dtype(dtype).shape(&shape).writer(Vec::new()).write_header_only()?;
    let (destination, element) = (Some((path.into(), header)), Some((element_size, letter == "f")));
    Ok((Argument::Buffer(zeros), Description { destination, element, array, ..Description::default() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_have_the_bytes_of_their_types() {
        let parsed = |text| parse(text).map(|(argument, _)| argument).ok();
        assert_eq!(parsed("i32:-5"), Some((-5).into()));
        assert_eq!(parsed("U64:0X10"), Some(16_u64.into()));
        assert_eq!(parsed("i8:0xff"), Some((-1_i8).into()));
        assert_eq!(parsed("f32:0.5"), Some(0.5_f32.into()));
        assert_eq!(parsed("f64:-Inf"), Some(f64::NEG_INFINITY.into()));
        assert_eq!(parsed("bytes:00Ff"), Some(0xff00_u16.into()));
        assert_eq!(parsed("out:a:b.npy:u16x2x3"), Some(Argument::Buffer(vec![0; 12])));
        for bad in ["5", "i32:", "i8:128", "u8:-1", "i32:1.5", "f8:1", "é:1", "bytes:abc", "out:z.npy", "out:z:f32x-1"]
        {
            assert_eq!(parsed(bad), None, "{bad}");
        }
        assert_eq!(parsed("out:z.npy:f64x4294967296x4294967296"), None);
    }
}
