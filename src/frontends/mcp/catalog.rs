//! What the server says of its tools.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::Proxy;
use super::object::Object;
use super::reply::Reply;
use super::request::Era;
use crate::journal::{Release, Traits};
use crate::policy::mcp::Tool;
use crate::wait::lock;

/// How long calls wait for the list. Without it, each tool is taken to need protection.
const LISTING_LIMIT: Duration = Duration::from_secs(3);
const MOST_PAGES: usize = 1000;

#[derive(Default)]
pub(super) struct Catalog {
    known: Mutex<Known>,
    listed: Condvar,
}

#[derive(Default)]
struct Known {
    tools: HashMap<String, (Claims, Arc<Value>)>,
    /// When the proxy asked for the list itself, and what has come of that.
    asked: Option<(Instant, Listing)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Listing {
    UnderWay,
    Whole,
    Failed,
}

#[derive(Clone, Copy)]
pub(super) struct Claims {
    pub(super) read_only: bool,
    pub(super) idempotent: bool,
    closed_world: bool,
    /// If so, clients accept no success without `structuredContent`.
    pub(super) may_have_output_schema: bool,
}

impl Claims {
    const NONE: Self = Self {
        read_only: false,
        idempotent: false,
        closed_world: false,
        may_have_output_schema: true,
    };

    /// A release changes nothing by itself, and the call that follows it is judged like any other.
    const OF_RELEASE: Self = Self { read_only: true, may_have_output_schema: false, ..Self::NONE };

    fn of(tool: &Object) -> Self {
        let hints: Value = tool.get("annotations").unwrap_or_default();
        Self {
            read_only: hints["readOnlyHint"] == true,
            idempotent: hints["idempotentHint"] == true,
            closed_world: hints["openWorldHint"] == false,
            may_have_output_schema: tool.raw("outputSchema").is_some(),
        }
    }

    /// The configuration overrides. Either word of it sets both of the server's aside.
    fn corrected(self, tool: &Tool) -> Self {
        if tool.read_only.or(tool.idempotent).is_none() {
            return self;
        }
        let (read_only, idempotent) = (tool.read_only == Some(true), tool.idempotent == Some(true));
        Self { read_only, idempotent, ..self }
    }
}

impl Catalog {
    pub(super) fn forget(&self) {
        *lock(&self.known) = Known::default();
        self.listed.notify_all();
    }

    pub(super) fn schema(&self, tool: &str) -> Option<Arc<Value>> {
        lock(&self.known).tools.get(tool).map(|(_, schema)| schema.clone())
    }

    /// Whether the server has listed all its tools, and this is not one of them.
    pub(super) fn lacks(&self, tool: &str) -> bool {
        let known = lock(&self.known);
        matches!(known.asked, Some((_, Listing::Whole))) && !known.tools.contains_key(tool)
    }

    fn learn(&self, tools: &[Object]) {
        let described = tools.iter().filter_map(|tool| {
            let schema = tool.get("inputSchema").unwrap_or(Value::Bool(true));
            Some((tool.get("name")?, (Claims::of(tool), Arc::new(schema))))
        });
        lock(&self.known).tools.extend(described);
        self.listed.notify_all();
    }
}

impl Proxy {
    /// A tool's configuration, what is claimed of it, and as much of that as the configuration says
    /// or trusts.
    pub(super) fn describe(self: &Arc<Self>, tool: &str, era: &Era) -> (Arc<Tool>, Claims, Claims) {
        if tool == self.guard.release_tool() {
            return (Arc::default(), Claims::OF_RELEASE, Claims::OF_RELEASE);
        }
        let (settings, said) = (&self.options.settings, self.annotations(tool, era));
        let believed = if settings.trust_annotations { said } else { Claims::NONE };
        let tool = settings.tool(tool);
        let [claims, vouched] = [said, believed].map(|claims| claims.corrected(&tool));
        (tool, claims, vouched)
    }

    pub(super) fn traits(&self, tool: &Tool, claims: Claims) -> Traits {
        let settings = &self.options.settings;
        Traits {
            is_harmless: claims.read_only || claims.idempotent,
            is_closed_world: claims.closed_world,
            holds_repeats: tool.hold_repeats.unwrap_or(settings.hold_repeats),
            retry_window: settings.retry_window,
            settle: tool.settle.or(settings.settle),
        }
    }

    /// Asks the server if need be, since a client that has kept the list never does.
    fn annotations(self: &Arc<Self>, tool: &str, era: &Era) -> Claims {
        let mut known = lock(&self.catalog.known);
        known.asked.take_if(|(_, listing)| *listing == Listing::Failed);
        loop {
            if let Some((claims, _)) = known.tools.get(tool) {
                return *claims;
            }
            let (since, listing) = *known.asked.get_or_insert_with(|| {
                let (proxy, era) = (self.clone(), era.clone());
                std::thread::spawn(move || proxy.list(&era));
                (Instant::now(), Listing::UnderWay)
            });
            let Some(left) =
                LISTING_LIMIT.checked_sub(since.elapsed()).filter(|_| listing == Listing::UnderWay)
            else {
                return Claims::NONE;
            };
            let woken = self.catalog.listed.wait_timeout(known, left);
            known = woken.expect("nothing panics under this lock").0;
        }
    }

    fn list(&self, era: &Era) {
        let ending = self.read_pages(era).map_or(Listing::Failed, |()| Listing::Whole);
        lock(&self.catalog.known).asked.iter_mut().for_each(|(_, listing)| *listing = ending);
        self.catalog.listed.notify_all();
    }

    fn read_pages(&self, era: &Era) -> Option<()> {
        let mut params = Object::default();
        for _ in 0..MOST_PAGES {
            let page =
                self.ask_server(era, "tools/list", params.clone(), Duration::MAX)?.result()?;
            self.catalog.learn(&page.get::<Vec<_>>("tools")?);
            let Some(cursor) = page.raw("nextCursor") else { break };
            params.set("cursor", &cursor);
        }
        Some(())
    }

    /// The reply to the client's `tools/list`. The last page gains the release tool, if a call of
    /// any tool could be held.
    pub(super) fn listed(&self, mut reply: Reply) -> Vec<u8> {
        let page = reply.result().unwrap_or_default();
        let Some(mut tools) = page.get::<Vec<Box<RawValue>>>("tools") else { return reply.line };
        self.catalog.learn(&page.get::<Vec<_>>("tools").unwrap_or_default());
        let could_be_held = lock(&self.catalog.known).tools.iter().any(|(name, (claims, _))| {
            let tool = self.options.settings.tool(name);
            tool.id.is_none() && !self.traits(&tool, claims.corrected(&tool)).is_harmless
        });
        if !could_be_held || page.raw("nextCursor").is_some() {
            return reply.line;
        }
        let release = json!({
            "name": self.guard.release_tool(),
            "description": Release::DESCRIPTION,
            "inputSchema": Release::schema(),
            "annotations": { "destructiveHint": false, "idempotentHint": true, "openWorldHint": false },
        });
        tools.push(to_raw_value(&release).expect("it is JSON"));
        reply.members.edit("result", |result| result.set("tools", &tools));
        reply.members.to_line().into_bytes()
    }
}
