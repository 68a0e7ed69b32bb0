//! The one report of a run, as JSON, as a page and for a terminal.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::process::ExitStatusExt;

use recubin::instrument::{Profile, check, profile};
use recubin::names::demangle;
use recubin_attach::Ended;
use recubin_page::{Html, Page, Table, count, figures, short};
use serde::Serialize;

use super::journal::{Copies, Direction, Event, EventKind, Flow, Journal, Launches, Port};

/// How many events a page lists.
const SHOWN_EVENTS: usize = 500;

#[derive(Serialize)]
pub struct Report<'a> {
    format: u32,
    program: Vec<String>,
    device: &'static str,
    status: Option<i32>,
    signal: Option<i32>,
    seconds: f64,
    launches: Vec<KernelRow<'a>>,
    copies: Vec<CopyRow<'a>>,
    dataflow: Vec<FlowRow<'a>>,
    ports: &'a [Port],
    notes: Vec<&'a String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernels: Option<&'a [profile::Kernel]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    findings: Option<&'a [check::Finding]>,
    events: &'a [Event],
    omitted_events: u64,
    #[serde(skip)]
    profile: Option<&'a Profile>,
    #[serde(skip)]
    check: Option<&'a check::Report>,
}

#[derive(Serialize)]
struct KernelRow<'a> {
    name: &'a str,
    #[serde(flatten)]
    totals: &'a Launches,
}

#[derive(Serialize)]
struct CopyRow<'a> {
    direction: Direction,
    #[serde(flatten)]
    totals: &'a Copies,
}

#[derive(Serialize)]
struct FlowRow<'a> {
    from: &'a str,
    to: &'a str,
    #[serde(flatten)]
    flow: &'a Flow,
}

fn readable(name: &str) -> Html {
    Html::code(demangle(name).as_deref().unwrap_or(name))
}

fn time(seconds: Option<f64>) -> Html {
    Html::text(seconds.map(|seconds| short(1e3 * seconds)).unwrap_or_default())
}

fn label(direction: Direction) -> &'static str {
    match direction {
        Direction::HostToDevice => "copy to the device",
        Direction::DeviceToHost => "copy to the host",
        Direction::DeviceToDevice => "copy on the device",
        Direction::HostToHost => "copy on the host",
        Direction::Fill => "fill",
    }
}

/// Nothing if there are no rows.
fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [Html; N]>) -> Option<Html> {
    let (mut table, mut rows) = (Table::new(&headings), rows.peekable());
    rows.peek()?;
    rows.for_each(|row| table.row(row));
    Some(table.html())
}

impl<'a> Report<'a> {
    pub fn new(
        program: &[OsString],
        device: &'static str,
        ended: Ended,
        journal: &'a Journal,
        profile: Option<&'a Profile>,
        check: Option<&'a check::Report>,
    ) -> Self {
        Self {
            format: 1,
            program: program.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
            device,
            status: ended.status.code(),
            signal: ended.status.signal(),
            seconds: ended.time.as_secs_f64(),
            launches: journal.kernels.iter().map(|(name, totals)| KernelRow { name, totals }).collect(),
            copies: journal.copies.iter().map(|(&direction, totals)| CopyRow { direction, totals }).collect(),
            dataflow: journal.flows.iter().map(|((from, to), flow)| FlowRow { from, to, flow }).collect(),
            ports: &journal.ports,
            notes: journal.notes.iter().chain(check.iter().flat_map(|check| &check.notes)).collect(),
            kernels: profile.map(|profile| &profile.kernels[..]),
            findings: check.map(|check| &check.findings[..]),
            events: &journal.events,
            omitted_events: journal.omitted_events,
            profile,
            check,
        }
    }

