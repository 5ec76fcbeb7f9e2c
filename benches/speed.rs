//! The journal against the disk under it: `cargo bench --all-features --bench speed [-- FILTER]`.
//!
//! `docs/speed.md` has the method and the figures. `scripts/bench` runs the same measures with more
//! contenders.

mod harness;

fn main() -> harness::Result {
    // `cargo test --all-targets` runs this program too, without arguments.
    if std::env::args().len() == 1 {
        return Ok(());
    }
    harness::main(env!("CARGO_BIN_EXE_journal").as_ref(), env!("CARGO_TARGET_TMPDIR").as_ref(), &[])
}
