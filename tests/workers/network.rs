//! What else can befall workers whose journal is in PostgreSQL.

use std::process::{Child, Command};

use crate::random::Random;
use crate::relay::Relay;

/// The server is restarted after each so many kills.
const KILLS_PER_RESTART: u64 = 30;

pub(crate) struct Network {
    relay: Relay,
    restarting: Option<Child>,
    pub(crate) cuts: usize,
    pub(crate) restarts: u64,
}

impl Network {
    pub(crate) fn is_used() -> bool {
        std::env::var_os("TEST_POSTGRES").is_some()
    }

    pub(crate) fn new() -> Self {
        Self { relay: Relay::new(), restarting: None, cuts: 0, restarts: 0 }
    }

    pub(crate) fn connect(&self, worker: &mut Command) {
        worker.env("TEST_POSTGRES", self.relay.reroute(&std::env::var("TEST_POSTGRES").unwrap()));
    }

    /// The workers carry on meanwhile.
    pub(crate) fn strike(&mut self, random: &mut Random, kills: u64) {
        self.cuts += self.relay.cut(|| random.one_in(8));
        if kills / KILLS_PER_RESTART > self.restarts {
            self.await_server();
            let mut ctl = Command::new(std::env::var("TEST_POSTGRES_DIR").unwrap() + "/ctl");
            // As in a crash, it writes nothing more, and recovers from its WAL.
            self.restarting = Some(ctl.args(["restart", "--mode", "immediate"]).spawn().unwrap());
            self.restarts += 1;
        }
    }

    pub(crate) fn await_server(&mut self) {
        assert!(self.restarting.take().is_none_or(|mut ctl| ctl.wait().unwrap().success()));
    }
}
