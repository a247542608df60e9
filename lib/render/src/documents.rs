//! Tells manifests from other data, and from manifests with a mistake in them.

use fleet_gocompat::yaml::Document;
use serde_json::Value;

use crate::error::location;
use crate::{Error, Object, PackedObject, metadata};

const MAX_OBJECTS: usize = 20_000;
const MAX_MEMORY_MIB: usize = 256;

/// The objects of one bundle, gathered within the limits on their number and their memory.
#[derive(Default)]
pub(crate) struct Gathered {
    pub objects: Vec<PackedObject>,
    weight: usize,
}

impl Gathered {
    pub fn add(&mut self, objects: Vec<Object>) -> Result<(), Error> {
        for object in objects {
            let object = PackedObject::from(object);
            self.weight += object.value.weight();
            let excess = match self.objects.len() {
                MAX_OBJECTS => format!("the bundle has more than {MAX_OBJECTS} objects"),
                _ if self.weight > MAX_MEMORY_MIB << 20 => {
                    format!("the bundle's objects take more than {MAX_MEMORY_MIB} MiB of memory")
                }
                _ => {
                    self.objects.push(object);
                    continue;
                }
            };
            return Err(object.head().error(format!("{excess}; divide it")));
        }
        Ok(())
    }
}

/// Who wrote a document.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// A person. Its lines are those of the file, and it may be data of another sort.
    File,
    /// A program, which only writes manifests.
    Program,
}

/// The objects of a document, with lists flattened.
pub(crate) fn objects(file: &str, origin: Origin, mut document: Document) -> Result<Vec<Object>, Error> {
    let line = |line: usize| (origin == Origin::File).then_some(line);
    // Helm takes a template that repeats `kind` alone, and public charts do.
    if origin == Origin::File || document.repeated.iter().any(|repeated| repeated.pointer == "/metadata") {
        let refused = refuse_missing_separator(file, &document);
        refused.map_err(|error| Error::at(file, error.line().and_then(line), error.message))?;
    }
    let mut pending = vec![(String::new(), document.value.take())];
    let mut objects = Vec::new();
    while let Some((pointer, mut value)) = pending.pop() {
        let line = line(document.line_of(&pointer));
        let is_empty = value.is_null() || value.as_object().is_some_and(|entries| entries.is_empty());
        if is_empty || (origin == Origin::File && pointer.is_empty() && is_other_data(&value)) {
            continue;
        }
        if let Some(items) = take_items(&mut value) {
            let items = items.into_iter().enumerate().rev();
            pending.extend(items.map(|(index, item)| (format!("{pointer}/items/{index}"), item)));
            continue;
        }
        if let Some(field) = ["kind", "apiVersion"].iter().find(|field| value[field].as_str().is_none_or(str::is_empty))
        {
            let remedy = if origin == Origin::File { "; add it, or list the file in .fleetignore" } else { "" };
            return Err(Error::at(file, line, format!("the manifest has no `{field}`{remedy}")));
        }
        if origin == Origin::File
            && let Some(fault) = metadata::fault(&value)
        {
            return Err(Error::at(file, document.line_of(&format!("{pointer}{}", fault.pointer)), fault.message));
        }
        objects.push(Object { value, source: location(file, line) });
    }
    Ok(objects)
}

/// Without the `---`, the second object would replace the first, which would then be pruned.
fn refuse_missing_separator(file: &str, document: &Document) -> Result<(), Error> {
    let message = "`kind` stands twice in one document; put a `---` line between the objects";
    let repeated = document.repeated.iter().find(|repeated| repeated.pointer == "/kind");
    repeated.map_or(Ok(()), |kind| Err(Error::at(file, kind.line, message)))
}

/// Refuses a document, as a person wrote it, of which some value would be lost.
pub(crate) fn refuse_conflict(file: &str, document: &Document) -> Result<(), Error> {
    refuse_missing_separator(file, document)?;
    document.conflict().map_or(Ok(()), |conflict| Err(Error::at(file, conflict.line, conflict.complaint())))
}

/// Settings files have no `apiVersion` or `metadata`, though a chart's values may well have a `kind`.
pub(crate) fn is_other_data(value: &Value) -> bool {
    value.get("apiVersion").is_none() && value.get("metadata").is_none() && !is_list(value)
}

pub(crate) fn is_list(value: &Value) -> bool {
    let kind = value["kind"].as_str().unwrap_or_default();
    kind == "List" || (kind.ends_with("List") && value.get("items").is_some())
}

fn take_items(list: &mut Value) -> Option<Vec<Value>> {
    if !is_list(list) {
        return None;
    }
    let mut items = match list.get_mut("items").map(Value::take) {
        Some(Value::Array(items)) => items,
        None | Some(Value::Null) => Vec::new(),
        Some(single) => vec![single],
    };
    // The items of a ConfigMapList need not repeat that they are ConfigMaps.
    let kind = list["kind"].as_str()?.strip_suffix("List")?;
    for item in items.iter_mut().filter_map(Value::as_object_mut) {
        if !item.contains_key("kind") && !item.contains_key("apiVersion") {
            item.extend([("kind".into(), kind.into()), ("apiVersion".into(), list["apiVersion"].clone())]);
        }
    }
    Some(items)
}
