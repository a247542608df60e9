//! The part of a GitRepo's status that tells of image updates. It has no bearing on Ready.

use fleet_crds::condition::{IMAGE_SYNCED, reason, shortened};
use fleet_crds::{GitRepo, GitRepoStatus, ImageChange};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::index::image_reports::ImageReport;

const WARNING: &str = "image updates";
const LISTED: usize = 20;
const TEXT_BYTES: usize = 256;

/// Without a report, as after a restart, what is stored stands.
pub fn show(report: Option<&ImageReport>, git_repo: &GitRepo, status: &mut GitRepoStatus, now: Timestamp) {
    let short = |text: &String| shortened(text.clone(), TEXT_BYTES);
    if let Some(report) = report.filter(|report| Some(&report.uid) == git_repo.metadata.uid.as_ref()) {
        match &report.condition {
            Some(condition) => status.common.conditions.set(condition.clone(), now),
            None => status.common.conditions.remove(IMAGE_SYNCED),
        }
        let shown = &mut status.image_updates;
        shown.problems = report.problems.iter().take(LISTED).map(short).collect();
        if let Some(push) = &report.last_push {
            let shorten = |ImageChange { file, line, old, new }: &ImageChange| ImageChange {
                file: short(file),
                line: *line,
                old: short(old),
                new: short(new),
            };
            shown.commit.clone_from(&push.commit);
            shown.branch.clone_from(&push.branch);
            shown.changes = push.changes.iter().take(LISTED).map(shorten).collect();
            status.last_synced_image_scan_time = Some(Time(push.time));
        }
    }

    // `fleetctl` and the dashboard show a Ready GitRepo's warnings, and none of its other conditions.
    let common = &mut status.common;
    common.warnings.retain(|warning| !warning.starts_with(WARNING));
    if let Some(failed) = common.conditions.get(IMAGE_SYNCED).filter(|condition| condition.reason == reason::ERROR) {
        common.warnings.push(shortened(format!("{WARNING}: {}", failed.message), 2 * TEXT_BYTES));
    }
}
