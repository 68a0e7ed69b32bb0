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
    #[error("not a cubin, a fatbin, or a library, program, object, archive or wheel")]
    Foreign,
    /// A well-formed host file without a fatbin.
    #[error("this file holds no GPU code")]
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
    /// The file is past one of the limits on what we read.
    #[error("over the limit: {0}")]
    TooLarge(crate::Limit),
    /// The memory for this many decompressed bytes cannot be had.
    #[error("out of memory for {0} decompressed bytes")]
    OutOfMemory(u64),
    /// The fault lies in a member of an archive or a wheel.
    #[error("{}: {error}", name.escape_debug())]
    InMember {
        /// The member's path.
        name: String,
        /// What is wrong with it.
        error: Box<Error>,
    },
}

impl Error {
    pub(crate) fn in_member(self, name: &str) -> Self {
        Self::InMember { name: name.to_owned(), error: Box::new(self) }
    }
}
