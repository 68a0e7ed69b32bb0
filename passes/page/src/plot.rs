//! Plots: points and lines on linear or logarithmic axes, bars, and heat maps.

use std::fmt::Display;

use crate::{Html, short};

const COLOURS: [&str; 6] = ["#2b6cb0", "#dd6b20", "#2f855a", "#9f3fa0", "#b7791f", "#c53030"];
/// The size of a plot, and the edges of the part that holds data.
const SIZE: [f64; 2] = [560.0, 300.0];
const ACROSS: [f64; 2] = [64.0, 545.0];
const UP: [f64; 2] = [255.0, 12.0];

/// What one direction of a [`Plot`] shows.
#[derive(Clone, Debug)]
pub struct Axis {
    label: String,
    is_logarithmic: bool,
}

impl Axis {
    /// Equal differences are equal distances.
    pub fn linear(label: impl Into<String>) -> Self {
        Self { label: label.into(), is_logarithmic: false }
    }

    /// Equal ratios are equal distances. Points that are not positive are left out.
    pub fn logarithmic(label: impl Into<String>) -> Self {
        Self { label: label.into(), is_logarithmic: true }
    }

    fn scaled(&self, value: f64) -> f64 {
        if self.is_logarithmic { value.log10() } else { value }
    }

    /// Round values, in the axis's scale, from below the least of `values` to above the greatest.
    fn ticks(&self, values: impl Iterator<Item = f64>) -> Vec<f64> {
        let (low, high) = values.fold((f64::MAX, f64::MIN), |(low, high), it| (low.min(it), high.max(it)));
        let (low, high) = if low > high { (0.0, 1.0) } else { (low, high) };
        let rough = (if low == high { low.abs().max(1.0) } else { high - low }) / 6.0;
        let power = 10_f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().map(|it| it * power).find(|&it| it >= rough).unwrap_or(10.0 * power);
        let step = if self.is_logarithmic { step.max(1.0) } else { step };
        let first = (low / step).floor();
        let steps = ((high / step).ceil() - first).clamp(1.0, 12.0) as u32;
        (0..=steps).map(|index| (first + f64::from(index)) * step).collect()
    }
}

/// Points that belong together.
#[derive(Clone, Debug)]
pub struct Series {
    /// For the legend, which leaves out an empty name.
    pub name: String,
    /// Those that are not finite are left out.
    pub points: Vec<(f64, f64)>,
    /// Whether a line joins them.
    pub is_line: bool,
}

/// Points and lines over two axes.
#[derive(Clone, Debug)]
pub struct Plot {
    /// From left to right.
    pub x: Axis,
    /// From bottom to top.
    pub y: Axis,
    /// Each in a colour of its own.
    pub series: Vec<Series>,
}

fn shape(tag: &'static str, attributes: &[(&'static str, &dyn Display)]) -> Html {
    Html::default().element(tag, attributes)
}

fn label(text: impl Display, [x, y]: [f64; 2], anchor: &str) -> Html {
    Html::text(text).element("text", &[("x", &x.round()), ("y", &y.round()), ("text-anchor", &anchor)])
}

impl Plot {
    /// The plot with its legend.
    pub fn html(&self) -> Html {
        let scaled = |series: &Series| -> Vec<_> {
            let points = series.points.iter().map(|&(x, y)| (self.x.scaled(x), self.y.scaled(y)));
            points.filter(|(x, y)| x.is_finite() && y.is_finite()).collect()
        };
        let all: Vec<_> = self.series.iter().map(scaled).collect();
        let across = self.x.ticks(all.iter().flatten().map(|point| point.0));
        let up = self.y.ticks(all.iter().flatten().map(|point| point.1));
        let place = |value: f64, ticks: &[f64], [start, end]: [f64; 2]| {
            (start + (end - start) * (value - ticks[0]) / (ticks[ticks.len() - 1] - ticks[0])).round()
        };
        let text = |axis: &Axis, tick: f64| short(if axis.is_logarithmic { 10_f64.powf(tick) } else { tick });
        let rule = |path: String| shape("path", &[("class", &"rule"), ("d", &path)]);

        let mut drawing = label(&self.x.label, [(ACROSS[0] + ACROSS[1]) / 2.0, SIZE[1] - 8.0], "middle");
        drawing += label(&self.y.label, [-(UP[0] + UP[1]) / 2.0, 13.0], "middle")
            .element("g", &[("transform", &"rotate(-90)")]);
        for &tick in &across {
            let x = place(tick, &across, ACROSS);
            drawing +=
                rule(format!("M{x} {}V{}", UP[0], UP[1])) + label(text(&self.x, tick), [x, UP[0] + 17.0], "middle");
        }
        for &tick in &up {
            let y = place(tick, &up, UP);
            drawing += rule(format!("M{} {y}H{}", ACROSS[0], ACROSS[1]));
            drawing += label(text(&self.y, tick), [ACROSS[0] - 6.0, y + 4.0], "end");
        }
        let mut legend = Html::default();
        for ((series, points), colour) in self.series.iter().zip(all).zip(COLOURS.iter().cycle()) {
            let mut pixels: Vec<_> =
                points.iter().map(|&(x, y)| (place(x, &across, ACROSS) as i32, place(y, &up, UP) as i32)).collect();
            if !series.is_line {
                pixels.sort_unstable();
            }
            pixels.dedup();
            let step = |(index, (x, y)): (usize, &(i32, i32))| match series.is_line && index > 0 {
                true => format!("L{x} {y}"),
                false => format!("M{x} {y}h0"),
            };
            let (path, class): (String, _) =
                (pixels.iter().enumerate().map(step).collect(), if series.is_line { "line" } else { "dots" });
            drawing += shape("path", &[("class", &class), ("stroke", colour), ("d", &path)]);
            if !series.name.is_empty() {
                let swatch = shape("i", &[("style", &format_args!("background:{colour}"))]);
                legend += (swatch + Html::text(&series.name)).within("span", "");
            }
        }
        let view = format!("0 0 {} {}", SIZE[0], SIZE[1]);
        drawing.element("svg", &[("class", &"plot"), ("viewBox", &view)]) + legend.within("div", "legend")
    }
}

