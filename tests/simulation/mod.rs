//! The whole journal on a simulated disk: crashes, failing I/O, races and damage.
//!
//! By default each search runs a share of its cases. `SIMULATION_EFFORT` multiplies the share, or
//! is `full`. `SIMULATION_SEED` varies the share, and what each power cut keeps.
//! `SIMULATION_SYSTEM=windows` runs every search on a disk that acts like that of Windows.

// The harness. Each module uses only those above it.
mod effort;

mod random;

mod disk;

mod task;

mod bank;

mod oracle;

mod approval;

mod caller;

mod world;

mod calls;

mod outsider;

mod ageing;

mod backup;

mod tally;

mod trial;

mod workloads;

mod race;

mod sample_journal;

mod damaged_journal;

// The tests.
mod backups;
mod crashes;
mod damage;
mod failures;
mod folders;
mod histories;
mod http;
mod in_place;
mod plain_renames;
mod pruning;
mod races;
mod repairs;
mod scenes;
mod syncs;
mod table;
mod threads;
mod windows;
