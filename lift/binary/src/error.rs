//! Why a file cannot be read. Every message is one line.

/// The result of reading a file.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a file cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// There are no bytes at all.
    #[error("the file is empty")]
    Empty,
    /// The content is of no kind that holds GPU code.
    #[error("not a cubin, a fatbin or an ELF file with GPU code")]
    Foreign,
    /// A well-formed host file without a fatbin.
    #[error("this ELF file holds no GPU code")]
    NoDeviceCode,
    /// The named part lies past the end of the data.
    #[error("truncated or corrupt: {0} is cut short")]
    Truncated(&'static str),
    /// Parts of the file contradict each other.
    #[error("corrupt: {0}")]
    Corrupt(String),
    /// Well formed, but of a kind that we do not read.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// A compressed image claims more than [`MAX_IMAGE_SIZE`](crate::MAX_IMAGE_SIZE).
    #[error("an image would decompress to {0} bytes, over the limit of {limit}", limit = crate::MAX_IMAGE_SIZE)]
    TooLarge(u64),
}
