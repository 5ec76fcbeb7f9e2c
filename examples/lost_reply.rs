//! A payment service on loopback takes the money, and then drops its reply. The journal says
//! `unknown` and sends nothing more; a look-up then settles it as `done`.
//!
//!     cargo run --example lost_reply --features tokio

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use action_journal::{EffectError, Journal, Operation, Outcome, Reconciler, Verdict};
use serde_json::json;
use tokio::io::{AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::net::{TcpListener, TcpStream};

async fn pay(journal: &Journal, bank: SocketAddr) -> action_journal::Result<Outcome<String>> {
    let payment = Operation::new("pay:invoice-17", "pay", &json!({ "cents": 5000 }))?;
    journal
        .run_async(payment, move |attempt| async move {
            // Without a connection nothing was sent. After that, an error proves nothing.
            let stream = TcpStream::connect(bank).await.map_err(EffectError::not_applied)?;
            let receipt = request(stream, "POST", attempt.idempotency_key()).await?;
            Ok(receipt.ok_or("the service has no such page")?)
        })
        .await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (bank, payments) = (listener.local_addr()?, Arc::new(Mutex::new(Vec::new())));
    tokio::spawn(serve(listener, payments.clone()));
    let dir = tempfile::tempdir()?;
    let journal = Journal::open_async(dir.path()).await?;

    for call in ["first call", "retry"] {
        let outcome = pay(&journal, bank).await?;
        println!("{call}: {}", outcome.message());
        assert!(matches!(outcome, Outcome::Unknown(_)));
    }

    let look_up = Reconciler::new_async(Duration::from_secs(30), move |inquiry| async move {
        let found =
            request(TcpStream::connect(bank).await?, "GET", inquiry.idempotency_key()).await?;
        Ok(found.map_or(Verdict::NotApplied, Verdict::Applied))
    });
    journal.register_reconciler("pay", look_up);
    let outcome = pay(&journal, bank).await?;
    println!("retry with a reconciler: {}", outcome.message());
    assert!(
        matches!(outcome, Outcome::Done(done) if done.value().is_some_and(|v| v == "receipt-1"))
    );

    let taken = payments.lock().map_err(|_| "the service panicked")?.len();
    println!("payments taken: {taken}");
    assert_eq!(taken, 1);
    Ok(())
}

/// Returns the body of a 200, and `None` for a 404.
async fn request(mut stream: TcpStream, method: &str, key: &str) -> io::Result<Option<String>> {
    stream
        .write_all(
            format!("{method} /payments/{key} HTTP/1.0\r\nContent-Length: 0\r\n\r\n").as_bytes(),
        )
        .await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await?;
    match reply.split_once("\r\n\r\n") {
        Some(("HTTP/1.0 200 OK", body)) => Ok(Some(body.to_owned())),
        Some(("HTTP/1.0 404 Not Found", _)) => Ok(None),
        _ => Err(io::Error::other("the service hung up without a reply")),
    }
}

/// Takes every payment that it is sent, even twice, and answers only look-ups.
async fn serve(listener: TcpListener, payments: Arc<Mutex<Vec<String>>>) -> io::Result<()> {
    loop {
        let mut stream = BufReader::new(listener.accept().await?.0);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await? > 0 {}
        let path = head.split(' ').nth(1).unwrap_or_default().to_owned();
        let found = {
            let mut payments = payments.lock().map_err(|_| io::Error::other("poisoned"))?;
            if head.starts_with("POST") {
                payments.push(path);
                continue;
            }
            payments.iter().position(|paid| *paid == path)
        };
        let reply = match found {
            Some(index) => format!("HTTP/1.0 200 OK\r\n\r\nreceipt-{}", index + 1),
            None => "HTTP/1.0 404 Not Found\r\n\r\n".to_owned(),
        };
        stream.write_all(reply.as_bytes()).await?;
    }
}
