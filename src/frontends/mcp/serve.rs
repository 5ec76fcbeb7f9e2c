//! Runs the proxy's threads: one that reads each side, and one for each call.

use std::io::{Read, Write};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::proxy::{Options, Proxy};
use super::router::Event;
use super::transport::Lines;

/// Servers drop their work once their input ends, and clients allow about two seconds to exit.
const PARTING_LIMIT: Duration = Duration::from_millis(1500);

/// How long the server's output is read after its end. A child of its own may keep that open.
const DRAINING_LIMIT: Duration = Duration::from_secs(1);

/// What is read from one side, and what is written to it.
pub(crate) type Pipes = (Box<dyn Read + Send>, Box<dyn Write + Send>);

/// Returns once the server or its output has ended, and what became of each call is on record.
pub(crate) fn serve(
    options: Options,
    client: Pipes,
    server: Pipes,
    wait_for_server: impl FnOnce() + Send + 'static,
) {
    let proxy = Arc::new(Proxy::new(options, client.1, server.1));
    // These threads may wait for a line for ever, and must not keep the journal from closing.
    let weak = Arc::downgrade(&proxy);
    std::thread::spawn(move || {
        let mut lines = Lines::new(client.0);
        while let Some(line) = lines.next() {
            let Some(proxy) = weak.upgrade() else { return };
            proxy.handle_client(line, lines.read_at());
        }
        if let Some(proxy) = weak.upgrade() {
            proxy.router.broadcast_departure(Event::ClientLeft);
            proxy.router.wait_until_idle(PARTING_LIMIT);
            proxy.server.close();
        }
    });
    let (weak, (has_ended, ending)) = (Arc::downgrade(&proxy), mpsc::channel());
    let is_silent = has_ended.clone();
    std::thread::spawn(move || {
        Lines::new(server.0)
            .try_for_each(|line| weak.upgrade().map(|proxy| proxy.handle_server(line)));
        is_silent.send(())
    });
    std::thread::spawn(move || {
        wait_for_server();
        std::thread::sleep(DRAINING_LIMIT);
        has_ended.send(())
    });
    ending.recv().expect("one of the two says so before it ends");
    proxy.router.broadcast_departure(Event::ServerLeft);
    proxy.router.wait_until_idle(Duration::MAX);
    proxy.server.close();
}
