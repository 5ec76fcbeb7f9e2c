//! Names the calls that bring no name, by their content.
//!
//! Identical calls form a series, `STEM:1`, `STEM:2` and so on, without gaps. So every proxy, before
//! or after a restart, finds the same latest one, and two that start the next at once start the same.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::error::Result;
use crate::journal::Journal;
use crate::operation::{Digest, Fingerprint, OperationId, Standing, State};
use crate::store::{Detail, standing_of};

pub(super) struct Series<'a> {
    journal: &'a Journal,
    stem: String,
}

/// An ID, and the scope to call it with.
pub(super) type Named = (OperationId, Value);

struct Member {
    standing: Standing,
    changed_at: Timestamp,
}

impl<'a> Series<'a> {
    pub(super) fn new(
        journal: &'a Journal,
        server: &str,
        tool: &str,
        args: &Value,
    ) -> Result<Self> {
        let content = Fingerprint::new(tool, args, &Value::Null);
        let hash = content.idempotency_key(&OperationId::new(server)?);
        Ok(Self { journal, stem: format!("{}:{hash:.24}", prefix(server, tool)) })
    }

    /// For a tool that must not run twice. `repeat` is the model's label for a deliberate repeat.
    pub(super) fn once(&self, window: Duration, repeat: Option<&Value>) -> Result<Named> {
        let scope = repeat.map_or(Value::Null, |label| {
            let label = label.as_str().map_or_else(|| label.to_string(), |it| it.trim().to_owned());
            json!({ "repeat": format!("{:.12}", Digest::of(label.as_bytes())) })
        });
        let (last, latest) = self.latest()?;
        let next = match latest {
            Some(Member { standing, .. }) if standing.is_open() => {
                return Ok((self.id(last)?, standing.intent.scope));
            }
            Some(Member { standing, .. }) if standing.state() != State::Done => last,
            Some(_) | None => last + 1,
        };
        for number in (1..next).rev() {
            let Some(Member { standing, changed_at }) = self.member(number)? else { break };
            // If the clock has gone back, its age is anyone's guess.
            let age = Duration::try_from(Timestamp::now().duration_since(changed_at));
            if age.is_ok_and(|age| age >= window) {
                break;
            }
            if repeat.is_none() || standing.intent.scope == scope {
                return Ok((self.id(number)?, standing.intent.scope));
            }
        }
        Ok((self.id(next)?, scope))
    }

    /// For a tool that is always forwarded. It takes up the latest call only to carry on from a
    /// question, a failure, or a doubt that it may repeat without anyone being asked.
    pub(super) fn anew(&self, is_allowed: bool) -> Result<Named> {
        let (last, latest) = self.latest()?;
        let is_taken = latest.is_none_or(|Member { standing, .. }| match standing.state() {
            State::Done | State::Executing => true,
            State::Unknown => {
                standing.doubt().is_none() || !is_allowed || standing.consent.question.is_some()
            }
            State::Intent
            | State::Authorized
            | State::Failed
            | State::Denied
            | State::Invalid
            | State::Cancelled => false,
        });
        Ok((self.id(last + u64::from(is_taken))?, Value::Null))
    }

    /// Doubles, then halves, so that a long series costs few look-ups.
    fn latest(&self) -> Result<(u64, Option<Member>)> {
        let (mut present, mut latest, mut absent) = (0, None, None);
        loop {
            let probe = match absent {
                None => 2 * present + 1,
                Some(absent) if absent > present + 1 => u64::midpoint(present, absent),
                Some(_) => return Ok((present, latest)),
            };
            match self.member(probe)? {
                Some(member) => (present, latest) = (probe, Some(member)),
                None => absent = Some(probe),
            }
        }
    }

    fn member(&self, number: u64) -> Result<Option<Member>> {
        let id = self.id(number)?;
        let (entries, _) = self.journal.store().load(&id, Detail::State)?;
        let found = standing_of(&id, &entries)?.zip(entries.last());
        Ok(found.map(|(standing, last)| Member { standing, changed_at: last.at }))
    }

    fn id(&self, number: u64) -> Result<OperationId> {
        OperationId::new(&format!("{}:{number}", self.stem))
    }
}

/// For a call that no other can be taken for.
pub(super) fn fresh(server: &str, tool: &str) -> Result<Named> {
    let id = format!("{}:{}", prefix(server, tool), uuid::Uuid::now_v7().simple());
    Ok((OperationId::new(&id)?, Value::Null))
}

fn prefix(server: &str, tool: &str) -> String {
    format!("mcp:{server:.50}:{tool:.64}")
}
