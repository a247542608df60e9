//! The copy of a good commit's Bundles that the hub retains. This is a stored format. Pure.
//!
//! It is JSON in gzip, cut into Secrets. Files stay in their Contents or artifacts, which the Secrets name so
//! that they are kept.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::labels::{self, annotation, secret_type};
use crate::{Bundle, GitRepo, MAX_UNPACKED_BYTES, names};

const PART_BYTES: usize = 768 << 10;
/// Annotations may take 256 KiB in all.
const CONTENTS_PER_PART: usize = 2000;
const DATA: &str = "bundles";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CommitSnapshot {
    /// Of the GitRepo, so that no two share a name.
    pub uid: String,
    /// See [`settings`].
    pub settings: String,
    pub bundles: Vec<RetainedBundle>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RetainedBundle {
    /// As it was read, but without the files that `content` has.
    pub bundle: Bundle,
    pub content: String,
    pub values: BTreeMap<String, ByteString>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the hub retains no copy of it")]
    NotRetained,
    #[error("its options and values exceed {} MiB", MAX_UNPACKED_BYTES >> 20)]
    TooLarge,
    #[error("it cannot be compressed")]
    Compression(#[source] std::io::Error),
    #[error("its Secret is missing or damaged")]
    Damaged(#[source] std::io::Error),
    #[error("its Secret has been edited")]
    Edited,
    #[error("its Secret cannot be read")]
    Unreadable(#[source] serde_json::Error),
    #[error("the GitRepo's targets, paths, labels or other settings have changed since it was retained")]
    OtherSettings,
}

/// A digest of what the GitRepo itself has put into its Bundles. A copy that was made under other settings could
/// deploy to clusters, or with rights, that are no longer meant.
pub fn settings(git_repo: &GitRepo) -> String {
    let spec = &git_repo.spec;
    let what = json!([spec.repo, spec.paths, spec.bundles, spec.targets, spec.target_namespace, git_repo.labels()]);
    let how = json!([spec.service_account, spec.keep_resources, spec.delete_namespace, spec.correct_drift]);
    // Only if set, so that the digests of format version 1 stay.
    let reach = if spec.allow_override_targets { "allowOverrideTargets" } else { "" };
    let strategy = spec.rollout_strategy.as_ref().map(|strategy| json!(strategy).to_string()).unwrap_or_default();
    names::sha256(format!("{what}{how}{reach}{strategy}"))
}

pub fn part_name(git_repo: &GitRepo, digest: &str, index: usize) -> String {
    format!("{}-{index}", names::concat(&[&git_repo.name_any(), "retained", &format!("{digest:.12}")]))
}

/// The digest of the copy that a Secret is a part of, if it is one of this GitRepo's.
pub fn digest_of<'a>(git_repo: &GitRepo, secret: &'a impl Resource) -> Option<&'a str> {
    let is_its_own = secret.owner_references().iter().any(|owner| Some(&owner.uid) == git_repo.meta().uid.as_ref());
    if !is_its_own {
        return None;
    }
    secret.annotations().get(annotation::RETAINED).map(String::as_str)
}

impl CommitSnapshot {
    pub fn digest(&self) -> String {
        names::sha256(self.json())
    }

    /// Write the first last, so that whoever finds it finds them all.
    pub fn secrets(&self, git_repo: &GitRepo) -> Result<Vec<Secret>, Error> {
        let json = self.json();
        if json.len() as u64 > MAX_UNPACKED_BYTES {
            return Err(Error::TooLarge);
        }
        let digest = names::sha256(&json);
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&json).map_err(Error::Compression)?;
        let packed = encoder.finish().map_err(Error::Compression)?;
        let count = packed.len().div_ceil(PART_BYTES).max(self.bundles.len().div_ceil(CONTENTS_PER_PART));
        let mut data = packed.chunks(PART_BYTES);
        let mut bundles = self.bundles.chunks(CONTENTS_PER_PART);
        let part = |index| {
            let (in_registry, in_hub): (Vec<_>, Vec<_>) = bundles
                .next()
                .unwrap_or_default()
                .iter()
                .partition(|retained| retained.bundle.spec.artifact().is_some());
            let list =
                |bundles: Vec<&RetainedBundle>| Vec::from_iter(bundles.iter().map(|each| &*each.content)).join(",");
            let annotations = [
                (annotation::RETAINED.into(), digest.clone()),
                (annotation::RETAINED_CONTENTS.into(), list(in_hub)),
                (annotation::RETAINED_ARTIFACTS.into(), list(in_registry)),
            ];
            Secret {
                metadata: ObjectMeta {
                    name: Some(part_name(git_repo, &digest, index)),
                    labels: Some([(labels::MANAGED.into(), "true".into())].into()),
                    annotations: Some(annotations.into()),
                    owner_references: git_repo.owner_ref(&()).map(|owner| vec![owner]),
                    ..ObjectMeta::default()
                },
                type_: Some(secret_type::RETAINED_COMMIT.into()),
                data: Some([(DATA.into(), ByteString(data.next().unwrap_or_default().to_vec()))].into()),
                ..Secret::default()
            }
        };
        Ok((0..count).map(part).collect())
    }

    /// The digest comes from the GitRepo's status, so whoever may only write Secrets cannot forge a copy.
    pub fn open(parts: &[Secret], digest: &str) -> Result<Self, Error> {
        let packed: Vec<u8> =
            parts.iter().filter_map(|part| part.data.as_ref()?.get(DATA)).flat_map(|data| data.0.clone()).collect();
        let mut json = Vec::new();
        GzDecoder::new(&packed[..]).take(MAX_UNPACKED_BYTES).read_to_end(&mut json).map_err(Error::Damaged)?;
        if names::sha256(&json) != digest {
            return Err(Error::Edited);
        }
        serde_json::from_slice(&json).map_err(Error::Unreadable)
    }

    pub fn check_settings(&self, git_repo: &GitRepo) -> Result<(), Error> {
        if self.settings == settings(git_repo) { Ok(()) } else { Err(Error::OtherSettings) }
    }

    fn json(&self) -> Vec<u8> {
        json!(self).to_string().into()
    }
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    fn git_repo() -> GitRepo {
        serde_json::from_value(json!({"metadata": {"name": "app", "uid": "1"}})).unwrap()
    }

    fn commit_snapshot(count: usize, value_bytes: usize) -> CommitSnapshot {
        let incompressible = |seed: usize| {
            let blocks = (0..).flat_map(move |block: usize| Sha256::digest(format!("{seed} {block}")));
            ByteString(blocks.take(value_bytes).collect())
        };
        let retained = |number: usize| RetainedBundle {
            values: [("values.yaml".into(), incompressible(number))].into(),
            content: names::content_name(&names::sha256(number.to_string())),
            ..RetainedBundle::default()
        };
        CommitSnapshot { bundles: (0..count).map(retained).collect(), ..CommitSnapshot::default() }
    }

    #[test]
    fn many_bundles_and_large_values_fit_into_secrets_and_come_back() {
        for (commit_snapshot, parts) in
            [(commit_snapshot(1, 10), 1), (commit_snapshot(2, 400_000), 2), (commit_snapshot(4001, 0), 3)]
        {
            let secrets = commit_snapshot.secrets(&git_repo()).unwrap();
            let digest = commit_snapshot.digest();
            let named =
                secrets.iter().flat_map(|secret| secret.annotations()[annotation::RETAINED_CONTENTS].split(','));
            assert_eq!(
                (secrets.len(), named.filter(|name| !name.is_empty()).count()),
                (parts, commit_snapshot.bundles.len())
            );
            assert_eq!(digest_of(&git_repo(), &secrets[0]), Some(&*digest));
            assert_eq!(CommitSnapshot::open(&secrets, &digest).unwrap(), commit_snapshot);
        }
    }

    #[test]
    fn another_copy_is_not_taken_for_the_one_on_record() {
        let real = commit_snapshot(1, 10);
        let forged = commit_snapshot(2, 10).secrets(&git_repo()).unwrap();
        assert!(CommitSnapshot::open(&forged, &real.digest()).unwrap_err().to_string().contains("edited"));
        assert!(CommitSnapshot::open(&[], &real.digest()).unwrap_err().to_string().contains("missing"));
    }

    #[test]
    fn a_copy_in_the_released_format_opens_whole() {
        use crate::released_format::fixtures;
        let git_repo = fixtures::all::<GitRepo>("GitRepo").remove(0);
        let digest = &git_repo.status.history.iter().find(|entry| entry.is_good()).unwrap().retained;
        let name = part_name(&git_repo, digest, 0);
        let part = fixtures::all::<Secret>("Secret").into_iter().find(|secret| secret.name_any() == name).unwrap();
        assert_eq!(digest_of(&git_repo, &part), Some(digest.as_str()));

        let copy = CommitSnapshot::open(&[part], digest).unwrap();
        assert_eq!(copy.digest(), *digest);
        assert_eq!(copy.settings, settings(&git_repo));
        assert_eq!(copy.bundles.len(), 5);
    }

    #[test]
    fn the_digest_of_the_settings_is_stored_and_must_not_change() {
        assert_eq!(settings(&git_repo()), names::sha256(r#"["",[],[],[],"",{}]["",false,false,null]"#));
    }
}
