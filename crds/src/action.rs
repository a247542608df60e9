//! What people ask of the hub, and the record of who did what.
//!
//! A request is an annotation, which goes into the same write as any change to the spec. So it takes no further right,
//! and no action is without its record. The hub carries the request out, moves it to `status.actions` and later notes
//! its end there.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Resource;
use serde::{Deserialize, Serialize};

use crate::labels::annotation::ACTION;

/// The values of [`ActionRecord::action`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ActionKind {
    Promote,
    Rollback,
    CancelRollback,
    Approve,
    Pause,
    Resume,
    ForceUpdate,
    /// A value from a later release.
    #[default]
    #[serde(other)]
    Unknown,
}

/// Stored in the annotation `action-ID`: the user's name on the first line, where an admission policy can check it, and
/// then the other fields as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ActionRequest {
    /// As the API server names them. Empty for the hub's own.
    #[serde(skip)]
    pub user: String,
    pub action: ActionKind,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// By Bundle, the versions that are promoted, that are rolled back, or whose rollback is cancelled.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub versions: BTreeMap<String, Vec<String>>,
    /// Of a promotion.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub partition: String,
    /// Of a rollback: the clusters, as `namespace/name`. Empty means all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<String>,
    /// Of a rollback: the version to return to, in place of each cluster's last healthy one. Without `versions`, the
    /// commit that the whole GitRepo returns to.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub to: String,
    /// Of an approval: the IDs of the held removals.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removals: Vec<String>,
    /// Of a promotion: it was not healthy in the partitions before.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub forced: bool,
    /// Of a rollback: `autoRollback` made it, so it leaves the clusters on which the version is healthy.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub automatic: bool,
}

api_type! {
    /// Something that a person, or `autoRollback`, did.
    pub struct ActionRecord {
        /// Unique, and the same in its notification.
        pub id: String,
        /// Promote, Rollback, CancelRollback, Approve, Pause, Resume or ForceUpdate.
        #[schemars(with = "String")]
        pub action: ActionKind,
        /// As the API server names them. Empty for `autoRollback`, and for a pause that was set without `fleetctl`.
        pub user: String,
        /// Why, in that user's words.
        pub reason: String,
        /// What it concerned, in words.
        pub details: String,
        /// The first ten versions that it concerned, as `BUNDLE@ID`.
        pub versions: Vec<String>,
        /// The commit that made the first of them.
        pub commit: String,
        /// The partition of a promotion.
        pub partition: String,
        /// The first ten clusters that a rollback was limited to, as `NAMESPACE/NAME`.
        pub clusters: Vec<String>,
        /// The IDs of the removals that were approved, or the commit that a whole GitRepo returned to.
        pub ids: Vec<String>,
        /// The generation of the spec at that time.
        pub generation: i64,
        /// When the hub took it in.
        pub time: Option<Time>,
        /// When it ended. Unset while it is in force or under way.
        pub ended_at: Option<Time>,
        /// Why the hub refused it, if it did.
        pub refusal: String,
    }
}

impl ActionRequest {
    pub const REASON_BYTES: usize = 300;

    pub fn new(action: ActionKind) -> Self {
        Self { action, ..Self::default() }
    }

    /// IDs sort by time, which is the order in which the hub carries requests out.
    pub fn new_id(now: Timestamp) -> String {
        format!("{:016x}", now.as_nanosecond())
    }

    /// When the request with this ID was made, by the requester's clock.
    pub fn time_of(id: &str) -> Option<Timestamp> {
        Timestamp::from_nanosecond(i128::from(u64::from_str_radix(id, 16).ok()?)).ok()
    }

    pub fn annotation_key(id: &str) -> String {
        format!("{ACTION}{id}")
    }

    pub fn annotation_value(&self) -> String {
        format!("{}\n{}", self.user, serde_json::json!(self))
    }

    /// The requests on an object with their IDs, oldest first.
    pub fn all_on(object: &impl Resource) -> impl Iterator<Item = (&str, Result<Self, serde_json::Error>)> {
        Self::all_in(object.meta())
    }

    /// The same, from an object's metadata.
    pub fn all_in(metadata: &ObjectMeta) -> impl Iterator<Item = (&str, Result<Self, serde_json::Error>)> {
        let annotations = metadata.annotations.iter().flatten();
        annotations.filter_map(|(key, value)| Some((key.strip_prefix(ACTION)?, Self::parse(value))))
    }

    fn parse(value: &str) -> Result<Self, serde_json::Error> {
        let (user, json) = value.split_once('\n').unwrap_or((value, ""));
        Ok(Self { user: user.into(), ..serde_json::from_str(json)? })
    }
}

impl ActionRecord {
    pub fn is_open(&self) -> bool {
        self.ended_at.is_none()
    }
}

#[cfg(test)]
mod tests {
    use kube::ResourceExt;

    use super::*;
    use crate::GitRepo;

    fn read(value: &str) -> Result<ActionRequest, serde_json::Error> {
        let mut git_repo = GitRepo::default();
        git_repo.annotations_mut().insert(ActionRequest::annotation_key("1"), value.into());
        ActionRequest::all_on(&git_repo).next().unwrap().1
    }

    #[test]
    fn a_request_comes_back_as_it_was_written() {
        let request = ActionRequest {
            user: "oidc:ana".into(),
            reason: "two\nlines".into(),
            ..ActionRequest::new(ActionKind::Pause)
        };
        assert_eq!(request.annotation_value(), "oidc:ana\n{\"action\":\"Pause\",\"reason\":\"two\\nlines\"}");
        assert_eq!(read(&request.annotation_value()).unwrap(), request);
    }

    #[test]
    fn only_the_first_line_names_the_user() {
        assert!(read("ana\n{\"action\":\"Pause\",\"user\":\"ben\"}").is_err());
        assert!(read("{\"action\":\"Pause\"}").is_err());
    }
}
