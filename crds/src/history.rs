//! What became of a GitRepo's commits, the way back from a bad one, and who is told.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::GitRepo;
use crate::labels::annotation::ROLLBACK;

const DURATION: &str = r"^([0-9]{1,6}(\.[0-9]+)?(ms|s|m|h))+$";

/// The values of [`HistoryEntry::outcome`].
pub mod outcome {
    pub const DEPLOYING: &str = "Deploying";
    pub const READY: &str = "Ready";
    pub const HELD: &str = "Held";
    pub const FAILED: &str = "Failed";
    pub const ROLLED_BACK: &str = "RolledBack";
    pub const SUPERSEDED: &str = "Superseded";
}

api_type! {
    /// When the hub returns to the last good commit by itself.
    pub struct AutoRollback {
        /// Turns it on.
        pub enabled: bool,
        /// A commit is rolled back if it is bad on more than this share of the clusters it has reached. Defaults to 25.
        #[schemars(range(min = 0, max = 99))]
        pub max_failed_percent: Option<i64>,
        /// How long a failure must last to count, such as `2m`. Defaults to 30s.
        #[schemars(regex(pattern = DURATION))]
        pub failure_grace: String,
        /// How long a cluster may take to become ready once it has the commit. Defaults to 10m; `0s` is no limit.
        #[schemars(regex(pattern = DURATION))]
        pub deadline: String,
    }
}

api_type! {
    /// Where to send a message when a commit is Ready, fails, is held or is rolled back.
    pub struct Notifications {
        /// The form of each message: `json`, the default, or `slack`.
        pub format: Option<NotificationFormat>,
    }
    plain {
        /// A Secret whose key `url` is the address. It may also have a bearer `token`, and `cacerts` to trust.
        pub secret_name: String,
    }
}

/// The form of each message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum NotificationFormat {
    #[default]
    Json,
    Slack,
}

api_type! {
    /// One commit that was deployed.
    pub struct HistoryEntry {
        /// Its full hash.
        pub commit: String,
        /// The first line of its message.
        pub subject: String,
        /// Its author's name.
        pub author: String,
        /// When the hub began to deploy it.
        pub started_at: Option<Time>,
        /// When it became Ready on every online cluster, if it did.
        pub ready_at: Option<Time>,
        /// Deploying, Ready, Held, Failed, Superseded, or RolledBack, which bars it.
        pub outcome: String,
        /// Why it is held, failed or was rolled back.
        pub message: String,
        /// The digest of the copy of its bundles that the hub keeps, if it keeps one.
        pub retained: String,
        /// The outcomes for which a notification was made.
        pub notified: Vec<String>,
    }
}

api_type! {
    /// Why the fleet is behind git.
    pub struct Rollback {
        /// The barred commit that git is at.
        pub from: String,
        /// The commit that is deployed in its place.
        pub to: String,
        /// What went wrong, or that a person asked for it.
        pub reason: String,
        /// When it began.
        pub since: Option<Time>,
        /// When that commit was Ready again on every online cluster.
        pub completed_at: Option<Time>,
    }
}

api_type! {
    /// A message that its receiver has yet to accept.
    pub struct Notification {
        /// Ready, Failed, Held or RolledBack.
        pub event: String,
        /// The commit that it is about.
        pub commit: String,
        /// The details, in words.
        pub message: String,
        /// When it happened.
        pub time: Option<Time>,
    }
}

impl HistoryEntry {
    pub fn is_barred(&self) -> bool {
        self.outcome == outcome::ROLLED_BACK
    }

    pub fn is_good(&self) -> bool {
        self.outcome == outcome::READY
    }
}

impl Rollback {
    /// The `reason` of one that a person ordered.
    pub const ORDERED: &str = "a person asked for it";

    /// The value of the annotation that orders one. With both the same, it lifts the bar on that commit.
    pub fn order(from: &str, to: &str) -> String {
        format!("{from}..{to}")
    }
}

impl GitRepo {
    pub fn history_entry(&self, commit: &str) -> Option<&HistoryEntry> {
        self.status.history.iter().find(|entry| entry.commit == commit)
    }

    /// The newest commit but this one that became Ready and is not barred.
    pub fn last_good_before(&self, commit: &str) -> Option<&HistoryEntry> {
        self.status.history.iter().find(|entry| entry.is_good() && entry.commit != commit)
    }

    /// What a person has ordered to be deployed while git is at `head`.
    pub fn ordered_at(&self, head: &str) -> Option<&str> {
        self.rollback_order()?.ok().filter(|(from, _)| *from == head).map(|(_, to)| to)
    }

    /// The annotation's two commits, or its text if it is malformed.
    pub fn rollback_order(&self) -> Option<Result<(&str, &str), &str>> {
        let text = self.metadata.annotations.as_ref()?.get(ROLLBACK)?.trim();
        let is_hash =
            |hash: &str| hash.len() == 40 && hash.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        Some(text.split_once("..").filter(|(from, to)| is_hash(from) && is_hash(to)).ok_or(text))
    }

    /// The rollback that is due while git is at `head`, without its times.
    pub fn rollback_at(&self, head: &str) -> Option<Rollback> {
        let barred = self.history_entry(head).filter(|entry| entry.is_barred());
        let under_way = self.status.rollback.as_ref().filter(|rollback| rollback.from == head);
        let to = match self.ordered_at(head) {
            Some(to) => Some(to).filter(|to| *to != head)?,
            None => {
                barred.and(under_way.map(|each| &each.to).or(self.last_good_before(head).map(|good| &good.commit)))?
            }
        };
        let reason = barred.map_or(Rollback::ORDERED, |entry| &entry.message);
        Some(Rollback { from: head.into(), to: to.into(), reason: reason.into(), ..Rollback::default() })
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    /// Commits are single digits, newest first, each followed by `+` if it is good or `!` if it is barred.
    #[rstest]
    #[case::nothing_is_barred("3 2+", "", '3', None)]
    #[case::barred("3! 2 1+", "", '3', Some('1'))]
    #[case::a_new_commit_goes_ahead("3! 2+", "32", '4', None)]
    #[case::a_bar_outlasts_a_force_push("4+ 3! 2+", "", '3', Some('4'))]
    #[case::ordered("3+ 2+ 1+", "31", '3', Some('1'))]
    #[case::a_person_lifts_the_bar("3! 2+", "33", '3', None)]
    fn what_is_deployed_in_place_of_the_head(
        #[case] history: &str,
        #[case] order: &str,
        #[case] head: char,
        #[case] expected: Option<char>,
    ) {
        let hash = |digit: char| digit.to_string().repeat(40);
        let entry = |word: &str| {
            let outcome = match &word[1..] {
                "+" => outcome::READY,
                "!" => outcome::ROLLED_BACK,
                _ => outcome::FAILED,
            };
            json!({"commit": word[..1].repeat(40), "outcome": outcome})
        };
        let order = order.chars().map(hash).collect::<Vec<_>>().join("..");
        let status = json!({"history": history.split(' ').map(entry).collect::<Vec<_>>()});
        let git_repo = json!({"metadata": {"annotations": {ROLLBACK: order}}, "status": status});
        let rollback = serde_json::from_value::<GitRepo>(git_repo).unwrap().rollback_at(&hash(head));
        assert_eq!(rollback.map(|rollback| rollback.to), expected.map(hash));
    }
}
