//! The decisions about the requests of a running attempt: which key each gets, and what they prove.

use std::collections::{BTreeMap, BTreeSet};

use super::log::{HttpEvent, HttpLog, Request, SendEnd, Sending, is_turned_away_unread};
use super::request::{HttpReply, Write};
use crate::model::{Moment, Tag};
use crate::wait::millis;

/// Under which request a write goes out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    /// With a new key.
    New,
    /// With the key of this request, which it repeats.
    Same(u32),
    /// With the key of this request, from which it may differ. The provider will tell.
    Changed(u32),
    /// It may be another's, so it is recorded and left as it is.
    Unattributed,
}

/// Why a write must not go out. Each names the request that it could duplicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hazard {
    KeyExpired(u32),
    /// It is new, and may be this request in another form.
    MayBeRewording(u32),
    /// It was refused, and this request may have been made in its place.
    MayBeReplaced(u32),
}

/// How an attempt is said to have ended. After an `Error`, it may have applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Report {
    Result,
    NotApplied,
    Error,
}

/// What the tool has seen of its requests, in the running attempt.
#[derive(Clone, Copy, Debug, Default)]
struct Seen {
    has_written: bool,
    /// A write got an answer that a tool can take for success.
    has_succeeded: bool,
    /// A request, even one that reads, got anything other than a success.
    has_failed: bool,
    /// A write was kept back that the tool has never made before.
    has_lost_a_write: bool,
}

/// What the running attempt has done with a request. It is not stored.
#[derive(Clone, Copy, Debug)]
struct Use {
    brought: Option<Tag>,
    content: Option<Tag>,
    /// Set while a redirect is still to be followed with this method and body.
    redirected: Option<Tag>,
    /// Whether the tool got a success or a redirect, whole.
    is_answered: bool,
}

/// One send, from its choice to its end.
#[derive(Clone, Debug)]
pub(crate) struct Ticket {
    pub(crate) write: Write,
    request: u32,
    /// The number of the key to put into it.
    pub(crate) key: Option<u32>,
    is_covered: bool,
    pub(crate) is_attributed: bool,
}

/// The requests of a running attempt, together with those of the attempts before it.
#[derive(Debug)]
pub(crate) struct HttpAttempt {
    pub(crate) log: HttpLog,
    /// The requests with a lower number come from earlier attempts.
    first_request: u32,
    uses: BTreeMap<u32, Use>,
    seen: Seen,
    /// The requests for whose sake a write was kept back.
    in_the_way: BTreeSet<u32>,
    /// Whether the tool has declared that a repeat does no harm.
    is_idempotent: bool,
}

impl HttpAttempt {
    pub(crate) fn new(log: HttpLog, is_idempotent: bool) -> Self {
        let (first_request, uses, seen) = (log.next_request, BTreeMap::new(), Seen::default());
        Self { log, first_request, uses, seen, in_the_way: BTreeSet::new(), is_idempotent }
    }

    /// The error says why the write must not go out, as a clause.
    pub(crate) fn choose(&mut self, write: &Write, now: Moment) -> Result<Choice, String> {
        let choice = self.resend(write).map_or_else(|| self.match_earlier(write, now), Ok);
        let hazard = match choice {
            Ok(Choice::Same(number) | Choice::Changed(number))
                if !self.may_reuse(self.log.get(number), now) =>
            {
                Hazard::KeyExpired(number)
            }
            Ok(choice) => return Ok(choice),
            Err(hazard) => hazard,
        };
        (self.seen.has_written, self.seen.has_failed) = (true, true);
        self.seen.has_lost_a_write |= !matches!(hazard, Hazard::MayBeReplaced(_));
        let (number, why) = match hazard {
            Hazard::KeyExpired(it) => (it, "the provider may have forgotten the key of that one"),
            Hazard::MayBeRewording(it) => (it, "this one differs, and could do the same again"),
            Hazard::MayBeReplaced(it) => (it, "that one may have been made in place of this one"),
        };
        self.in_the_way.insert(number);
        Err(format!("earlier, {}, and {why}", self.log.get(number).describe()))
    }

