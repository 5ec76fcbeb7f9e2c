//! Tells a torn tail, which held nothing that anyone was told of, from damage, which may have.

use super::reader::Reader;
use super::record::{self, Head, Seq};
use super::segment::{damage, name_of};
use crate::error::{Error, Result};

/// The unit that a disk writes whole or not at all.
const SECTOR: usize = 512;

/// Stands at the end of the chain while a tail is being cleared. Every record starts with it, so
/// among any remains of the tail it still reads as a tear.
pub(super) const CUTTING: &[u8] = b"{";

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Tail {
    Clean,
    /// What an interrupted append left, from the end of the chain to the last byte that is not zero.
    Torn(Vec<u8>),
}

/// Looks at all that lies past the point where `reader` stopped. `durable` is a record known
/// to have been synced, learnt before the reader stopped.
pub(super) fn examine(reader: &Reader, durable: Seq) -> Result<Tail> {
    check_segments(reader)?;
    // It was made whole, seal and all, and nobody appends to it.
    if reader.segment.header.is_rewritten() {
        return Err(reader.broken_chain());
    }
    let (missing, offset) = (reader.last.place.seq.next(), reader.last.place.end());
    let rest = written_part(reader, offset)?;
    let what = match classify(&rest, offset as usize, missing, durable) {
        Ok(()) if rest.is_empty() => return Ok(Tail::Clean),
        Ok(()) => return Ok(Tail::Torn(rest)),
        Err(Damage::WasDurable) => "was durable, and cannot be read",
        Err(Damage::NotATear) => "is altered",
    };
    Err(damage(&reader.segment.path, offset, format_args!("record {} {what}", missing.0)))
}

/// Whether `rest`, which runs from `offset` to the end of a file, shows that nothing is lost.
pub(super) fn is_harmless(rest: &[u8], offset: usize, missing: Seq, durable: Seq) -> bool {
    let written = rest.iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1);
    // Without a zero at its end, the file may have been cut short in the middle of its records.
    written < rest.len() && classify(&rest[..written], offset, missing, durable).is_ok()
}

#[derive(Debug, PartialEq, Eq)]
enum Damage {
    WasDurable,
    NotATear,
}

/// `rest` starts at `offset`, where record `missing` would be, and has no zeros at its end.
fn classify(rest: &[u8], offset: usize, missing: Seq, durable: Seq) -> Result<(), Damage> {
    // Records that share a sync reach the disk in any order, so a good one after the gap proves
    // nothing by being there. It does if it says that the gap had been synced.
    let vouches =
        |line| serde_json::from_slice(line).is_ok_and(|head: Head| head.durable >= missing);
    if durable >= missing || record::intact_lines(rest).any(|(_, line)| vouches(line)) {
        return Err(Damage::WasDurable);
    }
    // A tear leaves zeros where a write did not land. Any other flaw is a change to bytes that
    // did, and the record may be the `executing` of an effect that ran.
    let is_tear = match memchr::memchr2(0, b'\n', rest) {
        None => {
            !rest.split_last().is_some_and(|(_, most)| record::is_intact(&[most, b"\n"].concat()))
        }
        Some(at) if rest[at] == b'\n' => false,
        Some(hole) => {
            let starts_a_write_or_sector =
                hole <= CUTTING.len() || (offset + hole).is_multiple_of(SECTOR);
            let to_sector_end = SECTOR - (offset + hole) % SECTOR;
            starts_a_write_or_sector && rest[hole..].iter().take(to_sector_end).all(|&b| b == 0)
        }
    };
    if is_tear { Ok(()) } else { Err(Damage::NotATear) }
}

