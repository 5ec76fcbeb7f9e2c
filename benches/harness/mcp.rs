//! What `journal mcp` adds to a call, against a journaled no-op.

use std::process::Command;

use action_journal::Journal;
use serde_json::{Value, json};

use super::child::{Child, Job};
use super::contender::Handle;
use super::report::{self, Target, time};
use super::throughput::TURN;
use super::{Bench, Result, workload};

pub(super) fn overhead(bench: &Bench) -> Result {
    let (server, journal) = (Job::McpServer.command()?, Journal::open(bench.folder()?)?);
    let mut proxy = bench.command(&bench.folder()?, &["mcp", "--"]);
    proxy.arg(server.get_program()).args(server.get_args());
    proxy.envs(server.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let client = |command: Command| {
        let mut server = Child::start(command)?;
        Result::Ok(Box::new(move || Ok(TURN.spend(|| call(&mut server))?.mean())))
    };
    let [proxied, direct, no_op] = bench.compare([
        client(proxy)?,
        client(server)?,
        Box::new(|| Ok(TURN.spend(|| Handle::run(&journal, &workload::new_id()))?.mean())),
    ])?;
    let ratios = proxied.minus(&direct).over(&no_op);
    let [proxied, direct, no_op] = [proxied, direct, no_op].map(|times| time(times.median()));
    let detail = format!("a call takes {proxied}, and directly {direct}; a no-op {no_op}");
    report::ratio("Time that `journal mcp` adds", &ratios, Target::AtMost(2.0), &detail);
    Ok(())
}

/// It is named by its content, which is the most work.
fn call(server: &mut Child) -> Result {
    let id = workload::new_id();
    let params = json!({ "name": workload::TOOL, "arguments": workload::args(&id) });
    server.send(json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params }))?;
    let reply: Value = server.answer()?;
    match reply["result"]["content"][0]["text"] == workload::effect(&id) {
        true => Ok(()),
        false => Err(format!("the reply is {reply}").into()),
    }
}

pub(super) fn serve() -> Result {
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let id = request["id"].as_str().ok_or("it has no ID")?;
        let result = match request["method"] == "tools/list" {
            true => json!({ "tools": [{ "name": workload::TOOL }] }),
            false => json!({ "content": [{ "type": "text", "text": workload::effect(id) }] }),
        };
        println!("{}", json!({ "jsonrpc": "2.0", "id": id, "result": result }));
    }
    Ok(())
}
