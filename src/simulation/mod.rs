//! The whole journal on a simulated disk: crashes, failing I/O and damage.
//!
//! By default each search runs a share of its cases. `SIMULATION_EFFORT` multiplies the share, and
//! `SIMULATION_SEED` varies the share and what each power cut keeps.

// The harness. Each module uses only those above it.
mod effort;

mod random;

mod disk;

mod task;

mod oracle;

mod caller;

mod world;

mod trial;

mod workloads;

// The tests.
mod crashes;
mod damage;
mod failures;
mod histories;
mod syncs;
