//! Rebuilds 64-bit operations from pairs of words.
//!
//! Wherever two words are used as one number, [`Widener::widen`] looks at how both were made and makes the same thing
//! in 64 bits, from operands that are widened in turn. It reads only the function as it was: what is to be replaced
//! is noted, and replaced at the end.

mod compare;
mod sum;
mod words;

use recubin_ir::{Block, Builder, Function, Op, Sign, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::sums::is_low_word;

/// How long a chain of operands is followed at once. Longer ones are met in order, so their start is known by then.
const MAX_DEPTH: u32 = 48;

/// Gives the alignment of what a symbol or a parameter points to.
pub type Alignment<'a> = &'a dyn Fn(Op) -> u32;

struct Widener<'a, 'f> {
    b: Builder<'f>,
    alignment: Alignment<'a>,
    /// The block of each phi.
    homes: FxHashMap<Value, Block>,
    /// By lower and upper word; `None` where nothing better than packing them was found.
    known: FxHashMap<(Value, Value), Option<Value>>,
    /// The new phis that have no arguments yet, each with the two that it stands for.
    open_phis: Vec<[Value; 3]>,
    loads: FxHashSet<Value>,
    replacements: FxHashMap<Value, Value>,
    depth: u32,
    /// What one load of two words says of them.
    of_loads: Affinity,
}

pub fn run(function: &mut Function, alignment: Alignment<'_>) {
    let live = function.live_values();
    let homes = function.blocks().flat_map(|block| function[block].phis.iter().map(move |&phi| (phi, block))).collect();
    let mut widener = Widener {
        b: Builder::new(function),
        alignment,
        homes,
        known: FxHashMap::default(),
        open_phis: Vec::new(),
        loads: FxHashSet::default(),
        replacements: FxHashMap::default(),
        depth: 0,
        of_loads: Affinity::Sure,
    };
    for &value in &live {
        widener.visit(value);
    }
    widener.finish(&live);
    function.rewrite(Builder::NO_RULES);
    words::reuse(function);
}

impl Widener<'_, '_> {
    fn visit(&mut self, value: Value) {
        self.b.origin = self.b[value].origin;
        let better = match (self.b[value].op, &self.b[value].args[..]) {
            (Op::Pack, &[low, high]) => self.try_widen(low, high),
            (Op::Select, _) if self.b.ty(value) == Type::Bool => self.comparison(value),
            (Op::Add | Op::Extend(_), _) if self.b.ty(value) == Type::I32 => {
                self.carried_sum(value).map(|(_, sum)| self.b.high(sum))
            }
            (Op::Store(_), &[_, _, ref words @ ..]) if self.b.ty(words[0]) == Type::I32 && words.len() > 1 => {
                return self.store(value);
            }
            _ => None,
        };
        if let Some(better) = better.filter(|&better| better != value) {
            self.replacements.entry(value).or_insert(better);
        }
    }

    /// Stores whole numbers if all the words come from such.
    fn store(&mut self, store: Value) {
        let words = self.b[store].args[2..].to_vec();
        let mut is_whole = |pair: &[Value], of_loads| {
            self.of_loads = of_loads;
            self.b.constant(pair[1]).is_none() && self.affinity(pair[0], pair[1], 0) == Affinity::Sure
        };
        // Words that are only loaded, chosen and masked together may as well be a vector.
        let is_computed = words.chunks(2).any(|pair| is_whole(pair, Affinity::Possible));
        if words.chunks(2).all(|pair| is_whole(pair, Affinity::Sure)) && is_computed {
            let wholes: Vec<Value> = words.chunks(2).map(|pair| self.widen(pair[0], pair[1])).collect();
            self.b[store].args.truncate(2);
            self.b[store].args.extend(wholes);
        }
    }

    fn widen(&mut self, low: Value, high: Value) -> Value {
        self.try_widen(low, high).unwrap_or_else(|| self.b.pack(low, high))
    }

    fn try_widen(&mut self, low: Value, high: Value) -> Option<Value> {
        if let Some(&known) = self.known.get(&(low, high)) {
            return known;
        } else if self.depth == MAX_DEPTH {
            return None;
        }
        let origin = self.b.origin;
        if self.b.constant(high).is_none() {
            self.b.origin = self.b[high].origin.max(self.b[low].origin);
        }
        self.depth += 1;
        let whole = self.computed(low, high).or_else(|| self.moved(low, high));
        self.depth -= 1;
        self.b.origin = origin;
        self.known.insert((low, high), whole);
        whole
    }

    /// The number whose words these are by the way they were computed.
    fn computed(&mut self, low: Value, high: Value) -> Option<Value> {
        let b = &mut self.b;
        match (b.constant(low), b.constant(high)) {
            (Some(_), Some(_)) => return Some(b.pack(low, high)),
            (_, Some(0)) => return Some(b.unsigned(low, Type::I64)),
            _ => {}
        }
        if let Some([whole]) = b.matches(high, Op::High) {
            // Doubling a word that has been extended leaves its sign in the upper word.
            let doubled = [(Op::Shl, 1), (Op::Mul, 2)]
                .into_iter()
                .find_map(|(op, by)| b.with_constant(whole, op).filter(|it| it.1 == by));
            let signed = doubled.map(|(x, _)| x).filter(|&x| b[x].op == Op::Extend(Sign::Signed));
            return [whole].into_iter().chain(signed).find(|&whole| is_low_word(b, low, whole));
        }
        // `x << n` with `x >> (32 - n)`, or for no shift at all with the sign.
        if let Op::Shr(sign) = b[high].op
            && let Some((x, count @ 1..32)) = b.with_constant(high, Op::Shr(sign))
        {
            let extended = b.resize(sign, x, Type::I64);
            let shifted = b.shl_imm(extended, 32 - count as u32);
            let candidates = [shifted, extended].into_iter().take(1 + usize::from((sign, count) == (Sign::Signed, 31)));
            if let Some(whole) = candidates.into_iter().find(|&whole| is_low_word(b, low, whole)) {
                return Some(whole);
            }
        }
        if let Op::Shr(sign) = b[high].op
            && let Some([whole]) = b.matches(low, Op::Truncate)
            && let Some([pair, count]) = b.matches(whole, Op::Shr(sign))
            && b.matches(high, Op::Shr(sign)) == Some([b.high(pair), count])
        {
            return Some(whole);
        }
        if let Some(([x], [y])) =
            b.matches(low, Op::Extend(Sign::Signed)).zip(b.matches(high, Op::Extend(Sign::Signed)))
        {
            return (x == y && b.ty(x) == Type::Bool).then(|| b.resize(Sign::Signed, x, Type::I64));
        }
        self.aligned(low, high).or_else(|| self.parameter(low, high)).or_else(|| self.sum(low, high))
    }

    /// The number whose words these are because both took the same way: one load, one choice, one block's phis.
    fn moved(&mut self, low: Value, high: Value) -> Option<Value> {
        let op = (low != high).then_some(self.b[low].op)?;
        match (op, &self.b[low].args[..], &self.b[high].args[..]) {
            (Op::Result(_), ..) => {
                let (load, index) = self.loaded_pair(low, high)?;
                self.loads.insert(load);
                Some(self.b.result(load, index, Type::I64))
            }
            _ if self.b[high].op != op => None,
            (Op::Phi, ..) => {
                let block = self.homes.get(&low).filter(|&block| self.homes.get(&high) == Some(block))?;
                let phi = self.b.add_phi(*block, Type::I64);
                self.open_phis.push([phi, low, high]);
                let words = [(low, self.b.low(phi)), (high, self.b.high(phi))];
                words.into_iter().for_each(|(old, new)| _ = self.replacements.entry(old).or_insert(new));
                Some(phi)
            }
            (Op::Select, &[condition, x, y], &[same, upper_x, upper_y]) if condition == same => {
                let (x, y) = (self.widen(x, upper_x), self.widen(y, upper_y));
                Some(self.b.select(condition, x, y))
            }
            (Op::And | Op::Or | Op::Xor, &[x, y], &[p, q]) => {
                let mut fit = |&(p, q): &(Value, Value)| self.affinity(x, p, 0).min(self.affinity(y, q, 0));
                let (p, q) = [(p, q), (q, p)].into_iter().find(|order| fit(order) > Affinity::None)?;
                let operands = [self.widen(x, p), self.widen(y, q)];
                Some(self.b.apply(op, &operands))
            }
            _ => None,
        }
    }

    /// A number that is rounded down to a power of two, which leaves its upper word as it is.
    fn aligned(&mut self, low: Value, high: Value) -> Option<Value> {
        let (word, mask) = self.b.with_constant(low, Op::And)?;
        let unit = (mask as u32).wrapping_neg();
        let whole = unit.is_power_of_two().then(|| self.try_widen(word, high))??;
        Some(self.b.and_imm(whole, u64::from(unit).wrapping_neg()))
    }

    /// The load that gave both words, and the index of the pair in it.
    fn loaded_pair(&self, low: Value, high: Value) -> Option<(Value, u16)> {
        let (load, index) = self.b.result_of(low)?;
        let is_pair = index % 2 == 0 && self.b.result_of(high) == Some((load, index + 1));
        (is_pair && matches!(self.b[load].op, Op::Load { .. })).then_some((load, index / 2))
    }

    /// Two neighbouring words of a structure among the parameters, or of a constant.
    fn parameter(&mut self, low: Value, high: Value) -> Option<Value> {
        let place = |word| {
            let [pointer] = self.b.matches(word, Op::LoadInvariant)?;
            Some((pointer, self.b.with_constant(pointer, Op::Offset).unwrap_or((pointer, 0))))
        };
        let ((pointer, (base, offset)), (_, next)) = (place(low)?, place(high)?);
        let is_aligned = offset % 8 == 0 && (self.alignment)(self.b[base].op) >= 8;
        (next == (base, offset + 4) && is_aligned).then(|| self.b.make(Op::LoadInvariant, Type::I64, &[pointer]))
    }

    /// How likely it is that the words belong together. Any pairing in a sum is right, but only the true one helps.
    fn affinity(&mut self, low: Value, high: Value, depth: u32) -> Affinity {
        let (op, ours, theirs) = (self.b[low].op, self.b[low].args.clone(), self.b[high].args.clone());
        let alike = op == self.b[high].op && low != high;
        let operands = match op {
            Op::Phi if alike && self.homes.get(&low) == self.homes.get(&high) => 0..ours.len(),
            Op::Select if alike && ours[0] == theirs[0] => 1..3,
            Op::And | Op::Or | Op::Xor if alike => 0..0,
            Op::Result(_) if self.loaded_pair(low, high).is_some() => return self.of_loads,
            _ if self.b.constant(high).is_some() => {
                return if self.b.constant(low).is_some() { Affinity::Possible } else { Affinity::None };
            }
            _ => return if self.try_widen(low, high).is_some() { Affinity::Sure } else { Affinity::None },
        };
        let mut operands = operands.take(if depth < 3 { 3 } else { 0 });
        let is_sure = operands.any(|index| self.affinity(ours[index], theirs[index], depth + 1) == Affinity::Sure);
        if is_sure { Affinity::Sure } else { Affinity::Possible }
    }

    fn finish(mut self, live: &[Value]) {
        while let Some([phi, low, high]) = self.open_phis.pop() {
            self.b.origin = self.b[phi].origin;
            let pairs = self.b[low].args.clone().into_iter().zip(self.b[high].args.clone());
            self.b[phi].args = pairs.map(|(low, high)| self.widen(low, high)).collect();
        }
        for &word in live {
            if let Some((load, index)) = self.b.result_of(word).filter(|(load, _)| self.loads.contains(load)) {
                self.b.origin = self.b[word].origin;
                let whole = self.b.result(load, index / 2, Type::I64);
                self.replacements.insert(word, if index % 2 == 0 { self.b.low(whole) } else { self.b.high(whole) });
            }
        }
        for &load in &self.loads {
            if let Op::Load { element, count, .. } = &mut self.b[load].op {
                (*element, *count) = (Type::I64, *count / 2);
            }
        }
        self.replacements.into_iter().for_each(|(old, new)| self.b.replace(old, new));
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Affinity {
    None,
    Possible,
    Sure,
}
