//! Checks one access: whether what it reads was written, and what it races with.

use std::ops::Range;

use recubin_probe::marks::{Class, Direction, Site, Space};
use recubin_runtime::Message;

use super::{Block, Follower, World};
use crate::Kind;
use crate::findings::{Actor, Sent, Sighting};
use crate::memory::bits;
use crate::order::{Flag, Stamp};
use crate::shadow::{Manner, Visit};

/// No GPU gives a block more shared memory.
const MAX_SHARED: u64 = 1 << 18;
const MAX_DEFERRED: usize = 1 << 16;

/// What is needed of a site for each of its events.
#[derive(Clone)]
pub struct Facts {
    size: u8,
    /// A bit for each byte that must have been written.
    needed: u16,
    /// A store, or a load whose every byte is used, that is neither volatile nor polls.
    pub is_plain: bool,
    polls: bool,
    pub is_counted: bool,
    is_copy: bool,
    /// The buffer of its last access to global memory, and the page of its last access.
    buffer: Range<u64>,
    page: usize,
}

impl Facts {
    pub fn new(site: &Site) -> Self {
        let (size, direction) =
            site.accesses.first().map_or((1, None), |it| (it.size.clamp(1, 16), Some(it.direction)));
        let all = bits(size.into()) as u16;
        let is_read = direction == Some(Direction::Atomic) && !site.text.contains(".EXCH");
        let used =
            (0..4).filter(|word| site.flow.used >> word & 1 == 1).fold(0, |bytes, word| bytes | 0xf << (4 * word));
        let (needed, polls) = (if is_read { all } else { all & used }, site.flow.polls);
        let (is_counted, is_copy) = (site.is(Class::Counted), site.accesses.len() == 2);
        let is_whole = needed == all || direction == Some(Direction::Store);
        let is_plain = is_whole && site.scope.is_none() && !polls && !site.flow.guesses && !is_copy;
        Self { size, needed, is_plain, polls, is_counted, is_copy, buffer: 0..0, page: 0 }
    }
}

impl Follower {
    /// `IS_PLAIN` only spares the tests that such a site always fails.
    #[inline(always)]
    pub(super) fn access<const IS_PLAIN: bool>(
        &mut self,
        world: &mut World,
        block: &mut Block,
        sent: Sent,
        (space, direction): (Space, Direction),
        &[_, address, value, _]: &Message,
    ) {
        let (site, thread, writes) = (sent.header.site() as usize, sent.header.thread(), direction != Direction::Load);
        self.accesses = self.accesses.wrapping_add(1);
        if writes {
            block.warps[sent.warp()].involved |= sent.lane();
        }
        let polls = !IS_PLAIN && space == Space::Shared && self.sites[site].polls;
        if !IS_PLAIN && !polls && matches!(space, Space::Global | Space::Shared) {
            self.synchronise(block, sent.actor(Some(direction)), space, address);
        }
        let waits = |reads: &Vec<_>| IS_PLAIN && !writes && reads.len() < MAX_DEFERRED;
        if space == Space::Shared && block.deferred.as_ref().is_some_and(|reads| !waits(reads)) {
            self.enter_deferred(block);
        }

        let facts = &mut self.sites[site];
        let size = u64::from(facts.size);
        // A copy tells how many bytes it reads.
        let needed = facts.needed & if !IS_PLAIN && facts.is_copy { ((1_u32 << value.min(16)) - 1) as u16 } else { !0 };
        let check_written = |world: &mut World, written: u64| {
            let missing = !written as u16 & needed;
            if direction != Direction::Store && missing != 0 && self.is_complete {
                world.uninitialized(sent, direction, (space, address.wrapping_add(missing.trailing_zeros().into())));
            }
            missing == 0
        };
        let page = match space {
            Space::Global => {
                if !facts.buffer.contains(&address) {
                    // Of the heap and the driver's memory, only the flags are followed.
                    let Some(buffer) = world.buffers.holding(address) else { return };
                    facts.buffer = buffer.address..buffer.end();
                    self.touched[0].extend((direction != Direction::Store).then_some(buffer.address));
                    self.touched[1].extend(writes.then_some(buffer.address));
                }
                self.global.page(address, &mut facts.page, Some(&world.written))
            }
            Space::Shared if address < MAX_SHARED => block.shared.page(address, &mut facts.page, None),
            Space::Local => {
                let place = u64::from(thread) << 32 | address;
                check_written(world, block.local_written.from(place));
                return if writes {
                    block.local_written.put(place, size, u64::MAX)
                };
            }
            _ => return,
        };
        let may_crowd = IS_PLAIN && (space, direction) == (Space::Global, Direction::Load) && !self.has_fences;
        if may_crowd && page.is_crowded(address, size) {
            return;
        }
        let was_written = check_written(world, page.written(address));
        if writes {
            page.write(address, size);
        }

        let stamp = Stamp::new(block.clocks.now, site as u32, thread);
        if !self.is_complete {
            return;
        } else if polls {
            // Machine code does not say that a load from shared memory is volatile, but this one must be.
            let writes = page.last_writes(address).into_iter().flatten();
            writes.for_each(|write| self.order.observe(&mut block.clocks, thread, write));
            return self.order.acquire(&mut block.clocks, thread, Flag::Shared(address, sent.header.block()));
        } else if let Some(reads) = block.deferred.as_mut().filter(|_| space == Space::Shared && !writes) {
            return reads.push((address as u32, stamp));
        }
        let manner = Manner { direction, scope: if IS_PLAIN { None } else { self.scopes[site] } };
        let mut visit = Visit { order: &mut self.order, clocks: &block.clocks, stamp, manner, scopes: &self.scopes };
        if IS_PLAIN || writes || u64::from(needed) == bits(size) {
            page.visit(address, size, &mut visit, &mut self.races);
        } else {
            for offset in (0..size).step_by(4).filter(|offset| needed >> offset & 1 == 1) {
                page.visit(address.wrapping_add(offset), 4, &mut visit, &mut self.races);
            }
        }
        if !self.races.is_empty() {
            self.report_races(world, sent, direction, (space, address));
        } else if may_crowd && was_written {
            page.find_crowd(address, size, &self.order);
        }
    }

