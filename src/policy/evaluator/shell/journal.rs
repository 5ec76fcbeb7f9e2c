//! The command line of `journal` itself.

use super::wrappers::has;
use super::{Script, Word};

/// The options that take a value: the global ones, and those of the subcommands that a tool may run.
const VALUED: &str = "--journal --root --policy --mode --session --agent --user \
                      --id --timeout --wait --failed-on --done-if --retry-if --settle \
                      --state --tool --since --until --grep --path --html --head --name";

/// Which of the words of a `journal` command is its subcommand.
pub(in crate::policy) fn journal_subcommand(words: &[Word]) -> Option<usize> {
    next_operand(words, 1)
}

fn next_operand(words: &[Word], mut at: usize) -> Option<usize> {
    while words.get(at)?.text.starts_with('-') {
        at += if has(VALUED, &words[at].text) { 2 } else { 1 };
    }
    Some(at)
}

impl Script {
    /// Reads the commands that `journal` is to run.
    pub(super) fn journal(&mut self, words: &[Word]) {
        let Some(at) = journal_subcommand(words) else { return };
        let operand = next_operand(words, at + 1).unwrap_or(words.len());
        let (own, rest) = words.split_at(operand);
        match words[at].text.as_str() {
            "run" | "mcp" => {
                if !own.iter().all(Word::is_known) {
                    self.opaque(Word::show(words), "an expansion may hold the command");
                }
                for (n, word) in own.iter().enumerate() {
                    match word.text.split_once('=') {
                        Some(("--done-if" | "--retry-if", line)) => self.line(line),
                        None if has("--done-if --retry-if", &word.text) => {
                            self.evaluate(own.get(n + 1..n + 2).unwrap_or_default());
                        }
                        _ => {}
                    }
                }
                self.inner(rest);
            }
            "call" if rest.first().is_some_and(|it| it.text == "command" || !it.is_known()) => {
                self.opaque(Word::show(words), "its command is in JSON");
            }
            _ => {}
        }
    }
}
