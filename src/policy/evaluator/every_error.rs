//! Finds every error in a policy file, by leaving out each wrong entry and reading the rest again.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::layer::{Layer, Parser};
use crate::error::Error;
use crate::policy::Source;

const MAX_ERRORS: usize = 100;

impl Layer {
    /// What is left of the file without its wrong entries, and the errors in the order of their
    /// lines. Such a layer must judge no call.
    pub(crate) fn parse_despite_errors(
        source: Source,
        file: &str,
        text: &str,
    ) -> (Option<Self>, Vec<Error>) {
        let text = text.replace("\r\n", "\n");
        let parser = Parser::new(source, Some(file), &text);
        let (mut table, wrong_syntax) = DeTable::parse_recoverable(&text);
        let with_line = |error| (error, parser.line_of_last_error());
        let mut errors: Vec<_> =
            wrong_syntax.iter().map(|it| with_line(parser.toml_error(it, &text))).collect();
        // One fault of syntax leads to others on its line.
        errors.sort_by_key(|(_, line)| *line);
        errors.dedup_by_key(|(_, line)| *line);
        let broken_lines: Vec<_> = errors.iter().map(|(_, line)| *line).collect();
        let mut layer = None;
        for _ in 0..MAX_ERRORS {
            let (error, line) = match Self::of_table(&parser, &text, table.clone()) {
                Ok(valid) => {
                    layer = Some(valid);
                    break;
                }
                Err(error) => with_line(error),
            };
            let message = error.to_string();
            let lacks_decision = message.contains("missing field `decision`");
            if !broken_lines.contains(&line)
                && (broken_lines.is_empty() || !message.contains("missing field"))
            {
                errors.push((error, line));
            }
            if !leave_out(table.get_mut(), parser.last_error_at.get(), lacks_decision) {
                break;
            }
        }
        errors.sort_by_key(|(_, line)| *line);
        (layer, errors.into_iter().take(MAX_ERRORS).map(|(error, _)| error).collect())
    }
}

/// Removes the innermost entry at the offset `at`. A rule's wrong or missing decision is filled in
/// instead, so that its conditions are still checked.
fn leave_out(table: &mut DeTable<'_>, at: usize, lacks_decision: bool) -> bool {
    let deny = || Spanned::new(0..0, DeValue::String("deny".into()));
    let mut wrong_key = None;
    for (key, value) in table.iter_mut() {
        let is_here =
            key.span().contains(&at) || value.span().contains(&at) || value.span().start == at;
        match value.get_mut() {
            DeValue::Table(inner) => {
                let is_inside = leave_out(inner, at, lacks_decision);
                if is_inside {
                    return true;
                }
            }
            DeValue::Array(items) => {
                let mut wrong_item = None;
                for (n, item) in items.iter_mut().enumerate() {
                    let starts_here = item.span().start == at;
                    if let DeValue::Table(inner) = item.get_mut() {
                        if starts_here && lacks_decision {
                            inner.insert(Spanned::new(0..0, "decision".into()), deny());
                            return true;
                        } else if leave_out(inner, at, lacks_decision) {
                            return true;
                        }
                    }
                    wrong_item = wrong_item.or(starts_here.then_some(n));
                }
                if let Some(wrong) = wrong_item {
                    let kept = items.iter().enumerate().filter(|(n, _)| *n != wrong);
                    *items = kept.map(|(_, item)| item.clone()).collect();
                    return true;
                }
            }
            _ => {}
        }
        if is_here && key.get_ref() == "decision" && !value.span().is_empty() {
            *value = deny();
            return true;
        }
        wrong_key = wrong_key.or(is_here.then(|| key.clone()));
    }
    wrong_key.is_some_and(|key| table.remove(&key).is_some())
}
