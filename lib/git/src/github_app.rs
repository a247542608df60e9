//! Installation tokens of a GitHub App.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use base64::prelude::*;
use fleet_http::{Authorization, Http, Request, Tls, server_of};
use parking_lot::Mutex;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use url::Url;

use crate::Error;

/// GitHub's tokens last an hour; the rest is room for a slow fetch.
const TOKEN_REUSE: Duration = Duration::from_secs(45 * 60);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct GitHubApp {
    pub app_id: String,
    pub installation_id: u64,
    /// PEM, PKCS#1 or PKCS#8.
    pub private_key: String,
    /// The API's root, if it is not `https://api.<the repository's host>`.
    pub api_url: Option<Url>,
}

/// The installation tokens that are still good. It has no `Debug`, so that they cannot be logged.
#[derive(Default)]
pub struct Tokens(Mutex<HashMap<(GitHubApp, String), (String, Instant)>>);

impl Tokens {
    /// The token as git takes it.
    pub(crate) fn get(
        &self,
        http: &Http,
        app: &GitHubApp,
        repository: &Url,
        tls: &Tls,
    ) -> Result<Authorization, Error> {
        Ok(Authorization::basic("x-access-token", &self.token(http, app, repository, tls)?))
    }

    pub fn token(&self, http: &Http, app: &GitHubApp, repository: &Url, tls: &Tls) -> Result<String, Error> {
        let key = (app.clone(), server_of(repository));
        if let Some((token, _)) = self.0.lock().get(&key).filter(|(_, issued)| issued.elapsed() < TOKEN_REUSE) {
            return Ok(token.clone());
        }
        let token = request_token(http, app, repository, tls)?;
        let mut tokens = self.0.lock();
        tokens.retain(|_, (_, issued)| issued.elapsed() < TOKEN_REUSE);
        tokens.insert(key, (token.clone(), Instant::now()));
        Ok(token)
    }

    /// Drops a token that the server refused, since it may have been revoked.
    pub fn forget(&self, app: &GitHubApp) {
        self.0.lock().retain(|(owner, _), _| owner != app);
    }
}

fn request_token(http: &Http, app: &GitHubApp, repository: &Url, tls: &Tls) -> Result<String, Error> {
    let failed = |cause: &str| Error::GitHubApp(cause.to_owned());
    let api = app.api_url.as_ref().map_or_else(|| format!("https://api.{}", server_of(repository)), Url::to_string);
    let url = format!("{}/app/installations/{}/access_tokens", api.trim_end_matches('/'), app.installation_id);
    let request = Request {
        url: url.parse().map_err(|_| failed("the address of the API is not known: set github_app_api_url"))?,
        tls,
        authorization: Some(Authorization::bearer(&signed_claim(app).map_err(failed)?)),
        headers: &[("accept", "application/vnd.github+json")],
        body: Some(Vec::new()),
    };
    let body = http.send(request).and_then(|response| response.success()?.bytes(1 << 20)).map_err(|error| {
        match error.retry_after() {
            // The poll obeys the wait only in this form.
            Some(_) => Error::Transfer(error),
            None => failed(&error.to_string()),
        }
    })?;
    let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    let token = answer.get("token").and_then(Value::as_str).ok_or_else(|| failed("the API's answer holds no token"))?;
    Ok(token.to_owned())
}

/// The JSON Web Token by which an App proves who it is.
fn signed_claim(app: &GitHubApp) -> Result<String, &'static str> {
    let key = match PrivateKeyDer::from_pem_slice(app.private_key.as_bytes()) {
        Ok(PrivateKeyDer::Pkcs1(key)) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok(),
        Ok(PrivateKeyDer::Pkcs8(key)) => RsaKeyPair::from_pkcs8(key.secret_pkcs8_der()).ok(),
        _ => None,
    };
    let key = key.ok_or("github_app_private_key is not an RSA key in PEM form")?;
    // Dated back a minute against clock drift. GitHub accepts a life of ten minutes at most.
    let issued = jiff::Timestamp::now().as_second() - 60;
    let parts = [json!({"alg": "RS256", "typ": "JWT"}), json!({"iat": issued, "exp": issued + 540, "iss": app.app_id})];
    let message = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &ring::rand::SystemRandom::new(), message.as_bytes(), &mut signature)
        .map_err(|_| "github_app_private_key cannot sign")?;
    Ok(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}
