//! The key `config` of the ConfigMaps `fleet-controller` and `fleet-agent`, which share one format.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use fleet_crds::NameReference;
use k8s_openapi::api::core::v1::{ConfigMap, Toleration};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

/// Unknown keys are ignored, because Fleet's ConfigMaps hold some that mean nothing here.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Settings {
    /// How agents reach the hub.
    #[serde(rename = "apiServerURL")]
    pub api_server_url: String,
    /// PEM.
    #[serde(rename = "apiServerCA", deserialize_with = "base64_text")]
    pub api_server_ca: String,
    #[serde(rename = "agentTLSMode")]
    pub agent_tls_mode: TlsMode,
    #[serde(deserialize_with = "duration")]
    pub agent_checkin_interval: Option<Duration>,
    #[serde(deserialize_with = "duration")]
    pub git_client_timeout: Option<Duration>,
    pub ignore_cluster_registration_labels: bool,
    #[serde(rename = "registrationTokenTTLRequired")]
    pub registration_token_ttl_required: bool,
    pub bootstrap: Bootstrap,
    pub image_scan_enabled: Option<bool>,

    pub manage_agent: Option<bool>,
    pub agent_upgrade_batch: Option<usize>,
    /// With its registry. Without an image, the hub installs and upgrades no agent.
    pub agent_image: String,
    pub agent_image_pull_policy: String,
    pub agent_replicas: Option<u16>,
    pub agent_log_format: String,
    pub system_default_registry: String,
    pub image_pull_secrets: Vec<NameReference>,
    pub disable_security_context: bool,

    /// Only in an agent's ConfigMap: the Cluster that it claims.
    #[serde(rename = "clientID")]
    pub client_id: String,
    /// Only in an agent's ConfigMap: the labels that it asks for.
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum TlsMode {
    /// Only the configured authority is trusted.
    #[default]
    Strict,
    /// The system's authorities are tried first.
    SystemStore,
    /// Only the configured authority is trusted if there is one, and else the system's. The charts' default.
    Auto,
}

impl TlsMode {
    /// What the mode comes to with this authority. It is never `Auto`, which Fleet's and older agents do not know.
    pub fn with_authority(self, authority: &str) -> Self {
        match self {
            Self::Auto if authority.trim().is_empty() => Self::SystemStore,
            Self::Auto => Self::Strict,
            chosen => chosen,
        }
    }
}

/// The hub as a target of its own.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bootstrap {
    pub namespace: String,
    pub agent_namespace: String,
    pub agent_tolerations: Vec<Toleration>,
    pub local_agent_disabled: bool,
    pub cluster_labels: BTreeMap<String, String>,
    pub repo: String,
    pub secret: String,
    pub branch: String,
    pub paths: String,
}

impl Bootstrap {
    pub const CLUSTER: &str = "local";
    /// The ClusterGroup of that Cluster, which a GitRepo without targets deploys to.
    pub const GROUP: &str = "default";

    pub fn is_enabled(&self) -> bool {
        !matches!(self.namespace.as_str(), "" | "-")
    }
}

impl Settings {
    pub fn read(config_map: &ConfigMap) -> Result<Self> {
        let text = config_map.data.as_ref().and_then(|data| data.get("config"));
        let name = config_map.metadata.name.as_deref().unwrap_or_default();
        Self::parse(text.map_or("", String::as_str))
            .with_context(|| format!("the key `config` of the ConfigMap {name} is not valid"))
    }

    fn parse(text: &str) -> Result<Self> {
        let mut fields = match fleet_gocompat::yaml::parse(text)? {
            Value::Null => return Ok(Self::default()),
            Value::Object(fields) => fields,
            _ => return Err(anyhow!("it must be a JSON or YAML map")),
        };
        // Only Fleet's chart writes this key. Its image must not get into the Deployment of our agent.
        if fields.contains_key("webhookReceiverURL") {
            fields.remove("agentImage");
        }
        // Go reads both as "not set".
        let is_set = |_: &String, value: &mut Value| !value.is_null() && value != "";
        fields.retain(is_set);
        if let Some(Value::Object(bootstrap)) = fields.get_mut("bootstrap") {
            bootstrap.retain(is_set);
        }
        // Each key is tried alone first, because serde's errors do not say which one is at fault.
        for (key, value) in &fields {
            Self::deserialize(serde_json::json!({key: value})).with_context(|| key.clone())?;
        }
        Ok(Self::deserialize(Value::Object(fields))?)
    }

    pub fn scans_images(&self) -> bool {
        self.image_scan_enabled != Some(false)
    }

    pub fn manages_agents(&self) -> bool {
        self.manage_agent != Some(false) && !self.agent_image.is_empty()
    }
}

fn base64_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let encoded: String = String::deserialize(deserializer)?.split_whitespace().collect();
    let bytes = BASE64_STANDARD.decode(encoded).map_err(|_| D::Error::custom("it must be base64 of PEM text"))?;
    String::from_utf8(bytes).map_err(|_| D::Error::custom("it must be base64 of PEM text, not of DER"))
}

/// Zero means "not set".
fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let text = match Value::deserialize(deserializer)? {
        Value::String(text) => text,
        other => other.to_string(),
    };
    fleet_crds::duration::parse(&text).map_err(D::Error::custom)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[test]
    fn blank_and_unknown_values_are_left_at_their_defaults() {
        let text = r#"{"apiServerCA": "cGVt", "agentTLSMode": "", "labels": null, "agentWorkers": {"drift": "50"},
            "agentCheckinInterval": "1m30s", "gitClientTimeout": 0, "bootstrap": {"namespace": "-", "clusterLabels": null}}"#;
        let expected = Settings {
            api_server_ca: "pem".into(),
            agent_checkin_interval: Some(Duration::from_secs(90)),
            bootstrap: Bootstrap { namespace: "-".into(), ..Bootstrap::default() },
            ..Settings::default()
        };
        assert_eq!(Settings::parse(text).unwrap(), expected);
        assert!(!expected.bootstrap.is_enabled());
    }

    #[test]
    fn no_agent_is_installed_from_the_settings_of_fleets_chart() {
        assert!(Settings::parse("agentImage: theirs").unwrap().manages_agents());
        assert!(!Settings::parse("{agentImage: theirs, webhookReceiverURL: ''}").unwrap().manages_agents());
    }

    #[rstest]
    #[case("apiServerCA: '-----BEGIN CERTIFICATE-----'", "apiServerCA: it must be base64")]
    #[case("agentCheckinInterval: 2d", "agentCheckinInterval: ")]
    #[case("agentTLSMode: lax", "agentTLSMode: unknown variant")]
    #[case("{\n\"manageAgent\": [\n", "line")]
    fn a_bad_value_is_named(#[case] text: &str, #[case] expected: &str) {
        let message = format!("{:#}", Settings::parse(text).unwrap_err());
        assert!(message.contains(expected), "{message}");
    }
}
