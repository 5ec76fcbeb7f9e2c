//! The positions of secrets in text and in JSON. [`Hidden`] is part of the stored format.
//!
//! A result may repeat a secret argument. The result is stored exactly, for replay, and the
//! argument is not stored, so a view could not find the secret. Its positions are therefore
//! recorded with the result, while the secret is still known.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::Bytes;

pub(crate) const MASK: &str = "[masked]";

/// The prefix of the pseudonym that replaces a hash in a page or a masked export.
pub(crate) const PSEUDONYM_START: &str = "[masked:";

/// The start and the end of a range of bytes.
pub(crate) type Span = (usize, usize);

/// With more spans than this, the whole value is hidden, so that a record stays small.
const MAX_SPANS: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Hidden {
    /// The index of a scalar in the order of [`rewrite_scalars`], and a range of its bytes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    spans: Vec<(usize, usize, usize)>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    all: bool,
    /// Whether the operation writes one of its secret arguments into a file.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) in_files: bool,
}

impl Hidden {
    pub(crate) const NONE: &Self = &Self { spans: Vec::new(), all: false, in_files: false };

    pub(crate) fn all() -> Self {
        Self { all: true, ..Self::default() }
    }

    /// `find` says which bytes of each scalar are secret.
    pub(crate) fn within(mut value: Value, find: impl Fn(Scalar<'_>) -> Vec<Span>) -> Self {
        let (mut spans, mut numbers) = (Vec::new(), 0..);
        rewrite_scalars(&mut value, &mut |scalar| {
            let number = numbers.next()?;
            spans.extend(find(scalar).into_iter().map(|(start, end)| (number, start, end)));
            None
        });
        spans.sort_unstable();
        spans.dedup();
        if spans.len() > MAX_SPANS { Self::all() } else { Self { spans, ..Self::default() } }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self == Self::NONE
    }

    /// Call this once the positions have been masked in the value itself.
    pub(crate) fn forget_positions(&mut self) {
        (self.spans, self.all) = (Vec::new(), false);
    }

    /// Masks the recorded positions in `value`, which must be as it was stored.
    pub(crate) fn apply(&self, value: &mut Value) {
        if self.all {
            *value = MASK.into();
        }
        if self.spans.is_empty() {
            return;
        }
        let mut numbers = 0..;
        rewrite_scalars(value, &mut |Scalar { bytes, .. }| {
            let (number, len) = (numbers.next()?, bytes.len());
            let own = &self.spans[self.spans.partition_point(|span| span.0 < number)..];
            let clamp = |&(_, start, end): &(_, usize, usize)| (start.min(len), end.min(len));
            let own: Vec<_> = own.iter().take_while(|span| span.0 == number).map(clamp).collect();
            (!own.is_empty()).then(|| with_masks(bytes, own))
        });
    }
}

/// Replaces `spans` with masks. Spans that overlap share one mask.
pub(super) fn with_masks(bytes: &[u8], mut spans: Vec<Span>) -> Vec<u8> {
    spans.sort_unstable();
    let (mut masked, mut copied) = (Vec::new(), 0);
    for (start, end) in spans {
        if start >= copied {
            masked.extend_from_slice(&bytes[copied..start]);
            masked.extend_from_slice(MASK.as_bytes());
        }
        copied = copied.max(end);
    }
    masked.extend_from_slice(&bytes[copied..]);
    masked
}

/// A key, a string or a number inside a JSON value.
#[derive(Clone, Copy)]
pub(crate) struct Scalar<'a> {
    pub(crate) kind: ScalarKind,
    /// The keys that lead to it, outermost first.
    pub(crate) keys: &'a [String],
    /// Its text. For a field that holds Base64, these are the decoded bytes.
    pub(crate) bytes: &'a [u8],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ScalarKind {
    Key,
    String,
    Number,
}

type Rewrite<'a> = dyn FnMut(Scalar<'_>) -> Option<Vec<u8>> + 'a;

/// Visits each scalar, depth first, and replaces it with what `rewrite` returns. An object's fields
/// come in the order of their keys' bytes, each key before its value.
pub(crate) fn rewrite_scalars(value: &mut Value, rewrite: &mut Rewrite<'_>) {
    visit(value, &mut Vec::new(), rewrite);
}

/// Whether a field of this name holds bytes in Base64.
pub(crate) fn is_encoded(name: &str) -> bool {
    name.ends_with("base64")
}

fn visit(value: &mut Value, keys: &mut Vec<String>, rewrite: &mut Rewrite<'_>) {
    let as_text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let replacement = match value {
        Value::Null | Value::Bool(_) => None,
        Value::Number(number) => {
            let text = number.to_string();
            rewrite(Scalar { kind: ScalarKind::Number, keys, bytes: text.as_bytes() }).map(as_text)
        }
        Value::String(text) => {
            let may_be_encoded = keys.last().is_some_and(|key| is_encoded(key));
            let decoded = may_be_encoded.then(|| Bytes::from_base64(text).ok()).flatten();
            let bytes = decoded.as_ref().map_or(text.as_bytes(), |decoded| &decoded.0);
            let new = rewrite(Scalar { kind: ScalarKind::String, keys, bytes });
            new.map(|new| if decoded.is_some() { Bytes(new).to_base64() } else { as_text(new) })
        }
        Value::Array(items) => return items.iter_mut().for_each(|item| visit(item, keys, rewrite)),
        Value::Object(fields) => {
            // Another crate in the same program can make `serde_json` keep the written order.
            fields.sort_keys();
            for (key, mut item) in std::mem::take(fields) {
                let new_key =
                    rewrite(Scalar { kind: ScalarKind::Key, keys, bytes: key.as_bytes() });
                keys.push(key);
                visit(&mut item, keys, rewrite);
                let key = keys.pop().expect("it was pushed above");
                fields.insert(new_key.map_or(key, as_text), item);
            }
            None
        }
    };
    if let Some(text) = replacement {
        *value = text.into();
    }
}