    fn may_reuse(&self, request: &Request, now: Moment) -> bool {
        self.is_idempotent || !request.may_have_applied() || request.is_covered(now)
    }

    /// Finds the request of this attempt that `write` sends again. Two identical writes are two
    /// requests, unless they came with one key or the first has failed.
    fn resend(&self, write: &Write) -> Option<Choice> {
        write.window?;
        let compares = write.profile.rules().compares_requests;
        self.uses.iter().rev().find_map(|(&number, used)| {
            let request = self.log.get(number);
            if used.redirected == Some(write.payload) && request.first.window_ms.is_some() {
                return Some(Choice::Same(number));
            }
            let (result, status) = request.last;
            let is_worth_resending =
                !request.is_spent() || result == SendEnd::NotSent || is_turned_away_unread(status);
            let has_failed = request.in_flight == 0 && !used.is_answered && is_worth_resending;
            let has_same_key = write.brought.is_some() && write.brought == used.brought;
            if write.content.is_some() && write.content == used.content {
                return (has_same_key || has_failed).then_some(Choice::Same(number));
            }
            let may_be_same =
                has_same_key || (write.content.or(used.content).is_none() && compares);
            (may_be_same && has_failed && request.first.target == Some(write.target))
                .then_some(Choice::Changed(number))
        })
    }

    /// Finds the request of an earlier attempt that `write` repeats, whatever their order.
    fn match_earlier(&self, write: &Write, now: Moment) -> Result<Choice, Hazard> {
        let earlier = self.log.requests.iter().take_while(|it| it.number() < self.first_request);
        let twins = earlier
            .clone()
            .filter(|it| write.content.is_some() && it.first.content == write.content);
        let (used, unused): (Vec<_>, Vec<_>) =
            twins.partition(|it| self.uses.contains_key(&it.number()));
        let is_keyed = |request: &&&Request| request.first.window_ms.is_some();
        if let Some(twin) = unused.iter().filter(is_keyed).find(|it| it.may_have_applied()) {
            return Ok(Choice::Same(twin.number()));
        }
        // Its key has gone to a write that turned out to be another request.
        if let Some(twin) = used.iter().find(|it| self.uses[&it.number()].content != write.content)
        {
            return Err(Hazard::MayBeRewording(twin.number()));
        }

        let open: Vec<_> = earlier.filter(|request| self.is_unaccounted_for(request)).collect();
        if let Some(refused) = unused.iter().rfind(|request| !request.may_have_applied()) {
            let reaction = open.iter().find(|other| refused.may_have_led_to(other));
            let reusable = unused.iter().filter(is_keyed).find(|request| !request.is_spent());
            return match reaction {
                // The provider will replay its refusal, which leads the tool the same way again.
                Some(_) if !self.is_idempotent && refused.has_stored_refusal(now) => {
                    Ok(Choice::Same(refused.number()))
                }
                Some(other) if !self.is_idempotent => Err(Hazard::MayBeReplaced(other.number())),
                _ => Ok(reusable.map_or(Choice::New, |request| Choice::Same(request.number()))),
            };
        }
        let is_alike = |request: &&&Request| request.first.target == Some(write.target);
        match (open.iter().find(is_alike), &open[..]) {
            // With two, a swap of their keys could let one of them apply twice.
            (Some(only), [_])
                if write.profile.rules().compares_requests
                    && (!only.was_accepted()
                        || only.is_changed
                        || only.first.content.is_none()) =>
            {
                Ok(Choice::Changed(only.number()))
            }
            (Some(alike), _) => Err(Hazard::MayBeRewording(alike.number())),
            (None, [first, ..]) if !self.is_idempotent => {
                Err(Hazard::MayBeRewording(first.number()))
            }
            (None, _) => Ok(Choice::New),
        }
    }

    /// Whether an earlier attempt's request may have applied, and this attempt does not know of it.
    fn is_unaccounted_for(&self, request: &Request) -> bool {
        let is_known = self
            .uses
            .get(&request.number())
            .is_some_and(|used| used.is_answered || (request.in_flight > 0 && !request.is_changed));
        request.may_have_applied() && request.first.window_ms.is_some() && !is_known
    }

