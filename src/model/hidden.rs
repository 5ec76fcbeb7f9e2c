//! Where stored JSON holds secrets that have neither a name nor a shape. Part of the lasting format.
//!
//! A result may repeat a secret argument. A replay must give that result exactly, and the journal
//! does not keep the argument, so a view could not find the secret by itself. The positions are
//! therefore recorded with the result, while the secret is still known.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Bytes;
use super::event::is_default;
use super::mask::{MASK, with_masks};
use super::secret_shapes::Span;

/// With more spans than this, the whole value is hidden, so that a record stays small.
const MOST_SPANS: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Hidden {
    /// The number of a scalar in the order of [`rewrite_scalars`], and a range of its bytes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    spans: Vec<(usize, usize, usize)>,
    #[serde(skip_serializing_if = "is_default")]
    all: bool,
    /// Whether the operation writes one of its secret arguments into a file.
    #[serde(skip_serializing_if = "is_default")]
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
        if spans.len() > MOST_SPANS { Self::all() } else { Self { spans, ..Self::default() } }
    }

    pub(crate) fn is_empty(&self) -> bool {
        is_default(self)
    }

    /// For a value in which the positions have been masked.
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
            let number = numbers.next()?;
            let own = &self.spans[self.spans.partition_point(|span| span.0 < number)..];
            let own = own.iter().take_while(|span| span.0 == number);
            let own: Vec<Span> = own
                .map(|&(_, start, end)| (start.min(bytes.len()), end.min(bytes.len())))
                .collect();
            (!own.is_empty()).then(|| with_masks(bytes, own))
        });
    }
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
