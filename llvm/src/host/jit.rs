//! The host's target machine, and machine code for it in this process. A border with LLVM's JIT.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::{ptr, sync::Once};

use inkwell::llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use inkwell::llvm_sys::orc2::lljit::*;
use inkwell::targets::{CodeModel, FileType, RelocMode, Target, TargetMachine};
use inkwell::{OptimizationLevel, module::Module};

use super::abi::{Entry, Fold};
use crate::{Error, Result};

/// A machine with all the features of this processor.
pub fn machine(level: OptimizationLevel) -> Result<TargetMachine> {
    static INITIALIZE: Once = Once::new();
    // Asking for the native target would link every target into a static build.
    #[cfg(target_arch = "x86_64")]
    INITIALIZE.call_once(|| Target::initialize_x86(&crate::target::CODE_GENERATION));
    #[cfg(target_arch = "aarch64")]
    INITIALIZE.call_once(|| Target::initialize_aarch64(&crate::target::CODE_GENERATION));
    let unsupported = |why: &dyn std::fmt::Display| Error::Setup(format!("LLVM cannot compile for this host: {why}"));
    let (triple, cpu) = (TargetMachine::get_default_triple(), TargetMachine::get_host_cpu_name().to_string());
    let (target, features) = (Target::from_triple(&triple), TargetMachine::get_host_cpu_features().to_string());
    let target = target.map_err(|why| unsupported(&why))?;
    target
        .create_target_machine(&triple, &cpu, &features, level, RelocMode::PIC, CodeModel::Small)
        .ok_or_else(|| unsupported(&cpu))
}

/// A compiled module, which stays mapped until this is dropped.
pub struct Mapped {
    jit: LLVMOrcLLJITRef,
}

// SAFETY: any thread may look a name up in the JIT, or dispose of it.
unsafe impl Send for Mapped {}
// SAFETY: a shared reference allows only to look names up, which LLVM does under a lock.
unsafe impl Sync for Mapped {}

impl Mapped {
    /// Compiles a module, and finds its function `entry`, which must be an [`Entry`].
    pub fn new(module: &Module<'_>, machine: &TargetMachine, entry: &str) -> Result<(Self, Entry)> {
        let object = machine.write_to_memory_buffer(module, FileType::Object);
        let object = object.map_err(|error| Error::rejected("LLVM", error.to_string_lossy()))?;
        let (name, mut jit, mut address) = (CString::new(entry).unwrap_or_default(), ptr::null_mut(), 0);
        // SAFETY: a null builder asks for the defaults. The JIT takes over the buffer, which we then forget. The
        // address is that of a function that library.ll declares as `Entry` does.
        unsafe {
            check(LLVMOrcCreateLLJIT(&mut jit, ptr::null_mut()))?;
            let (mapped, object) = (Self { jit }, std::mem::ManuallyDrop::new(object));
            check(LLVMOrcLLJITAddObjectFile(jit, LLVMOrcLLJITGetMainJITDylib(jit), object.as_mut_ptr()))?;
            check(LLVMOrcLLJITLookup(jit, &mut address, name.as_ptr()))?;
            Ok((mapped, std::mem::transmute::<usize, Entry>(address as usize)))
        }
    }

    /// The module's function `name`, which must be a [`Fold`].
    pub fn fold(&self, name: &str) -> Result<Fold> {
        let (name, mut address) = (CString::new(name).unwrap_or_default(), 0);
        // SAFETY: the handle is alive, and probes.ll declares the function as `Fold` does.
        unsafe {
            check(LLVMOrcLLJITLookup(self.jit, &mut address, name.as_ptr()))?;
            Ok(std::mem::transmute::<usize, Fold>(address as usize))
        }
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: the handle is ours. A failure leaks memory at worst.
        _ = unsafe { check(LLVMOrcDisposeLLJIT(self.jit)) };
    }
}

/// # Safety
///
/// `error` must be null or an error that nothing has consumed.
unsafe fn check(error: LLVMErrorRef) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the caller's promise. The message is ours to dispose of.
    unsafe {
        let message = LLVMGetErrorMessage(error);
        let error = Error::rejected("LLVM's JIT", CStr::from_ptr(message).to_string_lossy());
        LLVMDisposeErrorMessage(message);
        Err(error)
    }
}
