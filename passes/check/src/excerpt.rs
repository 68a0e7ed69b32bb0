//! The part of a record that fits in memory, as a graph: each read with its writes, each access with its loads.
//!
//! One pass keeps the events of some warps. A second finds who last wrote what they read, among all threads.

use recubin_probe::Header;
use recubin_probe::marks::{Direction, Site, Space};
use recubin_runtime::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::event::{self, Buffer, Element, Event, Kernel, Note, coordinates};
use crate::findings::locate;
use crate::memory::Buffers;
use crate::record::Follower;
use crate::{Record, Result, Thread};

/// The numbers of a launch, a block and a warp or a thread.
pub type Who = (usize, u32, u32);

/// Which events to keep.
#[derive(Default)]
pub struct Wanted {
    pub warps: FxHashSet<Who>,
    /// These are kept in any case, by their numbers in the run.
    pub events: FxHashSet<u64>,
    /// The most events of those warps, and of the first others.
    pub room: [usize; 2],
}

/// An event that was kept.
#[derive(Clone)]
pub struct Step {
    pub number: u64,
    pub launch: usize,
    pub message: Message,
    /// An index in [`Excerpt::buffers`].
    buffer: Option<usize>,
    /// Whether the thread's history up to here was kept too.
    pub has_history: bool,
    /// The steps that wrote what it reads.
    pub writers: Vec<usize>,
    /// The loads that it is computed from, each with whether only its address is.
    pub sources: Vec<(usize, bool)>,
}

/// A buffer that existed at some time.
pub struct Shown {
    pub buffer: Buffer,
    pub contents: Vec<u8>,
    /// The step that last wrote each of the elements that were asked about.
    pub writers: Vec<Option<usize>>,
}

#[derive(Default)]
pub struct Excerpt {
    pub kernels: Vec<Kernel>,
    pub launches: Vec<event::Launch>,
    pub buffers: Vec<Shown>,
    /// Those with their history come first, in the order of the run.
    pub steps: Vec<Step>,
    /// How many events that could have been kept were not.
    pub left_out: u64,
}

/// Where a run has got to.
#[derive(Default)]
struct Position {
    /// The sizes of the kernels, and that of the running one.
    kernels: Vec<usize>,
    sites: usize,
    launches: usize,
    events: u64,
    live: Buffers,
    /// The index of each live buffer, by its address, and how many there have been.
    indices: FxHashMap<u64, usize>,
    allocations: usize,
}

impl Position {
    /// Returns whether the note starts a launch, as the analysis counts them.
    fn note(&mut self, note: &Note) -> bool {
        self.live.follow(note);
        match note {
            Note::Kernel(kernel) => self.kernels.push(kernel.sites.len()),
            Note::Allocated(buffer) => {
                self.indices.insert(buffer.address, self.allocations);
                self.allocations += 1;
            }
            Note::Launch(launch) => {
                self.sites =
                    crate::analysis::block_size(launch).and(self.kernels.get(launch.kernel)).copied().unwrap_or(0);
                self.launches += usize::from(self.sites > 0);
                return self.sites > 0;
            }
            _ => {}
        }
        false
    }

    /// Each message that is of a known instruction, with its number.
    fn number<'a>(&mut self, messages: &'a [Message]) -> impl Iterator<Item = (u64, &'a Message)> + use<'a> {
        let (first, sites) = (self.events, self.sites);
        self.events += messages.len() as u64;
        (first..).zip(messages).filter(move |(_, message)| (Header(message[0]).site() as usize) < sites)
    }

    fn step(&self, number: u64, message: Message, has_history: bool) -> Step {
        let is_global = matches!(
            Event::of(Header(message[0])),
            Event::Access(Space::Global, _) | Event::Skipped { space: Space::Global, .. }
        );
        let buffer = self.live.nearest(message[1]).filter(|_| is_global).map(|buffer| self.indices[&buffer.address]);
        Step {
            number,
            launch: self.launches - 1,
            message,
            buffer,
            has_history,
            writers: Vec::new(),
            sources: Vec::new(),
        }
    }
}

