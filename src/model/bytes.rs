//! Bytes inside JSON.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Bytes that are stored as a string if they are text, and as `{"base64": …}` otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bytes(pub(crate) Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Form<S> {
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
            Some(text) => Form::Text(text).serialize(serializer),
            None => Form::Binary { base64: self.to_base64() }.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Form::<String>::deserialize(deserializer)? {
            Form::Text(text) => Ok(Self(text.into_bytes())),
            Form::Binary { base64 } => Self::from_base64(&base64).map_err(serde::de::Error::custom),
        }
    }
}
