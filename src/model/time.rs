//! Measures the time since something was recorded, although the wall clock can jump.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::json::stored::is_default;

/// A point in time, by the wall clock and, where the system has one, by a clock that cannot be set.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    pub(crate) wall: Timestamp,
    pub(crate) uptime: Option<Uptime>,
}

/// A reading of the clock that counts from a machine's boot. It is part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Uptime {
    /// A hash of the kernel's boot ID. Readings can be compared only within one boot.
    #[serde(with = "hex")]
    pub(crate) boot: [u8; 8],
    #[serde(serialize_with = "write_padded", deserialize_with = "read_padded")]
    pub(crate) micros: u64,
    /// Whether several machines share the journal. If not, any other boot is a later one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) shared: bool,
}

impl Moment {
    /// The least time that has passed since `then`. It decides whether a settle time is over.
    pub(crate) fn at_least_since(self, then: Self) -> Duration {
        let by_wall = Duration::try_from(self.wall.duration_since(then.wall)).unwrap_or_default();
        match self.by_uptime_since(then) {
            Some(time) if self.is_same_boot(then) => time,
            // The journal may be a copy from another machine, so the wall clock must agree.
            Some(time) => time.min(by_wall),
            // Another machine's wall clock may differ from ours by any amount.
            None if self.uptime.is_some() && then.uptime.is_some() => Duration::ZERO,
            None => by_wall,
        }
    }

    /// The most time that either clock shows since `then`. It decides whether something has expired.
    /// `None` if the wall clock has gone back past `then`, and no other clock can tell.
    pub(crate) fn at_most_since(self, then: Self) -> Option<Duration> {
        let by_wall = Duration::try_from(self.wall.duration_since(then.wall)).ok();
        let is_known = by_wall.is_some() || self.is_same_boot(then);
        by_wall.max(self.by_uptime_since(then)).filter(|_| is_known)
    }

    /// Whether less than `lifetime` has passed since `then`.
    pub(crate) fn is_within(self, lifetime: Duration, then: Self) -> bool {
        // A machine whose clock is a little behind must still honour a fresh approval. One that is
        // behind by more than the lifetime cannot judge it at all.
        let behind = || then.wall.duration_since(self.wall).unsigned_abs();
        let guess = || behind().max(self.by_uptime_since(then).unwrap_or_default());
        self.at_most_since(then).unwrap_or_else(guess) < lifetime
    }

    pub(crate) fn is_same_boot(self, other: Self) -> bool {
        self.uptime.zip(other.uptime).is_some_and(|(ours, theirs)| ours.boot == theirs.boot)
    }

    /// Whether [`at_least_since`](Self::at_least_since) counts all the time since `then`.
    pub(crate) fn can_measure_from(self, then: Self) -> bool {
        self.uptime.is_none() || self.is_same_boot(then)
    }

    /// Exact within one boot. After a reboot, it is the time since that reboot.
    fn by_uptime_since(self, then: Self) -> Option<Duration> {
        let (now, then) = self.uptime.zip(then.uptime)?;
        let start =
            if now.boot == then.boot { then.micros } else { (!then.shared).then_some(0)? };
        Some(Duration::from_micros(now.micros.saturating_sub(start)))
    }
}

impl From<Timestamp> for Moment {
    fn from(wall: Timestamp) -> Self {
        Self { wall, uptime: None }
    }
}

/// Writes a fixed number of digits, so that times sort as text and a record's length does not
/// depend on the clock.
pub(crate) fn with_six_decimals<S: Serializer>(at: &Timestamp, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&format_args!("{at:.6}"))
}

pub(super) fn some_time<S: Serializer>(at: &Option<Timestamp>, to: S) -> Result<S::Ok, S::Error> {
    match at {
        Some(at) => with_six_decimals(at, to),
        None => to.serialize_none(),
    }
}

/// Pads with zeros, so that a record's length does not depend on the clock.
fn write_padded<S: Serializer>(micros: &u64, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(&format_args!("{micros:015}"))
}

fn read_padded<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    String::deserialize(from)?.parse().map_err(de::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn moment(wall: i64, boot: u8, seconds: u64, shared: bool) -> Moment {
        let uptime = Uptime { boot: [boot; 8], micros: seconds * 1_000_000, shared };
        Moment { wall: Timestamp::from_second(wall).unwrap(), uptime: Some(uptime) }
    }

    #[test]
    fn no_jump_shortens_a_settle_time_or_lengthens_a_lifetime() {
        let minute = Duration::from_secs(60);
        // The record was made at 0 by the wall clock, 100 seconds into boot 1.
        for (case, shared, now, at_least, at_most, is_within_a_minute) in [
            ("no jump", false, (30, 1, 130), 30, Some(30), true),
            ("forward", false, (9000, 1, 130), 30, Some(9000), false),
            ("back", false, (-9000, 1, 130), 30, Some(30), true),
            ("back, and expired", false, (10, 1, 190), 90, Some(90), false),
            ("reboot", false, (50, 2, 20), 20, Some(50), true),
            ("reboot and forward", false, (9000, 2, 20), 20, Some(9000), false),
            ("reboot and back", false, (10, 2, 90), 10, Some(90), false),
            ("reboot and far back", false, (-9000, 2, 20), 0, None, false),
            ("another machine, ahead", true, (9000, 2, 5000), 0, Some(9000), false),
            ("another machine, a little behind", true, (-1, 2, 5000), 0, None, true),
            ("another machine, far behind", true, (-9000, 2, 5000), 0, None, false),
        ] {
            let (then, now) = (moment(0, 1, 100, shared), moment(now.0, now.1, now.2, false));
            assert_eq!(now.at_least_since(then).as_secs(), at_least, "{case}");
            assert_eq!(now.at_most_since(then).map(|time| time.as_secs()), at_most, "{case}");
            assert_eq!(now.is_within(minute, then), is_within_a_minute, "{case}");
        }
    }

    #[test]
    fn record_without_an_uptime_goes_by_the_wall_clock() {
        let (then, now) = (Timestamp::UNIX_EPOCH.into(), moment(30, 1, 5, false));
        assert_eq!(Some(now.at_least_since(then)), now.at_most_since(then));
        assert_eq!(now.at_least_since(then).as_secs(), 30);
    }
}
