use serde_json::Value;

use crate::{Error, Packed};

/// A Kubernetes object and where it came from.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub value: Value,
    /// A template or kustomization, or the `file:line` of a raw manifest.
    pub source: String,
}

/// An [`Object`] at rest.
#[derive(Clone, Debug)]
pub struct PackedObject {
    pub value: Packed,
    pub source: String,
}

impl PackedObject {
    pub fn unpack(&self) -> Object {
        Object { value: self.value.unpack(), source: self.source.clone() }
    }

    /// The object without anything but its type and metadata.
    pub fn head(&self) -> Object {
        Object { value: self.value.head(), source: self.source.clone() }
    }
}

impl From<Object> for PackedObject {
    fn from(object: Object) -> Self {
        Self { value: Packed::new(&object.value), source: object.source }
    }
}

/// Each accessor gives an empty string for what is not set.
impl Object {
    pub fn api_version(&self) -> &str {
        self.value["apiVersion"].as_str().unwrap_or_default()
    }

    pub fn group(&self) -> &str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.value["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.value["metadata"]["namespace"].as_str().unwrap_or_default()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.value["metadata"]["annotations"][key].as_str()
    }

    pub(crate) fn set_namespace(&mut self, namespace: Option<&str>) {
        if let Some(metadata) = self.value.get_mut("metadata").and_then(Value::as_object_mut) {
            match namespace {
                Some(namespace) => metadata.insert("namespace".into(), namespace.into()),
                None => metadata.remove("namespace"),
            };
        }
    }

    pub(crate) fn error(&self, message: impl Into<String>) -> Error {
        let with_line = self.source.rsplit_once(':').and_then(|(file, line)| Some((file, Some(line.parse().ok()?))));
        let (file, line) = with_line.unwrap_or((&self.source, None));
        Error::at(file, line, message)
    }
}

/// Gives an object the namespace in which it is applied.
///
/// `forced` says that the bundle sets `namespace`, which overrides the object's own and forbids cluster-scoped kinds.
pub fn place_in_namespace(
    object: &mut Object,
    release_namespace: &str,
    forced: bool,
    namespaced: bool,
) -> Result<(), Error> {
    if forced && !namespaced {
        return Err(Error::new(format!(
            "invalid cluster scoped object [name={} kind={} apiVersion={}] found. `namespace` and `targetNamespace` \
             confine a bundle to one namespace; set `defaultNamespace` instead to allow cluster-scoped objects",
            object.name(),
            object.kind(),
            object.api_version(),
        )));
    }
    if forced || !namespaced || object.namespace().is_empty() {
        object.set_namespace(namespaced.then_some(release_namespace));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case::fills_a_blank("", false, true, Some("release"))]
    #[case::keeps_its_own("own", false, true, Some("own"))]
    #[case::forced("own", true, true, Some("release"))]
    #[case::cluster_scoped("own", false, false, Some(""))]
    #[case::cluster_scoped_and_forced("", true, false, None)]
    fn placing(#[case] own: &str, #[case] forced: bool, #[case] namespaced: bool, #[case] expected: Option<&str>) {
        let mut object = Object { value: json!({"metadata": {"namespace": own}}), source: String::new() };
        let outcome = place_in_namespace(&mut object, "release", forced, namespaced);
        assert_eq!(outcome.ok().map(|()| object.namespace()), expected);
    }
}
