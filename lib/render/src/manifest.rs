//! The `manifest` of a Helm release record: documents, each headed by a comment that names its source.

use fleet_gocompat::yaml;

use crate::documents::{self, Gathered, Origin};
use crate::{Error, Object, PackedObject};

const SOURCE: &str = "# Source: ";

/// Reads a manifest that we, Fleet or Helm wrote.
pub fn parse(manifest: &str) -> Result<Vec<Object>, Error> {
    Ok(parse_packed(manifest)?.iter().map(PackedObject::unpack).collect())
}

pub fn parse_packed(manifest: &str) -> Result<Vec<PackedObject>, Error> {
    let mut gathered = Gathered::default();
    let mut source = "manifest";
    for part in yaml::split(manifest) {
        source = part.text.lines().take(2).find_map(|line| line.strip_prefix(SOURCE)).unwrap_or(source);
        gathered.add(parse_from(source, part.text)?)?;
    }
    Ok(gathered.objects)
}

/// Reads what a program made of `source`.
pub(crate) fn parse_from(source: &str, text: &str) -> Result<Vec<Object>, Error> {
    let documents =
        yaml::documents(text).map_err(|error| Error::at(source, None, format!("once rendered, {error}")))?;
    let mut objects = Vec::new();
    for document in documents {
        objects.extend(documents::objects(source, Origin::Program, document)?);
    }
    Ok(objects)
}

pub fn write(objects: impl IntoIterator<Item = Object>) -> String {
    objects.into_iter().map(|object| document(&object.source, &yaml::to_string(&object.value))).collect()
}

/// Whether two results of [`write`] hold the same objects, from whichever files.
pub fn has_same_objects(one: &str, other: &str) -> bool {
    sorted_documents(one) == sorted_documents(other)
}

fn sorted_documents(manifest: &str) -> Vec<&str> {
    let end_of_source = |part: &str| part.find(SOURCE).and_then(|start| Some(start + part[start..].find('\n')?));
    let parts = yaml::split(manifest).into_iter().map(|part| part.text);
    let mut documents: Vec<_> = parts.map(|text| &text[end_of_source(text).unwrap_or(0)..]).collect();
    documents.sort_unstable();
    documents
}

pub(crate) fn document(source: &str, text: &str) -> String {
    format!("---\n{SOURCE}{source}\n{text}{}", if text.ends_with('\n') { "" } else { "\n" })
}
