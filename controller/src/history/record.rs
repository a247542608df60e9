//! A GitRepo's history, rollback and due notifications, from what is stored and what was found. Pure.

use fleet_crds::condition::shortened;
use fleet_crds::{GitRepo, GitRepoStatus, HistoryEntry, Notification, Rollback, outcome};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::Retained;
use super::trial::Finding;

const ENTRIES: usize = 10;
const RETAINED_COMMITS: usize = 3;
const PENDING_NOTIFICATIONS: usize = 10;
const MESSAGE_BYTES: usize = 300;

/// `reported` is the rollback that the Bundles are written for, and `finding` is about `status.commit`.
pub fn advance(
    git_repo: &GitRepo,
    status: &mut GitRepoStatus,
    reported: Option<&Rollback>,
    finding: Finding,
    now: Timestamp,
) {
    let head = reported.map_or(&status.commit, |rollback| &rollback.from).clone();
    begin(status, &head, now);
    let clusters = status.common.ready_clusters;
    let Some(entry) = status.history.first_mut() else { return };
    let (has_begun, so_far) = (reported.filter(|rollback| rollback.to == status.commit), entry.outcome.clone());
    let (result, message) = match (reported, finding.clone()) {
        // An order that cannot be carried out bars nothing.
        (Some(_), _) if has_begun.is_none() => (so_far.as_str(), entry.message.clone()),
        (Some(rollback), _) => (outcome::ROLLED_BACK, rollback.reason.clone()),
        // The source is about to roll back.
        (None, _) if git_repo.rollback_at(&head).is_some() => return,
        (None, _) if entry.ready_at.is_some() => (outcome::READY, String::new()),
        (None, Finding::Deploying) => (outcome::DEPLOYING, String::new()),
        (None, Finding::Ready) => (outcome::READY, String::new()),
        (None, Finding::Held(cause)) => (outcome::HELD, cause),
        (None, Finding::Failed(cause)) => (outcome::FAILED, cause),
        (None, Finding::Condemned(cause)) => (outcome::ROLLED_BACK, cause),
    };
    let has_turned = entry.outcome != result;
    if has_turned && entry.is_barred() {
        entry.notified.retain(|told| told != outcome::ROLLED_BACK);
    }
    (entry.outcome, entry.message) = (result.into(), shortened(message, MESSAGE_BYTES));
    if entry.is_good() {
        entry.ready_at.get_or_insert(Time(now));
    }

    let news = match (result, has_begun) {
        (outcome::ROLLED_BACK, Some(rollback)) => {
            Some(format!("the fleet returns to {:.12}: {}", rollback.to, entry.message))
        }
        (outcome::READY, _) if has_turned => Some(format!("it is ready on every online cluster ({clusters})")),
        (outcome::HELD | outcome::FAILED, _) => Some(entry.message.clone()),
        _ => None,
    };
    let is_untold = git_repo.spec.notifications.is_some() && !entry.notified.iter().any(|told| told == result);
    if let Some(message) = news.filter(|_| is_untold) {
        entry.notified.push(result.into());
        status.pending_notifications.push(Notification {
            event: result.into(),
            commit: head,
            message,
            time: Some(Time(now)),
        });
    }
    status.rollback = reported.map(|rollback| {
        let stored =
            status.rollback.take().filter(|stored| (&stored.from, &stored.to) == (&rollback.from, &rollback.to));
        let Rollback { since, completed_at, .. } = stored.unwrap_or_default();
        let is_complete = has_begun.is_some() && finding == Finding::Ready;
        Rollback {
            since: since.or(Some(Time(now))),
            completed_at: completed_at.or(is_complete.then_some(Time(now))),
            ..rollback.clone()
        }
    });
}

/// Puts the commit first. One that comes again starts anew, unless it is barred or good.
fn begin(status: &mut GitRepoStatus, commit: &str, now: Timestamp) {
    if status.history.first().is_some_and(|entry| entry.commit == commit) {
        return;
    }
    let is_unfinished = |entry: &&mut HistoryEntry| [outcome::DEPLOYING, outcome::HELD].contains(&&*entry.outcome);
    if let Some(previous) = status.history.first_mut().filter(is_unfinished) {
        previous.outcome = outcome::SUPERSEDED.into();
    }
    let earlier = status.history.extract_if(.., |entry| entry.commit == commit).last().unwrap_or_default();
    let details = status.commit_details.clone().filter(|_| status.commit == commit).unwrap_or_default();
    let anew = HistoryEntry {
        commit: commit.into(),
        subject: shortened(details.subject, 100),
        author: shortened(details.author, 50),
        started_at: Some(Time(now)),
        outcome: outcome::DEPLOYING.into(),
        retained: earlier.retained.clone(),
        ..HistoryEntry::default()
    };
    status.history.insert(0, if earlier.is_barred() || earlier.is_good() { earlier } else { anew });
}

