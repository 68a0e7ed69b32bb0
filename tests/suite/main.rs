//! recubin from end to end. One program, because each one links LLVM.

mod cli;
mod compiled;
mod cpu;
mod instructions;
mod known_answers;
mod program;
