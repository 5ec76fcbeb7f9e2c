//! One server in a client's configuration, with and without the proxy.
//!
//! A wrapped entry holds all that is needed to unwrap it. Its secrets stay in the file, as variables.

use std::path::Path;

use serde_json::{Map, Value, json};

use crate::frontends::http_client::is_loopback;
use crate::frontends::mcp::http::Endpoint;
use crate::frontends::settings::is_journal;
use crate::model::{OperationId, mask_text};
use crate::policy::Platform;

const URL_KEYS: [&str; 3] = ["httpUrl", "url", "serverUrl"];
const TYPE_KEYS: [&str; 3] = ["type", "transport", "transportType"];
const HTTP_TYPES: [&str; 5] =
    ["http", "streamable-http", "streamable_http", "streamableHttp", "remote"];

/// A header that has none of these in its name is a setting, such as `X-MCP-Toolsets`.
const CREDENTIAL_WORDS: [&str; 8] =
    ["auth", "bearer", "cookie", "credential", "key", "pass", "secret", "token"];

/// Settings with which the client itself gets a remote server's credentials.
const SIGN_IN_KEYS: [&str; 7] = [
    "oauth",
    "auth",
    "authProviderType",
    "headersHelper",
    "http_headers_helper",
    "oauth_resource",
    "scopes",
];

/// Its value lists what else a remote server's entry had, as in `httpUrl,type=http`.
const WRAPPED_FROM: &str = "--wrapped-from";

const URL_VARIABLE: &str = "MCP_SERVER_URL";

/// Codex's keys for a token and headers that come from its own variables, and for passing those on.
const BEARER_VARIABLE: &str = "bearer_token_env_var";
const HEADER_VARIABLES: &str = "env_http_headers";
const PASSED_VARIABLES: &str = "env_vars";

/// The keys that take each other's place in the file.
pub(super) const SYNONYMS: [(&str, &str); 7] = [
    ("url", "command"),
    ("httpUrl", "command"),
    ("serverUrl", "command"),
    ("headers", "env"),
    ("headers", "environment"),
    ("http_headers", "env"),
    (BEARER_VARIABLE, PASSED_VARIABLES),
];

/// How a client is to start the proxy.
pub(crate) struct ProxyCommand {
    pub(crate) program: String,
    pub(crate) flags: Vec<String>,
    /// The parameters that the journal's URL leaves to variables, with those variables.
    pub(crate) misleading_variables: Vec<(&'static str, &'static str)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Wrapped,
    Unwrapped,
    AlreadyWrapped,
    NotWrapped,
    LeftAlone(String),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    /// Claude Desktop, Claude Code, Cursor, VS Code and Gemini CLI.
    Common,
    Codex,
    /// Its `command` is one list, with the arguments.
    OpenCode,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) name: String,
    pub(super) dialect: Dialect,
    pub(super) fields: Map<String, Value>,
}

impl Entry {
    /// `is_chosen` says that the user has asked for this server by name.
    pub(super) fn wrap(&mut self, proxy: &ProxyCommand, is_chosen: bool) -> Result<Status, String> {
        if self.proxy_words().is_some() {
            return Ok(Status::AlreadyWrapped);
        }
        OperationId::new(&self.name).map_err(|_| "its name cannot be part of an operation's ID")?;
        self.check_variables(proxy)?;
        let mut words = vec![proxy.program.clone(), "mcp".to_owned()];
        match self.name.starts_with('-') {
            true => words.push(format!("--name={}", self.name)),
            false => words.extend(["--name".to_owned(), self.name.clone()]),
        }
        words.extend(proxy.flags.iter().cloned());
        let original = self.fields.clone();
        match Vec::from_iter(URL_KEYS.into_iter().filter(|key| original.contains_key(*key)))[..] {
            [] => words.extend(["--".to_owned()].into_iter().chain(self.server_words()?)),
            _ if original.contains_key("command") => {
                return Err("it has both a command and a URL".to_owned());
            }
            [key] => words.extend(self.take_remote(key, is_chosen)?),
            // The client would use the one that stays, and go past the proxy.
            [one, other, ..] => return Err(format!("it has both {one:?} and {other:?}")),
        }
        self.set_words(&words);
        self.check_nothing_is_lost(&original)?;
        Ok(Status::Wrapped)
    }

    /// The proxy gets its server's variables, and a server for PostgreSQL may have libpq's.
    fn check_variables(&self, proxy: &ProxyCommand) -> Result<(), String> {
        let is_set = |variable: &str| self.variables().any(|(name, _)| name == variable);
        match proxy.misleading_variables.iter().find(|(_, variable)| is_set(variable)) {
            Some((parameter, variable)) => Err(format!(
                "its {variable} would lead the proxy to another journal; add `{parameter}=` to the \
                 journal's URL, with a value or empty for the default"
            )),
            None => Ok(()),
        }
    }

