//! One session with the server, set up so that a commit is durable and a lock outlives no machine.

use std::collections::HashMap;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::Address;
use super::fault::Fault;
use super::pooler;
use super::socket::Socket;
use crate::error::ErrorKind;
use crate::wait::WaitLimit;

/// A server that takes this long over one statement counts as lost.
const STATEMENT_LIMIT: Duration = Duration::from_secs(30);

/// Whatever the server's or the role's defaults are. A setting that this version lacks is skipped.
///
/// It changes nothing unless it runs in the server process `$2`. A pooler may have chosen another,
/// and the settings would then reach its other clients.
const SET_UP: &str = "
    SELECT pg_is_in_recovery() OR current_setting('transaction_read_only')::boolean,
           current_setting('server_encoding') IN ('UTF8', 'SQL_ASCII'),
           current_setting('fsync')::boolean,
           pg_backend_pid(),
           count(set_config(name, value, false))
    FROM (VALUES
        ('search_path', quote_ident($1)),
        -- Otherwise a crash could take an `executing` whose effect ran, or a reported outcome.
        ('synchronous_commit',
            CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END),
        ('default_transaction_isolation', 'read committed'),
        -- A session that holds a lock is idle for as long as its effect takes.
        ('idle_session_timeout', '0'),
        -- The server frees the locks of a machine that has been silent for half a minute.
        ('tcp_keepalives_idle', '15'), ('tcp_keepalives_interval', '5'), ('tcp_keepalives_count', '3'),
        ('tcp_user_timeout', '30000'),
        -- A statement is planned once, and by index even if the tables were small then.
        ('plan_cache_mode', 'force_generic_plan'), ('enable_seqscan', 'off'), ('jit', 'off')
    ) AS wanted (name, value)
    WHERE current_setting(name, true) IS NOT NULL AND pg_backend_pid() = $2";

pub(super) type Parameters<'a> = [&'a (dyn ToSql + Sync)];

/// The fields are dropped in this order, so that the last can say goodbye.
pub(super) struct Connection {
    pub(super) client: Client,
    statements: HashMap<&'static str, Statement>,
    pub(super) traffic: Traffic,
    /// Whether the server syncs what it commits.
    pub(super) syncs: bool,
}

/// The half of the client that reads and writes.
pub(super) struct Traffic {
    socket: Socket,
    work: Pin<Box<dyn Future<Output = Result<(), tokio_postgres::Error>> + Send>>,
}

impl Connection {
    /// To the first server that can be written.
    pub(super) fn open(address: &Address, tls: &MakeRustlsConnect) -> Result<Self, Fault> {
        let mut failure = None;
        for (host, port) in address.servers() {
            match Self::open_at(address, host, port, tls) {
                Err(lost @ Fault::Lost(_)) => failure = Some(lost),
                other => return other,
            }
        }
        Err(failure.expect("an address has a server"))
    }

    fn open_at(
        address: &Address,
        host: &Host,
        port: u16,
        tls: &MakeRustlsConnect,
    ) -> Result<Self, Fault> {
        let wait_limit = WaitLimit::new(address.timeout());
        let log_in = || Self::log_in(address, (host, port), tls.clone(), &wait_limit);
        let mut connection = log_in()?;
        let set_up = |Self { client, traffic, .. }: &mut Self, process: i32| {
            let parameters = [(&address.schema as _, Type::TEXT), (&process as _, Type::INT4)];
            traffic.carry(&wait_limit, client.query_typed_one(SET_UP, &parameters))
        };
        let announced = pooler::announced_process(&connection.client);
        let mut found = set_up(&mut connection, announced)?;
        let process: i32 = found.try_get(3)?;
        if process != announced {
            pooler::check_keeps_session(&mut connection, process, log_in()?, &wait_limit)?;
            found = set_up(&mut connection, process)?;
            pooler::require(found.try_get::<_, i32>(3)? == process)?;
        }
        if found.try_get(0)? {
            // Its locks would exclude nobody.
            return Err(Fault::Lost("it is a standby, or read-only".to_owned()));
        }
        if !found.try_get(1)? {
            // Otherwise a result could be refused once its effect has run.
            let (why, hint) = ("its encoding is not UTF-8".to_owned(), "use a database that is");
            return Err(Fault::Refused { kind: ErrorKind::NotAJournal, why, hint });
        }
        connection.syncs = found.try_get(2)?;
        Ok(connection)
    }

    /// Sends no statement.
    fn log_in(
        address: &Address,
        (host, port): (&Host, u16),
        mut tls: MakeRustlsConnect,
        wait_limit: &WaitLimit,
    ) -> Result<Self, Fault> {
        let mut config = address.config.clone();
        let (name, demand) = match host {
            Host::Tcp(name) => (name.as_str(), address.tls.demand()),
            Host::Unix(_) => ("", SslMode::Disable),
        };
        let Ok(tls) = MakeTlsConnect::<Socket>::make_tls_connect(&mut tls, name);
        let socket = Socket::connect(host, port, wait_limit)?;
        let mut logging_in = pin!(config.ssl_mode(demand).connect_raw(socket.clone(), tls));
        let (client, work) = socket.drive(wait_limit, |cx| logging_in.as_mut().poll(cx))??;
        let traffic = Traffic { socket, work: Box::pin(work) };
        Ok(Self { client, statements: HashMap::new(), traffic, syncs: false })
    }

    /// Runs one statement as a transaction of its own, and returns once that has committed.
    pub(super) fn query(
        &mut self,
        sql: &'static str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<Row>, Fault> {
        let wait_limit = WaitLimit::new(STATEMENT_LIMIT);
        if !self.statements.contains_key(sql) {
            let statement = self.traffic.carry(&wait_limit, self.client.prepare(sql))?;
            self.statements.insert(sql, statement);
        }
        self.traffic.carry(&wait_limit, self.client.query(&self.statements[sql], parameters))
    }

    /// For a statement that always gives one row.
    pub(super) fn query_one(
        &mut self,
        sql: &'static str,
        parameters: &Parameters<'_>,
    ) -> Result<Row, Fault> {
        self.query(sql, parameters)?.pop().ok_or_else(|| super::damaged("a row is missing").into())
    }

    /// Runs several statements as one transaction.
    pub(super) fn run_script(&mut self, sql: &str) -> Result<(), Fault> {
        self.traffic.carry(&WaitLimit::new(STATEMENT_LIMIT), self.client.batch_execute(sql))
    }
}

impl Traffic {
    pub(super) fn carry<T>(
        &mut self,
        wait_limit: &WaitLimit,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Fault> {
        let mut request = pin!(request);
        self.socket.drive(wait_limit, |cx| {
            if let Poll::Ready(reply) = request.as_mut().poll(cx) {
                return Poll::Ready(reply.map_err(Fault::from));
            }
            let ended = std::task::ready!(self.work.as_mut().poll(cx));
            self.work = Box::pin(std::future::pending());
            Poll::Ready(Err(
                ended.map_or_else(Fault::from, |()| Fault::Lost("it hung up".to_owned()))
            ))
        })?
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        // With the client gone, this tells the server, which would otherwise log a broken connection.
        let _ = self.work.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    }
}
