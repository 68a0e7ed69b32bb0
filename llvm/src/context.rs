//! An LLVM context whose diagnostics become errors, and reading and writing modules. The border with LLVM's C API.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
use std::{ptr, rc::Rc};

use inkwell::context::{AsContextRef, Context};
use inkwell::llvm_sys::prelude::LLVMDiagnosticInfoRef;
use inkwell::llvm_sys::{LLVMDiagnosticSeverity, core, ir_reader, linker, support};
use inkwell::{memory_buffer::MemoryBuffer, module::Module};

use crate::{Error, Result};

type Errors = RefCell<Vec<String>>;

/// An LLVM context that collects error diagnostics. Left to itself, LLVM prints them and exits.
pub struct Session {
    // Declared first, so that it is dropped before the list that it points to.
    context: Context,
    errors: Rc<Errors>,
}

impl Default for Session {
    fn default() -> Self {
        let (context, errors) = (Context::create(), Rc::<Errors>::default());
        // SAFETY: the list lives on the heap for longer than the context, and neither leaves this thread.
        unsafe { core::LLVMContextSetDiagnosticHandler(context.raw(), Some(record), Rc::as_ptr(&errors) as *mut _) };
        Self { context, errors }
    }
}

extern "C" fn record(diagnostic: LLVMDiagnosticInfoRef, errors: *mut c_void) {
    // SAFETY: LLVM passes a live diagnostic, and the pointer that `Session::default` gave it.
    unsafe {
        if core::LLVMGetDiagInfoSeverity(diagnostic) == LLVMDiagnosticSeverity::LLVMDSError {
            let message = take_message(core::LLVMGetDiagInfoDescription(diagnostic));
            (*errors.cast::<Errors>()).borrow_mut().push(message);
        }
    }
}

/// Sets one of LLVM's command-line options for the whole process.
pub(crate) fn set_option(option: &'static CStr) {
    let arguments = [c"recubin".as_ptr(), option.as_ptr()];
    // SAFETY: the count is that of the array, and all the strings are static and end in zero.
    unsafe { support::LLVMParseCommandLineOptions(2, arguments.as_ptr(), c"".as_ptr()) };
}

/// # Safety
///
/// `message` must be a string that LLVM allocated for the caller.
unsafe fn take_message(message: *mut c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe {
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        core::LLVMDisposeMessage(message);
        text
    }
}

impl Session {
    /// The context.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Fails with the first error that LLVM has reported since the last call.
    pub fn check(&self) -> Result<()> {
        self.errors.take().first().map_or(Ok(()), |message| Err(Error::rejected("LLVM", message)))
    }

    /// Reads bitcode or textual IR.
    pub fn parse(&self, ir: &[u8]) -> Result<Module<'_>> {
        parse(&self.context, ir)
    }

    /// Moves the contents of `part` into `whole`.
    pub fn link<'a>(&'a self, whole: &Module<'a>, part: Module<'a>) -> Result<()> {
        let linked = link(whole, part);
        self.check().and(linked)
    }
}

pub(crate) fn parse<'c>(context: impl AsContextRef<'c>, ir: &[u8]) -> Result<Module<'c>> {
    // The copy ends with the zero byte that the text parser needs.
    let buffer = MemoryBuffer::create_from_memory_range_copy(ir.strip_prefix(BYTE_ORDER_MARK).unwrap_or(ir), "input");
    let (mut module, mut message) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: this variant borrows the buffer, and sets one of the two results. (inkwell's wrapper leaks it.)
    unsafe {
        match ir_reader::LLVMParseIRInContext2(context.as_ctx_ref(), buffer.as_mut_ptr(), &mut module, &mut message) {
            0 => Ok(Module::new(module)),
            _ => Err(Error::rejected("not valid LLVM IR", take_message(message))),
        }
    }
}

pub(crate) fn link<'c>(whole: &Module<'c>, part: Module<'c>) -> Result<()> {
    let part = std::mem::ManuallyDrop::new(part);
    // SAFETY: LLVM destroys `part`, which we do not drop. (inkwell's wrapper would replace our handler.)
    let failed = unsafe { linker::LLVMLinkModules2(whole.as_mut_ptr(), part.as_mut_ptr()) } != 0;
    if failed { Err(Error::rejected("LLVM", "the modules do not link")) } else { Ok(()) }
}

/// The module as bitcode.
pub fn bitcode(module: &Module<'_>) -> Vec<u8> {
    module.write_bitcode_to_memory().as_slice().to_vec()
}

/// Whether a file looks like LLVM bitcode or textual IR.
pub fn is_llvm_ir(file: &[u8]) -> bool {
    const OPENINGS: [&str; 7] = ["source_filename", "target ", "define ", "declare ", "module asm", "@", "%"];
    let text = file.strip_prefix(BYTE_ORDER_MARK).unwrap_or(file);
    let mut lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_start);
    file.starts_with(b"BC\xc0\xde")
        || lines
            .find(|line| !line.is_empty() && !line.starts_with(b";"))
            .is_some_and(|line| OPENINGS.iter().any(|opening| line.starts_with(opening.as_bytes())))
}

/// Some editors start a text file with this.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
