use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::lacks;
use super::server::{closed_address, serve, serve_on};
use crate::support::Shell;

#[test]
fn request_to_a_closed_port_is_failed_and_its_repeat_is_sent_once() {
    if lacks("curl") {
        return;
    }
    let (shell, address) = (Shell::new(), closed_address());
    let lines = [
        format!("run --id a -- curl -sS -o reply -d order=17 http://{address}/refunds"),
        format!("run --id b -- sh -c \"curl -XPOST '{address}/refunds'\""),
    ];
    lines.iter().for_each(|line| _ = shell.journal(line).exits(1).says("exited 7"));
    let refunds = Arc::new(AtomicUsize::new(0));
    let counted = refunds.clone();
    serve_on(TcpListener::bind(address).unwrap(), move |_, _| {
        counted.fetch_add(1, SeqCst);
        Some(("200 OK", Vec::new()))
    });
    lines.iter().chain(&lines).for_each(|line| _ = shell.journal(line).exits(0));
    assert_eq!(refunds.load(SeqCst), 2);
}

#[test]
fn exit_code_is_no_proof_where_a_request_may_have_gone_before() {
    if lacks("curl") {
        return;
    }
    let (shell, closed) = (Shell::new(), format!("http://{}", closed_address()));
    let redirect: &str = format!("303 See Other\r\nLocation: {closed}").leak();
    let refunds = Arc::new(AtomicUsize::new(0));
    let counted = refunds.clone();
    let url = serve(move |request, _| {
        let status = match &*request.path {
            "/gone" => return Some(("404 Not Found", Vec::new())),
            "/busy" => return Some(("429 Too Many Requests", Vec::new())),
            "/declined" => return Some(("402 Payment Required", Vec::new())),
            "/lost" => None,
            "/broken" => Some("500 Oops"),
            "/odd" => Some("099 Unreadable"),
            "/redirect" => Some(redirect),
            _ => Some("200 OK"),
        };
        counted.fetch_add(1, SeqCst);
        status.map(|status| (status, b"{}".to_vec()))
    });
    shell.write("settings", &format!("url = {url}/a\n"));
    shell.script("curl", "echo x >> effects; exit 7");
    let forms = [
        format!("curl -sL -d a {url}/redirect"),
        format!("curl -s -d a {url}/a {closed}"),
        format!("curl -s -d a --url {url}/a {closed}"),
        format!("curl -s -d a {url}/a --next {closed}"),
        format!("curl -s -d a -K settings {closed}"),
        format!("curl -sfS -d a '{url}/{{a,gone}}'"),
        format!("curl -s -d a -o no/such/folder {url}/a"),
        format!("curl -s -d a {url}/lost"),
        format!("curl -sfS -d a {url}/broken"),
        format!("curl -s -d a {url}/odd"),
        format!("sh -c 'curl -s -d a {url}/a; curl -s {closed}'"),
        format!("env CURL_HOME=home curl -s -d a {url}/redirect"),
    ];
    shell.out("mkdir home; echo location > home/.curlrc");
    for (n, form) in forms.iter().enumerate() {
        (0..2).for_each(|_| _ = shell.journal(&format!("run --id {n} -- {form}")).exits(6));
        assert_eq!(refunds.load(SeqCst), n + 1, "{form}");
    }
    shell.journal(&format!("run --id retry -- curl -s --retry 1 -d a {closed}")).exits(6);
    for line in ["journal run --id l -- ./curl x", "PATH=$PWD:$PATH journal run --id p -- curl x"] {
        (0..2).for_each(|_| _ = shell.sh(line).exits(6));
    }
    assert_eq!(shell.read("effects"), "x\nx\n");

    for path in ["gone", "busy", "declined"] {
        shell.journal(&format!("run --id {path} -- curl -fsS -d a {url}/{path}")).exits(1);
    }
    shell.out("cp home/.curlrc ..");
    shell.journal(&format!("run --id rc -- curl -s -d a {url}/redirect")).exits(6).says("exited 7");
    shell.journal(&format!("run --id q -- curl -q -s -d a {closed}")).exits(1);
}
