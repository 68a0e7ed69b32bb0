//! Runs [`recubin_fuzz::assembler`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| recubin_fuzz::assembler(input));
