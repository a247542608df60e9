use jiff::SignedDuration;

use super::*;

impl Desk {
    fn gpg(&self, arguments: &[&str]) -> Vec<u8> {
        self.run("gpg", &[&["--batch", "--pinentry-mode=loopback", "--passphrase="], arguments].concat())
    }

    /// Returns the fingerprint.
    fn gpg_key(&self, name: &str, algorithm: &str, usage: &str, lifetime: &str) -> String {
        self.gpg(&["--quick-generate-key", name, algorithm, usage, lifetime]);
        self.newest_key(name)
    }

    fn gpg_subkey(&self, primary: &str, lifetime: &str) -> String {
        self.gpg(&["--quick-add-key", primary, "ed25519", "sign", lifetime]);
        self.newest_key(primary)
    }

    fn newest_key(&self, name: &str) -> String {
        let listing = String::from_utf8(self.gpg(&["--with-colons", "--list-keys", name])).unwrap();
        listing.lines().rev().find_map(|line| line.strip_prefix("fpr")).unwrap().trim_matches(':').to_owned()
    }

    fn export(&self, key: &str) -> String {
        String::from_utf8(self.gpg(&["--armor", "--export", key])).unwrap()
    }
}

fn with_gpg(key: &str) -> String {
    format!("-c user.signingkey={key}!")
}

fn in_days(days: i64) -> Timestamp {
    Timestamp::now() + SignedDuration::from_hours(24 * days)
}

#[rstest]
fn each_type_of_key_verifies(#[values("ed25519", "nistp256", "rsa2048")] algorithm: &str) {
    let desk = Desk::new();
    let key = desk.gpg_key("Ana <ana@example.test>", algorithm, "sign", "never");
    let list = desk.export(&key);
    let commit = desk.commit(&with_gpg(&key));
    check_commit(&list, &commit, &format!("accepted: commit abc is signed by Ana <ana@example.test> ({key})"));
    check_commit(&list, &replaced(&commit, "Change", "Other"), "refused: …altered");
    let tag = desk.tag(&with_gpg(&key), "v1");
    let objects = GitObjects { tag_name: Some("v1"), tag: Some(&tag), ..of_commit(b"") };
    check(&requiring(keys(&list), Timestamp::now()), objects, "accepted: tag v1 is signed by Ana");
}

#[test]
fn exports_of_every_form_are_read() {
    let desk = Desk::new();
    let bo = desk.gpg_key("Bo", "ed25519", "sign", "never");
    let ana = desk.gpg_key("Ana", "ed25519", "sign", "never");
    desk.gpg(&["--local-user", &bo, "--quick-sign-key", &ana]);
    let commit = desk.commit(&with_gpg(&ana));
    let joined = format!("{}\n{}\n{}", desk.export(&bo), desk.ssh_key("ssh", "ed25519"), desk.export(&ana));
    let forms = [
        desk.gpg(&["--export"]),
        desk.gpg(&["--armor", "--comment=Our team", "--export"]),
        joined.replace('\n', "\r\n").into(),
        format!("\u{feff}{joined}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for form in forms {
        check_commit(form, &commit, "accepted: …by Ana (");
    }
    check_commit(desk.export(&bo), &commit, &format!("refused: …unknown key {ana}"));
    let private = desk.gpg(&["--export-secret-keys"]);
    assert!(Keys::parse([("entry", &private[..])], Purpose::Git).err().unwrap().to_string().contains("private key"));
    assert_no_signed_byte_can_change(desk.export(&ana).as_bytes(), &commit);
}

#[test]
fn a_subkey_signs_until_it_or_its_primary_key_expires() {
    let desk = Desk::new();
    let primary = desk.gpg_key("Ana", "ed25519", "cert", "20d");
    let brief = desk.commit(&with_gpg(&desk.gpg_subkey(&primary, "10d")));
    let lasting = desk.commit(&with_gpg(&desk.gpg_subkey(&primary, "never")));
    let list = desk.export(&primary);
    let after = |list: &str, days| requiring(keys(list), in_days(days));
    check(&after(&list, 5), of_commit(&brief), "accepted: …by Ana");
    check(&after(&list, 15), of_commit(&brief), "refused: …by Ana…expired at");
    check(&after(&list, 15), of_commit(&lasting), "accepted");
    check(&after(&list, 25), of_commit(&lasting), "refused: …expired at");

    let tomorrow = format!("--faked-system-time={}", in_days(1).as_second());
    desk.gpg(&[&tomorrow, "--quick-set-expire", &primary, "100d"]);
    let extended = desk.export(&primary);
    for both in [format!("{list}{extended}"), format!("{extended}{list}")] {
        check(&after(&both, 25), of_commit(&lasting), "accepted");
    }
}

#[test]
fn a_revocation_counts_whatever_stands_beside_it() {
    let desk = Desk::new();
    let primary = desk.gpg_key("Ana", "ed25519", "sign", "never");
    let of_primary = desk.commit(&with_gpg(&primary));
    let of_subkey = desk.commit(&with_gpg(&desk.gpg_subkey(&primary, "never")));
    let before = desk.export(&primary);

    fs::write(desk.path("answers"), "key 1\nrevkey\ny\n0\n\ny\nsave\n").unwrap();
    desk.gpg(&["--command-file=answers", "--edit-key", &primary]);
    let both = format!("{}{before}", desk.export(&primary));
    check_commit(&both, &of_subkey, "refused: …is revoked");
    check_commit(&both, &of_primary, "accepted");

    let certificate = fs::read_to_string(desk.path(&format!(".gnupg/openpgp-revocs.d/{primary}.rev"))).unwrap();
    let certificate = certificate.replace(":-----BEGIN", "-----BEGIN");
    let apart = Keys::parse([("ana.rev", certificate.as_bytes()), ("ana.asc", before.as_bytes())], Purpose::Git);
    check(&requiring(apart.unwrap(), Timestamp::now()), of_commit(&of_subkey), "refused: …is revoked");
    fs::write(desk.path("revocation"), certificate).unwrap();
    desk.gpg(&["--import", "revocation"]);
    check_commit(desk.export(&primary), &of_primary, "refused: …by Ana…is revoked");
}

#[test]
fn a_subkey_that_the_primary_key_has_not_bound_signs_nothing() {
    let desk = Desk::new();
    let ana = desk.gpg_key("Ana", "ed25519", "sign", "never");
    let bo = desk.gpg_key("Bo", "ed25519", "sign", "never");
    let without_subkey = desk.gpg(&["--export", &bo]).len();
    let commit = desk.commit(&with_gpg(&desk.gpg_subkey(&bo, "never")));
    let grafted = [&desk.gpg(&["--export", &ana]), &desk.gpg(&["--export", &bo])[without_subkey..]].concat();
    check_commit(grafted, &commit, "refused: …lacks a valid self-signature");
}

#[rstest]
#[case("digest-algo SHA1", "refused: …weak hash")]
#[case("default-sig-expire 1d", "refused: …that has expired")]
fn weak_and_expired_signatures_are_refused(#[case] setting: &str, #[case] expected: &str) {
    let desk = Desk::new();
    let key = desk.gpg_key("Ana", "rsa2048", "sign", "never");
    fs::write(desk.path(".gnupg/gpg.conf"), setting).unwrap();
    let commit = desk.commit(&with_gpg(&key));
    check(&requiring(keys(desk.export(&key)), in_days(2)), of_commit(&commit), expected);
}
