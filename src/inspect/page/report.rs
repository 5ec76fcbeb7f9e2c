//! Renders operations as one self-contained web page.
//!
//! Stored text enters the page only as JSON in an inert element, and the script inserts it only as
//! text. The page's Content Security Policy forbids all requests and all other scripts.

use jiff::Timestamp;
use serde_json::{Value, json};
use uuid::Uuid;

use super::assets;
use super::operation::{Limits, Renderer, merged};
use crate::error::{Error, Result};
use crate::inspect::masking::Pseudonyms;
use crate::inspect::{History, Inspector, Query};
use crate::model::visible::visible_value;
use crate::model::{Entry, holds_mask};

const MAX_OPERATIONS: usize = 50_000;
const LIMITS: Limits =
    Limits { call_chars: 100, json_chars: 2_000, diff_chars: 20_000, events_at_each_end: 25 };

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
        let selection = self.select(query);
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
            include_str!("report.html"),
            nonce = Uuid::now_v7().simple(),
            style = assets::style(include_str!("report.css")),
            data = data.replace('<', "\\u003c"),
            script = assets::script(&[include_str!("report.js")]),
        );
        Ok(Page { html, operations: operations.len(), damage })
    }
}

fn operation(history: &History, diff: &str, pseudonyms: &Pseudonyms<'_>) -> Value {
    let renderer = Renderer { limits: LIMITS, pseudonyms: Some(pseudonyms) };
    let summary = history.summary();
    // The page takes operations with the same fingerprint for duplicates.
    let fingerprint = summary.fingerprint.as_ref().filter(|_| !summary.is_harmless_to_repeat);
    let hashes = json!({
        "id": pseudonyms.replace_in_text(summary.id()),
        "fingerprint": fingerprint.map(|it| pseudonyms.of_fingerprint(it)),
    });
    let (row, story) = (renderer.row(history), renderer.story(history, diff));
    let mut shown = merged([json!(row), json!(story), hashes]);
    pseudonyms.replace_within(&mut shown);
    visible_value(shown)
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
