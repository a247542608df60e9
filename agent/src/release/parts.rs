//! The format of a record that is too large for one Secret. This is a stored format.
//!
//! Its bulk is compressed and cut into Secrets that Helm does not see. The rest is an ordinary record, the head, so
//! `helm list` works and progress is noted without writing the bulk again.

use std::io::Read;
use std::mem::{replace, take};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::read::GzDecoder;
use fleet_crds::names::sha256;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::record::{DECODED_LIMIT, compress};
use super::{ManifestText, Release, ReleaseKey, annotations};
use crate::object::{self, ObjectRef};

/// On each part: the name of its release.
pub const RELEASE_LABEL: &str = "fleet.cattle.io/release-part";
/// On each part: the `id` of the bulk that it belongs to.
pub const ID_LABEL: &str = "fleet.cattle.io/release-part-id";
const SECRET_TYPE: &str = "fleet.cattle.io/release-part/v1";
const PART_BYTES: usize = 768 << 10;

/// The manifest of a head. It is no valid one, so that Helm or an agent that knows no parts stops at it, where an empty
/// one would have it delete everything.
const PLACEHOLDER: &str = "This release is too large for one Secret, so fleet-rs keeps its manifest in parts.\n";

/// What a head says of its parts, as JSON among the chart's annotations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parts {
    /// From the compressed data. Revisions with the same bulk share their parts.
    pub id: String,
    count: usize,
    /// Of the JSON within.
    sha256: String,
}

/// All of a record that grows with the bundle.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Bulk {
    manifest: ManifestText,
    hook_manifests: Vec<String>,
    config: Value,
    chart_values: Value,
    notes: String,
}

impl Release {
    /// The parts that it was last stored with.
    pub fn parts(&self) -> Option<Parts> {
        serde_json::from_str(self.annotation(annotations::PARTS)).ok()
    }

    pub fn set_parts(&mut self, parts: Option<&Parts>) {
        if let Some(parts) = parts {
            self.annotate(annotations::PARTS, &json!(parts).to_string());
        } else if let Some(Value::Object(all)) = self.chart.pointer_mut("/metadata/annotations") {
            all.remove(annotations::PARTS);
        }
    }

    /// Whether its bulk has yet to be read.
    pub fn is_only_a_head(&self) -> bool {
        self.manifest.as_str() == PLACEHOLDER
    }

    /// Takes the bulk out, which leaves only the head.
    pub fn take_bulk(&mut self) -> Bulk {
        Bulk {
            manifest: replace(&mut self.manifest, PLACEHOLDER.into()),
            hook_manifests: self.hooks.iter_mut().map(|stored| take(&mut stored.hook.manifest)).collect(),
            config: self.config.take(),
            chart_values: self.chart.get_mut("values").map(Value::take).unwrap_or_default(),
            notes: take(&mut self.info.notes),
        }
    }

    pub fn restore_bulk(&mut self, bulk: Bulk) {
        self.manifest = bulk.manifest;
        self.config = bulk.config;
        self.info.notes = bulk.notes;
        for (stored, manifest) in self.hooks.iter_mut().zip(bulk.hook_manifests) {
            stored.hook.manifest = manifest;
        }
        object::set(&mut self.chart, &["values"], bulk.chart_values);
    }
}

impl Parts {
    /// Splits a bulk, and returns the data of each part too. If the `stored` parts hold the same, it returns those, and
    /// no data.
    pub fn of(bulk: &Bulk, stored: Option<Self>) -> Result<(Self, Vec<Vec<u8>>)> {
        let json = serde_json::to_vec(bulk)?;
        ensure!(
            json.len() as u64 <= DECODED_LIMIT,
            "the release is larger than the limit of {} MiB; divide the bundle",
            DECODED_LIMIT >> 20
        );
        let digest = sha256(&json);
        if let Some(stored) = stored.filter(|stored| stored.sha256 == digest) {
            return Ok((stored, Vec::new()));
        }
        let packed = compress(&json, usize::MAX)?.unwrap_or_default();
        let data: Vec<_> = packed.chunks(PART_BYTES).map(<[u8]>::to_vec).collect();
        Ok((Self { id: format!("{:.20}", sha256(&packed)), count: data.len(), sha256: digest }, data))
    }

    /// In order. A forged count asks for no more than a bulk can have.
    pub fn secrets(&self, release: &ReleaseKey) -> Vec<ObjectRef> {
        let name = |index| format!("fleet.release.v1.{}.{}.{index}", release.name, self.id);
        let count = self.count.min(DECODED_LIMIT as usize / PART_BYTES + 1);
        (0..count).map(|index| ObjectRef::new("v1", "Secret", &release.namespace, &name(index))).collect()
    }

