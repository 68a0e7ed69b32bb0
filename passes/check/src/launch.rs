//! Follows the events of one launch, and reports what is wrong with them.

use std::collections::BTreeSet;
use std::ops::Range;

use recubin_probe::Header;
use recubin_probe::marks::{Class, Direction, Scope, Site, Space};
use recubin_runtime::Message;
use rustc_hash::FxHashMap;

use crate::Kind;
use crate::event::Event;
use crate::findings::{Actor, Findings, Sighting};
use crate::memory::{Buffers, Bytes, bits};
use crate::order::{Clocks, Flag, Order, Stamp};
use crate::shadow::{Manner, Shadow, Visit};

/// No GPU gives a block more shared memory.
const MAX_SHARED: u64 = 1 << 18;
const MAX_DEFERRED: usize = 1 << 16;

/// What lasts from launch to launch.
#[derive(Default)]
pub struct World {
    pub buffers: Buffers,
    pub written: Bytes,
    pub findings: Findings,
}

/// What is needed of a site for each of its events.
#[derive(Clone)]
struct Facts {
    size: u8,
    /// A bit for each byte that must have been written.
    needed: u16,
    /// A load whose every byte is used, and that is neither volatile nor polls.
    is_plain: bool,
    polls: bool,
    is_counted: bool,
    is_copy: bool,
    /// The buffer of its last access to global memory.
    buffer: Range<u64>,
}

pub struct Follower {
    threads: usize,
    sites: Vec<Facts>,
    scopes: Vec<Option<Scope>>,
    /// Whether all that orders and moves memory in the kernel is among its events.
    pub is_complete: bool,
    pub order: Order,
    global: Shadow,
    /// The blocks that have started and not ended, apart from the one whose event came last.
    blocks: FxHashMap<u32, Box<Block>>,
    pub accesses: u64,
    /// The barriers before which threads have exited that had done nothing.
    pub left_early: BTreeSet<u32>,
    /// The addresses of the buffers that were read, and of those that were written.
    pub touched: [BTreeSet<u64>; 2],
}

struct Block {
    clocks: Clocks,
    running: usize,
    shared: Shadow,
    shared_written: Vec<u64>,
    /// By the thread's number and the offset.
    local_written: Bytes,
    /// Reads of shared memory since the last barrier, until it is first written. No race needs them before that.
    deferred: Option<Vec<(u32, Stamp)>>,
    /// The last barrier of the whole block, and for each warp the lanes that have yet to tell of it and of its last meeting.
    barrier: Option<Actor>,
    due: Vec<[u32; 2]>,
    /// The lanes that have written anything or passed a barrier. PTX lets the others exit, as after a test of bounds.
    involved: Vec<u32>,
    exited: Vec<u32>,
    has_diverged: bool,
}

impl Follower {
    pub fn new(sites: &[Site], threads: usize) -> Self {
        let facts = |site: &Site| {
            let (size, direction) =
                site.accesses.first().map_or((1, None), |it| (it.size.clamp(1, 16), Some(it.direction)));
            let all = bits(size.into()) as u16;
            let is_read = direction == Some(Direction::Atomic) && !site.text.contains(".EXCH");
            let used =
                (0..4).filter(|word| site.flow.used >> word & 1 == 1).fold(0, |bytes, word| bytes | 0xf << (4 * word));
            let (needed, polls) = (if is_read { all } else { all & used }, site.flow.polls);
            let is_plain = needed == all && site.scope.is_none() && !polls && !site.flow.guesses;
            let (is_counted, is_copy) = (site.is(Class::Counted), site.accesses.len() == 2);
            Facts { size, needed, is_plain, polls, is_counted, is_copy, buffer: 0..0 }
        };
        Self {
            threads,
            sites: sites.iter().map(facts).collect(),
            scopes: sites.iter().map(|site| site.scope.or(site.flow.guesses.then_some(Scope::Device))).collect(),
            is_complete: !sites.iter().any(|site| site.is(Class::Asynchronous)),
            order: Order::new(),
            global: Shadow::default(),
            blocks: FxHashMap::default(),
            accesses: 0,
            left_early: BTreeSet::new(),
            touched: Default::default(),
        }
    }

