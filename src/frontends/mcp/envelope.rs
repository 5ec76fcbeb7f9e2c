//! As much of a message as says whom to tell of its fate, though the rest be unreadable.

use std::{fmt, io};

use serde::Deserializer as _;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

#[derive(Default)]
pub(super) struct Envelope {
    /// `null` if it has none before its first flaw.
    pub(super) id: Value,
    pub(super) is_reply: bool,
}

impl Envelope {
    pub(super) fn skim(message: impl io::Read) -> Self {
        let mut envelope = Self::default();
        let _ = serde_json::Deserializer::from_reader(message).deserialize_map(&mut envelope);
        envelope
    }
}

impl<'de> Visitor<'de> for &mut Envelope {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            self.is_reply |= key == "result" || key == "error";
            match &*key {
                "id" => self.id = map.next_value()?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}
