//! Lets a program's calls through to the real driver, with ports of the modules that the driver could not load.
//!
//! Every CUDA runtime works through the driver, so only the driver's functions are diverted. Unless the run is watched,
//! those are just the ones that load a module, and launches and copies cost what they always do.

mod driver;
mod follow;
mod port;
mod remote;

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use recubin_attach::{Action, Call, Function, Library, Plan, Reply, Service, abi::ARGUMENTS};

use self::driver::Driver;
use crate::code::{Code, Result};
use crate::table::Table;
use crate::{Tools, launch, lock, transfer};

/// The libraries of the plan: the driver, and the shared runtimes that load modules through its private interfaces.
const LIBRARIES: [&str; 4] = ["libcuda.so*", "libcudart*.so.9*", "libcudart*.so.10*", "libcudart*.so.11*"];

/// If it fails before it has made the call, the call goes to the driver as it is.
type Handler = fn(&Request<'_>) -> Result<Reply>;
type Calls = &'static [(&'static str, Handler)];

#[derive(Clone, Copy)]
enum Answer {
    Handler(Handler),
    Transfer(transfer::Reader),
    Launch(launch::Reader),
    /// It is not diverted, and only called by us.
    Untouched,
}

/// What stands between a program and the driver of a GPU.
pub struct Relay {
    table: Table<Answer>,
    tools: Arc<dyn Tools>,
    ports_all: bool,
}

/// What is kept for a process.
pub struct Process {
    id: u32,
    driver: driver::Known,
    ports: Mutex<port::Ports>,
    following: Option<Mutex<follow::Following>>,
    /// The threads that are in a diverted call. What the driver calls of itself meanwhile is not the program's doing.
    busy: Mutex<HashSet<u64>>,
}

struct Request<'a> {
    relay: &'a Relay,
    process: &'a Process,
    call: &'a Call<'a>,
    name: &'a str,
    driver: Driver<'a>,
}

/// Runtimes find the driver's functions through this one, which the symbol table does not see.
fn find_function(request: &Request<'_>) -> Result<Reply> {
    let (call, table) = (request.call, &request.relay.table);
    let [name, out, version, flags] = call.first();
    let number = table.resolve(&call.memory.text(name)?, version as u32, flags);
    let Some(number) = number.filter(|&number| !matches!(table.rows[number].1, Answer::Untouched)) else {
        return Ok(Reply::Forward(call.arguments));
    };
    request.then(call.real, call.arguments, || match call.memory.words(out)? {
        [0] => Ok(()),
        [real] => Ok(call.memory.write(out, &call.divert(number, real)?.to_le_bytes())?),
    })
}

impl Relay {
    /// `is_watched` must say whether [`Tools::watch`] gives watchers. Without `ports_all`, a library that has machine
    /// code for the GPU is trusted to know which of its modules are for other GPUs.
    pub fn new(tools: Arc<dyn Tools>, is_watched: bool, ports_all: bool) -> Self {
        let mut table = Table::default();
        if is_watched {
            follow::CALLS.iter().for_each(|&(names, handler)| table.add(names, Answer::Handler(handler)));
            transfer::CALLS.iter().for_each(|&(names, reader)| table.add(names, Answer::Transfer(reader)));
            launch::CALLS.iter().for_each(|&(names, reader)| table.add(names, Answer::Launch(reader)));
            table.add_all_variants();
        }
        port::CALLS.iter().for_each(|&(names, handler)| table.add(names, Answer::Handler(handler)));
        table.add("cuGetProcAddress cuGetProcAddress_v2@12000", Answer::Handler(find_function));
        table.add(driver::USED, Answer::Untouched);
        Self { table, tools, ports_all }
    }

    /// What to do to a program, so that its calls come here.
    pub fn plan(&self) -> Plan {
        let function = |(name, answer): &(String, Answer)| Function {
            name: name.clone(),
            libraries: if name == port::REGISTER { 0b1110 } else { 1 },
            action: if matches!(answer, Answer::Untouched) { Action::Note } else { Action::Serve },
        };
        let libraries = LIBRARIES.map(|pattern| Library { pattern: pattern.into(), stand_in: None }).into();
        Plan { libraries, functions: self.table.rows.iter().map(function).collect(), ..Plan::default() }
    }
}

impl Request<'_> {
    /// Answers the call with a function of the driver, and if that succeeds takes note of what it did.
    fn then(&self, function: u64, arguments: [u64; ARGUMENTS], note: impl FnOnce() -> Result) -> Result<Reply> {
        let result = self.call.invoke(function, &arguments)?;
        // The call has been made, so its result stands whatever becomes of the note.
        _ = Code::check(result).map(|()| catch_unwind(AssertUnwindSafe(note)));
        Ok(Reply::Return(result))
    }

    fn note(&self, text: String) {
        self.relay.tools.note(text);
    }
}

impl Service for Relay {
    type Process = Process;

    fn start(&self, id: u32, _: Option<&Process>) -> Process {
        let following = self.tools.watch(id).map(|watcher| Mutex::new(follow::Following::new(watcher)));
        Process { id, driver: driver::Known::default(), ports: Mutex::default(), following, busy: Mutex::default() }
    }

    fn serve(&self, process: &Process, call: &Call<'_>) -> Reply {
        let (name, answer) = &self.table.rows[call.function];
        let unchanged = Reply::Forward(call.arguments);
        if !lock(&process.busy).insert(call.thread) {
            return unchanged;
        }
        let request =
            Request { relay: self, process, call, name, driver: Driver::new(&self.table, &process.driver, call) };
        let reply = catch_unwind(AssertUnwindSafe(|| match *answer {
            Answer::Handler(handler) => handler(&request),
            Answer::Transfer(read) => request.transfer(&read(call)?),
            Answer::Launch(read) => request.launch(&read(call)?),
            Answer::Untouched => Ok(unchanged),
        }));
        lock(&process.busy).remove(&call.thread);
        reply.ok().and_then(Result::ok).unwrap_or(unchanged)
    }

    fn end(&self, process: &Process) {
        process.following.iter().for_each(|following| lock(following).end());
    }
}
