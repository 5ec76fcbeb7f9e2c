//! The spans of the binary, and the trace that goes on record.

use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::thread::JoinHandle;

use serde_json::{Value, json};

use crate::support::{Ran, Shell};

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER: &str = "00f067aa0ba902b7";

fn parent() -> String {
    format!("00-{TRACE}-{CALLER}-01")
}

fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    (listener, url)
}

fn exporting(shell: &Shell, url: &str, line: &str) -> Command {
    let mut command = shell.command(line);
    command.env("TRACEPARENT", parent()).env("OTEL_EXPORTER_OTLP_ENDPOINT", url);
    command
}

fn run(command: &mut Command) -> Ran {
    command.output().unwrap().into()
}

/// Takes one request, and gives its body.
fn receive(listener: TcpListener) -> JoinHandle<Vec<u8>> {
    std::thread::spawn(move || {
        let mut stream = BufReader::new(listener.accept().unwrap().0);
        let lines = stream.by_ref().lines().map(|line| line.unwrap().to_lowercase());
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        assert!(head[0].starts_with("post /v1/traces "), "{head:?}");
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        let mut body = vec![0; length.parse().unwrap()];
        stream.read_exact(&mut body).unwrap();
        let _ = stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n");
        body
    })
}

fn holds(body: &[u8], part: impl AsRef<[u8]>) -> bool {
    body.windows(part.as_ref().len()).any(|window| window == part.as_ref())
}

/// Whether the protobuf has a span with these IDs, which are its fields 1, 2 and 4.
fn has_span(body: &[u8], span: &str, parent: &str) -> bool {
    holds(body, hex::decode(format!("0a10{TRACE}1208{span}2208{parent}")).unwrap())
}

#[test]
fn command_runs_inside_the_calls_span_which_is_inside_the_callers_and_is_on_record() {
    let (shell, (listener, url)) = (Shell::new(), listen());
    let received = receive(listener);
    let line = "--session s1 run --id a -- sh -c 'echo $TRACEPARENT > seen; echo HUSH; exit 3'";
    run(&mut exporting(&shell, &url, line)).exits(6);

    let first = shell.journal("inspect a --json").json()["events"][0].take();
    let span = first["span_id"].as_str().unwrap();
    assert_eq!(shell.read("seen"), format!("00-{TRACE}-{span}-01\n"));
    let body = received.join().unwrap();
    assert!(has_span(&body, span, CALLER), "{}", body.escape_ascii());
    for text in ["execute_tool command", "gen_ai.conversation.id", "error.type", "action-journal"] {
        assert!(holds(&body, text), "no {text} in {}", body.escape_ascii());
    }
    assert!(!holds(&body, "HUSH"));
    for line in ["inspect a", "inspect --json", "log", "export", "watch --once --json"] {
        assert!(shell.journal(line).text().contains(TRACE), "{line}");
    }
}

#[test]
fn without_a_collector_the_callers_trace_is_recorded_and_passed_on_as_it_came() {
    let shell = Shell::new();
    for (id, given, recorded) in [("a", parent(), json!(TRACE)), ("b", "junk".into(), Value::Null)]
    {
        let mut call = shell.command(&format!("run --id {id} -- printenv TRACEPARENT"));
        assert_eq!(run(call.env("TRACEPARENT", &given)).exits(0).text(), given + "\n");
        assert_eq!(shell.journal(&format!("inspect {id} --json")).json()["trace_id"], recorded);
    }
}

#[test]
fn collector_that_is_gone_silent_or_misnamed_changes_no_outcome_and_no_identity() {
    let shell = Shell::new();
    let ((_silent, silent), gone) = (listen(), listen().1);
    for (id, url) in [("a", &*gone), ("b", &*silent), ("c", "not a url")] {
        let line = format!("--mode default run --id {id} -- sh -c 'echo {id} >> effects'");
        shell.journal(&line).exits(4);
        shell.journal(&format!("approve {id}")).exits(0);
        run(&mut exporting(&shell, url, &format!("resume {id}"))).exits(0).says("spans are not");
        shell.journal(&line).exits(0).says("replay");
    }
    assert_eq!(shell.read("effects"), "a\nb\nc\n");
}

#[cfg(feature = "mcp")]
#[test]
fn proxy_carries_the_trace_from_the_clients_request_to_the_server() {
    let (shell, (listener, url)) = (Shell::new(), listen());
    let received = receive(listener);
    let server = r#"while read -r line; do
        echo "$line" | grep tools/call >> requests
        id=$(echo "$line" | grep -o '"id":[^,}]*' | cut -d: -f2-)
        echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":{\"content\":[],\"tools\":[]}}"
    done"#;
    shell.write("server", server);
    let mut proxy = shell.command("mcp --name bank -- sh server");
    proxy.env("OTEL_EXPORTER_OTLP_ENDPOINT", url).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut proxy = proxy.spawn().unwrap();
    let meta = json!({ "traceparent": parent(), "action-journal/operation-id": "pay:1" });
    let params = json!({ "name": "pay", "arguments": {}, "_meta": meta });
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    writeln!(proxy.stdin.as_mut().unwrap(), "{call}").unwrap();
    BufReader::new(proxy.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    proxy.wait().unwrap();

    let first = shell.journal("inspect pay:1 --json").json()["events"][0].take();
    let span = first["span_id"].as_str().unwrap();
    assert!(shell.read("requests").contains(&format!("00-{TRACE}-{span}-01")));
    let body = received.join().unwrap();
    assert!(has_span(&body, span, CALLER) && holds(&body, "execute_tool pay"));
}

#[test]
#[cfg(unix)]
fn span_arrives_at_a_real_receiver() {
    if crate::known::lacks("otel-tui") {
        return;
    }
    let shell = Shell::new();
    let [http, grpc] = [listen(), listen()].map(|(it, _)| it.local_addr().unwrap().port());
    let receiver = format!(
        "stty rows 50 cols 240
        exec otel-tui --host 127.0.0.1 --http {http} --grpc {grpc} --disable-internal-metrics"
    );
    let mut sh = shell.program("sh");
    sh.args(["-c", &receiver]).env("TERM", "xterm").stdin(Stdio::inherit());
    let mut screen = rexpect::session::spawn_command(sh, Some(60_000)).unwrap();
    crate::support::eventually(|| std::net::TcpStream::connect(("127.0.0.1", http)).is_ok());

    let line = r#"call --id a create_dir '{"path": "d"}'"#;
    let mut call = exporting(&shell, &format!("http://127.0.0.1:{http}"), line);
    run(call.env("OTEL_SERVICE_NAME", "nightly")).exits(0);
    screen.exp_string("nightly").unwrap();
    screen.exp_string("execute_tool").unwrap();
    screen.exp_string("create_dir").unwrap();
}
