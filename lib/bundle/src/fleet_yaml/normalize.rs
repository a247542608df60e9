//! Converts a YAML document to the types in the schema of `fleet.yaml`, and refuses what would be lost or changed on the way.

use std::collections::{BTreeMap, HashMap};

use fleet_gocompat::{
    json,
    yaml::{self, Outline},
};
use serde_json::{Map, Value};

use super::unknown::{self, UnknownKey};
use crate::{Problem, limits};

pub(super) struct Normalizer<'a> {
    pub file: &'a str,
    /// The document with its numbers and booleans as text, in their own spelling.
    pub as_written: &'a Value,
    pub warnings: &'a mut Vec<Problem>,
    /// By JSON pointer into the normalized value.
    pub lines: BTreeMap<String, usize>,
}

/// A position in the document as written and in the normalized value, which differ in the case of keys.
pub(super) struct Position<'a> {
    line: usize,
    /// None within what an alias brings in.
    children: &'a [(String, Outline)],
    /// JSON pointers.
    written: String,
    normalized: String,
    /// As people write it: `targetCustomizations[0].helm`.
    shown: String,
}

impl<'a> Position<'a> {
    pub fn root(outline: &'a Outline) -> Self {
        Self {
            line: outline.line,
            children: &outline.children,
            written: String::new(),
            normalized: String::new(),
            shown: String::new(),
        }
    }

    pub fn key(&self, outline: Option<&'a Outline>, written: &str, normalized: &str) -> Self {
        let dot = if self.shown.is_empty() { "" } else { "." };
        self.child(outline, &escape(written), &escape(normalized), format!("{}{dot}{written}", self.shown))
    }

    pub fn item(&self, index: usize) -> Self {
        let outline = self.children.get(index).map(|(_, outline)| outline);
        self.child(outline, &index.to_string(), &index.to_string(), format!("{}[{index}]", self.shown))
    }

    fn child(&self, outline: Option<&'a Outline>, written: &str, normalized: &str, shown: String) -> Self {
        let (line, children) = outline.map_or((self.line, &[][..]), |outline| (outline.line, &outline.children));
        let written = format!("{}/{written}", self.written);
        Self { line, children, written, normalized: format!("{}/{normalized}", self.normalized), shown }
    }
}

