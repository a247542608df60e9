//! The image scans that are refused, and the repositories that a takeover starts or stops writing to.

use fleet_bundle::images::Query;
use fleet_bundle::policy::Rules;
use fleet_crds::{GitRepo, ImageScanSpec};

use super::finding::{Check, problem, warning};

pub fn of_scan(spec: &ImageScanSpec, rules: &Rules) -> Option<Check> {
    let query = match Query::of(spec) {
        Ok(query) => query,
        Err(invalid) => return Some(problem(format!("is not run: {invalid}"), "Fix it in its fleet.yaml.")),
    };
    let violation = rules.check_image_scan(&query.image.to_string(), spec.secret_ref.as_ref()).err()?;
    let remedy = "Add it to the Policy's gitRepo.allowedImagePatterns or gitRepo.allowedClientSecretNames.";
    Some(problem(format!("is not run: {violation}"), remedy))
}

/// For an ImageScan of this GitRepo.
pub fn of_commits(git_repo: &GitRepo, runs_fleet: bool) -> Option<Check> {
    let spec = &git_repo.spec;
    if !runs_fleet || spec.image_scan_commit.is_none() {
        return None;
    }
    Some(match spec.image_commits() {
        None => warning(
            "its tags will not be committed, since all fields of the GitRepo's imageScanCommit are empty",
            "If they should be, set imageScanCommit.authorName.",
        ),
        Some(_) => warning(
            "its tags will be pushed to git if the chart's imagescan.enabled is true, and else no longer be scanned",
            "Check that value. To keep the hub from writing to this repository, remove imageScanCommit.",
        ),
    })
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, from_value, json};

    use super::*;

    #[rstest]
    #[case(json!(null), true, None)]
    #[case(json!({"authorName": "", "authorEmail": ""}), true, Some("will not be committed"))]
    #[case(json!({"authorName": "bot"}), true, Some("will be pushed"))]
    #[case(json!({"authorName": "bot"}), false, None)]
    fn a_takeover_is_told_of_pushes(#[case] settings: Value, #[case] runs_fleet: bool, #[case] words: Option<&str>) {
        let git_repo = from_value(json!({"spec": {"repo": "r", "imageScanCommit": settings}})).unwrap();
        let finding = of_commits(&git_repo, runs_fleet).map(|check| check.finding);
        assert_eq!(finding.is_some(), words.is_some());
        assert!(finding.unwrap_or_default().contains(words.unwrap_or_default()));
    }
}
