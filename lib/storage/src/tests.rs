//! Against canned registries, for what the real one of the end-to-end tests does not do.

use std::sync::mpsc;

use fleet_crds::labels::secret_type::OCI_STORAGE;
use fleet_crds::names;
use fleet_http::Http;
use fleet_http::testing::serve_requests;
use fleet_oci::digest_of;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use rstest::rstest;
use serde_json::json;

use super::*;

const FILES: &[u8] = br#"{"resources":[{"name":"a.yaml"}]}"#;
const OTHER_FILES: &[u8] = br#"{"resources":[{"name":"b.yaml"}]}"#;

/// `entries` are `key=value`, with spaces between.
fn storage(entries: &str) -> Result<Storage, SecretError> {
    let entries = entries.split(' ').filter_map(|entry| entry.split_once('='));
    let data = entries.map(|(key, value)| (key.to_owned(), ByteString(value.into()))).collect();
    Storage::from_secret(&Secret { type_: Some(OCI_STORAGE.into()), data: Some(data), ..Secret::default() })
}

#[rstest]
#[case("reference=registry.example.com:5000/a/b_c/\n", "")]
#[case("reference=[::1]:5000 basicHTTP=True insecure=1", "")]
#[case("", "reference")]
#[case("reference=oci://registry.example.com", "reference")]
#[case("reference=me:hunter2@registry.example.com", "reference")]
#[case("reference=registry.example.com/team/../other", "reference")]
#[case("reference=registry.example.com/team:latest", "reference")]
#[case("reference=r insecureSkipTLS=yes", "insecureSkipTLS must be")]
#[case("reference=r password=hunter2", "not the key username")]
#[case("reference=r username=me password=hunter2 agentUsername=agent", "not the key agentPassword")]
fn a_secret_is_checked(#[case] entries: &str, #[case] fault: &str) {
    let message = storage(entries).err().map(|error| error.to_string()).unwrap_or_default();
    assert!(message.contains(fault) && message.is_empty() == fault.is_empty(), "{message}");
    assert!(!message.contains("hunter2"));
}

#[rstest]
#[case::own_account("agentUsername=agent agentPassword=read", "agent", "read")]
#[case::second_token("agentPassword=read", "me", "read")]
#[case::none("", "me", "write")]
fn agents_get_only_their_own_credential(#[case] entries: &str, #[case] username: &str, #[case] password: &str) {
    let storage = storage(&format!("reference=r username=me password=write {entries}")).unwrap();
    let data = storage.for_agents().to_data();
    assert_eq!([&data["username"].0, &data["password"].0], [username.as_bytes(), password.as_bytes()]);
    assert_eq!(data.values().any(|value| value.0 == b"write"), storage.shares_write_password());
}

#[rstest]
#[case::intact(FILES, FILES, true)]
#[case::other_layer(OTHER_FILES, OTHER_FILES, false)]
#[case::other_bytes(FILES, OTHER_FILES, false)]
fn only_the_files_that_the_id_names_are_accepted(
    #[case] listed: &'static [u8],
    #[case] served: &'static [u8],
    #[case] is_accepted: bool,
) {
    let registry = serve_requests(move |request| {
        let manifest = json!({"layers": [{"digest": digest_of(listed)}]}).to_string().into_bytes();
        ("200 OK".to_owned(), if request.target().contains("/blobs/") { served.to_vec() } else { manifest })
    });
    let storage = storage(&format!("reference={} basicHTTP=true", registry.unwrap().authority())).unwrap();
    let id = names::content_name(&names::sha256(FILES));
    let names = storage.pull(&Http::default(), &id).map(|files| files[0].name.clone());
    assert_eq!(names, if is_accepted { Ok("a.yaml".into()) } else { Err(Error::Altered(storage.address_of(&id))) });
}

#[test]
fn an_upload_to_another_server_gets_no_credential() {
    let (sender, uploads) = mpsc::channel();
    let bucket = serve_requests(move |request| {
        sender.send(request.header("authorization").is_some()).unwrap();
        ("201 Created".to_owned(), Vec::new())
    });
    let bucket = bucket.unwrap();
    let registry = serve_requests(move |request| {
        let status = match request.method() {
            _ if request.header("authorization").is_none() => "401 No\r\nWWW-Authenticate: Basic".to_owned(),
            "GET" => "404 Not Found".to_owned(),
            "POST" => format!("202 Accepted\r\nLocation: {bucket}upload"),
            _ => "201 Created".to_owned(),
        };
        (status, Vec::new())
    });
    let entries = format!("reference={} basicHTTP=true username=me password=write", registry.unwrap().authority());
    assert_eq!(storage(&entries).unwrap().push(&Http::default(), FILES), Ok(()));
    assert_eq!(Vec::from_iter(uploads.try_iter()), [false, false]);
}
