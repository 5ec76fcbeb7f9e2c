//! Index values: bincode, behind a checksum that also covers the key.
//!
//! redb checks its own checksums only when it repairs, so a flipped bit would otherwise be believed.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Fault;

const CHECKSUM_BYTES: usize = 8;

/// Changing it makes every existing index fail its checksums, and so be rebuilt.
const LAYOUT: &[u8] = b"3";

pub(super) fn encode(key: u128, value: &impl Serialize) -> Vec<u8> {
    let encoded = bincode::serde::encode_to_vec(value, bincode::config::standard());
    let mut bytes = encoded.expect("index values are plain data");
    bytes.extend(checksum(key, &bytes));
    bytes
}

pub(super) fn decode<T: DeserializeOwned>(key: u128, bytes: &[u8]) -> Result<T, Fault> {
    let checked = bytes.split_last_chunk().filter(|(body, sum)| **sum == checksum(key, body));
    let (body, _) = checked.ok_or_else(|| Fault::unsound("a value fails its checksum"))?;
    let decoded = bincode::serde::decode_from_slice(body, bincode::config::standard());
    decoded.map(|(value, _)| value).map_err(Fault::unsound)
}

fn checksum(key: u128, body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut sum = [0; CHECKSUM_BYTES];
    let mut hasher = blake3::Hasher::new();
    hasher.update(LAYOUT).update(&key.to_le_bytes()).update(body).finalize_xof().fill(&mut sum);
    sum
}
