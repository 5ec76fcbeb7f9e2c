//! What a power cut does to each thing that is not yet durable.

use crate::simulation::random::Random;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DataLoss {
    LoseAll,
    KeepAll,
    /// Names, lengths and times are kept, and content is lost.
    KeepMetadata,
    /// Only the latest change to a directory is kept, with those that it cannot do without.
    KeepLatestName,
    /// Each thing on its own, by this seed.
    Mixed(u64),
}

#[derive(Clone, Copy)]
pub(super) enum Unsynced {
    Sector(usize),
    Length,
    Attributes,
    /// The nth of the unsynced changes to directories.
    Change(usize),
}

impl DataLoss {
    /// How many of the `unsynced` versions of a thing reached the disk. The answer does not depend
    /// on what else is asked, so a record that is a byte longer leaves the rest of a run alone.
    pub(super) fn survivors(self, node: usize, part: Unsynced, unsynced: usize) -> usize {
        let key = match part {
            Unsynced::Sector(number) => 4 * number,
            Unsynced::Length => 1,
            Unsynced::Attributes => 2,
            Unsynced::Change(number) => 4 * number + 3,
        };
        match (self, part) {
            (Self::LoseAll | Self::KeepLatestName, _)
            | (Self::KeepMetadata, Unsynced::Sector(_)) => 0,
            (Self::KeepAll | Self::KeepMetadata, _) => unsynced,
            (Self::Mixed(seed), _) => {
                let key = ((node as u64) << 32) + key as u64;
                Random::new(Random::new(seed).next() ^ key).below(unsynced + 1)
            }
        }
    }
}
