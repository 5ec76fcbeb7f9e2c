//! The servers that a journal's parameters lead to, and the ways of logging in to each.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::fault::Fault;
use super::libpq::{Parameters, password_file, user_file};
use super::socket::Host;
use super::tls::Tls;
use crate::error::{Error, ErrorKind, Result};
use crate::sys::account_name;

const DEFAULT_PORT: u16 = 5432;

/// The `Debug` of a `Config` leaves its password out.
#[derive(Clone, Debug)]
pub(super) struct Servers {
    all: Vec<Server>,
    /// It has the user and the database.
    config: Config,
    password_file: Option<PathBuf>,
    tls: Tls,
}

#[derive(Clone, Debug)]
pub(super) struct Server {
    pub(super) host: Host,
    pub(super) port: u16,
    /// What its certificate and the password file call it.
    pub(super) name: String,
}

/// One way of logging in to one server.
pub(super) struct Login<'a> {
    pub(super) server: &'a Server,
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
}

impl Servers {
    pub(super) fn new(parameters: &Parameters) -> Result<Self> {
        let all = list_servers(parameters)?;
        refuse_unsupported(parameters, &all)?;
        let usual_file = || user_file(".pgpass", "pgpass.conf");
        Ok(Self {
            all,
            config: client_config(parameters)?,
            password_file: parameters.path("passfile").or_else(usual_file),
            tls: Tls::new(parameters)?,
        })
    }

    /// Names the database in the same way, whoever logs in and however.
    pub(super) fn place(&self) -> String {
        let servers = Vec::from_iter(self.all.iter().map(|it| format!("{}:{}", it.name, it.port)));
        format!("{}/{}", servers.join(","), self.config.get_dbname().unwrap_or_default())
    }