    /// The name that its calls have in the journal, or will have once it is wrapped.
    pub(super) fn name_in_journal(&self) -> Option<String> {
        let Some(words) = self.proxy_words() else { return Some(self.name.clone()) };
        let mut own = words.iter().take_while(|word| *word != "--");
        let flag = own.find(|word| word.split('=').next() == Some("--name"))?;
        flag.strip_prefix("--name=").map(str::to_owned).or_else(|| own.next().cloned())
    }

    /// All that can choose its server or its account, in a form that is the same for every client.
    pub(super) fn account(&self) -> Value {
        let mut bare = self.clone();
        if bare.unwrap().is_err() {
            bare = self.clone();
        }
        let get =
            |key: &str| bare.fields.get(key).filter(|it| **it != json!({}) && **it != json!([]));
        let (url, dialect) = (URL_KEYS.into_iter().find_map(get), self.dialect);
        let keys = [dialect.env_key(), dialect.headers_key(), "envFile", "cwd"];
        let of_codex = [BEARER_VARIABLE, HEADER_VARIABLES, PASSED_VARIABLES];
        json!([bare.words().ok(), url, keys.map(get), of_codex.map(get)])
    }

    fn check_nothing_is_lost(&self, original: &Map<String, Value>) -> Result<(), String> {
        let mut back = self.clone();
        back.unwrap().map_err(|_| "it has settings that `unwrap` could not put back")?;
        let is_lost = |(key, value): &(&String, &Value)| match back.fields.get(*key) {
            Some(restored) => restored != *value,
            None => **value != json!([]) && **value != json!({}),
        };
        match original.iter().find(is_lost) {
            Some((key, _)) => Err(format!("`unwrap` could not put its {key:?} back")),
            None => Ok(()),
        }
    }

    pub(super) fn unwrap(&mut self) -> Result<Status, String> {
        let Some(words) = self.proxy_words() else { return Ok(Status::NotWrapped) };
        match words.iter().position(|word| word == "--") {
            Some(at) if at + 1 < words.len() => self.set_words(&words[at + 1..]),
            _ => self.restore_remote(&words).ok_or("it is not as `wrap` writes it")?,
        }
        Ok(Status::Unwrapped)
    }

    /// Its command line, if that starts the proxy.
    pub(super) fn proxy_words(&self) -> Option<Vec<String>> {
        let words = self.words().ok()?;
        let own = words.split(|word| word == "--").next()?;
        let has = |wanted: &str| own.iter().any(|word| word.split('=').next() == Some(wanted));
        let program = Platform::this().program(&words[0]).into_owned();
        let program = Path::new(&program);
        // Other programs have a subcommand `mcp`, and this one may be installed under another name.
        let is_as_we_write = matches!(own, [_, mcp, name, ..] if mcp == "mcp" && name.starts_with("--name"))
            && (own.len() < words.len() || has(WRAPPED_FROM));
        let is_ours = program.ends_with("journal")
            || (is_journal(program) && has("--name"))
            || is_as_we_write;
        (has("mcp") && is_ours).then_some(words)
    }

