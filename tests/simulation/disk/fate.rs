//! What a power cut does to each thing that is not yet durable.

use crate::simulation::random::Random;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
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
pub(super) enum Thing {
    Sector(usize),
    Length,
    Attributes,
    /// The nth of the unsynced changes to directories.
    Change(usize),
}

impl Fate {
    /// How many of the `unsynced` versions of a thing reached the disk. The answer does not depend
    /// on what else is asked, so a record that is a byte longer leaves the rest of a run alone.
    pub(super) fn survivors(self, node: usize, thing: Thing, unsynced: usize) -> usize {
        let key = match thing {
            Thing::Sector(number) => 4 * number,
            Thing::Length => 1,
            Thing::Attributes => 2,
            Thing::Change(number) => 4 * number + 3,
        };
        match (self, thing) {
            (Self::LoseAll | Self::KeepLatestName, _) | (Self::KeepMetadata, Thing::Sector(_)) => 0,
            (Self::KeepAll | Self::KeepMetadata, _) => unsynced,
            (Self::Mixed(seed), _) => {
                let key = ((node as u64) << 32) + key as u64;
                Random::new(Random::new(seed).next() ^ key).below(unsynced + 1)
            }
        }
    }
}
