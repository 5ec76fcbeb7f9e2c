//! Requests of the proxy's own, and the reconciler that is made of one.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::Proxy;
use super::answers::LOOKED_UP;
use super::object::Object;
use super::reply::{Meaning, Reply};
use super::request::{CALL, Era, Key};
use super::switchboard::{Event, Route};
use crate::journal::{EffectError, Next, Operation, Pending, Reconciler, Verdict};
use crate::policy::mcp::LookUp;
use crate::wait::WaitLimit;

const LOOK_UP_LIMIT: Duration = Duration::from_secs(30);

impl Proxy {
    pub(super) fn ask_server(
        &self,
        era: &Era,
        method: &str,
        params: Object,
        limit: Duration,
    ) -> Option<Reply> {
        let (desk, id, wait_limit) =
            (self.board.open_desk(), self.board.own_id(), WaitLimit::new(limit));
        self.board.expect(Key::of(&id)?, Route::Inbox(desk.number));
        self.server.send(era.request(&id, method, params)).then_some(())?;
        loop {
            match desk.next(wait_limit.left())? {
                Event::Reply(reply) => return Some(reply),
                Event::ServerLeft => return None,
                _ => {}
            }
        }
    }

    pub(super) fn reconciler(self: &Arc<Self>, look_up: Arc<LookUp>, era: Era) -> Reconciler {
        let proxy = self.clone();
        Reconciler::new(look_up.settle, move |inquiry| {
            let result = proxy.look_up(&look_up.tool, look_up.args(inquiry.args()?)?, &era)?;
            Ok(match look_up.says_applied(&result) {
                // The look-up's `structuredContent` would not fit the other tool's schema.
                Some(true) => {
                    let said = format!("The call's own reply was lost. {} says:", look_up.tool);
                    let found = result["content"].as_array().into_iter().flatten().cloned();
                    let content =
                        [json!({ "type": "text", "text": said })].into_iter().chain(found);
                    Verdict::Applied(
                        json!({ "content": content.collect::<Value>(), LOOKED_UP: true }),
                    )
                }
                Some(false) => Verdict::NotApplied,
                None => Verdict::Unknown(format!(
                    "the result of {} fits neither condition, or both",
                    look_up.tool
                )),
            })
        })
    }

    /// Calls a read-only tool. It is judged and recorded like any other call.
    fn look_up(self: &Arc<Self>, tool: &str, args: Value, era: &Era) -> Result<Value, EffectError> {
        let (settings, claims, vouched) = self.describe(tool, era);
        if !claims.read_only {
            return Err(format!("{tool} is neither configured nor annotated as read-only").into());
        }
        let mut params = Object::default();
        params.set("name", &tool);
        params.set("arguments", &args);
        let mut request = self.request(&settings)?;
        self.guard.unique_turn(tool)?.name(&mut request);
        request.about.read_only = vouched.read_only;
        let operation = Operation::of_custom(request, tool.to_owned(), args);
        let pending = Some(Pending::new(&self.options.journal, operation)?);
        let step = pending.filter(Pending::is_allowed_outright).map(Pending::step::<()>);
        let Some(Next::Run(begun)) = step.transpose()? else {
            return Err(format!("the policy does not simply allow {tool}").into());
        };
        let reply = self.ask_server(era, CALL, params, LOOK_UP_LIMIT);
        let result = match reply.map(|reply| reply.meaning()) {
            Some(Meaning::Result(result)) => Ok(result),
            Some(Meaning::Error { text, .. }) => Err(format!("{tool} answered: {text}")),
            Some(_) | None => Err(format!("{tool} gave no result")),
        };
        drop(
            begun.finish(
                result.as_ref().map(drop).map_err(|why| EffectError::not_applied(&**why)),
            )?,
        );
        Ok(serde_json::from_str(result?.get())?)
    }
}
