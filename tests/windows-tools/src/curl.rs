//! Sends the requests of the hooks' tests, with curl's flags and exit codes, where there is no curl.
//! The tests of what curl itself does need the real one.

use std::io::{self, Read as _, Write as _};
use std::net::TcpStream;
use std::time::Duration;

pub fn main(args: Vec<String>) -> i32 {
    let (mut body, mut address, mut limit, mut fails) = (String::new(), String::new(), None, false);
    let mut args = args.into_iter();
    while let Some(arg) = args.next() {
        match &*arg {
            "-d" => body = args.next().unwrap(),
            "-m" | "--max-time" => limit = args.next().unwrap().parse().ok(),
            "-A" | "-H" | "-w" => drop(args.next()),
            "-s" | "-S" => {}
            "-sf" => fails = true,
            url => address = url.strip_prefix("http://").expect(url).trim_end_matches('/').into(),
        }
    }
    let body = match body.strip_prefix('@') {
        Some("-") => io::read_to_string(io::stdin()).unwrap(),
        Some(file) => std::fs::read_to_string(file).unwrap(),
        None => body,
    };
    let Ok(mut stream) = TcpStream::connect(address) else { return 7 };
    write!(stream, "POST / HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    stream.set_read_timeout(limit.map(Duration::from_secs_f64)).unwrap();
    let mut reply = String::new();
    if stream.read_to_string(&mut reply).is_err() {
        return 28;
    }
    let (head, body) = reply.split_once("\r\n\r\n").unwrap();
    if fails && !head.contains(" 200 ") {
        return 22;
    }
    print!("{body}");
    0
}
