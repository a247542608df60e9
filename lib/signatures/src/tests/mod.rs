//! Against what the real git, ssh-keygen and gpg write. Charts are tested end to end, with the real cosign.

mod openpgp;
mod ssh;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use fleet_crds::{Signature, Signatures};
use fleet_programs::{GPG, SSH_KEYGEN};
use jiff::Timestamp;
use rstest::rstest;
use tempfile::TempDir;

use super::*;

/// A repository that is also the home of its user's keys. gpg's agent ends when the folder goes.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(TempDir::new().unwrap());
        desk.git("init --template=");
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Vec<u8> {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.0.path()).env_clear().env("HOME", self.0.path());
        let output = command.env("PATH", fleet_programs::search_path(&[GPG, SSH_KEYGEN]).unwrap()).output().unwrap();
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    fn git(&self, arguments: &str) -> Vec<u8> {
        let arguments = format!("-c user.name=Tester -c user.email=tester@example.test {arguments}");
        self.run("git", &Vec::from_iter(arguments.split_whitespace()))
    }

    /// Makes the files `NAME` and `NAME.pub`, and returns the latter's type and key.
    fn ssh_key(&self, name: &str, kind: &str) -> String {
        self.run("ssh-keygen", &["-t", kind, "-N", "", "-C", "", "-f", name]);
        fs::read_to_string(self.path(&format!("{name}.pub"))).unwrap().trim().to_owned()
    }

    /// `signing` are git's options that choose the key.
    fn commit(&self, signing: &str) -> Vec<u8> {
        let flag = if signing.is_empty() { "" } else { "--gpg-sign" };
        self.git(&format!("{signing} commit {flag} --allow-empty --message=Change --message=Reason"));
        self.git("cat-file commit HEAD")
    }

    fn tag(&self, signing: &str, name: &str) -> Vec<u8> {
        let flag = if signing.is_empty() { "" } else { "--sign" };
        self.git(&format!("{signing} tag {flag} --message=Release {name}"));
        self.git(&format!("cat-file tag {name}"))
    }
}

fn with_ssh(key: &str) -> String {
    format!("-c gpg.format=ssh -c user.signingkey={key}")
}

fn keys(text: impl AsRef<[u8]>) -> Keys {
    Keys::parse([("entry", text.as_ref())], Purpose::Git).unwrap()
}

fn requiring(keys: Keys, now: Timestamp) -> Requirement {
    let mut requirement = Requirement::new(now, false);
    requirement.add(Purpose::Git, Owner::Source, "the list".into(), keys);
    requirement
}

fn of_commit(commit: &[u8]) -> GitObjects<'_> {
    GitObjects { commit_id: "abc", commit, tag_name: None, tag: None }
}

#[track_caller]
fn check(requirement: &Requirement, objects: GitObjects, expected: &str) {
    let verdict = match requirement.verify_git(objects) {
        Ok(signature) => format!("accepted: {}", signature.unwrap().in_words()),
        Err(unverified) => format!("refused: {unverified}"),
    };
    assert!(verdict.starts_with(expected.split('…').next().unwrap()), "{verdict}");
    assert!(expected.split('…').all(|part| verdict.contains(part)), "{verdict}");
}

#[track_caller]
fn check_commit(list: impl AsRef<[u8]>, commit: &[u8], expected: &str) {
    check(&requiring(keys(list), Timestamp::now()), of_commit(commit), expected);
}

fn replaced(object: &[u8], old: &str, new: &str) -> Vec<u8> {
    let text = String::from_utf8_lossy(object);
    assert!(text.contains(old));
    text.replacen(old, new, 1).into()
}

