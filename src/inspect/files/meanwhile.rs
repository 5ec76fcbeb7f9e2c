//! The commands that ran between two moments. A command leaves no record of what it changed, so
//! these are the suspects for a change made outside the file tools.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

use jiff::Timestamp;
use serde_json::Value;

use super::RecentCommand;
use crate::inspect::masking::shown;
use crate::model::{Entry, Event, Hidden, OperationId, Payload, State};
use crate::store::Store;

const REMEMBERED: usize = 1000;
const NAMED: usize = 5;

/// How many attempts of commands had ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Moment(u64);

#[derive(Default)]
pub(super) struct Commands {
    /// Those that are not done, with when each began if it is executing.
    proposed: HashMap<OperationId, (Payload, Option<Timestamp>)>,
    /// The latest to end, oldest first.
    ended: VecDeque<(OperationId, Payload, Timestamp)>,
    count: u64,
}

impl Commands {
    pub(super) fn add(&mut self, entry: &Entry) {
        for event in &entry.events {
            match event {
                Event::Intent(intent) if intent.scope["cwd"].is_string() => {
                    self.proposed.insert(entry.op.clone(), (intent.args.clone(), None));
                }
                Event::Intent(_) => drop(self.proposed.remove(&entry.op)),
                _ => {}
            }
        }
        let Some((state, (args, began))) = entry.state.zip(self.proposed.get_mut(&entry.op)) else {
            return;
        };
        if state == State::Executing {
            began.get_or_insert(entry.at);
        } else if let Some(began) = began.take() {
            self.count += 1;
            self.ended.push_back((entry.op.clone(), args.clone(), began));
            self.ended.drain(..self.ended.len().saturating_sub(REMEMBERED));
        }
        if state == State::Done {
            self.proposed.remove(&entry.op);
        }
    }

    pub(super) fn now(&self) -> Moment {
        Moment(self.count)
    }

    /// How many have run since then, and a few of them, oldest first. Those that mention `name`
    /// are chosen first, and then the latest.
    pub(super) fn since(
        &self,
        store: &(dyn Store + 'static),
        Moment(then): Moment,
        name: &str,
    ) -> (u64, Vec<RecentCommand>) {
        let command = |id: &OperationId, args, at, ended| RecentCommand {
            id: id.clone(),
            at,
            ended,
            argv: argv(store, args),
        };
        let open = self
            .proposed
            .iter()
            .filter_map(|(id, (args, at))| Some(command(id, args, (*at)?, false)));
        let mut all: Vec<_> = open.collect();
        let count = self.count - then + all.len() as u64;

        let ended = self.ended.iter().rev().take((self.count - then) as usize);
        all.extend(ended.map(|(id, args, at)| command(id, args, *at, true)));
        all.sort_by_key(|it| Reverse((it.argv.iter().any(|word| word.contains(name)), it.at)));
        all.truncate(NAMED);
        all.sort_by_key(|command| command.at);
        (count, all)
    }
}

fn argv(store: &(dyn Store + 'static), args: &Payload) -> Vec<String> {
    let args = shown(store, (args, Hidden::NONE)).unwrap_or_default();
    let words = args["argv"].as_array().into_iter().flatten();
    words.filter_map(Value::as_str).map(str::to_owned).collect()
}