    /// Calls `open` for each server in turn, until one can be reached. As with libpq, a server that
    /// refuses the login ends the search.
    pub(super) fn connect<T>(
        &self,
        mut open: impl FnMut(&Login<'_>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut failures = Vec::new();
        for server in &self.all {
            match self.connect_to(server, &mut open) {
                Err(Fault::Lost(why)) => failures.push(format!("{}: {why}", server.shown())),
                other => return other,
            }
        }
        Err(Fault::Lost(failures.join("; ")))
    }

    /// The password file and the certificates are read each time, so that they can be rotated.
    fn connect_to<T>(
        &self,
        server: &Server,
        open: &mut impl FnMut(&Login<'_>) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let (mut config, mut refusals) = (self.config.clone(), Vec::new());
        let about_file = self.add_password(&mut config, server);
        let modes = match server.host {
            Host::Tcp(_) => self.tls.modes_to_try(),
            Host::Unix(_) => &[SslMode::Disable],
        };
        for &mode in modes {
            let config = config.ssl_mode(mode).clone();
            let login = self.tls.connector(mode).map(|tls| Login { server, config, tls });
            match login.and_then(|login| open(&login)) {
                Err(Fault::Refused { kind: ErrorKind::Io, why, hint }) => {
                    refusals.push((why, hint))
                }
                other => return other,
            }
        }
        refusals.dedup();
        let hint = refusals[0].1;
        let mut reasons = Vec::from_iter(refusals.into_iter().map(|(why, _)| why));
        let is_about_password = reasons.iter().any(|why| why.contains("password"));
        reasons.extend(about_file.filter(|_| is_about_password));
        Err(Fault::Refused { kind: ErrorKind::Io, why: reasons.join("; "), hint })
    }

    /// Returns what to say of the password file if the login fails.
    fn add_password(&self, config: &mut Config, server: &Server) -> Option<String> {
        let file = self.password_file.as_ref().filter(|_| config.get_password().is_none())?;
        let (database, user) = (config.get_dbname(), config.get_user());
        let port = server.port.to_string();
        let login = [&*server.name, &port, database.unwrap_or_default(), user.unwrap_or_default()];
        let password = match password_file::look_up(file, login) {
            Ok(password) => password,
            Err(why_none) => return Some(why_none),
        };
        let has_space = password.trim_ascii() != password;
        config.password(password);
        let remark = if has_space { ", and the space around it counts" } else { "" };
        Some(format!("the password is from {}{remark}", file.display()))
    }
}

impl Server {
    /// `host` is a name or a socket's folder, and `address` saves looking the name up.
    fn new(host: &str, address: Option<IpAddr>, port: u16) -> Self {
        let (host, name) = match (host, address) {
            ("", Some(address)) => (Host::Tcp(address.to_string()), address.to_string()),
            (name, Some(address)) => (Host::Tcp(address.to_string()), name.to_owned()),
            ("", None) if cfg!(windows) => {
                (Host::Tcp("localhost".to_owned()), "localhost".to_owned())
            }
            (folder, None) if folder.is_empty() || folder == default_socket_folder() => {
                (Host::Unix(default_socket_folder().into()), "localhost".to_owned())
            }
            (folder, None) if folder.starts_with(['/', '@']) => {
                (Host::Unix(folder.into()), folder.to_owned())
            }
            (name, None) => (Host::Tcp(name.to_owned()), name.to_owned()),
        };
        Self { host, port, name }
    }

    fn shown(&self) -> String {
        match &self.host {
            Host::Tcp(name) => format!("{name}, port {}", self.port),
            Host::Unix(folder) => format!("{}/.s.PGSQL.{}", folder.display(), self.port),
        }
    }
}

/// libpq has this compiled in. Linux distributions choose the first, and other builds the second.
fn default_socket_folder() -> &'static str {
    const PACKAGED: &str = "/var/run/postgresql";
    if Path::new(PACKAGED).is_dir() { PACKAGED } else { "/tmp" }
}

fn list_servers(parameters: &Parameters) -> Result<Vec<Server>> {
    let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(|name| parameters.list(name));
    let count = hosts.len().max(addresses.len()).max(1);
    if !hosts.is_empty() && !addresses.is_empty() && hosts.len() != addresses.len() {
        return Err(parameters.refusal("hostaddr", "must have one address for each host"));
    }
    if ports.len() > 1 && ports.len() != count {
        return Err(parameters.refusal("port", "must be one port, or one for each host"));
    }
    let server = |at: usize| {
        let address = addresses.get(at).filter(|address| !address.is_empty());
        let address = address.map(|address| address.parse()).transpose();
        let address = address.map_err(|_| parameters.refusal("hostaddr", "must be numeric"))?;
        let port = match ports.get(at).or(ports.first()).filter(|port| !port.is_empty()) {
            Some(port) => port.parse().ok().filter(|&port| port != 0),
            None => Some(DEFAULT_PORT),
        };
        let port = port.ok_or_else(|| parameters.refusal("port", "must be from 1 to 65535"))?;
        Ok(Server::new(hosts.get(at).map_or("", String::as_str), address, port))
    };
    (0..count).map(server).collect()
}

fn client_config(parameters: &Parameters) -> Result<Config> {
    let mut config = Config::new();
    let user =
        parameters.text("user").map(String::from).or_else(account_name).ok_or_else(|| {
            let message = "no PostgreSQL user is named, and this process's account has no name";
            Error::invalid(message, "name one in the URL, or with PGUSER")
        })?;
    config.dbname(parameters.text("dbname").as_deref().unwrap_or(&user)).user(user);
    if let Some(password) = parameters.bytes("password") {
        config.password(password);
    }
    if let Some(options) = parameters.text("options") {
        config.options(options);
    }
    let names = ["application_name", "fallback_application_name"];
    let name = names.into_iter().find_map(|name| parameters.text(name));
    config.application_name(name.as_deref().unwrap_or("action-journal"));

    let bindings = [
        ("disable", ChannelBinding::Disable),
        ("prefer", ChannelBinding::Prefer),
        ("require", ChannelBinding::Require),
    ];
    if let Some(binding) = parameters.choice("channel_binding", &bindings)? {
        config.channel_binding(binding);
    }
    let negotiations = [("postgres", SslNegotiation::Postgres), ("direct", SslNegotiation::Direct)];
    if let Some(negotiation) = parameters.choice("sslnegotiation", &negotiations)? {
        config.ssl_negotiation(negotiation);
    }
    Ok(config)
}

/// Ignoring one of these would check less than the user has asked for.
fn refuse_unsupported(parameters: &Parameters, servers: &[Server]) -> Result<()> {
    let has_socket = servers.iter().any(|server| matches!(server.host, Host::Unix(_)));
    let demands = [
        ("gssencmode", parameters.text("gssencmode").is_some_and(|mode| mode == "require")),
        ("require_auth", parameters.bytes("require_auth").is_some()),
        ("requirepeer", has_socket && parameters.bytes("requirepeer").is_some()),
    ];
    match demands.into_iter().find(|(_, is_made)| *is_made) {
        Some((name, _)) => Err(parameters
            .refusal(name, "asks for a check that the journal cannot make")
            .with_hint("leave it out, and identify the server with `sslmode=verify-full`")),
        None => Ok(()),
    }
}