/// The first pass.
struct Keeper<'a> {
    wanted: &'a Wanted,
    room: [usize; 2],
    position: Position,
    excerpt: Excerpt,
    lone: Vec<Step>,
}

impl Follower for Keeper<'_> {
    fn note(&mut self, note: &Note) {
        let (is_launch, excerpt) = (self.position.note(note), &mut self.excerpt);
        match note {
            Note::Kernel(kernel) => excerpt.kernels.push(kernel.clone()),
            Note::Launch(launch) if is_launch => excerpt.launches.push(*launch),
            Note::Allocated(buffer) => {
                excerpt.buffers.push(Shown { buffer: buffer.clone(), contents: Vec::new(), writers: Vec::new() })
            }
            Note::Contents(address, bytes) => {
                self.position
                    .indices
                    .get(address)
                    .iter()
                    .for_each(|&&index| excerpt.buffers[index].contents.clone_from(bytes));
            }
            _ => {}
        }
    }

    fn messages(&mut self, messages: &[Message]) {
        let mut last = None;
        for (number, &message) in self.position.number(messages) {
            let header = Header(message[0]);
            if matches!(
                Event::of(header),
                Event::Fetched(_) | Event::Arrived | Event::Met | Event::Exited | Event::Foreign
            ) {
                continue;
            }
            let warp = (self.position.launches - 1, header.block(), header.thread() / 32);
            let (_, is_wanted) =
                last.filter(|&(known, _)| known == warp).unwrap_or_else(|| (warp, self.wanted.warps.contains(&warp)));
            last = Some((warp, is_wanted));
            if let Some(left) = self.room[usize::from(!is_wanted)].checked_sub(1) {
                self.room[usize::from(!is_wanted)] = left;
                self.excerpt.steps.push(self.position.step(number, message, true));
            } else if is_wanted && self.wanted.events.contains(&number) {
                self.lone.push(self.position.step(number, message, false));
            } else {
                self.excerpt.left_out += 1;
            }
        }
    }
}

/// An aligned word of memory, with the owner of its space unless that is global.
type Word = (Option<(Space, Who)>, u64);

fn word(launch: usize, header: Header, space: Space, address: u64) -> Word {
    let thread = if space == Space::Local { header.thread() } else { 0 };
    ((space != Space::Global).then_some((space, (launch, header.block(), thread))), address / 4)
}

/// The last write to a byte: its number, its launch, its message and its buffer.
type Write = Option<(u64, usize, Message, Option<usize>)>;

/// The second pass.
struct Linker<'a> {
    position: Position,
    excerpt: &'a mut Excerpt,
    /// For the words that matter.
    writes: FxHashMap<Word, [Write; 4]>,
    /// The index of each step, by its number.
    indices: FxHashMap<u64, usize>,
    /// The numbers of the steps that read and are yet to come, the next one last.
    readers: Vec<u64>,
    /// For each buffer, the addresses whose last writers are asked for.
    asked: Vec<Vec<u64>>,
}

impl Linker<'_> {
    /// The step that last wrote a byte, which is added if it was not kept.
    fn writer(&mut self, word: Word, address: u64) -> Option<usize> {
        let (number, launch, message, buffer) = self.writes.get(&word)?[address as usize % 4]?;
        Some(*self.indices.entry(number).or_insert_with(|| {
            let (writers, sources) = Default::default();
            self.excerpt.steps.push(Step { number, launch, message, buffer, has_history: false, writers, sources });
            self.excerpt.left_out = self.excerpt.left_out.saturating_sub(1);
            self.excerpt.steps.len() - 1
        }))
    }

    fn answer(&mut self, buffer: usize) {
        let asked = std::mem::take(&mut self.asked[buffer]);
        self.excerpt.buffers[buffer].writers =
            asked.into_iter().map(|address| self.writer((None, address / 4), address)).collect();
    }
}

