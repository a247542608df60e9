//! One revision of a release, in the format of Helm's storage Secrets.

use std::io::Write;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
pub(super) use fleet_apply::record::DECODED_LIMIT;
use fleet_apply::record::decode;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{ManifestText, Progress, ReleaseKey};
use crate::object::{self, ObjectRef};

/// Keys of the chart's annotations, which Helm carries along when it rewrites a record. The last two are ours.
pub mod annotations {
    pub use fleet_apply::record::BUNDLE;
    pub const AGENT_NAMESPACE: &str = "fleet.cattle.io/agent-namespace";
    pub const SERVICE_ACCOUNT: &str = "fleet.cattle.io/service-account";
    pub const KEEP_RESOURCES: &str = "fleet.cattle.io/keep-resources";
    pub const COMMIT: &str = "fleet.cattle.io/commit";
    pub const PROGRESS: &str = "fleet.cattle.io/progress";
    pub const PARTS: &str = "fleet.cattle.io/parts";
}

/// The values of `apply_method`. Helm 3 wrote none.
pub const SERVER_SIDE: &str = "ssa";
pub const CLIENT_SIDE: &str = "csa";

/// The warnings are copied into a status, which has to stay small.
const WARNING_LIMIT: usize = 30;
/// Ends the only kind of warning that does not come from the render.
const NOT_STORED: &str = "which the API server does not store";

/// What a Secret holds once Helm has put it in base64.
const PACKED_LIMIT: usize = (1 << 20) / 4 * 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Deployed,
    Superseded,
    Failed,
    Uninstalling,
    Uninstalled,
    PendingInstall,
    PendingUpgrade,
    PendingRollback,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Release {
    pub name: String,
    pub namespace: String,
    pub version: u32,
    pub info: Info,
    pub chart: Value,
    #[serde(skip_serializing_if = "Value::is_null")]
    pub config: Value,
    pub manifest: ManifestText,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<StoredHook>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub apply_method: String,
    /// Whatever else a version of Helm has written.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
    /// Stored among the chart's annotations. Empty in a record that Fleet or Helm wrote.
    #[serde(skip)]
    pub progress: Progress,
    #[serde(skip)]
    pub stored: Option<Stored>,
    /// What it says comes from the hub. Nothing is applied or run from any other record, and none such is signed.
    #[serde(skip)]
    pub is_trusted: bool,
}

/// The Secret as last read or written.
#[derive(Clone, Debug)]
pub struct Stored {
    pub metadata: Value,
    state: State,
    progress: Progress,
    is_trusted: bool,
}

/// Times are text, because Helm 3 writes an unset one as `""`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Info {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub first_deployed: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub last_deployed: String,
    pub description: String,
    pub status: State,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub notes: String,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredHook {
    #[serde(flatten)]
    pub hook: fleet_render::Hook,
    #[serde(default)]
    pub last_run: HookRun,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HookRun {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub started_at: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub completed_at: String,
    pub phase: String,
}

impl Release {
    pub fn key(&self) -> ReleaseKey {
        ReleaseKey::new(&self.namespace, &self.name)
    }

    /// As `status.release` of a BundleDeployment shows it.
    pub fn revision_name(&self) -> String {
        format!("{}/{}:{}", self.namespace, self.name, self.version)
    }

    pub fn state(&self) -> State {
        self.info.status
    }

    pub fn has_succeeded(&self) -> bool {
        matches!(self.state(), State::Deployed | State::Superseded)
    }

    /// Whether its install, upgrade or rollback is under way.
    pub fn is_pending(&self) -> bool {
        self.state() == self.progress.action.pending_state()
    }

    pub fn is_client_side(&self) -> bool {
        self.apply_method != SERVER_SIDE
    }

    /// Adds a warning about fields that an object was written without, because its schema lacks them.
    pub fn note_dropped_fields(&mut self, reference: &ObjectRef, fields: &[String]) {
        if fields.is_empty() {
            return;
        }
        let warning = format!("{reference}: unknown field {}, {NOT_STORED}", fields.join(", "));
        let warnings = &mut self.progress.warnings;
        if warnings.len() < WARNING_LIMIT && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub fn set_render_warnings(&mut self, warnings: Vec<String>) {
        let earlier = std::mem::replace(&mut self.progress.warnings, warnings);
        self.progress.warnings.extend(earlier.into_iter().filter(|warning| warning.ends_with(NOT_STORED)));
        self.progress.warnings.truncate(WARNING_LIMIT);
    }

    pub fn set_state(&mut self, state: State, description: &str) {
        self.info.status = state;
        self.info.description = description.to_owned();
    }

    pub fn annotation(&self, key: &str) -> &str {
        object::annotation(&self.chart, key).unwrap_or_default()
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        object::set(&mut self.chart, &["metadata", "annotations", key], value);
    }

    /// The BundleDeployment that this revision was made for; empty if the helm command made it.
    pub fn bundle(&self) -> &str {
        self.annotation(annotations::BUNDLE)
    }

    pub fn copy_owner_from(&mut self, other: &Self) {
        use annotations::{AGENT_NAMESPACE, BUNDLE, KEEP_RESOURCES, SERVICE_ACCOUNT};
        for key in [BUNDLE, AGENT_NAMESPACE, SERVICE_ACCOUNT, KEEP_RESOURCES] {
            self.annotate(key, other.annotation(key));
        }
    }

    pub fn secret(&self) -> ObjectRef {
        ObjectRef::new("v1", "Secret", &self.namespace, &format!("{}{}", self.key().secret_prefix(), self.version))
    }

    /// Whether anything that a resumed operation relies on has changed since the Secret was read or written.
    pub fn is_unsaved(&self) -> bool {
        self.stored.as_ref().is_none_or(|stored| {
            stored.state != self.state() || stored.progress != self.progress || stored.is_trusted != self.is_trusted
        })
    }

    pub fn mark_stored(&mut self, secret: &Value) {
        let mut metadata = secret["metadata"].clone();
        if let Some(fields) = metadata.as_object_mut() {
            fields.remove("managedFields");
        }
        self.stored = Some(Stored {
            metadata,
            state: self.state(),
            progress: self.progress.clone(),
            is_trusted: self.is_trusted,
        });
    }

    pub fn from_secret(secret: &Value) -> Result<Self> {
        let mut release: Self = match decode(object::text(secret, "/data/release")) {
            Ok(release) => release,
            // Nothing is read from a superseded revision; it only waits to be trimmed.
            Err(_) if object::label(secret, "status") == Some("superseded") => {
                Self { info: Info { status: State::Superseded, ..Info::default() }, ..Self::default() }
            }
            Err(error) => return Err(error),
        };
        // Where the Secret lies is a fact; what it says of itself is only a claim.
        release.namespace = object::text(secret, "/metadata/namespace").to_owned();
        release.name = object::label(secret, "name").unwrap_or_default().to_owned();
        release.version = object::label(secret, "version").unwrap_or_default().parse().context("it has no version")?;
        release.progress = serde_json::from_str(release.annotation(annotations::PROGRESS)).unwrap_or_default();
        release.mark_stored(secret);
        Ok(release)
    }

    /// `None` if it does not fit in a Secret.
    pub fn encode(&mut self, now: Timestamp) -> Result<Option<Value>> {
        if self.progress != Progress::default() {
            self.annotate(annotations::PROGRESS, &serde_json::to_string(&self.progress)?);
        }
        let json = serde_json::to_vec(self)?;
        if json.len() as u64 > DECODED_LIMIT {
            return Ok(None);
        }
        let Some(packed) = compress(&json, PACKED_LIMIT)? else { return Ok(None) };
        drop(json);
        // Helm encodes the record once, and the API encodes a Secret's data again.
        let data = BASE64_STANDARD.encode(BASE64_STANDARD.encode(packed));

        let (mut metadata, time_label) = match &self.stored {
            Some(stored) => (stored.metadata.clone(), "modifiedAt"),
            None => (json!({"name": self.secret().name, "namespace": self.namespace}), "createdAt"),
        };
        let labels = [
            ("owner", json!("helm")),
            ("name", json!(self.name)),
            ("version", json!(self.version.to_string())),
            ("status", json!(self.state())),
            (time_label, json!(now.as_second().to_string())),
        ];
        for (key, value) in labels {
            object::set(&mut metadata, &["labels", key], value);
        }
        // Repeated on the Secret, so that a watch of metadata alone tells whose release it is.
        for key in [annotations::BUNDLE, annotations::AGENT_NAMESPACE] {
            object::set(&mut metadata, &["annotations", key], self.annotation(key));
        }
        Ok(Some(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": "helm.sh/release.v1",
            "metadata": metadata,
            "data": {"release": data},
        })))
    }
}

