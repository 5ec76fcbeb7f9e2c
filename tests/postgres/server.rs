//! The ways to a world's journal.

use std::time::Duration;

use action_journal::{Journal, Outcome, Reconciler, Verdict};

use crate::relay::Relay;
use crate::shell::eventually;
use crate::support::{World, op};

impl World {
    pub(crate) fn url(&self) -> String {
        assert!(!self.path().is_absolute(), "run this through scripts/with-postgres");
        self.path().display().to_string()
    }

    /// It has kernel locks of its own, which is all that sets a machine apart.
    pub(crate) fn url_from_elsewhere(&self) -> String {
        self.url() + "-elsewhere"
    }

    pub(crate) fn open_elsewhere(&self) -> Journal {
        Journal::open(self.url_from_elsewhere()).unwrap()
    }

    pub(crate) fn open_by_relay(&self) -> (Journal, Relay) {
        let relay = Relay::new();
        (Journal::open(relay.reroute(&self.url()) + "&connect_timeout=2").unwrap(), relay)
    }

    pub(crate) fn schema(&self) -> String {
        self.url().split("schema=").nth(1).unwrap().split('&').next().unwrap().to_owned()
    }

    /// An administrator's session, in the journal's schema.
    pub(crate) fn sql(&self) -> postgres::Client {
        let url = std::env::var("TEST_POSTGRES").unwrap();
        let mut client = postgres::Client::connect(&url, postgres::NoTls).unwrap();
        client.batch_execute(&format!("SET search_path = {}", self.schema())).unwrap();
        client
    }

    /// Looks at the effects, and at once believes what it sees.
    pub(crate) fn reconciler(&self) -> Reconciler {
        let world = self.clone();
        Reconciler::new(Duration::ZERO, move |inquiry| {
            let found = world.effects().into_iter().find(|it| it == inquiry.operation_id());
            Ok(found.map_or(Verdict::NotApplied, Verdict::Applied))
        })
    }

    /// The first answer after the server has noticed that the executor's connection is gone.
    pub(crate) fn retry_once_unlocked(&self, journal: &Journal, id: &str) -> Outcome<String> {
        let last = std::cell::RefCell::new(None);
        eventually(|| {
            let outcome = self.run(journal, op(id).reconciler(self.reconciler()));
            last.borrow_mut().insert(outcome).name() != "in_progress"
        });
        last.into_inner().unwrap()
    }
}
