//! Gives the driver a port in place of an image that it could not load.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use recubin_attach::Reply;

use super::{Calls, Request};
use crate::code::Result;
use crate::{files, image, lock};

/// The runtime's function that is told of each module as its file is loaded.
pub const REGISTER: &str = "__cudaRegisterFatBinary";
const WRAPPER_SIZE: usize = 24;

#[derive(Default)]
pub struct Ports {
    /// The address of each image that the program has been given. The driver may read one at any later time.
    given: HashMap<Vec<u8>, u64>,
    /// For each file that a module came from, whether it has code for the GPUs.
    is_for_gpus: HashMap<PathBuf, bool>,
    /// The files that were searched for wrappers, with their addresses.
    searched: HashSet<(PathBuf, u64)>,
}

pub const CALLS: Calls = &[
    ("cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary cuLibraryLoadData", |r| r.load_data()),
    ("cuModuleLoad", |r| r.load_file("cuModuleLoadData")),
    ("cuLibraryLoadFromFile", |r| r.load_file("cuLibraryLoadData")),
    // Every runtime asks for these as it starts, before it loads any module.
    ("cuGetExportTable", |r| r.repoint_wrappers()),
    // For a library that is opened after that.
    (REGISTER, |r| r.driver.gpus().and_then(|_| r.repoint_wrappers())),
];

impl Request<'_> {
    fn give(&self, image: Vec<u8>) -> Result<u64> {
        let given = &mut lock(&self.process.ports).given;
        let address = given.get(&image).copied().map_or_else(|| self.call.give(&image), Ok)?;
        given.insert(image, address);
        Ok(address)
    }

    /// The address of an image's port, if it needs one. `origin` is where the program has it.
    fn port(&self, image: &[u8], origin: Option<u64>) -> Result<Option<u64>> {
        let (tools, mut port) = (&self.relay.tools, None::<Vec<u8>>);
        for &gpu in self.driver.gpus()? {
            let current = port.as_deref().unwrap_or(image);
            if !tools.runs_on(current, gpu) && !origin.is_some_and(|origin| self.is_meant_for_others(origin)) {
                match tools.port(current, gpu) {
                    Ok(ported) => port = Some(ported),
                    Err(cause) => self.note(format!("cannot port a module to {gpu}: {cause}")),
                }
            }
        }
        port.map(|port| self.give(port)).transpose()
    }

    /// Some libraries offer the driver thousands of modules, each for one generation, and expect most to be rejected.
    fn is_meant_for_others(&self, origin: u64) -> bool {
        let mappings = files::mappings(self.process.id).ok().filter(|_| !self.relay.ports_all).unwrap_or_default();
        let Some(mapping) = mappings.into_iter().find(|it| it.addresses.contains(&origin)) else { return false };
        let is_for_gpus = || self.driver.gpus().is_ok_and(|gpus| gpus.iter().all(|&gpu| mapping.is_library_for(gpu)));
        let is_meant = *lock(&self.process.ports).is_for_gpus.entry(mapping.path.clone()).or_insert_with(is_for_gpus);
        if is_meant {
            let path = mapping.path.display();
            self.note(format!(
                "{path} has code for this GPU, so its other modules are not ported; --port-all ports them"
            ));
        }
        is_meant
    }

    fn load_data(&self) -> Result<Reply> {
        let (mut arguments, memory) = (self.call.arguments, self.call.memory);
        let image = image::read(memory, arguments[1])?;
        if let Some(port) = self.port(&image, Some(image::start(memory, arguments[1])?))? {
            arguments[1] = match image::wrapper(memory, arguments[1])? {
                Some([magic, _, rest]) => self.give([magic, port, rest].map(u64::to_le_bytes).concat())?,
                None => port,
            };
        }
        self.then(self.call.real, arguments, || self.loaded(image))
    }

    /// `from_memory` takes the same arguments, with an image for the file's name.
    fn load_file(&self, from_memory: &'static str) -> Result<Reply> {
        let (mut arguments, mut function) = (self.call.arguments, self.call.real);
        let image = image::read_file(self.call.memory, self.process.id, arguments[1])?;
        if let Some(port) = self.port(&image, None)? {
            (arguments[1], function) = (port, self.driver.address(from_memory)?);
        }
        self.then(function, arguments, || self.loaded(image))
    }

    /// Ports every module that a runtime older than CUDA 12 will load, since we never see it do that.
    fn repoint_wrappers(&self) -> Result<Reply> {
        let memory = self.call.memory;
        let is_new =
            |it: &files::Mapping| lock(&self.process.ports).searched.insert((it.path.clone(), it.addresses.start));
        let mappings = files::mappings(self.process.id)?;
        for wrappers in mappings.into_iter().filter(is_new).filter_map(|mapping| mapping.old_wrappers()) {
            self.driver.run("cuInit", &[0])?;
            for wrapper in wrappers.step_by(WRAPPER_SIZE) {
                let Ok(Some([_, fatbin, _])) = image::wrapper(memory, wrapper) else { continue };
                let Ok(image) = image::read(memory, fatbin) else { continue };
                if let Some(port) = self.port(&image, Some(fatbin))? {
                    memory.write(wrapper + 8, &port.to_le_bytes())?;
                }
            }
        }
        Ok(Reply::Forward(self.call.arguments))
    }
}
