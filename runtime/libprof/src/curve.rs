//! A quantity as a function of work, from a few measurements.

use crate::Totals;

/// Measurements within this factor of each other's work are taken as one.
const NEAR: f64 = 1.1;

/// Points of work and a value, both above 0, by work. Between them it follows a power law.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct Curve(pub Vec<(f64, f64)>);

/// The exponent of the power law through two points.
fn exponent(a: (f64, f64), b: (f64, f64)) -> f64 {
    (b.1 / a.1).ln() / (b.0 / a.0).ln()
}

impl Curve {
    /// The mean of a sum for one call, over groups of calls that are sorted by work.
    pub fn of(sizes: &[Totals], sum: impl Fn(&Totals) -> f64) -> Self {
        let mut groups: Vec<(f64, Totals)> = Vec::new();
        for size in sizes.iter().filter(|size| size.work > 0.0) {
            match groups.last_mut() {
                Some((least, group)) if size.each(size.work) < NEAR * *least => *group += *size,
                _ => groups.push((size.each(size.work), *size)),
            }
        }
        Self(groups.iter().map(|(_, it)| (it.each(it.work), it.each(sum(it)))).filter(|point| point.1 > 0.0).collect())
    }

    /// A time. Above the last point it grows with the work, and below the first it shrinks no faster than that.
    pub fn time(&self, work: f64) -> f64 {
        let below = if let [a, b, ..] = self.0[..] { exponent(a, b).clamp(0.0, 1.0) } else { 1.0 };
        self.at(work, [below, 1.0])
    }

    /// A volume, which outside the points follows the law through the first and the last.
    pub fn volume(&self, work: f64) -> f64 {
        self.at(work, [if let [a, .., b] = self.0[..] { exponent(a, b).clamp(0.0, 1.0) } else { 1.0 }; 2])
    }

    fn at(&self, work: f64, [below, above]: [f64; 2]) -> f64 {
        let (before, after) = self.0.split_at(self.0.partition_point(|point| point.0 < work));
        let (from, exponent) = match (before.last(), after.first()) {
            (Some(&a), Some(&b)) => (a, exponent(a, b)),
            (None, Some(&first)) => (first, below),
            (Some(&last), None) => (last, above),
            (None, None) => return 0.0,
        };
        from.1 * (work / from.0).powf(exponent)
    }
}
