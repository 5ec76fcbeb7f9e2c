//! The URL of a journal: a PostgreSQL URL with a few extra parameters.
//!
//! No message here quotes the URL or a value in it, since a typo can put the password anywhere.

use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio_postgres::Config;
use tokio_postgres::config::Host;

use super::tls::Tls;
use crate::error::{Error, Result, with_causes};
use crate::store::local::locate;
use crate::sys::Disk;

const FORM: &str = "write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE, with \
                    @ / ? & and % in a name or a value as %40 %2F %3F %26 and %25";

/// The parameters that are passed to `tokio_postgres` unchanged.
const PASSED_ON: [&str; 10] = [
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "host",
    "options",
    "password",
    "port",
    "sslnegotiation",
    "user",
];

/// PostgreSQL truncates a longer name, so two journals could end up in one schema.
const MAX_SCHEMA_BYTES: usize = 63;

#[derive(Clone, Debug)]
pub(crate) struct Address {
    /// The URL without its password.
    pub(crate) shown: String,
    /// Where this machine keeps its kernel locks, in a folder for each journal.
    pub(crate) locks: PathBuf,
    pub(super) config: Config,
    pub(super) tls: Tls,
    pub(super) schema: String,
    pub(super) shared_roots: Vec<PathBuf>,
    pub(super) pool_size: usize,
    pub(super) allows_fsync_off: bool,
}

impl Address {
    pub(crate) fn parse(disk: &(dyn Disk + 'static), url: &str) -> Result<Self> {
        let parts =
            Parts::of(url).ok_or_else(|| Error::invalid("the journal's URL is malformed", FORM))?;
        let (mut tls, mut schema, mut locks) = (Tls::default(), "action_journal".to_owned(), None);
        let (mut passed_on, mut shared_roots, mut pool_size) = (Vec::new(), Vec::new(), 8);
        let mut allows_fsync_off = false;
        let defaults = tls_parameters_from_environment();
        for parameter in defaults.iter().map(String::as_str).chain(parts.parameters()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let wrong = |what: &str| {
                Error::invalid(format!("`{name}` in the journal's URL must be {what}"), FORM)
            };
            if PASSED_ON.contains(&name) {
                passed_on.push(parameter);
                continue;
            }
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            let folder = || match Path::new(&value).is_absolute() {
                true => locate(disk, value.as_ref()),
                false => Err(wrong("an absolute path")),
            };
            match name {
                "schema" if is_plain_name(&value) => schema = value,
                "schema" => return Err(wrong("1 to 63 of the characters a-z, 0-9 and _")),
                "locks" => locks = Some(folder()?),
                "shared_root" => shared_roots.push(folder()?),
                "pool_size" => {
                    let size = value.parse().ok().filter(|size| (1..=1024).contains(size));
                    pool_size = size.ok_or_else(|| wrong("a number from 1 to 1024"))?;
                }
                "allow_fsync_off" => {
                    allows_fsync_off = value.parse().map_err(|_| wrong("true or false"))?
                }
                "sslmode" => tls
                    .set_mode(&value)
                    .ok_or_else(|| wrong("disable, prefer, require, verify-ca or verify-full"))?,
                "sslrootcert" => tls.roots = Some(value.into()),
                "sslcert" => tls.certificate = Some(value.into()),
                "sslkey" => tls.key = Some(value.into()),
                // Only a writable server is ever used, whatever this says.
                "target_session_attrs" => {}
                _ => return Err(unknown_parameter(name, parts.has_password_parameter())),
            }
        }
        let (login, place) = (parts.login, parts.place);
        let config = client_config(&format!("postgres://{login}{place}?{}", passed_on.join("&")))?;
        let locks = locks.map_or_else(|| default_locks(disk), Ok)?;
        let shown = without_password(url);
        Ok(Self { shown, locks, config, tls, schema, shared_roots, pool_size, allows_fsync_off })
    }

    /// The time limit for connecting, and for reconnecting.
    pub(super) fn timeout(&self) -> Duration {
        self.config.get_connect_timeout().copied().unwrap_or(Duration::from_secs(10))
    }

    /// The servers to try, in order.
    pub(super) fn servers(&self) -> impl Iterator<Item = (&Host, u16)> {
        let (hosts, ports) = (self.config.get_hosts(), self.config.get_ports());
        let port = move |at| if ports.len() == hosts.len() { ports.get(at) } else { ports.last() };
        let server = move |(at, host)| (host, port(at).copied().unwrap_or(5432));
        hosts.iter().enumerate().map(server).filter(|(host, _)| !is_blank(host))
    }
}

pub(crate) fn without_password(url: &str) -> String {
    let Some(parts) = Parts::of(url) else { return "postgres://…".to_owned() };
    let login =
        parts.login.split_once(':').map_or(parts.login.to_owned(), |(user, _)| format!("{user}@"));
    let kept: Vec<_> = parts.parameters().filter(|it| !it.starts_with("password=")).collect();
    let mark = if kept.is_empty() { "" } else { "?" };
    format!("{}://{login}{}{mark}{}", parts.scheme, parts.place, kept.join("&"))
}

struct Parts<'a> {
    scheme: &'a str,
    /// With its `@`.
    login: &'a str,
    /// The servers and the database.
    place: &'a str,
    query: &'a str,
}

