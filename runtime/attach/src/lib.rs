//! Runs an unmodified program with some functions of its libraries diverted.
//!
//! A [`Plan`] names the functions. A [`Session`] puts the plan and the shim into a temporary directory, and runs the
//! program with them as the dynamic loader's auditor. A diverted function either has a wrapper inside the program, or
//! is served by a [`Service`] in this process, which sees it as a [`Call`]. So the program never loads LLVM, no panic
//! reaches it, and its crash loses nothing.

mod call;
pub mod elf;
mod plan;
mod server;
mod session;

pub use call::{Call, Memory, Reply, memory_file, path_for_others};
pub use plan::{Action, Function, Library, Plan, StandIn};
pub use recubin_shim::abi;
pub use server::{Server, Service};
pub use session::{Ended, Session};

/// The result of attaching.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a program cannot be run attached.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The shim is written for one kind of system.
    #[error("attaching to a program works only on x86-64 Linux with the GNU C library")]
    System,
    /// The session's files cannot be put in place.
    #[error("cannot attach from the temporary directory {directory}: {cause}; set TMPDIR to another")]
    Directory {
        /// Where they were to go.
        directory: String,
        /// What is wrong there.
        cause: String,
    },
    /// The program does not start.
    #[error("cannot run {program}: {cause}")]
    Start {
        /// Its name as given.
        program: String,
        /// The system's reason.
        cause: std::io::Error,
    },
    /// The wrappers are not code that can be loaded.
    #[error("cannot link the wrappers: {0}")]
    Link(String),
}
