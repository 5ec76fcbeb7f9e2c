#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| action_journal::fuzzing::policy(input));