    /// The variables that the client sets for it.
    pub(super) fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        let variables = self.fields.get(self.dialect.env_key()).and_then(Value::as_object);
        variables.into_iter().flatten().filter_map(|(name, it)| Some((name.as_str(), it.as_str()?)))
    }

    /// The program and its arguments. There is at least one word.
    fn words(&self) -> Result<Vec<String>, String> {
        let command = self.fields.get("command").ok_or("it has no command and no URL")?;
        let words = match (self.dialect, command, self.fields.get("args")) {
            (Dialect::OpenCode, Value::Array(words), _) => words.clone(),
            (_, Value::String(_), None) => vec![command.clone()],
            (_, Value::String(_), Some(Value::Array(args))) => {
                [command].into_iter().chain(args).cloned().collect()
            }
            _ => Vec::new(),
        };
        let words = serde_json::from_value::<Vec<String>>(words.into()).ok();
        let words = words.filter(|words| words.first().is_some_and(|it| !it.trim().is_empty()));
        Ok(words.ok_or("its command is not a program with a list of strings")?)
    }

    fn server_words(&self) -> Result<Vec<String>, String> {
        let words = self.words()?;
        // Some clients split such a command themselves, and the proxy would not.
        let first = words[0].split_whitespace().next().unwrap_or_default();
        if first != words[0] && (words[0].contains(" -") || !first.contains(['/', '\\', '$'])) {
            return Err("its command has arguments in it; move them to `args`".to_owned());
        }
        Ok(words)
    }

    fn set_words(&mut self, words: &[String]) {
        if self.dialect == Dialect::OpenCode {
            self.fields.insert("command".to_owned(), words.into());
            return;
        }
        self.fields.insert("command".to_owned(), words[0].as_str().into());
        match &words[1..] {
            [] => self.fields.remove("args"),
            args => self.fields.insert("args".to_owned(), args.into()),
        };
    }

    /// Takes the URL and the headers out of the entry, and returns the flags that stand for them.
    fn take_remote(&mut self, key: &str, is_chosen: bool) -> Result<Vec<String>, String> {
        let url = self.fields[key].as_str().ok_or("its URL is not a string")?.to_owned();
        self.check_transport(&url)?;
        let endpoint = match Endpoint::new(&url) {
            // The client fills in its variables.
            _ if url.contains(['$', '{']) => None,
            endpoint => Some(endpoint.map_err(|why| format!("its URL is of no use: {why}"))?),
        };
        self.check_headers(endpoint.clone())?;
        let (header_flags, looks_secret) = (self.take_headers()?, mask_text(&url) != url);
        let header_names = header_flags.concat().to_lowercase();
        let needs_no_sign_in = CREDENTIAL_WORDS.iter().any(|word| header_names.contains(word))
            || looks_secret
            || self.fields.contains_key("oauth")
            || endpoint.as_ref().is_some_and(|it| is_loopback(it.host()));
        if !needs_no_sign_in && !is_chosen {
            let why = "it has no credentials, so the client may be signing in with OAuth. If it \
                       needs none, name it with --server";
            return Err(why.to_owned());
        }
        let mut flags = match endpoint.filter(|it| !it.has_credentials() && !looks_secret) {
            Some(_) => vec!["--url".to_owned(), url],
            None => vec!["--url-env".to_owned(), self.add_variable(URL_VARIABLE, url.into())],
        };
        flags.extend(header_flags);
        flags.extend([WRAPPED_FROM.to_owned(), self.take_remote_keys(key)]);
        Ok(flags)
    }

    fn check_transport(&self, url: &str) -> Result<(), String> {
        let path = url.split('?').next().unwrap_or_default().trim_end_matches('/');
        let guess =
            (path.ends_with("/sse") && !self.fields.contains_key("httpUrl")).then_some("sse");
        let named = TYPE_KEYS.iter().filter_map(|key| self.fields.get(*key)?.as_str());
        // OpenCode's `remote` stands for either transport.
        let named = Vec::from_iter(named.filter(|it| *it != "remote"));
        let guess = guess.filter(|_| named.is_empty());
        if let Some(other) = named.into_iter().chain(guess).find(|it| !HTTP_TYPES.contains(it)) {
            return Err(format!("it uses the transport {other:?}, and not Streamable HTTP"));
        }
        let is_set = |key: &&str| self.fields.get(*key).is_some_and(|value| *value != false);
        match SIGN_IN_KEYS.into_iter().find(is_set) {
            Some(key) => Err(format!("the client signs in to it ({key:?}), which needs a bridge")),
            None => Ok(()),
        }
    }

    /// Finds a header with which the proxy would refuse to start. `endpoint` is `None` if the URL
    /// is not known yet.
    fn check_headers(&self, endpoint: Option<Endpoint>) -> Result<(), String> {
        let mut endpoint = endpoint.map_or_else(|| Endpoint::new("https://example.com"), Ok)?;
        let tables = [self.dialect.headers_key(), HEADER_VARIABLES].into_iter();
        let headers = tables.filter_map(|key| self.fields.get(key)?.as_object()).flatten();
        let bearer = self.fields.get(BEARER_VARIABLE).map(|value| ("Authorization", value));
        let mut headers = headers.map(|(name, value)| (name.as_str(), value)).chain(bearer);
        let checked = headers.try_for_each(|(name, value)| {
            endpoint.set_header(name, value.as_str().unwrap_or_default().trim())
        });
        checked.map_err(|why| format!("one of its headers is of no use: {why}"))
    }

    fn take_headers(&mut self) -> Result<Vec<String>, String> {
        let (mut flags, mut passed) = (Vec::new(), Vec::new());
        for (header, value) in self.take_table(self.dialect.headers_key())? {
            let name = header.to_uppercase().replace(|it: char| !it.is_ascii_alphanumeric(), "_");
            let variable = self.add_variable(&format!("MCP_HEADER_{name}"), value.into());
            flags.extend(["--header-env".to_owned(), format!("{header}={variable}")]);
        }
        for (header, variable) in self.take_table(HEADER_VARIABLES)? {
            flags.extend(["--header-env".to_owned(), format!("{header}={variable}")]);
            passed.push(variable);
        }
        if let Some(Value::String(variable)) = self.fields.remove(BEARER_VARIABLE) {
            flags.extend(["--bearer-env".to_owned(), variable.clone()]);
            passed.push(variable);
        }
        if !passed.is_empty() {
            self.fields.insert(PASSED_VARIABLES.to_owned(), passed.into());
        }
        Ok(flags)
    }

    fn take_table(&mut self, key: &str) -> Result<Vec<(String, String)>, String> {
        let table = self.fields.remove(key).unwrap_or_else(|| Map::new().into());
        let table = serde_json::from_value::<std::collections::BTreeMap<_, _>>(table);
        Ok(table.map_err(|_| format!("its {key:?} are not all strings"))?.into_iter().collect())
    }

    /// Makes the entry a local server's, and returns the value for [`WRAPPED_FROM`].
    fn take_remote_keys(&mut self, url_key: &str) -> String {
        let mut parts = vec![url_key.to_owned()];
        self.fields.remove(url_key);
        let local = if self.dialect == Dialect::OpenCode { "local" } else { "stdio" };
        for key in TYPE_KEYS {
            if let Some(Value::String(kind)) = self.fields.get_mut(key) {
                parts.push(format!("{key}={kind}"));
                local.clone_into(kind);
            }
        }
        parts.extend(self.fields.remove("oauth").map(|_| "oauth=false".to_owned()));
        parts.join(",")
    }

    /// Returns the variable's name, which is `name` unless that is taken.
    fn add_variable(&mut self, name: &str, value: Value) -> String {
        let mut name = name.to_owned();
        while self.variables().any(|(taken, _)| taken == name) {
            name.push('_');
        }
        self.insert_in(self.dialect.env_key(), &name, value);
        name
    }

    /// Undoes [`take_remote`](Self::take_remote). `None` if `words` did not come from there.
    fn restore_remote(&mut self, words: &[String]) -> Option<()> {
        let flags = || words.windows(2).map(|pair| (pair[0].as_str(), pair[1].as_str()));
        let mut parts = flags().find(|(flag, _)| *flag == WRAPPED_FROM)?.1.split(',');
        let url_key = parts.next()?;
        for (key, value) in parts.filter_map(|part| part.split_once('=')) {
            let value = if value == "false" { Value::Bool(false) } else { value.into() };
            self.fields.insert(key.to_owned(), value);
        }
        for (flag, value) in flags() {
            let (key, value) = match flag {
                "--url" => (url_key, value.into()),
                "--url-env" => (url_key, self.take_variable(value)?),
                "--bearer-env" if self.dialect == Dialect::Codex => (BEARER_VARIABLE, value.into()),
                "--bearer-env" => return None,
                "--header-env" => {
                    self.restore_header(value)?;
                    continue;
                }
                _ => continue,
            };
            self.fields.insert(key.to_owned(), value);
        }
        self.fields.retain(|key, _| !["command", "args", PASSED_VARIABLES].contains(&key.as_str()));
        Some(())
    }

    fn restore_header(&mut self, assignment: &str) -> Option<()> {
        let (header, variable) = assignment.split_once('=')?;
        match self.take_variable(variable) {
            Some(value) => self.insert_in(self.dialect.headers_key(), header, value),
            None if self.dialect == Dialect::Codex => {
                self.insert_in(HEADER_VARIABLES, header, variable.into())
            }
            None => return None,
        }
        Some(())
    }

    fn take_variable(&mut self, name: &str) -> Option<Value> {
        let variables = self.fields.get_mut(self.dialect.env_key())?.as_object_mut()?;
        let value = variables.remove(name)?;
        if variables.is_empty() {
            self.fields.remove(self.dialect.env_key());
        }
        Some(value)
    }

    fn insert_in(&mut self, table: &str, key: &str, value: Value) {
        let mut fields =
            self.fields.get(table).and_then(Value::as_object).cloned().unwrap_or_default();
        fields.insert(key.to_owned(), value);
        self.fields.insert(table.to_owned(), fields.into());
    }
}

impl Dialect {
    fn env_key(self) -> &'static str {
        if self == Self::OpenCode { "environment" } else { "env" }
    }

    fn headers_key(self) -> &'static str {
        if self == Self::Codex { "http_headers" } else { "headers" }
    }
}
