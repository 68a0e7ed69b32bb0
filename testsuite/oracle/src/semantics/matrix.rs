//! `mma`: which lane holds which element, by the formulas of the PTX manual, and the product.
//!
//! The manual leaves open how sums are ordered and rounded. Here they are fused, in order of depth, and in at least
//! single precision.

use super::format::Arithmetic;
use super::{Format, Latitude, Round};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Element {
    Integer {
        bits: usize,
        signed: bool,
    },
    /// A float of eight bits, this many of which are its fraction.
    Tiny(u8),
    Truncated,
    Float(Format),
}

impl Element {
    fn from_name(name: &str) -> Option<Self> {
        Some(match name {
            "b1" | "s4" | "u4" | "s8" | "u8" | "s32" => {
                Self::Integer { bits: name[1..].parse().ok()?, signed: name.starts_with('s') }
            }
            "e4m3" => Self::Tiny(3),
            "e5m2" => Self::Tiny(2),
            "tf32" => Self::Truncated,
            "f16" => Self::Float(Format::Half),
            "bf16" => Self::Float(Format::Brain),
            "f32" => Self::Float(Format::Single),
            "f64" => Self::Float(Format::Double),
            _ => return None,
        })
    }

    fn bits(self) -> usize {
        match self {
            Self::Integer { bits, .. } => bits,
            Self::Tiny(_) => 8,
            Self::Truncated => 32,
            Self::Float(format) => 8 * format.bytes(),
        }
    }

    fn per_register(self) -> usize {
        32_usize.div_ceil(self.bits())
    }