impl Follower for Linker<'_> {
    fn note(&mut self, note: &Note) {
        let overwritten = match *note {
            Note::Written { address, size } | Note::Copied { to: address, size, .. } => Some((address, size)),
            Note::Freed(address) => self.position.live.holding(address).map(|buffer| (address, buffer.size)),
            _ => None,
        };
        if let Note::Freed(address) = note {
            self.position.indices.remove(address).into_iter().for_each(|buffer| self.answer(buffer));
        }
        if let Some((start, size)) = overwritten.filter(|_| self.position.launches > 0) {
            let inside =
                self.writes.iter_mut().filter(|(word, _)| word.0.is_none() && (4 * word.1).wrapping_sub(start) < size);
            inside.for_each(|(_, writes)| *writes = [None; 4]);
        }
        self.position.note(note);
    }

    fn messages(&mut self, messages: &[Message]) {
        for (number, &message @ [header, address, ..]) in self.position.number(messages) {
            let (header, launch) = (Header(header), self.position.launches - 1);
            let Event::Access(space, direction) = Event::of(header) else { continue };
            let is_reader = self.readers.pop_if(|next| *next == number).is_some();
            if !is_reader && direction == Direction::Load {
                continue;
            }
            let bytes = address..address.saturating_add(self.excerpt.size(launch, header));
            if is_reader {
                let mut writers: Vec<_> =
                    bytes.clone().filter_map(|at| self.writer(word(launch, header, space, at), at)).collect();
                writers.dedup();
                self.excerpt.steps[self.indices[&number]].writers = writers;
            }
            for start in bytes.clone().step_by(4).filter(|_| direction != Direction::Load) {
                if let Some(writes) = self.writes.get_mut(&word(launch, header, space, start)) {
                    let write = Some((number, launch, message, self.position.step(number, message, false).buffer));
                    (start..bytes.end).take(4).for_each(|at| writes[at as usize % 4] = write);
                }
            }
        }
    }
}

impl Excerpt {
    /// `ask` gives, for a buffer, the elements whose last writers are wanted.
    pub fn new(record: &Record, wanted: &Wanted, ask: impl Fn(&Shown) -> std::ops::Range<u64>) -> Result<Self> {
        let (position, excerpt, lone) = Default::default();
        let mut keeper = Keeper { wanted, room: wanted.room, position, excerpt, lone };
        record.play(&mut keeper)?;
        let mut excerpt = keeper.excerpt;
        excerpt.find_sources();
        excerpt.steps.extend(keeper.lone);

        let addresses = |shown: &Shown| {
            let (start, size) = (shown.buffer.address, shown.buffer.element_size());
            ask(shown).map(|element| start.wrapping_add(element.wrapping_mul(size))).collect::<Vec<_>>()
        };
        let asked: Vec<_> = excerpt.buffers.iter().map(addresses).collect();
        let mut writes: FxHashMap<_, _> =
            asked.iter().flatten().map(|address| ((None, address / 4), [None; 4])).collect();
        let mut readers = Vec::new();
        for step in &excerpt.steps {
            if let Event::Access(space, Direction::Load | Direction::Atomic) = step.event() {
                let bytes = step.message[1]..step.message[1].saturating_add(excerpt.size(step.launch, step.header()));
                writes.extend(bytes.step_by(4).map(|at| (word(step.launch, step.header(), space, at), [None; 4])));
                readers.push(step.number);
            }
        }
        readers.sort_unstable_by(|x, y| y.cmp(x));
        let indices = excerpt.steps.iter().enumerate().map(|(index, step)| (step.number, index)).collect();
        let mut linker =
            Linker { position: Position::default(), excerpt: &mut excerpt, writes, indices, readers, asked };
        record.play(&mut linker)?;
        let mut live: Vec<_> = linker.position.indices.values().copied().collect();
        live.sort_unstable();
        live.into_iter().for_each(|buffer| linker.answer(buffer));
        Ok(excerpt)
    }

