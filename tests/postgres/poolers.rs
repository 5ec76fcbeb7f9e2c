//! A real PgBouncer between the journal and the server. `PGBOUNCER` names another build of it.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt as _;
use std::process::{Child, Command, Stdio};

use action_journal::{ErrorKind, Inspector, Journal};
use postgres::{Client, NoTls, SimpleQueryMessage};

use crate::shell::eventually;
use crate::support::{World, is_fresh, is_replay, op};

struct PgBouncer {
    child: Child,
    /// The test server's URL, and the same by way of the pooler.
    server: String,
    url: String,
    _config: tempfile::NamedTempFile,
}

fn program() -> Command {
    Command::new(std::env::var("PGBOUNCER").unwrap_or("pgbouncer".to_owned()))
}

/// Since version 1.21, it can carry prepared statements from one session to another.
fn can_track_prepared_statements() -> bool {
    let said = String::from_utf8(program().arg("--version").output().unwrap().stdout).unwrap();
    let numbers = said.split_whitespace().nth(1).unwrap().split('.');
    Vec::from_iter(numbers.map(|number| number.parse::<u32>().unwrap())) >= vec![1, 21]
}

impl PgBouncer {
    fn start(settings: &str) -> Self {
        let server = std::env::var("TEST_POSTGRES").unwrap();
        let direct: postgres::Config = server.parse().unwrap();
        let (user, server_port) = (direct.get_user().unwrap(), direct.get_ports()[0]);
        let password = String::from_utf8_lossy(direct.get_password().unwrap());
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let config = tempfile::NamedTempFile::new().unwrap();
        let text = format!(
            "[databases]\n\
             postgres = host=127.0.0.1 port={server_port} user={user} password={password}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = any\n{settings}\n"
        );
        fs::write(&config, text).unwrap();
        let mut command = program();
        // It refuses to run as root.
        if rustix::process::geteuid().is_root() {
            const NOBODY: u32 = 65534;
            std::os::unix::fs::chown(&config, Some(NOBODY), None).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        let child = command.arg(config.path()).stderr(Stdio::null()).spawn().unwrap();
        let url = server.replace(&format!(":{server_port}/"), &format!(":{port}/"));
        let pooler = Self { child, server, url, _config: config };
        eventually(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
        pooler
    }

    fn url_of(&self, world: &World) -> String {
        world.url().replace(&self.server, &self.url)
    }

    /// What other clients find in as many of the server's sessions, which they occupy together.
    fn search_paths(&self, sessions: usize) -> Vec<String> {
        let mut clients = Vec::from_iter((0..sessions).map(|_| Client::connect(&self.url, NoTls)));
        let begin = if sessions > 1 { "BEGIN;" } else { "" };
        let mut paths = Vec::new();
        for client in clients.iter_mut().map(|client| client.as_mut().unwrap()) {
            for message in client.simple_query(&format!("{begin} SHOW search_path")).unwrap() {
                if let SimpleQueryMessage::Row(row) = message {
                    paths.push(row.get(0).unwrap().to_owned());
                }
            }
        }
        if sessions > 1 {
            clients.iter_mut().flatten().for_each(|it| it.batch_execute("COMMIT").unwrap());
        }
        paths
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn pooler_that_shares_sessions_is_refused_and_no_setting_leaks_to_its_other_clients() {
    let world = World::new();
    drop(world.open());
    let prepared: &[&str] = match can_track_prepared_statements() {
        true => &["max_prepared_statements = 0", "max_prepared_statements = 100"],
        false => &[""],
    };
    let pools =
        [("transaction", 1, 0), ("transaction", 2, 0), ("transaction", 2, 1), ("statement", 1, 0)];
    for (mode, size, round_robin) in pools {
        for prepared in prepared {
            let pooler = PgBouncer::start(&format!(
                "pool_mode = {mode}\ndefault_pool_size = {size}\n\
                 server_round_robin = {round_robin}\n{prepared}"
            ));
            let (url, before) = (pooler.url_of(&world), pooler.search_paths(size));
            let refusals = [Journal::open(&url).err(), Inspector::open(&url).err()];
            assert_eq!(pooler.search_paths(size), before, "{mode} {prepared}");
            for error in refusals.map(Option::unwrap) {
                assert_eq!(error.kind(), ErrorKind::NotAJournal, "{error}");
                assert!(error.to_string().contains("transaction or statement mode"), "{error}");
            }
        }
    }
}

#[test]
fn pooler_that_keeps_sessions_works_even_with_none_to_spare() {
    for size in [1, 10] {
        let pooler = PgBouncer::start(&format!("pool_mode = session\ndefault_pool_size = {size}"));
        let (world, before) = (World::new(), pooler.search_paths(1));
        let journal = Journal::open(pooler.url_of(&world)).unwrap();
        let outcome = journal.run(op("a"), |_| {
            assert_eq!(world.run(&world.open_elsewhere(), op("a")).name(), "in_progress");
            world.act("a")
        });
        assert!(is_fresh(&outcome.unwrap()) && is_replay(&world.run(&journal, op("a"))));
        drop(journal);
        assert_eq!((world.effects().len(), pooler.search_paths(1)), (1, before));
    }
}
