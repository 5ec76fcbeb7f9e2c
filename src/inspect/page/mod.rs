//! Renders operations as one self-contained web page.
//!
//! Stored text enters the page only as JSON in an inert element, and the script inserts it only as
//! text. The page's Content Security Policy forbids all requests and all other scripts.

use jiff::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use super::masking::Pseudonyms;
use super::{History, Inspector, Query, TimelineEvent};
use crate::effects::command::plain_argv;
use crate::error::{Error, Result};
use crate::model::visible::visible_value;
use crate::model::{Entry, holds_mask, shortened};

const MAX_OPERATIONS: usize = 50_000;
const MAX_CALL_CHARS: usize = 100;
const MAX_JSON_CHARS: usize = 2_000;
const MAX_DIFF_CHARS: usize = 20_000;

/// A long timeline keeps this many events at its start, and as many at its end.
const EVENTS_AT_EACH_END: usize = 25;

/// A web page that shows operations. See [`Inspector::page`].
#[derive(Clone, Debug)]
pub struct Page {
    html: String,
    operations: usize,
    damage: Option<Error>,
}

impl Inspector {
    /// Renders the matching operations as a web page that needs no other file and no network. It
    /// has a chart, filters, and each operation's timeline and diff. Long values are shortened.
    ///
    /// The page is meant to be shared, so it holds no hash from which a secret could be guessed.
    ///
    /// ```
    /// use action_journal::{Inspector, Journal, Operation, Query};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open(dir.path().join("journal"))?;
    /// let outcome = journal.run(Operation::new("mail:17", "send_mail", "hello")?, |_| Ok(()))?;
    /// assert_eq!(outcome.name(), "done");
    ///
    /// let page = Inspector::open(journal.path())?.page(&Query::new())?;
    /// assert_eq!(page.operations(), 1);
    /// std::fs::write(dir.path().join("incident.html"), page.html())?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) if more than 50,000 operations
    /// match. Damage is not an error: see [`Page::damage`].
    pub fn page(&self, query: &Query) -> Result<Page> {
        let selection = self.select(query, |_| {});
        let count = selection.operations();
        if count > MAX_OPERATIONS {
            let message =
                format!("{count} operations match, and a page holds at most {MAX_OPERATIONS}");
            return Err(Error::invalid(message, "choose fewer, by time or by session"));
        }
        let damaged_log = selection.errors.first().cloned();
        let (mut operations, mut damage) = (Vec::new(), damaged_log.clone());
        let mut note = |error: Error| _ = damage.get_or_insert(error);
        let mut pseudonyms = Pseudonyms::of(&*self.store);
        for entries in self.list::<Vec<Entry>>(selection) {
            let Ok(entries) = entries.map_err(&mut note) else { continue };
            let summary = self.summarize(&entries).filter(|it| query.matches_status(it));
            let Some(summary) = summary else { continue };
            let history = self.history_of(summary, &entries, damaged_log.clone());
            history.damage().cloned().map(&mut note);
            let diff = self.diff_of(&entries).map_err(&mut note).unwrap_or_default();
            for entry in &entries {
                pseudonyms.collect(entry);
                if holds_mask(&diff) {
                    pseudonyms.collect_all_digests(entry);
                }
            }
            operations.push(operation(&history, &diff, &pseudonyms).to_string());
        }

        let about = json!({
            "at": Timestamp::now().as_millisecond(),
            "damage": damage.as_ref().map(|error| pseudonyms.replace_in_text(&error.to_string())),
        });
        // In JSON, `<` occurs only inside strings. Escaping it means that no data can close the
        // element.
        let data = format!(r#"{{"about":{about},"operations":[{}]}}"#, operations.join(",\n"));
        let html = format!(
            include_str!("page.html"),
            nonce = Uuid::now_v7().simple(),
            style = include_str!("page.css"),
            data = data.replace('<', "\\u003c"),
            script = [include_str!("chart.js"), include_str!("page.js")].join("\n"),
        );
        Ok(Page { html, operations: operations.len(), damage })
    }
}

fn operation(history: &History, diff: &str, pseudonyms: &Pseudonyms<'_>) -> Value {
    let summary = history.summary();
    // Hashes are replaced before text is cut, since a hash that is cut short would be missed.
    let cut = |text: &str, most| shortened(&pseudonyms.replace_in_text(text), most);
    // As text, since a browser would round large integers.
    let pretty = |value: &Value| {
        let mut value = Some(value.clone()).filter(|value| !value.is_null())?;
        pseudonyms.replace_within(&mut value);
        Some(shortened(&format!("{value:#}"), MAX_JSON_CHARS))
    };
    // Once the arguments are gone, nothing shows that they held no secret.
    let has_args = history.events().iter().any(|event| event.name() == "intent");
    let key = history.idempotency_key().filter(|key| has_args && !pseudonyms.replaces(key));
    let all = history.events();
    let omitted = all.len().saturating_sub(2 * EVENTS_AT_EACH_END);
    let events =
        all.iter().take(EVENTS_AT_EACH_END).chain(all.iter().skip(EVENTS_AT_EACH_END + omitted));
    let events = events.map(|event| {
        json!([event.at.as_millisecond(), event.name(), event.description(), event.context])
    });
    let is_note = |event: &&TimelineEvent| ["replayed", "conflict", "late"].contains(&event.name());
    let end =
        all.iter().rfind(|event| !is_note(event)).map_or(summary.updated_at, |event| event.at);
    let question = history.question().map(|question| question.preview()).unwrap_or_default();
    let mut shown = json!({
        "id": pseudonyms.replace_in_text(summary.id()),
        "tool": summary.tool(),
        "call": cut(&call(history), MAX_CALL_CHARS),
        "state": summary.state(),
        "status": summary.status(),
        "attempts": summary.attempts(),
        "replays": summary.replays(),
        "conflicts": summary.conflicts(),
        "session": summary.session(),
        "agent": summary.agent(),
        "start": summary.created_at.as_millisecond(),
        "end": end.as_millisecond(),
        "fingerprint": summary.fingerprint.as_ref().map(|it| pseudonyms.of_fingerprint(it)),
        "key": key,
        "diagnosis": history.diagnosis(),
        "folder": history.scope().get("root").or(history.scope().get("cwd")),
        "args": pretty(history.args()),
        "result": pretty(history.result()),
        "diff": cut(if diff.is_empty() { question } else { diff }, MAX_DIFF_CHARS),
        "events": events.collect::<Value>(),
        "omitted": omitted,
    });
    pseudonyms.replace_within(&mut shown);
    visible_value(shown)
}

/// A short label for the operation's row.
fn call(history: &History) -> String {
    let (tool, args) = (history.summary().tool(), history.args());
    match (plain_argv(tool, args), args["path"].as_str()) {
        (Some(argv), _) => argv.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" "),
        (None, Some(path)) => format!("{tool} {path}"),
        (None, None) if args.is_null() => tool.to_owned(),
        (None, None) => format!("{tool} {args}"),
    }
}

impl Page {
    /// The whole document.
    pub fn html(&self) -> &str {
        &self.html
    }

    /// How many operations it shows.
    pub fn operations(&self) -> usize {
        self.operations
    }

    /// Set if the journal is damaged. The page then says so, and shows what could still be read.
    pub fn damage(&self) -> Option<&Error> {
        self.damage.as_ref()
    }
}
