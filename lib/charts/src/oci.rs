//! Pulling a chart from an OCI registry: its tags, a manifest and one layer.

use fleet_gocompat::version::Version;
use fleet_http::{Authorization, Http, Request, Response, server_of};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use crate::{Access, Error, MAX_ARCHIVE_SIZE, archive, select_version};

const MAX_JSON_SIZE: u64 = 4 << 20;
const MAX_TAG_PAGES: usize = 200;
const CHART_LAYERS: [&str; 2] = ["application/vnd.cncf.helm.chart.content.v1.tar+gzip", "application/tar+gzip"];

pub(crate) struct Registry<'a> {
    http: &'a Http,
    access: &'a Access,
    /// `/v2/<name>/` on the registry.
    base: Url,
    name: String,
    /// A tag or digest that is part of the address.
    pinned: Option<String>,
    credential: Option<Authorization>,
    /// What the registry's challenge asked for.
    authorization: Option<Authorization>,
}

impl<'a> Registry<'a> {
    pub(crate) fn new(http: &'a Http, artifact: &str, access: &'a Access) -> Result<Self, Error> {
        let invalid = || Error::bad_address(&format!("oci://{artifact}"));
        let scheme = if access.plain_http { "http" } else { "https" };
        let mut base = Url::parse(&format!("{scheme}://{artifact}")).map_err(|_| invalid())?;
        let credential = Authorization::take_from(&mut base).or_else(|| access.authorization.clone());
        let path = base.path().trim_matches('/').to_owned();
        let (name, pinned) = match path.split_once('@').or_else(|| path.split_once(':')) {
            Some((name, pinned)) => (name.split(':').next().unwrap_or(name), Some(pinned.to_owned())),
            None => (path.as_str(), None),
        };
        if base.host_str() == Some("docker.io") {
            base.set_host(Some("registry-1.docker.io")).map_err(|_| invalid())?;
        }
        base.set_path(&format!("/v2/{name}/"));
        Ok(Self { http, access, base, name: name.to_owned(), pinned, credential, authorization: None })
    }

    pub(crate) fn url(&self, path: &str) -> Result<Url, Error> {
        self.base.join(path).map_err(|_| Error::bad_address(path))
    }

    pub(crate) fn resolve(&mut self, wanted: &str) -> Result<String, Error> {
        if let Some(pinned) = &self.pinned {
            return Ok(pinned.clone());
        }
        // Not every registry lets its tags be listed. One without the tag may still have it with a `v`.
        if Version::parse_strict(wanted).is_ok() && self.manifest(wanted)?.status() != 404 {
            return self.chart_digest(wanted).map(|_| wanted.to_owned());
        }
        let versions = self.versions()?;
        select_version(&self.name, wanted, &versions.iter().map(String::as_str).collect::<Vec<_>>()).map(str::to_owned)
    }

    pub(crate) fn chart_digest(&mut self, version: &str) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Manifest {
            layers: Vec<Layer>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Layer {
            media_type: String,
            digest: String,
        }
        let response = self.manifest(version)?;
        let body = response.success()?.bytes(MAX_JSON_SIZE)?;
        if version.contains(':') {
            archive::verify(&body, version)?;
        }
        let layers = serde_json::from_slice::<Manifest>(&body).map(|manifest| manifest.layers).unwrap_or_default();
        let layer = layers.into_iter().find(|layer| CHART_LAYERS.contains(&layer.media_type.as_str()));
        layer
            .map(|layer| layer.digest)
            .ok_or_else(|| self.fault("holds something other than a Helm chart at that address"))
    }

    pub(crate) fn blob(&mut self, url: &Url, digest: &str) -> Result<Vec<u8>, Error> {
        let bytes = self.get(url, "*/*")?.success()?.bytes(MAX_ARCHIVE_SIZE)?;
        archive::verify(&bytes, digest).map(|()| bytes)
    }

    fn manifest(&mut self, version: &str) -> Result<Response, Error> {
        // A tag cannot hold a plus sign, so Helm stores it as an underscore.
        let url = self.url(&format!("manifests/{}", version.replace('+', "_")))?;
        self.get(&url, "application/vnd.oci.image.manifest.v1+json")
    }

    fn versions(&mut self) -> Result<Vec<String>, Error> {
        #[derive(Deserialize)]
        struct Page {
            tags: Option<Vec<String>>,
        }
        let (mut versions, mut url) = (Vec::new(), self.url("tags/list")?);
        for _ in 0..MAX_TAG_PAGES {
            let response = self.get(&url, "application/json")?.success()?;
            let next = response.header("link").and_then(|link| url.join(link.split(['<', '>']).nth(1)?).ok());
            versions.extend(self.json::<Page>(response)?.tags.into_iter().flatten().map(|tag| tag.replace('_', "+")));
            match next {
                Some(next) if next.origin() == self.base.origin() => url = next,
                Some(_) => return Err(self.fault("continues its list of tags on another server")),
                None => return Ok(versions),
            }
        }
        Err(self.fault("lists too many tags: name an exact version"))
    }

    fn get(&mut self, url: &Url, accept: &str) -> Result<Response, Error> {
        let send = |authorization| {
            let request = Request::get(url.clone(), &self.access.tls, authorization);
            self.http.send(Request { headers: &[("accept", accept)], ..request })
        };
        let response = send(self.authorization.clone())?;
        // A server that we were redirected to has no say in where the credential goes.
        if response.status() != 401 || self.authorization.is_some() || response.url().origin() != self.base.origin() {
            return Ok(response);
        }
        let authorization = self.answer(response.header("www-authenticate").unwrap_or_default())?;
        let response = send(authorization.clone())?;
        self.authorization = authorization;
        Ok(if self.credential.is_some() { response } else { response.anonymous() })
    }

    /// Meets a challenge with the credential itself, or with a token from the service that the registry names.
    fn answer(&self, challenge: &str) -> Result<Option<Authorization>, Error> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        if !challenge.to_lowercase().starts_with("bearer") {
            return Ok(self.credential.clone());
        }
        let parameter = |name: &str| challenge.split_once(&format!("{name}=\""))?.1.split('"').next();
        let realm = parameter("realm").and_then(|realm| Url::parse(realm).ok());
        let realm = realm.filter(|realm| realm.scheme() == "https" || self.access.plain_http);
        let mut url = realm.ok_or_else(|| self.fault("names no HTTPS service for its tokens"))?;
        url.query_pairs_mut()
            .append_pair("scope", &format!("repository:{}:pull", self.name))
            .extend_pairs(parameter("service").map(|service| ("service", service)));
        let response = self.http.send(Request::get(url, &self.access.tls, self.credential.clone()))?.success()?;
        let grant: Grant = self.json(response)?;
        let token = grant.token.or(grant.access_token).ok_or_else(|| self.fault("granted no token"))?;
        Ok(Some(Authorization::bearer(&token)))
    }

    fn json<T: DeserializeOwned>(&self, response: Response) -> Result<T, Error> {
        serde_json::from_slice(&response.bytes(MAX_JSON_SIZE)?)
            .map_err(|_| self.fault("does not answer as an OCI registry"))
    }

    fn fault(&self, fault: &'static str) -> Error {
        Error::Registry { server: server_of(&self.base), fault }
    }
}
