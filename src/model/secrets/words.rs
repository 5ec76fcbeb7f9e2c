//! Tells ordinary English from secrets, so that `invalid token: unexpected end` stays readable.

/// Words that begin a sentence or an instruction, and that nobody would choose as a password.
const COMMON: &str = "a about add after all allow allowed already also always an and any are as ask \
    at be because been before between both but by call can cannot change check choose click contact \
    could create did do does done each either empty ensure enter every expected expired failed fix \
    flag for forgot from get given go handle has have here how i if in incorrect instead into invalid \
    is it its just keep leave let make may minimum mismatch missing more must need needed needs never \
    no none not now of on once one only option optional or our please provide refresh remove \
    required requires reset same see send set should so some such support than that the their them \
    then there these they this those to too try type undefined unexpected unknown unless until \
    update use used via was we were what when where which while who will with without would wrong \
    yes you your";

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

/// How many plain words `text` starts with on its first line, up to `most`.
pub(super) fn plain_words(text: &[u8], most: usize) -> usize {
    let nearby = &text[..text.len().min(20 * most)];
    let line = nearby.split(|byte| b"\r\n\"`".contains(byte)).next().unwrap_or_default();
    line.split(|byte| *byte == b' ').take(most).take_while(|word| is_plain(word)).count()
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
    if ending.eq_ignore_ascii_case(b"_pass") {
        return PASSES.iter().any(is_last_word);
    }
    // An environment variable such as `NEXT_TOKEN` may belong to a product of that name.
    let is_token = ending.eq_ignore_ascii_case(b"token");
    let is_variable = !before.iter().any(u8::is_ascii_lowercase);
    !is_variable
        && (QUESTIONS.iter().any(is_last_word) || is_token && TOKENS.iter().any(is_last_word))
}

/// Whether what follows `-u` is no login: a container's user and group, or a format for `date`.
pub(super) fn is_not_a_login(pair: &[u8]) -> bool {
    let is_account = |name: &[u8]| {
        matches!(name, b"root" | b"node" | b"nobody" | b"nogroup" | b"www-data")
            || ((1..=5).contains(&name.len()) && name.iter().all(u8::is_ascii_digit))
    };
    pair.starts_with(b"+%") || pair.split(|byte| *byte == b':').all(is_account)
}

fn without_punctuation(word: &[u8]) -> &[u8] {
    word.strip_suffix(b".").or(word.strip_suffix(b",")).unwrap_or(word)
}
