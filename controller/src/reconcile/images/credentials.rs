//! What a scan may use of the Secret that it names. Pure.
//!
//! A commit chooses both the image and the Secret. So a password goes only to a registry that the Secret itself lists.

use std::collections::BTreeMap;

use base64::prelude::*;
use fleet_bundle::images::ImageName;
use fleet_bundle::path;
use fleet_http::Authorization;
use fleet_oci::Access;
use fleet_sources::SecretData;
use serde::Deserialize;

const DOCKER_CONFIG: &str = ".dockerconfigjson";

#[derive(Deserialize)]
struct DockerConfig {
    auths: BTreeMap<String, Login>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    username: String,
    password: String,
    /// `username:password` in base64.
    auth: String,
    registrytoken: String,
}

/// The error says why the Secret cannot be used, and shows nothing of it.
pub fn access(secret: &SecretData, image: &ImageName) -> Result<Access, String> {
    let mut access = Access::from_secret(secret).map_err(|error| error.to_string())?;
    let Some(config) = secret.get(DOCKER_CONFIG) else {
        let only_says_how_to_connect = access.authorization.is_none() && access != Access::default();
        if only_says_how_to_connect {
            return Ok(access);
        }
        return Err(format!(
            "it lacks the key {DOCKER_CONFIG}, which says where a password may go; \
             make it with `kubectl create secret docker-registry`"
        ));
    };
    let config: DockerConfig =
        serde_json::from_slice(config).map_err(|_| format!("its key {DOCKER_CONFIG} is no Docker configuration"))?;
    let fitting = config.auths.iter().filter_map(|(server, login)| Some((fit(server, image)?, login)));
    let (_, login) = fitting.max_by_key(|(fit, _)| *fit).ok_or(format!("it has no login for {image}"))?;
    access.authorization = Some(login.authorization().ok_or(format!("its login for {image} has no password"))?);
    Ok(access)
}

/// How closely an entry fits the image, if it is for its registry and, with a path, for its repository.
fn fit(server: &str, image: &ImageName) -> Option<usize> {
    let address = server.split_once("://").map_or(server, |(_, address)| address).trim_end_matches('/');
    let (host, folder) = address.split_once('/').unwrap_or((address, ""));
    // Docker's own entry is `https://index.docker.io/v1/`.
    let folder = if ["v1", "v2"].contains(&folder) { "" } else { folder };
    let fits = ImageName::registry_named(host) == image.registry && path::within(&image.repository, folder).is_some();
    fits.then_some(folder.len())
}

impl Login {
    fn authorization(&self) -> Option<Authorization> {
        if !self.registrytoken.is_empty() {
            return Some(Authorization::bearer(&self.registrytoken));
        }
        let pair = BASE64_STANDARD.decode(&self.auth).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let pair = pair.as_deref().and_then(|pair| pair.trim_end_matches('\n').split_once(':'));
        let (username, password) = pair.unwrap_or((&self.username, &self.password));
        (!password.is_empty()).then(|| Authorization::basic(username, password))
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case("reg.test/web", Some("host"))]
    #[case("reg.test:443/shops/web", Some("host"))]
    #[case("reg.test/shop/web", Some("shop"))]
    #[case("nginx", Some("hub"))]
    #[case("reg.test:5000/web", None)]
    #[case("reg.test.other.test/web", None)]
    #[case("other.test/reg.test/web", None)]
    fn a_password_goes_only_to_the_registry_that_its_secret_lists(#[case] image: &str, #[case] user: Option<&str>) {
        let config = json!({"auths": {
            "reg.test": {"username": "host", "password": "a:b"},
            "reg.test/shop": {"username": "shop", "password": "a:b"},
            "https://index.docker.io/v1/": {"auth": BASE64_STANDARD.encode("hub:a:b")},
        }});
        let secret = SecretData::from([(DOCKER_CONFIG.into(), config.to_string().into())]);
        let sent = access(&secret, &image.parse().unwrap()).ok().map(|access| access.authorization);
        assert!(sent == user.map(|user| Some(Authorization::basic(user, "a:b"))));
    }

    #[rstest]
    #[case(&["username", "password"], false)]
    #[case(&["username", "password", "cacerts"], false)]
    #[case(&["token"], false)]
    #[case(&[DOCKER_CONFIG], false)]
    #[case(&["cacerts"], true)]
    fn any_other_secret_can_only_say_how_to_connect(#[case] keys: &[&str], #[case] is_usable: bool) {
        let secret = keys.iter().map(|key| ((*key).to_owned(), b"hidden".to_vec())).collect();
        match access(&secret, &"reg.test/web".parse().unwrap()) {
            Ok(access) => assert!(is_usable && access.authorization.is_none()),
            Err(cause) => assert!(!is_usable && !cause.contains("hidden"), "{cause}"),
        }
    }
}
