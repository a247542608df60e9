//! Derived names. They must equal Fleet's, or a takeover would deploy everything a second time.

use md5::Md5;
use sha1::Sha1;
use sha2::{Digest, Sha256};

/// The longest name that Helm gives a release.
pub const MAX_RELEASE_NAME: usize = 53;
/// Bundles with this prefix install the agent itself.
pub const AGENT_BUNDLE_PREFIX: &str = "fleet-agent";
/// The Secret in an agent's namespace whose values are age key files.
pub const AGE_KEYS_SECRET: &str = "sops-age";

/// The SHA-256 digest in hexadecimal.
pub fn sha256(data: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(data))
}

/// Joins parts with dashes. A result too long for a label is cut, and ends in a digest of the whole.
pub fn concat(parts: &[&str]) -> String {
    let joined = parts.join("-");
    if joined.len() < 64 {
        return joined;
    }
    let ends_well = matches!(joined.as_bytes()[56], b'a'..=b'z' | b'0'..=b'9');
    let kept = joined.floor_char_boundary(if ends_well { 57 } else { 56 });
    format!("{}-{}", &joined[..kept], &sha256(&joined)[..62 - kept])
}

/// A short digest of the first hundred bytes.
pub fn key_hash(text: &str) -> String {
    sha256(&text.as_bytes()[..text.len().min(100)])[..12].to_owned()
}

/// The namespace on the hub for a Cluster's BundleDeployments.
pub fn cluster_namespace(namespace: &str, name: &str) -> String {
    concat(&["cluster", namespace, name, &key_hash(&format!("{namespace}::{name}"))])
}

/// Turns a path or name into one that is valid for a Bundle and a Helm release.
pub fn safe_name(original: &str) -> String {
    let md5 = |text: &str| hex::encode(Md5::digest(text));
    let is_safe = |character: char| matches!(character, 'a'..='z' | '0'..='9' | '-');
    let mut name = original.replace('/', "-");
    if !name.chars().all(is_safe) {
        name = format!("{name}-{}", &md5(&name)[..8]);
    }
    let name = name.to_lowercase();
    let words = name.split(|character| character == '-' || !is_safe(character)).filter(|word| !word.is_empty());
    let name = words.collect::<Vec<_>>().join("-");
    match name.len() {
        0 => md5(original)[..24].to_owned(),
        1..=MAX_RELEASE_NAME => name,
        _ => format!("{}-{}", name[..47].trim_end_matches('-'), &md5(&name)[..5]),
    }
}

/// The name of the Content whose JSON has this SHA-256 digest.
pub fn content_name(sha256sum: &str) -> String {
    format!("s-{sha256sum:.61}")
}

/// A digest for which [`content_name`] gives this name. The digits that the name leaves out are zeros.
pub fn digest_behind(content_name: &str) -> String {
    format!("{:0<64}", content_name.trim_start_matches("s-"))
}

/// The digits of the digest that the name of a Content has. `None` for any other name.
pub fn digest_in(content_name: &str) -> Option<&str> {
    let digits = content_name.strip_prefix("s-")?;
    let is_digest = digits.len() == 61 && digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
    is_digest.then_some(digits)
}

/// The name of the Secret for an artifact in a cluster's namespace, if another tenant's has the artifact's own name.
pub fn second_registry_secret(content_name: &str, bundle_namespace: &str) -> String {
    format!("{content_name}.{bundle_namespace}")
}

/// The name of one part of a Content. It depends on the data, as two writers may compress the same files differently.
pub fn content_part(content: &str, data: &[u8]) -> String {
    format!("{content}.{:.16}", sha256(data))
}

/// The Content that the one of this name is a part of.
pub fn whole_of(part: &str) -> Option<&str> {
    part.split_once('.').map(|(whole, _)| whole)
}

/// The Content that a deployment ID refers to; empty for a HelmOp.
pub fn content_of(deployment_id: &str) -> &str {
    deployment_id.split_once(':').map_or(deployment_id, |(content, _)| content)
}

/// The digest of the options, which is the rest of a deployment ID.
pub fn options_of(deployment_id: &str) -> &str {
    deployment_id.split_once(':').map_or("", |(_, options)| options)
}

/// What marks the objects of one BundleDeployment as its own.
pub fn set_id(bundle_deployment: &str, agent_scope: &str) -> String {
    let is_agent = bundle_deployment.starts_with(AGENT_BUNDLE_PREFIX);
    let mut parts = if is_agent { vec!["fleet-agent-bootstrap"] } else { vec!["default", bundle_deployment] };
    if !agent_scope.is_empty() {
        parts.push(agent_scope);
    }
    concat(&parts)
}

/// The set ID as a label's value.
pub fn set_hash(set_id: &str) -> String {
    hex::encode(Sha1::digest(set_id))
}

/// The Secret in which the hub hands a registering agent its credential.
pub fn registration_secret(client_id: &str, client_random: &str) -> String {
    format!("c-{:.61}", sha256(format!("{client_id}{client_random}")))
}

/// The Secret with the age keys of the bundles that deploy as this service account, or else with the agent's rights.
pub fn age_keys_secret(account: Option<&str>) -> String {
    match account {
        Some(account) => format!("{AGE_KEYS_SECRET}-{account}"),
        None => AGE_KEYS_SECRET.to_owned(),
    }
}

/// Whether an agent never deletes this namespace. On the hub's own cluster, Fleet's are in its reach too.
pub fn is_system_namespace(name: &str) -> bool {
    ["default", "fleet-local", "fleet-default"].contains(&name)
        || ["kube-", "cattle-fleet-", "cluster-fleet-"].iter().any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("app/a/b", "app-a-b")]
    #[case("app/My_Dir", "app-my-dir-16d55840")]
    #[case("app/v1.2", "app-v1-2-0448a6ca")]
    #[case("bundle.name.example.com", "bundle-name-example-com-645ef821")]
    #[case("--", "cfab1ba8c67c7c838db98d66")]
    fn safe_names(#[case] original: &str, #[case] expected: &str) {
        assert_eq!(safe_name(original), expected);
    }

    #[test]
    fn long_names_are_cut_and_stay_apart() {
        let [first, second] = ["x", "y"].map(|end| safe_name(&format!("{}/{end}", "a".repeat(60))));
        assert!(first != second && first.len() == 53 && first.starts_with(&format!("{}-", "a".repeat(47))));
        assert_eq!(safe_name(&format!("{}/{}", "a".repeat(46), "b".repeat(20))).len(), 52);
        let joined = concat(&[&"a".repeat(56), &"b".repeat(20)]);
        assert!(joined.len() == 63 && !joined.contains("--"));
    }

    #[test]
    fn the_local_clusters_namespace() {
        assert_eq!(cluster_namespace("fleet-local", "local"), "cluster-fleet-local-local-1a3d67d0a899");
    }

    #[test]
    fn set_ids() {
        assert_eq!([set_id("app", ""), set_id("app", "edge")], ["default-app", "default-app-edge"]);
        assert_eq!(set_id("fleet-agent-north", ""), "fleet-agent-bootstrap");
    }
}
