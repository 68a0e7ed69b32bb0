//! What the stand-in keeps for a process, and the steps that all calls share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use recubin_attach::Call;
use recubin_runtime::{Cpu, CpuOptions};

use super::contexts::Contexts;
use super::images::Arrays;
use super::memory::Allocations;
use super::modules::Modules;
use super::streams::Streams;
use super::{Answer, LIBRARIES, Needs, StandIn};
use crate::code::{Code, Result, require};
use crate::table::is_runtime;
use crate::{Watcher, lock};

/// Handles count up from beyond the addresses that a program has, so none equals the address of a kernel's stub.
const FIRST_HANDLE: u64 = 1 << 48;

pub struct State {
    pub id: u32,
    pub cpu: Cpu,
    pub contexts: Contexts,
    pub modules: Modules,
    pub allocations: Allocations,
    pub arrays: Arrays,
    pub streams: Streams,
    pub threads: HashMap<u64, Thread>,
    /// A kernel's fault, which lasts until the device is reset, and whether a call has reported it.
    pub fault: Option<(Code, bool)>,
    pub watcher: Option<Box<dyn Watcher>>,
    printed: Arc<Mutex<Vec<u8>>>,
    last_handle: u64,
    /// Strings that the program has been given.
    strings: HashMap<String, u64>,
}

#[derive(Default)]
pub struct Thread {
    /// The current one is the last.
    pub contexts: Vec<u64>,
    pub last_error: Code,
    /// The arguments between `<<<` and `>>>`, on their way to a kernel's stub.
    pub configurations: Vec<[u64; 6]>,
}

impl State {
    pub fn new(id: u32, stand_in: &StandIn) -> Self {
        let printed = Arc::<Mutex<Vec<u8>>>::default();
        Self {
            id,
            cpu: Cpu::new(CpuOptions { output: printed.clone(), ..stand_in.options.clone() }),
            contexts: Contexts::default(),
            modules: Modules::default(),
            allocations: Allocations::default(),
            arrays: Arrays::new(),
            streams: Streams::default(),
            threads: HashMap::new(),
            fault: None,
            watcher: stand_in.tools.watch(id),
            printed,
            last_handle: FIRST_HANDLE,
            strings: HashMap::new(),
        }
    }

    /// A copy of a process has the kernels that were registered before `main`, and a device of its own.
    pub fn inherit(&mut self, parent: &Self) {
        (self.modules, self.last_handle) = (parent.modules.unloaded(), parent.last_handle);
    }

    /// Drops all that is on the device. Modules are loaded again when they are next used.
    pub fn reset(&mut self, stand_in: &StandIn) {
        self.cpu = Cpu::new(CpuOptions { output: self.printed.clone(), ..stand_in.options.clone() });
        self.modules = self.modules.unloaded();
        (self.allocations, self.arrays, self.streams, self.fault) = Default::default();
        self.tell(|watcher| watcher.reset());
    }

    pub fn new_handle(&mut self) -> u64 {
        self.last_handle += 16;
        self.last_handle
    }

    pub fn take_printed(&mut self) -> Vec<u8> {
        std::mem::take(&mut lock(&self.printed))
    }

    pub fn tell(&mut self, news: impl FnOnce(&mut dyn Watcher)) {
        if let Some(watcher) = &mut self.watcher {
            news(&mut **watcher);
        }
    }
}

/// A function of the program, and its arguments.
pub type Callback = (u64, [u64; 3]);

/// A call that is being answered.
pub struct Request<'a> {
    pub stand_in: &'a StandIn,
    pub state: &'a mut State,
    pub call: &'a Call<'a>,
    pub name: &'a str,
    /// The result of a function that does not return a code.
    pub result: Option<u64>,
    /// What to call once the state is free for other calls.
    pub callback: Option<Callback>,
    printed: Vec<u8>,
}

impl<'a> Request<'a> {
    pub fn new(stand_in: &'a StandIn, state: &'a mut State, call: &'a Call<'a>, name: &'a str) -> Self {
        Self { stand_in, state, call, name, result: None, callback: None, printed: Vec::new() }
    }