/// Gives up as soon as the result exceeds `limit`.
pub(super) fn compress(bytes: &[u8], limit: usize) -> Result<Option<Vec<u8>>> {
    let mut packed = GzEncoder::new(Vec::new(), Compression::default());
    for chunk in bytes.chunks(64 << 10) {
        packed.write_all(chunk)?;
        if packed.get_ref().len() > limit {
            return Ok(None);
        }
    }
    Ok(Some(packed.finish()?).filter(|packed| packed.len() <= limit))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret_holding(record: &Value, status: &str) -> Value {
        let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
        packed.write_all(record.to_string().as_bytes()).unwrap();
        let data = BASE64_STANDARD.encode(BASE64_STANDARD.encode(packed.finish().unwrap()));
        let labels = json!({"name": "shop", "version": "3", "status": status, "team": "web"});
        json!({"metadata": {"namespace": "apps", "labels": labels}, "data": {"release": data}})
    }

    #[test]
    fn a_helm_3_record_is_rewritten_without_loss() {
        let info = json!({"first_deployed": "2024-01-01T00:00:00Z", "deleted": "", "status": "deployed"});
        let record = json!({"name": "shop", "version": 3, "info": info, "chart": {"values": {"a": 1}}, "later": true});
        let mut release = Release::from_secret(&secret_holding(&record, "deployed")).unwrap();
        assert!(!release.is_unsaved());

        release.set_state(State::Superseded, "Upgrade complete");
        assert!(release.is_unsaved());
        let secret = release.encode(Timestamp::UNIX_EPOCH).unwrap().unwrap();
        assert_eq!(object::label(&secret, "status"), Some("superseded"));
        assert_eq!(object::label(&secret, "team"), Some("web"));
        let again = Release::from_secret(&secret).unwrap();
        assert_eq!((&again.rest["later"], &again.chart), (&json!(true), &record["chart"]));
    }

    #[test]
    fn progress_survives_storage() {
        let progress = Progress { deployment_id: "s-1:2".into(), applied: true, ..Progress::default() };
        let mut release = Release { name: "shop".into(), version: 1, progress: progress.clone(), ..Release::default() };
        let secret = release.encode(Timestamp::UNIX_EPOCH).unwrap().unwrap();
        assert_eq!(object::text(&secret, "/metadata/name"), "sh.helm.release.v1.shop.v1");
        assert_eq!(Release::from_secret(&secret).unwrap().progress, progress);
    }

    #[test]
    fn only_a_superseded_record_may_be_unreadable() {
        assert_eq!(Release::from_secret(&secret_holding(&json!("junk"), "superseded")).unwrap().version, 3);
        assert!(Release::from_secret(&secret_holding(&json!("junk"), "deployed")).is_err());
    }
}
