//! Works out which refs a `git push` would set, and where, without using the network.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::repository::Git;
use crate::effects::command::evidence::runner::Looked;
use crate::policy::commands::KnownCommand;

/// A larger push gets no evidence, which keeps its witness small.
const MOST_REFS: usize = 2000;

/// What the arguments ask for.
pub(super) struct Request {
    remote: Option<String>,
    refspecs: Vec<String>,
    /// Those of its flags that choose or force refs.
    flags: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Plan {
    /// The remote's name, if it has one.
    pub(super) remote: Option<String>,
    /// Without user names and passwords.
    pub(super) urls: Vec<String>,
    pub(super) updates: Vec<Update>,
}

/// One ref on the remote.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Update {
    pub(super) name: String,
    /// What a short name means if the remote has this ref, and not the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) other_name: Option<String>,
    /// Empty if the ref is to be deleted.
    pub(super) new: String,
    /// What the remote was last known to hold, which is empty if it had no such ref.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) before: Option<String>,
    /// The local ref that git sets once the remote has accepted the update.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) tracking: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_forced: bool,
}

struct Config(HashMap<String, Vec<String>>);

impl Config {
    fn read(git: &Git) -> Looked<Self> {
        let mut values = HashMap::<String, Vec<String>>::new();
        for entry in git.text(&["config", "--list", "--null"])?.split_terminator('\0') {
            let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
            values.entry(key.to_owned()).or_default().push(value.to_owned());
        }
        Ok(Self(values))
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.last().map(String::as_str)
    }

    fn is_on(&self, key: &str) -> bool {
        let off = ["", "0", "false", "no", "off", "check"];
        self.get(key).is_some_and(|value| !off.contains(&&*value.to_lowercase()))
    }
}

impl Request {
    pub(super) fn of(command: &KnownCommand) -> Self {
        let mut operands = command.operands().into_iter().map(str::to_owned);
        let flags =
            ["--force", "--force-with-lease", "--delete", "--tags", "--all", "--follow-tags"];
        let flags = flags.into_iter().filter(|flag| command.has(flag)).map(str::to_owned).collect();
        Self { remote: operands.next(), refspecs: operands.collect(), flags }
    }

    fn has(&self, flag: &str) -> bool {
        self.flags.iter().any(|given| given == flag)
    }

    /// The inner error says why git will send nothing.
    pub(super) fn plan(&self, git: &Git) -> Looked<Result<Plan, String>> {
        let (config, branch) = (Config::read(git)?, git.branch()?);
        let remote = self.remote_name(&config, branch.as_deref());
        let setting = |name: &str| format!("remote.{remote}.{name}");
        let unread = ["push", "receivepack", "vcs", "proxy"].map(setting);
        let switches = [&setting("mirror"), "push.recursesubmodules", "submodule.recurse"];
        let unread = unread.iter().map(String::as_str).filter(|key| config.get(key).is_some());
        if let Some(key) = unread.chain(switches.into_iter().filter(|key| config.is_on(key))).next()
        {
            return Err(format!("{key} is set"));
        }
        let mut updates = match self.updates(git, &config, branch)? {
            Ok(updates) => updates,
            Err(why) => return Ok(Err(why)),
        };
        let is_shown =
            |name: &str| name.starts_with("refs/heads/") || name.starts_with("refs/tags/");
        if updates.len() > MOST_REFS || !updates.iter().all(|update| is_shown(&update.name)) {
            return Err("it pushes too many refs, or one that a remote may hide".to_owned());
        }

        let is_named = config.get(&setting("url")).is_some();
        let urls = match is_named {
            true => push_urls(git, remote)?,
            false if config.0.keys().any(|key| key.ends_with(".pushinsteadof")) => {
                return Err("its URL may be rewritten".to_owned());
            }
            false => vec![git.text(&["ls-remote", "--get-url", "--", remote])?],
        };
        // A remote-tracking ref says nothing of a URL that is only pushed to.
        let usual_fetch = format!("+refs/heads/*:refs/remotes/{remote}/*");
        let is_tracked = urls.len() == 1
            && config.get(&setting("pushurl")).is_none()
            && config.0.get(&setting("fetch")).is_some_and(|specs| *specs == [usual_fetch]);
        let prefix = format!("refs/remotes/{remote}/");
        let tracked: HashMap<_, _> = refs(git, &[&prefix])?.into_iter().collect();
        for update in &mut updates {
            let branch = update.name.strip_prefix("refs/heads/").filter(|_| is_tracked);
            update.tracking = branch.map(|branch| format!("{prefix}{branch}"));
            update.before = update.tracking.as_ref().and_then(|name| tracked.get(name)).cloned();
            update.is_forced |= self.has("--force") || self.has("--force-with-lease");
        }
        let urls = urls.iter().map(|url| without_login(url)).collect();
        Ok(Ok(Plan { remote: is_named.then(|| remote.to_owned()), urls, updates }))
    }

    fn remote_name<'a>(&'a self, config: &'a Config, branch: Option<&str>) -> &'a str {
        let of_branch = |name: &str| config.get(&branch_key(branch?, name)?);
        let name = |key: &'a String| key.strip_prefix("remote.")?.strip_suffix(".url");
        let remotes: Vec<&str> = config.0.keys().filter_map(name).collect();
        (self.remote.as_deref().or_else(|| of_branch("pushremote")))
            .or_else(|| config.get("remote.pushdefault"))
            .or_else(|| of_branch("remote"))
            .unwrap_or(if let [only] = remotes[..] { only } else { "origin" })
    }

