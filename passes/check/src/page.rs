//! The findings as a page, and the viewer, whose script shows an excerpt of the record.

use std::collections::HashMap;

use recubin_page::{Axis, Html, Page, Plot, Series, count};
use recubin_probe::Sources;
use serde::Serialize;

use crate::event::Element;
use crate::excerpt::{Excerpt, Shown, Step, Wanted};
use crate::{Finding, Record, Report, Result, SHOWN_ELEMENTS};

/// The events of the warps with findings that a page holds, and those of the first others.
const ROOM: [usize; 2] = [100_000, 200_000];
/// The elements of all buffers that it shows.
const MAX_ELEMENTS: u64 = 4 * SHOWN_ELEMENTS;

/// What `viewer.js` reads.
#[derive(Serialize)]
struct Data {
    buffers: Vec<Array>,
    threads: Vec<String>,
    /// The place and the text of each instruction that has a step.
    sites: Vec<[String; 2]>,
    steps: Vec<Row>,
}

#[derive(Serialize)]
struct Array {
    name: String,
    elements: u64,
    width: u64,
    values: Vec<String>,
    writers: Vec<Option<usize>>,
}

/// The thread, the site, the words, whether it reads, whether it has its history, its writers, and its sources for its
/// value and for its address.
#[derive(Serialize)]
struct Row(usize, usize, String, u8, u8, Vec<usize>, Vec<usize>, Vec<usize>);

impl Report {
    /// The findings and the watches with their headings, for a page of the caller's.
    pub fn sections(&self) -> Vec<(String, Html)> {
        self.linked_sections(|_| Html::default())
    }

    fn linked_sections(&self, links: impl Fn(&Finding) -> Html) -> Vec<(String, Html)> {
        let mut sources = Sources::default();
        let card = |finding: &Finding| {
            let mut card = Html::heading(finding.headline());
            for at in [Some(&finding.at), finding.other.as_ref()].into_iter().flatten() {
                card += Html::code(format!("{}  {}", at.place, at.instruction)).within("div", "");
                let source = at.line.as_ref().and_then(|line| sources.text(line));
                card += source.map(|text| Html::code(text).within("div", "faint")).unwrap_or_default();
            }
            (card + Html::paragraph(&finding.message) + links(finding)).within("div", "")
        };
        let findings = Html::paragraph(self.verdict())
            + self.caveats().map(Html::note).collect()
            + self.findings.iter().map(card).collect::<Html>().within("div", "cards");
        let watches = self.watches.iter().map(|watch| {
            let points = watch.samples.iter().map(|&(thread, value)| (thread as f64, value)).collect();
            let series = vec![Series { name: String::new(), points, is_line: false }];
            let thinned = (watch.stride > 1).then(|| Html::note(format!("One in {} is drawn.", count(watch.stride))));
            let plot = Plot { x: Axis::linear("thread"), y: Axis::linear("value"), series };
            (&*watch.text, Html::paragraph(watch.verdict()) + plot.html() + thinned.unwrap_or_default())
        });
        let watches = (!self.watches.is_empty()).then(|| ("Watches".to_owned(), Html::panels(watches)));
        [("Findings".to_owned(), findings)].into_iter().chain(watches).collect()
    }
}

impl Record {
    /// The viewer, with the findings of the record's `report`.
    pub fn page(&self, report: &Report) -> Result<Page> {
        let actors = || report.findings.iter().flat_map(|it| it.actors.iter().map(|actor| (it.launch, actor)));
        let wanted = Wanted {
            warps: actors().map(|(launch, actor)| (launch, actor.block, actor.thread / 32)).collect(),
            events: actors().filter_map(|(_, actor)| actor.event).collect(),
            room: ROOM,
        };
        let room = std::cell::Cell::new(MAX_ELEMENTS);
        let excerpt = Excerpt::new(self, &wanted, |shown| {
            let elements = (shown.contents.len() as u64 / shown.buffer.element_size()).min(room.get());
            room.set(room.get() - elements);
            0..elements
        })?;

        let links = |finding: &Finding| {
            let link = |actor: &crate::findings::Actor| {
                let who = (finding.launch, actor.block, actor.thread);
                let is_it = |step: &Step| match actor.event {
                    Some(number) => step.number == number,
                    None => step.who() == who && step.header().site() == actor.site,
                };
                let own = || excerpt.steps.iter().position(|step| step.who() == who);
                let index = excerpt.steps.iter().position(is_it).or_else(own)?;
                Some(Html::link(&format!("step-{index}"), format!("Follow {}", excerpt.name(who))) + Html::text(". "))
            };
            finding.actors.iter().filter_map(link).collect::<Html>().within("p", "")
        };
        let title = match &report.launches[..] {
            [only] => format!("Check of {}", report.findings.first().map_or(&only.kernel, |finding| &finding.title)),
            _ => "Check".to_owned(),
        };
        let page = report
            .linked_sections(links)
            .into_iter()
            .fold(Page::new(title), |page, (heading, body)| page.section(heading, body));
        let data = serde_json::to_string(&data(&excerpt)).map_err(std::io::Error::from)?;
        Ok(page.section("Dataflow", viewer(&excerpt)).script(include_str!("viewer.js"), &data))
    }
}

/// The elements that the script fills.
fn viewer(excerpt: &Excerpt) -> Html {
    let part = |id: &str| Html::default().element("div", &[("id", &id)]);
    let (kept, left_out) = (excerpt.steps.len() as u64, excerpt.left_out);
    let note = (left_out > 0).then(|| {
        Html::note(format!(
            "This page holds {} of {} events: those of the warps with findings, the first others, and the stores that \
             they and the buffers lead to. To follow any value further, keep the run with --record, and ask it with --why.",
            count(kept),
            count(kept + left_out)
        ))
    });
    let (left, right) = (part("tabs") + part("buffer"), part("trail") + part("step") + part("history"));
    note.unwrap_or_default() + Html::panels([("Buffers", left), ("Where it came from", right)])
}

fn data(excerpt: &Excerpt) -> Data {
    let array = |Shown { buffer, contents, writers }: &Shown| {
        let values = contents.chunks(buffer.element_size() as usize).take(writers.len()).map(|bytes| {
            let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
            buffer.element.unwrap_or(Element::guess(bits, 4)).show(bits)
        });
        let (name, elements) = (buffer.name.clone(), buffer.size / buffer.element_size());
        Array { name, elements, width: buffer.width, values: values.collect(), writers: writers.clone() }
    };
    let (mut threads, mut sites, mut thread_indices, mut site_indices) =
        (Vec::new(), Vec::new(), HashMap::new(), HashMap::new());
    let row = |step: &Step| {
        let thread = *thread_indices.entry(step.who()).or_insert_with(|| {
            threads.push(excerpt.name(step.who()));
            threads.len() - 1
        });
        let site =
            *site_indices.entry((excerpt.launches[step.launch].kernel, step.header().site())).or_insert_with(|| {
                sites.push([excerpt.site(step).place_and_line(), excerpt.site(step).text.clone()]);
                sites.len() - 1
            });
        let sources = |of_address| step.sources.iter().filter(|it| it.1 == of_address).map(|it| it.0).collect();
        let (reads, has_history) = (step.reads().into(), step.has_history.into());
        Row(
            thread,
            site,
            excerpt.describe(step),
            reads,
            has_history,
            step.writers.clone(),
            sources(false),
            sources(true),
        )
    };
    let steps = excerpt.steps.iter().map(row).collect();
    Data {
        buffers: excerpt.buffers.iter().filter(|it| !it.writers.is_empty()).map(array).collect(),
        threads,
        sites,
        steps,
    }
}
