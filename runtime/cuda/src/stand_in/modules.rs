//! Modules and libraries, their variables, and what a compiler's code registers before `main`.
//!
//! Nothing is translated before it is needed: a module's variables when one is used, and a kernel when it is launched.

use std::collections::HashMap;
use std::sync::Arc;

use recubin_binary::Space;
use recubin_runtime::{Device, ModuleId};

use super::memory::ATTEMPTS;
use super::{Calls, Needs::*, Request};
use crate::code::{Code, Result, require};
use crate::{Buffer, BufferKind, Module, Unusable, image, transfer};

/// A module's machine code, and the number of each kernel.
pub type Opened = (Arc<Module>, Arc<HashMap<String, usize>>);

#[derive(Default)]
pub struct Modules {
    by_handle: HashMap<u64, Entry>,
    /// By handle, or by the address of a stub.
    pub functions: HashMap<u64, Function>,
    /// The module and the name that the address of a variable's twin on the host stands for.
    symbols: HashMap<u64, (u64, String)>,
}

#[derive(Clone, Default)]
pub struct Entry {
    /// Where the image is in the program, if it is read only when needed.
    wrapper: u64,
    opened: Option<Result<Opened>>,
    /// The handles of functions by name.
    functions: HashMap<String, u64>,
    /// The pointers through which the host reaches managed variables, with their names.
    managed: Vec<(u64, String)>,
    /// What the device has loaded: the variables, and kernels by their numbers.
    home: Option<ModuleId>,
    pub kernels: HashMap<usize, Result<ModuleId>>,
}

#[derive(Clone)]
pub struct Function {
    pub module: u64,
    pub name: String,
    /// The dynamic shared memory that it has asked to be allowed.
    pub shared_limit: Option<u32>,
}

pub const CALLS: Calls = &[
    ("cuModuleLoadData cuModuleLoadDataEx cuModuleLoadFatBinary", Context, |r| r.load_from_memory()),
    ("cuLibraryLoadData cudaLibraryLoadData", Driver, |r| r.load_from_memory()),
    ("cuModuleLoad", Context, |r| r.load_from_file()),
    ("cuLibraryLoadFromFile cudaLibraryLoadFromFile", Driver, |r| r.load_from_file()),
    ("cuModuleUnload cuLibraryUnload cudaLibraryUnload", Driver, |r| {
        r.deliver_output();
        let entry = r.state.modules.by_handle.remove(&r.word(0)).ok_or(Code::INVALID_HANDLE)?;
        entry.functions.values().for_each(|function| _ = r.state.modules.functions.remove(function));
        Ok(())
    }),
    ("cuModuleGetLoadingMode", Driver, |r| r.put_int(0, 2)),
    ("cuModuleGetFunction cuLibraryGetKernel cudaLibraryGetKernel", Driver, |r| {
        let function = r.function_handle(r.word(1), &r.text(2)?)?;
        r.put_word(0, function)
    }),
    ("cuModuleGetFunctionCount cuLibraryGetKernelCount cudaLibraryGetKernelCount", Driver, |r| {
        let count = r.open(r.word(1))?.0.cubin.kernels.len();
        r.put_int(0, count as u32)
    }),
    ("cuModuleEnumerateFunctions cuLibraryEnumerateKernels cudaLibraryEnumerateKernels", Driver, |r| {
        let (module, _) = r.open(r.word(2))?;
        let kernels = module.cubin.kernels.iter().take(r.int(1) as usize);
        let handles = kernels.map(|kernel| r.function_handle(r.word(2), &kernel.name).map(u64::to_le_bytes));
        handles.collect::<Result<Vec<_>>>().and_then(|handles| r.put(0, handles.as_flattened()))
    }),
    // A library is its own module, and a kernel its own function.
    ("cuLibraryGetModule", Context, |r| r.open(r.word(1)).and_then(|_| r.put_word(0, r.word(1)))),
    ("cuKernelGetFunction cudaGetFuncBySymbol cudaGetKernel", Context, same_function),
    ("__cudaGetKernel", Nothing, same_function),
    ("cuFuncGetModule cuKernelGetLibrary", Driver, |r| r.put_word(0, r.function(r.word(1))?.module)),
    (
        "cuModuleGetGlobal_v2 cuLibraryGetGlobal cuLibraryGetManaged cudaLibraryGetGlobal cudaLibraryGetManaged",
        Context,
        |r| {
            let (address, size) = r.variable(r.word(2), &r.text(3)?)?;
            r.offer(0, &address.to_le_bytes()).and_then(|()| r.offer(1, &size.to_le_bytes()))
        },
    ),
    ("cudaGetSymbolAddress", Context, |r| r.symbol(r.word(1)).and_then(|(address, _)| r.put_word(0, address))),
    ("cudaGetSymbolSize", Context, |r| r.symbol(r.word(1)).and_then(|(_, size)| r.put_word(0, size))),
    ("cudaMemcpyToSymbol", Idle, |r| r.copy_symbol(true)),
    ("cudaMemcpyToSymbolAsync", Context, |r| r.copy_symbol(true)),
    ("cudaMemcpyFromSymbol", Idle, |r| r.copy_symbol(false)),
    ("cudaMemcpyFromSymbolAsync", Context, |r| r.copy_symbol(false)),
    ("__cudaRegisterFatBinary", Nothing, |r| {
        r.result = Some(r.add_module(Entry { wrapper: r.word(0), ..Entry::default() }));
        Ok(())
    }),
    ("__cudaRegisterFatBinaryEnd __cudaRegisterHostVar", Nothing, |_| Ok(())),
    // The module stays, since a copy of this process may yet start and need it.
    ("__cudaUnregisterFatBinary", Nothing, |r| {
        r.deliver_output();
        Ok(())
    }),
    ("__cudaRegisterFunction", Nothing, |r| {
        let function = Function { module: r.word(0), name: r.text(3)?, shared_limit: None };
        r.state.modules.functions.insert(r.word(1), function);
        Ok(())
    }),
    ("__cudaRegisterVar", Nothing, |r| r.add_symbol(r.word(1), r.word(0), r.text(3)?)),
    ("__cudaRegisterManagedVar", Nothing, |r| {
        let variable = (r.word(1), r.text(3)?);
        r.entry(r.word(0)).map(|entry| entry.managed.push(variable))
    }),
    ("__cudaInitModule", Nothing, |r| {
        r.result = Some(r.home(r.word(0)).is_ok().into());
        Ok(())
    }),
];

