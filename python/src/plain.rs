//! Values that are JSON as they stand, as most arguments and results are.
//!
//! Writing one takes a fraction of the time that Python's and Pydantic's encoders need to start.
//! Whatever needs a decision, such as a subclass or a number at a limit, is left to them.

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString};
use serde::ser::{Error, Serialize, SerializeMap as _, Serializer};

/// Below every reader's limit. It also ends a cycle.
const MAX_DEPTH: usize = 32;

/// Python spells some values at another length, which must not decide whether they are too large.
const MAX_BYTES: usize = 1 << 20;

/// Python keeps the UTF-8 of a string for as long as the string lives.
const MAX_CHARS: usize = 16 << 10;

/// From here on, the journal judges a float by its digits, so they must be Python's.
const FIRST_SPARSE_FLOAT: f64 = (1_u64 << 53) as f64;

/// The JSON of a value that reads back as an equal one, with the same types throughout.
#[pyfunction]
#[pyo3(signature = (value, /))]
pub(crate) fn plain_json<'py>(value: &Bound<'py, PyAny>) -> Option<Bound<'py, PyString>> {
    let text = serde_json::to_string(&Plain { value: value.clone(), depth: 0 }).ok()?;
    (text.len() <= MAX_BYTES).then(|| PyString::new(value.py(), &text))
}

/// No Python code runs while it is written, so nothing can change it meanwhile.
struct Plain<'py> {
    value: Bound<'py, PyAny>,
    depth: usize,
}

impl Serialize for Plain<'_> {
    fn serialize<S: Serializer>(&self, json: S) -> Result<S::Ok, S::Error> {
        let Self { value, depth } = self;
        let (inner, not_plain) = (|value| Plain { value, depth: depth + 1 }, || Error::custom(""));
        if let Some(text) = as_text(value) {
            json.serialize_str(text)
        } else if let Ok(number) = value.cast_exact::<PyInt>() {
            json.serialize_i64(number.extract().map_err(|_| not_plain())?)
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            json.serialize_bool(flag.is_true())
        } else if value.is_none() {
            json.serialize_unit()
        } else if let Ok(number) = value.cast_exact::<PyFloat>()
            && number.value().abs() < FIRST_SPARSE_FLOAT
        {
            json.serialize_f64(number.value())
        } else if *depth == MAX_DEPTH {
            Err(not_plain())
        } else if let Ok(items) = value.cast_exact::<PyList>() {
            json.collect_seq(items.iter().map(inner))
        } else if let Ok(fields) = value.cast_exact::<PyDict>() {
            let mut map = json.serialize_map(None)?;
            for (key, item) in fields {
                map.serialize_entry(as_text(&key).ok_or_else(not_plain)?, &inner(item))?;
            }
            map.end()
        } else {
            Err(not_plain())
        }
    }
}

/// `None` too for a string that is long, or has a surrogate.
fn as_text<'a>(value: &'a Bound<'_, PyAny>) -> Option<&'a str> {
    let text = value.cast_exact::<PyString>().ok()?;
    (text.len().ok()? <= MAX_CHARS).then(|| text.to_str().ok())?
}
