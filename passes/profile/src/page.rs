//! A profile as a page: the worst sites first, then the plots, then the annotated listing.

use std::collections::HashMap;

use recubin_page::{Axis, Html, Page, Plot, Series, Table, bars, count, figures, heat, heat_map, percent, short};
use recubin_probe::Sources;

use crate::report::{Block, Kernel, Place, Profile, share};

/// The most bars in a chart, rows in a table of the user's, and warps in the trace.
const BARS: usize = 12;
const ROWS: usize = 200;
const WARPS: usize = 4;

impl Profile {
    /// The whole page.
    pub fn page(&self) -> Page {
        let title = match &self.kernels[..] {
            [only] => format!("Profile of {}", only.title),
            _ => "Profile".to_owned(),
        };
        self.sections().into_iter().fold(Page::new(title), |page, (heading, body)| page.section(heading, body))
    }

    /// Its sections with their headings, for a page of the caller's.
    pub fn sections(&self) -> Vec<(String, Html)> {
        let mut sections = Vec::new();
        for (number, kernel) in self.kernels.iter().enumerate() {
            let view = View { kernel, number };
            let parts = [
                ("Worst sites", view.overview(&self.device)),
                ("Plots", view.plots()),
                ("Probes", view.outputs()),
                ("Listing", view.listing()),
            ];
            let parts = parts.into_iter().filter(|(_, body)| *body != Html::default());
            if self.kernels.len() == 1 {
                sections.extend(parts.map(|(heading, body)| (heading.to_owned(), body)));
            } else {
                sections.push((kernel.title.clone(), parts.map(|(_, body)| body).collect()));
            }
        }
        sections
    }
}

struct View<'a> {
    kernel: &'a Kernel,
    number: usize,
}

