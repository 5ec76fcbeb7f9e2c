//! Sorts what the server sends. A call's reply waits until its outcome is durable.

use std::sync::Arc;

use super::answers::{self, INTERNAL_ERROR};
use super::json::{Envelope, Object};
use super::proxy::Proxy;
use super::reply::Reply;
use super::request::Key;
use super::router::Route;
use super::transport::Line;
use crate::frontends::stand_ins;

impl Proxy {
    pub(super) fn handle_server(self: &Arc<Self>, line: Line) {
        let (line, members) = match line {
            Line::Whole(line) => {
                let members = serde_json::from_slice::<Object>(&line);
                let leniently = |_| serde_json::from_slice(&stand_ins::for_non_finite(&line));
                let members = members.or_else(leniently).ok();
                (line, members)
            }
            Line::TooLong(envelope) => match self.stand_in_for(envelope) {
                Some(error) => (error.into_bytes(), None),
                None => return,
            },
        };
        let method = members.as_ref().and_then(|members| members.get::<String>("method"));
        let Envelope { id, is_reply } = match &members {
            Some(members) => {
                Envelope { id: members.get("id").unwrap_or_default(), is_reply: method.is_none() }
            }
            None => Envelope::skim(&line[..]),
        };
        if method.as_deref() == Some("notifications/tools/list_changed") {
            self.catalog.forget();
        }
        if !is_reply && !id.is_null() {
            self.router.note_server_request();
        }
        let Some(key) = Key::of(&id).filter(|_| is_reply) else {
            self.client.send(line);
            return;
        };
        // With no members, it says nothing of the effect.
        let members = members.unwrap_or_default();
        match self.router.deliver(&key, Reply { line, members }) {
            Some((reply, Some(Route::Listing))) => drop(self.client.send(self.listed(reply))),
            Some((reply, Some(Route::Overdue(settle)))) => {
                // Its operation may be locked by a look-up, whose reply this thread has to read.
                let (proxy, inbox) = (self.clone(), self.router.open_inbox());
                std::thread::spawn(move || {
                    settle(&reply);
                    drop((proxy, inbox));
                });
            }
            Some((reply, _)) if !self.router.is_own(&id) => drop(self.client.send(reply.line)),
            Some(_) | None => {}
        }
    }

    /// The error that takes the place of a reply that is too long.
    fn stand_in_for(self: &Arc<Self>, Envelope { id, is_reply }: Envelope) -> Option<String> {
        tracing::warn!("a message from the server was refused: {}", answers::TOO_LONG);
        let why = format!("the server's message was dropped: {}", answers::TOO_LONG);
        let error = Key::of(&id).map(|_| answers::error(&id, INTERNAL_ERROR, &why))?;
        if is_reply {
            return Some(error);
        }
        // The server may not read until its output has been read.
        let proxy = self.clone();
        std::thread::spawn(move || proxy.server.send(error));
        None
    }
}
