use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use super::*;

/// A repository whose `main` has some history, and takes pushes although it is checked out.
fn origin() -> Origin {
    let origin = Origin::new(false);
    origin.commit("app", "other.txt", "stays");
    origin.commit("app", "deep/web.yaml", "1");
    origin.git("app", "config receive.denyCurrentBranch updateInstead");
    origin
}

fn head(git: &Git, origin: &Origin) -> Snapshot {
    git.snapshot(&origin.remote(), &Reference::Branch("main".into())).unwrap()
}

fn push(parent: &Snapshot, content: &str, branch: &str, overwrite: Overwrite) -> Result<Pushed, Error> {
    let files = BTreeMap::from([("deep/web.yaml".to_owned(), content.into())]);
    let owner = (branch != "main").then_some("team/app");
    let commit =
        NewCommit { files: &files, author_name: "Bot", author_email: "bot@example.test", message: "Update", owner };
    parent.push(&commit, branch, overwrite)
}

fn make_executable(origin: &Origin, file: &str) {
    fs::set_permissions(origin.folder.path().join("app").join(file), fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
fn commits_change_only_the_content_of_their_files() {
    let origin = origin();
    make_executable(&origin, "deep/web.yaml");
    origin.git("app", "commit -qam mode");
    let git = client();
    let mut snapshot = head(&git, &origin);
    for content in ["2", "3", "4"] {
        let pushed = push(&snapshot, content, "main", Overwrite::Nothing).unwrap();
        assert_eq!(pushed, Pushed::Commit(origin.git("app", "rev-parse main")));
        assert_eq!(origin.git("app", "rev-parse main^"), snapshot.commit().id);
        let difference = origin.git("app", "diff --raw main^ main");
        assert!(difference.starts_with(":100755 100755") && difference.lines().count() == 1, "{difference}");
        // The cache is shallow, and gets gaps in its history.
        origin.git("app", "tag -f earlier");
        origin.commit("app", "other.txt", &format!("{content}a"));
        origin.commit("app", "other.txt", &format!("{content}b"));
        snapshot = snapshot.fetch_branch("main").unwrap().unwrap();
        assert_eq!(read(&snapshot, "deep/web.yaml"), content);
    }
    origin.git("app", "fsck --strict");
}

#[rstest]
#[case::a_new_commit("commit -q --allow-empty -m more")]
#[case::a_commit_taken_back("reset -q --hard HEAD^")]
#[case::a_deleted_branch("branch -m other")]
fn a_branch_that_has_moved_is_left_alone(#[case] change: &str) {
    let origin = origin();
    let stale = head(&client(), &origin);
    origin.git("app", change);
    let before = origin.git("app", "show-ref");
    assert_eq!(push(&stale, "2", "main", Overwrite::Nothing), Ok(Pushed::BranchMoved));
    assert_eq!(origin.git("app", "show-ref"), before);
}

#[rstest]
#[case::it_refuses("exit 1", Err(Error::PushRefused("pre-receive hook declined".into())))]
#[case::somebody_is_faster("env -i PATH=\"$PATH\" git update-ref refs/heads/main main^", Ok(Pushed::BranchMoved))]
fn a_refusal_is_told_from_a_race_that_is_lost_on_the_server(
    #[case] hook: &str,
    #[case] expected: Result<Pushed, Error>,
) {
    let origin = origin();
    origin.git("app", "checkout -q --detach");
    let hooks = origin.folder.path().join("app/.git/hooks");
    fs::create_dir_all(&hooks).unwrap();
    fs::write(hooks.join("pre-receive"), format!("#!/bin/sh\n{hook}\n")).unwrap();
    make_executable(&origin, ".git/hooks/pre-receive");
    assert_eq!(push(&head(&client(), &origin), "2", "main", Overwrite::Nothing), expected);
}

#[test]
fn a_commit_is_replaceable_only_by_its_owner_and_until_somebody_changes_it() {
    let origin = origin();
    let main = head(&client(), &origin);
    let tip = || main.fetch_branch("images").unwrap().unwrap();
    assert!(main.fetch_branch("images").unwrap().is_none());
    assert_eq!(main.is_replaceable_by("team/app"), Ok(false));
    push(&main, "2", "images", Overwrite::NoBranch).unwrap();
    assert_eq!(push(&main, "3", "images", Overwrite::NoBranch), Ok(Pushed::BranchMoved));
    let first = tip();
    assert_eq!([first.is_replaceable_by("team/app"), first.is_replaceable_by("team/other")], [Ok(true), Ok(false)]);

    push(&main, "3", "images", Overwrite::Commit(&first)).unwrap();
    assert_eq!(origin.git("app", "rev-list --count main..images"), "1");
    assert_eq!(push(&main, "4", "images", Overwrite::Commit(&first)), Ok(Pushed::BranchMoved));

    origin.git("app", "checkout -q images");
    fs::write(origin.folder.path().join("app/other.txt"), "amended").unwrap();
    origin.git("app", "commit -qa --amend --no-edit");
    assert_eq!(tip().is_replaceable_by("team/app"), Ok(false));
}

#[rstest]
fn a_branch_name_is_no_refspec(#[values("a:refs/heads/main", "a b", "../tags/v1", "*")] name: &str) {
    let origin = origin();
    assert_eq!(push(&head(&client(), &origin), "2", name, Overwrite::NoBranch), Err(Error::BadBranch(name.into())));
}