    pub(super) fn answer(&mut self, answer: Answer) -> Result {
        match answer {
            Answer::Handler(needs, handler) => self.prepare(needs).and_then(|()| handler(self)),
            Answer::Transfer(read) => {
                self.prepare(if self.name.contains("Async") { Needs::Context } else { Needs::Idle })?;
                self.transfer(&self.without_arrays(&read(self.call)?)?)
            }
            Answer::Launch(read) => {
                self.prepare(Needs::Context)?;
                self.printed = self.state.take_printed();
                self.launch(&read(self.call)?)
            }
            Answer::Lacking => Err(Code::NOT_SUPPORTED),
        }
    }

    fn prepare(&mut self, needs: Needs) -> Result {
        // The runtime does by itself what a user of the driver must ask for.
        if self.is_runtime() && needs > Needs::Nothing {
            self.state.contexts.is_initialised = true;
            self.use_primary_context();
        }
        require(needs < Needs::Driver || self.state.contexts.is_initialised, Code::NOT_INITIALIZED)?;
        if needs >= Needs::Context {
            self.current_context()?;
        }
        if needs == Needs::Idle {
            self.deliver_output();
            self.state.fault.iter_mut().for_each(|(_, is_reported)| *is_reported = true);
        }
        self.state
            .fault
            .filter(|&(_, is_reported)| is_reported && needs >= Needs::Context)
            .map_or(Ok(()), |it| Err(it.0))
    }

    /// The call's result, what it is to print, and what it is to call.
    pub fn finish(mut self, outcome: Result) -> (u64, Vec<u8>, Option<Callback>) {
        if let Err(code) = outcome {
            if code == Code::NOT_SUPPORTED && self.name != "cuGetExportTable" {
                self.note(format!("{} is not supported on the CPU device", self.name));
            }
            if self.is_runtime() {
                self.thread().last_error = code;
            }
        }
        (self.result.unwrap_or(outcome.err().unwrap_or_default().0.into()), self.printed, self.callback)
    }

    pub fn deliver_output(&mut self) {
        self.printed.extend(self.state.take_printed());
    }

    pub fn note(&self, text: String) {
        self.stand_in.tools.note(text);
    }

    pub fn is_runtime(&self) -> bool {
        is_runtime(self.name)
    }

    /// For the errors that the driver and the runtime report differently.
    pub fn either(&self, driver: Code, runtime: Code) -> Code {
        if self.is_runtime() { runtime } else { driver }
    }

    /// The version of CUDA that the library stands for.
    pub fn version(&self) -> u32 {
        LIBRARIES[self.call.library].2
    }

    pub fn thread(&mut self) -> &mut Thread {
        self.state.threads.entry(self.call.thread).or_default()
    }

    pub fn word(&self, argument: usize) -> u64 {
        self.call.arguments[argument]
    }

    pub fn int(&self, argument: usize) -> u32 {
        self.word(argument) as u32
    }

    /// The name to which an argument points.
    pub fn text(&self, argument: usize) -> Result<String> {
        Ok(self.call.memory.text(self.word(argument))?)
    }

    /// Writes to where an argument points.
    pub fn put(&self, argument: usize, bytes: &[u8]) -> Result {
        Ok(self.call.memory.write(self.word(argument), bytes)?)
    }

    pub fn put_word(&self, argument: usize, value: u64) -> Result {
        self.put(argument, &value.to_le_bytes())
    }

    pub fn put_int(&self, argument: usize, value: u32) -> Result {
        self.put(argument, &value.to_le_bytes())
    }

    /// The same for an argument that may be null.
    pub fn offer(&self, argument: usize, bytes: &[u8]) -> Result {
        if self.word(argument) == 0 { Ok(()) } else { self.put(argument, bytes) }
    }

    /// The address of a string in the program that lasts as long as it runs.
    pub fn string(&mut self, text: &str) -> Result<u64> {
        if !self.state.strings.contains_key(text) {
            self.state.strings.insert(text.to_owned(), self.call.give(text.as_bytes())?);
        }
        Ok(self.state.strings[text])
    }
}