    /// The first message is the run's event of number `first`.
    pub fn follow(&mut self, world: &mut World, messages: &[Message], first: u64) {
        let mut done = 0;
        while let Some(&[header, ..]) = messages.get(done) {
            let index = Header(header).block();
            let mut block = self.blocks.remove(&index).unwrap_or_else(|| self.start(index));
            while let Some(message) = messages.get(done).filter(|message| Header(message[0]).block() == index) {
                match self.defer(&mut block, &messages[done..]) {
                    0 => self.event(world, &mut block, message, first + done as u64),
                    count => done += count - 1,
                }
                done += 1;
            }
            match block.running {
                0 => self.close_barrier(world, &mut block),
                _ => _ = self.blocks.insert(index, block),
            }
        }
    }

    fn start(&mut self, index: u32) -> Box<Block> {
        Box::new(Block {
            clocks: self.order.start(index, self.threads),
            running: self.threads,
            shared: Shadow::default(),
            shared_written: Vec::new(),
            local_written: Bytes::default(),
            deferred: Some(Vec::new()),
            barrier: None,
            due: vec![[0; 2]; self.threads.div_ceil(32)],
            involved: vec![0; self.threads.div_ceil(32)],
            exited: vec![0; self.threads.div_ceil(32)],
            has_diverged: false,
        })
    }

    /// Takes the most common events, plain reads of shared memory that was written before the last barrier, and returns
    /// how many of them lead `messages`.
    #[inline]
    fn defer(&mut self, block: &mut Block, messages: &[Message]) -> usize {
        let is_read = |header: Header| Event::of(header) == Event::Access(Space::Shared, Direction::Load);
        let Some(deferred) = block.deferred.as_mut().filter(|it| it.len() < MAX_DEFERRED) else { return 0 };
        if !is_read(Header(messages[0][0])) {
            return 0;
        }
        let (first, sites, written, threads) =
            (Header(messages[0][0]), &self.sites[..], &block.shared_written[..], self.threads);
        let is_quiet = |&&[header, address, ..]: &&Message| {
            let header = Header(header);
            let (site, written) = (sites.get(header.site() as usize), written.get((address / 64) as usize));
            (header.tag(), header.block()) == (first.tag(), first.block())
                && (header.thread() as usize) < threads
                && site
                    .zip(written)
                    .is_some_and(|(site, it)| site.is_plain && !(it >> (address % 64)) as u16 & site.needed == 0)
        };
        let (count, now) = (messages.iter().take_while(is_quiet).count(), block.clocks.now);
        let read = |&[header, address, ..]: &Message| {
            (address as u32, Stamp::new(now, Header(header).site(), Header(header).thread()))
        };
        deferred.extend(messages[..count].iter().map(read));
        self.accesses += count as u64;
        count
    }

    fn event(&mut self, world: &mut World, block: &mut Block, &[header, address, value, _]: &Message, event: u64) {
        let header = Header(header);
        let (site, thread) = (header.site(), header.thread());
        let Some(facts) = self.sites.get(site as usize).filter(|_| (thread as usize) < self.threads) else { return };
        let actor = Actor { site, block: header.block(), thread, direction: None, event: Some(event) };
        let (warp, lane, clocks) = (thread as usize / 32, 1 << (thread % 32), &mut block.clocks);
        match Event::of(header) {
            Event::Access(space, direction) => {
                self.accesses += 1;
                block.involved[warp] |= if direction == Direction::Load { 0 } else { lane };
                let needed =
                    if facts.is_copy { facts.needed & ((1_u32 << value.min(16)) - 1) as u16 } else { facts.needed };
                self.access(world, block, Actor { direction: Some(direction), ..actor }, (space, address), needed);
            }
            Event::Fetched(space) => self.fetch(block, thread, space, address, facts.size.into()),
            Event::Skipped { space, direction, is_misaligned } => {
                self.accesses += 1;
                let kind = if is_misaligned { Kind::Misaligned } else { Kind::OutOfBounds };
                let sighting = Sighting::new(kind, Actor { direction: Some(direction), ..actor });
                world
                    .findings
                    .add(Sighting { place: Some((space, address)), limit: Some(value), ..sighting }, &world.buffers);
            }
            Event::Arrived => self.order.arrive(clocks, thread, address),
            Event::Passed if facts.is_counted => self.order.pass(clocks, thread, address),
            Event::Passed => self.pass_barrier(world, block, actor),
            Event::Fenced => self.order.fence(clocks, thread, self.scopes[site as usize] == Some(Scope::Device)),
            // The first lane to tell of a meeting does so for all, since all have arrived by then.
            Event::Met if block.due[warp][1] & lane != 0 => block.due[warp][1] ^= lane,
            Event::Met => {
                let lanes = address as u32 & self.lanes(warp);
                block.due[warp][1] |= lanes & !lane;
                self.order.meet(clocks, warp as u32, lanes, lanes == self.lanes(warp));
            }
            Event::Exited => {
                (block.running, block.exited[warp]) = (block.running.saturating_sub(1), block.exited[warp] | lane)
            }
            Event::Inspected(_) | Event::Foreign => {}
        }
    }

