//! Strict JSON parsing, and the canonical form that is hashed into a fingerprint.

mod finite;
pub(super) mod stored;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Number, Value};

use crate::error::{Error, Result};

pub(crate) const MAX_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 64;

/// From this value up, a 64-bit float cannot represent every integer.
const FIRST_SPARSE_FLOAT: f64 = 9_007_199_254_740_992.0;

/// This many significant digits identify any 64-bit float.
const MAX_FLOAT_DIGITS: usize = 17;

/// serde_json has features that read an object that starts with one of these keys as another value.
/// Any crate in the program can turn those features on.
const RESERVED_KEYS: [&str; 2] = ["$serde_json::private::RawValue", "$serde_json::private::Number"];

/// Parses JSON. It refuses anything that a [`Value`] cannot represent exactly.
pub(crate) fn parse(text: &str) -> Result<Value> {
    parse_with(text, is_held_exactly)
}

/// Like [`parse`], for JSON that is given back later, such as a result. It also refuses a number
/// that would come back with other digits, as `0.10000000000000001` would come back as `0.1`.
pub(crate) fn parse_lossless(text: &str) -> Result<Value> {
    parse_with(text, keeps_its_digits)
}

fn parse_with(text: &str, is_held: fn(&str) -> bool) -> Result<Value> {
    if text.len() > MAX_BYTES {
        return Err(too_large());
    }
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    check_tokens(text, is_held)?;
    serde_json::from_str(text).map_err(|cause| {
        Error::invalid(
            format!("the arguments are not valid JSON: {cause}"),
            match cfg!(windows) && !text.contains('"') {
                true => r#"the shell may have dropped its quotes; in cmd, write "{\"key\": 1}""#,
                false => "pass one JSON value, with keys and strings in straight double quotes",
            },
        )
    })
}

/// Turns a caller's value into JSON under the rules of [`parse`].
pub(crate) fn from_serialize<T: Serialize + ?Sized>(value: &T) -> Result<Value> {
    parse(&to_text(value)?)
}

/// Serializes at most [`MAX_BYTES`], and refuses the floats that JSON would turn into `null`.
pub(crate) fn to_text<T: Serialize + ?Sized>(value: &T) -> Result<String> {
    to_text_within(value, MAX_BYTES)
}

/// Like [`to_text`], but gives up at a lower limit.
pub(crate) fn to_text_within<T: Serialize + ?Sized>(value: &T, bytes: usize) -> Result<String> {
    let to_error = |cause: serde_json::Error| match cause.is_io() {
        true => too_large(),
        false => Error::invalid(
            format!("the value cannot be written as JSON: {cause}"),
            "use finite numbers, and maps whose keys are strings",
        ),
    };
    let mut text = Vec::with_capacity(256);
    serde_json::to_writer(LimitedWriter { out: &mut text, left: bytes }, value)
        .map_err(to_error)?;
    let text = String::from_utf8(text).expect("serde_json writes UTF-8");
    if text.contains("null") {
        finite::check(value).map_err(to_error)?;
    }
    Ok(text)
}

/// Whether the JSON text of `value` has at most `bytes` bytes.
pub(crate) fn fits(value: &Value, bytes: usize) -> bool {
    surely_fits(value, &mut bytes.clone())
        || serde_json::to_writer(LimitedWriter { out: io::sink(), left: bytes }, value).is_ok()
}

/// Takes the most that `value` could need from `room`, without reading any text.
fn surely_fits(value: &Value, room: &mut usize) -> bool {
    /// A number has 24 characters at most, and a control character is escaped with six.
    fn take(room: &mut usize, text: &str) -> bool {
        room.checked_sub(32 + 6 * text.len()).map(|left| *room = left).is_some()
    }
    take(room, value.as_str().unwrap_or_default())
        && match value {
            Value::Array(items) => items.iter().all(|item| surely_fits(item, room)),
            Value::Object(map) => {
                map.iter().all(|(key, it)| take(room, key) && surely_fits(it, room))
            }
            _ => true,
        }
}

struct LimitedWriter<W> {
    out: W,
    left: usize,
}

