//! The presets: sets of commands that one line of a policy allows.

use serde::{Deserialize, Serialize};

use crate::policy::programs::shell::{Action, CommandKind};
use crate::policy::programs::{NamedPaths, Usage, Word};
use crate::policy::{Pattern, Platform};

/// Names of files and folders that usually hold credentials, and the ends of such names.
const CREDENTIALS: &str = ".aws .azure .docker .env .git-credentials .gnupg .kube .netrc .npmrc .pgpass .pypirc \
    .ssh credentials credentials.json credentials.toml environ gcloud hosts.yml id_ecdsa id_ed25519 id_rsa shadow";
const CREDENTIAL_ENDS: [&str; 4] = [".key", ".p12", ".pem", ".tfstate"];
const SAMPLE_ENDS: [&str; 4] = [".example", ".sample", ".template", ".pub"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Preset {
    None,
    /// The commands that the table of programs knows to change nothing.
    #[serde(alias = "read-only")]
    ReadOnly,
}

/// Whether a command opens what is probably a credential. The preset leaves that to a person.
pub(super) fn shows_credentials(words: &[Word], platform: Platform) -> bool {
    let is_credential = |path: &str| is_credential(&platform.folded(path));
    let is_secret =
        |word: &Word| word.text.split([',', '/']).any(|it| matches!(it, "secret" | "secrets"));
    if words[0].file_name() == "kubectl" {
        return words.iter().any(is_secret);
    }
    let opens_one = || {
        let paths = NamedPaths::of(words, false, platform).paths;
        paths.iter().any(|path| path.usage != Usage::Listed && is_credential(&path.text))
    };
    words[1..].iter().any(|word| word.text.split([':', '=']).any(is_credential)) && opens_one()
}

/// Whether a redirect, a variable or a `cd` may give another command a credential.
pub(super) fn leads_to_credentials(action: &Action, platform: Platform) -> bool {
    let is_credential = |path: &str| is_credential(&platform.folded(path));
    match action {
        Action::Read(word) | Action::Value(word) => word.text.split('=').any(is_credential),
        Action::Run { words, kind: CommandKind::Inert, .. } => {
            words.iter().any(|it| is_credential(&it.text))
        }
        _ => false,
    }
}

fn is_credential(path: &str) -> bool {
    let is_one = |name: &str| {
        let is_glob = name.starts_with('.') && name.contains(['*', '?', '[', '{']);
        let glob = is_glob.then(|| Pattern::for_word(name).ok()).flatten();
        let name = name.trim_end_matches('*');
        name.starts_with(".env.")
            || glob
                .is_some_and(|it| CREDENTIALS.split_ascii_whitespace().any(|own| it.matches(own)))
            || CREDENTIALS.split_ascii_whitespace().any(|own| own == name)
            || CREDENTIAL_ENDS.iter().any(|end| name.ends_with(end))
    };
    path.split('/').any(is_one) && !SAMPLE_ENDS.iter().any(|end| path.ends_with(end))
}
