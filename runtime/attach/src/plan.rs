//! Which libraries to swap and which functions to divert, and the library that tells the shim.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use recubin_shim::abi;

use crate::elf::{ALIGNMENT, Bytes, Code, SharedLibrary, pack};

/// What to do to a program.
#[derive(Default)]
pub struct Plan {
    /// At most 32. A file belongs to the first that it matches.
    pub libraries: Vec<Library>,
    /// Calls and records name them by their place here.
    pub functions: Vec<Function>,
    /// The wrappers.
    pub code: Code,
}

/// Libraries by the name of their file.
pub struct Library {
    /// The name, in which `*` stands for any text.
    pub pattern: String,
    /// What to load in their place.
    pub stand_in: Option<StandIn>,
}

/// A library that is made up. It has the plan's functions for it, and nothing else.
pub struct StandIn {
    /// Its file and its `SONAME`, which must match the pattern.
    pub name: String,
    /// What its functions return to a process that has outlived the session.
    pub failure: u32,
}

/// A function of some libraries.
pub struct Function {
    /// Its symbol.
    pub name: String,
    /// A bit for each of [`Plan::libraries`] in which to look for it.
    pub libraries: u32,
    /// What becomes of it.
    pub action: Action,
}

/// What becomes of a function.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Nothing, but [`Call::find`](crate::Call::find) finds it.
    Note,
    /// Its calls come to the session's [`Service`](crate::Service).
    Serve,
    /// Its calls go to the wrapper at this offset of [`Plan::code`].
    Wrap(usize),
}

pub(crate) const SHIM: &str = "shim.so";
pub(crate) const AUDITOR: &str = "auditor.so";

impl Plan {
    /// The files of a session in `directory`, by name.
    pub(crate) fn files(&self, directory: &Path) -> Vec<(&str, Vec<u8>)> {
        let mut files = vec![(SHIM, recubin_shim::IMAGE.to_vec()), (AUDITOR, self.auditor(directory))];
        for (number, library) in self.libraries.iter().enumerate() {
            let Some(StandIn { name, failure }) = &library.stand_in else { continue };
            // mov eax, failure; ret
            let contents = &pack([1, 4, 1], [0xb8, (*failure).into(), 0xc3]);
            let own = self.functions.iter().filter(|function| function.libraries >> number & 1 == 1);
            let symbols = own.map(|function| (&*function.name, 0)).collect();
            files.push((name, SharedLibrary { name: Some(name), contents, symbols, ..Default::default() }.write()));
        }
        files
    }

    /// The library that the loader is told of. It holds the plan and the wrappers, and needs the shim for the rest.
    fn auditor(&self, directory: &Path) -> Vec<u8> {
        let mut plan = Bytes(vec![0; size_of::<abi::Plan>()]);
        let code = plan.part(ALIGNMENT, &self.code.bytes);
        let (mut libraries, mut symbols) = (Vec::new(), Vec::new());
        for Library { pattern, stand_in } in &self.libraries {
            let path = stand_in.as_ref().map_or(0, |it| plan.string(directory.join(&it.name).as_os_str().as_bytes()));
            libraries.extend(pack([4; 2], [plan.string(pattern.as_bytes()), path]));
        }
        for Function { name, libraries, action } in &self.functions {
            let action = match *action {
                Action::Note => abi::NOTE.into(),
                Action::Serve => abi::SERVE.into(),
                Action::Wrap(offset) => code + offset as u64,
            };
            let (name, hash) = (plan.string(name.as_bytes()), abi::gnu_hash(name.as_bytes()));
            symbols.extend(pack([4; 4], [name, hash.into(), (*libraries).into(), action]));
        }
        let (home, libraries, symbols) =
            (plan.string(directory.as_os_str().as_bytes()), plan.part(4, &libraries), plan.part(4, &symbols));
        let header = pack([4; 5], [home, libraries, self.libraries.len() as u64, symbols, self.functions.len() as u64]);
        plan.0[..size_of::<abi::Plan>()].copy_from_slice(&header);

        let (shim, unwind) = (directory.join(SHIM), self.code.unwind.map(|offset| code as usize + offset));
        let needs = Some(shim.as_os_str().as_bytes());
        SharedLibrary { name: None, needs, contents: &plan.0, symbols: vec![(abi::PLAN, 0)], unwind }.write()
    }
}
