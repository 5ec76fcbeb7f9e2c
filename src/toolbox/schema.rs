//! Holds arguments to a JSON Schema, and refuses fields that it does not name.

use serde_json::{Map, Value};

const MOST_FAULTS_TOLD: usize = 5;

#[derive(Debug)]
pub(super) struct Schema {
    closed: Value,
    validator: jsonschema::Validator,
}

impl Schema {
    pub(super) fn new(schema: &Value) -> Result<Self, String> {
        if schema["type"] != "object" {
            return Err("needs a schema whose \"type\" is \"object\"".to_owned());
        }
        let mut closed = schema.clone();
        if let Value::Object(top) = &mut closed
            && !is_composed(top)
        {
            top.entry("properties").or_insert(Map::new().into());
        }
        close(&mut closed);
        // Older drafts would silently ignore the keyword that closes a composed schema.
        let validator =
            jsonschema::options().with_draft(jsonschema::Draft::Draft202012).build(&closed);
        Ok(Self {
            validator: validator
                .map_err(|error| format!("has a schema that is not valid: {error}"))?,
            closed,
        })
    }

    pub(super) fn closed(&self) -> &Value {
        &self.closed
    }

    /// The error is for the model. It quotes no value, since one may be a secret.
    pub(super) fn check(&self, args: &Value) -> Result<(), String> {
        let faults =
            self.validator.iter_errors(args).take(MOST_FAULTS_TOLD).map(|error| {
                match error.instance_path().as_str() {
                    "" => error.masked_with("the arguments").to_string(),
                    path => format!("{path}: {}", error.masked_with("the value")),
                }
            });
        let faults: Vec<_> = faults.collect();
        if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
    }
}

const BRANCHES: [&str; 3] = ["allOf", "anyOf", "oneOf"];

fn is_composed(schema: &Map<String, Value>) -> bool {
    BRANCHES.iter().chain(&["$ref", "if"]).any(|keyword| schema.contains_key(*keyword))
}

/// Closes the schema of one value, unless its author has said what other fields are allowed.
fn close(schema: &mut Value) {
    let Value::Object(keywords) = schema else { return };
    if !keywords.contains_key("additionalProperties")
        && !keywords.contains_key("unevaluatedProperties")
    {
        if is_composed(keywords) {
            keywords.insert("unevaluatedProperties".into(), false.into());
        } else if keywords.contains_key("properties") {
            keywords.insert("additionalProperties".into(), false.into());
        }
    }
    close_within(schema);
}

/// A branch or a definition may describe only a part of a value, so only the values below it are closed.
fn close_within(schema: &mut Value) {
    for (keyword, inner) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), inner) {
            ("properties" | "patternProperties", Value::Object(named)) => {
                named.values_mut().for_each(close)
            }
            ("prefixItems", Value::Array(items)) => items.iter_mut().for_each(close),
            ("items" | "additionalProperties", inner) => close(inner),
            ("$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(close_within)
            }
            ("allOf" | "anyOf" | "oneOf", Value::Array(branches)) => {
                branches.iter_mut().for_each(close_within)
            }
            ("then" | "else", inner) => close_within(inner),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn extra_fields_are_refused_at_any_depth_unless_the_schema_allows_them() {
        let schema = Schema::new(&json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "type": "object",
            "properties": {
                "list": {"type": "array", "items": {"$ref": "#/$defs/item"}},
                "both": {"allOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}]},
                "free": {"type": "object"},
                "open": {"properties": {"a": {}}, "additionalProperties": true},
            },
            "$defs": {"item": {"properties": {"inner": {"properties": {"a": {}}}}}},
        }))
        .unwrap();
        let good = json!({"list": [{"inner": {"a": 1}}], "both": {"a": 1, "b": 1}, "free": {"x": 1}, "open": {"x": 1}});
        assert_eq!(schema.check(&good), Ok(()));
        for extra in [
            json!({"x": 1}),
            json!({"list": [{"x": 1}]}),
            json!({"list": [{"inner": {"x": 1}}]}),
            json!({"both": {"x": 1}}),
        ] {
            assert!(schema.check(&extra).unwrap_err().contains("'x'"), "{extra}");
        }
        assert!(Schema::new(&json!({"type": "object"})).unwrap().check(&json!({"x": 1})).is_err());
    }

    #[test]
    fn fault_names_the_field_and_not_its_value() {
        let schema =
            Schema::new(&json!({"type": "object", "properties": {"pin": {"type": "integer"}}}))
                .unwrap();
        assert_eq!(
            schema.check(&json!({"pin": "HUSH"})).unwrap_err(),
            r#"/pin: the value is not of type "integer""#
        );
    }
}