impl<'a> Parts<'a> {
    /// Returns `None` if it is ambiguous where the password ends.
    fn of(url: &'a str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://")?;
        let (login, rest) = rest.split_at(rest.find('@').map_or(0, |at| at + 1));
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let is_clear = !login.contains(['/', '?']) && !rest.contains('@');
        is_clear.then_some(Self { scheme, login, place, query })
    }

    fn parameters(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.query.split('&').filter(|parameter| !parameter.is_empty())
    }

    fn has_password_parameter(&self) -> bool {
        self.parameters().any(|parameter| parameter.starts_with("password="))
    }
}

/// Ignoring these variables would verify less than the user has asked for.
fn tls_parameters_from_environment() -> Vec<String> {
    let parameter = |name: &str| {
        let value = std::env::var(format!("PG{}", name.to_uppercase())).ok()?;
        let value = utf8_percent_encode(&value, NON_ALPHANUMERIC).to_string();
        (!value.is_empty()).then(|| format!("{name}={value}"))
    };
    ["sslmode", "sslrootcert", "sslcert", "sslkey"].into_iter().filter_map(parameter).collect()
}

fn client_config(url: &str) -> Result<Config> {
    let mut config: Config = url.parse().map_err(|cause| {
        Error::invalid(format!("the journal's URL is an {}", with_causes(&cause)), FORM)
    })?;
    if config.get_hosts().iter().all(is_blank) {
        let hint = "give one, or a socket's folder as in postgres:///DATABASE?host=/run/postgresql";
        return Err(Error::invalid("the journal's URL names no host", hint));
    }
    if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
        config.password(password);
    }
    if config.get_application_name().is_none() {
        config.application_name("action-journal");
    }
    Ok(config)
}

fn default_locks(disk: &(dyn Disk + 'static)) -> Result<PathBuf> {
    let folder = crate::sys::state_home().ok_or_else(|| {
        let message = "there is no home folder to keep this machine's locks in";
        Error::invalid(message, "name a folder with `locks=` in the URL")
    })?;
    locate(disk, &folder.join("action-journal-locks"))
}

fn unknown_parameter(name: &str, may_be_secret: bool) -> Error {
    let what =
        if may_be_secret { "a parameter".to_owned() } else { format!("the parameter `{name}`") };
    let known = "schema, locks, shared_root, pool_size, allow_fsync_off, sslmode, sslrootcert, sslcert, sslkey";
    let hint = format!("it takes {known}, {}", PASSED_ON.join(", "));
    Error::invalid(format!("the journal's URL has {what}, which is not known"), hint)
}

fn is_blank(host: &Host) -> bool {
    matches!(host, Host::Tcp(name) if name.is_empty())
}

/// Such a name means the same in SQL whether or not it is quoted.
fn is_plain_name(name: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    (1..=MAX_SCHEMA_BYTES).contains(&name.len()) && name.bytes().all(is_plain)
}