    fn updates(
        &self,
        git: &Git,
        config: &Config,
        branch: Option<String>,
    ) -> Looked<Result<Vec<Update>, String>> {
        let kinds = [("--tags", "refs/tags/"), ("--all", "refs/heads/")];
        let kinds: Vec<_> = kinds.iter().filter(|(flag, _)| self.has(flag)).collect();
        let mut refspecs = self.refspecs.clone();
        if refspecs.is_empty() && kinds.is_empty() {
            if matches!(config.get("push.default"), Some("matching" | "nothing")) {
                return Err("push.default does not name the current branch".to_owned());
            }
            let Some(branch) = branch else { return Ok(Err("no branch is checked out".into())) };
            refspecs.push(branch);
        }
        let (mut updates, mut words) = (Vec::new(), refspecs.into_iter());
        while let Some(word) = words.next() {
            let refspec = match &*word {
                "tag" => format!("refs/tags/{}", words.next().unwrap_or_default()),
                _ => word,
            };
            let refspec = if self.has("--delete") { format!(":{refspec}") } else { refspec };
            match update_of(&refspec, git, config)? {
                Some(update) => updates.push(update),
                None => return Ok(Err(format!("{refspec:?} names nothing in the repository"))),
            }
        }
        let as_it_is = |(name, new)| Update { name, new, ..Update::default() };
        for (_, prefix) in kinds {
            updates.extend(refs(git, &[prefix])?.into_iter().map(as_it_is));
        }
        let pushed = updates.iter().filter(|update| !update.new.is_empty());
        let merged: Vec<_> = pushed.map(|update| format!("--merged={}", update.new)).collect();
        if (self.has("--follow-tags") || config.is_on("push.followtags")) && !merged.is_empty() {
            let annotated = "--format=%(if)%(*objectname)%(then)%(refname) %(objectname)%(end)";
            let merged = merged.iter().map(String::as_str);
            let tags = refs(git, &Vec::from_iter(merged.chain([annotated, "refs/tags/"])))?;
            updates.extend(tags.into_iter().map(as_it_is));
        }
        Ok(Ok(updates))
    }
}

/// `None` if its source does not exist. Git then sends nothing, for any of the refspecs.
fn update_of(refspec: &str, git: &Git, config: &Config) -> Looked<Option<Update>> {
    let plain = refspec.strip_prefix('+').unwrap_or(refspec);
    let (source, destination) = plain.rsplit_once(':').unwrap_or((plain, ""));
    let is_partial = ["heads/", "tags/", "remotes/"].iter().any(|it| destination.starts_with(it));
    let not_understood = || format!("the refspec {refspec:?} is not understood");
    if plain.contains('*') || plain.starts_with(['^', '-']) || plain == ":" || is_partial {
        return Err(not_understood());
    }
    let (new, full_name) = match source {
        "" => Default::default(),
        _ => match git.resolve(source)? {
            Some(new) => {
                (new, git.text(&["rev-parse", "--symbolic-full-name", "--verify", source])?)
            }
            None => return Ok(None),
        },
    };
    let follows_upstream = matches!(config.get("push.default"), Some("upstream" | "tracking"));
    let upstream = branch_key(&full_name, "merge").and_then(|key| config.get(&key));
    let [as_branch, as_tag] = ["heads", "tags"].map(|kind| format!("refs/{kind}/{destination}"));
    let (name, other_name) = match (destination, upstream) {
        ("", Some(upstream)) if follows_upstream && !matches!(source, "HEAD" | "@") => {
            (upstream.to_owned(), None)
        }
        ("", _) => (full_name, None),
        _ if destination.starts_with("refs/") => (destination.to_owned(), None),
        _ if full_name.starts_with("refs/tags/") => (as_tag, Some(as_branch)),
        _ => (as_branch, Some(as_tag)),
    };
    Ok(Some(Update { name, other_name, new, is_forced: plain != refspec, ..Update::default() }))
}

fn branch_key(full_name: &str, setting: &str) -> Option<String> {
    Some(format!("branch.{}.{setting}", full_name.strip_prefix("refs/heads/")?))
}

/// Local refs, each with its object.
fn refs(git: &Git, args: &[&str]) -> Looked<Vec<(String, String)>> {
    let text =
        git.text(&[&["for-each-ref", "--format=%(refname) %(objectname)"], args].concat())?;
    let pairs = text.lines().filter_map(|line| line.split_once(' '));
    Ok(pairs.map(|(name, object)| (name.to_owned(), object.to_owned())).collect())
}

pub(super) fn push_urls(git: &Git, remote: &str) -> Looked<Vec<String>> {
    let text = git.text(&["remote", "get-url", "--push", "--all", "--", remote])?;
    Ok(text.lines().map(str::to_owned).collect())
}

/// A token can stand in an HTTP URL as the user's name or as the password.
pub(crate) fn without_login(url: &str) -> String {
    let Some((scheme @ ("http" | "https"), rest)) = url.split_once("://") else {
        return url.to_owned();
    };
    let authority = &rest[..rest.find('/').unwrap_or(rest.len())];
    format!("{scheme}://{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}
