//! Tools that send through reqwest, against a provider on loopback that counts effects.

use std::collections::{HashMap, VecDeque};
use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use action_journal::{HttpProfile, Journal, Operation, ReqwestClient};
use serde_json::json;

#[derive(Clone)]
enum Fault {
    None,
    /// It stores a 402 under the key. With any other status it does not look at the key.
    Status(u16),
    LoseReply,
    CutBody,
    Redirect(u16, String),
}

#[derive(Default)]
struct Books {
    faults: VecDeque<Fault>,
    stored: HashMap<String, u16>,
    keys: Vec<String>,
    effects: Vec<String>,
}

struct Bank {
    url: String,
    books: Arc<Mutex<Books>>,
}

impl Bank {
    fn start(faults: impl IntoIterator<Item = Fault>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let books = Books { faults: faults.into_iter().collect(), ..Books::default() };
        let books = Arc::new(Mutex::new(books));
        let shared = books.clone();
        std::thread::spawn(move || {
            listener.incoming().for_each(|it| serve(&it.unwrap(), &mut shared.lock().unwrap()))
        });
        Self { url, books }
    }

    fn profile(&self) -> Option<HttpProfile> {
        Some(serde_json::from_value(json!({"like": "stripe", "urls": [self.url]})).unwrap())
    }

    /// The suffix of each write's key, and the effects.
    fn seen(&self) -> (String, String) {
        let books = self.books.lock().unwrap();
        let numbers = books.keys.iter().map(|key| key.get(33..).unwrap_or("0"));
        (numbers.collect(), books.effects.concat())
    }
}

fn serve(mut stream: &TcpStream, books: &mut Books) {
    let mut reader = BufReader::new(stream);
    let head = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let head = Vec::from_iter(head);
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name));
    let mut body = String::new();
    let length = header("content-length: ").map_or(0, |it| it.parse().unwrap());
    reader.take(length).read_to_string(&mut body).unwrap();

    let (mut status, mut fault) = (404, Fault::None);
    if head[0].starts_with("POST") {
        let key = header("idempotency-key: ").map(str::to_owned);
        books.keys.extend(key.clone());
        fault = books.faults.pop_front().unwrap_or(Fault::None);
        status = match (&fault, key.as_ref().and_then(|key| books.stored.get(key))) {
            (Fault::Status(status) | Fault::Redirect(status @ 307, _), _) | (_, Some(status)) => {
                *status
            }
            (_, None) => {
                books.effects.push(body);
                200
            }
        };
        books.stored.extend(key.zip(matches!(status, 200 | 402).then_some(status)));
    }
    let (status, more) = match fault {
        Fault::LoseReply => return,
        Fault::CutBody => (status, "content-length: 99".to_owned()),
        Fault::Redirect(status, url) => (status, format!("location: {url}")),
        Fault::None | Fault::Status(_) => (status, "content-length: 2".to_owned()),
    };
    let _ = stream.write_all(
        format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{more}\r\n\r\nok").as_bytes(),
    );
}

/// Nothing can listen on port 0, so a connection to it is refused.
const CLOSED: &str = "http://127.0.0.1:0";

/// Calls a tool that posts each letter of `bodies` from a task of its own, and tries each `tries`
/// times. Returns the outcomes of `calls` calls.
async fn outcomes(
    url: &str,
    profile: Option<HttpProfile>,
    bodies: &'static str,
    tries: u32,
    calls: u32,
) -> String {
    let folder = tempfile::tempdir().unwrap();
    let journal = Journal::open_async(folder.path()).await.unwrap();
    let client =
        ReqwestClient::new(reqwest::Client::builder().no_proxy(), Default::default()).unwrap();
    let mut names = Vec::new();
    for _ in 0..calls {
        let (client, url) = (client.clone(), format!("{url}/pay"));
        let operation = Operation::new("pay:17", "pay", &17).unwrap().http(profile.clone());
        let outcome = journal.run_async(operation, move |attempt| async move {
            for body in bodies.chars() {
                for left in (0..tries).rev() {
                    let request = client.during(&attempt).post(&url).body(body.to_string());
                    let sent = tokio::spawn(async move {
                        let response = request.send().await?.error_for_status()?;
                        assert_eq!(response.url().path(), "/pay");
                        Ok::<_, reqwest_middleware::Error>(response.text().await?)
                    });
                    match sent.await.unwrap() {
                        Ok(_) => break,
                        Err(error) if left == 0 => return Err(error.into()),
                        Err(_) => {}
                    }
                }
            }
            Ok(())
        });
        names.push(outcome.await.unwrap().name());
    }
    names.join(" ")
}

#[tokio::test]
async fn refusals_fail_and_the_retry_has_a_new_key() {
    assert_eq!(outcomes(CLOSED, None, "a", 1, 2).await, "failed failed");
    let bank = Bank::start([402, 429, 404].map(Fault::Status));
    assert_eq!(outcomes(&bank.url, bank.profile(), "a", 1, 4).await, "failed failed failed done");
    assert_eq!(bank.seen(), ("0123".into(), "a".into()));
}

#[tokio::test]
async fn lost_reply_is_resent_only_under_a_key_and_keeps_it() {
    let bank = Bank::start([Fault::LoseReply, Fault::Status(429), Fault::Status(404)]);
    assert_eq!(
        outcomes(&bank.url, bank.profile(), "a", 1, 4).await,
        "unknown unknown unknown done"
    );
    assert_eq!(bank.seen(), ("0000".into(), "a".into()));

    let bank = Bank::start([Fault::LoseReply]);
    assert_eq!(outcomes(&bank.url, None, "a", 1, 2).await, "unknown unknown");
    assert_eq!(bank.seen(), (String::new(), "a".into()));
}

#[tokio::test]
async fn identical_requests_have_their_own_keys_and_a_resend_does_not() {
    let bank = Bank::start([Fault::CutBody, Fault::None, Fault::LoseReply]);
    assert_eq!(outcomes(&bank.url, bank.profile(), "aa", 2, 1).await, "done");
    assert_eq!(bank.seen(), ("0011".into(), "aa".into()));
}

#[tokio::test]
async fn refusal_after_a_success_needs_keys() {
    for (is_keyed, expected, effects) in
        [(true, "unknown done", "ab"), (false, "unknown unknown", "a")]
    {
        let bank = Bank::start([Fault::None, Fault::Status(402)]);
        assert_eq!(
            outcomes(&bank.url, bank.profile().filter(|_| is_keyed), "ab", 1, 2).await,
            expected
        );
        assert_eq!(bank.seen().1, effects);
    }
}

#[tokio::test]
async fn failure_after_a_redirect_proves_nothing() {
    for location in ["/missing", CLOSED] {
        let bank = Bank::start([Fault::Redirect(303, location.into())]);
        assert_eq!(outcomes(&bank.url, bank.profile(), "a", 1, 2).await, "unknown done");
        assert_eq!(bank.seen(), ("00".into(), "a".into()));
    }
    let other = Bank::start([Fault::LoseReply]);
    let bank = Bank::start([Fault::Redirect(307, other.url.clone())]);
    assert_eq!(outcomes(&bank.url, bank.profile(), "a", 1, 2).await, "unknown unknown");
    assert_eq!((bank.seen().1, other.seen().1), (String::new(), "a".into()));
}