fn written_part(reader: &Reader, offset: u32) -> Result<Vec<u8>> {
    const CHUNK: usize = 64 << 10;
    static ZEROS: [u8; CHUNK] = [0; CHUNK];
    let mut len = 0;
    for start in (offset..reader.segment.header.bytes).step_by(CHUNK) {
        let chunk = reader.segment.read(start, CHUNK)?;
        if chunk != ZEROS[..chunk.len()] {
            let last = chunk.iter().rposition(|&byte| byte != 0).unwrap_or_default();
            len = (start - offset) as usize + last + 1;
        }
    }
    // A writer may have cut the tail since it was measured.
    let mut rest = reader.segment.read(offset, len)?;
    rest.truncate(rest.iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1));
    Ok(rest)
}

/// Every segment up to the current one must exist. One more may, if a crash came between making
/// it and sealing this one, but then nothing can have been appended to it.
fn check_segments(reader: &Reader) -> Result<()> {
    let (segments, current) = (&reader.segments, reader.segment.header.number);
    let numbers = segments.numbers()?;
    if let Some(missing) = (1..=current).find(|number| numbers.binary_search(number).is_err()) {
        let path = segments.path.join(name_of(missing));
        return Err(Error::damaged(format_args!("{} is missing", path.display())));
    }
    for &number in numbers.iter().filter(|&&number| number > current) {
        let bytes = segments.open(number)?.read(0, usize::MAX)?;
        let after_header = bytes.iter().skip_while(|&&byte| byte != b'\n').skip(1);
        if number > current + 1 || after_header.into_iter().any(|&byte| byte != 0) {
            let what = format_args!("the chain stops here, but {} goes on", name_of(number));
            return Err(damage(&reader.segment.path, reader.last.place.end(), what));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::record::{Bookmark, Place, encode};
    use super::*;

    const OFFSET: usize = 300;

    /// Record `seq`, some sectors long.
    fn line(seq: u64, durable: u64) -> Vec<u8> {
        let place = Place { seq: Seq(seq - 1), ..Place::default() };
        let body = format!(r#"{{"op":"{}"}}"#, "x".repeat(1500));
        encode(&Bookmark { place, ..Bookmark::default() }, Seq(durable), &body)
    }

    fn verdict(mut rest: Vec<u8>, durable: u64) -> Result<(), Damage> {
        rest.truncate(rest.iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1));
        classify(&rest, OFFSET, Seq(5), Seq(durable))
    }

    fn without_sector(mut bytes: Vec<u8>, sector: usize) -> Vec<u8> {
        let end = bytes.len().min((sector + 1) * SECTOR - OFFSET);
        bytes[(sector * SECTOR).saturating_sub(OFFSET)..end].fill(0);
        bytes
    }

    #[test]
    fn every_prefix_and_every_lost_sector_is_a_tear() {
        for len in 0..line(5, 4).len() {
            assert_eq!(verdict(line(5, 4)[..len].to_vec(), 4), Ok(()));
        }
        for sector in 0..4 {
            let both = [line(5, 4), line(6, 4)].concat();
            assert_eq!(verdict(without_sector(both, sector), 4), Ok(()));
        }
    }

    #[test]
    fn the_same_holes_are_damage_once_anything_says_the_record_was_durable() {
        assert_eq!(verdict(Vec::new(), 5), Err(Damage::WasDurable));
        for sector in 0..3 {
            let both = [line(5, 4), line(6, 5)].concat();
            assert_eq!(verdict(without_sector(both, sector), 4), Err(Damage::WasDurable));
        }
    }

    #[test]
    fn a_changed_byte_in_the_last_record_is_damage() {
        let mut without_newline = line(5, 4);
        *without_newline.last_mut().unwrap() ^= 1;
        assert_eq!(verdict(without_newline, 4), Err(Damage::NotATear));
        for at in 0..line(5, 4).len() - 1 {
            for change in [|byte: u8| byte ^ 1, |_| 0] {
                let mut rest = line(5, 4);
                rest[at] = change(rest[at]);
                assert_eq!(verdict(rest, 4), Err(Damage::NotATear), "at {at}");
            }
        }
    }
}
