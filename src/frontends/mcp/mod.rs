//! A proxy between an MCP client and a server, which journals every `tools/call`.
//!
//! One thread reads each side, and each call has a thread of its own. The [`Router`] says
//! which of them a message is for.

mod answers;
mod approval;
mod call;
mod catalog;
mod crew;
mod envelope;
mod exchange;
mod from_client;
mod from_server;
mod lines;
mod look_up;
mod object;
mod receipts;
mod reply;
mod request;
mod schema;
mod stand_ins;
mod switchboard;

use std::io::{Read, Write};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use self::catalog::Catalog;
use self::crew::WorkerPool;
use self::lines::{Lines, Outlet};
use self::receipts::Receipts;
use self::switchboard::{Event, Router};
use crate::journal::{Journal, Parties, RepeatGuard};
use crate::model::{Context, Digest};
use crate::policy::Policy;
use crate::policy::mcp::Settings;

/// Servers drop their work once their input ends, and clients allow about two seconds to exit.
const PARTING_LIMIT: Duration = Duration::from_millis(1500);

/// How long the server's output is read after its end. A child of its own may keep that open.
const DRAINING_LIMIT: Duration = Duration::from_secs(1);

pub(crate) struct Options {
    pub(crate) journal: Journal,
    /// Tells this server's calls from another's.
    pub(crate) name: String,
    /// Whether the user chose the name, which then outlasts a change to the server's command line.
    pub(crate) is_named: bool,
    /// The start of the command by which a person approves a call.
    pub(crate) approve_command: String,
    pub(crate) policy: Option<Policy>,
    pub(crate) settings: Settings,
    pub(crate) caller: Context,
    /// The server's command, environment and folder.
    pub(crate) setup: Value,
    /// Identifies the process that has started the proxy.
    pub(crate) client: String,
    pub(crate) started_at: Timestamp,
    /// How long a call waits for another caller or for an approval, if the user has said.
    pub(crate) wait: Option<Duration>,
}

/// What is read from one side, and what is written to it.
pub(crate) type Pipes = (Box<dyn Read + Send>, Box<dyn Write + Send>);

struct Proxy {
    options: Options,
    client: Outlet,
    server: Outlet,
    board: Router,
    catalog: Catalog,
    crew: WorkerPool,
    guard: RepeatGuard,
    receipts: Receipts,
}

/// Returns once the server or its output has ended, and what became of each call is on record.
pub(crate) fn serve(
    options: Options,
    client: Pipes,
    server: Pipes,
    wait_for_server: impl FnOnce() + Send + 'static,
) {
    let parties = Parties {
        prefix: format!("mcp:{:.50}", options.name),
        server: &options.name,
        setup: options.setup.clone(),
        caller: &options.caller,
        client: &options.client,
        release_tool: release_tool(&options.name),
    };
    let proxy = Arc::new(Proxy {
        guard: RepeatGuard::new(&options.journal, parties),
        receipts: Receipts::default(),
        options,
        client: Outlet::new(client.1),
        server: Outlet::new(server.1),
        board: Router::new(),
        catalog: Catalog::default(),
        crew: WorkerPool::default(),
    });
    // These threads may wait for a line for ever, and must not keep the journal from closing.
    let weak = Arc::downgrade(&proxy);
    std::thread::spawn(move || {
        let mut lines = Lines::new(client.0);
        while let Some(line) = lines.next() {
            let Some(proxy) = weak.upgrade() else { return };
            proxy.hear_client(line, lines.read_at());
        }
        if let Some(proxy) = weak.upgrade() {
            proxy.board.hang_up(Event::ClientLeft);
            proxy.board.wait_until_idle(PARTING_LIMIT);
            proxy.server.close();
        }
    });
    let (weak, (has_ended, ending)) = (Arc::downgrade(&proxy), mpsc::channel());
    let is_silent = has_ended.clone();
    std::thread::spawn(move || {
        Lines::new(server.0)
            .try_for_each(|line| weak.upgrade().map(|proxy| proxy.hear_server(line)));
        is_silent.send(())
    });
    std::thread::spawn(move || {
        wait_for_server();
        std::thread::sleep(DRAINING_LIMIT);
        has_ended.send(())
    });
    ending.recv().expect("one of the two says so before it ends");
    proxy.board.hang_up(Event::ServerLeft);
    proxy.board.wait_until_idle(Duration::MAX);
    proxy.server.close();
}

/// Model APIs allow 64 letters, digits, `_` and `-`, and clients put the server's name in front.
fn release_tool(server: &str) -> String {
    let is_allowed = |it: &char| it.is_ascii_alphanumeric() || "_-".contains(*it);
    let allowed: String = server.chars().filter(is_allowed).collect();
    match allowed == server && server.len() <= 16 {
        true => format!("action_journal_release_{server}"),
        false => {
            format!("action_journal_release_{allowed:.9}_{:.6}", Digest::of(server.as_bytes()))
        }
    }
}
