//! How bytes and arbitrary JSON are written in records, and read back.

use std::fmt;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

/// Bytes that are stored as a string if they are text, and as `{"base64": …}` otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bytes(pub(crate) Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredBytes<S> {
    Text(S),
    Binary { base64: S },
}

impl Bytes {
    /// A NUL takes six bytes in JSON, and is a sure sign of binary data.
    pub(crate) fn as_text(&self) -> Option<&str> {
        str::from_utf8(&self.0).ok().filter(|text| !text.contains('\0'))
    }

    pub(crate) fn to_base64(&self) -> String {
        BASE64_STANDARD.encode(&self.0)
    }

    /// Accepts the line breaks that the `base64` program puts in.
    pub(crate) fn from_base64(text: &str) -> Result<Self, base64::DecodeError> {
        BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).map(Self)
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.as_text() {
            Some(text) => StoredBytes::Text(text).serialize(serializer),
            None => StoredBytes::Binary { base64: self.to_base64() }.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match StoredBytes::<String>::deserialize(deserializer)? {
            StoredBytes::Text(text) => Ok(Self(text.into_bytes())),
            StoredBytes::Binary { base64 } => Self::from_base64(&base64).map_err(Error::custom),
        }
    }
}

/// For `skip_serializing_if`.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Reads stored JSON exactly as it is written. `Value`'s own reader gives some keys a special
/// meaning. New calls may not use them, but a record that already has one must stay readable.
pub(crate) fn deserialize<'de, D: Deserializer<'de>>(json: D) -> Result<Arc<Value>, D::Error> {
    json.deserialize_any(LiteralVisitor).map(Arc::new)
}

struct Literal(Value);

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: Deserializer<'de>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_any(LiteralVisitor).map(Self)
    }
}

struct LiteralVisitor;

macro_rules! scalars {
    ($($method:ident($type:ty))*) => {
        $(fn $method<E: Error>(self, value: $type) -> Result<Value, E> { Ok(value.into()) })*
    };
}

impl<'de> Visitor<'de> for LiteralVisitor {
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
