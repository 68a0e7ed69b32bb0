//! Groups what is seen to go wrong by its instructions, and puts each group into words.

use std::collections::{BTreeMap, BTreeSet};

use recubin_probe::Header;
use recubin_probe::marks::{Direction, Site, Space};

use crate::event::{self, Buffer, Kernel, coordinates};
use crate::memory::Buffers;
use crate::report::{Finding, Instruction, Kind, Thread};

/// The threads that a finding names.
const MAX_THREADS: usize = 8;

/// A message, and its number in the run.
#[derive(Clone, Copy)]
pub struct Sent {
    pub header: Header,
    pub number: u64,
}

/// A thread at an instruction.
#[derive(Clone, Copy)]
pub struct Actor {
    pub site: u32,
    pub block: u32,
    pub thread: u32,
    pub direction: Option<Direction>,
    /// The number of its event in the run, if that is known.
    pub event: Option<u64>,
}

/// One time that something went wrong.
#[derive(Clone)]
pub struct Sighting {
    pub kind: Kind,
    pub actor: Actor,
    pub other: Option<Actor>,
    pub place: Option<(Space, u64)>,
    /// Where that space ends.
    pub limit: Option<u64>,
    /// What to say, if the rest does not.
    pub message: Option<String>,
}

struct Group {
    first: Sighting,
    launch: usize,
    buffer: Option<Buffer>,
    count: u64,
    threads: Vec<Actor>,
    /// For a race: 0 within a warp, 1 across warps, 2 across blocks.
    distances: BTreeSet<usize>,
}

/// The kernel, the site, the kind, the other site and the space.
type Key = (usize, u32, Kind, Option<u32>, Option<Space>);

#[derive(Default)]
pub struct Findings {
    /// The numbers of the launch that is running, and of its kernel.
    pub now: (usize, usize),
    groups: BTreeMap<Key, Group>,
}

impl Sent {
    #[inline]
    pub fn warp(self) -> usize {
        self.header.thread() as usize / 32
    }

    /// As a bit.
    #[inline]
    pub fn lane(self) -> u32 {
        1 << (self.header.thread() % 32)
    }

    pub fn actor(self, direction: Option<Direction>) -> Actor {
        let Self { header, number } = self;
        Actor { site: header.site(), block: header.block(), thread: header.thread(), direction, event: Some(number) }
    }
}

impl Sighting {
    pub fn new(kind: Kind, actor: Actor) -> Self {
        Self { kind, actor, other: None, place: None, limit: None, message: None }
    }
}

impl Findings {
    #[cold]
    pub fn add(&mut self, sighting: Sighting, buffers: &Buffers) {
        let (Sighting { kind, actor, other, place, .. }, (launch, kernel)) = (sighting.clone(), self.now);
        let rival = other.filter(|_| kind == Kind::Race);
        let key = (kernel, actor.site, kind, rival.map(|it| it.site), place.map(|place| place.0));
        let group = self.groups.entry(key).or_insert_with(|| {
            let buffer =
                place.filter(|place| place.0 == Space::Global).and_then(|place| buffers.nearest(place.1)).cloned();
            Group { first: sighting, launch, buffer, count: 0, threads: Vec::new(), distances: BTreeSet::new() }
        });
        group.count += 1;
        group.distances.extend(
            rival.map(|it| if it.block == actor.block { usize::from((it.thread ^ actor.thread) >= 32) } else { 2 }),
        );
        for actor in [Some(actor), other].into_iter().flatten().filter(|_| group.launch == launch) {
            let is_named = group.threads.iter().any(|it| (it.block, it.thread) == (actor.block, actor.thread));
            group.threads.extend((!is_named && group.threads.len() < MAX_THREADS).then_some(actor));
        }
    }

    pub fn report(&self, kernels: &[Kernel], launches: &[event::Launch]) -> Vec<Finding> {
        // Whether such a read comes before the write is a matter of the schedule.
        let racing: BTreeSet<_> =
            self.groups.keys().filter_map(|&(kernel, _, _, other, _)| Some((kernel, other?))).collect();
        let groups =
            self.groups.iter().filter(|(key, _)| key.2 != Kind::Uninitialized || !racing.contains(&(key.0, key.1)));
        groups.map(|(key, group)| group.finding(&kernels[key.0], launches[group.launch])).collect()
    }
}

impl Group {
    fn finding(&self, kernel: &Kernel, launch: event::Launch) -> Finding {
        let Sighting { kind, actor, other, place, limit, ref message } = self.first;
        let site = |actor: Actor| &kernel.sites[actor.site as usize];
        let thread = |actor: Actor| Thread {
            block: coordinates(actor.block, launch.grid),
            thread: coordinates(actor.thread, launch.block),
        };
        let location = place.map(|(space, address)| locate(space, address, self.buffer.as_ref()));
        let (at, who, what) = (location.clone().unwrap_or_default(), thread(actor), verb(site(actor), actor));
        let size = site(actor).accesses.first().map_or(0, |access| access.size);
        let across: Vec<_> = self.distances.iter().map(|&it| ["lanes", "warps", "blocks"][it]).collect();
        let described = || match (kind, other) {
            (Kind::Misaligned, _) => format!("{who} {what} {size} bytes at {at}, which is no multiple of {size}"),
            (Kind::OutOfBounds, _) => {
                let end = match (&self.buffer, place) {
                    (Some(buffer), _) => format!("{} has {} bytes", buffer.name, buffer.size),
                    (_, Some((Space::Global, _))) => "no buffer is near".into(),
                    _ => format!("there are {} bytes", limit.unwrap_or(0)),
                };
                format!("{who} {what} {size} bytes at {at}, but {end}")
            }
            (Kind::Race, Some(other)) => {
                let (whom, how) = (thread(other), verb(site(other), other));
                format!("{who} {what} {at}, and {whom} {how} it, in no order; seen across {}", across.join(" and "))
            }
            (Kind::Barrier, Some(other)) if other.site == actor.site => {
                format!("{who} waits here, but {} never comes", thread(other))
            }
            (Kind::Barrier, Some(other)) => format!("{who} waits here, but {} at another barrier", thread(other)),
            _ => format!("{who} {what} {at}, which nothing has written"),
        };
        Finding {
            kind,
            kernel: kernel.name.clone(),
            title: kernel.name.clone(),
            launch: self.launch,
            at: Instruction::new(site(actor)),
            other: other
                .filter(|other| kind == Kind::Race || other.site != actor.site)
                .map(|other| Instruction::new(site(other))),
            message: message.as_ref().map_or_else(described, |message| format!("{who}: {message}")),
            count: self.count,
            threads: self.threads.iter().copied().map(thread).collect(),
            space: place.map(|place| place.0),
            buffer: self.buffer.as_ref().map(|buffer| buffer.name.clone()),
            offset: place.map(|(_, address)| {
                address.wrapping_sub(self.buffer.as_ref().map_or(0, |it| it.address)).cast_signed()
            }),
            across,
            actors: [Some(actor), other].into_iter().flatten().collect(),
        }
    }
}

fn verb(site: &Site, actor: Actor) -> &'static str {
    match actor.direction {
        _ if site.accesses.first().is_some_and(|access| access.direction == Direction::Atomic) => "updates",
        Some(Direction::Load) => "reads",
        _ => "writes",
    }
}

/// An address in words.
pub fn locate(space: Space, address: u64, buffer: Option<&Buffer>) -> String {
    match buffer {
        Some(buffer) => buffer.describe(address),
        None if space == Space::Global => format!("{address:#x}"),
        None => format!("{}{:+}", space.name(), address.cast_signed()),
    }
}
