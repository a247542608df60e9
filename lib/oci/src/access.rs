//! The credential and TLS settings for a registry or a chart's server.

use std::collections::BTreeMap;

use fleet_http::{Authorization, Tls};

/// How to access a registry or a chart's server.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Access {
    pub authorization: Option<Authorization>,
    pub tls: Tls,
    /// Speak HTTP, not HTTPS, to an OCI registry.
    pub plain_http: bool,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SecretError {
    #[error("it has the key {present} but not the key {missing}")]
    HalfCredential { present: &'static str, missing: &'static str },
    #[error("its key {0} must be true or false")]
    NotBoolean(&'static str),
}

impl Access {
    /// Reads the keys `username`, `password`, `cacerts`, `insecureSkipVerify` and `basicHTTP` of a Secret.
    pub fn from_secret(data: &BTreeMap<String, Vec<u8>>) -> Result<Self, SecretError> {
        // A value that came from a file or from `echo` ends in a line break, which is never meant.
        let text =
            |key| data.get(key).map(|value| String::from_utf8_lossy(value).trim_end_matches(['\r', '\n']).to_owned());
        let flag = |key| parse_flag(&text(key).unwrap_or_default()).ok_or(SecretError::NotBoolean(key));
        let authorization = match (text("username"), text("password")) {
            (Some(username), Some(password)) if username.is_empty() && password.is_empty() => None,
            (Some(username), Some(password)) => Some(Authorization::basic(&username, &password)),
            (Some(_), None) => return Err(SecretError::HalfCredential { present: "username", missing: "password" }),
            (None, Some(_)) => return Err(SecretError::HalfCredential { present: "password", missing: "username" }),
            (None, None) => None,
        };
        let tls =
            Tls { ca_bundle: data.get("cacerts").cloned().unwrap_or_default(), insecure: flag("insecureSkipVerify")? };
        Ok(Self { authorization, tls, plain_http: flag("basicHTTP")? })
    }
}

/// A switch in a Secret, as Go's tools write it. An empty one is off.
pub fn parse_flag(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" | "" => Some(false),
        _ => None,
    }
}
