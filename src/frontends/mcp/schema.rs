//! What a tool's input schema says about a call.

use serde_json::Value;

use crate::model::json::write_canonical;

/// A schema can refer to itself, and a server is not trusted to end that.
const MOST_SCHEMAS_VISITED: usize = 100_000;

/// Whether the schema forbids these arguments in a way that no lenient server would put right.
/// Many ignore what they do not know, and take `"17"` for `17`.
pub(super) fn forbids(schema: &Value, args: &Value) -> bool {
    use jsonschema::error::ValidationErrorKind as Kind;
    let Ok(validator) = jsonschema::validator_for(schema) else { return false };
    validator.iter_errors(args).any(|error| match error.kind() {
        Kind::Required { .. } => true,
        Kind::AdditionalProperties { .. } | Kind::UnevaluatedProperties { .. } => false,
        Kind::Format { .. } | Kind::FalseSchema => false,
        Kind::Type { .. } if error.instance().is_array() || error.instance().is_object() => true,
        _ => !may_be_converted(error.instance()),
    })
}

fn may_be_converted(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(_) => true,
        Value::Number(number) => matches!(number.as_f64(), Some(0.0 | 1.0)),
        Value::String(text) => {
            let word = text.trim().to_lowercase();
            word.parse::<f64>().is_ok()
                || serde_json::from_str::<serde::de::IgnoredAny>(&word).is_ok()
                || ["", "y", "n", "t", "f", "yes", "no", "on", "off"].contains(&&*word)
        }
        Value::Array(items) => items.iter().any(may_be_converted),
        Value::Object(members) => members.values().any(may_be_converted),
    }
}

/// The arguments without those, at any depth, that only spell out a default.
pub(super) fn without_defaults(schema: &Value, args: &Value) -> Value {
    let mut args = args.clone();
    Defaults { root: schema, budget: MOST_SCHEMAS_VISITED }.remove(&[schema], &mut args);
    args
}

struct Defaults<'a> {
    root: &'a Value,
    budget: usize,
}

impl<'a> Defaults<'a> {
    fn remove(&mut self, schemas: &[&'a Value], value: &mut Value) {
        let schemas = self.with_branches(schemas);
        match value {
            _ if schemas.is_empty() => {}
            Value::Array(items) => {
                let inner = Vec::from_iter(schemas.iter().filter_map(|it| it.get("items")));
                items.iter_mut().for_each(|item| self.remove(&inner, item));
            }
            Value::Object(members) => members.retain(|name, member| {
                let inner = schemas.iter().filter_map(|it| it["properties"].get(name));
                let inner = Vec::from_iter(inner);
                let is_default = self.is_default(&inner, member);
                self.remove(&inner, member);
                !is_default
            }),
            _ => {}
        }
    }

    /// Branches of a schema may disagree, and then there is no telling which default applies.
    fn is_default(&mut self, schemas: &[&'a Value], value: &Value) -> bool {
        let schemas = self.with_branches(schemas);
        let mut defaults = schemas.iter().filter_map(|it| it.get("default")).peekable();
        defaults.peek().is_some() && defaults.all(|it| canonical(it) == canonical(value))
    }

    /// The schemas, and all those that they refer to or are composed of.
    fn with_branches(&mut self, schemas: &[&'a Value]) -> Vec<&'a Value> {
        let (mut found, mut next) = (Vec::<&Value>::new(), schemas.to_vec());
        while let Some(schema) = next.pop().filter(|_| self.budget > 0) {
            self.budget -= 1;
            if found.iter().any(|seen| std::ptr::eq(*seen, schema)) {
                continue;
            }
            found.push(schema);
            let pointer = schema["$ref"].as_str().and_then(|it| it.strip_prefix('#'));
            next.extend(pointer.and_then(|pointer| self.root.pointer(pointer)));
            let branches = ["allOf", "anyOf", "oneOf"].map(|keyword| schema[keyword].as_array());
            next.extend(branches.into_iter().flatten().flatten());
        }
        found
    }
}

fn canonical(value: &Value) -> Vec<u8> {
    let mut text = Vec::new();
    write_canonical(value, &mut text).expect("a vector takes any bytes");
    text
}
