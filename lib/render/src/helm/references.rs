//! Takes the references to other documents out of a JSON Schema, so that it refuses no more than it did with them.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];
/// Stands where a reference was, until the keywords that depend on it are loosened. Validators ignore it.
const UNKNOWN: &str = "x-fleet-not-loaded";

/// Gives the first address that was removed, or `None` if the schema is unchanged.
pub(super) fn remove_outside(schema: &mut Value) -> Option<String> {
    let own = schema["$id"].as_str().unwrap_or_default().trim_end_matches('#').to_owned();
    let address = remove(schema, &own, true)?;
    let unknown = unknown_targets(schema);
    loosen(schema, &unknown);
    Some(address)
}

fn remove(schema: &mut Value, own: &str, is_root: bool) -> Option<String> {
    let mut first = None;
    let has_id = schema["$id"].is_string() || schema["id"].is_string();
    // Below another ID, the root's relative one means another address.
    let own = if has_id && !is_root { "" } else { own };
    if let Value::Object(keywords) = schema {
        let metaschema = (is_root || has_id).then_some("$schema");
        for keyword in REFERENCES.into_iter().chain(metaschema) {
            let address = keywords.get(keyword).and_then(Value::as_str).filter(|address| is_outside(address, own));
            if let Some(address) = address {
                first.get_or_insert(address.to_owned());
                keywords.remove(keyword);
                keywords.insert(UNKNOWN.into(), true.into());
            }
        }
    }
    for child in children_mut(schema) {
        let removed = remove(child, own, false);
        first = first.or(removed);
    }
    first
}

fn is_outside(address: &str, own: &str) -> bool {
    let document = address.split('#').next().unwrap_or_default();
    let is_inside = document.is_empty() || document.starts_with("urn:") || (document == own && own.contains("://"));
    // The drafts are built into Helm.
    let host_and_path = address.strip_prefix("https://").or(address.strip_prefix("http://"));
    let is_draft = host_and_path.is_some_and(|rest| rest.starts_with("json-schema.org/"));
    !is_inside && !is_draft
}

/// The references within the schema that lead to a part which is not known in full.
fn unknown_targets(schema: &Value) -> HashSet<String> {
    /// Longer chains of definitions are taken as known, so that a large schema stays cheap.
    const MAX_CHAIN: usize = 10;
    let mut references = HashSet::new();
    collect_references(schema, &mut references);
    let mut unknown = HashSet::new();
    for _ in 0..MAX_CHAIN {
        let leads_to_unknown = |reference: &&String| {
            let target = reference.split_once('#').and_then(|(_, pointer)| schema.pointer(pointer));
            target.is_some_and(|target| is_partly_unknown(target, &unknown))
        };
        let found: HashSet<_> = references.iter().filter(leads_to_unknown).cloned().collect();
        if found.len() == unknown.len() {
            break;
        }
        unknown = found;
    }
    unknown
}

fn collect_references(schema: &Value, references: &mut HashSet<String>) {
    references.extend(schema["$ref"].as_str().map(str::to_owned));
    children(schema).for_each(|child| collect_references(child, references));
}

fn is_partly_unknown(schema: &Value, unknown: &HashSet<String>) -> bool {
    schema.get(UNKNOWN).is_some()
        || schema["$ref"].as_str().is_some_and(|reference| unknown.contains(reference))
        || children(schema).any(|child| is_partly_unknown(child, unknown))
}

/// A part that is not known accepts everything, which these keywords would turn into a refusal.
fn loosen(schema: &mut Value, unknown: &HashSet<String>) {
    if let Value::Object(keywords) = schema {
        let depends = |keywords: &Map<String, Value>, keyword: &str| {
            keywords.get(keyword).is_some_and(|part| is_partly_unknown(part, unknown))
        };
        if depends(keywords, "not") {
            keywords.insert("not".into(), json!({"not": {}}));
        }
        if depends(keywords, "if") {
            keywords.retain(|keyword, _| !matches!(keyword.as_str(), "then" | "else"));
        }
        if keywords.get("oneOf").is_some_and(Value::is_array) && depends(keywords, "oneOf") {
            let alternatives = keywords.remove("oneOf");
            if let Value::Array(all) = keywords.entry("allOf").or_insert(json!([])) {
                all.push(json!({"anyOf": alternatives}));
            }
        }
    }
    let counts_unevaluated =
        ["unevaluatedProperties", "unevaluatedItems"].map(|keyword| schema.get(keyword).map(|_| keyword));
    for keyword in counts_unevaluated.into_iter().flatten() {
        if is_partly_unknown(schema, unknown) {
            schema[keyword] = true.into();
        }
    }
    children_mut(schema).for_each(|child| loosen(child, unknown));
}

fn children(schema: &Value) -> impl Iterator<Item = &Value> {
    schema.as_object().into_iter().flat_map(Map::values).chain(schema.as_array().into_iter().flatten())
}

fn children_mut(schema: &mut Value) -> Box<dyn Iterator<Item = &mut Value> + '_> {
    match schema {
        Value::Object(keywords) => Box::new(keywords.values_mut()),
        Value::Array(items) => Box::new(items.iter_mut()),
        _ => Box::new(std::iter::empty()),
    }
}
