//! The Secret that names a registry and the credentials for it.

use std::collections::BTreeMap;

use fleet_crds::labels::secret_type::OCI_STORAGE;
use fleet_http::{Authorization, Tls};
use fleet_oci::{Access, Address};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;

/// A place in a registry. It has no `Debug`, because it holds passwords.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Storage {
    /// `host[:port]`, and perhaps a path. Each artifact is a repository below it.
    reference: String,
    writer: Login,
    agent: Login,
    plain_http: bool,
    tls: Tls,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Login {
    username: String,
    password: String,
}

/// No variant holds a value of the Secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SecretError {
    #[error("its type must be {OCI_STORAGE}")]
    WrongType,
    #[error("its key reference must be a host and an optional path, such as registry.example.com/fleet")]
    BadReference,
    #[error("it has the key {present} but not the key {missing}")]
    HalfCredential { present: &'static str, missing: &'static str },
    #[error("its key {0} must be true or false")]
    NotBoolean(&'static str),
}

impl Storage {
    pub fn from_secret(secret: &Secret) -> Result<Self, SecretError> {
        if secret.type_.as_deref() != Some(OCI_STORAGE) {
            return Err(SecretError::WrongType);
        }
        let bytes = |key: &str| secret.data.as_ref()?.get(key).map(|value| value.0.as_slice());
        // A value that came from a file or from `echo` ends in a line break, which is never meant.
        let text =
            |key| String::from_utf8_lossy(bytes(key).unwrap_or_default()).trim_end_matches(['\r', '\n']).to_owned();
        let flag = |key| fleet_oci::parse_flag(&text(key)).ok_or(SecretError::NotBoolean(key));
        let insecure_key = if bytes("insecureSkipTLS").is_some() { "insecureSkipTLS" } else { "insecure" };
        let storage = Self {
            reference: text("reference").trim_end_matches('/').to_owned(),
            writer: Login { username: text("username"), password: text("password") },
            agent: Login { username: text("agentUsername"), password: text("agentPassword") },
            plain_http: flag("basicHTTP")?,
            tls: Tls { ca_bundle: bytes("cacerts").unwrap_or_default().to_vec(), insecure: flag(insecure_key)? },
        };
        storage.validate()?;
        Ok(storage)
    }

    /// The data of a Secret that gives the same again.
    pub fn to_data(&self) -> BTreeMap<String, ByteString> {
        let entries = [
            ("reference", self.reference.clone().into_bytes()),
            ("username", self.writer.username.clone().into_bytes()),
            ("password", self.writer.password.clone().into_bytes()),
            ("agentUsername", self.agent.username.clone().into_bytes()),
            ("agentPassword", self.agent.password.clone().into_bytes()),
            ("basicHTTP", self.plain_http.to_string().into_bytes()),
            ("insecureSkipTLS", self.tls.insecure.to_string().into_bytes()),
            ("cacerts", self.tls.ca_bundle.clone()),
        ];
        entries.into_iter().map(|(key, value)| (key.to_owned(), ByteString(value))).collect()
    }

    pub fn reference(&self) -> &str {
        &self.reference
    }

    /// All that a cluster may know. If agents have a credential of their own, it is the only one.
    pub fn for_agents(&self) -> Self {
        if self.agent.password.is_empty() {
            return self.clone();
        }
        // A second token of the same account needs no name of its own.
        let username = if self.agent.username.is_empty() { &self.writer.username } else { &self.agent.username };
        let login = Login { username: username.clone(), password: self.agent.password.clone() };
        Self { writer: login.clone(), agent: login, ..self.clone() }
    }

    /// Whether clusters get the password with which the hub writes.
    pub fn shares_write_password(&self) -> bool {
        !self.writer.password.is_empty() && self.agent.password.is_empty()
    }

    pub(crate) fn access(&self) -> Access {
        let Login { username, password } = &self.writer;
        let authorization = (!username.is_empty()).then(|| Authorization::basic(username, password));
        Access { authorization, tls: self.tls.clone(), plain_http: self.plain_http }
    }

    fn validate(&self) -> Result<(), SecretError> {
        let half = |present, missing| Err(SecretError::HalfCredential { present, missing });
        // Fleet would fill the gap with the password that may write, and give that to every cluster.
        if !self.agent.username.is_empty() && self.agent.password.is_empty() {
            return half("agentUsername", "agentPassword");
        }
        if self.writer.username.is_empty() && !self.writer.password.is_empty() {
            return half("password", "username");
        }
        if !self.agent.password.is_empty() && self.for_agents().writer.username.is_empty() {
            return half("agentPassword", "agentUsername");
        }
        // The reference is shown in status and matched against a Policy, so it holds no password and no detour.
        let (server, path) = self.reference.split_once('/').unwrap_or((&self.reference, "none"));
        let consists_of = |text: &str, signs: &str| {
            text.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '[')
                && text.chars().all(|letter| letter.is_ascii_alphanumeric() || signs.contains(letter))
        };
        let is_plain = consists_of(server, ".-_:[]") && path.split('/').all(|part| consists_of(part, ".-_"));
        if !is_plain || Address::parse(&self.reference, &self.access()).is_err() {
            return Err(SecretError::BadReference);
        }
        Ok(())
    }
}