/// Notes the latest copy, and keeps the lists bounded. No run of bad commits pushes the good ones out.
pub fn tidy(git_repo: &GitRepo, status: &mut GitRepoStatus, latest: Option<&Retained>) {
    let in_use = status.rollback.as_ref().map(|rollback| rollback.to.clone());
    let (mut good_ones, mut kept) = (0, Vec::new());
    for (index, entry) in status.history.iter_mut().enumerate() {
        good_ones += usize::from(entry.is_good());
        let is_kept =
            index == 0 || (entry.is_good() && good_ones <= RETAINED_COMMITS) || Some(&entry.commit) == in_use.as_ref();
        if !is_kept {
            entry.retained.clear();
        } else if let Some(latest) = latest.filter(|latest| latest.commit == entry.commit) {
            entry.retained.clone_from(&latest.digest);
        }
        kept.extend(is_kept.then(|| entry.commit.clone()));
    }
    let mut others = 0..ENTRIES.saturating_sub(kept.len());
    status.history.retain(|entry| kept.contains(&entry.commit) || others.next().is_some());

    let room = if git_repo.spec.notifications.is_some() { PENDING_NOTIFICATIONS } else { 0 };
    status.pending_notifications.drain(..status.pending_notifications.len().saturating_sub(room));
}

#[cfg(test)]
mod tests {
    use fleet_crds::labels::annotation::ROLLBACK;
    use kube::ResourceExt;
    use serde_json::json;

    use super::*;

    struct Story(GitRepo);

    fn hash(number: usize) -> String {
        format!("{number:040}")
    }

    impl Story {
        fn new() -> Self {
            Self(
                serde_json::from_value(json!({"spec": {"repo": "", "notifications": {"secretName": "chat"}}})).unwrap(),
            )
        }

        /// Git is at this commit, and what is deployed for it fares so.
        fn at(&mut self, head: usize, finding: Finding) -> &mut Self {
            let (rollback, mut status) = (self.0.rollback_at(&hash(head)), self.0.status.clone());
            status.commit = rollback.as_ref().map_or(hash(head), |rollback| rollback.to.clone());
            advance(&self.0, &mut status, rollback.as_ref(), finding, Timestamp::UNIX_EPOCH);
            tidy(&self.0, &mut status, None);
            self.0.status = status;
            self
        }

        fn history(&self) -> String {
            words(self.0.status.history.iter().map(|entry| (&entry.commit, &entry.outcome)))
        }

        fn told(&self) -> String {
            words(self.0.status.pending_notifications.iter().map(|each| (&each.commit, &each.event)))
        }
    }

    fn words<'a>(pairs: impl Iterator<Item = (&'a String, &'a String)>) -> String {
        pairs.map(|(commit, word)| format!("{}:{word}", commit.trim_start_matches('0'))).collect::<Vec<_>>().join(" ")
    }

    fn failed() -> Finding {
        Finding::Failed("it crashes".into())
    }

    #[test]
    fn a_bad_commit_is_told_of_once_and_its_return_is_no_new_commit() {
        let mut story = Story::new();
        story.at(1, Finding::Ready).at(2, Finding::Deploying).at(2, Finding::Condemned("it crashes".into()));
        story.at(2, Finding::Deploying);
        assert_eq!(story.0.status.rollback.clone().map(|each| (each.to, each.completed_at)), Some((hash(1), None)));
        story.at(2, Finding::Ready).at(2, failed());
        assert!(story.0.status.rollback.as_ref().unwrap().completed_at.is_some());
        story.at(3, Finding::Ready);
        assert_eq!((story.history(), &story.0.status.rollback), ("3:Ready 2:RolledBack 1:Ready".into(), &None));
        assert_eq!(story.told(), "1:Ready 2:RolledBack 3:Ready");
    }

    #[test]
    fn a_commit_that_flaps_is_told_of_once_for_each_outcome_and_stays_ready() {
        let mut story = Story::new();
        story.at(1, failed()).at(1, Finding::Deploying).at(1, failed()).at(1, Finding::Ready).at(1, failed());
        story.at(2, Finding::Held("paused".into())).at(3, failed()).at(4, Finding::Deploying);
        assert_eq!(story.history(), "4:Deploying 3:Failed 2:Superseded 1:Ready");
        assert_eq!(story.told(), "1:Failed 1:Ready 2:Held 3:Failed");
    }

    #[test]
    fn a_person_rolls_a_ready_commit_back_and_takes_that_back() {
        let mut story = Story::new();
        story.at(1, Finding::Ready).at(2, Finding::Ready);
        for (to, expected) in [(1, "2:RolledBack 1:Ready"), (2, "2:Ready 1:Ready")] {
            story.0.annotations_mut().insert(ROLLBACK.into(), Rollback::order(&hash(2), &hash(to)));
            assert_eq!(story.at(2, Finding::Deploying).history(), expected);
        }
        assert_eq!((story.told(), story.0.status.rollback), ("1:Ready 2:Ready 2:RolledBack".into(), None));
    }

    #[test]
    fn a_good_commit_stays_good_when_git_returns_to_it() {
        let mut story = Story::new();
        story.at(1, Finding::Ready).at(2, Finding::Ready).at(1, failed());
        assert_eq!((story.history(), story.told()), ("1:Ready 2:Ready".into(), "1:Ready 2:Ready".into()));
    }

    #[test]
    fn the_lists_are_bounded_and_keep_the_last_good_commits() {
        let mut story = Story::new();
        for number in 1..30 {
            story.at(number, if number < 6 { Finding::Ready } else { failed() });
        }
        assert!(story.history().ends_with("24:Failed 23:Failed 5:Ready 4:Ready 3:Ready"), "{}", story.history());
        assert_eq!((story.0.status.history.len(), story.0.status.pending_notifications.len()), (10, 10));
    }
}