    pub fn encode(&self, secret: &ObjectRef, release: &ReleaseKey, agent_namespace: &str, data: &[u8]) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": SECRET_TYPE,
            "metadata": {
                "name": secret.name,
                "namespace": secret.namespace,
                "labels": {RELEASE_LABEL: release.name, ID_LABEL: self.id, annotations::AGENT_NAMESPACE: agent_namespace},
            },
            "immutable": true,
            "data": {"part": BASE64_STANDARD.encode(data)},
        })
    }

    pub fn decode(&self, secrets: Vec<Value>) -> Result<Bulk> {
        let mut packed = Vec::new();
        for secret in secrets {
            let decoded = BASE64_STANDARD.decode_vec(object::text(&secret, "/data/part"), &mut packed);
            decoded.ok().context("a part of it is not base64")?;
        }
        let mut json = Vec::new();
        let unpacked = GzDecoder::new(packed.as_slice()).take(DECODED_LIMIT).read_to_end(&mut json);
        ensure!(unpacked.is_ok() && sha256(&json) == self.sha256, "its parts do not match their digest");
        // The parser's own message could quote values.
        serde_json::from_slice(&json).ok().context("its parts are in an unknown format")
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn release(manifest: &str) -> Release {
        let record = json!({
            "name": "shop", "namespace": "apps", "version": 2, "manifest": manifest, "config": {"password": "hunter2"},
            "info": {"notes": "hello"}, "chart": {"metadata": {"name": "shop"}, "values": {"a": 1}},
            "hooks": [{"name": "migrate", "manifest": "kind: Job"}],
        });
        serde_json::from_value(record).unwrap()
    }

    /// The head and the parts.
    fn stored(release: &mut Release) -> (Value, Vec<Value>) {
        let key = release.key();
        let bulk = release.take_bulk();
        let (parts, data) = Parts::of(&bulk, None).unwrap();
        release.set_parts(Some(&parts));
        let head = release.encode(Timestamp::UNIX_EPOCH).unwrap().unwrap();
        release.restore_bulk(bulk);
        let secrets = parts.secrets(&key);
        (head, secrets.iter().zip(data).map(|(secret, data)| parts.encode(secret, &key, "system", &data)).collect())
    }

    fn read(head: &Value, secrets: Vec<Value>) -> Result<Release> {
        let mut release = Release::from_secret(head)?;
        release.restore_bulk(release.parts().context("no parts")?.decode(secrets)?);
        Ok(release)
    }

    #[test]
    fn a_head_alone_is_no_empty_release_and_helm_sees_no_part() {
        let (head, secrets) = stored(&mut release("kind: Pod"));
        let head = Release::from_secret(&head).unwrap();
        assert!(head.is_only_a_head() && fleet_render::manifest::parse(head.manifest.as_str()).is_err());
        assert_eq!(object::label(&secrets[0], "owner"), None);
    }

    #[test]
    fn parts_are_written_again_only_if_the_bulk_has_changed() {
        let (parts, _) = Parts::of(&release("a").take_bulk(), None).unwrap();
        assert_eq!(Parts::of(&release("a").take_bulk(), Some(parts.clone())).unwrap(), (parts.clone(), Vec::new()));
        assert_ne!(Parts::of(&release("b").take_bulk(), Some(parts.clone())).unwrap().0.id, parts.id);
    }

    proptest! {
        #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_record_reads_back_the_same_whole_or_in_parts(manifest in ".*") {
            let mut release = release(&manifest);
            let whole = release.encode(Timestamp::UNIX_EPOCH).unwrap().unwrap();
            prop_assert_eq!(json!(Release::from_secret(&whole).unwrap()), json!(release));
            let (head, secrets) = stored(&mut release);
            prop_assert_eq!(json!(read(&head, secrets).unwrap()), json!(release));
        }

        #[test]
        fn a_damaged_record_is_refused_in_words_that_quote_nothing(
            in_head: bool,
            place: prop::sample::Index,
            letter in "[A-Za-z0-9+/=!]?",
        ) {
            let mut release = release("kind: Pod");
            let (mut head, mut secrets) = stored(&mut release);
            let data = if in_head { &mut head["data"]["release"] } else { &mut secrets[0]["data"]["part"] };
            let Value::String(data) = data else { unreachable!() };
            let place = place.index(data.len());
            data.replace_range(place..=place, &letter);
            match read(&head, secrets) {
                // Not every byte of a gzip header means something.
                Ok(read) => prop_assert_eq!(json!(read), json!(release)),
                Err(error) => prop_assert!(!error.chain().any(|cause| cause.to_string().contains("hunter2"))),
            }
        }
    }
}
