//! Plans the repair of a damaged log, without changing it. The plan says which records are intact,
//! where others were lost, and which segments would make the chain whole again.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::reader::is_harmless;
use super::record::{self, Head, Header};
use super::rewrite::SegmentBuilder;
use super::segment::{self, FORMAT, Segment, Segments, name_of};
use crate::error::{Error, ErrorKind, Result, unless_damaged};
use crate::model::Gap;
use crate::progress;
use crate::store::position::{Bookmark, ChainHash, Place, Seq};

/// With more segments missing, the highest number is more likely a stray file than the log's end.
const MAX_MISSING: usize = 10_000;

#[derive(Debug)]
pub(crate) struct RepairPlan {
    /// A gap is `blind` if the index does not cover it.
    pub(crate) gaps: Vec<Gap>,
    /// The segments that are missing or not as they were written.
    pub(crate) damaged: Vec<u32>,
    /// Replacements for the damaged segments and for the last one, which needs a seal, in order.
    pub(crate) replacements: Vec<SegmentBuilder>,
    /// A new last segment, and the number of its header.
    pub(crate) successor: (SegmentBuilder, Seq),
}

struct Line<'a> {
    head: Head,
    offset: usize,
    bytes: &'a [u8],
}

struct Planner<'a> {
    segments: &'a Segments,
    journal: Uuid,
    /// The `seq` of each intact header, by the number of its segment.
    starts: BTreeMap<u32, Seq>,
    /// The last segment that holds more than a header.
    last_used: u32,
    /// The index's checkpoint, unless the log has another record in its place.
    indexed: Option<Bookmark>,
    /// The last number in use, by a record or by a header or seal that the plan adds.
    taken: Seq,
    last_intact: Seq,
    /// What the next record's `prev` must be. `None` after a record that the plan adds.
    link: Option<ChainHash>,
    gaps: Vec<(Seq, Seq)>,
    damaged: Vec<u32>,
    replacements: Vec<SegmentBuilder>,
    /// The number of the last replacement's seal, until its successor is known.
    unsealed: Option<Seq>,
    /// Whether the log on disk points to a segment beyond those examined so far.
    expects_more: bool,
}

/// The ID of the journal that owns the log. The mark's ID wins unless every header disagrees.
pub(crate) fn identify(segments: &Segments, marked: Option<Uuid>) -> Result<Option<Uuid>> {
    let mut named = Vec::new();
    for number in segments.numbers()? {
        let segment = unless_damaged(segments.open_at_any_length(number))?;
        named.extend(segment.map(|segment| segment.header.journal));
    }
    Ok(marked.filter(|id| named.contains(id)).or(named.first().copied()).or(marked))
}

impl RepairPlan {
    /// `durable` is a record known to have been synced. `visit` sees each intact entry, in order.
    pub(crate) fn of(
        segments: &Segments,
        journal: Uuid,
        (durable, indexed): (Seq, Bookmark),
        room: u32,
        mut visit: impl FnMut(Place, Head),
    ) -> Result<Self> {
        let numbers = segments.numbers()?;
        let highest = numbers.last().copied().unwrap_or_default();
        if highest as usize > numbers.len() + MAX_MISSING {
            let path = segments.path.join(name_of(highest));
            let message = format!("{} is far beyond the other segments", path.display());
            let hint = "if it is no part of this journal, move it away";
            return Err(Error::new(ErrorKind::Damaged, message, hint));
        }
        let mut starts = BTreeMap::new();
        for &number in &numbers {
            let segment = unless_damaged(segments.open_at_any_length(number))?;
            let ours = segment.filter(|segment| segment.header.journal == journal);
            starts.extend(ours.map(|segment| (number, segment.start.0.place.seq)));
        }
        let is_unused = highest > 0 && header_alone(&segments.read_whole(highest)?).is_some();
        let mut planner = Planner {
            segments,
            journal,
            starts,
            last_used: highest - u32::from(is_unused),
            indexed: Some(indexed),
            taken: Seq::default(),
            last_intact: Seq::default(),
            link: Some(ChainHash::default()),
            gaps: Vec::new(),
            damaged: Vec::new(),
            replacements: Vec::new(),
            unsealed: None,
            expects_more: true,
        };
        let (mut last, mut ends_cleanly) = (0, false);
        let durable = durable.max(indexed.place.seq);
        for number in 1..=highest {
            let exists = numbers.binary_search(&number).is_ok();
            let bytes = if exists { segments.read_whole(number)? } else { Vec::new() };
            // A crash between creating a successor and writing the seal leaves an unused segment.
            let follows_the_last = |header| header <= planner.last_intact.next().next();
            if number == highest
                && ends_cleanly
                && header_alone(&bytes).is_some_and(follows_the_last)
            {
                break;
            }
            if ends_cleanly {
                planner.note_damage(last); // It has lost its seal.
            }
            (last, ends_cleanly) = (number, planner.segment(number, &bytes, durable, &mut visit)?);
            progress::report("examining the log", number.into(), highest.into());
        }
        // The new last segment must be durable before anything points to it. So if a seal or the
        // start of the log points to a missing segment, a replacement takes that number instead.
        if planner.expects_more {
            last += 1;
            planner.segment(last, &[], durable, &mut visit)?;
        }
        Ok(planner.finish(last, ends_cleanly, durable, room))
    }

