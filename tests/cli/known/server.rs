//! A small HTTP server on loopback.

use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::{TcpListener, TcpStream};

pub(super) struct Request {
    pub(super) method: String,
    pub(super) path: String,
    pub(super) body: Vec<u8>,
}

/// The status, which may be followed by header lines, and the body. `None` drops the connection.
pub(super) type Response = Option<(&'static str, Vec<u8>)>;

/// Serves until the test process ends, one request at a time. Returns its URL.
pub(super) fn serve(respond: impl FnMut(&Request, &str) -> Response + Send + 'static) -> String {
    serve_on(TcpListener::bind("127.0.0.1:0").unwrap(), respond)
}

pub(super) fn serve_on(
    listener: TcpListener,
    mut respond: impl FnMut(&Request, &str) -> Response + Send + 'static,
) -> String {
    let url = format!("http://{}", listener.local_addr().unwrap());
    let own_url = url.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            if let Some((status, body)) = read(&stream).and_then(|it| respond(&it, &own_url)) {
                let head = format!(
                    "HTTP/1.1 {status}\r\nContent-Type: application/json\r\nConnection: close\r\n\
                     Content-Length: {}\r\n\r\n",
                    body.len()
                );
                let _ = stream.write_all(&[head.as_bytes(), &body].concat());
            }
        }
    });
    url
}

/// An address at which nothing listens. It is in 127.0.0.0/8, but no other test binds there.
pub(super) fn closed_address() -> std::net::SocketAddr {
    let free = TcpListener::bind("127.0.0.2:0").or_else(|_| TcpListener::bind("127.0.0.1:0"));
    free.unwrap().local_addr().unwrap()
}

fn read(mut stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| {
        head.iter().find_map(|line| Some(line.to_lowercase().strip_prefix(name)?.trim().to_owned()))
    };
    if header("expect:").is_some() {
        stream.write_all(b"HTTP/1.1 100 Continue\r\n\r\n").ok()?;
    }
    let mut body = vec![0; header("content-length:").map_or(0, |it| it.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    let mut words = head.first()?.split(' ').map(str::to_owned);
    Some(Request { method: words.next()?, path: words.next()?, body })
}
