//! Runs [`recubin_fuzz::decoder`] under libFuzzer.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| recubin_fuzz::decoder(input));
