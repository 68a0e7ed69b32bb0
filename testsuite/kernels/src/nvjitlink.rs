//! Links device code with nvJitLink. The border with its C API.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::{path::Path, ptr};

use anyhow::{Result, ensure};
use libloading::Library;

type Handle = *mut c_void;
type Create = unsafe extern "C" fn(*mut Handle, u32, *const *const c_char) -> c_int;
type AddData = unsafe extern "C" fn(Handle, c_int, *const u8, usize, *const c_char) -> c_int;
type Complete = unsafe extern "C" fn(Handle) -> c_int;
type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(Handle, *mut u8) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Handle) -> c_int;

const INPUT_CUBIN: c_int = 1;

/// Links a relocatable `cubin` with the nvJitLink at `library`.
pub fn link(library: &Path, cubin: &[u8], sm: u32) -> Result<Vec<u8>> {
    let option = CString::new(format!("-arch=sm_{sm}"))?;
    // SAFETY: the types above are those of nvJitLink.h, every input outlives its use, and the buffer has the size that
    // the linker asked for. The library is never unloaded, since it registers handlers for the process's exit.
    unsafe {
        let linker = std::mem::ManuallyDrop::new(Library::new(library)?);
        let mut handle = ptr::null_mut();
        let status = linker.get::<Create>(b"nvJitLinkCreate")?(&mut handle, 1, &option.as_ptr());
        ensure!(status == 0, "nvJitLink cannot start: error {status}");
        let add = linker.get::<AddData>(b"nvJitLinkAddData")?;
        let status = add(handle, INPUT_CUBIN, cubin.as_ptr(), cubin.len(), c"kernels".as_ptr())
            .max(linker.get::<Complete>(b"nvJitLinkComplete")?(handle));

        let getter = if status == 0 { "nvJitLinkGetLinkedCubin" } else { "nvJitLinkGetErrorLog" };
        let mut size = 0;
        linker.get::<GetSize>(format!("{getter}Size").as_bytes())?(handle, &mut size);
        let mut bytes = vec![0; size];
        linker.get::<GetBytes>(getter.as_bytes())?(handle, bytes.as_mut_ptr());
        linker.get::<Destroy>(b"nvJitLinkDestroy")?(&mut handle);
        ensure!(status == 0, "nvJitLink failed with error {status}:\n{}", String::from_utf8_lossy(&bytes));
        Ok(bytes)
    }
}