    /// Keeps a copy of each damaged file, and returns the copies' names under the log's folder.
    pub(crate) fn set_aside(&self, segments: &Segments) -> Result<Vec<String>> {
        let numbers = segments.numbers()?;
        let present = self.damaged.iter().filter(|number| numbers.contains(number));
        present
            .map(|&n| segments.set_aside("damaged", &name_of(n), &segments.read_whole(n)?))
            .collect()
    }
}

impl Planner<'_> {
    /// Examines one segment. Returns `true` if it has no seal and has lost nothing at its end.
    fn segment(
        &mut self,
        number: u32,
        bytes: &[u8],
        durable: Seq,
        visit: &mut impl FnMut(Place, Head),
    ) -> Result<bool> {
        let header = unless_damaged(self.segments.open_at_any_length(number))?
            .map(|Segment { header, .. }| header);
        let is_foreign = header.is_some_and(|header| header.journal != self.journal);
        let mut lines = self.own_lines(number, if is_foreign { &[] } else { bytes })?;
        let first = lines.first().map(|line| &line.head).filter(|head| head.segment.is_some());
        let generation = header.map_or(1, |header| header.generation) + 1;
        let mut builder =
            self.begin(number, generation, 0, first.map(|head| (head.seq, head.prev)));
        let mut is_sound = first.is_some_and(|head| head.prev == builder.prev)
            && header.is_some_and(|header| header.bytes as usize == bytes.len());
        // If the plan gave an entry's number to a header or a seal, a stray record misled it.
        if lines.iter().any(|line| line.head.has_entries() && line.head.first_seq() <= self.taken) {
            self.gaps.push((self.last_intact, self.taken.next()));
        }
        lines.retain(|line| line.head.seq > self.taken);

        let (mut end, mut seal) = (0, None);
        for Line { head, offset, bytes } in lines {
            let is_chained = self.step(&head);
            is_sound &= offset == end && (is_chained || head.segment.is_some());
            end = offset + bytes.len();
            let is_moved = header.is_none_or(Header::is_rewritten);
            self.indexed.take_if(|seen| {
                seen.place.seq == head.seq && seen.hash != head.link() && !is_moved
            });
            if head.next.is_some() {
                seal = Some(head.seq);
            } else if head.has_entries() {
                builder.keep(head.seq, bytes);
                let (offset, len) = (offset as u32, bytes.len() as u32);
                visit(Place { seq: head.seq, segment: number, offset, len }, head);
            }
        }
        self.expects_more = seal.is_some();
        let ends_cleanly = seal.is_none()
            && end > 0
            && !header.is_some_and(Header::is_rewritten)
            && is_harmless(&bytes[end..], end, self.taken.next(), durable);
        if !is_sound || (seal.is_none() && !ends_cleanly) {
            self.note_damage(number);
        }
        if !is_sound || seal.is_none() {
            self.replacements.push(builder);
            self.unsealed = Some(seal.unwrap_or_else(|| self.reserve_seq()));
        }
        Ok(ends_cleanly)
    }

    /// The intact records that belong in this segment, in order. A misdirected write can leave
    /// records of other segments in the file.
    fn own_lines<'b>(&self, number: u32, bytes: &'b [u8]) -> Result<Vec<Line<'b>>> {
        let (path, mut lines) = (self.segments.path.join(name_of(number)), Vec::new());
        for (offset, bytes) in record::intact_lines(bytes) {
            lines.push(Line {
                head: segment::parse_head(bytes, &path, offset as u32)?,
                offset,
                bytes,
            });
        }
        let is_header = |head: &Head| head.segment.is_some_and(|header| header.number == number);
        let is_seal = |head: &Head| head.next == Some(number + 1);
        let seq_of = |kind: &dyn Fn(&Head) -> bool| {
            lines.iter().find(|line| kind(&line.head)).map(|line| line.head.seq)
        };
        // An unused successor sets no limit, because records may have been added after it was made.
        let successor = self.starts.range(number + 1..).next().filter(|_| number < self.last_used);
        let end = seq_of(&is_seal).map(Seq::next).or(successor.map(|(_, &start)| start));
        let own = seq_of(&is_header).unwrap_or_default().max(self.last_intact.next())
            ..end.unwrap_or(Seq(u64::MAX));
        lines.retain(|Line { head, .. }| {
            own.contains(&head.seq) && (head.has_entries() || is_header(head) || is_seal(head))
        });
        lines.sort_by_key(|line| line.head.seq);
        lines.dedup_by_key(|line| line.head.seq);
        Ok(lines)
    }

    /// Starts a replacement, with the number and `prev` of the original header if that is intact.
    /// Links it to the previous segment. If only one of the two is replaced, that one adapts.
    fn begin(
        &mut self,
        number: u32,
        generation: u32,
        room: u32,
        header: Option<(Seq, ChainHash)>,
    ) -> SegmentBuilder {
        let (wanted, offered) = (header.map(|(_, prev)| prev), self.link);
        let prev = match (self.unsealed.take(), self.replacements.last_mut()) {
            (Some(seq), Some(before)) => {
                let hash = wanted.unwrap_or_default();
                before.seal(Bookmark { place: Place { seq, ..Place::default() }, hash });
                hash
            }
            _ => offered.unwrap_or_default(),
        };
        let seq = header.map_or_else(|| self.reserve_seq(), |(seq, _)| seq);
        let header =
            Header { format: FORMAT, journal: self.journal, generation, number, bytes: room };
        SegmentBuilder::new(header, seq, prev)
    }

    /// Advances to an intact record. Returns whether it is chained to the previous one.
    fn step(&mut self, head: &Head) -> bool {
        let is_chained = self.link == Some(head.prev);
        // A lost header or seal is no gap, since it held nothing about any operation.
        let lost_nothing = self.link.is_none() && head.first_seq() == self.taken.next();
        if !is_chained && !lost_nothing {
            self.gaps.push((self.last_intact, head.first_seq()));
        }
        (self.taken, self.last_intact, self.link) = (head.seq, head.seq, Some(head.link()));
        is_chained
    }

    fn reserve_seq(&mut self) -> Seq {
        (self.taken, self.link) = (self.taken.next(), None);
        self.taken
    }

    fn note_damage(&mut self, number: u32) {
        if self.damaged.last() != Some(&number) {
            self.damaged.push(number);
        }
    }

    fn finish(mut self, last: u32, ends_cleanly: bool, durable: Seq, room: u32) -> RepairPlan {
        // Never reuse a number. The mark would then declare a record durable that it never saw.
        self.taken = self.taken.max(durable);
        let successor = self.begin(last + 1, 1, room, None);
        let indexed = self.indexed.map(|seen| seen.place.seq.0).unwrap_or_default();
        let gaps = self.gaps.iter().map(|&(Seq(after), Seq(before))| {
            // If no number is missing, a record was replaced, and the index cannot say by what.
            Gap { after, before, blind: before > indexed + 1 || before == after + 1 }
        });
        let at_the_end = Gap { after: self.last_intact.0, before: self.taken.0, blind: true };
        let gaps = gaps.chain((!ends_cleanly || self.indexed.is_none()).then_some(at_the_end));
        RepairPlan {
            gaps: gaps.collect(),
            damaged: self.damaged,
            replacements: self.replacements,
            successor: (successor, self.taken),
        }
    }
}

/// The number of a file's first record, if it holds nothing else.
fn header_alone(bytes: &[u8]) -> Option<Seq> {
    let Some((0, line)) = record::intact_lines(bytes).next() else { return None };
    let head: Head = serde_json::from_slice(line).ok()?;
    bytes[line.len()..].iter().all(|&byte| byte == 0).then_some(head.seq)
}