    /// The exact value of element `index` of a fragment.
    fn read(self, registers: &[u64], index: usize) -> f64 {
        let (each, width) = (self.per_register(), self.bits());
        let bits = registers[index / each] >> (index % each * width) & u64::MAX >> (64 - width);
        match self {
            Self::Integer { signed, .. } => {
                (bits as i64 - (i64::from(signed && bits >> (width - 1) == 1) << width)) as f64
            }
            Self::Tiny(2) => Format::Half.read(bits << 8, false),
            Self::Tiny(_) if bits & 0x7f == 0x7f => f64::NAN,
            Self::Tiny(_) => {
                let exponent = (bits >> 3 & 15) as i32;
                let size = (bits & 7 | u64::from(exponent > 0) << 3) as f64 * 2_f64.powi(exponent.max(1) - 10);
                if bits >> 7 == 1 { -size } else { size }
            }
            Self::Truncated => Format::Single.read(bits & !0x1fff, false),
            Self::Float(format) => format.read(bits, false),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Matrix {
    D,
    A,
    B,
    C,
}

pub struct Product {
    rows: usize,
    depth: usize,
    /// By [`Matrix`].
    elements: [Element; 4],
    /// Whether `a` and `b` are stored by rows.
    by_rows: [bool; 2],
    sparse: bool,
    saturates: bool,
    xors: bool,
    round: Round,
}

impl Product {
    pub fn parse(opcode: &str) -> Option<Self> {
        let (mut shape, mut elements, mut by_rows, mut options) = (None, Vec::new(), Vec::new(), Vec::new());
        let mut round = Round::Nearest;
        for word in opcode.split('.') {
            match word {
                "mma" | "sync" | "aligned" | "and" | "popc" => {}
                "sp" | "sp::ordered_metadata" | "satfinite" | "xor" => options.push(word),
                "row" | "col" => by_rows.push(word == "row"),
                "rn" | "rz" | "rm" | "rp" => round = Round::from_name(word)?,
                _ if word.starts_with('m') => shape = word[1..].split_once("n8k"),
                _ => elements.push(Element::from_name(word)?),
            }
        }
        let has = |start| options.iter().any(|option| option.starts_with(start));
        Some(Self {
            rows: shape?.0.parse().ok().filter(|rows| [8, 16].contains(rows))?,
            depth: shape?.1.parse().ok().filter(|depth| [4, 8, 16, 32, 64, 128, 256].contains(depth))?,
            elements: elements.try_into().ok()?,
            by_rows: by_rows.try_into().ok()?,
            sparse: has("sp"),
            saturates: has("sat"),
            xors: has("xor"),
            round,
        })
    }

    /// How many products a warp computes at once.
    fn count(&self) -> usize {
        if self.rows == 8 && self.elements[1] == Element::Float(Format::Half) { 4 } else { 1 }
    }

    /// How many elements of `matrix` a lane holds.
    fn held(&self, matrix: Matrix) -> usize {
        let all = match matrix {
            Matrix::A => (self.rows * self.depth) >> usize::from(self.sparse),
            Matrix::B => self.depth * 8,
            Matrix::C | Matrix::D => self.rows * 8,
        };
        all * self.count() / 32
    }

    fn registers(&self, matrix: Matrix) -> usize {
        self.held(matrix).div_ceil(self.elements[matrix as usize].per_register())
    }

    /// The numbers of sources and of results.
    pub fn operands(&self) -> (usize, usize) {
        let fragments: usize = [Matrix::A, Matrix::B, Matrix::C].map(|it| self.registers(it)).iter().sum();
        (fragments + 2 * usize::from(self.sparse), self.registers(Matrix::D))
    }

    /// The product, the row and the column of element `i` of `lane`.
    fn position(&self, matrix: Matrix, lane: usize, i: usize) -> (usize, usize, usize) {
        let (group, thread, element) = (lane / 4, lane % 4, self.elements[matrix as usize]);
        if self.count() == 4 {
            let upper = lane / 16 * 4;
            let (row, column) = match matrix {
                Matrix::A if self.by_rows[0] => (thread + upper, i),
                Matrix::A => (i + upper, thread),
                Matrix::B if self.by_rows[1] => (thread, i + upper),
                Matrix::B => (i, thread + upper),
                _ if element.bits() == 16 => (thread + upper, i),
                _ => ((lane & 1) + (i & 2) + upper, (i & 4) + (lane & 2) + (i & 1)),
            };
            return (group % 4, row, column);
        }
        let (each, halves) = (element.per_register(), self.rows / 8);
        let (register, across) = (i / each, thread * each + i % each);
        match matrix {
            Matrix::A => (0, group + register % halves * 8, across + register / halves * 4 * each),
            Matrix::B => (0, across + register * 4 * each, group),
            Matrix::C | Matrix::D => (0, group + i / 2 * 8, thread * 2 + i % 2),
        }
    }

    /// The column that the stored element `index` of a sparse `row` belongs in. Two of every four units are stored,
    /// and two bits of metadata give the place of each.
    fn column(&self, sources: &[Vec<u64>], row: usize, index: usize) -> usize {
        let width = self.elements[1].bits();
        let unit = if width >= 16 { 16 } else { 8 };
        let (stored, within) = (index * width / unit, index * width % unit);
        let (chunk, chunks) = (stored / 2, self.depth * width / unit / 4);
        let (lanes, lane, nibble) = match unit {
            16 => (chunks / 4, chunk / 4, row / 8 * 4 + chunk % 4),
            _ => (chunks / 4, chunk / 8 * 2 + row / 8, chunk % 8),
        };
        let last = sources[0].len() - 1;
        let metadata = sources[row % 8 * 4 + (sources[0][last] as usize * lanes + lane) % 4][last - 1];
        let place = (metadata >> (4 * nibble + stored % 2 * 2) & 3) as usize;
        ((chunk * 4 + place) * unit + within) / width
    }

    /// The results of all 32 lanes, from their sources.
    pub fn compute(&self, sources: &[Vec<u64>], latitude: &Latitude) -> Vec<Vec<u64>> {
        let mut start = 0;
        let [a, b, c] = [Matrix::A, Matrix::B, Matrix::C].map(|matrix| {
            let mut whole = vec![vec![vec![0.0; self.depth.max(8)]; self.depth.max(16)]; self.count()];
            for (lane, i) in (0..32).flat_map(|lane| (0..self.held(matrix)).map(move |i| (lane, i))) {
                let (product, row, mut column) = self.position(matrix, lane, i);
                if self.sparse && matrix == Matrix::A {
                    column = self.column(sources, row, column);
                }
                whole[product][row][column] = self.elements[matrix as usize].read(&sources[lane][start..], i);
            }
            start += self.registers(matrix);
            whole
        });
        let (each, width) = (self.elements[0].per_register(), self.elements[0].bits());
        let element = |lane, i| {
            let (product, row, column) = self.position(Matrix::D, lane, i);
            let factors = (0..self.depth).map(|k| (a[product][row][k], b[product][k][column]));
            self.sum(c[product][row][column], factors, latitude) << (i % each * width)
        };
        let register = |lane, number: usize| (number * each..).take(each).map(|i| element(lane, i)).sum();
        (0..32).map(|lane| (0..self.registers(Matrix::D)).map(|number| register(lane, number)).collect()).collect()
    }

    fn sum(&self, start: f64, factors: impl Iterator<Item = (f64, f64)>, latitude: &Latitude) -> u64 {
        let Element::Float(result) = self.elements[0] else {
            let sum = start + factors.map(|(a, b)| if self.xors { (a - b).abs() } else { a * b }).sum::<f64>();
            return if self.saturates { sum as i32 as u32 } else { sum as i64 as u32 }.into();
        };
        let wide = if result == Format::Double { result } else { Format::Single };
        let bits = |value| wide.write(value, Round::Nearest);
        let add = |sum, (a, b)| wide.compute(Arithmetic::MultiplyAdd, self.round, [bits(a), bits(b), sum]);
        result.settle(result.write(wide.read(factors.fold(bits(start), add), false), Round::Nearest), latitude)
    }
}