    /// Shared memory is about to be written, so the reads since the last barrier matter after all.
    #[cold]
    fn enter_deferred(&mut self, block: &mut Block) {
        let (manner, mut page) = (Manner { direction: Direction::Load, scope: None }, 0);
        for (address, stamp) in block.deferred.take().into_iter().flatten() {
            let (address, size) = (address.into(), self.sites[stamp.site() as usize].size.into());
            let mut visit =
                Visit { order: &mut self.order, clocks: &block.clocks, stamp, manner, scopes: &self.scopes };
            block.shared.page(address, &mut page, None).visit(address, size, &mut visit, &mut self.races);
        }
        self.races.clear();
    }

    #[cold]
    fn report_races(&mut self, world: &mut World, sent: Sent, direction: Direction, place: (Space, u64)) {
        let (actor, writes) = (sent.actor(Some(direction)), direction != Direction::Load);
        for (earlier, wrote) in self.races.drain(..) {
            let other = Actor {
                site: earlier.site(),
                block: self.order.block_of(earlier),
                thread: earlier.thread(),
                direction: Some(if wrote { Direction::Store } else { Direction::Load }),
                event: None,
            };
            // The same pair makes one finding, whichever came first.
            let (first, second) =
                if (!wrote, other.site) < (!writes, actor.site) { (other, actor) } else { (actor, other) };
            let sighting = Sighting { place: Some(place), other: Some(second), ..Sighting::new(Kind::Race, first) };
            world.findings.add(sighting, &world.buffers);
        }
    }

    /// Passes knowledge through an access, if it is atomic or volatile.
    fn synchronise(&mut self, block: &mut Block, actor: Actor, space: Space, address: u64) {
        match self.scopes[actor.site as usize].and(actor.direction) {
            Some(Direction::Load) => self.fetch(block, actor, space, address),
            Some(_) => self.order.release(&block.clocks, actor.thread, flag(space, address, actor.block)),
            None => {}
        }
    }

    /// An atomic or volatile read has happened.
    pub(super) fn fetch(&mut self, block: &mut Block, Actor { site, thread, .. }: Actor, space: Space, address: u64) {
        let shadow = if space == Space::Global { &mut self.global } else { &mut block.shared };
        shadow.settle(address, self.sites[site as usize].size.into(), |write| {
            write.thread() == thread && self.order.block_of(write) == block.clocks.block
        });
        let flag = flag(space, address, block.clocks.block);
        self.order.acquire(&mut block.clocks, thread, flag);
    }
}

impl World {
    #[cold]
    fn uninitialized(&mut self, sent: Sent, direction: Direction, place: (Space, u64)) {
        let sighting = Sighting::new(Kind::Uninitialized, sent.actor(Some(direction)));
        self.findings.add(Sighting { place: Some(place), ..sighting }, &self.buffers);
    }
}

fn flag(space: Space, address: u64, block: u32) -> Flag {
    if space == Space::Global { Flag::Global(address, Some(block)) } else { Flag::Shared(address, block) }
}
