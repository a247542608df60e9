//! Where a repository is.

use fleet_http::{Authorization, redact};
use url::Url;

use crate::{Access, Error};

/// `host[:port]/name`, with an optional `user:password@` before it and `:tag` or `@digest` after it.
pub struct Address {
    /// `/v2/<name>/` on the registry.
    pub base: Url,
    pub name: String,
    /// The tag or digest. Of `name:tag@digest` it is the digest.
    pub pinned: Option<String>,
    pub(crate) authorization: Option<Authorization>,
}

impl Address {
    /// `text` has no scheme: `access` decides between HTTPS and HTTP.
    pub fn parse(text: &str, access: &Access) -> Result<Self, Error> {
        let invalid = || Error::BadAddress(redact(&format!("oci://{text}")));
        let scheme = if access.plain_http { "http" } else { "https" };
        let mut base = Url::parse(&format!("{scheme}://{text}")).map_err(|_| invalid())?;
        let authorization = Authorization::take_from(&mut base);
        let path = base.path().trim_matches('/').to_owned();
        let (name, pinned) = match path.split_once('@').or_else(|| path.split_once(':')) {
            Some((name, pinned)) => (name.split(':').next().unwrap_or(name), Some(pinned.to_owned())),
            None => (path.as_str(), None),
        };
        if base.host_str() == Some("docker.io") {
            base.set_host(Some("registry-1.docker.io")).map_err(|_| invalid())?;
        }
        base.set_path(&format!("/v2/{name}/"));
        Ok(Self { base, name: name.to_owned(), pinned, authorization })
    }
}
