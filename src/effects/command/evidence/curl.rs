//! Decides whether a `curl` command makes exactly one request. Only then can its exit code show
//! that nothing was sent.

use std::path::Path;

use super::runner::{Looked, Runner};
use crate::policy::commands::KnownCommand;

/// The table has already ruled out flags such as `--location`, `--retry` and `--next`.
pub(super) fn check_one_request(command: &KnownCommand, runner: &Runner) -> Looked<()> {
    let urls = Vec::from_iter(command.operands().into_iter().chain(command.values("--url")));
    let [url] = urls[..] else { return Err("it does not name exactly one URL".to_owned()) };
    let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
    if !matches!(&*scheme.to_lowercase(), "http" | "https") || url.starts_with("ftp.") {
        return Err("its URL is not for HTTP".to_owned());
    }
    // The brackets of an IPv6 address are no range.
    let after_address = rest.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    let rest = after_address.filter(|(address, _)| !address.contains('-')).map_or(rest, |it| it.1);
    let uploads: Vec<&str> = command.values("--upload-file").collect();
    let has_glob = uploads.iter().chain([&rest]).any(|text| text.contains(['{', '[']));
    if uploads.len() > 1 || (has_glob && !command.has("--globoff")) {
        return Err("it may stand for several requests".to_owned());
    }
    // Curl reads its settings unless the very first argument says not to.
    let first = command.argv().get(1).map_or("", String::as_str);
    match first.starts_with("-q") || first == "--disable" || !has_settings(runner) {
        true => Ok(()),
        false => Err("a .curlrc may add to it".to_owned()),
    }
}

fn has_settings(runner: &Runner) -> bool {
    let homes = ["CURL_HOME", "XDG_CONFIG_HOME", "HOME"].map(|name| runner.variable(name));
    let homes = homes.into_iter().flatten().map(Into::into).chain(crate::sys::account_home());
    let has_one = |home: &Path| {
        [".curlrc", "curlrc", ".config/curlrc"].iter().any(|name| {
            std::fs::read(runner.cwd.join(home).join(name)).is_ok_and(|settings| {
                let mut lines = settings.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
                lines.any(|line| !line.is_empty() && !line.starts_with(b"#"))
            })
        })
    };
    homes.into_iter().any(|home: std::path::PathBuf| has_one(&home))
}
