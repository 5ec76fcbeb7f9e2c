//! Shows a question, and asks the person at the terminal.

use std::io::{self, IsTerminal as _};

use crate::{AbortSignal, Answer, Approver, Question};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde_json::Value;

use crate::frontends::cli::globals::{Globals, login_name};
use crate::frontends::cli::text::{eprint_bytes, local_time, plain, plain_lines, quoted};

/// A background job that read the terminal would be stopped, which is a way of hanging.
pub(crate) fn has_a_person(globals: &Globals) -> bool {
    let is_foreground = rustix::termios::tcgetpgrp(io::stdin()) == Ok(rustix::process::getpgrp());
    !globals.json && io::stdin().is_terminal() && io::stderr().is_terminal() && is_foreground
}

pub(crate) fn approver(abort: &AbortSignal) -> Approver {
    let abort = abort.clone();
    Approver::new(move |question| {
        let answer =
            match ask_until(question, "Allow? [y]es, [n]o, or Enter to decide later:", &abort)?
                .as_str()
            {
                word if is_yes(word) => Answer::approve(),
                "n" | "no" => Answer::deny(),
                _ => return None,
            };
        Some(answer.user(login_name()).how("terminal"))
    })
}

pub(crate) fn is_yes(word: &str) -> bool {
    matches!(word, "y" | "yes")
}

pub(crate) fn ask(question: &Question, prompt: &str) -> Option<String> {
    ask_until(question, prompt, &AbortSignal::new())
}

fn ask_until(question: &Question, prompt: &str, abort: &AbortSignal) -> Option<String> {
    // What was typed before the question appeared is no answer to it.
    rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush).ok()?;
    eprint_bytes(
        format!("\"{}\" needs approval\n{}{prompt} ", plain(question.id()), describe(question))
            .as_bytes(),
    );
    let tick = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
    while !poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], Some(&tick))
        .is_ok_and(|ready| ready > 0)
    {
        if abort.is_aborted() {
            return None;
        }
    }
    io::stdin().lines().next()?.ok().map(|line| line.trim().to_lowercase())
}

/// All that an approval would cover. Nothing is cut, since what is cut could be what matters.
pub(crate) fn describe(question: &Question) -> String {
    let call = match question.args()["argv"].as_array().filter(|_| question.tool() == "command") {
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
    // Set off, so that no line of it can pass for one of ours.
    let preview = plain_lines(question.preview());
    facts.chain(preview.lines().map(|line| format!("  | {line}\n"))).collect()
}