impl View<'_> {
    fn id(&self, site: usize) -> String {
        format!("profile-{}-{site}", self.number)
    }

    fn link(&self, place: &Place) -> Html {
        Html::link(&self.id(place.site), self.kernel.locate(place))
    }

    fn overview(&self, device: &str) -> Html {
        let kernel = self.kernel;
        let cards = kernel.highlights().into_iter().map(|it| {
            let place = self.link(it.place) + Html::text("  ") + Html::code(&it.place.instruction);
            (Html::heading(it.title) + place + Html::paragraph(it.verdict)).within("div", "")
        });
        cards.collect::<Html>().within("div", "cards")
            + figures(kernel.figures())
            + Html::text(format!("{} on {device}.", kernel.extent())).within("p", "faint")
            + kernel.notes.iter().map(Html::note).collect()
    }

    /// Bars for the items that cost the most.
    fn ranking<T>(&self, items: &[T], bar: impl Fn(&T) -> (Html, u64, String)) -> Html {
        let mut ranked: Vec<_> = items.iter().map(bar).filter(|bar| bar.1 > 0).collect();
        ranked.sort_by_key(|bar| std::cmp::Reverse(bar.1));
        let rest = ranked.len().saturating_sub(BARS);
        let more = (rest > 0).then(|| Html::text(format!("and {rest} more")).within("p", "faint"));
        match ranked.is_empty() {
            true => Html::default(),
            false => {
                bars(ranked.into_iter().take(BARS).map(|(x, cost, y)| (x, cost as f64, y))) + more.unwrap_or_default()
            }
        }
    }

    fn plots(&self) -> Html {
        let (kernel, issued) = (self.kernel, self.kernel.metrics.warp_instructions);
        let named = |place: &Place| self.link(place) + Html::text(" ") + Html::code(&kernel.sites[place.site].opcode);
        let idle = kernel.metrics.idle_lanes.map(|idle| idle.causes().to_vec()).unwrap_or_default();
        let mut panels = vec![
            (
                "Hot blocks, by instructions issued",
                self.ranking(&kernel.blocks, |it| {
                    let text = format!("{}, lanes {}", percent(it.share), percent(it.simt_efficiency));
                    (self.link(&it.place), it.warps * it.instructions as u64, text)
                }),
            ),
            (
                "Global accesses, by bytes moved in vain",
                self.ranking(&kernel.accesses, |it| {
                    let (wasted, used) = (it.traffic.wasted_bytes(), percent(it.traffic.memory_efficiency));
                    (named(&it.place), wasted, format!("{}B, {used} used", short(wasted as f64)))
                }),
            ),
            (
                "Bank conflicts",
                self.ranking(&kernel.accesses, |it| {
                    (named(&it.place), it.traffic.bank_conflicts, count(it.traffic.bank_conflicts))
                }),
            ),
            (
                "Branches, by splits",
                self.ranking(&kernel.branches, |it| {
                    (named(&it.place), it.splits, format!("{} of {}", count(it.splits), count(it.warps)))
                }),
            ),
            (
                "Opcodes",
                self.ranking(&kernel.opcodes, |it| {
                    (Html::code(&it.opcode), it.warp_instructions, percent(share(it.warp_instructions, issued)))
                }),
            ),
            (
                "Idle lanes, by cause",
                self.ranking(&idle, |&(cause, lanes)| {
                    (Html::text(cause), lanes, format!("{} of all lanes", percent(share(lanes, 32 * issued))))
                }),
            ),
            (
                "Cycles, by block",
                self.ranking(&kernel.blocks, |it| {
                    let cycles = it.cycles.unwrap_or(0);
                    (self.link(&it.place), cycles, format!("{} a visit", short(share(cycles, it.warps))))
                }),
            ),
        ];
        let paths;
        if let Some(work) = &kernel.work {
            paths = format!("Threads by path, of {}", count(work.distinct_paths as u64));
            panels.extend([
                ("Work by thread", heat_map(&work.by_thread.values, work.by_thread.width, "instructions")),
                ("Work by warp", heat_map(&work.by_warp.values, work.by_warp.width, "instructions")),
                (
                    &*paths,
                    self.ranking(&work.paths, |it| {
                        (Html::text(format!("{} instructions", count(it.instructions))), it.threads, count(it.threads))
                    }),
                ),
            ]);
        }
        panels.extend([("Block trace", self.trace()), ("Thread blocks on multiprocessors", self.multiprocessors())]);
        Html::panels(panels.into_iter().filter(|(_, body)| *body != Html::default()))
    }

    fn trace(&self) -> Html {
        let warp = |(number, steps): (usize, &Vec<crate::Step>)| Series {
            name: format!("warp {number}"),
            points: (0..).zip(steps).map(|(step, it)| (f64::from(step), it.block.into())).collect(),
            is_line: true,
        };
        let series: Vec<_> = self.kernel.trace.iter().take(WARPS).enumerate().map(warp).collect();
        if series.is_empty() {
            Html::default()
        } else {
            Plot { x: Axis::linear("step"), y: Axis::linear("block"), series }.html()
        }
    }

    fn multiprocessors(&self) -> Html {
        let points: Vec<_> =
            (0..).zip(&self.kernel.multiprocessors).map(|(block, &sm)| (f64::from(block), sm.into())).collect();
        if points.is_empty() {
            return Html::default();
        }
        let series = vec![Series { name: String::new(), points, is_line: false }];
        Plot { x: Axis::linear("thread block"), y: Axis::linear("multiprocessor"), series }.html()
    }

    fn outputs(&self) -> Html {
        let shown = |table: Table, rows: usize| {
            let rest = (rows > ROWS).then(|| {
                Html::note(format!("These are the first {ROWS} of {}. The JSON has all.", count(rows as u64)))
            });
            table.html().within("div", "scroll") + rest.unwrap_or_default()
        };
        let mut html = Html::default();
        for (name, counter) in &self.kernel.counters {
            let mut table = Table::new(&[&format!("{:?}", counter.scope).to_lowercase(), "values"]);
            for row in counter.rows.iter().take(ROWS) {
                let place = row.place.as_ref().map(|it| self.link(it) + Html::text("  ") + Html::code(&it.instruction));
                let values: Vec<_> = row.values.iter().map(u64::to_string).collect();
                table.row([place.unwrap_or_else(|| Html::text(row.index)), Html::text(values.join(" "))]);
            }
            html +=
                Html::heading(format!("Counter {name}: {}", count(counter.total))) + shown(table, counter.rows.len());
        }
        for (name, log) in &self.kernel.logs {
            let headings = [">block", ">thread", "at"].into_iter().chain(log.fields.iter().map(String::as_str));
            let mut table = Table::new(&headings.collect::<Vec<_>>());
            for entry in log.entries.iter().take(ROWS) {
                let at = Html::link(&self.id(entry.site as usize), format!("{:#06x}", entry.address));
                let values = entry.values.iter().map(|value| Html::code(format!("{value:#x}")));
                table.row([Html::text(entry.block), Html::text(entry.thread), at].into_iter().chain(values));
            }
            html += Html::heading(format!("Log {name}")) + shown(table, log.entries.len());
        }
        html
    }

    /// What there is to say of each instruction, and whether that is bad.
    fn remarks(&self) -> HashMap<usize, (String, bool)> {
        let branches = self.kernel.branches.iter().map(|it| {
            let text = format!("taken by {}, splits {}", percent(share(it.taken, it.threads)), percent(it.divergence));
            (it.place.site, (text, it.divergence > 0.25))
        });
        let accesses = self.kernel.accesses.iter().map(|it| {
            let traffic = it.traffic;
            let (sectors, conflicts) = (
                share(traffic.global_sectors, traffic.global_requests),
                share(traffic.bank_conflicts, traffic.shared_requests),
            );
            let global = format!("{} used, {} sectors a request", percent(traffic.memory_efficiency), short(sectors));
            let texts = [
                (traffic.global_requests, global),
                (traffic.shared_requests, format!("{} conflicts a request", short(conflicts))),
            ];
            let texts: Vec<_> = texts.into_iter().filter(|text| text.0 > 0).map(|text| text.1).collect();
            (it.place.site, (texts.join("; "), traffic.memory_efficiency <= 0.5 || conflicts >= 1.0))
        });
        branches.chain(accesses).collect()
    }

    fn banner(number: usize, block: &Block) -> Html {
        let mut text = format!("Block {number}: ");
        text += &match block.warps {
            0 => "never run".to_owned(),
            warps => {
                let (part, lanes) = (percent(block.share), percent(block.simt_efficiency));
                format!("{part} of all issued, run {} times by warps, with {lanes} of lanes active", count(warps))
            }
        };
        text.extend(block.cycles.map(|cycles| format!(", {} cycles a visit", short(share(cycles, block.warps)))));
        Html::text(text)
    }

    fn listing(&self) -> Html {
        let (kernel, remarks, mut sources) = (self.kernel, self.remarks(), Sources::default());
        let worst: Vec<_> = kernel.highlights().iter().skip(1).map(|it| it.place.site).collect();
        let hottest = kernel.blocks.iter().map(|block| block.share).fold(f64::MIN_POSITIVE, f64::max);
        let is_padding = |block: &Block| {
            let sites = &kernel.sites[block.place.site..][..block.instructions];
            block.warps == 0
                && sites.iter().all(|site| site.opcode == "NOP" || site.text == format!("BRA {:#x}", site.address))
        };
        let (mut table, mut line) = (Table::new(&["address", "instruction", "", "source"]), None);
        for (number, block) in kernel.blocks.iter().enumerate().filter(|(_, block)| !is_padding(block)) {
            let colour = heat(block.share / hottest);
            let ink = if block.share > 0.75 * hottest { "#fff" } else { "inherit" };
            table.banner(
                &[("class", &"banner"), ("style", &format!("background:{colour};color:{ink}"))],
                Self::banner(number, block),
            );
            for (index, site) in kernel.sites.iter().enumerate().skip(block.place.site).take(block.instructions) {
                let remark = remarks
                    .get(&index)
                    .map(|(text, is_bad)| Html::text(text).within("span", if *is_bad { "bad" } else { "" }));
                let is_new = std::mem::replace(&mut line, site.line.as_ref()) != site.line.as_ref();
                let source = site.line.as_ref().filter(|_| is_new).map(|line| {
                    Html::text(format!("{line}  ")).within("span", "faint")
                        + Html::code(sources.text(line).unwrap_or_default())
                });
                let class = if worst.contains(&index) {
                    "flagged"
                } else if block.warps == 0 {
                    "faint"
                } else {
                    ""
                };
                let cells = [
                    Html::code(site.place()),
                    Html::code(&site.text),
                    remark.unwrap_or_default(),
                    source.unwrap_or_default(),
                ];
                table.row_with(&[("id", &self.id(index)), ("class", &class)], cells);
            }
        }
        table.html()
    }
}