    fn lanes(&self, warp: usize) -> u32 {
        bits((self.threads - 32 * warp).min(32) as u64) as u32
    }

    fn pass_barrier(&mut self, world: &mut World, block: &mut Block, actor: Actor) {
        let (warp, lane) = (actor.thread as usize / 32, 1 << (actor.thread % 32));
        if block.due[warp][0] & lane == 0 {
            self.close_barrier(world, block);
            block.due.iter_mut().enumerate().for_each(|(warp, due)| due[0] = self.lanes(warp));
            block.barrier = Some(actor);
            self.order.barrier(&mut block.clocks);
            block.deferred.get_or_insert_default().clear();
        }
        block.due[warp][0] ^= lane;
        block.involved[warp] |= lane;
        if let Some(first) = block.barrier.filter(|first| first.site != actor.site) {
            let (earlier, later) = if first.site < actor.site { (first, actor) } else { (actor, first) };
            block.diverge(world, Sighting { other: Some(later), ..Sighting::new(Kind::Barrier, earlier) });
        }
    }

    /// No more threads will tell of the last barrier.
    fn close_barrier(&mut self, world: &mut World, block: &mut Block) {
        let Some(barrier) = block.barrier.filter(|_| block.due.iter().any(|due| due[0] != 0)) else { return };
        let missing =
            (0..block.due.len()).map(|warp| block.due[warp][0] & (block.involved[warp] | !block.exited[warp]));
        let Some((warp, lanes)) = (0..).zip(missing).find(|(_, lanes)| *lanes != 0) else {
            self.left_early.insert(barrier.site);
            return;
        };
        let absent = Actor { thread: 32 * warp + lanes.trailing_zeros(), event: None, ..barrier };
        block.diverge(world, Sighting { other: Some(absent), ..Sighting::new(Kind::Barrier, barrier) });
    }

