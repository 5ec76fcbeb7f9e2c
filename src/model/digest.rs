//! The hashes that stand for content, for a call, and for a path.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{OperationId, PSEUDONYM_START, json};

/// The BLAKE3 hash of some content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Digest(#[serde(with = "hex")] [u8; 32]);

impl Digest {
    pub(crate) fn of(bytes: &[u8]) -> Self {
        blake3::hash(bytes).into()
    }

    pub(crate) fn from_hex(digits: &[u8]) -> Option<Self> {
        hex::FromHex::from_hex(digits).ok().map(Self)
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&blake3::Hash::from_bytes(self.0).to_hex())
    }
}

/// What makes two calls the same call: the scheme's version, a colon, and a hash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Fingerprint(Arc<str>);

impl Fingerprint {
    /// `scope` is what the arguments are relative to, such as the root. It is `null` for most tools.
    pub(crate) fn new(tool: &str, args: &Value, scope: &Value) -> Self {
        let mut text = Vec::with_capacity(512);
        for part in [&Value::from(tool), args, scope] {
            json::write_canonical(part, &mut text).expect("a vector takes any bytes");
            text.push(b'\n');
        }
        Self(["1:", &blake3::hash(&text).to_hex()].concat().into())
    }

    /// Stands in for one that damage has destroyed.
    pub(super) fn lost() -> Self {
        Self("lost".into())
    }

    pub(crate) fn is_lost(&self) -> bool {
        *self == Self::lost()
    }

    /// Whether it came from a masked export, in place of the real one. No call has it.
    pub(crate) fn is_pseudonym(&self) -> bool {
        self.0.contains(PSEUDONYM_START)
    }

    /// Whether a call with the fingerprint `other` may be the call on record.
    pub(super) fn may_be(&self, other: &Self) -> bool {
        self == other || self.is_lost()
    }

    /// 32 hexadecimal digits that depend on nothing but the ID and this fingerprint, so that
    /// every attempt sends the same ones, on any machine and in any release.
    pub(crate) fn idempotency_key(&self, id: &OperationId) -> String {
        format!("{:.32}", Digest::of(format!("{}\n{}", id.as_str(), self.0).as_bytes()))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

/// A file that an operation changes. Two files that share a claim merely take turns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Claim(#[serde(with = "hex")] pub(crate) [u8; 8]);

impl Claim {
    pub(crate) fn on(name: &str) -> Self {
        // Case is folded because some file systems fold it.
        let Digest(hash) = Digest::of(name.to_lowercase().as_bytes());
        Self(std::array::from_fn(|index| hash[index]))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn of(args: Value) -> Fingerprint {
        Fingerprint::new("refund", &args, &Value::Null)
    }

    /// Journals hold these values and providers hold the keys, so they can never change.
    #[test]
    fn the_scheme_is_the_documented_one() {
        let fingerprint = of(json!({"order": 17, "cents": 5e3}));
        let hash = blake3::hash(b"\"refund\"\n{\"cents\":5000,\"order\":17}\nnull\n");
        assert_eq!(fingerprint.as_str(), format!("1:{hash}"));

        let key = fingerprint.idempotency_key(&OperationId::new("refund:17").unwrap());
        assert_eq!(key, blake3::hash(format!("refund:17\n1:{hash}").as_bytes()).to_hex()[..32]);
    }

    #[test]
    fn meaning_makes_a_difference() {
        assert_ne!(of(json!(1)), of(json!(true)));
        assert_ne!(of(json!(1)), of(json!("1")));
        assert_ne!(of(json!([1, 2])), of(json!([2, 1])));
        assert_ne!(of(json!(9007199254740992_u64)), of(json!(9007199254740993_u64)));
        assert_ne!(of(json!(1)), Fingerprint::new("charge", &json!(1), &Value::Null));
        assert_ne!(of(json!(1)), Fingerprint::new("refund", &json!(1), &json!({"root": "/"})));
    }
}
