use super::*;

#[rstest]
fn each_type_of_key_verifies(#[values("ed25519", "ecdsa", "rsa")] kind: &str) {
    let desk = Desk::new();
    let key = desk.ssh_key("ana", kind);
    let listing = String::from_utf8(desk.run("ssh-keygen", &["-l", "-f", "ana.pub"])).unwrap();
    let fingerprint = listing.split(' ').nth(1).unwrap();
    let commit = desk.commit(&with_ssh("ana"));
    check_commit(&key, &commit, &format!("accepted: commit abc is signed by entry ({fingerprint})"));
    check_commit(&key, &replaced(&commit, "Change", "Other"), "refused: …altered");
    check_commit(&key, &desk.commit(""), "refused: commit abc is not signed");
    check_commit(desk.ssh_key("other", "ed25519"), &commit, &format!("refused: …unknown key {fingerprint}"));
}

#[rstest]
#[case("<ana> ana at \"home", "accepted: …by ana at \"home (")]
#[case("\u{feff}# Team\r\n<bo> bo\r\n\r\n  <ana> ana\r\n", "accepted: …by ana (")]
#[case("ana@example.test,ana@work.test\t<ana> laptop", "accepted: …by ana@example.test,ana@work.test (")]
#[case(r#""Ana B" namespaces="file,git",valid-after="20200101" <ana>"#, "accepted: …by Ana B (")]
#[case(r#"* namespaces="g*",valid-before=99991231Z <ana> ana"#, "accepted: …by ana (")]
#[case(r#"ana namespaces="file" <ana>"#, "refused: …is not meant for signing")]
#[case(r#"ana namespaces="*,!git" <ana>"#, "refused: …is not meant for signing")]
#[case(r#"namespaces="file" <ana>"#, "refused: …is not meant for signing")]
#[case("ana valid-before=202001021530 <ana>", "refused: …by ana…expired at 2020-01-02T15:30:00Z")]
#[case("ana valid-after=29990101 <ana>", "refused: …is not valid before 2999-01-01")]
#[case("old valid-before=20200101 <ana>\nnew valid-after=20200101 <ana>", "accepted: …by new (")]
#[case("ana <ana>\n@revoked <ana>", "refused: …by ana…is revoked")]
#[case("ana <ana>\n@revoked * <ana>", "refused: …by ana…is revoked")]
fn lists(#[case] list: &str, #[case] expected: &str) {
    let desk = Desk::new();
    let list = list.replace("<ana>", &desk.ssh_key("ana", "ed25519")).replace("<bo>", &desk.ssh_key("bo", "ed25519"));
    check_commit(list, &desk.commit(&with_ssh("ana")), expected);
}

#[rstest]
#[case("*@example.test cert-authority", "certificates")]
#[case("ana no-touch=yes", "the options of a key are")]
#[case("ana valid-before=tomorrow", "write a time as")]
fn options_that_cannot_be_honoured_are_refused(#[case] start: &str, #[case] expected: &str) {
    let line = format!("{start} {}", Desk::new().ssh_key("ana", "ed25519"));
    let message = Keys::parse([("entry", line.as_bytes())], Purpose::Git).err().unwrap().to_string();
    assert!(message.contains(expected), "{message}");
}

#[test]
fn a_list_of_revoked_keys_trusts_nobody() {
    let desk = Desk::new();
    let key = desk.ssh_key("ana", "ed25519");
    let keys = Keys::parse([("allowed_signers", key.as_bytes()), ("revoked_keys", key.as_bytes())], Purpose::Git);
    let commit = desk.commit(&with_ssh("ana"));
    check(&requiring(keys.unwrap(), Timestamp::now()), of_commit(&commit), "refused: …is revoked");
}

#[rstest]
#[case("git", "accepted")]
#[case("file", "refused: …made for something else")]
fn only_gits_namespace_counts(#[case] namespace: &str, #[case] expected: &str) {
    let desk = Desk::new();
    let key = desk.ssh_key("ana", "ed25519");
    let unsigned = desk.commit("");
    fs::write(desk.path("payload"), &unsigned).unwrap();
    desk.run("ssh-keygen", &["-Y", "sign", "-n", namespace, "-f", "ana", "payload"]);
    let header = fs::read_to_string(desk.path("payload.sig")).unwrap().trim().replace('\n', "\n ");
    check_commit(key, &replaced(&unsigned, "\n\n", &format!("\ngpgsig {header}\n\n")), expected);
}

#[test]
fn no_signed_byte_can_change() {
    let desk = Desk::new();
    let key = desk.ssh_key("ana", "ed25519");
    assert_no_signed_byte_can_change(key.as_bytes(), &desk.commit(&with_ssh("ana")));
}
