//! The speed benchmark, with other ways of running an effect once beside the journal.
//! `scripts/bench` builds and runs it.

mod agent_effects;
#[path = "../../harness/mod.rs"]
mod harness;
mod redb;
mod sqlite;

use std::path::Path;

use harness::contender::Contender;

const PEERS: [Contender; 3] = [
    Contender { name: "a SQLite table", open: sqlite::open },
    Contender { name: "redb alone", open: redb::open },
    Contender { name: "agent-effects", open: agent_effects::open },
];

fn main() -> harness::Result {
    let target = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target");
    harness::main(&target.join("release/journal"), &target.join("tmp"), &PEERS)
}
