//! `journal hook`, driven by a stand-in agent that really runs what the hook lets through.
//! `tests/agents` has the real agents.

mod faults;
mod on_call;
mod on_windows;
mod policy;
mod record;
mod repeats;

use std::cell::Cell;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::{Ran, Shell};

/// Speaks Claude Code's protocol. The test's own process is the hook's owner.
struct Agent<'a> {
    shell: &'a Shell,
    session: &'a str,
    flags: &'a str,
    calls: Cell<u32>,
}

impl<'a> Agent<'a> {
    fn start(shell: &'a Shell, session: &'a str) -> Self {
        let agent = Self { shell, session, flags: "", calls: Cell::new(0) };
        agent.send("SessionStart", json!({ "source": "startup" }));
        agent.prompt("begin");
        agent
    }

    fn input(&self, event: &str, mut fields: Value) -> String {
        let common =
            json!({ "hook_event_name": event, "session_id": self.session, "cwd": self.shell.cwd });
        for (key, value) in common.as_object().unwrap() {
            fields.as_object_mut().unwrap().entry(key).or_insert(value.clone());
        }
        fields.to_string()
    }

    fn hook(&self, input: &str) -> Ran {
        self.shell.journal_with_input(&format!("hook claude-code {}", self.flags), input.as_bytes())
    }

    fn send(&self, event: &str, fields: Value) -> Value {
        let ran = self.hook(&self.input(event, fields)).exits(0);
        if ran.stdout.is_empty() { Value::Null } else { ran.json()["hookSpecificOutput"].take() }
    }

    /// Returns what the model is told.
    fn tell(&self, event: &str, fields: Value) -> String {
        self.send(event, fields)["additionalContext"].as_str().unwrap_or_default().to_owned()
    }

    fn prompt(&self, text: &str) -> String {
        self.tell(
            "UserPromptSubmit",
            json!({ "prompt": text, "prompt_id": format!("{text}{}", self.calls.get()) }),
        )
    }

    fn restart(&self, source: &str) -> String {
        self.tell("SessionStart", json!({ "source": source }))
    }

    fn call(&self, tool: &str, input: Value) -> Value {
        self.calls.set(self.calls.get() + 1);
        json!({ "tool_name": tool, "tool_input": input, "tool_use_id": format!("call-{}", self.calls.get()) })
    }

    fn shell_call(&self, line: &str) -> Value {
        self.call(
            "Bash",
            json!({ "command": line, "description": format!("try {}", self.calls.get()) }),
        )
    }

    /// The decision, or an empty one, and its reason.
    fn before(&self, call: &Value) -> (String, String) {
        let reply = self.send("PreToolUse", call.clone());
        let text = |key: &str| reply[key].as_str().unwrap_or_default().to_owned();
        (text("permissionDecision"), text("permissionDecisionReason"))
    }

    fn decision(&self, call: &Value) -> String {
        self.before(call).0
    }

    /// Runs a line unless it is denied. The error is the reason.
    fn bash(&self, line: &str) -> Result<Ran, String> {
        let mut call = self.shell_call(line);
        match self.before(&call) {
            (decision, reason) if decision == "deny" => return Err(reason),
            (decision, _) => assert_ne!(decision, "ask", "{line}"),
        }
        let ran = self.shell.bash(line);
        let output = ran.text() + &ran.stderr;
        if ran.code == 0 {
            call["tool_response"] = json!({ "stdout": output, "stderr": "", "interrupted": false });
            self.send("PostToolUse", call);
        } else {
            call["error"] = format!("Exit code {}\n{output}", ran.code).into();
            self.send("PostToolUseFailure", call);
        }
        Ok(ran)
    }

    /// Runs a line, and reports nothing afterwards.
    fn interrupted(&self, line: &str) {
        assert_eq!(self.decision(&self.shell_call(line)), "");
        self.shell.bash(line);
    }

    fn write(&self, name: &str, content: &str) {
        let mut call = self
            .call("Write", json!({ "file_path": self.shell.cwd.join(name), "content": content }));
        assert_eq!(self.decision(&call), "");
        self.shell.write(name, content);
        call["tool_response"] = json!({});
        self.send("PostToolUse", call);
    }

    /// Runs the line that a hold offers.
    fn release(&self, held: &str, more: &str) -> Ran {
        self.bash(&format!("{}{more}", held.lines().last().unwrap())).unwrap()
    }
}

/// A server that keeps the body of each request. It never answers the body `hang`, and gives an
/// error for `bad`.
struct Server {
    port: u16,
    bodies: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn start() -> Self {
        let (listener, bodies) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<String>>>::default());
        let server = Self { port: listener.local_addr().unwrap().port(), bodies: bodies.clone() };
        std::thread::spawn(move || {
            let mut waiting = Vec::new();
            for stream in listener.incoming() {
                let mut stream = BufReader::new(stream.unwrap());
                let head: Vec<_> = stream
                    .by_ref()
                    .lines()
                    .map(Result::unwrap)
                    .take_while(|it| !it.is_empty())
                    .collect();
                let length =
                    head.iter().find_map(|it| it.strip_prefix("Content-Length: ")).unwrap_or("0");
                let mut body = String::new();
                stream.by_ref().take(length.parse().unwrap()).read_to_string(&mut body).unwrap();
                bodies.lock().unwrap().push(body.clone());
                let (status, number) =
                    (if body == "bad" { 500 } else { 200 }, bodies.lock().unwrap().len());
                match body.as_str() {
                    "hang" => waiting.push(stream),
                    "gateway" => {
                        write!(stream.get_mut(), "HTTP/1.0 504 X\r\n\r\nGateway Timeout").unwrap()
                    }
                    _ => write!(stream.get_mut(), "HTTP/1.0 {status} X\r\n\r\nreceipt-{number}")
                        .unwrap(),
                }
            }
        });
        server
    }

    fn post(&self, body: &str) -> String {
        format!("curl -sf -d '{body}' http://127.0.0.1:{}/", self.port)
    }

    fn count(&self) -> usize {
        self.bodies.lock().unwrap().len()
    }
}

fn needs_a_person(shell: &Shell) -> usize {
    shell
        .journal("inspect --json --state unknown,interrupted")
        .exits(0)
        .text()
        .lines()
        .filter(|it| !it.contains(r#""status":"settled""#))
        .count()
}