pub(crate) fn escape(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

impl Normalizer<'_> {
    /// Keys get their proper case, unknown keys and nulls go, and numbers or booleans become text where text belongs.
    pub fn normalize(&mut self, value: &Value, schema: &Value, at: &Position) -> Result<Value, Problem> {
        self.lines.insert(at.normalized.clone(), at.line);
        if self.lines.len() + self.warnings.len() > limits::OPTIONS {
            return Err(self.problem(at, format!("the file sets more than the limit of {} options", limits::OPTIONS)));
        }
        let types = types(schema);
        let allows = |name| types.contains(&name);
        let normalized = match value {
            _ if types.is_empty() => value.clone(),
            Value::Object(entries) if allows("object") => Value::Object(self.normalize_entries(entries, schema, at)?),
            Value::Array(items) if allows("array") => {
                let items = items.iter().enumerate();
                items
                    .map(|(index, item)| self.normalize(item, &schema["items"], &at.item(index)))
                    .collect::<Result<_, _>>()?
            }
            Value::Bool(_) if allows("boolean") => value.clone(),
            Value::Number(number) if allows("integer") && number.is_i64() => value.clone(),
            Value::String(_) if allows("string") => value.clone(),
            Value::Null if allows("string") => "".into(),
            Value::Null if allows("object") => Value::Object(self.normalize_entries(&Map::new(), schema, at)?),
            Value::Bool(_) | Value::Number(_) if allows("string") && !allows("integer") => {
                self.as_text(value, at)?.into()
            }
            Value::String(text) if yaml::has_false_space(text) => {
                return Err(self.problem(at, yaml::FALSE_SPACE.into()));
            }
            _ => {
                let subject = if at.shown.is_empty() { "the file" } else { &at.shown };
                let expected: Vec<_> = types.iter().filter(|name| **name != "null").map(|name| noun(name)).collect();
                return Err(
                    self.problem(at, format!("{subject} must be {}, not {}", expected.join(" or "), kind(value)))
                );
            }
        };
        match schema["enum"].as_array() {
            Some(allowed) if !allowed.contains(&normalized) && normalized != "" => {
                let allowed: Vec<_> = allowed.iter().filter_map(Value::as_str).collect();
                Err(self.problem(at, format!("{} must be one of {}", at.shown, allowed.join(", "))))
            }
            _ => Ok(normalized),
        }
    }

    fn normalize_entries(
        &mut self,
        entries: &Map<String, Value>,
        schema: &Value,
        at: &Position,
    ) -> Result<Map<String, Value>, Problem> {
        let mut normalized = Map::new();
        let outlines: HashMap<_, _> = at.children.iter().map(|(key, outline)| (key, outline)).collect();
        for (key, value) in entries {
            let outline = outlines.get(key).copied();
            let Some(properties) = schema["properties"].as_object() else {
                normalized.insert(
                    key.clone(),
                    self.normalize(value, &schema["additionalProperties"], &at.key(outline, key, key))?,
                );
                continue;
            };
            match properties.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)) {
                Some(_) if properties.contains_key("matchLabels") && entries.values().all(Value::is_null) => {
                    let at = at.key(outline, key, key);
                    let message =
                        format!("{} is empty; indent its labels, or select every cluster with `{{}}`", at.shown);
                    return Err(self.problem(&at, message));
                }
                Some(_) if value.is_null() => {}
                Some((name, schema)) => {
                    let at = at.key(outline, key, name);
                    let value = self.normalize(value, schema, &at)?;
                    if normalized.get(name).is_some_and(|earlier| *earlier != value) {
                        let message = format!("{} is given two values, in keys of different case; keep one", at.shown);
                        return Err(self.problem(&at, message));
                    }
                    normalized.insert(name.clone(), value);
                }
                // The usual place for anchors.
                None if at.shown.is_empty() && key.starts_with("x-") => {}
                None => {
                    let verdict = unknown::classify(key, properties, &at.normalized);
                    let at = at.key(outline, key, key);
                    match verdict {
                        UnknownKey::Mistake { hint } => {
                            return Err(self.problem(&at, format!("the key {:?} is unknown{hint}", at.shown)));
                        }
                        UnknownKey::Harmless => {
                            let warning = self.problem(&at, format!("the unknown key {:?} has no effect", at.shown));
                            self.warnings.push(warning);
                        }
                    }
                }
            }
        }
        let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        match required.into_iter().find(|name| !normalized.contains_key(*name)) {
            Some(name) => Err(self.problem(at, format!("{} needs the key {name:?}", at.shown))),
            None => Ok(normalized),
        }
    }

    /// YAML reads `1.10` as a number, which comes back as `1.1`.
    fn as_text(&self, value: &Value, at: &Position) -> Result<String, Problem> {
        let spelling = json::to_string(value).unwrap_or_default();
        if self.as_written.pointer(&at.written).is_some_and(|written| *written != spelling) {
            return Err(self.problem(at, format!("{} is read as {spelling}; put it in quotes", at.shown)));
        }
        Ok(spelling)
    }

    fn problem(&self, at: &Position, message: String) -> Problem {
        Problem::new(self.file, message).at(at.line)
    }
}

/// The JSON types that a schema allows; none if it allows anything.
fn types(schema: &Value) -> Vec<&str> {
    match &schema["type"] {
        Value::String(name) => vec![name],
        Value::Array(names) => names.iter().filter_map(Value::as_str).collect(),
        _ => Vec::new(),
    }
}

fn noun(json_type: &str) -> &'static str {
    match json_type {
        "object" => "a map of keys to values",
        "array" => "a list",
        "boolean" => "true or false",
        "integer" => "a whole number",
        _ => "text",
    }
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "empty",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}