impl<W: Write> Write for LimitedWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.left = self.left.checked_sub(bytes.len()).ok_or(io::ErrorKind::FileTooLarge)?;
        self.out.write_all(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn too_large() -> Error {
    Error::invalid(
        "the JSON is larger than the limit of 64 MiB",
        "keep large data in a file, and pass its name and hash",
    )
}

/// Finds what serde_json would accept and then lose: a repeated key, or digits of a number.
/// Malformed text is skipped here, because serde_json reports it afterwards.
fn check_tokens(text: &str, is_held: fn(&str) -> bool) -> Result<()> {
    let bytes = text.as_bytes();
    let mut keys_by_depth: Vec<BTreeSet<Cow<str>>> = Vec::new();
    let mut last_string = "";
    let mut at = 0;
    while let Some(&byte) = bytes.get(at) {
        let start = at;
        at += 1;
        match byte {
            b'{' | b'[' if keys_by_depth.len() == MAX_DEPTH => {
                let message = format!("the arguments are nested more than {MAX_DEPTH} levels deep");
                return Err(Error::invalid(message, "flatten them"));
            }
            b'{' | b'[' => keys_by_depth.push(BTreeSet::new()),
            b'}' | b']' => drop(keys_by_depth.pop()),
            b'"' => {
                at = end_of_string(bytes, at);
                last_string = &text[start..at];
            }
            b':' => {
                let key = unquoted(std::mem::take(&mut last_string));
                if let Some(key) = key.as_deref().filter(|key| RESERVED_KEYS.contains(key)) {
                    let message = format!("the arguments have the reserved key {key:?}");
                    return Err(Error::invalid(message, "give the field another name"));
                }
                if let (Some(key), Some(keys)) = (key, keys_by_depth.last_mut())
                    && let Some(key) = keys.replace(key)
                {
                    let message = format!("the arguments have the key {key:?} twice");
                    return Err(Error::invalid(message, "keep the one that is meant"));
                }
            }
            b'-' | b'0'..=b'9' => {
                at += bytes[at..].iter().take_while(|b| b"+-.eE0123456789".contains(b)).count();
                let literal = &text[start..at];
                if !is_held(literal) {
                    let message = format!("the number {literal:.40} cannot be held exactly");
                    return Err(Error::invalid(message, "pass it as a string"));
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn unquoted(literal: &str) -> Option<Cow<'_, str>> {
    match literal.strip_prefix('"')?.strip_suffix('"')? {
        text if text.contains('\\') => serde_json::from_str(literal).ok().map(Cow::Owned),
        text => Some(Cow::Borrowed(text)),
    }
}

/// The offset after the closing quote of the string that `at` is inside.
fn end_of_string(bytes: &[u8], mut at: usize) -> usize {
    while let Some(found) = bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        at += found;
        if bytes[at] == b'"' {
            return at + 1;
        }
        at += 2;
    }
    bytes.len()
}

/// Whether a [`Value`] represents the number `literal` exactly, so that the fingerprint identifies
/// it. Text that is not a number gives `true`, and is left to the JSON parser.
///
/// That is true of a 64-bit integer, and of a 64-bit float as programs print it: with the fewest
/// digits, or rounded to at most 17. So `0.10000000000000001` passes, since C prints `0.1` that
/// way. `0.10000000000000000001` does not.
pub(crate) fn is_held_exactly(literal: &str) -> bool {
    keeps_its_digits(literal)
        || literal.parse().is_ok_and(|float: f64| {
            float.abs() < FIRST_SPARSE_FLOAT && is_rounding_of(&significant_digits(literal), float)
        })
}

/// Whether a [`Value`] that is read from `literal` is written with the same significant digits.
fn keeps_its_digits(literal: &str) -> bool {
    if literal.parse::<i64>().is_ok() || literal.parse::<u64>().is_ok() {
        return true;
    }
    let Ok(float) = literal.parse::<f64>() else { return true };
    if !literal.contains(['.', 'e', 'E']) {
        return false;
    }
    // A normal float keeps any 15 digits.
    if float.is_normal() && literal.len() <= f64::DIGITS as usize {
        return true;
    }
    let digits = significant_digits(literal);
    Number::from_f64(float).is_some_and(|number| {
        digits == significant_digits(&number.to_string())
            || digits == significant_digits(&format!("{float:e}"))
    })
}

/// Whether rounding `float` to as many digits as `digits` has gives those digits.
fn is_rounding_of(digits: &str, float: f64) -> bool {
    let (count, rounded) = (digits.len(), |count: usize| {
        significant_digits(&format!("{float:.decimals$e}", decimals = count - 1))
    });
    // Languages differ in which way they round a value that lies exactly halfway.
    let is_halfway = || {
        let exact = rounded(2 * MAX_FLOAT_DIGITS);
        let below = exact.strip_suffix('5').filter(|below| below.len() == count);
        let below = below.and_then(|below| below.parse::<u64>().ok());
        below
            .zip(digits.parse().ok())
            .is_some_and(|(below, given)| [below, below + 1].contains(&given))
    };
    (1..=MAX_FLOAT_DIGITS).contains(&count) && (rounded(count) == digits || is_halfway())
}

fn significant_digits(literal: &str) -> String {
    let mantissa = literal.split(['e', 'E']).next().unwrap_or(literal);
    mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
}

/// Writes `value` without spaces, with keys in byte order and each number in canonical form.
pub(crate) fn write_canonical(value: &Value, out: &mut impl Write) -> io::Result<()> {
    match value {
        Value::Null | Value::Bool(_) | Value::String(_) => Ok(serde_json::to_writer(out, value)?),
        Value::Number(number) if number.is_u64() => Ok(serde_json::to_writer(out, number)?),
        Value::Number(number) => out.write_all(canonical_number(number).as_bytes()),
        Value::Array(items) => {
            out.write_all(b"[")?;
            for (index, item) in items.iter().enumerate() {
                out.write_all(if index == 0 { b"" } else { b"," })?;
                write_canonical(item, out)?;
            }
            out.write_all(b"]")
        }
        Value::Object(fields) => {
            // Any crate in the program can switch serde_json's maps to insertion order.
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_unstable_by_key(|(key, _)| *key);
            out.write_all(b"{")?;
            for (index, (key, item)) in fields.into_iter().enumerate() {
                out.write_all(if index == 0 { b"" } else { b"," })?;
                serde_json::to_writer(&mut *out, key)?;
                out.write_all(b":")?;
                write_canonical(item, out)?;
            }
            out.write_all(b"}")
        }
    }
}

pub(crate) fn canonical_number(number: &Number) -> String {
    match (number.as_i128(), number.as_f64()) {
        (Some(integer), _) => integer.to_string(),
        // The fewest digits that read back the same, with no exponent. Adding zero drops the
        // sign of -0.
        (None, Some(float)) => (float + 0.0).to_string(),
        (None, None) => number.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn canonical(text: &str) -> String {
        let mut out = Vec::new();
        write_canonical(&parse(text).unwrap(), &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn spelling_makes_no_difference() {
        for (text, expected) in [
            (r#" { "b" : 1.0, "a" : "\u00e9\/" } "#, r#"{"a":"é/","b":1}"#),
            ("\u{feff}[1e2, 100, 100.00, -0.0, -0, 0.10]\r\n", "[100,100,100,0,0,0.1]"),
            ("[1e19, 10000000000000000000]", "[10000000000000000000,10000000000000000000]"),
            ("[9007199254740993, -9223372036854775808]", "[9007199254740993,-9223372036854775808]"),
            ("[6.02e23, 1e-7]", "[602000000000000000000000,0.0000001]"),
            (r#"[{"a":1},{"a":"\":\\"}]"#, r#"[{"a":1},{"a":"\":\\"}]"#),
        ] {
            assert_eq!(canonical(text), expected);
        }
    }

    #[test]
    fn floats_as_other_languages_print_them_have_the_fingerprint_of_that_float() {
        for (text, shortest) in [
            ("0.10000000000000001", "0.1"),
            ("0.1000000000000000000000", "0.1"),
            ("0.30000000000000004", "0.30000000000000004"),
            ("4.9E-324", "5e-324"),
            ("1e+21", "1e21"),
            ("1125899906842624.2", "1125899906842624.3"),
            ("0.0e-999", "0"),
        ] {
            assert_eq!(canonical(text), canonical(shortest));
        }
    }

    #[test]
    fn what_would_be_misread_is_refused() {
        let deep = format!("{}{}", "[".repeat(65), "]".repeat(65));
        for (text, cause) in [
            (r#"{"a":1,"b":{"a":1},"\u0061":2}"#, "twice"),
            ("18446744073709551616", "exactly"),
            ("[-9223372036854775809]", "exactly"),
            ("9007199254740993.0", "exactly"),
            ("1e999", "exactly"),
            ("1e-400", "exactly"),
            ("3e-324", "exactly"),
            ("0.10000000000000000001", "exactly"),
            ("0.100000000000000006", "exactly"),
            ("0.30000000000000003", "exactly"),
            ("1.0000000000000001", "exactly"),
            ("9007199254740991.4", "exactly"),
            (r#"[{"$serde_json::private::RawValue":"1"}]"#, "reserved"),
            (&deep, "64 levels"),
            (r#"{"a":"\é"#, "not valid JSON"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
        assert!(parse(&deep[1..129]).is_ok());
    }

    #[test]
    fn rust_values_that_json_cannot_hold_are_refused() {
        assert!(from_serialize(&[Some(f64::NAN)]).is_err());
        assert!(from_serialize(&("a", f32::INFINITY)).is_err());
        assert!(from_serialize(&u128::MAX).is_err());
        assert!(from_serialize(&"x".repeat(MAX_BYTES)).is_err());
        assert_eq!(from_serialize(&[None, Some(1.5)]).unwrap().to_string(), "[null,1.5]");
    }

    proptest! {
        #[test]
        fn the_token_check_passes_whatever_serde_json_writes(
            key: String, text: String, integer: i64, float in prop::num::f64::NORMAL,
        ) {
            let value = serde_json::json!({ key: [text, integer, float] });
            prop_assert_eq!(parse(&value.to_string()).unwrap(), value);
        }

        #[test]
        fn any_float_printed_with_17_digits_is_held(float in -9e15..9e15, scale in -300..1) {
            let float: f64 = float * 10_f64.powi(scale);
            let (text, written) = (format!("{float:.16e}"), Value::from(float).to_string());
            prop_assert_eq!(parse(&text).unwrap(), parse_lossless(&written).unwrap());
        }

        #[test]
        fn text_that_is_not_json_is_refused(text in r#"[\[\]{}":,\\é0-9e.-]{0,24}"#) {
            prop_assume!(serde_json::from_str::<Value>(&text).is_err());
            prop_assert!(parse(&text).is_err());
        }
    }
}