/// Horizontal bars, each with a label, a length, and the text that follows it.
pub fn bars(bars: impl IntoIterator<Item = (Html, f64, String)>) -> Html {
    let bars: Vec<_> = bars.into_iter().collect();
    let longest = bars.iter().map(|bar| bar.1).fold(f64::MIN_POSITIVE, f64::max);
    let bar = |(label, length, text): (Html, f64, String)| {
        let filled = shape("i", &[("style", &format_args!("width:{:.1}%", 100.0 * length / longest))]);
        label.within("span", "") + filled.within("span", "") + Html::text(text).within("span", "n")
    };
    bars.into_iter().map(bar).collect::<Html>().within("div", "bars")
}

/// The colour for a share from 0, which is pale, to 1, which is deep red.
pub fn heat(share: f64) -> String {
    const STOPS: [[f64; 3]; 3] = [[255.0, 247.0, 222.0], [250.0, 160.0, 70.0], [175.0, 25.0, 35.0]];
    let scaled = 2.0 * share.clamp(0.0, 1.0);
    let (from, to) = if scaled < 1.0 { (STOPS[0], STOPS[1]) } else { (STOPS[1], STOPS[2]) };
    let part = if scaled < 1.0 { scaled } else { scaled - 1.0 };
    let [red, green, blue] = [0, 1, 2].map(|channel| (from[channel] + (to[channel] - from[channel]) * part) as u8);
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// `values` in rows of `width`, coloured from zero to the greatest, with a legend in `unit`. NaN leaves a gap.
pub fn heat_map(values: &[f64], width: usize, unit: &str) -> Html {
    const SHADES: usize = 32;
    let (width, greatest) = (width.max(1), values.iter().copied().fold(0.0, f64::max));
    let shade = |value: &f64| (!value.is_nan()).then(|| (value / greatest * SHADES as f64).round() as usize);
    let mut paths = vec![String::new(); SHADES + 1];
    for (y, row) in values.chunks(width).enumerate() {
        let mut x = 0;
        for run in row.chunk_by(|a, b| shade(a) == shade(b)) {
            if let Some(shade) = shade(&run[0]) {
                paths[shade] += &format!("M{x} {y}h{0}v1h-{0}z", run.len());
            }
            x += run.len();
        }
    }
    let drawn = paths.iter().enumerate().filter(|(_, path)| !path.is_empty());
    let drawing: Html = drawn
        .map(|(shade, path)| shape("path", &[("fill", &heat(shade as f64 / SHADES as f64)), ("d", path)]))
        .collect();
    let height = values.len().div_ceil(width).max(1);
    let (view, style) =
        (format!("0 0 {width} {height}"), format!("height:{}px", (560 * height / width).clamp(24, 300)));
    let attributes: [(_, &dyn Display); 4] =
        [("class", &"map"), ("viewBox", &view), ("preserveAspectRatio", &"none"), ("style", &style)];
    let ramp = format!("width:8em;background:linear-gradient(90deg,{},{},{})", heat(0.0), heat(0.5), heat(1.0));
    let legend = Html::text("0") + shape("i", &[("style", &ramp)]) + Html::text(format!("{} {unit}", short(greatest)));
    drawing.element("svg", &attributes) + legend.within("span", "").within("div", "legend")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_cover_the_values() {
        assert_eq!(Axis::linear("").ticks([3.0, 47.0].into_iter()), [0.0, 10.0, 20.0, 30.0, 40.0, 50.0]);
        assert_eq!(Axis::logarithmic("").ticks([0.5, 2.5].into_iter()), [0.0, 1.0, 2.0, 3.0]);
        assert_eq!(Axis::linear("").ticks([6.0].into_iter()), [6.0, 7.0]);
    }

    #[test]
    fn a_point_lands_between_the_edges_and_bad_ones_nowhere() {
        let points = vec![(1.0, 0.0), (100.0, 6.0), (0.0, 1.0), (10.0, f64::NAN)];
        let series = vec![Series { name: String::new(), points, is_line: true }];
        let drawn = Plot { x: Axis::logarithmic("x"), y: Axis::linear("y"), series }.html().to_string();
        assert!(drawn.contains("d=\"M64 255h0L545 12\""), "{drawn}");
    }
}
