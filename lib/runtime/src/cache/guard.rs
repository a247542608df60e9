//! Keeps one unreadable object from failing the list or watch that it is in.

use std::borrow::Cow;

use kube::Resource;
use kube::api::ObjectMeta;
use kube::core::DynamicResourceScope;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// kube's `DeserializeGuard` builds and clones a tree for every object; this parses the text in place.
#[derive(Clone, Debug)]
pub enum Guard<K> {
    Parsed(K),
    Unreadable { metadata: Box<ObjectMeta>, error: String },
}

impl<K: DeserializeOwned> Guard<K> {
    /// Fails only if not even the metadata can be read.
    pub fn parse(text: &RawValue) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            metadata: Box<ObjectMeta>,
        }
        serde_json::from_str(text.get()).map(Self::Parsed).or_else(|error| {
            let Header { metadata } = serde_json::from_str(text.get())?;
            Ok(Self::Unreadable { metadata, error: error.to_string() })
        })
    }
}

impl<'de, K: DeserializeOwned> Deserialize<'de> for Guard<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&Box::<RawValue>::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

impl<K: Resource<DynamicType = ()>> Resource for Guard<K> {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn kind(unit: &()) -> Cow<'_, str> {
        K::kind(unit)
    }

    fn group(unit: &()) -> Cow<'_, str> {
        K::group(unit)
    }

    fn version(unit: &()) -> Cow<'_, str> {
        K::version(unit)
    }

    fn plural(unit: &()) -> Cow<'_, str> {
        K::plural(unit)
    }

    fn metadata_api() -> bool {
        K::metadata_api()
    }

    fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Parsed(object) => object.meta(),
            Self::Unreadable { metadata, .. } => metadata,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Parsed(object) => object.meta_mut(),
            Self::Unreadable { metadata, .. } => metadata,
        }
    }
}

#[cfg(test)]
mod tests {
    use fleet_crds::GitRepo;
    use kube::core::WatchEvent;

    use super::*;

    #[test]
    fn an_unreadable_object_keeps_its_name() {
        let line = r#"{"type":"ADDED","object":{"metadata":{"name":"app"},"spec":{"repo":7}}}"#;
        let WatchEvent::Added(Guard::<GitRepo>::Unreadable { metadata, error }) = serde_json::from_str(line).unwrap()
        else {
            panic!("the object was read");
        };
        assert_eq!(metadata.name.as_deref(), Some("app"));
        assert!(error.contains("expected a string"), "{error}");
    }
}