    /// A source's last load counts, and for one that accumulates all since the site's last turn.
    fn find_sources(&mut self) {
        let mut runs = FxHashMap::<(Who, u32), Vec<usize>>::default();
        for index in 0..self.steps.len() {
            let (step, site) = (&self.steps[index], self.site(&self.steps[index]));
            let (who, number) = (step.who(), step.header().site());
            let previous = runs.get(&(who, number)).and_then(|earlier| earlier.last()).copied();
            let mut sources = Vec::new();
            for source in &site.flow.sources {
                let threads = if source.crosses_lanes { who.2 & !31..=who.2 | 31 } else { who.2..=who.2 };
                for loads in threads.filter_map(|thread| runs.get(&((who.0, who.1, thread), source.site))) {
                    let since =
                        if source.accumulates { loads.partition_point(|&it| Some(it) <= previous) } else { usize::MAX };
                    sources.extend(loads[since.min(loads.len() - 1)..].iter().map(|&load| (load, source.is_address)));
                }
            }
            sources.sort_unstable();
            // A copy's store comes just before its load.
            let is_copy = site.accesses.len() == 2 && step.event() == Event::Access(Space::Global, Direction::Load);
            if let Some(store) = previous.filter(|_| is_copy) {
                self.steps[store].sources.push((index, false));
            }
            self.steps[index].sources = sources;
            runs.entry((who, number)).or_default().push(index);
        }
    }

    fn size(&self, launch: usize, header: Header) -> u64 {
        let site = &self.kernels[self.launches[launch].kernel].sites[header.site() as usize];
        site.accesses.first().map_or(0, |access| access.size.min(16).into())
    }

    pub fn site(&self, step: &Step) -> &Site {
        &self.kernels[self.launches[step.launch].kernel].sites[step.header().site() as usize]
    }

    pub fn name(&self, (launch, block, thread): Who) -> String {
        let event::Launch { grid, block: size, .. } = self.launches[launch];
        let thread = Thread { block: coordinates(block, grid), thread: coordinates(thread, size) };
        if self.launches.len() > 1 { format!("{thread} of launch {launch}") } else { thread.to_string() }
    }

    /// What a step does, in words.
    pub fn describe(&self, step: &Step) -> String {
        let ([_, address, low, high], size) = (step.message, self.size(step.launch, step.header()) as u8);
        let buffer = step.buffer.map(|index| &self.buffers[index].buffer);
        let verb = |direction| ["loads", "stores", "updates"][direction as usize];
        match step.event() {
            Event::Access(space, direction) if self.site(step).hides_value() => {
                format!("{} {size} bytes at {}", verb(direction), locate(space, address, buffer))
            }
            Event::Access(space, direction) => {
                let element = buffer
                    .and_then(|it| it.element)
                    .filter(|it| it.size() <= size)
                    .unwrap_or(Element::guess(low, size));
                let (bits, width) = (u128::from(high) << 64 | u128::from(low), usize::from(element.size()));
                let values: Vec<_> =
                    (0..size).step_by(width).map(|byte| element.show((bits >> (8 * byte)) as u64)).collect();
                let link = if direction == Direction::Atomic { "with" } else { "=" };
                format!("{} {} {link} {}", verb(direction), locate(space, address, buffer), values.join(", "))
            }
            Event::Skipped { space, direction, is_misaligned } => {
                let why = if is_misaligned { "misaligned" } else { "out of bounds" };
                format!("{} {}, which is {why} and was skipped", verb(direction), locate(space, address, buffer))
            }
            Event::Passed => format!("passes barrier {address}"),
            Event::Fenced => "passes a fence".into(),
            _ => "is inspected".into(),
        }
    }
}

impl Step {
    pub fn header(&self) -> Header {
        Header(self.message[0])
    }

    pub fn event(&self) -> Event {
        Event::of(self.header())
    }

    pub fn who(&self) -> Who {
        (self.launch, self.header().block(), self.header().thread())
    }

    pub fn reads(&self) -> bool {
        matches!(self.event(), Event::Access(_, Direction::Load | Direction::Atomic))
    }
}
