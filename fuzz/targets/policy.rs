#![no_main]

libfuzzer_sys::fuzz_target!(
    init: let_the_parser_panic(),
    |input: &[u8]| action_journal::fuzzing::policy(input)
);

/// libFuzzer's hook aborts on any panic. The journal catches the shell parser's, and asks about the line.
fn let_the_parser_panic() {
    let abort = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.location().is_some_and(|place| place.file().contains("brush-parser")) {
            abort(panic);
        }
    }));
}
