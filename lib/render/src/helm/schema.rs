//! Helm loads whatever a `values.schema.json` refers to, from the network and from the disk, with the agent's access.
//! Its only switch turns all validation off, so that is what such a chart gets.

use std::io::Read;

use flate2::read::MultiGzDecoder;
use serde_json::Value;

use crate::Error;

const SCHEMA: &str = "values.schema.json";
/// Helm's own limit for a decompressed chart.
const MAX_UNPACKED_BYTES: u64 = 100 << 20;
const MAX_SCHEMA_BYTES: usize = 8 << 20;
const MAX_NESTED_ARCHIVES: usize = 10;

/// Checks the files of one chart, packed subcharts included.
pub(super) struct Schemas {
    unpacked_left: u64,
    outside: Option<String>,
}

impl Schemas {
    pub fn new() -> Self {
        Self { unpacked_left: MAX_UNPACKED_BYTES, outside: None }
    }

    /// `name` is what messages call the file, and `path` is where it lies in the chart. Gives a warning if the
    /// values must go unchecked.
    pub fn check(&mut self, name: &str, path: &str, bytes: &[u8]) -> Result<Option<Error>, Error> {
        self.fault(path, bytes, 0).map_err(|fault| {
            Error::at(name, None, format!("{fault}; change that, or set `helm.skipSchemaValidation: true`"))
        })?;
        Ok(self.outside.take().map(|address| {
            Error::at(name, None, format!("a schema refers to {address:?}, which is not loaded; no values are checked"))
        }))
    }

    fn fault(&mut self, mut path: &str, bytes: &[u8], depth: usize) -> Result<(), String> {
        while let Some((_, in_subchart)) = path.strip_prefix("charts/").and_then(|rest| rest.split_once('/')) {
            path = in_subchart;
        }
        if path == SCHEMA {
            self.outside = check_schema(bytes)?.or(self.outside.take());
            return Ok(());
        }
        if !(path.starts_with("charts/") && path.ends_with(".tgz")) {
            return Ok(());
        }
        if depth == MAX_NESTED_ARCHIVES {
            return Err(format!("subcharts are packed more than {MAX_NESTED_ARCHIVES} deep"));
        }
        // Helm itself reports a damaged archive, and validates nothing then.
        let mut archive = tar::Archive::new(MultiGzDecoder::new(bytes).take(2 * MAX_UNPACKED_BYTES));
        for entry in archive.entries().into_iter().flatten().flatten() {
            let name = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
            let mut bytes = Vec::new();
            entry.take(self.unpacked_left).read_to_end(&mut bytes).ok();
            self.unpacked_left -= bytes.len() as u64;
            if self.unpacked_left == 0 {
                return Err(format!("the subcharts unpack to more than {} MiB", MAX_UNPACKED_BYTES >> 20));
            }
            // Helm cleans such a name up, so only its end is sure.
            let file = name.trim_end_matches(['/', '.']).rsplit('/').next().unwrap_or_default();
            let path = if file.ends_with(".tgz") { "charts/packed.tgz" } else { file };
            self.fault(path, &bytes, depth + 1).map_err(|fault| format!("in {name}, {fault}"))?;
        }
        Ok(())
    }
}

/// Gives the first address outside the schema.
fn check_schema(bytes: &[u8]) -> Result<Option<String>, String> {
    if bytes.len() > MAX_SCHEMA_BYTES {
        return Err(format!("the schema is larger than {} MiB", MAX_SCHEMA_BYTES >> 20));
    }
    let text = fleet_gocompat::text::decode(bytes).map_err(|error| error.to_string())?;
    if text.trim().is_empty() {
        return Ok(None);
    }
    let schema: Value = serde_json::from_str(&text).map_err(|error| format!("the schema is not JSON: {error}"))?;
    let own = schema["$id"].as_str().unwrap_or_default().trim_end_matches('#');
    Ok(outside_reference(&schema, own, true).map(str::to_owned))
}

fn outside_reference<'a>(schema: &'a Value, own: &str, is_root: bool) -> Option<&'a str> {
    let text = |key: &str| schema.get(key).and_then(Value::as_str);
    // Below another ID, the root's relative one means another address.
    let has_id = text("$id").or(text("id")).is_some();
    let own = if has_id && !is_root { "" } else { own };
    let is_inside = |address: &&str| {
        let document = address.split('#').next().unwrap_or_default();
        document.is_empty() || document.starts_with("urn:") || (document == own && own.contains("://"))
    };
    // The drafts are built into Helm.
    let is_draft = |address: &&str| {
        let rest = address.strip_prefix("https://").or(address.strip_prefix("http://"));
        rest.is_some_and(|rest| rest.starts_with("json-schema.org/"))
    };
    let references = ["$ref", "$dynamicRef", "$recursiveRef"].into_iter().filter_map(text);
    let mut addresses = references.chain(text("$schema").filter(|_| is_root || has_id));
    let entries = schema.as_object().into_iter().flat_map(|entries| entries.values());
    let mut children = entries.chain(schema.as_array().into_iter().flatten());
    (addresses.find(|address| !is_inside(address) && !is_draft(address)))
        .or_else(|| children.find_map(|child| outside_reference(child, own, false)))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    const OUTSIDE: &str = r#"{"properties": {"a": {"$ref": "https://example.test/a.json"}}}"#;

    #[rstest]
    #[case::empty("", true)]
    #[case::local(r##"{"$schema": "http://json-schema.org/schema#", "items": {"$ref": "#/$defs/a"}}"##, true)]
    #[case::own_id(r#"{"$id": "https://example.test/a", "items": {"$ref": "https://example.test/a#/b"}}"#, true)]
    #[case::property_of_that_name(r#"{"properties": {"$ref": {"type": "string"}}}"#, true)]
    #[case::remote(OUTSIDE, false)]
    #[case::file(r#"{"allOf": [{"$ref": "file:///shared.json"}]}"#, false)]
    #[case::relative(r#"{"$ref": "shared.json#/a"}"#, false)]
    #[case::metaschema(r#"{"$schema": "https://example.test/meta"}"#, false)]
    fn only_references_within_the_schema_pass(#[case] schema: &str, #[case] passes: bool) {
        assert_eq!(Schemas::new().check("a", SCHEMA, schema.as_bytes()).unwrap().is_none(), passes);
    }

    #[test]
    fn subcharts_are_searched_packed_or_not() {
        let pack = |name: &str, bytes: &[u8]| {
            let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            archive.append_data(&mut header, name, bytes).unwrap();
            archive.into_inner().unwrap().finish().unwrap()
        };
        let packed = pack("db/charts/common.tgz", &pack("common/values.schema.json", OUTSIDE.as_bytes()));
        let warning = Schemas::new().check("charts/db.tgz", "charts/db.tgz", &packed).unwrap().unwrap().to_string();
        assert!(warning.contains("charts/db.tgz") && warning.contains("a.json"), "{warning}");
        assert!(Schemas::new().check("a", "charts/db/values.schema.json", OUTSIDE.as_bytes()).unwrap().is_some());
        assert!(Schemas::new().check("a", "files/values.schema.json", OUTSIDE.as_bytes()).unwrap().is_none());
    }
}
