//! A Helm release, as the records in a cluster describe it.

use anyhow::{Context, Result};
use fleet_apply::{ReleaseKey, object, record};
use fleet_crds::BundleDeploymentOptions;
use fleet_crds::json::text;
use fleet_render::Object;
use serde_json::Value;

use crate::plan::changes::Version;
use crate::plan::live_cluster::LiveCluster;
use crate::plan::masking::MaskInputs;
use crate::plan::objects::Rendering;

pub struct StoredRelease {
    pub revision: u32,
    pub has_succeeded: bool,
    pub is_of_a_bundle: bool,
    /// Whether all of its manifests could be read.
    pub is_readable: bool,
    /// Those of its last success and of each attempt since, oldest first.
    objects: Vec<Object>,
    values: Vec<Value>,
}

impl StoredRelease {
    /// `None` if there is none, or it has been uninstalled.
    pub async fn read(cluster: &LiveCluster, key: &ReleaseKey) -> Result<Option<Self>> {
        let secrets = cluster.list("v1", "Secret", &key.namespace, &key.selector()).await?;
        Self::of(secrets).with_context(|| format!("a record of the release {key} is damaged"))
    }

    fn of(mut secrets: Vec<Value>) -> Result<Option<Self>> {
        let revision = |secret: &Value| text(secret, "/metadata/labels/version").parse::<u32>().unwrap_or_default();
        let is_in = |secret: &Value, states: &[&str]| states.contains(&text(secret, "/metadata/labels/status"));
        secrets.sort_by_key(revision);
        let installed = secrets.rsplit(|secret| is_in(secret, &["uninstalled"])).next().unwrap_or_default();
        let Some(newest) = installed.last() else { return Ok(None) };
        let last_success = installed.iter().rposition(|secret| is_in(secret, &["deployed", "superseded"]));
        let mut release = Self {
            revision: revision(newest),
            has_succeeded: last_success.is_some(),
            is_of_a_bundle: false,
            is_readable: true,
            objects: Vec::new(),
            values: Vec::new(),
        };
        for secret in &installed[last_success.unwrap_or_default()..] {
            let record: Value = record::decode(text(secret, "/data/release"))?;
            release.is_of_a_bundle = object::annotation(&record["chart"], record::BUNDLE).is_some();
            release.values.push(record["config"].clone());
            match fleet_render::manifest::parse(text(&record, "/manifest")) {
                Ok(objects) => release.objects.extend(objects),
                Err(_) => release.is_readable = false,
            }
        }
        Ok(Some(release))
    }

    /// As if the bundle had deployed it. Its values may have come from a Secret, and so count as stored.
    pub fn into_rendering(self, bundle: &str, key: &ReleaseKey) -> Rendering {
        let mut options = BundleDeploymentOptions { default_namespace: key.namespace.clone(), ..<_>::default() };
        options.helm.get_or_insert_default().release_name.clone_from(&key.name);
        let version = Version {
            chart_access: None,
            bundle: bundle.into(),
            id: String::new(),
            options,
            files_in: None,
            namespace: String::new(),
            values_in: None,
            has_stored_values: true,
            has_random_values: false,
        };
        let mut rendering = Rendering::of(&version.into());
        rendering.texts = MaskInputs::of_values(&self.values.into(), true);
        rendering.texts.add_secrets_among(&self.objects);
        rendering.texts.reveal_images_among(&self.objects);
        rendering.rendered.objects = self.objects;
        rendering
    }
}
