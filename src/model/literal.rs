//! Reads stored JSON as it is written.
//!
//! `Value`'s own reader gives [some keys](super::json) a meaning. They are refused in new calls, but
//! a record that already holds one must stay readable.

use std::fmt;
use std::sync::Arc;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

pub(super) fn deserialize<'de, D: Deserializer<'de>>(json: D) -> Result<Arc<Value>, D::Error> {
    json.deserialize_any(Reader).map(Arc::new)
}

struct Literal(Value);

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_any(Reader).map(Self)
    }
}

struct Reader;

macro_rules! scalars {
    ($($method:ident($type:ty))*) => {
        $(fn $method<E: Error>(self, value: $type) -> Result<Value, E> { Ok(value.into()) })*
    };
}

impl<'de> Visitor<'de> for Reader {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars!(visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str));

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Value, A::Error> {
        let next = || seq.next_element().transpose();
        std::iter::from_fn(next).map(|item| item.map(|Literal(value)| value)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some((key, Literal(value))) = map.next_entry::<String, _>()? {
            // If it can hold any integer (`arbitrary_precision`), this is how it hands one over.
            if key == "$serde_json::private::Number"
                && serde_json::Number::from_u128(u128::MAX).is_some()
                && let Some(Ok(number)) = value.as_str().map(str::parse)
            {
                return Ok(Value::Number(number));
            }
            fields.insert(key, value);
        }
        Ok(Value::Object(fields))
    }
}

#[cfg(test)]
mod tests {
    use crate::model::Payload;

    #[test]
    fn record_with_a_key_that_serde_json_reserves_is_read_as_written() {
        let text = r#"{"json":[{"$serde_json::private::RawValue":1},-1,0.5,null,true,"a"]}"#;
        let payload: Payload = serde_json::from_str(text).unwrap();
        assert_eq!(serde_json::to_string(&payload).unwrap(), text);
    }
}
