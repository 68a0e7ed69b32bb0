//! Runs [`recubin_fuzz::lifter`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| recubin_fuzz::lifter(input));