    fn access(
        &mut self,
        world: &mut World,
        block: &mut Block,
        actor: Actor,
        (space, address): (Space, u64),
        needed: u16,
    ) {
        let (facts, direction) = (&mut self.sites[actor.site as usize], actor.direction.unwrap_or(Direction::Load));
        let (size, writes) = (u64::from(facts.size), direction != Direction::Load);
        let written = match space {
            Space::Global => {
                if !facts.buffer.contains(&address) {
                    let Some(buffer) = world.buffers.holding(address) else {
                        // Of the heap and the driver's memory, only the flags are followed.
                        return self.synchronise(block, actor, space, address);
                    };
                    facts.buffer = buffer.address..buffer.end();
                    self.touched[0].extend((direction != Direction::Store).then_some(buffer.address));
                    self.touched[1].extend(writes.then_some(buffer.address));
                }
                touch(&mut world.written, address, size, direction)
            }
            Space::Local => touch(&mut block.local_written, u64::from(actor.thread) << 32 | address, size, direction),
            Space::Shared if address < MAX_SHARED => {
                let (index, words) = ((address / 64) as usize, &mut block.shared_written);
                words.resize(words.len().max(index + 1), 0);
                let before = words[index] >> (address % 64);
                words[index] |= if writes { bits(size) << (address % 64) } else { 0 };
                before
            }
            _ => return,
        };
        if !self.is_complete {
            return;
        }
        let polls = facts.polls;
        if direction != Direction::Store && !written as u16 & needed != 0 {
            let missing = address + u64::from((!written as u16 & needed).trailing_zeros());
            world.findings.add(
                Sighting { place: Some((space, missing)), ..Sighting::new(Kind::Uninitialized, actor) },
                &world.buffers,
            );
        }
        let scope = self.scopes[actor.site as usize];
        if space == Space::Shared && polls {
            // Machine code does not say that a load from shared memory is volatile, but this one must be.
            block
                .shared
                .last_writes(address)
                .into_iter()
                .flatten()
                .for_each(|it| self.order.observe(&mut block.clocks, actor.thread, it));
            return self.order.acquire(&mut block.clocks, actor.thread, Flag::Shared(address, actor.block));
        } else if space == Space::Local {
            return;
        }
        self.synchronise(block, actor, space, address);

        if space == Space::Shared {
            for (address, stamp) in block.deferred.take().into_iter().flatten() {
                let (manner, size) =
                    (Manner { direction: Direction::Load, scope: None }, self.sites[stamp.site() as usize].size);
                let mut visit =
                    Visit { order: &mut self.order, clocks: &block.clocks, stamp, manner, scopes: &self.scopes };
                block.shared.visit(address.into(), size.into(), &mut visit, |_, _| {});
            }
        }
        let (stamp, manner) = (Stamp::new(block.clocks.now, actor.site, actor.thread), Manner { direction, scope });
        let mut visit = Visit { order: &mut self.order, clocks: &block.clocks, stamp, manner, scopes: &self.scopes };
        let (shadow, mut races) =
            (if space == Space::Global { &mut self.global } else { &mut block.shared }, Vec::new());
        if writes || u64::from(needed) == bits(size) {
            shadow.visit(address, size, &mut visit, |earlier, wrote| races.push((earlier, wrote)));
        } else {
            for offset in (0..size).step_by(4).filter(|offset| needed >> offset & 1 == 1) {
                shadow
                    .visit(address.wrapping_add(offset), 4, &mut visit, |earlier, wrote| races.push((earlier, wrote)));
            }
        }
        for (earlier, wrote) in races {
            let direction = Some(if wrote { Direction::Store } else { Direction::Load });
            let other = Actor {
                site: earlier.site(),
                block: self.order.block_of(earlier),
                thread: earlier.thread(),
                direction,
                event: None,
            };
            // The same pair makes one finding, whichever came first.
            let (first, second) =
                if (!wrote, other.site) < (!writes, actor.site) { (other, actor) } else { (actor, other) };
            let sighting =
                Sighting { place: Some((space, address)), other: Some(second), ..Sighting::new(Kind::Race, first) };
            world.findings.add(sighting, &world.buffers);
        }
    }

    /// Passes knowledge through an access, if it is atomic or volatile.
    #[inline(always)]
    fn synchronise(&mut self, block: &mut Block, actor: Actor, space: Space, address: u64) {
        match self.scopes[actor.site as usize].and(actor.direction) {
            Some(Direction::Load) => {
                self.fetch(block, actor.thread, space, address, self.sites[actor.site as usize].size.into())
            }
            Some(_) => self.order.release(&block.clocks, actor.thread, flag(space, address, actor.block)),
            None => {}
        }
    }

    /// An atomic or volatile read has happened.
    fn fetch(&mut self, block: &mut Block, thread: u32, space: Space, address: u64, size: u64) {
        let shadow = if space == Space::Global { &mut self.global } else { &mut block.shared };
        shadow.settle(address, size, |write| {
            write.thread() == thread && self.order.block_of(write) == block.clocks.block
        });
        let flag = flag(space, address, block.clocks.block);
        self.order.acquire(&mut block.clocks, thread, flag);
    }
}

impl Block {
    /// What else goes wrong with the block's barriers follows from the first.
    fn diverge(&mut self, world: &mut World, sighting: Sighting) {
        if !std::mem::replace(&mut self.has_diverged, true) {
            world.findings.add(sighting, &world.buffers);
        }
    }
}

fn flag(space: Space, address: u64, block: u32) -> Flag {
    if space == Space::Global { Flag::Global(address, Some(block)) } else { Flag::Shared(address, block) }
}

/// Notes what an access writes, and returns what a read finds written.
#[inline]
fn touch(written: &mut Bytes, address: u64, size: u64, direction: Direction) -> u64 {
    let before = if direction == Direction::Store { 0 } else { written.from(address) };
    if direction != Direction::Load {
        written.put(address, size, u64::MAX);
    }
    before
}