    /// Starts a send. The event must be durable before the request leaves.
    pub(crate) fn begin(
        &mut self,
        write: Write,
        choice: Choice,
        now: Moment,
    ) -> (Ticket, HttpEvent) {
        let is_attributed = choice != Choice::Unattributed;
        let window = write.window.filter(|_| is_attributed);
        let (request, key) = match choice {
            Choice::Same(number) | Choice::Changed(number) => {
                (number, self.log.get(number).first.key)
            }
            Choice::New | Choice::Unattributed => {
                let needs_key = window.is_some() && !write.has_own_key;
                (self.log.next_request, needs_key.then_some(self.log.next_key))
            }
        };
        let event = HttpEvent::Sending(Sending {
            request,
            method: write.method.clone(),
            host: write.host.clone(),
            target: is_attributed.then_some(write.target),
            content: write.content.filter(|_| is_attributed),
            key,
            window_ms: window.map(millis),
            changed: matches!(choice, Choice::Changed(_)),
            unattributed: !is_attributed,
        });
        self.log.apply(&event, now);
        if is_attributed {
            let Write { brought, content, .. } = write;
            self.uses
                .insert(request, Use { brought, content, redirected: None, is_answered: false });
            self.seen.has_written = true;
        }
        let is_covered = self.log.get(request).is_covered(now);
        (Ticket { write, request, key, is_covered, is_attributed }, event)
    }

    /// Ends a send. `earlier` are the replies to the client's own, unseen sends of the same request.
    pub(crate) fn end(
        &mut self,
        ticket: &Ticket,
        earlier: &[HttpReply],
        reply: &HttpReply,
        now: Moment,
    ) -> HttpEvent {
        let read = |reply| ticket.write.read(reply, ticket.is_covered);
        // After a redirect, a refusal comes from elsewhere and says nothing of the first send.
        let progress =
            earlier.iter().find(|it| matches!(read(it), SendEnd::Accepted | SendEnd::Redirected));
        let decisive = progress.filter(|_| read(reply) != SendEnd::Accepted).unwrap_or(reply);
        let (result, status) = (read(decisive), decisive.status());
        let after_doubt = earlier.iter().any(|reply| !read(reply).did_nothing());
        let event = HttpEvent::Ended { request: ticket.request, result, status, after_doubt };
        self.log.apply(&event, now);

        let is_answered = matches!(reply.status(), Some(200..400));
        self.seen.has_failed |= !is_answered;
        if let Some(used) = self.uses.get_mut(&ticket.request).filter(|_| ticket.is_attributed) {
            // Tools take "it is gone already" and "it exists already" for success.
            let was_needless = match reply.status() {
                Some(404 | 410) => ticket.write.method == "DELETE",
                Some(409) => ticket.write.window.is_none(),
                _ => false,
            };
            self.seen.has_succeeded |= is_answered || was_needless;
            used.is_answered = is_answered;
            used.redirected =
                matches!(reply.status(), Some(307 | 308)).then_some(ticket.write.payload);
        }
        event
    }

    /// The body of the answer was cut off, so the tool may send the request again.
    pub(crate) fn lose_answer(&mut self, ticket: Option<&Ticket>) {
        self.seen.has_failed = true;
        if let Some(used) = ticket.and_then(|ticket| self.uses.get_mut(&ticket.request)) {
            used.is_answered = false;
        }
    }

    pub(crate) fn end_read(&mut self, reply: &HttpReply) {
        self.seen.has_failed |= !matches!(reply.status(), Some(200..400));
    }

    /// Whether a write without a key has applied, so that further ones change no decision.
    pub(crate) fn is_beyond_proof(&self) -> bool {
        self.log
            .requests
            .iter()
            .any(|it| it.first.unattributed && it.was_accepted() && it.in_flight == 0)
    }

    /// Whether the tool no longer makes a request that is in doubt. Another attempt would do no harm,
    /// but would get no further.
    pub(crate) fn is_stuck(&self) -> bool {
        let was_rejected = |request: &Request| {
            let (result, status) = request.last;
            request.is_changed && result == SendEnd::Refused && !is_turned_away_unread(status)
        };
        self.in_the_way.iter().any(|number| !self.uses.contains_key(number))
            || self.log.in_doubt().any(was_rejected)
    }

