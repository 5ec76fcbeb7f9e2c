//! The requests that only read. Each does a bounded amount of work, and the page asks again for more.

use std::time::{Duration, SystemTime};

use serde::Deserialize;
use serde_json::{Value, json};

use super::access::Access;
use super::problem::Problem;
use crate::error::{Error, Result};
use crate::inspect::{Inspector, Query, Status};
use crate::model::visible::visible_line;
use crate::model::{Gap, State};
use crate::store::without_password;

const DEFAULT_ROWS: usize = 100;
const MAX_ROWS: usize = 1000;

#[derive(Deserialize)]
pub(super) struct ListRequest {
    q: Option<String>,
    /// Names of states or statuses, with commas between them.
    state: Option<String>,
    tool: Option<String>,
    session: Option<String>,
    agent: Option<String>,
    user: Option<String>,
    /// In milliseconds since 1970, as is `until`.
    since: Option<i64>,
    until: Option<i64>,
    /// The `next` of the previous answer.
    before: Option<u64>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
pub(super) struct OperationRequest {
    id: String,
}

pub(super) fn inbox(access: &Access, request: ListRequest) -> Result<Value> {
    let filter = request.is_filtered().then(|| request.query()).transpose()?;
    let with_running = request.states().any(|name| name == Status::Running.name());
    access.read(|inspector| {
        let (mut view, damage) =
            inspector.inbox_view(filter.as_ref(), with_running, request.limit())?;
        let settings = &access.settings;
        view["journal"] = json!({
            "location": visible_line(&without_password(&settings.location)),
            "user": settings.user,
            "program": settings.program,
            "notices": notices(access, inspector, damage)?,
        });
        Ok(view)
    })
}

pub(super) fn operations(access: &Access, request: ListRequest) -> Result<Value> {
    let (query, limit, is_of_a_session) =
        (request.query()?, request.limit(), request.session.is_some());
    access.read(|it| it.operations_view(&query, request.before, limit, is_of_a_session))
}

pub(super) fn operation(access: &Access, request: OperationRequest) -> Result<Value> {
    access.read(|inspector| inspector.operation_view(&request.id))
}

pub(super) fn sessions(access: &Access, request: ListRequest) -> Result<Value> {
    let text = given(&request.q).unwrap_or_default();
    access.read(|inspector| inspector.sessions_view(text, request.before))
}

/// The banners above every view.
fn notices(access: &Access, inspector: &Inspector, damage: Option<Error>) -> Result<Vec<Problem>> {
    let read_only = access.read_only.iter().map(|why| Problem::notice_of("read_only", why));
    let mut notices = Vec::from_iter(read_only);
    if let Some(damage) = damage {
        access.retire_reader(); // The next one sees a repair.
        notices.push(Problem::notice_of("damaged", &damage));
        return Ok(notices);
    }
    for pause in inspector.pauses()? {
        let tool = pause.tool().map(|_| " with the same --tool").unwrap_or_default();
        let way_on = pause.import.map_or("`journal unpause`", |_| "finishing the import");
        let hint = format!("replays go on, and {way_on}{tool} ends the pause");
        notices.push(Problem::notice("paused", &pause.to_string(), &hint));
    }
    if let Some(backup) = inspector.store.backup_marker()? {
        let hint = "no new effect starts until `journal repair` accepts that loss";
        notices.push(Problem::notice("incomplete", &format!("this journal is {backup}"), hint));
    }
    if inspector.gaps()?.iter().any(Gap::is_blind) {
        let message = "a repair lost a part of the log, so some operations may be forgotten";
        notices.push(Problem::notice("incomplete", message, "`journal inspect` says which part"));
    }
    Ok(notices)
}

impl ListRequest {
    fn limit(&self) -> usize {
        self.limit.unwrap_or(DEFAULT_ROWS).min(MAX_ROWS)
    }

    fn states(&self) -> impl Iterator<Item = &str> {
        self.state.iter().flat_map(|names| names.split(',')).filter(|name| !name.is_empty())
    }

    fn is_filtered(&self) -> bool {
        let texts = [&self.q, &self.state, &self.tool, &self.session, &self.agent, &self.user];
        texts.into_iter().any(|text| given(text).is_some()) || self.since.or(self.until).is_some()
    }

    fn query(&self) -> Result<Query> {
        let query = self.states().try_fold(Query::new(), with_state)?;
        let query = given(&self.q).into_iter().fold(query, Query::containing);
        let query = given(&self.tool).into_iter().fold(query, Query::tool);
        let query = given(&self.session).into_iter().fold(query, Query::session);
        let query = given(&self.agent).into_iter().fold(query, Query::agent);
        let query = given(&self.user).into_iter().fold(query, Query::user);
        let query = self.since.map(time_at).into_iter().fold(query, Query::since);
        Ok(self.until.map(time_at).into_iter().fold(query, Query::until))
    }
}

/// Pasted text often has white space around it.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

fn time_at(milliseconds: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(milliseconds.try_into().unwrap_or(0))
}

fn with_state(query: Query, name: &str) -> Result<Query> {
    let value = Value::from(name);
    match (State::deserialize(&value), Status::deserialize(&value)) {
        (Ok(state), _) => Ok(query.state(state)),
        (_, Ok(status)) => Ok(query.status(status)),
        _ => Err(Error::invalid(format!("{name:?} is not a state"), "clear the filters")),
    }
}
