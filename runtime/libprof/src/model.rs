//! A model of an accelerator: its link, the cost of a launch, and how fast it computes.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::curve::Curve;
use crate::fields::{self, Field};
use crate::{Profile, Result};

/// What an offloaded call costs.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Model {
    /// Seconds for each direction in which a call moves data.
    pub latency: f64,
    /// Bytes in a second, if that has a limit.
    pub bandwidth: Option<f64>,
    /// Seconds for each call.
    pub launch: f64,
    /// Seconds that a program pays once, if it offloads anything.
    pub startup: f64,
    /// Work in a second, for functions without figures of their own.
    pub rate: Option<f64>,
    functions: BTreeMap<String, Speed>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
enum Speed {
    Rate(f64),
    Timings(Curve),
}

impl Model {
    /// Round figures for a GPU on PCIe 4.0 x16, with the rate that the profile's spec assumes.
    pub fn assumed(profile: &Profile) -> Self {
        let rate = Some(profile.assumed_rate.unwrap_or(1e12));
        Self { latency: 10e-6, bandwidth: Some(25e9), launch: 5e-6, startup: 0.0, rate, functions: BTreeMap::new() }
    }

    /// Reads a model's TOML. What it leaves out costs nothing, and a function with no speed stays on the host.
    pub fn parse(text: &str) -> Result<Self> {
        fields::read(text, |top| {
            let [_, latency, bandwidth, launch, startup, rate, functions] =
                top.keys(["format", "latency", "bandwidth", "launch", "startup", "rate", "functions"])?;
            let functions = functions.map(Field::entries).transpose()?.unwrap_or_default();
            if rate.is_none() && functions.is_empty() {
                return Err(top.error("the model needs a `rate`, or figures for some `functions`"));
            }
            Ok(Self {
                latency: latency.map_or(Ok(0.0), Field::number)?,
                bandwidth: bandwidth.map(Field::positive).transpose()?,
                launch: launch.map_or(Ok(0.0), Field::number)?,
                startup: startup.map_or(Ok(0.0), Field::number)?,
                rate: rate.map(Field::positive).transpose()?,
                functions: functions
                    .into_iter()
                    .map(|(name, it)| Ok((name.to_owned(), speed(it)?)))
                    .collect::<Result<_>>()?,
            })
        })
    }

    /// The TOML of a model whose timings are those of a profile. They include all that a call costs.
    pub fn measured(profile: &Profile) -> String {
        let mut text = "format = 1\n".to_owned();
        for function in profile.functions.iter().filter(|function| !function.only_plans) {
            let Curve(points) = Curve::of(&function.sizes, |size| size.seconds);
            let rows: String = points.iter().map(|(work, seconds)| format!("  [{work:e}, {seconds:.4e}],\n")).collect();
            if !rows.is_empty() {
                text += &format!("\n[functions.{:?}]\n# work, seconds\ntimings = [\n{rows}]\n", function.name);
            }
        }
        text
    }

    /// The seconds of one offloaded call that moves data in so many directions, if the function can be offloaded.
    pub(crate) fn time(&self, function: &str, work: f64, bytes: f64, directions: u8) -> Option<f64> {
        let computing = match self.functions.get(function) {
            Some(Speed::Timings(curve)) => curve.time(work),
            Some(Speed::Rate(rate)) => work / rate,
            None => work / self.rate?,
        };
        Some(
            self.launch
                + self.latency * f64::from(directions)
                + self.bandwidth.map_or(0.0, |it| bytes / it)
                + computing,
        )
    }
}

fn speed(field: Field<'_>) -> Result<Speed> {
    let point = |pair: Field<'_>| match pair.items()[..] {
        [work, seconds] => Ok((work.positive()?, seconds.positive()?)),
        _ => Err(pair.error("a timing is a pair: [work, seconds]")),
    };
    match field.keys(["rate", "timings"])? {
        [Some(rate), None] => rate.positive().map(Speed::Rate),
        [None, Some(timings)] => {
            let mut points = timings.items().into_iter().map(point).collect::<Result<Vec<_>>>()?;
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            if points.is_empty() || points.windows(2).any(|pair| pair[0].0 == pair[1].0) {
                return Err(timings.error("there must be some timings, each for a different amount of work"));
            }
            Ok(Speed::Timings(Curve(points)))
        }
        _ => Err(field.error("a function has either a `rate` or `timings`")),
    }
}