fn same_function(request: &mut Request<'_>) -> Result {
    request.function(request.word(1)).and_then(|_| request.put_word(0, request.word(1)))
}

impl Modules {
    /// The same modules, with nothing on the device.
    pub fn unloaded(&self) -> Self {
        let unload =
            |(&handle, entry): (_, &Entry)| (handle, Entry { home: None, kernels: HashMap::new(), ..entry.clone() });
        let by_handle = self.by_handle.iter().map(unload).collect();
        Self { by_handle, functions: self.functions.clone(), symbols: self.symbols.clone() }
    }
}

impl Request<'_> {
    fn add_module(&mut self, entry: Entry) -> u64 {
        let handle = self.state.new_handle();
        self.state.modules.by_handle.insert(handle, entry);
        handle
    }

    fn add_symbol(&mut self, address: u64, module: u64, name: String) -> Result {
        self.state.modules.symbols.insert(address, (module, name));
        Ok(())
    }

    pub fn entry(&mut self, handle: u64) -> Result<&mut Entry> {
        self.state.modules.by_handle.get_mut(&handle).ok_or(Code::INVALID_HANDLE)
    }

    pub fn function(&self, handle: u64) -> Result<&Function> {
        self.state.modules.functions.get(&handle).ok_or(self.either(Code::INVALID_HANDLE, Code::INVALID_FUNCTION))
    }

    fn load_from_memory(&mut self) -> Result {
        require(self.word(1) != 0, Code::INVALID_VALUE)?;
        self.load(&image::read(self.call.memory, self.word(1)).map_err(|_| Code::INVALID_IMAGE)?)
    }

    fn load_from_file(&mut self) -> Result {
        self.load(&image::read_file(self.call.memory, self.state.id, self.word(1)).map_err(|_| Code::FILE_NOT_FOUND)?)
    }

    fn load(&mut self, image: &[u8]) -> Result {
        let handle = self.add_module(Entry { opened: Some(Ok(self.parse(image)?)), ..Entry::default() });
        self.put_word(0, handle)
    }

    fn parse(&self, image: &[u8]) -> Result<Opened> {
        let module = self.stand_in.tools.open(image, self.stand_in.arch).map_err(|unusable| {
            let (code, cause) = match unusable {
                Unusable::Damaged(cause) => (Code::INVALID_IMAGE, cause),
                Unusable::NoCode(cause) => (Code::NO_BINARY, cause),
            };
            self.note(format!("cannot load a module: {cause}"));
            code
        })?;
        let numbers = module.cubin.kernels.iter().map(|kernel| kernel.name.clone()).zip(0..).collect();
        Ok((Arc::new(module), Arc::new(numbers)))
    }

    pub fn open(&mut self, handle: u64) -> Result<Opened> {
        let Entry { wrapper, opened, .. } = self.entry(handle)?;
        if let Some(opened) = opened {
            return opened.clone();
        }
        let wrapper = *wrapper;
        let opened = image::read(self.call.memory, wrapper).map_err(|_| Code::INVALID_IMAGE);
        let opened = opened.and_then(|image| self.parse(&image));
        self.entry(handle)?.opened.insert(opened).clone()
    }

    fn function_handle(&mut self, module: u64, name: &str) -> Result<u64> {
        require(self.open(module)?.1.contains_key(name), Code::NOT_FOUND)?;
        let new = self.state.new_handle();
        let handle = *self.entry(module)?.functions.entry(name.to_owned()).or_insert(new);
        let function = || Function { module, name: name.to_owned(), shared_limit: None };
        self.state.modules.functions.entry(handle).or_insert_with(function);
        Ok(handle)
    }

    /// The module on the device that holds a module's variables.
    pub fn home(&mut self, handle: u64) -> Result<ModuleId> {
        if let Some(home) = self.entry(handle)?.home {
            return Ok(home);
        }
        let (module, _) = self.open(handle)?;
        let placed = self.stand_in.tools.lift(&module, None).and_then(|ir| self.place_variables(&module, &ir));
        let home = placed.map_err(|cause| {
            self.note(format!("cannot load a module: {cause}"));
            Code::NO_BINARY
        })?;
        self.entry(handle)?.home = Some(home);
        for variable in
            module.cubin.variables.iter().filter(|it| matches!(it.space, Space::Global | Space::Constant(_)))
        {
            if let Ok((address, size @ 1..)) = self.variable(handle, &variable.name) {
                self.add_buffer(Buffer { address, size, kind: BufferKind::Variable(variable.name.clone()) });
            }
        }
        for (pointer, name) in self.entry(handle)?.managed.clone() {
            let (address, _) = self.variable(handle, &name)?;
            self.call.memory.write(pointer, &address.to_le_bytes())?;
            self.add_symbol(address, handle, name)?;
        }
        Ok(home)
    }

    /// Loads the variables, and again elsewhere while the program has no room for the managed ones.
    fn place_variables(&mut self, module: &Module, ir: &[u8]) -> std::result::Result<ModuleId, String> {
        for _ in 0..ATTEMPTS {
            let home = self.state.cpu.load(ir).map_err(|error| error.to_string())?;
            let mut managed = module.cubin.variables.iter().filter(|variable| variable.managed);
            if managed.all(|variable| self.share_variable(home, &variable.name).is_ok()) {
                return Ok(home);
            }
        }
        Err("its managed variables cannot be mapped into the program".into())
    }

    fn share_variable(&mut self, home: ModuleId, name: &str) -> Result {
        let (address, size) = self.state.cpu.variable(home, name)?;
        let mut value = vec![0; size];
        self.state.cpu.read(address, &mut value)?;
        self.map(address, size as u64, true)?;
        Ok(self.state.cpu.write(address, &value)?)
    }

    /// The address and the size of a variable.
    fn variable(&mut self, module: u64, name: &str) -> Result<(u64, u64)> {
        let home = self.home(module)?;
        self.state.cpu.variable(home, name).map(|(address, size)| (address, size as u64)).map_err(|_| Code::NOT_FOUND)
    }

    fn symbol(&mut self, twin: u64) -> Result<(u64, u64)> {
        let (module, name) = self.state.modules.symbols.get(&twin).cloned().ok_or(Code::INVALID_SYMBOL)?;
        self.variable(module, &name).map_err(|code| if code == Code::NOT_FOUND { Code::INVALID_SYMBOL } else { code })
    }

    fn copy_symbol(&mut self, writes: bool) -> Result {
        let [to, from, count, offset, kind] = self.call.first();
        let (twin, other) = if writes { (to, from) } else { (from, to) };
        let (address, size) = self.symbol(twin)?;
        require(offset.saturating_add(count) <= size, Code::INVALID_VALUE)?;
        self.transfer(&transfer::with_variable(address + offset, other, count, kind, writes)?)
    }
}
