//! Compiles CUDA C++ to PTX with NVRTC. The border with its C API.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::{path::Path, ptr};

use anyhow::{Result, ensure};
use libloading::Library;

type Program = *mut c_void;
type Text = *const c_char;
type Create = unsafe extern "C" fn(*mut Program, Text, Text, c_int, *const Text, *const Text) -> c_int;
type Compile = unsafe extern "C" fn(Program, c_int, *const Text) -> c_int;
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type GetText = unsafe extern "C" fn(Program, *mut u8) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Program) -> c_int;

/// Compiles `source` with the NVRTC at `library`, which is of CUDA `version`.
pub fn compile(library: &Path, version: &str, source: &str, options: &[&str]) -> Result<String> {
    let source = CString::new(source)?;
    let options = options.iter().map(|&option| CString::new(option)).collect::<Result<Vec<_>, _>>()?;
    let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    // SAFETY: the types above are those of nvrtc.h, every string outlives its use, and each buffer has the size that
    // NVRTC asked for. The libraries are never unloaded, since they register handlers for the process's exit.
    unsafe {
        // NVRTC opens this one by its bare name, which only works once it is loaded.
        std::mem::forget(Library::new(library.with_file_name(format!("libnvrtc-builtins.so.{version}")))?);
        let nvrtc = std::mem::ManuallyDrop::new(Library::new(library)?);
        let mut program = ptr::null_mut();
        let create = nvrtc.get::<Create>(b"nvrtcCreateProgram")?;
        let status = create(&mut program, source.as_ptr(), c"kernels.cu".as_ptr(), 0, ptr::null(), ptr::null());
        ensure!(status == 0, "NVRTC cannot create a program: error {status}");
        let status = nvrtc.get::<Compile>(b"nvrtcCompileProgram")?(program, options.len() as c_int, options.as_ptr());

        let getter = if status == 0 { "nvrtcGetPTX" } else { "nvrtcGetProgramLog" };
        let mut size = 0;
        nvrtc.get::<GetSize>(format!("{getter}Size").as_bytes())?(program, &mut size);
        let mut text = vec![0; size + 1];
        nvrtc.get::<GetText>(getter.as_bytes())?(program, text.as_mut_ptr());
        nvrtc.get::<Destroy>(b"nvrtcDestroyProgram")?(&mut program);

        let text = CStr::from_bytes_until_nul(&text)?.to_str()?;
        ensure!(status == 0, "NVRTC {version} failed with error {status}:\n{text}");
        Ok(text.to_owned())
    }
}
