//! recubin from end to end. One program, because each one links LLVM.

mod browser;
mod check;
mod cli;
mod compiled;
mod cpu;
mod exec;
mod failures;
mod faiss;
mod gpu;
mod images;
mod instructions;
mod known_answers;
mod libprof;
mod listings;
mod matrix;
mod probes;
mod profile;
mod program;
mod random;
mod recovery;
mod replacements;
mod run;
mod runtime;
mod textures;
mod vendor;
mod verify;
