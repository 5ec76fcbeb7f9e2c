//! What the server says of its tools.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Proxy;
use super::object::Object;
use super::reply::Reply;
use super::request::{Era, REPEAT};
use crate::policy::mcp::Tool;
use crate::wait::lock;

/// How long calls wait for the list. Without it, each tool is taken to need protection.
const LISTING_LIMIT: Duration = Duration::from_secs(3);
const MOST_PAGES: usize = 1000;

const ABOUT_REPEAT: &str = "Leave this out, also when you retry. An identical call is normally not \
    run twice. Only if the user wants the same thing done once more, give a new short label here, \
    such as \"second time\".";

#[derive(Default)]
pub(super) struct Catalog {
    known: Mutex<Known>,
    listed: Condvar,
}

#[derive(Default)]
struct Known {
    tools: HashMap<String, Claims>,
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
    /// If so, clients accept no success without `structuredContent`.
    pub(super) may_have_output_schema: bool,
}

impl Claims {
    const NONE: Self = Self { read_only: false, idempotent: false, may_have_output_schema: true };

    fn of(tool: &Object) -> Self {
        let hints: Value = tool.get("annotations").unwrap_or_default();
        Self {
            read_only: hints["readOnlyHint"] == true,
            idempotent: hints["idempotentHint"] == true,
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

    fn learn(&self, tools: &[Object]) {
        let claims = tools.iter().filter_map(|tool| Some((tool.get("name")?, Claims::of(tool))));
        lock(&self.known).tools.extend(claims);
        self.listed.notify_all();
    }
}

impl Proxy {
    /// What is said of a tool, and as much of that as the configuration says or trusts.
    pub(super) fn claims_and_vouched(self: &Arc<Self>, tool: &str, era: &Era) -> (Claims, Claims) {
        let (settings, said) = (&self.options.settings, self.annotations(tool, era));
        let believed = if settings.trust_annotations { said } else { Claims::NONE };
        [said, believed].map(|claims| claims.corrected(&settings.tool(tool))).into()
    }

    /// Asks the server if need be, since a client that has kept the list never does.
    fn annotations(self: &Arc<Self>, tool: &str, era: &Era) -> Claims {
        let mut known = lock(&self.catalog.known);
        known.asked.take_if(|(_, listing)| *listing == Listing::Failed);
        loop {
            if let Some(claims) = known.tools.get(tool) {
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

    /// The reply to the client's `tools/list`, with [`REPEAT`] added where it has a meaning.
    pub(super) fn listed(&self, mut reply: Reply) -> Vec<u8> {
        let tools = reply.result().and_then(|result| result.get::<Vec<Object>>("tools"));
        let mut tools = tools.unwrap_or_default();
        self.catalog.learn(&tools);
        let goes_by_content = |tool: &&mut Object| {
            let settings =
                self.options.settings.tool(&tool.get::<String>("name").unwrap_or_default());
            let Claims { read_only, idempotent, .. } = Claims::of(tool).corrected(&settings);
            settings.id.is_none()
                && !read_only
                && !idempotent
                && tool.get::<Object>("inputSchema").is_some()
        };
        let property = json!({ "type": "string", "description": ABOUT_REPEAT });
        let mut is_changed = false;
        for tool in tools.iter_mut().filter(goes_by_content) {
            tool.edit("inputSchema", |it| it.edit("properties", |it| it.set(REPEAT, &property)));
            is_changed = true;
        }
        if !is_changed {
            return reply.line;
        }
        reply.members.edit("result", |result| result.set("tools", &tools));
        reply.members.to_line().into_bytes()
    }
}
