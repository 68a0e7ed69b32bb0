//! Follows a whole run, as it happens or from its record, and makes the report.

use std::collections::BTreeSet;

use recubin_probe::Header;
use recubin_runtime::Message;

use crate::event::{self, Event, Kernel, Note, Stop};
use crate::findings::{Actor, Sent, Sighting};
use crate::inspection::Inspector;
use crate::launch::{self, World};
use crate::record::Follower;
use crate::report::{Kind, Launched, Report};

#[derive(Default)]
pub struct Analysis {
    pub world: World,
    pub kernels: Vec<Kernel>,
    shapes: Vec<event::Launch>,
    pub launches: Vec<Launched>,
    inspectors: Vec<Inspector>,
    running: Option<launch::Follower>,
    events: u64,
    pub notes: BTreeSet<String>,
}

/// The threads in a block, if a launch can have such.
pub fn block_size(launch: &event::Launch) -> Option<usize> {
    let threads = launch.block.iter().try_fold(1_u32, |threads, &length| threads.checked_mul(length));
    threads.filter(|threads| (1..=1024).contains(threads)).map(|threads| threads as usize)
}

impl Follower for Analysis {
    fn note(&mut self, note: &Note) {
        // No range that a device has is longer than its buffer.
        let within =
            |address: u64, size: u64| self.world.buffers.holding(address).map_or(0, |it| size.min(it.end() - address));
        match *note {
            Note::Kernel(ref kernel) => self.kernels.push(kernel.clone()),
            Note::Inspection(ref inspection) => self.inspectors.push(Inspector::new(inspection)),
            Note::Freed(address) => self.world.written.fill(address, within(address, u64::MAX), false),
            Note::Written { address, size } => self.world.written.fill(address, within(address, size), true),
            Note::Copied { to, from, size } if within(from, size) == size => {
                self.world.written.copy(to, from, within(to, size))
            }
            Note::Copied { to, size, .. } => self.world.written.fill(to, within(to, size), true),
            Note::Launch(launch) => self.start(launch),
            Note::End(ref stop) => self.end(stop.as_ref()),
            Note::Allocated(_) | Note::Contents(..) => {}
        }
        self.world.buffers.follow(note);
    }

    fn messages(&mut self, messages: &[Message]) {
        let first = self.events;
        self.events += messages.len() as u64;
        let (Some(running), Some(shape)) = (&mut self.running, self.shapes.last()) else { return };
        running.follow(&mut self.world, messages, first);
        if self.inspectors.is_empty() {
            return;
        }
        for (number, message) in (first..).zip(messages) {
            let header = Header(message[0]);
            if let Event::Inspected(index) = Event::of(header)
                && (header.site() as usize) < self.kernels[shape.kernel].sites.len()
                && let Some(failure) =
                    self.inspectors.get_mut(index).and_then(|it| it.inspect(message, block_size(shape)? as u64))
            {
                let actor = Sent { header, number }.actor(None);
                self.world.findings.add(
                    Sighting { message: Some(failure), ..Sighting::new(Kind::Assert, actor) },
                    &self.world.buffers,
                );
            }
        }
    }
}

impl Analysis {
    fn start(&mut self, launch: event::Launch) {
        self.end(None);
        let Some((kernel, threads)) = self.kernels.get(launch.kernel).zip(block_size(&launch)) else { return };
        self.running = Some(launch::Follower::new(&kernel.sites, threads));
        self.world.findings.now = (self.shapes.len(), launch.kernel);
        self.shapes.push(launch);
    }

    /// Ends the launch that is running, if one is.
    pub fn end(&mut self, stop: Option<&Stop>) {
        let (Some(running), Some(shape)) = (self.running.take(), self.shapes.last()) else { return };
        running.finish(&mut self.world);
        let Kernel { name, sites } = &self.kernels[shape.kernel];
        if !running.is_complete {
            self.notes.insert(format!(
                "{name} has mbarriers, bulk copies or clusters, so races and uninitialised reads were not looked for in it."
            ));
        } else if running.order.is_full() {
            self.notes
                .insert(format!("{name} has too many fences and flags, so only its first races were looked for."));
        }
        if let Some(&site) = running.left_early.first() {
            let place = sites[site as usize].place_and_line();
            self.notes.insert(format!(
                "In {name}, threads that have written nothing exit before the barrier at {place}. PTX allows that."
            ));
        }
        if let Some(&Stop { ref message, blame: Some((kind, site, block, thread)) }) = stop
            && (site as usize) < sites.len()
        {
            let sighting = Sighting::new(kind, Actor { site, block, thread, direction: None, event: None });
            self.world.findings.add(Sighting { message: Some(message.clone()), ..sighting }, &self.world.buffers);
        }
        let [reads, writes] = running.touched.map(Vec::from_iter);
        let (kernel, stopped) = (name.clone(), stop.map(|stop| stop.message.clone()));
        self.launches.push(Launched { kernel, accesses: running.accesses, reads, writes, stopped });
    }

    pub fn report(&self) -> Report {
        Report {
            version: 1,
            findings: self.world.findings.report(&self.kernels, &self.shapes),
            watches: self.inspectors.iter().filter(|it| !it.is_assertion).map(|it| it.watch.clone()).collect(),
            launches: self.launches.clone(),
            accesses: self.launches.iter().map(|launch| launch.accesses).fold(0, u64::saturating_add),
            notes: self.notes.iter().cloned().collect(),
        }
    }
}
