//! Which lane holds which element of a matrix, and the shuffles that fetch one.
//!
//! In every layout of the PTX manual, each bit of a row's or a column's number is a bit of the lane's number or of the
//! element's place in the fragment. A layout is that list.

use recubin_ir::{Element, Form, Product};

use super::text::{Text, spelled};

/// Where a bit of a row's or a column's number comes from.
#[derive(Clone, Copy)]
enum Source {
    Lane(u32),
    Place(u32),
}

/// A bit of a number that may depend on the lane that computes it.
#[derive(Clone, Copy)]
pub enum Bit {
    Fixed(bool),
    OfLane(u32),
}

/// The sources of the row and of the column, from the lowest bit.
pub struct Layout {
    element: Element,
    axes: [Vec<Source>; 2],
}

/// The layouts of `a`, `b`, `c` and the result of a dense product.
pub fn of(product: Product) -> [Layout; 4] {
    use Source::{Lane as L, Place as P};
    let Product { a, b, c, d, .. } = product;
    let layout = |element, row: &[Source], column: &[Source]| Layout { element, axes: [row.to_vec(), column.to_vec()] };
    if let Form::Quads { a_by_rows, b_by_rows } = product.form {
        // Bits 2 and 3 of the lane tell the four products apart.
        let whole = [[L(0), L(1), L(4)].to_vec(), [P(0), P(1)].to_vec()];
        let across = [[P(0), P(1), L(4)].to_vec(), [L(0), L(1)].to_vec()];
        let ([row, a_depth], [column, b_depth]) =
            (if a_by_rows { &whole } else { &across }, if b_by_rows { &across } else { &whole });
        let sum = |element| match element {
            Element::F16 => layout(element, &[L(0), L(1), L(4)], &[P(0), P(1), P(2)]),
            _ => layout(element, &[L(0), P(1), L(4)], &[P(0), L(1), P(2)]),
        };
        return [layout(a, row, a_depth), layout(b, b_depth, column), sum(c), sum(d)];
    }
    let (packed, tall) = (a.per_value().ilog2(), u32::from(product.rows == 16));
    let rows = |place| [L(2), L(3), L(4), P(place)][..3 + tall as usize].to_vec();
    let depth = |next: u32| -> Vec<_> {
        let bits = (0..packed).map(P).chain([L(0), L(1)]).chain((next..).map(P));
        bits.take(product.depth.ilog2() as usize).collect()
    };
    let sum = |element| layout(element, &rows(1), &[P(0), L(0), L(1)]);
    [layout(a, &rows(packed), &depth(packed + tall)), layout(b, &depth(packed), &[L(2), L(3), L(4)]), sum(c), sum(d)]
}

/// The bits of `number`.
pub fn fixed(number: u32) -> Vec<Bit> {
    (0..u32::BITS).map(|bit| Bit::Fixed(number >> bit & 1 != 0)).collect()
}

impl Layout {
    /// The row and the column of the element at `place` in the running lane's fragment.
    pub fn coordinates(&self, place: u32) -> [Vec<Bit>; 2] {
        let bit = |&source| match source {
            Source::Lane(bit) => Bit::OfLane(bit),
            Source::Place(bit) => Bit::Fixed(place >> bit & 1 != 0),
        };
        [0, 1].map(|axis| self.axes[axis].iter().map(bit).collect())
    }

    /// An integer whose low bits are the element at `coordinates`, and whose next bits are the elements that follow it
    /// in its value. `fragment` has the names of the running lane's values.
    pub fn fetch(&self, text: &mut Text, fragment: &[String], coordinates: [&[Bit]; 2]) -> String {
        let (mut lane, mut place) = ((0..5).map(Bit::OfLane).collect::<Vec<_>>(), Vec::new());
        for (&source, &bit) in self.axes.iter().zip(coordinates).flat_map(|(sources, bits)| sources.iter().zip(bits)) {
            match source {
                Source::Lane(index) => lane[index as usize] = bit,
                Source::Place(index) => place.push((index, bit)),
            }
        }
        let is_own = (0..).zip(&lane).all(|(index, bit)| matches!(*bit, Bit::OfLane(own) if own == index));
        let source = (!is_own).then(|| number(text, &lane));
        self.choose(text, fragment, source.as_deref(), &place, 0)
    }

    /// Settles the `open` bits of the place one by one. Where lanes differ in one, all fetch both and then choose.
    fn choose(
        &self,
        text: &mut Text,
        values: &[String],
        from: Option<&str>,
        open: &[(u32, Bit)],
        place: u32,
    ) -> String {
        let Some((&(index, bit), open)) = open.split_first() else { return self.at(text, values, from, place) };
        let with = |text: &mut Text, bit: bool| self.choose(text, values, from, open, place | u32::from(bit) << index);
        match bit {
            Bit::Fixed(bit) => with(text, bit),
            Bit::OfLane(_) => {
                let (clear, set, bit) = (with(text, false), with(text, true), number(text, &[bit]));
                let is_set = text.value(format!("icmp ne i32 {bit}, 0"));
                text.value(format!("select i1 {is_set}, i32 {set}, i32 {clear}"))
            }
        }
    }

    fn at(&self, text: &mut Text, values: &[String], from: Option<&str>, place: u32) -> String {
        let (holder, per_value) = (self.element.holder(), self.element.per_value());
        let (value, width) = (&values[(place / per_value) as usize], holder.bits());
        let own = text.value(format!("bitcast {} {value} to i{width}", spelled(holder)));
        let bits = match from {
            Some(lane) if width == 64 => text.shuffle_pair(&own, lane),
            Some(lane) => text.shuffle(&own, lane),
            None => own,
        };
        match place % per_value * self.element.bits() {
            0 => bits,
            offset => text.value(format!("lshr i32 {bits}, {offset}")),
        }
    }
}

/// The `i32` that has `bits`. Those that move by the same distance do so together.
fn number(text: &mut Text, bits: &[Bit]) -> String {
    let (mut constant, mut masks) = (0, std::collections::BTreeMap::<i32, u32>::new());
    for (index, &bit) in (0..).zip(bits) {
        match bit {
            Bit::Fixed(bit) => constant |= u32::from(bit) << index,
            Bit::OfLane(own) => *masks.entry(index - own as i32).or_default() |= 1 << own,
        }
    }
    let mut result = "0".to_owned();
    for (distance, mask) in masks {
        let lane = text.lane();
        let kept = text.value(format!("and i32 {lane}, {mask}"));
        let moved = text.value(format!("{} i32 {kept}, {}", if distance < 0 { "lshr" } else { "shl" }, distance.abs()));
        result = text.value(format!("or i32 {moved}, {result}"));
    }
    text.value(format!("or i32 {result}, {constant}"))
}
