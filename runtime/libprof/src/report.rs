//! A profile and its estimate, for a terminal, as JSON and as a page.

use std::fmt;

use recubin_page::{Axis, Html, Page, Plot, Series, Table, count, figures, percent, short};
use serde::Serialize;

use crate::{Estimate, FunctionEstimate, FunctionProfile, Model, Profile, Totals};

/// How many functions a terminal lists, and how many a page plots.
const LISTED: usize = 20;
const PLOTTED: usize = 12;
const HEADINGS: [&str; 9] =
    ["function", ">calls", ">nested", ">seconds", ">CPU", ">bytes in", ">bytes out", ">offloaded, s", ">gains from"];

/// A profile with its estimate. Its JSON is the profile's, with `estimate` added, and its text is for a terminal.
#[derive(Serialize)]
pub struct Report {
    /// What was recorded.
    #[serde(flatten)]
    pub profile: Profile,
    /// What follows from it.
    pub estimate: Estimate,
    #[serde(skip)]
    is_assumed: bool,
}

fn times(speedup: f64) -> String {
    format!("{}x", short(speedup))
}

impl Report {
    /// Without a model, it assumes one.
    pub fn new(profile: Profile, model: Option<Model>) -> Self {
        let is_assumed = model.is_none();
        Self { estimate: profile.estimate(model.unwrap_or_else(|| Model::assumed(&profile))), profile, is_assumed }
    }

    fn estimate_for(&self, function: &FunctionProfile) -> Option<&FunctionEstimate> {
        self.estimate.functions.iter().find(|estimate| estimate.name == function.name)
    }

    fn counters(&self) -> Vec<&str> {
        self.profile
            .functions
            .iter()
            .take(1)
            .flat_map(|function| function.counters.keys())
            .map(String::as_str)
            .collect()
    }

    /// For [`HEADINGS`] and the counters.
    fn row(&self, function: &FunctionProfile) -> Vec<String> {
        let (Totals { calls, seconds, bytes_in, bytes_out, .. }, estimate) =
            (function.totals, self.estimate_for(function));
        let break_even = estimate.map(|estimate| match estimate.break_even {
            Some(size) => format!("{}{} bytes", if size.is_extrapolated { "~" } else { "" }, short(size.bytes.round())),
            None => "never".into(),
        });
        let mut row = vec![function.name.escape_debug().to_string(), count(calls), count(function.nested_calls)];
        row.extend([seconds, function.cpu_seconds, bytes_in as f64, bytes_out as f64].map(short));
        row.extend([estimate.map(|it| short(it.offloaded_seconds)), break_even].map(|cell| cell.unwrap_or("-".into())));
        row.extend(
            self.counters().into_iter().map(|name| short(function.counters.get(name).map_or(0.0, |&it| it as f64))),
        );
        row
    }

    fn notes(&self) -> Vec<String> {
        let (Model { latency, bandwidth, launch, rate, .. }, mut notes) =
            (&self.estimate.model, self.profile.notes.clone());
        if self.is_assumed && !self.profile.functions.is_empty() {
            let [latency, launch, bandwidth, rate] =
                [1e6 * latency, 1e6 * launch, bandwidth.unwrap_or(0.0), rate.unwrap_or(0.0)].map(short);
            notes.push(format!(
                "The accelerator is assumed: latency {latency} µs, launch {launch} µs, {bandwidth} bytes and {rate} \
                 work a second. Describe yours with --model."
            ));
        }
        let is_left = |it: &&FunctionProfile| !it.only_plans && !it.sizes.is_empty() && self.estimate_for(it).is_none();
        let left: Vec<_> =
            self.profile.functions.iter().filter(is_left).map(|it| it.name.escape_debug().to_string()).collect();
        notes.extend(
            (!left.is_empty()).then(|| format!("The model has no speed for these, so they stay: {}.", left.join(", "))),
        );
        notes
    }

    fn share(&self) -> String {
        percent(self.profile.library_seconds / self.profile.seconds)
    }

