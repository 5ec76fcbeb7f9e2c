//! What a tool's input schema says about a call.

use serde_json::Value;

use crate::operation::json::write_canonical;

/// A schema can refer to itself, and a server is not trusted to end that.
const MOST_SCHEMAS_VISITED: usize = 100_000;

/// Whether the schema certainly forbids these arguments.
pub(super) fn forbids(schema: &Value, args: &Value) -> bool {
    jsonschema::validator_for(schema).is_ok_and(|validator| !validator.is_valid(args))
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