    pub fn page(&self) -> Page {
        let ending =
            self.signal.map_or_else(|| ("exit status", self.status.unwrap_or(0)), |it| ("ended by signal", it));
        let headline = figures([
            (ending.0, ending.1.to_string()),
            ("seconds", short(self.seconds)),
            ("launches", count(self.launches.iter().map(|it| it.totals.launches).sum())),
            ("bytes copied or filled", short(self.copies.iter().map(|it| it.totals.bytes as f64).sum())),
        ]);
        let notes = self.notes.iter().map(Html::note).collect();
        let page = Page::new(format!("{} on the {}", self.program.join(" "), self.device.to_uppercase()));
        let sections = [
            ("Launches", self.launches()),
            ("Copies", self.copies()),
            ("Dataflow", self.dataflow()),
            ("Ports", self.ports()),
            ("Events", self.events()),
        ];
        let sections = sections.into_iter().filter_map(|(heading, body)| Some((heading.to_owned(), body?)));
        let findings = self.check.into_iter().flat_map(check::Report::sections);
        let sections = findings.chain(sections).chain(self.profile.into_iter().flat_map(Profile::sections));
        sections.fold(page.section("", headline + notes), |page, (heading, body)| page.section(heading, body))
    }

    fn launches(&self) -> Option<Html> {
        let row = |KernelRow { name, totals }: &KernelRow<'_>| {
            let [all, some] = [totals.launches, totals.instrumented].map(|number| Html::text(count(number)));
            [
                readable(name),
                all,
                some,
                time(totals.seconds),
                Html::text(totals.not_instrumented.as_deref().unwrap_or("")),
            ]
        };
        table(
            ["kernel", ">launches", ">instrumented", ">ms, uninstrumented", "why not instrumented"],
            self.launches.iter().map(row),
        )
    }

    fn copies(&self) -> Option<Html> {
        let row = |it: &CopyRow<'_>| {
            [label(it.direction).into(), count(it.totals.copies), count(it.totals.bytes)].map(Html::text)
        };
        table(["kind", ">calls", ">bytes"], self.copies.iter().map(row))
    }

    fn dataflow(&self) -> Option<Html> {
        let row = |FlowRow { from, to, flow }: &FlowRow<'_>| {
            let buffers: Vec<_> = flow.buffers.iter().map(String::as_str).collect();
            [readable(from), readable(to), Html::text(count(flow.times)), Html::text(buffers.join(", "))]
        };
        table(["written by", "read by", ">times", "through"], self.dataflow.iter().map(row))
    }

    fn ports(&self) -> Option<Html> {
        let row = |port: &Port| {
            let refused = port
                .refused
                .iter()
                .map(|(name, why)| (readable(name) + Html::text(format!(": {why}"))).within("div", ""));
            [Html::text(&port.to), Html::text(port.kernels), refused.collect()]
        };
        table(["to", ">kernels", "refused"], self.ports.iter().map(row))
    }

    fn events(&self) -> Option<Html> {
        let row = |Event { process, kind, reads, writes }: &Event| {
            let (what, size, seconds) = match *kind {
                EventKind::Launch { ref kernel, grid: [x, y, z], block: [a, b, c], seconds, .. } => {
                    (readable(kernel), format!("{x},{y},{z} blocks of {a},{b},{c}"), seconds)
                }
                EventKind::Copy { direction, bytes } => {
                    (Html::text(label(direction)), format!("{} bytes", count(bytes)), None)
                }
            };
            [
                Html::text(process),
                what,
                Html::text(size),
                time(seconds),
                Html::text(reads.join(", ")),
                Html::text(writes.join(", ")),
            ]
        };
        let listed = table(
            [">process", "event", "size", ">ms", "reads", "writes"],
            self.events.iter().take(SHOWN_EVENTS).map(row),
        )?;
        let left = self.events.len().saturating_sub(SHOWN_EVENTS) as u64 + self.omitted_events;
        let note =
            (left > 0).then(|| Html::note(format!("{} later events count only in the totals above.", count(left))));
        Some(listed + note.unwrap_or_default())
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sum = |part: fn(&Launches) -> u64| count(self.launches.iter().map(|row| part(row.totals)).sum());
        writeln!(f, "recubin: {} of {} launches were instrumented.", sum(|it| it.instrumented), sum(|it| it.launches))?;
        for (name, reason) in
            self.launches.iter().filter_map(|it| Some((it.name, it.totals.not_instrumented.as_ref()?)))
        {
            writeln!(f, "{} ran as it is: {reason}", demangle(name).as_deref().unwrap_or(name).escape_debug())?;
        }
        self.profile.iter().try_for_each(|profile| write!(f, "{profile}"))?;
        self.check.iter().try_for_each(|check| write!(f, "{check}"))
    }
}
