//! The parts that a table is made of: blocks of sorted keys, pointers to blocks, and Bloom filters.
//!
//! In a block, each key is stored as the number of bytes that it shares with the key before it, and
//! then the rest of it. The rest and the value each start with their length. Numbers are LEB128.

use std::ops::Range;

use twox_hash::XxHash3_64;

use super::fault::Fault;

pub(super) fn checksum(bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot(bytes)
}

pub(super) fn put_number(bytes: &mut Vec<u8>, number: u64) {
    let mut buffer = unsigned_varint::encode::u64_buffer();
    bytes.extend_from_slice(unsigned_varint::encode::u64(number, &mut buffer));
}

pub(super) fn take_number<T: TryFrom<u64>>(bytes: &mut &[u8]) -> Result<T, Fault> {
    let (number, rest) = unsigned_varint::decode::u64(bytes).map_err(|_| Fault::malformed())?;
    *bytes = rest;
    number.try_into().map_err(|_| Fault::malformed())
}

/// Takes a length, and then that many bytes.
pub(super) fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], Fault> {
    let len: usize = take_number(bytes)?;
    bytes.split_off(..len).ok_or_else(Fault::malformed)
}

pub(super) fn put_bytes(bytes: &mut Vec<u8>, more: &[u8]) {
    put_number(bytes, more.len() as u64);
    bytes.extend_from_slice(more);
}

pub(super) fn shared_len(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

#[derive(Default)]
pub(super) struct BlockBuilder {
    pub(super) bytes: Vec<u8>,
    pub(super) keys: usize,
    last_key: Vec<u8>,
}

impl BlockBuilder {
    pub(super) fn push(&mut self, key: &[u8], value: &[u8]) {
        let shared = shared_len(&self.last_key, key);
        put_number(&mut self.bytes, shared as u64);
        put_bytes(&mut self.bytes, &key[shared..]);
        put_bytes(&mut self.bytes, value);
        self.last_key.truncate(shared);
        self.last_key.extend_from_slice(&key[shared..]);
        self.keys += 1;
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.last_key.clear();
        self.keys = 0;
    }
}

/// Steps through a block. It starts before the first key.
#[derive(Default)]
pub(super) struct BlockReader<B> {
    bytes: B,
    key: Vec<u8>,
    value: Range<usize>,
}

impl<B: AsRef<[u8]>> BlockReader<B> {
    pub(super) fn new(bytes: B) -> Self {
        Self { bytes, key: Vec::with_capacity(128), value: 0..0 }
    }

    /// Returns `false` at the end.
    pub(super) fn advance(&mut self) -> Result<bool, Fault> {
        let all = self.bytes.as_ref();
        let mut rest = &all[self.value.end..];
        if rest.is_empty() {
            return Ok(false);
        }
        self.key.truncate(take_number(&mut rest)?);
        self.key.extend_from_slice(take_bytes(&mut rest)?);
        let (len, end) = (take_bytes(&mut rest)?.len(), all.len() - rest.len());
        self.value = end - len..end;
        Ok(true)
    }

    pub(super) fn key(&self) -> &[u8] {
        &self.key
    }

    pub(super) fn value(&self) -> &[u8] {
        &self.bytes.as_ref()[self.value.clone()]
    }
}

/// Where a block lies in its table, and what it must hold.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pointer {
    pub(super) offset: u64,
    pub(super) len: u32,
    pub(super) checksum: u64,
}

impl Pointer {
    pub(super) fn encode(self) -> Vec<u8> {
        let mut bytes = self.checksum.to_le_bytes().to_vec();
        put_number(&mut bytes, self.offset);
        put_number(&mut bytes, self.len.into());
        bytes
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let (&checksum, mut rest) = bytes.split_first_chunk().ok_or_else(Fault::malformed)?;
        let (offset, len) = (take_number(&mut rest)?, take_number(&mut rest)?);
        Ok(Self { offset, len, checksum: u64::from_le_bytes(checksum) })
    }
}

/// With these, a filter mistakes about one absent key in a hundred for a present one.
const BITS_PER_KEY: usize = 10;
const PROBES: u32 = 7;

/// What a Bloom filter knows of a key. Keys that are the same up to their first zero byte share it.
///
/// Filters are stored, so which bits a key sets must never change. Bloom filter libraries do not
/// promise that from one version to the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct KeyHash(u64);

impl KeyHash {
    pub(super) fn of(key: &[u8]) -> Self {
        Self(checksum(&key[..memchr::memchr(0, key).unwrap_or(key.len())]))
    }

    pub(super) fn filter_of(hashes: &[Self]) -> Vec<u8> {
        let mut filter = vec![0; (hashes.len() * BITS_PER_KEY).div_ceil(8)];
        let len = filter.len();
        hashes.iter().flat_map(|hash| hash.bits(len)).for_each(|(at, bit)| filter[at] |= bit);
        filter
    }

    pub(super) fn may_be_in(self, filter: &[u8]) -> bool {
        self.bits(filter.len()).all(|(at, bit)| filter.get(at).is_none_or(|byte| byte & bit != 0))
    }

    fn bits(self, filter_bytes: usize) -> impl Iterator<Item = (usize, u8)> {
        let (start, step) = (self.0 as u32, (self.0 >> 32) as u32);
        (0..PROBES).map(move |probe| {
            let share = start.wrapping_add(probe.wrapping_mul(step));
            let bit = (u64::from(share) * 8 * filter_bytes as u64) >> 32;
            ((bit / 8) as usize, 1 << (bit % 8))
        })
    }
}