#[test]
fn a_signed_tag_decides_and_must_have_the_name_that_was_asked_for() {
    let desk = Desk::new();
    let list = format!("ana {}", desk.ssh_key("ana", "ed25519"));
    desk.ssh_key("other", "ed25519");
    let unsigned = desk.commit("");
    let tag = desk.tag(&with_ssh("ana"), "v1");
    let signed = desk.commit(&with_ssh("ana"));
    let plain_tag = desk.tag("", "v2");
    let foreign_tag = desk.tag(&with_ssh("other"), "v3");
    let moved_tag = replaced(&tag, "object ", "object 0");

    let at = |name, tag, commit| GitObjects { commit_id: "abc", commit, tag_name: Some(name), tag };
    let either = requiring(keys(&list), Timestamp::now());
    check(&either, at("v1", Some(&tag), &unsigned), "accepted: tag v1 is signed by ana");
    check(&either, at("v9", Some(&tag), &signed), r#"refused: tag v9 is signed by ana…under the name "v1""#);
    check(&either, at("v1", Some(&moved_tag), &signed), "refused: tag v1 does not match");
    check(&either, at("v3", Some(&foreign_tag), &signed), "refused: tag v3 is signed by the unknown key");
    check(&either, at("v2", Some(&plain_tag), &signed), "accepted: commit abc");
    check(&either, at("v2", None, &unsigned), r#"refused: commit abc is not signed, nor is the tag "v2""#);

    let mut only_tags = Requirement::new(Timestamp::now(), true);
    only_tags.add(Purpose::Git, Owner::Source, "the list".into(), keys(&list));
    check(&only_tags, at("v1", Some(&tag), &unsigned), "accepted");
    check(&only_tags, at("v2", Some(&plain_tag), &signed), "refused: …requireSignedTag");
    let of_commit = Signatures { git: either.verify_git(of_commit(&signed)).unwrap(), ..Signatures::default() };
    assert!(either.accepts(&of_commit) && !only_tags.accepts(&of_commit));
}

#[test]
fn own_keys_neither_widen_nor_rename_those_of_a_policy() {
    let desk = Desk::new();
    let ana = desk.ssh_key("ana", "ed25519");
    let tenant = desk.ssh_key("tenant", "ed25519");
    let mut requirement = requiring(keys(format!("boss {ana}\n{tenant}")), Timestamp::now());
    let of_tenant = desk.commit(&with_ssh("tenant"));
    let earlier = Signatures { git: requirement.verify_git(of_commit(&of_tenant)).unwrap(), ..Signatures::default() };
    assert!(requirement.accepts(&earlier) && !requirement.accepts(&Signatures::default()));

    requirement.add(Purpose::Git, Owner::Policy, "the Policy".into(), keys(format!("ana {ana}")));
    check(&requirement, of_commit(&desk.commit(&with_ssh("ana"))), "accepted: commit abc is signed by ana");
    check(&requirement, of_commit(&of_tenant), "refused: …unknown key…the Policy");
    assert!(!requirement.accepts(&earlier));
}

#[rstest]
#[case(None, Owner::Source, false)]
#[case(Some(Owner::Source), Owner::Source, true)]
#[case(Some(Owner::Policy), Owner::Source, true)]
#[case(Some(Owner::Policy), Owner::Policy, true)]
#[case(Some(Owner::Source), Owner::Policy, false)]
fn a_committed_chart_needs_signed_commits(#[case] git: Option<Owner>, #[case] charts: Owner, #[case] expected: bool) {
    let mut requirement = Requirement::default();
    requirement.add(Purpose::Charts, charts, String::new(), Keys::default());
    if let Some(owner) = git {
        requirement.add(Purpose::Git, owner, String::new(), Keys::default());
    }
    let mut verified = Signatures { charts_checked: true, committed_chart: "Chart.yaml".into(), ..<_>::default() };
    assert_eq!(requirement.accepts_charts(&verified), expected);
    verified.charts.push(Signature::default());
    assert!(!requirement.accepts_charts(&verified) && !requirement.accepts_charts(&Signatures::default()));
}

#[rstest]
#[case("", "it holds no SSH or OpenPGP public key")]
#[case("# ours\n\nhunter2", "entry, line 3: this is no SSH public key")]
#[case(
    "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n-----END OPENSSH PRIVATE KEY-----",
    "line 1: this is a private key"
)]
#[case("-----BEGIN PGP PUBLIC KEY BLOCK-----\n\nhunter2", "has no END line")]
#[case("-----BEGIN PGP PUBLIC KEY BLOCK-----\n\nhunter2\n-----END PGP PUBLIC KEY BLOCK-----", "damaged")]
#[case("-----BEGIN PUBLIC KEY-----\nhunter22\n-----END PUBLIC KEY-----", "damaged")]
#[case("SSHKRL\n\0hunter2", "neither UTF-8 text nor")]
fn what_is_no_key_is_refused_and_never_quoted(#[case] text: &str, #[case] expected: &str) {
    let message = Keys::parse([("entry", text.as_bytes())], Purpose::Git).err().unwrap().to_string();
    assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
}

/// Changes each byte in turn. Only where the signature's own encoding has slack may the commit still verify.
fn assert_no_signed_byte_can_change(list: &[u8], commit: &[u8]) {
    let requirement = requiring(keys(list), Timestamp::now());
    let text = String::from_utf8_lossy(commit);
    let signature = text.find("gpgsig").unwrap()..text.find("\n\nChange").unwrap();
    for index in (0..commit.len()).step_by(3) {
        let mut changed = commit.to_vec();
        changed[index] ^= 1;
        assert!(requirement.verify_git(of_commit(&changed)).is_err() || signature.contains(&index), "byte {index}");
    }
    check(&requirement, of_commit(&[commit, b"\0more"].concat()), "refused: …altered");
}
