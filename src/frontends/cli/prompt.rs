//! Shows a question, and asks the person at the terminal.

use std::io::{self, BufRead as _, IsTerminal as _};
use std::time::Duration;

use serde_json::Value;

use super::always_allow::{Offer, PolicySetup};
use super::output::{eprint_bytes, eprint_line, local_time, plain, plain_lines, quoted};
use crate::effects::command::plain_argv;
use crate::sys::{self, Stream as _};
use crate::{AbortSignal, Answer, Approver, Question};

/// Whether a person can be asked. A background job cannot ask, because reading would stop it.
pub(crate) fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal() && sys::is_foreground_job()
}

/// The name to record for the user. It proves nothing, since anyone can set these variables.
pub(crate) fn login_name() -> String {
    let named = |variable| std::env::var(variable).ok().filter(|name| !name.is_empty());
    let name = ["SUDO_USER", "USER", "LOGNAME", "USERNAME"].into_iter().find_map(named);
    name.unwrap_or_else(|| format!("uid {}", sys::user_id()))
}

pub(crate) fn approver(setup: PolicySetup, abort: &AbortSignal) -> Approver {
    let abort = abort.clone();
    Approver::new(move |question| {
        let offer = setup.offer(question);
        let prompt = match &offer {
            Some(offer) => format!(
                "{}Allow? [y]es, [a]lways, [n]o, or Enter to decide later:",
                describe_offer(offer)
            ),
            None => "Allow? [y]es, [n]o, or Enter to decide later:".to_owned(),
        };
        let answer = match (ask_until(question, &prompt, &abort)?.as_str(), offer) {
            (word, _) if is_yes(word) => Answer::approve(),
            ("a" | "always", Some(offer)) => {
                let file = plain(&offer.file.to_string_lossy());
                match offer.accept() {
                    Ok(()) => eprint_line(format_args!("journal: added to {file}")),
                    Err(error) => eprint_line(format_args!(
                        "journal: allowed only this once: cannot write {file}: {error}"
                    )),
                }
                Answer::approve()
            }
            ("a" | "always", None) => {
                eprint_line(format_args!(
                    "journal: no rule would allow just this call, so it waits"
                ));
                return None;
            }
            ("n" | "no", _) => Answer::deny(),
            _ => return None,
        };
        Some(answer.user(login_name()).how("terminal"))
    })
}

fn describe_offer(offer: &Offer) -> String {
    let lines = offer.text.trim().lines().map(|line| format!("  + {}\n", plain(line)));
    let file = plain(&offer.file.to_string_lossy());
    let mut text = format!("\"Always\" adds this to {file}:\n{}", lines.collect::<String>());
    if offer.text.contains("\ncommand = ") {
        text.push_str("A rule for a command holds in every folder of the root.\n");
    }
    if !offer.file.exists() {
        text.push_str("That file is new. With it, other calls here need approval too.\n");
    }
    text
}

pub(crate) fn is_yes(word: &str) -> bool {
    matches!(word, "y" | "yes")
}

pub(crate) fn ask(question: &Question, prompt: &str) -> Option<String> {
    ask_until(question, prompt, &AbortSignal::new())
}

fn ask_until(question: &Question, prompt: &str, abort: &AbortSignal) -> Option<String> {
    let (id, description) = (plain(question.id()), describe(question));
    read_answer(&format!("\"{id}\" needs approval\n{description}{prompt}"), abort)
}

/// Shows `prompt`, and returns the answer in lower case.
pub(crate) fn read_answer(prompt: &str, abort: &AbortSignal) -> Option<String> {
    // What was typed before the question appeared is no answer to it.
    sys::discard_typed_input().ok()?;
    eprint_bytes(format!("{prompt} ").as_bytes());
    while !io::stdin().wait_until_readable(Duration::from_millis(50)) {
        if abort.is_aborted() {
            return None;
        }
    }
    io::stdin().lines().next()?.ok().map(|line| line.trim().to_lowercase())
}

/// Like [`read_answer`], for when standard input may be taken. `None` if nobody would see the prompt.
pub(crate) fn ask_at_terminal(prompt: &str) -> Option<String> {
    let terminal = io::stderr().is_terminal().then(sys::foreground_terminal)??;
    eprint_bytes(format!("{prompt} ").as_bytes());
    let line = io::BufReader::new(terminal).lines().next().and_then(Result::ok);
    Some(line.unwrap_or_default().trim().to_lowercase())
}

/// Describes all that an approval would cover. Nothing is shortened, since any part could matter.
pub(crate) fn describe(question: &Question) -> String {
    let call = match plain_argv(question.tool(), question.args()) {
        Some(argv) => {
            argv.iter().filter_map(Value::as_str).map(quoted).collect::<Vec<_>>().join(" ")
        }
        None => format!("{} {}", question.tool(), question.args()),
    };
    let expires = local_time(question.expires_at(), "%F %T %Z");
    let facts = [("call", &*call)]
        .into_iter()
        .chain(question.user().map(|user| ("for", user)))
        .chain(question.agent().map(|agent| ("by", agent)))
        .chain(question.root().map(|root| ("in", root)))
        .chain(question.paths().iter().map(|path| ("path", &**path)))
        .chain(question.destinations().iter().map(|to| ("to", &**to)))
        .chain(question.conditions().iter().map(|condition| ("also", &**condition)))
        .chain([("why", question.reason()), ("token", question.token()), ("expires", &expires)]);
    let facts = facts.map(|(name, text)| format!("  {name:<8} {}\n", plain(text)));
    // Each line of the preview gets a prefix, so that it cannot be mistaken for one of ours.
    let preview = plain_lines(question.preview());
    facts.chain(preview.lines().map(|line| format!("  | {line}\n"))).collect()
}
