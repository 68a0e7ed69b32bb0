//! Takes a launch's messages to their follower, which has a core of its own once there are many.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::Scope;

use recubin_probe::{Interrupt, Listener};
use recubin_runtime::Message;

use crate::event::INSPECTED;
use crate::record::Follower;

/// A launch with fewer messages does not repay a thread.
const MANY: usize = 1 << 16;
/// The messages that cross over at once, and the most such batches on their way.
const BATCH: usize = 1 << 13;
const BATCHES: usize = 8;

type Taker<'a> = &'a mut (dyn Follower + Send);
type Batch = Vec<Message>;

struct Conveyor<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    /// Until it moves to its thread, with the number of messages that it has had.
    follower: Option<(Taker<'env>, usize)>,
    /// From then on: where full batches go, and empty ones come from.
    belts: Option<(SyncSender<Batch>, Receiver<Batch>)>,
    batch: Batch,
}

/// Calls `launch` with a listener. When that returns, `follower` has had all messages, in their order.
pub fn run<T>(follower: Taker<'_>, launch: impl FnOnce(&mut dyn Listener) -> T) -> T {
    std::thread::scope(|scope| {
        let mut conveyor = Conveyor { scope, follower: Some((follower, 0)), belts: None, batch: Vec::new() };
        let launched = launch(&mut conveyor);
        conveyor.send();
        launched
    })
}

impl Conveyor<'_, '_> {
    fn start(&mut self) {
        let Some((follower, _)) = self.follower.take() else { return };
        let ((sender, full), (back, empty)) = (sync_channel::<Batch>(BATCHES), sync_channel(BATCHES));
        self.belts = Some((sender, empty));
        self.scope.spawn(move || {
            for mut batch in full {
                follower.messages(&batch);
                batch.clear();
                _ = back.try_send(batch);
            }
        });
    }

    fn send(&mut self) {
        if let Some((full, empty)) = &self.belts {
            // It fails only if the follower has panicked, which the scope passes on.
            _ = full.send(std::mem::replace(&mut self.batch, empty.try_recv().unwrap_or_default()));
        }
    }
}

impl Listener for Conveyor<'_, '_> {
    fn interrupt(&mut self, Interrupt { name, header, arguments: [a, b, c], .. }: Interrupt<'_>) -> u64 {
        if let Some(index) = name.strip_prefix("inspect").and_then(|index| index.parse::<u8>().ok()) {
            self.receive(&[[header.0 & !0xff | u64::from(INSPECTED.saturating_add(index)), a, b, c]]);
        }
        0
    }

    fn receive(&mut self, messages: &[Message]) {
        let Some((follower, count)) = &mut self.follower else {
            self.batch.extend_from_slice(messages);
            return if self.batch.len() >= BATCH {
                self.send()
            };
        };
        follower.messages(messages);
        let before = std::mem::replace(count, *count + messages.len());
        if (before..*count).contains(&MANY) && std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1) {
            self.start();
        }
    }

    fn needs_order(&self) -> bool {
        true
    }
}
