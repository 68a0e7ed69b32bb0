//! Runs [`recubin_fuzz::containers`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| recubin_fuzz::containers(input));
