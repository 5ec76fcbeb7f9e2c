//! A call from the shell has the fingerprint that it has in every other language.

use crate::support::Shell;
use crate::vectors;

/// The vectors have the root `/`, and a root on Windows has a drive.
#[test]
#[cfg(unix)]
fn every_spelling_has_its_vectors_fingerprint() {
    let shell = Shell::new();
    for (index, vector) in vectors::accepted("in_root").iter().enumerate() {
        let call = format!("--root / call --id vector:{index} refund -");
        shell.journal_with_input(&call, vector.text.as_bytes()).exits(2).says("there is no tool");
        let history = shell.journal(&format!("--json inspect vector:{index}")).json();
        assert_eq!(history["fingerprint"], vector.fingerprint, "{}", vector.name);
    }
}

#[test]
fn arguments_that_cannot_be_held_exactly_get_no_fingerprint() {
    let shell = Shell::new();
    shell.journal("run --id other -- true").exits(0);
    for text in vectors::refused() {
        shell.journal_with_input("--root / call --id vector refund -", text.as_bytes()).exits(2);
        assert_eq!(shell.journal("inspect vector").code, 2, "{text}");
    }
}
