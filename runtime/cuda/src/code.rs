//! CUDA's error codes. The driver and the runtime number them alike, and name them differently.

use std::io;

use recubin_runtime::{Error, FaultKind};

/// A `CUresult` or a `cudaError_t`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Code(pub u32);

pub type Result<T = ()> = std::result::Result<T, Code>;

/// What a code is called.
pub struct Names {
    /// Empty for a code that only the runtime has.
    pub driver: &'static str,
    pub runtime: &'static str,
    /// Programs print this, so it is what the runtime says.
    pub text: &'static str,
}

macro_rules! codes {
    ($($constant:ident = $number:literal, $driver:literal, $runtime:literal, $text:literal;)*) => {
        impl Code {
            $(pub const $constant: Self = Self($number);)*

            pub fn names(self) -> Option<Names> {
                match self {
                    $(Self::$constant => Some(Names { driver: $driver, runtime: $runtime, text: $text }),)*
                    _ => None,
                }
            }
        }
    };
}

codes! {
    SUCCESS = 0, "CUDA_SUCCESS", "cudaSuccess", "no error";
    INVALID_VALUE = 1, "CUDA_ERROR_INVALID_VALUE", "cudaErrorInvalidValue", "invalid argument";
    OUT_OF_MEMORY = 2, "CUDA_ERROR_OUT_OF_MEMORY", "cudaErrorMemoryAllocation", "out of memory";
    NOT_INITIALIZED = 3, "CUDA_ERROR_NOT_INITIALIZED", "cudaErrorInitializationError", "initialization error";
    DEINITIALIZED = 4, "CUDA_ERROR_DEINITIALIZED", "cudaErrorCudartUnloading", "driver shutting down";
    INVALID_CONFIGURATION = 9, "", "cudaErrorInvalidConfiguration", "invalid configuration argument";
    INVALID_PITCH = 12, "", "cudaErrorInvalidPitchValue", "invalid pitch argument";
    INVALID_SYMBOL = 13, "", "cudaErrorInvalidSymbol", "invalid device symbol";
    INVALID_DIRECTION = 21, "", "cudaErrorInvalidMemcpyDirection", "invalid copy direction for memcpy";
    MISSING_CONFIGURATION = 52, "", "cudaErrorMissingConfiguration", "__global__ function call is not configured";
    INVALID_FUNCTION = 98, "", "cudaErrorInvalidDeviceFunction", "invalid device function";
    NO_DEVICE = 100, "CUDA_ERROR_NO_DEVICE", "cudaErrorNoDevice", "no CUDA-capable device is detected";
    INVALID_DEVICE = 101, "CUDA_ERROR_INVALID_DEVICE", "cudaErrorInvalidDevice", "invalid device ordinal";
    INVALID_IMAGE = 200, "CUDA_ERROR_INVALID_IMAGE", "cudaErrorInvalidKernelImage", "device kernel image is invalid";
    INVALID_CONTEXT = 201, "CUDA_ERROR_INVALID_CONTEXT", "cudaErrorDeviceUninitialized", "invalid device context";
    NO_BINARY = 209, "CUDA_ERROR_NO_BINARY_FOR_GPU", "cudaErrorNoKernelImageForDevice",
        "no kernel image is available for execution on the device";
    UNSUPPORTED_LIMIT = 215, "CUDA_ERROR_UNSUPPORTED_LIMIT", "cudaErrorUnsupportedLimit",
        "limit is not supported on this architecture";
    FILE_NOT_FOUND = 301, "CUDA_ERROR_FILE_NOT_FOUND", "cudaErrorFileNotFound", "file not found";
    INVALID_HANDLE = 400, "CUDA_ERROR_INVALID_HANDLE", "cudaErrorInvalidResourceHandle", "invalid resource handle";
    NOT_FOUND = 500, "CUDA_ERROR_NOT_FOUND", "cudaErrorSymbolNotFound", "named symbol not found";
    NOT_READY = 600, "CUDA_ERROR_NOT_READY", "cudaErrorNotReady", "device not ready";
    ILLEGAL_ADDRESS = 700, "CUDA_ERROR_ILLEGAL_ADDRESS", "cudaErrorIllegalAddress",
        "an illegal memory access was encountered";
    OUT_OF_RESOURCES = 701, "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", "cudaErrorLaunchOutOfResources",
        "too many resources requested for launch";
    TIMEOUT = 702, "CUDA_ERROR_LAUNCH_TIMEOUT", "cudaErrorLaunchTimeout", "the launch timed out and was terminated";
    ASSERT = 710, "CUDA_ERROR_ASSERT", "cudaErrorAssert", "device-side assert triggered";
    ALREADY_REGISTERED = 712, "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED", "cudaErrorHostMemoryAlreadyRegistered",
        "part or all of the requested memory range is already mapped";
    NOT_REGISTERED = 713, "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED", "cudaErrorHostMemoryNotRegistered",
        "pointer does not correspond to a registered memory region";
    MISALIGNED = 716, "CUDA_ERROR_MISALIGNED_ADDRESS", "cudaErrorMisalignedAddress", "misaligned address";
    LAUNCH_FAILED = 719, "CUDA_ERROR_LAUNCH_FAILED", "cudaErrorLaunchFailure", "unspecified launch failure";
    NOT_SUPPORTED = 801, "CUDA_ERROR_NOT_SUPPORTED", "cudaErrorNotSupported", "operation not supported";
    UNKNOWN = 999, "CUDA_ERROR_UNKNOWN", "cudaErrorUnknown", "unknown error";
}

impl Code {
    /// The result of a call of the driver. The upper half of the word is undefined.
    pub fn check(result: u64) -> Result {
        if result as u32 == 0 { Ok(()) } else { Err(Self(result as u32)) }
    }

    /// What a GPU reports after a kernel has gone wrong in this way, if that is what happened.
    pub fn of_fault(error: &Error) -> Option<Self> {
        let Error::Fault(fault) = error else { return None };
        Some(match fault.kind {
            FaultKind::OutOfBounds { .. } => Self::ILLEGAL_ADDRESS,
            FaultKind::Misaligned { .. } => Self::MISALIGNED,
            FaultKind::Assertion(_) => Self::ASSERT,
            FaultKind::Timeout | FaultKind::Deadlock => Self::TIMEOUT,
            _ => Self::LAUNCH_FAILED,
        })
    }
}

/// The program's memory cannot be read or written where it points.
impl From<io::Error> for Code {
    fn from(_: io::Error) -> Self {
        Self::INVALID_VALUE
    }
}

/// A range is not within one buffer.
impl From<Error> for Code {
    fn from(_: Error) -> Self {
        Self::INVALID_VALUE
    }
}

/// Fails with `code` unless the condition holds.
pub fn require(condition: bool, code: Code) -> Result {
    if condition { Ok(()) } else { Err(code) }
}