    /// The report that stands, once the tool's own has been checked against the record.
    pub(crate) fn check(&self, report: Report) -> Report {
        let is_waiting = self.log.requests.iter().any(|request| request.in_flight > 0);
        let seen = Seen { has_failed: self.seen.has_failed || is_waiting, ..self.seen };
        judge(report, seen, self.log.in_doubt().next().is_some())
    }
}

/// What an attempt came to, by the tool's report and by the record.
fn judge(report: Report, seen: Seen, may_have_applied: bool) -> Report {
    match report {
        // A result of an attempt whose writes all failed is an error that the tool swallowed.
        Report::Result if !seen.has_written || (seen.has_succeeded && !seen.has_lost_a_write) => {
            Report::Result
        }
        // Only the tool can read a refusal in the body of a 200. But the exception that it gets for
        // a failed request says nothing about the sends before it.
        Report::NotApplied if !seen.has_failed => Report::NotApplied,
        _ if may_have_applied => Report::Error,
        _ => Report::NotApplied,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::http::{HttpProfile, HttpRequest, Profiles};

    #[test]
    fn over_every_input_only_proof_or_the_tools_own_reading_settles() {
        for report in [Report::Result, Report::NotApplied, Report::Error] {
            for bits in 0..32 {
                let [has_written, has_succeeded, has_failed, has_lost_a_write, may_have_applied] =
                    std::array::from_fn(|index| bits >> index & 1 == 1);
                let seen = Seen { has_written, has_succeeded, has_failed, has_lost_a_write };
                let is_own_reading = report == Report::NotApplied && !has_failed;
                match judge(report, seen, may_have_applied) {
                    Report::Result => {
                        assert!(report == Report::Result && (!has_written || has_succeeded))
                    }
                    Report::NotApplied => assert!(!may_have_applied || is_own_reading),
                    Report::Error => assert!(may_have_applied && !is_own_reading),
                }
            }
        }
    }

    /// What the network and the provider do with one send.
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Fate {
        Answered,
        NotSent,
        RequestLost,
        ReplyLost,
        RateLimited,
        Declined,
        DeclineLost,
        Killed,
    }
    use Fate::*;
    const FATES: [Fate; 8] =
        [Answered, NotSent, RequestLost, ReplyLost, RateLimited, Declined, DeclineLost, Killed];

    /// A provider that keeps the first body and answer under each key, and the journal's record.
    #[derive(Clone, Default)]
    struct World {
        log: HttpLog,
        stored: BTreeMap<u32, (String, u16)>,
        effects: Vec<char>,
        story: Vec<[Fate; 2]>,
    }

    impl World {
        fn send(&mut self, key: u32, body: &str, fate: Fate, compares: bool) -> HttpReply {
            let status = match (fate, self.stored.get(&key)) {
                (NotSent, _) => return HttpReply::NotSent,
                (RequestLost, _) => return HttpReply::Lost,
                (RateLimited, _) => 429,
                (_, Some((first, _))) if first != body && compares => 400,
                (_, Some((_, status))) => *status,
                (_, None) => {
                    let status = if matches!(fate, Declined | DeclineLost) { 402 } else { 200 };
                    self.effects.extend(body.chars().next().filter(|_| status == 200));
                    self.stored.insert(key, (body.to_owned(), status));
                    status
                }
            };
            match fate {
                ReplyLost | DeclineLost | Killed => HttpReply::Lost,
                _ => HttpReply::Answered(status, Vec::new()),
            }
        }

        /// Runs a tool that has two writes. Returns whether it succeeded.
        fn attempt(&mut self, bodies: [&str; 2], fates: [Fate; 2], tool: &Tool) -> bool {
            let now = jiff::Timestamp::UNIX_EPOCH.into();
            self.story.push(fates);
            assert!(self.log.is_covered(now), "{:?}", self.story);
            self.log.begin_attempt(true);
            let (mut attempt, mut successes) =
                (HttpAttempt::new(std::mem::take(&mut self.log), false), 0);
            for (body, fate) in bodies.into_iter().zip(fates) {
                let write = tool.writes[body].clone();
                let mut reply = HttpReply::NotSent;
                if let Ok(choice) = attempt.choose(&write, now) {
                    let (ticket, _) = attempt.begin(write, choice, now);
                    reply = self.send(ticket.key.unwrap(), body, fate, tool.compares);
                    if fate == Killed {
                        self.log = attempt.log;
                        return false;
                    }
                    attempt.end(&ticket, &[], &reply, now);
                }
                let is_success = reply.status() == Some(200);
                successes += usize::from(is_success);
                let goes_on = match tool.shape {
                    Shape::Sequence => is_success,
                    Shape::Batch => true,
                    Shape::Fallback => !is_success && !matches!(reply, HttpReply::Lost),
                };
                if !goes_on {
                    break;
                }
            }
            let has_failed = attempt.check(Report::Error) == Report::NotApplied;
            self.log = attempt.log;
            if has_failed {
                assert!(self.effects.is_empty(), "{:?}", self.story);
                self.log.note_failed();
            }
            successes == if tool.shape == Shape::Fallback { 1 } else { 2 }
        }
    }

    /// When a tool makes its second write.
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Shape {
        /// After the first has succeeded.
        Sequence,
        /// Always.
        Batch,
        /// In place of the first, if that was turned away.
        Fallback,
    }

    struct Tool {
        writes: BTreeMap<&'static str, Write>,
        compares: bool,
        shape: Shape,
    }

    /// The bodies of three attempts. A body's letter is what it does, and its digit a timestamp.
    type Run = [[&'static str; 2]; 3];
    const RUNS: [Run; 5] = [
        [["A", "B"], ["A", "B"], ["A", "B"]],
        [["A", "A"], ["A", "A"], ["A", "A"]],
        [["A", "B"], ["B", "A"], ["A", "B"]],
        [["A1", "B1"], ["A2", "B2"], ["A3", "B3"]],
        [["A1", "B1"], ["B2", "A2"], ["A3", "B3"]],
    ];

    fn try_every_fate(run: Run, compares: bool, shape: Shape) {
        let url = "https://bank.example";
        let profile =
            serde_json::json!({"like": "stripe", "urls": [url], "compares_requests": compares});
        let profiles = Profiles::new(HttpProfile::from_json(&profile.to_string()));
        let write = |body: &'static str| {
            let request =
                HttpRequest { method: "POST", url, headers: &[], body: Some(body.as_bytes()) };
            (body, Write::of(&request, &profiles, "").unwrap())
        };
        let tool = Tool { writes: run.concat().into_iter().map(write).collect(), compares, shape };
        let pairs = FATES.map(|first| FATES.map(|second| [first, second])).concat();
        let matters = |[first, second]: &&[Fate; 2]| *first != Killed || *second == Answered;

        for first in pairs.iter().filter(matters) {
            let mut after_first = World::default();
            let was_done = after_first.attempt(run[0], *first, &tool);
            for second in pairs.iter().filter(matters) {
                let mut world = after_first.clone();
                // An attempt may only learn of a stored decline, so the last one has three tries.
                let is_done = was_done
                    || world.attempt(run[1], *second, &tool)
                    || (0..3).any(|_| world.attempt(run[2], [Answered; 2], &tool));
                let World { effects, story, .. } = world;
                let case = (run, compares, shape, story, &effects);
                let most = if shape == Shape::Fallback { 1 } else { 2 };
                let has_twins = effects.len() == 2 && effects[0] == effects[1];
                assert!(
                    effects.len() <= most && (!has_twins || run[0][0] == run[0][1]),
                    "twice: {case:?}"
                );
                assert!(!is_done || effects.len() == most, "skipped: {case:?}");
                assert!(is_done || run[0] != run[1] || shape == Shape::Batch, "stuck: {case:?}");
            }
        }
    }

    #[test]
    fn over_every_fate_of_two_attempts_no_write_applies_twice_or_is_skipped() {
        for shape in [Shape::Sequence, Shape::Batch, Shape::Fallback] {
            for run in RUNS {
                try_every_fate(run, true, shape);
                // Where no body changes, the provider has nothing to compare.
                if run[0] != run[1] {
                    try_every_fate(run, false, shape);
                }
            }
        }
    }
}