    /// The page, with plots of time against size and of speed-up against bandwidth.
    pub fn page(&self) -> Page {
        let (Profile { program, seconds, functions, .. }, estimate) = (&self.profile, &self.estimate);
        let headline = figures([
            ("seconds", short(*seconds)),
            ("in the library", self.share()),
            ("if all calls are offloaded", times(estimate.speedup_all)),
            ("if only those that gain", times(estimate.speedup_gaining)),
            ("at most", times(estimate.ceiling)),
        ]);
        let counters: Vec<_> = self.counters().iter().map(|name| format!(">{name}")).collect();
        let mut table =
            Table::new(&HEADINGS.into_iter().chain(counters.iter().map(String::as_str)).collect::<Vec<_>>());
        functions.iter().for_each(|function| table.row(self.row(function).into_iter().map(Html::text)));
        let legend = "A call gains from the size given on, in bytes in and out. ~ marks a size outside those recorded.";
        let plotted = functions.iter().filter(|it| it.sizes.iter().any(|size| size.work > 0.0)).take(PLOTTED);
        Page::new(format!("Library calls of {}", program.join(" ")))
            .section("", headline + self.notes().into_iter().map(Html::note).collect())
            .section("Functions", table.html() + Html::paragraph(legend))
            .section("Time against size", Html::panels(plotted.map(|it| (&*it.name, self.time_plot(it).html()))))
            .section("Speed-up against bandwidth", self.bandwidth_plot().html())
    }

    fn time_plot(&self, function: &FunctionProfile) -> Plot {
        let series = |name: &str, seconds: &dyn Fn(&Totals) -> Option<f64>| {
            let points = function.sizes.iter().filter_map(|it| Some((it.each(it.work), it.each(seconds(it)?))));
            Series { name: name.into(), points: points.collect(), is_line: false }
        };
        let offloaded = series("offloaded", &|size| self.estimate.model.offloaded(function, size));
        let series = vec![series("measured", &|size| Some(size.seconds)), offloaded];
        Plot { x: Axis::logarithmic("work of a call"), y: Axis::logarithmic("seconds"), series }
    }

    fn bandwidth_plot(&self) -> Plot {
        let names = ["all calls", "only those that gain", "ceiling"];
        let mut series = names.map(|name| Series { name: name.into(), points: Vec::new(), is_line: true });
        let mut model = self.estimate.model.clone();
        for bandwidth in (70..=120).map(|tenths| 10_f64.powf(f64::from(tenths) / 10.0)) {
            model.bandwidth = Some(bandwidth);
            series
                .iter_mut()
                .zip(self.profile.speedups(&model))
                .for_each(|(it, speedup)| it.points.push((bandwidth, speedup)));
        }
        Plot { x: Axis::logarithmic("bytes a second"), y: Axis::linear("speed-up"), series: series.into() }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Profile { seconds, functions, .. }, estimate) = (&self.profile, &self.estimate);
        if !functions.is_empty() {
            let headings = HEADINGS.into_iter().chain(self.counters()).map(|it| it.trim_start_matches('>').to_owned());
            let rows: Vec<_> =
                [headings.collect()].into_iter().chain(functions.iter().take(LISTED).map(|it| self.row(it))).collect();
            let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
            for row in &rows {
                write!(f, "{:1$}", row[0], width(0))?;
                (1..row.len()).try_for_each(|column| write!(f, "  {:>1$}", row[column], width(column)))?;
                writeln!(f)?;
            }
            if functions.len() > LISTED {
                writeln!(f, "and {} more functions", functions.len() - LISTED)?;
            }
            let [all, gaining, ceiling] = [estimate.speedup_all, estimate.speedup_gaining, estimate.ceiling].map(times);
            writeln!(f, "\nThe program ran for {} s, {} of it in the library.", short(*seconds), self.share())?;
            writeln!(
                f,
                "Speed-up: {all} if all calls are offloaded, {gaining} if only those that gain, {ceiling} at most."
            )?;
        }
        self.notes().iter().try_for_each(|note| writeln!(f, "{}", note.replace(char::is_control, " ")))
    }
}
