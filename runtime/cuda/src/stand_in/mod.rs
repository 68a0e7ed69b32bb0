//! Stands in for the CUDA driver and for a shared runtime, on the CPU device.
//!
//! There is one device, and all contexts share its memory. Work is done within the call that asks for it, which is an
//! order that streams allow. Each file here answers one family of calls, for the driver and the runtime alike.
//! `driver.txt` and `runtime.txt` name all functions of CUDA 11.8 to 13.0, so that any program links: `+` and `*` mark
//! those that have a `_ptsz` or a `_ptds` variant.

mod beside;
mod contexts;
mod errors;
mod images;
mod kernels;
mod memory;
mod modules;
mod properties;
mod request;
mod streams;

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use recubin_attach::{Action, Call, Function, Library, Plan, Reply, Service};
use recubin_binary::Arch;
use recubin_runtime::CpuOptions;

use self::request::{Request, State};
use crate::code::{Code, Result};
use crate::table::{Table, is_runtime};
use crate::{Tools, launch, lock, transfer};

/// The libraries, in the order of the plan: the pattern, the name, and the version of CUDA.
const LIBRARIES: [(&str, &str, u32); 5] = [
    ("libcuda.so*", "libcuda.so.1", 13020),
    ("libcudart*.so.11*", "libcudart.so.11.0", 11080),
    ("libcudart*.so.13*", "libcudart.so.13", 13000),
    ("libcudart*.so.12*", "libcudart.so.12", 12090),
    ("libcudart.so", "libcudart.so", 12090),
];
const RUNTIMES: u32 = 0b11110;

/// What must have been done before a call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Needs {
    Nothing,
    /// `cuInit`.
    Driver,
    /// The thread has a context.
    Context,
    /// That, and all work is over. The call reports a kernel's fault, and delivers what kernels have printed.
    Idle,
}

type Handler = fn(&mut Request<'_>) -> Result;
/// Names as [`Table::add`] takes them, and their answer.
type Calls = &'static [(&'static str, Needs, Handler)];

#[derive(Clone, Copy)]
enum Answer {
    Handler(Needs, Handler),
    Transfer(transfer::Reader),
    Launch(launch::Reader),
    Lacking,
}

/// The driver and the runtime of a machine whose one GPU is the CPU device.
pub struct StandIn {
    table: Table<Answer>,
    tools: Arc<dyn Tools>,
    arch: Arch,
    options: CpuOptions,
}

impl StandIn {
    /// The device claims to be of the generation `arch`.
    pub fn new(tools: Arc<dyn Tools>, arch: Arch, options: CpuOptions) -> Self {
        let mut table = Table::default();
        let families = [contexts::CALLS, errors::CALLS, kernels::CALLS, memory::CALLS, modules::CALLS];
        for &(names, needs, handler) in
            families.into_iter().chain([images::CALLS, properties::CALLS, streams::CALLS]).flatten()
        {
            table.add(names, Answer::Handler(needs, handler));
        }
        transfer::CALLS.iter().for_each(|&(names, reader)| table.add(names, Answer::Transfer(reader)));
        launch::CALLS.iter().for_each(|&(names, reader)| table.add(names, Answer::Launch(reader)));
        for word in
            [include_str!("driver.txt"), include_str!("runtime.txt")].into_iter().flat_map(str::split_whitespace)
        {
            let name = word.trim_end_matches(['+', '*']);
            table.add_symbol(name, Answer::Lacking);
            if name != word {
                table.add_variant(name, if word.ends_with('+') { "_ptsz" } else { "_ptds" });
            }
        }
        Self { table, tools, arch, options }
    }

    /// What to do to a program, so that its calls come here.
    pub fn plan(&self) -> Plan {
        let library = |(pattern, name, _): (&str, &str, _)| Library {
            pattern: pattern.into(),
            stand_in: Some(recubin_attach::StandIn { name: name.into(), failure: Code::DEINITIALIZED.0 }),
        };
        let mut libraries = Vec::from(LIBRARIES.map(library));
        let served = |(name, _): &(String, _)| Function {
            name: name.clone(),
            libraries: if is_runtime(name) { RUNTIMES } else { 1 },
            action: Action::Serve,
        };
        let printf = Function { name: "printf".into(), libraries: 1 << libraries.len(), action: Action::Note };
        libraries.push(Library { pattern: "libc.so.6".into(), stand_in: None });
        Plan { libraries, functions: self.table.rows.iter().map(served).chain([printf]).collect(), ..Plan::default() }
    }

    /// As a driver does, it prints through the program's own C library, which keeps the order of the output.
    fn print(&self, call: &Call<'_>, text: &[u8]) -> std::io::Result<()> {
        let Some(printf) = call.find(self.table.rows.len())? else { return std::io::stdout().write_all(text) };
        for (index, part) in text.split(|&byte| byte == 0).enumerate() {
            // A zero byte would end the string, so it goes as a character.
            let format: &[u8] = if index == 0 { b"%s\0\0\0" } else { b"%c%s\0" };
            call.lend(&[format, part].concat(), |at| {
                call.invoke(printf, &if index == 0 { [at, at + 5, 0] } else { [at, 0, at + 5] })
            })?;
        }
        Ok(())
    }
}

impl Service for StandIn {
    type Process = Mutex<State>;

    fn start(&self, id: u32, parent: Option<&Self::Process>) -> Self::Process {
        let mut state = State::new(id, self);
        parent.inspect(|parent| state.inherit(&lock(parent)));
        Mutex::new(state)
    }

    fn serve(&self, process: &Self::Process, call: &Call<'_>) -> Reply {
        let (name, answer) = &self.table.rows[call.function];
        let mut state = lock(process);
        let mut request = Request::new(self, &mut state, call, name);
        let outcome = catch_unwind(AssertUnwindSafe(|| request.answer(*answer))).unwrap_or(Err(Code::UNKNOWN));
        let (result, printed, callback) = request.finish(outcome);
        drop(state);
        // These fail only if the program has ended.
        if !printed.is_empty() {
            _ = self.print(call, &printed);
        }
        if let Some((function, arguments)) = callback {
            _ = call.invoke(function, &arguments);
        }
        Reply::Return(result)
    }

    fn end(&self, process: &Self::Process) {
        let mut state = lock(process);
        // Nothing can be done about an output that is closed.
        _ = std::io::stdout().write_all(&state.take_printed()).and_then(|()| std::io::stdout().flush());
        state.reset(self);
        state.watcher = None;
    }
}
