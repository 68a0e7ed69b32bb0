//! Why a whole request failed. A single kernel that cannot be translated is a [`Refusal`](crate::Refusal) instead.

/// The result of a request to the library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file is damaged, or of a kind that we do not read.
    #[error(transparent)]
    Binary(#[from] recubin_binary::Error),
    /// The file has GPU code, but none of it is machine code.
    #[error("no machine code, only PTX or other forms that a driver compiles")]
    NoMachineCode,
    /// LLVM or ptxas failed, and no one kernel is to blame.
    #[error(transparent)]
    Backend(#[from] recubin_llvm::Error),
    /// A device failed, or a kernel went wrong on it.
    #[error(transparent)]
    Device(#[from] recubin_runtime::Error),
    /// A probe cannot be used.
    #[error(transparent)]
    Probe(recubin_probe::Error),
    /// The module has no kernel of this name.
    #[error("there is no kernel {0:?}")]
    NoKernel(String),
    /// The kernel that is to run could not be translated.
    #[error("refused {}: {refusal}", kernel.escape_debug())]
    Refused {
        /// Its name.
        kernel: String,
        /// Why not.
        refusal: crate::Refusal,
    },
    /// The arguments do not suit the kernel's parameters.
    #[error("{0}")]
    Arguments(String),
}

impl From<recubin_probe::Error> for Error {
    fn from(error: recubin_probe::Error) -> Self {
        if let recubin_probe::Error::Device(error) = error { Self::Device(error) } else { Self::Probe(error) }
    }
}
