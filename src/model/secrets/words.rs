//! Tells ordinary English from secrets, so that `invalid token: unexpected end` stays readable.

/// Words that begin a sentence or an instruction, and that nobody would choose as a password.
const COMMON: &str = "a about accept accepted add after all allow allowed already also always \
    an and any are as ask at avoid bad be because been before between both bump but by call can \
    cannot change changed check choose clear click configured contact could create delete denied \
    did disabled do document does done drop each either empty enabled ensure enter error every \
    expected expire expired expires failed fix flag for forgot found from generate get given go \
    handle has have here how i if ignore in include included incorrect increase instead into \
    invalid is it its just keep leave let log make mask may minimum mismatch missing more move \
    must need needed needs never no none not now of omit on once one only option optional or our \
    parse pending please prompt prompts provide read reduce refresh reject rejected remove rename \
    replace required requires reset return revoked rotate rotated same saved see send set should \
    show shown skip so some stop store stored such support than that the their them then there \
    these they this those to too try type unauthorized unavailable undefined unexpected unknown \
    unless unset until update updated use used valid validate verify via was we were what when \
    where which while who will with without would wrong yes you your";

/// Endings that mark a word of the language, and that a random token hardly ever has.
const ENDINGS: &[&str] = &["tion", "tions", "ment", "ments", "ing", "ed", "ly", "able", "als"];

/// A name such as `has_password` is not a secret's.
const QUESTIONS: &[&str] = &["has", "is", "no", "ask", "require", "requires", "show"];

/// Nor is the name of a place in a list, or of a language model's marker.
const TOKENS: &[&str] = &["next", "eos", "bos", "pad", "unk", "sep", "cls"];

/// Nor is the name of a program's pass over its input.
const PASSES: &[&str] = &["first", "second", "single", "one", "two", "render", "low", "high"];

/// Whether `word` is one word as people write it, with any punctuation after it.
pub(super) fn is_plain(word: &[u8]) -> bool {
    match without_punctuation(word) {
        [first, rest @ ..] => {
            let is_in_word = |byte: &u8| byte.is_ascii_lowercase() || *byte == b'\'';
            first.is_ascii_alphabetic() && rest.len() < 16 && rest.iter().all(is_in_word)
        }
        [] => false,
    }
}

pub(super) fn is_common(word: &[u8]) -> bool {
    let bare = without_punctuation(word);
    is_plain(word) && COMMON.split(' ').any(|common| bare.eq_ignore_ascii_case(common.as_bytes()))
}

pub(super) fn is_english(word: &[u8]) -> bool {
    let has_ending = |ending: &&str| without_punctuation(word).ends_with(ending.as_bytes());
    is_common(word) || (is_plain(word) && ENDINGS.iter().any(has_ending))
}

/// The plain words that `text` starts with on its first line, up to `most`.
pub(super) fn plain_words(text: &[u8], most: usize) -> Vec<&[u8]> {
    let nearby = &text[..text.len().min(20 * most)];
    let line = nearby.split(|byte| b"\r\n\"`".contains(byte)).next().unwrap_or_default();
    line.split(|byte| *byte == b' ').take(most).take_while(|word| is_plain(word)).collect()
}

/// Whether the last word of `before` makes the secret's name `ending` an ordinary one.
pub(super) fn is_qualified(before: &[u8], ending: &[u8]) -> bool {
    let before = before.strip_suffix(b"_").or(before.strip_suffix(b"-")).unwrap_or(before);
    let is_last_word = |word: &&str| {
        let Some(start) = before.len().checked_sub(word.len()) else { return false };
        let starts_word = match before[..start].last() {
            Some(byte) if byte.is_ascii_lowercase() => before[start].is_ascii_uppercase(),
            other => other.is_none_or(|byte| !byte.is_ascii_alphanumeric()),
        };
        starts_word && before[start..].eq_ignore_ascii_case(word.as_bytes())
    };
    // An environment variable such as `NEXT_TOKEN` may belong to a product of that name.
    if !before.iter().any(u8::is_ascii_lowercase) {
        return false;
    }
    if ending.eq_ignore_ascii_case(b"_pass") {
        return PASSES.iter().any(is_last_word);
    }
    let is_token = ending.eq_ignore_ascii_case(b"token");
    QUESTIONS.iter().any(is_last_word) || is_token && TOKENS.iter().any(is_last_word)
}

/// Whether what follows `-u` is no login: a container's user and group, or a format for `date`.
pub(super) fn is_not_a_login(pair: &[u8]) -> bool {
    let is_account =
        |name: &str| matches!(name, "root" | "node" | "nobody" | "nogroup" | "www-data");
    let Some((user, group)) = str::from_utf8(pair).ok().and_then(|it| it.split_once(':')) else {
        return false;
    };
    match (user.parse::<u16>(), group.parse::<u16>()) {
        // Any other number may be a PIN.
        (Ok(user), Ok(number)) => number == user || number < 1100,
        _ => user.starts_with("+%") || is_account(user) && is_account(group),
    }
}

fn without_punctuation(word: &[u8]) -> &[u8] {
    word.strip_suffix(b".").or(word.strip_suffix(b",")).unwrap_or(word)
}
