//! Reads the usual events in one pass.
//!
//! Serde's own reader for a tagged enum first copies the whole object, in case the tag comes last.
//! We always write it first. Reading straight on makes a scan of the log about twice as fast.

use std::borrow::Cow;
use std::fmt;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::event::Event;
use super::event_data::{Authority, DecisionBasis, Payload, RecordedDecision, Source};
use super::secrets::positions::Hidden;

pub(super) fn read_events<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<Event>, D::Error> {
    Ok(Vec::<ReadEvent>::deserialize(json)?.into_iter().map(|ReadEvent(event)| event).collect())
}

struct ReadEvent(Event);

impl<'de> Deserialize<'de> for ReadEvent {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(EventVisitor).map(Self)
    }
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

#[derive(Deserialize)]
struct Authorized {
    by: Authority,
    reason: Option<String>,
    judgement: Option<RecordedDecision>,
    grant: Option<String>,
    how: Option<String>,
}

#[derive(Deserialize)]
struct Done {
    #[serde(default)]
    by: Source,
    result: Option<Payload>,
    reason: Option<String>,
    #[serde(default)]
    hidden: Hidden,
}

struct EventVisitor;

impl<'de> Visitor<'de> for EventVisitor {
    type Value = Event;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an event")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Event, A::Error> {
        let Text(key) = map.next_key()?.ok_or_else(|| Error::missing_field("event"))?;
        let tag = (key == "event").then(|| map.next_value()).transpose()?.map(|Text(tag)| tag);
        let rest = MapAccessDeserializer::new;
        match tag.as_deref() {
            Some("intent") => Deserialize::deserialize(rest(map)).map(Event::Intent),
            Some("executing") => Deserialize::deserialize(rest(map)).map(Event::Executing),
            Some("authorized") => {
                let Authorized { by, reason, judgement, grant, how } =
                    Deserialize::deserialize(rest(map))?;
                Ok(Event::Authorized {
                    by,
                    reason,
                    grounds: DecisionBasis { judgement, grant, how },
                })
            }
            Some("done") => {
                let Done { by, result, reason, hidden } = Deserialize::deserialize(rest(map))?;
                Ok(Event::Done { by, result, reason, hidden })
            }
            value => {
                let whole = PutBack { key: Some(&key), value, rest: map };
                Event::deserialize(MapAccessDeserializer::new(whole))
            }
        }
    }
}

/// An object whose first key, and perhaps its value, have been read already.
struct PutBack<'a, A> {
    key: Option<&'a str>,
    value: Option<&'a str>,
    rest: A,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for PutBack<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, A::Error> {
        match self.key.take() {
            Some(key) => seed.deserialize(StrDeserializer::new(key)).map(Some),
            None => self.rest.next_key_seed(seed),
        }
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        match self.value.take() {
            Some(value) => seed.deserialize(StrDeserializer::new(value)),
            None => self.rest.next_value_seed(seed),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_reads_what_serde_does_wherever_the_tag_is() {
        let events = [
            r#"{"event":"authorized","by":"grant","reason":"r","grant":"g","how":"h","new":1}"#,
            r#"{"event":"done","by":"person","result":{"json":[1]},"reason":"r"}"#,
            r#"{"by":"person","reason":"r","event":"failed"}"#,
            r#"{"event":"caller","action":"input_requested","attempt":2}"#,
            r#"{"event":"replayed"}"#,
            r#"{"event":"from_a_newer_release"}"#,
            r#"{"event":"done","by":"nobody"}"#,
            "{}",
        ];
        for text in events {
            let ours = serde_json::from_str(text).ok().map(|ReadEvent(event)| event);
            let serdes = serde_json::from_str::<Event>(text).ok();
            assert_eq!(format!("{ours:?}"), format!("{serdes:?}"));
        }
    }
}
