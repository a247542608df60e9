//! Whether the hub may write to a GitRepo's repository, to which branch, and when. Pure.

use std::time::Duration;

use fleet_bundle::images::DEFAULT_INTERVAL;
use fleet_crds::{GitRepoSpec, ImageScanCommit, duration};
use jiff::Timestamp;

/// What is known beside the spec, of a GitRepo whose sync has accepted its commit.
pub struct Facts<'a> {
    /// The branch at whose tip the commit was found.
    pub branch: Option<&'a str>,
    pub has_credential: bool,
    pub requires_signatures: bool,
    pub last_push: Option<Timestamp>,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Permission {
    Granted(Grant),
    /// As the GitRepo's owner wants it.
    Withheld(&'static str),
    /// The owner wants commits, and must change something first.
    Unusable(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub settings: ImageScanCommit,
    pub followed_branch: String,
    /// `None` if commits go to the followed branch.
    pub own_branch: Option<String>,
    pub interval: Duration,
    /// Set while the last push is too recent for another.
    pub not_before: Option<Timestamp>,
}

pub fn decide(spec: &GitRepoSpec, facts: &Facts) -> Permission {
    let Some(settings) = spec.image_commits() else {
        return Permission::Withheld("the GitRepo has no imageScanCommit with at least one field set");
    };
    if spec.paused {
        return Permission::Withheld("the GitRepo is paused");
    }
    if !spec.revision.trim().is_empty() {
        return Permission::Withheld("the GitRepo stays at a revision");
    }
    let Some(followed_branch) = facts.branch else {
        return Permission::Unusable("the server does not name its default branch, so set branch".into());
    };
    // It was given to the namespace for reading, and Fleet never writes with it either.
    if facts.has_credential && spec.client_secret_name.is_empty() {
        return Permission::Unusable(
            "the default Secret gitcredential is not used to push, so set clientSecretName".into(),
        );
    }
    let interval = match duration::parse(&spec.image_scan_interval) {
        Ok(interval) => interval.unwrap_or(DEFAULT_INTERVAL),
        Err(fault) => return Permission::Unusable(format!("imageScanInterval {fault}")),
    };
    let branch = settings.branch.trim();
    let branch = branch.strip_prefix("refs/heads/").unwrap_or(branch);
    let own_branch = (!branch.is_empty() && branch != followed_branch).then(|| branch.to_owned());
    if facts.requires_signatures && own_branch.is_none() {
        return Permission::Unusable(
            "commits must be signed and the hub's are not, so set imageScanCommit.branch and merge that".into(),
        );
    }
    let next_push = facts.last_push.map(|last| last.checked_add(interval).unwrap_or(Timestamp::MAX));
    Permission::Granted(Grant {
        settings: settings.clone(),
        followed_branch: followed_branch.to_owned(),
        own_branch,
        interval,
        not_before: next_push.filter(|next| *next > facts.now),
    })
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    #[rstest]
    #[case::asked_for(json!({}), "push to main")]
    #[case::not_asked_for(json!({"imageScanCommit": null}), "no imageScanCommit")]
    #[case::as_typed_clients_store_it(json!({"imageScanCommit": {"authorName": "", "authorEmail": ""}}), "no imageScanCommit")]
    #[case::paused(json!({"paused": true}), "paused")]
    #[case::pinned(json!({"revision": "v1", "branch": "main"}), "revision")]
    #[case::the_default_secret(json!({"clientSecretName": null}), "gitcredential")]
    #[case::a_bad_interval(json!({"imageScanInterval": "1d"}), "not a duration")]
    #[case::too_soon(json!({"imageScanInterval": "1h"}), "wait until 1970-01-01T01:00:00Z")]
    #[case::its_own_branch(json!({"imageScanCommit": {"branch": "refs/heads/images"}}), "propose on images")]
    #[case::the_followed_branch_is_never_its_own(json!({"imageScanCommit": {"branch": "refs/heads/main"}}), "push to main")]
    #[case::unsigned_where_signatures_count(json!({"verify": {"secretName": "keys"}}), "must be signed")]
    #[case::for_a_person_to_sign(json!({"verify": {"secretName": "keys"}, "imageScanCommit": {"branch": "b"}}), "propose on b")]
    fn twenty_minutes_after_a_push(#[case] patch: Value, #[case] expected: &str) {
        let mut spec = json!({"repo": "r", "clientSecretName": "git", "imageScanCommit": {"authorName": "bot"}});
        json_patch::merge(&mut spec, &patch);
        let now = Timestamp::from_second(1200).unwrap();
        let facts = Facts {
            branch: Some("main"),
            has_credential: true,
            requires_signatures: spec["verify"].is_object(),
            last_push: Some(Timestamp::UNIX_EPOCH),
            now,
        };
        let decision = match decide(&serde_json::from_value(spec).unwrap(), &facts) {
            Permission::Granted(Grant { not_before: Some(time), .. }) => format!("wait until {time}"),
            Permission::Granted(Grant { own_branch: Some(branch), .. }) => format!("propose on {branch}"),
            Permission::Granted(grant) => format!("push to {}", grant.followed_branch),
            Permission::Withheld(cause) => cause.to_owned(),
            Permission::Unusable(cause) => cause,
        };
        assert!(decision.contains(expected), "{decision}");
    }
}
